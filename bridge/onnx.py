"""ONNX models, through the importer and the lowering pipelines of the bindings.

Those pipelines accept a wrong Split and keep random state in a global. So the nodes that abut owns
cross them as calls of declared functions, and become abut ops afterwards.

A node's location is `file:N:1`, for the Nth node of the graph.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp, StringAttr, UnitAttr, i64
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Attribute
from xdsl.rewriter import Rewriter

from ..dialect.diagnostics import Error
from ..dialect.dtypes import element_type, signless
from ..dialect.emitter import Emitter
from ..dialect.values import DECLARED_DTYPE, DECLARED_NAME, KEY_ARGUMENT
from .attributes import Converter
from .crossing import to_xdsl
from .mlir import create, expand_pipeline, find_ops, ir, ops_in, ops_named, position_of, run_passes

if TYPE_CHECKING:
    from .onnx_nodes import OwnedNode

_OLDEST_OPSET, _CONVERTED_OPSET = 13, 17
_PIPELINES = (
    "torch-onnx-to-torch-backend-pipeline",
    "torch-backend-to-linalg-on-tensors-backend-pipeline",
)
_CLOSING_CHECK = ",torch-verify-linalg-on-tensors-backend-contract"


def import_onnx(path: Path, converter: Converter) -> ModuleOp:
    try:
        import onnx  # noqa: F401
    except ImportError:
        raise Error("reading ONNX needs the `onnx` extra: install abut[onnx]") from None
    from .onnx_nodes import owned_nodes

    model = _load(path)
    owned = owned_nodes(model, str(path))
    module = _import(model, str(path), owned)
    try:
        for pipeline in _PIPELINES:
            run_passes(module, expand_pipeline(pipeline).replace(_CLOSING_CHECK, ""))
        for op in find_ops(module, lambda name: name.startswith(("torch.", "torch_c."))):
            raise Error(f"{op.name} has no lowering", position_of(op.location))
    except Error as error:
        first = error.diagnostics[0]
        if not first.position or first.position.file != str(path) or not first.position.line:
            raise
        node = model.graph.node[first.position.line - 1]
        raise Error(
            f"unsupported ONNX node {node.op_type} {node.name!r}: {first.message[:300]}",
            first.position,
        ) from None
    return _finish(to_xdsl(module, converter), model, owned)


def _load(path: Path) -> Any:
    import onnx
    from onnx import shape_inference, version_converter

    try:
        model = onnx.load(path)
        opset = next(
            (each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), 0
        )
        if not opset or not model.graph.output:
            raise ValueError("it has no ONNX opset or no outputs")
        if opset < _OLDEST_OPSET:
            model = version_converter.convert_version(model, _CONVERTED_OPSET)
        return shape_inference.infer_shapes(model, data_prop=True)
    except Exception as error:  # protobuf and onnx raise many kinds.
        raise Error(f"cannot read the ONNX model: {' '.join(str(error).split())[:300]}") from None


def _import(model: Any, file: str, owned: dict[int, OwnedNode]) -> ir.Module:
    from torch_mlir.extras import onnx_importer

    names = [node.name for node in model.graph.node]
    for i, node in enumerate(model.graph.node):
        node.name = str(i)
    model.graph.name = "main"
    info = onnx_importer.ModelInfo(model)
    module = info.create_module(context=ir.Context.current)
    try:
        onnx_importer.NodeImporter.define_function(info.main_graph, module.operation).import_all()
    except Exception as error:
        raise Error(f"cannot import the ONNX model: {' '.join(str(error).split())[:300]}") from None
    for node, name in zip(model.graph.node, names, strict=True):
        node.name = name
    function = next(
        f for f in ops_named(module, "func.func") if f.attributes["sym_name"].value == "main"
    )
    for op in ops_in(function.regions[0].blocks[0]):
        name = op.location.name_str if isinstance(op.location, ir.NameLoc) else ""
        if (
            name.isdecimal()
            and int(name) < len(names)
            and op.attributes.get("name") != ir.StringAttr.get("onnx.Constant")
        ):
            op.location = ir.Location.name(
                names[int(name)] or name, ir.Location.file(file, int(name) + 1, 1)
            )
            if int(name) in owned and op.name == "torch.operator":
                _replace_by_call(op, f"abut.node.{name}", function, module)
    return module


def _replace_by_call(
    op: ir.Operation, name: str, function: ir.Operation, module: ir.Module
) -> None:
    operands = [value for value in op.operands if str(value.type) != "!torch.none"]
    results = [result.type for result in op.results]
    type = ir.TypeAttr.get(ir.FunctionType.get([value.type for value in operands], results))
    attributes = {
        "sym_name": ir.StringAttr.get(name),
        "sym_visibility": ir.StringAttr.get("private"),
    }
    version = "torch.onnx_meta.opset_version"
    attributes |= {"function_type": type, version: function.attributes[version]}
    ir.Operation.create(
        "func.func", attributes=attributes, regions=1, ip=ir.InsertionPoint(module.body)
    )
    with ir.InsertionPoint(op), op.location:
        call = create("func.call", operands, results, callee=ir.FlatSymbolRefAttr.get(name))
    for old, new in zip(op.results, call.results, strict=True):
        old.replace_all_uses_with(new)
    op.erase()


def _finish(module: ModuleOp, model: Any, owned: dict[int, OwnedNode]) -> ModuleOp:
    function = next(f for f in module.ops if isinstance(f, FuncOp) and f.sym_name.data == "main")
    block, weights = function.body.block, {tensor.name for tensor in model.graph.initializer}
    inputs = [_describe(each) for each in model.graph.input if each.name not in weights]
    key = None
    if any(node.is_random for node in owned.values()):
        key = block.insert_arg(i64, len(block.args))
        inputs.append(DictionaryAttr({KEY_ARGUMENT: UnitAttr()}))
    for call in [op for op in function.walk() if isinstance(op, CallOp)]:
        if (name := call.callee.string_value()).startswith("abut.node."):
            emit = Emitter.before(call)
            values = owned[int(name.rpartition(".")[2])].build(call, key, emit)
            Rewriter.replace_op(
                call, [], [emit.cast(v, r.type) for v, r in zip(values, call.results, strict=True)]
            )
    for op in list(module.ops):
        if isinstance(op, FuncOp) and op.sym_name.data.startswith("abut.node."):
            Rewriter.erase_op(op)
    function.attributes.clear()
    function.arg_attrs = ArrayAttr(inputs)
    function.res_attrs = ArrayAttr([_describe(each) for each in model.graph.output])
    function.update_function_type()
    return module


def _describe(value: Any) -> DictionaryAttr:
    """The import is signless and nameless, so both come from the graph."""
    element = element_type(value.type.tensor_type.elem_type)
    attributes: dict[str, Attribute] = {DECLARED_NAME: StringAttr(value.name)}
    return DictionaryAttr(
        attributes | ({DECLARED_DTYPE: element} if signless(element) != element else {})
    )
