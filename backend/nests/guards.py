"""The scalar ops outside kernels: they get the checks and the arithmetic that kernels have.

Every way to fail becomes a check that returns to the caller, where LLVM would trap or abort.
"""

from __future__ import annotations

import math

from ...bridge.mlir import (
    constant_integer,
    create,
    defining_op,
    find_ops,
    ir,
    position_of,
)
from ...bridge.registration import with_plain_names
from ...core.diagnostics import Error
from ...core.polynomial import Poly
from ..entry.host_code import HostCode, Splicer
from ..kernels.emit.code import Code, vector_type
from ..kernels.emit.instructions import LIBM
from ..kernels.emit.lanes import Lanes
from ..kernels.ir.expressions import Expr, Index, Invariant
from ..kernels.ir.variables import stays_within
from ..kernels.target import Target
from . import scalars
from .scalars import DIVISIONS, ScalarReader, UnsupportedError, element_of, short_name

_OWN_LOWERING = frozenset(
    {*DIVISIONS, *LIBM, "ipowi", "fpowi", "sincos", "clampf", "convertf", "flush_denormals"}
    | {"isinf", "isnan", "isfinite", "isnormal"}
)
"""What upstream lowers wrongly or not at all, besides half floats and rounding modes."""
_ACCESSES = {"memref.load": 0, "memref.store": 1, "memref.atomic_rmw": 1}
"""The position of the memref, which the indices follow."""


def is_assertion(name: str) -> bool:
    return name == "cf.assert" or with_plain_names(name) == "abut.check"


class Guards:
    def __init__(self, reader: ScalarReader, splicer: Splicer, target: Target):
        self.reader, self.splicer, self.target = reader, splicer, target
        self._passed: set[tuple[ir.Block, ir.Value]] = set()

    def insert(self, function: ir.Operation) -> None:
        def is_wanted(name: str) -> bool:
            return name in _ACCESSES or is_assertion(name) or short_name(name) is not None

        for op in find_ops(function, is_wanted):
            if op.name in _ACCESSES:
                self._guard_access(op)
            elif is_assertion(op.name):
                self._assert(op)
            elif (name := short_name(op.name)) and _needs_own_lowering(op, name):
                try:
                    self._replace(op, name)
                except UnsupportedError:
                    self._guard_odd_type(op, name)

    def _lanes(self, values: list[ir.Value], width: int = 1) -> tuple[Lanes, list[Expr]]:
        lanes, leaves = Lanes(code := HostCode(), self.target, width=width), []
        for value in values:
            element, source = element_of(_element(value.type)), defining_op(value)
            if width == 1 and source is not None and source.name == "arith.constant":
                leaves.append(scalars.constant(source.attributes["value"], element))
                continue
            leaves.append(leaf := Invariant(element, (), name := self.splicer.raw(value)))
            lanes.values[leaf] = _cast(code, name, str(value.type), vector_type(element, width))
        return lanes, leaves

    def _assert(self, op: ir.Operation) -> None:
        if (op.block, op.operands[0]) not in self._passed:
            self._passed.add((op.block, op.operands[0]))
            lanes, leaves = self._lanes(list(op.operands))
            lanes.evaluate([self.reader.assertion(op, leaves)])
            self.splicer.insert(lanes.code, op)
        op.erase()

    def _guard_access(self, op: ir.Operation) -> None:
        memref, *indices = list(op.operands)[_ACCESSES[op.name] :]
        (lanes, leaves), type = self._lanes(indices), memref.type
        for d, index in enumerate(leaves):
            extent = Poly.of(type.shape[d])
            if type.is_dynamic_dim(d):
                at = lanes.code.pure(f"arith.constant {d} : index")
                size = lanes.code.pure(f"memref.dim %{self.splicer.raw(memref)}, %{at} : {type}")
                extent = Poly.of(_cast(lanes.code, size, "index", "i64"))
            if not (isinstance(index, Index) and stays_within(index.poly, {}, extent)):
                lanes.evaluate([self.reader.in_bounds(op, index, d, extent)])
        if str(lanes.code):
            self.splicer.insert(lanes.code, op)

    def _replace(self, op: ir.Operation, name: str) -> None:
        type = op.results[0].type
        shape = type.shape if isinstance(type, ir.VectorType) else []
        if len(shape) > 1 or shape == [1] or any(_shape(v.type) != shape for v in op.operands):
            raise UnsupportedError
        element, width = element_of(_element(type)), math.prod(shape)
        lanes, leaves = self._lanes(list(op.operands), width)
        values = lanes.evaluate(self.reader.read(op, name, leaves, element))
        outputs = [
            (_cast(lanes.code, v, vector_type(element, width), str(type)), type) for v in values
        ]
        for old, new in zip(op.results, self.splicer.insert(lanes.code, op, outputs), strict=True):
            old.replace_all_uses_with(new)
        op.erase()

    def _guard_odd_type(self, op: ir.Operation, name: str) -> None:
        """An integer of another width is divided as an i64."""
        type = op.results[0].type
        if name in DIVISIONS and isinstance(type, ir.IntegerType) and type.width < 64:
            with ir.InsertionPoint(op), op.location:
                extend = "arith.extsi" if name.endswith("si") else "arith.extui"
                wide = create(
                    op.name, [create(extend, [v], ["i64"]).result for v in op.operands], ["i64"]
                )
                op.result.replace_all_uses_with(
                    create("arith.trunci", [wide.result], [type]).result
                )
            op.erase()
            self._replace(wide, name)
        elif (name in DIVISIONS and not _has_positive_divisor(op)) or scalars.rounding_mode(op):
            raise Error(f"{op.name} on {type} is not supported", position_of(op.location))


def _has_positive_divisor(op: ir.Operation) -> bool:
    return (constant_integer(op.operands[1]) or 0) > 0


def _needs_own_lowering(op: ir.Operation, name: str) -> bool:
    if name in DIVISIONS and _has_positive_divisor(op):
        return False
    if name in _OWN_LOWERING or scalars.rounding_mode(op):
        return True
    values = (op.operands[0], op.results[0])
    is_half = any(isinstance(_element(v.type), ir.F16Type | ir.BF16Type) for v in values)
    return is_half and name not in ("select", "bitcast")


def _element(type: ir.Type) -> ir.Type:
    return type.element_type if isinstance(type, ir.VectorType) else type


def _shape(type: ir.Type) -> list[int]:
    return type.shape if isinstance(type, ir.VectorType) else []


def _cast(code: Code, value: str, source: str, target: str) -> str:
    op = "arith.index_cast" if "index" in source + target else "arith.bitcast"
    return value if source == target else code.pure(f"{op} %{value} : {source} to {target}")
