"""Turns a run of loop nests into calls of threaded kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ...dialect.polynomial import Poly
from . import expressions
from .approximations import approximate
from .bands import Band, BandKernel, form_bands, streamable_results
from .code import POINTER, Code, Library
from .contraction_plans import Allocate, plan_contraction
from .contractions import Contraction
from .expressions import ITEM_BYTES, Access, Buffer, Expr
from .folding import fold_constants
from .footprints import guess
from .frame import FRAME, Field, read_field, stop_on_failure
from .host import Host
from .nests import Nest
from .tasks import Tasks
from .tiles import TileWriter

_PARALLEL_WORK = 100_000
"""Scalar operations, below which one thread is done before another has started."""
_STREAMING_SHARE = 0.75
"""Results bypass the cache once a kernel's traffic exceeds this share of it."""


@dataclass(frozen=True)
class Launch:
    """A call of a kernel, written into the caller's code by `emit`."""

    buffers: list[Buffer]
    emit: Callable[[Code, Callable[[Buffer], str]], None]


@dataclass
class KernelBuilder:
    host: Host
    threads: int
    allocate: Allocate
    library: Library
    fuse: bool = True
    most_inputs: int = 1

    def launches(self, nests: list[Nest], read_elsewhere: set[Buffer]) -> list[Launch]:
        steps: list[Band | Contraction] = []
        plain: list[Nest] = []
        for nest in nests:
            planned = plan_contraction(nest, self.host, self.threads, self.allocate)
            plain += fold_constants(planned[0], set()) if planned else [nest]
            if planned:
                steps += [*self._bands(plain), planned[1]]
                plain = []
        steps += self._bands(plain)
        read_later, launches = set(read_elsewhere), []
        for step in reversed(steps):
            if isinstance(step, Band):
                launches.append(self._band_launch(step, streamable_results(step, read_later)))
                read_later.update(b for nest in step.nests for b in nest.read_buffers)
            else:
                launches.append(self._contraction_launch(step))
                read_later |= step.nest.read_buffers
        return launches[::-1]

    def _bands(self, nests: list[Nest]) -> list[Band]:
        return form_bands(nests) if self.fuse else [Band((n,), len(n.sizes)) for n in nests]

    def _band_launch(self, band: Band, streamed: set[Buffer]) -> Launch:
        inputs = _Inputs(band.nests)
        local = replace(band, nests=tuple(map(inputs.localize, band.nests)))
        kernel = BandKernel(local, {inputs.buffers[buffer] for buffer in streamed})
        touched = {e.access: e for nest in band.nests for e in (*nest.reads, *nest.writes)}
        traffic = Poly.sum(e.count * ITEM_BYTES[e.buffer.element] for e in touched.values())
        threshold = int(self.host.last_level_cache * _STREAMING_SHARE)

        def version(stream: bool) -> Callable[[Code, Callable[[Buffer], str]], None]:
            return self._define(inputs, kernel.cycles, lambda t, w: kernel.write(t, w, stream))

        if not streamed or traffic.constant is not None:
            return Launch(
                list(inputs.buffers), version(bool(streamed) and guess(traffic) > threshold)
            )
        versions = {"sle": version(False), "sgt": version(True)}

        def choose(code: Code, pointer_of: Callable[[Buffer], str]) -> None:
            for predicate, emit in versions.items():
                with code.when(code.compare(traffic, predicate, threshold)):
                    emit(code, pointer_of)

        return Launch(list(inputs.buffers), choose)

    def _contraction_launch(self, plan: Contraction) -> Launch:
        # The factors are read where the plan says, which the nest's own reduction may not.
        operands = [plan.broadcast, expressions.load(plan.packed) if plan.packed else plan.vector]

        def without_factors(expr: Expr) -> Expr | None:
            if expr.op != "reduce":
                return None
            update = Expr(expr.updates[0].op, expr.type, operands)
            return Expr("reduce", expr.type, [expr.initials[0], update], expr.data)

        nest = plan.nest.rewrite(without_factors)
        inputs = _Inputs([nest])
        nest = inputs.localize(nest)
        broadcast, vector = nest.reductions[0].updates[0].args
        packed = vector.data if plan.packed else None
        local = replace(
            plan,
            nest=nest,
            reduction=nest.reductions[0],
            broadcast=broadcast,
            vector=vector,
            packed=packed,
        )
        return Launch(
            list(inputs.buffers), self._define(inputs, plan.cycles, local.write, plan.nest.count)
        )

    def _define(
        self,
        inputs: _Inputs,
        work: Poly,
        write: Callable[[Tasks, TileWriter], None],
        count: Poly | None = None,
    ) -> Callable[[Code, Callable[[Buffer], str]], None]:
        body, tasks = Code(), Tasks()
        parameters = [(FRAME, POINTER), *((b.root, POINTER) for b in inputs.buffers.values())]
        parameters += inputs.scalars.items()
        for i, (name, type) in enumerate(parameters):
            body.line(
                f"%{name} = llvm.load %{body.pointer('inputs', i, 'i64')} : {POINTER} -> {type}"
            )
        write(tasks, TileWriter(body, self.library, self.host))
        signature = [("inputs", POINTER), ("begin", "i64"), ("end", "i64")]
        function = self.library.define("kernel", signature, body)

        def emit(code: Code, pointer_of: Callable[[Buffer], str]) -> None:
            pointers = [
                code.pointer(pointer_of(b), inputs.offsets[b], b.element) for b in inputs.buffers
            ]
            values = [FRAME, *pointers, *inputs.scalars]
            for i, (value, (_, type)) in enumerate(zip(values, parameters, strict=True)):
                code.store(value, code.pointer("inputs", i, "i64"), type)
            # An empty nest runs no task, so a kernel may assume that every element exists.
            number = tasks.count(code)
            if (size := count or work).constant is None:
                number = code.select(code.compare(size, "sgt", 0), number, 0)
            if work.constant is not None and work.constant < _PARALLEL_WORK:
                code.call(function, ("inputs", POINTER), 0, number)
            else:
                is_large = code.compare(work, "sge", _PARALLEL_WORK)
                threads = code.select(is_large, read_field(code, Field.THREADS), 1)
                address = code.value(f"llvm.mlir.addressof @{function} : {POINTER}")
                code.call("abut_parallel", (address, POINTER), ("inputs", POINTER), number, threads)
            if inputs.may_fail:
                stop_on_failure(code)

        self.most_inputs = max(self.most_inputs, len(parameters))
        return emit


