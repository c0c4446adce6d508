"""Runs the nodes of a graph, a subgraph or a function through their rules."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Hashable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any

import numpy as np
import onnx
from onnx import SparseTensorProto, TensorProto
from xdsl.ir import SSAValue

from ...bridge.mlir import ir
from ...core.diagnostics import Error, Position
from ...core.limits import MAX_INLINED_OPS
from ...dialect.shapes import RuleError
from ..arrays.builder import builder
from ..arrays.dtypes import INT64
from ..arrays.scalars import Computed
from ..arrays.sizes import Extent, as_scalar
from ..arrays.tensors import Tensor
from .files import ModelFile, opsets_of
from .halves import handed_on, run_widened
from .schemas import (
    Functions,
    check_node,
    default_attributes,
    function_body,
    function_key,
    label_of,
    plain_value,
)
from .squeezes import Squeezes
from .structure import in_running_order
from .table import RULES, Rule, one_of

_KEY_MIXER = 0x9E3779B97F4A7C15
_STORED = (TensorProto, SparseTensorProto)
_MAX_COMPARED_ELEMENTS = 256
_NARROW_MOVES = ("Flatten", "Pad", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
"""The ops that take and give types of fewer than 8 bits."""


@dataclass
class Walk:
    """What all frames of one import share."""

    file: str
    functions: Functions
    stored: ModelFile
    squeezes: Squeezes
    position: int = 0
    """The index of the main graph's node that is being imported."""
    number: int = 0
    """The place of that node in the file, which differs if the opset was converted."""
    inner_count: int = 0
    """How many nodes that node has run so far, with those in its subgraphs and functions."""
    exceeds_rank: bool = False
    """Whether one of those nodes gave a tensor of a higher rank than the model declares."""
    total_count: int = 0
    key: SSAValue | None = None
    """The argument that random nodes draw from."""


@dataclass
class GraphFrame:
    walk: Walk
    opsets: Mapping[str, int]
    values: ChainMap[str, Any] = field(default_factory=ChainMap[str, Any])
    bindings: Mapping[str, Any] = field(default_factory=dict)
    """The attributes of the function that this is part of."""
    ranks: Mapping[str, int] = field(default_factory=dict)
    """The ranks that the graph declares for its values."""
    leaving: Set[str] = frozenset()
    """The values that the graph may hand on as they are."""
    trips: tuple[Extent, ...] = ()
    """The counters of the loops around it."""
    caller: Position | None = None
    """Where errors are reported in one of ONNX's function bodies, whose nodes users never see."""

    def of_graph(self, graph: Any, nodes: Sequence[Any]) -> GraphFrame:
        """The frame of a graph inside this one. `nodes` are its nodes in running order."""
        stored = {each.name: each for each in graph.initializer}
        stored |= {each.values.name: each for each in graph.sparse_initializer}
        types = [(each.name, each.type.tensor_type) for each in (*graph.output, *graph.value_info)]
        ranks = {name: len(type.shape.dim) for name, type in types if type.HasField("shape")}
        leaving = handed_on(nodes, (each.name for each in graph.output))
        return replace(self, values=self.values.new_child(stored), ranks=ranks, leaving=leaving)

    def restarted(self) -> GraphFrame:
        return replace(self, walk=replace(self.walk), values=self.values.new_child())

    def value(self, name: str) -> Any:
        if name not in self.values:
            raise Error(f"uses {name!r}, which no input, initializer or earlier node defines")
        value = self.values[name]
        return self.walk.stored.tensor(value) if isinstance(value, _STORED) else value

    def run(self, proto: Any) -> None:
        walk = self.walk
        walk.inner_count, walk.total_count = walk.inner_count + 1, walk.total_count + 1
        node = _GraphNode(self, proto)
        with node.blamed():
            if walk.total_count > MAX_INLINED_OPS:
                raise Error(f"makes the model exceed the limit of {MAX_INLINED_OPS} nodes")
            results = node.results([self.value(name) if name else None for name in proto.input])
            if any(name for name in node.outputs[len(results) :]):
                raise Error(f"has {len(node.outputs)} outputs, but supports {len(results)}")
        for name, result in zip(node.outputs, results, strict=False):
            if name:
                self.values[name] = result
            if isinstance(result, Tensor) and result.rank > self.ranks.get(name, result.rank):
                walk.exceeds_rank = True


