"""What depends only on the arguments' extents and scalars is *early*, and runs first.

A caller can stop the function after that, to learn what it has to allocate.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ...bridge.mlir import create, defining_op, ir, ops_in, ops_named
from ...core.polynomial import ZERO, Poly
from ...core.prover import with_solution
from ..kernels.ir.buffers import Role
from ..kernels.ir.variables import SIGNS, at_most
from ..nests.guards import is_assertion
from ..nests.views import Views, is_integer
from .boundary import Boundary
from .host_code import HostCode

_EQUAL = 0


class Early:
    def __init__(self, boundary: Boundary):
        self.boundary, self.premises = boundary, boundary.premises
        with ir.InsertionPoint(boundary.start):
            self.end = create("llvm.mlir.poison", [], ["i64"])
        self._values: set[ir.Value] = set()
        self._resolve_dims(views := Views(self.premises, boundary.block))
        for left, right in self._hoist():
            _learn(self.premises.equal, views.integer(left) - views.integer(right))

    def knows(self, polys: Iterable[Poly]) -> bool:
        values = self.premises.splicer.values
        return all(self._has(values[name]) for poly in polys for name in poly.names)

    def greatest(self, sizes: Sequence[Poly], views: Views) -> tuple[Poly, ...] | None:
        """Early bounds on sizes that vary in a loop, such as `max(min(rest, tile), 0)`."""
        bounds = {}
        for name in sorted(
            {n for size in sizes for n in size.names if not self.knows([Poly.of(n)])}
        ):
            terms = [Poly({m: f}) for size in sizes for m, f in size.terms.items() if name in m]
            bound = self._bound(self.premises.splicer.values[name], views)
            if bound is None or not all(at_most(ZERO, term) for term in terms):
                return None
            bounds[name] = bound
        return tuple(size.substitute(bounds) for size in sizes)

    def _bound(self, value: ir.Value, views: Views) -> Poly | None:
        """An early number that is never negative, and never less than `value`."""
        if self.knows([poly := views.integer(value)]):
            return poly if at_most(ZERO, poly) else None
        op = defining_op(value)
        if op is None or op.name not in ("arith.minsi", "arith.maxsi"):
            return None
        left, right = (self._bound(each, views) for each in op.operands)
        if left is None or right is None:
            return (right if left is None else left) if op.name == "arith.minsi" else None
        return right if op.name == "arith.minsi" else left + right

    def compute(self, code: HostCode, outputs: Sequence[tuple[str, object]]) -> list[ir.Value]:
        """Adds code that uses only early values, so that its outputs are early too."""
        values = self.premises.splicer.insert(code, self.end, outputs)
        self._values.update(values)
        return values

    def _has(self, value: ir.Value) -> bool:
        return value in self._values or value in self.boundary.inputs

    def _resolve_dims(self, views: Views) -> None:
        """Replaced values are left for canonicalization to erase: the bindings hash a value by its
        address, so a new one could inherit what is recorded about an erased one.
        """
        first: dict[Poly, list[ir.Operation]] = defaultdict(list)
        for op in ops_named(self.boundary.block.owner, "memref.dim"):
            view, d = views.known(op.operands[0]), views.integer(op.operands[1]).constant
            if not view or view.buffer.role is Role.UNKNOWN or d not in range(len(view.sizes)):
                continue
            if (size := view.sizes[d or 0]).names <= self.boundary.argument_extents:
                first[size].append(op)
            else:
                self._replace({size: [op]}, op, views)
        self._values.update(self._replace(first, self.end, views))

    def _replace(
        self, dims: dict[Poly, list[ir.Operation]], before: ir.Operation, views: Views
    ) -> list[ir.Value]:
        code = HostCode()
        made = self.premises.splicer.insert(code, before, list(map(code.as_index, dims)))
        for (size, ops), value in zip(dims.items(), made, strict=True):
            views.remember(value, size)
            for op in ops:
                op.result.replace_all_uses_with(value)
        return made

    def _hoist(self) -> list[list[ir.Value]]:
        """Returns the pairs of integers that the early checks require to be equal."""
        equations, is_late = [], False
        for op in ops_in(self.boundary.block):
            is_late |= op == self.end
            is_scalar = op.name.startswith(_SCALAR) or is_assertion(op.name)
            if not is_scalar or not all(map(self._has, op.operands)):
                continue
            self._values.update(op.results)
            if is_late:
                op.move_before(self.end)
            test = defining_op(op.operands[0]) if is_assertion(op.name) else None
            if test is not None and test.name == "arith.cmpi" and is_integer(test.operands[0].type):
                equations += [list(test.operands)] * (test.attributes["predicate"].value == _EQUAL)
        return equations


_SCALAR = ("arith.", "math.", "index.", "llvm.mlir.constant", "llvm.add", "llvm.mul")


def _learn(equal: dict[str, Poly], difference: Poly) -> None:
    """Solves `difference == 0` for an unknown, the newest one that keeps a size a size."""
    difference = difference.substitute(equal)
    if solution := next(SIGNS.solutions(difference, SIGNS.newest_first(difference.names)), None):
        equal.update(with_solution(equal, *solution))
