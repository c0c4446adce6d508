"""Programs from JAX, against JAX."""

import abut
import numpy as np
import pytest
from abut.tools import compile as compile_tool
from abut.tools import opt, run
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.peers
jax = pytest.importorskip("jax")
jnp, lax, nn = jax.numpy, jax.lax, jax.nn

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def assert_same(results, expected):
    results = results if isinstance(results, tuple) else [results]
    for ours, theirs in zip(results, map(np.asarray, jax.tree.leaves(expected)), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if ours.dtype.kind in "biu":
            assert_array_equal(ours, theirs)
        else:
            rtol = 1e-2 if ours.dtype.itemsize == 2 else 1e-4
            assert_allclose(ours.astype(np.complex128), theirs.astype(np.complex128), rtol, 2e-5)


def check(function, *arguments):
    jitted = jax.jit(function, keep_unused=True)
    program = abut.compile(jitted.lower(*arguments).as_text())
    assert_same(program(*jax.tree.leaves(arguments)), jitted(*arguments))
    return program


def exported(function, *shapes):
    scope = jax.export.SymbolicScope()
    shapes = [jax.export.symbolic_shape(shape, scope=scope) for shape in shapes]
    return jax.export.export(jax.jit(function))(*(jax.ShapeDtypeStruct(s, "f4") for s in shapes))


def transformer_block(weights, x):
    def normalized(x):
        return (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)

    def rotated(x):
        angles = jnp.arange(x.shape[1])[:, None, None] * 100 ** -(jnp.arange(4) / 4)
        low, high = jnp.split(x, 2, -1)
        cos, sin = jnp.cos(angles), jnp.sin(angles)
        return jnp.concatenate([low * cos - high * sin, high * cos + low * sin], -1)

    parts = jnp.split(normalized(x) @ weights["qkv"], 3, -1)
    q, k, v = (each.reshape(*x.shape[:2], 4, 8) for each in parts)
    mixed = nn.dot_product_attention(rotated(q), rotated(k), v, is_causal=True)
    x += mixed.reshape(x.shape) @ weights["out"]
    gate, value = jnp.split(normalized(x) @ weights["up"], 2, -1)
    return x + (nn.gelu(gate, approximate=False) * value) @ weights["down"]


SIZES = {"qkv": (32, 96), "out": (32, 32), "up": (32, 128), "down": (64, 32)}
WEIGHTS = {name: floats(*shape) / 8 for name, shape in SIZES.items()}


def test_a_transformer_block():
    assert check(transformer_block, WEIGHTS, floats(2, 9, 32)).explain().copied_bytes == 0


def test_a_transformer_block_of_any_batch_and_length():
    program = abut.compile(exported(lambda x: transformer_block(WEIGHTS, x), "batch, length, 32"))
    for x in floats(2, 9, 32), floats(1, 1, 32):
        assert_same(program(x), jax.jit(transformer_block)(WEIGHTS, x))


def test_a_unet():
    layout = ("NHWC", "HWIO", "NHWC")

    def convolved(x, w):
        return nn.relu(lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=layout))

    def pooled(x):
        return lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")

    def unet(w, x):
        top = convolved(x, w[0])
        middle = convolved(pooled(top), w[1])
        bottom = convolved(pooled(middle), w[2])
        up = lax.conv_transpose(bottom, w[3], (2, 2), "SAME", dimension_numbers=layout)
        up = convolved(jnp.concatenate([middle, up], -1), w[4])
        up = jax.image.resize(up, (2, 16, 16, 8), "nearest")
        return jax.image.resize(
            convolved(jnp.concatenate([top, up], -1), w[5]), (2, 9, 9, 2), "linear"
        )

    channels = [(3, 4), (4, 8), (8, 16), (16, 8), (16, 8), (12, 2)]
    program = check(unet, [floats(3, 3, *pair) / 6 for pair in channels], floats(2, 16, 16, 3))
    concats = str(program.explain()).split("abut.concat")[1:]
    assert len(concats) == 2 + 3  # The transposed convolution joins its four phases.
    assert all("copied" not in "".join(op.split("\n")[1:3]) for op in concats)


X, INDICES = floats(5, 7), np.int32([3, -1, 0, 9, 3])
ODD = np.float32([0.5, -0.0, 0.0, np.nan, np.inf, -np.inf, 2.5, -1.5, 3e9, -3e9, 300])
WHOLE = np.int32([7, -7, 0, -(2**31), 40, 1, -1, 33])
BYTES = np.uint8([[200, 3, 130], [7, 255, 0]])
IMAGE = floats(2, 4, 6, 7)


