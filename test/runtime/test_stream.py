"""Streams, against numpy."""

import gc
import signal
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import abut
import numpy as np
import pytest
import state_programs
from abut.core.signature import Word
from calling import compiled, in_a_child, numbers
from numpy.testing import assert_array_equal

DECODER = """
!cache = tensor<?x?x4xf32>
func.func @main(
  %new: !cache {abut.name = "new"},
  %k: !cache {abut.name = "past.0.key"},
  %v: !cache {abut.name = "past.0.value"},
  %i: index {abut.name = "i"}
) -> (!cache {abut.name = "present.0.value"}, f32 {abut.name = "y"},
      !cache {abut.name = "present.0.key"}) {
  %c0 = arith.constant 0 : index
  %e = abut.empty_like %new : (!cache) -> !cache
  %square = linalg.mul ins(%new, %new : !cache, !cache) outs(%e : !cache) -> !cache
  %keys = abut.concat %k, %new axis = 1 : (!cache, !cache) -> !cache
  %values = abut.concat %v, %square axis = 1 : (!cache, !cache) -> !cache
  %y = tensor.extract %values[%c0, %i, %c0] : !cache
  return %values, %y, %keys : !cache, f32, !cache
}"""
PAIRS = {"past.*": "present.*"}


@pytest.fixture(scope="module")
def decoder():
    return abut.compile(DECODER, state=PAIRS)


def fed(stream, lengths, seed=0):
    news = [numbers(2, n, 4, seed=seed + i) for i, n in enumerate(lengths)]
    for new in news:
        stream(new, 0)
    return np.concatenate(news, 1)


def test_a_prompt_and_single_tokens_take_the_same_stream(decoder):
    stream = decoder.stream()
    keys = fed(stream, [7, *[1] * 40, 0, 3])
    assert stream({"i": 9, "new": keys[:, :0]}) == keys[0, 9, 0] ** 2
    assert list(stream.state) == ["past.0.key", "past.0.value"]
    assert_array_equal(stream.state["past.0.key"], keys, strict=True)
    assert_array_equal(stream.state[2], keys * keys, strict=True)


def test_forks_and_rewinds(decoder):
    stream = decoder.stream(decoder.stream().state)
    keys = fed(stream, [5])
    fork = decoder.stream(stream.state)
    rewound = decoder.stream({name: array[:, :2] for name, array in stream.state.items()})
    for seed, (each, start) in enumerate([(stream, keys), (fork, keys), (rewound, keys[:, :2])]):
        wanted = np.concatenate([start, fed(each, [1, 1], 10 * seed + 10)], 1)
        assert_array_equal(each.state["past.0.key"], wanted)


def test_arrays_are_the_users_own(decoder):
    first = numbers(2, 3, 4)
    stream = decoder.stream({"past.0.key": (given := first.copy()), "past.0.value": first})
    given[:], seen = 0, stream.state["past.0.key"]
    stream.state["past.0.key"][:] = 0
    fed(stream, [50])
    assert_array_equal(stream.state["past.0.key"][:, :3], first)
    with pytest.raises(TypeError):
        stream.state["past.0.key"] = first
    del stream
    gc.collect()
    assert_array_equal(seen, first)


def test_a_failed_first_step_leaves_the_batch_open(decoder):
    stream = decoder.stream()
    with pytest.raises(abut.Error, match="out of bounds"):
        stream(numbers(5, 1, 4), 1)
    assert stream.state["past.0.key"].shape == (0, 0, 4)
    keys = fed(stream, [2])
    with pytest.raises(abut.Error, match="has size 5 in dimension 0"):
        stream(numbers(5, 1, 4), 0)
    assert_array_equal(stream.state["past.0.key"], keys)


def test_a_plain_call_still_works(decoder):
    new, past = numbers(2, 1, 4), numbers(2, 3, 4, seed=1)
    values, keys = (np.concatenate([past, each], 1) for each in (new * new, new))
    out = [np.zeros_like(keys), np.zeros((), "f"), np.zeros_like(keys)]
    for results in (decoder(new, past, past, 3), decoder(new, past, past, 3, out=out)):
        state_programs.assert_same(results, [values, values[0, 3, 0], keys])
    assert [port.name for port in decoder.inputs] == ["new", "past.0.key", "past.0.value", "i"]
    assert [port.name for port in decoder.outputs] == ["present.0.value", "y", "present.0.key"]


