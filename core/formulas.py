"""Sizes that depend on the extents of a function's arguments, as plain data."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from .diagnostics import Error
from .polynomial import Poly

Shapes = Sequence[Sequence[int] | None] | Mapping[str, Sequence[int]]


def divide_toward_zero(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def divide_upward(a: int, b: int) -> int:
    return -(-a // b)


_RELATIONS = {"lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge}
OPERATIONS: dict[str, Callable[..., int]] = {
    **{sign + name: relation for name, relation in _RELATIONS.items() for sign in "su"},
    **dict.fromkeys(["index_cast", "index_castui", "extsi", "extui", "trunci"], int),
    **dict.fromkeys(["divui", "floordivsi"], operator.floordiv),
    **dict.fromkeys(["ceildivsi", "ceildivui"], divide_upward),
    **dict.fromkeys(["minsi", "minui"], min),
    **dict.fromkeys(["maxsi", "maxui"], max),
    **dict.fromkeys(["shrsi", "shrui"], operator.rshift),
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "divsi": divide_toward_zero,
    "remsi": lambda a, b: a - b * divide_toward_zero(a, b),
    "remui": operator.mod,
    "shli": operator.lshift,
    "andi": operator.and_,
    "ori": operator.or_,
    "eq": operator.eq,
    "ne": operator.ne,
    "select": lambda condition, a, b: a if condition else b,
}
"""What each `arith` op computes. Sizes are far too small for a word's width to matter."""


def extent_name(argument: int, dimension: int) -> str:
    return f"arg{argument}_dim{dimension}"


@dataclass
class Argument:
    name: str
    shape: list[int | None]


@dataclass
class Step:
    """Defines a name by an operation that a polynomial cannot express."""

    name: str
    operation: str
    operands: list[Poly]


@dataclass
class Formulas:
    arguments: list[Argument]
    steps: list[Step]

    def values(self, shapes: Shapes) -> dict[str, int]:
        """The value of each name that `shapes` determine."""
        values = {}
        for i, shape in enumerate(self._in_order(shapes)):
            if shape is not None:
                extents = _checked(shape, self.arguments[i], i)
                values |= {extent_name(i, d): extent for d, extent in enumerate(extents)}
        for step in self.steps:
            with suppress(KeyError, ZeroDivisionError, ValueError):
                operands = [operand.estimate(values) for operand in step.operands]
                values[step.name] = int(OPERATIONS[step.operation](*operands))
        return values

    def _in_order(self, shapes: Shapes) -> Sequence[Sequence[int] | None]:
        names = [argument.name for argument in self.arguments]
        if isinstance(shapes, Mapping):
            if unknown := [name for name in shapes if name not in names]:
                raise Error(
                    f"there is no input named {unknown[0]!r}; the program has {', '.join(names)}"
                )
            return [shapes.get(name) for name in names]
        if not isinstance(shapes, Sequence) or len(shapes) != len(names):
            raise Error(f"shapes is {shapes!r}, but the program has {len(names)} arguments")
        return shapes


def _checked(shape: Sequence[int], argument: Argument, i: int) -> list[int]:
    try:
        extents = [operator.index(extent) for extent in shape]
    except TypeError:
        raise Error(f"the shape of argument {i} is {shape!r}, but must be a list of ints") from None
    pairs = zip(extents, argument.shape, strict=False)
    if len(extents) != len(argument.shape) or any(
        n < 0 or said not in (n, None) for n, said in pairs
    ):
        declared = ", ".join("?" if extent is None else str(extent) for extent in argument.shape)
        raise Error(f"argument {i} has shape [{declared}], not {extents}")
    return extents
