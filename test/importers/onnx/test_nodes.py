"""ONNX input. Expected values come from ONNX's own cases, or from numpy."""

import sys
from importlib import import_module
from pathlib import Path

import abut
import numpy as np
import onnx
import pytest
from abut.importers.onnx.schemas import is_supported
from abut.importers.onnx.table import RULES
from abut.tools import opt
from numpy.testing import assert_array_equal
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case import node as node_cases
from onnx.helper import make_node

FLOAT, INT64 = TensorProto.FLOAT, TensorProto.INT64
X = np.arange(12, dtype=np.float32).reshape(2, 6)


def official_cases():
    # Importing a module records its cases. `collect_testcases` would generate those of every op.
    for name in ("concat", "split", "constantofshape"):
        import_module(f"{node_cases.__name__}.{name}")
    return list(node_cases._NodeTestCases)


CASES = official_cases()


@pytest.fixture
def save(tmp_path):
    """Writes a model. Inputs and outputs map a name to a shape, or to (dtype code, shape)."""

    def infos(values):
        typed = {k: v if isinstance(v, tuple) else (FLOAT, v) for k, v in values.items()}
        return [helper.make_tensor_value_info(name, *type) for name, type in typed.items()]

    def write(nodes, inputs, outputs, weights=None, opset=18, **options):
        tensors = [numpy_helper.from_array(np.array(v), k) for k, v in (weights or {}).items()]
        graph = helper.make_graph(nodes, "graph", infos(inputs), infos(outputs), tensors)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
        onnx.save(model, path := tmp_path / "model.onnx", **options)
        return path

    return write


def assert_results(got, expected):
    for result, wanted in zip(got if isinstance(got, tuple) else [got], expected, strict=True):
        assert_array_equal(result, wanted, strict=True)


def test_official_cases_are_found():
    assert len(CASES) >= 31


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_official_case(case, tmp_path):
    onnx.save(case.model, path := tmp_path / "case.onnx")
    ((inputs, expected),) = case.data_sets
    assert_results(abut.compile(path)(*inputs), expected)


def test_owned_nodes_become_abut_ops(save, capsys):
    nodes = [
        make_node("Split", ["x"], ["a", "b"], axis=1, num_outputs=2),
        make_node("RandomUniformLike", ["a"], ["r"]),
        make_node("ConstantOfShape", ["shape"], ["z"]),
        make_node("Concat", ["b", "r", "z"], ["y"], axis=0),
    ]
    assert opt.main([str(save(nodes, {"x": [2, 6]}, {"y": [5, 3]}, {"shape": [1, 3]}))]) == 0
    text = capsys.readouterr().out
    for name in ("split", "random_uniform_like", "zeros", "concat"):
        assert f" = abut.{name} " in text
    assert "torch." not in text


def test_random_keys_come_from_seed_then_position_and_the_call(save):
    seeds = [{"seed": 1.0}, {"seed": 1.0}, {"seed": 2.0}, {}, {}]
    nodes = [make_node("RandomNormal", [], [f"y{i}"], shape=[64], **s) for i, s in enumerate(seeds)]
    program = abut.compile(save(nodes, {}, {f"y{i}": [64] for i in range(5)}))
    plain, keyed = program(), program(key=7)
    assert_array_equal(plain[0], plain[1])
    assert len({draw.tobytes() for draw in (*plain, *keyed, *program())}) == 12
    assert_results(program(key=7), keyed)


def test_random_parameters_and_dtypes(save):
    nodes = [
        make_node("RandomNormalLike", ["x"], ["a"], mean=5.0, scale=2.0, dtype=TensorProto.DOUBLE),
        make_node("RandomUniform", [], ["b"], shape=[10_000], low=-3.0, high=-1.0),
    ]
    outputs = {"a": (TensorProto.DOUBLE, ["n"]), "b": [10_000]}
    a, b = abut.compile(save(nodes, {"x": (INT64, ["n"])}, outputs))(np.zeros(10_000, np.int64))
    assert (a.dtype, a.shape) == (np.float64, (10_000,))
    assert (a.mean(), a.std()) == pytest.approx((5, 2), abs=0.1)
    assert -3 <= b.min() < -2.99 and -1.01 < b.max() < -1


