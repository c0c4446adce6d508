"""Each way to spell a cache moves only what is new, from each framework."""

from dataclasses import dataclass

import abut
import ml_dtypes
import numpy as np
import pytest
import state_spellings
from calling import needs_cc, numbers
from frameworks import Jax, Numpy, Onnx, Torch, along
from onnx_models import parse
from state_programs import assert_same

LAYERS, LENGTH, WIDTH = 3, 1024, 16
ROW = 4 * WIDTH
FRAMEWORKS = [Onnx, *(pytest.param(each, marks=pytest.mark.peers) for each in (Torch, Jax))]


@dataclass
class Form:
    step: object
    shape: tuple
    """None stands for the length, along which the state grows if `grows` is set."""
    moved: int
    """The bytes that a step moves."""
    grows: bool = False
    new: tuple = (1, WIDTH)
    reorders: bool = False


FORMS = {}


def form(*arguments, **options):
    return lambda step: FORMS.setdefault(step.__name__, Form(step, *arguments, **options))


@form((LAYERS, None, WIDTH), LAYERS * ROW)
def stacked_windows(xp, cache, x, at, order):
    kept = []
    for i in range(LAYERS):
        keys = xp.concatenate([cache[i], x], 0)
        kept.append(keys[1:])
        x = x + keys[-4:-3]
    return xp.stack(kept, 0), x


@form((LAYERS, None, 2 * WIDTH), 2 * LAYERS * ROW, grows=True)
def keys_beside_values(xp, cache, x, at, order):
    kept = []
    for i in range(LAYERS):
        keys = xp.concatenate([cache[i][:, :WIDTH], x], 0)
        values = xp.concatenate([cache[i][:, WIDTH:], -x], 0)
        kept.append(xp.concatenate([keys, values], 1))
        x = x + keys[:1] + values[1:2]
    return xp.stack(kept, 0), x


@form((LAYERS, None, WIDTH), LAYERS * ROW, grows=True)
def layers_that_grow_as_a_whole(xp, cache, x, at, order):
    added = []
    for i in range(LAYERS):
        added.append(x)
        x = x + xp.concatenate([cache[i], x], 0)[:1]
    return xp.concatenate([cache, xp.stack(added, 0)], 1), x


@form((LAYERS, None, WIDTH), LAYERS * ROW)
def layers_written_back(xp, cache, x, at, order):
    for i in range(LAYERS):
        keys = xp.put(cache[i], x, at, 0, 1)
        cache, x = xp.assign(cache, (i,), keys), x + keys[:1]
    return cache, x


@form((LAYERS, None, WIDTH), LAYERS * ROW)
def scan_over_layers(xp, cache, x, at, order):
    def layer(x, keys):
        keys = xp.put(keys, x, at, 0, 1)
        return x + keys[:1], keys

    return xp.scan(layer, x, cache, LAYERS)[::-1]


