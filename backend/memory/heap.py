"""Memory whose size is known only in the middle of a call. A failure cannot leak it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ...bridge.mlir import create, ir, ops_named, position_of
from ...core.dtypes import element_bytes
from ...core.limits import MAX_TENSOR_BYTES
from ...core.polynomial import Poly
from ...core.signature import SHOWN_VALUES, Signature
from ..entry.host_code import HostCode, Splicer
from ..kernels.emit.code import FRAME, POINTER
from ..kernels.ir.expressions import number
from ..nests.views import Views

KEPT = "abut.kept"
"""Marks an allocation that becomes a state, and so must outlast the call. True for a window."""


def item_bytes(type: ir.Type) -> int:
    """The size of an element of a memref, or of a scalar."""
    return element_bytes(type.element_type if isinstance(type, ir.MemRefType) else type)


def new_copy(value: ir.Value, views: Views, before: ir.Operation) -> ir.Value:
    """A contiguous memref. That of a scalar has rank 0."""
    code, is_array = HostCode(), isinstance(value.type, ir.MemRefType)
    shape, element = (value.type.shape, value.type.element_type) if is_array else ([], value.type)
    dynamic = [views[value].sizes[d] for d, size in enumerate(shape) if size < 0]
    sizes = views.premises.splicer.insert(code, before, list(map(code.as_index, dynamic)))
    with ir.InsertionPoint(before), before.location:
        segments = f"array<i32: {len(sizes)}, 0>"
        type = ir.MemRefType.get(shape, element)
        copy = create("memref.alloc", sizes, [type], operandSegmentSizes=segments).result
        create("memref.copy" if is_array else "memref.store", [value, copy])
    views.include(copy.owner.operation)
    return copy


@dataclass
class Heap:
    signature: Signature

    def require_size(
        self, code: HostCode, sizes: Sequence[Poly], type: ir.Type | str, at: ir.Operation
    ) -> None:
        """In floating point, since the product of the extents may not fit in an integer."""
        if all(size.constant is not None for size in sizes):
            return

        def real(value: float) -> str:
            return code.constant(number(value, "f64").bits, "f64")

        static = Poly.product(size for size in sizes if size.constant is not None) * item_bytes(
            type
        )
        total = real(static.estimate(0))
        for size in (size for size in sizes if size.constant is None):
            total = code.op(
                "fmul", "f64", total, code.convert("uitofp", code.integer(size), "i64", "f64")
            )
        shown = sizes[: SHOWN_VALUES - 1]
        shape = "x".join(["{}"] * len(shown) + ["..."] * (len(sizes) > len(shown)))
        message = f"a tensor of shape {shape} is larger than the limit of {MAX_TENSOR_BYTES} bytes"
        failure = self.signature.new_failure(
            f"{message}: it needs at least {{}}", position_of(at.location)
        )
        most = code.intrinsic("minnum", "f64", (total, "f64"), (real(2**62), "f64"))
        wanted = Poly.of(code.convert("fptosi", most, "f64", "i64"))
        code.check(code.compare(wanted, "sle", MAX_TENSOR_BYTES), failure, *shown, wanted)

    def allocate(
        self, code: HostCode, sizes: Sequence[Poly], type: ir.Type | str, at: ir.Operation
    ) -> Poly:
        self.signature.uses_heap = True
        self.require_size(code, sizes, type, at)
        size = Poly.product(sizes) * item_bytes(type)
        is_window = KEPT in at.attributes and at.attributes[KEPT].value
        function = "abut_allocate_state" if is_window else "abut_allocate"
        address = Poly.of(code.call(function, (FRAME, POINTER), size, result="i64"))
        failure = self.signature.new_failure("cannot allocate {} bytes", position_of(at.location))
        code.check(code.compare(address, "ne", 0), failure, size)
        return address

    def free(self, code: HostCode, address: Poly) -> None:
        code.call("abut_free", (FRAME, POINTER), address)

    def serve(self, function: ir.Operation) -> None:
        """The allocations that are left, once upstream has placed their deallocations."""
        splicer = Splicer(function.regions[0].blocks[0].arguments[0])
        allocations = ops_named(function, "memref.alloc")
        for op in ops_named(function, "memref.dealloc"):
            code, array = HostCode(), op.operands[0]
            self.free(code, code.address_of(splicer.raw(array), array.type))
            splicer.insert(code, op)
            op.erase()
        for op in allocations:
            code, type, operands = HostCode(), op.result.type, iter(op.operands)
            sizes = [
                Poly.of(splicer.word(next(operands)) if type.is_dynamic_dim(d) else n)
                for d, n in enumerate(type.shape)
            ]
            array = code.as_memref(self.allocate(code, sizes, type, op), sizes, type)
            op.result.replace_all_uses_with(splicer.insert(code, op, [array])[0])
        for op in allocations:
            op.erase()
