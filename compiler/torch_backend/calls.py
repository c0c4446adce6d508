"""Calls a compiled segment with PyTorch's tensors, and gives back tensors as eager mode would."""

# pyright: reportMissingImports=false
from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch._prims_common import is_non_overlapping_and_dense_or_false
from torch.fx import Node

from ...importers.pytorch.dtypes import as_numpy
from ...importers.pytorch.nodes import expression, inverse, memory_order, traced
from ...importers.pytorch.segments import Subgraph, SubgraphInput
from ...runtime.profile import Profile
from ...runtime.program import Program

Report = Callable[[Profile], object]


def caller(
    program: Program, segment: Subgraph, inputs: Sequence[Node], report: Report | None
) -> Callable[..., list[Any]]:
    """It takes the values of `inputs`."""
    places = {node: i for i, node in enumerate(inputs)}
    readers = [(places[each.node], _reader(each)) for each in segment.arguments]
    makers = [_maker(traced(node)) for node in segment.results]

    def call(*values: Any) -> list[Any]:
        # PyTorch can resize only the memory that it has allocated itself.
        tensors: dict[int, tuple[np.ndarray, torch.Tensor]] = {}

        def empty(shape: Sequence[int], dtype: np.dtype[Any], _: str) -> np.ndarray:
            array = as_numpy(tensor := torch.empty(shape, dtype=_torch_dtype(dtype), device="cpu"))
            tensors[id(array)] = array, tensor
            return array

        arguments = [read(values[place]) for place, read in readers]
        if report:
            report(program.profile(*arguments))
        pairs = zip(makers, program._call_allocating(arguments, empty), strict=True)
        return [make(tensors[id(array)][1]) for make, array in pairs]

    return call


@cache
def _torch_dtype(dtype: np.dtype[Any]) -> torch.dtype:
    return getattr(torch, dtype.name)


def _reader(argument: SubgraphInput) -> Callable[[Any], Any]:
    if argument.dimension is not None:
        return lambda tensor: tensor.shape[argument.dimension]
    if not torch.is_tensor(fake := traced(argument.node)):
        return lambda number: number
    order = memory_order(fake)
    return as_numpy if order == sorted(order) else lambda tensor: as_numpy(tensor).transpose(order)


def _maker(fake: torch.Tensor) -> Callable[[torch.Tensor], torch.Tensor]:
    """The code after the graph was traced with the strides of `fake`, and may rely on them."""
    order, shape = inverse(memory_order(fake)), [expression(size) for size in fake.shape]
    strides = [expression(stride) for stride in fake.stride()]
    is_permuted = order != sorted(order)
    is_static = all(isinstance(each, int) for each in (*shape, *strides))
    has_gaps = is_static and not is_non_overlapping_and_dense_or_false(fake)
    offset = expression(fake.storage_offset()) if has_gaps else 0

    def make(tensor: torch.Tensor) -> torch.Tensor:
        tensor = tensor.permute(order).detach() if is_permuted else tensor
        if not is_static or tensor.stride() == tuple(strides):
            return tensor
        if has_gaps and 0 not in strides:
            span = 1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
            return tensor.new_zeros(offset + span).as_strided(shape, strides, offset).copy_(tensor)
        return tensor if has_gaps else tensor.as_strided(shape, strides).detach()

    return make
