"""Finds extents, indices and conditions that pass a program's run-time checks.

A run states each check as a linear constraint, which is exact where the program's arithmetic is
linear. They are solved, and the program is run again, until all pass.
"""

from __future__ import annotations

import math
import random
from collections.abc import Hashable
from dataclasses import dataclass

from .scalars import ONE, Slopes, Tracked

_NEGATED = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "gt": "le", "le": "gt"}
_NEGLIGIBLE = 1e-6
_REPAIRS = 200

Point = dict[Hashable, float]


@dataclass
class Constraint:
    """`constant` plus the weighted sum of the variables is 0, or at least 0."""

    constant: float
    weights: dict[Hashable, float]
    is_equation: bool

    def at(self, point: Point) -> float:
        return self.constant + sum(weight * point[each] for each, weight in self.weights.items())

    def holds_at(self, point: Point) -> bool:
        value = self.at(point)
        return value > -_NEGLIGIBLE and not (self.is_equation and value > _NEGLIGIBLE)

    def without(self, variable: Hashable, equation: Constraint) -> Constraint:
        """The same, given `equation`, which is solved for `variable`."""
        if variable not in self.weights:
            return self
        factor, weights = self.weights[variable] / equation.weights[variable], dict(self.weights)
        for each, weight in equation.weights.items():
            weights[each] = weights.get(each, 0) - factor * weight
        constant = self.constant - factor * equation.constant
        return Constraint(constant, _significant(weights), self.is_equation)


class Sample:
    """A value for each variable, which is drawn from `span` when a run first asks for it."""

    def __init__(self, seed: int, span: tuple[int, int]):
        self.random, self.span = random.Random(seed), span
        self.values: Point = {}
        self.reals: Point = {}
        self.preferred: Point = {}
        """Values to start from, rather than to draw."""
        self._constraints: dict[Hashable, list[Constraint]] = {}
        self._suspects: list[Hashable] = []
        """What the failed checks of the last run depend on."""

    def integer(self, variable: Hashable, width: int = 64, is_extent: bool = False) -> Tracked:
        greatest = 1 if width == 1 else 2 ** (width - 1) - 1
        if variable not in self.values:
            drawn = self.random.randint(*((0, 1) if width == 1 else self.span))
            self.values[variable] = self.preferred.get(variable, min(drawn, greatest))
            bounds = [Constraint(0, {variable: 1}, False)] if is_extent or width == 1 else []
            self._constraints[variable] = [*bounds, Constraint(greatest, {variable: -1}, False)]
        value = min(int(self.values[variable]), greatest)
        return Tracked(max(value, 0) if is_extent or width == 1 else value, {variable: 1})

    def real(self, variable: Hashable) -> Tracked:
        """One that every float type holds, of any size, so that comparisons go both ways."""
        drawn = self.reals.setdefault(
            variable, self.random.randint(-15, 15) * 2.0 ** self.random.randint(-14, 11)
        )
        return Tracked(drawn, {variable: 0})

    def demand(self, key: Hashable, condition: Tracked, wanted: bool) -> None:
        """Replaces what an earlier run demanded under the same key."""
        self._constraints[key] = self._constraints_for(condition, wanted)
        if bool(condition.value) != wanted:
            self._suspects += [each for each in condition.slopes if each in self.values]

    def _constraints_for(self, condition: Tracked, wanted: bool) -> list[Constraint]:
        if condition.origin is None:
            return [self._linear(condition - Tracked(int(wanted)), True)]
        name, a, b = condition.origin
        if name == "xori":
            a, b = (a, b) if a.slopes else (b, a)
            return self._constraints_for(a, wanted != bool(b.value))
        if name in ("andi", "ori"):
            sides = [a, b]
            if wanted == (name == "ori"):  # One side is enough.
                good = [side for side in sides if bool(side.value) == wanted]
                sides = [
                    self.random.choice(good or [side for side in sides if side.slopes] or sides)
                ]
            return [each for side in sides for each in self._constraints_for(side, wanted)]
        relation = name[-2:] if wanted else _NEGATED[name[-2:]]
        if relation == "eq":
            return [self._linear(a - b, True)]
        if relation == "ne":
            relation = "lt" if a.value < b.value else "gt"
        low, high = (a, b) if relation[0] == "l" else (b, a)
        gaps = [high - low - ONE if relation[1] == "t" else high - low]
        return [self._linear(gap, False) for gap in ([*gaps, low] if name[0] == "u" else gaps)]

    def _linear(self, scalar: Tracked, is_equation: bool) -> Constraint:
        constraint = Constraint(0, _significant(scalar.slopes), is_equation)
        constraint.constant = scalar.value - constraint.at(self.values)
        return constraint

    def improve(self) -> bool:
        """Moves toward what was demanded. False if the failure does not depend on the sample."""
        suspects, self._suspects, before = self._suspects, [], dict(self.values)
        if not suspects:
            return False
        pending = [each for group in self._constraints.values() for each in group if each.weights]
        solved, rest = _eliminate(pending, self.random)
        self._repair(rest)
        for variable, equation in reversed(solved):
            self.values[variable] -= round(equation.at(self.values) / equation.weights[variable])
        if self.values == before:  # Slopes do not show the way, as with a remainder.
            self.values[self.random.choice(suspects)] += self.random.choice([-1, 1, 1, 2, 3])
        return True

    def _repair(self, constraints: list[Constraint]) -> None:
        """Mends one broken constraint at a time, most often by the move that breaks the fewest."""
        point = self.values
        for _ in range(_REPAIRS):
            if not (broken := [each for each in constraints if not each.holds_at(point)]):
                return
            constraint, moves = self.random.choice(broken), []
            for variable, weight in constraint.weights.items():
                step = -constraint.at(point) / weight
                moves.append(
                    {
                        variable: point[variable]
                        + math.copysign(math.ceil(abs(step) - _NEGLIGIBLE), step)
                    }
                )
            self.random.shuffle(moves)
            if self.random.random() < 0.8:
                moves.sort(key=lambda move: _count_broken(constraints, point | move))
            point.update(moves[0])


def _significant(weights: Slopes) -> dict[Hashable, float]:
    return {each: weight for each, weight in weights.items() if abs(weight) > _NEGLIGIBLE}


def _count_broken(constraints: list[Constraint], point: Point) -> int:
    return sum(not each.holds_at(point) for each in constraints)


def _eliminate(
    constraints: list[Constraint], chance: random.Random
) -> tuple[list[tuple[Hashable, Constraint]], list[Constraint]]:
    """Solves each equation for a variable that stays an integer, and gives what remains."""
    solved, rest = [], [each for each in constraints if not each.is_equation]
    equations = [each for each in constraints if each.is_equation]
    while equations:
        equation = equations.pop()
        least = min(map(abs, equation.weights.values()), default=0)
        divides = least and all(abs(n) % least < _NEGLIGIBLE for n in equation.weights.values())
        if not divides:
            rest.append(equation)
            continue
        variable = chance.choice(
            [v for v, weight in equation.weights.items() if abs(weight) == least]
        )
        solved.append((variable, equation))
        equations = [each.without(variable, equation) for each in equations]
        rest = [each.without(variable, equation) for each in rest]
    return solved, [each for each in rest if each.weights]
