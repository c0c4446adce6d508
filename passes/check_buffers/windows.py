"""A stream's state that bufferization has made a window: a buffer, a start and a length.

One step is proved from windows with and without room around them. It must hand on the right
window, and leave the old one as it was unless it says that it overwrites it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ...bridge.mlir import ir
from ...dialect.attribute_names import WINDOW
from .memory import Memref
from .nodes import OpInfo
from .run import Run
from .scalars import Tracked

ROOMS = (0, 1, 40)
"""How many free elements there are at each end of a window, in turn."""


def windows_in(attributes: ir.ArrayAttr | None, values: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
    """The attributes and the values of each argument or result that the tensor function has."""
    i = 0
    while i < len(values):
        own = attributes[i] if attributes else {}
        count = 3 if WINDOW in own else 1
        yield own, *values[i : i + count]
        i += count


def new_window(
    run: Run, node: OpInfo, type: ir.MemRefType, window: ir.DictAttr, like: Memref, room: int
) -> list[Any]:
    axis, sizes = window["axis"].value, list(like.sizes)
    start = Tracked(0 if "is_anchored" in window else room)
    sizes[axis] = Tracked(start.value + like.shape[axis] + room)
    return [run.promise(type, node).new_view(sizes), start, Tracked(like.shape[axis])]


def seen_through(run: Run, node: OpInfo, window: ir.DictAttr, values: Sequence[Any]) -> Memref:
    axis, (storage, start, length) = window["axis"].value, values
    is_inside = 0 <= start.value <= start.value + length.value <= storage.shape[axis]
    if not is_inside or (start.value and "is_anchored" in window):
        raise run.fault(node, "hands on a window that its buffer cannot hold")
    sizes = [length if d == axis else size for d, size in enumerate(storage.sizes)]
    offset = storage.offset + start.value * storage.strides[axis]
    return Memref(storage.storage, offset, sizes, storage.strides)
