"""The `--mlir-print-ir-*` flags, which show the program between passes."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xdsl.passes import ModulePass


def add_dump_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("dumps", "They print the program to standard error.")
    for name, help in {
        "before-all": "before each pass",
        "after-all": "after each pass",
        "after-change": "after a pass only if that has changed it",
        "after-failure": "after a pass that fails",
        "module-scope": "accepted; a dump is always the whole module",
    }.items():
        group.add_argument(f"--mlir-print-ir-{name}", action="store_true", help=help)
    for moment in ("before", "after"):
        flag, help = f"--mlir-print-ir-{moment}", f"{moment} these passes"
        group.add_argument(flag, action="append", default=[], metavar="A,B", help=help)
    group.add_argument("--mlir-print-ir-tree-dir", type=Path, metavar="DIR", help="to files there")


class Dumps:
    def __init__(self, options: argparse.Namespace):
        self._options, self._numbers = options, count()

    @contextmanager
    def around(self, text: Callable[[], str], step: ModulePass) -> Iterator[None]:
        options, names = self._options, re.findall(r"[\w-]+", getattr(step, "pipeline", step.name))
        is_before, is_after = (
            not set(names).isdisjoint(",".join(listed).split(","))
            for listed in (options.mlir_print_ir_before, options.mlir_print_ir_after)
        )
        if is_before or options.mlir_print_ir_before_all:
            self._show(f"Before {step.name}", text())
        # A pass that fails may leave a program that cannot be printed.
        needs_old = options.mlir_print_ir_after_change or options.mlir_print_ir_after_failure
        old = text() if needs_old else ""
        try:
            yield
        except Exception:
            if options.mlir_print_ir_after_failure:
                self._show(f"Before {step.name} Failed", old)
            raise
        is_after = is_after or options.mlir_print_ir_after_all
        if is_after and ((new := text()) != old or not options.mlir_print_ir_after_change):
            self._show(f"After {step.name}", new)

    def _show(self, moment: str, text: str) -> None:
        dump = f"// -----// IR Dump {moment} //----- //\n{text}"
        if folder := self._options.mlir_print_ir_tree_dir:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{next(self._numbers)}_{moment.split()[1]}.mlir").write_text(dump, "utf-8")
        else:
            print(dump, file=sys.stderr)
