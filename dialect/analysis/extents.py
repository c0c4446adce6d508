"""Tensor extents as polynomials, traced back through the ops that made the tensors.

An extent that is traced to the function's arguments is known before the tensor is computed, which
lets its buffer be allocated early. It also cannot be folded away by a `tensor.cast` taken on trust.
"""

from __future__ import annotations

import math
from collections.abc import Generator, Iterable, Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.dialects.builtin import IndexType, i64
from xdsl.ir import BlockArgument, Operation, OpResult, SSAValue

from ...core.polynomial import ZERO, Poly
from ..constants import constant_integer
from ..like_ops import CreationOp
from ..ops import ConcatOp, SplitOp, TensorOp
from .boxes import Box
from .op_table import BRANCHES, SAME_SHAPE
from .regions import blocks_of, carried_by, yielded
from .values import (
    Mixed,
    destinations,
    integers,
    is_ranked,
    is_structured,
    mixed_lists,
    name_of,
    producer,
    shape_of,
)

_MAX_TERMS = 16
_MAX_PRODUCT_TERMS = 64
_MAX_DEGREE = 64
_WORDS = (IndexType(), i64)


class Quantity(NamedTuple):
    """One extent of a tensor or a memref, or an integer value if `dimension` is None."""

    value: SSAValue
    dimension: int | None = None


def kept_dimensions(op: Operation, part: SSAValue) -> list[int]:
    """The dimensions of a slice op's box that its rank-reduced `part` keeps."""
    return match_dimensions(integers(op, "static_sizes"), shape_of(part))


def match_dimensions(sizes: Sequence[int], shape: Sequence[int]) -> list[int]:
    """Which of `sizes` remain in `shape`, which lacks some of their unit extents."""
    kept: list[int] = []
    for d, size in enumerate(sizes):
        if len(kept) < len(shape) and size == shape[len(kept)]:
            kept.append(d)
    return kept


_Trace = Generator[Quantity | int, Poly, Poly | None]
"""A trace yields each quantity that it needs, and returns None where it can go no further."""