def test_a_profile_takes_no_step(decoder):
    stream = decoder.stream()
    keys = fed(stream, [3])
    assert sum(kernel.runs for kernel in stream.profile(numbers(2, 1, 4), 0).kernels) > 0
    assert_array_equal(stream.state["past.0.key"], keys)


def test_threads(decoder):
    shared, start = decoder.stream(), threading.Barrier(4)

    def work(seed):
        start.wait()
        own = decoder.stream()
        assert_array_equal(fed(own, [1] * 50, seed), own.state["past.0.key"])
        for _ in range(200):
            shared(np.full((2, 2, 4), seed, "f"), 0)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    keys = shared.state["past.0.key"]
    assert np.bincount(keys.astype(int).ravel()).tolist() == [200 * 16] * 4
    assert_array_equal(shared.state["past.0.value"], keys * keys)


# A step updates the state in place, and then waits until the flags are set.
WAITING = """
func.func @main(%state: tensor<4xi64>, %flags: tensor<?xi64>) -> (tensor<4xi64>, i64) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %n = tensor.dim %flags, %c0 : tensor<?xi64>
  %old = tensor.extract %state[%c0] : tensor<4xi64>
  %new = arith.addi %old, %one : i64
  %next = tensor.insert %new into %state[%c0] : tensor<4xi64>
  %seen:2 = scf.while (%i = %c0) : (index) -> (index, i64) {
    %at = arith.remui %i, %n : index
    %flag = tensor.extract %flags[%at] : tensor<?xi64>
    %waits = arith.cmpi eq, %flag, %zero : i64
    scf.condition(%waits) %i, %flag : index, i64
  } do {
  ^again(%i: index, %flag: i64):
    %more = arith.addi %i, %c1 : index
    scf.yield %more : index
  }
  return %next, %seen#1 : tensor<4xi64>, i64
}"""


def while_waiting(stream, action):
    """Takes a step, in the middle of which another thread does `action`."""
    flags, main = np.zeros(3, np.int64), threading.get_ident()

    def other():
        try:
            while sys._current_frames()[main].f_code.co_name != "_enter" or not is_running():
                pass
            return action()
        finally:
            flags.fill(1)

    def is_running():
        return not stream.state._frame.words[Word.MEASURE]

    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(other)
        stream(flags)
    return done.result()


def test_an_interrupted_step_leaves_the_state():
    stream, main = compiled(WAITING, state=((0, 0),)).stream(), threading.get_ident()
    stream(np.ones(1, np.int64))
    with pytest.raises(KeyboardInterrupt):
        while_waiting(stream, lambda: signal.pthread_kill(main, signal.SIGINT))
    assert stream.state[0].tolist() == [1, 0, 0, 0]
    stream(np.ones(1, np.int64))
    assert stream.state[0].tolist() == [2, 0, 0, 0]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_amid_a_step_gets_an_error_for_that_stream():
    program, go = compiled(WAITING, state=((0, 0),)), np.ones(1, np.int64)
    busy, idle = program.stream(), program.stream()

    def check():
        with pytest.raises(abut.Error, match="in the middle of a step"):
            busy(go)
        return idle(go) == 1

    assert while_waiting(busy, lambda: in_a_child(check))
    assert busy.state[0].tolist() == [1, 0, 0, 0]


