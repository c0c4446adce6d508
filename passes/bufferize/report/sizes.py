"""The sizes of tensors, as formulas of the arguments' extents that an explanation can keep."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from xdsl.dialects.arith import CMPI_COMPARISON_OPERATIONS
from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.dialects.builtin import DenseArrayBase, DictionaryAttr, IntegerAttr, StringAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, Operation, SSAValue

from ....core.dtypes import element_bytes
from ....core.formulas import OPERATIONS, Argument, Formulas, Step, extent_name
from ....core.polynomial import Poly
from ....dialect.analysis.extents import Extents, Quantity
from ....dialect.analysis.values import (
    argument_attribute,
    element_of,
    is_ranked,
    name_of,
    shape_of,
    spelling,
)
from ....dialect.attribute_names import DECLARED_NAME, KEY_ARGUMENT, PART, STATE, WINDOW


def static_bytes(shape: Sequence[int], element: object) -> int | None:
    return None if DYNAMIC in shape else math.prod(shape) * element_bytes(element)


class Sizes:
    def __init__(self, function: FuncOp | None, extents: Extents, prefix: str = ""):
        """Only the arguments of `function` count as known. The names of steps get the `prefix`."""
        self.function, self.extents, self._prefix = function, extents, prefix
        self.formulas = Formulas([], [])
        self._known: dict[Quantity | None, Poly] = {}
        self._bytes: dict[object, Poly | None] = {}
        self._meanings: dict[str, Poly | None] = {}
        self._states: dict[int, int] = {}
        """The position of each declared state among the arguments, by its number."""
        if function:
            for argument in _given(function):
                self._add_argument(argument)

    def bytes_of(self, value: SSAValue) -> Poly | None:
        """None if it is static, or depends on more than the extents of the arguments."""
        if self.function is None or DYNAMIC not in shape_of(value):
            return None
        key = (spelling(element_of(value)), *self.extents.shape(value))
        if key not in self._bytes:
            formula = self.formula(self.extents.product(key[1:]))
            self._bytes[key] = formula and formula * element_bytes(key[0])
        return self._bytes[key]

    def formula(self, poly: Poly) -> Poly | None:
        """`poly` in terms of the extents of the arguments, if it depends on nothing else."""
        self._explain(poly)
        return self._restated(poly)

    def _restated(self, poly: Poly) -> Poly | None:
        meanings = {name: meaning for name in poly.names if (meaning := self._meanings.get(name))}
        return poly.substitute(meanings) if len(meanings) == len(poly.names) else None

    def _explain(self, poly: Poly) -> None:
        """Finds the meaning of each name, after those of the names that it is computed from."""
        pending, started = list(poly.names), set()
        while pending:
            if (name := pending[-1]) in self._meanings:
                pending.pop()
                continue
            operation, operands = self._definition(name)
            if name not in started:
                started.add(name)
                pending += [each for operand in operands for each in operand.names - started]
                continue
            restated = list(filter(None, map(self._restated, operands)))
            if operation and len(restated) == len(operands):
                self.formulas.steps.append(Step(self._prefix + name, operation, restated))
                self._meanings[name] = Poly.of(self._prefix + name)
            else:
                self._meanings[name] = self._argument_extent(name)

    def _definition(self, name: str) -> tuple[str | None, list[Poly]]:
        if name in self.extents.abbreviations:
            return "index_cast", [self.extents.abbreviations[name]]
        value, dimension = self.extents.unknowns[name]
        if dimension is not None or not isinstance(op := value.owner, Operation):
            return None, []
        operation = name_of(op).removeprefix("arith.")
        if operation == "cmpi" and isinstance(
            code := op.get_attr_or_prop("predicate"), IntegerAttr
        ):
            operation = CMPI_COMPARISON_OPERATIONS[code.value.data]
        if operation not in OPERATIONS:
            return None, []
        return operation, [self.extents.integer(operand) for operand in op.operands]

    def _argument_extent(self, name: str) -> Poly | None:
        return self._known.get(self.extents.unknowns.get(name))

    def _add_argument(self, value: BlockArgument) -> None:
        i, name = len(self.formulas.arguments), argument_attribute(value, DECLARED_NAME)
        shape = [None if n == DYNAMIC else n for n in shape_of(value)] if is_ranked(value) else []
        quantities = [Quantity(value, d) for d in range(len(shape))]
        if isinstance(window := argument_attribute(value, WINDOW), DictionaryAttr):
            axis, length = (window.data.get(key) for key in ("axis", "length"))
            assert isinstance(axis, IntegerAttr)
            quantities[axis.value.data] = Quantity(value.block.args[value.index + 2])
            shape[axis.value.data] = length.value.data if isinstance(length, IntegerAttr) else None
        if isinstance(part := argument_attribute(value, PART), DictionaryAttr):
            whole, axes = declared_place(part)
            pairs = zip(quantities, axes, strict=True)
            self._known |= {each: Poly.of(extent_name(self._states[whole], d)) for each, d in pairs}
            return
        if isinstance(number := argument_attribute(value, STATE), IntegerAttr):
            self._states[number.value.data] = i
        self._known |= {each: Poly.of(extent_name(i, d)) for d, each in enumerate(quantities)}
        self.formulas.arguments.append(
            Argument(name.data if isinstance(name, StringAttr) else f"in{i}", shape)
        )


def declared_place(part: DictionaryAttr) -> tuple[int, list[int]]:
    """The number of a part's declared state, and the axis there of each of its dimensions."""
    number, axes = part.data["of"], part.data["axes"]
    assert isinstance(number, IntegerAttr) and isinstance(axes, DenseArrayBase)
    return number.value.data, list(map(int, axes.get_values()))


def _given(function: FuncOp) -> Iterator[BlockArgument]:
    """A caller counts neither the key, nor the start and the length of a window."""
    arguments = iter(function.args)
    for value in arguments:
        if argument_attribute(value, KEY_ARGUMENT) is None:
            yield value
        if argument_attribute(value, WINDOW) is not None:
            next(arguments)
            next(arguments)
