"""Canonicalization ends, is idempotent, and keeps both values and run-time errors."""

import os
import random
from typing import NamedTuple

import abut
import numpy as np
import pytest
from dialect_support import assert_same_bits, function, transformed

SEEDS = range(*map(int, os.environ.get("ABUT_SEEDS", "0:16").split(":")))


class Value(NamedTuple):
    name: str
    type: str
    array: np.ndarray


class RandomProgram:
    """MLIR text together with the values that numpy gives for it."""

    def __init__(self, seed, dynamic):
        self.random, self.dynamic = random.Random(seed), dynamic
        self.parameters, self.arguments, self.lines = [], [], []
        self.values = [self.leaf((4, 4))]

    def new(self, array):
        hidden = [self.dynamic and self.random.random() < 0.5 for _ in array.shape]
        shape = "x".join("?" if h else str(n) for h, n in zip(hidden, array.shape, strict=True))
        return Value(f"%v{self.random.getrandbits(40)}", f"<{shape}>", array)

    def add(self, statement, operands, *arrays, types=()):
        results = [self.new(array) for array in arrays]
        inputs = ", ".join([*(each.type for each in operands), *types])
        outputs = ", ".join(each.type for each in results)
        names = ", ".join(each.name for each in results)
        self.lines.append(f"{names} = {statement} : ({inputs}) -> ({outputs})")
        return results

    def parameter(self, name, type, argument):
        self.parameters.append(f"{name}: {type}")
        self.arguments.append(argument)
        return name

    def index(self, number):
        name = f"%n{len(self.lines)}_{len(self.arguments)}"
        if self.dynamic and self.random.random() < 0.7:
            return self.parameter(name, "index", number)
        self.lines.append(f"{name} = arith.constant {number} : index")
        return name

    def static(self, statement, array):
        value = self.new(array)._replace(type="<{}x{}>".format(*array.shape))
        self.lines.append(f"{value.name} = {statement} {value.type}")
        return value

    def leaf(self, shape):
        data = np.float32(self.random.randrange(1000) + np.arange(np.prod(shape))).reshape(shape)
        if data.size and self.random.random() < 0.25:
            return self.static(f"arith.constant dense<{data.tolist()}> :", data)
        value = self.new(data)
        self.parameter(value.name, value.type, data)
        if self.random.random() < 0.7:
            return value
        name, fill = self.random.choice([("zeros", np.zeros_like), ("ones", np.ones_like)])
        return self.add(f"abut.{name}_like {value.name}", [value], fill(data))[0]

    def pick(self):
        return self.random.choice(self.values[-4:])

    def concat(self, operands, axis):
        names = ", ".join(each.name for each in operands)
        joined = np.concatenate([each.array for each in operands], axis)
        return self.add(f"abut.concat {names} axis = {axis}", operands, joined)

    def split(self, source, cuts, axis):
        parts = np.split(source.array, cuts, axis)
        sizes = [part.shape[axis] for part in parts]
        spelled = [self.index(n) if self.random.random() < 0.3 else str(n) for n in sizes]
        clause = f" sizes = [{', '.join(spelled)}]"
        if len(set(sizes)) == 1 and self.random.random() < 0.5:
            clause, spelled = "", []
        types = ["index" for size in spelled if size.startswith("%")]
        statement = f"abut.split {source.name} axis = {axis}{clause}"
        return self.add(statement, [source], *parts, types=types)

    def slice(self, source, start, stop, axis):
        array = source.array.take(range(start, stop), axis)
        offsets = [start, 0][:: -1 if axis % 2 else 1]
        box = f"{offsets} {list(array.shape)} [1, 1]"
        return self.static(f"tensor.extract_slice {source.name}{box} : {source.type} to", array)

    def cuts(self, source, axis):
        points = range(source.array.shape[axis] + 1)
        return sorted(self.random.choices(points, k=self.random.randrange(4)))

    def grow(self):
        source, axis = self.pick(), self.random.choice([0, -2, 0, 1, -1])
        match self.random.choice(["concat", "split", "rejoin", "recut", "slices", "cast"]):
            case "concat" | "recut" as kind:
                operands, across = [source], source.array.shape[axis + 1 & 1]
                for _ in range(self.random.randrange(4)):
                    shape = (self.random.randrange(3), across)[:: -1 if axis % 2 else 1]
                    other = self.pick()
                    fits = other.array.shape[axis + 1 & 1] == across and self.random.random() < 0.4
                    operands.append(other if fits else self.leaf(shape))
                self.random.shuffle(operands)
                made = self.concat(operands, axis)
                if kind == "recut":
                    seams = np.cumsum([each.array.shape[axis] for each in operands[:-1]])
                    cuts = [int(seam) for seam in seams if self.random.random() < 0.8]
                    made = self.split(made[0], cuts, axis)
            case "split":
                made = self.split(source, self.cuts(source, axis), axis)
            case "rejoin":
                parts = self.split(source, self.cuts(source, axis), axis)
                made = self.concat([p for p in parts if self.random.random() < 0.8] or parts, axis)
            case "slices":
                a, b, c = sorted(self.random.choices(range(source.array.shape[axis] + 1), k=3))
                if a == b or b == c or not source.array.size:
                    return  # Upstream's verifier refuses such slices.
                slices = [self.slice(source, a, b, axis), self.slice(source, b, c, axis)]
                made = self.concat(slices, axis)
            case _:
                made = [self.new(source.array)]
                cast = f"tensor.cast {source.name} : {source.type} to {made[0].type}"
                self.lines.append(f"{made[0].name} = {cast}")
        self.values += made

    def finish(self):
        for _ in range(6):
            self.grow()
        results = [self.values[-1], *self.random.sample(self.values, min(2, len(self.values)))]
        returned = ", ".join(f"{each.name}: {each.type}" for each in results)
        source = function(", ".join(self.parameters), "\n".join(self.lines), returned)
        return source, [each.array for each in results]

    def disturbed_arguments(self):
        """The arguments, with one dynamic extent or size changed in turn."""
        for i, (parameter, given) in enumerate(zip(self.parameters, self.arguments, strict=True)):
            extents = parameter.partition("<")[2].rstrip(">").split("x")
            grown = [np.insert(given, 0, 7, d) for d, n in enumerate(extents) if n == "?"]
            for changed in grown if parameter.endswith(">") else [given - 1, given + 1]:
                yield [*self.arguments[:i], changed, *self.arguments[i + 1 :]]


def outcome(program, arguments):
    try:
        return program(*arguments)
    except abut.Error:
        return None


@pytest.mark.parametrize("seed", SEEDS)
def test_canonicalization(seed):
    program = RandomProgram(seed, dynamic=seed % 2 == 1)
    source, want = program.finish()
    canonical = transformed(source, "canonicalize")
    assert transformed(canonical, "canonicalize") == canonical
    assert_same_bits(abut.compile(canonical, backend="reference")(*program.arguments), want)
    if not program.dynamic:
        return
    # A pipeline inserts all checks first, so it must fail exactly where the plain program does.
    plain, tuned = abut.compile(source, backend="reference"), abut.compile(source)
    assert_same_bits(tuned(*program.arguments), want)
    for arguments in program.disturbed_arguments():
        expected, got = outcome(plain, arguments), outcome(tuned, arguments)
        assert (got is None) == (expected is None)
        if expected is not None:
            assert_same_bits(got, expected)