@form((None, WIDTH), ROW // 2, grows=True)
def casts_around_a_cache(xp, cache, x, at, order):
    keys = xp.concatenate([xp.cast(cache, "float16"), xp.cast(x, "float16")], 0)
    return xp.cast(keys, "float32"), xp.cast(keys[:2], "float32")


@form((None, WIDTH), ROW)
def update_by_a_mask(xp, cache, x, at, order):
    cache = xp.where((xp.arange(LENGTH) == at).reshape([-1, 1]), x, cache)
    return cache, cache[:4].sum(0)


@form((None, WIDTH), 2 * ROW)
def roll_and_assign(xp, cache, x, at, order):
    cache = xp.assign(xp.roll(cache, -1, 0), np.index_exp[-1:], x)
    return cache, cache[-4:].sum(0)


@form((None, WIDTH), ROW)
def window_that_keeps_its_first_rows(xp, cache, x, at, order):
    cache = xp.concatenate([cache[:4], cache[5:], x], 0)
    return cache, cache[:4].sum(0) + cache[-2]


@form((None, WIDTH), ROW)
def ring_that_gives_its_old_row(xp, cache, x, at, order):
    return xp.put(cache, x, at, 0, 1), -xp.take(cache, at, 0)


@form((2, None, WIDTH), 2 * ROW, grows=True, new=(2, 1, WIDTH), reorders=True)
def gathered_by_beam(xp, cache, x, at, order):
    cache = xp.concatenate([xp.take(cache, order), x], 1)
    return cache, cache[:, :3].sum(1)


def compiled(form, framework=Onnx):
    """The program, a first state, and the other inputs of some steps."""
    cache = numbers(*(n or LENGTH for n in form.shape))
    index, orders = np.int32 if framework is Jax else np.int64, [[0, 1], [1, 0], [1, 1], [0, 1]]
    steps = [[numbers(*form.new, seed=i), index([i]), index(orders[i])] for i in range(4)]
    dynamic = {0: [form.shape.index(None)]} if form.grows else {}
    model = framework().model(form.step, [cache, *steps[0]], dynamic)
    return abut.compile(model, state={0: 0}, threads=1, cache=False), cache, steps


def take_steps(stream, form, cache, steps):
    for inputs in steps:
        cache, y = form.step(Numpy(), cache, *inputs)
        assert_same([stream(*inputs), stream.state[0]], [y, cache])
    return cache


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("name", FORMS)
def test_a_step_moves_only_what_is_new(name, framework):
    program, cache, steps = compiled(form := FORMS[name], framework)
    take_steps(stream := program.stream({0: cache}), form, cache, steps)
    explanation = program.explain([each.shape for each in (cache, *steps[0])])
    # A beam that changes is written too, and this step keeps their order.
    moved = form.moved + form.reorders * LENGTH * ROW
    assert list(explanation.moved_bytes.values()) == [moved], str(explanation)
    assert sum(kernel.bytes for kernel in stream.profile(*steps[0]).kernels) < LENGTH * ROW / 8


@needs_cc
@pytest.mark.parametrize("name", ["keys_beside_values", "casts_around_a_cache"])
def test_a_saved_program_shows_the_declared_state(name, tmp_path):
    program, cache, steps = compiled(form := FORMS[name])
    program.save(path := tmp_path / "step.so")
    stream = abut.load(path).stream({0: cache})
    cache = take_steps(stream, form, cache, steps)
    fork = stream.fork()
    stream.truncate(5)
    stream.select([2, 0, 0])
    take_steps(stream, form, cache[along(form.shape.index(None), np.s_[:5])][[2, 0, 0]], steps)
    take_steps(fork, form, cache, steps)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_narrow_state_is_rounded_as_its_cast_would(dtype):
    def step(xp, cache, x):
        return [xp.cast(xp.concatenate([xp.cast(cache, dtype), xp.cast(x, dtype)], 0), "float32")]

    high = np.arange(2**19, dtype=np.uint32) << 13
    cache = (high[:, None] | np.uint32([0, 0xFFF, 0x1000, 0x1001])).view(np.float32)
    model = Onnx().model(step, [cache[:2], cache[:1]], {0: [0]})
    stream = abut.compile(model, state={0: 0}, cache=False).stream({0: cache})
    with np.errstate(all="ignore"):
        assert_same([stream.state[0]], [cache.astype(dtype).astype(np.float32)])


def test_a_slice_whose_size_only_the_step_knows_is_taken_from_its_part():
    def step(xp, cache, x):
        return xp.stack([xp.concatenate([cache[0], x], 0)], 0), cache[:, :2]

    cache, x = numbers(1, 5, WIDTH), numbers(1, WIDTH)
    program = abut.compile(Onnx().model(step, [cache, x], {0: [1]}), state={0: 0}, cache=False)
    assert "stored as" in str(program.explain())
    assert_same([program.stream({0: cache})(x)], [cache[:, :2]])


MERGED = """g (float[b,s,16] encoded, float[b,1,16] x, float[b,t,16] own, float[c,u,16] cross,
               bool[1] later) => (float[b,1,n] y, float[b,k,16] own2, float[b,s,16] cross2) {
  y, own2, cross2 = If(later) <
    then_branch = a () => (float[b,1,n] y1, float[b,k,16] o1, float[0,1,16] c1) {
      o1 = Concat<axis=1>(own, x)
      turned = Transpose<perm=[0,2,1]>(cross)
      y1 = MatMul(x, turned)
      c1 = Constant<value=float[0,1,16] {}>() },
    else_branch = b () => (float[b,1,n] y2, float[b,k,16] o2, float[b,s,16] c2) {
      o2 = Neg(x)
      c2 = Neg(encoded)
      y2 = Identity(x) }> }"""


@needs_cc
def test_a_merged_decoder_only_reads_its_cross_attention_cache(tmp_path):
    program = abut.compile(parse(MERGED), state={"own": "own2", "cross": "cross2"}, cache=False)
    program.save(path := tmp_path / "merged.so")
    encoded, x = numbers(2, LENGTH, WIDTH), numbers(2, 1, WIDTH)
    for stream in (abut.load(path).stream(), program.stream()):
        stream(encoded, x, np.array([False]))
        for _ in range(2):
            assert_same([stream(encoded, x, np.array([True]))], [x @ -encoded.swapaxes(1, 2)])
        stream.truncate(2)
        assert_same(stream.state.values(), [np.concatenate([-x, x], 1), -encoded])
    kernels = stream.profile(encoded, x, np.array([True])).kernels
    assert sum(kernel.bytes for kernel in kernels) < 1.5 * encoded.nbytes


@pytest.mark.parametrize("seed", [*range(5), 12, 5020])
def test_random_spellings(seed):
    state_spellings.check(seed)
