"""DFT and STFT, against numpy."""

import abut
import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx_models import floats, save


def as_complex(x):
    return x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]


def assert_spectrum(got, expected):
    assert_allclose(as_complex(got), expected, atol=2e-6 * abs(expected).max())


@pytest.mark.parametrize("length", [7, 1024, 211, "n"])
def test_transforms_of_every_kind_of_length(length, tmp_path):
    """One stage, three stages, a large prime, and a length that is known only at run time."""
    graph = f"""g (float[2, {length}, 3, 2] x, float[2, {length}, 1] r)
        => (float[?, ?, ?, ?] a, float[?, ?, ?] b) {{
        a = DFT<inverse=1>(x)  b = DFT<onesided=1>(r) }}"""
    program = abut.compile(save(tmp_path, graph, 17))
    for n in [length] if length != "n" else [1, 41, 300]:
        a, b = program(x := floats(2, n, 3, 2), r := floats(2, n, 1))
        assert_spectrum(a, np.fft.ifft(as_complex(x).astype(complex), axis=1))
        assert_spectrum(b, np.fft.rfft(r[..., 0].astype(float)))


def test_a_real_signal_from_half_a_spectrum_and_a_padded_one(tmp_path):
    graph = """g (float[2, 51, 2] x) => (float[?, ?, ?] a, float[?, ?, ?] b) {
        a = DFT<inverse=1, onesided=1>(x)  b = DFT(x, length) }"""
    a, b = abut.compile(save(tmp_path, graph, 17, length=64))(x := floats(2, 51, 2))
    assert_spectrum(a, np.fft.irfft(as_complex(x)))
    assert_spectrum(b, np.fft.fft(as_complex(x), 64))


def test_the_work_for_a_sample_grows_slowly_with_the_frame(tmp_path):
    graph = "g (float[1, t, 1] x) => (float[1, f, k, 2] y) { y = STFT(x, hop, window) }"
    x, counts = floats(1, 8192, 1), []
    for length in 64, 4096:
        window = np.hanning(length).astype(np.float32)
        program = abut.compile(save(tmp_path, graph, hop=length, window=window))
        assert_spectrum(program(x), np.fft.rfft(x.reshape(1, -1, length) * window))
        counts.append(sum(kernel.operations for kernel in program.profile(x).kernels))
    assert counts[1] < 4 * counts[0]
