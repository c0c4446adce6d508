"""Each op of `arith` and `math` means what MLIR says, in kernels and in plain loops."""

import math
import operator
from fractions import Fraction
from pathlib import Path

import abut
import ml_dtypes
import numpy as np
import pytest
from abut.core.dtypes import numpy_dtype
from numpy.testing import assert_allclose, assert_array_equal

BACKENDS = pytest.mark.parametrize("backend", ["native", "reference"])
FLOATS = pytest.mark.parametrize("type", ["f16", "bf16", "f32", "f64"])
MODES = ["downward", "upward", "toward_zero", "to_nearest_away", "to_nearest_even"]
SPECIAL = [0, -0.0, 1, -1, 0.5, -2.5, 3.5, 1e-7, 1e-39, 300, 6e4, math.inf, -math.inf, math.nan]
RNG = np.random.default_rng(0)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def mapped(lines, types, arrays, backend="native"):
    """Each line is `(result type, op)`, on the scalars %a, %b and %c. All run in one program."""
    tensors = [f"tensor<{len(arrays[0])}x{type}>" for type in types]
    arguments = ", ".join(f"%x{i}: {type}" for i, type in enumerate(tensors))
    inputs = f"{', '.join(f'%x{i}' for i in range(len(types)))} : {', '.join(tensors)}"
    scalars = ", ".join(f"%{name}: {type}" for name, type in zip("abc", types, strict=False))
    maps = ", ".join(["affine_map<(i) -> (i)>"] * (len(types) + 1))
    results, body = [f"tensor<{len(arrays[0])}x{type}>" for type, _ in lines], ""
    for i, ((type, op), result) in enumerate(zip(lines, results, strict=True)):
        body += f"""%e{i} = tensor.empty() : {result}
          %y{i} = linalg.generic {{indexing_maps = [{maps}], iterator_types = ["parallel"]}}
            ins({inputs}) outs(%e{i} : {result}) {{
          ^body({scalars}, %out: {type}):
            {op if "%r " in op else f"%r = {op}"}
            linalg.yield %r : {type} }} -> {result}\n"""
    returned = f"{', '.join(f'%y{i}' for i in range(len(lines)))} : {', '.join(results)}"
    text = f"func.func @main({arguments}) -> ({', '.join(results)}) {{ {body} return {returned} }}"
    made = abut.compile(text, backend=backend)(*arrays)
    return made if isinstance(made, tuple) else (made,)


def grid(values, dtype):
    return [each.ravel() for each in np.meshgrid(*[np.array(values).astype(dtype)] * 2)]


def wide(x):
    return x.astype(np.float64)


def assert_same_floats(got, wanted, what):
    """With the sign of each zero. A NaN may have any bits."""
    assert_array_equal(wide(got), wide(wanted), what)
    is_number = ~np.isnan(wide(wanted))
    assert_array_equal(np.signbit(wide(got))[is_number], np.signbit(wide(wanted))[is_number], what)


def is_tiny(x):
    return np.abs(wide(x)) < float(ml_dtypes.finfo(x.dtype).smallest_normal)


