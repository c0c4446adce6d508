"""The ops that ONNX Runtime defines, and others for which it is the only judge."""

import abut
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx_graphs import run_peer

pytestmark = pytest.mark.peers
RNG = np.random.default_rng(0)
F32, I32 = np.float32, np.int32


def floats(*shape):
    return RNG.standard_normal(shape).astype(F32)


def codes(*shape, dtype=np.uint8):
    return RNG.integers(0, 256, shape).astype(dtype)


def scales(*shape):
    return np.asarray(RNG.uniform(0.01, 0.03, shape), F32)


def triple(*shape):
    return codes(*shape), scales(), codes()


@pytest.fixture
def check(tmp_path):
    """The first input is fed, with a dynamic first extent, and the others are weights."""

    def compare(op, *inputs, outputs=1, domain="com.microsoft", steps=0, close=1e-4, **attributes):
        names = ["" if array is None else f"x{i}" for i, array in enumerate(inputs)]
        results = [f"y{i}" for i in range(outputs)] if isinstance(outputs, int) else outputs
        x = np.asarray(inputs[0])
        code = helper.np_dtype_to_tensor_dtype(x.dtype)
        graph = helper.make_graph(
            [helper.make_node(op, names, results, domain=domain, **attributes)],
            "graph",
            [helper.make_tensor_value_info("x0", code, ["n", *x.shape[1:]][: x.ndim])],
            [helper.make_empty_tensor_value_info(name) for name in results if name],
            [
                a if isinstance(a, onnx.TensorProto) else numpy_helper.from_array(np.asarray(a), n)
                for n, a in zip(names[1:], inputs[1:], strict=True)
                if n
            ],
        )
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        onnx.save(model, path := tmp_path / "model.onnx")
        (expected,), got = run_peer(model, [{"x0": x}]), abut.compile(path)(x)
        for result, wanted in zip(got if isinstance(got, tuple) else [got], expected, strict=True):
            assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
            # A quantized result may be `steps` off, where a rounding falls the other way.
            most = close * np.abs(wanted).max() if wanted.dtype.kind == "f" else steps
            np.testing.assert_allclose(result.astype(float), wanted.astype(float), 0, most)

    return compare


def test_gelu_family(check):
    x, bias = floats(2, 3, 8), floats(8)
    check("Gelu", x)
    check("QuickGelu", x, alpha=1.5)
    check("BiasGelu", x, bias)
    check("FastGelu", x, bias)
    check("FastGelu", x)


def test_normalizations(check):
    x, (gamma, beta, bias) = floats(2, 3, 8), floats(3, 8)
    with_sum = ["y", "", "", "sum"]
    check("SkipLayerNormalization", x, floats(2, 3, 8), gamma, beta, bias, outputs=with_sum)
    check("SkipLayerNormalization", x, floats(3, 8), gamma, epsilon=0.1)
    check("SkipSimplifiedLayerNormalization", x, floats(2, 3, 8), gamma, bias, outputs=with_sum)
    check("SimplifiedLayerNormalization", x, gamma, domain="", epsilon=0.1)


def test_embeddings(check):
    ids, segments, mask = (
        I32([[1, 4, 2], [0, 3, 3]]),
        I32([[0, 1, 1]] * 2),
        I32([[1, 1, 0], [1] * 3]),
    )
    tables = [floats(5, 8), floats(6, 8), floats(2, 8), floats(8), floats(8)]
    check("EmbedLayerNormalization", ids, segments, *tables, mask, outputs=3)
    check("EmbedLayerNormalization", ids, segments, *tables, None, I32([[5, 0, 2]]), outputs=2)
    tables = [codes(*table.shape) for table in tables]
    check(
        "QEmbedLayerNormalization", ids, segments, *tables, mask, *scales(5), *codes(5), outputs=2
    )


