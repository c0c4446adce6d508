"""Seeded programs of linalg ops on awkward shapes, each with its result as numpy computes it.

Values are small integers, so every dtype and every order of summation gives the same result.
`python test/support/kernel_programs.py FIRST COUNT` runs many, between guard pages.
"""

import random
import re
import sys
from dataclasses import dataclass, replace
from itertools import count

import ml_dtypes
import numpy as np
from abut.backend.kernels.target import Target
from calling import compile_for
from guard_pages import guarded, guarded_workspaces

DTYPES = {"f32": np.float32, "f64": np.float64, "i32": np.int32, "i64": np.int64, "i8": np.int8}
DTYPES |= {"i16": np.int16, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
EXTENTS = (1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 24, 33, 50, 64, 130)
# Vector bytes and registers: SSE or NEON, AVX2, AVX-512. LLVM splits vectors that are too wide.
VECTOR_UNITS = ((16, 16), (16, 32), (32, 16), (32, 16), (64, 32))
MAX_ELEMENTS = 150_000


@dataclass(frozen=True)
class Value:
    name: str
    data: np.ndarray
    dynamic: tuple[bool, ...]

    @property
    def shape(self):
        return self.data.shape


class Generator:
    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.element = self.random.choice(["f32"] * 6 + list(DTYPES))
        self.is_float, self.is_dynamic = "f" in self.element, self.random.random() < 0.3
        self.names, self.lines, self.arguments = count(), [], []
        self.values = [self.argument(self.shape())]
        for _ in range(self.random.randint(1, 6)):
            step = self.random.choice(self.STEPS)
            operand = self.random.choice(self.values[-2:])
            if (made := step(self, operand)) and made.data.size <= MAX_ELEMENTS:
                self.values.append(made)
        self.results = [
            self.values[-1],
            *self.random.sample(self.values, self.random.random() < 0.3),
        ]

    def text(self):
        def listed(values):
            return ", ".join(self.type(value) for value in values)

        arguments = ", ".join(f"{value.name}: {self.type(value)}" for value in self.arguments)
        returned = f"return {', '.join(v.name for v in self.results)} : {listed(self.results)}"
        body = "\n".join([*self.lines, returned])
        return f"func.func @main({arguments}) -> ({listed(self.results)}) {{\n{body}\n}}"

    def type(self, value):
        extents = ("?" if d else n for n, d in zip(value.shape, value.dynamic, strict=True))
        return f"tensor<{''.join(f'{extent}x' for extent in extents)}{self.element}>"

    def shape(self):
        while True:
            shape = self.random.choices(EXTENTS, k=self.random.randint(1, 4))
            if np.prod(shape) <= MAX_ELEMENTS / 3:
                return shape

    def new(self, data, dynamic=None):
        return Value(f"%v{next(self.names)}", data, tuple(dynamic or [False] * data.ndim))

    def emit(self, text):
        self.lines.append(f"{(name := f'%v{next(self.names)}')} = {text}")
        return name

    def argument(self, shape):
        data = self.numbers.integers(-3, 4, shape)
        if data.size <= 3000 and self.arguments and self.random.random() < 0.3:
            value = self.new(data)
            literal = data.astype(float if self.is_float else int).tolist()
            self.lines.append(
                f"{value.name} = arith.constant dense<{literal}> : {self.type(value)}"
            )
            return value
        dynamic = [self.is_dynamic and self.random.random() < 0.4 for _ in shape]
        self.arguments.append(self.new(data, dynamic))
        return self.arguments[-1]

    def constant(self, number):
        return self.emit(
            f"arith.constant {float(number) if self.is_float else number} : {self.element}"
        )

    def arith(self, name, *operands):
        names = {"max": ("maxsi", "maximumf"), "min": ("minsi", "minimumf")}
        spelled = names.get(name, (f"{name}i", f"{name}f"))[self.is_float]
        return f"arith.{spelled} {', '.join(operands)} : {self.element}"

    def generic(self, inputs, indices, loops, body, data, start=None):
        """`indices` has the affine expressions of each input, then of the result."""
        extents = {}
        for value, expressions in zip(inputs, indices, strict=False):
            for d, expression in enumerate(expressions):
                if value.dynamic[d]:
                    extents[expression] = (value, d)
        sizes = [
            self.emit(
                f"tensor.dim {v.name}, {self.emit(f'arith.constant {d} : index')} : {self.type(v)}"
            )
            for v, d in (extents[e] for e in indices[-1] if e in extents)
        ]
        result = self.new(data, [expression in extents for expression in indices[-1]])
        type, element = self.type(result), self.element
        init = self.emit(f"tensor.empty({', '.join(sizes)}) : {type}")
        if start is not None:
            value = f"{self.constant(start)} : {element}"
            init = self.emit(f"linalg.fill ins({value}) outs({init} : {type}) -> {type}")
        maps = ", ".join(
            f"affine_map<({', '.join(loops)}) -> ({', '.join(each)})>" for each in indices
        )
        kinds = ", ".join('"parallel"' if loop in indices[-1] else '"reduction"' for loop in loops)
        scalars = ", ".join(f"%{name}: {element}" for name in [*"ab"[: len(inputs)], "out"])
        self.lines.append(
            f"{result.name} = linalg.generic"
            f" {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}"
            f" ins({', '.join(v.name for v in inputs)} : {', '.join(map(self.type, inputs))})"
            f" outs({init} : {type}) {{ ^body({scalars}):\n"
            f"{body}\nlinalg.yield %r : {element} }} -> {type}"
        )
        return result

    def loops(self, value):
        return list("ijkl"[: value.data.ndim])

    def clamp(self, x):
        """Keeps the values small."""
        low, high = self.constant(-2), self.constant(3)
        body = f"%t = {self.arith('max', '%a', low)}\n%r = {self.arith('min', '%t', high)}"
        return self.generic([x], [self.loops(x)] * 2, self.loops(x), body, np.clip(x.data, -2, 3))

    def binary(self, x):
        """With an earlier value, or with an argument that is broadcast and perhaps transposed."""
        loops, twins = self.loops(x), [v for v in self.values if v.shape == x.shape]
        if twins and self.random.random() < 0.5:
            y, used = self.random.choice(twins), loops
        else:
            used = self.random.sample(loops, self.random.randint(0, len(loops)))
            used = used if self.random.random() < 0.3 else sorted(used)
            y = self.argument([x.shape[loops.index(loop)] for loop in used])
        aligned = np.einsum(f"{''.join(used)}->{''.join(sorted(used))}", y.data)
        aligned = aligned.reshape(
            [n if loop in used else 1 for loop, n in zip(loops, x.shape, strict=True)]
        )
        name, function = self.random.choice(
            [("add", np.add), ("sub", np.subtract), ("mul", np.multiply)]
        )
        body = f"%r = {self.arith(name, '%a', '%b')}"
        return self.clamp(
            self.generic([x, y], [loops, used, loops], loops, body, function(x.data, aligned))
        )

    def transpose(self, x):
        loops = self.loops(x)
        order = self.random.sample(range(len(loops)), len(loops))
        body = (
            f"%r = {self.arith('add', '%a', self.constant(0))}"
            if self.random.random() < 0.3
            else None
        )
        made = self.generic(
            [x], [loops, [loops[d] for d in order]], loops, body or "", x.data.transpose(order)
        )
        if not body:
            self.lines[-1] = self.lines[-1].replace("yield %r", "yield %a")
        return made

    def sums_exactly(self, terms):
        return terms * 9 <= {"f16": 2048, "bf16": 256, "i8": 127, "i16": 2**15 - 1}.get(
            self.element, 2**24
        )

    def reduce(self, x):
        """Perhaps broadcast back over its input, as in a softmax."""
        loops = self.loops(x)
        axes = tuple(
            self.random.sample(
                range(len(loops)), self.random.randint(min(1, len(loops)), min(2, len(loops)))
            )
        )
        kept = [loop for d, loop in enumerate(loops) if d not in axes]
        is_sum = self.random.random() < 0.6 and self.sums_exactly(
            np.prod([x.shape[d] for d in axes])
        )
        name, data, start = (
            ("add", x.data.sum(axes) + 1, 1) if is_sum else ("max", x.data.max(axes), -100)
        )
        total = self.generic(
            [x],
            [loops, kept],
            loops,
            f"%r = {self.arith(name, '%a', '%out')}",
            np.asarray(data),
            start,
        )
        if self.random.random() < 0.5:
            return self.clamp(total)
        difference = x.data - np.expand_dims(total.data, axes)
        return self.clamp(
            self.generic(
                [x, total],
                [loops, kept, loops],
                loops,
                f"%r = {self.arith('sub', '%a', '%b')}",
                difference,
            )
        )

    def contract(self, inputs, indices, loops, data):
        body = f"%p = {self.arith('mul', '%a', '%b')}\n%r = {self.arith('add', '%out', '%p')}"
        total = self.generic(inputs, indices, loops, body, data, start=0)
        return (
            total if self.random.random() < 0.3 and np.abs(data).max() <= 3 else self.clamp(total)
        )

    def matmul(self, x):
        """Any dimension is summed, any may be a batch, and either operand may be transposed."""
        if not (loops := self.loops(x)):
            return None
        summed = self.random.choice(loops[-2:])
        batch = [loop for loop in loops[:1] if loop != summed and self.random.random() < 0.4]
        right = [*batch, *self.random.sample([summed, "n"], 2)]
        extents = dict(zip(loops, x.shape, strict=True)) | {"n": self.random.choice(EXTENTS)}
        if (
            not self.sums_exactly(extents[summed])
            or x.data.size // extents[summed] * extents["n"] > MAX_ELEMENTS
        ):
            return None
        y, result = (
            self.argument([extents[loop] for loop in right]),
            [loop for loop in loops if loop != summed],
        )
        result.insert(self.random.choice([len(result), len(batch)]), "n")
        data = np.einsum(f"{''.join(loops)},{''.join(right)}->{''.join(result)}", x.data, y.data)
        return self.contract([x, y], [loops, right, result], [*loops, "n"], data)

    def convolve(self, _):
        """Plain, grouped or depthwise; strided or dilated; channels first or last."""
        choose = self.random.choice
        extents = {
            "g": choose([1, 1, 1, 2, 9]),
            "f": choose([1, 5, 16, 35]),
            "c": choose([1, 3, 8, 37]),
        }
        extents |= {
            "p": choose([1, 3, 3, 5]),
            "q": choose([1, 3, 3]),
            "h": choose(EXTENTS[:9]),
            "w": choose(EXTENTS[:12]),
        }
        stride, dilation = choose([1, 1, 2]), choose([1, 1, 2])
        if not self.sums_exactly(extents["c"] * extents["p"] * extents["q"]):
            return None
        windows = {
            f"{o} * {stride} + {k} * {dilation}": (extents[o] - 1) * stride
            + (extents[k] - 1) * dilation
            + 1
            for o, k in ("hp", "wq")
        }
        first = self.random.random() < 0.7
        image, result = (
            (["g", "c", *windows], list("gfhw")) if first else ([*windows, "g", "c"], list("hwgf"))
        )
        weights = list("gfcpq" if first else "pqgcf")
        x, w = (self.argument([(extents | windows)[e] for e in each]) for each in (image, weights))
        x = self.clamp(x) if self.random.random() < 0.3 else x
        planes = x.data if first else x.data.transpose(2, 3, 0, 1)
        span = [(extents[k] - 1) * dilation + 1 for k in "pq"]
        patches = np.lib.stride_tricks.sliding_window_view(planes, span, (2, 3))[
            :, :, ::stride, ::stride, ::dilation, ::dilation
        ]
        data = np.einsum(
            f"gchwpq,{''.join(weights)}->{''.join(result)}", patches, w.data, optimize=True
        )
        return self.contract([x, w], [image, weights, result], list("gfhwcpq"), data)

    def slice(self, x):
        if any(x.dynamic) or not x.shape:
            return None
        starts = [self.random.randrange(min(n, 3)) for n in x.shape]
        steps = [self.random.choice([1, 1, 2, 3]) for _ in x.shape]
        made = self.new(
            x.data[tuple(slice(a, None, s) for a, s in zip(starts, steps, strict=True))]
        )
        self.lines.append(
            f"{made.name} = tensor.extract_slice {x.name}{starts} {list(made.shape)} {steps}"
            f" : {self.type(x)} to {self.type(made)}"
        )
        return made

    def flatten(self, x):
        if x.data.ndim < 2:
            return None
        d = self.random.randrange(x.data.ndim - 1)
        groups = [[i] for i in range(d)] + [[d, d + 1]] + [[i] for i in range(d + 2, x.data.ndim)]
        data = x.data.reshape([np.prod([x.shape[i] for i in group]) for group in groups])
        made = self.new(data, [any(x.dynamic[i] for i in group) for group in groups])
        self.lines.append(
            f"{made.name} = tensor.collapse_shape {x.name} {groups}"
            f" : {self.type(x)} into {self.type(made)}"
        )
        return made

    def join(self, parts, axis):
        dynamic = [
            (any if d == axis else all)(p.dynamic[d] for p in parts)
            for d in range(parts[0].data.ndim)
        ]
        made = self.new(np.concatenate([part.data for part in parts], axis), dynamic)
        names, types = ", ".join(p.name for p in parts), ", ".join(map(self.type, parts))
        self.lines.append(
            f"{made.name} = abut.concat {names} axis = {axis} : ({types}) -> {self.type(made)}"
        )
        return made

    def concat(self, x):
        if not x.shape:
            return None
        axis, parts = (
            self.random.choice([-1, self.random.randrange(x.data.ndim)]) % x.data.ndim,
            [x],
        )
        for _ in range(self.random.randint(1, 3)):
            width = self.random.choice([x.shape[axis], self.random.randint(1, 7)])
            other = self.argument([width if d == axis else n for d, n in enumerate(x.shape)])
            parts.append(self.random.choice([other, self.binary(other), self.binary(x)]))
        return self.join(self.random.sample(parts, len(parts)), axis)

    def shuffle(self, x):
        """Splits, works on some parts, and joins them in another order."""
        if not x.shape or x.shape[axis := self.random.randrange(x.data.ndim)] < 2:
            return None
        n = x.shape[axis]
        cuts = sorted(
            {n // 2, *self.random.sample(range(1, n), min(self.random.randint(0, 2), n - 1))}
        )
        parts = [
            self.new(data, [y and d != axis for d, y in enumerate(x.dynamic)])
            for data in np.split(x.data, cuts, axis)
        ]
        names, sizes = ", ".join(part.name for part in parts), [part.shape[axis] for part in parts]
        self.lines.append(
            f"{names} = abut.split {x.name} axis = {axis} sizes = {sizes}"
            f" : ({self.type(x)}) -> ({', '.join(map(self.type, parts))})"
        )
        return self.join(
            [self.random.choice([part, self.binary(part)]) for part in parts[::-1]], axis
        )

    def mask(self, x):
        """Through a tensor of booleans, made in one layout and read in another."""
        y, type = self.binary(x), self.type(x)
        if y.dynamic != x.dynamic:
            return None
        compare = "arith.cmpf olt," if self.is_float else "arith.cmpi slt,"
        test, flags = (
            self.emit(f"{compare} {x.name}, {y.name} : {type}"),
            type.replace(self.element + ">", "i1>"),
        )
        if x.shape:
            joined = re.sub(r"(\d+|\?)x(?=i1>)", "?x", flags)
            both = self.emit(
                f"abut.concat {test}, {test} axis = -1 : ({flags}, {flags}) -> {joined}"
            )
            self.lines.append(
                f"{both}_:2 = abut.split {both} axis = -1 : ({joined}) -> ({flags}, {flags})"
            )
            test = f"{both}_#1"
        made = self.new(np.minimum(x.data, y.data), x.dynamic)
        self.lines.append(
            f"{made.name} = arith.select {test}, {x.name}, {y.name} : {flags}, {type}"
        )
        return made

    def gather(self, x):
        """Looks up rows, or single elements, at positions that depend on data."""
        if not x.shape or any(x.dynamic):
            return None
        loops = self.loops(x)
        axis = self.random.randrange(len(loops))
        positions = self.argument([x.shape[axis]])
        whole = "arith.fptosi" if self.is_float else "arith.index_cast"
        body = [f"%w = {whole} %a : {self.element} to {'i64' if self.is_float else 'index'}"]
        body += ["%p = arith.index_cast %w : i64 to index"] if self.is_float else []
        body += [f"%{loop} = linalg.index {d} : index" for d, loop in enumerate(loops)]
        three, size = (self.emit(f"arith.constant {n} : index") for n in (3, x.shape[axis]))
        body += [f"%q = arith.addi {'%p' if self.is_float else '%w'}, {three} : index"]
        body += [f"%at = arith.remui %q, {size} : index"]
        indices = ", ".join("%at" if d == axis else f"%{loop}" for d, loop in enumerate(loops))
        body += [f"%r = tensor.extract {x.name}[{indices}] : {self.type(x)}"]
        data = np.take(x.data, (positions.data + 3) % x.shape[axis], axis)
        return self.generic([positions], [[loops[axis]], loops], loops, "\n".join(body), data)

    def pool(self, x):
        """A maximum over a padded, strided window of the last dimension."""
        if not x.shape or any(x.dynamic):
            return None
        window, stride = self.random.choice([2, 3, 19]), self.random.choice([1, 2])
        widths = [0] * (x.data.ndim - 1) + [window - 1]
        padded = self.new(
            np.pad(x.data, list(zip(widths, widths, strict=True)), constant_values=-1)
        )
        indices = ", ".join(f"%{loop}: index" for loop in self.loops(x))
        self.lines.append(
            f"{padded.name} = tensor.pad {x.name} low{widths} high{widths} {{ ^pad({indices}):"
            f" tensor.yield {self.constant(-1)} : {self.element} }}"
            f" : {self.type(x)} to {self.type(padded)}"
        )
        views = np.lib.stride_tricks.sliding_window_view(padded.data, window, -1)[..., ::stride, :]
        *outer, last = loops = self.loops(x)
        indices = [[*outer, f"{last} * {stride} + w"], ["w"], loops]
        body = f"%r = {self.arith('max', '%a', '%out')}"
        inputs = [padded, self.argument([window])]
        return self.generic(inputs, indices, [*loops, "w"], body, views.max(-1), start=-100)

    STEPS = (binary, transpose, reduce, matmul, convolve, pool, gather, mask)
    STEPS += (binary, matmul, slice, flatten, concat, shuffle)


def check(seed, backend="native"):
    """A tiny cache makes even small results stream."""
    generator = Generator(seed)
    choose, dtype = generator.random.choice, DTYPES[generator.element]
    vector_bytes, registers = choose(VECTOR_UNITS)
    target = replace(Target.host(), vector_bytes=vector_bytes, registers=registers)
    target = replace(target, last_level_cache=choose([64, 2**25]), parallel_work=choose([1, 10**5]))
    program = compile_for(generator.text(), target, choose([1, 2, 3]), backend)
    inputs = [
        guarded(value.data.astype(dtype), at_end=seed % 3 > 0) for value in generator.arguments
    ]
    out = [
        guarded(np.full(value.shape, 99, dtype), at_end=seed % 3 > 0) for value in generator.results
    ]
    with guarded_workspaces(at_end=seed % 3 > 0):
        program(*inputs, out=out)
    for got, value in zip(out, generator.results, strict=True):
        np.testing.assert_array_equal(got.astype(np.float64), value.data, f"seed {seed}")


if __name__ == "__main__":
    first, total = map(int, sys.argv[1:])
    for seed in range(first, first + total):
        check(seed)
    print(f"{total} programs match")
