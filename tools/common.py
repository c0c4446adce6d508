"""What the commands share. Heavy imports wait until the arguments are parsed."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from ..compiler.request import Observer, Request
    from ..core.source import Source


class _ShowVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        bases = f"xDSL {version('xdsl')}, MLIR of torch-mlir {version('torch-mlir')}"
        print(f"{parser.prog} {version('abut')} ({bases})")
        parser.exit()


class ArgumentParser(argparse.ArgumentParser):
    def __init__(self, name: str, description: str):
        super().__init__(name, description=description, allow_abbrev=False)
        self.add_argument(
            "file",
            nargs="?",
            default="-",
            help="a .mlir, .mlirbc, .onnx or .pt2 file; by default standard input",
        )
        self.add_argument("--mlir-timing", action="store_true", help="show where compile time goes")
        self.add_argument("--version", action=_ShowVersion, nargs=0, help="show it, and exit")
        self._add_model_options()

    def add_entry_options(self) -> None:
        self.add_argument("--entry", help="the function; by default main, or the only public one")
        self.add_argument("--backend", default="native", help="native (the default) or reference")
        self.add_argument(
            "--threads", type=int, help="by default, the CPUs that the process may use"
        )
        self.add_argument(
            "--memory-limit",
            type=_byte_count,
            metavar="BYTES",
            help="trade time for memory until the workspace fits, as in 8000000 or 8MiB",
        )
        self.add_argument(
            "--only",
            action="append",
            default=[],
            type=_indexed,
            metavar="OUTPUT[INDEX]",
            help="compute only these outputs, or parts of them, as in 'logits[:, -1:]'",
        )

    def _add_model_options(self) -> None:
        self.add_argument(
            "--dim",
            dest="dims",
            action="append",
            default=[],
            type=_named_size,
            metavar="NAME=SIZE",
            help="fix the extents of this name",
        )
        self.add_argument(
            "--state",
            action="append",
            default=[],
            type=_pair,
            metavar="INPUT=OUTPUT",
            help="keep this output as that input of the next step; names, patterns or positions",
        )

    def error(self, message: str) -> NoReturn:
        self.exit(1, f"{self.prog}: error: {message}\n")


def _named_size(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name or not size.strip().isdecimal():
        raise argparse.ArgumentTypeError(f"expected a name and a size, as in batch=1, not {text!r}")
    return name.strip(), int(size)


def _byte_count(text: str) -> int:
    if not (found := re.fullmatch(r"([0-9]+) *(?:([KMG])(?:iB)?)?", text)) or not int(found[1]):
        raise argparse.ArgumentTypeError(f"expected bytes, as in 8000000 or 8MiB, not {text!r}")
    return int(found[1]) * 1024 ** " KMG".index(found[2] or " ")


def _indexed(text: str) -> tuple[str, str]:
    found = re.fullmatch(r"(.+)\[(.*)\]", text)
    return (found[1], found[2]) if found else (text, "...")


def _pair(text: str) -> tuple[str, str]:
    first, _, second = (part.strip() for part in text.partition("="))
    if not first or not second:
        example = "'past.*=present.*' or 1=0"
        raise argparse.ArgumentTypeError(f"expected a pair, as in {example}, not {text!r}")
    return first, second


def exit_status(command: Callable[[], bool]) -> int:
    """Runs a command, and prints its error if it has one."""
    from ..core.diagnostics import Error

    try:
        return 0 if command() else 1
    except Error as error:
        print(error, file=sys.stderr)
    except BrokenPipeError:
        sys.stdout = None  # The reader has gone, so there is nothing left to flush to.
    except OSError as error:
        print(f"{error.filename}: error: {error.strerror}", file=sys.stderr)
    except MemoryError:
        print("error: out of memory", file=sys.stderr)
    except KeyboardInterrupt:
        return 130
    return 1


def read_source(file: str) -> Source:
    from ..core.source import Source

    return (
        Source.from_stream(sys.stdin.buffer, "<stdin>")
        if file == "-"
        else Source.from_file(Path(file))
    )


def refuse_overwriting(outputs: Sequence[Path], inputs: Sequence[str]) -> None:
    from ..core.diagnostics import Error, Position

    for output in outputs:
        if output.exists() and any(
            Path(each).exists() and output.samefile(each) for each in inputs
        ):
            raise Error("the output would overwrite an input", Position(str(output)))


def request_of(
    options: argparse.Namespace, cpu: str | None = None, triple: str | None = None
) -> Request:
    from ..backend.kernels.target import Target
    from ..compiler.request import Request

    target = Target.named(cpu, triple)
    dims = dict(options.dims)
    return Request.of(
        options.entry,
        options.backend,
        options.threads,
        dims,
        target,
        options.state,
        dict(options.only) or None,
        options.memory_limit,
    )


@contextmanager
def observed(options: argparse.Namespace) -> Iterator[Observer]:
    """Shows the current stage on a terminal, and the timings at the end if asked."""
    from ..compiler.request import Observer

    with Observer.on_terminal() as observer:
        yield observer
    if options.mlir_timing:
        print_timings(observer.timings)


def print_timings(timings: Sequence[tuple[str, float]]) -> None:
    total = sum(seconds for _, seconds in timings)
    print("===-- Execution time report --===", file=sys.stderr)
    for stage, seconds in (*timings, ("Total", total)):
        print(f"{seconds:9.4f} s ({seconds / total:6.1%})  {stage}", file=sys.stderr)
