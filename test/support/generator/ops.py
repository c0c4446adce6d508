"""Ops without regions, on values whose shape is the same each time that they run."""

import math

import numpy as np

from .blocks import Blocks, names, replaced, types


class Ops(Blocks):
    def fill(self, shape=None):
        number, model = self.random.randint(0, 2), self.pick(lambda v: shape in (None, v.shape))
        shape = shape or self.any().shape
        if model and model.shape == shape and number < 2 and self.chance(0.5):
            result = self.value(shape, model.dynamic)
            name = ("zeros", "ones")[number]
            text = f"abut.{name}_like {model} : ({model.type}) -> {result.type}"
        else:
            scalar, empty = self.element_constant(number), self.empty(shape)
            result = self.value(shape, empty.dynamic)
            text = f"linalg.fill ins({scalar} : {self.element}) outs({empty} : {empty.type})"
            text += f" -> {empty.type}"
        return self.emit(result, text, lambda: np.full(shape, number, self.dtype))

    def elementwise(self, x=None):
        x = x or self.any()
        y = self.pick(lambda value: value.shape == x.shape) or x
        old = self.pick(lambda value: value.shape == x.shape) if self.chance(0.25) else None
        return self.combine(x, y, old or self.empty(x.shape), bool(old) and self.chance(0.6))

    def combine(self, x, y, start, reads):
        number = self.random.randint(1, 3)

        def compute(x, y, z=number):
            self.watch(2 * abs(x.astype(float)) + abs(y) + abs(z))
            return x + x - y + z

        loops = names(f"d{d}" for d in range(x.rank))
        maps = names([f"affine_map<({loops}) -> ({loops})>"] * 3)
        iterators = names(['"parallel"'] * x.rank)
        type, kind = self.signless, self.suffix
        a, b, c, twice, difference, total = (self.name() for _ in range(6))
        body = (
            f"{{\n^bb0({a}: {type}, {b}: {type}, {c}: {type}):\n"
            f"  {twice} = arith.add{kind} {a}, {a} : {type}\n"
            f"  {difference} = arith.sub{kind} {twice}, {b} : {type}\n"
            f"  {total} = arith.add{kind} {difference}, {c if reads else self.constant(number)}"
            f" : {type}\n  linalg.yield {total} : {type}\n}} -> {self.signless_type(start)}"
        )
        name = f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{iterators}]}}"
        if reads and x.dynamic == y.dynamic == start.dynamic and number == 1:
            arguments, _, rest = body.removeprefix("{\n^bb0").partition(":\n")
            name, body = "linalg.map", f"{arguments} {{\n{rest.rpartition(' -> ')[0]}"
        return self.structured(name, [x, y], start, compute, body, reads)

    def summed(self, function):
        """For a sum of products, which is largest when no term is negative."""

        def compute(*arrays):
            self.watch(function(*(abs(each) for each in arrays)))
            return function(*arrays)

        return compute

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
        self.structured("linalg.matmul", [x, y], start, self.summed(lambda x, y, z: z + x @ y))

    def convolve(self):
        x = self.pick(lambda value: value.rank == 1 and value.shape[0]) or self.operand((4,))
        taps = self.operand((self.random.randint(1, min(x.shape[0], 3)),))
        start = self.start((x.shape[0] - taps.shape[0] + 1,))
        self.structured(
            "linalg.conv_1d", [x, taps], start, self.summed(lambda x, w, z: z + np.correlate(x, w))
        )

    def reduce(self):
        x = self.pick(lambda value: value.rank > 1) or self.operand((2, 3))
        d = self.random.randrange(x.rank)
        start = self.start(x.shape[:d] + x.shape[d + 1 :])
        start = self.retyped(start, x.dynamic[:d] + x.dynamic[d + 1 :])
        name, rest = f"linalg.reduce {{ arith.add{self.suffix} }}", f"dimensions = [{d}]"
        self.structured(name, [x], start, self.summed(lambda x, z: z + x.sum(d, self.dtype)), rest)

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
        scalar, indices = (
            self.element_constant(number),
            names(f"{self.name()}: index" for _ in x.shape),
        )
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

    def squeezed_box(self):
        """Reads and writes a box with unit extents, through values that lack some of them."""
        shape = tuple(self.random.choice([1, 1, 2, 3]) for _ in range(self.random.randint(3, 4)))
        whole = self.operand(tuple(n + self.random.randint(0, 1) for n in shape))
        hidden = [n > 1 and self.chance(self.hiding * 2) for n in shape]
        kept = [d for d, n in enumerate(shape) if n > 1 or self.chance(0.5)] or [0]
        part = self.value([shape[d] for d in kept], [hidden[d] for d in kept])
        offsets, strides, slices = self.box(whole.shape, shape)
        box = f"{offsets} [{self.mixed(shape, hidden)}] {strides}"
        text = f"tensor.extract_slice {whole}{box} : {whole.type} to {part.type}"
        self.emit(part, text, lambda x: x[slices].reshape(part.shape), whole)
        self.insert_slice(self.retyped(self.elementwise(part), part.dynamic), whole, box, slices)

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

        scalar, indices = self.element_constant(number), names(map(self.index, point))
        text = f"tensor.insert {scalar} into {x}[{indices}]"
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
