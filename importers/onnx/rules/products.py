"""Products of matrices, and the determinant."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from ....core.diagnostics import Error
from ...arrays.checks import broadcast_shapes, require
from ...arrays.dtypes import real
from ...arrays.nests import cast, elementwise
from ...arrays.scalars import Constant, Scalar
from ...arrays.sizes import Extent
from ...arrays.tensors import Tensor
from ...arrays.views import move_axis
from ...ops.products import Factor, contract, determinant, multiply, scaled_product
from ..table import MICROSOFT, option, rule
from .activations import ACTIVATIONS, fast_gelu

rule("Det")(determinant)


@rule("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return cast(multiply(Factor(a), Factor(b)), a.dtype)


@rule("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    require(b.rank == 2, "needs a matrix B, but got rank {}", b.rank)
    sums = partial(multiply, Factor(a), Factor(b), turn_a=transA, turn_b=transB)
    gains = (Constant(gain, real(a.dtype)) for gain in (alpha, beta))
    return cast(scaled_product(sums, c, *gains), a.dtype)


@rule("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    a = move_axis(a, 0, a.rank - 2) if transBatchA else a
    b = move_axis(b, 0, b.rank - 2) if transBatchB else b
    total = multiply(Factor(a), Factor(b), None, transA, transB)
    return elementwise(lambda value: (value * alpha).cast(a.dtype), total)


def activated(x: Tensor, activation: str, parameters: Sequence[float]) -> Tensor:
    formula = option("activation", activation, ACTIVATIONS | {"Clip": Scalar.clip})
    return elementwise(lambda value: formula(value.widen(), *parameters).cast(x.dtype), x)


@rule("FusedGemm", domain=MICROSOFT)
def fused_gemm(*operands: Tensor, activation: str, **attributes: Any) -> Tensor:
    names = [f"activation_{name}" for name in ("alpha", "beta", "gamma")]
    parameters = [attributes.pop(name) for name in names if name in attributes]
    return activated(gemm(*operands, **attributes), activation, parameters)


@rule("GemmFastGelu", domain=MICROSOFT)
def gemm_fast_gelu(x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    return fast_gelu(matmul(x, w), bias)


def _labels(term: str, rank: int) -> list[Any]:
    """Letters, and numbers from the right for the dimensions of an ellipsis."""
    if not (parts := re.fullmatch(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)", term)):
        raise Error(f"cannot read {term!r} in its equation")
    hidden = rank - len(parts[1] + parts[3])
    if hidden < 0 or (hidden and not parts[2]):
        raise Error(f"has {term!r} in its equation for an input of rank {rank}")
    return [*parts[1], *range(-hidden, 0), *parts[3]]


@rule("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    given, arrow, wanted = "".join(equation.split()).partition("->")
    if len(terms := given.split(",")) != len(operands):
        raise Error(f"has {len(terms)} terms in its equation for {len(operands)} inputs")
    pending = [(x, _labels(term, x.rank)) for x, term in zip(operands, terms, strict=True)]
    counts = Counter(label for _, labels in pending for label in labels)
    hidden = sorted(label for label in counts if isinstance(label, int))
    if arrow:
        output = _labels(wanted, len(wanted.replace("...", "")) + len(hidden) * ("..." in wanted))
    else:
        output = hidden + sorted(k for k, n in counts.items() if isinstance(k, str) and n == 1)
    if len(set(output)) != len(output) or not set(output) <= set(counts):
        raise Error(f"has the invalid result {wanted!r} in its equation")
    # Two at a time, from the left: all at once would take the product of all the extents.
    while len(pending) > 2:
        needed = {*output, *(label for _, labels in pending[2:] for label in labels)}
        kept = [k for k in dict.fromkeys(pending[0][1] + pending[1][1]) if k in needed]
        pending[:2] = [(_contract(pending[:2], kept), kept)]
    return cast(_contract(pending, output), operands[0].dtype)


def _contract(operands: Sequence[tuple[Tensor, list[Any]]], output: list[Any]) -> Tensor:
    extents: dict[Any, Extent] = {}
    for x, labels in operands:
        for label, extent in zip(labels, x.shape, strict=True):
            (extents[label],) = broadcast_shapes([extents.get(label, 1)], [extent])
    return contract([Factor(x, labels).broadcast(extents) for x, labels in operands], output)
