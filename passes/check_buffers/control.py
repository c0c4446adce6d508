"""Loops, branches and calls. The trips of a parallel loop run one after another."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from .arrays import cut, writable_copy
from .memory import Memref
from .nodes import BeyondError, OpInfo
from .run import Run
from .scalars import ONE, Tracked, compare

_MAX_CAUSES = 8
_MAX_SAMPLED_TRIPS = 256
"""A sample under which an `scf.while` goes on for longer may never let it end."""


def _depending(values: Sequence[Any], *causes: Tracked) -> list[Any]:
    """What comes out of a branch or goes round a loop depends on the variables that steer it."""
    steering = (variable for cause in causes for variable in cause.slopes)
    if not (variables := dict.fromkeys(itertools.islice(steering, _MAX_CAUSES), 0)):
        return list(values)

    def marked(value: Any) -> Any:
        if isinstance(value, Memref):
            return replace(value, sizes=[marked(size) for size in value.sizes])
        is_marked = len(value.slopes) >= _MAX_CAUSES
        return value if is_marked else replace(value, slopes={**variables, **value.slopes})

    return [marked(value) for value in values]


def _counter(run: Run, node: OpInfo, *bounds: Tracked) -> Iterator[Tracked]:
    at, end, step = (run.known(each, node) for each in bounds)
    run.insist([compare(step, "sge", ONE)], node, "has a step that is not positive")
    less = "ult" if "unsignedCmp" in node.op.attributes else "slt"
    (at,) = _depending([at], end, step)
    for trip in itertools.count():
        goes_on = compare(at, less, end)
        if not (run.meet((node, trip), goes_on) if trip < 2 else goes_on.value):
            return
        yield at
        at += step


def _for(run: Run, node: OpInfo, *operands: Any) -> list[Any]:
    bounds = operands[:3]
    values = _depending(operands[3:], *bounds)
    for at in _counter(run, node, *bounds):
        values = _depending(run.enter(node, node.blocks[0], [at, *values]), at)
    return values


def _while(run: Run, node: OpInfo, *carried: Any) -> list[Any]:
    (test, body), values, trip = node.blocks, list(carried), 0
    while True:
        goes_on, *values = run.enter(node, test, values)
        values = _depending(values, goes_on)
        if not (run.meet((node, trip), goes_on) if trip < 2 else run.known(goes_on, node).value):
            return values
        if trip == _MAX_SAMPLED_TRIPS and goes_on.slopes and not run.reference:
            run.insist([Tracked(0, goes_on.slopes, origin=("xori", goes_on, ONE))], node, "")
        values, trip = run.enter(node, body, values), trip + 1


def _forall(run: Run, node: OpInfo, *operands: Any) -> list[Memref]:
    *dynamic, shared = node.segments(list(operands))
    names = ("staticLowerBound", "staticUpperBound", "staticStep")
    bounds = [
        run.sizes(node.integers(n), each, node) for n, each in zip(names, dynamic, strict=True)
    ]
    body, counters = (
        node.blocks[0],
        [_counter(run, node, *each) for each in zip(*bounds, strict=True)],
    )
    copies = {
        name: writable_copy(run, each, node)
        for name, each in zip(body.arguments[len(counters) :], shared, strict=True)
    }
    for point in itertools.product(*counters):
        run.enter(node, body, [*point, *shared])
        for insertion in body.end.fact(_insertions):
            part, _, *box = run.operands(insertion)
            target = cut(
                run, insertion, copies[insertion.operands[1]], box, insertion.operands[0].type
            )
            run.write(target, run.read(part, insertion), insertion)
    return list(copies.values())


def _insertions(in_parallel: OpInfo) -> list[OpInfo]:
    return [OpInfo(op.operation) for op in in_parallel.op.regions[0].blocks[0].operations]


def _if(run: Run, node: OpInfo, condition: Tracked) -> list[Any]:
    taken = [run.meet((node, arm), condition, wanted=arm == 0) for arm in (0, 1)].index(True)
    if taken == len(node.blocks):
        return []
    return _depending(run.enter(node, node.blocks[taken], []), condition)


def _switch(run: Run, node: OpInfo, index: Tracked) -> list[Any]:
    """The first region is the default."""
    index, taken, is_default = run.known(index, node), 0, ONE
    for arm, case in enumerate(node.integers("cases"), 1):
        if run.meet((node, arm), compare(index, "eq", Tracked(case))):
            taken = arm
        differs = compare(index, "ne", Tracked(case))
        is_default = Tracked(
            is_default.value & differs.value, differs.slopes, origin=("andi", is_default, differs)
        )
    run.meet((node, 0), is_default)
    return _depending(run.enter(node, node.blocks[taken], []), index)


def _select(run: Run, node: OpInfo, condition: Any, *choices: Any) -> Any:
    if isinstance(condition, Memref):
        raise BeyondError("arith.select on tensors", node)
    if not isinstance(condition.value, int) and isinstance(choices[0], Tracked):
        return Tracked(None)
    if isinstance(choices[0], Memref):
        run.meet((node, 0), condition)
        run.meet((node, 1), condition, wanted=False)
    return _depending([choices[not condition.value]], condition)


def _call(run: Run, node: OpInfo, *arguments: Any) -> list[Any]:
    callee = run.program.symbols[node.op.attributes["callee"].value]
    if not callee.blocks:
        raise BeyondError("a call of an external function", node)
    return run.call(callee, arguments)


def _region(run: Run, node: OpInfo) -> list[Any]:
    return run.enter(node, node.blocks[0], [])


OPS: dict[str, Callable[..., Any]] = {
    "arith.select": _select,
    "func.call": _call,
    "scf.execute_region": _region,
    "scf.for": _for,
    "scf.forall": _forall,
    "scf.if": _if,
    "scf.index_switch": _switch,
    "scf.while": _while,
}
