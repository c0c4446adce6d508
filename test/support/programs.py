"""Seeded random programs that share, join, cut and overwrite tensors, with numpy's results.

`python test/support/programs.py FIRST COUNT [BACKEND]` runs those seeds and names failures.
"""

import math
import os
import random
import sys
from contextlib import contextmanager
from dataclasses import dataclass, field

import abut
import numpy as np

DTYPES = {"f32": np.float32, "i32": np.int32, "i8": np.int8, "i64": np.int64}
MAX_ELEMENTS = 400
MAX_EXACT = 500
"""Sums of products of floats up to this size are exact in any order."""


@dataclass
class Case:
    text: str
    inputs: list
    expected: list


@dataclass(eq=False)
class Value:
    name: str
    shape: tuple
    dynamic: tuple
    """Which extents its type hides."""
    element: str

    @property
    def type(self):
        extents = [
            "?" if hidden else str(n) for n, hidden in zip(self.shape, self.dynamic, strict=True)
        ]
        return f"tensor<{'x'.join([*extents, self.element])}>"

    @property
    def rank(self):
        return len(self.shape)

    def __str__(self):
        return self.name


@dataclass
class Scope:
    """A block: its text, the numpy steps that mirror it, and the values that it can see."""

    values: list
    lines: list = field(default_factory=list)
    steps: list = field(default_factory=list)
    is_entry: bool = True

    def run(self, arrays):
        for results, function, operands in self.steps:
            made = function(*(arrays[each] for each in operands))
            arrays.update(zip(results, made if isinstance(made, list) else [made], strict=True))

    @property
    def text(self):
        return "".join(f"  {line}\n" for text in self.lines for line in text.split("\n"))


def names(values):
    return ", ".join(map(str, values))


def types(values):
    return ", ".join(value.type for value in values)


def replaced(entries, position, entry):
    return (*entries[:position], entry, *entries[position + 1 :])


