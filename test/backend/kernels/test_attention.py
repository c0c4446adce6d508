"""Attention runs in blocks of rows, and leaves out the keys that are hidden from a whole block."""

from dataclasses import replace
from functools import cache

import abut
import numpy as np
import onnx
import pytest
from abut.backend.kernels.target import Target
from calling import compile_for
from guard_pages import guarded, guarded_workspaces

SMALL_BLOCKS = replace(Target.host(), tile_rows=12, block_bytes=8192)
RANGES = """length = Shape<start=2, end=3>(q)  rows = Squeeze(length)  i = Range(zero, rows, one)
  total = Shape<start=2, end=3>(k)  columns = Squeeze(total)  j = Range(zero, columns, one)
  down = Unsqueeze(i, last)  back = Sub(down, j)  seen = GreaterOrEqual(back, zero)"""
MASKINGS = {
    "none": "scores = Identity(dots)",
    "causal": f"{RANGES}  scores = Where(seen, dots, lowest)",
    "window": f"""{RANGES}  near = Less(back, window)  both = And(seen, near)
      bias = Where(both, nothing, lowest)  scores = Add(dots, bias)""",
    "given": "scores = Add(dots, mask)",
}


@cache
def attention(masking, length="S", keys="T", outputs=""):
    graph = f"""<ir_version: 10, opset_import: ["" : 21]>
    g (float[2,3,{length},16] q, float[2,3,{keys},16] k, float[2,3,{keys},8] v,
       float[{length},{keys}] mask) => (float[2,3,{length},8] y{outputs})
      <int64 zero = {{0}}, int64 one = {{1}}, int64 window = {{40}}, int64[1] last = {{1}},
       float nothing = {{0}}> {{
      lowest = Log(nothing)  turned = Transpose<perm=[0,1,3,2]>(k)  dots = MatMul(q, turned)
      {MASKINGS[masking]}  p = Softmax(scores)  y = MatMul(p, v) }}"""
    return compile_for(onnx.parser.parse_model(graph), SMALL_BLOCKS)


def arguments(masking, length, keys):
    """The mask is the one that the program applies. A given one hides some rows altogether."""
    random = np.random.default_rng(0)
    shapes = (length, 16), (keys, 16), (keys, 8)
    back = np.arange(length)[:, None] - np.arange(keys)
    seen = {
        "none": np.ones(back.shape, bool),
        "causal": back >= 0,
        "window": (back >= 0) & (back < 40),
        "given": (abs(back + 30) < 9) & (np.arange(length)[:, None] // 50 != 2),
    }
    mask = np.where(seen[masking], 0, -np.inf).astype(np.float32)
    return [*(random.standard_normal((2, 3, *shape), np.float32) for shape in shapes), mask]


def expected(masking, q, k, v, mask):
    with np.errstate(all="ignore"):
        dots = np.einsum("bhid,bhjd->bhij", q, k, dtype=float)
        scores = np.where(mask == 0, dots, -np.inf) if masking == "causal" else dots + mask
        p = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
        p /= p.sum(-1, keepdims=True)
        return np.einsum("bhij,bhjd->bhid", p, v), p


def check(program, masking, inputs):
    with guarded_workspaces():
        got = program(*map(guarded, inputs))
    np.testing.assert_allclose(got, expected(masking, *inputs)[0], atol=2e-5)


def operations(program, inputs):
    return sum(kernel.operations for kernel in program.profile(*inputs).kernels)


@pytest.mark.parametrize("masking", MASKINGS)
def test_blocks_give_the_whole(masking):
    for sizes in [(1, 1), (1, 300), (0, 5), (7, 20), (30, 50), (25, 193), (257, 257), (290, 130)]:
        check(attention(masking), masking, arguments(masking, *sizes))


@pytest.mark.parametrize("masking", ["causal", "window"])
@pytest.mark.parametrize("operand", [1, 2])
def test_hidden_infinity_gives_what_the_formula_gives(masking, operand):
    inputs = arguments(masking, 200, 200)
    inputs[operand][1, 1, 190, 3] = np.inf
    check(attention(masking), masking, inputs)


@pytest.mark.parametrize(("masking", "share"), [("causal", 0.7), ("window", 0.35), ("given", 0.35)])
def test_hidden_keys_cost_nothing(masking, share):
    whole = operations(attention("none"), arguments("none", 600, 600))
    assert operations(attention(masking), arguments(masking, 600, 600)) < share * whole


def test_memory_does_not_hold_a_matrix_of_scores_or_a_mask():
    program = attention("window", 500, 500)
    check(program, "window", arguments("window", 500, 500))
    assert program.explain().arena_bytes < 500 * 500


def test_scores_broadcast_to_the_size_of_a_mask():
    q, k, v, mask = arguments("given", 100, 90)
    check(attention("given"), "given", [q[:, :, :1], k, v, mask])
    check(attention("given"), "given", [q, k, v, mask[:1]])


def test_probabilities_that_are_returned_stay_whole():
    inputs = arguments("causal", 150, 150)
    results = attention("causal", outputs=", float[2,3,S,T] p")(*inputs)
    for got, wanted in zip(results, expected("causal", *inputs), strict=True):
        np.testing.assert_allclose(got, wanted, atol=2e-5)


def test_keys_are_read_where_they_lie_though_their_batch_may_broadcast():
    graph = """<ir_version: 10, opset_import: ["" : 21]>
    g (float[A,3,1,64] q, float[B,3,T,64] k) => (float[C,3,1,T] y) <float half = {0.5}> {
      turned = Transpose<perm=[0,1,3,2]>(k)  scaled = Mul(turned, half)  y = MatMul(q, scaled) }"""
    program = compile_for(onnx.parser.parse_model(graph), Target.host())
    q, k = (np.tile(each, 4) for each in arguments("none", 1, 70)[:2])
    for each in [(q, k), (q[:1], k), (q, k[:1])]:
        wanted = each[0] @ each[1].swapaxes(2, 3) / 2
        np.testing.assert_allclose(program(*map(guarded, each)), wanted, atol=2e-5)
    assert [kernel.kind for kernel in program.profile(q, k).kernels if kernel.bytes] == ["thin"]
    with pytest.raises(abut.Error, match="broadcast"):
        program(q, guarded(np.concatenate([k, k])))
