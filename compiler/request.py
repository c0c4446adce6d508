"""What a compilation is asked for. With the source, this decides the code."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Integral

from ..backend.kernels.target import Target
from ..core.diagnostics import Error
from ..core.pairing import Pairs, pairs_of
from ..core.threads import usable_cpus
from .backends import Backend, backend_named

_MAX_THREADS = 1024


@dataclass(frozen=True)
class Request:
    entry: str | None
    backend: Backend
    target: Target
    dims: dict[str, int]
    state: Pairs
    check: bool

    @staticmethod
    def of(
        entry: str | None = None,
        backend: str = "native",
        threads: int | None = None,
        dims: Mapping[str, int] | None = None,
        target: Target | None = None,
        state: object = None,
    ) -> Request:
        if threads is not None and not (isinstance(threads, int) and 1 <= threads <= _MAX_THREADS):
            raise Error(f"threads is {threads!r}, but must be an int from 1 to {_MAX_THREADS}")
        if not isinstance(dims := {} if dims is None else dims, Mapping):
            raise Error(f"dims is {dims!r}, but must map the names of extents to sizes")
        for name, size in dims.items():
            if not isinstance(size, Integral) or isinstance(size, bool) or size < 0:
                raise Error(f"dims gives {name!r} the size {size!r}, which no extent can have")
        return Request(
            entry,
            backend_named(backend),
            (target or Target.host()).for_threads(threads or usable_cpus()),
            {name: int(size) for name, size in dims.items()},
            pairs_of(state),
            check=bool(os.environ.get("ABUT_CHECK_BUFFERS")),
        )


@dataclass
class Observer:
    progress: Callable[[str], None] | None = None
    """Is told each stage as it starts."""
    timings: list[tuple[str, float]] = field(default_factory=list)
