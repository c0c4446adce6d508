"""The calling convention: one array of 64-bit words, the frame, carries everything in and out."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from .diagnostics import Diagnostic, Position
from .dtypes import numpy_dtype
from .polynomial import Poly
from .timeline import LiveValue

CACHE_LINE = 64
WORKER_SCRATCH = 3 * 2**20
"""The bytes that a worker has for a kernel's scratch. The caller's end the workspace."""
SHOWN_VALUES = 4
"""The most values that a failed check reports."""
ENTRY, WEIGHTS = "abut_entry", "abut_weights"
"""The symbols of a program's function, and of the store that it is linked with."""
SUPPORT = (
    *("abut_fail", "abut_launch", "abut_allocate", "abut_allocate_state", "abut_free"),
    *("abut_release", "abut_close", "abut_begin", "abut_save", "abut_commit", "abut_undo"),
    *("abut_state_extents", "abut_state_get", "abut_state_set", "abut_forget"),
    *("abut_truncate", "abut_select", "abut_fork"),
)
"""The functions of the support code, which all programs of a process share."""


class Word(IntEnum):
    STATUS = 0
    """0, or the number of the check that failed. The values that it shows follow."""
    HEAP = 1 + SHOWN_VALUES
    """The list of the heap blocks that are in use."""
    IDLE = HEAP + 1
    """The list of the blocks that are kept for the next allocation."""
    MEASURE = HEAP + 2
    """If set, only the extents of the results and the size of the workspace are computed."""
    WORKSPACE_BYTES = HEAP + 3
    THREADS = HEAP + 4
    WORKSPACE = HEAP + 5
    WEIGHTS = HEAP + 6
    TRACE = HEAP + 7
    """0, or where launches are recorded: the capacity, the words used, and then the records."""
    ZERO = HEAP + 8
    STATES = HEAP + 9
    """The word where the record of the first stored state starts, or 0."""
    LOG = HEAP + 10
    """0, or a block with the old bytes of all that this step has overwritten in a state."""
    LOG_BYTES = HEAP + 11
    LOG_CAPACITY = HEAP + 12
    SPENT = HEAP + 13
    """The list of the blocks that states have moved out of. The next step frees them."""
    LENDER = HEAP + 14
    """During a step, the address of the frame whose idle and spent lists it uses. Else 0."""
    DECLARED_STATES = HEAP + 15
    """The word where the record of the first declared state starts, or 0."""
    IS_PLAIN = HEAP + 16
    """If set, the states last for one call, so none needs pages that a fork could share."""
    POINTERS = HEAP + 17
    """One for each argument, then each result. Extents, strides and computed values follow."""


class Record(IntEnum):
    """The words of one state, counted from the start of its record. A `Dimension` each follows.

    A step writes only the `NEXT` words. They become the state when nothing can fail any more.
    """

    POINTER = 0
    START = 1
    CAPACITY = 2
    NEXT_POINTER = 3
    NEXT_START = 4
    NEXT_CAPACITY = 5
    IS_SET = 6
    """0 until the user or a step has given it a value."""
    LINK = 7
    """Where the next record starts, or 0."""
    RANK = 8
    ITEM_BYTES = 9
    AXIS = 10
    """Along which it is a window on a longer buffer, or -1."""
    IS_AXIS_FIRST = 11
    FAILURE = 12
    """The number of the failure for an extent without a default. That for no memory follows."""
    HAS_ROWS = 13
    """Whether `select` applies to its first dimension."""
    NEXT_DECLARED = 14
    """Where the record of the next declared state starts, or 0. `LINK` goes by what is stored."""
    NEXT_PART = 15
    """Where the record of a declared state's first part starts, or that of the next part, or 0."""
    HALF_TYPE = 16
    """For a part that is stored narrower than it is declared, 1 if it is f16 and 2 if bf16."""
    DIMENSIONS = 17
    """After the dimensions of a part follows its offset in each declared dimension."""


class Dimension(IntEnum):
    SIZE = 0
    NEXT_SIZE = 1
    DEFAULT_WORD = 2
    """While the state is not set, its size is this word plus the constant. -1 if there is none."""
    DEFAULT_CONSTANT = 3
    STATIC_SIZE = 4
    """The size that the type gives, or -1."""
    GROWS = 5
    """Whether `truncate` applies to it."""
    DECLARED_AXIS = 6
    DECLARED_STEP = 7
    """In a part, one position along it is this many along that axis of the declared state."""
    DECLARED_STRIDE = 8
    """The same in bytes, while a part is copied in or out."""


