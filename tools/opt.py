"""abut-opt: runs passes over a program, with the habits of mlir-opt and xdsl-opt."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ..passes.driver.registry import LEVELS, PASSES
from .common import ArgumentParser, exit_status, print_timings, read_source, refuse_overwriting
from .dumps import Dumps, add_dump_options

if TYPE_CHECKING:
    from ..core.diagnostics import Diagnostic
    from ..core.source import Source

_DEFAULT_VALUES = {"abut-explain": "text", "abut-kernels": "schedule"}
_OF_THE_PRINTER = re.compile(r"mlir-(print-|elide-|pretty-debuginfo|use-nameloc-as-prefix)")
_SPLIT_MARKER = re.compile(r"^[ \t]*// -----[ \t\r]*$", re.MULTILINE)


def _parser() -> ArgumentParser:
    parser = ArgumentParser("abut-opt", "Runs passes over MLIR that may hold abut ops.")
    parser.add_argument("-o", dest="output", default="-", help="written only if all went well")
    for flag, help in {
        "--split-input-file": "treat the pieces between '// -----' lines separately",
        "--verify-diagnostics": "succeed if the diagnostics match the expected-error comments",
        "--allow-unregistered-dialect": "let unknown ops through",
        "--mlir-print-op-generic": "print the generic form",
        "--mlir-print-debuginfo": "print locations",
        "--emit-bytecode": "write bytecode instead of text",
        "--mlir-disable-threading": "accepted; passes always run on one thread",
        "--abut-check-buffers": "bufferize, and prove that each read sees the right value",
    }.items():
        parser.add_argument(flag, action="store_true", help=help)
    parser.add_argument(
        "--abut-explain",
        choices=("text", "json", "svg"),
        help="print what aliases and what is copied, instead of the program; text if given alone",
    )
    parser.add_argument(
        "--abut-kernels",
        metavar="STAGE",
        help="print the kernel IR after extract, a transformation or schedule (if given alone)",
    )
    parser.add_argument("--entry", help="the function that --state is for, if it is not main")
    parser.add_argument("--cpu", default="native", help="what --abut-kernels schedules for")
    parser.add_argument("--threads", type=int, help="how many --abut-kernels schedules for")
    parser.epilog = "The other --mlir-print-* and --mlir-elide-* flags work as in mlir-opt."
    for flag, key in ("--printer-flag", "printer_flags"), ("--upstream-flag", "upstream_flags"):
        parser.add_argument(flag, dest=key, action="append", default=[], help=argparse.SUPPRESS)
    add_dump_options(parser)
    group = parser.add_argument_group(
        "passes",
        'They run in order, and take options as --name="a=1 b=2".'
        " The passes of upstream MLIR are flags too.",
    )
    group.add_argument(
        "-p", "--passes", dest="steps", action="append", default=[], metavar="A,B{x=1}"
    )
    group.add_argument(
        "--pass-pipeline",
        dest="steps",
        action="append",
        metavar="PIPELINE",
        help="as in mlir-opt, with abut's passes too",
    )
    pipelines = {f"abut-to-{level}": meaning for level, meaning in LEVELS.items()}
    for name, help in (pipelines | dict.fromkeys(PASSES)).items():
        group.add_argument(f"--{name}", dest="steps", action="append_const", const=name, help=help)
    return parser


def _flags_of(parser: ArgumentParser) -> set[str]:
    return set(re.findall(r"(?<![\w-])--[\w-]+", parser.format_usage())) | {"--help", "--passes"}


def _normalized(arguments: Sequence[str], parser: ArgumentParser) -> Iterator[str]:
    """Spells mlir-opt's habits the way argparse needs them."""
    flags = _flags_of(parser)
    for argument in arguments:
        if not (flag := re.fullmatch(r"--?([a-z][\w-]{2,})(?:=(.*))?", argument, re.DOTALL)):
            yield argument
        elif flag[1] in _DEFAULT_VALUES:
            yield f"--{flag[1]}={flag[2] or _DEFAULT_VALUES[flag[1]]}"
        elif f"--{flag[1]}" in flags and not (
            flag[2] and (flag[1] in PASSES or flag[1].startswith("abut-to-"))
        ):
            yield "--" + argument.lstrip("-")
        elif _OF_THE_PRINTER.match(flag[1]):
            yield f"--printer-flag={argument}"
        else:
            if f"--{flag[1]}" not in flags:
                yield f"--upstream-flag={flag[1]}"
            yield f"--passes={flag[1]}{f'{{{flag[2]}}}' if flag[2] else ''}"


