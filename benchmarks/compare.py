"""Times abut beside its peers. docs/performance.md describes the method."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import machine
import models
import numpy as np
import report
from systems import OWN, PEERS, SUITES, Case
from timing import MALLOC, alternating, loaded, worker


def prepare(case):
    warnings.simplefilter("ignore")
    case.prepare()
    return case.tolerance()


def load(system, case):
    """Compiles the case in this process. Returns the seconds that took, and the results' error."""
    loaded.clear()
    _ = case.inputs
    start = time.perf_counter()
    loaded["call"] = call = (OWN | PEERS)[system](case)
    results = call()
    seconds, errors = time.perf_counter() - start, [case.error(results)]
    if system == "abut" and case.is_model:
        errors += [case.error(call.func(feed), i + 1) for i, feed in enumerate(case.feeds[1:])]
    return seconds, float(np.max(errors))


def work():
    """What abut's kernels compute, and what they read and write."""
    call = loaded["call"]
    kernels = call.func.profile(*call.args).kernels
    return {name: sum(getattr(k, name) for k in kernels) for name in ("operations", "bytes")}


def measure(case, tolerance, workers, rounds, duration):
    compile_seconds, errors = {}, {}
    for name, each in workers.items():
        try:
            compile_seconds[name], errors[name] = each.submit(load, name, case).result()
        except Exception as failure:
            if name in OWN:
                raise
            print(f"({name} fails: {str(failure).strip()[:80]!r})", end=" ", file=sys.stderr)
    return {
        "seconds": alternating({name: workers[name] for name in errors}, rounds, duration),
        "compile_seconds": compile_seconds,
        "errors": errors,
        "inexact": [name for name, error in errors.items() if not error <= tolerance],
        "tolerance": tolerance,
        "work": workers["abut"].submit(work).result(),
    }


def check_out(commit, folder):
    subprocess.run(["git", "clone", "-qn", models.ROOT, folder], check=True)
    subprocess.run(["git", "-C", folder, "checkout", "-q", commit], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(SUITES)}; by default all")
    parser.add_argument("--systems", nargs="+", default=[*OWN, *PEERS], choices=[*OWN, *PEERS])
    parser.add_argument("--cases", nargs="+", help="only these")
    parser.add_argument("--against", metavar="COMMIT", help="also time abut as it was there")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--duration", type=float, default=0.15, help="of one round, in seconds")
    parser.add_argument("--json", type=Path, help="save the measurements")
    parser.add_argument("--publish", action="store_true", help="rewrite docs/performance.md")
    options = parser.parse_args()
    results, limits = {suite: {} for suite in options.suites or SUITES}, machine.limits()
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= MALLOC | {"TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor"}
        os.environ |= {"ABUT_CACHE_DIR": f"{folder}/cache", "ORT_DISABLE_TELEMETRY": "1"}
        if options.against:
            check_out(options.against, Path(folder, "earlier/abut"))
        processes = {name: worker() for name in ("", *OWN, *PEERS)}
        for suite, measured in results.items():
            cases, systems = SUITES[suite]
            names = ["abut", *(name for name in systems if name in options.systems)]
            names += ["earlier"] * bool(options.against)
            chosen = [name for name in cases() if name in (options.cases or [name])]
            for case in (Case(name, Path(folder), suite in ("zoo", "others")) for name in chosen):
                print(f"{suite}: {case.name} ...", end=" ", file=sys.stderr, flush=True)
                tolerance = processes[""].submit(prepare, case).result()
                workers = {name: processes[name] for name in names}
                measured[case.name] = measure(
                    case, tolerance, workers, options.rounds, options.duration
                )
                print(f"{report.speedup(measured[case.name]):.2f}x", file=sys.stderr)
        for process in processes.values():
            process.shutdown()
    if options.json:
        options.json.write_text(json.dumps({"limits": limits, "results": results}, indent=1))
    report.show(report.comparisons(results, limits), options.publish)
    if options.publish and len(results) == len(SUITES):
        report.draw_speeds(results)
    cases = {name: case for each in results.values() for name, case in each.items()}
    if inexact := [name for name, case in cases.items() if OWN.keys() & case["inexact"]]:
        sys.exit(f"abut's results are past their tolerance for {', '.join(inexact)}")


if __name__ == "__main__":
    main()
