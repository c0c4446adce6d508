"""Cuts a graph into segments that abut compiles, and the nodes between them that PyTorch runs.

Views and arithmetic on extents are shared: each side that needs one works it out from the tensor
that owns the memory. So PyTorch makes every view that it is handed, which then has eager mode's
strides, offset and aliasing, and compiled code reads a slice where it lies.
"""

# pyright: reportMissingImports=false
from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from torch.fx import Graph, Node

from ...importers.pytorch.nodes import aten, is_size, is_view, items_of, name_of, source_of, traced
from ...importers.pytorch.segments import Subgraph, breaks_ties, lower_segment
from .updates import write

_ALWAYS_PYTORCHS = (
    write,
    aten.item.default,
    aten._local_scalar_dense.default,
    aten._assert_scalar.default,
    aten._assert_async.msg,
    aten.sym_constrain_range.default,
    aten.sym_constrain_range_for_size.default,
    # These mean something only in terms of the memory behind a tensor.
    aten.as_strided.default,
    aten.empty_strided.default,
    aten.new_empty_strided.default,
    aten._conj.default,
    aten._neg_view.default,
)
"""They compute nothing, so they are worth no warning."""


@dataclass
class Stage:
    segment: Subgraph
    inputs: list[Node]
    """The segment's arguments, and all else that PyTorch would need to run it."""
    then: list[Node]
    """What PyTorch runs after it."""


class Partition:
    def __init__(self, graph: Graph):
        self._graph = graph
        self._left: set[Node] = set()
        self.refused: dict[Node, Exception | str] = {}
        """The nodes that compute and are left to PyTorch, each with the reason."""
        for node in graph.nodes:
            if node.op != "call_function" or node.target in _ALWAYS_PYTORCHS:
                self._left.add(node)
            elif reason := _difference_from_eager(node):
                self._refuse(node, reason)
        self.stages = self._lower()

    def _refuse(self, node: Node, reason: Exception | str) -> None:
        self._left.update([node, *items_of(node)])
        if not is_view(node):
            self.refused[node] = reason

    def _lower(self) -> list[Stage]:
        """Lowering is what shows which nodes must be left, so it is repeated until none fails."""
        while True:
            stages, earlier = [], list(self._graph.find_nodes(op="placeholder"))
            for nodes, then in self._cut():
                members = set(nodes)
                segment = Subgraph(
                    nodes, [node for node in nodes if self._is_needed(node, members)]
                )
                if nodes:
                    lower_segment(segment, earlier, self._is_shared)
                used = self._origins(each for node in nodes for each in node.all_input_nodes)
                inputs = dict.fromkeys([*(each.node for each in segment.arguments), *used])
                stages.append(Stage(segment, [n for n in inputs if n not in members], then))
                earlier += [*segment.results, *then]
            failures = [each for stage in stages for each in stage.segment.failures.items()]
            if not failures:
                return stages
            for node, error in failures:
                self._refuse(node, error)

    def _cut(self) -> list[tuple[list[Node], list[Node]]]:
        """PyTorch's nodes keep their order, and wait until a compiled node needs one of them."""
        stages: list[tuple[list[Node], dict[Node, None]]] = [([], {})]
        for node in self._graph.nodes:
            if node.op in ("placeholder", "get_attr"):
                continue
            if node in self._left:
                stages[-1][1][node] = None
            elif not self._is_shared(node) and node.target is not operator.getitem:
                waits = any(each in stages[-1][1] for each in self._origins(node.all_input_nodes))
                # A tie makes PyTorch run the whole segment, so such an op gets its own.
                if waits or breaks_ties(node):
                    stages.append(([], {}))
                stages[-1][0].extend([node, *items_of(node)])
                if breaks_ties(node):
                    stages.append(([], {}))
        return [(compiled, list(left)) for compiled, left in stages]

    def _is_shared(self, node: Node) -> bool:
        return node not in self._left and (is_view(node) or is_size(node))

    def _origins(self, nodes: Iterable[Node]) -> Iterator[Node]:
        """With each shared node replaced by those that it is worked out from."""
        pending, seen = list(nodes), set()
        while pending:
            if (node := pending.pop()) in seen:
                continue
            seen.add(node)
            if self._is_shared(node):
                pending += node.all_input_nodes
            else:
                yield node

    def _is_needed(self, node: Node, segment: set[Node]) -> bool:
        """Whether anything outside its segment uses it."""
        return any(
            self._is_needed(user, segment) if self._is_shared(user) else user not in segment
            for user in node.users
        )


def _difference_from_eager(node: Node) -> str | None:
    """Where the lowering is right by the op's definition, but is not what eager mode gives."""
    name = name_of(node.target)
    if name == "aten.topk" and node.args[4:] == (False,):
        return "the order of its results is PyTorch's own"
    if name.startswith("aten.max_unpool") and not traced(source_of(node)).is_contiguous():
        return "PyTorch traces it with other strides than it gives"
    return None
