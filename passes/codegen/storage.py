"""Gives each temporary its memory: a place in the workspace if possible, or else the heap."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...bridge.mlir import ir, ops_in, position_of
from ...dialect.dtypes import numpy_dtype
from ...dialect.limits import MAX_TENSOR_BYTES
from ...dialect.polynomial import Poly
from . import arena
from .code import POINTER, Code
from .frame import FRAME, Field, Signature, read_pointer, require
from .host import CACHE_LINE
from .splicing import Splicer, as_memref


@dataclass
class Temporary:
    alloc: ir.Operation
    sizes: Sequence[Poly]
    users: list[ir.Operation]
    outlives_users: bool = False
    """Whether it is handed on, so that its last use cannot be seen."""

    @property
    def bytes(self) -> Poly:
        return Poly.product(self.sizes) * item_bytes(self.alloc.result.type)


def item_bytes(type: ir.MemRefType) -> int:
    if (dtype := numpy_dtype(type.element_type)) is not None:
        return dtype.itemsize
    return 1 << max(getattr(type.element_type, "width", 512) - 1 >> 3, 0).bit_length()


@dataclass
class Storage:
    signature: Signature
    splicer: Splicer
    block: ir.Block

    def require_size(
        self, code: Code, sizes: Sequence[Poly], type: ir.MemRefType, at: ir.Operation
    ) -> None:
        """In floating point, since the product of the extents may not fit in an integer."""
        if all(size.constant is not None for size in sizes):
            return
        total = code.pure(f"arith.constant {item_bytes(type)}.0 : f64")
        for size in sizes:
            extent = code.convert("arith.uitofp", code.integer(size), "i64", "f64")
            total = code.op("arith.mulf", "f64", total, extent)
        limit = code.pure(f"arith.constant {MAX_TENSOR_BYTES}.0 : f64")
        shown = sizes[:4]
        shape = "x".join(["{}"] * len(shown) + ["..."] * (len(sizes) > 4))
        message = f"a tensor of shape {shape} is larger than the limit of {MAX_TENSOR_BYTES} bytes"
        number = self.signature.new_failure(message, position_of(at.location))
        require(code, code.op("arith.cmpf ole,", "f64", total, limit), number, *shown)

    def heap_block(
        self, code: Code, sizes: Sequence[Poly], type: ir.MemRefType, at: ir.Operation
    ) -> str:
        self.signature.uses_heap = True
        self.require_size(code, sizes, type, at)
        size, blocks = (
            Poly.product(sizes) * item_bytes(type),
            code.pointer(FRAME, Field.HEAP, "i64"),
        )
        pointer = code.call("abut_allocate", (blocks, POINTER), size, result=POINTER)
        address = Poly.of(code.convert("llvm.ptrtoint", pointer, POINTER, "i64"))
        number = self.signature.new_failure("cannot allocate {} bytes", position_of(at.location))
        require(code, code.compare(address, "ne", 0), number, size)
        return pointer

    def replace(
        self, alloc: ir.Operation, sizes: Sequence[Poly], locate: Callable[[Code], str]
    ) -> None:
        code = Code()
        array = as_memref(code, locate(code), sizes, alloc.result.type)
        alloc.result.replace_all_uses_with(self.splicer.insert(code, alloc, [array])[0])

    def place_in_workspace(
        self, temporaries: list[Temporary], code: Code, at: ir.Operation, check: bool
    ) -> Poly:
        """Returns the size of the workspace. `code`, which runs first, computes dynamic offsets."""
        steps = {op: i for i, op in enumerate(ops_in(self.block))}

        def step(op: ir.Operation) -> int:
            while op not in steps:
                op = op.parent.operation
            return steps[op]

        def interval(each: Temporary) -> arena.Interval:
            used = [step(user) for user in each.users]
            last = len(steps) if each.outlives_users else max(used)
            return arena.Interval(min(used), last, each.bytes.constant or 1)

        # Buffers of dynamic size share storage only with others of the same size.
        groups: dict[Poly | None, list[Temporary]] = defaultdict(list, {None: []})
        for each in temporaries:
            groups[None if each.bytes.constant is not None else each.bytes].append(each)
        total, offsets = Poly.of(0), []
        for size, group in groups.items():
            intervals = [interval(each) for each in group]
            planned = arena.plan_offsets(intervals)
            if check:
                arena.check_offsets(intervals, planned)
            used = max(
                (arena.aligned(o + i.bytes) for o, i in zip(planned, intervals, strict=True)),
                default=0,
            )
            if size is None:
                self.signature.live_bytes = arena.peak_bytes(intervals)
                offsets += [Poly.of(offset) for offset in planned]
                total += used
                continue
            self.require_size(code, group[0].sizes, group[0].alloc.result.type, group[0].alloc)
            lines = code.ceiling(size, CACHE_LINE)
            offsets += [total + lines * offset for offset in planned]
            total += lines * used
        polys = [*offsets, total]
        names = sorted({name for poly in polys for name in poly.names})
        values = self.splicer.insert(code, at, [(name, "i64") for name in names])
        renamed = {
            n: Poly.of(self.splicer.name(v, "s")) for n, v in zip(names, values, strict=True)
        }
        for each, offset in zip(
            (t for group in groups.values() for t in group), offsets, strict=True
        ):
            place = offset.substitute(renamed)
            self.replace(
                each.alloc,
                each.sizes,
                lambda c, p=place: c.pointer(read_pointer(c, Field.WORKSPACE), p, "i8"),
            )
        return total.substitute(renamed)
