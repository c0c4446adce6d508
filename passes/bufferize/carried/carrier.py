"""Decides how each carried tensor is kept, and has it rewritten so."""

from __future__ import annotations

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    ArrayAttr,
    BoolAttr,
    DictionaryAttr,
    IntegerAttr,
    ModuleOp,
    StringAttr,
    UnitAttr,
    i64,
)
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, OpResult, SSAValue

from ....core.diagnostics import position_of
from ....core.explanation import Carried, Kind
from ....dialect.analysis.functions import routines
from ....dialect.analysis.op_table import VIEWS
from ....dialect.analysis.regions import tensor_blocks
from ....dialect.analysis.values import (
    argument_attribute,
    is_structured,
    is_tensor,
    name_of,
    producer,
    shape_of,
)
from ....dialect.attribute_names import DECLARED_NAME, DEFAULTS, OVERWRITTEN, WINDOW, WRITABLE
from ....dialect.emitter import integer_array
from ..place.spaces import Spaces
from ..report.reasons import Cause, Refusal
from ..report.report import spelled
from ..views import DEFAULT_SPACE
from .circuits import Circuit
from .defaults import Defaults
from .in_place import conflict_of, updates_of
from .routes import Change, InnerLoop, Router, Tour, all_steps
from .swaps import can_swap, write_swap
from .windows import WindowWriter
from .work import Work

_GROWS = Change.GROWS_FRONT | Change.GROWS_BACK
_DROPS = Change.DROPS_FRONT | Change.DROPS_BACK


def carry(module: ModuleOp, is_enabled: bool = True) -> Work:
    work = Work()
    for routine in routines(module):
        blocks = tensor_blocks(routine)
        owners = [routine, *(op for block in blocks for op in block.ops if op.regions)]
        if circuits := [circuit for op in owners for circuit in work.survey.circuits(op)]:
            for block in blocks:
                work.survey.timeline(block)
            _Carrier(work, Spaces(routine), is_enabled).run(circuits)
    work.finish()
    return work


