"""Seeded chains of convolutions and matmuls on small integers, whose results are exact.

`python test/support/product_programs.py FIRST COUNT` runs many, between guard pages.
"""

import random
import re
import sys
from dataclasses import replace

import numpy as np
from abut.backend.kernels.target import Target
from calling import compile_for, tensor_type
from guard_pages import guarded, guarded_workspaces
from numpy.lib.stride_tricks import sliding_window_view

DTYPES = {"f32": np.float32, "f16": np.float16, "i8": np.int8, "i32": np.int32}


class Builder:
    """Each value is a name, a type and its contents."""

    def __init__(self, seed):
        self.random, self.data = random.Random(seed), np.random.default_rng(seed)
        self.lines, self.arguments = [], []

    def emit(self, text):
        self.lines.append(f"%v{len(self.lines)} = {text}")
        return f"%v{len(self.lines) - 1}"

    def tensor(self, shape, element="f32", low=-2, high=2, constant=False, hidden=()):
        array = self.data.integers(low, high + 1, shape)
        stored = array.astype(DTYPES[element])
        type = tensor_type([None if d in hidden else n for d, n in enumerate(shape)], element)
        if constant:
            return (
                self.emit(f'arith.constant dense<"0x{stored.tobytes().hex()}"> : {type}'),
                type,
                array,
            )
        self.arguments.append((f"%a{len(self.arguments)}", type, stored))
        return self.arguments[-1][0], type, array

    def extent(self, number):
        self.arguments.append((f"%a{len(self.arguments)}", "index", number))
        return self.arguments[-1][0]

    def generic(self, inputs, maps, loops, body, result, hidden=(), element="f32"):
        """The last map is the result's. The body reads %x0, %x1, ... and %acc, and gives %r."""
        type = tensor_type(
            [None if d in hidden else n for d, n in enumerate(result.shape)], element
        )
        extents = [self.extent(result.shape[d]) for d in sorted(hidden)]
        types = ", ".join(["index"] * len(extents))
        zeros = self.emit(f"abut.zeros {', '.join(extents)} : ({types}) -> {type}")
        listed = ", ".join(f"affine_map<({', '.join(loops)}) -> ({each})>" for each in maps)
        kinds = ", ".join(
            '"parallel"' if n in maps[-1].split(", ") else '"reduction"' for n in loops
        )
        scalars = ", ".join(
            f"%x{i}: {t[:-1].rpartition('x')[2].removeprefix('tensor<')}"
            for i, (_, t, _) in enumerate(inputs)
        )
        name = self.emit(
            f"linalg.generic {{indexing_maps = [{listed}], iterator_types = [{kinds}]}}"
            f" ins({', '.join(x[0] for x in inputs)} : {', '.join(x[1] for x in inputs)})"
            f" outs({zeros} : {type}) {{\n^body({scalars}, %acc: {element}):\n{body}\n"
            f"linalg.yield %r : {element} }} -> {type}"
        )
        return name, type, result

    def text(self, results):
        arguments = ", ".join(f"{name}: {type}" for name, type, _ in self.arguments)
        names, types = (", ".join(each[i] for each in results) for i in range(2))
        body = "\n".join(self.lines)
        return f"func.func @main({arguments}) -> ({types}) {{\n{body}\nreturn {names} : {types}\n}}"

    def weights(self, shape):
        """With the body that multiplies %x0 by them."""
        element = self.random.choice(["f32", "f32", "f32", "f16", "i8"])
        widen = {"f32": "arith.bitcast", "f16": "arith.extf", "i8": "arith.sitofp"}[element]
        body = f"%w = {widen} %x1 : {element} to f32\n%p = arith.mulf %x0, %w : f32\n"
        is_constant = self.random.random() < 0.7
        return self.tensor(
            shape, element, -1, 1, is_constant
        ), body + "%r = arith.addf %acc, %p : f32"

    def convolution(self, x, hidden):
        choose = self.random.choice
        window, stride = choose([(3, 1), (3, 1), (3, 2), (1, 1), (5, 1)])
        channels, pad = x[2].shape[1], window // 2
        if pad:
            padded = np.pad(x[2], [(0, 0), (0, 0), (pad, pad), (pad, pad)])
            type = tensor_type([None if d in hidden else n for d, n in enumerate(padded.shape)])
            zero, widths = self.emit("arith.constant 0.0 : f32"), [0, 0, pad, pad]
            region = (
                f"{{ ^pad(%n: index, %c: index, %h: index, %w: index): tensor.yield {zero} : f32 }}"
            )
            x = (
                self.emit(
                    f"tensor.pad {x[0]} low{widths} high{widths} {region} : {x[1]} to {type}"
                ),
                type,
                padded,
            )
        patches = sliding_window_view(x[2], (window, window), (2, 3))[:, :, ::stride, ::stride]
        place = f"h * {stride} + y, w * {stride} + x"
        if self.random.random() < 0.2:
            weights, body = self.weights((channels, window, window))
            result = np.einsum("nchwyx,cyx->nchw", patches, weights[2])
            maps = [f"n, c, {place}", "c, y, x", "n, c, h, w"]
            return self.generic([x, weights], maps, "nchwyx", body, result, hidden)
        weights, body = self.weights(
            (choose([2, 16, 24, 32, 32, 48, 80]), channels, window, window)
        )
        result = np.einsum("nchwyx,fcyx->nfhw", patches, weights[2], optimize=True)
        maps = [f"n, c, {place}", "f, c, y, x", "n, f, h, w"]
        return self.generic([x, weights], maps, "nfhwcyx", body, result, hidden)

    def clipped(self, x, hidden):
        """Keeps the values small, and gives the product something to do with its sums."""
        bounds = [self.emit(f"arith.constant {bound}.0 : f32") for bound in (-3, 3)]
        body = f"%r = math.clampf %x0 to [{', '.join(bounds)}] : f32"
        loops = "abcd"[: x[2].ndim]
        return self.generic([x], [", ".join(loops)] * 2, loops, body, np.clip(x[2], -3, 3), hidden)

    def network(self):
        choose = self.random.choice
        hidden = choose([(), (), (0,), (2, 3), (0, 2, 3)])
        sizes = self.data.integers(*choose([(1, 24), (1, 24), (18, 30)]), 2)
        shape = (choose([1, 1, 2]), choose([3, 16, 32, 48]), *sizes)
        x = self.tensor(shape, hidden=hidden)
        for _ in range(self.random.randint(1, 3)):
            x, before = self.convolution(self.clipped(x, hidden), hidden), x
            if x[2].shape[2:] == before[2].shape[2:] and self.random.random() < 0.3:
                joined = np.concatenate([before[2], x[2]], 1)
                type = tensor_type([None if d in hidden else n for d, n in enumerate(joined.shape)])
                text = f"abut.concat {before[0]}, {x[0]} axis = 1 : ({before[1]}, {x[1]}) -> {type}"
                x = self.emit(text), type, joined
        return [x]

    def matmul(self):
        choose = self.random.choice
        rows, terms = choose([1, 1, 2, 3, 5, 7, 50, 200]), choose([4, 17, 64, 130, 1100])
        columns, hidden = choose([1, 9, 16, 64, 70, 300]), choose([(), (), (1,), (0, 1)])
        x = self.tensor((choose([1, 3]), rows, terms), hidden=hidden)
        order = choose(["kn", "nk", "bkn", "bnk"])
        sizes = {"b": len(x[2]), "k": terms, "n": columns}
        weights, body = self.weights([sizes[loop] for loop in order])
        result = np.einsum(f"bmk,{order}->bmn", x[2], weights[2], optimize=True)
        maps = ["b, m, k", ", ".join(order), "b, m, n"]
        y = self.generic([x, weights], maps, "bmnk", body, result, hidden)
        return [self.clipped(y, hidden), y][: choose([1, 2])]

    def quantized(self, operand, name, shape):
        """A byte tensor, the body that makes it %name, and its value less its zero."""
        is_signed, zero = self.random.random() < 0.5, self.random.choice([0, 0, 3, 100])
        low, high = (-128, 127) if is_signed else (0, 255)
        tensor = self.tensor(shape, "i8", low, high, constant=operand > 0)
        extend = f"%wide_{name} = arith.ext{'s' if is_signed else 'u'}i %x{operand} : i8 to i32"
        offset = self.emit(f"arith.constant {zero} : i32")
        return (
            tensor,
            f"{extend}\n%{name} = arith.subi %wide_{name}, {offset} : i32\n",
            tensor[2] - zero,
        )

    def integer_matmul(self):
        choose = self.random.choice
        rows, terms, columns = choose([1, 2, 9, 100]), choose([6, 8, 64, 300]), choose([5, 16, 70])
        x, first, a = self.quantized(0, "a", (rows, terms))
        w, second, b = self.quantized(1, "b", (terms, columns))
        body = f"{first}{second}%p = arith.muli %a, %b : i32\n%r = arith.addi %acc, %p : i32"
        return [self.generic([x, w], ["m, k", "k, n", "m, n"], "mnk", body, a @ b, element="i32")]

    def nibble_matmul(self):
        """As ONNX Runtime's MatMulNBits, with activations of one scale for each block too."""
        choose = self.random.choice
        rows, blocks, half, columns = (
            choose([1, 2, 7]),
            choose([2, 5]),
            choose([4, 16]),
            choose([8, 32, 50]),
        )
        x = self.tensor((rows, blocks, half, 2), "i8", -128, 127)
        packed = self.tensor((columns, blocks, half), "i8", 0, 255, constant=True)
        scales = [self.tensor((n, blocks), low=1, constant=n == columns) for n in (rows, columns)]
        zeros = self.tensor((columns, blocks), "i32", 0, 15, constant=True)
        four, mask = (self.emit(f"arith.constant {number} : i32") for number in (4, 15))
        body = f"""%i = linalg.index 4 : index
          %nibble = arith.index_cast %i : index to i32
          %shift = arith.muli %nibble, {four} : i32
          %byte = arith.extui %x1 : i8 to i32
          %moved = arith.{choose(["shrui", "shrsi"])} %byte, %shift : i32
          %bits = arith.andi %moved, {mask} : i32
          %centred = arith.subi %bits, %x4 : i32
          %real = arith.sitofp %centred : i32 to f32
          %w = arith.mulf %real, %x3 : f32
          %q = arith.sitofp %x0 : i8 to f32
          %a = arith.mulf %q, %x2 : f32
          %p = arith.mulf %a, %w : f32
          %r = arith.addf %acc, %p : f32"""
        weights = np.stack([packed[2] & 15, packed[2] >> 4], -1) - zeros[2][..., None, None]
        result = np.einsum("mbjh,mb,nbjh,nb->mn", x[2], scales[0][2], weights, scales[1][2])
        maps = ["m, b, j, h", "n, b, j", "m, b", "n, b", "n, b", "m, n"]
        return [self.generic([x, packed, *scales, zeros], maps, "mnbjh", body, result)]


