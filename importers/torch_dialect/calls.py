"""Lowers an op of the `torch` dialect by a rule for PyTorch's graphs."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...bridge.mlir import create, defining_op, ir, position_of
from ...bridge.unit import Unit
from ...core.diagnostics import Error
from ..arrays.checks import broadcast_shapes
from ..arrays.dtypes import BOOL, UINT8, DType, is_float, wide
from ..arrays.lifting import as_size
from ..arrays.sizes import Extent
from ..arrays.tensors import Tensor, tensor_type
from ..conversion import DTYPES, computed
from ..pytorch.rules import Call

Outline = list[int | None]
_TENSOR = re.compile(r"!torch\.vtensor<\[([\d?,]*)\],(.*)>")
_NUMBERS = {"!torch.int": "si64", "!torch.float": "f64"}


@dataclass(frozen=True)
class Lowering:
    rule: Callable[..., Any]
    shape: str = "borrowed"
    """A result's dynamic extents are `broadcast`, those of the `first` operand, or `borrowed`."""
    applies: Callable[[ir.Operation], bool] = lambda op: True


def described(value: ir.Value) -> tuple[DType, Outline] | None:
    """None unless it is a tensor with a rank, and a dtype that rules take."""
    if not (found := _TENSOR.fullmatch(str(value.type))):
        return None
    dtype = UINT8 if found[2] == "ui8" else DTYPES.get(found[2].removeprefix("s"))
    outline = [None if each == "?" else int(each) for each in found[1].split(",") if each]
    return None if dtype is None else (dtype, outline)


def literal(value: ir.Value) -> Any:
    """A constant as Python has it, and a list with such items. Any other value stays as it is."""
    op = defining_op(value)
    if op and op.name == "torch.prim.ListConstruct":
        return list(map(literal, op.operands))
    if op and op.name.startswith("torch.constant."):
        return op.attributes["value"].value if "value" in op.attributes else None
    return value


@dataclass(frozen=True)
class _DialectCall(Call):
    args: list[Any]
    types: list[DType]
    extents: list[Extent]

    @property
    def dtypes(self) -> list[DType]:
        return self.types

    @property
    def shape(self) -> list[Extent]:
        return self.extents

    @property
    def common_type(self) -> DType:
        """A higher kind wins. Within a kind, a tensor of rank 0 yields to one with dimensions."""
        ranked = [((_kind(x.dtype), x.rank > 0), x.dtype) for x in self.args[:2]]
        first, *others = (dtype for rank, dtype in ranked if rank == max(r for r, _ in ranked))
        return first if others in ([], [first]) else np.promote_types(wide(first), wide(*others))


def _kind(dtype: DType) -> int:
    return 3 if dtype.kind == "c" else 2 if is_float(dtype) else int(dtype != BOOL)


def lower(unit: Unit, op: ir.Operation, lowering: Lowering) -> None:
    """With `borrowed` extents, the op stays for those alone, and its values are never computed."""
    results = [_description(each, op) for each in op.results]
    arguments, outline = list(map(literal, op.operands)), list[Any](results[0][1])
    uses = [[(use.owner, use.operand_number) for use in each.uses] for each in op.results]
    borrows = None in outline and lowering.shape == "borrowed"
    with ir.InsertionPoint.after(op), op.location:
        for d in (d for d, extent in enumerate(outline) if borrows and extent is None):
            outline[d] = create("torch.aten.size.int", [op.results[0], integer(d)], ["!torch.int"])
            outline[d] = outline[d].result
        values = list(dict.fromkeys(_values_in([arguments, outline])))
        operands = [_as_builtin(each, op) for each in values]
        place = create("torch.constant.none", [], ["!torch.none"])

    def apply(*tensors: Tensor) -> Any:
        by_value = dict(zip(values, tensors, strict=True))
        given, extents = _with_tensors([arguments, outline], by_value)
        shapes = [each.shape for each in given if isinstance(each, Tensor)]
        if lowering.shape == "broadcast" and max(map(len, shapes)) != len(extents):
            raise Error(f"has a result of rank {len(extents)}, unlike its operands")
        if None in extents:
            extents = list(shapes[0] if lowering.shape == "first" else broadcast_shapes(*shapes))
        return lowering.rule(_DialectCall(given, [dtype for dtype, _ in results], extents), *given)

    types = [ir.Type.parse(tensor_type(*each)) for each in results]
    made = computed(unit, place, operands, types, apply, op.name)
    with ir.InsertionPoint(place), op.location:
        for result, value, readers in zip(op.results, made, uses, strict=True):
            new = create("torch_c.from_builtin_tensor", [value], [result.type]).result
            for reader, number in readers:
                reader.operands[number] = new
    if not borrows:
        op.erase()


def integer(value: int) -> ir.Value:
    return create("torch.constant.int", [], ["!torch.int"], value=f"{value} : i64").result


def _description(value: ir.Value, op: ir.Operation) -> tuple[DType, Outline]:
    if found := described(value):
        return found
    raise Error(f"cannot compile '{op.name}' with a {value.type}", position_of(op.location))


def _values_in(items: list[Any]) -> Iterator[ir.Value]:
    for item in items:
        if isinstance(item, list):
            yield from _values_in(item)
        elif isinstance(item, ir.Value):
            yield item


def _as_builtin(value: ir.Value, op: ir.Operation) -> tuple[ir.Value, DType]:
    if element := _NUMBERS.get(str(value.type)):
        type = f"!torch.vtensor<[],{element}>"
        value = create("torch.prim.NumToTensor.Scalar", [value], [type]).result
    dtype, outline = _description(value, op)
    return create("torch_c.to_builtin_tensor", [value], [tensor_type(dtype, outline)]).result, dtype


def _with_tensors(item: Any, tensors: dict[ir.Value, Tensor]) -> Any:
    if isinstance(item, list):
        return [_with_tensors(each, tensors) for each in item]
    if not isinstance(item, ir.Value):
        return item
    if str(item.type) not in _NUMBERS:
        return tensors[item]
    number = tensors[item].item()
    return number if is_float(number.dtype) else as_size(number)
