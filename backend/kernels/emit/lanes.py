"""Evaluates expressions for several iterations of one loop at once."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from ....core.polynomial import ZERO, Poly
from ..ir import expressions as e
from ..ir.buffers import ITEM_BYTES, Access, Buffer
from ..ir.expressions import Apply, Checked, Expr, Gather, Load, Reduce, walk
from ..ir.products import is_float_sum
from ..ir.variables import Loops
from ..target import Target
from ..transforms.unrolling import with_multiply_add
from . import arm, instructions, vectors, x86
from .code import Code, vector_type
from .expansions import expand
from .sums import ReductionLoops

_IDENTITIES = {"addf": -0.0, "mulf": 1, "addi": 0, "muli": 1, "xori": 0}


@dataclass(frozen=True)
class Lanes:
    """Every value has `width` lanes, for consecutive iterations of the loop `variable`."""

    code: Code
    target: Target
    bound: Loops = field(default_factory=dict)
    """The current iteration of each loop, and what else the schedule has named."""
    variable: str = ""
    width: int = 1
    mask: str | None = None
    across: int = 0
    sum_block: int = 0
    values: dict[Expr, str] = field(default_factory=dict)
    unnamed: dict[Buffer, str] = field(default_factory=dict)
    """The pointer to each buffer that is no parameter. One that is missing goes on the stack."""

    def at(
        self, bound: Loops, variable: str = "", width: int = 1, mask: str | None = None
    ) -> Lanes:
        """For other iterations. Values that do not depend on the changed loops are kept."""
        values = {}
        if (variable, width) == (self.variable, self.width):
            values = {x: name for x, name in self.values.items() if x.names.isdisjoint(bound)}
        everything = {**self.bound, **bound}
        return replace(
            self, bound=everything, variable=variable, width=width, mask=mask, values=values
        )

    def integer(self, poly: Poly) -> Poly:
        return poly.substitute(self.bound)

    def base(self, buffer: Buffer) -> str:
        if not buffer.name and buffer not in self.unnamed:
            self.unnamed[buffer] = self.code.stack(buffer.element, buffer.count.estimate(0))
        return buffer.name or self.unnamed[buffer]

    def pointer(self, access: Access) -> str:
        buffer = access.buffer
        return self.code.pointer(self.base(buffer), self.integer(access.address), buffer.element)

    def stride(self, poly: Poly) -> Poly:
        return self.integer(poly.coefficient(self.variable))

    def evaluate(self, roots: Iterable[Expr]) -> list[str]:
        roots, values = list(roots), self.values
        pending = roots[::-1]
        while pending:
            expr = pending[-1]
            args = expr.initials if isinstance(expr, Reduce) else expr.args
            if expr in values:
                pending.pop()
            elif missing := [arg for arg in args if arg not in values]:
                pending += missing[::-1]
            else:
                values[pending.pop()] = self._emit(expr)
        return [values[root] for root in roots]

    def _emit(self, expr: Expr) -> str:
        code, width = self.code, self.width
        match expr:
            case Apply():
                return self._apply(expr)
            case Load():
                return self._load(expr)
            case e.Immediate():
                return code.constant(expr.bits, expr.type, width)
            case e.Invariant():
                bits = "i1" if expr.type == "i1" else f"i{8 * ITEM_BYTES[expr.type]}"
                narrow = code.convert("trunc", expr.name, "i64", bits)
                value = code.convert("bitcast", narrow, bits, vector_type(expr.type, 1))
                return vectors.broadcast(code, value, expr.type, width)
            case e.Index():
                return self._index(expr.poly)
            case Gather():
                return self._gather(expr)
            case Checked():
                return self._check(expr)
        assert isinstance(expr, Reduce)
        return self._reduce_across(expr) if self.across else self._reduce_along(expr)

    def _apply(self, expr: Apply) -> str:
        args = [self.values[arg] for arg in expr.args]
        native = x86.native if self.target.is_x86 else arm.native
        if made := native(expr.op, self.code, self.target, args, self.width):
            return made
        if simpler := expand(expr):
            return self.evaluate([simpler])[0]
        return instructions.instruction(self.code, expr, args, self.width)

    def _load(self, expr: Load) -> str:
        stride, pointer = self.stride(expr.access.address), self.pointer(expr.access)
        element = expr.access.buffer.element
        if ITEM_BYTES[expr.type] == ITEM_BYTES[element] or stride == 0:
            return vectors.read(self.code, pointer, stride, expr.type, self.width, self.mask)
        pointers = [self.code.pointer(pointer, stride * i, element) for i in range(self.width)]
        return self._one_by_one(pointers, expr.type)

    def _one_by_one(self, pointers: list[str], type: str) -> str:
        scalars = [vectors.read(self.code, pointer, ZERO, type, 1) for pointer in pointers]
        return vectors.from_lanes(self.code, scalars, type, self.width)

    def _index(self, poly: Poly) -> str:
        code, width, type = self.code, self.width, vector_type("i64", self.width)
        if poly.constant is not None:
            return code.constant(poly.constant % 2**64, "i64", width)
        first = vectors.broadcast(code, code.integer(self.integer(poly)), "i64", width)
        if width == 1 or self.stride(poly) == 0:
            return first
        step = vectors.broadcast(code, code.integer(self.stride(poly)), "i64", width)
        return code.op("add", type, first, code.op("mul", type, code.counting("i64", width), step))

    def _gather(self, expr: Gather) -> str:
        code, (computed, linear), width = self.code, expr.args, self.width
        assert isinstance(linear, e.Index)
        base, stride = self.pointer(Access(expr.buffer, linear.poly)), self.stride(linear.poly)

        def pointer(i: int) -> str:
            offset = Poly.of(vectors.lane(code, self.values[computed], i, "i64", width))
            return code.pointer(base, offset + stride * i, expr.type)

        if self._is_shared(computed):  # A row of an embedding table is an ordinary load.
            return vectors.read(code, pointer(0), stride, expr.type, width)
        return self._one_by_one(list(map(pointer, range(width))), expr.type)

    def _check(self, expr: Checked) -> str:
        code, width = self.code, self.width
        (value, holds, *report), first = (self.values[arg] for arg in expr.args), ZERO
        if width > 1:
            # It reports the values of the first lane that fails.
            flags, bits = vector_type("i1", width), f"i{width}"
            failed = code.op("xor", flags, holds, code.constant(1, "i1", width))
            failed = code.convert(
                "zext", code.convert("bitcast", failed, flags, bits), bits, "i128"
            )
            holds = code.op('icmp "eq"', "i128", failed, code.constant(0, "i128"))
            count = code.intrinsic(
                "cttz", "i128", (failed, "i128"), attributes="<{is_zero_poison = false}> "
            )
            first = Poly.of(code.convert("trunc", count, "i128", "i64"))
        code.require(holds, lambda: [vectors.lane(code, v, first, "i64", width) for v in report])
        return value

    def _step(self, expr: Reduce, state: list[str]) -> list[str]:
        self.values.update(zip(expr.accumulators, state, strict=True))
        return self.evaluate(with_multiply_add(expr))

    def _loops(self, expr: Reduce) -> Loops:
        return {name: self.integer(size) for name, size in expr.loops.items()}

    def _folding(self, expr: Reduce, shapes: list[tuple[str, int]]) -> ReductionLoops:
        return ReductionLoops(self.code, shapes, self.sum_block if is_float_sum(expr) else 0)

    def _reduce_along(self, expr: Reduce) -> str:
        """Each lane runs its own reduction, in the program's order."""
        loops = self._folding(expr, [(x.type, self.width) for x in expr.initials])
        self.evaluate(x for x in walk(expr.updates) if isinstance(x, e.Invariant))

        def step(indices: Loops, now: list[str]) -> list[str]:
            return self.at(indices, self.variable, self.width, self.mask)._step(expr, now)

        return loops.fold_nest(self._loops(expr), [self.values[x] for x in expr.initials], step)[0]

    def _reduce_across(self, expr: Reduce) -> str:
        """Each lane's reduction gets a vector of its own, whose lanes are combined at the end."""
        code, element, across = self.code, expr.type, self.across
        *outer, (name, size) = self._loops(expr).items()
        whole = size - code.remainder(size, across)
        start, shapes = self.bound.get(self.variable, ZERO), [(element, across)] * self.width

        def in_vectors(indices: Loops, totals: list[str]) -> list[str]:
            def step(i: Poly, now: list[str]) -> list[str]:
                shared = self.at({**indices, name: i}, name, across)
                shared.evaluate(x for x in walk(expr.updates) if self._is_shared(x))
                return [
                    shared.at({self.variable: start + lane}, name, across)._step(expr, [total])[0]
                    for lane, total in enumerate(now)
                ]

            return self._folding(expr, shapes).fold(whole, across, totals, step)

        def the_rest(indices: Loops, total: str) -> list[str]:
            def step(i: Poly, now: list[str]) -> list[str]:
                return self.at({**indices, name: i}, self.variable, self.width)._step(expr, now)

            state = [(total, vector_type(element, self.width))]
            return [total] if whole == size else code.fold(whole, size, 1, state, step)

        def row(indices: Loops, now: list[str]) -> list[str]:
            return [*in_vectors(indices, now[:-1]), *the_rest(indices, now[-1])]

        state = [self._neutral(expr, lane) for lane in range(self.width)]
        state.append(self.values[expr.initials[0]])
        terms = size if size.constant is None else max(divmod(size.constant, across))
        loops = self._folding(expr, [*shapes, (element, self.width)])
        *wide, narrow = loops.fold_nest(dict(outer), state, row, terms)
        return self._combine(expr, narrow, self._fold_lanes(expr, wide), self.width)

    def _is_shared(self, value: Expr) -> bool:
        """Whether all lanes have the same. Each has running values of its own."""
        is_running = any(isinstance(x, e.Accumulator) for x in walk([value], into_loops=False))
        return self.variable not in value.names and not is_running

    def _combine(self, expr: Reduce, a: str, b: str, width: int) -> str:
        (update,) = expr.updates
        assert isinstance(update, Apply)
        return instructions.instruction(self.code, update, [a, b], width)

    def _fold_lanes(self, expr: Reduce, totals: list[str]) -> str:
        """One lane for each vector. Pairs of vectors share each step, while there are pairs."""
        code, element, width, run = self.code, expr.type, self.across, self.across
        while run > 1:
            run //= 2
            pairs = list(zip(totals[::2], totals[1::2] or totals, strict=True))
            count = width if len(totals) > 1 else width // 2
            lower = [i // run * 2 * run + i % run for i in range(count)]
            halves = lower, [i + run for i in lower]
            if count == 1:
                parts = [[vectors.lane(code, totals[0], i, element, width) for i in range(2)]]
            else:
                parts = [
                    [vectors.shuffle(code, *p, h, element, width) for h in halves] for p in pairs
                ]
            totals, width = [self._combine(expr, *part, count) for part in parts], count
        return vectors.join(code, totals, element, width)

    def _neutral(self, expr: Reduce, lane: int) -> str:
        """What each lane starts from. A maximum may start from its initial value many times."""
        (update,), (initial,), code = expr.updates, expr.initials, self.code
        if isinstance(update, Apply) and update.op in _IDENTITIES:
            return code.constant(
                e.number(_IDENTITIES[update.op], expr.type).bits, expr.type, self.across
            )
        own = vectors.lane(code, self.values[initial], lane, expr.type, self.width)
        return vectors.broadcast(code, own, expr.type, self.across)
