"""Lowers the nodes of a graph one by one, with the graphs that its branches and loops hold."""

# pyright: reportMissingImports=false
from __future__ import annotations

import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node, map_arg
from torch.utils._pytree import tree_leaves
from xdsl.dialects.builtin import UNKNOWN_LOC, FileLineColLoc, IntAttr, NameLoc, StringAttr

from ...core.diagnostics import Error
from ..arrays.builder import builder
from ..arrays.control import either, repeat_while
from ..arrays.lifting import as_condition
from ..arrays.tensors import Tensor, constant
from .dispatch import UnknownOpError, checked, lower_op
from .dtypes import as_numpy
from .nodes import NUMBERS, is_size, name_of, traced
from .symbols import TorchSymbols

_FRAME = re.compile(r'File "(.*)", line (\d+)')


def reason_of(error: Exception) -> str:
    """It goes on from the name of the op."""
    if isinstance(error, Error):
        return error.diagnostics[0].message
    return f"cannot be lowered: {' '.join(str(error).split())[:200] or type(error).__name__}"


def location_of(node: Node) -> NameLoc:
    """The innermost line of the model, rather than of PyTorch's layers, or else its module."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    name, place = name_of(node.target), UNKNOWN_LOC
    if own := [frame for frame in frames if not frame[0].startswith(torch.__path__[0])]:
        file, line = own[-1]
        place = FileLineColLoc(StringAttr(file), IntAttr(int(line)), IntAttr(1))
    elif modules := node.meta.get("nn_module_stack"):
        name += f" in {list(modules.values())[-1][0]}"
    return NameLoc(StringAttr(name), place)


class Lowering:
    """`outside` gives the value of a node that has not been lowered here."""

    def __init__(self, symbols: TorchSymbols, outside: Callable[[Node], Any]):
        self.symbols, self._outside = symbols, outside
        self.values: dict[Node, Any] = {}

    def value_of(self, node: Node) -> Any:
        if isinstance(traced(node), NUMBERS):
            return self.symbols.value_of(traced(node))
        if node not in self.values:
            self.values[node] = self._outside(node)
        return self.values[node]

    def lower(self, node: Node) -> Any:
        if node.op == "get_attr":
            held = operator.attrgetter(str(node.target))(node.graph.owning_module)
            return constant(as_numpy(held)) if torch.is_tensor(held) else held
        if is_size(node):
            return None  # Its users go by the expression that it was traced to.
        operands = {each: self.value_of(each) for each in node.all_input_nodes}
        args: Any = map_arg(node.args, operands.__getitem__)
        build = builder()
        build.location, build.subject = location_of(node), name_of(node.target)
        if node.target is operator.getitem:
            return args[0][args[1]]
        if node.target is torch.ops.higher_order.cond:
            return checked(self._branch(*args), traced(node), self.symbols)
        if node.target is torch.ops.higher_order.while_loop:
            return checked(self._loop(*args), traced(node), self.symbols)
        if not isinstance(node.target, torch._ops.OpOverload):
            raise UnknownOpError("has no lowering")
        results = lower_op(node, operands, self.symbols)
        for user in node.users:
            if user.target is operator.getitem and user.users and results[user.args[1]] is None:
                raise UnknownOpError("has no lowering for the results that its gradient needs")
        return results

    def _call(self, module: GraphModule, arguments: Sequence[Any]) -> list[Any]:
        inner = Lowering(self.symbols, self._outside)
        inner.values.update(zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True))
        for node in module.graph.nodes:
            if node.op in ("call_function", "get_attr"):
                try:
                    inner.values[node] = inner.lower(node)
                except Error as error:
                    message = f"holds {name_of(node.target)}, which {reason_of(error)}"
                    raise type(error)(message) from None
        return tree_leaves(map_arg(module.graph.output_node().args[0], inner.value_of))

    def _branch(self, test: Any, then: GraphModule, otherwise: GraphModule, operands: Any) -> Any:
        return either(
            as_condition(test.item().ne(0)) if isinstance(test, Tensor) else test,
            lambda: self._call(then, operands),
            lambda: self._call(otherwise, operands),
        )

    def _loop(self, test: GraphModule, body: GraphModule, starts: Any, others: Any) -> Any:
        def holds(state: Sequence[Any]) -> Any:
            (flag,) = self._call(test, [*state, *others])
            return flag.item() if isinstance(flag, Tensor) else flag

        def step(*state: Tensor) -> list[Any]:
            following = self._call(body, [*state, *others])
            return [holds(following), *following]

        if not all(isinstance(each, Tensor) for each in starts):
            raise UnknownOpError("carries a number that is not a tensor")
        return repeat_while(holds(starts), starts, step)
