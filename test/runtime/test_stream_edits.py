"""Truncating, selecting and forking a stream, against numpy."""

import copy
import gc
import os
import random
import re
import resource
import sys
from pathlib import Path

import abut
import numpy as np
import pytest
from calling import in_a_child, numbers
from numpy.testing import assert_array_equal

# Each state lies in memory in another way. `%probe` past the table makes a step fail at its end.
LAYOUTS = """
!c = tensor<?x?x?xf32>
!w = tensor<?x16x?xf32>
!one = tensor<?x16x1xf32>
!m = tensor<?x?xf32>
func.func @main(
  %cache: !c {abut.name = "cache"}, %columns: !w {abut.name = "columns"},
  %remade: !c {abut.name = "remade"}, %table: !m {abut.name = "table"},
  %steps: tensor<1xf32> {abut.name = "steps"},
  %new: !c, %column: !one, %part: !m, %at: index, %probe: index
) -> (!c, !w, !c, !m, tensor<1xf32>, f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %ones = abut.ones : () -> tensor<1xf32>
  %next_cache = abut.concat %cache, %new axis = 1 : (!c, !c) -> !c
  %next_columns = abut.concat %columns, %column axis = 2 : (!w, !one) -> !w
  %joined = abut.concat %remade, %new axis = 1 : (!c, !c) -> !c
  %next_remade = arith.negf %joined : !c
  %rows = tensor.dim %part, %c0 : !m
  %width = tensor.dim %part, %c1 : !m
  %next_table = tensor.insert_slice %part into %table[0, %at] [%rows, %width] [1, 1] : !m into !m
  %next_steps = arith.addf %steps, %ones : tensor<1xf32>
  %y = tensor.extract %next_table[%c0, %probe] : !m
  return %next_cache, %next_columns, %next_remade, %next_table, %next_steps, %y
    : !c, !w, !c, !m, tensor<1xf32>, f32
}"""
GROWING = {"cache": 1, "columns": 2, "remade": 1}
HISTORY = """
!t = tensor<?x?x256xf32>
func.func @main(%past: !t, %new: !t) -> (!t, tensor<f32>) {
  %all = abut.concat %past, %new axis = 1 : (!t, !t) -> !t
  %zero = abut.zeros : () -> tensor<f32>
  %sum = linalg.reduce { arith.addf } ins(%all : !t) outs(%zero : tensor<f32>)
    dimensions = [0, 1, 2]
  return %all, %sum : !t, tensor<f32>
}"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="shares pages and reads /proc")


@pytest.fixture(scope="module")
def layouts():
    return abut.compile(LAYOUTS, state={i: i for i in range(5)})


@pytest.fixture(scope="module")
def history():
    return abut.compile(HISTORY, state={0: 0}, threads=1)


def start(rows, length, width):
    return {
        "cache": numbers(rows, length, width),
        "columns": numbers(rows, 16, length, seed=1),
        "remade": numbers(rows, length, width, seed=2),
        "table": numbers(rows, length * width, seed=3),
        "steps": np.zeros(1, "f"),
    }


def step(stream, old, rng, fails=False):
    (rows, _, width), seed = old["cache"].shape, rng.getrandbits(30)
    new, column = numbers(rows, rng.choice([1, 1, 300]), width, seed=seed), numbers(rows, 16, 1)
    part, at = numbers(rows, 2, seed=seed), rng.randrange(old["table"].shape[1] - 1)
    if fails:
        with pytest.raises(abut.Error, match="out of bounds"):
            stream(new, column, part, at, 2**40)
        return old
    table = old["table"].copy()
    table[:, at : at + 2] = part
    assert stream(new, column, part, at, 0) == table[0, 0]
    return {
        "cache": np.concatenate([old["cache"], new], 1),
        "columns": np.concatenate([old["columns"], column], 2),
        "remade": -np.concatenate([old["remade"], new], 1),
        "table": table,
        "steps": old["steps"] + 1,
    }


def assert_holds(stream, states):
    assert stream.shapes == {name: array.shape for name, array in states.items()}
    for name, array in states.items():
        assert np.array_equal(stream.state[name], array), name


@pytest.mark.parametrize(("length", "width"), [(3, 2), (1100, 32)], ids=["copied", "shared"])
def test_random_edits_of_each_layout(layouts, length, width):
    rng, first = random.Random(length), start(3, length, width)
    family = [(layouts.stream(first), first)]
    for _ in range(80):
        stream, states = family.pop(rng.randrange(len(family)))
        action, rows = rng.choice("sssftrrkk"), len(states["cache"])
        if action in "sf":
            states = step(stream, states, rng, fails=action == "f")
        elif action == "t":
            kept = max(states["cache"].shape[1] - rng.choice([0, 1, 2, 400]), 0)
            stream.truncate(kept)
            cuts = {name: (np.s_[:],) * d + (np.s_[:kept],) for name, d in GROWING.items()}
            states = {name: array[cuts.get(name, ...)] for name, array in states.items()}
        elif action == "r":
            order = rng.choices(range(rows), k=rng.choice([rows, rows, 1, 2, 4]))
            stream.select(order)
            states = {name: a if name == "steps" else a[order] for name, a in states.items()}
        else:
            fork = rng.choice([abut.Stream.fork, copy.copy, copy.deepcopy])(stream)
            family = [*family[-2:], (fork, states)]
        family.append((stream, states))
        for each in family:
            assert_holds(*each)


def test_a_stream_can_be_edited_before_its_first_step(history):
    stream = history.stream()
    stream.truncate(0)
    stream.select([0, 0])
    fork = stream.fork()
    assert fork(new := numbers(3, 2, 256)) == new.sum()
    assert (stream.shapes["in0"], fork.shapes[0]) == ((0, 0, 256), (3, 2, 256))


def test_a_refused_edit_changes_nothing(layouts):
    stream = layouts.stream(states := start(3, 4, 2))
    for edit, argument, message in [
        (stream.truncate, 5, "keep 5 positions, since the longest state that grows has 4"),
        (stream.truncate, -1, "cannot keep -1 positions"),
        (stream.truncate, 1.0, "no integer"),
        (stream.select, [1, 0, 3], "row 3 of a state that has 3 rows"),
        (stream.select, [1, -1], "row -1 of"),
        *((stream.select, odd, "row numbers") for odd in (1, [[0]], [True], [0.0], [0, [1]])),
    ]:
        with pytest.raises(abut.Error, match=message):
            edit(argument)
    assert_holds(stream, states)


def test_edits_of_a_state_of_fixed_shape():
    text = "func.func @main(%s: tensor<3x1xf32>) -> tensor<3x1xf32> { return %s : tensor<3x1xf32> }"
    stream = abut.compile(text, state={0: 0}).stream({0: np.float32([[5], [6], [7]])})
    with pytest.raises(abut.Error, match="no state grows"):
        stream.truncate(0)
    with pytest.raises(abut.Error, match="select 2 rows of a state whose type gives it 3"):
        stream.select([0, 1])
    stream.select(np.uint8([1, 2, 0]))
    assert_array_equal(stream.state[0], [[6], [7], [5]])


def own_bytes():
    """The memory of the process, in which a page that is mapped several times counts once.

    Libraries are left out, since their share changes when other processes start or end.
    """
    gc.collect()
    sizes = re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", Path("/proc/self/smaps_rollup").read_text())
    return 1024 * sum(map(int, sizes))


@on_linux
def test_forks_and_edits_copy_only_what_changes(history):
    past, new = np.ones((4, 2048, 256), "f"), np.ones((4, 1, 256), "f")
    stream = history.stream()
    stream(past)
    before, files = own_bytes(), len(os.listdir("/proc/self/fd"))
    forks = [stream.fork() for _ in range(4)]
    for fork in forks[:4]:
        fork.truncate(2000)
        fork(new)
        forks.append(fork.fork())
    assert [fork(new) for fork in forks] == [4 * 2002 * 256] * 8
    assert own_bytes() - before < past.nbytes / 4
    before = own_bytes()
    forks[0].select([0, 1, 2, 2])
    assert own_bytes() - before < past.nbytes / 2
    assert len(os.listdir("/proc/self/fd")) == files
    del stream, forks, fork
    assert own_bytes() - before < -past.nbytes / 2


@on_linux
def test_a_forked_process_has_its_own_state(history):
    past, new = numbers(2, 300, 256), numbers(2, 1, 256)
    for child_goes_first in (True, False):
        stream, (reader, writer) = history.stream({0: past}), os.pipe()

        def rewrite(value, stream=stream):
            stream.truncate(10)
            return stream(new + value) == past[:, :10].sum() + (new + value).sum()

        if child_goes_first:
            assert in_a_child(lambda rewrite=rewrite: rewrite(1))
            assert_array_equal(stream.state[0], past)
        else:
            if not (child := os.fork()):
                os.read(reader, 1)
                os._exit(not np.array_equal(stream.state[0], past))
            assert rewrite(2)
            os.write(writer, b"x")
            assert os.waitpid(child, 0)[1] == 0
        os.close(reader), os.close(writer)


@on_linux
@pytest.mark.parametrize("limit", ["RLIMIT_NOFILE", "RLIMIT_FSIZE"])
def test_a_fork_copies_where_pages_cannot_be_shared(history, limit):
    past = numbers(2, 300, 256)
    (earlier := history.stream({0: past}).fork())(past[:, :1])

    def check():
        resource.setrlimit(getattr(resource, limit), (0, 0))
        fork = (stream := history.stream({0: past})).fork()
        stream.select([1, 1])
        has_both = np.array_equal(earlier.fork().state[0][:, 300], past[:, 0])
        return has_both and np.array_equal(fork.state[0], past)

    assert in_a_child(check)
