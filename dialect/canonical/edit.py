"""What every canonical rewrite owes the program: its types, its checks and its `inplace` flags."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.builder import Builder
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import InsertPoint

from ...core.polynomial import Poly
from ..analysis.extents import Extents
from ..analysis.op_table import RESHAPES
from ..analysis.values import name_of, type_of, users
from ..checks import emit_checks, is_static, split_sizes
from ..emitter import Emitter, OpT
from ..ops import ConcatOp, SplitOp, TensorOp
from ..shapes import RuleError, merged_type

CHECKED = "checked"
"""Marks an op whose run-time checks already stand before it, so that they are emitted once."""


class Edit(Emitter):
    """Emits before the op that is being rewritten."""

    def __init__(self, op: Operation, rewriter: PatternRewriter):
        super().__init__(rewriter, op.location)
        self.rewriter = rewriter
        self._inserted: list[Operation] = []

    def attempt(self, op: Operation, rewrite: Callable[[Any, Edit], bool]) -> bool:
        """Runs a rule, and takes back what it built if it gives up."""
        self.move_to(op)
        try:
            if rewrite(op, self):
                return True
        except RuleError:
            pass  # The rule exposed a check that is bound to fail. That stays a run-time error.
        if self._inserted:
            self.extents = Extents()
        while self._inserted:
            self.rewriter.erase(self._inserted.pop())
        self.rewriter.has_done_action = False
        return False

    def insert(self, op: OpT) -> OpT:
        self._inserted.append(op)
        return super().insert(op)

    def cast(self, value: SSAValue, type: Attribute) -> SSAValue:
        if value.type != type:
            merged_type(type, type_of(value), "result", ("C2", "C3", "C7"))
        return super().cast(value, type)

    def move_to(self, op: Operation) -> None:
        if self.rewriter.insertion_point.insert_before is not op:
            self.rewriter.insertion_point = InsertPoint.before(op)
        self.location = op.location
        self._indices.clear()

    def concat(self, like: ConcatOp, inputs: Sequence[SSAValue]) -> SSAValue:
        if len(inputs) == 1:
            return inputs[0]
        return self.value(ConcatOp(inputs, like.dimension, inplace=like.inplace is not None))

    def split(self, source: SSAValue, sizes: Sequence[Poly], axis: int) -> list[SSAValue]:
        if len(sizes) == 1:
            return [source]
        return list(self.insert(SplitOp(source, self.mixed(sizes), axis)).parts)

    def sizes(self, op: SplitOp) -> list[Poly]:
        return split_sizes(op, self)

    def replace(self, op: Operation, values: Sequence[SSAValue | None]) -> bool:
        """Replaces `op`, keeping its result types and the checks of all that it bypasses."""
        cast = [v and self.cast(v, old.type) for v, old in zip(values, op.results, strict=True)]
        self.keep_checks(op, *(operand.owner for operand in op.operands))
        self.rewriter.replace(op, [], cast)
        self._inserted.clear()
        return True

    def keep_checks(self, *bypassed: object) -> None:
        """Emits the checks of `bypassed` ahead of the new ops, which may already rely on them."""
        replacement = set(self._inserted)
        pending, done = [op for op in bypassed if isinstance(op, TensorOp)], set()
        while pending := pending + list(self.extents.trusted):
            self.extents.trusted.clear()
            op = pending.pop()
            if op in done or op.parent is None or CHECKED in op.attributes or is_static(op):
                continue
            done.add(op)
            first = op
            while (earlier := first.prev_op) and earlier in replacement:
                first = earlier
            previous = first.prev_op
            emit_checks(op, Emitter(Builder(InsertPoint.before(first)), op.location, self.extents))
            if first.prev_op is not previous:
                op.attributes[CHECKED] = UnitAttr()


def feeds_inplace(op: Operation) -> bool:
    """Whether an `inplace` concat needs a result of `op`, which a replacement might not satisfy."""
    return any(
        (isinstance(user, ConcatOp) and user.inplace is not None)
        or (name_of(user) in RESHAPES and feeds_inplace(user))
        for result in op.results
        for user in users(result)
    )
