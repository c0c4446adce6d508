"""Upstream's reader trusts the counts and indices in bytecode, and aborts if they are corrupt."""

from __future__ import annotations

import faulthandler
import os
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ...core.diagnostics import Error

_SPARE_BYTES, _BYTES_PER_BYTE = 2**30, 1000
_SPARE_SECONDS, _BYTES_PER_SECOND = 20, 10**4


def rehearse(read: Callable[[], object], size: int) -> None:
    """Reads `size` bytes in a forked child, and refuses them unless that child survives."""
    if not hasattr(os, "fork"):
        return
    reader, writer = os.pipe()
    with open(reader, "rb", buffering=0) as verdict:
        # Python and JAX warn of other threads, but the child needs no lock of theirs.
        with open(writer, "wb", buffering=0) as report, warnings.catch_warnings(action="ignore"):
            if not (child := os.fork()):
                try:
                    _confine(size)
                    with suppress(Error):  # The parent will meet the same one.
                        read()
                    report.write(b"!")
                finally:
                    os._exit(0)
        has_survived = verdict.read(1)
    with suppress(ChildProcessError):
        os.waitpid(child, 0)
    if not has_survived:
        raise Error("the bytecode is corrupt")


def _confine(size: int) -> None:
    """A crash must leave no trace, and a corrupt count must not use up the machine."""
    import resource

    faulthandler.disable()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    limits = {
        resource.RLIMIT_CORE: 0,
        resource.RLIMIT_CPU: _SPARE_SECONDS + size // _BYTES_PER_SECOND,
    }
    with suppress(OSError):
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        limits[resource.RLIMIT_AS] = mapped + _SPARE_BYTES + _BYTES_PER_BYTE * size
    for kind, limit in limits.items():
        with suppress(ValueError):  # The limit is lower already.
            resource.setrlimit(kind, (limit, limit))
