"""Builds ops at one place and one source location, with extents given as polynomials."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache, reduce
from operator import eq
from typing import Any, TypeVar

from xdsl.builder import Builder
from xdsl.dialects import arith, tensor
from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.dialects.builtin import (
    AffineMapAttr,
    ArrayAttr,
    DenseArrayBase,
    IndexType,
    IntegerAttr,
    LocationAttr,
    StringAttr,
    TensorType,
    i1,
    i32,
    i64,
)
from xdsl.dialects.linalg import ops as linalg
from xdsl.dialects.linalg.attrs import IteratorTypeAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.ir.affine import AffineMap
from xdsl.rewriter import InsertPoint

from ..core.polynomial import ZERO, Poly
from .analysis.bounds import WORD_LIMIT, greatest, is_provable
from .analysis.boxes import Box
from .analysis.extents import Extents
from .analysis.values import Mixed, element_of, named_op, shape_of, walk
from .constants import scalar_constant
from .ops import CheckOp

OpT = TypeVar("OpT", bound=Operation)

INDEX = IndexType()


def static_shape(extents: Sequence[Poly]) -> list[int]:
    """The shape for a type. A negative constant, which fails a check, becomes dynamic."""
    return [DYNAMIC if e.constant is None or e.constant < 0 else e.constant for e in extents]


# xDSL is slow to make an attribute, and an attribute that has crossed to upstream is remembered.
@lru_cache(maxsize=4096)
def _array(values: tuple[int, ...], is_wide: bool) -> DenseArrayBase:
    return DenseArrayBase.from_list(i64 if is_wide else i32, list(values))


@lru_cache(maxsize=4096)
def _integer(value: int, is_index: bool) -> IntegerAttr:
    return IntegerAttr((value + WORD_LIMIT) % 2**64 - WORD_LIMIT, INDEX if is_index else i64)


def integer_array(values: Sequence[int]) -> DenseArrayBase:
    return _array(tuple(values), True)


def segments(*sizes: int) -> dict[str, Attribute]:
    return {"operandSegmentSizes": _array(sizes, False)}


def static_box(box: Box, whole: Sequence[int]) -> tuple[list[int], list[int], list[int]]:
    """The static offsets, sizes and strides of an op that takes `box` from that shape."""
    # Upstream refuses a static offset at the very end, where an empty box may start.
    pairs = zip(static_shape(box.offsets), whole, strict=True)
    offsets = [DYNAMIC if 0 <= end <= at else at for at, end in pairs]
    return offsets, static_shape(box.sizes), static_shape(box.strides)


def reassociation(groups: Sequence[Sequence[int]]) -> ArrayAttr:
    return ArrayAttr([ArrayAttr([_integer(d, False) for d in group]) for group in groups])


class Emitter:
    """Inserts ops through `builder`, or through xDSL's `ImplicitBuilder` if that is None."""

    def __init__(
        self, builder: Builder | None, location: LocationAttr, extents: Extents | None = None
    ):
        self.builder, self.location = builder, location
        self.extents = extents or Extents()
        self._indices: dict[Poly, SSAValue] = {}
        self._checked: list[set[Hashable]] = [set()]
        """What the checks before this place ensure: in each block around it, then in its own."""

    @staticmethod
    def before(op: Operation, extents: Extents | None = None) -> Emitter:
        return Emitter(Builder(InsertPoint.before(op)), op.location, extents)

    def advance(self, op: Operation) -> Emitter:
        """Moves on to a later op of the block, where what it has made so far is still of use."""
        self.builder, self.location = Builder(InsertPoint.before(op)), op.location
        return self

    def nested(self) -> Emitter:
        """An emitter for a block of the next op, with the checks so far but no place yet."""
        inner = Emitter(None, self.location, self.extents)
        inner._checked = [*self._checked, set()]
        return inner

    def insert(self, op: OpT) -> OpT:
        op.location = self.location
        for inner in walk(op)[1:]:
            if not inner.location.parameters:
                inner.location = self.location
        if self.builder:
            self.builder.insert(op)
        return op

    def value(self, op: Operation) -> SSAValue:
        return self.insert(op).results[0]

    def make(
        self,
        kind: type[Operation],
        operands: Sequence[SSAValue],
        result: Attribute,
        properties: Mapping[str, Attribute] | None = None,
    ) -> SSAValue:
        return self.value(
            kind.create(operands=operands, result_types=[result], properties=properties or {})
        )

    def constant(self, value: Any, element: Attribute) -> SSAValue:
        return self.value(scalar_constant(value, element))

    def index(self, poly: Poly | int) -> SSAValue:
        poly = Poly.of(poly)
        if (value := self._indices.get(poly)) is None:
            value = self._indices[poly] = self._compute(poly)
        return value

    def _compute(self, poly: Poly) -> SSAValue:
        if poly.constant is not None:
            return self.make(arith.ConstantOp, [], INDEX, {"value": _integer(poly.constant, True)})
        if len(poly.terms) > 1:
            # The sum of the others is often there already, as with the offsets in a concat.
            last = Poly(dict([max(poly.terms.items())]))
            return self.make(arith.AddiOp, [self.index(poly - last), self.index(last)], INDEX)
        ((monomial, factor),) = poly.terms.items()
        if factor != 1 or len(monomial) > 1:
            factors = [self.index(Poly.of(f)) for f in (*monomial, factor) if f != 1]
            return reduce(lambda a, b: self.make(arith.MuliOp, [a, b], INDEX), factors)
        (name,) = poly.names
        if name in self.extents.abbreviations:
            return self._spell_out(name)
        value, dimension = self.extents.unknowns[name]
        if dimension is not None:
            kind = tensor.DimOp if isinstance(value.type, TensorType) else named_op("memref.dim")
            return self.make(kind, [value, self.index(dimension)], INDEX)
        if not isinstance(value.type, IndexType):
            return self.make(arith.IndexCastOp, [value], INDEX)
        return value

    def _spell_out(self, name: str) -> SSAValue:
        """Abbreviations can nest deeper than Python recurses, so the oldest is computed first."""
        meanings, missing, pending = self.extents.abbreviations, set(), [name]
        while pending:
            missing.add(each := pending.pop())
            new = (meanings[each].names & meanings.keys()) - missing
            pending += [inner for inner in new if Poly.of(inner) not in self._indices]
        for each in sorted(missing):
            self._indices[Poly.of(each)] = self.index(meanings[each])
        return self._indices[Poly.of(name)]

    def mixed(self, extents: Sequence[Poly]) -> list[Mixed]:
        pairs = zip(extents, static_shape(extents), strict=True)
        return [self.index(extent) if static == DYNAMIC else static for extent, static in pairs]

    def dynamic(self, extents: Sequence[Poly], shape: Sequence[int]) -> list[SSAValue]:
        """The extents that `shape` leaves open."""
        return [
            self.index(e) for e, static in zip(extents, shape, strict=True) if static == DYNAMIC
        ]

    def compare(self, left: Poly, predicate: str, right: Poly) -> SSAValue:
        code = {"predicate": _integer(arith.CMPI_COMPARISON_OPERATIONS.index(predicate), False)}
        return self.make(arith.CmpiOp, [self.index(left), self.index(right)], i1, code)

    def check(self, condition: SSAValue, message: str, *shown: Poly) -> None:
        operands = [condition, *map(self.index, shown)]
        self.insert(CheckOp.create(operands=operands, properties={"message": StringAttr(message)}))

    def is_checked(self, fact: Hashable) -> bool:
        return any(fact in facts for facts in self._checked)

    def is_new(self, fact: Hashable) -> bool:
        """Whether no earlier check ensures `fact`. If so, the caller must check it now."""
        if self.is_checked(fact):
            return False
        self._checked[-1].add(fact)
        return True

    def needs_check(self, left: Poly, predicate: str, right: Poly) -> bool:
        """Whether a comparison is neither provable nor checked. If so, the caller must check it."""
        if is_provable(left, predicate, right):
            return False
        if predicate == "sge" and right == 0 and greatest(left, self.extents) < WORD_LIMIT:
            return False
        if predicate == "eq":
            return self.is_new(frozenset([left - right, right - left]))
        return self.is_new((left, predicate, right))

    def require(self, left: Poly, predicate: str, right: Poly, message: str, *shown: Poly) -> None:
        """Checks a comparison at run time unless it is known. Unsigned ones refuse negatives.

        The message shows `left` and `right`, or else `shown`.
        """
        if self.needs_check(left, predicate, right):
            self.check(self.compare(left, predicate, right), message, *(shown or (left, right)))

    def cast(self, value: SSAValue, type: Attribute) -> SSAValue:
        return value if value.type == type else self.make(tensor.CastOp, [value], type)

    def empty(self, extents: Sequence[Poly], type: TensorType) -> SSAValue:
        return self.make(tensor.EmptyOp, self.dynamic(extents, type.get_shape()), type)

    def boxed(
        self, kind: type[Operation], operands: Sequence[SSAValue], box: Box, result: Attribute
    ) -> SSAValue:
        """Makes an op that takes offsets, sizes and strides, as `tensor.extract_slice` does."""
        static = static_box(box, shape_of(operands[-1]))
        dynamic = list(map(self.dynamic, (box.offsets, box.sizes, box.strides), static))
        names = ("static_offsets", "static_sizes", "static_strides")
        properties: dict[str, Attribute] = dict(zip(names, map(integer_array, static), strict=True))
        properties |= segments(*[1] * len(operands), *map(len, dynamic))
        return self.make(kind, [*operands, *(v for vs in dynamic for v in vs)], result, properties)

    def slice(self, source: SSAValue, box: Box) -> SSAValue:
        type = TensorType(element_of(source), static_shape(box.sizes))
        whole = self.extents.shape(source)
        if ZERO in (*box.sizes, *whole) or any(map(eq, box.offsets, whole)):
            return self.empty(box.sizes, type)  # Upstream refuses a slice that starts at the end.
        return self.boxed(tensor.ExtractSliceOp, [source], box, type)

    def expand(
        self,
        source: SSAValue,
        groups: Sequence[Sequence[int]],
        extents: Sequence[Poly],
        type: Any,
        kind: type[Operation] = tensor.ExpandShapeOp,
    ) -> SSAValue:
        shape = type.get_shape()
        properties = {
            "reassociation": reassociation(groups),
            "static_output_shape": integer_array(shape),
        }
        return self.make(kind, [source, *self.dynamic(extents, shape)], type, properties)

    def generic(
        self,
        inputs: Sequence[SSAValue],
        init: SSAValue,
        body: Callable[..., SSAValue],
        maps: Sequence[AffineMap] | None = None,
    ) -> SSAValue:
        """A `linalg.generic`, elementwise unless given `maps`. `body(emit, *scalars)` computes."""
        maps = maps or [AffineMap.identity(len(shape_of(init)))] * (len(inputs) + 1)
        block = Block(arg_types=[element_of(operand) for operand in (*inputs, init)])
        inner = Emitter(Builder(InsertPoint.at_end(block)), self.location, self.extents)
        inner.insert(linalg.YieldOp(body(inner, *block.args)))
        parallel = maps[-1].used_dims()
        iterators = [
            IteratorTypeAttr.parallel() if d in parallel else IteratorTypeAttr.reduction()
            for d in range(maps[0].num_dims)
        ]
        attributes = [AffineMapAttr(each) for each in maps]
        return self.value(
            linalg.GenericOp(inputs, [init], Region(block), attributes, iterators, [init.type])
        )

    def fill(self, scalar: SSAValue, destination: SSAValue) -> Operation:
        results = [destination.type] if isinstance(destination.type, TensorType) else []
        block = Block(arg_types=[scalar.type] * 2)
        block.add_op(linalg.YieldOp(block.args[0]))
        return self.insert(
            linalg.FillOp.create(
                operands=[scalar, destination],
                result_types=results,
                properties=segments(1, 1),
                regions=[Region(block)],
            )
        )

    def transpose(self, source: SSAValue, permutation: Sequence[int]) -> SSAValue:
        extents, shape = self.extents.shape(source), shape_of(source)
        type = TensorType(element_of(source), [shape[d] for d in permutation])
        init = self.empty([extents[d] for d in permutation], type)
        return self.value(linalg.TransposeOp(source, init, integer_array(permutation), type))
