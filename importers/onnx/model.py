"""Makes the function `main` of a model's graph. docs/onnx.md says what is supported, and how."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from xdsl.dialects.builtin import (
    ModuleOp,
    UnitAttr,
)
from xdsl.ir import Attribute, SSAValue

from ...bridge.mlir import ir
from ...bridge.unit import Unit
from ...core.diagnostics import Error
from ...core.source import Source
from ...dialect.analysis.values import shape_of
from ...dialect.attribute_names import KEY_ARGUMENT
from ..arrays.builder import Builder, builder
from ..arrays.functions import check_dims, describe, finish_function, new_argument
from ..arrays.sizes import Extent
from ..arrays.tensors import Tensor
from . import rules  # noqa: F401 (It fills the table.)
from .files import ModelFile, dtype_of, opsets_of
from .graphs import GraphFrame, Walk
from .schemas import function_key, refuse_unsupported
from .squeezes import Squeezes
from .structure import refuse_oversized, running_order


def import_onnx(source: Source, dims: Mapping[str, int], unit: Unit) -> ModuleOp:
    """Imports a model. `dims` fixes the extents of the inputs that have those names."""
    stored = ModelFile(source.content, unit.external_files)
    model, numbers = stored.model, stored.numbers
    functions = {function_key(f.domain, f.name, f.overload): f for f in model.functions}
    refuse_oversized(model, numbers, functions, source.name)
    refuse_unsupported(model, numbers, functions, source.name)
    # Held here, so that each attempt sees the same messages.
    nodes = list(model.graph.node)
    walk, order = Walk(source.name, functions, stored, Squeezes(nodes)), running_order(nodes)
    top = GraphFrame(walk, opsets_of(model)).of_graph(model.graph, [nodes[i] for i in order])
    inputs = [each for each in model.graph.input if each.name not in top.values]
    names = [dimension.dim_param for each in inputs for dimension in _dimensions(each)]
    check_dims(dims, dict.fromkeys(filter(None, names)))
    followers, spare_nodes = set(), len(numbers)
    while True:
        build, frame = Builder(unit), top.restarted()
        build.followers = followers
        build.location = unit.converter.inward_location(ir.Location.file(source.name, 0, 0))
        with build.active():
            arguments = [_argument(each, dims) for each in inputs]
            frame.values.update(zip([each.name for each in inputs], arguments, strict=True))
            if (done := _run_nodes(frame, nodes, order, spare_nodes)) is None:
                return _module(frame, inputs, arguments, model.graph.output)
        spare_nodes -= done


def _run_nodes(frame: GraphFrame, nodes: Sequence[Any], order: list[int], spare: int) -> int | None:
    """Runs the main graph. If a fresh start is better, it stops and tells after how many nodes.

    That is so if a Squeeze should drop more, or once a node shows that an earlier broadcast cannot
    grow. That broadcast is then a plain check, and what follows from it static. At most `spare`
    nodes are given up for broadcasts.
    """
    known, walk = len(builder().followers), frame.walk
    for done, position in enumerate(order, 1):
        walk.position, walk.number = position, walk.stored.numbers[position]
        walk.inner_count, walk.exceeds_rank = 0, False
        try:
            frame.run(nodes[position])
        except Error:
            if walk.squeezes.revise(position):
                return 0
            raise
        if walk.exceeds_rank and walk.squeezes.revise(position):
            return 0
        walk.squeezes.passed(position)
        if len(builder().followers) > known and done <= spare:
            return done
    return None


def _dimensions(info: Any) -> Sequence[Any]:
    return info.type.tensor_type.shape.dim


def _argument(info: Any, dims: Mapping[str, int]) -> Tensor:
    """Each dynamic extent is its own symbol, since exporters give one name to several."""

    def fixed(dimension: Any) -> int | None:
        if dimension.HasField("dim_value") and dimension.dim_value >= 0:
            return dimension.dim_value
        return int(dims[dimension.dim_param]) if dimension.dim_param in dims else None

    try:
        if not info.type.tensor_type.HasField("shape"):
            raise Error("it is not a tensor of known rank")
        dtype = dtype_of(info.type.tensor_type.elem_type)
        return new_argument(dtype, [*map(fixed, _dimensions(info))])
    except Error as error:
        raise Error(
            f"cannot take the input {info.name!r}: {error.diagnostics[0].message}"
        ) from None


def _result(info: Any, frame: GraphFrame) -> Tensor:
    """The value of an output. Only its element type is checked, since shapes are often stale."""
    try:
        if not isinstance(result := frame.value(info.name), Tensor):
            raise Error("it is not a tensor")
        if (code := info.type.tensor_type.elem_type) and dtype_of(code) != result.dtype:
            raise Error(f"it is {result.dtype}, but is declared as {dtype_of(code)}")
        return result
    except Error as error:
        raise Error(
            f"cannot give the output {info.name!r}: {error.diagnostics[0].message}"
        ) from None


def _module(
    frame: GraphFrame, inputs: Sequence[Any], arguments: Sequence[Tensor], outputs: Sequence[Any]
) -> ModuleOp:
    results, names = [_result(each, frame) for each in outputs], dict[Extent, str]()
    values = zip(inputs, arguments, builder().scope.block.args, strict=False)
    of_arguments = [_describe(*each, names) for each in values]
    if frame.walk.key:
        of_arguments.append({KEY_ARGUMENT: UnitAttr()})
    pairs = zip(outputs, results, strict=True)
    of_results = [_describe(info, result, result.emit(), names) for info, result in pairs]
    return ModuleOp([finish_function("main", results, of_arguments, of_results)])


def _describe(
    info: Any, tensor: Tensor, value: SSAValue, names: dict[Extent, str]
) -> dict[str, Attribute]:
    """An extent that the model does not name gets the name of an earlier one that it equals."""
    declared = [dimension.dim_param for dimension in _dimensions(info)]
    declared = declared if len(declared) == tensor.rank else [""] * tensor.rank
    dims = []
    for name, extent, size in zip(declared, tensor.shape, shape_of(value), strict=True):
        if name and not isinstance(extent, int):
            names.setdefault(extent, name)
        dims.append("" if size >= 0 else name or names.get(extent, ""))
    return describe(tensor.dtype, info.name, dims)
