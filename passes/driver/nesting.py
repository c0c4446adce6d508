"""Pipelines in the syntax of `mlir-opt --pass-pipeline`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...core.diagnostics import Error
from .base import BridgedPass

if TYPE_CHECKING:
    from .compilation import Compilation

_TOKEN = re.compile(r""""[^"]*"|'[^']*'|[(){}\[\],]""")
_ELEMENT = re.compile(r"([\w.-]+)\s*(?:\{(?P<options>.*)\}|\((?P<nested>.*)\))?", re.DOTALL)


class PipelineItem(NamedTuple):
    """A pass with its options, or the name of an op with the pipeline that runs on it."""

    text: str
    name: str
    options: str
    nested: str | None


def elements_of(pipeline: str) -> Iterator[PipelineItem]:
    depth, ends = 0, [-1]
    for token in _TOKEN.finditer(pipeline):
        depth += (token[0] in "({[") - (token[0] in ")}]")
        if depth == 0 and token[0] == ",":
            ends.append(token.start())
    for start, end in zip(ends, [*ends[1:], len(pipeline)], strict=True):
        if text := pipeline[start + 1 : end].strip():
            if depth or not (found := _ELEMENT.fullmatch(text)):
                raise Error(f"invalid pass pipeline '{pipeline}': cannot read '{text}'")
            yield PipelineItem(text, found[1], found["options"] or "", found["nested"])


@dataclass(frozen=True)
class NestedPass(BridgedPass):
    """Runs passes on each module that lies directly in the program's own."""

    name = "builtin.module"
    passes: tuple[ModulePass, ...]

    def run(self, unit: Compilation) -> None:
        outer = unit.xdsl()
        for inner in [op for op in outer.ops if isinstance(op, ModuleOp)]:
            unit.replace(inner.clone())
            for each in self.passes:
                unit.apply(each)
            Rewriter.replace_op(inner, unit.xdsl())
        unit.replace(outer)
