"""A small builder for the text of LLVM functions. Text is far quicker to make than objects."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from itertools import count

from ....core.polynomial import ZERO, Poly
from ....core.signature import CACHE_LINE, SHOWN_VALUES
from ..ir.buffers import HALVES, ITEM_BYTES

POINTER = "!llvm.ptr"
FRAME = "frame"
Integer = Poly | int
Typed = tuple[str, str]
"""The name of a value, and its type."""


def vector_type(element: str, width: int) -> str:
    """Half floats are held as integers, since LLVM may change their bits by widening them."""
    element = "i16" if element in HALVES else element
    return element if width == 1 else f"vector<{width}x{element}>"


def storage_type(element: str) -> str:
    """A vector of i1 would be packed into bits, but in memory each takes a byte."""
    return "i8" if element == "i1" else vector_type(element, 1)


def _names(values: Sequence[str]) -> str:
    return ", ".join([f"%{value}" for value in values])


def _successor(block: str, values: Sequence[Typed] = ()) -> str:
    if not values:
        return f"^{block}"
    return f"^{block}({_names([v for v, _ in values])} : {', '.join([t for _, t in values])})"


def padded(report: Sequence[str]) -> list[Poly]:
    """The number of a check, and all of its values."""
    return [*map(Poly.of, report), *[ZERO] * (1 + SHOWN_VALUES - len(report))]


class Code:
    """Values are names without their `%`, so that polynomials can be made of them.

    All integers are i64. What is pure is emitted once for each scope.
    """

    can_branch = True

    def __init__(self) -> None:
        self.declarations: set[str] = set()
        self._prologue: list[str] = []
        self._lines: list[str] = []
        self._numbers = count()
        self._constants: dict[str, str] = {}
        self._known: dict[object, str] = {}

    def __str__(self) -> str:
        return "\n".join(self._prologue + self._lines)

    def name(self) -> str:
        return f"v{next(self._numbers):04}"

    def line(self, text: str) -> None:
        self._lines.append(text)

    def value(self, text: str) -> str:
        name = self.name()
        self._lines.append(f"%{name} = {text}")
        return name

    def pure(self, text: str) -> str:
        if (known := self._known.get(text)) is None:
            known = self._known[text] = self.value(text)
        return known

    def at_the_top(self, text: str) -> str:
        if (known := self._constants.get(text)) is None:
            known = self._constants[text] = self.name()
            self._prologue.append(f"%{known} = {text}")
        return known

    def op(self, name: str, type: str, *operands: str) -> str:
        return self.pure(f"llvm.{name} {_names(operands)} : {type}")

    def intrinsic(self, name: str, result: str, *operands: Typed, attributes: str = "") -> str:
        names, types = zip(*operands, strict=True)
        signature = f"({', '.join(types)}) -> {result}"
        return self.pure(f'"llvm.intr.{name}"({_names(names)}) {attributes}: {signature}')

    def convert(self, name: str, value: str, source: str, target: str) -> str:
        if source == target:
            return value
        return self.pure(f"llvm.{name} %{value} : {source} to {target}")

    def constant(self, bits: int, element: str, width: int = 1) -> str:
        type = vector_type(element, width)
        is_float = element in ("f32", "f64")
        literal = f"0x{bits:0{2 * ITEM_BYTES[element]}X}" if is_float else str(bits)
        literal = f"dense<{literal}>" if width > 1 else literal
        return self.at_the_top(f"llvm.mlir.constant({literal} : {type}) : {type}")

    def counting(self, element: str, width: int) -> str:
        type = vector_type(element, width)
        return self.at_the_top(f"llvm.mlir.constant(dense<{list(range(width))}> : {type}) : {type}")

    def integer(self, poly: Integer) -> str:
        poly = Poly.of(poly)
        if poly.constant is not None:
            return self.constant(poly.constant % 2**64, "i64")
        if (known := self._known.get(poly)) is None:
            # Older values go first and the constant last, so that neighbours share the rest.
            terms = sorted(poly.terms.items(), key=lambda term: (not term[0], term[0][::-1]))
            products = [self._product(*term) for term in terms]
            known = self._known[poly] = reduce(lambda a, b: self.op("add", "i64", a, b), products)
        return known

    def _product(self, names: tuple[str, ...], factor: int) -> str:
        factors = [self.integer(factor), *names] if factor != 1 or not names else names
        return reduce(lambda a, b: self.op("mul", "i64", a, b), factors)

    def _binary(self, name: str, fold: Callable[[int, int], int], a: Integer, b: Integer) -> Poly:
        x, y = Poly.of(a).constant, Poly.of(b).constant
        if x is not None and y is not None:
            return Poly.of(fold(x, y))
        operands = self.integer(a), self.integer(b)
        if name in ("smin", "smax"):
            return Poly.of(self.intrinsic(name, "i64", *((each, "i64") for each in operands)))
        return Poly.of(self.op(name, "i64", *operands))

    def minimum(self, a: Integer, b: Integer) -> Poly:
        return self._binary("smin", min, a, b)

    def maximum(self, a: Integer, b: Integer) -> Poly:
        return self._binary("smax", max, a, b)

    def quotient(self, a: Integer, b: Integer) -> Poly:
        exact = Poly.of(a).exact_quotient(Poly.of(b)) if Poly.of(b).constant else None
        return self._binary("udiv", int.__floordiv__, a, b) if exact is None else exact

    def remainder(self, a: Integer, b: Integer) -> Poly:
        is_exact = Poly.of(b).constant and Poly.of(a).exact_quotient(Poly.of(b))
        return ZERO if is_exact else self._binary("urem", int.__mod__, a, b)

    def ceiling(self, a: Integer, b: Integer) -> Poly:
        is_exact = Poly.of(b).constant and Poly.of(a).exact_quotient(Poly.of(b))
        return self.quotient(a if is_exact else Poly.of(a) + b - 1, b)

    def compare(self, a: Integer, predicate: str, b: Integer) -> str:
        return self.op(f'icmp "{predicate}"', "i64", self.integer(a), self.integer(b))

    def select(self, condition: str, a: Integer, b: Integer) -> Poly:
        return Poly.of(self.op("select", "i1, i64", condition, self.integer(a), self.integer(b)))

    def pointer(self, base: str, offset: Integer, element: str) -> str:
        offset, type = Poly.of(offset), storage_type(element)
        constant = offset.terms.get((), 0)
        constant = constant if abs(constant) < 2**27 else 0  # The most that an attribute holds.
        if (varying := offset - constant) != 0:
            place = f"%{base}[%{self.integer(varying)}] : ({POINTER}, i64)"
            base = self.pure(f"llvm.getelementptr {place} -> {POINTER}, {type}")
        if constant:
            base = self.pure(
                f"llvm.getelementptr %{base}[{constant}] : ({POINTER}) -> {POINTER}, {type}"
            )
        return base

    def load(self, pointer: str, type: str, alignment: int = 8) -> str:
        return self.value(f"llvm.load %{pointer} {{alignment = {alignment}}} : {POINTER} -> {type}")

    def store(self, value: str, pointer: str, type: str, alignment: int = 8) -> None:
        self.line(
            f"llvm.store %{value}, %{pointer} {{alignment = {alignment}}} : {type}, {POINTER}"
        )

    def stack(self, element: str, elements: int) -> str:
        size, name = self.integer(elements), self.name()
        self._prologue.append(
            f"%{name} = llvm.alloca %{size} x {storage_type(element)} {{alignment = {CACHE_LINE}}}"
            f" : (i64) -> {POINTER}"
        )
        return name

    def call(self, function: str, *arguments: Typed | Integer, result: str = "") -> str:
        pairs = [a if isinstance(a, tuple) else (self.integer(a), "i64") for a in arguments]
        types = ", ".join([type for _, type in pairs])
        text = f"llvm.call @{function}({_names([n for n, _ in pairs])}) : ({types}) -> ({result})"
        return self.value(text) if result else self.line(text) or ""

    def require(self, condition: str, report: Callable[[], Sequence[str]]) -> None:
        """Unless `condition` holds, leaves the kernel. `report` gives the number and the values."""
        failure, rest = self.name(), self.name()
        self.line(f"llvm.cond_br %{condition}, ^{rest}, ^{failure}\n^{failure}:")
        with self._scope():
            self.call("abut_fail", (FRAME, POINTER), *padded(report()))
        self.line(f"llvm.return %{self.integer(0)} : i64\n^{rest}:")

    @contextmanager
    def _scope(self) -> Iterator[None]:
        size = len(self._known)
        yield
        while len(self._known) > size:
            self._known.popitem()

    def _label(self, block: str, types: Sequence[str] = ()) -> list[str]:
        names = [self.name() for _ in types]
        arguments = ", ".join([f"%{n}: {t}" for n, t in zip(names, types, strict=True)])
        self.line(f"^{block}({arguments}):" if types else f"^{block}:")
        return names

    @contextmanager
    def when(self, condition: str) -> Iterator[None]:
        then, after = self.name(), self.name()
        self.line(f"llvm.cond_br %{condition}, ^{then}, ^{after}\n^{then}:")
        with self._scope():
            yield
        self.line(f"llvm.br ^{after}\n^{after}:")

    def choose(
        self, condition: str, types: Sequence[str], *arms: Callable[[], Sequence[str]]
    ) -> list[str]:
        """The values of the first arm if `condition` holds, and else those of the second."""
        *blocks, after = self.name(), self.name(), self.name()
        self.line(f"llvm.cond_br %{condition}, ^{blocks[0]}, ^{blocks[1]}")
        for block, arm in zip(blocks, arms, strict=True):
            self._label(block)
            with self._scope():
                self.line(f"llvm.br {_successor(after, list(zip(arm(), types, strict=True)))}")
        return self._label(after, types)

    @contextmanager
    def _loop(
        self, start: Integer, end: Integer, step: Integer, state: Sequence[Typed], out: list[str]
    ) -> Iterator[tuple[Poly, list[str]]]:
        """The body updates the list of values that it is given. `out` gets the last ones."""
        types, distance = [type for _, type in state], (Poly.of(end) - start).constant
        if distance is not None and 0 < distance <= (Poly.of(step).constant or 0):
            yield Poly.of(start), (now := [value for value, _ in state])
            out += now
            return
        body, after = self.name(), self.name()
        first, last, stride = map(self.integer, (start, end, step))
        enter = _successor(body, [(first, "i64"), *state])
        if (distance or 0) > 0:
            self.line(f"llvm.br {enter}")
        else:
            runs = self.compare(start, "slt", end)
            self.line(f"llvm.cond_br %{runs}, {enter}, {_successor(after, state)}")
        index, *now = self._label(body, ["i64", *types])
        with self._scope():
            yield Poly.of(index), now
            following = self.value(f"llvm.add %{index}, %{stride} overflow<nsw> : i64")
            more = self.op('icmp "slt"', "i64", following, last)
            carried = list(zip(now, types, strict=True))
            again = _successor(body, [(following, "i64"), *carried])
            self.line(f"llvm.cond_br %{more}, {again}, {_successor(after, carried)}")
        out += self._label(after, types)

    @contextmanager
    def loop(self, start: Integer, end: Integer, step: Integer = 1) -> Iterator[Poly]:
        with self._loop(start, end, step, [], []) as (index, _):
            yield index

    def fold(
        self,
        start: Integer,
        end: Integer,
        step: int,
        state: Sequence[Typed],
        body: Callable[[Poly, list[str]], Sequence[str]],
    ) -> list[str]:
        """A loop that carries `state`."""
        results: list[str] = []
        with self._loop(start, end, step, state, results) as (index, now):
            now[:] = body(index, list(now))
        return results


class Library:
    """The generated functions of a program, each kept once."""

    def __init__(self) -> None:
        self.declarations: set[str] = set()
        self._names: dict[tuple[str, str], str] = {}

    def define(self, stem: str, parameters: Sequence[Typed], body: Code, result: str = "") -> str:
        listed = ", ".join(f"%{name}: {type}" for name, type in parameters)
        signature = f"({listed}) -> {result}" if result else f"({listed})"
        self.declarations |= body.declarations
        return self._names.setdefault((signature, str(body)), f"abut_{stem}_{len(self._names)}")

    def headers(self) -> str:
        """Stand-ins, for while the callers are still being lowered."""
        return "\n".join([*self.declarations, *(f"llvm.func @{n}()" for n in self._names.values())])

    def __str__(self) -> str:
        functions = [
            f"llvm.func internal @{name}{signature} attributes {{no_inline}} {{\n{body}\n}}"
            for (signature, body), name in self._names.items()
        ]
        return "\n".join([*sorted(self.declarations), *functions])
