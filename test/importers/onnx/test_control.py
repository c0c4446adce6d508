"""Branches, loops, sequences and functions."""

import re

import abut
import numpy as np
import pytest
from onnx_models import assert_close, floats, op_counts, save

YES, NO = np.array(True), np.array(False)


def test_branches_of_different_sizes_place_their_concats(tmp_path):
    text = """g (float[64] x, bool c) => (y) {
        y = If (c) <then_branch = t () => (u) { a = Neg (x)  b = Abs (x)
            u = Concat <axis = 0> (a, b) },
                    else_branch = e () => (v) { v = Relu (x) }> }"""
    program, x = abut.compile(save(tmp_path, text)), floats(64)
    assert_close(program(x, YES), np.concatenate([-x, abs(x)]))
    assert_close(program(x, NO), np.maximum(x, 0))
    assert program.explain().aliased_bytes >= 2 * x.nbytes


SQUEEZE = """g (float[2,{}] x) => (y) <int64[1] one = {{1}}> {{
    size = Shape <start = 1> (x)  is_one = Equal (size, one)
    y = If (is_one) <then_branch = t () => (u) {{ u = Squeeze (x, one) }},
                     else_branch = e () => (v) {{ v = Identity (x) }}> }}"""


def test_a_branch_that_shapes_decide(tmp_path):
    path = save(tmp_path, SQUEEZE.format(3))
    assert "scf.if" not in op_counts(path)
    assert_close(abut.compile(path)(x := floats(2, 3)), x)


def test_branches_of_different_ranks(tmp_path):
    program = abut.compile(save(tmp_path, SQUEEZE.format("N")))
    assert_close(program(x := floats(2, 1)), x[:, 0])
    with pytest.raises(abut.Error, match="rank 1 or 2, but ranks must be static"):
        program(floats(2, 3))


def test_a_branch_that_cannot_run_fails_only_when_taken(tmp_path):
    text = """g (float[2,3] x, bool c) => (y) {
        y = If (c) <then_branch = t () => (u) { u = MatMul (x, x) },
                    else_branch = e () => (v) { v = Neg (x) }> }"""
    program = abut.compile(save(tmp_path, text))
    assert_close(program(x := floats(2, 3), NO), -x)
    with pytest.raises(abut.Error, match="MatMul 'u' multiplies 3 columns by 2 rows"):
        program(x, YES)


def test_what_a_branch_checks_holds_only_there(tmp_path):
    text = """g (float[A,2] a, float[B,2] b, bool c) => (y, z) {
        y = If (c) <then_branch = t () => (u) { u = Concat <axis = 1> (a, b) },
                    else_branch = e () => (v) { v = Identity (b) }>
        z = Add (a, b) }"""
    a, b = floats(1, 2), floats(3, 2)
    assert_close(abut.compile(save(tmp_path, text))(a, b, NO), b, a + b)


def test_a_loop_that_grows_and_stops_by_its_data(tmp_path):
    text = """g (float[1] x, bool go) => (all, sizes) <float limit = {20}> {
        all, sizes = Loop ( , go, x) <body = b (int64 i, bool c, float[?] s) => (again, t, size) {
            top = ReduceMax (s)  twice = Add (top, top)  t = Concat <axis = 0> (s, twice)
            again = Less (twice, limit)  size = Shape (t) }> }"""
    program, x = abut.compile(save(tmp_path, text)), np.float32([3])
    assert_close(program(x, YES), np.float32([3, 6, 12, 24]), np.int64([[2], [3], [4]]))
    assert_close(program(x, NO), x, np.zeros((0, 1), np.int64))


def test_a_counted_loop_inserts_its_rows(tmp_path):
    text = """g (int64 n, float[N,M] x) => (rows) {
        rows = Loop (n, ) <body = b (int64 i, bool c) => (c, row) { r = Gather (x, i)
            row = Neg (r) }> }"""
    path = save(tmp_path, text)
    counts = op_counts(path)
    assert (counts["scf.for"], counts["tensor.insert_slice"], counts["abut.concat"]) == (1, 1, 0)
    program, x = abut.compile(path), floats(4, 3)
    for trips in (3, 0, -1):
        assert_close(program(np.array(trips), x), -x[: max(trips, 0)])
    with pytest.raises(abut.Error, match="index 4, which is out of bounds for size 4"):
        program(np.array(5), x)


