"""Verification with located errors, where xDSL's own ends in a traceback."""

from __future__ import annotations

import math

from xdsl.dialects.builtin import ShapedType
from xdsl.ir import Operation
from xdsl.utils.exceptions import VerifyException

from ..core.diagnostics import Diagnostic, Error, note
from ..core.dtypes import element_bytes
from ..core.limits import MAX_OPERANDS, MAX_RANK, MAX_TENSOR_BYTES
from .analysis.values import declares_destinations, defined_by, name_of, walk
from .destinations import verify_destinations
from .shapes import RuleError
from .syntax import AbutOp

_MAX_ERRORS = 100


def verify_op(op: AbutOp) -> None:
    try:
        op.get_irdl_definition().verify(op)
        op.verify_()
    except RuleError as error:
        blamed = [] if error.operand is None else [error.operand]
        notes = [note(f"operand {i} is defined here", op.operands[i]) for i in blamed]
        raise Error(f"{op.name} {error}", op, *notes) from None
    except VerifyException as error:
        reason = " ".join(str(error).split())
        raise Error(f"{op.name} is malformed: {reason}", op) from None


def verify(root: Operation) -> None:
    """Checks the abut ops under `root`, and the limits. Upstream verifies its own ops."""
    seen: set[int] = set()
    found: list[Diagnostic] = []
    for op in walk(root):
        if (count := max(len(op.operands), len(op.results))) > MAX_OPERANDS:
            message = f"{name_of(op)} has {count} operands or results; the limit is {MAX_OPERANDS}"
            raise Error(message, op)
        for value in defined_by(op):
            if id(type := value.type) not in seen:
                seen.add(id(type))
                if isinstance(type, ShapedType):
                    _verify_size(type, op)
        if declares_destinations(op):
            verify_destinations(op)
        if op.name.startswith("abut.") and isinstance(op, AbutOp):
            try:
                verify_op(op)
            except Error as error:
                found += error.diagnostics
    if found:
        raise Error.of(found[:_MAX_ERRORS])


def _verify_size(type: ShapedType, op: Operation) -> None:
    if type.get_num_dims() > MAX_RANK:
        raise Error(f"a value has rank {type.get_num_dims()}; the limit is {MAX_RANK}", op)
    size = math.prod(max(extent, 1) for extent in type.get_shape())
    if (size := size * element_bytes(getattr(type, "element_type", "i8"))) > MAX_TENSOR_BYTES:
        raise Error(f"{type} spans {size} bytes; the limit is {MAX_TENSOR_BYTES}", op)
