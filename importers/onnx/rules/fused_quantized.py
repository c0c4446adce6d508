"""The quantized ops that ONNX Runtime adds to ONNX's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...arrays.dtypes import FLOAT32
from ...arrays.nests import elementwise
from ...arrays.scalars import Constant, Scalar, where
from ...arrays.sizes import product
from ...arrays.tensors import Tensor, full
from ...arrays.views import concat, move_axis, reshape, transpose
from ...ops.reductions import softmax
from ..table import MICROSOFT, rule
from .activations import leaky_relu, sigmoid
from .fused_normalization import embed_layer_normalization
from .pooling import average_pool, global_average_pool
from .quantized import (
    dequantize,
    dynamic_quantize,
    for_rows,
    gain_of,
    integer_product,
    quantize,
    requantized,
    restored_value,
)
from .recurrent import lstm
from .reductions import softmax_axes


@rule("QGemm", domain=MICROSOFT)
def qgemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    bias: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    zeros = a_zero, for_rows(b_zero) if transB else b_zero
    sums = integer_product(a, b, *zeros, bias=bias, turn_a=transA, turn_b=transB)
    gain = gain_of(a_scale, b_scale, alpha)
    if scale is None:
        return elementwise(lambda total, gain: total.cast(FLOAT32) * gain, sums, gain)
    return requantized(sums, gain, scale, zero)


@rule("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    def formula(total: Scalar, gain: Scalar, *added: Scalar) -> Scalar:
        value = total.cast(FLOAT32) * gain
        return (value + added[0].widen() if added else value).cast(a_scale.dtype)

    sums = integer_product(a, b, a_zero, b_zero)
    return elementwise(formula, sums, gain_of(a_scale, b_scale), *([bias] if bias else []))


@rule("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    quantized, scale, zero = dynamic_quantize(a)
    return matmul_integer_to_float(quantized, b, scale, b_scale, zero, b_zero, bias)


@rule("DynamicQuantizeLSTM", domain=MICROSOFT)
def dynamic_quantize_lstm(
    x: Tensor, w: Tensor, r: Tensor, *others: Any, **attributes: Any
) -> list[Tensor]:
    """Only the weights are quantized here; ONNX Runtime also rounds the activations."""
    *plain, w_scale, w_zero, r_scale, r_zero = others

    def restored(weights: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
        scale, zero = (reshape(p, [p.shape[0], 1, product(p.shape[1:])]) for p in (scale, zero))
        values = elementwise(restored_value, weights, scale, zero)
        return transpose(values, [0, 2, 1])

    return lstm(x, restored(w, w_scale, w_zero), restored(r, r_scale, r_zero), *plain, **attributes)


def _through_floats(op: str, function: Callable[..., Tensor]) -> None:
    """A rule whose inputs are triples of a tensor, a scale and a zero point, and a last pair."""

    @rule(op, domain=MICROSOFT)
    def quantized(*inputs: Any, **attributes: Any) -> Tensor:
        inputs += (None,) * (len(inputs) % 3 == 1)
        *triples, scale, zero = inputs
        operands = [dequantize(*triples[i : i + 3]) for i in range(0, len(triples), 3)]
        zero = zero or full([], Constant(0, inputs[0].dtype))
        return quantize(function(*operands, **attributes), scale, zero)


def _channels_first(pool: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def pooled(x: Tensor, channels_last: int = 0, **attributes: Any) -> Tensor:
        axis = x.rank - 1 if channels_last else 1
        return move_axis(pool(move_axis(x, axis, 1), **attributes), 1, axis)

    return pooled


_IN_FLOATS: dict[str, Callable[..., Tensor]] = {
    "QLinearAdd": lambda a, b: elementwise(Scalar.__add__, a, b),
    "QLinearMul": lambda a, b: elementwise(Scalar.__mul__, a, b),
    "QLinearSigmoid": lambda x: elementwise(sigmoid, x),
    "QLinearLeakyRelu": lambda x, alpha=0.01: elementwise(lambda v: leaky_relu(v, alpha), x),
    "QLinearSoftmax": lambda x, opset, axis=-1: softmax(x, softmax_axes(x, axis, opset)),
    "QLinearAveragePool": _channels_first(average_pool),
    "QLinearGlobalAveragePool": _channels_first(global_average_pool),
}
for _op, _function in _IN_FLOATS.items():
    _through_floats(_op, _function)


@rule("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(scale: Tensor, zero: Tensor, *triples: Tensor, axis: int) -> Tensor:
    parts = [dequantize(*triples[i : i + 3]) for i in range(0, len(triples), 3)]
    return concat([quantize(part, scale, zero) for part in parts], axis)


@rule("QLinearWhere", domain=MICROSOFT)
def qlinear_where(condition: Tensor, *others: Tensor) -> Tensor:
    chosen = elementwise(where, condition, dequantize(*others[:3]), dequantize(*others[3:6]))
    return quantize(chosen, *others[6:])


@rule("QEmbedLayerNormalization", domain=MICROSOFT)
def quantized_embedding(
    ids: Tensor, segments: Tensor | None, *others: Any, **attributes: Any
) -> list[Tensor]:
    """Five quantized tensors, the mask, their scales, and their zero points."""
    triples = zip(others[:5], others[6:11], others[11:], strict=True)
    parameters: list[Any] = [x and dequantize(x, scale, zero) for x, scale, zero in triples]
    return embed_layer_normalization(ids, segments, *parameters, mask=others[5], **attributes)[:2]