def test_rows_whose_size_only_the_body_knows(tmp_path):
    text = """g (int64 n, bool[N,4] x) => (rows) {
        rows = Loop (n, ) <body = b (int64 i, bool c) => (c, row) { r = Gather (x, i)
            row = NonZero (r) }> }"""
    program, x = (
        abut.compile(save(tmp_path, text)),
        np.bool_([[1, 0, 1, 0], [0, 0, 1, 1], [1, 0, 0, 0]]),
    )
    assert_close(program(np.array(2), x), np.int64([[[0, 2]], [[2, 3]]]))
    with pytest.raises(abut.Error, match="rows of size 2 and 1"):
        program(np.array(3), x)


def test_nested_loops_see_the_values_around_them(tmp_path):
    text = """g (int64 n, float[2] x) => (y) {
        y = Loop (n, , x) <body = outer (int64 i, bool c, float[2] s) => (c, t) {
            t = Loop (i, , s) <body = inner (int64 j, bool d, float[2] u) => (d, v) {
                v = Add (u, x) }> }> }"""
    assert_close(abut.compile(save(tmp_path, text))(np.array(4), x := floats(2)), 7 * x)


def test_a_loop_appends_to_a_sequence(tmp_path):
    text = """g (int64 n, float[2,N] x) => (y, count, last)
        <int64[1] one = {1}, int64[1] zero = {0}, int64 end = {-1}> {
        none = SequenceEmpty ()
        parts = Loop (n, , none) <body = b (int64 i, bool c, seq(float) s) => (c, t) {
            size = Add (i, one)  part = Slice (x, zero, size, one)  t = SequenceInsert (s, part) }>
        y = ConcatFromSequence <axis = 1> (parts)
        count = SequenceLength (parts)
        last = SequenceAt (parts, end) }"""
    program, x = abut.compile(save(tmp_path, text)), floats(2, 5)
    assert_close(
        program(np.array(3), x), np.hstack([x[:, :1], x[:, :2], x[:, :3]]), np.int64(3), x[:, :3]
    )
    with pytest.raises(abut.Error, match="empty sequence"):
        program(np.array(0), x)


@pytest.mark.parametrize("rows", [3, "N"])
def test_a_map_over_a_sequence(tmp_path, rows):
    text = f"""g (float[{rows},2] x, float[2] w) => (y) {{
        rows = SplitToSequence <keepdims = 0> (x)
        mapped = SequenceMap (rows, w) <body = b (float[2] a, float[2] k) => (float[2] p) {{
            p = Mul (a, k) }}>
        y = ConcatFromSequence <axis = 1, new_axis = 1> (mapped) }}"""
    x, w = floats(3, 2), floats(2)
    assert_close(abut.compile(save(tmp_path, text))(x, w), (x * w).T)


def test_a_branch_gives_a_sequence(tmp_path):
    text = """g (float[2] x, bool c) => (y) {
        s = If (c) <then_branch = t () => (u) { n = Neg (x)  u = SequenceConstruct (x, n) },
                    else_branch = e () => (v) { v = SequenceEmpty () }>
        longer = SequenceInsert (s, x)
        y = ConcatFromSequence <axis = 0> (longer) }"""
    program, x = abut.compile(save(tmp_path, text)), floats(2)
    assert_close(program(x, YES), np.concatenate([x, -x, x]))
    assert_close(program(x, NO), x)


def test_each_trip_draws_anew(tmp_path):
    text = """g () => (rows) <int64 n = {3}> {
        rows = Loop (n, ) <body = b (int64 i, bool c) => (c, row) {
            first = RandomUniform <shape = [4]> ()  second = RandomUniform <shape = [4]> ()
            row = Concat <axis = 0> (first, second) }> }"""
    assert len(set(abut.compile(save(tmp_path, text))().ravel())) == 24


def test_draws_follow_their_distributions(tmp_path):
    text = """g (float[4000] p, float[1,3] logits) => (heads, picks, dropped)
        <float ratio = {0.25}, bool on = {1}> {
        heads = Bernoulli (p)
        picks = Multinomial <sample_size = 4000> (logits)
        dropped = Dropout (p, ratio, on) }"""
    chances = np.float32([[0.1, 0.3, 0.6]])
    heads, picks, dropped = abut.compile(save(tmp_path, text))(
        np.full(4000, 0.3, np.float32), np.log(chances)
    )
    assert heads.mean() == pytest.approx(0.3, abs=0.03)
    assert np.bincount(picks[0]) / 4000 == pytest.approx(chances[0], abs=0.03)
    assert np.unique(dropped) == pytest.approx([0, 0.4])
    assert dropped.mean() == pytest.approx(0.3, abs=0.02)


