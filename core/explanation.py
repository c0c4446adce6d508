"""The explanation: each concat, split and pad, the totals, and the memory that it all takes."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import groupby
from typing import Literal, TypeVar

from .diagnostics import Error, Position
from .formulas import Formulas, Shapes
from .picture import draw
from .polynomial import Poly
from .timeline import BufferSpan, LiveValue, listed, live_at_peak

Action = Literal["aliased", "filled", "copied"]
Kind = Literal["grows", "slides", "shrinks", "updated", "unchanged", "alternates", "copied"]
_KINDS: dict[Kind, str] = {
    "grows": "grows in place",
    "slides": "slides in place",
    "shrinks": "shrinks in place",
    "updated": "updated in place",
    "unchanged": "passes through",
    "alternates": "alternates two buffers",
    "copied": "copied",
}


@dataclass
class Outcome:
    """What happens to one operand, or to one part of a split."""

    index: int
    type: str
    bytes: int | None
    action: Action
    reason: str | None = None
    formula: Poly | None = None
    """Its bytes, if they are dynamic and follow from the extents of the arguments."""


@dataclass
class Decision:
    """What became of one op. An artifact stores it as JSON, so it holds only plain data."""

    op: str
    position: Position | None
    inplace: bool = False
    outcomes: list[Outcome] = field(default_factory=list)


@dataclass
class StateMove:
    """Bytes that a step of a stream moves to keep a state."""

    action: Literal["writes", "copies"]
    bytes: int | None
    reason: str
    when: str = ""
    """It is empty if each step moves them once."""
    formula: Poly | None = None


@dataclass
class Carried:
    """How a loop or a stream hands one tensor on."""

    op: str
    position: Position | None
    name: str
    type: str
    kind: Kind
    axis: int | None
    """Along which it is a window on a longer buffer."""
    reason: str | None
    """Why it does not stay in place."""
    moves: list[StateMove] | None = None
    """None for the value of a loop."""
    parts: list[str] = field(default_factory=list)
    """The types in which a state is stored, if that is not the declared one."""

    def __str__(self) -> str:
        along = "" if self.axis is None else f" along axis {self.axis}"
        because = f", because {self.reason}" if self.reason else ""
        count = f"{len(self.parts)} parts of " if len(self.parts) > 1 else ""
        stored = f", stored as {count}{' and '.join(dict.fromkeys(self.parts))}" * bool(self.parts)
        return f"{self.name} ({self.type}): {_KINDS[self.kind]}{along}{stored}{because}"

    def lines(self) -> list[str]:
        """Its description, and then one line for the bytes that a step moves for each reason."""
        sizes: dict[tuple[str, str, str], list[int | None]] = {}
        for move in self.moves or ():
            sizes.setdefault((move.action, move.when, move.reason), []).append(move.bytes)
        lines = [str(self), *["  a step moves 0 bytes"] * (self.moves == [])]
        for (action, when, reason), counts in sizes.items():
            size = "a dynamic number of" if (total := _total(counts)) is None else total
            lines.append(f"  a step {action} {size} bytes{when and ' '}{when}, because {reason}")
        return lines


def _total(counts: list[int | None]) -> int | None:
    return None if None in counts else sum(filter(None, counts))


_Sized = TypeVar("_Sized", Outcome, BufferSpan, StateMove)


class Explanation:
    """`str()` gives it as text. Totals leave out tensors of dynamic size."""

    def __init__(
        self,
        decisions: list[Decision],
        carried: list[Carried],
        buffers: list[BufferSpan],
        formulas: Formulas,
        arena_bytes: int | None = None,
        arena_peak: Sequence[LiveValue] | None = None,
    ):
        self._decisions = sorted(decisions, key=_source_order)
        self._carried, self._buffers, self._formulas = carried, buffers, formulas
        outcomes = [outcome for decision in decisions for outcome in decision.outcomes]
        self.copied_bytes, self.aliased_bytes, self.filled_bytes = (
            sum(outcome.bytes or 0 for outcome in outcomes if outcome.action == action)
            for action in ("copied", "aliased", "filled")
        )
        self.copies = sum(outcome.action == "copied" for outcome in outcomes)
        self.dynamic_copies = sum(o.action == "copied" and o.bytes is None for o in outcomes)
        self._peak = [buffers[i].value for i in live_at_peak([each.interval for each in buffers])]
        self._arena_peak = arena_peak
        self._arena_values = arena_peak if arena_bytes and arena_peak else ()
        self.peak_bytes = sum(each.bytes for each in self._peak)
        """The most bytes that are live at once before kernels are fused, results included."""
        self.arena_bytes = arena_bytes
        """The workspace of the compiled program; None if it depends on dynamic extents."""
        self.arena_live_bytes = None if arena_peak is None else sum(v.bytes for v in arena_peak)
        """The most bytes of that workspace that are live at once."""

    @property
    def moved_bytes(self) -> dict[str, int | None]:
        """The bytes that a step moves for each state, or None if their number is dynamic.

        Each arm of a branch counts, and one trip of a loop whose trips depend on data.
        """
        counts: dict[str, list[int | None]] = {}
        for each in self._carried:
            if each.moves is not None:
                own = counts.setdefault(each.name.removeprefix("state "), [])
                own += [move.bytes for move in each.moves]
        return {name: _total(each) for name, each in counts.items()}

    def for_shapes(self, shapes: Shapes) -> Explanation:
        """The same with byte counts for dynamic sizes, given the shapes of the arguments.

        `shapes` has one for each argument, where None leaves it open, or maps names to shapes. A
        size that depends on the values in an argument, or on the trips of a loop, stays dynamic.
        """
        values = self._formulas.values(shapes)

        def counted(sized: _Sized) -> _Sized:
            if sized.formula is None or not sized.formula.names <= values.keys():
                return sized
            if (count := sized.formula.estimate(values)) < 0:
                raise Error("the program cannot take these shapes: a size would be negative")
            return replace(sized, bytes=count)

        decisions = [
            replace(each, outcomes=list(map(counted, each.outcomes))) for each in self._decisions
        ]
        buffers = list(map(counted, self._buffers))
        carried = [
            replace(each, moves=each.moves and list(map(counted, each.moves)))
            for each in self._carried
        ]
        return Explanation(
            decisions,
            carried,
            buffers,
            self._formulas,
            self.arena_bytes,
            self._arena_peak,
        )

    def __str__(self) -> str:
        lines = []
        for decision in self._decisions:
            at = decision.position or Position("<unknown>")
            lines.append(at.naming_node(f"{at}: {decision.op}{' inplace' * decision.inplace}"))
            for _, run in groupby(
                decision.outcomes, lambda o: (o.action, o.reason, o.type, o.bytes)
            ):
                lines.append(f"  {_describe(decision, list(run))}")
        for (op, at), values in groupby(self._carried, lambda each: (each.op, each.position)):
            at = at or Position("<unknown>")
            lines += [
                at.naming_node(f"{at}: {op} carries"),
                *(f"  {line}" for each in values for line in each.lines()),
            ]
        dynamic = f", of which {self.dynamic_copies} of dynamic size" * bool(self.dynamic_copies)
        copies = "1 copy" if self.copies == 1 else f"{self.copies} copies"
        lines += [
            f"total: {self.copied_bytes} bytes copied in {copies}{dynamic};"
            f" {self.aliased_bytes} bytes aliased; {self.filled_bytes} bytes filled in place",
            f"peak memory: {self.peak_bytes} bytes of static buffers and results before fusion",
            *(f"  {line}" for line in listed(self._peak)),
        ]
        if self.arena_bytes is not None:
            lines.append(f"arena: {self.arena_bytes} bytes; {self.arena_live_bytes} live at once")
            lines += (f"  {line}" for line in listed(self._arena_values))
        return "\n".join(lines)

    def json(self) -> str:
        ops = [
            {
                "op": decision.op,
                "location": decision.position and _location(decision.position),
                "inplace": decision.inplace,
                "values": list(map(_shown, decision.outcomes)),
            }
            for decision in self._decisions
        ]
        totals = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        carried = [
            {"location": each.position and _location(each.position)}
            | {name: value for name, value in vars(each).items() if name != "position"}
            | {"moves": each.moves and list(map(_shown, each.moves))}
            for each in self._carried
        ]
        peaks = {
            key: [
                {"type": v.type, "bytes": v.bytes, "location": v.position and _location(v.position)}
                for v in values
            ]
            for key, values in (("peak", self._peak), ("arena_peak", self._arena_values))
        }
        return json.dumps({"ops": ops, "carried": carried, **peaks, "totals": totals}, indent=2)

    def svg(self) -> str:
        summary = f"{self.copied_bytes:,} bytes copied, {self.aliased_bytes:,} aliased"
        return draw(self._buffers, summary, self._peak, self._arena_values)


def _source_order(decision: Decision) -> tuple[int, int]:
    return (decision.position.line, decision.position.column) if decision.position else (0, 0)


def _location(position: Position) -> dict[str, object]:
    return {key: value for key, value in asdict(position).items() if value != ""}


def _shown(outcome: Outcome | StateMove) -> dict[str, object]:
    return {name: value for name, value in vars(outcome).items() if name != "formula"}


def _describe(decision: Decision, run: list[Outcome]) -> str:
    first, last = run[0], run[-1]
    noun = {"abut.split": "part", "abut.concat": "operand"}.get(decision.op)
    which = f"{noun} {first.index}" if first is last else f"{noun}s {first.index} to {last.index}"
    size = "dynamic size" if first.bytes is None else f"{first.bytes * len(run)} bytes"
    verb = "filled in place" if first.action == "filled" else first.action
    subject = f"{which} ({first.type})" if noun else first.type
    return f"{subject}: {verb}, {size}" + (f", because {first.reason}" if first.reason else "")
