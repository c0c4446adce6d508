"""Which reshapes of a strided view are views themselves."""

from __future__ import annotations

from xdsl.ir import Operation, Use

from ....core.polynomial import ONE, Poly, collapsed_strides, row_major_strides
from ....dialect.analysis.extents import Extents
from ....dialect.analysis.op_table import RESHAPES
from ....dialect.analysis.values import integers, is_tensor, name_of

Strides = tuple[Poly, ...]


def is_reshape(op: Operation) -> bool:
    return name_of(op) in RESHAPES and is_tensor(op.operands[0]) and is_tensor(op.results[0])


def strides_across(
    op: Operation, strides: Strides, extents: Extents, *, backward: bool
) -> Strides | None:
    """The strides of a reshape's result from those of its source, or the other way round.

    None if the dimensions that it merges are not contiguous.
    """
    if name_of(op) == "tensor.cast":
        return strides
    expands = name_of(op) == "tensor.expand_shape"
    finer = extents.factors(extents.shape(op.results[0] if expands else op.operands[0]))
    groups = integers(op, "reassociation")
    if expands == backward:
        return collapsed_strides(finer, strides, groups)
    pairs = zip(groups, strides, strict=True)
    spread = [
        step * stride
        for group, stride in pairs
        for step in row_major_strides(finer[d] for d in group)
    ]
    return tuple(spread) if groups else (ONE,) * len(finer)


def forced_copies(uses: list[Use], strides: Strides, at_start: bool, extents: Extents) -> list[Use]:
    """Those of a view's uses, also through reshapes, that must first make it contiguous."""
    pending, forced = [(use, strides) for use in uses], []
    while pending:
        use, strides = pending.pop()
        op = use.operation
        if name_of(op) == "func.return":
            shape = extents.factors(extents.shape(op.operands[use.index]))
            if not at_start or strides != row_major_strides(shape):
                forced.append(use)
        elif is_reshape(op):
            if (reshaped := strides_across(op, strides, extents, backward=False)) is None:
                forced.append(use)
            else:
                pending += [(later, reshaped) for later in op.results[0].uses]
    return forced
