"""Computes constant expressions in numpy, with only what it rounds as the generated code would."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray
from xxhash import xxh3_128_hexdigest

from ....core.dtypes import numpy_dtype
from ....core.polynomial import Poly
from .buffers import ITEM_BYTES, Access, Buffer, Recipe, Role
from .expressions import Apply, Expr, Immediate, Index, Load, walk
from .footprints import Footprint
from .nests import Nest
from .printing import Printer, spell_loops
from .variables import Loops, stays_within

Array = NDArray[Any]


def _unsigned(x: Array) -> Array:
    return x.view(f"u{x.itemsize}")


def _itself(x: Array) -> Array:
    return x


# The result is cast to the type of the op.
_EXACT: dict[str, Callable[..., Array]] = {
    **dict.fromkeys(("addf", "addi"), np.add),
    **dict.fromkeys(("subf", "subi"), np.subtract),
    **dict.fromkeys(("mulf", "muli"), np.multiply),
    **dict.fromkeys(("extf", "truncf", "extsi", "trunci", "sitofp"), _itself),
    **dict.fromkeys(("extui", "uitofp"), _unsigned),
    "divf": np.divide,
    "negf": np.negative,
    "select": np.where,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
    "shli": np.left_shift,
    "shrsi": np.right_shift,
    "shrui": lambda x, n: _unsigned(x) >> _unsigned(n),
}
_COMPARISONS: dict[str, Callable[..., Array]] = {
    "oeq": np.equal,
    "ogt": np.greater,
    "olt": np.less,
    "une": np.not_equal,
}


def apply_to_arrays(op: str, *args: Array | float) -> Array:
    return _EXACT[op](*args)


def _function_of(expr: Apply) -> Callable[..., Array] | None:
    types = {expr.type, *(arg.type for arg in expr.args)}
    if expr.op == "cmpf":
        return _COMPARISONS.get(expr.mode)
    if expr.mode or ("i1" in types and expr.op != "select"):
        return None
    # numpy may round twice on the way to a half type, or compute with more digits.
    from_single = expr.op == "truncf" and expr.args[0].type == "f32"
    is_exact = expr.type not in ("f16", "bf16") or expr.op == "select" or from_single
    return _EXACT.get(expr.op) if is_exact else None


def can_evaluate(roots: Iterable[Expr], loops: Loops) -> bool:
    def is_known(expr: Expr) -> bool:
        match expr:
            case Load(access=Access(buffer, address)):
                # A failed check may be all that keeps the nest from reading past the end.
                return bool(buffer.recipe) and stays_within(address, loops, buffer.count)
            case Apply():
                return _function_of(expr) is not None
        return isinstance(expr, Immediate | Index)

    roots = list(roots)
    is_static = all(size.constant for size in loops.values())
    is_closed = all(root.names <= loops.keys() for root in roots)
    return is_static and is_closed and all(map(is_known, walk(roots)))


def evaluate(root: Expr, loops: Loops) -> Array:
    """One dimension for each loop, which has size 1 where the value does not change."""
    values: dict[Expr, Array] = {}
    with np.errstate(all="ignore"):
        for expr in walk([root]):
            dtype = np.dtype(numpy_dtype(expr.type))
            if isinstance(expr, Load):
                assert expr.access.buffer.recipe
                value = view(expr.access.buffer.recipe.compute(), expr.access, loops).view(dtype)
            elif isinstance(expr, Immediate):
                value = np.full([1] * len(loops), expr.bits, f"u{dtype.itemsize}").view(dtype)
            elif isinstance(expr, Index):
                value = _indices(expr.poly, loops)
            else:
                function = _function_of(expr) if isinstance(expr, Apply) else None
                assert function is not None
                value = np.asarray(function(*(values[arg] for arg in expr.args)))
            values[expr] = value.astype(dtype, copy=False)
    return values[root]


def value_of(constant: Immediate) -> float:
    return evaluate(constant, {}).item()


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
