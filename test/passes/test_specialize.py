"""Named ops for the next compiler. Expected values are those of ONNX's reference evaluator."""

import re

import abut
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_models import assert_close, floats, save

NODES = [
    ("conv_1d_ncw_fcw", "Conv<strides=[2]>", (2, 4, 9), (6, 4, 3)),
    ("conv_2d_nchw_fchw", "Conv<pads=[1, 0, 1, 0], dilations=[2, 1]>", (2, 4, 7, 6), (6, 4, 3, 1)),
    ("conv_2d_ngchw_gfchw", "Conv<group=2>", (2, 4, 7, 6), (6, 2, 3, 3)),
    ("conv_3d_ncdhw_fcdhw", "Conv<strides=[1, 2, 3]>", (1, 2, 4, 5, 6), (3, 2, 2, 2, 2)),
    ("depthwise_conv_1d_ncw_cw", "Conv<group=4>", (2, 4, 9), (4, 1, 3)),
    ("depthwise_conv_2d_nchw_chw", "Conv<group=4, strides=[1, 2]>", (2, 4, 7, 6), (4, 1, 3, 3)),
    ("depthwise_conv_3d_ncdhw_cdhw", "Conv<group=2>", (1, 2, 4, 5, 6), (2, 1, 2, 2, 2)),
    ("pooling_nchw_max", "MaxPool<kernel_shape=[3, 1], strides=[2, 1]>", (2, 4, 7, 6)),
    ("pooling_ncw_sum", "AveragePool<kernel_shape=[3]>", (2, 4, 9)),
    ("matmul", "MatMul", (1, 4, 6, 7), (7, 5)),
    ("matmul", "Gemm<transB=1>", (6, 7), (5, 7)),
    ("batch_matmul", "MatMul", (2, 4, 6, 7), (2, 4, 7, 5)),
    ("contract", "MatMul", (2, 4, 6, 7), (1, 4, 7, 5)),
]


def names_in(text):
    found = re.findall(r"linalg\.(\w+)", text)
    return [name for name in found if name not in ("generic", "yield", "index", "fill")]


def lowered(path, level):
    text = abut.lower(path, level).text
    assert "abut.specialize" not in text
    return text


@pytest.mark.parametrize("level", ["linalg", "buffers"])
def test_convolutions_pools_and_products_get_their_names(level, tmp_path):
    arguments, outputs, body = {}, [], []
    for i, (_, node, *shapes) in enumerate(NODES):
        own = {f"x{i}_{j}": floats(*shape) for j, shape in enumerate(shapes)}
        arguments |= own
        outputs.append(f"float[{', '.join('?' * len(shapes[0]))}] y{i}")
        body.append(f"y{i} = {node}({', '.join(own)})")
    inputs = ", ".join(f"float{list(x.shape)} {name}" for name, x in arguments.items())
    path = save(tmp_path, f"g ({inputs}) => ({', '.join(outputs)}) {{ {' '.join(body)} }}")
    text = lowered(path, level)
    assert names_in(text) == [name for name, *_ in NODES]
    if level == "linalg":
        expected = ReferenceEvaluator(onnx.load(path)).run(None, arguments)
        assert_close(abut.compile(text, backend="reference")(*arguments.values()), *expected)


@pytest.mark.parametrize(("axis", "name"), [(0, "matmul"), (1, "contract"), (2, "matmul")])
def test_a_product_keeps_its_slot_and_is_a_matmul_if_the_strides_allow(axis, name, tmp_path):
    graph = f"""g (float[2, 6, 7] x, float[7, 5] w) => (float[?, ?, ?] y) {{
        a = MatMul(x, w)  b = Relu(a)  y = Concat<axis={axis}>(b, a) }}"""
    text = lowered(save(tmp_path, graph), "buffers")
    assert names_in(text) == [name] and "memref.copy" not in text


def test_a_product_of_dynamic_extents(tmp_path):
    path = save(
        tmp_path, "g (float[b, s, 7] x, float[7, 5] w) => (float[b, s, 5] y) { y = MatMul(x, w) }"
    )
    text, x, w = lowered(path, "linalg"), floats(2, 3, 7), floats(7, 5)
    assert names_in(text) == names_in(lowered(path, "buffers")) == ["matmul"]
    assert_close(abut.compile(text)(x, w), x @ w)


def test_unsigned_factors_are_not_taken_for_signed_ones(tmp_path):
    graph = """g (uint8[1, 2, 9, 9] x, uint8[3, 2, 2, 2] w) => (int32[1, 3, 8, 8] y) {
        y = ConvInteger(x, w) }"""
    text = lowered(save(tmp_path, graph), "linalg")
    assert names_in(text) == [] and "arith.extui" in text


@pytest.mark.peers
def test_the_layout_of_jax_has_names_too():
    jax = pytest.importorskip("jax")
    lax, layout = jax.lax, ("NHWC", "HWIO", "NHWC")

    def function(x, w, each, m):
        x = lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=layout)
        x = lax.conv_general_dilated(x, each, (1, 1), "SAME", None, None, layout, 8)
        return lax.reduce_window(x, -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID") @ m

    arguments = floats(2, 8, 8, 3), floats(3, 3, 3, 8), floats(3, 3, 1, 8), floats(8, 5)
    names = ["conv_2d_nhwc_hwcf", "depthwise_conv_2d_nhwc_hwc", "pooling_nhwc_max", "matmul"]
    assert names_in(lowered(jax.jit(function).lower(*arguments), "buffers")) == names
