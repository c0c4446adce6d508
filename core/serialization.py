"""Plain data as JSON and back. Only the dataclasses of `core` can be made, so no code can run."""

from __future__ import annotations

import json
from base64 import b64decode, b64encode
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from . import diagnostics, explanation, formulas, signature, timeline
from .polynomial import Poly

_CONTAINERS = {"tuple": tuple, "dict": dict, "bytes": b64decode}
_CLASSES = {
    name: kind
    for module in (diagnostics, explanation, formulas, signature, timeline)
    for name, kind in vars(module).items()
    if isinstance(kind, type) and is_dataclass(kind)
}


def encode(value: object) -> bytes:
    return json.dumps(_plain(value), separators=(",", ":")).encode()


def decode(data: bytes, files: Mapping[str, str] = {}) -> Any:
    """Gives the value back. `files` has new names for the files that its positions name."""

    def rebuilt(named: dict[str, Any]) -> Any:
        if position := named.get(diagnostics.Position.__name__):
            position[0] = files.get(position[0], position[0])
        return _rebuilt(named)

    return json.loads(data, object_hook=rebuilt)


def _plain(value: Any) -> Any:
    """Lists stay lists. Each other container becomes an object with one key, which names it."""
    if isinstance(value, list):
        return [_plain(each) for each in value]
    if isinstance(value, tuple):
        return {"tuple": _plain(list(value))}
    if isinstance(value, dict):
        return {"dict": [[_plain(key), _plain(each)] for key, each in value.items()]}
    if isinstance(value, bytes):
        return {"bytes": b64encode(value).decode()}
    if isinstance(value, Poly):
        return {"Poly": list(value.terms.items())}
    if is_dataclass(value):
        return {type(value).__name__: [_plain(getattr(value, each.name)) for each in fields(value)]}
    return value


def _rebuilt(named: dict[str, Any]) -> Any:
    ((kind, items),) = named.items()
    if kind == "Poly":
        return Poly({tuple(names): factor for names, factor in items})
    return _CONTAINERS[kind](items) if kind in _CONTAINERS else _CLASSES[kind](*items)
