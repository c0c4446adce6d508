"""Shapes as values: what is decided while importing, and what is left to each run."""

import abut
import numpy as np
import pytest
from abut.dialect.analysis.extents import Extents
from abut.dialect.analysis.values import name_of
from onnx_models import assert_close, floats, imported, op_counts, save

HEADS = """g (float[B,S,12] x) => (float[B,S,3,4] y)
    <int64[1] zero = {0}, int64[1] two = {2}, int64[2] heads = {-1,4}> {
    shape = Shape (x)
    narrow = Cast <to = 6> (shape)
    outer = Slice (narrow, zero, two)
    wide = Cast <to = 7> (outer)
    target = Concat <axis = 0> (wide, heads)
    y = Reshape (x, target) }"""


def test_shape_arithmetic_leaves_no_tensors(tmp_path):
    path = save(tmp_path, HEADS)
    plain = {"builtin.module", "func.func", "func.return", "arith.constant", "tensor.dim"}
    fitting = {"abut.check", "arith.cmpi", "arith.extsi", "arith.index_cast", "arith.trunci"}
    assert op_counts(path).keys() - plain - fitting == {"tensor.expand_shape"}
    assert_close(abut.compile(path)(x := floats(2, 5, 12)), x.reshape(2, 5, 3, 4))


def test_casts_of_extents_wrap_and_round(tmp_path):
    """The input is empty, so its first extent can be large."""
    text = """g (float[N,0] x) => (quotient, back, is_negative, hashed)
        <int32[1] zero = {0}, int64[1] prime = {6364136223846793005}, int64[1] seven = {7}> {
        n = Shape <end = 1> (x)  narrow = Cast <to = 6> (n)  real = Cast <to = 1> (n)
        square = Mul (narrow, narrow)  quotient = Div (square, narrow)
        back = Cast <to = 7> (real)  is_negative = Less (square, zero)
        mixed = Mul (n, prime)  hashed = Mod (mixed, seven) }"""
    program = abut.compile(save(tmp_path, text))
    for n in np.int64([[5], [50_000], [2**24 + 1], [2**31 + 3]]):
        square = n.astype(np.int32) ** 2
        quotient = np.trunc(square / n.astype(np.int32))
        expected = quotient, n.astype(np.float32), square < 0, n * 6364136223846793005 % 7
        got = program(np.empty((n[0], 0), np.float32))
        assert [each.item() for each in got] == [each.item() for each in expected]


def test_a_size_that_was_rounded_is_refused(tmp_path):
    text = """g (float[N,0] x) => (y) {
        s = Shape (x)  real = Cast <to = 1> (s)  t = Cast <to = 7> (real)
        y = ConstantOfShape (t) }"""
    program = abut.compile(save(tmp_path, text))
    assert program(np.empty((2**24 + 2, 0), np.float32)).shape == (2**24 + 2, 0)
    with pytest.raises(abut.Error, match="in a type that cannot hold them"):
        program(np.empty((2**24 + 1, 0), np.float32))


def test_a_computed_zero_that_would_copy_an_extent_is_refused(tmp_path):
    text = """g (float[A,B] x, float[C,D] like) => (y) { s = Shape (like)  y = Reshape (x, s) }"""
    program = abut.compile(save(tmp_path, text))
    assert program(floats(0, 3), floats(0, 5)).shape == (0, 5)
    with pytest.raises(abut.Error, match="size of 0, which would copy the 3 of dimension 0"):
        program(floats(3, 0), floats(0, 0))


def test_names_and_fixed_extents(tmp_path):
    path = save(tmp_path, HEADS.replace("float[B,S,3,4] y", "float[?,T,9,9] y"))
    with (unit := imported(path)).active():
        text = unit.text()
    assert 'abut.dims = ["B", "S", ""], abut.name = "x"' in text
    assert 'tensor<?x?x3x4xf32> {abut.dims = ["B", "T", "", ""], abut.name = "y"' in text
    with (unit := imported(path, B=2)).active():
        assert 'tensor<2x?x3x4xf32> {abut.dims = ["", "T", "", ""]' in unit.text()
    with pytest.raises(abut.Error, match=r"names 'batch', but .* are 'B', 'S'"):
        imported(path, batch=2)


