"""abut-compile: writes an object file or a shared library, and its C header."""

from __future__ import annotations

import argparse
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

_LIBRARY = ".so"


def _run(options: argparse.Namespace) -> bool:
    from ..compiler.api import build_for
    from ..compiler.header import default_prefix
    from ..compiler.object_file import compile_object

    output, header_path = options.output, options.output.with_suffix(".h")
    refuse_overwriting([output, header_path], [options.file])
    prefix = options.prefix or default_prefix(output)
    with observed(options) as observer:
        source = read_source(options.file)
        request = request_of(options, options.cpu, options.target)
        if output.suffix == _LIBRARY:
            header = build_for(source, request, False, observer).save(output, prefix)
        else:
            code, header = compile_object(source, request, prefix, observer, options.threads != 1)
            output.write_bytes(code)
    header_path.write_text(header)
    return True


def main(arguments: Sequence[str] | None = None) -> int:
    parser = ArgumentParser(
        "abut-compile", "Compiles a program to an object file or a shared library."
    )
    parser.add_entry_options()
    parser.add_argument(
        "-o",
        dest="output",
        type=Path,
        required=True,
        help="model.o or model.so; model.h goes beside it",
    )
    parser.add_argument("--prefix", help="of the C names; by default the output's name")
    parser.add_argument("--target", metavar="TRIPLE", help="aarch64-linux-gnu or x86_64-linux-gnu")
    parser.add_argument("--cpu", help="any of LLVM's names, such as x86-64-v3 or neoverse-n1")
    options = parser.parse_args(arguments)
    if options.output.suffix not in (".o", _LIBRARY):
        parser.error(f"-o must end in .o or .so, but is '{options.output}'")
    return exit_status(lambda: _run(options))
