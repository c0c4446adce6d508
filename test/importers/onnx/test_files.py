"""Files as they come, and as they go wrong."""

import subprocess
import sys
from random import Random

import abut
import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_models import assert_close, floats, imported, parse, save

ADD = "g (float[2,6] x) => (float[2,6] y) { y = Add (x, w) }"
X, W = floats(2, 2, 6)


def external(location, shape=(2, 6), **fields):
    tensor = TensorProto(name="w", data_type=1, dims=shape, data_location=TensorProto.EXTERNAL)
    for key, value in {"location": location, **fields}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def with_weight(tensor, text=ADD, opset=18):
    model = parse(text, opset)
    model.graph.initializer.append(tensor)
    return model


def test_external_data_past_2_gib(tmp_path):
    with (tmp_path / "data").open("wb") as file:
        file.seek(2**32 + 1)
        file.write(W.tobytes())
    path = save(tmp_path, with_weight(external("data", offset=2**32 + 1)))
    assert_close(abut.compile(path, cache=False)(X), X + W)
    assert imported(path).external_files == ["data"]


def test_external_data_in_a_hub_cache(tmp_path):
    (blobs := tmp_path / "blobs").mkdir()
    (snapshot := tmp_path / "snapshot").mkdir()
    W.tofile(blobs / "1f3a")
    (snapshot / "data").symlink_to(blobs / "1f3a")
    (snapshot / "model.onnx").symlink_to(save(blobs, with_weight(external("data"))))
    assert_close(abut.compile(snapshot / "model.onnx")(X), X + W)


@pytest.mark.parametrize(
    ("location", "fields", "message"),
    [
        ("../other", {}, "outside the model's folder"),
        ("{root}/other", {}, "outside the model's folder"),
        ("link", {}, "outside the model's folder"),
        (".", {}, "not a file"),
        ("data", {"offset": 4}, "lacks its 48 bytes at offset 4"),
        ("data", {"offset": -4}, "lacks its 48 bytes"),
        ("data", {"length": 40}, "has 40 bytes .* needs 48"),
    ],
)
def test_wrong_external_data(tmp_path, location, fields, message):
    (folder := tmp_path / "model").mkdir()
    W.tofile(folder / "data")
    W.tofile(tmp_path / "other")
    (folder / "link").symlink_to(tmp_path / "other")
    path = save(folder, with_weight(external(location.format(root=tmp_path), **fields)))
    with pytest.raises(abut.Error, match=f"constant 'w': .*{message}"):
        abut.compile(path)


def test_every_way_to_store_a_constant(tmp_path):
    model = parse("""g () => (a, b, c, d, e, f, g, h, i) {
        a = Constant <value_float = 1.5> ()    b = Constant <value_floats = [1.0, 2.0]> ()
        c = Constant <value_int = 3> ()        d = Constant <value_ints = [4, 5]> () }""")
    values = numpy_helper.from_array(np.float32([7, 8]), "e")
    flat, paired = (numpy_helper.from_array(np.int64(i)) for i in ([1, 5], [[0, 1], [1, 2]]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, flat, [2, 3]))
    sparse = helper.make_sparse_tensor(values, paired, [2, 3])
    model.graph.node.append(helper.make_node("Constant", [], ["f"], sparse_value=sparse))
    typed = {"g": np.float16([1.5, -2]), "h": np.uint64([2**63 + 1]), "i": np.arange(2000) % 3 == 0}
    for name, array in typed.items():
        code = helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.initializer.append(helper.make_tensor(name, code, array.shape, array.tolist()))
    dense = np.float32([[0, 7, 0], [0, 0, 8]])
    expected = [np.float32(1.5), np.float32([1, 2]), np.int64(3), np.int64([4, 5]), dense, dense]
    for got, wanted in zip(
        abut.compile(save(tmp_path, model))(), [*expected, *typed.values()], strict=True
    ):
        np.testing.assert_array_equal(got, wanted, strict=True)


def test_large_constants_are_weights_wherever_they_lie(tmp_path):
    first, second, third = floats(3, 5000)
    model = parse(
        """g (float[5000] x, bool c) => (y) {
        s = Add (x, first)
        t = Add (s, second)
        y = If (c) <then_branch = a () => (u) { u = Add (t, third) },
                    else_branch = b () => (v) { v = Add (t, first) }> }""",
        first=first,
    )
    model.graph.node.insert(
        0, helper.make_node("Constant", [], ["second"], value=numpy_helper.from_array(second))
    )
    model.graph.node[3].attribute[0].g.initializer.append(numpy_helper.from_array(third, "third"))
    path = save(tmp_path, model)
    np.testing.assert_array_equal(
        list(imported(path).weights.arrays.values()), [first, second, third]
    )
    assert_close(abut.compile(path)(first, np.array(True)), first + first + second + third)


def test_weights_are_held_once(tmp_path):
    path = save(tmp_path, "g (float[1] x) => (y) { y = Add (x, w) }", w=np.ones(2**24, np.float32))
    script = f"""if True:
        import abut.importers.onnx, abut.compiler.loading as loading, abut.core.source as source
        def peak(): return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
        before = peak()
        loading.load(source.Source.of({str(path)!r}))
        print((peak() - before) * 1024)"""
    grown = int(
        subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    )
    assert 0.5 < grown / path.stat().st_size < 1.6


