"""abut-run: compiles a program and runs it on arrays from files, or on random ones."""

from __future__ import annotations

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from .common import (
    ArgumentParser,
    exit_status,
    observed,
    read_source,
    refuse_overwriting,
    request_of,
)


def _median_seconds(call: Callable[[], object]) -> tuple[float, int]:
    times: list[float] = []
    deadline = time.perf_counter() + 1
    while len(times) < 5 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times), len(times)


def _run(options: argparse.Namespace) -> bool:
    from ..compiler.api import program_for
    from . import array_files

    written = [path for path in (options.output, options.trace) if path]
    refuse_overwriting(written, [options.file, *options.inputs, *options.expect])
    with observed(options) as observer:
        source, request = read_source(options.file), request_of(options)
        program = program_for(source, request, not options.no_cache, observer)
    arguments, results = array_files.parameters_of(program)
    states = array_files.state_positions(program)
    if options.inputs:
        inputs = array_files.load_inputs(options.inputs, arguments, states.keys())
    else:
        made = array_files.random_arguments(arguments, options.seed, options.dynamic_extent)
        inputs = dict(enumerate(made))
    expected = array_files.load(options.expect, results, "out") if options.expect else None
    initial = {i: inputs.pop(i) for i in states if i in inputs}
    stream = program.stream(initial) if states else None
    callee, given = stream or program, list(inputs.values())
    call = partial(callee, *given, key=options.key)
    for _ in range(options.steps - 1):
        call()
    returned = call()
    outputs = list(returned) if isinstance(returned, tuple) else [returned]
    if stream:
        for j, i in sorted((j, i) for i, j in states.items() if j is not None):
            outputs.insert(j, stream.state[i])
    for i, output in enumerate(outputs):
        print(f"out{i}: {array_files.summarize(output)}")
    if expected is not None:
        array_files.compare(outputs, expected, options.rtol, options.atol, options.expect[0])
        print(f"all {len(outputs)} results match")
    if options.benchmark:
        seconds, calls = _median_seconds(call)
        print(f"median of {calls} calls: {seconds * 1e3:.4f} ms")
    if options.profile or options.trace:
        profile = callee.profile(*given)
        if options.profile:
            print(profile)
        if options.trace:
            options.trace.write_text(profile.trace())
    if options.output:
        array_files.save(options.output, outputs)
    return True


def main(arguments: Sequence[str] | None = None) -> int:
    parser = ArgumentParser("abut-run", "Compiles a program for this machine and runs it.")
    parser.add_entry_options()
    files = {"nargs": "+", "action": "extend", "default": [], "metavar": "FILE"}
    parser.add_argument("--inputs", **files, help="an .npz file, or .npy files; by default random")
    parser.add_argument("--expect", **files, help="fail unless the results match these")
    parser.add_argument("--output", type=Path, help="save the results as out0, out1, ...")
    parser.add_argument("--rtol", type=float, default=1e-4)
    parser.add_argument("--atol", type=float, default=1e-5)
    parser.add_argument("--seed", type=int, default=0, help="of the random inputs")
    parser.add_argument("--key", type=int, help="makes the draws of random nodes repeat")
    parser.add_argument("--dynamic-extent", type=int, default=4, help="of the random inputs")
    parser.add_argument("--steps", type=int, default=1, help="with --state, on the same inputs")
    parser.add_argument("--benchmark", action="store_true", help="time warm calls")
    parser.add_argument("--profile", action="store_true", help="time each kernel")
    parser.add_argument("--trace", type=Path, help="save the kernels' times for Perfetto")
    parser.add_argument("--no-cache", action="store_true", help="leave the compile cache alone")
    options = parser.parse_args(sys.argv[1:] if arguments is None else arguments)
    for paths in (options.inputs, options.expect):
        if options.file == "-" and len(paths) > 1 and not paths[-1].endswith((".npy", ".npz")):
            options.file = paths.pop()  # The program was named last.
    if options.seed < 0 or options.dynamic_extent < 0:
        parser.error("--seed and --dynamic-extent must not be negative")
    if options.steps < 1 or (options.steps > 1 and not options.state):
        parser.error("--steps must be positive, and needs --state")
    return exit_status(lambda: _run(options))