def test_one_name_for_extents_that_differ(tmp_path):
    text = """g (float[N] a, float[N] b) => (float[N] y, float[N] z) {
        y = Concat <axis = 0> (a, b)  z = Mul (a, b) }"""
    program = abut.compile(save(tmp_path, text))
    for a, b in [(floats(m), floats(n)) for m, n in [(3, 1), (1, 3), (3, 3), (0, 1)]]:
        assert_close(program(a, b), np.concatenate([a, b]), a * b)
    with pytest.raises(abut.Error, match=r"onnx:2:1: .*size 2 with 3 \[node Mul 'z'\]"):
        program(floats(2), floats(3))


def test_a_broadcast_is_decided_once(tmp_path):
    text = """g (float[A] a, float[B] b) => (y) {
        c = Add (a, b)  d = Mul (c, c)  e = Add (b, a)  f = Sub (d, e)  y = Div (f, a) }"""
    counts = op_counts(save(tmp_path, text))
    assert (counts["abut.check"], counts["tensor.extract"]) == (1, 5)


def test_a_checked_equality_holds_from_then_on(tmp_path):
    text = """g (float[A,2] a, float[B,2] b) => (y, z) {
        y = Concat <axis = 1> (a, b)  z = Add (a, b) }"""
    path = save(tmp_path, text)
    assert "tensor.extract" not in op_counts(path)
    with pytest.raises(abut.Error, match=r"concat C5.*Concat 'y'"):
        abut.compile(path)(floats(1, 2), floats(3, 2))


def test_a_later_reshape_settles_an_earlier_broadcast(tmp_path):
    """As in an attention whose mask has a batch size of its own."""
    text = """g (float[B,S,4] x, float[M,1,4] mask) => (y) <int64[2] rest = {-1,2}> {
        masked = Add (x, mask)
        batch = Shape <end = 1> (x)
        target = Concat <axis = 0> (batch, rest)
        y = Reshape (masked, target) }"""
    path = save(tmp_path, text)
    counts = op_counts(path)
    assert (counts["tensor.extract"], counts["arith.divui"]) == (1, 0)
    program = abut.compile(path)
    for x, mask in [(floats(2, 3, 4), floats(m, 1, 4)) for m in (1, 2)]:
        assert_close(program(x, mask), (x + mask).reshape(2, 6, 2))
    with pytest.raises(abut.Error, match="cannot broadcast size 1 with 2"):
        program(floats(1, 3, 4), floats(2, 1, 4))


def test_neighbours_have_one_size(tmp_path):
    text = """g (float[N] x) => (y)
        <int64[1] a = {0}, int64[1] b = {1}, int64[1] c = {-1}, int64[1] d = {2147483647}> {
        later = Slice (x, b, d)  earlier = Slice (x, a, c)  y = Sub (later, earlier) }"""
    path = save(tmp_path, text)
    assert "tensor.extract" not in op_counts(path)
    program = abut.compile(path)
    for x in map(floats, (5, 1, 0)):
        assert_close(program(x), x[1:] - x[:-1])


def test_a_sliding_window_has_plain_extents(tmp_path):
    text = """g (float[2,W] state, float[2,N] new) => (next)
        <int64[1] last = {9223372036854775807}, int64[1] axis = {1}> {
        both = Concat <axis = 1> (state, new)
        count = Shape <start = 1> (new)
        next = Slice (both, count, last, axis) }"""
    function = imported(save(tmp_path, text)).xdsl().body.block.first_op
    (state, new), (result,), extents = (
        function.args,
        function.body.block.last_op.operands,
        Extents(),
    )
    joined = result.owner.operands[0].owner
    assert (name_of(joined), list(joined.operands)) == ("abut.concat", [state, new])
    assert extents.box(result.owner).offsets[1] == extents.extent(new, 1)
    assert extents.shape(result) == extents.shape(state)


def test_resize_by_sizes_computed_in_floats_only_repeats(tmp_path):
    text = """g (float[1,2,H,W] x) => (y) <float[4] factors = {1,1,2,3}> {
        shape = Shape (x)  real = Cast <to = 1> (shape)  scaled = Mul (real, factors)
        whole = Floor (scaled)  sizes = Cast <to = 7> (whole)
        y = Resize (x, , , sizes) }"""
    path = save(tmp_path, text)
    counts = op_counts(path)
    assert (counts["linalg.generic"], counts["tensor.extract"]) == (1, 0)
    assert_close(abut.compile(path)(x := floats(1, 2, 3, 4)), x.repeat(2, 2).repeat(3, 3))


