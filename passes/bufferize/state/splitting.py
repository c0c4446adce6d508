"""Stores a state in parts, if its next value is assembled from what becomes of each part.

The next value is taken apart backwards, through reshapes, transposes, concats and insertions, for
as long as no operand takes elements from the place of another. Each piece that is left becomes a
state, in its own shape. That works if every read of the old value lies within one piece.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from xdsl.ir import Operation, OpResult, SSAValue

from ....dialect.analysis.op_table import ASSEMBLIES
from ....dialect.analysis.values import element_of, insertion_chain, name_of, producer, users
from ....dialect.constants import constant_integer
from ....dialect.emitter import Emitter
from ....dialect.ops import ConcatOp
from ..carried.facts import FunctionFacts
from .layouts import Span, StateLayout, is_dynamic
from .lineage import lineage, sources_of
from .parts import Stored, StoredStates
from .views import StateView, can_take, fixed_spans, kept_by, rearranged, take, views_of


@dataclass(frozen=True)
class _NextPart:
    """The next value of one part of a state."""

    layout: StateLayout
    values: Sequence[SSAValue]
    """They are joined along `axis`. If there are none, the part passes through."""
    axis: int = 0


def split_states(stored: StoredStates) -> bool:
    """Tells whether any state is now stored in parts."""
    facts, changed = FunctionFacts(), False
    for state in list(stored.all):
        splitter = _Splitter(state, facts)
        if parts := splitter.decide():
            splitter.rewrite(parts, stored)
            # The old facts would name the extents of a state that is no longer passed.
            facts, changed = FunctionFacts(), True
    return changed


class _Splitter:
    def __init__(self, state: Stored, facts: FunctionFacts):
        self.state, self.facts, self.views = state, facts, views_of(state, facts)
        self.dissolved: set[Operation] = set()
        """The assemblies that are no longer needed once the state is stored in parts."""

    def decide(self) -> list[_NextPart] | None:
        parts = self._parts(self.state.next, self.state.layout)
        if len(parts) == 1 and not self._is_restated(parts[0]):
            return None
        is_served: dict[SSAValue, bool] = {}
        for value, view in reversed(self.views.items()):
            is_served[value] = any(can_take(view, part.layout) for part in parts) or all(
                self._is_harmless(user, value, is_served) for user in users(value)
            )
        return parts if is_served[self.state.argument] else None

    def _is_harmless(
        self, user: Operation, value: SSAValue, is_served: dict[SSAValue, bool]
    ) -> bool:
        """Whether an op that takes a view of several parts can do without it."""
        if name_of(user) == "tensor.dim":
            return value is self.state.argument and constant_integer(user.operands[1]) is not None
        is_view = user.results and all(is_served.get(result) for result in user.results)
        return user in self.dissolved or bool(is_view and value not in user.operands[1:])

    def _is_restated(self, part: _NextPart) -> bool:
        """Whether a state that is one part stays in place only if it is stored in another shape."""
        if (
            part.layout.sizes == self.state.layout.sizes
            and part.layout.order == self.state.layout.order
        ):
            return False
        history = self._history(part.values)
        is_joined = any(producer(value, *ASSEMBLIES) for value in history)
        return self._stays(part) and (is_joined or part.layout.order != self.state.layout.order)

    def rewrite(self, parts: list[_NextPart], stored: StoredStates) -> None:
        state, new = self.state, []
        for part in parts:
            new.append(own := stored.add(state, part.layout, element_of(state.argument)))
            if len(part.values) > 1:
                own.hand_on(Emitter.before(state.end).value(ConcatOp(part.values, part.axis)))
            elif part.values:
                own.hand_on(part.values[0])
        for value, view in self.views.items():
            if own := next((each for each in new if can_take(view, each.layout)), None):
                at = value.op if isinstance(value, OpResult) else stored.block.first_op
                assert at is not None
                taken = take(view, own, Emitter.before(at, self.facts.extents))
                value.replace_uses_with_if(
                    taken, lambda use: name_of(use.operation) != "tensor.dim"
                )
        stored.replace(state, new)

    def _parts(self, value: SSAValue, layout: StateLayout) -> list[_NextPart]:
        whole = [_NextPart(layout, [value])]
        if value in self.views or not isinstance(value, OpResult):
            return whole
        op = value.op
        if inner := rearranged(layout, op, self.facts, is_forward=False):
            is_shared = len(users(value)) > 1
            parts = self._parts(op.operands[0], inner)
            return whole if is_shared and len(parts) > 1 else parts
        if len(users(value)) > 1:
            return whole
        if isinstance(op, ConcatOp):
            parts, ops = self._parts_of_concat(op, layout), [op]
        else:
            ops = insertion_chain(op)
            parts = self._parts_of_chain(ops, layout) if ops else None
        if not parts or len(parts) < 2 or not any(map(self._stays, parts)):
            return whole
        self.dissolved.update(ops)
        return parts

    def _history(self, values: Sequence[SSAValue]) -> dict[SSAValue, None]:
        """The lineage of `values`, back to the views of the state."""
        return lineage(values, lambda value: () if value in self.views else sources_of(value))

    def _origins(self, values: Sequence[SSAValue]) -> list[StateView]:
        return [self.views[value] for value in self._history(values) if value in self.views]

    def _stays(self, part: _NextPart) -> bool:
        """Whether it changes, and yet keeps elements of its old value."""
        view = self.views.get(part.values[0]) if len(part.values) == 1 else None
        if view and not view.box:
            return False
        origins = (each for origin in self._origins(part.values) for each in origin.ancestry())
        return any(can_take(each, part.layout) for each in origins)

    def _parts_of_concat(self, op: ConcatOp, layout: StateLayout) -> list[_NextPart] | None:
        axis, values = op.dimension, list(op.inputs)
        sizes = [self.facts.extents.extent(value, axis).constant or 0 for value in values]
        if is_dynamic(layout.sizes[axis]) or 0 in sizes or sum(sizes) != layout.sizes[axis]:
            return None
        seams = list(accumulate(sizes, initial=0))
        kept = set(range(len(seams)))
        for i, value in enumerate(values):
            for origin in self._origins([value]):
                boxes = (each.layout.box_in(layout) for each in origin.ancestry())
                if box := next(filter(None, boxes), None):
                    span = box[0][axis]
                    low, high = min(span.start, seams[i]), max(span.end, seams[i + 1])
                    kept -= {j for j in kept if low < seams[j] < high}
        if len(kept) < 3:
            return None
        parts = []
        for first, end in pairwise(sorted(kept)):
            spans = layout.spans
            spans[axis] = Span(seams[first], seams[end] - seams[first])
            if end - first == 1:
                parts += self._parts(values[first], layout.cut(spans))
            else:
                parts.append(_NextPart(layout.cut(spans), values[first:end], axis))
        return parts

    def _parts_of_chain(
        self, chain: list[Operation], layout: StateLayout
    ) -> list[_NextPart] | None:
        """The chain must write fixed boxes. What it leaves must be the old value, where it was."""
        start, written = chain[0].operands[1], []
        for op in chain:
            box = self.facts.extents.box(op)
            spans, rest = fixed_spans(box, op, op.operands[1], layout, self.facts)
            if rest or not box.is_dense:
                return None
            written.append((spans, op))
        view = self.views.get(start)
        is_old = view and not view.box and view.layout == layout
        parts = []
        for spans, op in _tiles(layout.spans, written) or ():
            if op:
                kept = list(kept_by(op, op.operands[0]))
                parts += self._parts(op.operands[0], layout.cut(spans).with_axes(list(kept)))
            elif is_old:
                parts.append(_NextPart(layout.cut(spans), []))
            else:
                return None
        return parts


_Written = list[tuple[list[Span], Operation]]


def _tiles(
    region: list[Span], written: _Written
) -> list[tuple[list[Span], Operation | None]] | None:
    """Cuts `region` into boxes, each with the op that writes it last. None if boxes overlap."""
    if not written or written[-1][0] == region:
        return [(region, written[-1][1] if written else None)]
    for d, whole in enumerate(region):
        spans = [box[d] for box, _ in written]
        edges = {edge for span in spans for edge in (span.start, span.end)} | {
            whole.start,
            whole.end,
        }
        seams = sorted(at for at in edges if not any(s.start < at < s.end for s in spans))
        if len(seams) > 2:
            found = []
            for low, high in pairwise(seams):
                inside = [each for each in written if low <= each[0][d].start < high]
                tiles = _tiles([*region[:d], Span(low, high - low), *region[d + 1 :]], inside)
                if tiles is None:
                    return None
                found += tiles
            return found
    return None
