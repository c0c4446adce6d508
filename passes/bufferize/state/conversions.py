"""Takes elementwise ops that leave a state's old rows as they are out of their way."""

from __future__ import annotations

from xdsl.dialects.builtin import TensorType, bf16, f16, f32
from xdsl.ir import Attribute, Operation, OpResult, SSAValue
from xdsl.ir.affine import AffineMap

from ....dialect.analysis.op_table import SLICES, VIEWS
from ....dialect.analysis.regions import yielded
from ....dialect.analysis.values import (
    element_of,
    indexing_maps,
    is_tensor,
    name_of,
    named_op,
    producer,
    shape_of,
    users,
)
from ....dialect.constants import constant_value
from ....dialect.emitter import Emitter
from .lineage import elementwise_producer, lineage, sources_of, transposed_axes
from .parts import Stored, StoredStates
from .views import with_axes

_WIDEN, _NARROW = "arith.extf", "arith.truncf"
_NEUTRAL = {"addf": 0, "subf": 0, "mulf": 1, "divf": 1}


def drop_round_trips(state: Stored) -> bool:
    """Drops `+ 0` and `* 1`, and narrows only the new rows of a state that is widened to grow."""
    changed = False
    while value := next(filter(_is_neutral, _bypassable(state)), None):
        assert isinstance(value, OpResult)
        _replace(value, value.op.operands[0])
        changed = True
    for value in _bypassable(state):
        if (wide := _converted(value, _NARROW)) and _is_exact(_old_rows(wide), element_of(value)):
            narrower = _Narrower(element_of(value), {})
            _replace(value, narrower.narrow(wide))
            narrower.serve_readers()
            changed = True
    return changed


def store_narrow(stored: StoredStates, state: Stored) -> bool:
    """Stores a state in half precision if it is only read so, and its next value is widened."""
    if element_of(state.argument) != f32:
        return False
    views = lineage([state.argument], _views_of)
    readers = [op for view in views for op in users(view) if not _is_passive(op, view)]
    narrowed = [
        op.results[0] for op in readers if op.results and _converted(op.results[0], _NARROW)
    ]
    if not readers or len(narrowed) < len(readers):
        return False
    element = element_of(narrowed[0])
    if element not in (f16, bf16) or any(element_of(each) != element for each in narrowed):
        return False
    if not _is_exact(_leaves(state.next), element):
        return False
    part = stored.add(state, state.layout, element)
    narrower = _Narrower(element, {state.argument: part.argument})
    for value in narrowed:
        _replace(value, narrower.narrow(value.op.operands[0]))
    following = state.next
    part.hand_on(narrower.narrow(following))
    stored.replace(state, [part])
    narrower.serve_readers()
    return True


def _views_of(value: SSAValue) -> list[SSAValue]:
    return [
        r for op in users(value) if _is_view(op) and op.operands[0] is value for r in op.results
    ]


def _is_view(op: Operation) -> bool:
    return (name_of(op) in VIEWS or transposed_axes(op) is not None) and is_tensor(op.results[0])


def _is_passive(op: Operation, value: SSAValue) -> bool:
    """Whether it takes only a view or an extent of `value`."""
    return name_of(op) == "tensor.dim" or (_is_view(op) and value not in op.operands[1:])


def _bypassable(state: Stored) -> list[SSAValue]:
    """The results of the ops on one tensor through which the state becomes its next value."""

    def sources(value: SSAValue) -> list[SSAValue]:
        unary = _scalar_op(value)
        return (
            [value.op.operands[0]] if unary and isinstance(value, OpResult) else sources_of(value)
        )

    found = [value for value in lineage([state.next], sources) if _scalar_op(value)]
    return [value for value in found if state.argument in lineage([value], sources)]


def _scalar_op(value: SSAValue) -> Operation | None:
    """The one op that `value` applies to each element of a tensor of its own shape."""
    op = elementwise_producer(value)
    if op is None or len(op.operands) != 2 or not is_tensor(op.operands[0]):
        return None
    body, identity = op.regions[0].block, AffineMap.identity(len(shape_of(value)))
    (result,), first = yielded(body), body.first_op
    is_plain = len(body.ops) == 2 and result.owner is first and body.args[0].has_one_use()
    return first if is_plain and (indexing_maps(op) or [])[0] == identity else None