class Extents:
    """The extents and the integers of one function, as polynomials.

    A name in one is an unknown, or short for a longer polynomial. Abbreviations keep
    the work linear where sums and products would grow without bound.
    """

    def __init__(self, enters_loops: bool = True) -> None:
        self.unknowns: dict[str, Quantity] = {}
        self.abbreviations: dict[str, Poly] = {}
        self.trusted: dict[TensorOp, None] = {}
        """The ops whose run-time checks the answers so far rely on."""
        self._enters_loops = enters_loops
        self._known: dict[Quantity, Poly] = {}
        self._shapes: dict[SSAValue, list[Poly]] = {}
        self._abbreviated: dict[Poly, Poly] = {}
        self._steady: dict[Operation, set[Quantity]] = {}

    def equate(self, quantity: Quantity, other: Quantity) -> None:
        """Takes the two for equal. Call it before anything is traced through the first."""
        self._known[quantity] = self._resolve(other)

    def shape(self, tensor: SSAValue) -> list[Poly]:
        if (shape := self._shapes.get(tensor)) is None:
            shape = self._shapes[tensor] = self._new_shape(tensor)
        return list(shape)

    def _new_shape(self, tensor: SSAValue) -> list[Poly]:
        static, op = shape_of(tensor), tensor.owner
        if isinstance(tensor, OpResult) and DYNAMIC in static:
            # Most tensors are made by a linalg op in an empty one, and need no more tracing.
            if is_structured(tensor.op):
                start = destinations(tensor.op)[tensor.index]
                if start in self._shapes or producer(start, "tensor.empty"):
                    return self.shape(start)
            elif name_of(tensor.op) == "tensor.empty":
                operands = iter(tensor.op.operands)
                return [self.integer(next(operands) if n == DYNAMIC else n) for n in static]
        if isinstance(op, TensorOp):
            self.trusted[op] = None
        return [
            self._resolve(Quantity(tensor, d)) if extent == DYNAMIC else Poly.of(extent)
            for d, extent in enumerate(static)
        ]

    def extent(self, tensor: SSAValue, dimension: int) -> Poly:
        return self._resolve(Quantity(tensor, dimension))

    def integer(self, value: Mixed) -> Poly:
        return Poly.of(value) if isinstance(value, int) else self._resolve(Quantity(value))

    def lists(self, op: Operation, *names: str) -> list[tuple[Poly, ...]]:
        return [tuple(map(self.integer, items)) for items in mixed_lists(op, *names)]

    def box(self, op: Operation) -> Box:
        """What a `tensor.extract_slice` or `tensor.insert_slice` covers."""
        return Box(*self.lists(op, "static_offsets", "static_sizes", "static_strides"))

    def offsets(self, sizes: Iterable[Poly]) -> list[Poly]:
        """Where each of `sizes` starts if they are laid end to end, and then their sum."""
        return list(accumulate(sizes, lambda a, b: self.shortened(a + b), initial=ZERO))

    def sum(self, terms: Iterable[Poly]) -> Poly:
        return self.offsets(terms)[-1]

    def factors(self, factors: Sequence[Poly]) -> list[Poly]:
        """The same values, in a form that is cheap to multiply out."""
        if math.prod(len(each.terms) for each in factors) <= _MAX_PRODUCT_TERMS:
            return list(factors)
        return [self._abbreviate(each) if len(each.terms) > 1 else each for each in factors]

    def product(self, factors: Sequence[Poly]) -> Poly:
        return self.shortened(Poly.product(self.factors(factors)))

    def shortened(self, poly: Poly) -> Poly:
        is_short = len(poly.terms) <= _MAX_TERMS and all(len(m) <= _MAX_DEGREE for m in poly.terms)
        return poly if is_short else self._abbreviate(poly)

    def names(self, polys: Iterable[Poly]) -> set[str]:
        """The names that `polys` use, also through abbreviations."""
        names: set[str] = set()
        pending = list(polys)
        while pending:
            new = pending.pop().names - names
            names |= new
            pending += [self.abbreviations[name] for name in new if name in self.abbreviations]
        return names

    def sources(self, *polys: Poly) -> list[Quantity]:
        """All that must be known before `polys` can be computed."""
        return [self.unknowns[name] for name in self.names(polys) if name in self.unknowns]

    def is_known_before(self, poly: Poly, op: Operation) -> bool:
        """Whether `poly`, which can be computed at the end of `op`, can be before it too."""
        return not any(op.is_ancestor(source.value.owner) for source in self.sources(poly))

    def _new_name(self) -> str:
        return f"e{len(self.unknowns) + len(self.abbreviations):06}"

    def _abbreviate(self, poly: Poly) -> Poly:
        if poly not in self._abbreviated:
            self.abbreviations[name := self._new_name()] = poly
            self._abbreviated[poly] = Poly.of(name)
        return self._abbreviated[poly]

    def _unknown(self, quantity: Quantity) -> Poly:
        self.unknowns[name := self._new_name()] = quantity
        return Poly.of(name)

    def _resolve(self, wanted: Quantity) -> Poly:
        if (answer := self._known.get(wanted)) is not None:
            return answer
        # Generators stand in for recursion, since chains of ops can be very long.
        stack, started = [(wanted, self._trace(wanted))], {wanted}
        while stack:
            quantity, trace = stack[-1]
            try:
                needed = next(trace) if answer is None else trace.send(answer)
            except StopIteration as done:
                found = done.value
                answer = self._unknown(quantity) if found is None else self.shortened(found)
                self._known[quantity] = answer
                stack.pop()
                continue
            answer = Poly.of(needed) if isinstance(needed, int) else self._known.get(needed)
            if answer is None and not isinstance(needed, int):
                if needed in started:  # In a graph region, a value may depend on itself.
                    answer = self._unknown(needed)
                else:
                    started.add(needed)
                    stack.append((needed, self._trace(needed)))
        return self._known[wanted]

    def _trace(self, quantity: Quantity) -> _Trace:
        value, d = quantity
        if d is None:
            return (yield from self._trace_integer(value)) if isinstance(value, OpResult) else None
        if isinstance(value.owner, TensorOp):
            self.trusted[value.owner] = None
        if (static := shape_of(value)[d]) != DYNAMIC:
            return Poly.of(static)
        if isinstance(value, BlockArgument):
            return (yield from self._trace_argument(value, d))
        return (yield from self._trace_result(value, d)) if isinstance(value, OpResult) else None

    def _trace_integer(self, value: OpResult) -> _Trace:
        if (constant := constant_integer(value)) is not None:
            return Poly.of(constant)
        op, name = value.op, name_of(value.op)
        if name in ("tensor.dim", "memref.dim") and is_ranked(op.operands[0]):
            d = (yield Quantity(op.operands[1])).constant
            if d is not None and 0 <= d < len(shape_of(op.operands[0])):
                return (yield Quantity(op.operands[0], d))
        if name not in ("arith.index_cast", "arith.addi", "arith.subi", "arith.muli"):
            return None
        if any(type not in _WORDS for type in (value.type, *op.operand_types)):
            return None
        left = yield Quantity(op.operands[0])
        if name == "arith.index_cast":
            return left
        right = yield Quantity(op.operands[1])
        if name == "arith.muli":
            return self.product([left, right])
        return left + right if name == "arith.addi" else left - right

    def _trace_result(self, value: OpResult, d: int) -> _Trace:
        op = value.op
        nth_dynamic = shape_of(value)[:d].count(DYNAMIC)
        if isinstance(op, ConcatOp):
            if d != op.dimension:
                witness = max(op.inputs, key=lambda operand: shape_of(operand)[d] != DYNAMIC)
                return (yield Quantity(witness, d))
            return self.sum((yield from _each(Quantity(operand, d) for operand in op.inputs)))
        if isinstance(op, SplitOp):
            if d != op.dimension:
                return (yield Quantity(op.source, d))
            if (sizes := op.mixed_sizes) is not None:
                return (yield _mixed(sizes[value.index]))
            return (yield Quantity(op.source, d)).exact_quotient(Poly.of(len(op.parts)))
        if isinstance(op, CreationOp):
            return (
                yield Quantity(op.model, d) if op.model else Quantity(op.arguments[nth_dynamic])
            )
        match name := name_of(op):
            case "tensor.empty" | "tensor.generate" | "memref.alloc":
                return (yield Quantity(op.operands[nth_dynamic]))
            case "bufferization.alloc_tensor":
                is_copy = is_ranked(op.operands[0])
                return (
                    yield Quantity(op.operands[0], d)
                    if is_copy
                    else Quantity(op.operands[nth_dynamic])
                )
            case "tensor.splat":
                return (yield Quantity(op.operands[1 + nth_dynamic]))
            case _ if name in SAME_SHAPE and is_ranked(op.operands[0]):
                return (yield Quantity(op.operands[0], d))
            case "tensor.extract_slice" | "memref.subview":
                _, sizes, _ = mixed_lists(op, "static_offsets", "static_sizes", "static_strides")
                return (yield _mixed(sizes[kept_dimensions(op, value)[d]]))
            case "tensor.expand_shape" | "memref.expand_shape":
                return (yield _mixed(mixed_lists(op, "static_output_shape")[0][d]))
            case "tensor.collapse_shape" | "memref.collapse_shape":
                group = integers(op, "reassociation")[d]
                return self.product((yield from _each(Quantity(op.operands[0], i) for i in group)))
            case "tensor.pad":
                low, high = mixed_lists(op, "static_low", "static_high")
                inner = yield Quantity(op.operands[0], d)
                return inner + (yield _mixed(low[d])) + (yield _mixed(high[d]))
            case "scf.for":
                carried = carried_by(op)[value.index]
                return (yield from self._trace_carried(op, Quantity(carried.argument, d)))
            case "scf.while":
                return (
                    yield from self._trace_out(op, [yielded(blocks_of(op)[0])[1 + value.index]], d)
                )
            case _ if name in BRANCHES:
                arms = [yielded(block)[value.index] for block in blocks_of(op)]
                return (yield from self._trace_out(op, arms, d))
            case _ if (tied := destinations(op)) and is_ranked(tied[value.index]):
                return (yield Quantity(tied[value.index], d))
        return None

    def _trace_out(self, op: Operation, values: list[SSAValue], d: int) -> _Trace:
        """An extent of what leaves the regions of `op`, if it is the same on each way out."""
        first, *others = yield from _each(Quantity(value, d) for value in values)
        is_same = all(other == first for other in others)
        return first if is_same and self.is_known_before(first, op) else None

    def _trace_argument(self, value: BlockArgument, d: int) -> _Trace:
        loop = value.block.parent_op()
        name = loop and name_of(loop)
        if loop and name == "scf.forall":
            return (yield Quantity(loop.operands[value.index - len(value.block.args)], d))
        if loop and name == "scf.while" and value.block is not (first := blocks_of(loop)[0]):
            passed = yield Quantity(yielded(first)[1 + value.index], d)
            # The first region's values are out of reach here, but good enough for comparing.
            return passed if not self._enters_loops or self.is_known_before(passed, loop) else None
        if loop and name in ("scf.for", "scf.while") and self._enters_loops:
            return (yield from self._trace_carried(loop, Quantity(value, d)))
        return None

    def _trace_carried(self, loop: Operation, wanted: Quantity) -> _Trace:
        """A loop may yield another shape than it starts from, so only a steady extent is traced."""
        start = next(each.start for each in carried_by(loop) if each.argument is wanted.value)
        extent = yield Quantity(start, wanted.dimension)
        judge = self._outside_loops if self._enters_loops else self
        return extent if wanted in judge._steady_extents(loop) else None

    @cached_property
    def _outside_loops(self) -> Extents:
        return Extents(enters_loops=False)

    def _steady_extents(self, loop: Operation) -> set[Quantity]:
        """The carried extents that never change. By induction: if these hold, they hold again."""
        if loop in self._steady:
            return self._steady[loop]
        candidates = {}
        for start, argument, following in carried_by(loop):
            if is_ranked(argument):
                rows = zip(*map(self.shape, (argument, start, following)), strict=True)
                for d, (own, first, then) in enumerate(rows):
                    if own.constant is None:
                        candidates[Quantity(argument, d)] = min(own.names), first, then
        while True:
            assumed = {name: first for name, first, _ in candidates.values()}
            kept = {
                quantity: (name, first, then)
                for quantity, (name, first, then) in candidates.items()
                if then.substitute(assumed) == first
            }
            if len(kept) == len(candidates):
                return self._steady.setdefault(loop, set(kept))
            candidates = kept


def _mixed(item: Mixed) -> Quantity | int:
    return item if isinstance(item, int) else Quantity(item)


def _each(quantities: Iterable[Quantity]) -> Generator[Quantity | int, Poly, list[Poly]]:
    answers = []
    for quantity in quantities:
        answers.append((yield quantity))
    return answers
