"""The canonical rewrites. Each is rooted at an abut op, so plain `xdsl-opt` applies them too."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.traits import HasCanonicalizationPatternsTrait

from ..like_ops import CreationOp, Full
from ..ops import AxisOp, ConcatOp, SplitOp, TensorOp
from . import concat, fills, split, types
from .edit import Edit, feeds_inplace


class CanonicalRule(NamedTuple):
    root: type[TensorOp]
    rewrite: Callable[[Any, Edit], bool]
    may_unplace: bool = False
    """Whether it can replace the op by a value that already lives elsewhere."""


TYPE_RULES = (
    CanonicalRule(AxisOp, types.normalize_axis),
    CanonicalRule(TensorOp, types.absorb_casts),
    CanonicalRule(TensorOp, types.refine_results),
    CanonicalRule(TensorOp, types.fold_dims),
    CanonicalRule(CreationOp, types.use_shape_form),
    CanonicalRule(SplitOp, split.make_sizes_static),
)
RULES = (
    *TYPE_RULES,
    CanonicalRule(TensorOp, types.drop_elements),
    CanonicalRule(ConcatOp, concat.drop_empty_operands, may_unplace=True),
    # Readers go first, so that a chain of concats is flattened once and not link by link.
    CanonicalRule(ConcatOp, concat.read_through),
    CanonicalRule(ConcatOp, concat.flatten),
    CanonicalRule(ConcatOp, concat.merge_fills),
    CanonicalRule(ConcatOp, concat.merge_constants, may_unplace=True),
    CanonicalRule(ConcatOp, concat.merge_slices, may_unplace=True),
    CanonicalRule(ConcatOp, concat.merge_split_parts, may_unplace=True),
    CanonicalRule(SplitOp, split.split_constant, may_unplace=True),
    CanonicalRule(SplitOp, split.regroup, may_unplace=True),
    CanonicalRule(SplitOp, split.drop_zero_parts),
    CanonicalRule(SplitOp, split.merge_unused_parts),
    CanonicalRule(SplitOp, split.flatten),
    CanonicalRule(Full, fills.name_full),
    CanonicalRule(CreationOp, fills.fold_into_readers),
)


@dataclass
class CanonicalRules(RewritePattern):
    """Applies the first rule that matches."""

    rules: tuple[CanonicalRule, ...] = RULES

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if not isinstance(op, TensorOp):
            return
        if all(result.first_use is None for result in op.results):
            rewriter.erase(op)
            return
        edit, pinned = Edit(op, rewriter), feeds_inplace(op)
        for rule in self.rules:
            applies = isinstance(op, rule.root) and not (pinned and rule.may_unplace)
            if applies and edit.attempt(op, rule.rewrite):
                return


class Canonicalizable(HasCanonicalizationPatternsTrait):
    """Lets xDSL's own `canonicalize` find the rules."""

    @classmethod
    def get_canonicalization_patterns(cls) -> tuple[RewritePattern, ...]:
        return (CanonicalRules(),)
