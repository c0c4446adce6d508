"""Ops of TOSA and StableHLO at extreme values, beside their specifications as written in numpy.

`python test/support/spec_ops.py DIALECT` tries every element type on both back ends.
"""

import math
import sys
import warnings
from dataclasses import dataclass
from itertools import count, product

import abut
import ml_dtypes
import numpy as np
from abut.dialect.dtypes import element_type
from numpy.lib.stride_tricks import sliding_window_view

FLOATS = [np.float32, np.float16, ml_dtypes.bfloat16]
SIGNED = [np.int8, np.int16, np.int32]
UNSIGNED = [np.uint8, np.uint16, np.uint32, np.uint64]


@dataclass
class Fixed:
    """An operand that is a constant. Without a dtype it is one of TOSA's shapes."""

    values: object
    dtype: object = None


class Row:
    """One op with its operands and its right result. Only the elements in `where` are specified."""

    def __init__(self, name, operands, wanted, attributes="", where=True, region="", tolerance=0):
        self.name, self.operands, self.attributes, self.region = name, operands, attributes, region
        self.wanted, self.where = wanted if isinstance(wanted, list) else [wanted], where
        self.tolerance = tolerance

    def __str__(self):
        return f"{self.name} {{{self.attributes}}} to {type_of(self.wanted[0])}"

    def difference(self, results):
        for got, wanted in zip(results, self.wanted, strict=True):
            good = got == wanted
            if wanted.dtype.kind not in "biu":
                info, wide = ml_dtypes.finfo(wanted.dtype), np.complex128
                if wanted.dtype.kind != "c":
                    wide, good = np.float64, False
                close = 8 * float(info.eps), max(4 * float(info.tiny), self.tolerance)
                good |= np.isclose(got.astype(wide), wanted.astype(wide), *close, equal_nan=True)
            if (bad := ~good & self.where).any():
                given = [x[bad][:4] for x in self.operands if np.shape(x) == bad.shape]
                return f"{self} gives {got[bad][:4]}, not {wanted[bad][:4]}, at {given}"
        return None


def type_of(array):
    return f"tensor<{''.join(f'{n}x' for n in array.shape)}{element_type(array.dtype)}>"


def program(rows):
    names, parameters, lines, results = (f"%v{i}" for i in count()), [], [], []

    def operand(value):
        name = next(names)
        if not isinstance(value, Fixed):
            parameters.append(f"{name}: {type_of(value)}")
            return name, type_of(value)
        array = np.array(value.values, value.dtype, ndmin=1)
        op, type, stored = "const", type_of(array), type_of(array)
        if value.dtype is None:
            op, type, stored = (
                "const_shape",
                f"!tosa.shape<{len(array)}>",
                f"tensor<{len(array)}xindex>",
            )
        data = f'dense<"0x{array.tobytes().hex()}"> : {stored}'
        lines.append(f'{name} = "tosa.{op}"() {{values = {data}}} : () -> {type}')
        return name, type

    def listed(pairs):
        return map(", ".join, zip(*pairs, strict=True))

    for row in rows:
        used, types = listed(map(operand, row.operands))
        results += (own := [(next(names), type_of(each)) for each in row.wanted])
        made, given = listed(own)
        op = f'"{row.name}"({used}) {row.region} {{{row.attributes}}}'
        lines.append(f"{made} = {op} : ({types}) -> ({given})")
    returned, types = listed(results)
    body = "\n".join([*lines, f"return {returned} : {types}"])
    return f"func.func @main({', '.join(parameters)}) -> ({types}) {{\n{body}\n}}"


def differences(rows, backend="native"):
    """Compiles the rows as one program, and halves it to find those that abut refuses."""
    try:
        compiled = abut.compile(program(rows), backend=backend, cache=False)
        results = compiled(*(x for row in rows for x in row.operands if not isinstance(x, Fixed)))
    except abut.Error as error:
        if len(rows) == 1:
            return [f"{rows[0]} is refused: {error.diagnostics[0].message}"]
        half = len(rows) // 2
        return differences(rows[:half], backend) + differences(rows[half:], backend)
    results = iter(results if isinstance(results, tuple) else [results])
    with np.errstate(all="ignore"):
        found = [row.difference([next(results) for _ in row.wanted]) for row in rows]
    return list(filter(None, found))


