"""Rebuilds a module in the other IR library, object by object."""

from __future__ import annotations

from functools import cache, lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from xdsl.dialects import arith, builtin, func, scf, tensor
from xdsl.dialects.linalg import ops as linalg
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.irdl import IRDLOperation
from xdsl.utils.exceptions import DiagnosticException

from ..core.diagnostics import Error
from ..dialect import Abut
from ..dialect.analysis.values import INDEXING_MAPS, UNREGISTERED_NAME, name_of, named_op, walk
from ..dialect.attribute_names import DESTINATIONS, OVERWRITES
from ..dialect.destinations import Destination
from .attributes import Converter
from .mlir import indexing_maps, ir
from .registration import registered_name, with_plain_names
from .scanning import outermost, properties_at

_INSPECTED: dict[str, type[Operation]] = {
    op.name: op
    for op in (
        *Abut.operations,
        *tensor.Tensor.operations,
        *func.Func.operations,
        builtin.ModuleOp,
        arith.ConstantOp,
        linalg.GenericOp,
        scf.ForOp,
    )
}
HIDDEN_PROPERTIES = "abut.properties"
"""The text of properties that the bindings do not show as attributes."""
_INTERNAL = frozenset([UNREGISTERED_NAME, INDEXING_MAPS, HIDDEN_PROPERTIES])
_OWN = frozenset(op.name for op in Abut.operations)
_WITHOUT_IMPLIED_MAPS = ("linalg.generic", "linalg.index", "linalg.yield")


def to_xdsl(module: ir.Module, converter: Converter) -> builtin.ModuleOp:
    op = _Inward(converter).operation(module.operation)
    assert isinstance(op, builtin.ModuleOp)
    return op


def to_upstream(module: builtin.ModuleOp, converter: Converter) -> ir.Module:
    outward = _Outward(converter)
    result = ir.Module.create(converter.location(module.location))
    for name, attribute in outward.attributes(module).items():
        result.operation.attributes[name] = attribute
    outward.fill(module.body.block, result.body)
    outward.resolve_forward_uses()
    return result


class _Kind(NamedTuple):
    """How all the ops of one name cross to xDSL."""

    type: type[Operation]
    properties: frozenset[str]
    attributes: dict[str, Attribute]
    implies_maps: bool
    hides_properties: bool


@lru_cache(maxsize=1024)
def _destination_trait(kind: type[Operation]) -> Destination | None:
    return kind.get_trait(Destination)


