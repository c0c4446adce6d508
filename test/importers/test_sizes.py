"""Symbolic sizes simplify and prove. Whatever comes out must be what Python's integers give."""

import operator
from itertools import product
from random import Random

import pytest
from abut.bridge.unit import Unit
from abut.core.source import Source
from abut.dialect.analysis.values import name_of
from abut.importers.arrays.builder import Builder
from abut.importers.arrays.checks import MisfitError, require
from abut.importers.arrays.sizes import choose, emit_extent, equal, maximum, minimum, unknown

OPS = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.divui": lambda a, b: a % 2**64 // b,
    "arith.floordivsi": operator.floordiv,
    "arith.maxsi": max,
    "arith.minsi": min,
    "arith.select": lambda test, a, b: a if test else b,
}
PREDICATES = {0: operator.eq, 4: operator.gt, 5: operator.ge}
TESTS = [equal, operator.lt, operator.le, operator.gt, operator.ge]


@pytest.fixture
def build():
    unit = Unit(Source.of("module {}"))
    with unit.active():
        yield lambda: Builder(unit)


def extents(builder, count):
    values = [builder.argument("index") for _ in range(count)]
    return [unknown(lambda value=value: value, "input") for value in values]


def evaluate(block, arguments):
    values = dict(zip(block.args, arguments, strict=True))
    for op in (op for op in block.ops if op.results):
        operands = [values[operand] for operand in op.operands]
        if name_of(op) == "arith.constant":
            values[op.results[0]] = op.properties["value"].value.data
        elif name_of(op) == "arith.cmpi":
            values[op.results[0]] = PREDICATES[op.properties["predicate"].value.data](*operands)
        else:
            values[op.results[0]] = OPS[name_of(op)](*operands)
    return values


def program(seed, first, second, demand):
    """The same steps on symbols and on numbers."""
    random, values = Random(seed), [first, second]
    for _ in range(8):
        a, b, number = random.choice(values), random.choice(values[-3:]), random.randint(1, 4)
        b, test = random.choice([b, b, number - 2]), random.choice(TESTS)
        if random.random() < 0.15:
            demand(test(a, b))
        steps = [
            lambda a, b, n, t: a + b,
            lambda a, b, n, t: a - b,
            lambda a, b, n, t: a * (b if n == 1 else n),
            lambda a, b, n, t: b // n,
            lambda a, b, n, t: b % n,
            lambda a, b, n, t: a // maximum(b, 1),
            lambda a, b, n, t: maximum(a, b),
            lambda a, b, n, t: minimum(a, b),
            lambda a, b, n, t: choose(t(a, b), a, n),
        ]
        values.append(random.choice(steps)(a, b, number, test))
    return values


def test_sizes_agree_with_integers(build):
    compared = 0
    for seed in range(400):
        with (builder := build()).active():
            try:
                sizes = program(seed, *extents(builder, 2), lambda holds: require(holds, "fails"))
                emitted = [emit_extent(size) for size in sizes]
            except MisfitError:
                emitted = None
        for arguments in product([0, 1, 2, 3, 7], repeat=2):
            demands = []
            expected = program(seed, *arguments, demands.append)
            if all(demands):
                assert emitted, f"seed {seed} was refused, but {arguments} passes its checks"
                values = evaluate(builder.scope.block, arguments)
                assert [values[value] for value in emitted] == expected, (seed, arguments)
                compared += 1
    assert compared > 4000


def test_equal_sizes_are_one_polynomial(build):
    with (builder := build()).active():
        n, m = extents(builder, 2)
        assert n - minimum(1, n) == maximum(n - 1, 0)
        assert ((n + 1) // 2 + 1) // 2 == (n + 3) // 4
        assert (6 * n * m) // (2 * m) == 3 * n
        assert minimum(n, n + m) == n
        assert equal(2 * n, 1) is False
        assert n != m
        require(equal(n + 3, m + 3), "differ")
        assert n == m
