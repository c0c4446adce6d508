"""Connects a function's arguments and results to the frame."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...bridge.mlir import create, ir, ops_in, position_of
from ...core.diagnostics import Error, Position
from ...core.dtypes import numpy_dtype
from ...core.polynomial import ONE, Poly
from ...core.signature import (
    Dimension,
    Parameter,
    PartPlace,
    Record,
    Signature,
    Spacing,
    State,
    Word,
    extent_name,
)
from ...dialect.attribute_names import (
    DECLARED_DIMS,
    DECLARED_DTYPE,
    DECLARED_NAME,
    DEFAULTS,
    INITIAL,
    KEY_ARGUMENT,
    PART,
    STATE,
    UNLISTED,
    WINDOW,
)
from ..kernels.emit.code import POINTER
from ..kernels.emit.frame import read_word
from ..kernels.ir.buffers import Role
from ..kernels.ir.variables import NonNegative
from ..memory.store import Globals
from ..nests.views import Premises, Root, strides_in_order
from .host_code import HostCode, Splicer


@dataclass
class LoweredPort:
    """An argument or a result of the function on tensors. A window is three values now."""

    values: list[ir.Value]
    attributes: ir.DictAttr
    number: int

    @property
    def state(self) -> int | None:
        return self.attributes[STATE].value if STATE in self.attributes else None


def _ports(values: Sequence[ir.Value], attributes: ir.ArrayAttr | None) -> list[LoweredPort]:
    ports, i = [], 0
    while i < len(values):
        own = attributes[i] if attributes else ir.DictAttr.get({})
        count = 3 if WINDOW in own else 1
        ports.append(LoweredPort(list(values[i : i + count]), own, len(ports)))
        i += count
    return ports


def _parameter(what: str, port: LoweredPort, position: Position | None) -> Parameter:
    """Without its words."""
    type, extra = port.values[0].type, port.attributes
    is_array = isinstance(type, ir.MemRefType)
    is_array = is_array and (isinstance(type.layout, ir.AffineMapAttr) or WINDOW in extra)
    element, sizes = (type.element_type, type.shape) if is_array else (type, ())
    declared = extra[DECLARED_DTYPE].value if DECLARED_DTYPE in extra else element
    if (dtype := numpy_dtype(declared)) is None:
        raise Error(f"{what} {port.number} has type {declared}, which numpy cannot hold", position)
    shape = [None if type.is_dynamic_dim(d) else n for d, n in enumerate(sizes)]
    if WINDOW in extra and "length" in (window := extra[WINDOW]):
        shape[window["axis"].value] = window["length"].value
    return Parameter(
        tuple(shape),
        str(declared),
        is_scalar=not is_array,
        is_signless=dtype.kind == "i" and declared == element,
        is_key=KEY_ARGUMENT in extra,
        name=extra[DECLARED_NAME].value if DECLARED_NAME in extra else None,
        dims=tuple(each.value for each in extra[DECLARED_DIMS]) if DECLARED_DIMS in extra else (),
        position=position,
    )


def _dynamic(parameter: Parameter) -> list[int]:
    return [d for d, size in enumerate(parameter.shape) if size is None]


class Boundary:
    """Gives the function the frame as its only parameter.

    The caller's arrays are placeholders, until it is known which of them more than kernels use.
    """

    def __init__(self, function: ir.Operation, globals: Globals):
        self.function, self.block = function, function.regions[0].blocks[0]
        self.start = ops_in(self.block)[0]
        self.pointers: dict[ir.Value, int] = {}
        """The word of the frame that holds the address of each placeholder."""
        self.inputs: set[ir.Value] = set()
        """The values that are known as soon as the function is called."""
        old = list(self.block.arguments)
        ports = _ports(old, function.attributes.get("arg_attrs"))
        self._result_attributes = function.attributes.get("res_attrs")
        plain = [port for port in ports if port.state is None]
        self.states = [port for port in ports if port.state is not None]
        self.records: list[State] = []
        """The state, or the part of one, that each of those ports is."""
        self.signature = signature = self._signature(plain)
        frame = self.block.add_argument(ir.Type.parse(POINTER), function.location)
        self.premises = Premises(Splicer(frame), globals)
        words = [word for each in signature.arguments for word in each.extents.values()]
        words += [word for state in self.records for word in _size_words(state)]
        sizes = dict(zip(words, self.read_sizes(words), strict=True))
        self.argument_extents = set(map(extent_name, words))
        self.arguments = [self._argument(i, port.values[0]) for i, port in enumerate(plain)]
        self.storages = [
            self._storage(state, port, sizes)
            for state, port in zip(self.records, self.states, strict=True)
        ]
        for _ in old:
            self.block.erase_argument(0)
        function.attributes["function_type"] = ir.Attribute.parse(f"({POINTER}) -> ()")
        for name in ("arg_attrs", "res_attrs", "llvm.emit_c_interface", "sym_visibility"):
            if name in function.attributes:
                del function.attributes[name]

    def results(self) -> tuple[list[LoweredPort], list[LoweredPort]]:
        """What the function now returns to its caller, and what it hands on for each state."""
        ports = _ports(list(ops_in(self.block)[-1].operands), self._result_attributes)
        paired = {port.state: port for port in ports}
        return [p for p in ports if p.state is None], [paired[p.state] for p in self.states]

    def _signature(self, arguments: list[LoweredPort]) -> Signature:
        (results, following), at = self.results(), position_of(self.function.location)

        def argument(port: LoweredPort) -> Parameter:
            return _parameter("argument", port, position_of(port.values[0].location))

        signature = Signature(
            self.function.attributes["sym_name"].value,
            list(map(argument, arguments)),
            [_parameter("result", port, at) for port in results],
            words=Word.POINTERS + len(arguments) + len(results),
        )
        for word, each in enumerate((*signature.arguments, *signature.results), Word.POINTERS):
            each.pointer, each.extents = word, {d: signature.new_word() for d in _dynamic(each)}
        passed = dict(zip((port.number for port in arguments), signature.arguments, strict=True))
        for port, result in zip(self.states, following, strict=True):
            first = argument(port)
            record = signature.new_word(Record.DIMENSIONS + len(first.shape) * len(Dimension))
            positions = port.number, result.number
            state = State(first, _parameter("result", result, at), positions, record)
            state.is_returned = UNLISTED not in result.attributes
            _describe(state, port.attributes, passed, signature)
            self.records.append(state)
            if PART in port.attributes:
                _add_part(state, port.attributes[PART], signature)
            else:
                signature.states.append(state)
        return signature

    def read_sizes(self, words: list[int]) -> list[ir.Value]:
        code, splicer = HostCode(), self.premises.splicer
        outputs = [(code.integer(read_word(code, word)), "i64") for word in words]
        values = splicer.insert(code, ops_in(self.block)[0], outputs)
        for word, value in zip(words, values, strict=True):
            self.premises.extents[value] = Poly.of(
                splicer.word(value, NonNegative, extent_name(word))
            )
            self.inputs.add(value)
        return values

    def _argument(self, i: int, argument: ir.Value) -> ir.Value:
        parameter = self.signature.arguments[i]
        return self._replace(argument, Root(Role.ARGUMENT, f"arg{i}", _sizes(parameter)), parameter)

    def _storage(self, state: State, port: LoweredPort, words: dict[int, ir.Value]) -> ir.Value:
        storage, *window = port.values
        sizes, strides = list(_sizes(state.argument)), None
        if state.axis is not None:
            sizes[state.axis] = _size(state.record + Record.CAPACITY)
            places = state.record + Record.START, state.word(state.axis)
            for value, word in zip(window, places, strict=True):
                with ir.InsertionPoint(self.start):
                    index = create("arith.index_cast", [words[word]], [value.type]).result
                value.replace_all_uses_with(index)
                self.inputs.add(index)
            if state.is_axis_first:
                others = [d for d in range(len(sizes)) if d != state.axis]
                strides = strides_in_order([state.axis, *others], sizes)
        root = Root(Role.STATE, f"state{port.state}", tuple(sizes), strides)
        return self._replace(storage, root, state.argument)

    def _replace(self, argument: ir.Value, root: Root, parameter: Parameter) -> ir.Value:
        value = array = self.array(root, parameter.pointer, argument.type, self.start)
        if parameter.is_scalar:
            with ir.InsertionPoint(self.start):
                self.inputs.add(value := create("memref.load", [array], [argument.type]).result)
        argument.replace_all_uses_with(value)
        return array

    def array(self, root: Root, word: int, type: ir.Type, before: ir.Operation) -> ir.Value:
        """A placeholder. A scalar is passed as an array of rank 0."""
        type = type if isinstance(type, ir.MemRefType) else ir.MemRefType.get([], type)
        with ir.InsertionPoint(before):
            value = create("builtin.unrealized_conversion_cast", [], [type]).result
        self.premises.roots[value], self.pointers[value] = root, word
        return value

    def apply_spacing(self, value: ir.Value, parameter: Parameter, spacing: Spacing) -> None:
        root, strides, stride = self.premises.roots[value], [], ONE * spacing.step
        parameter.strides = {d: self.signature.new_word() for d in spacing.padded}
        self.read_sizes(list(parameter.strides.values()))
        for d in reversed(range(len(root.sizes))):
            stride = _size(parameter.strides[d]) if d in spacing.padded else stride
            strides.insert(0, stride)
            stride *= root.sizes[d]
        self.premises.roots[value] = replace(root, strides=tuple(strides))


def _size(word: int) -> Poly:
    return Poly.of(NonNegative(extent_name(word)))


def _sizes(parameter: Parameter) -> tuple[Poly, ...]:
    sizes = enumerate(parameter.shape)
    return tuple(_size(parameter.extents[d]) if n is None else Poly.of(n) for d, n in sizes)


def _size_words(state: State) -> list[int]:
    words = list(state.argument.extents.values())
    if state.axis is not None:
        words += [state.record + Record.START, state.record + Record.CAPACITY]
        words += [state.word(state.axis)] * (state.axis not in state.argument.extents)
    return words


def _add_part(part: State, described: ir.DictAttr, signature: Signature) -> None:
    """Call it while the part's record is the last, which its offsets are to follow."""
    whole = signature.states[described["of"].value]
    part.place = PartPlace(*(list(described[key]) for key in ("offsets", "axes", "steps")))
    signature.new_word(len(part.place.offsets))
    for d in _dynamic(part.argument) if not whole.parts else ():
        whole.defaults[part.place.axes[d]] = part.defaults[d]
    whole.parts.append(part)


def _describe(
    state: State, attributes: ir.DictAttr, passed: dict[int, Parameter], signature: Signature
) -> None:
    """`passed` has the arguments that are no state, by their position in a plain call."""
    argument = state.argument
    argument.pointer = state.record + Record.POINTER
    argument.extents = {d: state.word(d) for d in _dynamic(argument)}
    if WINDOW in attributes:
        window = attributes[WINDOW]
        state.axis, state.is_axis_first = window["axis"].value, "is_axis_first" in window
    if INITIAL in attributes:
        state.initial = np.array(attributes[INITIAL]).tobytes()
    numbers = list(attributes[DEFAULTS])
    for source, n in zip(numbers[::2], numbers[1::2], strict=True):
        if source >= 0:
            state.defaults.append((passed[source].extents[n], 0))
        else:
            state.defaults.append((int(Word.ZERO), n) if n >= 0 else None)
    state.replaced = [d for d, source in enumerate(numbers[::2]) if source == -2]
    subject = f"state '{state.name}'"
    unknown = f"{subject} needs an initial value: no input tells its size in dimension {{}}"
    state.failure = signature.new_failure(unknown, argument.position)
    signature.new_failure(f"cannot allocate {{}} bytes for {subject}", argument.position)
