"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from ....core.diagnostics import Error
from ...arrays.checks import require, unify
from ...arrays.control import ENDLESS, Branch, Loop, Outline
from ...arrays.dtypes import BOOL, INT64
from ...arrays.lifting import as_condition, as_size
from ...arrays.scalars import Constant
from ...arrays.sizes import Condition, Extent, as_scalar, choose, maximum, proved
from ...arrays.tensors import Tensor, constant, empty, from_scalar, size_of
from ...arrays.views import concat, flatten, flip, move_axis, reshape, select, unsqueeze, update
from ...ops.indexing import checked_position
from ..sequences import Ragged, joined_outline, ragged
from ..table import Node, refuse, rule

Outlines = Sequence[Outline | None]


def _outline(value: Any) -> Outline | None:
    return value.shape if isinstance(value, Tensor) else value and value.outline


def _joined(outline: Outline | None, ours: Any, theirs: Any) -> Outline | None:
    """Widens `outline`, which allows for `ours`, so that it also allows for `theirs`."""

    def kind(value: Any) -> str:
        if value is None:
            return "nothing"
        return f"a {'tensor' if isinstance(value, Tensor) else 'sequence'} of {value.dtype}"

    if kind(ours) != kind(theirs):
        raise Error(f"has a value that is either {kind(ours)} or {kind(theirs)}")
    return joined_outline(outline, _outline(theirs))


def _tensors(values: Sequence[Any], outlines: Outlines) -> list[tuple[Tensor, Outline]]:
    """What stands for these values at the border of a loop or a branch."""
    tensors: list[tuple[Tensor, Outline]] = []
    for value, outline in zip(values, outlines, strict=True):
        if isinstance(value, Tensor):
            tensors.append((value, outline or ()))
        elif value is not None:
            sequence = ragged(value, outline)
            tensors += [(sequence.data, [None]), (sequence.table, [None, sequence.table.shape[1]])]
    return tensors


def _values(models: Sequence[Any], outlines: Outlines, tensors: Iterator[Tensor]) -> list[Any]:
    """The reverse of `_tensors`."""

    def value(model: Any, outline: Outline | None) -> Any:
        if model is None or isinstance(model, Tensor):
            return model and next(tensors)
        return Ragged(next(tensors), next(tensors), outline)

    return list(map(value, models, outlines))


@rule("If", sequences=True)
def if_(test: Tensor, *, then_branch: Any, else_branch: Any, node: Node) -> list[Any]:
    condition, graphs = as_condition(test.item()), {True: then_branch, False: else_branch}
    if isinstance(condition, bool):
        return node.run(graphs[condition], [])

    branch = Branch(condition)
    sides = {taken: partial(node.run, graph, []) for taken, graph in graphs.items()}
    if (results := branch.build(sides)) is None:
        return sides[branch.only_side]()
    chosen, others = results
    if len(chosen) != len(others):
        raise Error(f"has branches of {len(chosen)} and {len(others)} outputs")
    for i, (ours, theirs) in enumerate(zip(chosen, others, strict=True)):
        if isinstance(ours, Tensor) and isinstance(theirs, Tensor) and ours.rank != theirs.rank:
            # PyTorch exports a squeeze so: it drops an axis if that has size 1, as it mostly has.
            reason = f"output {i} has rank {ours.rank} or {theirs.rank}, but ranks must be static"
            branch.rule_out(node.declared_rank(i) == theirs.rank, reason)
            return sides[branch.only_side]()
    return _join_branches(branch, chosen, others)


def _join_branches(branch: Branch, chosen: list[Any], others: list[Any]) -> list[Any]:
    outlines = [_joined(_outline(a), a, b) for a, b in zip(chosen, others, strict=True)]
    tensors = {}
    for taken, values in ((True, chosen), (False, others)):
        with branch.side(taken):
            tensors[taken] = [tensor for tensor, _ in _tensors(values, outlines)]
    return _values(chosen, outlines, iter(branch.finish(tensors[True], tensors[False])))


class _Trip(NamedTuple):
    again: Condition
    values: Sequence[Any]
    rows: Sequence[Tensor]
    """What the trip adds to each scan output."""


def _iterate(
    count: Extent, enters: Condition, starts: Sequence[Any], body: Callable[..., _Trip]
) -> list[Any]:
    """The last values, and then the stacked rows.

    It takes each value to keep its shape, and builds the body again for those that do not.
    """
    outlines = [_outline(start) for start in starts]
    while True:
        loop, tensors = Loop(count), _tensors(starts, outlines)
        with loop.body():
            carried = iter([loop.carry(*each) for each in tensors])
            trip = body(loop.index, _values(starts, outlines, carried))
            require(len(trip.values) == len(starts), "has a body with too few outputs")
            joined = map(_joined, outlines, starts, trip.values)
            widened = [_widened(loop, *pair) for pair in zip(outlines, joined, strict=True)]
            if widened == outlines:
                is_counted = proved(enters) and proved(trip.again) and count != ENDLESS
                updates = [tensor for tensor, _ in _tensors(trip.values, outlines)]
                stacks = [_Stack(loop, row, is_counted) for row in trip.rows]
                updates += [each for stack in stacks for each in stack.updates]
                loop.go_on(updates, trip.again)
                break
        outlines = widened
    results = iter(loop.finish(enters))
    return _values(starts, outlines, results) + [stack.finish(results) for stack in stacks]


