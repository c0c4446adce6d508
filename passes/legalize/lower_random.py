from __future__ import annotations

import math
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import arith
from xdsl.dialects import math as math_dialect
from xdsl.dialects.builtin import ModuleOp, f32, f64, i64
from xdsl.dialects.linalg.ops import IndexOp
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...core.polynomial import row_major_strides
from ...dialect.analysis.extents import Extents
from ...dialect.analysis.values import element_of, type_of, walk
from ...dialect.emitter import Emitter
from ...dialect.like_ops import Normal, Random, Uniform

# Philox4x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel Random Numbers: As Easy as 1, 2, 3".
_ROUNDS = 10
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)


@dataclass(frozen=True)
class LowerRandomPass(ModulePass):
    """Lowers each random op to a `linalg.generic` that runs Philox4x32-10 on each index."""

    name = "abut-lower-random"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for random in [each for each in walk(op) if isinstance(each, Random)]:
            Rewriter.replace_op(random, [], [_lower(random, Emitter.before(random, Extents()))])


def _lower(op: Random, emit: Emitter) -> SSAValue:
    shape = emit.extents.shape(op.result)
    strides = [emit.index(stride) for stride in row_major_strides(shape)]

    def body(inner: Emitter, _: SSAValue) -> SSAValue:
        position = inner.index(0)
        for d, stride in enumerate(strides):
            step = inner.value(arith.MuliOp(inner.value(IndexOp(d)), stride))
            position = inner.value(arith.AddiOp(position, step))
        draw = _Draw(inner)
        first, second = draw.fractions(
            inner.value(arith.IndexCastOp(position, i64)), op.arguments[-1]
        )
        if isinstance(op, Normal):
            return draw.rounded(draw.normal(op, first, second), element_of(op.result))
        assert isinstance(op, Uniform)
        return draw.rounded(draw.uniform(op, first), element_of(op.result))

    return emit.generic([], emit.empty(shape, type_of(op.result)), body)


@dataclass
class _Draw:
    """Emits the scalar code of one draw. Each 32-bit word is held in an i64."""

    emit: Emitter

    def apply(self, kind: type[Operation], left: SSAValue, *others: SSAValue | float) -> SSAValue:
        rest = [v if isinstance(v, SSAValue) else self.emit.constant(v, left.type) for v in others]
        return self.emit.make(kind, [left, *rest], left.type)

    def halves(self, word: SSAValue) -> tuple[SSAValue, SSAValue]:
        return self.apply(arith.AndIOp, word, 2**32 - 1), self.apply(arith.ShRUIOp, word, 32)

    def philox(self, counter: SSAValue, key: SSAValue) -> list[SSAValue]:
        zero = self.emit.constant(0, i64)
        words, keys = [*self.halves(counter), zero, zero], self.halves(key)
        for _ in range(_ROUNDS):
            low0, high0 = self.halves(self.apply(arith.MuliOp, words[0], _MULTIPLIERS[0]))
            low1, high1 = self.halves(self.apply(arith.MuliOp, words[2], _MULTIPLIERS[1]))
            mixed = [
                self.apply(arith.XOrIOp, self.apply(arith.XOrIOp, high, word), round_key)
                for high, word, round_key in (
                    (high1, words[1], keys[0]),
                    (high0, words[3], keys[1]),
                )
            ]
            words = [mixed[0], low1, mixed[1], low0]
            keys = [
                self.apply(arith.AndIOp, self.apply(arith.AddiOp, round_key, step), 2**32 - 1)
                for round_key, step in zip(keys, _KEY_STEPS, strict=True)
            ]
        return words

    def fractions(self, counter: SSAValue, key: SSAValue) -> list[SSAValue]:
        """Two numbers in [0, 1), each from the top 53 bits of a pair of words."""
        words, fractions = self.philox(counter, key), []
        for high, low in (words[:2], words[2:]):
            upper, lower = self.apply(arith.ShLIOp, high, 21), self.apply(arith.ShRUIOp, low, 11)
            whole = self.emit.value(arith.SIToFPOp(self.apply(arith.OrIOp, upper, lower), f64))
            fractions.append(self.apply(arith.MulfOp, whole, 2.0**-53))
        return fractions

    def normal(self, op: Normal, first: SSAValue, second: SSAValue) -> SSAValue:
        """The Box-Muller transform."""
        positive = self.apply(arith.SubfOp, self.emit.constant(1, f64), first)
        square = self.apply(arith.MulfOp, self.apply(math_dialect.LogOp, positive), -2)
        cosine = self.apply(math_dialect.CosOp, self.apply(arith.MulfOp, second, 2 * math.pi))
        unit = self.apply(arith.MulfOp, self.apply(math_dialect.SqrtOp, square), cosine)
        scaled = self.apply(arith.MulfOp, unit, op.scale.value.data)
        return self.apply(arith.AddfOp, scaled, op.mean.value.data)

    def uniform(self, op: Uniform, fraction: SSAValue) -> SSAValue:
        """Clamped to values of the dtype, so that rounding cannot leave the range."""
        rest = self.apply(arith.SubfOp, self.emit.constant(1, f64), fraction)
        value = self.apply(
            arith.AddfOp,
            self.apply(arith.MulfOp, rest, op.low.value.data),
            self.apply(arith.MulfOp, fraction, op.high.value.data),
        )
        least, greatest = op.representable_range(element_of(op.result))
        return self.apply(arith.MinimumfOp, self.apply(arith.MaximumfOp, value, least), greatest)

    def rounded(self, value: SSAValue, element: Attribute) -> SSAValue:
        if element == f64:
            return value
        for narrower in dict.fromkeys([f32, element]):
            value = self.emit.make(arith.TruncFOp, [value], narrower)
        return value
