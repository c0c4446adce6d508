"""Calls a compiled segment with PyTorch's tensors, and gives back tensors as eager mode would."""

# pyright: reportMissingImports=false
from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch._prims_common import is_non_overlapping_and_dense_or_false
from torch.fx import Node

from ...importers.pytorch.dtypes import as_numpy, from_numpy
from ...importers.pytorch.nodes import expression, inverse, memory_order, traced
from ...importers.pytorch.segments import Subgraph, SubgraphInput
from ...runtime.program import Program


def caller(program: Program, segment: Subgraph, inputs: Sequence[Node]) -> Callable[..., list[Any]]:
    """It takes the values of `inputs`."""
    places = {node: i for i, node in enumerate(inputs)}
    readers = [(places[each.node], _reader(each)) for each in segment.arguments]
    makers = [_maker(traced(node)) for node in segment.results]

    def call(*values: Any) -> list[Any]:
        results = program(*[read(values[place]) for place, read in readers])
        arrays = results if isinstance(results, tuple) else [results]
        return [make(array) for make, array in zip(makers, arrays, strict=True)]

    return call


def _reader(argument: SubgraphInput) -> Callable[[Any], Any]:
    if argument.dimension is not None:
        return lambda tensor: tensor.shape[argument.dimension]
    if not torch.is_tensor(fake := traced(argument.node)):
        return lambda number: number
    order = memory_order(fake)
    return as_numpy if order == sorted(order) else lambda tensor: as_numpy(tensor).transpose(order)


def _maker(fake: torch.Tensor) -> Callable[[np.ndarray], torch.Tensor]:
    """The code after the graph was traced with the strides of `fake`, and may rely on them."""
    order, shape = inverse(memory_order(fake)), [expression(size) for size in fake.shape]
    strides = [expression(stride) for stride in fake.stride()]
    is_permuted = order != sorted(order)
    is_static = all(isinstance(each, int) for each in (*shape, *strides))
    has_gaps = is_static and not is_non_overlapping_and_dense_or_false(fake)
    offset = expression(fake.storage_offset()) if has_gaps else 0

    def make(array: np.ndarray) -> torch.Tensor:
        tensor = from_numpy(array)
        # numpy gives an empty array strides of 0.
        tensor = tensor if array.size else tensor.new_empty(array.shape)
        tensor = tensor.permute(order).detach() if is_permuted else tensor
        if not is_static or tensor.stride() == tuple(strides):
            return tensor
        if has_gaps and 0 not in strides:
            span = 1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
            return tensor.new_zeros(offset + span).as_strided(shape, strides, offset).copy_(tensor)
        return tensor if has_gaps else tensor.as_strided(shape, strides).detach()

    return make