def test_functions_take_attributes_and_call_each_other(tmp_path):
    text = """g (float[4] x) => (y, z) { y = my.Twice <slope = 0.5> (x)  z = my.Twice (x) }
        <domain: "my", opset_import: ["" : 18, "my" : 1]>
        Twice <slope: float = 0.25> (a) => (c) { b = my.Once <k: float = @slope> (a)
            c = Concat <axis = 0> (b, a) }
        <domain: "my", opset_import: ["" : 18]>
        Once <k> (a, unused) => (b) { b = LeakyRelu <alpha: float = @k> (a) }"""
    x = floats(4)
    expected = [np.concatenate([np.where(x < 0, x * slope, x), x]) for slope in (0.5, 0.25)]
    assert_close(abut.compile(save(tmp_path, text))(x), *expected)


def test_an_empty_constant_keeps_a_state_that_does_not_grow(tmp_path):
    """As in a merged decoder. For the state that grows, the same constant means what it says."""
    text = """g (float[B,S] x, float[B,S] kept, float[B,N] grown, bool later)
        => (y, kept2, grown2) {
        y, kept2, grown2 = If (later) <
            then_branch = a () => (y1, k1, g1) { y1 = Add (x, kept)
                k1 = Constant <value = float[0,1] {}> ()
                g1 = Constant <value = float[2,0] {}> () },
            else_branch = b () => (y2, k2, g2) {
                y2 = Identity (x)  k2 = Neg (x)  g2 = Concat <axis = 1> (grown, x) }> }"""
    program = abut.compile(save(tmp_path, text), state={"kept": "kept2", "grown": "grown2"})
    stream, first = program.stream(), floats(2, 3)
    stream(first, np.array(False))
    for x in floats(2, 2, 3):
        assert_close(stream(x, np.array(True)), x - first)
    assert stream.state["grown"].shape == (2, 0)


def test_a_recursive_function_is_refused(tmp_path):
    text = """g (float[4] x) => (y) { y = my.Again (x) }
        <domain: "my", opset_import: ["my" : 1]> Again (a) => (b) { b = my.Again (a) }"""
    with pytest.raises(abut.Error, match=r"onnx:1:1: .*Again 'y' calls itself"):
        abut.compile(save(tmp_path, text))


def test_functions_count_before_they_expand(tmp_path):
    """Were they expanded first, the Reshape at the bottom would be the error."""
    head = '<domain: "my", opset_import: ["" : 18, "my" : 1]>'
    text = f"g (float[2] x) => (y) {{ y = my.f24 (x) }} {head} f0 (a) => (b) {{ b = Reshape (a) }}"
    for i in range(24):
        text += f"{head} f{i + 1} (a) => (b) {{ t = my.f{i} (a)  b = my.f{i} (t) }}"
    with pytest.raises(abut.Error, match="f24 'y' makes the model exceed the limit"):
        abut.compile(save(tmp_path, text))


def test_nodes_may_be_out_of_order(tmp_path):
    text = """g (float[4] x, bool c) => (y) {
        y = If (c) <then_branch = a () => (p) { p = Add (q, late)  q = my.Backward (x) },
                    else_branch = b () => (r) { r = Identity (late) }>
        late = Abs (x) }
        <domain: "my", opset_import: ["" : 18]>
        Backward (a) => (b) { b = Neg (t)  t = Relu (a) }"""
    program, x = abut.compile(save(tmp_path, text)), floats(4)
    assert_close(program(x, np.array(True)), abs(x) - x.clip(0))
    cycle = "g (float[4] x) => (y) { y = Add (x, z)  z = Neg (y) }"
    with pytest.raises(abut.Error, match="Add 'y' uses 'z'"):
        abut.compile(save(tmp_path, cycle))


def test_a_long_chain_of_scalars(tmp_path):
    steps = " ".join(f"v{i + 1} = Sin (v{i})" for i in range(400))
    path = save(
        tmp_path, f"g (float[N] x) => (v400) {{ n = Size (x)  v0 = Cast <to = 1> (n) {steps} }}"
    )
    assert op_counts(path)["math.sin"] == 400


@pytest.mark.parametrize(
    "nodes",
    [
        "y, i = TopK (x, k)",
        "y = NonZero (x)",
        "y = CumSum (x, axis)",
        "y = Unique (x)",
        "y = ScatterElements (x, at, x)",
        'where = Unsqueeze (at, k1)  y = ScatterND <reduction = "add"> (x, where, x)',
    ],
)
def test_loops_of_rules_copy_nothing_in_each_trip(tmp_path, nodes):
    text = f"""g (float[N] x, int64[N] at, int64[1] k) => (y)
        <int64 axis = {{0}}, int64[1] k1 = {{1}}> {{ {nodes} }}"""
    lowered = abut.lower(save(tmp_path, text)).text
    assert "scf.for" in lowered
    assert not re.search(r"^ {6,}\S*.*(memref.alloc|\.copy)", lowered, re.MULTILINE)
