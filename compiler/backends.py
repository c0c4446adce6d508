"""The back ends, by name."""

from __future__ import annotations

from dataclasses import dataclass

from ..core.diagnostics import Error


@dataclass(frozen=True)
class Backend:
    canonicalize: bool = True
    place: bool = True
    tune: bool = True
    fuse: bool = True
    strips: bool = True


BACKENDS = {
    "native": Backend(),
    "reference": Backend(canonicalize=False, place=False, tune=False, fuse=False),
    # These show what placement, fusion and strips of rows are each worth.
    "native-unplaced": Backend(place=False),
    "native-unfused": Backend(fuse=False),
    "native-whole": Backend(strips=False),
}


def backend_named(name: str) -> Backend:
    if name not in BACKENDS:
        raise Error(f"unknown back end {name!r}; choose one of {', '.join(BACKENDS)}")
    return BACKENDS[name]
