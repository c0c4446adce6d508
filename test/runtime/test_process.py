"""A program as a guest in its process: threads, forks and memory."""

import ctypes
import gc
import os
import platform
import re
import resource
import signal
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import abut
import numpy as np
import pytest
from abut.core.threads import usable_cpus
from calling import (
    ADD_AND_JOIN,
    DATA_DEPENDENT,
    add_and_join,
    compiled,
    concat_of_arguments,
    in_a_child,
    numbers,
)
from numpy.testing import assert_array_equal

LARGE = numbers(600, 1000)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def is_right(program, x=LARGE):
    return np.array_equal(program(x, x), add_and_join(x, x))


def other_threads():
    """The scheduler's state of each, such as R for running and S for asleep."""
    tasks = (task for task in Path("/proc/self/task").iterdir() if task.name != str(os.getpid()))
    return [(task / "stat").read_text().rpartition(")")[2].split()[0] for task in tasks]


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


@on_linux
@pytest.mark.parametrize("threads", [1, 3])
def test_workers_start_as_asked_and_sleep_when_idle(threads):
    program = compiled(ADD_AND_JOIN, threads=threads)
    assert is_right(program)

    def check():
        assert is_right(program)
        while "R" in (states := other_threads()):
            time.sleep(0.01)
        return states == ["S"] * (threads - 1)

    assert in_a_child(check)


def test_a_call_releases_the_gil():
    """The program waits for a value that only another Python thread can write."""
    program = abut.compile("""
      func.func @main(%signal: tensor<?xi64>) -> i64 {
        %c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        %n = tensor.dim %signal, %c0 : tensor<?xi64>
        %zero = arith.constant 0 : i64
        %rounds = arith.constant 1000000000000 : i64
        %seen:2 = scf.while (%i = %zero, %last = %zero) : (i64, i64) -> (i64, i64) {
          %index = arith.index_cast %i : i64 to index
          %at = arith.remui %index, %n : index
          %value = tensor.extract %signal[%at] : tensor<?xi64>
          %is_unset = arith.cmpi eq, %value, %zero : i64
          %has_time = arith.cmpi slt, %i, %rounds : i64
          %waits = arith.andi %is_unset, %has_time : i1
          scf.condition(%waits) %i, %value : i64, i64
        } do {
        ^again(%i: i64, %value: i64):
          %one = arith.constant 1 : i64
          %next = arith.addi %i, %one : i64
          scf.yield %next, %value : i64, i64
        }
        return %seen#1 : i64
      }""")

    def check():
        flags = np.zeros(3, np.int64)
        threading.Timer(0.1, flags.fill, [7]).start()
        return program(flags) == 7

    assert in_a_child(check)


def test_threads_call_one_program_at_once():
    program = compiled(ADD_AND_JOIN, threads=3)

    def work(seed):
        x = numbers(300 + seed, 700, seed=seed)
        padded, expected = np.empty((len(x), 1500), np.float32), add_and_join(x, x)
        for _ in range(10):
            assert_array_equal(program(x, x), expected)
            assert_array_equal(program(x, x, out=padded[:, :1400]), expected)
            with pytest.raises(abut.Error, match=f"{len(x)}"):
                program(x, x[:1])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_threads_compile_at_once():
    def work(n):
        x = numbers(n)
        assert_array_equal(abut.compile(concat_of_arguments([(n,)] * 2, 0))(x, x), np.tile(x, 2))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(1, 4)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_amid_calls_and_compiles_can_do_both():
    program, done = abut.compile(ADD_AND_JOIN, threads=2), threading.Event()

    def call_with_step(step):
        """Each step is a new layout, for which the program compiles again."""
        out = np.empty((600, 2000 * step), np.float32)[:, ::step]
        return np.array_equal(program(LARGE, LARGE, out=out), add_and_join(LARGE, LARGE))

    def keep_calling():
        while not done.is_set():
            assert is_right(program)

    with ThreadPoolExecutor(2) as pool:
        busy = [pool.submit(keep_calling), pool.submit(call_with_step, 2)]
        time.sleep(0.05)
        holds = in_a_child(lambda: call_with_step(3) and is_right(abut.compile(ADD_AND_JOIN)))
        done.set()
    assert holds
    assert [each.result() for each in busy] == [None, True]


def test_results_outlive_their_program():
    late, join = abut.compile(DATA_DEPENDENT), abut.compile(ADD_AND_JOIN)
    x = np.arange(4, 10)
    results, alive = [late(x), join(LARGE, LARGE)], weakref.ref(join)
    del late, join
    gc.collect()
    assert alive() is None
    assert is_right(abut.compile(ADD_AND_JOIN), LARGE + 1)
    assert_array_equal(results[0], x[:4])
    assert_array_equal(results[1], add_and_join(LARGE, LARGE))


