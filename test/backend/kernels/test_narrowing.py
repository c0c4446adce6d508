"""Convolutions of a QDQ model, whose activations are floats only on paper."""

import abut
import numpy as np
import pytest
from abut.tools.opt import main
from guard_pages import guarded
from onnx.reference import ReferenceEvaluator
from onnx_models import RNG, save

MODEL = """net (float[1, 16, 12, 12] x) => (float[1, 32, 12, 12] y) {
  bytes = QuantizeLinear(x, scale, zero)
  rounded = DequantizeLinear(bytes, scale, zero)
  weights = DequantizeLinear(w, w_scale)
  y = Conv<pads = [1, 1, 1, 1]>(rounded, weights)
}"""


@pytest.mark.parametrize("zero", [np.uint8(0), np.uint8(131), np.int8(-7)])
def test_a_padded_input_stays_bytes(zero, tmp_path, capsys):
    # Scales that are powers of two keep every sum exact.
    weights = {"w": RNG.integers(-128, 128, (32, 16, 3, 3), np.int8), "w_scale": np.float32(0.5)}
    path = save(tmp_path, MODEL, 19, scale=np.float32(0.25), zero=zero, **weights)
    assert main([str(path), "--abut-kernels=integer-dots"]) == 0
    assert "dot(" in capsys.readouterr().out
    x = RNG.normal(0, 20, (1, 16, 12, 12)).astype(np.float32)
    (expected,) = ReferenceEvaluator(str(path)).run(None, {"x": x})
    np.testing.assert_array_equal(abut.compile(path)(x), expected)


QUANTIZED = {
    "small weights": """net (uint8[2, 16, 9, 11] x) => (float[2, 8, 9, 11] y) {
      real = DequantizeLinear(x, scale, zero)  weights = DequantizeLinear(w, w_scale)
      y = Conv<pads = [1, 1, 1, 1]>(real, weights) }""",
    "channels first": """net (uint8[N, 16, 9, 11] x) => (uint8[N, 8, 7, 9] y) {
      y = QLinearConv(x, scale, zero, w, w_scale, w_zero, wide, zero) }""",
    "strided groups": """net (uint8[2, 32, 9, 11] x) => (int32[2, 8, 4, 5] y) {
      y = ConvInteger<group = 2, strides = [2, 2]>(x, w, zero) }""",
}


@pytest.mark.parametrize("form", QUANTIZED)
def test_integer_dots_are_used(form, tmp_path, capsys):
    weights = {"w": RNG.integers(-128, 128, (8, 16, 3, 3), np.int8), "w_zero": np.int8(0)}
    scales = {"scale": np.float32(0.25), "w_scale": np.float32(0.5), "wide": np.float32(256)}
    # The evaluator rounds after it adds the zero, unlike the standard. An even one hides that.
    path = save(tmp_path, QUANTIZED[form], 19, zero=np.uint8(130), **scales, **weights)
    assert main([str(path), "--abut-kernels=integer-dots"]) == 0
    assert "dot(" in capsys.readouterr().out
    x = RNG.integers(0, 256, (2, 32 if "groups" in form else 16, 9, 11), np.uint8)
    (expected,) = ReferenceEvaluator(str(path)).run(None, {"x": x})
    np.testing.assert_array_equal(abut.compile(path)(guarded(x)), expected)