@pytest.mark.parametrize(
    ("node", "weights", "message"),
    [
        (make_node("Split", ["x", "s"], ["y", "z"], axis=1), {"s": [2, 3]}, "Split .*5.*6.*S4"),
        (make_node("Split", ["x", "s"], ["y", "z"], axis=1), {"s": [7, -1]}, "Split .*-1.*S4"),
        (make_node("Split", ["x", "s"], ["y", "z"], axis=1), {"s": [2, 2, 2]}, "Split .*S3"),
        (make_node("Split", ["x", "s"], ["y", "z"], axis=1), {"s": [2.0, 4.0]}, "Split .*int64"),
        (make_node("Split", ["x"], list("yzuvw"), axis=1, num_outputs=5), {}, "Split .*S6"),
        (make_node("Split", ["x"], ["y", "z"], axis=1, num_outputs=3), {}, "num_outputs.*3.*2"),
        (make_node("Split", [], ["y"]), {}, "Split"),
        (make_node("Concat", ["x", "w"], ["y"], axis=0), {"w": X.T}, "Concat .*C5"),
        (make_node("Concat", ["x", "w"], ["y"], axis=0), {"w": X > 0}, "Concat .*C2"),
        (make_node("Concat", ["x", "x"], ["y"], axis=2), {}, "Concat .*C4"),
        (make_node("Concat", ["x", "x"], ["y"], axis="a"), {}, "axis"),
        (make_node("ConstantOfShape", ["s"], ["y"]), {"s": [2, -3]}, "ConstantOfShape .*L3"),
        (make_node("RandomNormalLike", ["x"], ["y"], dtype=INT64), {}, "RandomNormalLike .*L4"),
        (make_node("RandomNormalLike", ["x"], ["y"], dtype=17), {}, "FLOAT8E4M3FN"),
        (make_node("Frobnicate", ["x"], ["y"], name="f"), {}, "unsupported .* Frobnicate 'f'"),
        (make_node("Hardmax", ["x", "x"], ["y"]), {}, "Hardmax"),
    ],
)
def test_wrong_node_is_named(save, node, weights, message):
    path = save(
        [make_node("Relu", ["in"], ["x"]), node], {"in": [2, 6]}, {"y": ["a", "b"]}, weights
    )
    with pytest.raises(abut.Error, match=f"model.onnx:2:1: error: .*{message}"):
        abut.compile(path)


def test_node_without_a_lowering_is_named(save):
    node = make_node("SVMRegressor", ["x"], ["y"], name="svm", domain="ai.onnx.ml")
    model = onnx.load(path := save([node], {"x": [2, 6]}, {"y": [2, 1]}))
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    onnx.save(model, path)
    with pytest.raises(abut.Error, match="unsupported ONNX node SVMRegressor 'svm'"):
        abut.compile(path)


def test_run_time_sizes_are_checked_not_clamped(save):
    node = make_node("Split", ["x", "s"], ["a", "b"], axis=1)
    inputs = {"x": [2, 6], "s": (INT64, [2])}
    program = abut.compile(save([node], inputs, {"a": [2, "p"], "b": [2, "q"]}))
    with pytest.raises(abut.Error, match=r"model.onnx:1:1: .*sum to 9.*size 6"):
        program(X, np.array([4, 5]))
    assert_results(program(X, np.array([1, 5])), [X[:, :1], X[:, 1:]])


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32", "uint64", "bool", "complex64"])
def test_dtypes(save, dtype):
    x = (np.arange(12).reshape(2, 6) % 5 - 2).astype(dtype)
    code, last = helper.np_dtype_to_tensor_dtype(x.dtype), x[0, :1]
    nodes = [
        make_node("Split", ["x"], ["a", "b"], axis=1, num_outputs=2),
        make_node("ConstantOfShape", ["s"], ["f"], value=numpy_helper.from_array(last)),
        make_node("Concat", ["b", "w", "f", "a"], ["y"], axis=1),
    ]
    path = save(nodes, {"x": (code, [2, 6])}, {"y": (code, [2, 13])}, {"w": x, "s": [2, 1]})
    assert_results(abut.compile(path)(x), [np.hstack([x[:, 3:], x, [last, last], x[:, :3]])])


@pytest.mark.parametrize("opset", [7, 11, 12])
def test_old_opsets(save, opset):
    nodes = [
        make_node("Split", ["x"], ["a", "b"], axis=1, split=[2, 4]),
        make_node("Concat", ["b", "a"], ["c"], axis=1),
        make_node("Unsqueeze", ["c"], ["y"], axes=[0]),
    ]
    program = abut.compile(save(nodes, {"x": [2, 6]}, {"y": [1, 2, 6]}, opset=opset))
    assert_results(program(X), [np.roll(X, -2, 1)[None]])


