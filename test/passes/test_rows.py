"""Networks run in strips of rows, and keep to `memory_limit`."""

import re

import abut
import numpy as np
import onnx
import pytest
from abut.runtime.calls import Frame
from abut.tools import run
from chain_programs import Network, check

MIB = 2**20


@pytest.mark.parametrize("seed", [2, 5])
def test_generated_chains_match_the_reference(seed, tmp_path):
    assert check(seed, tmp_path) > 0


def layer(network, x, weights, stride=1):
    """A convolution that keeps the size of the image, or divides it by `stride`."""
    pads = [weights.shape[-1] // 2] * 4
    return network.node("Conv", x, network.constant(weights), pads=pads, strides=[stride] * 2)


def by_numpy(x, weights, stride=1):
    taps = weights.shape[-1]
    padded = np.pad(x, [(0, 0), (0, 0), *[(taps // 2, taps // 2)] * 2])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (taps, taps), (2, 3))
    return np.einsum("nchwij,fcij->nfhw", windows[:, :, ::stride, ::stride], weights, optimize=True)


def bottleneck(height=128, width=128):
    """A model that widens an image to 64 channels and narrows it again, and the same in numpy."""
    network = Network(0)
    wide, narrow = network.integers(64, 3, 3, 3), network.integers(4, 64, 3, 3)
    result = layer(network, network.node("Relu", layer(network, "x", wide)), narrow)
    model = network.as_model([1, 3, height, width], [result])
    return model, lambda x: by_numpy(np.maximum(by_numpy(x, wide), 0), narrow)


def image(*shape):
    return np.random.default_rng(0).integers(-4, 5, shape).astype(np.float32)


@pytest.fixture
def workspaces(monkeypatch):
    """The bytes of each workspace that is allocated."""
    sizes, allocate = [], Frame._allocate
    monkeypatch.setattr(Frame, "_allocate", lambda f, n: sizes.append(n) or allocate(f, n))
    return sizes


def test_a_wide_layer_is_never_whole(workspaces):
    (model, expected), x = bottleneck(256, 256), image(1, 3, 256, 256)
    np.testing.assert_equal(abut.compile(model)(x), expected(x))
    abut.compile(model, backend="native-whole")(x)
    assert workspaces[0] < 4 * MIB < 16 * MIB < workspaces[1]


def test_an_input_is_not_copied_whole_to_be_padded():
    network = Network(0)
    result = layer(network, "x", network.integers(4, 16, 3, 3), stride=2)
    program = abut.compile(network.as_model([1, 16, 512, 512], [result]))
    assert program.explain().arena_bytes < 4 * MIB


def test_a_residual_sum_is_stored_over_its_operand():
    network, x = Network(0), image(1, 8, 32, 32)
    first, down, up = (network.integers(*n, 1, 1) for n in [(64, 8), (8, 64), (64, 8)])
    wide = layer(network, "x", first)
    total = network.node("Add", layer(network, layer(network, wide, down), up), wide)
    program = abut.compile(network.as_model(x.shape, [layer(network, total, down)]))
    wanted = by_numpy(x, first)
    wanted = by_numpy(by_numpy(by_numpy(wanted, down), up) + wanted, down)
    np.testing.assert_equal(program(x), wanted)
    assert program.explain().arena_bytes < 1.5 * 64 * 32 * 32 * 4


def test_a_limit_that_is_too_low_names_the_least_that_fits(workspaces):
    (model, expected), x = bottleneck(), image(1, 3, 128, 128)
    with pytest.raises(abut.Error, match=r"limit is 1000 bytes, but abut needs at least") as error:
        abut.compile(model, memory_limit=1000)
    assert re.search(r"at the peak, \d+ bytes: tensor<1x64x\dx130xf32>, from", str(error.value))
    least = int(re.findall(r"at least (\d+)", str(error.value))[0])
    for limit in (2 * least, least):  # The cache must not answer the second with the first.
        np.testing.assert_equal(abut.compile(model, memory_limit=limit)(x), expected(x))
        assert workspaces[-1] <= limit < MIB


def test_each_call_with_dynamic_extents_keeps_to_the_limit(workspaces):
    model, expected = bottleneck("height", "width")
    program = abut.compile(model, memory_limit=4 * MIB)
    for x in (image(1, 3, 1, 1), image(1, 3, 37, 5), image(1, 3, 301, 200)):
        np.testing.assert_equal(program(x), expected(x))
    assert max(workspaces) <= 4 * MIB
    with pytest.raises(abut.Error, match=r"limit is 4194304 bytes, but .* this call needs \d+"):
        program(image(1, 3, 64, 8000))


@pytest.mark.parametrize("limit", [0, -1, 1.5, True, "8MiB"])
def test_a_limit_is_a_positive_int(limit):
    with pytest.raises(abut.Error, match="must be a positive int"):
        abut.compile("", memory_limit=limit)


def test_the_tools_take_a_limit(tmp_path, capsys):
    onnx.save(bottleneck()[0], path := tmp_path / "model.onnx")
    assert run.main([str(path), "--memory-limit", "2KiB"]) == 1
    assert "the memory limit is 2048 bytes" in capsys.readouterr().err
