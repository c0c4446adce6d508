"""Products of bytes with 8-bit or 4-bit weights, four terms at a time.

The dot instructions multiply unsigned with signed bytes, so the weights w are shifted to the range
that the activations x leave. With their zeros u and v, and over each block that has one scale:

    sum (x - u)(w - v)  =  sum x(w + shift)  -  (v + shift) sum x  -  u sum (w - v)

A CPU without these instructions multiplies pairs of 16-bit numbers. For it, the activations are
widened once beforehand, and the weights as they are read.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from ....core.polynomial import Poly
from ..ir import expressions as e
from ..ir.buffers import Access, Buffer, Role
from ..ir.evaluation import Array, can_evaluate, constant_buffer, evaluate, recipe_for
from ..ir.expressions import Accumulator, Expr, Load, Reduce, apply, convert, load, number
from ..ir.footprints import Footprint
from ..ir.nests import Nest, merge_loops, reorder_reduction, storing
from ..ir.products import combined_term, products_of
from ..ir.quantized import Quantized, quantized
from ..ir.variables import Loops, Parallel, bounds, magnitude, position_in, reduced, stays_within
from ..target import Target
from .scope import Scope

_WORD = 4
_MAX_BLOCK = 256
"""A block is unrolled."""
_MAX_TERMS = 2**15
"""More could overflow an integer sum that stands for one of floats."""
_NIBBLES = 0x0F0F0F0F
_PIXEL = Parallel("pixel")


def use_integer_dots(nests: list[Nest], scope: Scope) -> list[Nest]:
    done = []
    for nest in nests:
        if found := _match(nest):
            done += found.tuned_for(scope.target).rewritten()
            continue
        turned = (pair for each in _candidates(nest) for pair in each.with_turned_activations())
        turning, found = next(((t, m) for t, rest in turned if (m := _match(rest))), (nest, None))
        done += [turning, *found.tuned_for(scope.target).rewritten()] if found else [nest]
    return done


def is_integer_product(nest: Nest) -> bool:
    return _match(nest) is not None


def _match(nest: Nest) -> _IntegerProduct | None:
    return next((each for each in _candidates(nest) if each.is_possible()), None)


def _candidates(nest: Nest) -> Iterator[_IntegerProduct]:
    if len(nest.reductions) != 1 or nest.reductions[0].type not in ("i32", "f32"):
        return
    if not (term := combined_term(reduction := nest.reductions[0])) or len(term.args) != 2:
        return
    for factors in (term.args, term.args[::-1]):
        x, w = map(quantized, factors)
        if x and w and e.is_op(x.integer, "extsi", "extui") and isinstance(x.integer.args[0], Load):
            yield _IntegerProduct(nest, reduction, x, w, x.integer.args[0].access)


@dataclass(frozen=True)
class _IntegerProduct:
    nest: Nest
    reduction: Reduce
    x: Quantized
    w: Quantized
    source: Access
    """Of the activations."""
    in_pairs: bool = False

    def tuned_for(self, target: Target) -> _IntegerProduct:
        """All of the activations' buffer is widened, so most of it must be needed."""
        buffer, loops = self.source.buffer, {**self.nest.loops, **self.reduction.loops}
        is_dense = buffer.is_private or stays_within(self.source.address, loops, buffer.count)
        is_needed = magnitude(buffer.count) <= 4 * magnitude(Footprint(self.source, loops).count)
        is_possible = not self.blocks and is_dense and is_needed
        return replace(self, in_pairs=target.widens_bytes and is_possible)

    @cached_property
    def blocks(self) -> Loops:
        """The loops of the sum from one scale or zero to the next."""
        names = self.x.block_loops | self.w.block_loops
        return {name: size for name, size in self.reduction.loops.items() if name in names}

    @cached_property
    def terms(self) -> Loops:
        """The other loops, in the order of the activations."""
        names = [name for name in self.reduction.loops if name not in self.blocks]
        names.sort(key=lambda name: -magnitude(self.source.stride(name)))
        return {name: self.reduction.loops[name] for name in names}

    @cached_property
    def runs(self) -> tuple[list[int], Access]:
        """Those loops merged as far as the activations allow, and the activations in them."""
        first = len(self.blocks)
        order = {name: Poly.of(reduced(d)) for d, name in enumerate([*self.blocks, *self.terms])}
        source, sizes = self.source.substitute(order), [*self.blocks.values(), *self.terms.values()]
        sizes, merged = merge_loops(reduced, sizes, [source.address], range(first, len(sizes)))
        return [size.estimate(0) for size in sizes[first:]], source.substitute(merged)

    @property
    def has_nibbles(self) -> bool:
        return bool(self.blocks) and self.w.high - self.w.low < 16

    @property
    def is_x_signed(self) -> bool:
        return e.is_op(self.x.integer, "extsi")

    @property
    def shift(self) -> int:
        if self.has_nibbles:
            return -self.w.low
        if self.is_x_signed and not self.in_pairs:
            return 128 * (self.w.low < 0)
        return -128 * (self.w.high > 127)

    @property
    def step(self) -> int:
        return 2 if self.in_pairs else _WORD

    def loops_of(self, *values: Expr) -> Loops:
        return {n: s for n, s in self.nest.loops.items() if any(n in v.names for v in values)}

    def is_possible(self) -> bool:
        w, count = self.w, Poly.product(self.terms.values()).constant
        loops = {**self.loops_of(w.integer, w.zero), **self.reduction.loops}
        if not count or not self.terms or not can_evaluate([w.integer, w.zero], loops):
            return False
        sizes, source = self.runs
        is_dense = source.stride(reduced(len(self.blocks) + len(sizes) - 1)) == 1
        if self.blocks:
            fits = len(sizes) == 1 and count <= _MAX_BLOCK and count % (2 * _WORD) == 0
            fits &= self.reduction.type == "f32"
        else:
            fits = sizes[-1] % _WORD == 0 and (self.reduction.type == "i32" or count <= _MAX_TERMS)
        return is_dense and fits and any(p.has_constant_columns for p in products_of(self.nest))

    def with_turned_activations(self) -> Iterator[tuple[Nest, Nest]]:
        """For each loop of the sum, a nest that lays its terms side by side, and their reader."""
        source, loops = self.source, {**self.nest.loops, **self.reduction.loops}
        for channel, count in self.terms.items():
            pitch = magnitude(source.stride(channel))
            strides = {n: magnitude(source.stride(n)) for n in loops if n != channel}
            outer = {name: loops[name] for name, stride in strides.items() if stride > pitch}
            pixel = Poly.sum(source.stride(n) * Poly.of(n) for n in strides if n not in outer)
            span = bounds(pixel, loops)
            if not span or span[0] != 0 or not span[1].constant:
                continue
            own = {**outer, _PIXEL: span[1], channel: count}
            buffer = Buffer(Role.TEMPORARY, "i8", Poly.product(own.values()))
            turned = Access(buffer, position_in(own))
            turning = storing(load(source.moved(Poly.of(_PIXEL) - pixel)), turned, own)
            reading: dict[Expr, Expr] = {load(source): load(turned.substitute({_PIXEL: pixel}))}
            yield replace(turning, origins=self.nest.origins), self.nest.rewrite(reading.get)

    def rewritten(self) -> list[Nest]:
        helpers, correction = self.correction()
        (sizes, source), type = self.runs, self.reduction.type
        (initial,), outer = self.reduction.initials, tuple(self.blocks.values())
        inner = reduced(len(outer) + len(sizes) - 1)
        if self.blocks:
            renamed = {name: Poly.of(reduced(d)) for d, name in enumerate(self.blocks)}
            steps = [source.substitute({inner: Poly.of(at)}) for at in range(0, sizes[0], _WORD)]
            (start,) = e.substitute([correction], renamed)
            total = reduce(self.dot, zip(steps, self.words(), strict=True), start)
            scaled = self.scaled(total, renamed)
            update = apply("addf", Accumulator(type, (), 0), scaled)
            value = Reduce(type, (initial, update), outer, (0,))
        else:
            if self.in_pairs:
                widening, wide = self.widened_activations()
                helpers, source = [*helpers, widening], Access(wide, source.address)
            step = source.substitute({inner: Poly.of(inner) * self.step}), self.words()[0]
            loops = tuple(map(Poly.of, [*sizes[:-1], sizes[-1] // self.step]))
            args = number(0, "i32"), self.dot(Accumulator("i32", (), 0), step)
            total = apply("addi", Reduce("i32", args, loops, (0,)), correction)
            is_float = type == "f32"
            total = self.scaled(total, {}) if is_float else total
            value = apply("addf" if is_float else "addi", initial, total)
        roots = [e.replace(root, {self.reduction: value}) for root in self.nest.roots]
        return [*helpers, self.nest.with_roots(roots, self.nest.sizes, self.nest.stores)]

    def dot(self, total: Expr, step: tuple[Access, Expr]) -> Expr:
        x, w = load(step[0], "i32"), step[1]
        if self.in_pairs:
            return apply("pair_dot", x, w, total)
        op = "nibble_dot" if self.has_nibbles else "dot"
        return apply(op, *((w, x) if self.is_x_signed else (x, w)), total)

    def widened_activations(self) -> tuple[Nest, Buffer]:
        narrow, at = self.source.buffer, Poly.of(_PIXEL)
        wide = Buffer(Role.TEMPORARY, "i16", narrow.count)
        value = convert("extsi" if self.is_x_signed else "extui", load(Access(narrow, at)), "i16")
        widening = storing(value, Access(wide, at), {_PIXEL: narrow.count})
        return replace(widening, origins=self.nest.origins), wide

    def scaled(self, total: Expr, renamed: Loops) -> Expr:
        scales = e.substitute(
            [each.scale or number(1, "f32") for each in (self.x, self.w)], renamed
        )
        return apply("mulf", convert("sitofp", total, "f32"), apply("mulf", *scales))

    def words(self) -> list[Expr]:
        """The shifted weights, a step to a word: those of one block, or else of one step."""
        w, (sizes, _), shift, nibbles = self.w.integer, self.runs, self.shift, self.has_nibbles
        columns = self.loops_of(w)
        loops = {**columns, **self.blocks, **self.terms}

        def compute() -> Array:
            shape = [size.estimate(0) for size in loops.values()]
            values = np.broadcast_to(
                evaluate(w, loops).astype(np.uint8) + np.uint8(shift % 256), shape
            )
            if nibbles:
                pairs = values.reshape(-1, 2, _WORD)
                values = pairs[:, 0] | pairs[:, 1] << 4
            return np.ascontiguousarray(values).reshape(-1).view(f"i{self.step}")

        per_word = self.step * (2 if nibbles else 1)
        depth = [*self.blocks.values(), *map(Poly.of, [*sizes[:-1], sizes[-1] // per_word])]
        layout = {**columns, **{reduced(d): size for d, size in enumerate(depth)}}
        recipe = recipe_for(f"words of {per_word}, plus {shift}", [w], loops, compute)
        count = Poly.product(layout.values()).estimate(0)
        words = Access(constant_buffer(f"i{8 * self.step}", count, recipe), position_in(layout))
        if not self.blocks:
            return [load(words)]
        inner = reduced(len(depth) - 1)
        stored = [load(words.substitute({inner: Poly.of(i)})) for i in range(sizes[0] // per_word)]
        if not nibbles:
            return list(stored)
        halves = [half for word in stored for half in (word, apply("shrui", word, 4))]
        return [apply("andi", half, _NIBBLES) for half in halves]

    def correction(self) -> tuple[list[Nest], Expr]:
        """The last two terms of the formula, and the nests that they need first."""
        x, w, helpers = self.x, self.w, []
        total: Expr = number(0, "i32")
        if w.zero is not number(-self.shift, "i32"):
            helper, sums = self.sums_of_activations()
            helpers.append(helper)
            total = apply("muli", sums, apply("subi", -self.shift, w.zero))
        if x.zero is not number(0, "i32"):
            total = apply("subi", total, apply("muli", x.zero, self.sums_of_weights()))
        return helpers, total

    def sums_of_activations(self) -> tuple[Nest, Expr]:
        loops = {**self.loops_of(self.x.integer), **self.blocks}
        buffer = Buffer(Role.TEMPORARY, "i32", Poly.product(loops.values()))
        target = Access(buffer, position_in(loops))
        helper = storing(self.x.integer, target, loops)
        args = number(0, "i32"), apply("addi", Accumulator("i32", (), 0), helper.roots[0])
        sums = reorder_reduction(Reduce("i32", args, self.reduction.sizes, (0,)), list(self.terms))
        helper = helper.with_stores(dict.fromkeys(helper.stores, sums)).normalize()
        return replace(helper, origins=self.nest.origins), load(target)

    def sums_of_weights(self) -> Expr:
        value = apply("subi", self.w.integer, self.w.zero)
        outer = {**self.loops_of(value), **self.blocks}
        loops = {**outer, **self.terms}
        shape = [size.estimate(0) for size in loops.values()]
        count = math.prod(shape[: len(outer)])

        def compute() -> Array:
            values = np.broadcast_to(evaluate(value, loops), shape)
            return values.sum(tuple(range(len(outer), len(shape))), np.int32).reshape(count)

        recipe = recipe_for(f"sums of all but {len(outer)} loops", [value], loops, compute)
        return load(Access(constant_buffer("i32", count, recipe), position_in(outer)))
