"""The algorithms that the importers share, reached from each format."""

import itertools

import abut
import numpy as np
import pytest
from abut.tools import opt
from numpy.testing import assert_allclose
from onnx_models import floats, save

FORMATS = ["onnx", *(pytest.param(name, marks=pytest.mark.peers) for name in ("torch", "jax"))]


def from_onnx(folder, nodes, arguments, **weights):
    """A node is the rank of a result and the text after its `=`. The arguments are a, b, c..."""
    inputs = [f"float{list(x.shape)} {name}" for name, x in zip("abcdefg", arguments, strict=False)]
    outputs = [f"float[{', '.join('?' * rank)}] y{i}" for i, (rank, _) in enumerate(nodes)]
    body = "\n".join(f"y{i} = {node}" for i, (_, node) in enumerate(nodes))
    return save(
        folder, f"g ({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {body} }}", **weights
    )


def from_torch(folder, function, arguments):
    torch = pytest.importorskip("torch")
    module = type("Ops", (torch.nn.Module,), {"forward": lambda _, *xs: function(torch, *xs)})()
    exported = torch.export.export(module, tuple(map(torch.from_numpy, arguments)))
    torch.export.save(exported, path := folder / "model.pt2")
    return path


def from_jax(folder, function, arguments):
    jax = pytest.importorskip("jax")
    lowered = jax.jit(lambda *xs: function(jax.lax, *xs), keep_unused=True).lower(*arguments)
    (path := folder / "model.mlir").write_text(lowered.as_text())
    return path


@pytest.mark.peers
def test_the_same_ops_become_the_same_kernels(tmp_path, capsys):
    shapes = [(2, 8, 12, 12), (16, 8, 3, 3), (8, 1, 3, 3), (8, 16, 4, 4), (32, 48), (48, 64)]
    arguments, same = [floats(*shape) for shape in shapes], [(1, 1), (1, 1)]
    nodes = [
        (4, "Conv<strides=[2, 2], pads=[1, 1, 1, 1]>(a, b)"),
        (4, "Conv<group=8, dilations=[2, 2]>(a, c)"),
        (4, "ConvTranspose<strides=[4, 4]>(a, d)"),
        (4, "MaxPool<kernel_shape=[3, 3], strides=[2, 2]>(a)"),
        (2, "MatMul(e, f)"),
        (3, "ReduceSum<keepdims=0>(a, one)"),
        (1, "ReduceMax<keepdims=0>(e, one)"),
    ]

    def in_torch(torch, a, b, c, d, e, f):
        nn = torch.nn.functional
        return (
            nn.conv2d(a, b, stride=2, padding=1),
            nn.conv2d(a, c, groups=8, dilation=2),
            nn.conv_transpose2d(a, d, stride=4),
            nn.max_pool2d(a, 3, 2),
            e @ f,
            a.sum(1),
            e.amax(1),
        )

    def in_jax(lax, a, b, c, d, e, f):
        layout = "NCHW", "IOHW", "NCHW"
        return (
            lax.conv_general_dilated(a, b, (2, 2), same),
            lax.conv_general_dilated(a, c, (1, 1), "VALID", None, (2, 2), feature_group_count=8),
            lax.conv_transpose(a, lax.rev(d, (2, 3)), (4, 4), "VALID", None, layout),
            lax.reduce_window(a, -np.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), "VALID"),
            e @ f,
            a.sum(1),
            e.max(1),
        )

    def kernels(path):
        assert opt.main([str(path), "--abut-kernels"]) == 0
        return capsys.readouterr().out

    expected = kernels(from_onnx(tmp_path, nodes, arguments, one=[1]))
    assert expected.count("launch") >= len(nodes)
    assert kernels(from_torch(tmp_path, in_torch, arguments)) == expected
    assert kernels(from_jax(tmp_path, in_jax, arguments)) == expected


def transposed(x, w, stride, dilation, low, extra):
    """The definition: each element of the image adds its product with each tap to one result."""
    spans = (np.array(x.shape[2:]) - 1) * stride + (np.array(w.shape[2:]) - 1) * dilation + 1
    whole = np.zeros((len(x), w.shape[1], *(spans + extra)))
    for i, j, p, q in itertools.product(*map(range, (*x.shape[2:], *w.shape[2:]))):
        terms = x[:, :, None, i, j] * w[:, :, p, q]
        whole[:, :, i * stride + p * dilation, j * stride + q * dilation] += terms.sum(1)
    return whole[:, :, low : whole.shape[2] - low, low : whole.shape[3] - low]


@pytest.mark.parametrize("format", FORMATS)
def test_an_infinity_reaches_only_the_results_that_a_transposed_convolution_adds_it_to(
    format, tmp_path
):
    # In StableHLO, one without a stride is a plain convolution, whose formula reads its padding.
    settings = [(2, 1, 0, 1), (3, 2, 1, 0), (2 if format == "jax" else 1, 1, 1, 0)]
    x, w = abs(floats(1, 2, 4, 5)), abs(floats(2, 3, 3, 2))

    def in_torch(torch, a, b):
        convolve = torch.nn.functional.conv_transpose2d
        return [convolve(a, b, None, s, low, extra, 1, d) for s, d, low, extra in settings]

    def in_jax(lax, a, b):
        return [
            lax.conv_general_dilated(
                a,
                b[:, :, ::-1, ::-1].swapaxes(0, 1),
                (1, 1),
                [((k - 1) * d - low, (k - 1) * d - low + extra) for k in b.shape[2:]],
                (s, s),
                (d, d),
            )
            for s, d, low, extra in settings
        ]

    if format == "onnx":
        form = "ConvTranspose<strides={}, dilations={}, pads={}, output_padding={}>(a, b)"
        lists = [([s] * 2, [d] * 2, [low] * 4, [extra] * 2) for s, d, low, extra in settings]
        path = from_onnx(tmp_path, [(4, form.format(*each)) for each in lists], (x, w))
    elif format == "torch":
        path = from_torch(tmp_path, in_torch, (x, w))
    else:
        path = from_jax(tmp_path, in_jax, (x, w))
    program, wild_x, wild_w = abut.compile(path), x.copy(), w.copy()
    wild_x[0, 1, 2, 2] = wild_w[1, 0, 2, 1] = np.inf
    for arguments in (x, w), (wild_x, w), (x, wild_w):
        for result, setting in zip(program(*arguments), settings, strict=True):
            assert_allclose(result, transposed(*arguments, *setting), 1e-5, equal_nan=False)
