"""The bindings, a context that knows the abut ops, and upstream's passes with located errors."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from torch_mlir import ir
from torch_mlir._mlir_libs import (
    _mlir,
    _mlirDialectsLinalg,
    _mlirDialectsLLVM,
    _mlirTransformInterpreter,
    _torchMlir,
)
from torch_mlir.passmanager import PassManager

from ..core.diagnostics import Diagnostic, Error, Position
from .registration import with_plain_names
from .workarounds.llvm_floats import floats_as_bits
from .workarounds.patterns import with_patterns

__all__ = ["ir"]

OPT_TOOL = Path(_mlir.__file__).with_name("torch-mlir-opt")
_APART = "abut.apart"


def _downcast_dense(attribute: ir.Attribute) -> ir.Attribute:
    """As the bindings do, except that they raise or abort on complex elements."""
    for kind in (ir.DenseFPElementsAttr, ir.DenseIntElementsAttr):
        with suppress(ValueError):
            return kind(attribute)
    return ir.DenseElementsAttr(attribute)


def new_context() -> ir.Context:
    context = ir.Context()
    # The work is one function at a time, and a thread pool would not survive a fork.
    context.enable_multithreading(False)
    # The reader refuses unknown ops itself, unless it is asked to let them through.
    context.allow_unregistered_dialects = True
    _torchMlir.register_dialect(context)
    with context, ir.Location.unknown(), without_op_classes():
        dense = ir.Attribute.parse("dense<0> : tensor<i8>").typeid
        _mlir.register_type_caster(dense, replace=True)(_downcast_dense)
        resource = ir.Attribute.parse("dense_resource<__elided__> : tensor<i8>").typeid
        _mlir.register_type_caster(resource, replace=True)(ir.DenseResourceElementsAttr)
        # Only a pass loads tm_tensor and torch_c, and an op that is made before that is corrupt.
        loaders = "func.func(tm-tensor-bufferize,convert-torch-to-tmtensor)"
        run_passes(ir.Module.parse("func.func @f() { return }"), loaders)
    return context


@contextmanager
def without_op_classes() -> Iterator[None]:
    """Keeps the bindings from importing a dialect's Python classes on first sight of its ops.

    Nothing here uses them. Loading them takes a quarter of a second, and for a dialect that has
    none the search is repeated at each op.
    """
    searched, _mlir.globals.dialect_search_modules = _mlir.globals.dialect_search_modules, []
    try:
        yield
    finally:
        if searched:
            _mlir.globals.dialect_search_modules = searched


def _downcast(location: ir.Location) -> ir.Location:
    """The bindings do not do this for the location of a diagnostic."""
    for kind in (ir.FileLineColLoc, ir.NameLoc, ir.CallSiteLoc, ir.FusedLoc):
        if location.typeid == kind.static_typeid:
            return kind(location)
    return location


def position_of(location: ir.Location) -> Position | None:
    """The first file position in a location."""
    location = _downcast(location)
    if isinstance(location, ir.FileLineColLoc):
        return Position(location.filename, location.start_line, location.start_col)
    if isinstance(location, ir.NameLoc):
        return (inner := position_of(location.child_loc)) and inner.named(location.name_str)
    if isinstance(location, ir.CallSiteLoc):
        return position_of(location.callee) or position_of(location.caller)
    if isinstance(location, ir.FusedLoc):
        return next(filter(None, map(position_of, location.locations)), None)
    return None


def name_of(location: ir.Location) -> str:
    """The outermost name in a location, or else an empty one."""
    location = _downcast(location)
    if isinstance(location, ir.CallSiteLoc):
        return name_of(location.callee)
    if isinstance(location, ir.FusedLoc):
        return next(filter(None, map(name_of, location.locations)), "")
    return location.name_str if isinstance(location, ir.NameLoc) else ""


@contextmanager
def located_errors() -> Iterator[None]:
    """Turns upstream's exceptions into `Error`."""

    def convert(info: Any, severity: Any) -> Diagnostic:
        notes = [n for n in info.notes if not n.message.startswith("see current operation")]
        converted = tuple(convert(each, "note") for each in notes)
        message = with_plain_names(info.message)
        return Diagnostic(severity, message, position_of(info.location), converted)

    try:
        yield
    except ir.MLIRError as error:
        found = [convert(info, "error") for info in error.error_diagnostics]
        raise (Error.of(found) if found else Error(error.message)) from None


def run_passes(
    module: ir.Module | ir.Operation,
    pipeline: str,
    verify_each: bool = True,
    verifies: bool = True,
    patterns: str = "shapes",
) -> None:
    """Runs upstream's passes, where `canonicalize` applies that choice of `patterns`.

    Without `verify_each`, which is slow on long pipelines, only the outcome is verified. Without
    `verifies`, nothing is.
    """
    anchored = re.match(r"\s*(builtin\.module|any)\s*\(", pipeline)
    sound = with_patterns(pipeline, patterns)
    try:
        manager = PassManager.parse(sound if anchored else f"builtin.module({sound})")
    except ValueError as error:
        reason = str(error).strip().splitlines()[0].rpartition("error: ")[2]
        raise Error(f"invalid pass pipeline '{pipeline}': {reason}") from None
    manager.enable_verifier(verify_each and verifies)
    with located_errors():
        manager.run(module.operation)
        if verifies and not verify_each:
            module.operation.verify()