def _pieces(source: Source, split: bool) -> Iterator[Source]:
    if not split or not isinstance(source.content, str):
        yield source
        return
    lines = 0
    for piece in _SPLIT_MARKER.split(source.content):
        yield replace(source, content="\n" * lines + piece)
        lines += piece.count("\n")


def _refuse_unknown_flags(names: Sequence[str]) -> None:
    from ..bridge.mlir import is_pass
    from ..core.diagnostics import Error, Position

    for name in (name for name in names if not is_pass(name)):
        near = get_close_matches(f"--{name}", _flags_of(_parser()), 1, cutoff=0.8)
        advice = f"did you mean {near[0]}?" if near else "see --help"
        raise Error(f"unknown flag --{name}; {advice}", Position("abut-opt"))


def _process(
    source: Source, options: argparse.Namespace, dumps: Dumps
) -> tuple[bytes, list[Diagnostic]]:
    from ..backend.kernels.target import Target
    from ..bridge.writing import bytecode_of, print_module
    from ..compiler.loading import load
    from ..compiler.request import Request
    from ..core.diagnostics import Error
    from ..dialect.analysis.functions import entry_function
    from ..passes.driver.explanation import explain_source, kernel_text
    from ..passes.driver.parsing import parse_pipelines
    from ..passes.driver.pipelines import to_level
    from ..passes.legalize.state import mark_states

    passes = parse_pipelines(options.steps)
    is_bufferized = options.abut_explain or any(each.name == "abut-bufferize" for each in passes)
    if options.abut_check_buffers and not is_bufferized:
        passes += to_level("buffers")
    try:
        unit = load(
            source, options.allow_unregistered_dialect, dims=dict(options.dims), as_written=True
        )
        with unit.active():  # Reading the source may have registered more passes.
            _refuse_unknown_flags(options.upstream_flags)
        unit.check_buffers |= options.abut_check_buffers
        if options.state:
            unit.convert()
            with unit.active():
                mark_states(entry_function(unit.xdsl(), options.entry), tuple(options.state))

        def text() -> str:
            generic, locations = options.mlir_print_op_generic, options.mlir_print_debuginfo
            return print_module(unit.mlir(), generic, locations, options.printer_flags)

        unit.around_pass = partial(dumps.around, text)
        if options.abut_explain:
            explanation = explain_source(unit, passes)
            forms = {"text": explanation.__str__, "json": explanation.json, "svg": explanation.svg}
            output = forms[options.abut_explain]() + "\n"
        elif options.abut_kernels:
            target = Request.of(threads=options.threads, target=Target.named(options.cpu)).target
            output = kernel_text(unit, passes, options.abut_kernels, target)
        else:
            unit.run(passes)
            with unit.active(), unit.timed("write"):
                output = bytecode_of(unit.mlir()) if options.emit_bytecode else text()
    except Error as error:
        return b"", error.diagnostics
    if options.mlir_timing:
        print_timings(unit.timings)
    data = output.encode() if isinstance(output, str) else output
    return data, unit.remarks + (unit.proofs if options.abut_check_buffers else [])


def _run(options: argparse.Namespace) -> bool:
    from .expectations import mismatches

    source, outputs, is_good = read_source(options.file), [], True
    is_text = not (options.abut_explain or options.abut_kernels or options.emit_bytecode)
    is_whole = not any("elide" in flag or "skip" in flag for flag in options.printer_flags)
    if options.output != "-" and not (is_text and is_whole and isinstance(source.content, str)):
        refuse_overwriting([Path(options.output)], [options.file])
    dumps = Dumps(options)
    for piece in _pieces(source, options.split_input_file):
        output, diagnostics = _process(piece, options, dumps)
        if options.verify_diagnostics:
            diagnostics = mismatches(piece, diagnostics)
        for diagnostic in diagnostics:
            print(diagnostic, file=sys.stderr)
        is_good &= all(diagnostic.severity != "error" for diagnostic in diagnostics)
        outputs.append(output)
    data = b"// -----\n".join(outputs) if any(outputs) else b""
    if options.output == "-":
        sys.stdout.buffer.write(data)
        sys.stdout.flush()
    elif is_good:
        Path(options.output).write_bytes(data)
    return is_good


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(
        list(_normalized(sys.argv[1:] if arguments is None else arguments, parser))
    )
    return exit_status(lambda: _run(options))
