"""How the nodes of a model depend on each other, and how many they are once functions expand."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from onnx import AttributeProto

from ...core.diagnostics import Error, Position
from ...core.limits import MAX_INLINED_OPS, MAX_NESTING
from .schemas import Functions, function_key, label_of


def subgraphs(node: Any) -> Iterator[Any]:
    return (each.g for each in node.attribute if each.type == AttributeProto.GRAPH)


def used_names(node: Any) -> set[str]:
    """The names that a node reads, with those that its subgraphs take from around them."""
    names = set(node.input)
    for graph in subgraphs(node):
        inner = {each.name for each in graph.output}.union(*map(used_names, graph.node))
        inner -= {name for each in graph.node for name in each.output}
        names |= inner - {each.name for each in (*graph.input, *graph.initializer)}
    return names - {""}


def producers(nodes: Sequence[Any]) -> list[set[int]]:
    """For each node, the positions of the other nodes whose outputs it reads."""
    makers = {name: i for i, node in reversed(list(enumerate(nodes))) for name in node.output}
    return [
        {makers.get(name, i) for name in used_names(node)} - {i} for i, node in enumerate(nodes)
    ]


def running_order(nodes: Sequence[Any]) -> list[int]:
    """The positions of the nodes, each after its producers and otherwise as in the file.

    ONNX asks for sorted nodes, but ONNX Runtime does not, and its own converters rely on that.
    """
    waiting, users = producers(nodes), defaultdict[int, list[int]](list)
    for i, sources in enumerate(waiting):
        for source in sources:
            users[source].append(i)
    order, ready = [], [i for i, sources in enumerate(waiting) if not sources]
    while ready:
        order.append(done := heapq.heappop(ready))
        for user in users[done]:
            waiting[user].remove(done)
            if not waiting[user]:
                heapq.heappush(ready, user)
    # The nodes of a cycle come last, and the first of them reports what it lacks.
    return order + [i for i, sources in enumerate(waiting) if sources]


def in_running_order(nodes: Sequence[Any]) -> list[Any]:
    return [nodes[i] for i in running_order(nodes)]


def refuse_oversized(model: Any, numbers: Sequence[int], functions: Functions, file: str) -> None:
    """Counts the nodes that the model's functions would expand to, without expanding them."""
    sizes: dict[tuple[str, str, str], int] = {}

    def size(node: Any, depth: int) -> int:
        if depth > MAX_NESTING:
            raise Error(f"calls itself, or nests more than {MAX_NESTING} functions and graphs")
        key = function_key(node.domain, node.op_type, node.overload)
        if key in functions and key not in sizes:
            sizes[key] = sum(size(inner, depth + 1) for inner in functions[key].node)
        nested = (size(inner, depth + 1) for graph in subgraphs(node) for inner in graph.node)
        return 1 + sizes.get(key, 0) + sum(nested)

    total = 0
    for number, node in zip(numbers, model.graph.node, strict=True):
        try:
            if (total := total + size(node, 0)) > MAX_INLINED_OPS:
                raise Error(f"makes the model exceed the limit of {MAX_INLINED_OPS} nodes")
        except Error as error:
            position = Position(file, number, 1, label_of(node))
            raise Error(f"ONNX {label_of(node)} {error.diagnostics[0].message}", position) from None