class _Inputs:
    """What a kernel gets from its caller. With offsets added there, more kernels are equal."""

    def __init__(self, nests: Sequence[Nest]):
        self.buffers: dict[Buffer, Buffer] = {}
        self.offsets: dict[Buffer, int] = {}
        self.scalars: dict[str, str] = {}
        self.may_fail = False
        for nest in nests:
            self.may_fail |= bool(nest.checks)
            for each in (*nest.reads, *nest.writes):
                buffer, offset = each.buffer, each.offset.terms.get((), 0)
                self.buffers.setdefault(buffer, replace(buffer, root=f"p{len(self.buffers)}"))
                self.offsets[buffer] = min(self.offsets.get(buffer, offset), offset)
            names = {n for poly in (*nest.sizes, *nest.polynomials) for n in poly.names}
            names.update(n for each in nest.reductions for n in each.names)
            self.scalars |= {name: "i64" for name in sorted(names) if name[0] in "ns"}
            self.scalars |= {e.data: e.type for e in nest.nodes if e.op == "scalar"}
        for buffer in (e.data for nest in nests for e in nest.nodes if e.op == "gather"):
            self.offsets[buffer] = 0

    def _access(self, access: Access) -> Access:
        return Access(self.buffers[access.buffer], access.address - self.offsets[access.buffer])

    def localize(self, nest: Nest) -> Nest:
        def change(expr: Expr) -> Expr | None:
            if expr.op == "load":
                return expressions.load(self._access(expr.data))
            if expr.op == "gather":
                return Expr("gather", expr.type, expr.args, self.buffers[expr.data])
            return approximate(expr)

        roots = expressions.rewrite(nest.roots, change)
        return nest.with_roots(roots, nest.sizes, map(self._access, nest.stores))