class _GraphNode:
    """A node that is being imported. Rules see it as a `table.Node`."""

    def __init__(self, frame: GraphFrame, proto: Any):
        self.frame, self.outputs = frame, list(proto.output)
        self.key = function_key(proto.domain, proto.op_type, proto.overload)
        self.domain, self.op_type, _ = self.key
        self.opset = frame.opsets.get(self.domain, 1)
        self.proto = _with_bindings(proto, frame.bindings)
        label = label_of(proto)
        walk = frame.walk
        self.position = frame.caller or Position(walk.file, walk.number, walk.inner_count, label)
        self.ordinal = walk.inner_count - 1

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Locates the ops, checks and errors that arise."""
        if self.frame.caller:
            yield
            return
        build, at = builder(), self.position
        saved = build.location, build.subject
        place = ir.Location.name(at.node, ir.Location.file(at.file, at.line, at.column))
        build.location = build.unit.converter.inward_location(place)
        build.subject = f"ONNX {self.op_type}"
        try:
            yield
        except RuleError as error:
            raise Error(f"ONNX {at.node} {error}", at) from None
        except Error as error:
            if (first := error.diagnostics[0]).position is None:
                message = f"ONNX {at.node} {first.message}"
                error.diagnostics = [replace(first, message=message, position=at)]
            raise
        except (TypeError, ValueError, LookupError, ArithmeticError, AttributeError) as error:
            # No schema describes all that a rule needs of its inputs and attributes.
            raise Error(f"ONNX {at.node} is malformed: {error}", at) from error
        finally:
            build.location, build.subject = saved

    def results(self, inputs: list[Any]) -> list[Any]:
        if function := self.frame.walk.functions.get(self.key):
            defaults = {each.name: each for each in function.attribute_proto}
            return self._call(function, inputs, defaults, self.frame.caller)
        if key := self._identity(inputs):
            return builder().remembered(key, lambda: self._evaluate(inputs))
        return self._evaluate(inputs)

    def _identity(self, inputs: list[Any]) -> Hashable:
        """A key that is equal for nodes that compute the same, of which exporters write many."""
        rule, attributes = RULES.get(self.key[:2]), self.proto.attribute
        if not rule or rule.takes_sequences or "seed" in rule.parameters:
            return None
        if self.op_type == "Squeeze" and len(inputs) == 1 and not attributes:
            return None  # Its rank depends on the nodes after it.
        if any(math.prod(each.t.dims) > _MAX_COMPARED_ELEMENTS for each in attributes):
            return None
        written = [each.SerializeToString() for each in attributes]
        return (self.key, self.opset, *map(bool, self.outputs), None, *written, *inputs)

    def _evaluate(self, inputs: list[Any]) -> list[Any]:
        if not self.frame.caller:
            check_node(self.proto, self.domain, self.opset)
        if not (rule := RULES.get(self.key[:2])):
            return self.expand(inputs)
        if not rule.takes_sequences and not all(isinstance(x, Tensor | None) for x in inputs):
            raise Error("takes tensors, but got a sequence")
        while inputs and inputs[-1] is None and not rule.takes_sequences:
            inputs = inputs[:-1]

        def run(*operands: Any) -> list[Any]:
            results = rule.function(*operands, **self._keywords(rule))
            return results if isinstance(results, list) else [results]

        if rule.takes_sequences:
            return run(*inputs)
        is_handed_on = not self.frame.leaving.isdisjoint(self.outputs)
        results = run_widened(self.op_type, inputs, is_handed_on, run)
        if self.op_type in _NARROW_MOVES and inputs[0].narrow:
            return [results[0].as_narrow(inputs[0].narrow)]
        return results

    def _keywords(self, rule: Rule) -> dict[str, Any]:
        given = {each.name: each for each in self.proto.attribute}
        for name in sorted(given.keys() & rule.fixed.keys()):
            one_of(name, plain_value(given.pop(name)), rule.fixed[name])
        takes_any = any(each.kind is each.VAR_KEYWORD for each in rule.parameters.values())
        if not takes_any and (unread := sorted(given.keys() - rule.parameters.keys())):
            raise Error(f"has the attribute {unread[0]!r}, which is not supported")
        defaults = default_attributes(self.domain, self.op_type, self.opset)
        wanted = {k: v for k, v in defaults.items() if takes_any or k in rule.parameters}
        keywords = {name: plain_value(each) for name, each in (wanted | given).items()}
        for name, value in keywords.items():
            if isinstance(value, _STORED):
                keywords[name] = self.frame.walk.stored.tensor(value)
        return keywords | ({"node": self} if "node" in rule.parameters else {})

    def _call(
        self, function: Any, inputs: Sequence[Any], defaults: dict[str, Any], caller: Any
    ) -> list[Any]:
        if len(inputs) > len(function.input):
            raise Error(f"has {len(inputs)} inputs, but takes {len(function.input)}")
        given = dict(zip_longest(function.input, inputs))
        opsets = {**self.frame.opsets, **opsets_of(function)}
        bindings = defaults | {each.name: each for each in self.proto.attribute}
        nodes, walk, trips = in_running_order(function.node), self.frame.walk, self.frame.trips
        leaving = handed_on(nodes, function.output)
        frame = GraphFrame(walk, opsets, ChainMap(given), bindings, {}, leaving, trips, caller)
        for proto in nodes:
            frame.run(proto)
        outputs = enumerate(function.output)
        return [frame.value(name) if self.wants(i) else None for i, name in outputs]

    def expand(self, inputs: Sequence[Any]) -> list[Any]:
        function = function_body(self.proto, self.domain, self.opset, inputs)
        defaults = default_attributes(self.domain, self.op_type, self.opset)
        return self._call(function, inputs, defaults, self.position)

    def wants(self, output: int) -> bool:
        return any(self.outputs[output : output + 1])

    def declared_rank(self, output: int) -> int | None:
        return self.frame.ranks.get(self.outputs[output])

    def extents_to_drop(self, most: int) -> int:
        squeezes, position = self.frame.walk.squeezes, self.frame.walk.position
        squeezes.droppable[position] = max(most, squeezes.droppable.get(position, 0))
        return min(squeezes.dropped.get(position, 0), most)

    def run(self, graph: Any, inputs: Sequence[Any], trip: Extent | None = None) -> list[Any]:
        frame = self.frame.of_graph(graph, nodes := in_running_order(graph.node))
        frame.trips += () if trip is None else (trip,)
        stored = frame.values.maps[0]
        names = [each.name for each in graph.input]
        if any(name not in stored for name in names[len(inputs) :]) or len(names) < len(inputs):
            raise Error(f"gives {len(inputs)} inputs to a graph that takes {len(names)}")
        frame.values.update(zip(names, inputs, strict=False))
        for proto in nodes:
            frame.run(proto)
        return [frame.value(each.name) for each in graph.output]

    def random_key(self, seed: float | None) -> SSAValue:
        walk, build = self.frame.walk, builder()
        walk.key = walk.key or build.argument("i64", build.scopes[0])
        # A seed is the bits of a float, so it never meets a position.
        own = 2**32 + walk.number + (self.ordinal << 33)
        own = own if seed is None else int(np.float32(seed).view(np.uint32))
        key = Computed(walk.key, INT64) * _KEY_MIXER ^ own
        for trip in self.frame.trips:
            key = key * _KEY_MIXER + as_scalar(trip)
        return key.emit()


def _with_bindings(proto: Any, bindings: Mapping[str, Any]) -> Any:
    """The node, with values for the attributes that refer to those of the function around it."""
    if not any(each.ref_attr_name for each in proto.attribute):
        return proto
    bound = onnx.NodeProto.FromString(proto.SerializeToString())
    del bound.attribute[:]
    for each in proto.attribute:
        if source := bindings.get(each.ref_attr_name) if each.ref_attr_name else each:
            bound.attribute.append(source)
            bound.attribute[-1].name = each.name
    return bound
