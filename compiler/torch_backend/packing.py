"""Lays the weights of linear layers out in the panels that products read, once for many calls.

The graph gets the panels as a further argument, and turns them back into the matrix. The kernels
see through that, as through any other move.
"""

# pyright: reportMissingImports=false
from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.fx import Graph, Node, map_arg
from torch.utils.weak import WeakIdKeyDictionary

from ...backend.kernels.target import Target
from ...importers.pytorch.dtypes import as_numpy
from ...importers.pytorch.nodes import aten, expression, is_dynamic, source_of, traced

_MATRIX_OPERAND = {aten.mm.default: 1, aten.addmm.default: 2}
_TYPES = (torch.float32, torch.bfloat16, torch.float16)
_FEWEST_ELEMENTS = 2**14
"""A smaller matrix is packed by the kernel in the time that it takes to look up its panels."""
_SAMPLES = 32
_packed: Any = WeakIdKeyDictionary()
"""For each weight, its panels by their layout. All graphs share them."""


def pack_weights(graph: Graph, static: Collection[int]) -> list[tuple[int, Callable[..., Any]]]:
    """For each argument that it appends: the position of a weight, and what gives its panels."""
    arguments = list(graph.find_nodes(op="placeholder"))
    weights = {node: i for i, node in enumerate(arguments) if i in static}
    added: dict[tuple[Node, bool, int], Node] = {}
    for node in [node for node in graph.nodes if node.target in _MATRIX_OPERAND]:
        matrix: Any = node.args[at := _MATRIX_OPERAND[node.target]]
        is_turned = matrix.target is aten.t.default
        weight = source_of(matrix) if is_turned else matrix
        if weight not in weights or not (width := _panel_width(node, matrix)):
            continue
        if (key := (weight, is_turned, width)) not in added:
            with graph.inserting_after([*arguments, *added.values()][-1]):
                added[key] = graph.placeholder(f"panels{len(added)}")
            with traced(weight).fake_mode:
                added[key].meta["val"] = _in_panels(traced(weight), is_turned, width)
        with graph.inserting_before(node):
            rows = _call(node, aten.permute.default, added[key], [1, 0, 2])
            rows = _call(node, aten.clone.default, rows, memory_format=torch.contiguous_format)
            node.update_arg(at, _call(node, aten.view.default, rows, list(traced(matrix).shape)))
    return [(weights[weight], partial(_panels_of, *layout)) for weight, *layout in added]


def _panel_width(product: Node, matrix: Node) -> int | None:
    """None if it should stay as it is. A product of a few rows reads it at full speed."""
    fake, rows, target = traced(matrix), expression(traced(product).shape[0]), Target.host()
    if is_dynamic(matrix) or fake.dtype not in _TYPES or fake.device.type != "cpu":
        return None
    is_thin = isinstance(rows, int) and rows <= target.thin_rows
    if is_thin or fake.layout != torch.strided or fake.numel() < _FEWEST_ELEMENTS:
        return None
    widths = (vectors * target.lanes(4) for vectors in range(target.panel_vectors, 1, -1))
    return next((width for width in widths if fake.shape[1] % width == 0), None)


def _call(user: Node, op: Any, *args: Any, **kwargs: Any) -> Node:
    node = user.graph.call_function(op, args, kwargs)
    with traced(user).fake_mode:
        node.meta = user.meta | {"val": op(*map_arg(args, traced), **kwargs)}
    return node


def _in_panels(weight: torch.Tensor, is_turned: bool, width: int) -> torch.Tensor:
    matrix = weight.detach().t() if is_turned else weight.detach()
    panels = matrix.unflatten(1, (-1, width)).transpose(0, 1)
    return panels.clone(memory_format=torch.contiguous_format)


@dataclass
class _Panels:
    tensor: torch.Tensor
    stamp: tuple[Any, ...]
    elements: np.ndarray
    """Of the weight. They keep its memory from being used for its replacement."""
    places: tuple[np.ndarray, ...]
    sample: bytes
    """A write through `.data`, as in merging an adapter, leaves the version as it is."""


def _panels_of(is_turned: bool, width: int, weight: torch.Tensor) -> torch.Tensor:
    if weight.is_inference():  # It counts no versions.
        return _in_panels(weight, is_turned, width)
    stamp = weight._version, weight.data_ptr(), weight.dtype, weight.shape, weight.stride()
    known = _packed.setdefault(weight, {})
    old = known.get((is_turned, width))
    if old and old.stamp == stamp and old.elements[old.places].tobytes() == old.sample:
        return old.tensor
    elements, random = as_numpy(weight), np.random.default_rng(0)
    places = tuple(random.integers(size, size=_SAMPLES) for size in weight.shape)
    panels = _in_panels(weight, is_turned, width)
    known[is_turned, width] = _Panels(panels, stamp, elements, places, elements[places].tobytes())
    return panels
