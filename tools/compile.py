"""abut-compile: writes an object file and its C header."""

from __future__ import annotations

import argparse
import re
from collections.abc import Sequence
from pathlib import Path

from .common import (
    ArgumentParser,
    exit_status,
    observed,
    read_source,
    refuse_overwriting,
    request_of,
)


def _run(options: argparse.Namespace) -> bool:
    from ..compiler.object_file import compile_object

    header_path = options.output.with_suffix(".h")
    refuse_overwriting([options.output, header_path], [options.file])
    prefix = options.prefix or re.sub(r"\W|^(?=\d)", "_", options.output.stem, flags=re.ASCII)
    with observed(options) as observer:
        source, request = (
            read_source(options.file),
            request_of(options, options.cpu, options.target),
        )
        code, header = compile_object(source, request, prefix, observer)
    options.output.write_bytes(code)
    header_path.write_text(header)
    return True


def main(arguments: Sequence[str] | None = None) -> int:
    parser = ArgumentParser("abut-compile", "Compiles a program to an object file.")
    parser.add_entry_options()
    parser.add_argument(
        "-o", dest="output", type=Path, required=True, help="model.o; model.h goes beside it"
    )
    parser.add_argument("--prefix", help="of the C names; by default the output's name")
    parser.add_argument("--target", metavar="TRIPLE", help="aarch64-linux-gnu or x86_64-linux-gnu")
    parser.add_argument("--cpu", help="any of LLVM's names, such as x86-64-v3 or neoverse-n1")
    options = parser.parse_args(arguments)
    if options.output.suffix == ".h" or not options.output.name:
        parser.error("-o names the object file; the header is written beside it")
    return exit_status(lambda: _run(options))