@on_linux
def test_memory_is_flat_over_calls(rounds=5000):
    late, join = compiled(DATA_DEPENDENT), compiled(ADD_AND_JOIN)
    good, bad, x = np.full(6, 6), np.full(6, 7), numbers(8, 8)

    def resident_after(rounds):
        for _ in range(rounds):
            late(good), join(x, x)
            with pytest.raises(abut.Error):
                late(bad)
        return resident_bytes()

    before = resident_after(500)
    assert resident_after(rounds) - before < 256 * 1024


@on_linux
def test_memory_does_not_pile_up_over_compiles(rounds=8):
    """Each program has 1 MB of weights, so one that is kept shows."""
    weights = np.arange(2**18, dtype=np.float32).tobytes().hex()
    source = f"""
      func.func @main(%i: index) -> f32 {{
        %w = arith.constant dense_resource<w> : tensor<{2**18}xf32>
        %r = tensor.extract %w[%i] : tensor<{2**18}xf32>
        return %r : f32
      }}
      {{-# dialect_resources: {{ builtin: {{ w: "0x04000000{weights}" }} }} #-}}"""

    def resident_after(rounds):
        for i in range(rounds):
            assert abut.compile(source)(i) == i
            gc.collect()
        return resident_bytes()

    before = resident_after(3)
    assert resident_after(rounds) - before < 6 * 2**20


@on_linux
def test_workers_block_signals():
    def blocks_them():
        is_right(abut.compile(ADD_AND_JOIN, threads=3))
        tasks = [
            task for task in Path("/proc/self/task").iterdir() if task.name != str(os.getpid())
        ]
        masks = [re.search(r"SigBlk:\s*(\w+)", (task / "status").read_text())[1] for task in tasks]
        wanted = sum(1 << number - 1 for number in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM))
        own = signal.pthread_sigmask(signal.SIG_BLOCK, [])
        return len(masks) == 2 and all(int(m, 16) & wanted == wanted for m in masks) and not own

    assert in_a_child(blocks_them)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="has x86's numbers for the modes")
def test_workers_round_as_their_caller_does():
    program, library = compiled(ADD_AND_JOIN, threads=3), ctypes.CDLL(None)
    ones, tiny = np.ones((600, 1000), "f"), np.full((600, 1000), 1e-10, "f")

    def check():
        # The workers start in the first mode, and a thread keeps the mode that it starts in.
        for mode, wanted in ((0x800, np.nextafter(ones, 2)), (0, ones)):
            library.fesetround(mode)
            if not all((program(ones, tiny)[:, :1000] == wanted).all() for _ in range(30)):
                return False
        return True

    assert in_a_child(check)


def test_out_for_a_dynamic_value_that_a_loop_carries():
    program = abut.compile("""!t = tensor<?x?xf32>
    func.func @main(%x: !t, %n: index) -> !t {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %r = scf.for %i = %c0 to %n step %c1 iter_args(%s = %x) -> !t {
        %e = abut.empty_like %s : (!t) -> !t
        %next = linalg.add ins(%s, %x : !t, !t) outs(%e : !t) -> !t
        scf.yield %next : !t
      }
      return %r : !t
    }""")
    x, out = np.arange(6, dtype="f").reshape(2, 3), np.zeros((2, 3), "f")
    program(x, 3, out=out)
    assert_array_equal(out, 4 * x)


@pytest.mark.parametrize(
    ("line", "files", "most"),
    [
        ("0::/pod/box", {"pod/cpu.max": "50000 100000", "pod/box/cpu.max": "max 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, None),
        (
            "3:cpuacct,cpu:/",
            {"cpu,cpuacct/cpu.cfs_quota_us": "100", "cpu,cpuacct/cpu.cfs_period_us": "100"},
            1,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, None),
    ],
)
@on_linux
def test_the_default_threads_respect_a_quota(tmp_path, line, files, most):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | {"proc/self/cgroup": line}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_cpus(tmp_path) == (most or len(os.sched_getaffinity(0)))


@on_linux
def test_a_failed_allocation_says_how_much_it_wanted():
    program = abut.compile("""func.func @main(%sizes: tensor<index>) -> tensor<?xf32> {
      %n = tensor.extract %sizes[] : tensor<index>
      %r = abut.ones %n : (index) -> tensor<?xf32>
      return %r : tensor<?xf32>
    }""")

    def says_so():
        resource.setrlimit(resource.RLIMIT_DATA, (2**32, 2**32))
        with pytest.raises(abut.Error, match=f"cannot allocate {2**42} bytes"):
            program(np.array(2**40))
        return program(np.array(2)).tolist() == [1, 1]

    assert in_a_child(says_so)