class EditFailure(IntEnum):
    """The status after an edit of a stream that has failed. `EDIT_MESSAGES` has the same order."""

    NO_MEMORY = 1
    NOTHING_GROWS = 2
    TOO_LONG = 3
    NO_SUCH_ROW = 4
    FIXED_ROWS = 5


EDIT_MESSAGES = (
    "cannot allocate the memory to edit the stream",
    "cannot truncate a stream in which no state grows",
    "cannot keep {} positions, since the longest state that grows has {}",
    "cannot select row {} of a state that has {} rows",
    "cannot select {} rows of a state whose type gives it {}",
)


@dataclass(frozen=True)
class Spacing:
    """How an array differs from a contiguous one."""

    padded: tuple[int, ...] = ()
    """The outer dimensions whose stride is given in the frame."""
    step: int = 1
    """The stride of the last dimension."""


@dataclass(frozen=True)
class Variant:
    """How the arrays of one call differ from separate contiguous ones."""

    arguments: tuple[Spacing, ...] = ()
    results: tuple[Spacing, ...] = ()
    in_their_slots: tuple[int, ...] = ()
    """The arguments that already are where the program would copy them."""


class UnsupportedVariantError(Exception):
    """The caller has to pass contiguous copies instead."""


@dataclass(frozen=True)
class ArgumentSlot:
    """Where an argument is copied to in a contiguous result, in terms of the arguments' extents."""

    result: int
    offset: Poly
    strides: tuple[Poly, ...]


@dataclass
class Parameter:
    shape: tuple[int | None, ...]
    element: str
    is_scalar: bool
    is_signless: bool
    pointer: int = 0
    """The word of the frame that holds its address."""
    extents: dict[int, int] = field(default_factory=dict)
    """The word for each dynamic dimension."""
    strides: dict[int, int] = field(default_factory=dict)
    slot: ArgumentSlot | None = None
    is_late: bool = False
    """A result whose extents depend on data. The program allocates it."""
    is_key: bool = False
    name: str | None = None
    dims: tuple[str, ...] = ()
    """The name of each extent, where the model gives one."""
    position: Position | None = None

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(numpy_dtype(self.element))


@dataclass
class PartPlace:
    """Where a part lies in its declared state."""

    offsets: list[int]
    axes: list[int]
    steps: list[int]
    """One position along dimension d of the part is `steps[d]` along the declared `axes[d]`."""


@dataclass
class State:
    """An argument and a result that a stream keeps between its steps."""

    argument: Parameter
    result: Parameter
    positions: tuple[int, int]
    """Of the two in a plain call."""
    record: int
    axis: int | None = None
    is_axis_first: bool = False
    """Whether its axis is stored outermost."""
    defaults: list[tuple[int, int] | None] = field(default_factory=list)
    """For each dimension, a word and a constant whose sum is its size if the state is not set."""
    failure: int = 0
    initial: bytes | None = None
    """The row-major value that a new stream starts from, if that is not zeros."""
    is_returned: bool = True
    """Whether a plain call returns it. An input that never changes needs no output."""
    replaced: list[int] = field(default_factory=list)
    """The dimensions that start empty only because the first step gives the state a new size."""
    parts: list[State] = field(default_factory=list)
    """If there are any, they are stored in its place, and its own record only describes it."""
    place: PartPlace | None = None

    @property
    def name(self) -> str:
        return self.argument.name or f"in{self.positions[0]}"

    def grows(self, d: int) -> bool:
        """Whether the dimension starts empty, and steps change its size."""
        starts_empty = self.argument.shape[d] is None and self.defaults[d] == (Word.ZERO, 0)
        return starts_empty and self.axis in (None, d) and d not in self.replaced

    def keeps_rows_of(self, whole: State) -> bool:
        """Whether the first dimension of this part is the first of the declared state."""
        assert self.place is not None
        runs = list(zip(self.place.axes, self.place.steps, strict=True))
        return runs[:1] == [(0, 1)] and self.argument.shape[0] == whole.argument.shape[0]

    def word(self, d: int, which: Dimension = Dimension.SIZE) -> int:
        return self.record + Record.DIMENSIONS + d * len(Dimension) + which


