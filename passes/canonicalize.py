from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriteWalker
from xdsl.rewriter import Rewriter

from ..dialect.canonical import RULES, CanonicalRules, Rule
from ..dialect.constants import constant_integer
from ..dialect.ops import CheckOp
from ..dialect.values import erase_unused
from .base import BridgedPass

if TYPE_CHECKING:
    from .compilation import Compilation


def apply_rules(module: ModuleOp, rules: tuple[Rule, ...] = RULES) -> bool:
    """Rewrites to a fixed point, and tells whether anything changed."""
    changed = False
    while PatternRewriteWalker(CanonicalRules(rules)).rewrite_module(module):
        changed = True
        erase_unused(module)
    for op in [each for each in module.walk() if isinstance(each, CheckOp)]:
        if constant_integer(op.condition):
            Rewriter.erase_op(op)
            changed = True
    return changed


@dataclass(frozen=True)
class CanonicalizePass(BridgedPass):
    """Applies abut's canonical rewrites and upstream's in turn, to a fixed point.

    With `cse=true` it also merges equal ops. If the result would break an `inplace` concat that
    could be satisfied before, the program is left as it was.
    """

    name = "canonicalize"
    cse: bool = False

    def run(self, unit: Compilation) -> None:
        from ..bridge.mlir import merge_equal_ops, run_passes
        from .bufferize.guarantee import keeping_inplace

        with keeping_inplace(unit):
            apply_rules(unit.xdsl())
        changed = True
        while changed:
            with keeping_inplace(unit) as attempt:
                run_passes(unit.mlir(), "canonicalize")
                if self.cse:
                    merge_equal_ops(unit.mlir())
                changed = apply_rules(unit.xdsl())
            changed = changed and attempt.kept