def scans(x):
    def cell(state, row):
        state = jnp.tanh(state @ x.T @ x / 9 + row)
        return state, (state, state.sum())

    return (
        lax.scan(cell, x[0], x),
        lax.scan(cell, x[0], x, reverse=True),
        lax.scan(cell, x[0], x[:0]),
    )


def loops(x):
    grown = lax.while_loop(lambda s: s[0].sum() < 99, lambda s: (s[0] * 2, s[1] + 1), (abs(x), 0))
    swapped = lax.fori_loop(0, 5, lambda i, s: (s[1], s[0] + s[1] * i), (x, -x))
    nested = lax.fori_loop(
        0, 3, lambda i, a: lax.fori_loop(0, i, lambda j, b: b.at[i, j].add(1), a), x
    )
    return grown, swapped, nested


def branches(x, i):
    chosen = [lax.switch(k, [jnp.sin, lambda a: a, jnp.exp], x) for k in i]
    return chosen, lax.cond(x.sum() > 0, lambda: (x * 2, 1), lambda: (x - 1, 2))


def gathers(x, i):
    rows = jax.vmap(lambda row, k: lax.dynamic_slice(row, (k,), (3,)))(x, i)
    filled = jnp.take(x, i, axis=1, mode="fill")
    return x[i], x[i, i], x[:, i[0]], rows, filled, jnp.take_along_axis(x, i[:, None] % 7, 1)


def scatters(x, i):
    each = jax.vmap(lambda row, k: row.at[k].mul(3.0))(x, i)
    window = lax.dynamic_update_slice(x, x[:2, :3] * 2, (i[3], i[1]))
    segments = jax.ops.segment_sum(x, i, 4)
    return x.at[i].add(x), x.at[i, i].max(0.5), x.at[:, 1:6:2].set(0), each, window, segments


def wide_scatters(x, i):
    cube = x[:, :, None] * jnp.arange(6.0)
    each = jax.vmap(lambda plane, k: plane.at[k].set(plane[0] + 1))(jnp.tile(cube, 3), i)
    across = jnp.swapaxes(cube, 0, 1).at[:, i].mul(2.0)
    return cube.at[i].add(cube), cube.at[i[1]].set(1), cube.at[1, 2:5].max(0), each, across


def sorts(x, odd):
    ties = jnp.round(x)
    pairs = lax.sort((ties, -x), dimension=0, num_keys=2)
    return jnp.sort(odd), jnp.argsort(ties), pairs, lax.top_k(ties, 3), jnp.median(x, 1)


def running_totals(x):
    halves, long = jnp.ones(600, jnp.bfloat16), jnp.broadcast_to(x[0, :2], (400_000, 2))
    totals = jnp.cumsum(x, 1), lax.cummax(x, 0, reverse=True), lax.cumlogsumexp(x, 1)
    return totals, jnp.argmax(x, 0), lax.associative_scan(jnp.add, x), halves @ halves, long.sum(0)


def integers(a, b):
    shifts = a << b, a >> b, lax.shift_right_logical(a, b), lax.population_count(a), lax.clz(a)
    return lax.div(a, b), lax.rem(a, b), a // b, a % b, shifts, jnp.sign(a), a**3


def unsigned(u):
    product = lax.dot(u, u.T, preferred_element_type=jnp.int32)
    return u // 3, u / 255, u.max(), u > 100, jnp.sort(u), product, lax.clz(u), u.view(jnp.int8)


def conversions(x):
    whole = [x.astype(each) for each in ("int32", "uint8", "int8", "uint32", "bool", "bfloat16")]
    return whole, lax.round(x), jnp.round(x), jnp.sign(x), jnp.isfinite(x), x.view(jnp.uint8)


def convolutions(x):
    w = x.reshape(-1)[:72].reshape(4, 2, 3, 3)

    def grouped(x, w):
        padding = ((2, -1), (0, 3))
        return lax.conv_general_dilated(x, w, (2, 1), padding, (1, 2), (2, 1), None, 2)

    def pooled(x):
        return lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, 3, 2), (1, 1, 2, 2), "SAME")

    gradients = jax.grad(lambda x, w: (grouped(x, w) ** 2).mean() + pooled(x).sum(), (0, 1))(x, w)
    return grouped(x, w), gradients


