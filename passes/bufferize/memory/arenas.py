"""Turns the temporaries of each function into views of arenas, which its caller provides."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from xdsl.dialects.builtin import MemRefType, ModuleOp

from ....backend.memory.arena import plan_arena
from ....bridge.mlir import create, ir, ops_in, ops_named, position_of, run_passes
from ....core.diagnostics import Diagnostic, Error
from ....core.timeline import peak_bytes
from ....dialect.analysis.functions import Symbols
from ....dialect.analysis.values import types_in
from ....dialect.attribute_names import ARENA_ALIGNMENT, ARENA_BYTES
from ..views import ALIGNMENT
from .aliases import Steps, aliases_of
from .ordering import depth_first
from .prologue import Bytes, Prologue
from .reuse import move_to_slots, share_bytes
from .temporaries import Temporary, why_allocated


class ArenaRequest(NamedTuple):
    """What the plan must know of the program as it was on tensors."""

    referenced: set[str]
    """The functions whose signatures must stay, since more than calls refer to them."""
    has_given_memrefs: bool
    """Memrefs of the source may overlap each other, unlike those that tensors become."""
    checks: bool

    @staticmethod
    def of(module: ModuleOp, checks: bool) -> ArenaRequest:
        has_memrefs = any(isinstance(type, MemRefType) for type in types_in(module))
        return ArenaRequest(Symbols(module).referenced, has_memrefs, checks)


@dataclass
class ArenaPlanner:
    """Plans one module. A callee comes first, and its arenas become temporaries of its callers."""

    module: ir.Operation
    request: ArenaRequest
    remarks: list[Diagnostic] = field(default_factory=list)
    _calls: dict[str, list[ir.Operation]] = field(default_factory=lambda: defaultdict(list))
    _keeps_arguments: set[str] = field(default_factory=set)
    """The functions that are known to return no part of an argument."""

    def run(self) -> list[Diagnostic]:
        """Gives a remark for each allocation that stays."""
        members = ops_in(self.module.regions[0].blocks[0])
        callees: dict[str, set[str]] = {}
        functions = {}
        for op in (each for each in members if each.name != "builtin.module"):
            calls = ops_named(op, "func.call")
            for call in calls:
                self._calls[_callee(call)].append(call)
            if op.name == "func.func" and len(op.regions[0].blocks):
                functions[_name(op)], callees[_name(op)] = op, set(map(_callee, calls))
        reached = {name: _reached(name, callees) for name in functions}
        for name in sorted(functions, key=lambda each: len(reached[each] | {each})):
            reason = None
            if name in reached[name]:
                reason = f"@{name} is recursive"
            elif name in self.request.referenced:
                reason = f"more than calls refer to @{name}, so it cannot take another argument"
            self._plan(functions[name], reason)
        self.module.verify()
        return self.remarks

    def _plan(self, function: ir.Operation, refusal: str | None) -> None:
        block, allocs = function.regions[0].blocks[0], ops_named(function, "memref.alloc")
        is_called = bool(self._calls[_name(function)])
        if is_called and not self._returns_an_argument(block):
            self._keeps_arguments.add(_name(function))
        alignment = max([ALIGNMENT, *map(_alignment, allocs)])
        is_dynamic = not (refusal or is_called) and any(len(each.operands) for each in allocs)
        prologue, temporaries = Prologue(block, is_dynamic, alignment), []
        for alloc in allocs:
            aliases = aliases_of(alloc.results, self._gives_new_buffers)
            reason = refusal or why_allocated(alloc, aliases)
            if not reason and is_called and len(alloc.operands):
                reason = "its size is dynamic, and this function is called; let it be inlined"
            if not reason and not all(map(prologue.knows, alloc.operands)):
                reason = "its size is not known on entry, as when it depends on data or on a loop"
            if reason:
                message = f"{alloc.result.type} stays an allocation, because {reason}"
                self.remarks.append(Diagnostic("remark", message, position_of(alloc.location)))
            else:
                temporaries.append(Temporary(alloc, aliases, prologue.estimate(alloc)))
        is_public = str(function.attributes.get("sym_visibility")) != '"private"'
        if temporaries or (is_public and not refusal):
            with function.location:
                self._rewrite(function, prologue, temporaries, is_public)
        prologue.end.erase()

    def _gives_new_buffers(self, call: ir.Operation) -> bool:
        return _callee(call) in self._keeps_arguments

    def _returns_an_argument(self, block: ir.Block) -> bool:
        buffers = [each for each in block.arguments if isinstance(each.type, ir.ShapedType)]
        users = aliases_of(buffers, self._gives_new_buffers).users
        return any(op.name == "func.return" for op in users)

    def _rewrite(
        self,
        function: ir.Operation,
        prologue: Prologue,
        temporaries: list[Temporary],
        is_public: bool,
    ) -> None:
        spaces: dict[str, list[Temporary]] = {str(None): []} if is_public else {}
        for each in move_to_slots(*self._ordered(function, prologue, temporaries)):
            spaces.setdefault(str(each.type.memory_space), []).append(each)
        plus, larger = partial(prologue.compute, "addi"), partial(prologue.compute, "maxsi")
        plans = []
        for members in spaces.values():
            sizes = [prologue.size(each.alloc) for each in members]
            plans.append(plan_arena([each.interval for each in members], sizes, plus, larger))
        totals = [total for _, total in plans]
        function.attributes[ARENA_BYTES] = self._stated_size(function, prologue, totals)
        arenas = []
        for members, (offsets, total) in zip(spaces.values(), plans, strict=True):
            space = members[0].type.memory_space if members else None
            arenas.append(arena := self._add_arena(function, prologue, total, space))
            for founder, offset in zip(members, offsets, strict=True):
                for each in (founder, *founder.heirs):
                    _become_view(each.alloc, arena, prologue.value(offset))
        for each in temporaries:
            for release in (op for op in each.aliases.users if op.name == "memref.dealloc"):
                release.erase()
            each.alloc.erase()
        for call in self._calls[_name(function)]:
            _pass_arenas(call, arenas, prologue.alignment)

    def _ordered(
        self, function: ir.Operation, prologue: Prologue, temporaries: list[Temporary]
    ) -> tuple[list[Temporary], Steps]:
        """Changes the order of the ops if that lowers the peak, and lets buffers share bytes."""
        *given, end = ops_in(prologue.block)[len(prologue.ops) + 1 :]
        sizes = {each.alloc.result: each.bytes for each in temporaries}

        def arranged(order: list[ir.Operation]) -> tuple[list[Temporary], Steps]:
            for op in order:
                op.move_before(end)
            return share_bytes(temporaries, steps := Steps(function)), steps

        def peak(founders: list[Temporary]) -> int:
            return peak_bytes([each.interval for each in founders])

        before = peak(arranged(given)[0])
        other = arranged(depth_first(given, sizes, self.request.has_given_memrefs))
        return other if peak(other[0]) < before else arranged(given)

    def _stated_size(
        self, function: ir.Operation, prologue: Prologue, totals: list[Bytes]
    ) -> ir.Attribute:
        """The bytes of all the arenas, or a new function that computes those of each."""
        if all(isinstance(total, int) for total in totals):
            return ir.Attribute.parse(f"{sum(totals)} : i64")
        name, results = f"{_name(function)}_arena_bytes", list(map(prologue.value, totals))
        if name in ir.SymbolTable(self.module):
            message = f"the function that gives the size of the arena cannot be named @{name}"
            raise Error(f"{message}: that name is taken", position_of(function.location))
        arguments = list(prologue.block.arguments)
        types = [each.type for each in arguments]
        attributes = {
            "sym_name": ir.StringAttr.get(name),
            "function_type": ir.TypeAttr.get(ir.FunctionType.get(types, [r.type for r in results])),
        }
        if "llvm.emit_c_interface" in function.attributes:
            attributes["llvm.emit_c_interface"] = ir.UnitAttr.get()
        at_end = ir.InsertionPoint(self.module.regions[0].blocks[0])
        sizer = ir.Operation.create("func.func", attributes=attributes, regions=1, ip=at_end)
        block = sizer.regions[0].blocks.append(*types)
        copies = dict(zip(arguments, block.arguments, strict=True))
        with ir.InsertionPoint(block):
            for op in prologue.ops:
                copy = op.clone().operation
                for i, operand in enumerate(op.operands):
                    copy.operands[i] = copies[operand]
                copies.update(zip(op.results, copy.results, strict=True))
            create("func.return", [copies[each] for each in results])
        run_passes(sizer, "any(cse)")
        return ir.FlatSymbolRefAttr.get(name)

    def _add_arena(
        self, function: ir.Operation, prologue: Prologue, total: Bytes, space: ir.Attribute | None
    ) -> ir.Value:
        length = total if isinstance(total, int) else ir.ShapedType.get_dynamic_size()
        type = ir.MemRefType.get([length], ir.IntegerType.get_signless(8), memory_space=space)
        old = function.attributes["function_type"].value
        marks = function.attributes.get("arg_attrs") or [ir.DictAttr.get({})] * len(old.inputs)
        mark = ir.DictAttr.get({ARENA_ALIGNMENT: ir.Attribute.parse(f"{prologue.alignment} : i64")})
        function.attributes["arg_attrs"] = ir.ArrayAttr.get([*marks, mark])
        new = ir.FunctionType.get([*old.inputs, type], old.results)
        function.attributes["function_type"] = ir.TypeAttr.get(new)
        arena = prologue.block.add_argument(type, function.location)
        if self.request.checks and not isinstance(total, int):
            zero = prologue.value(0)
            with ir.InsertionPoint(prologue.end):
                given = create("memref.dim", [arena, zero], ["index"]).result
                fits = create("arith.cmpi", [total, given], ["i1"], predicate="3 : i64").result
                create("cf.assert", [fits], msg='"the arena is too small for these arguments"')
        return arena


def _become_view(alloc: ir.Operation, arena: ir.Value, offset: ir.Value) -> None:
    own = {key: value for key, value in alloc.attributes.items() if "." in key}
    with ir.InsertionPoint(alloc), alloc.location:
        view = create("memref.view", [arena, offset, *alloc.operands], [alloc.result.type], **own)
    alloc.result.replace_all_uses_with(view.result)


def _pass_arenas(call: ir.Operation, arenas: list[ir.Value], alignment: int) -> None:
    layout = {"operandSegmentSizes": "array<i32: 0, 0>", "alignment": f"{alignment} : i64"}
    attributes = {key: value for key, value in call.attributes.items() if key != "arg_attrs"}
    with ir.InsertionPoint(call), call.location:
        own = [create("memref.alloc", [], [each.type], **layout).result for each in arenas]
        new = create(call.name, [*call.operands, *own], call.results.types, **attributes)
    for old, result in zip(call.results, new.results, strict=True):
        old.replace_all_uses_with(result)
    call.erase()


def _reached(name: str, callees: dict[str, set[str]]) -> set[str]:
    """The functions that a call of `name` may lead to."""
    reached, pending = set(), [name]
    while pending:
        pending += (new := callees.get(pending.pop(), set()) - reached)
        reached |= new
    return reached


def _name(function: ir.Operation) -> str:
    return function.attributes["sym_name"].value


def _callee(call: ir.Operation) -> str:
    return call.attributes["callee"].value


def _alignment(alloc: ir.Operation) -> int:
    return alloc.attributes["alignment"].value if "alignment" in alloc.attributes else 1
