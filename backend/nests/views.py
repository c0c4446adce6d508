"""Resolves each memref to a strided view of a buffer, and each index to a polynomial."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from ...bridge.mlir import defining_op, ir, ops_in
from ...core.polynomial import ONE, ZERO, Poly, collapsed_strides, row_major_strides
from ...dialect.analysis.extents import match_dimensions
from ...dialect.analysis.op_table import MEMREF_RESHAPES
from ..entry.host_code import Splicer
from ..kernels.ir.buffers import Access, Buffer, Role
from ..kernels.ir.variables import NonNegative, Signed, at_most
from ..memory.store import Globals
from .origins import Aliases, is_made_within, origins_of

_DYNAMIC = ir.ShapedType.get_dynamic_size()
_MAX_TERMS = 64
_MAX_SUM_TERMS = 32
_ASKED = "abut.asked"
_TRACED_VIEWS = (*MEMREF_RESHAPES, "memref.subview", "memref.transpose")
_Layout = tuple[Poly, tuple[Poly, ...], tuple[Poly, ...]]


@dataclass(frozen=True)
class Strided:
    buffer: Buffer
    offset: Poly
    sizes: tuple[Poly, ...]
    strides: tuple[Poly, ...]
    axes: tuple[frozenset[int], ...]
    """The dimensions of the buffer that each of its own runs along."""

    @property
    def is_contiguous(self) -> bool:
        dense = row_major_strides(self.sizes)
        return all(
            n == 1 or a == b for n, a, b in zip(self.sizes, self.strides, dense, strict=True)
        )

    @property
    def is_whole(self) -> bool:
        covers = self.offset == 0 and Poly.product(self.sizes) == self.buffer.count
        return covers and self.is_contiguous

    def at(self, indices: Sequence[Poly]) -> Access:
        steps = (index * stride for index, stride in zip(indices, self.strides, strict=True))
        return Access(self.buffer, self.offset + Poly.sum(steps))


@dataclass(frozen=True)
class Root:
    """An array that the caller provides."""

    role: Role
    name: str
    sizes: tuple[Poly, ...]
    strides: tuple[Poly, ...] | None = None
    """None if it is contiguous. Only kernels see other strides: the memref's type does not."""


@dataclass
class Premises:
    """What the analysis of a function starts from."""

    splicer: Splicer
    globals: Globals
    roots: dict[ir.Value, Root] = field(default_factory=dict)
    extents: dict[ir.Value, Poly] = field(default_factory=dict)
    equal: dict[str, Poly] = field(default_factory=dict)
    """What the first checks of the function make some unknowns."""
    innermost: dict[ir.Value, range] = field(default_factory=dict)
    """For some temporaries, the dimensions that are stored last."""


def ops_outside_nests(block: ir.Block) -> Iterator[ir.Operation]:
    """In program order, without entering the bodies of linalg ops."""
    for op in ops_in(block):
        yield op
        if op.regions and not op.name.startswith("linalg."):
            for inner in (inner for region in op.regions for inner in region.blocks):
                yield from ops_outside_nests(inner)


def is_integer(type: ir.Type) -> bool:
    return isinstance(type, ir.IndexType) or (isinstance(type, ir.IntegerType) and type.width == 64)