def _widened(loop: Loop, before: Outline | None, joined: Outline | None) -> Outline | None:
    """An extent stays only as it was before, or if it means something outside the body."""
    if joined is None:
        return None
    pairs = zip(before or joined, joined, strict=True)
    return tuple(None if a is None or b is None or not loop.predates(a) else a for a, b in pairs)


class _Stack:
    """A scan output. Its rows are inserted if their number is known, and else appended."""

    def __init__(self, loop: Loop, row: Tensor, is_counted: bool):
        if not isinstance(row, Tensor):
            raise Error("has a scan output that is not a tensor")
        outline, self.is_flat = [loop.invariant(extent) for extent in row.shape], False
        shape: Any = outline
        if None in outline:
            # Only the body knows the shape, so that is carried beside the elements.
            self.is_flat, self.rank = True, row.rank
            stack = loop.carry(empty([0], row.dtype), [None])
            _, *sizes = [as_size(loop.carry(Constant(0, INT64))) for _ in range(1 + row.rank)]
            for size, extent in zip(sizes, row.shape, strict=True):
                unify(choose(loop.index > 0, size, extent), extent, "has rows of size {} and {}")
            shape = map(as_scalar, [loop.index + 1, *row.shape])
            self.updates = [concat([stack, flatten(row)], 0), *shape]
        elif is_counted:
            stack = loop.carry(empty([loop.count, *shape], row.dtype))
            self.updates = [update(stack, [loop.index, *[0] * row.rank], unsqueeze(row, 0))]
        else:
            stack = loop.carry(empty([0, *shape], row.dtype), [None, *shape])
            self.updates = [concat([stack, unsqueeze(row, 0)], 0)]

    def finish(self, results: Iterator[Any]) -> Tensor:
        stack = next(results)
        if not self.is_flat:
            return stack
        return reshape(stack, [maximum(as_size(next(results)), 0) for _ in range(1 + self.rank)])


@rule("Loop", sequences=True)
def loop(
    trips: Tensor | None = None, go: Tensor | None = None, *starts: Any, body: Any, node: Node
) -> list[Any]:
    """The body's condition also ends a loop that was given none, as in ONNX Runtime."""

    def trip(index: Extent, values: Sequence[Any]) -> _Trip:
        inputs = [from_scalar(as_scalar(index)), constant(True, BOOL), *values]
        again, *outputs = node.run(body, inputs, index)
        return _Trip(as_condition(again.item()), outputs[: len(starts)], outputs[len(starts) :])

    enters = as_condition(go.item()) if go else True
    if trips is None:
        return _iterate(ENDLESS, enters, starts, trip)
    return _iterate(maximum(size_of(trips), 0), enters, starts, trip)


@rule("Scan", sequences=True)
def scan(
    *inputs: Any,
    body: Any,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
    node: Node,
    **layout: Sequence[int],
) -> list[Any]:
    if node.opset >= 9:
        return _scan(node, body, inputs[:-num_scan_inputs], inputs[-num_scan_inputs:], **layout)
    # In opset 8, every input and output has a batch axis first.
    refuse(sequence_lens=inputs[0])

    def one_of_batch(index: Extent, _: Any) -> _Trip:
        rows = [select(each, 0, checked_position(index, each.shape[0])) for each in inputs[1:]]
        starts, scanned = rows[:-num_scan_inputs], rows[-num_scan_inputs:]
        return _Trip(True, [], _scan(node, body, starts, scanned, scan_input_directions=directions))

    return _iterate(inputs[-1].shape[0], True, [], one_of_batch)


def _scan(
    node: Node,
    body: Any,
    starts: Sequence[Tensor],
    scanned: Sequence[Tensor],
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Any]:
    axes = [x.axis(scan_input_axes[i] if scan_input_axes else 0) for i, x in enumerate(scanned)]
    count = scanned[0].shape[axes[0]]
    for x, axis in zip(scanned, axes, strict=True):
        count = unify(count, x.shape[axis], "scans inputs of {} and {} rows")

    def trip(index: Extent, values: Sequence[Any]) -> _Trip:
        directions = scan_input_directions or [0] * len(scanned)
        places = [count - 1 - index if is_reversed else index for is_reversed in directions]
        outputs = node.run(body, [*values, *map(select, scanned, axes, places)], index)
        return _Trip(True, outputs[: len(starts)], outputs[len(starts) :])

    results = _iterate(count, True, starts, trip)
    for i, stack in enumerate(results[len(starts) :]):
        stack = flip(stack, [0]) if scan_output_directions and scan_output_directions[i] else stack
        axis = stack.axis(scan_output_axes[i]) if scan_output_axes else 0
        results[len(starts) + i] = move_axis(stack, 0, axis)
    return results
