"""The file of a saved program: a shared library with two sections that describe it, as JSON.

docs/shipping.md defines the format. Every later release must read each version of it.
"""

from __future__ import annotations

import json
import os
import struct
from dataclasses import asdict
from typing import Any

from ..core.diagnostics import Diagnostic, Error, Position
from ..core.signature import Parameter, Signature, State

FORMAT = 1
DESCRIPTION, EXPLANATION = ".abut.description", ".abut.explanation"

_ELF_START = b"\x7fELF\x02\x01"
"""A file of 64 bits, with the least byte first."""
_ELF_HEADER, _SECTION_HEADER = struct.Struct("<40xQ12xHH"), struct.Struct("<I20xQQ24x")
_PARAMETER_FIELDS = ("element", "is_scalar", "is_signless", "is_late", "is_key", "name")


def describe(signature: Signature) -> dict[str, Any]:
    def parameter(each: Parameter) -> dict[str, Any]:
        return {name: getattr(each, name) for name in (*_PARAMETER_FIELDS, "shape", "dims")}

    return {
        "format": FORMAT,
        "name": signature.name,
        "arguments": list(map(parameter, signature.arguments)),
        "results": list(map(parameter, signature.results)),
        "states": [
            {
                "argument": parameter(each.argument),
                "result": parameter(each.result),
                "positions": each.positions,
                "is_returned": each.is_returned,
            }
            for each in signature.states
        ],
        "failures": [
            {"message": each.message, "position": each.position and asdict(each.position)}
            for each in signature.failures
        ],
    }


def signature_of(description: dict[str, Any]) -> Signature:
    """The signature has no words, since the library keeps its frames to itself."""

    def parameter(each: dict[str, Any]) -> Parameter:
        named = {name: each[name] for name in _PARAMETER_FIELDS}
        return Parameter(tuple(each["shape"]), dims=tuple(each["dims"]), **named)

    def state(each: dict[str, Any]) -> State:
        pair = parameter(each["argument"]), parameter(each["result"])
        return State(*pair, tuple(each["positions"]), record=0, is_returned=each["is_returned"])

    def failure(each: dict[str, Any]) -> Diagnostic:
        position = each["position"] and Position(**each["position"])
        return Diagnostic("error", each["message"].replace("{}", "N"), position)

    return Signature(
        description["name"],
        list(map(parameter, description["arguments"])),
        list(map(parameter, description["results"])),
        list(map(state, description["states"])),
        failures=list(map(failure, description["failures"])),
    )


class LibraryFile:
    """Reads the sections without loading the library, which would run a foreign file's code."""

    def __init__(self, descriptor: int, name: str):
        self._descriptor, self._position = descriptor, Position(name)
        self._size = os.fstat(descriptor).st_size
        if os.pread(descriptor, len(_ELF_START), 0) != _ELF_START:
            raise Error("the file is no saved program, nor any shared library", self._position)
        start, count, of_names = _ELF_HEADER.unpack(self._read(0, _ELF_HEADER.size))
        # Linkers write this table last, so a file that is cut anywhere lacks its end.
        table = list(_SECTION_HEADER.iter_unpack(self._read(start, count * _SECTION_HEADER.size)))
        names = self._read(*table[of_names][1:]) if of_names < count else b""
        self._sections = {names[at:].partition(b"\0")[0]: place for at, *place in table}

    def section(self, name: str) -> Any:
        if (place := self._sections.get(name.encode())) is None:
            raise Error("the file is no program that abut has saved", self._position)
        try:
            return json.loads(self._read(*place))
        except ValueError:
            raise Error("the saved program is damaged", self._position) from None

    def _read(self, offset: int, size: int) -> bytes:
        if offset + size > self._size:
            raise Error(f"the file is truncated, at {self._size} bytes", self._position)
        return os.pread(self._descriptor, size, offset)
