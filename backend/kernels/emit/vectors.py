"""Vector loads and stores at any stride."""

from __future__ import annotations

from collections.abc import Sequence

from ....core.polynomial import ZERO, Poly
from ..ir.buffers import ITEM_BYTES, Access
from ..schedule.sweeps import is_chosen_at_run_time
from ..target import Target
from .code import POINTER, Code, storage_type, vector_type


def shuffle(code: Code, a: str, b: str, mask: Sequence[int], element: str, width: int) -> str:
    return code.pure(f"llvm.shufflevector %{a}, %{b} {list(mask)} : {vector_type(element, width)}")


def from_lanes(code: Code, scalars: Sequence[str], element: str, width: int) -> str:
    """Any lanes past the scalars are unspecified."""
    if width == 1:
        return scalars[0]
    type = vector_type(element, width)
    vector = code.at_the_top(f"llvm.mlir.poison : {type}")
    for i, scalar in enumerate(scalars):
        vector = code.pure(
            f"llvm.insertelement %{scalar}, %{vector}[%{code.integer(i)} : i64] : {type}"
        )
    return vector


def broadcast(code: Code, scalar: str, element: str, width: int) -> str:
    first = from_lanes(code, [scalar], element, width)
    return first if width == 1 else shuffle(code, first, first, [0] * width, element, width)


def lane(code: Code, vector: str, index: Poly | int, element: str, width: int) -> str:
    if width == 1:
        return vector
    place = f"%{vector}[%{code.integer(index)} : i64]"
    return code.pure(f"llvm.extractelement {place} : {vector_type(element, width)}")


def first_lanes(code: Code, count: Poly, width: int) -> str:
    """The mask of the lanes before `count`."""
    limit = broadcast(code, code.convert("trunc", code.integer(count), "i64", "i32"), "i32", width)
    return code.op('icmp "slt"', vector_type("i32", width), code.counting("i32", width), limit)


def read(
    code: Code, pointer: str, stride: Poly, element: str, width: int, mask: str | None = None
) -> str:
    """With `stride` in elements. Lanes outside the mask are not touched, and give zero."""
    raw = storage_type(element)
    if width > 1 and is_chosen_at_run_time(stride):
        value = _read_any(code, pointer, stride, raw, width, mask)
    else:
        value = _read_raw(code, pointer, stride, raw, width, mask)
    if element == "i1":
        return code.op('icmp "ne"', vector_type(raw, width), value, code.constant(0, raw, width))
    return value


def _read_raw(
    code: Code, pointer: str, stride: Poly, raw: str, width: int, mask: str | None
) -> str:
    size, step, type = ITEM_BYTES[raw], stride.constant, vector_type(raw, width)
    if width == 1 or step == 0:
        return broadcast(code, code.load(pointer, raw, size), raw, width)
    if step == 1 and mask:
        operands = f"%{pointer}, %{mask}, %{code.constant(0, raw, width)}"
        signature = f"({POINTER}, {vector_type('i1', width)}, {type}) -> {type}"
        return code.value(
            f"llvm.intr.masked.load {operands} {{alignment = {size} : i32}} : {signature}"
        )
    if step is None or abs(step) > Target.interleave:
        pointers = [code.pointer(pointer, stride * i, raw) for i in range(width)]
        return from_lanes(code, [code.load(each, raw, size) for each in pointers], raw, width)
    first, window = min(step, 0) * (width - 1), abs(step) * (width - 1) + 1
    value = _read_window(code, code.pointer(pointer, first, raw), window, raw, width)
    if step == 1:
        return value
    picked = [_window_position(step * i - first, window, width) for i in range(width)]
    return shuffle(code, value, value, picked, raw, abs(step) * width)


