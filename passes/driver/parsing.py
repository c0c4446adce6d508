"""Reads lists of passes, in the syntax of `mlir-opt --pass-pipeline`."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...core.diagnostics import Error
from .base import BridgedPass
from .guarded import UpstreamPass
from .pipelines import to_level
from .registry import LEVELS, PASSES, pass_named

if TYPE_CHECKING:
    from .compilation import Compilation

_TOKEN = re.compile(r""""[^"]*"|'[^']*'|[(){}\[\],]""")
_ITEM = re.compile(r"([\w.-]+)\s*(?:\{(?P<options>.*)\}|\((?P<nested>.*)\))?", re.DOTALL)
_OPTION = re.compile(r"""([\w-]+)(?:=("[^"]*"|'[^']*'|\S*))?""")
_FLAGS = {"": True, "true": True, "1": True, "false": False, "0": False}
_ON_FUNCTIONS = ("any", "func.func")


class PipelineItem(NamedTuple):
    """A pass with its options, or the name of an op with the pipeline that runs on it."""

    text: str
    name: str
    options: str
    nested: str | None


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


def parse_pipelines(pipelines: Sequence[str]) -> list[ModulePass]:
    """The passes of lists such as "a,b{x=1}", each of which may stand in `builtin.module(...)`."""
    passes: list[ModulePass] = []
    for pipeline in pipelines:
        match list(_items(pipeline)):
            case [PipelineItem(name="any" | "builtin.module", nested=str(nested))]:
                passes += _passes(nested)
            case _:
                passes += _passes(pipeline)
    return passes


def _items(pipeline: str) -> Iterator[PipelineItem]:
    depth, ends = 0, [-1]
    for token in _TOKEN.finditer(pipeline):
        depth += (token[0] in "({[") - (token[0] in ")}]")
        if depth == 0 and token[0] == ",":
            ends.append(token.start())
    for start, end in zip(ends, [*ends[1:], len(pipeline)], strict=True):
        if text := pipeline[start + 1 : end].strip():
            if depth or not (found := _ITEM.fullmatch(text)):
                raise Error(f"invalid pass pipeline '{pipeline}': cannot read '{text}'")
            yield PipelineItem(text, found[1], found["options"] or "", found["nested"])


def _passes(pipeline: str) -> list[ModulePass]:
    return [each for item in _items(pipeline) for each in _passes_of(item)]


def _passes_of(item: PipelineItem) -> list[ModulePass]:
    upstream: list[ModulePass] = [UpstreamPass(item.text)]
    if item.nested is None:
        return _own(item) or upstream
    inner = _passes(item.nested)
    if all(isinstance(each, UpstreamPass) for each in inner):
        return upstream
    if item.name == "builtin.module":
        return [NestedPass(tuple(inner))]
    if item.name not in _ON_FUNCTIONS and not re.search(r"(?<![\w-])abut-", item.nested):
        return upstream
    if item.name not in _ON_FUNCTIONS:
        raise Error(f"abut's passes run on builtin.module or func.func, not on {item.name}")
    # One of abut's passes takes all the functions at once.
    return [
        UpstreamPass(f"{item.name}({each.pipeline})") if isinstance(each, UpstreamPass) else each
        for each in inner
    ]


def _own(item: PipelineItem) -> list[ModulePass]:
    """The passes of abut that an item names. `canonicalize` with upstream's options names none."""
    make: Callable[..., Any]
    if item.name in PASSES:
        make = pass_named(item.name)
    elif item.name.startswith("abut-to-") and item.name.removeprefix("abut-to-") in LEVELS:
        make = partial(to_level, item.name.removeprefix("abut-to-"))
    else:
        return []
    defaults = {key: each.default for key, each in inspect.signature(make).parameters.items()}
    values: dict[str, Any] = {}
    for spelled, text in _OPTION.findall(item.options):
        if (key := spelled.replace("-", "_")) not in defaults:
            if item.name == "canonicalize":
                return []
            choices = f"it has {', '.join(defaults)}" if defaults else "it has none"
            raise Error(f"invalid options for {item.name}: there is no option {spelled}; {choices}")
        subject = f"invalid options for {item.name}: {spelled}"
        values[key] = _value(text.strip("\"'"), defaults[key], subject)
    made = make(**values)
    return made if isinstance(made, list) else [made]


def _value(text: str, default: object, subject: str) -> object:
    """Reads an option as the type of its default."""
    if isinstance(default, bool):
        if text not in _FLAGS:
            raise Error(f"{subject} is '{text}', not true or false")
        return _FLAGS[text]
    if isinstance(default, int):
        if not re.fullmatch(r"[0-9]{1,18}", text):
            raise Error(f"{subject} is '{text}', not a whole number")
        return int(text)
    return text
