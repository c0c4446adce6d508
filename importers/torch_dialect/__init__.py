"""The `torch` dialect, through torch-mlir's conversions where they are right, without PyTorch."""

from __future__ import annotations

import re

from ...bridge.mlir import (
    create,
    defining_op,
    expand_pipeline,
    ir,
    ops_named,
    position_of,
    run_passes,
)
from ...bridge.unit import Unit
from ...core.diagnostics import Error
from ...dialect.attribute_names import DECLARED_DTYPE
from ..conversion import annotate, ops_of, refuse_leftovers, replace
from .calls import Lowering, integer, lower
from .forms import REFUSED
from .mended import OWN

_SIMPLIFY = "torchdynamo-export-to-torch-backend-pipeline"
_KEEPING_OWN = f"{{backend-legal-ops={','.join(f'aten.{name}' for name in OWN)}}}"
_TO_LINALG = "torch-backend-to-linalg-on-tensors-backend-pipeline"
# The first would keep a seed in a global, and the second refuse every op of another dialect.
_LEFT_OUT = (
    ",convert-torch-conversion-to-mlprogram",
    ",torch-verify-linalg-on-tensors-backend-contract",
)

_NARROW_TENSOR = re.compile(r"(!torch\.vtensor<.*,)(ui8|f16|bf16)>")
_WIDER = {"ui8": "si64", "f16": "f32", "bf16": "f32"}
_DTYPE_CODES = {"ui8": 0, "si64": 4, "f16": 5, "f32": 6, "bf16": 15}
_DOES_NOT_COMPUTE = re.compile(
    r"torch\.aten\.(\w*_like|new_\w+|_?to(_copy)?|type_as|_assert\w+|size|sym_size|dim|numel"
    r"|_?(unsafe_)?view|reshape|(un)?flatten|(un)?squeeze|expand|broadcast_to|permute|transpose|t"
    r"|slice|select|narrow|split\w*|chunk|unbind|\w+_scatter|constant_pad_nd|clone|contiguous"
    r"|index|index_select|gather|embedding|\w*quantize\w*)(\.\w+)?"
)


def convert(unit: Unit) -> None:
    module = unit.mlir()
    for function in ops_named(module, "func.func"):
        _record_unsigned(function)
    run_passes(module, "func.func(torch-match-quantized-custom-ops)")
    _refuse_wrong_forms(module)
    for op in ops_of(module, "torch"):
        with ir.InsertionPoint(op), op.location:
            if op.name == "torch.aten.roll":
                _normalize_roll(op)
            elif op.name == "torch.aten.remainder.int":
                replace(op, [_remainder(*op.operands)])
            elif _computes(op) and not _own_lowering(op):
                _widen(op)
    run_passes(module, _SIMPLIFY + _KEEPING_OWN, patterns="all")
    _refuse_wrong_forms(module)
    if kept := ops_named(module, *(f"torch.aten.{name}" for name in OWN)):
        for op in kept:
            if lowering := _own_lowering(op):
                lower(unit, op, lowering)
        run_passes(module, _SIMPLIFY)
    pipeline = expand_pipeline(_TO_LINALG)
    for name in _LEFT_OUT:
        pipeline = pipeline.replace(name, "")
    run_passes(module, pipeline, verify_each=False)
    for op in ops_named(module, "torch_c.get_next_seed"):
        raise Error("cannot compile an op that draws random numbers", position_of(op.location))
    refuse_leftovers(module, "torch", "torch_c")


def _own_lowering(op: ir.Operation) -> Lowering | None:
    lowering = OWN.get(op.name.removeprefix("torch.aten."))
    return lowering if lowering and lowering.applies(op) else None


def _computes(op: ir.Operation) -> bool:
    is_op = op.name.startswith(("torch.aten.", "torch.prims.sum"))
    return is_op and not _DOES_NOT_COMPUTE.fullmatch(op.name)


def _refuse_wrong_forms(module: ir.Module) -> None:
    present = ops_of(module, "torch")
    for names, form, has_form in REFUSED:
        listed = {f"torch.aten.{name}" for name in names.split()}
        for op in (op for op in present if op.name in listed and has_form(op)):
            message = f"cannot compile '{op.name}'{form}, which torch-mlir converts wrongly"
            raise Error(f"{message}; give abut the ExportedProgram", position_of(op.location))


def _record_unsigned(function: ir.Operation) -> None:
    """The conversion makes every integer signless."""
    signature = function.attributes["function_type"].value
    for group, types in ("arg_attrs", signature.inputs), ("res_attrs", signature.results):
        found = [re.fullmatch(r"!torch\.vtensor<.*,(ui\d+)>", str(type)) for type in types]
        if any(found):
            dtypes = [each and ir.TypeAttr.get(ir.Type.parse(each[1])) for each in found]
            annotate(function, group, DECLARED_DTYPE, dtypes)


def _converted(value: ir.Value, type_head: str, element: str) -> ir.Operation:
    operands = [value, integer(_DTYPE_CODES[element])]
    return create("torch.prims.convert_element_type", operands, [f"{type_head}{element}>"])


def _widen(op: ir.Operation) -> None:
    """torch-mlir computes bytes as signed and sums halves in half, which PyTorch does not."""
    narrow = [_NARROW_TENSOR.fullmatch(str(operand.type)) for operand in op.operands]
    if not any(narrow):
        return
    for i, found in enumerate(narrow):
        if found:
            op.operands[i] = _converted(op.operands[i], found[1], _WIDER[found[2]]).result
    for result in op.results:
        if found := _NARROW_TENSOR.fullmatch(str(result.type)):
            result.set_type(ir.Type.parse(f"{found[1]}{_WIDER[found[2]]}>"))
            with ir.InsertionPoint.after(op):
                narrowed = _converted(result, found[1], found[2])
            result.replace_all_uses_except(narrowed.result, narrowed)


def _remainder(dividend: ir.Value, divisor: ir.Value) -> ir.Value:
    """torch-mlir's takes the sign of the dividend, unless both are constants."""
    for name in ("remainder", "add", "remainder"):
        dividend = create(f"torch.aten.{name}.int", [dividend, divisor], ["!torch.int"]).result
    return dividend


def _normalize_roll(op: ir.Operation) -> None:
    """torch-mlir is right only for shifts within the length."""
    source, *lists = op.operands
    shifts, axes = (defining_op(each) for each in lists)
    if shifts is None or axes is None or len(shifts.operands) != len(axes.operands):
        raise Error("cannot compile 'torch.aten.roll' without its axes", position_of(op.location))
    reduced = []
    for shift, axis in zip(shifts.operands, axes.operands, strict=True):
        length = create("torch.aten.size.int", [source, axis], ["!torch.int"]).result
        length = create("torch.prim.max.int", [length, integer(1)], ["!torch.int"]).result
        reduced.append(_remainder(shift, length))
    op.operands[1] = create("torch.prim.ListConstruct", reduced, [lists[0].type]).result