class _Inward:
    def __init__(self, converter: Converter):
        self.converter = converter
        self.values: dict[Any, SSAValue] = {}
        self.blocks: dict[Any, Block] = {}
        self.kinds: dict[str, _Kind] = {}

    def kind_of(self, upstream_name: str) -> _Kind:
        name, host = with_plain_names(upstream_name), self.converter.host
        kind = _INSPECTED.get(name) or (host and host.get_optional_op(name)) or named_op(name)
        is_defined = issubclass(kind, IRDLOperation)
        return _Kind(
            kind,
            frozenset(kind.get_irdl_definition().properties if is_defined else ()),
            {} if is_defined else {UNREGISTERED_NAME: builtin.StringAttr(name)},
            name.startswith("linalg.") and name not in _WITHOUT_IMPLIED_MAPS,
            name not in _INSPECTED and _hides_properties(name),
        )

    def operation(self, source: ir.Operation) -> Operation:
        if (kind := self.kinds.get(name := source.name)) is None:
            kind = self.kinds[name] = self.kind_of(name)
        convert, properties, attributes = self.converter.inward, {}, dict(kind.attributes)
        for key, value in source.attributes.items():
            (properties if key in kind.properties else attributes)[key] = convert(value)
        if kind.implies_maps:
            attributes.pop(INDEXING_MAPS, None)
            if not self.converter.host and (maps := indexing_maps(source)):
                attributes[INDEXING_MAPS] = convert(maps)
        if kind.hides_properties and (hidden := _hidden_properties(source)):
            attributes[HIDDEN_PROPERTIES] = builtin.StringAttr(hidden)
        results, op = list(source.results), kind.type.__new__(kind.type)
        Operation.__init__(
            op,
            operands=[self.value(operand) for operand in source.operands],
            result_types=[convert(result.type) for result in results],
            properties=properties,
            attributes=attributes,
            location=self.converter.inward_location(source.location),
            successors=[self.blocks[block] for block in source.successors],
            regions=[self.region(region) for region in source.regions],
        )
        for result, converted in zip(results, op.results, strict=True):
            self.define(result, converted)
        return op

    def region(self, source: ir.Region) -> Region:
        sources, targets = list(source.blocks), []
        for block in sources:
            arguments = list(block.arguments)
            target = Block(arg_types=[self.converter.inward(each.type) for each in arguments])
            for argument, converted in zip(arguments, target.args, strict=True):
                converted.location = self.converter.inward_location(argument.location)
                self.define(argument, converted)
            self.blocks[block] = target
            targets.append(target)
        for block, target in zip(sources, targets, strict=True):
            target.add_ops([self.operation(op.operation) for op in block.operations])
        return Region(targets)

    def value(self, source: ir.Value) -> SSAValue:
        if (known := self.values.get(source)) is None:
            # A use that is written before its definition, in a later block or a graph region.
            known = self.values[source] = Block(
                arg_types=[self.converter.inward(source.type)]
            ).args[0]
        return known

    def define(self, source: ir.Value, value: SSAValue) -> None:
        if (placeholder := self.values.setdefault(source, value)) is not value:
            placeholder.replace_all_uses_with(value)
            self.values[source] = value


def demote_rejected_ops(module: builtin.ModuleOp) -> None:
    """Makes ops unregistered that upstream accepts but xDSL's class for them does not."""
    for op in walk(module)[1:]:
        if _destination_trait(type(op)):  # The trait says it all again.
            op.attributes.pop(DESTINATIONS, None)
            op.attributes.pop(OVERWRITES, None)
        try:
            op.verify(verify_nested_ops=False)
        except (DiagnosticException, ValueError, NotImplementedError):
            generic = named_op(name_of(op)).create(
                operands=op.operands,
                result_types=op.result_types,
                properties=op.properties,
                attributes=op.attributes,
                location=op.location,
                successors=op.successors,
                regions=[op.detach_region(region) for region in op.regions],
            )
            assert op.parent is not None
            op.parent.insert_op_before(generic, op)
            for old, new in zip(op.results, generic.results, strict=True):
                old.replace_all_uses_with(new)
            op.parent.erase_op(op)


def _hides_properties(name: str) -> bool:
    return name.startswith("llvm.") or not ir.Context.current.is_registered_operation(name)


def _hidden_properties(op: ir.Operation) -> str | None:
    text = op.get_asm(print_generic_op_form=True, use_local_scope=True, skip_regions=True)
    braces = properties_at(text, text.index('"'))
    if braces and op.context.is_registered_operation(op.name):
        ends = list(outermost(text, braces.start + 1, ","))
        keys = (
            text[a + 1 : b].partition("=")[0].strip() for a, b in pairwise([braces.start, *ends])
        )
        if all(key in op.attributes for key in keys):
            return None
    return braces and text[braces]


