"""`outputs=`: only the wanted results, and only their wanted parts, against numpy's indexing."""

import random

import abut
import numpy as np
import onnx
import pytest
from abut.tools import run as abut_run
from calling import numbers
from numpy.testing import assert_allclose, assert_array_equal
from onnx_graphs import Graph, agree

# The head of a decoder: attention, a residual, a norm, and a matmul between reshapes.
HEAD = """g (float[b,s,8] x, float[b,p,8] past, int64[1] at) =>
    (float[b,s,64] logits, float[b,t,8] present, float[1,s,8] picked)
    <int64[2] flat = {-1, 8}, int64[1] last = {-1}, int64[1] width = {64}, float one = {1}> {
  present = Concat<axis=1>(past, x)
  keys = Transpose<perm=[0, 2, 1]>(present)
  scores = MatMul(x, keys)
  shares = Softmax(scores)
  mixed = MatMul(shares, present)
  left, right = Split<axis=2, num_outputs=2>(mixed)
  turned = Concat<axis=2>(right, left)
  sum = Add(x, turned)
  squares = Mul(sum, sum)
  mean = ReduceMean(squares, last)
  above = Add(mean, one)
  normed = Div(sum, above)
  rows = Reshape(normed, flat)
  wide = MatMul(rows, w)
  leading = Shape<end=2>(x)
  shape = Concat<axis=0>(leading, width)
  logits = Reshape(wide, shape)
  picked = Gather(x, at) }"""
WEIGHTS = numbers(8, 64, seed=5)
# Each result is x plus a pattern of its own indices, made in one arm of a branch.
COUNTED = """
#same = affine_map<(i, j, k) -> (i, j, k)>
!t = tensor<?x?x5xf32>
func.func @main(%x: !t, %flag: i1) -> ({types}) {{
  {body}
  return {names} : {types}
}}"""
ARM = """%r{n} = scf.if %flag -> !t {{
    %y = linalg.generic {{indexing_maps = [#same, #same],
      iterator_types = ["parallel", "parallel", "parallel"]}} ins(%x : !t) outs(%x : !t) {{
    ^bb0(%in: f32, %old: f32):
      %j = linalg.index 1 : index
      %k = linalg.index 2 : index
      %product = arith.muli %j, %k : index
      %integer = arith.index_cast %product : index to i32
      %number = arith.sitofp %integer : i32 to f32
      %sum = arith.addf %in, %number : f32
      linalg.yield %sum : f32
    }} -> !t
    scf.yield %y : !t
  }} else {{ scf.yield %x : !t }}"""
INDICES = [
    np.s_[:, -1:],
    np.s_[1:, 2:-1, 1:4],
    np.s_[..., ::2],
    np.s_[:, -5::3, -1],
    np.s_[:-1, :3, 7:],
    np.s_[0, -2:5],
    np.s_[-1, ..., 2],
    np.s_[...],
]


@pytest.fixture
def head(tmp_path):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 18]> {HEAD}')
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "w"))
    onnx.save(model, path := tmp_path / "head.onnx")
    return path


def logits_of(x, present):
    scores = np.exp(x @ present.mT)
    total = x + np.roll(scores / scores.sum(-1, keepdims=True) @ present, 4, -1)
    return total / ((total * total).mean(-1, keepdims=True) + 1) @ WEIGHTS


def test_only_the_last_row_of_a_head_is_computed(head):
    program = abut.compile(head, state={"past": "present"}, outputs={"logits": np.s_[:, -1:]})
    assert program.outputs == (("logits", np.float32, ("b", None, 64)),)
    stream, x, outside = program.stream(), numbers(2, 300, 8) / 16, np.array([99])
    work = sum(kernel.operations for kernel in stream.profile(x, outside).kernels)
    assert work < 100 * x.size, "the attention of every row takes more than 1,000 for each element"
    assert_allclose(stream(x[:, 1:], outside), logits_of(x[:, -1:], x[:, 1:]), 1e-4, 1e-5)
    assert_allclose(stream(x[:, :1], outside), logits_of(x[:, :1], x), 1e-4, 1e-5)
    assert_allclose(program(x[:, 1:], x[:, :1], outside), logits_of(x[:, -1:], x), 1e-4, 1e-5)


def test_indices_mean_what_they_do_in_numpy():
    count = len(INDICES)
    text = COUNTED.format(
        types=", ".join(["!t"] * count),
        names=", ".join(f"%r{n}" for n in range(count)),
        body="\n".join(ARM.format(n=n) for n in range(count)),
    )
    order = list(reversed(range(count)))
    program = abut.compile(text, outputs={n: INDICES[n] for n in order})
    assert [port.name for port in program.outputs] == [f"out{n}" for n in order]
    for shape in ((1, 0, 5), (2, 1, 5), (3, 4, 5), (1, 9, 5)):
        x = numbers(*shape)
        for flag, whole in ((False, x), (True, x + np.outer(range(shape[1]), range(5)))):
            for n, found in zip(order, program(x, flag), strict=True):
                assert_array_equal(found, whole[INDICES[n]].astype("f"), strict=True)
    with pytest.raises(abut.Error, match=r"output 'out\d': index -?\d is out of bounds"):
        program(numbers(0, 2, 5), True)


def test_the_next_value_of_a_state_can_be_wanted_too(head, capsys):
    options = ["--state", "past=present", "--only", "present[0, -1]", "--only", "picked"]
    assert abut_run.main([str(head), *options, "--steps", "2"]) == 0
    shapes = [line.split(" [")[0] for line in capsys.readouterr().out.splitlines()]
    assert shapes == ["out0: float32 (8,)", "out1: float32 (1, 4, 8)"]


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ("out0", "must list outputs or map them to indices"),
        (["y"], "outputs: there is no output 'y'; the outputs are 'out0'"),
        ({0: [1]}, "only integers, slices and"),
        ({0: np.s_[::-1]}, "positive step"),
        ({0: np.s_[0, 0]}, r"output 'out0': the index \[0, 0\] does not fit a tensor of rank 1"),
        ({0: 3}, "index 3 is out of bounds in dimension 0"),
    ],
)
def test_bad_outputs(outputs, message):
    text = "func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> { return %x : tensor<3xf32> }"
    with pytest.raises(abut.Error, match=message):
        abut.compile(text, outputs=outputs)


@pytest.mark.parametrize("seed", range(4))
def test_random_cuts_of_random_graphs(seed):
    model, feeds, outputs = Graph(seed, (), False).finish()
    rng, cuts = random.Random(seed), {}
    for each in rng.sample(outputs, min(len(outputs), rng.randint(1, 2))):
        items = [np.s_[:], np.s_[:], np.s_[-1:], np.s_[1:], np.s_[:2], np.s_[1::2], np.s_[-3:-1]]
        axes = range(each.rank)
        cuts[each.name] = tuple(rng.choice(items + [0, -1] * (each.least(d) > 0)) for d in axes)
    program = abut.compile(model, outputs=cuts, cache=False)
    named = {each.name: each for each in outputs}
    for i, feed in enumerate(feeds):
        found = program(feed)
        for name, part in zip(cuts, found if len(cuts) > 1 else [found], strict=True):
            assert agree(part, np.asarray(named[name].arrays[i][cuts[name]]), named[name].coarse)