class Generator:
    def __init__(self, seed, element, static):
        self.random, self.element, self.dtype = random.Random(seed), element, DTYPES[element]
        self.data = np.random.default_rng(seed)
        self.suffix = "f" if element == "f32" else "i"
        self.hiding = 0 if static else self.random.choice([0, 0, 0.25, 0.6])
        self.scope, self.depth, self.count = Scope([]), 2 if static else 0, 0
        self.arguments, self.signature, self.functions = [], [], []
        self.arrays, self.largest = {}, 0

    # Building blocks

    def name(self):
        self.count += 1
        return f"%v{self.count}"

    def chance(self, probability):
        return self.random.random() < probability

    def value(self, shape, dynamic=None):
        hidden = [self.chance(self.hiding) for _ in shape] if dynamic is None else dynamic
        return Value(self.name(), tuple(shape), tuple(hidden), self.element)

    def scalar(self, text):
        self.scope.lines.append(f"{(name := self.name())} = {text}")
        return name

    def emit(self, results, text, function=None, *operands):
        """Adds an op. One without a function has no contents that a program may read."""
        listed = results if isinstance(results, list) else [results]
        self.scope.lines.append(f"{names(listed)} = {text}")
        if function:
            self.scope.steps.append((listed, self.watched(function), operands))
            self.scope.values += [each for each in listed if math.prod(each.shape) <= MAX_ELEMENTS]
        return results

    def watched(self, function):
        def run(*operands):
            made = function(*operands)
            for array in made if isinstance(made, list) else [made]:
                self.largest = max(self.largest, np.abs(array).max(initial=0))
            return made

        return run

    def literal(self, number):
        return f"{number}.0" if self.suffix == "f" else str(number)

    def constant(self, number):
        return self.scalar(f"arith.constant {self.literal(number)} : {self.element}")

    def parameter(self, value, type, array):
        self.arguments.append(value)
        self.signature.append(f"{value}: {type}")
        self.arrays[value] = array
        return value

    def index(self, number):
        """An index that is an extent, an argument or a constant."""
        known = [
            (value, d)
            for value in self.scope.values
            for d in range(value.rank)
            if value.dynamic[d] and value.shape[d] == number
        ]
        if known and self.chance(0.85):
            value, d = self.random.choice(known)
            position = self.scalar(f"arith.constant {d} : index")
            return self.scalar(f"tensor.dim {value}, {position} : {value.type}")
        if self.hiding and self.scope.is_entry and self.chance(0.6):
            return self.parameter(self.name(), "index", np.int64(number))
        return self.scalar(f"arith.constant {number} : index")

    def mixed(self, numbers, dynamic):
        return names(
            self.index(n) if hidden else n for n, hidden in zip(numbers, dynamic, strict=True)
        )

    def extents(self, value):
        return names(
            self.index(n) for n, hidden in zip(value.shape, value.dynamic, strict=True) if hidden
        )

    def new_shape(self):
        return tuple(self.random.randint(1, 4) for _ in range(self.random.choice([1, 2, 2, 2, 3])))

    def pick(self, accept=lambda _: True):
        """A visible value, more likely a recent one, or None."""
        values = [value for value in self.scope.values if accept(value)]
        return self.random.choice(values[-3:] if self.chance(0.5) else values) if values else None

    def any(self):
        return self.pick() or self.operand(self.new_shape())

    def nonempty(self):
        """Upstream refuses a slice of a tensor without elements."""
        return self.pick(lambda value: 0 not in value.shape) or self.operand(self.new_shape())

    def operand(self, shape):
        """A value of that shape: an old one, or a new one that is most often computed."""
        if self.chance(0.65) and (old := self.pick(lambda value: value.shape == shape)):
            return old
        larger = self.pick(lambda v: v.rank == len(shape) and min(np.subtract(v.shape, shape)) >= 0)
        if larger and 0 not in shape and self.chance(0.3):
            new = self.slice(larger, shape)
        elif self.chance(0.15):
            return self.fill(shape)
        else:
            new = self.leaf(shape)
        return self.elementwise(new) if self.chance(0.7) else new

    def leaf(self, shape):
        array = self.data.integers(-3, 4, shape).astype(self.dtype)
        if self.scope.is_entry and self.chance(0.85):
            value = self.value(shape)
            self.scope.values.append(value)
            return self.parameter(value, value.type, array)
        value = self.value(shape, [False] * len(shape))
        elements = array.tolist() if array.size else ""
        return self.emit(value, f"arith.constant dense<{elements}> : {value.type}", lambda: array)

    def empty(self, shape):
        value = self.value(shape)
        return self.emit(value, f"tensor.empty({self.extents(value)}) : {value.type}")

    def start(self, shape):
        """A destination that is read."""
        return self.fill(shape) if self.chance(0.5) else self.operand(shape)

    def retyped(self, value, dynamic):
        if value.dynamic == tuple(dynamic):
            return value
        result = self.value(value.shape, dynamic)
        text = f"tensor.cast {value} : {value.type} to {result.type}"
        return self.emit(result, text, lambda x: x, value)

    def structured(self, name, inputs, start, function, rest="", reads=True):
        result = self.value(start.shape, start.dynamic)
        text = f"{name} ins({names(inputs)} : {types(inputs)}) outs({start} : {start.type})"
        operands = [*inputs, start] if reads else inputs
        return self.emit(result, f"{text} {rest or '-> ' + start.type}", function, *operands)

    def box(self, whole, shape):
        """A random strided box of that shape, as offsets, strides and numpy slices."""
        strides = [
            2 if 2 * n - 1 <= m and self.chance(0.3) else 1
            for n, m in zip(shape, whole, strict=True)
        ]
        spans = [(n - 1) * step + 1 for n, step in zip(shape, strides, strict=True)]
        offsets = [self.random.randint(0, m - span) for m, span in zip(whole, spans, strict=True)]
        slices = tuple(
            slice(o, o + n, step) for o, n, step in zip(offsets, spans, strides, strict=True)
        )
        return offsets, strides, slices

    # Ops

    def fill(self, shape=None):
        number, model = self.random.randint(0, 2), self.pick(lambda v: shape in (None, v.shape))
        shape = shape or self.any().shape
        if model and model.shape == shape and number < 2 and self.chance(0.5):
            result = self.value(shape, model.dynamic)
            name = ("zeros", "ones")[number]
            text = f"abut.{name}_like {model} : ({model.type}) -> {result.type}"
        else:
            scalar, empty = self.constant(number), self.empty(shape)
            result = self.value(shape, empty.dynamic)
            text = f"linalg.fill ins({scalar} : {self.element}) outs({empty} : {empty.type})"
            text += f" -> {empty.type}"
        return self.emit(result, text, lambda: np.full(shape, number, self.dtype))

    def elementwise(self, x=None):
        x = x or self.any()
        y = self.pick(lambda value: value.shape == x.shape) or x
        old = self.pick(lambda value: value.shape == x.shape) if self.chance(0.25) else None
        reads, number = bool(old) and self.chance(0.6), self.random.randint(1, 3)
        loops = names(f"d{d}" for d in range(x.rank))
        maps = names([f"affine_map<({loops}) -> ({loops})>"] * 3)
        iterators = names(['"parallel"'] * x.rank)
        start, type, kind = old or self.empty(x.shape), self.element, self.suffix
        a, b, c, twice, difference, total = (self.name() for _ in range(6))
        body = (
            f"{{\n^bb0({a}: {type}, {b}: {type}, {c}: {type}):\n"
            f"  {twice} = arith.add{kind} {a}, {a} : {type}\n"
            f"  {difference} = arith.sub{kind} {twice}, {b} : {type}\n"
            f"  {total} = arith.add{kind} {difference}, {c if reads else self.constant(number)}"
            f" : {type}\n  linalg.yield {total} : {type}\n}} -> {start.type}"
        )
        name = f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{iterators}]}}"
        return self.structured(
            name, [x, y], start, lambda x, y, z=number: x + x - y + z, body, reads
        )

    def transpose(self):
        x = self.any()
        order = self.random.sample(range(x.rank), x.rank)
        shape = tuple(x.shape[d] for d in order)
        start = self.pick(lambda value: value.shape == shape) if self.chance(0.3) else None
        start = self.retyped(start, [x.dynamic[d] for d in order]) if start else None
        if not start:
            start = self.value(shape, [x.dynamic[d] for d in order])
            self.emit(start, f"tensor.empty({self.extents(start)}) : {start.type}")
        rest = f"permutation = {order}"
        self.structured("linalg.transpose", [x], start, lambda x: x.transpose(order), rest, False)

    def matmul(self):
        x = self.pick(lambda value: value.rank == 2) or self.operand((2, 3))
        y = self.operand((x.shape[1], self.random.randint(1, 4)))
        start = self.start((x.shape[0], y.shape[1]))
        self.structured("linalg.matmul", [x, y], start, lambda x, y, z: z + x @ y)

    def convolve(self):
        x = self.pick(lambda value: value.rank == 1 and value.shape[0]) or self.operand((4,))
        taps = self.operand((self.random.randint(1, min(x.shape[0], 3)),))
        start = self.start((x.shape[0] - taps.shape[0] + 1,))
        self.structured("linalg.conv_1d", [x, taps], start, lambda x, w, z: z + np.correlate(x, w))

    def reduce(self):
        x = self.pick(lambda value: value.rank > 1) or self.operand((2, 3))
        d = self.random.randrange(x.rank)
        start = self.start(x.shape[:d] + x.shape[d + 1 :])
        start = self.retyped(start, x.dynamic[:d] + x.dynamic[d + 1 :])
        name, rest = f"linalg.reduce {{ arith.add{self.suffix} }}", f"dimensions = [{d}]"
        self.structured(name, [x], start, lambda x, z: z + x.sum(d, self.dtype), rest)

    def join(self, parts, axis):
        shape = replaced(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
        hidden = [part.dynamic for part in parts]
        dynamic = replaced(
            [*map(all, zip(*hidden, strict=True))], axis, any(each[axis] for each in hidden)
        )
        result = self.value(shape, dynamic)
        if self.chance(0.5):
            text = f"tensor.concat dim({axis}) {names(parts)}"
        else:
            text = f"abut.concat {names(parts)} axis = {axis - len(shape) * self.chance(0.3)}"
        text += f" : ({types(parts)}) -> {result.type}"
        return self.emit(result, text, lambda *xs: np.concatenate(xs, axis), *parts)

    def neighbor(self, value, axis):
        def fits(other):
            return replaced(other.shape, axis, 0) == replaced(value.shape, axis, 0)

        if self.chance(0.5):
            return self.pick(lambda other: other.rank == value.rank and fits(other)) or value
        extent = 0 if self.chance(0.04) else self.random.randint(1, 3)
        return self.operand(replaced(value.shape, axis, extent))

    def concat(self):
        """One concat, or several that share a growing prefix."""
        parts = [first := self.any()]
        axis = self.random.randrange(first.rank)
        for _ in range(self.random.choice([1, 1, 1, 2, 3])):
            parts += [self.neighbor(first, axis) for _ in range(self.random.randint(1, 2))]
            whole = self.join(parts[::-1] if self.chance(0.2) else parts[:], axis)
            if self.chance(0.3):
                self.elementwise(whole)

    def cut(self, x, axis, sizes):
        hidden = self.chance(self.hiding)
        dynamic = replaced(x.dynamic, axis, hidden)
        parts = [self.value(replaced(x.shape, axis, size), dynamic) for size in sizes]
        listed = self.mixed(sizes, [hidden] * len(sizes))
        text = f"abut.split {x} axis = {axis} sizes = [{listed}]"
        text += f" : ({x.type}{', index' * len(sizes) * hidden}) -> ({types(parts)})"
        return self.emit(parts, text, lambda x: np.split(x, np.cumsum(sizes[:-1]), axis), x)

    def split(self):
        x = self.any()
        axis = self.random.randrange(x.rank)
        extent = x.shape[axis]
        points = range(1, extent) if extent > 1 and self.chance(0.9) else range(extent + 1)
        cuts = self.random.sample(points, min(len(points), self.random.randint(1, 2)))
        parts = self.cut(x, axis, np.diff([0, *sorted(cuts), extent]).tolist())
        if self.chance(0.4):
            parts = [self.elementwise(part) if self.chance(0.4) else part for part in parts]
            self.join(parts[::-1] if self.chance(0.5) else parts, axis)

    def slice(self, x=None, shape=None):
        x = x or self.nonempty()
        shape = shape or tuple(self.random.randint(1, n) for n in x.shape)
        result, (offsets, strides, slices) = self.value(shape), self.box(x.shape, shape)
        box = f"{offsets} [{self.mixed(shape, result.dynamic)}] {strides}"
        text = f"tensor.extract_slice {x}{box} : {x.type} to {result.type}"
        return self.emit(result, text, lambda x: x[slices], x)

    def pad(self):
        x, number = self.any(), self.random.randint(0, 2)
        low, high = ([self.random.choice([0, 0, 1, 2]) for _ in x.shape] for _ in range(2))
        hidden = [self.chance(self.hiding / 2) for _ in x.shape]
        result = self.value(np.sum([low, x.shape, high], 0).tolist(), map(max, hidden, x.dynamic))
        scalar, indices = self.constant(number), names(f"{self.name()}: index" for _ in x.shape)
        text = (
            f"tensor.pad {x} low[{self.mixed(low, hidden)}] high{high} {{\n^bb0({indices}):\n"
            f"  tensor.yield {scalar} : {self.element}\n}} : {x.type} to {result.type}"
        )
        self.emit(
            result,
            text,
            lambda x: np.pad(x, [*zip(low, high, strict=True)], constant_values=number),
            x,
        )

    def insert_slice(self, part, whole, box, slices, is_first_of_empty=False):
        def insert(part, old=None):
            array = np.zeros(whole.shape, self.dtype) if old is None else old.copy()
            array[slices] = part.reshape(array[slices].shape)
            return array

        result = self.value(whole.shape, whole.dynamic)
        text = f"tensor.insert_slice {part} into {whole}{box} : {part.type} into {whole.type}"
        return self.emit(result, text, insert, part, *([] if is_first_of_empty else [whole]))

    def insertions(self):
        """A chain of insertions, which may overlap, into a fill or a tensor that is in use."""
        whole = self.nonempty()
        whole = self.fill(whole.shape) if self.chance(0.5) else whole
        for _ in range(self.random.randint(1, 3)):
            part = self.operand(tuple(self.random.randint(1, n) for n in whole.shape))
            offsets, strides, slices = self.box(whole.shape, part.shape)
            box = f"{offsets} [{self.mixed(part.shape, part.dynamic)}] {strides}"
            whole = self.insert_slice(part, whole, box, slices)

    def stack(self):
        first = self.pick(lambda value: value.rank < 4 and min(value.shape) > 1)
        first = first or self.operand((2, 3))
        parts = [first, *(self.operand(first.shape) for _ in range(self.random.randint(1, 2)))]
        axis = self.random.randint(0, first.rank)
        whole = self.empty((*first.shape[:axis], len(parts), *first.shape[axis:]))
        visible = list(self.scope.values)
        for step, i in enumerate(self.random.sample(range(len(parts)), len(parts))):
            self.scope.values[:] = visible  # A stack that is not finished has unspecified parts.
            shape, dynamic = list(first.shape), list(parts[i].dynamic)
            shape.insert(axis, 1)
            dynamic.insert(axis, False)
            offsets = [i if d == axis else 0 for d in range(whole.rank)]
            box = f"{offsets} [{self.mixed(shape, dynamic)}] {[1] * whole.rank}"
            slices = tuple(slice(o, o + n) for o, n in zip(offsets, shape, strict=True))
            whole = self.insert_slice(parts[i], whole, box, slices, step == 0)

    def insert(self):
        x, number = self.nonempty(), 7
        point = tuple(self.random.randrange(n) for n in x.shape)

        def insert(x):
            array = x.copy()
            array[point] = number
            return array

        text = f"tensor.insert {self.constant(number)} into {x}[{names(map(self.index, point))}]"
        self.emit(self.value(x.shape, x.dynamic), f"{text} : {x.type}", insert, x)

    def reshape(self):
        x = self.nonempty()
        collapses = x.rank > 3 or (x.rank > 1 and self.chance(0.5))
        d = self.random.randrange(x.rank - collapses)
        groups = [[i] for i in range(d)] + [[d, d + 1]]
        groups += [[i] for i in range(d + 2, x.rank + (not collapses))]
        if collapses:
            shape = [math.prod(x.shape[i] for i in group) for group in groups]
            result = self.value(shape, [any(x.dynamic[i] for i in group) for group in groups])
            text = f"tensor.collapse_shape {x} {groups}"
        else:
            inner = self.random.choice([n for n in range(1, 9) if x.shape[d] % n == 0])
            shape = (*x.shape[:d], x.shape[d] // inner, inner, *x.shape[d + 1 :])
            result = self.value(shape, (*x.dynamic[: d + 1], False, *x.dynamic[d + 1 :]))
            sizes = self.mixed(shape, result.dynamic)
            text = f"tensor.expand_shape {x} {groups} output_shape [{sizes}]"
        self.emit(result, f"{text} : {x.type} into {result.type}", lambda x: x.reshape(shape), x)

    def cast(self):
        x = self.any()
        self.retyped(x, [self.chance(self.hiding) for _ in x.shape])

    # Regions

    @contextmanager
    def nested(self, values, is_entry):
        outer, self.scope = self.scope, Scope(values, is_entry=is_entry)
        self.depth += 1
        yield self.scope
        self.scope, self.depth = outer, self.depth - 1

    def yields(self, models):
        """Ends a block with values like `models`: the same one twice, or halves joined again."""
        values = []
        for model in models:
            axis = self.random.randrange(model.rank)
            if model.shape[axis] > 1 and self.chance(0.5):
                size = self.random.randrange(1, model.shape[axis])
                source = self.pick(lambda value, shape=model.shape: value.shape == shape)
                parts = self.cut(source or model, axis, [size, model.shape[axis] - size])
                self.join([self.elementwise(part) for part in parts[::-1]], axis)
            twins = [value for value in values if value.shape == model.shape]
            value = twins[0] if twins and self.chance(0.4) else self.operand(model.shape)
            values.append(self.retyped(value, model.dynamic))
        self.scope.lines.append(f"scf.yield {names(values)} : {types(values)}")
        return values

    def models(self):
        first = self.any()
        second = self.operand(first.shape) if self.chance(0.5) else self.any()
        return [first, second][: self.random.randint(1, 2)]

    def evaluate(self, scope, parameters, arrays, results):
        self.arrays.update(zip(parameters, arrays, strict=True))
        scope.run(self.arrays)
        return [self.arrays[result] for result in results]

    def loop(self):
        starts, trips = self.models(), self.random.choice([0, 1, 2, 3, 3])
        carried, results = ([self.value(v.shape, v.dynamic) for v in starts] for _ in range(2))
        bounds = f"{self.index(0)} to {self.index(trips)} step "
        bounds += self.scalar("arith.constant 1 : index")
        with self.nested(self.scope.values + carried, self.scope.is_entry) as body:
            self.grow(self.random.randint(0, 2))
            yielded = self.yields(carried)

        def run(*arrays):
            for _ in range(trips):
                arrays = self.evaluate(body, carried, arrays, yielded)
            return list(arrays)

        pairs = names(f"{inner} = {start}" for inner, start in zip(carried, starts, strict=True))
        text = f"scf.for {self.name()} = {bounds} iter_args({pairs}) -> ({types(starts)})"
        self.emit(results, f"{text} {{\n{body.text}}}", run, *starts)

    def branch(self):
        models, taken, arms = self.models(), self.chance(0.5), []
        if self.scope.is_entry:
            condition = self.parameter(self.name(), "i1", np.bool_(taken))
        else:
            condition = self.scalar(f"arith.constant {str(taken).lower()}")
        for _ in range(2):
            with self.nested(list(self.scope.values), self.scope.is_entry) as arm:
                self.grow(self.random.randint(0, 2))
                arms.append((arm, self.yields(models)))
        text = f"scf.if {condition} -> ({types(models)})"
        text += f" {{\n{arms[0][0].text}}} else {{\n{arms[1][0].text}}}"
        arm, yielded = arms[not taken]
        results = [self.value(model.shape, model.dynamic) for model in models]
        self.emit(results, text, lambda: self.evaluate(arm, [], [], yielded))

    def call(self):
        models = self.models()
        parameters = [self.value(model.shape, model.dynamic) for model in models]
        with self.nested(list(parameters), is_entry=False) as body:
            self.grow(self.random.randint(1, 2))
            returned = self.returns(2)
        name = f"@helper{len(self.functions)}"
        signature = names(f"{each}: {each.type}" for each in parameters)
        self.functions.append(
            f"func.func private {name}({signature}) -> ({types(returned)}) {{\n{body.text}}}\n"
        )
        for _ in range(self.random.randint(1, 2)):
            given = [self.retyped(self.operand(each.shape), each.dynamic) for each in parameters]
            self.emit(
                [self.value(each.shape, each.dynamic) for each in returned],
                f"func.call {name}({names(given)}) : ({types(given)}) -> ({types(returned)})",
                lambda *arrays: self.evaluate(body, parameters, arrays, returned),
                *given,
            )

    # Whole programs

    def grow(self, count):
        weights = {self.concat: 7, self.split: 3, self.elementwise: 4, self.reshape: 3}
        weights |= dict.fromkeys([self.pad, self.insertions, self.matmul], 2)
        weights |= dict.fromkeys([self.stack, self.slice, self.fill, self.cast, self.insert], 1)
        weights |= dict.fromkeys([self.transpose, self.reduce, self.convolve], 1)
        if self.depth < 2:
            weights |= {self.loop: 2, self.branch: 1, self.call: 1}
        for add in self.random.choices(list(weights), list(weights.values()), k=count):
            add()

    def returns(self, most):
        """Most values that nothing else uses, and at times one that is used or returned already."""
        used = {operand for _, _, operands in self.scope.steps for operand in operands}
        values = [value for value in self.scope.values if value not in used][-most:]
        values += [self.any() for _ in range(self.random.randint(not values, 2))]
        self.scope.lines.append(f"return {names(values)} : {types(values)}")
        return values

    def case(self):
        self.grow(self.random.randint(2, 6))
        results = self.returns(4)
        self.scope.run(self.arrays)
        main = f"func.func @main({names(self.signature)}) -> ({types(results)})"
        return Case(
            f"{''.join(self.functions)}{main} {{\n{self.scope.text}}}\n",
            [self.arrays[argument] for argument in self.arguments],
            [self.arrays[result] for result in results],
        )


def generate(seed, static=False):
    """With `static`, the program is straight-line code without dynamic extents."""
    element = random.Random(-seed).choice(["f32", "f32", "f32", *DTYPES])
    generator = Generator(seed, element, static)
    with np.errstate(all="ignore"):
        case = generator.case()
    is_exact = element != "f32" or generator.largest <= MAX_EXACT
    return case if is_exact else Generator(seed, "i32", static).case()


def check(case, backend="native"):
    """Calls twice, since the second call finds the first one's data in the workspace."""
    program = abut.compile(case.text, backend=backend)
    inputs = [each.copy() for each in case.inputs]
    for _ in range(2):
        results = program(*inputs)
        results = results if isinstance(results, tuple) else [results]
        for found, wanted in zip([*results, *inputs], [*case.expected, *case.inputs], strict=True):
            np.testing.assert_array_equal(found, wanted, strict=True)


def main(first, count, backend="native"):
    os.environ["ABUT_CHECK_BUFFERS"] = "1"
    failed = []
    for seed in range(int(first), int(first) + int(count)):
        print(f"\rseed {seed}", end="", file=sys.stderr, flush=True)
        try:
            check(generate(seed), backend)
        except Exception as error:
            failed.append(seed)
            print(f"\nseed {seed}: {type(error).__name__}: {str(error).strip()[:400]}", flush=True)
    print(f"\n{len(failed)} of {count} programs failed", *failed)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
