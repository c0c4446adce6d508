"""Cuts the results of a function, and moves each cut up through the ops that compute them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from xdsl.builder import Builder
from xdsl.dialects import arith, tensor
from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.dialects.builtin import (
    ArrayAttr,
    DictionaryAttr,
    FunctionType,
    ModuleOp,
    StringAttr,
    TensorType,
)
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, OpResult, SSAValue
from xdsl.ir.affine import AffineDimExpr, AffineMap
from xdsl.rewriter import InsertPoint, Rewriter

from ...core.diagnostics import Error
from ...core.indexing import WHOLE, parse_index
from ...core.polynomial import ONE, Poly
from ...dialect.analysis.boxes import Box
from ...dialect.analysis.extents import Extents, kept_dimensions
from ...dialect.analysis.op_table import BRANCHES
from ...dialect.analysis.regions import blocks_of
from ...dialect.analysis.values import (
    destination_positions,
    element_of,
    erase_unused,
    indexing_maps,
    integers,
    is_structured,
    is_tensor,
    name_of,
    named_op,
    shape_of,
    users,
    walk,
)
from ...dialect.attribute_names import CUT, DECLARED_DIMS, DECLARED_NAME
from ...dialect.emitter import INDEX, Emitter, static_shape
from ...dialect.ops import ConcatOp, SplitOp
from ..driver.base import BridgedPass
from ..legalize.state import only_exit
from .cuts import (
    DimensionCut,
    SlicedFactor,
    TensorCut,
    collapse,
    cut_extents,
    cut_type,
    expand,
    span,
    take,
)

if TYPE_CHECKING:
    from ..driver.compilation import Compilation

_REQUEST = "abut_cut.request"
"""Stands for a cut of its operand, until it is known how much of that the producer takes over."""


@dataclass(frozen=True)
class CutResultsPass(BridgedPass):
    """Cuts each result that has an index of numpy's, such as `abut.cut = ":, -1:"`.

    A cut then moves up for as long as nothing else needs the rest: through linalg
    ops, reshapes, slices, the other axes of concats and splits, and into branches. So only what is
    left gets computed. The run-time checks must have been inserted.
    """

    name = "abut-cut-results"

    def run(self, unit: Compilation) -> None:
        from ...bridge.mlir import run_passes

        if _marked(unit.xdsl()):
            run_passes(unit.mlir(), "func.func(linalg-generalize-named-ops)")
            for function in _marked(unit.xdsl()):
                _Cutter(function).run()


def _marked(module: ModuleOp) -> list[FuncOp]:
    functions = (op for op in module.ops if isinstance(op, FuncOp) and op.body.blocks)
    return [f for f in functions if any(CUT in each.data for each in f.res_attrs or ())]


class _Cutter:
    def __init__(self, function: FuncOp):
        self.function, self.extents = function, Extents()
        self.requests: dict[Operation | Block, TensorCut] = {}
        self.order = {op: i for i, op in enumerate(walk(function))}

    def run(self) -> None:
        function, end = self.function, only_exit(self.function, "outputs")
        assert function.res_attrs is not None
        marks = [dict(each.data) for each in function.res_attrs]
        indices = [self._request_result(end, j, own) for j, own in enumerate(marks)]
        erase_unused(function)
        self._hoist(function.body.block)
        for op in (op for op in walk(function) if op in self.requests):
            emit = Emitter.before(op, self.extents)
            taken = take(op.operands[0], self.requests[op], emit)
            Rewriter.replace_op(op, [], [emit.cast(taken, op.results[0].type)])
        for j, index in enumerate(indices):
            end.operands[j] = _without_indexed(end.operands[j], index, marks[j], end)
        function.res_attrs = ArrayAttr(map(DictionaryAttr, marks))
        inputs = function.body.block.arg_types
        function.function_type = FunctionType.from_lists(inputs, end.operand_types)
        erase_unused(function)

    def _request_result(
        self, end: Operation, j: int, marks: dict[str, Attribute]
    ) -> list[int | slice]:
        value, text = end.operands[j], marks.pop(CUT, None)
        shape = shape_of(value) if is_tensor(value) else ()
        try:
            index = parse_index(text.data if isinstance(text, StringAttr) else "", len(shape))
        except Error as error:
            raise Error(
                f"cannot cut {_subject(marks)}: {error.diagnostics[0].message}", end
            ) from None
        cut: dict[int, DimensionCut] = {}
        for d, (item, n) in enumerate(zip(index, shape, strict=True)):
            if isinstance(item, int) and n != DYNAMIC and not -n <= item < n:
                raise Error(_outside(marks, item, d), end)
            own = slice(item or None, item + 1 or None) if isinstance(item, int) else item
            if own != WHOLE and (n == DYNAMIC or range(n)[own] != range(n)):
                cut[d] = (SlicedFactor(own),)
        end.operands[j] = self._request(value, cut, Emitter.before(end))
        return index

    def _request(self, value: SSAValue, cut: TensorCut, emit: Emitter) -> SSAValue:
        if not cut:
            return value
        request = emit.make(named_op(_REQUEST), [value], cut_type(value, cut))
        self.requests[request.owner] = cut
        return request

    def _hoist(self, block: Block) -> None:
        for op in reversed(list(block.ops)):
            if op not in self.requests and (rule := self._rule_for(op)):
                wanted = [self._wanted(result) for result in op.results]
                if any(wanted):
                    rule(op, wanted, Emitter.before(op, self.extents))

    def _rule_for(self, op: Operation) -> Callable[..., None] | None:
        if is_structured(op):
            return self._structured
        if name_of(op) in BRANCHES:
            return self._branch
        return {
            "abut.concat": self._beside_axis,
            "abut.split": self._beside_axis,
            "tensor.cast": self._cast,
            "tensor.collapse_shape": self._collapse,
            "tensor.expand_shape": self._expand,
            "tensor.extract_slice": self._slice,
        }.get(name_of(op))

    def _wanted(self, result: OpResult) -> TensorCut | None:
        """The cut that all users of a result agree on. None if it has no user."""
        readers = [user for user in users(result) if name_of(user) != "tensor.dim"]
        if not readers or not all(reader in self.requests for reader in readers):
            return {} if result.first_use else None
        if len(readers) < len(users(result)) and not self._has_early_extents(result):
            return {}
        common = _common([self.requests[reader] for reader in readers])
        return {d: own for d, own in common.items() if self._is_known(own, result.op)}

    def _has_early_extents(self, result: OpResult) -> bool:
        """Whether each `tensor.dim` of the result can do without it."""
        dims = (user for user in users(result) if name_of(user) == "tensor.dim")
        sizes = [self.extents.integer(dim.results[0]) for dim in dims]
        sources = self.extents.sources(*sizes)
        return all(self._precedes(source.value, result.op) for source in sources)

    def _is_known(self, factors: DimensionCut, op: Operation) -> bool:
        """Whether the extents can be computed before `op`, from values that no cut will change."""
        sources = self.extents.sources(*(f.extent for f in factors if f.extent is not None))
        is_stable = all(d is None or not isinstance(value, OpResult) for value, d in sources)
        return is_stable and all(self._precedes(value, op) for value, _ in sources)

    def _precedes(self, value: SSAValue, op: Operation) -> bool:
        if not isinstance(value, OpResult):
            return value.owner.is_ancestor(op)
        is_visible = value.op.parent is not None and value.op.parent.is_ancestor(op)
        is_earlier = self.order.get(value.op, len(self.order)) < self.order[op]
        return is_visible and is_earlier and not value.op.is_ancestor(op)

    def _serve(self, old: SSAValue, cut: TensorCut, emit: Emitter) -> None:
        """Readies the users of a result for getting only its cut."""
        for user in users(old) if cut else ():
            if user in self.requests:
                self.requests[user] = {d: f for d, f in self.requests[user].items() if d not in cut}
            else:
                size = emit.index(self.extents.integer(user.results[0]))
                Rewriter.replace_op(user, [], [size])

    def _retype(self, result: OpResult, cut: TensorCut, emit: Emitter) -> None:
        self._serve(result, cut, emit)
        Rewriter.replace_value_with_new_type(result, cut_type(result, cut))

    def _replace(self, op: Operation, new: SSAValue, cut: TensorCut, emit: Emitter) -> None:
        self._serve(op.results[0], cut, emit)
        Rewriter.replace_op(op, [], [emit.cast(new, cut_type(op.results[0], cut))])

    def _structured(self, op: Operation, wanted: list[TensorCut | None], emit: Emitter) -> None:
        ranks = [len(shape_of(each)) if is_tensor(each) else 0 for each in op.operands]
        maps = [AffineMap.identity(n) for n in ranks] if name_of(op) == "linalg.map" else None
        if not (maps := maps or indexing_maps(op)) or not all(map(_is_value, op.operands)):
            return
        axes = [dict(_plain_loops(each)) for each in maps]
        outputs = [axes[i] for i in destination_positions(op)]
        pairs = [(own, cut) for own, cut in zip(outputs, wanted, strict=True) if cut is not None]
        loops = _common([{own[d]: f for d, f in cut.items() if d in own} for own, cut in pairs])
        indices = [each for each in walk(op) if name_of(each) == "linalg.index"]
        counted = {integers(each, "dim") for each in indices}
        for loop in list(loops):
            if loop in _mixed_loops(maps) or (loop in counted and len(loops[loop]) > 1):
                del loops[loop]
        cuts = [{d: loops[loop] for d, loop in own.items() if loop in loops} for own in axes]
        for each in (each for each in indices if integers(each, "dim") in loops):
            loop = integers(each, "dim")
            i, d = next((i, d) for i, own in enumerate(axes) for d in own if own[d] == loop)
            extent = self.extents.extent(op.operands[i], d)
            offset, _, stride = span(loops[loop][0].index, extent, emit)
            self._shift(each, offset, stride, emit)
        for result, i in zip(list(op.results), destination_positions(op), strict=True):
            self._retype(result, cuts[i], emit)
        op.operands = [self._request(*each, emit) for each in zip(op.operands, cuts, strict=True)]

    def _shift(self, index: Operation, offset: Poly, stride: Poly, outside: Emitter) -> None:
        """Has a `linalg.index` count as it did before its loop was cut."""
        uses, shifted = list(index.results[0].uses), index.results[0]
        emit = Emitter(Builder(InsertPoint.after(index)), index.location)
        for kind, amount, neutral in ((arith.MuliOp, stride, 1), (arith.AddiOp, offset, 0)):
            if amount != neutral:
                shifted = emit.make(kind, [shifted, outside.index(amount)], INDEX)
        for use in uses:
            use.operation.operands[use.index] = shifted

    def _beside_axis(
        self, op: ConcatOp | SplitOp, wanted: list[TensorCut | None], emit: Emitter
    ) -> None:
        common = _common([cut for cut in wanted if cut is not None])
        cut = {d: factors for d, factors in common.items() if d != op.dimension}
        if isinstance(op, SplitOp) or not op.inplace:
            for result in list(op.results):
                self._retype(result, cut, emit)
            op.operands = [self._request(x, cut, emit) if is_tensor(x) else x for x in op.operands]

    def _branch(self, op: Operation, wanted: list[TensorCut | None], emit: Emitter) -> None:
        for j, cut in enumerate(wanted):
            for end in (block.last_op for block in blocks_of(op)) if cut else ():
                assert end is not None and cut
                end.operands[j] = self._request(end.operands[j], cut, Emitter.before(end))
            if cut:
                self._retype(op.results[j], cut, emit)
        for block in blocks_of(op):
            self._hoist(block)

    def _cast(self, op: Operation, wanted: list[TensorCut], emit: Emitter) -> None:
        self._replace(op, self._request(op.operands[0], wanted[0], emit), wanted[0], emit)

    def _slice(self, op: Operation, wanted: list[TensorCut], emit: Emitter) -> None:
        """A cut passes along the dimensions that the slice takes whole."""
        (source, *_), box, kept = (
            op.operands,
            self.extents.box(op),
            kept_dimensions(op, op.results[0]),
        )
        whole = self.extents.shape(source)
        cut = {d: f for d, f in wanted[0].items() if box.sizes[kept[d]] == whole[kept[d]]}
        cut = {
            d: f for d, f in cut.items() if (box.offsets[kept[d]], box.strides[kept[d]]) == (0, 1)
        }
        if inner := {kept[d]: factors for d, factors in cut.items()}:
            box = replace(box, sizes=tuple(cut_extents(box.sizes, inner, emit)))
            type = TensorType(element_of(source), static_shape([box.sizes[d] for d in kept]))
            new = emit.boxed(tensor.ExtractSliceOp, [self._request(source, inner, emit)], box, type)
            self._replace(op, new, cut, emit)

    def _expand(self, op: Operation, wanted: list[TensorCut], emit: Emitter) -> None:
        extents, groups = self.extents.shape(op.results[0]), integers(op, "reassociation")
        cut, inner = dict[int, DimensionCut](), dict[int, DimensionCut]()
        for g, group in enumerate(groups):
            own = {d: wanted[0][d] for d in group if d in wanted[0]}
            factors = [
                SlicedFactor(each.index, each.within(extents[d]))
                for d in group
                if d in own or extents[d] != 1
                for each in own.get(d, [SlicedFactor(WHOLE)])
            ]
            factors = (SlicedFactor(factors[0].index),) if len(factors) == 1 else tuple(factors)
            if own and self._is_known(factors, op):
                cut, inner[g] = cut | own, factors
        if cut:
            source = self._request(op.operands[0], inner, emit)
            self._replace(
                op, expand(source, groups, cut_extents(extents, cut, emit), emit), cut, emit
            )

    def _collapse(self, op: Operation, wanted: list[TensorCut], emit: Emitter) -> None:
        extents, groups = self.extents.shape(op.operands[0]), integers(op, "reassociation")
        cut, inner = dict[int, DimensionCut](), dict[int, DimensionCut]()
        for g, factors in wanted[0].items():
            wide = [d for d in groups[g] if extents[d] != 1]
            if len(wide) == 1:
                cut[g] = inner[wide[0]] = factors
            elif [extents[d] for d in wide] == [each.extent for each in factors]:
                pairs = zip(wide, factors, strict=True)
                inner |= {d: (SlicedFactor(f.index),) for d, f in pairs if f.index != WHOLE}
                cut[g] = factors
        if cut:
            new = collapse(self._request(op.operands[0], inner, emit), groups, emit)
            self._replace(op, new, cut, emit)


def _is_value(operand: SSAValue) -> bool:
    """Whether it is a tensor or a scalar, and so can be cut or needs no cutting."""
    return is_tensor(operand) or not hasattr(operand.type, "shape")


def _common(cuts: Sequence[TensorCut]) -> dict[int, DimensionCut]:
    return {d: own for d, own in cuts[0].items() if all(cut.get(d) == own for cut in cuts)}


def _plain_loops(indexing: AffineMap) -> Iterator[tuple[int, int]]:
    """Each dimension that one loop runs along as it is, and that loop."""
    results = enumerate(indexing.results)
    return ((d, each.position) for d, each in results if isinstance(each, AffineDimExpr))


def _mixed_loops(maps: Sequence[AffineMap]) -> set[int]:
    """The loops that some index adds to or scales, as a convolution's does."""
    mixed = (e for each in maps for e in each.results if not isinstance(e, AffineDimExpr))
    return {loop for expression in mixed for loop in expression.used_dims()}


