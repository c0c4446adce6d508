"""Computes a value where it is read, whatever the reader's loops, instead of storing it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace

from ....core.polynomial import Poly
from ..ir.buffers import Buffer
from ..ir.dependences import WINDOW, overlapping
from ..ir.expressions import Apply, Expr, Immediate, Invariant, Load, is_op, load, substitute
from ..ir.footprints import Footprint
from ..ir.nests import Nest, simplify_reduction
from ..ir.products import is_constant, products_of
from ..ir.variables import Reduced, magnitude, stays_within
from .scope import Scope

_MAX_NODES = 60
_LIGHT_NODES = 10
_LIGHT_OPS = ("mulf", "divf", "subf", "subi", "extf", "extsi", "extui", "sitofp", "uitofp")
"""Scaling and widening, which a product can do to a factor as it reads it."""
_MASK_OPS = ("cmpi", "select", "andi", "ori", "xori", "addi", "subi", "addf")

_IsWanted = Callable[[Nest, Nest, Footprint], bool]


def inline_moves(nests: list[Nest], scope: Scope) -> list[Nest]:
    """Transposes, broadcasts and other moves become the indexing of their readers."""
    return _inline(nests, scope, lambda producer, *_: _is_move(producer))


def inline_weights(nests: list[Nest], scope: Scope) -> list[Nest]:
    """Products widen and dequantize their weights themselves."""

    def is_wanted(producer: Nest, reader: Nest, read: Footprint) -> bool:
        if not producer.reads or not _is_from_constants(producer):
            return False
        return _is_from_constants(reader) or (_is_factor(read) and bool(products_of(reader)))

    return _inline(nests, scope, is_wanted)


def inline_computations(nests: list[Nest], scope: Scope) -> list[Nest]:
    """A computation with one reader moves into it, unless that would repeat it."""
    readers = Counter(read.buffer for nest in nests for read in nest.reads)
    writers = Counter(write.buffer for nest in nests for write in nest.writes)

    def is_wanted(producer: Nest, reader: Nest, read: Footprint) -> bool:
        if _is_move(producer) or (_is_of_indices(producer) and not _is_factor(read)):
            return True
        if magnitude(read.count) > magnitude(producer.count) or writers[read.buffer] > 1:
            return False
        if _is_factor(read) and products_of(reader):
            widens = any(each.type != producer.roots[0].type for each in producer.loads)
            return _is_light(producer) and (readers[read.buffer] == 1 or widens)
        is_read_once = readers[read.buffer] == 1 and read.count == Poly.product(read.loops.values())
        return is_read_once and len(producer.nodes) <= _MAX_NODES

    return _inline(nests, scope, is_wanted)


def _is_move(nest: Nest) -> bool:
    return isinstance(nest.roots[0], Load | Immediate | Invariant)


def _is_of_indices(nest: Nest) -> bool:
    """Whether it is a range or a mask of ranges, which is as quick to compute as to read."""
    steps = [expr for expr in nest.nodes if expr.args]
    is_cheap = len(steps) <= _LIGHT_NODES and all(is_op(expr, *_MASK_OPS) for expr in steps)
    return is_cheap and not nest.reads


def _is_light(nest: Nest) -> bool:
    steps = [expr for expr in nest.nodes if expr.args]
    return len(nest.nodes) <= _LIGHT_NODES and all(is_op(expr, *_LIGHT_OPS) for expr in steps)


def _is_from_constants(nest: Nest) -> bool:
    return all(buffer.recipe for buffer in nest.read.buffers) and all(map(is_constant, nest.roots))


def _is_factor(read: Footprint) -> bool:
    return any(isinstance(name, Reduced) for name in read.strides)


def _inline(nests: list[Nest], scope: Scope, is_wanted: _IsWanted) -> list[Nest]:
    done: list[Nest] = []
    writers: dict[Buffer, list[int]] = defaultdict(list)

    def producer_of(reader: Nest, read: Footprint) -> Nest | None:
        found = (at for at in writers[read.buffer][: -WINDOW - 1 : -1] if _writes(done[at], read))
        if not scope.is_local(read.buffer) or (at := next(found, None)) is None:
            return None
        producer = done[at]
        if len(producer.roots) != 1 or producer.reductions or not is_wanted(producer, reader, read):
            return None
        inputs = [each for each in producer.reads if not each.buffer.recipe]
        if inputs and len(done) - at > WINDOW:
            return None
        later = [*done[at:], reader] if inputs else []
        # An update in place is left to loop fusion, which drops the first store.
        is_overwritten = _writes(reader, read) or any(_writes(n, i) for n in later for i in inputs)
        return None if is_overwritten else producer

    for nest in nests:
        while changed := _take_in(nest, producer_of):
            nest = changed
        for buffer in nest.written.buffers:
            writers[buffer].append(len(done))
        done.append(nest)
    return done


def _writes(nest: Nest, footprint: Footprint) -> bool:
    return any(overlapping(nest.writes, [footprint]))


def _take_in(reader: Nest, producer_of: Callable[[Nest, Footprint], Nest | None]) -> Nest | None:
    """The reader with producers inlined, or else with a loop split so that one can be."""
    # One load may stand in two reductions of different extents.
    uses = Counter(read.access for read in reader.reads)
    values: dict[Expr, Expr] = {}
    origins, split = reader.origins, None
    for read in reader.reads:
        if uses[read.access] > 1 or load(read.access) not in reader.loads:
            continue
        if producer := producer_of(reader, read):
            if (value := _value_of(producer, read)) is None:
                split = split or _split_to_match(reader, read, producer)
            else:
                values[load(read.access)] = value
                origins += producer.origins if isinstance(value, Apply) else ()
    if not values:
        return split
    inlined = reader.rewrite(values.get).rewrite(simplify_reduction)
    return replace(inlined, origins=tuple(dict.fromkeys(origins)))


def _value_of(producer: Nest, read: Footprint) -> Expr | None:
    """What `read` finds, in the reader's variables."""
    if (coordinates := read.coordinates_in(producer.writes[0])) is None:
        producer = producer.coalesce()
        coordinates = read.coordinates_in(producer.writes[0])
    return None if coordinates is None else substitute(producer.roots, coordinates)[0]


def _split_to_match(reader: Nest, read: Footprint, producer: Nest) -> Nest | None:
    """A reshape may have merged loops of the producer, such as heads and their repeats."""
    write = producer.coalesce().writes[0]
    for name, digit in (read.digits_in(write) or {}).items():
        extent, loop = write.loops[name], next(iter(digit.names), "")
        if loop not in reader.loops or digit != Poly.of(loop):
            continue
        outer = reader.loops[loop].exact_quotient(extent)
        if outer and outer != 1 and not stays_within(digit, read.loops, extent):
            return reader.split(loop, extent)
    return None
