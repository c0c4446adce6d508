"""The orders in which the passes run. Each pipeline starts from the source."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from xdsl.passes import ModulePass

from ...core.diagnostics import Error
from ..bufferize import BufferizePass
from ..codegen import CodegenPass
from ..legalize.drop_annotations import DropAnnotationsPass
from ..legalize.lower_to_linalg import LowerChecksPass, LowerToLinalgPass
from ..optimize.canonicalize import CanonicalizePass
from ..optimize.prerequisites import legalize
from .nesting import NestedPass, PipelineItem, elements_of
from .registry import LEVELS, PASSES, pass_named
from .upstream import UpstreamPass

_STEP = r"([\w.-]++)(?:\{([^{}]*)\})?"
_OPTION = re.compile(r"""([\w-]+)(?:=("[^"]*"|'[^']*'|\S*))?""")
_FLAGS = {"": True, "true": True, "1": True, "false": False, "0": False}
_ON_FUNCTIONS = ("any", "func.func")


def for_native_code(place: bool = True, canonicalize: bool = True) -> list[ModulePass]:
    """To buffers. The checks stay `abut.check`, which can show run-time values."""
    passes = legalize(raising=True, checks_memrefs=True)
    passes += [CanonicalizePass(cse=True)] if canonicalize else []
    last = BufferizePass(place, standalone=False, allow_unknown_ops=False)
    return [DropAnnotationsPass(), *passes, last]


def for_stage(out_params: bool = False, deallocate: bool = False) -> list[ModulePass]:
    """The same for another compiler, which has its say on the boundary."""
    last = BufferizePass(standalone=False, out_params=out_params, deallocate=deallocate)
    return [*legalize(raising=True), CanonicalizePass(cse=True), last]


def to_level(level: str, out_params: bool = False, deallocate: bool = False) -> list[ModulePass]:
    if level == "buffers":
        return [*for_stage(out_params, deallocate), LowerChecksPass()]
    if out_params or deallocate:
        raise Error(f"out_params and deallocate are options of the level buffers, not of {level}")
    if level == "llvm":
        return [*for_native_code(), CodegenPass()]
    on_tensors = [*legalize(raising=True), CanonicalizePass(cse=True)]
    return [*on_tensors, LowerToLinalgPass(), LowerChecksPass()]


def parse_steps(steps: Sequence[str | tuple[str]], bufferized: bool = False) -> list[ModulePass]:
    """The passes for lists such as "a,b{x=1}", and for nested pipelines given in a tuple.

    With `bufferized`, the pipeline to buffers is added if no step bufferizes.
    """
    passes: list[ModulePass] = []
    for step in steps:
        if isinstance(step, tuple):
            first, *others = list(elements_of(step[0])) or [None]
            is_anchored = first and not others and first.name in ("any", "builtin.module")
            passes += _nested((first.nested or "") if first and is_anchored else step[0])
            continue
        if not re.fullmatch(rf"(?:\s*{_STEP}\s*(?:,|$))*", step):
            raise Error(f"invalid list of passes '{step}'")
        for found in re.finditer(_STEP, step):
            passes += _own(found[1], found[2] or "") or [UpstreamPass(found[0])]
    is_done = not bufferized or any(isinstance(each, BufferizePass) for each in passes)
    return passes if is_done else passes + to_level("buffers")


def _nested(pipeline: str) -> list[ModulePass]:
    """For a pipeline that runs on a module. Upstream's passes in a row stay one pipeline."""
    passes: list[ModulePass] = []
    for element in elements_of(pipeline):
        for each in _passes_of(element):
            if isinstance(each, UpstreamPass) and passes and isinstance(passes[-1], UpstreamPass):
                passes[-1] = UpstreamPass(f"{passes[-1].pipeline},{each.pipeline}")
            else:
                passes.append(each)
    return passes


def _passes_of(element: PipelineItem) -> list[ModulePass]:
    upstream: list[ModulePass] = [UpstreamPass(element.text)]
    if element.nested is None:
        return _own(element.name, element.options) or upstream
    inner = _nested(element.nested)
    if all(isinstance(each, UpstreamPass) for each in inner):
        return upstream
    if element.name == "builtin.module":
        return [NestedPass(tuple(inner))]
    if element.name not in _ON_FUNCTIONS and not re.search(r"(?<![\w-])abut-", element.nested):
        return upstream
    if element.name not in _ON_FUNCTIONS:
        raise Error(f"abut's passes run on builtin.module or func.func, not on {element.name}")
    # One of abut's passes takes all the functions at once.
    return [
        UpstreamPass(f"{element.name}({each.pipeline})") if isinstance(each, UpstreamPass) else each
        for each in inner
    ]


def _own(name: str, options: str) -> list[ModulePass]:
    """Empty if it is a pass of upstream, as `canonicalize` is with upstream's options."""
    level = name.removeprefix("abut-to-")
    if name not in PASSES and (level == name or level not in LEVELS):
        return []
    kind = pass_named(name) if name in PASSES else None
    flags = ("out_params", "deallocate")
    defaults: dict[str, Any] = (
        {f.name: f.default for f in fields(kind)} if kind else dict.fromkeys(flags, False)
    )
    values: dict[str, Any] = {}
    for found in _OPTION.finditer(options):
        key, text = found[1].replace("-", "_"), (found[2] or "").strip("\"'")
        if key not in defaults and name == "canonicalize":
            return []
        if key not in defaults:
            choices = f"it has {', '.join(defaults)}" if defaults else "it has none"
            raise Error(f"invalid options for {name}: there is no option {found[1]}; {choices}")
        if isinstance(defaults[key], bool) and text not in _FLAGS:
            raise Error(f"invalid options for {name}: {found[1]} is '{text}', not true or false")
        values[key] = _FLAGS[text] if isinstance(defaults[key], bool) else text
    return [kind(**values)] if kind else to_level(level, **values)
