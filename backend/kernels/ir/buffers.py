"""The memory that nests read and write."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

from numpy.typing import NDArray

from ....core.dtypes import element_bytes
from ....core.polynomial import Poly

HALVES = ("f16", "bf16")
FLOATS = (*HALVES, "f32", "f64")
ITEM_BYTES = {name: element_bytes(name) for name in ("i1", "i8", "i16", "i32", "i64", *FLOATS)}
"""The element types that kernels compute with, and the size of each."""


class Role(Enum):
    ARGUMENT = auto()
    RESULT = auto()
    STATE = auto()
    CONSTANT = auto()
    TEMPORARY = auto()
    SCRATCH = auto()
    """A kernel's own, of which each thread has one."""
    UNKNOWN = auto()
    """Of unknown origin, such as a buffer that a loop carries."""


@dataclass(frozen=True)
class Recipe:
    """The contents of a constant, which are computed only if a kernel ends up reading them."""

    key: str
    """Equal for equal contents, in all variants of a program."""
    compute: Callable[[], NDArray[Any]]


class CheckedIndex(NamedTuple):
    """The call has checked that `step` times each iteration of a loop is within `extent`."""

    step: Poly
    loop: Poly
    extent: Poly
    iterations: Poly
    """Of the whole nest, which is not checked if it has none."""


@dataclass(eq=False)
class Buffer:
    role: Role
    element: str
    count: Poly
    name: str = ""
    escapes: bool = False
    """Whether anything but a loop nest uses it."""
    recipe: Recipe | None = None
    checked: set[CheckedIndex] = field(default_factory=set)
    aliases: set[Buffer] | None = None
    """For a buffer of unknown origin, all that it can be. None if that is not known either."""

    @property
    def is_private(self) -> bool:
        """Whether only loop nests ever see its contents."""
        return self.role is Role.TEMPORARY and not self.escapes

    def may_alias(self, other: Buffer) -> bool:
        return self is other or self._can_be(other) or other._can_be(self)

    def _can_be(self, other: Buffer) -> bool:
        if self.aliases is not None:
            return other in self.aliases
        return self.role is Role.UNKNOWN and (other.role is Role.UNKNOWN or other.escapes)


class Access(NamedTuple):
    buffer: Buffer
    address: Poly
    """In elements, and linear in the loop variables."""

    def substitute(self, values: Mapping[str, Poly]) -> Access:
        return Access(self.buffer, self.address.substitute(values))

    def moved(self, elements: Poly | int) -> Access:
        return Access(self.buffer, self.address + elements)

    def stride(self, name: str) -> Poly:
        return self.address.coefficient(name)
