"""What became of each concat, split and pad, settled against the copies that really remain."""

from __future__ import annotations

import math
import uuid
from dataclasses import dataclass, field
from typing import Any, Literal

from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.dialects.builtin import NameLoc, StringAttr
from xdsl.ir import Operation, SSAValue

from ...dialect.diagnostics import Position, position_of
from ...dialect.dtypes import numpy_dtype
from ...dialect.ops import ConcatOp
from ...dialect.values import element_of, name_of, shape_of
from .reasons import Refusal

Action = Literal["aliased", "filled", "copied"]


def size_in_bytes(shape: Any, element: object) -> int | None:
    """None if an extent is dynamic."""
    dtype = numpy_dtype(element)
    return None if DYNAMIC in shape else math.prod(shape) * (dtype.itemsize if dtype else 1)


@dataclass
class Outcome:
    """What happens to one operand, or to one part of a split."""

    index: int
    type: str
    bytes: int | None
    action: Action
    reason: str | None = None


@dataclass
class Entry:
    op: str
    position: Position | None
    inplace: bool = False
    outcomes: list[Outcome] = field(default_factory=list)

    def add(self, value: SSAValue, action: Action, refusal: Refusal | None = None) -> Outcome:
        size = size_in_bytes(shape_of(value), element_of(value))
        reason = str(refusal) if refusal else None
        self.outcomes.append(Outcome(len(self.outcomes), str(value.type), size, action, reason))
        return self.outcomes[-1]


@dataclass
class Report:
    entries: list[Entry] = field(default_factory=list)
    tagged: dict[str, Outcome | str] = field(default_factory=dict)
    """For each op that may become a copy, the outcome that it decides or else its reason."""
    ops_at: dict[Position | None, str] = field(default_factory=dict)
    """The tensor ops for which one-shot bufferization might add copies of its own."""

    def entry(self, op: Operation) -> Entry:
        inplace = isinstance(op, ConcatOp) and op.inplace is not None
        self.entries.append(Entry(name_of(op), position_of(op), inplace))
        return self.entries[-1]

    def tag(self, op: Operation, subject: Outcome | str) -> None:
        """Locations are what survives bufferization, so they carry the tag."""
        name = uuid.uuid4().hex  # No name in the source can be taken for it.
        op.location = NameLoc(StringAttr(name), op.location)
        self.tagged[name] = subject