@pytest.mark.parametrize("shape", [(3, 5), (64, 32), (33, 35)])
@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
def test_four_bit_weights(tmp_path, shape, dtype):
    codes = np.random.default_rng(0).integers(0, 16, shape).astype(dtype)
    blocks = (-(-shape[0] // 16), shape[1])
    scales, zeros = floats(*blocks), codes[: blocks[0]]
    text = "g () => (y) { y = DequantizeLinear <axis = 0, block_size = 16> (q, s, z) }"
    path = save(tmp_path, text, 21, q=codes, s=scales, z=zeros)
    scales, zeros = (np.repeat(p.astype(np.float32), 16, 0)[: shape[0]] for p in (scales, zeros))
    assert_close(abut.compile(path)(), (codes.astype(np.float32) - zeros) * scales)


def test_four_bit_zero_point_sets_the_range(tmp_path):
    text = """g (float[3] x) => (a, b) <float s = {1}, int64[1] one = {1}> {
        moved = Reshape (z, one)     q = QuantizeLinear (x, s, moved)  a = DequantizeLinear (q, s)
        wide = Cast <to = 3> (z)     b = QuantizeLinear (x, s, wide) }"""
    program = abut.compile(save(tmp_path, text, 21, z=np.array(1, ml_dtypes.int4)))
    assert_close(program(np.float32([-20, 2, 20])), np.float32([-8, 3, 7]), np.int8([-19, 3, 21]))


def test_domain_spelled_out(tmp_path):
    model = parse("g (float[2,6] x) => (y) { y = ai.onnx.Softmax (x) }")
    model.opset_import[0].domain = "ai.onnx"
    assert_close(
        abut.compile(save(tmp_path, model))(X), np.exp(X) / np.exp(X).sum(1, keepdims=True)
    )


def test_opsets_before_7_are_converted(tmp_path):
    text = "g (float[2,6] x) => (float[2,6] y) { y = Add <broadcast = 1, axis = 0> (x, w) }"
    assert_close(abut.compile(save(tmp_path, text, 6, w=W[:, 0]))(X), X + W[:, :1])


def test_one_error_lists_all_unsupported_ops(tmp_path):
    text = """g (float[2] x, bool c) => (y) {
        a = Relu (x)  [first] b = my.Fft (a)  d = my.Fft (b)  e = my.Known (d)
        y = If (c) <then_branch = t () => (u) { [deep] u = Frob (e) },
                    else_branch = f () => (v) { v = my.Fft (e) }> }
        <domain: "my", opset_import: ["" : 18]>
        Known (p) => (q) { [inner] q = StringConcat (p, p) }"""
    listed = r"Fft 'first' of domain 'my' \(3 in all\), StringConcat 'inner' \(1 .*Frob 'deep' \(1 "
    with pytest.raises(abut.Error, match=f"model.onnx:2:1: error: unsupported ONNX nodes {listed}"):
        abut.compile(save(tmp_path, text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "(float[2] x) => (y) { y = com.microsoft.QuickGelu <beta = 1.0> (x) }",
            "attribute 'beta'",
        ),
        ("(float[2] x) => (y) { y = Relu (z) }", "uses 'z', which no"),
        ("(float[2] x) => (z) { y = Relu (x) }", "output 'z'"),
        ("(float[2] x) => (int32[2] y) { y = Relu (x) }", "float32, but is declared as int32"),
        ("(float[] x) => (y) { y = Relu (x) }", "input 'x': .*known rank"),
        ("(string[2] x) => (y) { y = Identity (x) }", "input 'x': .*STRING"),
        ("(float[2] x, double[2] w) => (y) { y = Add (x, w) }", "float32 and float64"),
        ("(float[2,2] x, double[2,2] w) => (y) { y = MatMul (x, w) }", "float32 and float64"),
        (
            "(float[2] x, float[3] w) => (y) { y = Add (x, w) }",
            "Add 'y' cannot broadcast size 2 with 3",
        ),
        ("(float[2,3] x) => (y) { y = MatMul (x, x) }", "multiplies 3 columns by 2 rows"),
        ("(float[2] x) => (y) { s = SequenceConstruct (x)  y = Relu (s) }", "got a sequence"),
        ("(float[2] x) => (y) { y = SequenceConstruct (x) }", "output 'y': it is not a tensor"),
    ],
)
def test_invalid_model(tmp_path, text, message):
    with pytest.raises(abut.Error, match=message):
        abut.compile(save(tmp_path, f"g {text}"))


def test_damaged_bytes_give_a_module_or_an_error(tmp_path):
    text = """g (float[N,2,5,5] x) => (y, z) <int64[2] rows = {0, -1}, int64[1] k = {2}> {
        c = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (x, w)
        p = MaxPool <kernel_shape = [2, 2]> (c)
        r = Reshape (p, rows)
        a, b = Split <axis = 1, num_outputs = 2> (r)
        y, z = TopK (a, k) }"""
    whole, random, refused = parse(text, w=floats(2, 2, 1, 1)).SerializeToString(), Random(0), 0
    for _ in range(150):
        damaged = bytearray(whole)
        damaged[random.randrange(len(whole))] = random.choice([0, 1, 2, 3, 7, 127, 255])
        (path := tmp_path / "model.onnx").write_bytes(damaged)
        try:
            with (unit := imported(path)).active():
                unit.mlir()
        except abut.Error:
            refused += 1
    assert 50 < refused < 150
