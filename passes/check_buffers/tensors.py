"""The ops that make a tensor by moving or repeating elements."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from ...bridge.mlir import defining_op, ir
from ...core.dtypes import numpy_dtype
from . import arithmetic
from .arrays import cut, element, new_sizes, require_equal, writable_copy
from .kernels import generated
from .labels import UNSPECIFIED
from .memory import Memory, Memref
from .nodes import BeyondError, OpInfo
from .run import Run
from .scalars import ZERO, Tracked, compare


def _constant(run: Run, node: OpInfo) -> Memref | Tracked:
    if node.is_on_scalars:
        return arithmetic.constant(run, node)
    labels = run.constants.of_tensor(node.op.attributes["value"])
    return Memref.of(Memory(labels), new_sizes(run, node, []))


def _filled(run: Run, node: OpInfo, *operands: Any) -> Memref:
    kind, values = node.name.partition(".")[2].removesuffix("_like"), list(operands)
    type = node.results[0].type.element_type
    if kind in ("full", "splat"):
        position = 0 if kind == "splat" else -1
        label = run.label(values.pop(position), node.operands[position].type, node)
    elif kind in ("zeros", "ones") and numpy_dtype(type) is None:
        label = run.constants.of_odd_scalar(_number(int(kind == "ones"), type, node))
    elif kind in ("zeros", "ones"):
        label = run.constants.of_bytes(np.array(kind == "ones", numpy_dtype(type)).tobytes())
    else:
        label = UNSPECIFIED
    sizes = values[0].sizes if node.name.endswith("_like") else new_sizes(run, node, values)
    return run.tensor(np.array(label, np.uint32), sizes, node)


def _number(number: int, type: ir.Type, node: OpInfo) -> ir.Attribute:
    if not isinstance(type, ir.IntegerType | ir.FloatType):
        raise BeyondError(f"a fill of {type}", node)
    return (ir.IntegerAttr if isinstance(type, ir.IntegerType) else ir.FloatAttr).get(type, number)


def _allocated(run: Run, node: OpInfo, *operands: Any) -> Memref:
    sizes, copied, _ = node.segments(list(operands))
    return copied[0] if copied else _filled(run, node, *sizes)


def _from_elements(run: Run, node: OpInfo, *scalars: Tracked) -> Memref:
    labels = [run.label(each, node.results[0].type.element_type, node) for each in scalars]
    storage = Memory(np.array(labels, np.uint32), scalars=scalars)
    return Memref.of(storage, new_sizes(run, node, []))


def _concat(run: Run, node: OpInfo, *parts: Memref) -> Memref:
    attributes, sizes = node.op.attributes, list(parts[0].sizes)
    axis = attributes.get("axis", attributes.get("dim"))
    axis = (axis.value if axis is not None else 0) % len(sizes)
    for part in parts[1:]:
        sizes[axis] = part.sizes[axis]
        require_equal(run, node, part.sizes, sizes)
    sizes[axis] = reduce(add, (part.sizes[axis] for part in parts))
    return run.tensor(np.concatenate([run.read(part, node) for part in parts], axis), sizes, node)


def _split(run: Run, node: OpInfo, whole: Memref, *dynamic: Tracked) -> list[Memref]:
    axis, count = node.op.attributes.get("axis"), len(node.results)
    axis = (axis.value if axis is not None else 0) % len(whole.sizes)
    extent = whole.sizes[axis]
    if "sizes" in node.op.attributes:
        sizes = run.sizes(node.integers("sizes"), dynamic, node)
    else:
        slopes = {variable: slope / count for variable, slope in extent.slopes.items()}
        sizes = [Tracked(extent.value // count, slopes)] * count
    bounds = [compare(size, "sge", ZERO) for size in sizes]
    run.insist([*bounds, compare(reduce(add, sizes), "eq", extent)], node, "has wrong sizes")
    parts, offset = [], whole.offset
    for size in sizes:
        shape = [*whole.sizes[:axis], size, *whole.sizes[axis + 1 :]]
        parts.append(Memref(whole.storage, offset, shape, whole.strides))
        offset += size.value * whole.strides[axis]
    return parts


def _insert_slice(run: Run, node: OpInfo, part: Memref, whole: Memref, *box: Tracked) -> Memref:
    result = writable_copy(run, whole, node)
    target = cut(run, node, result, box, node.operands[0].type)
    require_equal(run, node, part.sizes, target.sizes)
    run.write(target, run.read(part, node), node)
    result.storage.is_writable = False
    return result


def _insert(run: Run, node: OpInfo, scalar: Tracked, whole: Memref, *indices: Tracked) -> Memref:
    result = writable_copy(run, whole, node)
    label = run.label(scalar, node.operands[0].type, node)
    run.write(element(run, node, result, indices), label, node)
    result.storage.is_writable = False
    return result


def _pad(run: Run, node: OpInfo, source: Memref, *amounts: Tracked) -> Memref:
    dynamic, end = iter(amounts), node.blocks[0].end
    low, high = (
        run.sizes(node.integers(side), dynamic, node) for side in ("static_low", "static_high")
    )
    run.insist((compare(each, "sge", ZERO) for each in (*low, *high)), node, "crops")
    sizes = [a + n + b for a, n, b in zip(low, source.sizes, high, strict=True)]
    value = end.operands[0]
    if (op := defining_op(value)) and op.name == "arith.constant":
        labels = run.label(arithmetic.constant(run, OpInfo(op)), value.type, node)
    elif value in run.values:
        labels = run.label(run.values[value], value.type, node)
    else:
        labels = generated(run, node, sizes)
    result = writable_copy(run, run.tensor(labels, sizes, node), node)
    start = sum(a.value * stride for a, stride in zip(low, result.strides, strict=True))
    run.write(replace(result, offset=start, sizes=source.sizes), run.read(source, node), node)
    result.storage.is_writable = False
    return result


def _generate(run: Run, node: OpInfo, *dynamic: Tracked) -> Memref:
    sizes = new_sizes(run, node, dynamic)
    return run.tensor(generated(run, node, sizes), sizes, node)


def _across(run: Run, node: OpInfo, source: Memref) -> Memref:
    """Between a tensor and a memref. After bufferization they are one, and before it a copy."""
    if run.reference:
        return source
    if isinstance(type := node.results[0].type, ir.MemRefType):
        buffer = run.promise(type, node).new_view(source.sizes)
        run.write(buffer, run.read(source, node), node)
        buffer.storage.is_writable = "read_only" not in node.op.attributes
        if buffer.storage.is_writable:
            run.opened[source] = buffer
        return buffer
    tensor = run.tensor(run.snapshot(source, node), source.sizes, node)
    users = {use.owner.operation.name for use in node.results[0].uses}
    if "writable" in node.op.attributes and source.storage.is_writable and users - {"func.return"}:
        run.write(source, np.array(UNSPECIFIED, np.uint32), node)  # Any update may happen there.
    return tensor


def _materialize(run: Run, node: OpInfo, source: Memref, destination: Memref) -> Memref:
    require_equal(run, node, source.sizes, destination.sizes)
    if not node.results:
        run.write(destination, run.read(source, node), node)
    return source


def _same_bits(run: Run, node: OpInfo, *operands: Any) -> Any:
    if len(operands) != 1 or len(node.results) != 1:
        raise BeyondError(node.name, node)
    return (
        operands[0]
        if isinstance(operands[0], Memref)
        else arithmetic.same_bits(run, node, *operands)
    )


_CREATIONS = ("empty", "full", "ones", "zeros")
OPS: dict[str, Callable[..., Any]] = {
    **{f"abut.{name}{form}": _filled for name in _CREATIONS for form in ("", "_like")},
    "abut.concat": _concat,
    "abut.split": _split,
    "arith.constant": _constant,
    "bufferization.alloc_tensor": _allocated,
    "bufferization.materialize_in_destination": _materialize,
    "bufferization.to_buffer": _across,
    "bufferization.to_tensor": _across,
    "builtin.unrealized_conversion_cast": _same_bits,
    "quant.scast": _same_bits,
    "tensor.bitcast": _same_bits,
    "tensor.concat": _concat,
    "tensor.empty": _filled,
    "tensor.from_elements": _from_elements,
    "tensor.generate": _generate,
    "tensor.insert": _insert,
    "tensor.insert_slice": _insert_slice,
    "tensor.pad": _pad,
    "tensor.splat": _filled,
}