def _read_any(
    code: Code, pointer: str, stride: Poly, raw: str, width: int, mask: str | None
) -> str:
    """Quick if the stride turns out to be 0 or 1."""
    type, size = vector_type(raw, width), ITEM_BYTES[raw]

    def known(step: int) -> list[str]:
        return [_read_raw(code, pointer, Poly.of(step), raw, width, mask)]

    def one_by_one() -> list[str]:
        def insert(i: Poly, now: list[str]) -> list[str]:
            wanted = code.select(lane(code, mask, i, "i1", width), i, 0) if mask else i
            scalar = code.load(code.pointer(pointer, wanted * stride, raw), raw, size)
            place = f"%{now[0]}[%{code.integer(i)} : i64]"
            return [code.value(f"llvm.insertelement %{scalar}, {place} : {type}")]

        return code.fold(0, width, 1, [(code.constant(0, raw, width), type)], insert)

    def not_dense() -> list[str]:
        return code.choose(code.compare(stride, "eq", 0), [type], lambda: known(0), one_by_one)

    return code.choose(code.compare(stride, "eq", 1), [type], lambda: known(1), not_dense)[0]


def _read_window(code: Code, pointer: str, window: int, raw: str, width: int) -> str:
    """Whole vectors that cover the window. The last overlaps, so that nothing past it is read."""
    starts = [*range(0, window - width, width), window - width]
    starts += starts[-1:] * ((window - 1) // (width - 1) - len(starts))
    type, size = vector_type(raw, width), ITEM_BYTES[raw]
    parts = [code.load(code.pointer(pointer, start, raw), type, size) for start in starts]
    return join(code, parts, raw, width)


def _window_position(offset: int, window: int, width: int) -> int:
    last = len(range(0, window - width, width)) * width
    return offset if offset < last else last + offset - (window - width)


def join(code: Code, parts: Sequence[str], element: str, width: int) -> str:
    """The vectors end to end."""
    total, level = len(parts) * width, list(parts)
    while len(level) > 1:
        pairs = zip(level[::2], [*level[1::2], level[-1]], strict=False)
        lanes = range(min(2 * width, total) if len(level) <= 2 else 2 * width)
        level, width = [shuffle(code, a, b, lanes, element, width) for a, b in pairs], 2 * width
    return level[0]


def write(
    code: Code,
    values: Sequence[str],
    pointer: str,
    stride: Poly,
    element: str,
    width: int,
    mask: str | None = None,
) -> None:
    """Stores `values[j]` at `pointer + j`, with `stride` between lanes."""
    raw, size = storage_type(element), ITEM_BYTES[element]
    type = vector_type(raw, width)
    values = [code.convert("zext", value, vector_type(element, width), type) for value in values]
    if mask:
        signature = f"{type}, {vector_type('i1', width)} into {POINTER}"
        operands = f"%{values[0]}, %{pointer}, %{mask} {{alignment = {size} : i32}}"
        code.line(f"llvm.intr.masked.store {operands} : {signature}")
    elif width > 1 and stride == len(values):
        joined, total = join(code, values, raw, width), len(values) * width
        if len(values) > 1:
            order = [j * width + i for i in range(width) for j in range(len(values))]
            joined = shuffle(code, joined, joined, order, raw, total)
        code.store(joined, pointer, vector_type(raw, total), size)
    else:
        for i in range(width):
            for j, value in enumerate(values):
                target = code.pointer(pointer, stride * i + j, raw)
                code.store(lane(code, value, i, raw, width), target, raw, size)


def interleaved(stores: list[Access], variable: str) -> list[list[Access]]:
    """Groups the stores that together fill whole vectors."""
    pending = dict.fromkeys(sorted(stores, key=lambda access: access.address.terms.get((), 0)))
    groups = []
    while pending:
        first = next(iter(pending))
        count = first.stride(variable).constant or 1
        group = [first.moved(j) for j in range(min(count, Target.interleave))]
        if len(group) != count or not all(access in pending for access in group):
            group = [first]
        groups.append(group)
        for access in group:
            del pending[access]
    return groups


def prefetch(code: Code, pointer: str, ahead: Poly | int = ZERO, level: int = 1) -> None:
    """Asks for the line `ahead` bytes on, into the cache of that level."""
    options = f"rw = 0 : i32, hint = {4 - level} : i32, cache = 1 : i32"
    place = code.pointer(pointer, ahead, "i8")
    code.line(f'"llvm.intr.prefetch"(%{place}) {{{options}}} : ({POINTER}) -> ()')