EXACT = {
    "arith.addf %a, %b": lambda a, b: wide(a) + wide(b),
    "arith.subf %a, %b": lambda a, b: wide(a) - wide(b),
    "arith.mulf %a, %b": lambda a, b: wide(a) * wide(b),
    "arith.divf %a, %b": lambda a, b: wide(a) / wide(b),
    "arith.remf %a, %b": lambda a, b: np.fmod(wide(a), wide(b)),
    "arith.negf %a": lambda a, b: -wide(a),
    "arith.flush_denormals %a": lambda a, b: np.where(is_tiny(a), np.copysign(0, wide(a)), wide(a)),
    "math.absf %a": lambda a, b: np.abs(wide(a)),
    "math.copysign %a, %b": lambda a, b: np.copysign(wide(a), wide(b)),
    "math.ceil %a": lambda a, b: np.ceil(wide(a)),
    "math.floor %a": lambda a, b: np.floor(wide(a)),
    "math.trunc %a": lambda a, b: np.trunc(wide(a)),
    "math.roundeven %a": lambda a, b: np.rint(wide(a)),
    "math.round %a": lambda a, b: np.copysign(np.floor(np.abs(wide(a)) + 0.5), wide(a)),
    "math.sqrt %a": lambda a, b: np.sqrt(wide(a)),
}
CLOSE = {
    **{f"math.{n} %a": getattr(np, n) for n in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{
        f"math.a{n} %a": getattr(np, f"arc{n}")
        for n in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
    **{f"math.{n} %a": getattr(np, n) for n in ("exp", "exp2", "expm1", "cbrt")},
    **{f"math.{n} %a": getattr(np, n) for n in ("log", "log2", "log10", "log1p")},
    **{f"math.{n} %a": np.vectorize(getattr(math, n)) for n in ("erf", "erfc")},
    "math.rsqrt %a": lambda a: 1 / np.sqrt(a),
    "%r , %s = math.sincos %a": np.sin,
    "%s, %r = math.sincos %a": np.cos,
    "math.atan2 %a, %b": np.arctan2,
    "math.powf %a, %b": np.power,
    "math.fma %a, %b, %a": lambda a, b: a * (b + 1),
    "arith.maximumf %a, %b": np.maximum,
    "arith.minimumf %a, %b": np.minimum,
    "arith.maxnumf %a, %b": np.fmax,
    "arith.minnumf %a, %b": np.fmin,
}
TESTS = {
    "math.isnan %a": lambda a: np.isnan(wide(a)),
    "math.isinf %a": lambda a: np.isinf(wide(a)),
    "math.isfinite %a": lambda a: np.isfinite(wide(a)),
    "math.isnormal %a": lambda a: np.isfinite(wide(a)) & ~is_tiny(a),
}


@BACKENDS
@FLOATS
def test_exact_float_ops(type, backend):
    a, b = grid(SPECIAL, dtype := numpy_dtype(type))
    lines = [(type, f"{op} : {type}") for op in EXACT] + [("i1", f"{op} : {type}") for op in TESTS]
    results = iter(mapped(lines, [type] * 2, [a, b], backend))
    for op, function in EXACT.items():
        assert_same_floats(next(results), function(a, b).astype(dtype), op)
    for op, function in TESTS.items():
        assert_array_equal(next(results), function(a), op)


@BACKENDS
@FLOATS
def test_functions_of_floats(type, backend):
    a, b = grid([0.25, -0.75, 1e-4, 1.5, -2, 3, math.nan], dtype := numpy_dtype(type))
    results = mapped([(type, f"{op} : {type}") for op in CLOSE], [type] * 2, [a, b], backend)
    for got, (op, function) in zip(results, CLOSE.items(), strict=True):
        wanted = function(*map(wide, [a, b][: 1 + ("%b" in op)])).astype(dtype)
        tolerance = 4 * float(ml_dtypes.finfo(dtype).eps)
        assert_allclose(wide(got), wide(wanted), tolerance, err_msg=op)


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def integer_ops(bits):
    def unsigned(function):
        return lambda a, b: function(a % 2**bits, b % 2**bits)

    return {
        "arith.divsi %a, %b": truncated,
        "arith.remsi %a, %b": lambda a, b: a - b * truncated(a, b),
        "arith.floordivsi %a, %b": operator.floordiv,
        "arith.ceildivsi %a, %b": lambda a, b: -(-a // b),
        "arith.divui %a, %b": unsigned(operator.floordiv),
        "arith.remui %a, %b": unsigned(operator.mod),
        "arith.ceildivui %a, %b": unsigned(lambda a, b: -(-a // b)),
        "arith.maxsi %a, %b": max,
        "arith.minui %a, %b": unsigned(min),
        "%s, %r = arith.mulsi_extended %a, %b": lambda a, b: a * b >> bits,
        "%s, %r = arith.mului_extended %a, %b": unsigned(lambda a, b: a * b >> bits),
        "math.absi %a": lambda a, b: abs(a),
        "math.ctpop %a": unsigned(lambda a, b: a.bit_count()),
        "math.ctlz %a": unsigned(lambda a, b: bits - a.bit_length()),
        "math.cttz %a": lambda a, b: (a & -a).bit_length() - 1,
        "math.ipowi %a, %b": lambda a, b: pow(a, abs(b), 2**bits) * (b > 0 or abs(a) == 1),
    }


@BACKENDS
@pytest.mark.parametrize("bits", [8, 32, 64])
def test_integer_ops(bits, backend):
    type, ops = f"i{bits}", integer_ops(bits)
    a, b = grid(
        [1, -1, 2, 7, -7, 100, -(2 ** (bits - 1)) + 1, 2 ** (bits - 1) - 1], f"i{bits // 8}"
    )
    results = mapped([(type, f"{op} : {type}") for op in ops], [type] * 2, [a, b], backend)
    for got, (op, function) in zip(results, ops.items(), strict=True):
        wanted = [function(x, y) % 2**bits for x, y in zip(a.tolist(), b.tolist(), strict=True)]
        assert got.view(f"u{bits // 8}").tolist() == wanted, op


@BACKENDS
def test_the_remaining_ops(backend):
    scale = "%s = arith.bitcast %b : i8 to f8E8M0FNU\n"
    lines = {
        "%s, %o = arith.addui_extended %b, %b : i8, i1\n%r = arith.uitofp %o : i1 to f32": [0, 1],
        "%s, %o = arith.subui_extended %b, %c : i8, i1\n%r = arith.uitofp %o : i1 to f32": [1, 0],
        "%n = arith.negf %a : f32\n%r = math.clampf %n to [%a, %a] : f32": [1.5, 3],
        "%n = arith.subi %b, %c : i8\n%r = math.fpowi %a, %n : f32, i8": [1 / 1.5, 3**8],
        "%h = arith.truncf %a : f32 to f16\n%g = arith.convertf %h : f16 to bf16\n"
        "%r = arith.extf %g : bf16 to f32": [1.5, 3],
        f"{scale}%h = arith.truncf %a : f32 to f16\n"
        "%r = arith.scaling_extf %h, %s : f16, f8E8M0FNU to f32": [0.75, 6],
        f"{scale}%h = arith.scaling_truncf %a, %s : f32, f8E8M0FNU to f16\n"
        "%r = arith.extf %h : f16 to f32": [3, 1.5],
    }
    arrays = np.float32([1.5, 3]), np.uint8([126, 128]), np.uint8([127, 120])
    results = mapped([("f32", op) for op in lines], ["f32", "i8", "i8"], arrays, backend)
    assert_allclose(results, list(lines.values()), 1e-6)


def test_no_op_is_forgotten():
    """Those that are not named in this file are so plain that every program has them."""
    from torch_mlir.dialects import arith
    from torch_mlir.dialects import math as math_dialect

    kinds = [kind for module in (arith, math_dialect) for kind in vars(module).values()]
    names = {kind.OPERATION_NAME for kind in kinds if hasattr(kind, "OPERATION_NAME")}
    named = " ".join([*EXACT, *CLOSE, *TESTS, *integer_ops(8), Path(__file__).read_text()])
    plain = "addi andi cmpf cmpi constant extsi extui fptosi fptoui index_cast index_castui maxui"
    plain += " minsi muli ori select shli shrsi shrui sitofp trunci xori"
    assert {n for n in names if n not in named} <= {f"arith.{name}" for name in plain.split()}


def rounded(exact, dtype, mode):
    """By the definition: the two neighbours of a rational number, and a choice between them."""
    info = ml_dtypes.finfo(dtype)
    size = abs(exact)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent = max(exponent - (Fraction(2) ** exponent > size), info.minexp)
    unit = Fraction(2) ** (exponent - info.nmant)
    steps, rest = divmod(size, unit)
    away = {
        "downward": exact < 0,
        "upward": exact > 0,
        "toward_zero": False,
        "to_nearest_away": 2 * rest >= unit,
        "to_nearest_even": 2 * rest > unit or (2 * rest == unit and steps % 2),
    }[mode]
    size = (steps + bool(rest and away)) * unit
    if size > Fraction(float(info.max)):
        is_capped = mode == "toward_zero" or mode == ("upward" if exact < 0 else "downward")
        size = float(info.max) if is_capped else math.inf
    return -float(size) if exact < 0 else float(size)


def samples(dtype):
    """Of all sizes, with few digits, so that many results are ties."""
    info = ml_dtypes.finfo(dtype)
    exponents = RNG.choice([0, 0, 1, -3, -info.nmant - 1, info.minexp, info.maxexp - 1], 300)
    digits = 1 + RNG.integers(0, 8, 300) / RNG.choice([8, 2.0**info.nmant], 300)
    return (np.ldexp(digits, exponents) * RNG.choice([1, -1], 300)).astype(dtype)


@BACKENDS
@FLOATS
def test_arithmetic_honours_rounding_modes(type, backend):
    a, b, c = (samples(dtype := numpy_dtype(type)) for _ in range(3))
    ops = {
        "arith.addf %a, %b": lambda a, b, c: a + b,
        "arith.subf %a, %b": lambda a, b, c: a - b,
        "arith.mulf %a, %b": lambda a, b, c: a * b,
        "arith.divf %a, %b": lambda a, b, c: a / b,
        **({"math.fma %a, %b, %c": lambda a, b, c: a * b + c} if type != "f64" else {}),
    }
    cases = [(op, mode) for op in ops for mode in MODES]
    lines = [(type, f"{op} {mode} : {type}") for op, mode in cases]
    rational = [list(map(Fraction, wide(x).tolist())) for x in (a, b, c)]
    for got, (op, mode) in zip(mapped(lines, [type] * 3, [a, b, c], backend), cases, strict=True):
        wanted = [rounded(exact, dtype, mode) for exact in map(ops[op], *rational)]
        assert_array_equal(wide(got), wanted, f"{op} {mode}")


@BACKENDS
@pytest.mark.parametrize("source", ["f32", "f64"])
def test_truncation_honours_rounding_modes(source, backend):
    x = samples(numpy_dtype(source))
    x[::2] = (
        wide(samples(np.float16)[::2]) * RNG.choice([1 + 2**-11, 1 + 2**-8, 1.3], 150)
    ).astype(x.dtype)
    x[1:8:2] = 1 + 2**-11 + np.array([0, 2**-40, -(2**-40), 2**-8])
    cases = [(t, mode) for t in ("f16", "bf16", "f32") for mode in MODES if t != source]
    lines = [(type, f"arith.truncf %a {mode} : {source} to {type}") for type, mode in cases]
    for got, (type, mode) in zip(mapped(lines, [source], [x], backend), cases, strict=True):
        wanted = [rounded(Fraction(each), numpy_dtype(type), mode) for each in x.tolist()]
        assert_array_equal(wide(got), wanted, f"{type} {mode}")


def test_a_difference_of_zero_is_negative_when_rounded_down():
    lines = [("f32", f"arith.subf %a, %b {mode} : f32") for mode in ("downward", "upward")]
    down, up = mapped(lines, ["f32"] * 2, [np.float32([1, 2])] * 2)
    assert np.signbit(down).all() and not np.signbit(up).any()


@BACKENDS
@pytest.mark.parametrize("type", ["f16", "bf16"])
def test_half_floats_round_at_each_step(type, backend):
    a, b = (RNG.uniform(1, scale, 100).astype(numpy_dtype(type)) for scale in (2, 3000))
    line = f"%s = arith.addf %a, %b : {type}\n%r = arith.subf %s, %b : {type}"
    assert_array_equal(*mapped([(type, line)], [type] * 2, [a, b], backend), (a + b) - b)


@pytest.mark.parametrize("type", ["f16", "bf16"])
def test_a_half_sum_is_made_in_its_order(type):
    program = abut.compile(f"""func.func @main(%x: tensor<5000x{type}>) -> tensor<{type}> {{
      %zero = abut.zeros : () -> tensor<{type}>
      %r = linalg.reduce {{ arith.addf }} ins(%x : tensor<5000x{type}>)
          outs(%zero : tensor<{type}>) dimensions = [0]
      return %r : tensor<{type}> }}""")
    assert program(np.ones(5000, numpy_dtype(type))) == {"f16": 2048, "bf16": 256}[type]


def test_no_code_may_use_the_bf16_conversion_that_flushes_subnormals():
    """Most machines cannot run that instruction, so this looks at the features that are allowed."""
    from abut.backend.kernels.target import Target

    assert "avx512vnni" in (features := Target.named("sapphirerapids").features)
    assert not [name for name in features if "bf16" in name or "neconvert" in name]
    text = abut.lower(
        """!t = tensor<64xbf16>
      func.func @main(%x: !t) -> !t { %y = arith.mulf %x, %x : !t \n return %y : !t }""",
        "llvm",
    ).text
    assert "llvm.fmul" in text and "xbf16" not in text