@dataclass(frozen=True)
class Origin:
    """An op of the source."""

    op: str
    position: Position | None


@dataclass(frozen=True)
class LaunchSite:
    """One start of a kernel, as a profile describes it. Polynomials are in its `inputs`."""

    kind: str
    origins: tuple[Origin, ...]
    inputs: tuple[str, ...]
    operations: Poly
    bytes: Poly


@dataclass
class Signature:
    """All that a caller needs to know about compiled code."""

    name: str
    arguments: list[Parameter] = field(default_factory=list)
    results: list[Parameter] = field(default_factory=list)
    states: list[State] = field(default_factory=list)
    """They are not among the arguments and the results."""
    words: int = 0
    failures: list[Diagnostic] = field(default_factory=list)
    """By their number, from 1. Each `{}` in a message stands for a value that is shown."""
    launches: list[LaunchSite] = field(default_factory=list)
    workspace_bytes: int | None = 0
    """None if it must be measured."""
    scratch_bytes: int = 0
    """At the end of the workspace, after the arena."""
    peak: list[LiveValue] = field(default_factory=list)
    """The static temporaries that are live when they take the most bytes."""
    uses_heap: bool = False
    may_write_arguments: bool = False

    @property
    def is_static(self) -> bool:
        early = [each for each in (*self.arguments, *self.results) if not each.is_late]
        early += [state.argument for state in self.states]
        return self.workspace_bytes is not None and not any(each.extents for each in early)

    @property
    def arena_bytes(self) -> int | None:
        return self.workspace_bytes and self.workspace_bytes - self.scratch_bytes

    def new_word(self, count: int = 1) -> int:
        self.words += count
        return self.words - count

    def first_words(self) -> list[int]:
        """What a new frame holds."""
        words = [0] * self.words

        def link(first: int, field: Record, states: list[State]) -> None:
            for state in states:
                words[first], first = state.record, state.record + field

        link(Word.DECLARED_STATES, Record.NEXT_DECLARED, self.states)
        link(Word.STATES, Record.LINK, [p for each in self.states for p in each.parts or [each]])
        # Beside a batch, a first extent that is always 1 is for all rows, as in broadcasting.
        has_batch = any(state.argument.shape[:1] not in ((), (1,)) for state in self.states)
        for state in self.states:
            rows = state.argument.shape[:1]
            has_rows = bool(rows) and not (has_batch and rows == (1,))
            _describe(state, has_rows, words)
            link(state.record + Record.NEXT_PART, Record.NEXT_PART, state.parts)
            has_rows = has_rows and all(part.keeps_rows_of(state) for part in state.parts)
            for part in state.parts:
                _describe(part, has_rows, words)
                if part.argument.element != state.argument.element:
                    words[part.record + Record.HALF_TYPE] = 1 + (part.argument.element == "bf16")
        return words

    def new_failure(self, message: str, position: Position | None) -> int:
        self.failures.append(Diagnostic("error", message, position))
        return len(self.failures)


def _describe(state: State, has_rows: bool, words: list[int]) -> None:
    """Fills in the words of a record that never change."""
    shape = state.argument.shape
    described = {
        Record.RANK: len(shape),
        Record.ITEM_BYTES: state.argument.dtype.itemsize,
        Record.AXIS: -1 if state.axis is None else state.axis,
        Record.IS_AXIS_FIRST: int(state.is_axis_first),
        Record.FAILURE: state.failure,
        Record.HAS_ROWS: int(has_rows),
    }
    for offset, value in described.items():
        words[state.record + offset] = value
    for d, (default, n) in enumerate(zip(state.defaults, shape, strict=True)):
        at = state.word(d, Dimension.DEFAULT_WORD)
        words[at : at + 3] = *(default or (-1, 0)), -1 if n is None else n
        words[state.word(d, Dimension.GROWS)] = int(state.grows(d))
    if place := state.place:
        for d, run in enumerate(zip(place.axes, place.steps, strict=True)):
            at = state.word(d, Dimension.DECLARED_AXIS)
            words[at : at + 2] = run
        at = state.word(len(shape))
        words[at : at + len(place.offsets)] = place.offsets


def extent_name(word: int) -> str:
    return f"n{word}"
