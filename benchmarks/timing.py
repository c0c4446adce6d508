"""Times calls that live in processes of their own, since thread pools fight."""

import multiprocessing
import statistics
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

# Without these, page faults decide the result.
MALLOC = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "8000000000",
    "MALLOC_ARENA_MAX": "1",
}
LONG_SECONDS = 5
"""A call that takes this long needs neither warming nor repeating."""
SETTLE_SECONDS = 0.1
"""Lets the last system's threads stop spinning."""

loaded = {}
"""In a worker, its "call"."""


def megabytes(field, file="status"):
    return int(Path("/proc/self", file).read_text().split(f"{field}:")[1].split()[0]) / 1024


def worker():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def in_new_process(function, *arguments):
    with worker() as process:
        return process.submit(function, *arguments).result()


def median_seconds(duration):
    call, times = loaded["call"], []
    for _ in range(2):
        if (seconds := timeit.timeit(call, number=1)) > LONG_SECONDS:
            return seconds
    deadline = time.perf_counter() + duration
    while len(times) < 5 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def alternating(workers, rounds, duration):
    """For each worker, the median over the rounds of its median call."""
    medians = {name: [] for name in workers}
    for _ in range(rounds):
        for name, each in workers.items():
            time.sleep(SETTLE_SECONDS)
            medians[name].append(each.submit(median_seconds, duration).result())
    return {name: statistics.median(times) for name, times in medians.items()}