def test_quantized_attention(check):
    # Without VNNI, ONNX Runtime's sums saturate unless signed weights fit seven bits.
    weights, parameters = codes(8, 24, dtype=np.int8) >> 1, [scales(), scales(24), None, codes()]
    check("QAttention", codes(2, 3, 8), weights, floats(24), *parameters, num_heads=2, close=1e-3)


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(check, interleaved):
    tables, positions = floats(2, 9, 4), np.int64([[3, 1, 8], [0, 1, 2]])
    check("RotaryEmbedding", floats(2, 3, 16), positions, *tables, interleaved=interleaved)
    check("RotaryEmbedding", floats(2, 2, 3, 8), np.int64([4]), *tables, interleaved=interleaved)
    options = {"interleaved": interleaved, "num_heads": 2, "rotary_embedding_dim": 8}
    check("RotaryEmbedding", floats(2, 3, 24), positions, *tables, **options)


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize(("bits", "depth"), [(4, 96), (4, 70), (8, 64), (2, 96)])
@pytest.mark.parametrize(("rows", "n"), [((2, 3), 5), ((7,), 150)])
def test_matmul_n_bits(check, level, bits, depth, rows, n):
    blocks, x = -(-depth // 32), floats(*rows, depth)
    weights = codes(n, blocks, 4 * bits), scales(n, blocks)
    options = {"K": depth, "N": n, "bits": bits, "block_size": 32, "accuracy_level": level}
    # Only for 4 bits does ONNX Runtime round the activations on every CPU.
    options["close"] = 2e-2 if level and bits != 4 else 1e-4
    check("MatMulNBits", x, *weights, **options)
    check("MatMulNBits", x, *weights, codes(n, -(-blocks * bits // 8)), None, floats(n), **options)
    if bits == 4:
        check("MatMulNBits", x, *weights, floats(n, blocks) + 8, **options)


def test_gather_block_quantized(tmp_path):
    data, steps, zeros, indices = (
        codes(6, 16),
        scales(6, 2),
        codes(6, 1),
        np.int64([[5, -2], [0, 9]]),
    )
    node = helper.make_node(
        "GatherBlockQuantized", list("disz"), ["y"], domain="com.microsoft", block_size=16
    )
    weights = map(numpy_helper.from_array, (data, steps, zeros), "dsz")
    inputs = [helper.make_tensor_value_info("i", onnx.TensorProto.INT64, ["n", 2])]
    graph = helper.make_graph(
        [node], "g", inputs, [helper.make_empty_tensor_value_info("y")], [*weights]
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(
        model := helper.make_model(graph, opset_imports=opsets, ir_version=10), tmp_path / "m.onnx"
    )
    ((wanted,),) = run_peer(model, [{"i": indices}])
    np.testing.assert_allclose(abut.compile(tmp_path / "m.onnx")(indices), wanted, 1e-6)


def test_quantized_products(check):
    x, weights = floats(2, 3, 8), codes(8, 5)
    check("DynamicQuantizeMatMul", x, weights, scales(5), codes(5), floats(5))
    check("MatMulIntegerToFloat", codes(2, 3, 8), weights, scales(), scales(5), codes(), codes(5))
    columns, bias = [scales(5), codes(5)], I32([900, -70, 0, 4, 5])
    check("QGemm", *triple(3, 8), weights.T, *columns, bias, transB=1, alpha=0.5)
    check("QGemm", *triple(8, 3), weights, *columns, bias, F32(0.2), codes(), transA=1, steps=1)
    options = {"hidden_size": 4, "outputs": 3, "close": 3e-2}
    parameters = [
        scales(1, 16) / 8,
        np.full((1, 16), 128, np.uint8),
        scales(1) / 8,
        np.uint8([128]),
    ]
    check(
        "DynamicQuantizeLSTM",
        x,
        codes(1, 8, 16),
        codes(1, 4, 16),
        *[None] * 5,
        *parameters,
        **options,
    )


def test_quantized_elementwise_and_pooling(check):
    x, result = triple(2, 3, 4, 4), (F32(0.05), codes())
    for op in ("QLinearAdd", "QLinearMul"):
        check(op, *x, *triple(4), *result, steps=1)
    for op in ("QLinearSigmoid", "QLinearLeakyRelu"):
        check(op, *x, *result, steps=1)
    check("QLinearSoftmax", *x, F32(1 / 256), np.uint8(0), opset=13, axis=1, steps=1)
    check("QLinearGlobalAveragePool", *x, *result, channels_last=1, steps=1)
    check("QLinearAveragePool", *x, *result, kernel_shape=[2, 3], pads=[1, 0, 0, 1], steps=1)
    check("QLinearConcat", *result, *x, *triple(2, 1, 4, 4), axis=1, steps=1)
    check("QLinearWhere", codes(2, 3, 4, 4) > 99, *x, *triple(4), *result, steps=1)


def test_fused_products(check):
    check("FusedMatMul", floats(2, 4, 3), floats(2, 5, 4), transA=1, transB=1, alpha=0.5)
    check("FusedMatMul", floats(3, 2, 4), floats(4, 2, 5), transBatchA=1, transBatchB=1)
    check(
        "FusedGemm",
        floats(3, 4),
        floats(4, 5),
        floats(5),
        activation="LeakyRelu",
        activation_alpha=0.3,
    )
    image = floats(2, 3, 5, 5), floats(4, 3, 3, 3), floats(4)
    check("FusedConv", *image, activation="Clip", activation_params=[-1.0, 2.0])
    check("FusedConv", *image, floats(2, 4, 3, 3), activation="Relu")


def test_standard_ops_that_the_reference_lacks(check):
    regions = F32([[0, 1, 2, 9.5, 7], [1, -3, 0, 4, 30], [1, 5, 5, 5, 5]])
    check(
        "MaxRoiPool", floats(2, 3, 8, 9), regions, pooled_shape=[2, 3], spatial_scale=0.7, domain=""
    )
    for mode in ("avg", "max"):
        options = {"mode": mode, "output_height": 2, "output_width": 3, "domain": ""}
        check("RoiAlign", floats(2, 3, 8, 9), regions[:, 1:], np.int64([1, 0, 1]), **options)
    weights = floats(2, 8, 3), floats(2, 8, 2), None, I32([0, 4, 2])
    options = {"hidden_size": 2, "direction": "bidirectional", "outputs": 3, "domain": ""}
    check("LSTM", floats(4, 3, 3), *weights, input_forget=1, **options)
    functions = ["HardSigmoid", "Tanh", "Softsign", "Sigmoid", "LeakyRelu", "ScaledTanh"]
    parameters = {"activation_alpha": [0.3, 0.1, 2.0], "activation_beta": [0.4, 0.5]}
    check("LSTM", floats(4, 3, 3), *weights, activations=functions, **parameters, **options)


def test_suppression_of_many_boxes(check):
    corners = np.abs(floats(2, 300, 2)) * 3
    boxes = np.concatenate([corners, corners + np.abs(floats(2, 300, 2)) + 1], 2)
    limits = np.int64([20]), F32([0.3]), F32([-0.5])
    check("NonMaxSuppression", boxes, floats(2, 3, 300), *limits, domain="")
