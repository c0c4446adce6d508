"""The formula for one element of a tensor, as plain data that can be studied and then emitted."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from xdsl.dialects import arith, tensor
from xdsl.dialects.builtin import IntegerAttr, IntegerType, i1, i64
from xdsl.ir import Attribute, Operation, OpResult, SSAValue
from xdsl.ir.affine import AffineConstantExpr, AffineDimExpr

from ....dialect.analysis.op_table import SCALAR_DIALECTS
from ....dialect.analysis.regions import yielded
from ....dialect.analysis.values import (
    element_of,
    indexing_maps,
    integers,
    is_tensor,
    name_of,
    shape_of,
)
from ....dialect.constants import constant_integer, constant_value
from ....dialect.emitter import INDEX, Emitter
from .lineage import elementwise_producer
from .slices import under_units

_MAX_INLINED = 32
_PREDICATES = arith.CMPI_COMPARISON_OPERATIONS


@dataclass(frozen=True, eq=False)
class Term:
    """An `index` along the axis `leaf`, a `number`, a `given` scalar, an `element` of the tensor
    `leaf` at the operands, or else the result of an op with this name.
    """

    name: str
    type: Attribute
    operands: tuple[Term, ...] = ()
    leaf: Any = None
    kind: type[Operation] | None = None
    properties: Mapping[str, Attribute] = field(default_factory=dict)
    attributes: Mapping[str, Attribute] = field(default_factory=dict)

    @cached_property
    def axes(self) -> frozenset[int]:
        """The axes along which it may vary."""
        own = [self.leaf] if self.name == "index" else []
        return frozenset(own).union(*(operand.axes for operand in self.operands))

    @cached_property
    def elements(self) -> frozenset[Term]:
        """All the elements of tensors that it reads."""
        own = [self] if self.name == "element" else []
        return frozenset(own).union(*(operand.elements for operand in self.operands))

    @cached_property
    def counts(self) -> bool:
        """Whether it computes with an index, and does not only look elements up by it."""
        is_inner = self.name != "element" and any(operand.counts for operand in self.operands)
        return self.name == "index" or is_inner

    @property
    def predicate(self) -> str:
        code = {**self.attributes, **self.properties}["predicate"]
        assert isinstance(code, IntegerAttr)
        return _PREDICATES[code.value.data]


def number(value: int, type: Attribute = INDEX) -> Term:
    return Term("number", type, leaf=value)


def applied(kind: type[Operation], type: Attribute, *operands: Term, **named: Attribute) -> Term:
    return Term(kind.name, type, operands, kind=kind, properties=named)


def equal(a: Term, b: Term) -> Term:
    return applied(arith.CmpiOp, i1, a, b, predicate=IntegerAttr(_PREDICATES.index("eq"), i64))


class TermReader:
    """Looks through reshapes, and through the ops that only move elements or work on integers."""

    def __init__(self, stops_at: Callable[[SSAValue], bool]):
        self._stops_at, self._budget = stops_at, _MAX_INLINED

    def of_op(self, op: Operation, indices: Sequence[Term]) -> Term | None:
        """The element that an elementwise generic gives, if its body is only scalar code."""
        body, terms = op.regions[0].block, {}
        for value, argument, access in zip(
            op.operands[:-1], body.args, indexing_maps(op) or (), strict=False
        ):
            at = [_index_in(each, indices) for each in access.results]
            if None in at:
                return None
            terms[argument] = (
                self.element(value, list(filter(None, at))) if is_tensor(value) else _given(value)
            )
        for each in list(body.ops)[:-1]:
            name, operands = name_of(each), each.operands[name_of(each) == "tensor.extract" :]
            known = tuple(terms.get(value) or _given(value) for value in operands)
            if len(each.results) != 1 or each.regions:
                return None
            if name == "linalg.index":
                term = indices[integers(each, "dim")]
            elif name == "tensor.extract" and each.operands[0].owner.parent is not body:
                term = self.element(each.operands[0], known)
            elif name.startswith(SCALAR_DIALECTS):
                described = type(each), each.properties, each.attributes
                term = Term(name, each.results[0].type, known, None, *described)
            else:
                return None
            terms[each.results[0]] = term
        (result,) = yielded(body)
        return terms.get(result) or _given(result)

    def element(self, value: SSAValue, indices: Sequence[Term]) -> Term:
        plain = Term("element", element_of(value), tuple(indices), value)
        # An index that is computed may be out of bounds, which only the tensor itself can tell.
        is_inside = all(index.name in ("index", "number") for index in indices)
        if self._stops_at(value) or self._budget == 0 or not is_inside:
            return plain
        self._budget -= 1
        if found := under_units(value):
            (source, axes), rank = found, len(shape_of(found[0]))
            at = [indices[axes.index(d)] if d in axes else number(0) for d in range(rank)]
            return self.element(source, at)
        if (op := elementwise_producer(value)) and _is_cheap(op):
            return self.of_op(op, indices) or plain
        return _counting(value, indices) or plain


def _given(value: SSAValue) -> Term:
    known = constant_integer(value)
    return Term("given", value.type, leaf=value) if known is None else number(known, value.type)


def _index_in(expression: object, indices: Sequence[Term]) -> Term | None:
    if isinstance(expression, AffineDimExpr):
        return indices[expression.position]
    return number(expression.value) if isinstance(expression, AffineConstantExpr) else None


def _is_cheap(op: Operation) -> bool:
    return all(
        name_of(each) in ("tensor.extract", "arith.select", "arith.constant")
        or all(r.type == INDEX or isinstance(r.type, IntegerType) for r in each.results)
        for each in op.regions[0].block.ops
    )


def _counting(value: SSAValue, indices: Sequence[Term]) -> Term | None:
    """The element of a constant that counts up by one, as a function of its index."""
    array, type = constant_value(value), element_of(value)
    wide = [d for d, n in enumerate(shape_of(value)) if n != 1]
    if array is None or array.dtype.kind != "i" or len(wide) != 1 or not array.size:
        return None
    first = int(array.flat[0])
    if not np.array_equal(array.reshape(-1), np.arange(first, first + array.size)):
        return None
    own = indices[wide[0]]
    own = own if type == INDEX else applied(arith.IndexCastOp, type, own)
    return applied(arith.AddiOp, type, own, number(first, type)) if first else own


class TermWriter:
    """Emits terms in one block. What does not vary there is left to the writer around it."""

    def __init__(
        self, emit: Emitter, indices: dict[int, SSAValue], outer: TermWriter | None = None
    ):
        self.emit, self._outer = emit, outer
        self.indices = (outer.indices if outer else {}) | indices
        self._values: dict[Term, SSAValue] = {}

    def value(self, term: Term) -> SSAValue:
        if self._outer and term.axes <= self._outer.indices.keys():
            return self._outer.value(term)
        if term not in self._values:
            self._values[term] = self._new(term, list(map(self.value, term.operands)))
        return self._values[term]

    def _new(self, term: Term, operands: list[SSAValue]) -> SSAValue:
        if term.kind:
            value = self.emit.make(term.kind, operands, term.type, term.properties)
            assert isinstance(value, OpResult)
            value.op.attributes |= term.attributes
            return value
        if term.name == "element":
            return self.emit.make(tensor.ExtractOp, [term.leaf, *operands], term.type)
        if term.name == "number":
            return self.emit.constant(term.leaf, term.type)
        return self.indices[term.leaf] if term.name == "index" else term.leaf
