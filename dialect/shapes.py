"""The type rules. Verifier, builder and inference share one function for each op."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.dialects.builtin import NoneAttr, TensorType
from xdsl.ir import Attribute
from xdsl.utils.exceptions import VerifyException


class RuleError(VerifyException):
    """A broken rule of docs/ops.md, and the operand that breaks it."""

    def __init__(self, message: str, rule: str | None = None, operand: int | None = None):
        family = {"C": "concat", "S": "split", "L": "like"}
        super().__init__(f"{message} ({family[rule[0]]} {rule})" if rule else message)
        self.operand = operand


def ranked(type: Attribute, role: str, rule: str, operand: int | None = None) -> TensorType:
    if not isinstance(type, TensorType) or not isinstance(type.encoding, NoneAttr):
        message = f"{role} is {type}, but must be a ranked tensor without an encoding"
        raise RuleError(message, rule, operand)
    return type


def positive_axis(axis: int, rank: int, rule: str) -> int:
    if not -rank <= axis < rank:
        raise RuleError(f"axis {axis} is outside [{-rank}, {rank}) for rank {rank}", rule)
    return axis % rank


def with_extent(type: TensorType, axis: int, extent: int) -> TensorType:
    shape = list(type.get_shape())
    shape[axis] = extent
    return TensorType(type.element_type, shape)


def concat_type(operands: Sequence[Attribute], axis: int) -> TensorType:
    if not operands:
        raise RuleError("needs at least one operand", "C1")
    types = [ranked(type, f"operand {i}", "C3", i) for i, type in enumerate(operands)]
    element, rank = types[0].element_type, types[0].get_num_dims()
    if rank == 0:
        raise RuleError("operand 0 has rank 0, but the rank must be at least 1", "C3", 0)
    axis = positive_axis(axis, rank, "C4")
    shape, witness = [DYNAMIC] * rank, [0] * rank
    for i, type in enumerate(types):
        if type.element_type != element:
            message = f"operand {i} has element type {type.element_type}, but operand 0 has"
            raise RuleError(f"{message} {element}", "C2", i)
        if type.get_num_dims() != rank:
            message = f"operand {i} has rank {type.get_num_dims()}, but operand 0 has rank {rank}"
            raise RuleError(message, "C3", i)
        for d, extent in enumerate(type.get_shape()):
            if d == axis or extent in (DYNAMIC, shape[d]):
                continue
            if shape[d] != DYNAMIC:
                raise RuleError(
                    f"operand {i} has size {extent} in dimension {d}, but operand {witness[d]}"
                    f" has {shape[d]}; only axis {axis} may differ",
                    "C5",
                    i,
                )
            shape[d], witness[d] = extent, i
    extents = [type.get_shape()[axis] for type in types]
    shape[axis] = DYNAMIC if DYNAMIC in extents else sum(extents)
    return TensorType(element, shape)


def split_types(
    operand: Attribute, axis: int, sizes: Sequence[int] | None, count: int
) -> list[TensorType]:
    """The types of `count` parts. Without `sizes`, the parts are equal."""
    type = ranked(operand, "operand 0", "S1", 0)
    axis = positive_axis(axis, type.get_num_dims(), "S1")
    extent = type.get_shape()[axis]
    if count < 1:
        raise RuleError(f"has {count} results, but needs at least one", "S3")
    if sizes is None:
        if extent != DYNAMIC and extent % count:
            message = f"cannot cut size {extent} of axis {axis} into {count} equal parts"
            raise RuleError(message, "S5", 0)
        sizes = [DYNAMIC if extent == DYNAMIC else extent // count] * count
    if len(sizes) != count:
        raise RuleError(f"has {len(sizes)} sizes, but {count} results", "S3")
    for i, size in enumerate(sizes):
        if size < 0 and size != DYNAMIC:
            raise RuleError(f"size {i} is {size}, but sizes must not be negative", "S4")
    check_total(sizes, extent, "sizes sum to {}, but axis " + f"{axis} has size {extent}", "S4", 0)
    return [with_extent(type, axis, size) for size in sizes]


def check_total(
    terms: Sequence[int], total: int, message: str, rule: str, operand: int | None = None
) -> None:
    """Refuses a sum that no values of its dynamic terms could bring to `total`."""
    known = sum(term for term in terms if term != DYNAMIC)
    if total != DYNAMIC and (known > total if DYNAMIC in terms else known != total):
        amount = f"at least {known}" if DYNAMIC in terms else known
        raise RuleError(message.format(amount), rule, operand)


def merged_type(
    declared: Attribute, inferred: TensorType, role: str, rules: tuple[str, str, str]
) -> TensorType:
    """All that two compatible types say. `rules` name the element type, rank and extents."""
    declared = ranked(declared, role, rules[1])
    problem = f"{role} is {declared}, but the operands give {inferred}"
    if declared.element_type != inferred.element_type:
        raise RuleError(f"{problem}: the element types differ", rules[0])
    if declared.get_num_dims() != inferred.get_num_dims():
        raise RuleError(f"{problem}: the ranks differ", rules[1])
    shape = []
    for d, (said, known) in enumerate(zip(declared.get_shape(), inferred.get_shape(), strict=True)):
        if DYNAMIC not in (said, known) and said != known:
            raise RuleError(f"{problem}: dimension {d} is {known}, not {said}", rules[2])
        shape.append(max(said, known))
    return TensorType(inferred.element_type, shape)
