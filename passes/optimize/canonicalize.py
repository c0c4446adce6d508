"""Applies abut's canonical rewrites to a module."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region
from xdsl.pattern_rewriter import PatternRewriteWalker
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialect.analysis.op_table import MATERIALIZE
from ...dialect.analysis.values import erase_unused, name_of, named_op, walk
from ...dialect.canonical import RULES, CanonicalRule, CanonicalRules
from ...dialect.constants import constant_integer
from ...dialect.contents import is_bound
from ...dialect.ops import CheckOp, TensorOp
from .loop_types import refine_loop_types

if TYPE_CHECKING:
    from ...bridge.unit import Unit


_PIN = "abut_pin.keep"


class _AbutOpWalker(PatternRewriteWalker):
    """Every rule is rooted at an abut op, so the other ops need no visit."""

    def _populate_worklist(self, op: Operation | Region | Block) -> None:
        root = op if isinstance(op, Operation) else op.parent_op()
        assert root is not None
        for each in reversed(walk(root)):
            if each.name.startswith("abut.") and isinstance(each, TensorOp):
                self._worklist.push(each)


def apply_rules(module: ModuleOp, rules: tuple[CanonicalRule, ...] = RULES) -> bool:
    """Rewrites to a fixed point, and tells whether anything changed."""
    changed = refine_loop_types(module)
    while _AbutOpWalker(CanonicalRules(rules)).rewrite_module(module):
        changed = True
        if not erase_unused(module):
            break
    for op in walk(module):
        if op.name == CheckOp.name and constant_integer(op.operands[0]):
            Rewriter.erase_op(op)
            changed = True
    return changed


@contextmanager
def pinning_materializations(unit: Unit) -> Iterator[None]:
    """Upstream erases an unused `materialize_in_destination`, though the caller sees its effect."""
    ops = [op for op in walk(unit.xdsl()) if op.results and name_of(op) == MATERIALIZE]
    pinned = [op for op in ops if op.results[0].first_use is None and is_bound(op.operands[1])]
    for op in pinned:
        Rewriter.insert_op(named_op(_PIN).create(operands=op.results), InsertPoint.after(op))
    yield
    if pinned:
        for pin in [op for op in walk(unit.xdsl()) if name_of(op) == _PIN]:
            Rewriter.erase_op(pin)