def extremes(dtype):
    if np.dtype(dtype).kind in "iu":
        info = np.iinfo(dtype)
        small = np.array([0, 1, -1, 2, -2, 7, -7, 100, info.bits - 1, info.bits]).astype(dtype)
        return np.r_[np.array([info.min, info.min + 1, info.max], dtype), small]
    most, sizes = float(ml_dtypes.finfo(dtype).max), [0, 1e-4, 0.5, 1, 1.5, 2.5, 3, 30, 200, 4e4]
    sizes = np.array([*sizes, most, np.inf])
    return np.r_[sizes, -sizes, np.nan].astype(dtype)


def pairs_of(values):
    return [each.ravel() for each in np.meshgrid(values, values)]


def in_double(function, *operands, dtype=None):
    wide = np.complex128 if operands[0].dtype.kind == "c" else np.float64
    return np.asarray(function(*(x.astype(wide) for x in operands))).astype(
        dtype or operands[0].dtype
    )


def first_greatest(lines, ignores_nan):
    """As TOSA's loop has it, the position moves only when the greatest so far changes."""
    if ignores_nan:
        return (lines == np.fmax.reduce(lines, -1, keepdims=True)).argmax(-1)
    return lines.argmax(-1)


def windows_of(image, filler):
    """Those of 2x2 with a stride of 1, over the image with one row and column before it."""
    padded = np.pad(image, [(0, 0), (1, 0), (1, 0), (0, 0)], constant_values=filler)
    return sliding_window_view(padded, (2, 2), (1, 2))


POOL = "kernel = array<i64: 2, 2>, stride = array<i64: 1, 1>, pad = array<i64: 1, 0, 1, 0>"
ON_FLOATS = {name: getattr(np, name) for name in ("abs", "ceil", "floor", "exp", "log", "tanh")}
ON_FLOATS |= {"negate": np.negative, "reciprocal": np.reciprocal, "erf": np.vectorize(math.erf)}
ON_FLOATS |= {"rsqrt": lambda x: 1 / np.sqrt(x), "sigmoid": lambda x: 1 / (1 + np.exp(-x))}
ON_FLOATS |= {"sin": np.sin, "cos": np.cos}
COMPARISONS = {"equal": np.equal, "greater": np.greater, "greater_equal": np.greater_equal}


def tosa_of_floats(dtype):
    values, zero, element = extremes(dtype), Fixed(0, dtype), element_type(np.dtype(dtype))
    x, y = pairs_of(values)
    for name, function in ON_FLOATS.items():
        yield Row(name, [values, *[zero] * 2 * (name == "negate")], in_double(function, values))
    for name, function in {"add": np.add, "sub": np.subtract, "mul": np.multiply}.items():
        yield Row(name, [x, y, *[Fixed(0, np.int8)] * (name == "mul")], in_double(function, x, y))
    yield Row("pow", [x, y], in_double(np.power, x, y), where=(x > 0) & np.isfinite(x * 0 + y))
    for name, function in COMPARISONS.items():
        yield Row(name, [x, y], function(x, y))
    yield Row("select", [x > 1, x, y], np.where(x > 1, x, y))
    for target in SIGNED:
        rounded = np.rint(values.astype("d")).clip(np.iinfo(target).min, np.iinfo(target).max)
        yield Row("cast", [values], rounded.astype(target), where=values == values)
        yield Row("cast", [whole := extremes(target)], whole.astype("d").astype(dtype))
    for target in FLOATS[1:] if dtype == np.float32 else FLOATS[:1]:
        yield Row("cast", [values], values.astype("f").astype(target))
    lines, image = np.stack([x, y], 1), np.stack([x, y], 1).reshape(len(x), 1, 2, 1)
    for mode, most, least in ("PROPAGATE", np.maximum, np.minimum), ("IGNORE", np.fmax, np.fmin):
        flag, ignores = f"nan_mode = #tosa.nan_mode<{mode}>", mode == "IGNORE"
        for name, pick in ("max", most), ("min", least):
            yield Row(f"{name}imum", [x, y], wanted := in_double(pick, x, y), flag)
            yield Row(f"reduce_{name}", [lines], wanted[:, None], f"axis = 1 : i32, {flag}")
        positions = first_greatest(lines.astype("d"), ignores).astype("i")
        yield Row("argmax", [lines], positions, f"axis = 1 : i32, {flag}")
        bounds = f"min_val = -1.0 : {element}, max_val = 2.0 : {element}, {flag}"
        yield Row("clamp", [x], least(most(x.astype("d"), -1), 2).astype(dtype), bounds)
        pooled = most.reduce(windows_of(image.astype("d"), np.nan if ignores else -np.inf), (4, 5))
        yield Row("max_pool2d", [image], pooled.astype(dtype), f"{POOL}, {flag}")
    yield Row("reduce_sum", [lines], in_double(np.add, x, y)[:, None], "axis = 1 : i32")
    yield Row("reduce_product", [lines], in_double(np.multiply, x, y)[:, None], "axis = 1 : i32")
    yield Row("reduce_sum", [np.ones(4096, dtype)], np.array([4096], dtype), "axis = 0 : i32")


