"""A schedule: plain data that says how a kernel runs. Emission follows it and decides nothing."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import ClassVar

from ....core.polynomial import ONE, ZERO, Poly
from ....core.signature import CACHE_LINE, LaunchSite
from ..ir.buffers import Access, Buffer
from ..ir.expressions import Expr
from ..ir.nests import Nest
from ..ir.variables import NonNegative

Argument = Access | Poly


@dataclass(frozen=True)
class Cut:
    """A loop in blocks. The steps within it know a block by its `start` and its `length`."""

    name: str
    extent: Poly
    block: Poly
    share: Poly = ONE
    """The block is divided by this at run time, so that tiles stay small as their rows grow."""
    multiple: int = 0
    """If set, the blocks are made about equal at run time, in multiples of this."""

    @property
    def is_whole(self) -> bool:
        return self.extent == self.block and self.share == 1

    @property
    def start(self) -> Poly:
        return ZERO if self.is_whole else Poly.of(self.start_name)

    @property
    def length(self) -> Poly:
        is_fixed = self.share == 1 and not self.multiple and self.extent.exact_quotient(self.block)
        return self.block if self.is_whole or is_fixed else Poly.of(self.length_name)

    @property
    def longest(self) -> Poly:
        """No block is longer. Where that depends on the call, a `LaunchLoop` names it."""
        is_fixed = self.is_whole or (self.share == 1 and not self.multiple)
        return self.block if is_fixed else Poly.of(NonNegative(f"{self.name}_longest"))

    @property
    def start_name(self) -> NonNegative:
        return NonNegative(f"{self.name}_start")

    @property
    def length_name(self) -> NonNegative:
        return NonNegative(f"{self.name}_length")


class Tail(Enum):
    """What does the iterations that fill no whole vector."""

    NONE = ""
    MASKED = "masked"
    NARROW = "narrow"
    """One shorter vector if the count is known, or else scalars."""


@dataclass(frozen=True)
class Sweep:
    """The loops of a nest in their order, with `width` iterations of the innermost at once."""

    nest: Nest
    width: int
    tail: Tail
    across: int = 0
    """If set, each reduction is summed in this many lanes, along its own innermost loop."""
    loads_first: bool = False
    """Whether a store may overwrite what the same iteration reads."""
    prefetch_bytes: int = 0
    is_turned: bool = False
    """Whether the next outer loop runs inside the vector loop, to keep filters in registers."""
    sum_block: int = 0
    """If set, a sum of floats is carried into a total after this many terms in one lane."""


@dataclass(frozen=True)
class Blocks:
    """Runs `steps` for each combination of blocks, in order."""

    cuts: tuple[Cut, ...]
    steps: tuple[Step, ...]


@dataclass(frozen=True)
class Either:
    """Runs `then` if the condition is positive, and else `otherwise`."""

    condition: Poly
    then: tuple[Step, ...]
    otherwise: tuple[Step, ...]


@dataclass(frozen=True)
class Define:
    name: NonNegative
    value: Expr


@dataclass(frozen=True)
class Transpose:
    """Takes `source, source_pitch, target, target_pitch, rows, columns`, counted in the source."""

    item_bytes: int


@dataclass(frozen=True)
class StreamingCopy:
    """Takes `source, target, bytes`, and copies without bringing the target into the cache.

    A line that is written in parts is several times slower. So an unfinished one waits for the next
    tile, in the `HEADER` bytes before the source.
    """

    HEADER: ClassVar[int] = 2 * CACHE_LINE


@dataclass(frozen=True)
class Multiply:
    """Updates a panel of sums, a block of registers at a time.

    Takes `sums, rows, accumulate`, the sizes `depth0` to `depth2`, and what `update` names.
    """

    update: Expr
    panels: tuple[Buffer, ...]
    """The buffers that are read as vectors. All others are broadcast."""
    tabled: tuple[Buffer, ...]
    """Those that differ from row to row. Each comes with a table, `{name}_rows`, of offsets."""
    heights: tuple[int, ...]
    vectors: int
    lanes: int
    prefetched: Buffer | None = None
    """A packed panel. Each block of rows asks for a share of the one that follows it."""
    upcoming: tuple[int, ...] = ()
    """The bytes to prefetch for each row, from `next{i}` on and `pitch{i}` bytes apart."""


@dataclass(frozen=True)
class Carry:
    """Ends a block of terms. Takes `sums, totals, count`, and the terms `before` and `after` it.

    It leaves in `sums` what the next block starts from, or after the last block the whole sums.
    """

    element: str
    lanes: int


@dataclass(frozen=True)
class OutlierTest:
    """Takes `source, row_stride, column_stride, rows, columns, channels, verdict`.

    It stores 1 in `verdict` if a value of the tile is not finite, or dwarfs all of another pixel.
    """

    lanes: int


@dataclass(frozen=True)
class WinogradInput:
    """Takes `source, row_stride, column_stride, rows, columns, channels, target, pitch`."""

    lanes: int


@dataclass(frozen=True)
class WinogradOutput:
    """Takes `source, rows, columns, target, row_stride`."""

    pitch: int
    width: int
    lanes: int


Routine = (
    Transpose | StreamingCopy | Multiply | Carry | OutlierTest | WinogradInput | WinogradOutput
)


@dataclass(frozen=True)
class RoutineCall:
    routine: Routine
    arguments: Mapping[str, Argument]


Step = Sweep | Blocks | Either | Define | RoutineCall


@dataclass(frozen=True, eq=False)
class Kernel:
    """Each combination of blocks is one task, which any thread may take."""

    kind: str
    cuts: tuple[Cut, ...]
    steps: tuple[Step, ...]
    work: Poly
    """In scalar operations, to tell whether threads are worth waking."""


@dataclass(frozen=True, eq=False)
class LaunchLoop:
    """Neighbouring launches that run once for each combination of blocks."""

    cuts: tuple[Cut, ...]
    held: tuple[Buffer, ...]
    """The buffers that must last through all the blocks."""


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    arguments: Mapping[str, Argument]
    """What the kernel's pointers and run-time values are, in the program."""
    site: LaunchSite
    may_fail: bool
    gate: Poly = ONE
    """It runs only if this is positive, which chooses between kernels at run time."""
    loop: LaunchLoop | None = None
    defines: tuple[Define, ...] = ()
    """Values from its results, for the later launches of its loop."""

    @property
    def buffers(self) -> list[Buffer]:
        own = [each.buffer for each in self.arguments.values() if isinstance(each, Access)]
        return [*own, *self.loop.held] if self.loop else own