def test_streams_borrow_one_workspace():
    program = abut.compile(
        """!m = tensor<512x512xf32>
        func.func @main(%s: f32, %x: !m, %i: index) -> f32 {
          %zeros = abut.zeros : () -> !m
          %square = linalg.matmul ins(%x, %x : !m, !m) outs(%zeros : !m) -> !m
          %y = tensor.extract %square[%i, %i] : !m
          return %y : f32
        }""",
        state={0: 0},
    )
    streams, x = [program.stream() for _ in range(5)], np.ones((512, 512), "f")
    tracemalloc.start()
    for stream in streams:
        stream(x, 0)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert x.nbytes <= held < 2 * program.explain().arena_bytes
    assert streams[-1].state[0] == 512


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"past": "y"}, "no input 'past'; the inputs are 'new', 'past.0.key'"),
        ({"old.*": "present.*"}, r"no input that matches 'old\.\*'"),
        ({"past.*": "next.*"}, "no output 'next.0.key'"),
        ({"past.*": "y"}, r"one \* on each side"),
        ({1: 3}, "no output 3"),
        ({1: 0, 2: 0}, "output 'present.0.value' twice"),
        ({"new": "y"}, "cannot pair input 'new' .* with output 'y' .*: their types differ"),
        ({1.5: 0}, "neither a name nor a position"),
        ("past", "must map inputs to outputs"),
    ],
)
def test_bad_pairs(state, message):
    with pytest.raises(abut.Error, match=message):
        abut.compile(DECODER, state=state)


@pytest.mark.parametrize(
    ("type", "why"),
    [("2xi32", "elements differ"), ("2x1xf32", "ranks differ"), ("3xf32", "size 2 in one and 3")],
)
def test_types_that_cannot_match(type, why):
    text = f"""func.func @main(%s: tensor<2xf32>, %x: tensor<{type}>) -> tensor<{type}> {{
      return %x : tensor<{type}>
    }}"""
    with pytest.raises(abut.Error, match=why):
        abut.compile(text, state={0: 0})


def test_bad_streams(decoder):
    with pytest.raises(abut.Error, match=r"unknown state 'key'; the states are 'past\.0\.key'"):
        decoder.stream({"key": numbers(2, 1, 4)})
    with pytest.raises(abut.Error, match=r"state 'past\.0\.key' has shape \(2, 4\)"):
        decoder.stream({"past.0.key": numbers(2, 4)})
    with pytest.raises(abut.Error, match="a step of @main takes 2 arguments, but got 1"):
        decoder.stream()(numbers(2, 1, 4))
    with pytest.raises(abut.Error, match="a stream needs state"):
        abut.compile(DECODER).stream()


def test_an_input_that_matches_but_has_no_output_never_changes():
    text = """!t = tensor<?xui8>
    func.func @main(%a: !t {abut.name = "past.cross"}, %b: !t {abut.name = "past.own"})
        -> (!t {abut.name = "present.own"}) {
      %all = abut.concat %b, %a axis = 0 : (!t, !t) -> !t
      return %all : !t
    }"""
    program, cross = abut.compile(text, state=PAIRS), np.uint8([200, 1])
    stream = program.stream({"past.cross": cross})
    assert [stream(), stream()] == [(), ()]
    state_programs.assert_same(stream.state.values(), [cross, [200, 1, 200, 1]])
    assert [port.name for port in program.outputs] == ["present.own"]
    assert_array_equal(program(cross, cross[:1]), [200, 200, 1])


def test_an_extent_that_no_input_tells():
    text = """func.func @main(%s: tensor<?xui8>, %n: i64) -> (tensor<?xui8>, i64) {
      %one = arith.constant 1 : i64
      %m = arith.addi %n, %one : i64
      return %s, %m : tensor<?xui8>, i64
    }"""
    program = abut.compile(text, state={0: 0, 1: 1})
    with pytest.raises(abut.Error, match=r"state 'in0' needs an initial value.* dimension 0"):
        program.stream()()
    stream = program.stream({"in0": np.uint8([200, 1])})
    assert [stream(), stream()] == [(), ()]
    state_programs.assert_same(stream.state.values(), [[200, 1], 2])


def test_a_next_value_of_another_size_fails_its_step():
    text = """func.func @main(%s: tensor<2xf32>, %x: tensor<?xf32>) -> tensor<?xf32> {
      return %x : tensor<?xf32>
    }"""
    stream = abut.compile(text, state={0: 0}).stream()
    stream(np.float32([1, 2]))
    with pytest.raises(abut.Error, match="has size 3 in dimension 0"):
        stream(np.float32([3, 4, 5]))
    assert_array_equal(stream.state[0], [1, 2])


@pytest.mark.parametrize("seed", [*range(16), 255])
def test_random_programs(seed):
    state_programs.check(seed)
