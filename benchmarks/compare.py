"""Times abut beside its peers. docs/performance.md describes the method."""

import argparse
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import report
from systems import OWN, PEERS, SUITES, Case, as_arrays

# Without these, page faults decide the result.
ENVIRONMENT = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "8000000000",
    "MALLOC_ARENA_MAX": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}
SETTLE_SECONDS = 0.1
"""Lets the last system's threads stop spinning."""

loaded = {}


def prepare(case):
    warnings.simplefilter("ignore")
    case.prepare()


def load(system, case):
    """Compiles the case in this process, checks its results, and returns the seconds that took."""
    loaded.clear()
    _ = case.inputs
    start = time.perf_counter()
    call = (OWN | PEERS)[system](case)
    results = call()
    seconds = time.perf_counter() - start
    with np.load(case.path(".expected.npz")) as expected:
        for got, wanted in zip(as_arrays(results), expected.values(), strict=True):
            np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-4 * np.abs(wanted).max())
    loaded["call"] = call
    return seconds


def median_seconds(duration):
    call, times = loaded["call"], []
    for _ in range(3):
        call()
    deadline = time.perf_counter() + duration
    while len(times) < 7 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure(case, workers, rounds, duration):
    compile_seconds = {
        name: each.submit(load, name, case).result() for name, each in workers.items()
    }
    medians = {name: [] for name in workers}
    for _ in range(rounds):
        for name, worker in workers.items():
            time.sleep(SETTLE_SECONDS)
            medians[name].append(worker.submit(median_seconds, duration).result())
    seconds = {name: statistics.median(times) for name, times in medians.items()}
    return {"seconds": seconds, "compile_seconds": compile_seconds}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(SUITES)}; by default all")
    parser.add_argument("--systems", nargs="+", default=[*OWN, *PEERS], choices=[*OWN, *PEERS])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--duration", type=float, default=0.15, help="of one round, in seconds")
    parser.add_argument("--json", type=Path, help="save the measurements")
    parser.add_argument("--publish", action="store_true", help="rewrite docs/performance.md")
    options = parser.parse_args()
    results = {suite: {} for suite in options.suites or SUITES}
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= ENVIRONMENT | {"TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor"}
        # Thread pools fight, so each system has a process of its own.
        spawn = multiprocessing.get_context("spawn")
        processes = {name: ProcessPoolExecutor(1, spawn) for name in ("", *OWN, *PEERS)}
        for suite, measured in results.items():
            cases, peers = SUITES[suite]
            names = [n for n in (*OWN, *peers) if n == "abut" or n in options.systems]
            for case in (Case(name, Path(folder)) for name in cases):
                print(f"{suite}: {case.name} ...", end=" ", file=sys.stderr, flush=True)
                processes[""].submit(prepare, case).result()
                workers = {name: processes[name] for name in names}
                measured[case.name] = measure(case, workers, options.rounds, options.duration)
                print(f"{report.speedup(measured[case.name]):.2f}x", file=sys.stderr)
        for process in processes.values():
            process.shutdown()
    print(report.tables(results))
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))
    if options.publish:
        report.publish(results)


if __name__ == "__main__":
    main()
