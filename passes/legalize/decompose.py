from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from xdsl.dialects.bufferization import MaterializeInDestinationOp, ToTensorOp
from xdsl.dialects.builtin import AffineMapAttr, ModuleOp, StringAttr, TensorType, UnitAttr
from xdsl.dialects.func import FuncOp
from xdsl.dialects.linalg.attrs import IteratorTypeAttr
from xdsl.dialects.linalg.ops import GenericOp
from xdsl.ir import Operation
from xdsl.ir.affine import AffineMap
from xdsl.rewriter import Rewriter

from ...core.polynomial import Poly
from ...dialect.analysis.functions import routines
from ...dialect.analysis.regions import blocks_of
from ...dialect.analysis.values import (
    UNREGISTERED_NAME,
    defined_by,
    element_of,
    is_tensor,
    name_of,
    shape_of,
    tags_of,
    type_of,
    walk,
)
from ...dialect.emitter import Emitter
from ..driver.base import BridgedPass

if TYPE_CHECKING:
    from ..driver.compilation import Compilation

_MATCH = '%found = transform.structured.match ops{{["{}"]}} in %root : (!any) -> !any\n'
_EACH = "transform.foreach %found : !any {{ ^body(%op: !any):\n {} }}"
_TRANSFORMS = {
    "linalg.softmax": "transform.structured.decompose_interface %op : (!any) -> !any",
    "linalg.pack": """%typed = transform.cast %op : !any to !transform.op<"linalg.pack">
        transform.structured.lower_pack %typed {lowerPadLikeWithInsertSlice = false}
          : (!transform.op<"linalg.pack">) -> (!transform.op<"tensor.pad">,
             !transform.op<"tensor.expand_shape">, !transform.op<"linalg.transpose">)""",
    "linalg.unpack": """%typed = transform.cast %op : !any to !transform.op<"linalg.unpack">
        transform.structured.lower_unpack %typed {lowerUnpadLikeWithExtractSlice = false}
          : (!transform.op<"linalg.unpack">) -> (!transform.op<"tensor.empty">,
             !transform.op<"linalg.transpose">, !transform.op<"tensor.collapse_shape">,
             !transform.op<"tensor.extract_slice">, !transform.op<"linalg.copy">)""",
}
_HIDDEN = "abut_hidden."


@dataclass(frozen=True)
class DecomposePass(BridgedPass):
    """Rewrites the upstream ops that later stages do not take into ones that they do.

    Placement needs this for arithmetic on whole tensors, a `linalg.map` that reads its destination,
    and, in functions that hold tensors, for affine ops, `vector.mask` and branches between blocks.
    An affine loop that makes no tensor can stay.

    With `fully`, as for native code, no such op stays, nor does any `linalg.softmax`, `linalg.pack`
    or `linalg.unpack`.
    """

    name = "abut-decompose"
    fully: bool = True

    def run(self, unit: Compilation) -> None:
        from ...bridge.mlir import run_passes, run_transform

        unit.convert()
        module = unit.xdsl()
        chosen = [each for each in routines(module) if self.fully or _makes_tensors(each)]
        ops = [op for each in chosen for op in walk(each)]
        names, passes = set(map(name_of, ops)), []
        transformed = sorted(names & _TRANSFORMS.keys()) if self.fully else []
        for op in ops:
            if name_of(op) == "linalg.map":
                _generalize_update(op)
            elif name_of(op) in transformed and not op.results:
                _compute_on_tensors(op)
        if any(isinstance(each, FuncOp) and len(each.body.blocks) > 1 for each in chosen):
            passes.append("lift-cf-to-scf")
        if transformed or any(name.startswith("affine.") for name in names):
            passes.append("lower-affine")
        if "vector.mask" in names:
            passes.append("func.func(lower-vector-mask)")
        if any(
            name_of(op).startswith(("arith.", "math.")) and any(map(is_tensor, op.operands))
            for op in ops
        ):
            passes.append("convert-elementwise-to-linalg")
        for name in transformed:
            script = _MATCH.format(name) + _EACH.format(_TRANSFORMS[name])
            run_transform(unit.mlir(), script.replace("!any", "!transform.any_op"))
        has_hidden = "lower-affine" in passes and not self.fully and _hide_affine_ops(module)
        if passes:
            run_passes(unit.mlir(), ",".join(passes))
        if has_hidden:
            for op in (op for op in walk(unit.xdsl()) if name_of(op).startswith(_HIDDEN)):
                op.attributes[UNREGISTERED_NAME] = StringAttr(name_of(op).removeprefix(_HIDDEN))
        if "lift-cf-to-scf" in passes:
            _replace_poison(unit.xdsl())


def _makes_tensors(root: Operation) -> bool:
    return any(
        name_of(op).startswith("bufferization.") or any(map(is_tensor, defined_by(op)))
        for op in walk(root)
    )


def _hide_affine_ops(parent: Operation) -> bool:
    """Renames those that can stay, so that upstream does not lower them. Tells if there are any."""
    has_hidden = False
    for op in (op for block in blocks_of(parent) for op in block.ops if op.regions):
        is_affine = name_of(op).startswith("affine.")
        if (is_affine or isinstance(op, FuncOp)) and not _makes_tensors(op):
            for inner in (inner for inner in walk(op) if name_of(inner).startswith("affine.")):
                inner.attributes[UNREGISTERED_NAME] = StringAttr(_HIDDEN + name_of(inner))
                has_hidden = True
        elif not is_affine:  # Once a loop is lowered, its counter is no affine dimension.
            has_hidden |= _hide_affine_ops(op)
    return has_hidden


def _generalize_update(op: Operation) -> None:
    """Upstream takes it that no `linalg.map` reads its destination, and so would not copy that."""
    if not op.results or op.regions[0].block.args[-1].first_use is None:
        return
    *inputs, start = op.operands
    rank = len(shape_of(start))
    maps = [AffineMapAttr(AffineMap.identity(rank))] * len(op.operands)
    iterators = [IteratorTypeAttr.parallel()] * rank
    generic = GenericOp(inputs, [start], op.detach_region(0), maps, iterators, op.result_types)
    generic.attributes |= {tag: op.attributes[tag] for tag in tags_of(op)}
    Rewriter.replace_op(op, [], [Emitter.before(op).value(generic)])


def _compute_on_tensors(op: Operation) -> None:
    """Upstream decomposes only ops on tensors, and a stage's output has these on memrefs."""
    emit, (source, target, *others) = Emitter.before(op), op.operands
    types = [TensorType(element_of(each), shape_of(each)) for each in (source, target)]
    tensor = emit.make(ToTensorOp, [source], types[0], {"restrict": UnitAttr()})
    operands = [tensor, emit.empty(emit.extents.shape(target), types[1]), *others]
    result = emit.value(
        op.create(operands=operands, result_types=types[1:], attributes=op.attributes)
    )
    flags = {"writable": UnitAttr()}
    emit.insert(MaterializeInDestinationOp.create(operands=[result, target], properties=flags))
    Rewriter.erase_op(op)


def _replace_poison(module: ModuleOp) -> None:
    """Lifting a loop leaves `ub.poison` on paths that are never taken; it does not bufferize."""
    for op in walk(module):
        if name_of(op) == "ub.poison" and is_tensor(value := op.results[0]):
            extents = [Poly.of(max(extent, 0)) for extent in shape_of(value)]
            Rewriter.replace_op(op, [], [Emitter.before(op).empty(extents, type_of(value))])