def tosa_of_images(dtype):
    """Whole numbers, whose sums are exact, and one infinity, which must reach only its readers."""
    random, is_float = np.random.default_rng(0), dtype in FLOATS
    out, offset = (dtype, 0) if is_float else (np.int32, 3)
    x, w = (random.integers(1, 4, shape).astype("d") for shape in ((1, 4, 5, 2), (3, 2, 2, 2)))
    x[0, 1, 2, 0], w[0, 0, 0, 0] = (np.inf, 1) if is_float else (-128, 127)
    image, filters, bias = x.astype(dtype), w.astype(dtype), np.arange(3).astype(out)
    points = [Fixed(offset, dtype), Fixed(-offset, dtype)]
    x, w, sums = x - offset, w + offset, f"acc_type = {'f32' if is_float else 'i32'}"
    steps = f"{sums}, stride = array<i64: 1, 1>, dilation = array<i64: 1, 1>"
    steps += ", pad = array<i64: 1, 0, 1, 0>"
    windows = windows_of(x, 0)[:, :, :, None]
    wanted = (windows * w.transpose(0, 3, 1, 2)).sum((4, 5, 6)) + np.arange(3)
    yield Row("conv2d", [image, filters, bias, *points], wanted.astype(out), steps)
    deep = steps.replace("<i64: 1, 1", "<i64: 1, 1, 1").replace("<i64: 1, 0", "<i64: 0, 0, 1, 0")
    operands = [image[:, None], filters[:, None], bias, *points]
    yield Row("conv3d", operands, wanted[:, None].astype(out), deep)
    wanted = (windows[:, :, :, 0] * w[0].transpose(2, 0, 1)).sum((4, 5)) + np.arange(2)
    operands = [image, filters[0, ..., None], bias[:2], *points]
    yield Row("depthwise_conv2d", operands, wanted.astype(out), steps)
    for stride in (1, 3):
        wanted = np.zeros((1, 3 * stride + 3, 4 * stride + 2, 3)) + np.arange(3)
        for i, j, k, m in product(range(4), range(5), range(2), range(2)):
            wanted[0, 1 + i * stride + k, j * stride + m] += (w[:, k, m] * x[0, i, j]).sum(1)
        spread = (
            f"{sums}, stride = array<i64: {stride}, {stride}>, out_pad = array<i64: 1, 0, 0, -1>"
        )
        operands = [image, filters, bias, *points]
        yield Row("transpose_conv2d", operands, wanted[:, :, :-1].astype(out), spread)
    wanted = (x[0, :3, :, :, None] * w[:, 0, None]).sum(2)
    yield Row("matmul", [image[0, :3], filters[:, 0], *points], wanted.astype(out))
    mean = windows_of(x, 0).sum((4, 5)) / windows_of(np.ones_like(x), 0).sum((4, 5))
    # The multiplier of an integer mean is a little too large, so halves go away from zero.
    mean = mean if is_float else (np.trunc(mean + np.copysign(0.5, mean)) - offset).clip(-128, 127)
    yield Row("avg_pool2d", [image, *points], mean.astype(dtype), f"{POOL}, {sums}")
    scale = [Fixed([2, 1, 2, 1]), Fixed([0, 0]), Fixed([0, 0])]
    nearest = image[:, (np.arange(7) + 1) // 2][:, :, (np.arange(9) + 1) // 2]
    yield Row("resize", [image, *scale], nearest, "mode = #tosa.resize_mode<NEAREST_NEIGHBOR>")
    wanted = image.astype("d")
    for axis in (1, 2):
        at = np.arange(2 * wanted.shape[axis] - 1)
        wanted = wanted.take(at // 2, axis) + wanted.take((at + 1) // 2, axis)
    finite = image.astype("d").clip(-128, 9).astype(dtype)
    yield Row(
        "resize",
        [finite, *scale],
        (wanted / 4 if is_float else wanted).astype(out),
        "mode = #tosa.resize_mode<BILINEAR>",
        np.isfinite(wanted),
    )
    rows, at = image[0], np.int32([[4, 0], [2, 1], [0, 3], [1, 2]])
    yield Row("gather", [rows, at], picked := np.take_along_axis(rows, at[..., None], 1))
    np.put_along_axis(updated := rows.copy(), at[..., None], picked[::-1], 1)
    yield Row("scatter", [rows, at, picked[::-1]], updated)
    yield Row("reverse", [image], image[:, :, ::-1], "axis = 2 : i32")
    yield Row("tile", [rows, Fixed([2, 1, 3])], np.tile(rows, (2, 1, 3)))
    yield Row("transpose", [rows], rows.transpose(1, 2, 0), "perms = array<i32: 1, 2, 0>")
    if dtype == np.float32:
        signal = random.standard_normal((2, 1, 4, 8)).astype(dtype) + 9 * np.eye(4, 8, dtype=dtype)
        for name, operands, spectrum, flag in (
            ("rfft2d", signal[:1], np.fft.rfft2(signal[0]), ""),
            ("fft2d", signal, np.fft.fft2(signal[0] + 1j * signal[1]), "inverse = false"),
        ):
            yield Row(name, list(operands), [spectrum.real, spectrum.imag], flag, tolerance=1e-4)


def tosa_of_integers(dtype):
    values, info, element = extremes(dtype), np.iinfo(dtype), element_type(np.dtype(dtype))
    x, y = pairs_of(values)
    wide, amount = x.astype("l"), (y.astype("l") % info.bits).astype(dtype)
    for name, function in {
        "and": np.bitwise_and,
        "or": np.bitwise_or,
        "xor": np.bitwise_xor,
    }.items():
        yield Row(f"bitwise_{name}", [x, y], function(x, y))
        yield Row(f"logical_{name}", [x > 0, y > 0], function(x > 0, y > 0))
    yield Row("bitwise_not", [x], ~x)
    yield Row("logical_not", [x > 0], x <= 0)
    yield Row("logical_left_shift", [x, amount], x << amount)
    yield Row("logical_right_shift", [x, amount], (wide % 2**info.bits >> amount).astype(dtype))
    yield Row("arithmetic_right_shift", [x, amount], x >> amount, "round = false")
    rounded = (2 * wide >> amount) + 1 >> 1
    yield Row("arithmetic_right_shift", [x, amount], rounded.astype(dtype), "round = true")
    point = 5 * (dtype == np.int8)
    negated = (2 * point - wide).clip(info.min, info.max).astype(dtype)
    fits = (x != info.min) | (dtype != np.int32)
    yield Row("negate", [x, Fixed(point, dtype), Fixed(point, dtype)], negated, where=fits)
    yield Row("clamp", [x], x.clip(-3, 9), f"min_val = -3 : {element}, max_val = 9 : {element}")
    yield Row("mul", [x, y, Fixed(0, np.int8)], (wide * y).astype("i"))
    for target in {*SIGNED, bool} - {dtype}:
        yield Row("cast", [values], values.astype(target))
    yield Row("cast", [values > 0], (values > 0).astype(dtype))
    lines, axis = np.stack([x, y], 1), "axis = 1 : i32"
    for name in ("max", "min", "any", "all"):
        given = lines > 0 if name[0] == "a" else lines
        yield Row(f"reduce_{name}", [given], getattr(given, name)(1, keepdims=True), axis)
    yield Row("argmax", [lines], lines.argmax(1).astype("i"), axis)
    image = lines.reshape(len(x), 1, 2, 1)
    yield Row("max_pool2d", [image], windows_of(image, info.min).max((4, 5)), POOL)
    for shift, mode in product((33, 40), ("SINGLE", "DOUBLE")):
        nudge = np.where(wide - point < 0, -(2**30), 2**30) * (mode == "DOUBLE")
        scaled = ((wide - point) * (2**31 - 1) + 2 ** (shift - 1) + nudge >> shift) - 3
        fixed = [Fixed(2**31 - 1, "i"), Fixed(shift, "b"), Fixed(point, dtype), Fixed(-3, "b")]
        flags = f"scale32 = true, rounding_mode = #tosa.rounding_mode<{mode}_ROUND>"
        flags += ", per_channel = false, input_unsigned = false, output_unsigned = false"
        yield Row("rescale", [x, *fixed], scaled.clip(-128, 127).astype("b"), flags)
    if dtype == np.int32:
        for name, exact in ("add", wide + y), ("sub", wide - y):
            yield Row(name, [x, y], exact.astype(dtype), where=exact == exact.astype(dtype))
        for name, function in (
            COMPARISONS | {"maximum": np.maximum, "minimum": np.minimum}
        ).items():
            yield Row(name, [x, y], function(x, y))
        divisor = np.where(abs(y) < 2, 3, y)
        yield Row("intdiv", [x, divisor], np.trunc(wide / divisor).astype(dtype))
        yield Row("mul", [x, y, Fixed(32, np.int8)], (wide * y + 2**31 >> 32).astype(dtype))
        yield Row("abs", [x], abs(x), where=x != info.min)
        yield Row("clz", [x], leading_zeros(x))
    else:
        table = np.random.default_rng(0).integers(-99, 99, 256 if info.bits == 8 else 513)
        at, part = divmod(wide - info.min, 1 if info.bits == 8 else 128)
        looked_up = table[at].astype(dtype)
        if info.bits == 16:
            looked_up = (table[at] * (128 - part) + table[at + 1] * part).astype("i")
        yield Row("table", [x, table.astype(dtype)], looked_up)


def leading_zeros(x):
    bits = 8 * x.itemsize
    return np.array([bits - (int(n) % 2**bits).bit_length() for n in x], x.dtype)


def stablehlo_of_bits(dtype):
    values, bits = extremes(dtype), 8 * np.dtype(dtype).itemsize
    x, y = pairs_of(values)
    signed, unsigned = (x.view(f"{kind}{x.itemsize}") for kind in "iu")
    amount = np.minimum(y.view(unsigned.dtype), bits)
    yield Row("popcnt", [x], np.bitwise_count(unsigned).astype(dtype))
    yield Row("count_leading_zeros", [x], leading_zeros(x))
    yield Row("not", [x], ~x)
    for name in ("and", "or", "xor"):
        yield Row(name, [x, y], getattr(np, f"bitwise_{name}")(x, y))
    yield Row("shift_left", [x, y], (unsigned << amount).view(dtype))
    yield Row("shift_right_logical", [x, y], (unsigned >> amount).view(dtype))
    yield Row("shift_right_arithmetic", [x, y], (signed >> amount.view(signed.dtype)).view(dtype))
    yield from bitcasts(values)


def bitcasts(values):
    """Both ways between these values and each other width. The bits are compared as integers."""
    for target in UNSIGNED:
        if (ratio := np.dtype(target).itemsize // values.itemsize) > 1:
            given = np.resize(values, (len(values), ratio))
            yield Row("bitcast_convert", [given], given.view(target)[:, 0])
        else:
            parts = values.view(target).reshape(len(values), -1)
            yield Row("bitcast_convert", [values], parts := parts[:, 0] if ratio else parts)
            yield Row("bitcast_convert", [parts], values)


def stablehlo_of_floats(dtype):
    values = extremes(dtype)
    yield from bitcasts(values)
    yield Row("cbrt", [values], in_double(np.cbrt, values))
    x = np.r_[values, np.array([1 + 2**-11, 1 + 3 * 2**-11, 65519, 65520], dtype)]
    as_half = x.astype("d").astype("e").astype("d").astype(dtype)
    yield Row("reduce_precision", [x], as_half, "exponent_bits = 5 : i32, mantissa_bits = 10 : i32")


ON_COMPLEX = {"negate": np.negative, "exponential": np.exp, "log": np.log, "sqrt": np.sqrt}
ON_COMPLEX |= {"sine": np.sin, "cosine": np.cos, "tan": np.tan, "tanh": np.tanh, "sign": np.sign}
ON_COMPLEX |= {"exponential_minus_one": np.expm1, "log_plus_one": np.log1p}
ON_COMPLEX |= {"rsqrt": lambda z: 1 / np.sqrt(z), "logistic": lambda z: 1 / (1 + np.exp(-z))}


def stablehlo_of_complex(dtype):
    """The specification leaves complex arithmetic open where a result is not finite."""
    part = np.finfo(dtype).dtype
    a, b = pairs_of(np.array([0, 1e-4, -1e-4, 0.5, -1, 3, -30, 200, -200, 1e30], part))
    z = (a + 1j * b).astype(dtype)
    x, y = pairs_of(z[::3])

    def finite(name, function, *operands):
        wanted = in_double(function, *operands)
        return Row(name, list(operands), wanted, where=np.isfinite(wanted))

    for name, function in ON_COMPLEX.items():
        yield finite(name, function, z)
    for name in ("add", "subtract", "multiply", "divide"):
        yield finite(name, getattr(np, name), x, y)
    small = pairs_of(z[(abs(z) < 2)])
    yield finite("power", np.power, *small)
    parts = pairs_of(extremes(part))
    edges = np.stack(parts, 1).view(dtype)[:, 0]
    yield Row("complex", parts, edges)
    for name in ("real", "imag", "abs"):
        yield Row(name, [edges], getattr(np, name)(edges))
    for name, function in {"maximum": np.maximum, "minimum": np.minimum}.items():
        yield Row(name, [x, y], function(x, y))
        one = type_of(z[0])
        body = f"%c = stablehlo.{name} %a, %b : {one} stablehlo.return %c : {one}"
        region, start = f"({{ ^bb0(%a: {one}, %b: {one}): {body} }})", np.array(z[0])
        axes = "dimensions = array<i64: 0>"
        yield Row("reduce", [z, start], np.array(function.reduce(z)), axes, region=region)
    yield Row("clamp", [y, x, y[::-1]], np.minimum(np.maximum(x, y), y[::-1]))
    yield Row("select", [x.real > 0, x, y], np.where(x.real > 0, x, y))
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        direction = f"comparison_direction = #stablehlo<comparison_direction {name.upper()}>"
        yield Row("compare", [x, y], getattr(x, f"__{name}__")(y), direction)
    for target in (np.float16, np.float64, np.int8, np.uint8, np.complex64, np.complex128):
        fits = np.dtype(target).kind not in "iu" or (a >= 0) & (a < 128)
        yield Row("convert", [z], wanted := z.astype(target), where=fits)
        yield Row("convert", [wanted], wanted.astype(dtype))
    yield Row("convert", [z], a != 0, where=(a != 0) | (b == 0))
    yield Row("convert", [a > 0], (a > 0).astype(dtype))
    square = z[abs(z) < 2][:25].reshape(5, 5)
    numbers = "lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]"
    numbers = f"dot_dimension_numbers = #stablehlo.dot<{numbers}>"
    yield Row("dot_general", [square, square], square @ square, numbers, tolerance=1e-6)


TABLES = {
    "tosa": {
        tosa_of_floats: FLOATS,
        tosa_of_images: [*FLOATS, np.int8],
        tosa_of_integers: SIGNED[::-1],
    },
    "stablehlo": {
        stablehlo_of_bits: [*SIGNED, np.int64, *UNSIGNED],
        stablehlo_of_floats: [*FLOATS, np.float64],
        stablehlo_of_complex: [np.complex64],  # numpy rounds too much to judge complex128.
    },
}
"""The element types of each table. The tests take the first."""


def rows_of(dialect, table, dtype):
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        rows = list(table(dtype))
    for row in rows:
        row.name = f"{dialect}.{row.name}"
    return rows


def main(dialect, *backends):
    faults = 0
    for table, dtypes in TABLES[dialect].items():
        for dtype, backend in product(dtypes, backends or ("native", "reference")):
            found = differences(rows := rows_of(dialect, table, dtype), backend)
            head = f"{table.__name__}, {np.dtype(dtype)}, {backend}: {len(found)} of {len(rows)}"
            print(f"{head} are wrong", *found, sep="\n    ", flush=True)
            faults += len(found)
    return faults > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
