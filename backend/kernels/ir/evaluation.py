"""Computes constant expressions in numpy.

Arithmetic rounds as in the generated code. Library functions and sums of products are computed in
f64 and rounded once, so they are at least as exact as there.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray
from xxhash import xxh3_128_hexdigest

from ....core.dtypes import numpy_dtype
from ....core.polynomial import Poly
from .buffers import HALVES, ITEM_BYTES, Access, Buffer, Recipe, Role
from .expressions import Apply, Checked, Expr, Gather, Immediate, Index, Load, Reduce, walk
from .footprints import Footprint
from .nests import Nest
from .printing import Printer, spell_loops
from .products import combined_term, is_sum_of_products
from .variables import Loops, stays_within

Array = NDArray[Any]
_Contents = Callable[[Buffer], Array]


def _unsigned(x: Array) -> Array:
    return x.view(f"u{x.itemsize}")


def _itself(x: Array) -> Array:
    return x


def _maximum(a: Array, b: Array) -> Array:
    """Unlike numpy's, it takes 0 to be greater than -0."""
    return np.where((a == b) & ~np.signbit(a), a, np.where(a == b, b, np.maximum(a, b)))


def _on_unsigned(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda *args: function(*map(_unsigned, args))


def _in_double(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda *args: function(*(each.astype(np.float64) for each in args))


# The result is cast to the type of the op.
_EXACT: dict[str, Callable[..., Array]] = {
    **dict.fromkeys(("addf", "addi"), np.add),
    **dict.fromkeys(("subf", "subi"), np.subtract),
    **dict.fromkeys(("mulf", "muli"), np.multiply),
    **dict.fromkeys(("extf", "truncf", "extsi", "trunci", "sitofp", "fptosi"), _itself),
    **dict.fromkeys(("extui", "uitofp"), _unsigned),
    **dict.fromkeys(("remf", "remsi"), np.fmod),
    **{name: getattr(np, name) for name in ("floor", "ceil", "trunc", "copysign")},
    "divf": np.divide,
    "divsi": lambda a, b: (a - np.fmod(a, b)) // b,
    "divui": _on_unsigned(np.floor_divide),
    "remui": _on_unsigned(np.remainder),
    "floordivsi": np.floor_divide,
    "roundeven": np.rint,
    "absf": np.abs,
    "maxsi": np.maximum,
    "minsi": np.minimum,
    "maximumf": _maximum,
    "minimumf": lambda a, b: -_maximum(-a, -b),
    "negf": np.negative,
    "select": np.where,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
    "shli": np.left_shift,
    "shrsi": np.right_shift,
    "shrui": _on_unsigned(np.right_shift),
}
_CIRCULAR = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
LIBRARY_FUNCTIONS: dict[str, Callable[..., Array]] = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", *_CIRCULAR)},
    **{name: getattr(np, name) for name in ("log", "log2", "log10", "log1p")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in (*_CIRCULAR, "tan2")},
    "erf": np.vectorize(math.erf, [float]),
    "powf": np.power,
}
_ORDERS = {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}
_COMPARISONS: dict[tuple[str, str], Callable[..., Array]] = {
    **dict.fromkeys([("cmpf", "oeq"), ("cmpi", "eq")], np.equal),
    **dict.fromkeys([("cmpf", "une"), ("cmpi", "ne")], np.not_equal),
    **{("cmpf", f"o{name}"): order for name, order in _ORDERS.items()},
    **{("cmpi", f"s{name}"): order for name, order in _ORDERS.items()},
    **{("cmpi", f"u{name}"): _on_unsigned(order) for name, order in _ORDERS.items()},
}
_ON_BOOLS = ("select", "andi", "ori", "xori", "extui", "uitofp")
_ASSOCIATIVE = ("addf", "addi", "maximumf", "minimumf", "maxsi", "minsi", "andi", "ori")


class FailedCheckError(Exception):
    """A constant expression holds a check that fails. It is for the run to report that."""


def apply_to_arrays(op: str, *args: Array | float) -> Array:
    return _EXACT[op](*args)


def _function_of(expr: Apply) -> Callable[..., Array] | None:
    if "i1" in (expr.args[0].type, expr.type) and expr.op not in _ON_BOOLS:
        return None if expr.args[0].type == "i1" else _COMPARISONS.get((expr.op, expr.mode))
    # numpy may round twice on the way to a half type, or compute with more digits.
    from_single = expr.op == "truncf" and expr.args[0].type == "f32"
    if expr.mode or (expr.type in HALVES and expr.op != "select" and not from_single):
        return None
    library = LIBRARY_FUNCTIONS.get(expr.op)
    return _in_double(library) if library else _EXACT.get(expr.op)


def can_evaluate(roots: Iterable[Expr], loops: Loops) -> bool:
    """Whether these are plain formulas on constants: without reductions, gathers and checks."""
    roots = list(roots)
    is_plain = not any(isinstance(expr, Reduce | Gather | Checked) for expr in walk(roots))
    return is_plain and can_evaluate_from(roots, loops, lambda buffer: bool(buffer.recipe))


def can_evaluate_from(roots: list[Expr], loops: Loops, is_given: Callable[[Buffer], bool]) -> bool:
    """Whether `evaluate` takes these, if it is given the contents of those buffers."""

    def is_known(expr: Expr) -> bool:
        match expr:
            case Load(access=Access(buffer, address)):
                # A failed check may be all that keeps the nest from reading past the end.
                return is_given(buffer) and stays_within(address, loops, buffer.count)
            case Gather(buffer=buffer):
                return is_given(buffer)
            case Reduce(updates=(Apply() as update, *_)) if term := combined_term(expr):
                combines = update.op in _ASSOCIATIVE and _function_of(update) is not None
                return combines and can_evaluate_from([term], {**loops, **expr.loops}, is_given)
            case Apply():
                return _function_of(expr) is not None
        return isinstance(expr, Immediate | Index | Checked)

    is_static = all(size.constant for size in loops.values())
    nodes = list(walk(roots, into_loops=False))
    is_closed = all(expr.names <= loops.keys() for expr in nodes if not expr.args)
    return is_static and is_closed and all(map(is_known, nodes))


def _by_recipe(buffer: Buffer) -> Array:
    assert buffer.recipe
    return buffer.recipe.compute()


def evaluate(root: Expr, loops: Loops, contents: _Contents = _by_recipe) -> Array:
    """The result has a dimension for each loop, of size 1 where the value does not change."""
    nodes, values = list(walk([root], into_loops=False)), dict[Expr, Array]()
    last_users = {arg: expr for expr in nodes for arg in expr.args}
    with np.errstate(all="ignore"):
        for expr in nodes:
            given = expr.initials if isinstance(expr, Reduce) else expr.args
            value = _value(expr, [values[arg] for arg in given], loops, contents)
            values[expr] = np.asarray(value).astype(numpy_dtype(expr.type), copy=False)
            for arg in {arg for arg in given if last_users[arg] is expr}:
                del values[arg]
    return values[root]


def value_of(constant: Immediate) -> float:
    return evaluate(constant, {}).item()


def _value(expr: Expr, args: list[Array], loops: Loops, contents: _Contents) -> Array:
    dtype = np.dtype(numpy_dtype(expr.type))
    match expr:
        case Load(access=access):
            return view(contents(access.buffer), access, loops).view(dtype)
        case Immediate(bits=bits):
            return np.full([1] * len(loops), bits, f"u{dtype.itemsize}").view(dtype)
        case Index(poly=poly):
            return _indices(poly, loops)
        case Gather(buffer=buffer):
            flat, addresses = _unsigned(contents(buffer)), args[0] + args[1]
            if not np.all((addresses >= 0) & (addresses < len(flat))):
                raise FailedCheckError
            return np.asarray(flat[addresses]).view(dtype)
        case Checked():
            if not np.all(args[1]):
                raise FailedCheckError
            return args[0]
        case Reduce():
            return _reduced(expr, args[0], loops, contents)
    function = _function_of(expr) if isinstance(expr, Apply) else None
    assert function is not None
    return function(*args)


def _reduced(expr: Reduce, initial: Array, loops: Loops, contents: _Contents) -> Array:
    update, term, every = expr.updates[0], combined_term(expr), {**loops, **expr.loops}
    assert term and isinstance(update, Apply)
    sizes, kept = [size.estimate(0) for size in expr.sizes], list(range(len(loops)))

    def spread(each: Expr) -> Array:
        value = evaluate(each, every, contents)
        return np.broadcast_to(value, (*value.shape[: len(loops)], *sizes))

    if is_sum_of_products(expr):
        exact, axes = np.float64 if update.op == "addf" else np.int64, list(range(len(every)))
        operands: list[Any] = [x for f in term.args for x in (spread(f).astype(exact), axes)]
        return initial + np.einsum(*operands, kept, optimize=True)
    terms, combine = spread(term), _EXACT[update.op]
    terms = terms.reshape(*terms.shape[: len(loops)], -1)
    while half := terms.shape[-1] // 2:
        pairs = combine(terms[..., :half], terms[..., half : 2 * half])
        terms = np.concatenate([pairs, terms[..., 2 * half :]], -1)
    return combine(initial, terms[..., 0])


def _indices(poly: Poly, loops: Loops) -> Array:
    shape = [size.estimate(0) if name in poly.names else 1 for name, size in loops.items()]
    total = np.full(shape, poly.without(loops).estimate(0))
    for name, steps in zip(loops, np.indices(shape, sparse=True), strict=True):
        total += poly.coefficient(name).estimate(0) * steps
    return total


def view(flat: Array, access: Access, loops: Loops) -> Array:
    """The elements that an access touches, as unsigned integers."""
    raw, footprint = _unsigned(flat), Footprint(access, loops)
    shape = [size.estimate(0) if name in footprint.strides else 1 for name, size in loops.items()]
    strides = [access.stride(name).estimate(0) * raw.strides[0] for name in loops]
    return as_strided(raw[footprint.offset.estimate(0) :], shape, strides)


def recipe_for(
    description: str, sources: Iterable[Nest | Expr], loops: Loops, compute: Callable[[], Array]
) -> Recipe:
    """`description`, the sources and the loops together must determine what `compute` gives."""
    printer, lines = Printer(), [description, spell_loops(loops)]
    for source in sources:
        if isinstance(source, Nest):
            lines += [*printer.nest(source), *(expr.type for expr in source.nodes)]
        else:
            shared, (text,) = printer.expressions([source])
            lines += [*shared, text, *(expr.type for expr in walk([source]))]
    lines += [buffer.recipe.key for buffer in printer.names if buffer.recipe]
    return Recipe(xxh3_128_hexdigest("\n".join(lines).encode()), compute)


def constant_buffer(element: str, count: int, recipe: Recipe) -> Buffer:
    return Buffer(Role.CONSTANT, element, Poly.of(count), recipe=recipe)


def bytes_of(values: Iterable[Expr], loops: Loops) -> int:
    """What it takes to store each of these values once for all iterations in which it differs."""
    return sum(
        ITEM_BYTES[value.type]
        * Poly.product(loops[n] for n in loops if n in value.names).estimate(0)
        for value in values
    )