def test_external_weights(save, tmp_path):
    nodes = [make_node("Concat", ["x", "w"], ["y"], axis=0)]
    external = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    path = save(nodes, {"x": [2, 6]}, {"y": [4, 6]}, {"w": -X}, **external)
    assert_results(abut.compile(path)(X), [np.vstack([X, -X])])
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(abut.Error, match=r"weights\.bin"):
        abut.compile(path)


def test_weights_that_are_also_inputs(save):
    nodes = [make_node("Concat", ["w", "x"], ["y"], axis=0)]
    path = save(nodes, {"w": [2, 6], "x": [2, 6]}, {"y": [4, 6]}, {"w": -X})
    assert_results(abut.compile(path)(X), [np.vstack([-X, X])])


@pytest.mark.parametrize("batch", [2, "batch"])
def test_shape_arithmetic(save, batch):
    nodes = [
        make_node("Shape", ["x"], ["shape"]),
        make_node("Gather", ["shape", "first"], ["n"]),
        make_node("Concat", ["n", "rest"], ["target"], axis=0),
        make_node("Reshape", ["x", "target"], ["r"]),
        make_node("ConstantOfShape", ["target"], ["z"]),
        make_node("Concat", ["r", "z"], ["y"], axis=2),
    ]
    path = save(nodes, {"x": [batch, 6]}, {"y": [batch, 2, 6]}, {"first": [0], "rest": [2, 3]})
    program = abut.compile(path)
    for x in [X] if batch == 2 else [X, X[:1]]:
        assert_results(program(x), [np.pad(x.reshape(-1, 2, 3), [(0, 0), (0, 0), (0, 3)])])


def test_uneven_split_of_a_symbolic_dimension(save):
    node = make_node("Split", ["x"], list("abcd"), num_outputs=4)
    program = abut.compile(save([node], {"x": ["n"]}, {name: [None] for name in "abcd"}))
    assert_results(program(X.ravel()[:10]), np.split(X.ravel()[:10], [3, 6, 9]))
    with pytest.raises(abut.Error, match="-1"):
        program(X.ravel()[:5])


def test_truncated_model(save):
    path = save([make_node("Relu", ["x"], ["y"])], {"x": [2]}, {"y": [2]})
    whole = path.read_bytes()
    for length in range(0, len(whole), 9):
        path.write_bytes(whole[:length])
        with pytest.raises(abut.Error, match=r"model\.onnx: error: cannot read the ONNX model"):
            abut.compile(path)


def test_missing_extra_is_named(save, monkeypatch):
    path = save([make_node("Relu", ["x"], ["y"])], {"x": [2]}, {"y": [2]})
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(abut.Error, match=r"abut\[onnx\]"):
        abut.compile(path)


@pytest.mark.parametrize(("dilation", "last"), [(1, 1), (2, 2 / 3)])
def test_average_of_a_window_that_hangs_over(save, dilation, last):
    """As in PyTorch if it is not dilated, and else as in ONNX's own case."""
    options = {"ceil_mode": 1, "count_include_pad": 1, "dilations": [dilation], "strides": [2]}
    node = make_node("AveragePool", ["x"], ["y"], kernel_shape=[3], **options)
    program = abut.compile(save([node], {"x": [1, 1, 8]}, {"y": [1, 1, None]}, opset=19))
    assert program(np.ones((1, 1, 8), np.float32))[0, 0, -2:] == pytest.approx([1, last])


def test_pad_crops_its_own_padding(save):
    node = make_node("Pad", ["x", "pads"], ["y"])
    program = abut.compile(save([node], {"x": [3], "pads": (INT64, [2])}, {"y": [None]}))
    for pads, expected in [((-4, 2), [0]), ((5, -4), [0] * 4), ((-1, 1), [2, 3, 0]), ((0, -3), [])]:
        assert_results(program(np.float32([1, 2, 3]), np.array(pads)), [np.float32(expected)])


def test_manual_lists_the_unsupported_ops():
    page = (Path(__file__).parents[3] / "docs/onnx.md").read_text()
    schemas = onnx.defs.get_all_schemas()
    standard = [each.name for each in schemas if not each.domain and each.since_version <= 29]
    missing = [name for name in standard if not is_supported("", name, 2**20)]
    assert missing
    assert [
        name for name in missing + [op for domain, op in RULES if domain] if name not in page
    ] == []


def test_shrink_of_unsigned_integers(save):
    node, type = make_node("Shrink", ["x"], ["y"], lambd=1.5, bias=1.0), (TensorProto.UINT8, [4])
    program = abut.compile(save([node], {"x": type}, {"y": type}))
    assert_results(program(np.uint8([0, 1, 2, 200])), [np.uint8([0, 0, 1, 199])])
