"""Loop fusion: nests over the same space become one, and values pass between them in registers."""

from __future__ import annotations

from dataclasses import dataclass

from ..ir.dependences import WINDOW, conflicts, part_around
from ..ir.expressions import Expr, Load, loads
from ..ir.nests import Nest, common_space
from ..ir.variables import magnitude
from ..target import Target
from .scope import Scope


def fuse_chains(nests: list[Nest], scope: Scope) -> list[Nest]:
    """Joins each nest to those that feed it."""
    return _Fusion(scope.target, siblings=False).run(nests)


def fuse_siblings(nests: list[Nest], scope: Scope) -> list[Nest]:
    """Also joins nests that read the same input, or that write into the same vectors."""
    return _Fusion(scope.target, siblings=True).run(nests)


@dataclass(frozen=True)
class _Fusion:
    target: Target
    siblings: bool

    def run(self, nests: list[Nest]) -> list[Nest]:
        done: list[Nest] = []
        for nest in nests:
            following: list[Nest] = []
            at, limit = len(done) - 1, max(len(done) - WINDOW, 0)
            while at >= limit:
                earlier = done[at]
                merged = self.is_related(earlier, nest) and self.merge(earlier, nest)
                if merged and (parted := part_around(earlier, done[at + 1 :], nest)):
                    done[at:], following, nest = parted[0], parted[1] + following, merged
                    at = len(done)
                at -= 1
            done += [nest, *following]
        return done

    def is_related(self, earlier: Nest, later: Nest) -> bool:
        if earlier.count != later.count or (earlier.reductions and later.reductions):
            return False
        feeds = not earlier.written.buffers.isdisjoint(later.read.buffers)
        return feeds or self.are_siblings(earlier, later)

    def are_siblings(self, first: Nest, second: Nest) -> bool:
        if not self.siblings or first.reductions or second.reductions or not second.sizes:
            return False
        inputs = {read.buffer for read in first.reads if read.count == first.count}
        if any(read.buffer in inputs and read.count == second.count for read in second.reads):
            return True
        return any(
            access.buffer in first.written.buffers
            and 1 < magnitude(access.stride(second.innermost)) <= self.target.interleave
            for access in second.stores
        )

    def is_too_large(self, earlier: Nest, later: Nest) -> bool:
        lasting = {a for a in (*earlier.stores, *later.stores) if not a.buffer.is_private}
        nodes = len(earlier.nodes) + len(later.nodes)
        return len(lasting) > self.target.fused_stores or nodes > self.target.fused_nodes

    def merge(self, earlier: Nest, later: Nest) -> Nest | None:
        if self.is_too_large(earlier, later) or not (pair := common_space(earlier, later)):
            return None
        earlier, later = pair
        found = list(conflicts(earlier, later))
        reductions = (*earlier.reductions, *later.reductions)
        in_loops = {each.access for reduction in reductions for each in loads(reduction.updates)}
        # Each iteration may depend only on the same iteration of the other nest.
        if any(a.access != b.access or a.access in in_loops for a, b in found):
            return None
        if not found and not self.are_siblings(earlier, later):
            return None

        def forward(expr: Expr) -> Expr | None:
            return earlier.stores.get(expr.access) if isinstance(expr, Load) else None

        later = later.rewrite(forward)
        return Nest(
            earlier.sizes,
            {**earlier.stores, **later.stores},
            earlier.assertions + later.assertions,
            tuple(dict.fromkeys(earlier.origins + later.origins)),
        )
