"""What the `onnx` package knows about an op: its attributes, and its body in terms of others."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import onnx
from onnx import AttributeProto, checker, helper

from ...core.diagnostics import Error, Position
from ..arrays.tensors import Tensor
from .files import failing_as, opsets_of, plain_domain
from .table import RULES

_LATEST_OPSET = onnx.defs.onnx_opset_version()

Functions = Mapping[tuple[str, str, str], Any]
"""A model's own functions, by domain, name and overload."""


def function_key(domain: str, name: str, overload: str) -> tuple[str, str, str]:
    return plain_domain(domain), name, overload


def label_of(node: Any) -> str:
    """A node without a name goes by its first output."""
    return f"{node.op_type} {node.name or next(iter(node.output), '')!r}"


@cache
def schema_of(domain: str, op_type: str, opset: int) -> Any:
    try:
        return onnx.defs.get_schema(op_type, opset, domain)
    except (onnx.defs.SchemaError, TypeError, UnicodeDecodeError):  # Its name may not be text.
        return None


def plain_value(attribute: Any) -> Any:
    value = helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.STRINGS:
        return [text.decode(errors="replace") for text in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


@cache
def default_attributes(domain: str, op_type: str, opset: int) -> dict[str, Any]:
    """The defaults of an op. ONNX Runtime's tools write some into opsets that lack them."""
    schema = schema_of(domain, op_type, opset) or schema_of(domain, op_type, _LATEST_OPSET)
    defaults = [each.default_value for each in schema.attributes.values()] if schema else []
    return {default.name: default for default in defaults if default.name}


def check_node(node: Any, domain: str, opset: int) -> None:
    """Checks a node against its schema, unless it holds tensors or graphs, which are costly."""
    heavy = (AttributeProto.TENSOR, AttributeProto.SPARSE_TENSOR, AttributeProto.GRAPH)
    schema = schema_of(domain, node.op_type, opset)
    if not schema or schema.deprecated or any(a.type in heavy for a in node.attribute):
        return
    if node.domain != domain:
        node = onnx.NodeProto.FromString(node.SerializeToString())
        node.domain = domain
    with failing_as("is invalid"):
        checker.C.check_node(node.SerializeToString(), *_checker_contexts(domain, opset))


@cache
def _checker_contexts(domain: str, opset: int) -> tuple[Any, Any]:
    context = checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {domain: opset}
    return context, checker.C.LexicalScopeContext()


def is_supported(domain: str, op_type: str, opset: int) -> bool:
    if (domain, op_type) in RULES:
        return True
    schema = schema_of(domain, op_type, opset)
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)


def function_body(node: Any, domain: str, opset: int, inputs: Sequence[Any]) -> Any:
    schema = schema_of(domain, node.op_type, opset)
    versions = schema.function_opset_versions or schema.context_dependent_function_opset_versions
    version = max((each for each in versions if each <= opset), default=min(versions))
    with failing_as("cannot be expanded"):
        if schema.has_function:
            body = schema.get_function_with_opset_version(version)
        else:
            types = [_type_proto(value).SerializeToString() for value in inputs]
            expand = schema.get_context_dependent_function_with_opset_version
            body = expand(version, node.SerializeToString(), types)
        function = onnx.FunctionProto.FromString(body)
        if not function.node:
            raise ValueError("its attributes or the types of its inputs are invalid")
    return function


def _type_proto(value: Any) -> Any:
    if value is None:
        return onnx.TypeProto()
    code = helper.np_dtype_to_tensor_dtype(value.dtype)
    if not isinstance(value, Tensor):
        return helper.make_sequence_type_proto(helper.make_tensor_type_proto(code, None))
    shape = [extent if isinstance(extent, int) else None for extent in value.shape]
    return helper.make_tensor_type_proto(code, shape)


def refuse_unsupported(model: Any, numbers: Sequence[int], functions: Functions, file: str) -> None:
    """One error lists all the ops that have no rule and no body."""
    counts, firsts = Counter[tuple[str, str]](), dict[tuple[str, str], tuple[Any, int]]()
    called: set[tuple[str, str, str]] = set()

    def unsupported(node: Any, opsets: Mapping[str, int]) -> Iterator[Any]:
        key = domain, op_type, _ = function_key(node.domain, node.op_type, node.overload)
        if key in functions:
            if key not in called:
                called.add(key)
                for inner in functions[key].node:
                    yield from unsupported(inner, {**opsets, **opsets_of(functions[key])})
        elif not is_supported(domain, op_type, opsets.get(domain, 1)):
            yield node
        for graph in (each.g for each in node.attribute if each.type == AttributeProto.GRAPH):
            for inner in graph.node:
                yield from unsupported(inner, opsets)

    opsets = opsets_of(model)
    for number, outer in zip(numbers, model.graph.node, strict=True):
        for node in unsupported(outer, opsets):
            counts[kind := (node.domain, node.op_type)] += 1
            firsts.setdefault(kind, (node, number))
    if counts:
        listed = [_listed(node, counts[kind]) for kind, (node, _) in firsts.items()]
        message = f"unsupported ONNX node{'s' * (len(listed) > 1)} {', '.join(listed)}"
        first = min(number for _, number in firsts.values())
        raise Error(message, Position(file, first, 1))


def _listed(node: Any, count: int) -> str:
    domain = f" of domain {node.domain!r}" if node.domain else ""
    return f"{label_of(node)}{domain} ({count} in all)"
