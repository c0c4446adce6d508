"""Makes a function a step: its caller then changes the states all at once, or not at all."""

from __future__ import annotations

from collections.abc import Iterator

from ...bridge.mlir import ir, ops_in, position_of
from ...core.polynomial import ONE, ZERO, Poly
from ...core.signature import Dimension, Record, State, Word
from ...dialect.analysis.op_table import MEMREF_READS
from ...dialect.attribute_names import OVERWRITTEN
from ..kernels.emit.code import FRAME, POINTER
from ..kernels.emit.frame import read_word, write_word
from ..kernels.ir.buffers import Buffer, Role
from ..memory.heap import KEPT, item_bytes, new_copy
from ..nests.views import Strided, Views, ops_outside_nests
from .boundary import Boundary, LoweredPort
from .host_code import HostCode

_ONLY_READ = (*MEMREF_READS, "scf.", "func.", "arith.select")


def begin_step(boundary: Boundary) -> None:
    code = HostCode()
    code.call("abut_begin", (FRAME, POINTER))
    code.check(code.compare(read_word(code, Word.STATUS), "eq", 0), 0)
    boundary.premises.splicer.insert(code, ops_in(boundary.block)[0])


def keep_states(
    boundary: Boundary, following: list[LoweredPort], views: Views, end: ir.Operation
) -> HostCode:
    """Returns the code that describes the next states, which the caller then commits."""
    code, signature = HostCode(), boundary.signature
    for state, port, old in zip(boundary.records, following, boundary.storages, strict=True):
        storage, *window = port.values
        if not window and not _can_keep(storage, views[old].buffer, views):
            storage = new_copy(storage, views, end)
        for buffer in _origins(views[storage].buffer):
            if buffer.role is Role.TEMPORARY:
                views.memrefs[buffer].owner.attributes[KEPT] = ir.BoolAttr.get(bool(window))
        sizes = list(views[storage].sizes)
        pointer = code.address_of(boundary.premises.splicer.raw(storage), storage.type)
        start, capacity = ZERO, ONE
        if state.axis is not None:
            start, length = map(views.integer, window)
            capacity, sizes[state.axis] = sizes[state.axis], length
        write_word(code, state.record + Record.NEXT_POINTER, pointer)
        write_word(code, state.record + Record.NEXT_START, start)
        write_word(code, state.record + Record.NEXT_CAPACITY, capacity)
        for d, size in enumerate(sizes):
            write_word(code, state.word(d, Dimension.NEXT_SIZE), size)
    if signature.states:
        signature.uses_heap = True
    return code


def _origins(buffer: Buffer) -> list[Buffer]:
    found = buffer.aliases or [buffer]
    return [each for each in found if each is buffer or each.role is not Role.UNKNOWN]


def _can_keep(value: ir.Value, old: Buffer, views: Views) -> bool:
    """Whether it fills the old state's buffer, or a new one that no other state has."""
    if not isinstance(value.type, ir.MemRefType) or not views[value].is_whole:
        return False
    return all(
        each is old
        or (each.role is Role.TEMPORARY and KEPT not in views.memrefs[each].owner.attributes)
        for each in _origins(views[value].buffer)
    )


def log_overwrites(boundary: Boundary, views: Views) -> None:
    """Has each op that writes into an old state save what it overwrites, for `abut_undo`."""
    triples = zip(boundary.records, boundary.states, boundary.storages, strict=True)
    states = {
        views[old].buffer: each for each, port, old in triples if OVERWRITTEN in port.attributes
    }
    if not states:
        return
    for op in list(ops_outside_nests(boundary.block)):
        for value, view in _written(op, views):
            is_unknown = view.buffer.role is Role.UNKNOWN and view.buffer.aliases is None
            for buffer in states if is_unknown else view.buffer.aliases or [view.buffer]:
                if buffer in states:
                    _save(states[buffer], value, view, op, boundary)


def _written(op: ir.Operation, views: Views) -> Iterator[tuple[ir.Value, Strided]]:
    """All that `op` may write. An op that is not known may write all of its memrefs."""
    operands = list(op.operands)
    if op in views.view_ops or op.name.startswith(_ONLY_READ):
        return
    if op.name == "memref.store":
        view = views[operands[1]]
        element = view.at([views.integer(index) for index in operands[2:]])
        yield operands[1], Strided(view.buffer, element.address, (), (), ())
        return
    if op.name == "memref.copy":
        operands = operands[1:]
    elif op.name.startswith("linalg."):
        sizes = op.attributes.get("operandSegmentSizes")
        operands = operands[-1:] if sizes is None else operands[sizes[0] :]
    for value in operands:
        if isinstance(value.type, ir.MemRefType):
            yield value, views[value]


def _save(
    state: State, value: ir.Value, view: Strided, op: ir.Operation, boundary: Boundary
) -> None:
    code, splicer, item = HostCode(), boundary.premises.splicer, item_bytes(value.type)
    loops = [pair for pair in zip(view.sizes, view.strides, strict=True) if pair[0] != 1]
    run = ONE
    while inner := next((pair for pair in loops if pair[1] == run), None):
        loops.remove(inner)
        run *= inner[0]
    if view.buffer.role is Role.STATE:
        base = read_word(code, state.record + Record.POINTER)
    else:
        base = code.address_of(splicer.raw(value), value.type)
    failure = boundary.signature.new_failure(
        "cannot allocate the memory to undo this update", position_of(op.location)
    )

    def save(offset: Poly, outer: list[tuple[Poly, Poly]]) -> None:
        if outer:
            with code.loop(0, outer[0][0]) as index:
                save(offset + index * outer[0][1], outer[1:])
            return
        arguments = (FRAME, POINTER), state.record, base + offset * item, run * item
        is_saved = Poly.of(code.call("abut_save", *arguments, result="i64"))
        code.check(code.compare(is_saved, "ne", 0), failure)

    save(view.offset, loops)
    splicer.insert(code, op)
