"""The usual ways in which ONNX spells a quantized product reach the integer dot instructions."""

import re

import numpy as np
import pytest
from abut.backend.kernels.target import Target
from abut.tools.opt import main
from onnx_models import RNG, save

WEIGHTS = {
    "matrix": RNG.integers(-128, 128, (64, 96), np.int8),
    "unsigned_matrix": RNG.integers(0, 256, (64, 96), np.uint8),
    "filters": RNG.integers(-128, 128, (32, 16, 3, 3), np.int8),
    "nibbles": RNG.integers(0, 256, (96, 2, 16), np.uint8),
    "octets": RNG.integers(0, 256, (96, 2, 32), np.uint8),
    "block_zeros": RNG.integers(0, 256, (96, 1), np.uint8),
    "block_scales": RNG.random((96, 2), np.float32),
    "half_scales": RNG.random((96, 2)).astype(np.float16),
    "column_scales": RNG.random(96, np.float32),
    "s": np.float32(0.25),
    "u": np.uint8(131),
    "z": np.int8(0),
}
ROWS, IMAGE = "[n, 64]", "[n, 16, 12, 12]"
N_BITS = "y = com.microsoft.MatMulNBits<K = 64, N = 96, block_size = 32, accuracy_level = 4, bits ="
QDQ = "q = QuantizeLinear(x, s, u) \n r = DequantizeLinear(q, s, u) \n"


@pytest.mark.parametrize(
    ("type", "body"),
    [
        ("uint8" + ROWS, "y = MatMulInteger(x, matrix, u)"),
        ("uint8" + ROWS, "y = MatMulInteger(x, unsigned_matrix, u, u)"),
        ("int8" + ROWS, "y = MatMulInteger(x, matrix)"),
        ("uint8" + ROWS, "y = QLinearMatMul(x, s, u, matrix, s, z, s, u)"),
        ("uint8" + ROWS, "y = com.microsoft.QGemm(x, s, u, matrix, s, z)"),
        ("uint8" + ROWS, "y = com.microsoft.MatMulIntegerToFloat(x, matrix, s, column_scales, u)"),
        ("float" + ROWS, "y = com.microsoft.DynamicQuantizeMatMul(x, matrix, column_scales)"),
        ("float" + ROWS, "q, t, v = DynamicQuantizeLinear(x) \n y = MatMulInteger(q, matrix, v)"),
        (
            "float" + ROWS,
            QDQ + "w = DequantizeLinear(matrix, column_scales) \n y = MatMul(r, w)",
        ),
        ("float" + ROWS, QDQ + "w = DequantizeLinear(matrix, s) \n y = Gemm(r, w)"),
        ("float[b, n, 64]", QDQ + "w = DequantizeLinear(matrix, s) \n y = MatMul(r, w)"),
        ("uint8" + IMAGE, "y = ConvInteger<pads = [1, 1, 1, 1]>(x, filters, u)"),
        ("uint8" + IMAGE, "y = QLinearConv<pads = [1, 1, 1, 1]>(x, s, u, filters, s, z, s, u)"),
        ("float" + ROWS, N_BITS + "4>(x, nibbles, block_scales)"),
        ("float[1, 64]", N_BITS + "4>(x, nibbles, block_scales)"),
        ("float[b, n, 64]", N_BITS + "4>(x, nibbles, block_scales, block_zeros)"),
        ("float16" + ROWS, N_BITS + "4>(x, nibbles, half_scales)"),
        ("float" + ROWS, N_BITS + "8>(x, octets, block_scales)"),
    ],
)
def test_a_quantized_product_takes_four_terms_at_a_time(type, body, tmp_path, capsys):
    path = save(tmp_path, f"net ({type} x) => (y) {{ {body} }}", 19, **WEIGHTS)
    assert main([str(path), "--abut-kernels"]) == 0
    assert ("nibble_dot(" if "nibbles" in body else "dot(") in capsys.readouterr().out


@pytest.mark.skipif(not Target.host().is_x86, reason="these are x86 instructions")
@pytest.mark.parametrize(
    ("cpu", "operands", "instructions"),
    [
        ("cascadelake", "8>(x, octets", {"avx512.vpdpbusd.512"}),
        ("x86-64-v3", "8>(x, octets", {"avx2.pmadd.wd"}),
        ("x86-64-v3", "4>(x, nibbles", {"avx2.pmadd.wd", "avx2.pmadd.ub.sw"}),
    ],
)
def test_only_nibbles_take_the_instruction_that_saturates(
    cpu, operands, instructions, tmp_path, capsys
):
    model = f"net (float{ROWS} x) => (y) {{ {N_BITS}{operands}, block_scales) }}"
    path = save(tmp_path, model, 19, **WEIGHTS)
    assert main([str(path), "--abut-to-buffers", "-p", f'abut-codegen{{cpu="{cpu}"}}']) == 0
    assert set(re.findall(r"llvm\.x86\.(avx[\w.]+)", capsys.readouterr().out)) == instructions
