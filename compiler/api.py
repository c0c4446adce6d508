"""`abut.compile`. The passes are imported only if the cache misses."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..backend.kernels.target import Target
from ..core.diagnostics import Error
from ..core.memory import aligned_bytes
from ..core.pairing import Key
from ..core.signature import Variant
from ..core.source import Source
from ..runtime.artifact import Artifact, Executable
from ..runtime.linking import Linker
from ..runtime.program import Program
from .cache import Cache
from .entries import CachedProgram, compiler_digest, support_code, tile_threads
from .request import Observer, Request

# An upstream context is for one thread at a time, and a child must not inherit half a compile.
COMPILING = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=COMPILING.acquire,
        after_in_parent=COMPILING.release,
        after_in_child=COMPILING.release,
    )
_linkers: list[Linker] = []
_QUIET_SECONDS = 1.0


def compile(
    source: Any,
    *,
    entry: str | None = None,
    backend: str = "native",
    threads: int | None = None,
    dims: Mapping[str, int] | None = None,
    state: Mapping[str, str] | Mapping[int, int] | Mapping[Key, Key] | None = None,
    outputs: Mapping[Any, Any] | Sequence[Key] | None = None,
    cache: bool = True,
    cpu: str | None = None,
    memory_limit: int | None = None,
) -> Program:
    """Compiles MLIR text, the path of a model, or a module, to native code.

    `entry` defaults to `main` or the only public function, and `threads` to the usable CPUs.
    `dims` fixes extents by their names. `state` maps inputs to the outputs that are their next
    values, for `Program.stream`: by name, by a pattern with one `*`, or by position. `outputs`
    lists the only outputs to compute, or maps each to the index of its wanted part. With
    `cache=False` no file is read or left behind. `cpu` names an older CPU than this one, for a
    program that will be saved. `memory_limit` is the most bytes that the workspace may have; abut
    trades time for memory to keep to it.
    """
    request = Request.of(
        entry, backend, threads, dims, _runnable(Target.named(cpu)), state, outputs, memory_limit
    )
    with Observer.on_terminal(_QUIET_SECONDS) as observer:
        return program_for(Source.of(source), request, cache, observer)


def program_for(source: Source, request: Request, use_cache: bool, observer: Observer) -> Program:
    return build_for(source, request, use_cache, observer).program()


def build_for(source: Source, request: Request, use_cache: bool, observer: Observer) -> Build:
    cache, start = Cache.of_user() if use_cache else None, time.perf_counter()
    threads = request.target.threads
    with COMPILING:
        cached = CachedProgram.of(cache, source, request)
        if artifact := cached and cached.artifact(threads):
            observer.timings.append(("cache", time.perf_counter() - start))
        else:
            from .building import build

            tuned = request.for_threads(tile_threads(threads)) if cached else request
            artifact, external_files = build(source, tuned, observer)
            if cached:
                cached.save(artifact, external_files)
        return Build(artifact, request, cache, cached)


@dataclass
class Build:
    """An artifact, with all that is needed to link it and to compile its variants."""

    artifact: Artifact
    request: Request
    cache: Cache | None
    cached: CachedProgram | None

    def program(self) -> Program:
        with COMPILING:
            if not _linkers:
                _linkers.append(Linker(support_code(self.cache, _build_support)))
            return Program(self, _linkers[0], self.request.target.threads)

    def variant(self, variant: Variant) -> Executable | None:
        def build() -> Executable | None:
            from .building import build_variant

            return build_variant(self.artifact, self.request, variant)

        with COMPILING:
            return self.cached.variant(self.artifact, variant, build) if self.cached else build()

    def save(self, path: Path, prefix: str | None = None) -> str:
        """Writes a shared library, and returns its header."""
        from .shared_library import write_library

        with COMPILING:
            return write_library(self.artifact, self.request.target, path, prefix)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (compiler_digest(), self.artifact, self.request, bool(self.cache))


def _unpickled(compiler: str, artifact: Artifact, request: Request, use_cache: bool) -> Build:
    if compiler != compiler_digest():
        raise Error("the program was pickled by another version of abut or of what it depends on")
    _runnable(request.target)
    weights = aligned_bytes(len(artifact.weights))
    weights[:] = artifact.weights
    cache = Cache.of_user() if use_cache else None
    return Build(replace(artifact, weights=weights), request, cache, None)


def _runnable(target: Target) -> Target:
    host = Target.host()
    if host.triple != target.triple or not set(host.features) >= set(target.features):
        raise Error(f"the program is for {target.cpu}, which this CPU cannot stand in for")
    return target


def _build_support() -> bytes:
    from .building import build_support

    return build_support()
