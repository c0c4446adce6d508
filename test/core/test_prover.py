"""Whatever the prover claims must hold for all the values that its unknowns can take."""

import math
from itertools import product
from random import Random

from abut.core.polynomial import Poly
from abut.core.prover import ANY, Definition, Prover, Relation, with_solution

RANGES = [(0, 3), (1, 4), (-2, 2), (-3, -1), (0, 0)]


class Known(Prover):
    def __init__(self):
        self.ranges, self.definitions = {}, {}

    def range_of(self, name):
        return self.ranges[name]

    def definition_of(self, name):
        return self.definitions.get(name)

    def declare(self, range=ANY, relation=None, *operands):
        self.ranges[name := f"x{len(self.ranges)}"] = range
        if relation:
            self.definitions[name] = Definition(relation, [*map(Poly.of, operands)])
        return Poly.of(name)


def values_of(relation, operands):
    match relation:
        case Relation.MAX | Relation.MIN:
            return [(max if relation is Relation.MAX else min)(operands)]
        case Relation.BETWEEN:
            return range(operands[0], operands[1] + 1)
        case Relation.FLOOR:
            return [operands[0] // operands[1]]
    return set(operands)


def polynomial(random, names):
    terms = [
        Poly.product(map(Poly.of, random.choices(names, k=random.choice([1, 1, 1, 1, 2]))))
        * random.choice([-2, -1, -1, 1, 1, 3])
        for _ in range(random.randint(1, 3))
    ]
    return Poly.sum(terms) + random.randint(-3, 6)


def system(random):
    """A prover of two free and three defined names, and every way to give them values."""
    known, ranges = Known(), random.choices(RANGES, k=2)
    for low, high in ranges:  # It is told less than is true.
        known.declare((random.choice([low, low, -math.inf]), random.choice([high, math.inf])))
    free = product(*(range(low, high + 1) for low, high in ranges))
    worlds = [dict(zip(known.ranges, values, strict=True)) for values in free]
    for relation in random.choices(list(Relation), k=3):
        first, second = (polynomial(random, list(known.ranges)) for _ in range(2))
        operands = {
            Relation.SAME: [first],
            Relation.FLOOR: [first, Poly.of(random.randint(1, 4))],
            Relation.BETWEEN: [first, first + 2],
        }.get(relation, [first, second])
        (name,) = known.declare(ANY, relation, *operands).names
        worlds = [
            world | {name: value}
            for world in worlds
            for value in values_of(relation, [each.estimate(world) for each in operands])
        ]
    return known, worlds


def test_what_is_proved_is_true():
    by_definitions = solved = 0
    for random in map(Random, range(150)):
        known, worlds = system(random)
        for poly in (polynomial(random, list(known.ranges)) for _ in range(6)):
            values = [poly.estimate(world) for world in worlds]
            assert known.lower_bound(poly) <= min(values) <= max(values) <= known.upper_bound(poly)
            # The claim that is false by the least margin is the one that a slip would prove.
            assert not known.is_nonnegative(poly - min(values) - 1)
            assert not known.is_nonzero(poly - random.choice(values))
            tight = poly - min(values)
            by_definitions += known.is_nonnegative(tight) and known.lower_bound(tight) < 0
            for name, value in known.solutions(poly, poly.names):
                assert name not in value.names and poly.substitute({name: value}) == 0
                assert known.ranges[name][0] < 0 or min(map(value.estimate, worlds)) >= 0
                solved += 1
    assert by_definitions > 50 and solved > 200


def test_a_last_tile_stays_inside():
    known = Known()
    n = known.declare((0, math.inf))
    i = known.declare(ANY, Relation.BETWEEN, 0, n - 1)
    size = known.declare(ANY, Relation.MIN, 8, n - i)
    half = known.declare(ANY, Relation.FLOOR, n, 2)
    assert all(map(known.is_nonnegative, [i, size - 1, n - i - size, n - half * 2, half]))
    assert known.is_nonzero(n * 2 - 1)


def test_bounds_beyond_the_floats_are_exact():
    known = Known()
    power, free = Poly.product([known.declare((0, 2**63))] * 20), known.declare((0, math.inf))
    assert (known.upper_bound(power), known.upper_bound(power * free)) == (2**1260, math.inf)


def test_no_solved_name_is_left_in_a_value():
    a, b = Poly.of("a"), Poly.of("b")
    assert with_solution({"c": a + b}, "b", a * 2) == {"c": a * 3, "b": a * 2}
