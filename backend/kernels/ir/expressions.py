"""Scalar expressions over loop variables. Equal expressions are one object, which gives CSE."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self
from weakref import WeakValueDictionary

import numpy as np

from ....core.dtypes import numpy_dtype
from ....core.polynomial import Poly
from .buffers import Access, Buffer
from .variables import Loops, reduced

DOTS = {"dot": 4, "nibble_dot": 4, "pair_dot": 2}
"""How many terms each adds."""
_interned: WeakValueDictionary[tuple[object, ...], Expr] = WeakValueDictionary()


class _Interning(type):
    if not TYPE_CHECKING:

        def __call__(cls, *fields):
            if (expr := _interned.get(key := (cls, *fields))) is None:
                expr = _interned[key] = super().__call__(*fields)
            return expr


@dataclass(eq=False)
class Expr(metaclass=_Interning):
    type: str
    args: tuple[Expr, ...]

    def __post_init__(self) -> None:
        self.names: frozenset[str] = self._own_names().union(*[arg.names for arg in self.args])
        """The loop variables and the run-time values that it depends on."""

    def _own_names(self) -> frozenset[str]:
        return frozenset()

    def with_args(self, args: tuple[Expr, ...]) -> Self:
        _, _, *others = (getattr(self, name) for name in self.__match_args__)
        return self.__class__(self.type, args, *others)


@dataclass(eq=False)
class Immediate(Expr):
    bits: int


@dataclass(eq=False)
class Invariant(Expr):
    """A run-time value from outside the nest, whose bits are the low ones of an integer."""

    name: str

    def _own_names(self) -> frozenset[str]:
        return frozenset([self.name])


@dataclass(eq=False)
class Index(Expr):
    """An i64 that is linear in the loop variables."""

    poly: Poly

    def _own_names(self) -> frozenset[str]:
        return self.poly.names


@dataclass(eq=False)
class Load(Expr):
    """If its type is wider than the buffer's elements, it takes several of them."""

    access: Access

    def _own_names(self) -> frozenset[str]:
        return self.access.address.names


@dataclass(eq=False)
class Gather(Expr):
    """The element at the sum of its two arguments: a computed address, and an `Index`."""

    buffer: Buffer


@dataclass(eq=False)
class Apply(Expr):
    """An op of `arith` or `math`, by its short name, or one of these.

    fmuladd     a * b + c, rounded once or twice.
    scale       a times 2 to the whole power b.
    dot         c + the products of the four unsigned bytes of a with the four signed bytes of b.
    nibble_dot  The same, where the bytes of a or of b are below 16.
    pair_dot    c + the products of the two signed halves of a with the two signed bytes of b.
    """

    op: str
    mode: str
    """The predicate of a comparison, or a rounding mode other than the default."""


@dataclass(eq=False)
class Checked(Expr):
    """Its first argument, if the second holds. Else the program fails and reports the others:
    the number of the check, then the values that its message shows.
    """


@dataclass(eq=False)
class Accumulator(Expr):
    """The running value with this number, in the enclosing `Reduce`."""

    number: int


@dataclass(eq=False)
class Reduce(Expr):
    """The arguments are the initial values, then their updates. It gives the first value."""

    sizes: tuple[Poly, ...]
    numbers: tuple[int, ...]

    def _own_names(self) -> frozenset[str]:
        return frozenset().union(*(size.names for size in self.sizes))

    @property
    def loops(self) -> Loops:
        return {reduced(d): size for d, size in enumerate(self.sizes)}

    @property
    def initials(self) -> tuple[Expr, ...]:
        return self.args[: len(self.numbers)]

    @property
    def updates(self) -> tuple[Expr, ...]:
        return self.args[len(self.numbers) :]

    @property
    def accumulators(self) -> list[Expr]:
        pairs = zip(self.initials, self.numbers, strict=True)
        return [Accumulator(initial.type, (), number) for initial, number in pairs]


def load(access: Access, type: str | None = None) -> Load:
    return Load(type or access.buffer.element, (), access)


def index(poly: Poly | int) -> Index:
    return Index("i64", (), Poly.of(poly))


def number(value: float, type: str) -> Immediate:
    if type.startswith("i"):
        return Immediate(type, (), int(value) % 2 ** int(type[1:]))
    stored = np.array(value, numpy_dtype(type)).tobytes()
    return Immediate(type, (), int.from_bytes(stored, "little"))


def apply(op: str, *args: Expr | float, mode: str = "") -> Apply:
    """An op whose result has the type of its operands. Numbers take that type too."""
    type = next(arg.type for arg in args if isinstance(arg, Expr))
    operands = tuple(arg if isinstance(arg, Expr) else number(arg, type) for arg in args)
    return Apply("i1" if op in ("cmpi", "cmpf") else type, operands, op, mode)


def compare(left: Expr, predicate: str, right: Expr | float) -> Apply:
    return apply("cmpi" if left.type.startswith("i") else "cmpf", left, right, mode=predicate)


def select(condition: Expr, then: Expr | float, otherwise: Expr | float) -> Apply:
    choices = apply("select", then, otherwise)
    return Apply(choices.type, (condition, *choices.args), "select", "")


def convert(op: str, value: Expr, type: str) -> Expr:
    return value if value.type == type else Apply(type, (value,), op, "")


def is_op(expr: Expr, *ops: str) -> bool:
    return isinstance(expr, Apply) and expr.op in ops


def walk(roots: Iterable[Expr], into_loops: bool = True) -> Iterator[Expr]:
    """Each expression once, after its arguments. Without `into_loops`, no update of a `Reduce`."""
    seen: set[Expr] = set()
    stack = [(root, False) for root in roots][::-1]
    while stack:
        expr, is_expanded = stack.pop()
        if is_expanded:
            yield expr
        elif expr not in seen:
            seen.add(expr)
            if not (args := expr.args):
                yield expr
                continue
            if not into_loops and isinstance(expr, Reduce):
                args = expr.initials
            stack.append((expr, True))
            stack += [(arg, False) for arg in args[::-1]]


def loads(roots: Iterable[Expr]) -> list[Load]:
    return [expr for expr in walk(roots) if isinstance(expr, Load)]


def rewrite(roots: Iterable[Expr], change: Callable[[Expr], Expr | None]) -> list[Expr]:
    """Applies `change` from the leaves up. It returns None to keep an expression."""
    roots, new = list(roots), {}
    for expr in walk(roots):
        args = expr.args and tuple([new[arg] for arg in expr.args])
        rebuilt = expr if args == expr.args else expr.with_args(args)
        new[expr] = change(rebuilt) or rebuilt
    return [new[root] for root in roots]


def replace(root: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    """Replaces whole subexpressions, the outermost first."""
    new: dict[Expr, Expr] = {}
    for expr in walk([root]):
        args = tuple([new[arg] for arg in expr.args])
        new[expr] = replacements.get(expr) or (expr if args == expr.args else expr.with_args(args))
    return new[root]


def substitute(roots: Iterable[Expr], values: Mapping[str, Poly]) -> list[Expr]:
    def change(expr: Expr) -> Expr | None:
        if expr.args or values.keys().isdisjoint(expr.names):
            return None
        if isinstance(expr, Load):
            return load(expr.access.substitute(values), expr.type)
        return index(expr.poly.substitute(values)) if isinstance(expr, Index) else None

    return rewrite(roots, change)


def polynomials(nodes: Iterable[Expr]) -> list[Poly]:
    """The addresses and the indices among these expressions."""
    leaves = (expr for expr in nodes if isinstance(expr, Load | Index))
    return [leaf.access.address if isinstance(leaf, Load) else leaf.poly for leaf in leaves]
