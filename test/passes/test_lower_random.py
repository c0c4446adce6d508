"""The generator, against its published answers and the definition in docs/ops.md."""

import math

import abut
import ml_dtypes
import numpy as np
import pytest
from dialect_support import assert_computes, assert_same_bits, built

MASK = 2**32 - 1


def philox(counter, key):
    (a, b, c, d), (k0, k1) = counter, key
    for _ in range(10):
        p, q = 0xD2511F53 * a, 0xCD9E8D57 * c
        a, b, c, d = q >> 32 ^ b ^ k0, q & MASK, p >> 32 ^ d ^ k1, p & MASK
        k0, k1 = k0 + 0x9E3779B9 & MASK, k1 + 0xBB67AE85 & MASK
    return a, b, c, d


def fractions(count, key):
    words = [philox((i, 0, 0, 0), (key & MASK, key >> 32 & MASK)) for i in range(count)]
    return np.array([[(a << 32 | b) >> 11, (c << 32 | d) >> 11] for a, b, c, d in words]).T / 2**53


def test_known_answers():
    """The vectors of Random123 pin the model above, and the first one also the compiled code."""
    assert philox([0] * 4, [0] * 2) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    assert philox([MASK] * 4, [MASK] * 2) == (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)
    pi = [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344], [0xA4093822, 0x299F31D0]
    assert philox(*pi) == (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1)
    first = np.array((0x6627E8D5E169C58D >> 11) / 2**53)
    assert_computes(built(lambda: abut.random_uniform((), 0, dtype="f64")), [], first)


def test_draws_follow_their_definition():
    def body(x, key):
        return [abut.random_uniform_like(x, key), abut.random_normal_like(x, key, 3.0, 0.5)]

    program = abut.compile(built(body, ((None, 7, None), "f64"), (None, "i64")))
    for key in (1, -1, 0x299F31D0A4093822):
        uniform, normal = program(np.zeros((3, 7, 5)), key)
        u, v = fractions(105, key).reshape(2, 3, 7, 5)
        assert_same_bits(uniform, u)
        want = 3 + 0.5 * np.sqrt(-2 * np.log(1 - u)) * np.cos(2 * np.pi * v)
        np.testing.assert_allclose(normal, want, rtol=0, atol=1e-14)


def test_distributions():
    """Kolmogorov-Smirnov and correlation, at a significance of 0.001."""
    n = 100_000
    module = built(lambda: [abut.random_uniform(n, 1, -2, 6), abut.random_normal(n, 2, 1, 3)])
    uniform, normal = (np.float64(draws) for draws in abut.compile(module)())
    gaussian = np.array([(1 + math.erf((x - 1) / 3 / math.sqrt(2))) / 2 for x in normal])
    for quantiles in ((uniform + 2) / 8, gaussian):
        assert np.abs(np.sort(quantiles) - np.arange(n) / n).max() < 1.95 / math.sqrt(n)
        assert abs(np.corrcoef(quantiles[1:], quantiles[:-1])[0, 1]) < 3.3 / math.sqrt(n)
    assert abs(np.corrcoef(uniform, normal)[0, 1]) < 3.3 / math.sqrt(n)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
def test_uniform_draws_stay_in_a_range_that_the_dtype_cannot_hold(dtype):
    module = built(lambda: abut.random_uniform(5000, 3, -0.1001, -0.097, dtype))
    draws = abut.compile(module)().astype(np.float64)
    assert -0.1001 <= draws.min() < draws.max() < -0.097


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_threads_and_placement_change_nothing(dtype):
    def draws():
        return [
            kind((700, 301), 5, dtype=dtype) for kind in (abut.random_normal, abut.random_uniform)
        ]

    want = np.hstack(abut.compile(built(draws), backend="reference")())
    for threads in (1, 3):
        placed = abut.compile(built(lambda: abut.concat_(draws(), 1)), threads=threads)
        assert_same_bits(placed(), want)
