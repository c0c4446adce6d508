"""Why a value is copied, in words that a user can act on."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from xdsl.ir import Operation

from ....core.diagnostics import Diagnostic, Locatable, note, position_of
from ....dialect.analysis.values import name_of


class Cause(Enum):
    """The reason, and what a note at the conflicting place says. `{op}` names the op there."""

    ARGUMENT = (
        "it is a function argument; arrays from allocate() avoid the copy into a result",
        "the argument is declared here",
    )
    ARGUMENT_INSIDE = (
        "it is a function argument, whose storage is the caller's; return the whole, and pass"
        " arrays from allocate()",
        "the argument is declared here",
    )
    ARGUMENT_FOR_BUFFER = (
        "it is a function argument, whose storage is the caller's; compute it in this function",
        "the argument is declared here",
    )
    CALLERS_OWN = (
        "it is a function argument, whose storage is the caller's",
        "the argument is declared here",
    )
    CONSTANT = ("it is a constant, which has its own storage", "the constant is defined here")
    PART = (
        "it is a part of a tensor that is stored whole; join all the parts in order, or compute"
        " this part on its own",
        "it is cut from that tensor here",
    )
    REPEATED = (
        "it already has a place, as an earlier operand; a value is stored once, so make it twice",
        "this use takes it",
    )
    TAKEN = (
        "it already has a place in another tensor, and a value is stored once; give both the same"
        " run of operands",
        "this use takes it",
    )
    OVERWRITTEN = (
        "its slot is updated in place while it is still needed; move its last use earlier",
        "it is still needed here",
    )
    LATE_EXTENT = (
        "it is computed before the size of the whole is known; compute the sizes first",
        "a size becomes known only here",
    )
    OWN_EXTENT = (
        "its size is known only once {op} has made it",
        "its size becomes known only here",
    )
    LATE_VALUE = (
        "it is computed before the value that fills the rest of the whole; compute that first",
        "that value becomes known only here",
    )
    BUSY_BUFFER = (
        "the given buffer is made or used after it is computed; move {op} before that",
        "the buffer is made or used here",
    )
    SHARED_BUFFER = (
        "the given buffer may also be read as a tensor; mark this `restrict`, and let it be so",
        "it is given here",
    )
    NOT_CONTIGUOUS = (
        "it is a reshape of dimensions that are not contiguous in its slot; compute it in the"
        " reshaped form",
        "it is reshaped here",
    )
    NEEDED_WHOLE = (
        "several results or reshapes need it contiguous, and each would copy it out of the slot",
        "it is needed so here",
    )
    OUTER_BLOCK = (
        "it is defined outside this loop or branch; compute it inside",
        "it is defined here",
    )
    FROM_EARLIER_TRIP = (
        "it is carried, and lies where the last trip left it; only the concat that is handed on,"
        " whole or cut along its axis, can be built around it",
        "it is carried here",
    )
    OLD_VALUE_NEEDED = (
        "the next value overwrites a part of the old one, which {op} needs; move that earlier",
        "the old value is still needed here",
    )
    OLD_VALUE_READ = (
        "its slot holds a part of the old value, which is read until it has been computed",
        "the old value is read here",
    )
    SLOT_OVERWRITTEN = (
        "its slot is in a carried value, of which a later op overwrites a part",
        "it is joined to that value here",
    )
    COMPUTED_ANEW = ("{op} computes all of the next value", "it is computed here")
    ASSEMBLED_ANEW = (
        "{op} assembles the next value from pieces that cannot stay where they are in the old one",
        "it is assembled here",
    )
    REPLACED_IN_ARM = ("an arm of {op} replaces it", "the branch is here")
    LIES_ELSEWHERE = (
        "the next value is not computed, but is an argument or a constant, or a part of one",
        "it comes from here",
    )
    REGION_ARGUMENT = (
        "it is an argument of a region, and lies where {op} put it",
        "it enters here",
    )
    CARRIED = (
        "it is carried around a loop, whose next trip may overwrite it",
        "it is carried here",
    )
    HANDED_OVER = (
        "it also leaves through {op}, and whoever gets it may overwrite it",
        "it leaves here",
    )
    OUTLIVES = (
        "it also leaves its region through {op}, and so would outlive the slot",
        "it leaves here",
    )
    NO_ARM = (
        "no arm of the {op} computes it; each yields a value that lies elsewhere",
        "the branch is here",
    )
    OWN_BUFFER = (
        "the op that makes it cannot write into a given buffer; in place of {op}, use an op with a"
        " destination",
        "it is made here",
    )
    IN_A_BUFFER = ("it is a buffer already; have its producer write the slot", "it is given here")
    MEMORY_SPACE = (
        "it is in another memory space than the whole; allocate both in one",
        "it is defined here",
    )
    INDEPENDENT = (
        "it is an inplace concat that needs a buffer of its own",
        "that concat is here",
    )
    BOUND = (
        "the program gives {op} a buffer to write, so it is computed there; start from an empty"
        " tensor instead",
        "it is computed here",
    )
    UNALIGNED = (
        "its slot is not certain to start at a multiple of slot_alignment; pad what lies before it",
        "its slot is given here",
    )
    INSIDE_A_BYTE = (
        "its slot, or a row of it, may start inside a byte; pad what lies before it",
        "its slot is given here",
    )
    WANTS_CONTIGUOUS = (
        "{op} asks for a contiguous destination, and its slot has gaps; join along an outer axis",
        "it is asked for here",
    )
    CALLEE_LAYOUT = (
        "the callee's destination cannot have the strides or the memory space of its slot",
        "it is called here",
    )
    STORED_ELSEWHERE = ("it inserts a tensor that is stored elsewhere", "it is inserted here")
    OTHER_USE = (
        "what it inserts is also used by {op}, and so is computed in a buffer of its own",
        "it is used here",
    )
    STARTS_ELSEWHERE = (
        "what it inserts is an update of a tensor that is stored elsewhere; start from a fill, or"
        " from that slice",
        "it is updated here",
    )
    OWN_TILE = (
        "what it inserts starts from a part of the same tensor, but is not that slice updated in"
        " place: it is another part, or the old elements are still needed",
        "it is updated here",
    )
    READS_THE_WHOLE = (
        "{op} may need the tensor that is inserted into as it was, so the slice cannot be written"
        " sooner",
        "it is needed here",
    )
    LATE_SLICE = (
        "what it inserts is computed before its slice is free, and cannot wait until after {op}",
        "this comes between them",
    )
    DISABLED = ("placement is turned off", "it is defined here")


CALLER_CAN_PLACE = (Cause.ARGUMENT, Cause.ARGUMENT_INSIDE, Cause.ARGUMENT_FOR_BUFFER)
"""An `inplace` concat accepts these."""


def see(where: Locatable) -> str:
    at = position_of(where)
    return f" (see line {at.line})" if at and at.line else ""


@dataclass(frozen=True)
class Refusal:
    cause: Cause
    conflict: Locatable

    @property
    def reason(self) -> str:
        op = name_of(self.conflict) if isinstance(self.conflict, Operation) else ""
        return self.cause.value[0].format(op=op)

    @property
    def note(self) -> Diagnostic:
        return note(self.cause.value[1], self.conflict)

    def __str__(self) -> str:
        return self.reason + see(self.conflict)