class Views:
    def __init__(self, premises: Premises, block: ir.Block):
        self.premises, self.block = premises, block
        self.memrefs: dict[Buffer, ir.Value] = {}
        """The value that is all of each buffer."""
        self.view_ops: set[ir.Operation] = set()
        """The ops that only make views, and so read and write nothing."""
        self.sums: dict[str, Poly] = {}
        """What each unknown that is short for a long sum stands for."""
        self._views: dict[ir.Value, Strided] = {}
        self._aliases, self._is_complete = Aliases(), False
        self._integers = {value: self._assumed(poly) for value, poly in premises.extents.items()}
        for value, root in premises.roots.items():
            sizes = tuple(map(self._assumed, root.sizes))
            strides = root.strides and tuple(map(self._assumed, root.strides))
            self._views[value] = self._whole(root.role, value, sizes, strides, root.name)
        for op in ops_outside_nests(block):
            if len(op.results) == 1:
                self.include(op)
        # What a loop carries may come from an op further down its body.
        self._is_complete = True
        for buffer in [each for each in self.memrefs if each.role is Role.UNKNOWN]:
            self._note_aliases(buffer)

    def include(self, op: ir.Operation) -> None:
        """For an op with one result, after those that make its operands."""
        if isinstance(type := (result := op.results[0]).type, ir.MemRefType):
            if view := self._views.get(result) or self._view_of(op, result):
                self._views[result] = view
                self.view_ops.add(op)
        elif is_integer(type) and (poly := self._integer_of(op)):
            self._integers.setdefault(result, self._shortened(result, poly))

    def _shortened(self, value: ir.Value, poly: Poly) -> Poly:
        """A long sum becomes an unknown, or each slot of a concat would name all those before."""
        if len(poly.terms) <= _MAX_SUM_TERMS:
            return poly
        kind = NonNegative if at_most(ZERO, poly) or self._is_size(value) else Signed
        self.sums[name := self.premises.splicer.word(value, kind)] = poly.substitute(self.sums)
        return self._assumed(Poly.of(name))

    def _assumed(self, poly: Poly) -> Poly:
        return poly.substitute(self.premises.equal)

    def _unknown(self, value: ir.Value, kind: type[str]) -> Poly:
        return self._assumed(Poly.of(self.premises.splicer.word(value, kind)))

    def integer(self, value: ir.Value) -> Poly:
        if value not in self._integers:
            self._integers[value] = self._unknown(
                value, NonNegative if self._is_size(value) else Signed
            )
        return self._integers[value]

    def __getitem__(self, value: ir.Value) -> Strided:
        if value not in self._views:
            self._views[value] = self._ask(value)
        return self._views[value]

    def remember(self, value: ir.Value, poly: Poly) -> None:
        self._integers[value] = self.premises.extents[value] = poly

    def known(self, value: ir.Value) -> Strided | None:
        return self._views.get(value)

    def all(self) -> list[Strided]:
        return list(self._views.values())

    def _integer_of(self, op: ir.Operation) -> Poly | None:
        name, operands = op.name, list(op.operands)
        if name == "arith.constant":
            return Poly.of(op.attributes["value"].value)
        if name == "memref.dim" and (view := self.known(operands[0])):
            d = self.integer(operands[1]).constant
            return view.sizes[d] if d is not None and 0 <= d < len(view.sizes) else None
        if not all(is_integer(operand.type) for operand in operands):
            return None
        if name == "arith.index_cast":
            return self.integer(operands[0])
        if name in ("arith.addi", "arith.subi", "arith.muli"):
            return combine(name.removeprefix("arith."), *map(self.integer, operands))
        return None

    def _is_size(self, value: ir.Value) -> bool:
        """Whether it cannot be negative, or else fails a check before anything uses it."""
        if (op := defining_op(value)) is None:
            return False
        users = (use.owner.operation for use in value.uses)
        if any(user.name == "memref.alloc" and user.block == self.block for user in users):
            return True
        if op.name not in ("arith.divui", "arith.shrui", "arith.maxsi", "arith.minsi"):
            return op.name == "memref.dim"
        known = [self._integers.get(operand) for operand in op.operands]
        are_sizes = [poly is not None and at_most(ZERO, poly) for poly in known]
        if op.name in ("arith.divui", "arith.shrui"):
            return known[1] is not None and (known[1].constant or 0) > 1
        return (any if op.name == "arith.maxsi" else all)(are_sizes)

    def _mixed(self, static: Sequence[int], operands: Iterator[ir.Value]) -> tuple[Poly, ...]:
        return tuple(self.integer(next(operands)) if n == _DYNAMIC else Poly.of(n) for n in static)

    def _sizes(self, static: Sequence[int], operands: Iterator[ir.Value]) -> tuple[Poly, ...]:
        """Sums become unknowns if their product would multiply out to many times their terms."""
        values = [next(operands) for n in static if n == _DYNAMIC]
        terms = {value: len(self.integer(value).terms) for value in values}
        counts = [terms[value] for value in values]
        if math.prod(counts) > _MAX_TERMS // 2 + 2 * sum(counts):
            for value in (value for value, count in terms.items() if count > 1):
                del self._integers[value]
        return self._mixed(static, iter(values))

    def _whole(
        self,
        role: Role,
        value: ir.Value,
        sizes: tuple[Poly, ...],
        strides: tuple[Poly, ...] | None = None,
        name: str = "",
    ) -> Strided:
        element, count = str(value.type.element_type).replace("index", "i64"), Poly.product(sizes)
        if strides and role is not Role.TEMPORARY:
            count = Poly.sum((n - 1) * s for n, s in zip(sizes, strides, strict=True)) + 1
        self.memrefs[buffer := Buffer(role, element, count, name)] = value
        axes = tuple(frozenset([d] if size != 1 else []) for d, size in enumerate(sizes))
        return Strided(buffer, ZERO, sizes, strides or row_major_strides(sizes), axes)

    def _view_of(self, op: ir.Operation, result: ir.Value) -> Strided | None:
        name, operands = op.name, iter(op.operands)
        if name == "memref.alloc" and isinstance(result.type.layout, ir.AffineMapAttr):
            sizes = self._sizes(result.type.shape, operands)
            last = self.premises.innermost.get(result, range(0))
            order = [*(d for d in range(len(sizes)) if d not in last), *last]
            return self._whole(Role.TEMPORARY, result, sizes, strides_in_order(order, sizes))
        if name == "memref.get_global":
            if not (recipe := self.premises.globals.recipe(op.attributes["name"].value)):
                return None
            view = self._whole(Role.CONSTANT, result, tuple(map(Poly.of, result.type.shape)))
            view.buffer.recipe = recipe
            return view
        if name not in _TRACED_VIEWS or not isinstance(op.operands[0].type, ir.MemRefType):
            return None
        source = self[next(operands)]
        if name == "memref.cast":
            pairs = zip(source.sizes, result.type.shape, strict=True)
            return replace(
                source, sizes=tuple(s if n == _DYNAMIC else Poly.of(n) for s, n in pairs)
            )
        if name == "memref.subview":
            return self._subview(op, source, operands)
        if name == "memref.transpose":
            order = [each.position for each in op.attributes["permutation"].value.results]
            parts = source.sizes, source.strides, source.axes
            return Strided(
                source.buffer, source.offset, *(tuple(p[d] for d in order) for p in parts)
            )
        groups = [[d.value for d in group] for group in op.attributes["reassociation"]]
        if name == "memref.collapse_shape":
            return _collapse(source, groups)
        return _expand(
            source, groups, self._mixed(list(op.attributes["static_output_shape"]), operands)
        )

    def _subview(self, op: ir.Operation, source: Strided, operands: Iterator[ir.Value]) -> Strided:
        lists = [list(op.attributes[f"static_{name}"]) for name in ("offsets", "sizes", "strides")]
        offsets, sizes = self._mixed(lists[0], operands), self._sizes(lists[1], operands)
        steps = self._mixed(lists[2], operands)
        kept = match_dimensions(lists[1], op.result.type.shape)
        return Strided(
            source.buffer,
            source.at(offsets).address,
            tuple(sizes[d] for d in kept),
            tuple(source.strides[d] * steps[d] for d in kept),
            tuple(source.axes[d] if sizes[d] != 1 else frozenset() for d in kept),
        )

    def _ask(self, value: ir.Value) -> Strided:
        """Asks the memref itself for its layout, right where it is defined."""
        op, type, index = defining_op(value), value.type, ir.IndexType.get()
        place = ir.InsertionPoint.after(op) if op else ir.InsertionPoint.at_block_begin(value.owner)
        base = ir.MemRefType.get([], type.element_type, memory_space=type.memory_space)
        results = [base, *[index] * (1 + 2 * type.rank)]
        asked = (use.owner.operation for use in value.uses)
        metadata = next((user for user in asked if _ASKED in user.attributes), None)
        if metadata is None:
            name, attributes = "memref.extract_strided_metadata", {_ASKED: ir.UnitAttr.get()}
            metadata = ir.Operation.create(name, results, [value], attributes, ip=place)
        strides, offset = type.get_strides_and_offset()
        known = zip([offset, *type.shape, *strides], list(metadata.results)[1:], strict=True)
        offset, *polys = (
            self._unknown(v, NonNegative if 0 < i <= type.rank else Signed)
            if n == _DYNAMIC
            else Poly.of(n)
            for i, (n, v) in enumerate(known)
        )
        sizes, strides = tuple(polys[: type.rank]), tuple(polys[type.rank :])
        if isinstance(type.layout, ir.AffineMapAttr):
            strides = row_major_strides(sizes)
        layouts = {(each.offset, each.sizes, each.strides) for each in self._origins(value)}
        if len(layouts) == 1 and self._is_known_outside(value, *layouts):
            ((offset, sizes, strides),) = layouts
        view = replace(self._whole(Role.UNKNOWN, value, sizes), offset=offset, strides=strides)
        if self._is_complete:
            self._note_aliases(view.buffer)
        return view

    def _is_known_outside(self, value: ir.Value, layout: _Layout) -> bool:
        """Whether no part of it is computed inside the loop or the branch that gives `value`."""
        offset, sizes, strides = layout
        names = {name for poly in (offset, *sizes, *strides) for name in poly.names}
        return not any(is_made_within(self.premises.splicer.values[name], value) for name in names)

    def _origins(self, value: ir.Value) -> list[Strided]:
        return [self._views[each] for each in origins_of(value, self._has_origin) or ()]

    def _note_aliases(self, buffer: Buffer) -> None:
        if origins := self._origins(value := self.memrefs[buffer]):
            self._aliases.note(buffer, {each.buffer for each in origins}, value)

    def _has_origin(self, value: ir.Value) -> bool:
        return value in self._views and self._views[value].buffer.role is not Role.UNKNOWN