class _Outward:
    def __init__(self, converter: Converter):
        self.converter = converter
        self.values: dict[SSAValue, ir.Value] = {}
        self.blocks: dict[Block, ir.Block] = {}
        self.placeholders: dict[SSAValue, ir.Operation] = {}
        self.hides_properties = cache(_hides_properties)

    def attributes(self, op: Operation) -> dict[str, ir.Attribute]:
        named, convert = op.attributes | op.properties, self.converter.attribute
        if op.results and (destination := _destination_trait(type(op))):
            named |= destination.attributes(op)
        return {key: convert(value) for key, value in named.items() if key not in _INTERNAL}

    def fill(self, source: Block, target: ir.Block) -> None:
        place = ir.InsertionPoint(target)
        for op in source.ops:
            created = self.operation(op, place)
            if op.results:
                self.values.update(zip(op.results, created.results, strict=True))
            for i, region in enumerate(op.regions):
                self.region(region, created.regions[i])

    def operation(self, op: Operation, place: ir.InsertionPoint) -> ir.Operation:
        name = registered_name(op) if op.name in _OWN else name_of(op)
        operands = [
            self.values.get(operand) or self.placeholder(operand) for operand in op.operands
        ]
        results = [self.converter.type(result.type) for result in op.results]
        attributes, location = self.attributes(op), self.converter.location(op.location)
        successors = [self.blocks[block] for block in op.successors]
        hidden = self.hidden_properties(op, name) if self.hides_properties(name) else None
        if hidden is None:
            regions = len(op.regions)
            return ir.Operation.create(
                name, results, operands, attributes, successors, regions, location, place
            )
        created = _create_with_properties(op, hidden, operands, successors, results, place)
        for key, attribute in attributes.items():
            if key not in op.properties:
                created.attributes[key] = attribute
        created.location = location
        return created

    def hidden_properties(self, op: Operation, name: str) -> str | None:
        if ir.Context.current.is_registered_operation(name):
            if op.regions:
                return None
        elif op.properties:
            return str(self.converter.attribute(builtin.DictionaryAttr(op.properties)))
        hidden = op.attributes.get(HIDDEN_PROPERTIES)
        return hidden.data if isinstance(hidden, builtin.StringAttr) else None

    def region(self, source: Region, target: ir.Region) -> None:
        for block in source.blocks:
            types = [self.converter.type(argument.type) for argument in block.args]
            locations = [self.converter.location(argument.location) for argument in block.args]
            self.blocks[block] = made = target.blocks.append(*types, arg_locs=locations)
            self.values.update(zip(block.args, made.arguments, strict=True))
        for block in source.blocks:
            self.fill(block, self.blocks[block])

    def placeholder(self, value: SSAValue) -> ir.Value:
        if value not in self.placeholders:
            results = [self.converter.type(value.type)]
            self.placeholders[value] = ir.Operation.create("abut.forward", results, ip=False)
        return self.placeholders[value].result

    def resolve_forward_uses(self) -> None:
        for value, placeholder in self.placeholders.items():
            if value in self.values:
                placeholder.result.replace_all_uses_with(self.values[value])
                continue
            for use in list(placeholder.result.uses):
                use.owner.operation.erase()
            raise Error("an op uses a value that is defined outside the module", value)


def _create_with_properties(
    op: Operation,
    properties: str,
    operands: list[ir.Value],
    successors: list[ir.Block],
    results: list[ir.Type],
    place: ir.InsertionPoint,
) -> ir.Operation:
    """Only the parser can set such properties, so the op is parsed on its own and then moved."""
    names = [f"%a{i}" for i in range(len(operands))]
    arguments = ", ".join(f"{n}: {v.type}" for n, v in zip(names, operands, strict=True))
    signature = ir.FunctionType.get([operand.type for operand in operands], results)
    bodies = f"({', '.join(['{}'] * len(op.regions))})" if op.regions else ""
    targets = f"[{', '.join(['^next'] * len(op.successors))}]" if op.successors else ""
    statement = f'"{name_of(op)}"({", ".join(names)}){targets} <{properties}> {bodies}'
    end = f'{"^next:" if op.successors else ""} "abut.end"() : () -> ()'
    holder = ir.Operation.parse(
        f'"abut.holder"() ({{ ^entry({arguments}): {statement} : {signature} {end} }}) : () -> ()'
    )
    created = holder.regions[0].blocks[0].operations[0].operation.clone(place)
    # The clone must let go of the holder's values and blocks while they exist.
    for i, operand in enumerate(operands):
        created.operands[i] = operand
    for i, block in enumerate(successors):
        created.successors[i] = block
    return created
