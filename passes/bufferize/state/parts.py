"""The tensors in which a function's states are stored, which need not be the declared ones."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.builtin import (
    ArrayAttr,
    DictionaryAttr,
    FunctionType,
    IntegerAttr,
    StringAttr,
    TensorType,
    UnitAttr,
    i64,
)
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, BlockArgument, Operation, SSAValue
from xdsl.rewriter import Rewriter

from ....dialect.analysis.values import is_tensor, name_of, shape_of, users
from ....dialect.attribute_names import (
    DECLARED_DIMS,
    DECLARED_DTYPE,
    DECLARED_NAME,
    PART,
    STATE,
    UNLISTED,
)
from ....dialect.emitter import Emitter, integer_array
from ..carried.tensors import CarriedTensor, tensors_carried_by
from .layouts import StateLayout, is_dynamic


def states_of(function: FuncOp) -> list[CarriedTensor]:
    """The states that are tensors with elements, and are not yet stored in parts."""
    attributes = function.arg_attrs or ()
    if any(PART in each.data for each in attributes):
        return []
    tensors = (each for each in tensors_carried_by(function) if is_tensor(each.argument))
    return [each for each in tensors if 0 not in shape_of(each.argument)]


@dataclass(eq=False)
class Stored:
    """A declared state, or a part of one."""

    argument: BlockArgument
    exit: int
    declared: BlockArgument
    layout: StateLayout

    @property
    def function(self) -> Operation:
        function = self.argument.block.parent_op()
        assert function is not None
        return function

    @property
    def end(self) -> Operation:
        assert self.argument.block.last_op is not None
        return self.argument.block.last_op

    @property
    def next(self) -> SSAValue:
        return self.end.operands[self.exit]

    def hand_on(self, value: SSAValue) -> None:
        self.end.operands[self.exit] = Emitter.before(self.end).cast(value, self.argument.type)


class StoredStates:
    """Parts are further arguments and results. A declared state that has parts passes through."""

    def __init__(self, function: FuncOp):
        self.function, self.block = function, function.body.block
        self.all = [
            Stored(old, exit, old, StateLayout.declared(shape_of(old)))
            for ((old, exit),) in (each.phases for each in states_of(function))
        ]
        self._given_up: list[Stored] = []

    def add(self, whole: Stored, layout: StateLayout, element: Attribute) -> Stored:
        """A part of `whole`, which passes through until it is given a next value."""
        type = TensorType(element, layout.shape)
        argument = self.block.insert_arg(type, len(self.block.args), whole.declared.location)
        whole.end.operands = [*whole.end.operands, argument]
        return Stored(argument, len(whole.end.operands) - 1, whole.declared, layout)

    def replace(self, whole: Stored, parts: list[Stored]) -> None:
        """Call it once the parts have their next values, and serve all that reads `whole`."""
        at = self.all.index(whole)
        self.all[at : at + 1] = parts
        self._given_up.append(whole)
        whole.hand_on(whole.argument)
        for op in [user for user in users(whole.argument) if name_of(user) == "tensor.dim"]:
            emit = Emitter.before(op)
            d = emit.extents.integer(op.operands[1]).constant
            assert d is not None
            size, first = whole.layout.sizes[d], parts[0]
            if is_dynamic(size):
                size = emit.extents.extent(first.argument, first.layout.sizes.index(size))
            Rewriter.replace_op(op, [], [emit.index(size)])

    def finish(self) -> None:
        if not self._given_up:
            return
        function, end = self.function, self._given_up[0].end
        unused = [each for each in self._given_up if each.argument is not each.declared]
        exits = {each.exit for each in unused}
        end.operands = [value for i, value in enumerate(end.operands) if i not in exits]
        for each in unused:
            self.block.erase_arg(each.argument)
        assert function.arg_attrs and function.res_attrs
        arguments, results = list(function.arg_attrs), list(function.res_attrs)
        count = sum(STATE in each.data for each in arguments)
        parts = [each for each in self.all if each.argument is not each.declared]
        for number, part in enumerate(sorted(parts, key=lambda each: each.exit), count):
            own: dict[str, Attribute] = {STATE: IntegerAttr(number, i64)}
            arguments.append(DictionaryAttr(own | _described(part, arguments[part.declared.index])))
            results.append(DictionaryAttr(own | {UNLISTED: UnitAttr()}))
        function.arg_attrs, function.res_attrs = ArrayAttr(arguments), ArrayAttr(results)
        function.function_type = FunctionType.from_lists(self.block.arg_types, end.operand_types)
        self._check_extents(parts)

    def _check_extents(self, parts: list[Stored]) -> None:
        """Tells the analyses what a stream ensures: all parts have the same dynamic extents."""
        assert self.block.first_op is not None
        emit, first = Emitter.before(self.block.first_op), {}
        for part in parts:
            for size, extent in zip(
                part.layout.sizes, emit.extents.shape(part.argument), strict=True
            ):
                if is_dynamic(size):
                    wanted = first.setdefault((part.declared, size), extent)
                    emit.require(extent, "eq", wanted, "parts of a state have sizes {} and {}")


def _described(part: Stored, whole: DictionaryAttr) -> dict[str, Attribute]:
    """The attributes of a part's argument, given those of the declared state."""
    declared = StateLayout.declared(shape_of(part.declared))
    steps = part.layout.steps_in(declared)
    place = {
        "of": whole.data[STATE],
        "offsets": integer_array(declared.indices(part.layout.offset) or []),
        "axes": integer_array([d for d, _ in steps]),
        "steps": integer_array([step for _, step in steps]),
    }
    found = {key: whole.data[key] for key in (DECLARED_NAME, DECLARED_DTYPE) if key in whole.data}
    if isinstance(names := whole.data.get(DECLARED_DIMS), ArrayAttr):
        pairs = zip(steps, part.layout.sizes, strict=True)
        own = [names.data[d] if is_dynamic(size) else StringAttr("") for (d, _), size in pairs]
        found[DECLARED_DIMS] = ArrayAttr(own)
    return found | {PART: DictionaryAttr(place)}
