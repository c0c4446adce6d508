"""How the time and the memory of loops and streams grow with their trips, steps and states."""

import sys
import timeit
from pathlib import Path

import abut
import numpy as np
import report
from streams import abut_stream, cache_of, token_feed
from timing import in_new_process, megabytes

ROW = np.ones((1, 256), np.float32)
TYPES = "!row = tensor<1x256xf32>\n!rows = tensor<?x256xf32>\n"
APPENDING = f"""{TYPES}
func.func @main(%first: !rows, %row: !row, %trips: index) -> !rows {{
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %all = scf.for %i = %zero to %trips step %one iter_args(%rows = %first) -> !rows {{
    %new = arith.addf %row, %row : !row
    %longer = abut.concat %rows, %new axis = 0 : (!rows, !row) -> !rows
    scf.yield %longer : !rows
  }}
  return %all : !rows
}}"""


def stream_of(states, length=None):
    """Each state gains a row in a step. With a length, it also loses its oldest."""
    with abut.Function() as f:
        olds, row = [f.argument([length, 256]) for _ in range(states)], f.argument([1, 256])
        kept = [abut.split(old, [1, length - 1], axis=0)[1] for old in olds] if length else olds
        f.returns(*(abut.concat([each, row], axis=0) for each in kept))
    return abut.compile(f.module, state={i: i for i in range(states)}, cache=False).stream()


def median(call, count):
    return np.median(timeit.repeat(call, number=1, repeat=count))


def loop_seconds():
    program = abut.compile(APPENDING, cache=False)
    assert np.array_equal(program(ROW, ROW, 2), np.concatenate([ROW, 2 * ROW, 2 * ROW]))
    return [median(lambda n=n: program(ROW, ROW, n), 101) for n in (400, 4000)]


def step_seconds(states):
    stream = stream_of(states, 8)
    return median(lambda: stream(ROW), 20_000)


def growth(length, *marks):
    """The process's gain in MB by each of these steps, as it stands and at its peak."""
    stream, found, step = stream_of(1, length), [], 0
    stream(ROW)
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the compiler's peak.
    before = megabytes("VmRSS")
    for mark in marks:
        for _ in range(step, step := mark):
            stream(ROW)
        found.append((megabytes("VmRSS") - before, megabytes("VmHWM") - before))
    assert stream.state[0].shape == (length or step + 1, 256)
    return found


def edits(positions=4096):
    """A truncation and a fork in tokens, and the memory of eight stepped forks in caches."""
    stream = abut_stream("smollm2", cache := cache_of(positions))
    cache_megabytes = sum(each.nbytes for each in cache.values()) / 2**20
    feed = token_feed("smollm2", positions)
    expected, tokens, truncations, forks = stream(feed), [], [], []
    for _ in range(21):
        truncations.append(timeit.timeit(lambda: stream.truncate(positions), number=1))
        tokens.append(timeit.timeit(lambda: stream(feed), number=1))
    stream.truncate(positions)
    before, kept = megabytes("Pss", "smaps_rollup"), []
    for _ in range(8):
        forks.append(timeit.timeit(lambda: kept.append(stream.fork()), number=1))
        assert np.array_equal(kept[-1](feed), expected)
    added, token = megabytes("Pss", "smaps_rollup") - before, np.median(tokens)
    return np.median(truncations) / token, max(forks) / token, added / cache_megabytes


def main():
    few, many = in_new_process(loop_seconds)
    one, sixty = (in_new_process(step_seconds, states) for states in (1, 60))
    marks = range(20_000, 200_001, 2_000)
    grown = zip(marks, in_new_process(growth, None, *marks), strict=True)
    peak = max(most / (steps * ROW.nbytes / 2**20) for steps, (_, most) in grown)
    (early, _), (late, _) = in_new_process(growth, 1024, 10_000, 100_000)
    rows = [
        ["A loop that appends 400, then 4,000, rows", f"{few * 1e3:.3f} and {many * 1e3:.3f} ms"],
        ["A step with 1, then 60, windows", f"{one * 1e6:.1f} and {sixty * 1e6:.1f} µs"],
        ["The peak memory of a cache that grows to 200 MB", f"{peak:.2f} times its size at most"],
        ["A window of 1 MB, from step 10,000 to step 100,000", f"{late - early:+.2f} MB"],
    ]
    truncation, fork, added = in_new_process(edits)
    edited = [
        ["A truncation", f"{truncation:.2g} of a token's time"],
        ["The slowest of eight forks", f"{fork:.2g} of a token's time"],
        ["Those forks, after a step each", f"{added:.2g} of one cache's memory"],
    ]
    tables = {
        "state": report.table(["With rows of 1 KB", ""], rows),
        "edits": report.table(["On smollm2 after 4,096", ""], edited),
    }
    report.show(tables, "--publish" in sys.argv)


if __name__ == "__main__":
    main()