class _Carrier:
    """Decides about all the circuits of a function, outer ones first, and then rewrites them."""

    def __init__(self, work: Work, spaces: Spaces, is_enabled: bool):
        self.work, self.survey, self.spaces, self.is_enabled = work, work.survey, spaces, is_enabled
        self.taken: set[SSAValue] = set()
        self.tours: dict[Circuit, Tour] = {}
        self.inner: dict[Circuit, Tour] = {}
        """The loops that go on with the window of a loop or a stream around them."""
        self.swaps: list[Circuit] = []
        self.marks: dict[Circuit, dict[str, Attribute]] = {}

    def run(self, circuits: list[Circuit]) -> None:
        for circuit in circuits:
            self.marks[circuit] = {}
            kind, why = (
                self._decide(circuit) if is_tensor(circuit.argument) else ("alternates", None)
            )
            self._report(circuit, kind, why)
        states = [circuit for circuit in circuits if circuit.result is None]
        writers = {circuit: WindowWriter(tour, self.work) for circuit, tour in self.tours.items()}
        if states:
            self._mark(states, writers)
        for writer in writers.values():
            writer.write()
        for circuit in self.swaps:
            write_swap(circuit, self.work)

    def _decide(self, circuit: Circuit) -> tuple[Kind, Refusal | None]:
        if circuit in self.inner:
            return _kind_of(self.inner[circuit].changes), None
        is_state = circuit.result is None
        is_free = self.is_enabled and self.spaces.of(circuit.argument) == DEFAULT_SPACE
        refusal = self._find_tour(circuit) if is_free else None
        for leg in circuit.legs:
            self.work.refusals[leg.argument] = refusal or Refusal(
                Cause.FROM_EARLIER_TRIP, leg.argument
            )
        if circuit in self.tours:
            return _kind_of(self.tours[circuit].changes), None
        if (updates := updates_of(circuit, self.survey)) is not None:
            conflict = conflict_of(updates, self.survey)
            # To overwrite all of a state, a step would first have to save all of it.
            is_whole = is_state and any(is_structured(use.operation) for use in updates)
            if not (conflict or is_whole):
                self.marks[circuit] = {WRITABLE: BoolAttr.from_bool(True), OVERWRITTEN: UnitAttr()}
                return "updated" if updates else "unchanged", None
            refusal = refusal or conflict
        if is_free and not is_state and can_swap(circuit, self.survey):
            self.swaps.append(circuit)
        is_moved = any(
            leg.next is not leg.argument and not _is_new(leg.next) for leg in circuit.legs
        )
        if is_moved:
            return "copied", refusal or Refusal(Cause.LIES_ELSEWHERE, circuit.legs[-1].next)
        return "alternates", refusal

    def _find_tour(self, circuit: Circuit) -> Refusal | None:
        refusal, tours = None, []
        for axis in range(len(shape_of(circuit.argument))):
            router = Router(self.survey, axis, self.taken)
            tours += filter(None, [router.best_tour(circuit)])
            refusal = refusal or router.refusal
        if not tours:
            return refusal
        tour = self.tours[circuit] = max(tours, key=lambda each: bool(each.changes & _GROWS))
        for step in all_steps(tour.routes):
            self.taken.add(step.result)
            if isinstance(step, InnerLoop):
                self.inner[step.tour.circuit] = step.tour
        return None

    def _report(self, circuit: Circuit, kind: Kind, why: Refusal | None) -> None:
        argument, tour = circuit.argument, self.tours.get(circuit) or self.inner.get(circuit)
        name, position = argument_attribute(argument, DECLARED_NAME), position_of(circuit.owner)
        subject = f"state {name.data if isinstance(name, StringAttr) else f'in{argument.index}'}"
        if circuit.result:
            subject = f"value {circuit.result.index}"
        type = spelled(argument) if is_tensor(argument) else str(argument.type)
        axis, reason = tour.axis if tour else None, why and str(why)
        self.work.carried.append(
            Carried(name_of(circuit.owner), position, subject, type, kind, axis, reason)
        )

    def _mark(self, states: list[Circuit], writers: dict[Circuit, WindowWriter]) -> None:
        """Tells a caller, by attributes, how each state is passed."""
        function = states[0].owner
        assert isinstance(function, FuncOp) and function.arg_attrs and function.res_attrs
        defaults = Defaults(function, states, self.survey.extents)
        arguments, results = list(function.arg_attrs.data), list(function.res_attrs.data)
        for circuit in states:
            ((argument, exit),), marks = circuit.legs, self.marks[circuit]
            writer, old = writers.get(circuit), dict(arguments[argument.index].data)
            marks[DEFAULTS] = integer_array(defaults.of(circuit, writer and writer.axis))
            if writer:
                old.pop(WRITABLE, None)
                marks[WINDOW] = _window(writer, shape_of(argument)[writer.axis])
                marks |= (
                    {OVERWRITTEN: UnitAttr()} if Change.OVERWRITES in writer.tour.changes else {}
                )
                results[exit] = DictionaryAttr({**results[exit].data, WINDOW: marks[WINDOW]})
            arguments[argument.index] = DictionaryAttr(old | marks)
        function.arg_attrs, function.res_attrs = ArrayAttr(arguments), ArrayAttr(results)


def _window(writer: WindowWriter, length: int) -> DictionaryAttr:
    entries: dict[str, Attribute] = {"axis": IntegerAttr(writer.axis, i64)}
    if length != DYNAMIC_INDEX:
        entries["length"] = IntegerAttr(length, i64)
    if writer.is_anchored:
        entries["is_anchored"] = UnitAttr()
    if writer.is_axis_first:
        entries["is_axis_first"] = UnitAttr()
    return DictionaryAttr(entries)


def _kind_of(changes: Change) -> Kind:
    if Change.OVERWRITES in changes:
        return "updated"
    if changes & _GROWS:
        return "slides" if changes & _DROPS else "grows"
    return "shrinks" if changes else "unchanged"


def _is_new(value: SSAValue) -> bool:
    """Whether it is computed, and no view of an argument or a constant."""
    while view := producer(value, *VIEWS):
        value = view.operands[0]
    return isinstance(value, OpResult) and name_of(value.op) != "arith.constant"