def targets():
    """This CPU, also without its dot instructions or its wider vectors."""
    host, found = Target.host(), []
    for unwanted in ("none", "vnni", "512", "512|vnni", "512|vnni|avx2"):
        features = [each for each in host.features if not re.search(unwanted, each)]
        found.append(Target.of(host.triple, host.cpu, features))
    return [*found, replace(found[-1], vector_bytes=16)]


def check(seed):
    builder = Builder(seed)
    choose = builder.random.choice
    kinds = [builder.network] * 3 + [builder.matmul] * 3
    results = choose([*kinds, builder.integer_matmul, builder.nibble_matmul])()
    target = replace(choose(targets()), parallel_work=choose([1, 10**5]))
    target = replace(target, panel_bytes=choose([4096, target.panel_bytes]))
    program, at_end = compile_for(builder.text(results), target, choose([1, 2, 3])), seed % 3 > 0
    inputs = [x if type == "index" else guarded(x, at_end) for _, type, x in builder.arguments]
    out = [
        guarded(np.full(x.shape, 99, port.dtype), at_end)
        for (*_, x), port in zip(results, program.outputs, strict=True)
    ]
    with guarded_workspaces(at_end):
        program(*inputs, out=out)
    for got, (*_, wanted) in zip(out, results, strict=True):
        np.testing.assert_array_equal(got, wanted, f"seed {seed}")


if __name__ == "__main__":
    first, total = map(int, sys.argv[1:])
    for seed in range(first, first + total):
        check(seed)
    print(f"{total} programs match")
