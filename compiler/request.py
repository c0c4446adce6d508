"""What a compilation is asked for. With the source, this decides the code."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from numbers import Integral

from ..backend.kernels.target import Target
from ..core.diagnostics import Error
from ..core.indexing import Outputs, outputs_of
from ..core.pairing import Pairs, pairs_of
from ..core.threads import thread_count
from .backends import Backend, backend_named

_CLEAR_LINE = "\r\x1b[K"
_NO_LIMIT = 2**62


@dataclass(frozen=True)
class Request:
    entry: str | None
    backend: Backend
    target: Target
    dims: dict[str, int]
    state: Pairs
    outputs: Outputs | None
    memory_limit: int | None
    check: bool

    @staticmethod
    def of(
        entry: str | None = None,
        backend: str = "native",
        threads: int | None = None,
        dims: Mapping[str, int] | None = None,
        target: Target | None = None,
        state: object = None,
        outputs: object = None,
        memory_limit: int | None = None,
    ) -> Request:
        if not isinstance(dims := {} if dims is None else dims, Mapping):
            raise Error(f"dims is {dims!r}, but must map the names of extents to sizes")
        for name, size in dims.items():
            if not isinstance(size, Integral) or isinstance(size, bool) or size < 0:
                raise Error(f"dims gives {name!r} the size {size!r}, which no extent can have")
        if memory_limit is not None:
            if not isinstance(memory_limit, Integral) or memory_limit is True or memory_limit < 1:
                raise Error(
                    f"memory_limit is {memory_limit!r}, but must be a positive int of bytes"
                )
            if not backend_named(backend).tune:
                raise Error(f"the {backend} back end has no workspace for memory_limit to limit")
        return Request(
            entry,
            backend_named(backend),
            (target or Target.host()).for_threads(thread_count(threads)),
            {name: int(size) for name, size in dims.items()},
            pairs_of(state),
            outputs_of(outputs),
            None if memory_limit is None else min(int(memory_limit), _NO_LIMIT),
            check=bool(os.environ.get("ABUT_CHECK_BUFFERS")),
        )

    def for_threads(self, threads: int) -> Request:
        return replace(self, target=self.target.for_threads(threads))


@dataclass
class Observer:
    progress: Callable[[str], None] | None = None
    """Is told each stage as it starts."""
    timings: list[tuple[str, float]] = field(default_factory=list)

    @staticmethod
    @contextmanager
    def on_terminal(after_seconds: float = 0.0) -> Iterator[Observer]:
        """An observer that shows the current stage if standard error is a terminal."""
        due, is_shown = time.monotonic() + after_seconds, False

        def show(stage: str) -> None:
            nonlocal is_shown
            if time.monotonic() >= due and sys.stderr and sys.stderr.isatty():
                is_shown = True
                print(f"{_CLEAR_LINE}compiling: {stage}", end="", file=sys.stderr, flush=True)

        try:
            yield Observer(show)
        finally:
            if is_shown:
                print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)