def _is_neutral(value: SSAValue) -> bool:
    op = _scalar_op(value)
    name = name_of(op).removeprefix("arith.") if op else ""
    if op is None or name not in _NEUTRAL:
        return False
    numbers = op.operands if name in ("addf", "mulf") else op.operands[1:]
    return any(constant_value(each) == _NEUTRAL[name] for each in numbers)


def _converted(value: SSAValue, name: str) -> SSAValue | None:
    """The tensor that `value` is a widening or a narrowing of, in the default rounding mode."""
    op = _scalar_op(value)
    if op is None or name_of(op) != name or op.get_attr_or_prop("roundingmode") is not None:
        return None
    assert isinstance(value, OpResult)
    return value.op.operands[0]


def _moved(value: SSAValue) -> list[SSAValue]:
    """The tensors that a view, a concat or an insertion takes the elements of `value` from."""
    is_move = producer(value, "abut.concat", "tensor.insert_slice") or (
        isinstance(value, OpResult) and _is_view(value.op)
    )
    return sources_of(value) if is_move else []


def _leaves(value: SSAValue) -> list[SSAValue]:
    return [each for each in lineage([value], _moved) if not _moved(each)]


def _old_rows(wide: SSAValue) -> list[SSAValue]:
    return [each for each in _leaves(wide) if _converted(each, _WIDEN)]


def _is_exact(values: list[SSAValue], element: Attribute) -> bool:
    """Whether there are any, and each is widened from this type."""
    sources = [_converted(value, _WIDEN) for value in values]
    return bool(sources) and all(each and element_of(each) == element for each in sources)


def _replace(old: SSAValue, new: SSAValue) -> None:
    assert isinstance(old, OpResult)
    old.replace_all_uses_with(Emitter.before(old.op).cast(new, old.type))


def _convert(value: SSAValue, name: str, element: Attribute, emit: Emitter) -> SSAValue:
    start = emit.empty(emit.extents.shape(value), TensorType(element, shape_of(value)))
    return emit.generic(
        [value], start, lambda inner, x, _: inner.make(named_op(name), [x], element)
    )


class _Narrower:
    """Moves a narrowing up through views, concats and insertions, until it meets a widening."""

    def __init__(self, element: Attribute, known: dict[SSAValue, SSAValue]):
        self.element, self.known = element, known

    def narrow(self, value: SSAValue, user: Operation | None = None) -> SSAValue:
        if value in self.known:
            return self.known[value]
        if (source := _converted(value, _WIDEN)) and element_of(source) == self.element:
            return source
        if not _moved(value):
            assert user is not None
            return _convert(value, _NARROW, self.element, Emitter.before(user))
        assert isinstance(value, OpResult)
        op = value.op
        emit = Emitter.before(op)
        if (axes := transposed_axes(op)) is not None:
            self.known[value] = with_axes(
                self.narrow(op.operands[0], op), axes, shape_of(value), emit
            )
            return self.known[value]
        moved = _moved(value)
        operands = [self.narrow(each, op) if each in moved else each for each in op.operands]
        types = [TensorType(self.element, shape_of(result)) for result in op.results]
        clone = op.create(
            operands=operands,
            result_types=types,
            properties=op.properties,
            attributes=op.attributes,
        )
        self.known |= zip(op.results, emit.insert(clone).results, strict=True)
        return self.known[value]

    def serve_readers(self) -> None:
        """Lets what else reads a wide assembly widen the narrow one, after any slice of it."""
        for wide in [each for each in self.known if _is_exact(_leaves(each), self.element)]:
            parts = [r for op in users(wide) if name_of(op) in SLICES for r in op.results]
            for value in (*parts, wide):
                assert isinstance(value, OpResult)
                narrow, emit = self.narrow(value), Emitter.before(value.op)
                value.replace_all_uses_with(_convert(narrow, _WIDEN, element_of(value), emit))