def _subject(marks: dict[str, Attribute]) -> str:
    name = marks.get(DECLARED_NAME)
    return f"output {name.data!r}" if isinstance(name, StringAttr) else "a result"


def _outside(marks: dict[str, Attribute], item: int, d: int) -> str:
    return f"cannot cut {_subject(marks)}: index {item} is out of bounds in dimension {d}"


def _without_indexed(
    value: SSAValue, index: list[int | slice], marks: dict[str, Attribute], end: Operation
) -> SSAValue:
    """Drops the dimensions that an integer has picked from, and the names of all that were cut."""
    kept = [d for d, item in enumerate(index) if isinstance(item, slice)]
    if isinstance(names := marks.get(DECLARED_DIMS), ArrayAttr) and len(names) == len(index):
        own = (names.data[d] if index[d] == WHOLE else StringAttr("") for d in kept)
        marks[DECLARED_DIMS] = ArrayAttr(own)
    if len(kept) == len(index):
        return value
    emit = Emitter.before(end)
    sizes = emit.extents.shape(value)
    for d, item in enumerate(index):
        if isinstance(item, int):
            emit.require(sizes[d], "eq", ONE, _outside(marks, item, d))
            sizes[d] = ONE
    type = TensorType(element_of(value), static_shape([sizes[d] for d in kept]))
    return emit.boxed(tensor.ExtractSliceOp, [value], Box.whole(sizes), type)
