"""`torch.compile(model, backend="abut")`, for inference. PyTorch loads it by entry point."""

# pyright: reportMissingImports=false
from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.schemas import OutputType
from torch._guards import TracingContext
from torch.fx import GraphModule

from .calls import Report
from .graphs import GraphCompiler
from .packing import pack_weights
from .resizing import hide_resizing
from .updates import update_in_place


def backend(
    graph: GraphModule,
    example_inputs: list[Any],
    options: Mapping[str, Any] | None = None,
    **_: Any,
) -> Callable[..., Any]:
    """The option "profile" is a function that gets the profile of each compiled part."""
    hide_resizing(graph)
    forward = partial(_compile_forward, (options or {}).get("profile"))
    may_pack = not any(torch.is_tensor(x) and _is_untracked_weight(x) for x in example_inputs)
    # Nothing is decomposed yet, so each node has eager mode's strides, and can run as it would.
    trace = aot_autograd(
        fw_compiler=partial(forward, False),
        inference_compiler=partial(forward, may_pack),
        bw_compiler=lambda backward, _: make_boxed_func(backward),
        keep_inference_input_mutations=True,
    )
    examples = [node.meta.get("example_value") for node in graph.graph.find_nodes(op="placeholder")]
    writes = {
        i: x._version for i, x in enumerate(examples) if _counts_versions(x) and x._version > 1
    }
    compiled = trace(graph, example_inputs)
    has_gradients = torch.is_grad_enabled() and any(
        torch.is_tensor(x) and x.requires_grad for x in examples
    )
    return _counting(writes, compiled) if writes and not has_gradients else compiled


def _is_untracked_weight(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, torch.nn.Parameter) and tensor.is_inference()


def _counts_versions(value: Any) -> bool:
    return torch.is_tensor(value) and not value.is_inference()


def _counting(writes: dict[int, int], compiled: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch advances an argument's version once for a graph, and eager mode for each write."""

    def run(*arguments: Any) -> Any:
        counted = [(arguments[i], n) for i, n in writes.items() if _counts_versions(arguments[i])]
        versions = [(tensor, tensor._version + count) for tensor, count in counted]
        results = compiled(*arguments)
        for tensor, version in versions:
            torch.autograd.graph.increment_version([tensor] * (version - tensor._version))
        return results

    return run


def _compile_forward(
    report: Report | None, may_pack: bool, graph: GraphModule, _: list[Any]
) -> Callable[..., Any]:
    facts: Any = TracingContext.get().fw_metadata
    first = len(facts.tokens) + facts.num_mutated_inp_runtime_indices
    aliasing = (OutputType.alias_of_input, OutputType.is_input)
    views = {i for i, each in enumerate(facts.output_info, first) if each.output_type in aliasing}
    update_in_place(graph.graph, views)
    kept = {
        i for i, each in enumerate(facts.input_info, len(facts.tokens)) if not each.mutates_data
    }
    weights = pack_weights(graph.graph, kept & {*facts.static_input_indices}) if may_pack else []
    compiled = GraphCompiler(report).compile(graph)

    @torch.no_grad()
    def run(*arguments: Any) -> Any:
        return compiled(*arguments, *(panels_of(arguments[i]) for i, panels_of in weights))

    return make_boxed_func(run)
