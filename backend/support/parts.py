"""The support functions that show a state which is stored in parts in its declared form."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from ...core.polynomial import Poly
from ...core.signature import Dimension, Record
from ..kernels.emit.code import FRAME, Integer
from .frame_code import THE_FRAME
from .records import RecordFunction

_SINGLE_INFINITY, _HALF_INFINITY = 0x7F800000, 0x7C00
_REBIAS = (127 - 15) << 23
"""The difference between the exponents of f32 and f16, at its place in an f32."""


class _PartFunction(RecordFunction):
    def parts(self, whole: Poly) -> AbstractContextManager[Poly]:
        return self.records(whole + Record.NEXT_PART, Record.NEXT_PART)

    @contextmanager
    def dynamic(self, part: Poly, whole: Poly) -> Iterator[tuple[Poly, Poly]]:
        """The words of each dynamic dimension of a part, and those of the declared one."""
        with (
            self.dimensions(part) as (_, words),
            self.when(self.compare(self[words + Dimension.STATIC_SIZE], "slt", 0)),
        ):
            axis = self[words + Dimension.DECLARED_AXIS]
            yield words, whole + Record.DIMENSIONS + axis * len(Dimension)

    def take_static_sizes(self, record: Poly, size: Dimension) -> None:
        with self.dimensions(record) as (_, words):
            self[words + size] = self[words + Dimension.STATIC_SIZE]

    def bits(self, name: str, a: Integer, b: Integer) -> Poly:
        return Poly.of(self.op(name, "i64", self.integer(a), self.integer(b)))

    def rounded(self, bits: Poly, shift: Integer) -> Poly:
        """`bits` without its last `shift` bits, to the nearest and else to even."""
        is_odd = self.bits("and", self.bits("lshr", bits, shift), 1)
        half = self.bits("shl", 1, Poly.of(shift) - 1)
        return self.bits("lshr", bits + half - 1 + is_odd, shift)

    def narrowed(self, single: Poly, is_bfloat: str) -> Poly:
        """It works on bits, since not every CPU converts, and no library is linked that does."""
        size, sign = self.bits("and", single, 0x7FFFFFFF), self.bits("lshr", single, 31) * 0x8000
        is_nan, exponent = self.compare(size, "ugt", _SINGLE_INFINITY), self.bits("lshr", size, 23)
        quiet = self.bits("or", size, 0x400000)
        bfloat = self.select(is_nan, self.bits("lshr", quiet, 16), self.rounded(size, 16))
        is_normal, digits = self.compare(exponent, "ugt", 112), self.bits("and", size, 0x7FFFFF)
        shift = self.select(is_normal, 13, self.minimum(-exponent + 126, 31))
        half = self.rounded(self.select(is_normal, size - _REBIAS, digits + 0x800000), shift)
        nan = self.bits("and", self.bits("lshr", quiet, 13), 0x7FFF)
        half = self.select(is_nan, nan, self.minimum(half, _HALF_INFINITY))
        return sign + self.select(is_bfloat, bfloat, half)

    def widened(self, half: Poly, is_bfloat: str) -> Poly:
        size, sign = self.bits("and", half, 0x7FFF), self.bits("lshr", half, 15) * (1 << 31)
        real = self.convert("uitofp", self.integer(size), "i64", "f32")
        scaled = Poly.of(
            self.convert("zext", self.convert("bitcast", real, "f32", "i32"), "i32", "i64")
        )
        tiny = self.maximum(scaled - (24 << 23), 0)
        rebias = self.select(self.compare(size, "uge", _HALF_INFINITY), 2 * _REBIAS, _REBIAS)
        single = self.select(self.compare(size, "ult", 0x400), tiny, size * (1 << 13) + rebias)
        return sign + self.select(is_bfloat, size * (1 << 16), single)

    def read(self, address: Poly, type: str) -> Poly:
        return Poly.of(self.convert("zext", self.load(self.at(address), type, 1), type, "i64"))

    def write(self, address: Poly, bits: Poly, type: str) -> None:
        self.store(
            self.convert("trunc", self.integer(bits), "i64", type), self.at(address), type, 1
        )


def _read_parts() -> str:
    """Brings the sizes in the record of a declared state up to date with its first part."""
    f = _PartFunction("abut_read_parts", FRAME, "whole")
    (whole,) = f.parameters
    with f.when(f.has_parts(whole)):
        part = f[whole + Record.NEXT_PART]
        f[whole + Record.IS_SET] = f[part + Record.IS_SET]
        f.take_static_sizes(whole, Dimension.SIZE)
        with f.dynamic(part, whole) as (own, declared):
            f[declared + Dimension.SIZE] = f[own + Dimension.SIZE]
    return f.finished()


def _ready_parts() -> str:
    """Allocates the parts for the next sizes of the whole. It gives 0 if there is no memory."""
    f = _PartFunction("abut_ready_parts", FRAME, "whole")
    (whole,) = f.parameters
    with f.parts(whole) as part:
        f.take_static_sizes(part, Dimension.NEXT_SIZE)
        with f.dynamic(part, whole) as (own, declared):
            f[own + Dimension.NEXT_SIZE] = f[declared + Dimension.NEXT_SIZE]
        f.leave_if(f.compare(f.ready(part), "eq", 0), 0)
    return f.finished(1)


def _copy_parts() -> str:
    """Copies the parts to a row-major array. With `is_in`, fills the readied parts from one."""
    f = _PartFunction("abut_copy_parts", FRAME, "whole", "data", "is_in")
    whole, data, is_in = f.parameters
    with f.when(f.compare(is_in, "ne", 0)), f.parts(whole) as part:
        f.call("abut_advance", THE_FRAME, part)
    f.call("abut_read_parts", THE_FRAME, whole)
    with f.parts(whole) as part:
        first, offsets = (
            f.variable(data),
            part + Record.DIMENSIONS + f[part + Record.RANK] * len(Dimension),
        )
        with f.dimensions(whole) as (d, _):
            stride = f.blocks(whole, Dimension.SIZE, d).inner
            f.poke(first, f.peek(first) + f[offsets + d] * stride)
        with f.dimensions(part) as (_, words):
            stride = f.blocks(whole, Dimension.SIZE, f[words + Dimension.DECLARED_AXIS]).inner
            f[words + Dimension.DECLARED_STRIDE] = stride * f[words + Dimension.DECLARED_STEP]
        item = f[part + Record.ITEM_BYTES]
        with f.runs(part) as (stored, place, count), f.until_zero(f.quotient(count, item)) as left:
            done = count - left[0] * item
            shown, room, stride = _locate(f, part, f.quotient(place + done, item))
            length = f.minimum(room, left[0])
            places = stored + done, f.peek(first) + shown
            f.call("abut_copy_run", THE_FRAME, part, *places, stride, length, is_in)
            left[0] -= length
    return f.finished()


def _locate(f: _PartFunction, part: Poly, position: Poly) -> tuple[Poly, Poly, Poly]:
    """For an element of a part: its declared offset, and the rest and the stride of its line."""
    rank, rest = f[part + Record.RANK], f.variable(position)
    offset, room, stride = f.variable(0), f.variable(1), f.variable(0)
    with f.loop(0, rank) as back:
        words = part + Record.DIMENSIONS + (rank - 1 - back) * len(Dimension)
        size, own = f[words + Dimension.SIZE], f[words + Dimension.DECLARED_STRIDE]
        index = f.remainder(now := f.peek(rest), size)
        f.poke(rest, f.quotient(now, size))
        f.poke(offset, f.peek(offset) + index * own)
        with f.when(f.compare(back, "eq", 0)):
            f.poke(room, size - index)
            f.poke(stride, own)
    return f.peek(offset), f.peek(room), f.peek(stride)


def _copy_run() -> str:
    """Copies `count` elements between a part and an array, where they are `stride` bytes apart."""
    names = "part", "stored", "shown", "stride", "count", "is_in"
    f = _PartFunction("abut_copy_run", FRAME, *names)
    part, stored, shown, stride, count, is_in = f.parameters
    item, half = f[part + Record.ITEM_BYTES], f[part + Record.HALF_TYPE]
    goes_in, is_bfloat = f.compare(is_in, "ne", 0), f.compare(half, "eq", 2)
    with f.leaving_if(f.compare(half, "eq", 0)):
        step = f.select(f.compare(stride, "eq", item), count, 1)
        with f.loop(0, count, step) as i:
            ours, theirs = stored + i * item, shown + i * stride
            f.copy(f.select(goes_in, ours, theirs), f.select(goes_in, theirs, ours), step * item)
    with f.leaving_if(goes_in), f.loop(0, count) as i:
        f.write(stored + i * 2, f.narrowed(f.read(shown + i * stride, "i32"), is_bfloat), "i16")
    with f.loop(0, count) as i:
        f.write(shown + i * stride, f.widened(f.read(stored + i * 2, "i16"), is_bfloat), "i32")
    return f.finished()


def part_functions() -> list[str]:
    return [_read_parts(), _ready_parts(), _copy_parts(), _copy_run()]
