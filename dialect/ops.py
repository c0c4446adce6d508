"""concat, split, and the run-time check that stands in for what their types cannot prove."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.dialects.builtin import (
    I64,
    DenseArrayBase,
    IndexType,
    IntegerAttr,
    StringAttr,
    TensorType,
    UnitAttr,
    i1,
    i64,
)
from xdsl.ir import SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import Pure

from .analysis.values import shape_of
from .shapes import RuleError, check_total, concat_type, merged_type, split_types
from .syntax import AbutOp, Keyword


class TensorOp(AbutOp):
    """A pure op whose result types follow from its operands."""

    traits = traits_def(Pure())

    def refined_types(self) -> list[TensorType]:
        """The declared result types merged with the inferred ones. Raises `RuleError`."""
        raise NotImplementedError

    def verify_(self) -> None:
        self.refined_types()


class AxisOp(TensorOp):
    axis = prop_def(IntegerAttr[I64], default_value=IntegerAttr(0, i64))

    @property
    def dimension(self) -> int:
        """The axis, counted from the front."""
        return self.axis.value.data % len(shape_of(self.operands[0]))


@irdl_op_definition
class ConcatOp(AxisOp):
    """Joins tensors along `axis`. With `inplace`, it must do so without copying."""

    name = "abut.concat"
    inputs = var_operand_def()
    result = result_def()
    inplace = opt_prop_def(UnitAttr)

    FLAG: ClassVar = "inplace"
    KEYWORDS: ClassVar = {"axis": Keyword.INTEGER}

    def __init__(self, inputs: Sequence[SSAValue], axis: int = 0, *, inplace: bool = False):
        super().__init__(
            operands=[inputs],
            result_types=[concat_type([value.type for value in inputs], axis)],
            properties={"axis": IntegerAttr(axis, i64), "inplace": UnitAttr() if inplace else None},
        )

    def refined_types(self) -> list[TensorType]:
        inferred = concat_type(self.operand_types, self.axis.value.data)
        axis = self.dimension
        static = inferred.has_static_shape()
        rules = ("C2", "C3", "C6" if static else "C7")
        merged = merged_type(self.result.type, inferred, "result", rules)
        total = merged.get_shape()[axis]
        message = f"result has size {total} on axis {axis}, but the operands sum to {{}}"
        check_total([shape_of(value)[axis] for value in self.inputs], total, message, "C7")
        return [merged]


@irdl_op_definition
class SplitOp(AxisOp):
    """Cuts a tensor along `axis` into parts of the given sizes, or into equal parts."""

    name = "abut.split"
    source = operand_def()
    dynamic_sizes = var_operand_def(IndexType)
    parts = var_result_def()
    sizes = opt_prop_def(DenseArrayBase.constr(i64))

    KEYWORDS: ClassVar = {"axis": Keyword.INTEGER, "sizes": Keyword.SIZES}

    def __init__(self, source: SSAValue, sizes: Sequence[int | SSAValue] | int, axis: int = 0):
        if isinstance(sizes, int):
            static, dynamic, count = None, [], sizes
        else:
            static = [size if isinstance(size, int) else DYNAMIC for size in sizes]
            dynamic, count = [size for size in sizes if not isinstance(size, int)], len(sizes)
        super().__init__(
            operands=[source, dynamic],
            result_types=[split_types(source.type, axis, static, count)],
            properties={
                "axis": IntegerAttr(axis, i64),
                "sizes": None if static is None else DenseArrayBase.from_list(i64, static),
            },
        )

    @property
    def mixed_sizes(self) -> list[int | SSAValue] | None:
        """Each part's size as a number or a value; None for equal parts."""
        if self.sizes is None:
            return None
        operands = iter(self.dynamic_sizes)
        return [next(operands) if size == DYNAMIC else size for size in self.sizes.get_values()]

    def refined_types(self) -> list[TensorType]:
        sizes = None if self.sizes is None else list(self.sizes.get_values())
        if (wanted := (sizes or []).count(DYNAMIC)) != len(self.dynamic_sizes):
            message = f"has {len(self.dynamic_sizes)} size operands, but `sizes` asks for {wanted}"
            raise RuleError(message, "S2")
        inferred = split_types(self.source.type, self.axis.value.data, sizes, len(self.parts))
        merged = [
            merged_type(part.type, type, f"result {i}", ("S1", "S1", "S1"))
            for i, (part, type) in enumerate(zip(self.parts, inferred, strict=True))
        ]
        axis = self.dimension
        for d, extent in enumerate(shape_of(self.source)):
            extents = [type.get_shape()[d] for type in merged]
            if d == axis:
                message = f"results sum to {{}}, but axis {axis} has size {extent}"
                check_total(extents, extent, message, "S4", 0)
            if (d != axis or sizes is None) and len(known := set(extents) - {DYNAMIC}) > 1:
                message = f"results have sizes {sorted(known)} in dimension {d}, but must agree"
                raise RuleError(message, "S5" if d == axis else "S1")
        return merged


@irdl_op_definition
class CheckOp(AbutOp):
    """Stops the program unless `condition` holds. Each `{}` in `message` shows one of `values`."""

    name = "abut.check"
    condition = operand_def(i1)
    values = var_operand_def(IndexType)
    message = prop_def(StringAttr)

    KEYWORDS: ClassVar = {"message": Keyword.STRING}
    MAX_VALUES: ClassVar[int] = 4

    def __init__(self, condition: SSAValue, message: str, values: Sequence[SSAValue] = ()):
        super().__init__(operands=[condition, values], properties={"message": StringAttr(message)})

    def verify_(self) -> None:
        shown = self.message.data.count("{}")
        if shown != len(self.values) or shown > self.MAX_VALUES:
            raise RuleError(
                f"has {len(self.values)} values for {shown} placeholders;"
                f" they must match, and be at most {self.MAX_VALUES}"
            )
