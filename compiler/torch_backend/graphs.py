"""Makes the graph that runs: calls of compiled segments, with PyTorch's ops between them."""

# pyright: reportMissingImports=false
from __future__ import annotations

import operator
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_flatten

from ...core.diagnostics import Error
from ...importers.pytorch.dispatch import UnknownOpError
from ...importers.pytorch.lowering import reason_of
from ...importers.pytorch.nodes import is_dynamic, name_of
from ...runtime.program import Program
from ..api import compile
from .calls import Report, caller
from .partition import Partition, Stage


class GraphCompiler:
    """For one graph, and the variants of its parts."""

    def __init__(self, report: Report | None) -> None:
        self._report = report
        self._warned: set[str] = set()
        self._programs: dict[str, Program] = {}
        """By their text, which the layers of a model share."""

    def compile(self, module: GraphModule, is_variant: bool = False) -> GraphModule:
        """A variant is for one set of shapes, though some may still depend on data."""
        partition, copier = Partition(module.graph), _Copier()
        for node in module.graph.find_nodes(op="placeholder"):
            copier.copy(node)
        for stage in partition.stages:
            if stage.segment.results:
                inputs = tuple(map(copier.copy, stage.inputs))
                function = self._compile_stage(module, stage, is_variant)
                call = copier.graph.call_function(function, inputs)
                for i, result in enumerate(stage.segment.results):
                    copier.copies[result] = copier.graph.call_function(operator.getitem, (call, i))
            for node in stage.then:
                copy = copier.copy(node)
                if node in partition.refused:
                    copy.target = self._fallback(node, partition.refused[node], is_variant)
        return GraphModule(module, copier.graph)

    def _warn(self, subject: str, reason: str) -> None:
        if subject not in self._warned:
            self._warned.add(subject)
            warnings.warn(f"abut runs {subject} eagerly: {reason}", stacklevel=1)

    def _fallback(self, node: Node, reason: Exception | str, is_variant: bool) -> Any:
        if not is_variant and is_dynamic(node) and not isinstance(reason, UnknownOpError | str):
            return self._for_each_shape(node.target)
        text = reason if isinstance(reason, str) else f"it {reason_of(reason)}"
        self._warn(name_of(node.target), text)
        return node.target

    def _compile_stage(
        self, module: GraphModule, stage: Stage, is_variant: bool
    ) -> Callable[..., Any]:
        segment, eager = stage.segment, _as_module(module, stage)
        ops = (node.target for node in segment.nodes if node.target is not operator.getitem)
        subject = ", ".join(dict.fromkeys(map(name_of, ops)))
        try:
            if segment.text not in self._programs:
                threads = torch.get_num_threads()
                self._programs[segment.text] = compile(segment.text, threads=threads)
        except Error as error:
            if not is_variant and any(map(is_dynamic, segment.nodes)):
                return self._for_each_shape(eager)
            self._warn(subject, reason_of(error))
            return lambda *values: eager(*values)
        call = caller(self._programs[segment.text], segment, stage.inputs, self._report)

        def run(*values: Any) -> Any:
            try:
                return call(*values)
            except Error as error:
                reason = reason_of(error)
            # A segment writes nothing, so PyTorch can run it again, and raise its own error.
            results = eager(*values)
            self._warn(subject, reason)
            return results

        return run

    def _for_each_shape(self, function: Any) -> Callable[..., Any]:
        """Compiles it for each set of shapes and numbers that it meets."""
        variants: dict[str, GraphModule] = {}

        def run(*args: Any, **kwargs: Any) -> Any:
            leaves, structure = tree_flatten((args, kwargs))
            tensors = [leaf.detach() for leaf in leaves if torch.is_tensor(leaf)]

            def on_tensors(*given: torch.Tensor) -> Any:
                others = iter(given)
                filled = [next(others) if torch.is_tensor(leaf) else leaf for leaf in leaves]
                args, kwargs = structure.unflatten(filled)
                return function(*args, **kwargs)

            key = repr([(x.shape, x.stride()) if torch.is_tensor(x) else x for x in leaves])
            if key not in variants:
                traced = make_fx(on_tensors, tracing_mode="fake")(*tensors)
                variants[key] = self.compile(traced, is_variant=True)
            return variants[key](*tensors)

        return run


class _Copier:
    """Copies nodes to a new graph, each after those that it needs."""

    def __init__(self) -> None:
        self.graph = Graph()
        self.copies: dict[Node, Node] = {}

    def copy(self, node: Node) -> Node:
        if node not in self.copies:
            self.copies[node] = self.graph.node_copy(node, self.copy)
        return self.copies[node]


def _as_module(module: GraphModule, stage: Stage) -> GraphModule:
    """The segment, for PyTorch to run."""
    copier = _Copier()
    copier.copies = {node: copier.graph.placeholder(node.name) for node in stage.inputs}
    for node in stage.segment.nodes:
        copier.copy(node)
    copier.graph.output([copier.copies[node] for node in stage.segment.results])
    return GraphModule(module, copier.graph)
