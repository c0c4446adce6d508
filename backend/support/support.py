"""The code that all programs call: failures, the heap, launches, the thread pool and states."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from string import Template

from ...bridge.mlir import ir, run_passes
from ...core.signature import WORKER_SCRATCH, Word
from ..kernels.emit.code import POINTER
from ..kernels.target import Target
from .blocks import block_functions
from .edits import edit_functions
from .pages import heap_only_functions, page_functions
from .parts import part_functions
from .records import record_functions

_FILES = ("support.mlir", "pool.mlir")
DECLARATIONS = f"""
llvm.func @abut_check({POINTER}, i1, i64, i64, i64, i64, i64)
llvm.func @abut_fail({POINTER}, i64, i64, i64, i64, i64)
llvm.func @abut_allocate({POINTER}, i64) -> i64
llvm.func @abut_allocate_state({POINTER}, i64) -> i64
llvm.func @abut_free({POINTER}, i64)
llvm.func @abut_launch({POINTER}, {POINTER}, {POINTER})
llvm.func @abut_begin({POINTER})
llvm.func @abut_save({POINTER}, i64, i64, i64) -> i64
"""


def template(target: Target, *names: str, more: Sequence[str] = ()) -> ir.Module:
    """The files and `more`, in the LLVM dialect."""
    text = "\n".join([*(Path(__file__).with_name(name).read_text() for name in names), *more])
    pause = 'llvm.call_intrinsic "llvm.x86.sse2.pause"() : () -> ()' if target.is_x86 else ""
    words = {word.name.lower(): word.value for word in Word} | {"worker_scratch": WORKER_SCRATCH}
    set_mask = 2 if "linux" in target.triple else 3
    module = ir.Module.parse(Template(text).substitute(words, pause=pause, set_mask=set_mask))
    run_passes(module, "convert-scf-to-cf,convert-to-llvm,reconcile-unrealized-casts")
    return module


def support_module(target: Target, has_streams: bool = True) -> ir.Module:
    shares_pages = has_streams and target.triple.endswith("linux-gnu")
    more = block_functions() + (page_functions() if shares_pages else heap_only_functions())
    more += record_functions() + part_functions() + edit_functions() if has_streams else []
    return template(target, *_FILES, more=more)