def is_pass(name: str) -> bool:
    """Whether upstream has a pass or a pipeline of this name, for any op."""
    try:
        PassManager.parse(f"any({name})")
    except ValueError as error:
        return "does not refer to a registered pass" not in str(error)
    return True


def run_transform(module: ir.Module, body: str) -> None:
    """Applies transform-dialect ops, which name the module `%root`."""
    script = ir.Module.parse(
        "module attributes {transform.with_named_sequence} {"
        " transform.named_sequence @main(%root: !transform.any_op {transform.readonly}) {"
        f" {body}\n transform.yield }} }}"
    )
    try:
        sequence = script.body.operations[0].operation
        _mlirTransformInterpreter.apply_named_sequence(module.operation, sequence, script.operation)
    except ValueError as error:
        raise Error(" ".join(str(error).split())) from None


def find_ops(root: Any, wanted: Callable[[str], bool]) -> list[ir.Operation]:
    """The ops under `root` whose name is `wanted`, in program order."""
    found, advance = [], ir.WalkResult.ADVANCE

    def visit(op: ir.Operation) -> ir.WalkResult:
        if wanted(op.name):
            found.append(op)
        return advance

    root.operation.walk(visit, ir.WalkOrder.PRE_ORDER)
    return found


def ops_named(root: Any, *names: str) -> list[ir.Operation]:
    return find_ops(root, frozenset(names).__contains__)


def ops_in(block: ir.Block) -> list[ir.Operation]:
    return [op.operation for op in block.operations]


def defining_op(value: ir.Value) -> ir.Operation | None:
    return None if isinstance(value.owner, ir.Block) else value.owner.operation


def constant_integer(value: ir.Value) -> int | None:
    if (op := defining_op(value)) is None or op.name != "arith.constant":
        return None
    constant = op.attributes["value"]
    return constant.value if isinstance(constant, ir.IntegerAttr) else None


def mixed_operands(op: ir.Operation, *names: str) -> list[list[int | ir.Value]]:
    """Lists of static items, completed in order by the op's last operands."""
    lists, dynamic = [list(op.attributes[name]) for name in names], ir.ShapedType.get_dynamic_size()
    count = sum(items.count(dynamic) for items in lists)
    operands = iter(list(op.operands)[len(op.operands) - count :])
    return [[next(operands) if item == dynamic else item for item in each] for each in lists]


def indexing_maps(op: ir.Operation) -> ir.ArrayAttr | None:
    """The maps of a linalg op, also those that a named op only implies."""
    return _mlirDialectsLinalg.get_indexing_maps(op)


def create(name: str, operands: Any = (), results: Any = (), **attributes: Any) -> ir.Operation:
    """An op at the current insertion point. Attributes may be given as text."""
    parsed = {k: ir.Attribute.parse(v) if isinstance(v, str) else v for k, v in attributes.items()}
    types = [ir.Type.parse(type) if isinstance(type, str) else type for type in results]
    return ir.Operation.create(name, types, list(operands), parsed).operation


def expand_pipeline(name: str) -> str:
    """The passes of a named pipeline."""
    return str(PassManager.parse(f"builtin.module({name})"))


def merge_equal_ops(module: ir.Module, tensors: bool = True) -> None:
    """Runs upstream's CSE in linear time. Without `tensors`, the ops that give one stay apart.

    It hashes an op without its body, so it would compare many linalg ops on one tensor pair by
    pair. A passing attribute that sums up each body keeps them apart.
    """
    if tensors:
        ops = ops_named(module, "linalg.generic", "linalg.map")
        keys = map(_summary_of_body, ops)
    else:
        ops = [op for op in find_ops(module, "arith.constant".__ne__) if _gives_tensors(op)]
        keys = range(len(ops))
    for op, key in zip(ops, keys, strict=True):
        op.attributes[_APART] = ir.StringAttr.get(str(key))
    names = {op.name for op in ops}
    run_passes(module, "cse")
    for op in ops_named(module, *names):
        if _APART in op.attributes:
            del op.attributes[_APART]


def _summary_of_body(op: ir.Operation) -> list[int | str]:
    body = op.regions[0].blocks[0]
    owners = (defining_op(value) for inner in body.operations for value in inner.operands)
    return [hash(o) if o.block != body else o.name for o in owners if o is not None]


def _gives_tensors(op: ir.Operation) -> bool:
    return any(isinstance(result.type, ir.RankedTensorType) for result in op.results)


def llvm_text(module: ir.Module) -> str:
    """Translates a module in the LLVM dialect to LLVM IR."""
    return floats_as_bits(_mlirDialectsLLVM.translate_module_to_llvmir(module.operation))
