"""Replaces a tensor that ops hand to each other by several other values.

Until `finish`, the ops stay as they are, so that what is known about them holds.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from xdsl.builder import Builder
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, FunctionType
from xdsl.dialects.builtin import UnrealizedConversionCastOp as Placeholder
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, BlockArgument, Operation, OpResult, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ....dialect.analysis.extents import Extents
from ....dialect.analysis.regions import yielded
from ....dialect.emitter import Emitter


class Rewiring:
    def __init__(self, extents: Extents):
        self.stand_ins: dict[SSAValue, SSAValue] = {}
        """The tensor that the users of each old value get instead."""
        self.keepers: set[Operation] = set()
        """The ops that go on using an old value, though it has a stand-in."""
        self._extents = extents
        self._placeholders: dict[SSAValue, Operation] = {}
        self._operands: dict[Operation, dict[int, Sequence[SSAValue]]] = defaultdict(dict)

    def receive(self, old: SSAValue, types: Sequence[Attribute]) -> tuple[list[SSAValue], Emitter]:
        """The values that replace an argument or a result, and the place right after them."""
        if isinstance(old, OpResult):
            point, owner = InsertPoint.after(old.op), old.op
        else:
            assert isinstance(old, BlockArgument)
            point, owner = InsertPoint.at_start(old.block), old.block.parent_op()
        assert owner is not None
        emit = Emitter(Builder(point), owner.location, self._extents)
        self._placeholders[old] = emit.insert(Placeholder.create(result_types=types))
        return list(self._placeholders[old].results), emit

    def hand_over(self, op: Operation, operand: int, values: Sequence[SSAValue]) -> None:
        self._operands[op][operand] = values

    def is_rewired(self, op: Operation, operand: int) -> bool:
        return operand in self._operands.get(op, ())

    def finish(self) -> None:
        functions = [
            f
            for op in self._operands
            if isinstance(f := op.parent_op(), FuncOp) and op.next_op is None
        ]
        for function in functions:
            self._spread_attributes(function)
        for op, changed in self._operands.items():
            op.operands = [v for i, old in enumerate(op.operands) for v in changed.get(i, [old])]
        for old, new in self.stand_ins.items():
            old.replace_uses_with_if(new, lambda use: use.operation not in self.keepers)
        for op in dict.fromkeys(v.op for v in self._placeholders if isinstance(v, OpResult)):
            self._give_results(op)
        for old in self._placeholders:
            if isinstance(old, BlockArgument):
                self._give_arguments(old)
        for function in functions:
            results = [value.type for value in yielded(function.body.block)]
            function.function_type = FunctionType.from_lists(function.body.block.arg_types, results)

    def _types(self, old: SSAValue) -> Sequence[Attribute]:
        return self._placeholders[old].result_types if old in self._placeholders else [old.type]

    def _spread_attributes(self, function: FuncOp) -> None:
        """Gives the attributes of each old value to the first of those that replace it."""

        def spread(
            attributes: Sequence[DictionaryAttr], counts: list[int]
        ) -> ArrayAttr[DictionaryAttr]:
            pairs = zip(attributes, counts, strict=True)
            return ArrayAttr(
                [x for own, n in pairs for x in (own, *[DictionaryAttr({})] * (n - 1))]
            )

        end = function.body.block.last_op
        assert end and function.arg_attrs and function.res_attrs
        results = [len(self._operands[end].get(i, [old])) for i, old in enumerate(end.operands)]
        arguments = [len(self._types(old)) for old in function.args]
        function.arg_attrs = spread(function.arg_attrs.data, arguments)
        function.res_attrs = spread(function.res_attrs.data, results)

    def _give_results(self, op: Operation) -> None:
        wider = op.create(
            operands=op.operands,
            result_types=[type for old in op.results for type in self._types(old)],
            properties=op.properties,
            attributes=op.attributes,
            location=op.location,
            regions=[op.detach_region(region) for region in op.regions],
        )
        new, replacements = iter(wider.results), []
        for old in op.results:
            values = [next(new) for _ in self._types(old)]
            if old in self._placeholders:
                Rewriter.replace_op(self._placeholders[old], [], values)
            replacements.append(None if old in self._placeholders else values[0])
        Rewriter.replace_op(op, [wider], replacements)

    def _give_arguments(self, old: BlockArgument) -> None:
        block, types = old.block, enumerate(self._types(old), old.index + 1)
        values = [block.insert_arg(type, i, old.location) for i, type in types]
        Rewriter.replace_op(self._placeholders[old], [], values)
        block.erase_arg(old)
