"""The errors that docs/performance.md states."""

import math
import os

import abut
import numpy as np
import pytest

EXACT = {"exp": np.exp, "tanh": np.tanh, "erf": np.vectorize(math.erf)}
MAX_ULPS = {"exp": 1.5, "tanh": 2, "erf": 2}
STRIDE = int(os.environ.get("ABUT_FLOAT_STRIDE", 4099))
"""Every so-many-th bit pattern is tried."""


def compiled(name, element):
    type = f"tensor<?x{element}>"
    return abut.compile(
        f"func.func @f(%x: {type}) -> {type} {{ %y = math.{name} %x : {type} return %y : {type} }}"
    )


def assert_within_ulps(got, x, name, ulps):
    with np.errstate(all="ignore"):
        exact = EXACT[name](x.astype(np.float64))
        rounded = exact.astype(x.dtype)
        is_finite = np.isfinite(rounded)
        error = np.abs(got - exact)[is_finite] / np.spacing(np.abs(rounded[is_finite]))
    assert error.max() <= ulps
    np.testing.assert_array_equal(got[~is_finite], rounded[~is_finite])
    assert np.array_equal(np.signbit(got[is_finite]), np.signbit(rounded[is_finite]))


@pytest.mark.parametrize("name", EXACT)
def test_f32_error_over_the_whole_range(name):
    x = np.arange(0, 2**32, STRIDE).astype(np.uint32).view(np.float32)
    edges = np.float32([0, -0.0, np.inf, -np.inf, np.nan, 88.72283, 88.72284, -103.97, -103.98])
    x = np.concatenate([edges, x])
    assert_within_ulps(compiled(name, "f32")(x), x, name, MAX_ULPS[name])


@pytest.mark.parametrize("name", EXACT)
def test_every_f16_value(name):
    x = np.arange(2**16).astype(np.uint16).view(np.float16)
    assert_within_ulps(compiled(name, "f16")(x), x, name, 0.501)


@pytest.mark.parametrize("exponent", [0.25, 0.75, 1.5, 3.0, 3.75])
def test_small_constant_powers(exponent):
    program = abut.compile(
        f"""!t = tensor<?xf32>
        func.func @f(%x: !t) -> !t {{
          %c = arith.constant {exponent} : f32
          %e = abut.full_like %x value = %c : (!t, f32) -> !t
          %y = math.powf %x, %e : !t
          return %y : !t
        }}"""
    )
    x = np.concatenate(
        [
            np.float32([0, -0.0, np.inf, -np.inf, np.nan, -2]),
            np.geomspace(1e-9, 1e9, 9999, dtype=np.float32),
        ]
    )
    with np.errstate(invalid="ignore"):
        exact = np.power(x.astype(np.float64), exponent)
    np.testing.assert_allclose(program(x), exact, rtol=4 * 2.0**-23)
