"""Which inputs are states, and which output is the next value of each."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

from .diagnostics import Error, listed

Key = str | int
"""A name, a pattern with one `*`, or a position."""
Pairs = tuple[tuple[Key, Key], ...]


def pairs_of(state: Any) -> Pairs:
    """The pairs that a mapping, or a list of pairs, gives."""
    items = state.items() if isinstance(state, Mapping) else state or ()
    pairs = list(items) if isinstance(items, Iterable) else [None]
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise Error(f"state is {state!r}, but must map inputs to outputs")
    return tuple((key_of(first, "state"), key_of(second, "state")) for first, second in pairs)  # pyright: ignore[reportGeneralTypeIssues]


def key_of(key: object, option: str) -> Key:
    if not isinstance(key, str | Integral) or isinstance(key, bool):
        raise Error(f"{option} has {key!r}, which is neither a name nor a position")
    return key if isinstance(key, str) else int(key)


def match(
    pairs: Pairs, inputs: Sequence[str], outputs: Sequence[str], other_names: Mapping[str, int]
) -> dict[int, int | None]:
    """The position of each state's output, by the position of its input.

    An input that matches a pattern but has no output gets None: it is a state that never changes.
    `other_names` are further names of outputs, with their positions.
    """
    sides = (
        PortNames("state", inputs, "input", {}),
        PortNames("state", outputs, "output", other_names),
    )
    matched: dict[int, int | None] = {}
    taken: set[int] = set()
    for pair in pairs:
        for first, second in _expanded(pair, *sides):
            i = sides[0].position(first)
            if second is None:
                matched.setdefault(i, None)
                continue
            j, earlier = sides[1].position(second), matched.get(i)
            if earlier is not None and earlier != j:
                raise Error(f"state pairs the input {inputs[i]!r} twice")
            if earlier is None and j in taken:
                raise Error(f"state pairs the output {outputs[j]!r} twice")
            matched[i] = j
            taken.add(j)
    return matched


class PortNames:
    """The inputs or the outputs of a function, as the keyword `option` of `compile` finds them."""

    def __init__(self, option: str, names: Sequence[str], role: str, others: Mapping[str, int]):
        self.option, self.names, self.role = option, names, role
        self._positions = {name: i for i, name in enumerate(names)}
        self._positions |= {name: i for name, i in others.items() if name not in self}

    def __contains__(self, name: str) -> bool:
        return name in self._positions

    def is_pattern(self, key: Key) -> bool:
        return isinstance(key, str) and "*" in key and key not in self._positions

    def position(self, key: Key) -> int:
        """A command line has only text, so digits that are no name are a position."""
        if key in self._positions:
            return self._positions[str(key)]
        if str(key).isdecimal() and int(key) < len(self.names):
            return int(key)
        raise self.lacks(f"is no {self.role} {key!r}")

    def lacks(self, what: str) -> Error:
        known = f"the {self.role}s are {listed(list(self._positions))}"
        return Error(f"{self.option}: there {what}; {known}")


def _expanded(
    pair: tuple[Key, Key], inputs: PortNames, outputs: PortNames
) -> list[tuple[Key, Key | None]]:
    first, second = pair
    if not (inputs.is_pattern(first) or outputs.is_pattern(second)):
        return [pair]
    if any(str(key).count("*") != 1 for key in pair):
        raise Error(f"state pairs {first!r} with {second!r}, but a pattern has one * on each side")
    prefix, suffix = str(first).split("*")
    stems = [
        name[len(prefix) : len(name) - len(suffix)]
        for name in inputs.names
        if name.startswith(prefix) and name[len(prefix) :].endswith(suffix)
    ]
    if not stems:
        raise inputs.lacks(f"is no input that matches {first!r}")
    wanted = {prefix + stem + suffix: str(second).replace("*", stem) for stem in stems}
    # A pattern that finds no output at all is more likely misspelled than meant so.
    if not any(name in outputs for name in wanted.values()):
        raise outputs.lacks(f"is no output {next(iter(wanted.values()))!r}")
    return [(name, output if output in outputs else None) for name, output in wanted.items()]
