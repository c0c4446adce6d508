"""The ONNX nodes that become abut ops directly, so that abut's verifiers judge them."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from xdsl.dialects import arith, tensor
from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.dialects.builtin import UNKNOWN_LOC, FloatAttr, TensorType, f64, i64
from xdsl.ir import Block, Operation, SSAValue

from ..dialect import like_ops
from ..dialect.builders import uneven_sizes
from ..dialect.contents import Contents
from ..dialect.diagnostics import Error, Position
from ..dialect.dtypes import FLOAT_TYPES, element_type
from ..dialect.emitter import Emitter
from ..dialect.ops import ConcatOp, SplitOp
from ..dialect.polynomial import Poly
from ..dialect.shapes import RuleError, concat_type, split_types
from ..dialect.values import Mixed, element_of, shape_of

_RANDOM: dict[str, type[like_ops.CreationOp]] = {
    "RandomNormal": like_ops.RandomNormalOp,
    "RandomNormalLike": like_ops.RandomNormalLikeOp,
    "RandomUniform": like_ops.RandomUniformOp,
    "RandomUniformLike": like_ops.RandomUniformLikeOp,
}
_OWNED = ("Concat", "Split", "ConstantOfShape", *_RANDOM)
_KEY_MIXER = 0x9E3779B97F4A7C15


@dataclass
class OwnedNode:
    kind: str
    index: int
    attributes: dict[str, Any]
    sizes: list[int] | None
    """A Split's sizes or a ConstantOfShape's shape, if they are constants."""

    @property
    def is_random(self) -> bool:
        return self.kind in _RANDOM

    def build(self, call: Operation, key: SSAValue | None, emit: Emitter) -> list[SSAValue]:
        operands, axis, result = (
            list(call.operands),
            self.attributes.get("axis", 0),
            call.results[0],
        )
        try:
            if self.kind == "Concat":
                return [emit.value(ConcatOp(operands, axis))]
            if self.kind == "Split":
                sizes: list[Mixed] | int = len(call.results)
                if len(operands) > 1:
                    sizes = self._integers(operands[1], len(call.results), emit)
                elif "num_outputs" in self.attributes:
                    sizes = uneven_sizes(operands[0], len(call.results), axis, emit)
                return list(emit.insert(SplitOp(operands[0], sizes, axis)).parts)
            if self.kind == "ConstantOfShape":
                value = self.attributes.get("value")
                array = np.zeros(1, np.float32) if value is None else numpy_helper.to_array(value)
                extents = self._integers(operands[0], len(shape_of(result)), emit)
                shape: list[Poly] = [emit.extents.integer(extent) for extent in extents]
                return [Contents(element_of(result), array.tobytes()).tensor(shape, emit)]
            assert key is not None
            return [self._random(operands, result, key, emit)]
        except RuleError as error:
            raise Error(f"ONNX {self.kind} {error}", call) from None

    def _integers(self, source: SSAValue, count: int, emit: Emitter) -> list[Mixed]:
        if self.sizes is not None:
            return list(self.sizes)
        message = f"ONNX {self.kind} got {{}} sizes, but needs {{}}"
        emit.require(emit.extents.extent(source, 0), "eq", Poly.of(count), message)
        elements = [
            emit.value(tensor.ExtractOp(source, [emit.index(i)], i64)) for i in range(count)
        ]
        return [emit.index(emit.extents.integer(element)) for element in elements]

    def _random(
        self, operands: list[SSAValue], result: SSAValue, key: SSAValue, emit: Emitter
    ) -> SSAValue:
        kind, seed = _RANDOM[self.kind], self.attributes.get("seed")
        own = (
            2**32 + self.index if seed is None else struct.unpack("<I", struct.pack("<f", seed))[0]
        )
        spread = emit.value(arith.MuliOp(key, emit.constant(_KEY_MIXER, i64)))
        key = emit.value(arith.XOrIOp(spread, emit.constant(own, i64)))
        parameters = {
            n: FloatAttr(v, f64)
            for n, v in self.attributes.items()
            if n in ("mean", "scale", "low", "high")
        }
        shape = operands[0] if kind.SHAPE_FORM else list(self.attributes.get("shape", ()))
        return emit.value(kind(shape, element_of(result), key, parameters))


def owned_nodes(model: Any, file: str) -> dict[int, OwnedNode]:
    graph = model.graph
    infos = {
        info.name: info.type.tensor_type
        for info in (*graph.input, *graph.value_info, *graph.output)
    }
    constants = {each.name: each for each in graph.initializer}
    constants |= {
        n.output[0]: a.t
        for n in graph.node
        if n.op_type == "Constant"
        for a in n.attribute
        if a.name == "value"
    }
    outputs, owned = {info.name for info in graph.output}, {}

    def type_of(name: str) -> TensorType | None:
        if name in constants:
            return TensorType(element_type(constants[name].data_type), list(constants[name].dims))
        if name not in infos or not infos[name].HasField("shape"):
            return None
        shape = [d.dim_value if d.HasField("dim_value") else DYNAMIC for d in infos[name].shape.dim]
        return TensorType(element_type(infos[name].elem_type), shape)

    for i, node in enumerate(graph.node):
        position = Position(file, i + 1, 1)
        if node.domain in ("", "ai.onnx") and node.op_type in _OWNED:
            attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
            last = constants.get(node.input[-1]) if node.input else None
            takes_sizes = node.op_type == "ConstantOfShape" or (
                node.op_type == "Split" and len(node.input) > 1
            )
            sizes = (
                numpy_helper.to_array(last).tolist() if last is not None and takes_sizes else None
            )
            owned[i] = OwnedNode(node.op_type, i, attributes, sizes)
            try:
                _verify(owned[i], [type_of(name) for name in node.input], len(node.output))
                result = type_of(node.output[0])
            except (RuleError, Error) as error:
                reason = error.diagnostics[0].message if isinstance(error, Error) else error
                raise Error(f"ONNX {node.op_type} {reason}", position) from None
            # Arithmetic on shapes is left to the pipelines, which fold it into static extents.
            is_shape = (
                result is not None and result.element_type == i64 and result.get_num_dims() <= 1
            )
            if is_shape and node.op_type != "Split" and node.output[0] not in outputs:
                del owned[i]
        elif not onnx.defs.has(
            node.op_type, node.domain.removeprefix("ai.onnx").lstrip(".")
        ) and not any(f.name == node.op_type for f in model.functions):
            raise Error(
                f"unsupported ONNX node {node.op_type} {node.name!r} of domain {node.domain!r}",
                position,
            )
    return owned


def _verify(node: OwnedNode, types: list[TensorType | None], outputs: int) -> None:
    """Before the import, since a wrong node leaves all later ones without types."""
    axis, known = node.attributes.get("axis", 0), [type for type in types if type]
    if node.kind == "Concat" and len(known) == len(types):
        concat_type(known, axis)
    elif node.kind == "Split" and types[0] and "num_outputs" in node.attributes:
        uneven_sizes(Block(arg_types=[types[0]]).args[0], outputs, axis, Emitter(None, UNKNOWN_LOC))
    elif node.kind == "Split" and types[0] and (node.sizes is not None or len(types) == 1):
        split_types(types[0], axis, node.sizes, outputs)
    elif node.kind == "ConstantOfShape":
        like_ops.EmptyOp(node.sizes or ())
    elif node.is_random:
        code = node.attributes.get("dtype")
        element = (
            element_type(code) if code is not None else known[0].element_type if known else f64
        )
        if element not in FLOAT_TYPES:
            raise RuleError(f"has element type {element}, but supports only floats", "L4")
