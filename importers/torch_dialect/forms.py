"""Tests for the forms of an op, and those that abut refuses since torch-mlir gets them wrong."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ...bridge.mlir import ir
from ..arrays.dtypes import DType
from .calls import Outline, described, literal


def _dtypes(op: ir.Operation) -> list[DType]:
    return [found[0] for each in op.operands if (found := described(each))]


def _outline(op: ir.Operation, operand: int) -> Outline:
    return found[1] if (found := described(op.operands[operand])) else []


def has_integers(op: ir.Operation) -> bool:
    return any(each.kind in "iub" for each in _dtypes(op)[:1])


def has_mixed_dtypes(op: ir.Operation) -> bool:
    return len(set(_dtypes(op))) > 1


def has_mask(op: ir.Operation) -> bool:
    indices = [described(each) for each in literal(op.operands[1]) if each is not None]
    return any(each and each[0].itemsize == 1 for each in indices)


def is_transposed(op: ir.Operation) -> bool:
    return literal(op.operands[6]) is True


def _lacks_a_batch(op: ir.Operation) -> bool:
    return 0 < len(_outline(op, 0)) < len(_outline(op, 1))


def _pads_unevenly(op: ir.Operation) -> bool:
    taps = _outline(op, 1)[2:]
    is_even = len(taps) > 1 and any(n is None or n % 2 == 0 for n in taps)
    return is_even and literal(op.operands[4]) == "same"


def _lists_at_most(limit: int, op: ir.Operation) -> bool:
    """Whether the list that is its second operand has a constant that is so low."""
    items = literal(op.operands[1])
    return isinstance(items, list) and any(isinstance(n, int) and n <= limit for n in items)


def _is_real(op: ir.Operation) -> bool:
    return "complex" not in str(op.operands[0].type)


def _makes_complex(op: ir.Operation) -> bool:
    return _is_real(op) and "complex" in str(op.results[0].type)


def _weighs_positives(op: ir.Operation) -> bool:
    return literal(op.operands[3]) is not None


_CONVOLUTIONS = """conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding
conv_transpose1d conv_transpose2d.input conv_transpose3d.input"""
_EDGE_PADS = "replication_pad1d replication_pad2d replication_pad3d"

REFUSED: list[tuple[str, str, Callable[[ir.Operation], bool]]] = [
    ("max_unpool2d renorm stft.center", "", lambda op: True),
    ("rrelu_with_noise_backward upsample_nearest2d_backward", "", lambda op: True),
    (_CONVOLUTIONS, " without a batch", _lacks_a_batch),
    ("conv2d.padding conv3d.padding", " with padding that may be uneven", _pads_unevenly),
    ("binary_cross_entropy_with_logits", " with pos_weight", _weighs_positives),
    ("index.Tensor_hacked_twin", " with a mask", has_mask),
    ("poisson_nll_loss", " of integers", has_integers),
    ("real", " of real numbers", _is_real),
    ("repeat tile", " with a count of 0", partial(_lists_at_most, 0)),
    (_EDGE_PADS, " with a negative amount", partial(_lists_at_most, -1)),
    ("_to_copy to.dtype to.dtype_layout to.prim_Device", " to complex numbers", _makes_complex),
]
"""The names of some ops, the words for a form of them, and the test for that form."""