def test_small_constants_are_folded(tmp_path):
    text = """g () => (y) <float[2,2] a = {1,2,3,4}> {
        p = MatMul (a, a)  q = Transpose (p)  r = Sqrt (q)  y = ReduceSum <keepdims = 0> (r) }"""
    path = save(tmp_path, text)
    assert "linalg.generic" not in op_counts(path)
    assert_close(abut.compile(path)(), np.sqrt(np.float32([7, 10, 15, 22])).sum())


def test_extents_that_depend_on_data(tmp_path):
    text = """g (float[N] x) => (y) <float zero = {0}> {
        positive = Greater (x, zero)
        a = NonZero (positive)  b = Transpose (a)  picked = GatherND (x, b)
        c = NonZero (positive)  d = Transpose (c)  again = GatherND (x, d)
        y = Mul (picked, again) }"""
    path = save(tmp_path, text)
    assert "abut.check" not in op_counts(path)
    program = abut.compile(path)
    for x in (floats(9), -np.ones(3, np.float32)):
        assert_close(program(x), x[x > 0] ** 2)


def test_a_declared_rank_gives_the_length_of_a_shape(tmp_path):
    text = "g (float[6] x, int64[N] s) => (float[?,?] y) { y = Reshape (x, s) }"
    program = abut.compile(save(tmp_path, text))
    assert_close(program(x := floats(6), np.int64([-1, 2])), x.reshape(3, 2))
    with pytest.raises(abut.Error, match="got 3 sizes"):
        program(x, np.int64([1, 3, 2]))


def test_squeeze_without_axes(tmp_path):
    program = abut.compile(save(tmp_path, "g (float[N,1,3] x) => (y) { y = Squeeze (x) }"))
    assert_close(program(x := floats(2, 1, 3)), x[:, 0])
    with pytest.raises(abut.Error, match="gives rank 1, but was compiled for 2"):
        program(floats(1, 1, 3))
    program = abut.compile(save(tmp_path, "g (float[N,M] x) => (float[?] y) { y = Squeeze (x) }"))
    for x in (floats(1, 4), floats(3, 1)):
        assert_close(program(x), x.ravel())


def test_squeeze_without_axes_follows_later_ranks(tmp_path):
    """Two meet in a scalar, one would break a Concat, and a stale rank changes nothing."""
    text = """g (float[A,1] a, float[B,1] b, float[C,1,2] c, float[D,1,2] d)
        => (float sum, joined, float stale) <float[1] one = {1}> {
        p = Squeeze (a)  q = Squeeze (b)  r = Neg (p)  sum = Add (r, q)
        s = Squeeze (c)  joined = Concat <axis = 0> (s, one)
        t = Squeeze (d)  stale = Neg (t) }"""
    a, b, c, d = floats(1, 1), floats(1, 1), floats(1, 1, 2), floats(3, 1, 2)
    got = abut.compile(save(tmp_path, text))(a, b, c, d)
    assert_close(got, (b - a)[0, 0], np.append(c, np.float32(1)), -d[:, 0])


@pytest.mark.parametrize("index", [3, -4, 2**62])
@pytest.mark.parametrize(
    "node",
    [
        "Gather (x, i)",
        "GatherElements (x, i)",
        "ScatterElements (x, i, one)",
        "ScatterND (x, i, row)",
        "Gather (ones, i)",
    ],
)
def test_indices_are_checked(tmp_path, node, index):
    text = f"""g (float[3,2] x, int64[N,1] i) => (y)
        <float[1,1] one = {{1}}, float[1,2] row = {{1,2}}, float[3] ones = {{1,1,1}}> {{
        [picker] y = {node} }}"""
    with pytest.raises(abut.Error, match=r"out of bounds.*'picker'"):
        abut.compile(save(tmp_path, text))(floats(3, 2), np.int64([[index]]))


def test_the_explanation_names_nodes(tmp_path):
    text = "g (float[4] x) => (y) { a = Neg (x)  [join] y = Concat <axis = 0> (a, x) }"
    explanation = abut.compile(save(tmp_path, text)).explain()
    assert "model.onnx:2:1: abut.concat [node Concat 'join']" in str(explanation)
    assert '"node": "Concat \'join\'"' in explanation.json()


def test_dynamic_ones_reshape_to_a_scalar_and_back(tmp_path):
    text = """g (float[N,M] x, float s, int64[2] shape) => (a, b) <int64[0] none = {}> {
        a = Reshape (x, none)  b = Reshape (s, shape) }"""
    program, x = abut.compile(save(tmp_path, text)), floats(1, 1)
    assert_close(program(x, np.array(x[0, 0]), np.int64([1, -1])), x[0, 0], x)
