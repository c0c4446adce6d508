"""Makes a carried extent static where no iteration changes it.

Upstream has a pattern for this, but applies it also to loops that do change the extent. So
`bridge/workarounds/patterns.py` turns it off.
"""

from __future__ import annotations

from xdsl.builder import Builder
from xdsl.dialects import scf
from xdsl.dialects.builtin import ModuleOp, TensorType
from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialect.analysis.extents import Extents
from ...dialect.analysis.values import element_of, is_tensor, shape_of, walk
from ...dialect.emitter import Emitter, static_shape


def refine_loop_types(module: ModuleOp) -> bool:
    """Tells whether anything changed."""
    extents = Extents()
    loops = [op for op in walk(module) if op.name == scf.ForOp.name]
    refined = [
        (result, TensorType(element_of(result), shape))
        for loop in loops
        for result in loop.results
        if is_tensor(result)
        and (shape := tuple(static_shape(extents.shape(result)))) != shape_of(result)
    ]
    for result, type in refined:
        loop, i = result.op, result.index
        assert isinstance(loop, scf.ForOp)
        body, end = loop.body.block, loop.body.block.last_op
        assert end is not None
        loop.operands[3 + i] = Emitter.before(loop).cast(loop.iter_args[i], type)
        _retype(body.args[1 + i], type, Emitter(Builder(InsertPoint.at_start(body)), loop.location))
        end.operands[i] = Emitter.before(end).cast(end.operands[i], type)
        _retype(result, type, Emitter(Builder(InsertPoint.after(loop)), loop.location))
    return bool(refined)


def _retype(value: SSAValue, type: TensorType, emit: Emitter) -> None:
    uses, old_type = list(value.uses), value.type
    loose = emit.cast(Rewriter.replace_value_with_new_type(value, type), old_type)
    for use in uses:
        use.operation.operands[use.index] = loose