def moves(x):
    padded = lax.pad(x, 2.0, ((1, -2, 1), (-1, 2, 0))), jnp.pad(x, 2, "reflect")
    return padded, x[::-1, 1::2], jnp.roll(x, 3, 1), jnp.tile(x, (2, 1)), jnp.stack([x, -x], 1)


def left_to_upstream(x):
    z = lax.complex(x, -x) * x
    return z, abs(z), jnp.cbrt(x), lax.lgamma(abs(x)), jax.random.normal(jax.random.key(1), (9,))


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (scans, [X]),
        (loops, [X]),
        (branches, [X, INDICES]),
        (gathers, [X, INDICES]),
        (scatters, [X, INDICES]),
        (wide_scatters, [X, INDICES]),
        (sorts, [X, ODD]),
        (running_totals, [X]),
        (integers, [WHOLE[:, None].repeat(8, 1), WHOLE[None].repeat(8, 0)]),
        (unsigned, [BYTES]),
        (conversions, [ODD]),
        (convolutions, [IMAGE]),
        (moves, [X]),
        (left_to_upstream, [X]),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_ops(function, arguments):
    check(function, *arguments)


def test_a_scan_writes_its_rows_in_place():
    program = check(lambda x: lax.scan(lambda h, row: (h + row, h * row), x[0], x), floats(500, 4))
    assert program.explain().copied_bytes < 500


def test_dynamic_extents():
    def function(x, y):
        joined = jnp.concatenate([x, y * 2], 1)
        last, every = lax.scan(lambda total, row: (total + row, total), joined[0], joined)
        halved = y.reshape(-1, 2).sum(1), joined[:, 1::2], jnp.pad(x, ((0, y.shape[1]), (1, 0)))
        return last, every, halved, jnp.cumsum(x, 1), jnp.sort(x, 0), x[jnp.argmax(y, 1) % 1]

    program = abut.compile(exported(function, "b, n", "b, 2*m"))
    for x, y in (floats(3, 5), floats(3, 4)), (floats(1, 1), floats(1, 2)):
        assert_same(program(x, y), jax.jit(function)(x, y))
    with pytest.raises(abut.Error, match="do not match the polymorphic shapes"):
        program(floats(3, 5), floats(2, 4))


def test_every_form_of_an_export_and_its_names():
    export, x = exported(lambda image: {"twice": jnp.tile(image, 2)}, "batch, 3"), floats(2, 3)
    for form in export.mlir_module(), export.mlir_module_serialized, export.serialize():
        assert_same(abut.compile(form)(x), np.tile(x, 2))
    assert abut.compile(export, dims={"batch": 5}).outputs[0].shape == (5, 6)
    text = abut.lower(export, "linalg").text
    assert 'abut.dims = ["batch", ""], abut.name = "image"' in text
    assert "abut.name = \"result['twice']\"" in text


def test_arrays_that_were_put_on_a_device():
    mesh = jax.sharding.Mesh(jax.devices()[:1], ["data"])
    sharding = jax.NamedSharding(mesh, jax.P("data"))
    check(lambda x: lax.with_sharding_constraint(x * 2, sharding), jax.device_put(X, sharding))
    export = jax.export.export(jax.jit(jnp.sin))(jax.device_put(X, jax.devices()[0]))
    assert_same(abut.compile(export)(X), np.sin(X))


@pytest.mark.parametrize(
    ("function", "name"), [(jnp.linalg.inv, "lapack_sgetrf"), (jnp.fft.rfft, "stablehlo.fft")]
)
def test_what_cannot_be_compiled_is_named(function, name):
    with pytest.raises(abut.Error, match=name):
        abut.compile(jax.jit(function).lower(floats(4, 4)))


def test_the_tools(tmp_path, capfd):
    (path := tmp_path / "scans.mlir").write_text(jax.jit(scans).lower(X).as_text())
    for flags, is_kept in ([], True), (["--abut-to-buffers"], False):
        assert opt.main([str(path), *flags]) == 0
        assert ("stablehlo.while" in capfd.readouterr().out) == is_kept
    np.savez(arrays := tmp_path / "x.npz", X)
    np.savez(expected := tmp_path / "y.npz", *jax.tree.leaves(scans(X)))
    assert run.main([str(path), "--inputs", str(arrays), "--expect", str(expected)]) == 0
    assert compile_tool.main([str(path), "-o", str(tmp_path / "scans.o")]) == 0
