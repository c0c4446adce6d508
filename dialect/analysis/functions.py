"""The functions of a module, and the calls between them."""

from __future__ import annotations

import re
from collections import defaultdict
from functools import cached_property
from typing import cast

from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Operation

from ...core.diagnostics import Error
from .regions import blocks_of
from .values import walk

_DATA = ("value", "values", "initial_value")
_SYMBOL = re.compile(r'@(?:"((?:[^"\\]|\\.)*)"|([\w$.-]+))')


def modules(module: ModuleOp) -> list[ModuleOp]:
    """`module`, and those that are nested in it."""
    nested = [op for op in module.ops if isinstance(op, ModuleOp)]
    return [module, *(inner for each in nested for inner in modules(each))]


def is_private(function: FuncOp) -> bool:
    return function.sym_visibility == StringAttr("private")


def is_no_inline(op: Operation) -> bool:
    return op.get_attr_or_prop("no_inline") is not None


class Symbols:
    """The functions of one module, and what uses them."""

    def __init__(self, module: ModuleOp):
        self.module = module
        self.functions = {op.sym_name.data: op for op in module.ops if isinstance(op, FuncOp)}
        self.defined = {name: op for name, op in self.functions.items() if op.body.blocks}

    @cached_property
    def _calls(self) -> dict[str, list[CallOp]]:
        calls = defaultdict(list)
        for member in (op for op in self.module.ops if not isinstance(op, ModuleOp)):
            for call in calls_in(member):
                calls[call.callee.string_value()].append(call)
        return calls

    def calls_of(self, name: str) -> list[CallOp]:
        return self._calls.get(name, [])

    @cached_property
    def referenced(self) -> set[str]:
        """The names that anything but a call mentions, in an attribute of any kind or module."""
        root, names, seen = self.module.get_toplevel_object(), set(), set()
        assert isinstance(root, Operation)
        for op in walk(root):
            for key, attribute in (op.properties | op.attributes).items():
                is_callee = op.name == CallOp.name and key == "callee"
                # A constant can be too large to spell.
                is_data = key in _DATA and not isinstance(attribute, SymbolRefAttr)
                if not (is_callee or is_data) and id(attribute) not in seen:
                    seen.add(id(attribute))
                    text = attribute.data if isinstance(attribute, StringAttr) else str(attribute)
                    names.update(quoted or bare for quoted, bare in _SYMBOL.findall(text))
        return names

    def is_only_called(self, name: str) -> bool:
        return bool(self.calls_of(name)) and name not in self.referenced


def calls_in(root: Operation) -> list[CallOp]:
    return [cast(CallOp, op) for op in walk(root) if op.name == CallOp.name]


def routines(root: Operation) -> list[Operation]:
    """The ops that hold the code of `root` and of the modules in it. Most are functions."""
    found = []
    for op in (op for block in blocks_of(root) for op in block.ops if op.regions):
        holds_functions = not isinstance(op, FuncOp) and any(
            isinstance(o, FuncOp) for o in walk(op)
        )
        if isinstance(op, ModuleOp) or holds_functions:
            found += routines(op)
        elif blocks_of(op):
            found.append(op)
    return found


def functions(module: ModuleOp) -> list[FuncOp]:
    return [op for op in routines(module) if isinstance(op, FuncOp)]


def public_functions(module: ModuleOp) -> list[FuncOp]:
    defined = (f for f in functions(module) if f.parent_op() is module)
    return [f for f in defined if not is_private(f)]


def callees(root: Operation) -> set[str]:
    return {call.callee.string_value() for call in calls_in(root)}


def entry_function(module: ModuleOp, name: str | None) -> FuncOp:
    """The function `name`, or else `main` or the only public one."""
    defined = {f.sym_name.data: f for f in functions(module) if f.parent_op() is module}
    if name is None and "main" not in defined and len(public := public_functions(module)) == 1:
        return public[0]
    if (name := name or "main") not in defined:
        choices = f"choose one of {', '.join(defined)} as the entry" if defined else "it has none"
        raise Error(f"the program has no function named {name!r}; {choices}")
    return defined[name]