def strides_in_order(order: Sequence[int], sizes: Sequence[Poly]) -> tuple[Poly, ...]:
    """Of a contiguous buffer that stores its dimensions in this order."""
    strides = dict(zip(order, row_major_strides(sizes[d] for d in order), strict=True))
    return tuple(strides[d] for d in range(len(sizes)))


def _expand(source: Strided, groups: list[list[int]], sizes: tuple[Poly, ...]) -> Strided:
    strides, axes = [ONE] * len(sizes), [frozenset[int]()] * len(sizes)
    for group, stride, along in zip(groups, source.strides, source.axes, strict=True):
        for d, step in zip(group, row_major_strides(sizes[d] for d in group), strict=True):
            strides[d], axes[d] = step * stride, along if sizes[d] != 1 else frozenset()
    return Strided(source.buffer, source.offset, sizes, tuple(strides), tuple(axes))


def combine(name: str, left: Poly, right: Poly) -> Poly | None:
    if name != "muli":
        return left + right if name == "addi" else left - right
    return left * right if sum(map(len, (*left.terms, *right.terms))) <= _MAX_TERMS else None


def _collapse(source: Strided, groups: list[list[int]]) -> Strided | None:
    strides = collapsed_strides(source.sizes, source.strides, groups)
    sizes = tuple(Poly.product(source.sizes[d] for d in group) for group in groups)
    axes = tuple(frozenset[int]().union(*(source.axes[d] for d in group)) for group in groups)
    return None if strides is None else Strided(source.buffer, source.offset, sizes, strides, axes)
