"""Unrolls a loop over the layers of a state, so that each layer takes a fixed slice."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from xdsl.dialects.arith import CMPI_COMPARISON_OPERATIONS, AddiOp
from xdsl.dialects.builtin import IntegerType, i1
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, OpResult, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ....core.formulas import OPERATIONS
from ....dialect.analysis.op_table import UPDATES, VIEWS
from ....dialect.analysis.regions import blocks_of, yielded
from ....dialect.analysis.values import integers, mixed_lists, name_of, walk
from ....dialect.constants import constant_integer
from ....dialect.emitter import Emitter
from .lineage import lineage
from .parts import states_of

_MAX_TRIPS = 256
_MAX_OPS = 100_000

_Known = dict[SSAValue, int | None]


def unroll_layers(function: FuncOp) -> bool:
    """Tells whether there was such a loop."""
    states, changed = states_of(function), False
    olds: set[SSAValue] = {each.argument for each in states}
    while True:
        sources = lineage(each.phases[0].next for each in states)
        loops = (op for op in function.body.block.ops if name_of(op) in ("scf.for", "scf.while"))
        found = ((op, _trips(op)) for op in loops if any(each in sources for each in op.results))
        chosen = (each for each in found if each[1] and _takes_layers(*each, sources, olds))
        if (each := next(chosen, None)) is None:
            return changed
        _unroll(each[0], len(each[1]))
        changed = True


def _number(value: SSAValue, known: _Known) -> int | None:
    """The value of an integer that follows from constants and from what is `known`."""
    if value not in known:
        known[value] = constant_integer(value)
        if known[value] is None and isinstance(value, OpResult):
            known[value] = _computed(value, known)
    return known[value]


def _computed(value: OpResult, known: _Known) -> int | None:
    op, name = value.op, name_of(value.op).removeprefix("arith.")
    name = CMPI_COMPARISON_OPERATIONS[integers(op, "predicate")] if name == "cmpi" else name
    if (
        name not in OPERATIONS
        or name.startswith("sh")
        or (name == "extsi" and op.operands[0].type == i1)
    ):
        return None
    operands = [_number(each, known) for each in op.operands]
    # A true constant is -1. Other negative numbers could mean more to an unsigned op.
    numbers = [
        n & 1 if x.type == i1 else n
        for n, x in zip(operands, op.operands, strict=True)
        if n is not None
    ]
    if len(numbers) < len(operands) or min(numbers) < 0:
        return None
    width = value.type.width.data if isinstance(value.type, IntegerType) else 64
    with suppress(ZeroDivisionError):
        result = int(OPERATIONS[name](*numbers))
        return result if result < max(2, 2 ** (width - 1)) else None
    return None


def _trips(loop: Operation) -> list[_Known]:
    """What is known in each trip. It is empty unless their number is fixed and small."""
    blocks, trips = blocks_of(loop), []
    most = min(_MAX_TRIPS, _MAX_OPS // len(walk(loop)))
    values = [_number(each, {}) for each in loop.operands]
    if name_of(loop) == "scf.for":
        first, end, step = values[:3]
        if first is None or end is None or not step or min(first, step) < 0:
            return []
        counts = range(first, end, step)
        return [{blocks[0].args[0]: i} for i in counts] if len(counts) <= most else []
    while len(trips) <= most:
        known = _Known(zip(blocks[0].args, values, strict=True))
        goes_on, *values = (_number(each, known) for each in yielded(blocks[0]))
        if not goes_on:
            return [] if goes_on is None else trips
        trips.append(known := _Known(zip(blocks[1].args, values, strict=True)))
        values = [_number(each, known) for each in yielded(blocks[1])]
    return []


def _takes_layers(
    loop: Operation, trips: list[_Known], sources: dict[SSAValue, None], olds: set[SSAValue]
) -> bool:
    """Whether each trip takes another fixed slice of a state, and builds on that slice."""
    for op in blocks_of(loop)[-1].ops:
        if name_of(op) != "tensor.extract_slice" or op.results[0] not in sources:
            continue
        offsets, _, _ = mixed_lists(op, "static_offsets", "static_sizes", "static_strides")
        dynamic = [each for each in offsets if isinstance(each, SSAValue)]
        places = {tuple(_number(each, known) for each in dynamic) for known in trips}
        is_fixed = len(places) == len(trips) and all(None not in place for place in places)
        if (
            is_fixed
            and _is_built_on(op.results[0], sources)
            and olds & lineage(op.operands[:1]).keys()
        ):
            return True
    return False


def _is_built_on(value: SSAValue, sources: dict[SSAValue, None]) -> bool:
    """Whether it is joined or updated on its way to the next state, and not just moved there."""
    for use in value.uses:
        op, name = use.operation, name_of(use.operation)
        wanted = [result for result in op.results if result in sources]
        if wanted and name in VIEWS:
            if any(_is_built_on(result, sources) for result in wanted):
                return True
        elif wanted and (name not in UPDATES or use.index == 1):
            return True
    return False


def _unroll(loop: Operation, count: int) -> None:
    place, blocks = InsertPoint.before(loop), blocks_of(loop)

    def run(block: Block, arguments: Sequence[SSAValue]) -> list[SSAValue]:
        values: dict[SSAValue, SSAValue] = dict(zip(block.args, arguments, strict=True))
        Rewriter.insert_op([op.clone(values) for op in list(block.ops)[:-1]], place)
        return [values.get(each, each) for each in yielded(block)]

    values = list(loop.operands)
    if name_of(loop) == "scf.for":
        counter, _, step, *values = values
        for _ in range(count):
            values = run(blocks[0], [counter, *values])
            counter = Emitter.before(loop).value(AddiOp(counter, step))
    else:
        for _ in range(count):
            values = run(blocks[1], run(blocks[0], values)[1:])
        values = run(blocks[0], values)[1:]
    Rewriter.replace_op(loop, [], values)
