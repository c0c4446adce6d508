"""Some nodes of a graph from `torch.compile`, as one function of MLIR."""

# pyright: reportMissingImports=false
from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import sympy
import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute

from ...bridge.unit import Unit
from ...core.diagnostics import Error
from ...core.source import Source
from ..arrays.builder import Builder
from ..arrays.dtypes import BOOL, FLOAT64, INT64, DType
from ..arrays.functions import describe, finish_function, new_argument
from ..arrays.lifting import as_size
from ..arrays.tensors import Tensor
from ..arrays.views import transpose
from .dtypes import dtype_of
from .lowering import Lowering
from .nodes import expression, inverse, items_of, memory_order, name_of, source_of, traced
from .rules.reductions import refuse_ties
from .symbols import TorchSymbols

_MAX_INSERTION_SORT = 16
"""Up to this length, PyTorch's sort is stable even if it is not asked to be."""
_NUMBER_TYPES = {torch.SymInt: INT64, torch.SymFloat: FLOAT64, torch.SymBool: BOOL}


@dataclass(frozen=True)
class SubgraphInput:
    """The value of a node, or one of its extents."""

    node: Node
    dimension: int | None = None


@dataclass
class Subgraph:
    """Its tensors have their dimensions in `memory_order`, so none is copied to pass it."""

    nodes: list[Node]
    results: list[Node]
    arguments: list[SubgraphInput] = field(default_factory=list)
    text: str = ""
    failures: dict[Node, Exception] = field(default_factory=dict)
    """The nodes that could not be lowered. If there are any, there is no text."""


def breaks_ties(node: Node) -> bool:
    """Whether it picks among equal elements, which PyTorch does in an order of its own."""
    name = name_of(node.target)
    if name not in ("aten.topk", "aten.kthvalue", "aten.sort") or node.kwargs.get("stable"):
        return False
    source = traced(source_of(node))
    if name == "aten.sort" and source.dim():
        length = source.shape[_sorted_dimension(node)]
        if statically_known_true(length <= _MAX_INSERTION_SORT):
            return False
    return any(item.args[1] == 1 and item.users for item in items_of(node))


def _sorted_dimension(node: Node) -> Any:
    place = 1 if name_of(node.target) == "aten.sort" else 2
    return node.args[place] if len(node.args) > place else node.kwargs.get("dim", -1)


def lower_segment(
    segment: Subgraph, earlier: Sequence[Node], is_shared: Callable[[Node], bool]
) -> None:
    """`earlier` nodes can show the value of a symbol. A shared node is lowered where it is used."""
    importer = _SubgraphImporter(segment, earlier, is_shared)
    unit = Unit(Source("<graph>", None), importer=importer.build)
    if not segment.failures:
        with unit.active():
            segment.text = unit.text(locations=True)


class _SubgraphImporter:
    def __init__(
        self, segment: Subgraph, earlier: Sequence[Node], is_shared: Callable[[Node], bool]
    ):
        self.segment, self.earlier, self.is_shared = segment, earlier, is_shared
        self.symbols = TorchSymbols(self.ask)
        self.lowering = Lowering(self.symbols, self.outside)
        self.described: list[dict[str, Attribute]] = []

    def build(self, unit: Unit) -> ModuleOp:
        segment = self.segment
        with Builder(unit).active():
            for node in segment.nodes:
                if (value := self.attempt(node)) is not None:
                    self.lowering.values[node] = value
            if segment.failures:
                return ModuleOp([])
            results = [
                transpose(self.lowering.value_of(node), memory_order(traced(node)))
                for node in segment.results
            ]
            described = [describe(result.dtype) for result in results]
            return ModuleOp([finish_function("main", results, self.described, described)])

    def attempt(self, node: Node) -> Any:
        """Goes on after a failure, so that one pass finds them all."""
        if any(self.is_lost(each) for each in node.all_input_nodes):
            return None
        try:
            results = self.lowering.lower(node)
            if breaks_ties(node):
                source = self.lowering.value_of(source_of(node))
                refuse_ties(source, _sorted_dimension(node), results[0])
            return results
        except Exception as error:  # Whatever a decomposition raises, the model must still run.
            self.segment.failures[node] = error
            return None

    def is_lost(self, node: Node) -> bool:
        return node in self.segment.failures and not torch.is_tensor(traced(node))

    def outside(self, node: Node) -> Any:
        if self.is_shared(node) and (value := self.attempt(node)) is not None:
            return value
        fake = traced(node)
        if node.op == "get_attr" and not torch.is_tensor(fake):
            return self.lowering.lower(node)
        if not torch.is_tensor(fake):
            raise Error(f"takes a {type(fake).__name__}")
        order = memory_order(fake)
        sizes = [expression(fake.shape[d]) for d in order]
        outline = [None if getattr(size, "free_symbols", None) else int(size) for size in sizes]
        tensor = self.add_argument(SubgraphInput(node), dtype_of(fake), outline)
        for d, extent in zip(order, tensor.shape, strict=True):
            self.symbols.match(fake.shape[d], extent, "takes size {}, but was traced with {}")
        return transpose(tensor, inverse(order))

    def ask(self, symbol: sympy.Symbol) -> Any:
        for node in self.earlier:
            fake = traced(node)
            if type(fake) in _NUMBER_TYPES and fake.node.expr == symbol:
                number = self.add_argument(
                    SubgraphInput(node), _NUMBER_TYPES[type(fake)], []
                ).item()
                return as_size(number) if number.dtype == INT64 else number
            for d, size in enumerate(fake.shape if torch.is_tensor(fake) else ()):
                if expression(size) == symbol:
                    return as_size(self.add_argument(SubgraphInput(node, d), INT64, []).item())
        raise Error("depends on a number that is known only at run time")

    def add_argument(
        self, argument: SubgraphInput, dtype: DType, outline: list[int | None]
    ) -> Tensor:
        self.segment.arguments.append(argument)
        self.described.append(describe(dtype))
        return new_argument(dtype, outline)
