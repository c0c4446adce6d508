"""Rebuilds each function op by op, with its calls inlined."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from xdsl.dialects.builtin import (
    ArrayAttr,
    DictionaryAttr,
    ModuleOp,
    NameLoc,
    StringAttr,
    SymbolRefAttr,
    TensorType,
)
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Attribute, Operation, Region, SSAValue
from xdsl.rewriter import Rewriter

from ...bridge.mlir import ops_named, run_passes
from ...bridge.unit import Unit
from ...core.diagnostics import Error
from ...core.limits import MAX_INLINED_OPS
from ...dialect.analysis.values import element_of, name_of, shape_of
from ...dialect.attribute_names import DECLARED_DTYPE
from ..arrays.builder import Builder, builder
from ..arrays.checks import unify
from ..arrays.functions import check_dims, describe
from ..arrays.sizes import Extent, refined
from ..arrays.tensors import Tensor, measured, size_of, tensor_type
from ..conversion import as_concat, refuse_leftovers
from . import control, elementwise, indexing, reductions, shapes
from .complexes import lower_complex_ops
from .table import RULES, Statement, dtype_of, outline_of

__all__ = ["control", "convert", "elementwise", "indexing", "reductions", "shapes"]

_DIALECTS = ("stablehlo", "chlo")
_CAST = "builtin.unrealized_conversion_cast"


def convert(unit: Unit, dims: Mapping[str, int]) -> None:
    modules = [op for op in unit.xdsl().walk() if isinstance(op, ModuleOp)]
    check_dims(dims, [name for module in modules for name in _rebuild(module, unit, dims)])
    if any(name.partition(".")[0] in _DIALECTS for name in unit.op_names()):
        run_passes(unit.mlir(), "func.func(chlo-legalize-to-stablehlo)")
        lower_complex_ops(unit)
        for op in ops_named(unit.mlir(), "stablehlo.concatenate"):
            as_concat(op, op.attributes["dimension"].value)
        run_passes(unit.mlir(), "stablehlo-legalize-to-linalg")
        refuse_leftovers(unit.mlir(), *_DIALECTS)


def _rebuild(module: ModuleOp, unit: Unit, dims: Mapping[str, int]) -> list[str]:
    """Gives the names of the symbolic dimensions."""
    defined = (op for op in module.ops if isinstance(op, FuncOp))
    functions = {f.sym_name.data: f for f in defined if len(f.body.blocks) == 1}
    private = {n for n, f in functions.items() if f.sym_visibility == StringAttr("private")}
    helpers = private & _symbols_used(module)
    bodies, named = {}, set[str]()
    for name in functions.keys() - helpers:
        with Builder(unit).active():
            rebuilder = _Rebuilder(functions, dims)
            bodies[name] = rebuilder.body_of(functions[name])
            named |= rebuilder.extents.keys()
    for name, body in bodies.items():
        functions[name].detach_region(0).drop_all_references()
        functions[name].add_region(body)
        functions[name].update_function_type()
    _drop_unused({name: functions[name] for name in helpers}, module)
    return sorted(named)


def _symbols_used(root: Operation) -> set[str]:
    attributes = (a for op in root.walk() for a in (op.attributes | op.properties).values())
    flat = (each for a in attributes for each in (a.data if isinstance(a, ArrayAttr) else [a]))
    return {each.string_value() for each in flat if isinstance(each, SymbolRefAttr)}


def _drop_unused(unused: dict[str, FuncOp], module: ModuleOp) -> None:
    """Of these functions, those that no other op refers to any more."""
    pending = list(set(module.ops) - set(unused.values()))
    while pending:
        pending += [unused.pop(name) for name in _symbols_used(pending.pop()) & unused.keys()]
    for function in unused.values():
        Rewriter.erase_op(function)


def _adopted(value: SSAValue, **kind: Any) -> Any:
    """As a `Tensor`, if it can be one."""
    if (dtype := dtype_of(value.type)) is None:
        return value
    outline = outline_of(value)
    if value.type != builder().attribute(type := tensor_type(dtype, outline)):
        value = builder().value(_CAST, [value], type)
    return measured(value, dtype, outline, **kind)


def _as_declared(value: Any, like: SSAValue, outline: Sequence[Any] | None = None) -> SSAValue:
    """With the sign of `like`, and its static extents unless others are given."""
    if not isinstance(value, Tensor):
        return value
    build, emitted = builder(), value.emit()
    signless = tensor_type(value.dtype, outline_of(like) if outline is None else outline)
    if emitted.type != build.attribute(signless):
        emitted = build.value("tensor.cast", [emitted], signless)
    declared = TensorType(element_of(like), shape_of(emitted))
    return emitted if emitted.type == declared else build.value(_CAST, [emitted], str(declared))


class _Rebuilder:
    def __init__(self, functions: dict[str, FuncOp], dims: Mapping[str, int]):
        self.functions, self.dims = functions, dims
        self.values: dict[SSAValue, Any] = {}
        self.callers: list[FuncOp] = []
        self.extents: dict[str, Extent] = {}
        """JAX's symbolic dimensions."""
        self.names: dict[Any, str] = {}
        self.count = 0

    def body_of(self, function: FuncOp) -> Region:
        build, block = builder(), builder().scope.block
        build.location = function.location
        inputs = [block.insert_arg(a.type, a.index, a.location) for a in function.args]
        arguments = [_adopted(each, kind="input") for each in inputs]
        results = self.call(function, arguments)
        returned: Any = function.body.block.last_op
        build.location = returned.location
        outlines = [each.shape if self.dims else None for each in results]
        build.op("func.return", list(map(_as_declared, results, returned.operands, outlines)))
        for argument, value in zip(arguments, inputs, strict=True):
            if self.dims and isinstance(argument, Tensor):
                type = build.attribute(argument.type)
                refined_type = TensorType(element_of(value), type.get_shape())  # pyright: ignore
                Rewriter.replace_value_with_new_type(value, refined_type)
        self.annotate(function, "arg_attrs", arguments)
        self.annotate(function, "res_attrs", results)
        return Region(block)

    def annotate(self, function: FuncOp, key: str, values: list[Any]) -> None:
        dimensions = {refined(extent): name for name, extent in reversed(self.extents.items())}
        entries = []
        for value, entry in zip(values, _entries(function, key, len(values)), strict=True):
            if isinstance(value, Tensor):
                given = entry.get("jax.result_info")
                name = given.data if isinstance(given, StringAttr) else None
                name = self.names.get(value) if key == "arg_attrs" else name
                dims = ["" if isinstance(n, int) else dimensions.get(n, "") for n in value.shape]
                added = describe(value.dtype, name, dims)
                added.pop(DECLARED_DTYPE, None)  # The type itself keeps its sign.
                entry = {**added, **entry}
            entries.append(DictionaryAttr(dict(entry)))
        if any(entry.data for entry in entries):
            function.properties[key] = ArrayAttr(entries)

    def call(self, function: FuncOp, arguments: Sequence[Any]) -> list[Any]:
        entries = _entries(function, "arg_attrs", len(arguments))
        for parameter, argument, entry in zip(function.args, arguments, entries, strict=True):
            if isinstance(parameter.location, NameLoc):
                self.names.setdefault(argument, parameter.location.desc.data)
            if isinstance(name := entry.get("jax.global_constant"), StringAttr):
                self.name_extent(name.data, size_of(argument))
        self.callers.append(function)
        results = self.run(function.body, arguments)
        self.callers.pop()
        return results

    def name_extent(self, name: str, extent: Extent) -> None:
        if name not in self.extents and not name.startswith("_"):
            builder().subject, self.extents[name] = f"extent {name}", extent
            if name in self.dims:
                check_dims({name: self.dims[name]}, [name])
                unify(extent, int(self.dims[name]), "is {}, but was fixed at {}")

    def run(self, region: Region, arguments: Sequence[Any]) -> list[Any]:
        build = builder()
        outer = build.location, build.subject
        self.values.update(zip(region.block.args, arguments, strict=True))
        *body, terminator = region.block.ops
        self.count += len(body)
        if self.count > MAX_INLINED_OPS:
            raise Error(f"has more than {MAX_INLINED_OPS} ops once its calls are inlined")
        for op in body:
            build.location, build.subject = op.location, name_of(op)
            try:
                self.values.update(zip(op.results, self.lower(op), strict=True))
            except Error as error:
                first = error.diagnostics[0]
                if first.position:
                    raise
                raise Error(f"{name_of(op)} {first.message}", op) from None
        build.location, build.subject = outer
        return [self.values[operand] for operand in terminator.operands]

    def lower(self, op: Operation) -> Sequence[Any]:
        operands = [self.values[operand] for operand in op.operands]
        if (callee := self.callee_of(op)) and callee not in self.callers:
            return self.call(callee, operands)
        types = (*op.operand_types, *op.result_types)
        if (rule := RULES.get(name_of(op))) and all(dtype_of(type) is not None for type in types):
            statement = Statement(op, self.run, lambda name: self.functions[name].body)
            if (results := rule(statement, *operands)) is not None:
                results = [results] if isinstance(results, Tensor) else results
                for result, declared in zip(results, op.results, strict=True):
                    _hold_to(result, outline_of(declared))
                return results
        return self.carry_over(op)

    def callee_of(self, op: Operation) -> FuncOp | None:
        key = "callee" if isinstance(op, CallOp) else "decomposition"
        if not isinstance(op, CallOp) and name_of(op) != "stablehlo.composite":
            return None
        symbol: Any = op.get_attr_or_prop(key)
        return self.functions.get(symbol.string_value())

    def carry_over(self, op: Operation) -> list[Any]:
        used = {operand: None for inner in op.walk() for operand in inner.operands}
        outer = {
            each: _as_declared(self.values[each], each) for each in used if each in self.values
        }
        clone = op.clone(outer)
        builder().scope.block.add_op(clone)
        return [_adopted(result) for result in clone.results]


def _entries(function: FuncOp, key: str, count: int) -> list[Mapping[str, Attribute]]:
    entries: Any = function.properties.get(key)
    return [entry.data for entry in entries] if entries else [{}] * count


def _hold_to(result: Tensor, outline: Sequence[int | None]) -> None:
    for extent, declared in zip(result.shape, outline, strict=True):
        if declared is not None:
            unify(extent, declared, "gives size {}, but is declared with {}")
