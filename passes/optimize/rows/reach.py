"""Which rows of its operands an op reads, for some rows of its result."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple, cast

from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import Operation, SSAValue
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
)

from ....dialect.analysis.op_table import INSPECTIONS, SCALAR_DIALECTS
from ....dialect.analysis.values import (
    indexing_maps,
    integers,
    is_structured,
    is_tensor,
    name_of,
    producer,
    shape_of,
    users,
    walk,
)
from ....dialect.constants import constant_integer
from ....dialect.contents import is_bound
from ....dialect.ops import AxisOp, ConcatOp

_REPEATABLE = (*SCALAR_DIALECTS, "abut.check", "cf.assert", "linalg.", "tensor.extract")
"""The ops of a body that may run twice for one element, and later than they would have."""
_CONSTANT = -1


class Reach(NamedTuple):
    """Row `r` of the result reads `span` rows of an operand, from `r * scale + offset` on."""

    operand: int
    dimension: int
    scale: int = 1
    offset: int = 0
    span: int = 1
    divisor: int = 1
    """How many rows of the result each row of the operand becomes."""
    extract: Operation | None = None
    """The `tensor.extract` that reads the rows, in place of an operand that may be broadcast."""
    stretch: SSAValue | None = None
    """What that multiplies the row by: 0 if the tensor has one row for all, and else 1."""

    def source(self, op: Operation) -> SSAValue:
        return self.extract.operands[0] if self.extract else op.operands[self.operand]

    def rows(self, first: Any, end: Any) -> tuple[Any, Any]:
        """The first row that the rows from `first` to before `end` read, and one past the last."""
        last = (end - 1) * self.scale + self.offset + self.span - 1
        return (first * self.scale + self.offset) // self.divisor, last // self.divisor + 1


def reaches(op: Operation, dimension: int) -> list[Reach] | None:
    """One for each operand that has rows. None if `op` cannot make only some along `dimension`."""
    if not all(map(is_tensor, op.results)):
        return None
    if is_structured(op):
        return _of_structured(op, dimension)
    if isinstance(op, AxisOp):
        count = len(op.operands) if isinstance(op, ConcatOp) else 1
        return None if op.dimension == dimension else [Reach(i, dimension) for i in range(count)]
    if not op.operands or not is_tensor(op.operands[0]):
        return None
    found = _of_one_source(op, dimension, shape_of(op.operands[0]))
    return found and [found]


def _of_one_source(op: Operation, d: int, source: tuple[int, ...]) -> Reach | None:
    match name_of(op):
        case "tensor.pad":
            low, high = (integers(op, f"static_{side}")[d] for side in ("low", "high"))
            body = op.regions[0].block
            is_plain = all(index.first_use is None for index in body.args) and len(body.ops) <= 2
            return Reach(0, d, offset=-low) if is_plain and min(low, high) >= 0 else None
        case "tensor.extract_slice" if len(source) == len(shape_of(op.results[0])):
            offset, stride = (integers(op, f"static_{each}")[d] for each in ("offsets", "strides"))
            return Reach(0, d, stride, offset) if offset >= 0 and stride > 0 else None
        case "tensor.expand_shape":
            groups = integers(op, "reassociation")
            return Reach(0, groups.index([d])) if [d] in groups else None
        case "tensor.collapse_shape":
            outer, *inner = integers(op, "reassociation")[d]
            count = source[inner[0]] if inner else 1
            return Reach(0, outer, divisor=count) if len(inner) <= 1 and count > 0 else None
    return None


def _of_structured(op: Operation, dimension: int) -> list[Reach] | None:
    if not (maps := indexing_maps(op)) or len(op.results) != 1 or is_bound(op.operands[-1]):
        return None
    if not isinstance(row := maps[-1].results[dimension], AffineDimExpr):
        return None
    found, sources = [], loop_sources(op)
    for i, each in enumerate(maps):
        moved = [d for d, index in enumerate(each.results) if row.position in _loops_in(index)]
        if not moved:
            continue
        terms = _terms(each.results[moved[0]])
        if len(moved) > 1 or terms is None or not is_tensor(op.operands[i]):
            return None
        span = 1 + terms[_CONSTANT]
        for loop in terms.keys() - {row.position, _CONSTANT}:
            taps = shape_of(sources[loop][0])[sources[loop][1]] if loop in sources else DYNAMIC
            if taps < 1:
                return None
            span += max(terms[loop], 0) * (taps - 1)
        if terms[row.position] < 1 or span < 1:
            return None
        # The rows start where the map's own terms would be 0, so that it serves a strip unchanged.
        found.append(Reach(i, moved[0], terms[row.position], 0, span))
    return [*found, *_of_extracts(op, row.position)] if is_repeatable(op) else None


def _of_extracts(op: Operation, loop: int) -> Iterator[Reach]:
    """The tensors that it reads at its own row, or at row 0 if they turn out to be broadcast."""
    for extract in (each for each in walk(op) if name_of(each) == "tensor.extract"):
        source, *indices = extract.operands
        for d, index in enumerate(indices if is_tensor(source) else ()):
            if shape_of(source)[d] != DYNAMIC or not (product := producer(index, "arith.muli")):
                continue
            counter, stretch = producer(product.operands[0], "linalg.index"), product.operands[1]
            choice = producer(stretch, "arith.select")
            if not counter or not choice or loop_of(counter) != loop or op.is_ancestor(choice):
                continue
            if set(map(constant_integer, choice.operands[1:])) == {0, 1}:
                yield Reach(-1, d, extract=extract, stretch=stretch)
                break


def loop_of(index: Operation) -> int:
    """The loop that a `linalg.index` counts."""
    return cast(IntegerAttr, index.get_attr_or_prop("dim")).value.data


def is_repeatable(op: Operation) -> bool:
    return all(name_of(each).startswith(_REPEATABLE) for each in walk(op))


def readers(op: Operation) -> set[Operation]:
    """The users of its results, but for those that only ask for extents."""
    everyone = (user for result in op.results for user in users(result))
    block = op.parent
    assert block is not None
    found = (user for user in everyone if name_of(user) not in INSPECTIONS)
    return {block.find_ancestor_op_in_block(user) or user for user in found}


def loop_sources(op: Operation) -> dict[int, tuple[SSAValue, int]]:
    """For each loop of a linalg op, an operand and the dimension of it that has its extent."""
    return {
        index.position: (operand, d)
        for operand, each in zip(op.operands, indexing_maps(op) or (), strict=False)
        for d, index in enumerate(each.results)
        if isinstance(index, AffineDimExpr)
    }


def reduces(op: Operation) -> bool:
    maps = indexing_maps(op) if is_structured(op) else None
    return bool(maps) and len(maps[-1].used_dims()) < maps[-1].num_dims


def window_dimension(op: Operation) -> int | None:
    """The first dimension of the result along which a convolution or a pooling slides."""
    if not reduces(op) or not (maps := indexing_maps(op)):
        return None
    sums = [_loops_in(index) for each in maps[:-1] for index in each.results]
    sliding = {loop for loops in sums if len(loops) > 1 for loop in loops}
    indices = enumerate(maps[-1].results)
    return next((d for d, index in indices if _loops_in(index) & sliding), None)


@lru_cache(maxsize=1024)
def _loops_in(index: AffineExpr) -> frozenset[int]:
    return frozenset(index.used_dims())


def _terms(index: AffineExpr) -> Counter[int] | None:
    """The factor of each loop in a linear index, and its constant."""
    match index:
        case AffineDimExpr():
            return Counter({index.position: 1})
        case AffineConstantExpr():
            return Counter({_CONSTANT: index.value})
        case AffineBinaryOpExpr(AffineBinaryOpKind.Mul, left, AffineConstantExpr(factor)):
            terms = _terms(left)
            return terms and Counter({loop: each * factor for loop, each in terms.items()})
        case AffineBinaryOpExpr(AffineBinaryOpKind.Add, left, right):
            if (terms := _terms(left)) and (more := _terms(right)):
                terms.update(more)
                return terms
    return None
