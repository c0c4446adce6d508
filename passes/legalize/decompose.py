from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import Rewriter

from ...core.polynomial import Poly
from ...dialect.analysis.functions import functions
from ...dialect.analysis.values import is_tensor, name_of, shape_of, type_of, walk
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


@dataclass(frozen=True)
class DecomposePass(BridgedPass):
    """Rewrites the upstream ops that later stages do not take into ones that they do.

    These are `linalg.softmax`, `linalg.pack` and `linalg.unpack`, arithmetic on whole tensors,
    affine ops, `vector.mask`, and branches between blocks.
    """

    name = "abut-decompose"

    def run(self, unit: Compilation) -> None:
        from ...bridge.mlir import run_passes, run_transform

        unit.convert()
        module = unit.xdsl()
        names, passes = unit.op_names(), []
        if any(len(function.body.blocks) > 1 for function in functions(module)):
            passes.append("lift-cf-to-scf")
        if any(name.startswith("affine.") for name in names) or names & _TRANSFORMS.keys():
            passes.append("lower-affine")
        if "vector.mask" in names:
            passes.append("func.func(lower-vector-mask)")
        if any(
            name_of(op).startswith(("arith.", "math.")) and any(map(is_tensor, op.operands))
            for op in walk(module)
        ):
            passes.append("convert-elementwise-to-linalg")
        for name in sorted(names & _TRANSFORMS.keys()):
            script = _MATCH.format(name) + _EACH.format(_TRANSFORMS[name])
            run_transform(unit.mlir(), script.replace("!any", "!transform.any_op"))
        if passes:
            run_passes(unit.mlir(), ",".join(passes))
        if "lift-cf-to-scf" in passes:
            _replace_poison(unit.xdsl())


def _replace_poison(module: ModuleOp) -> None:
    """Lifting a loop leaves `ub.poison` on paths that are never taken; it does not bufferize."""
    for op in walk(module):
        if name_of(op) == "ub.poison" and is_tensor(value := op.results[0]):
            extents = [Poly.of(max(extent, 0)) for extent in shape_of(value)]
            Rewriter.replace_op(op, [], [Emitter.before(op).empty(extents, type_of(value))])
