"""Moving data keeps every bit, in every element type."""

import abut
import ml_dtypes
import numpy as np
import pytest
from dialect_support import assert_computes, built, counting, function

DTYPES = {
    "i1": np.bool_,
    **{f"i{width}": f"int{width}" for width in (8, 16, 32, 64)},
    **{f"ui{width}": f"uint{width}" for width in (8, 16, 32, 64)},
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
    "complex<f32>": np.complex64,
    "complex<f64>": np.complex128,
}


def awkward(name, *shape):
    """Random bits. Floats start with a signalling NaN, -0.0, a quiet NaN, -inf and a denormal."""
    dtype, count = np.dtype(DTYPES[name]), int(np.prod(shape))
    data = np.random.default_rng(count).integers(0, 2 if name == "i1" else 256, 16 * count, "u1")
    array = data.view(dtype)[:count]
    if "f" in name:
        real = array.real.dtype
        bits = array.view(f"u{real.itemsize}")
        inf, nan, zero = np.array([np.inf, np.nan, -0.0], real).view(bits.dtype)
        bits[:5] = [inf | 1, zero, nan | zero | 5, inf | zero, 1]
    return array.reshape(shape)


def constant(result, array, name):
    """The bytes as they stand, so that no decimal rounding takes part."""
    data = str(array.tolist()).lower() if name == "i1" else f'"0x{array.tobytes().hex()}"'
    type, signless = f"tensor<2x3x{name}>", f"tensor<2x3x{name.removeprefix('u')}>"
    if type == signless:
        return f"{result} = arith.constant dense<{data}> : {type}"
    return f"""{result}_bits = arith.constant dense<{data}> : {signless}
      {result} = tensor.bitcast {result}_bits : {signless} to {type}"""


@pytest.mark.parametrize("name", DTYPES)
def test_every_op_keeps_the_bits(name):
    x, k = awkward(name, 2, 37), awkward(name, 2, 3)
    splat = np.broadcast_to(k[0, 0:1], (2, 3)).copy()
    t = {n: f"tensor<2x{n}x{name}>" for n in (1, 2, 3, 6, 19, 18, 37, 49)}
    body = f"""
      {constant("%k", k, name)}
      {constant("%splat", splat, name)}
      %p:2 = abut.split %x axis = 1 sizes = [19, 18] : ({t[37]}) -> ({t[19]}, {t[18]})
      %z = abut.zeros_like %k : ({t[3]}) -> {t[3]}
      %o = abut.ones_like %k : ({t[3]}) -> {t[3]}
      %c = abut.concat %p#1, %k, %z, %p#0, %o, %splat axis = 1
        : ({t[18]}, {t[3]}, {t[3]}, {t[19]}, {t[3]}, {t[3]}) -> {t[49]}
      %kk = abut.concat %k, %splat axis = 1 : ({t[3]}, {t[3]}) -> {t[6]}
      %q:2 = abut.split %kk axis = 1 : ({t[6]}) -> ({t[3]}, {t[3]})
      %s:2 = abut.split %splat axis = 1 sizes = [1, 2] : ({t[3]}) -> ({t[1]}, {t[2]})
      %f = abut.full_like %x value = %v : ({t[37]}, {name}) -> {t[37]}"""
    results = f"%c: {t[49]}, %kk: {t[6]}, %q#0: {t[3]}, %s#1: {t[2]}, %f: {t[37]}"
    joined = np.hstack([x[:, 19:], k, np.zeros_like(k), x[:, :19], np.ones_like(k), splat])
    value = k[0, :1].reshape(())
    want = [joined, np.hstack([k, splat]), k, splat[:, 1:], np.broadcast_to(value, x.shape)]
    assert_computes(function(f"%x: {t[37]}, %v: {name}", body, results), [x, value], want)


def test_a_builder_keeps_the_bits_of_a_fill_value():
    values = [(name, awkward(name, 5)[i : i + 1].reshape(())) for name in DTYPES for i in (0, 1)]
    module = built(lambda: [abut.full(3, value, name) for name, value in values])
    assert_computes(module, [], [np.broadcast_to(value, 3) for _, value in values])


def test_a_model_may_hold_strings():
    strings = "tensor<?x3x!onnx.string>"
    body = f"""
      %model = tensor.empty(%n) : {strings}
      %z = abut.zeros_like %model dtype = i32 : ({strings}) -> tensor<?x3xi32>"""
    source = function("%n: index", body, "%z: tensor<?x3xi32>")
    assert_computes(source, [2], np.zeros((2, 3), np.int32))


def test_empty_has_the_shape_and_the_dtype():
    module = built(lambda x: [abut.empty_like(x, "ui16"), abut.empty(())], ((None, 3), "f32"))
    results = abut.compile(module)(counting(4, 3))
    assert [(r.shape, r.dtype) for r in results] == [((4, 3), np.uint16), ((), np.float32)]
