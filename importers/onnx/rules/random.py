"""Ops that draw random numbers, from a key that the node's seed or position gives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import FloatAttr, f64

from ....dialect.like_ops import CreationOp
from ...arrays.builder import builder
from ...arrays.dtypes import BOOL, FLOAT64, DType, type_name
from ...arrays.lifting import as_condition
from ...arrays.nests import cast, compute, elementwise, summed
from ...arrays.scalars import Constant, where
from ...arrays.sizes import refuted
from ...arrays.tensors import Shape, Tensor, dynamic_extents, full, tensor_type, zeros
from ...ops.reductions import cumulative, softmax
from ..files import dtype_of
from ..table import Node, rule


def _draw(name: str, model: Tensor | Shape, dtype: DType, key: Any, **parameters: float) -> Tensor:
    """`name` is that of an abut op, in its like form if `model` is a tensor."""
    build = builder()
    shape = model.shape if isinstance(model, Tensor) else model
    operands = [model.emit()] if isinstance(model, Tensor) else dynamic_extents(shape)
    properties: dict[str, Any] = {k: FloatAttr(v, f64) for k, v in parameters.items()}
    type = tensor_type(dtype, shape)
    op = build.op(f"abut.{name}", [*operands, key], [type], dtype=type_name(dtype), **properties)
    assert isinstance(op, CreationOp)
    op.verify_()
    return Tensor(dtype, shape, op.result)


_KINDS = {"RandomNormal": "random_normal", "RandomUniform": "random_uniform"}


@rule(*_KINDS)
def random(
    *, shape: Sequence[int], dtype: int, seed: float | None = None, node: Node, **parameters: float
) -> Tensor:
    return _draw(_KINDS[node.op_type], shape, dtype_of(dtype), node.random_key(seed), **parameters)


@rule("RandomNormalLike", "RandomUniformLike")
def random_like(
    x: Tensor,
    *,
    dtype: int | None = None,
    seed: float | None = None,
    node: Node,
    **parameters: float,
) -> Tensor:
    name = _KINDS[node.op_type.removesuffix("Like")] + "_like"
    element = x.dtype if dtype is None else dtype_of(dtype)
    return _draw(name, x, element, node.random_key(seed), **parameters)


def _fractions(shape: Shape, node: Node, seed: float | None) -> Tensor:
    return _draw("random_uniform", shape, FLOAT64, node.random_key(seed))


@rule("Bernoulli")
def bernoulli(
    x: Tensor, *, dtype: int | None = None, seed: float | None = None, node: Node
) -> Tensor:
    element = x.dtype if dtype is None else dtype_of(dtype)
    draws = _fractions(x.shape, node, seed)
    return elementwise(lambda chance, draw: (draw < chance.cast(FLOAT64)).cast(element), x, draws)


@rule("Multinomial")
def multinomial(
    logits: Tensor, *, dtype: int, sample_size: int, seed: float | None = None, node: Node
) -> Tensor:
    (batch, classes), element = logits.shape, dtype_of(dtype)
    bounds = cumulative(softmax(cast(logits, FLOAT64), [1]), 1)
    draws = _fractions([batch, sample_size], node, seed)

    def is_past(at: Any, position: Any) -> Any:
        return (bounds[at[0], *position] <= draws[at] * bounds[at[0], classes - 1]).cast(element)

    return summed(zeros(draws.shape, element), [classes], is_past)


@rule("Dropout")
def dropout(
    x: Tensor,
    ratio: Any = None,
    training: Tensor | None = None,
    *,
    seed: int | None = None,
    node: Node,
) -> list[Tensor]:
    if training is None or refuted(as_condition(training.item())):
        return [x, full(x.shape, Constant(1, BOOL if node.opset >= 10 else x.dtype))]
    share = ratio.item().cast(FLOAT64) if ratio else Constant(0.5, FLOAT64)
    share = where(training.item(), share, 0)
    kept = elementwise(lambda draw: draw >= share, _fractions(x.shape, node, seed))
    gain = (1 / (1 - share)).cast(x.dtype)
    return [compute(x.shape, lambda *at: where(kept[at], x[at] * gain, 0)), kept]
