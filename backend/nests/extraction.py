"""Reads a linalg op or a copy as a loop nest. What does not fit keeps upstream's plain loops."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import reduce

from ...bridge.mlir import defining_op, indexing_maps, ir, name_of, ops_in, position_of
from ...core.polynomial import ZERO, Poly
from ...core.signature import Origin
from ..kernels.ir import expressions as e
from ..kernels.ir.buffers import Access
from ..kernels.ir.dependences import overlapping
from ..kernels.ir.expressions import Accumulator, Expr, Index, Load, Reduce, apply, compare
from ..kernels.ir.footprints import checked_index
from ..kernels.ir.nests import Nest, simplify_reduction
from ..kernels.ir.variables import Loops, parallel, reduced, stays_within
from . import scalars
from .guards import is_assertion
from .scalars import ScalarReader, UnsupportedError, element_of
from .views import Strided, Views, combine, is_integer


@dataclass
class Extraction:
    nest: Nest
    checks: list[Expr]
    """On values from outside the nest, to be made before it runs."""


def _origin(op: ir.Operation) -> Origin:
    """An op that was traced from Python goes by the name that PyTorch or JAX gave it."""
    at, name = position_of(op.location), name_of(op.location)
    return Origin(name if name and (at is None or at.file.endswith(".py")) else op.name, at)


def extract(op: ir.Operation, views: Views, reader: ScalarReader) -> Extraction | None:
    extractor = _Extractor(views, reader, (_origin(op),))
    try:
        if op.name == "memref.copy":
            nest = extractor.copy(*op.operands)
        elif op.name.startswith("linalg.") and len(op.regions) == 1:
            nest = extractor.structured(op)
        else:
            return None
    except UnsupportedError:
        return None
    # Bufferization has ruled out harmful overlap, but a user's own memref code may have some.
    if not nest.read.buffers.isdisjoint(nest.written.buffers):
        pairs = overlapping(nest.reads, nest.writes)
        if any(a.buffer is b.buffer and a.access != b.access for a, b in pairs):
            return None
    return Extraction(nest.normalize(), extractor.checks)


def _linear(expression: ir.AffineExpr, loops: list[Poly]) -> Poly:
    if isinstance(expression, ir.AffineDimExpr):
        return loops[expression.position]
    if isinstance(expression, ir.AffineConstantExpr):
        return Poly.of(expression.value)
    if not isinstance(expression, ir.AffineAddExpr | ir.AffineMulExpr):
        raise UnsupportedError
    left, right = _linear(expression.lhs, loops), _linear(expression.rhs, loops)
    return left + right if isinstance(expression, ir.AffineAddExpr) else left * right


@dataclass
class _Extractor:
    views: Views
    reader: ScalarReader
    origins: tuple[Origin, ...]
    variables: list[Poly] = field(default_factory=list)
    loops: Loops = field(default_factory=dict)
    values: dict[ir.Value, Expr] = field(default_factory=dict)
    assertions: list[Expr] = field(default_factory=list)
    checks: list[Expr] = field(default_factory=list)

    def view(self, value: ir.Value) -> Strided:
        if not isinstance(value.type, ir.MemRefType):
            raise UnsupportedError
        element_of(value.type.element_type)
        return self.views[value]

    def element(self, access: Access) -> Expr:
        recipe = access.buffer.recipe
        if recipe and (one := self.views.premises.globals.splats.get(recipe.key)) is not None:
            bits = int.from_bytes(one.tobytes(), "little")
            return (
                e.index(int(one[0]))
                if one.dtype == "i8"
                else e.Immediate(access.buffer.element, (), bits)
            )
        return e.load(access)

    def copy(self, *operands: ir.Value) -> Nest:
        source, target = map(self.view, operands)
        indices = [Poly.of(parallel(d)) for d in range(len(target.sizes))]
        stores = {target.at(indices): self.element(source.at(indices))}
        return Nest(target.sizes, stores, (), self.origins)

    def structured(self, op: ir.Operation) -> Nest:
        *body, terminator = ops_in(block := op.regions[0].blocks[0])
        maps = [list(each.value.results) for each in indexing_maps(op) or ()]
        if not maps or not (outputs := len(terminator.operands)):
            raise UnsupportedError
        operands = [self.view(v) if isinstance(v.type, ir.MemRefType) else v for v in op.operands]
        sizes, terms = self.name_loops(maps, operands, outputs)
        places = [
            view.at([_linear(each, self.variables) for each in indices])
            if isinstance(view, Strided)
            else view
            for view, indices in zip(operands, maps, strict=True)
        ]
        elements = [self.element(at) if isinstance(at, Access) else self.value(at) for at in places]
        initials = elements[-outputs:]
        if terms:
            elements[-outputs:] = [Accumulator(x.type, (), j) for j, x in enumerate(initials)]
        self.values.update(zip(block.arguments, elements, strict=False))
        for inner in body:
            self.read_op(inner)
        results = [self.value(operand) for operand in terminator.operands]
        if terms and self.assertions:
            raise UnsupportedError
        if terms:
            results = [_reduce(j, initials, results, terms) for j in range(outputs)]
        targets = [x.access for x in initials if isinstance(x, Load)]
        return Nest(
            sizes, dict(zip(targets, results, strict=True)), (*self.assertions,), self.origins
        )

    def name_loops(
        self, maps: list[list[ir.AffineExpr]], operands: list[Strided | ir.Value], outputs: int
    ) -> tuple[tuple[Poly, ...], tuple[Poly, ...]]:
        """The sizes of the parallel loops, which index every output, and of the others."""
        sizes: dict[int, Poly] = {}
        for view, indices in reversed(list(zip(operands, maps, strict=True))):
            for d, each in enumerate(indices):
                if not isinstance(view, Strided) or not isinstance(each, ir.AffineDimExpr):
                    continue
                if each.position not in sizes or view.sizes[d].constant is not None:
                    sizes[each.position] = view.sizes[d]
        written = set()
        for indices in maps[-outputs:]:
            moving = [each for each in indices if not isinstance(each, ir.AffineConstantExpr)]
            if not all(isinstance(each, ir.AffineDimExpr) for each in moving):
                raise UnsupportedError
            written.add(frozenset(each.position for each in moving))
        if len(written) != 1 or sorted(sizes) != list(range(len(sizes))):
            raise UnsupportedError
        outer = sorted(written.pop())
        inner = [d for d in sorted(sizes) if d not in outer]
        names = {d: parallel(n) for n, d in enumerate(outer)}
        names |= {d: reduced(n) for n, d in enumerate(inner)}
        self.variables = [Poly.of(names[d]) for d in sorted(sizes)]
        self.loops = {name: sizes[d] for d, name in names.items()}
        return tuple(sizes[d] for d in outer), tuple(sizes[d] for d in inner)

    def value(self, value: ir.Value) -> Expr:
        if (known := self.values.get(value)) is None:
            op, type = defining_op(value), element_of(value.type)
            if op is not None and op.name == "arith.constant":
                known = scalars.constant(op.attributes["value"], type)
            elif is_integer(value.type):
                known = e.index(self.views.integer(value))
            else:
                known = e.Invariant(type, (), self.views.premises.splicer.word(value))
            self.values[value] = known
        return known

    def read_op(self, op: ir.Operation) -> None:
        if (name := op.name) == "linalg.index":
            self.values[op.result] = e.index(self.variables[op.attributes["dim"].value])
        elif name == "memref.load":
            memref, *indices = op.operands
            self.values[op.result] = self.gather(
                op, self.view(memref), list(map(self.value, indices))
            )
        elif is_assertion(name):
            self.assertions.append(self.reader.assertion(op, list(map(self.value, op.operands))))
        elif short := scalars.short_name(name):
            args, results = list(map(self.value, op.operands)), list(op.results)
            linear = self.linear(short, args)
            made = (
                [linear]
                if linear
                else self.reader.read(op, short, args, element_of(results[0].type))
            )
            self.values.update(zip(results, made, strict=True))
        elif name != "arith.constant":
            raise UnsupportedError

    def linear(self, name: str, args: list[Expr]) -> Expr | None:
        polys = [arg.poly for arg in args if isinstance(arg, Index)]
        if name not in ("addi", "subi", "muli") or len(polys) < 2:
            return None
        is_linear = name != "muli" or any(poly.names.isdisjoint(self.loops) for poly in polys)
        return e.index(poly) if is_linear and (poly := combine(name, *polys)) else None

    def gather(self, op: ir.Operation, view: Strided, indices: list[Expr]) -> Expr:
        linear, steps = view.at([i.poly if isinstance(i, Index) else ZERO for i in indices]), []
        for d, (index, extent) in enumerate(zip(indices, view.sizes, strict=True)):
            if not isinstance(index, Index):
                checked = self.reader.in_bounds(op, index, d, extent)
                steps.append(apply("muli", checked, e.index(view.strides[d])))
            elif not stays_within(index.poly, self.loops, extent):
                self.check_ends(op, index.poly, d, extent)
                if checked_as := checked_index(index.poly, self.loops, extent):
                    view.buffer.checked.add(checked_as)
        if not steps:
            return self.element(linear)
        computed = reduce(lambda a, b: apply("addi", a, b), steps)
        return e.Gather(view.buffer.element, (computed, e.index(linear.address)), view.buffer)

    def check_ends(self, op: ir.Operation, index: Poly, d: int, extent: Poly) -> None:
        """A linear index is in bounds if its least and its greatest value are."""
        is_idle = compare(e.index(Poly.product(self.loops.values())), "eq", 0)
        for pick in ("minsi", "maxsi"):
            end: Expr = e.index(index.without(self.loops))
            for name in sorted(index.names & self.loops.keys()):
                # A step that is too long is cut short, so that it cannot wrap around.
                step = apply(
                    "maxsi",
                    apply("minsi", e.index(index.coefficient(name)), e.index(extent)),
                    e.index(-extent),
                )
                end = apply(
                    "addi", end, apply(pick, apply("muli", step, e.index(self.loops[name] - 1)), 0)
                )
            self.checks.append(self.reader.in_bounds(op, end, d, extent, unless=is_idle))


def _reduce(
    number: int, initials: list[Expr], updates: list[Expr], sizes: tuple[Poly, ...]
) -> Expr:
    """One result of a reduction, with only the accumulators that it needs."""
    needed = [number]
    for each in needed:
        used = {x.number for x in e.walk([updates[each]]) if isinstance(x, Accumulator)}
        needed += sorted(used - set(needed))
    args = (*(initials[j] for j in needed), *(updates[j] for j in needed))
    expr = Reduce(initials[number].type, args, sizes, tuple(needed))
    return simplify_reduction(expr) or expr
