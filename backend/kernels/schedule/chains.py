"""Finds the chains of nests that can run a block of rows at a time, such as attention.

A product of two computed factors writes a large temporary, other nests work on it row by row, and
a second product sums each row away. Run in blocks, the temporaries between them hold only a block.
Rows stay whole, so a softmax needs no rescaling, and a call that fits one block runs as if uncut.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, islice

from ....core.polynomial import Poly
from ..ir.buffers import Buffer
from ..ir.dependences import WINDOW, conflicts, depends, overlapping
from ..ir.expressions import Expr, load, substitute
from ..ir.footprints import ANYWHERE, Footprint
from ..ir.nests import Nest, with_common_outer_loops
from ..ir.products import products_of
from ..ir.variables import Loops, at_most, magnitude, position_in, stays_within
from ..transforms.scope import Scope


@dataclass(frozen=True)
class Chain:
    nests: list[Nest]
    rows: Loops
    """The outer loops of all the nests. Their iterations are independent."""
    pitches: Mapping[Buffer, Poly]
    """The elements in one row of each temporary that only the chain uses."""
    scores: Buffer
    """The one that the first product writes."""


def with_chains(nests: list[Nest], scope: Scope) -> Iterator[Nest | Chain]:
    """The same work, in which the nests of each chain have become neighbours."""
    search, done = _ChainSearch(nests, scope), 0
    for at in range(len(nests)):
        if at < done or not search.is_first_product(at):
            continue
        trial, first = search.with_product_in_its_reader(at) or (search, at)
        if found := trial.chain_from(first, done):
            (chain, members), search = found, trial
            others = (search.nests[i] for i in range(done, members[-1]) if i not in members)
            yield from (nest for nest in others if nest.roots)
            yield chain
            done = members[-1] + 1
    yield from nests[done:]


@dataclass
class _ChainSearch:
    nests: list[Nest]
    scope: Scope

    @cached_property
    def users(self) -> dict[Buffer, list[int]]:
        users = defaultdict(list)
        for at, nest in enumerate(self.nests):
            for buffer in nest.read.buffers | nest.written.buffers:
                users[buffer].append(at)
        return users

    def is_own(self, buffer: Buffer) -> bool:
        return self.scope.is_local(buffer) and buffer not in self.scope.written_elsewhere

    def is_first_product(self, at: int) -> bool:
        nest = self.nests[at]
        if not nest.reductions or len(nest.stores) != 1 or not self.is_own(nest.writes[0].buffer):
            return False
        return not any(each.buffer.recipe for each in _factors(nest)) and bool(products_of(nest))

    def with_product_in_its_reader(self, at: int) -> tuple[_ChainSearch, int] | None:
        """Fusion leaves scores apart from their mask if either may be broadcast to the other."""
        product, scores = self.nests[at], self.nests[at].writes[0].buffer
        if not scores.checked or self.users[scores][:-1] != [at]:
            return None
        reader = self.nests[position := self.users[scores][-1]]
        writes = (each for nest in self.nests[at + 1 : position + 1] for each in nest.writes)
        if any(overlapping(writes, product.reads)) or not (both := _inlined(product, reader)):
            return None
        nests = [*self.nests]
        nests[at], nests[position] = Nest((), {}), both
        search = _ChainSearch(nests, self.scope)
        return (search, position) if search.is_first_product(position) else None

    def chain_from(self, at: int, earliest: int) -> tuple[Chain, list[int]] | None:
        """The chain whose first product is that nest, and the positions of its nests."""
        first, scores = self.nests[at], self.nests[at].writes[0].buffer
        if not (members := self.members(at, scores, earliest)):
            return None
        # The keys may span two loops, as the pixels of an image do.
        for name in islice(reversed([*first.normalize().loops]), 1, 3):
            pitch = next(iter(first.normalize().stores)).stride(name)
            if chain := self.chain_of(members, scores, pitch):
                return chain, members
        return None

    def members(self, first: int, scores: Buffer, earliest: int) -> list[int]:
        """All that touch a temporary as large as the scores, and what must stay between them."""
        large, found, is_summed_away = [scores], {first}, False
        for buffer in large:
            for at in (at for at in self.users[buffer] if at not in found):
                if at < earliest or abs(at - first) > 2 * WINDOW:
                    return []
                found.add(at)
                if products_of(nest := self.nests[at]):
                    is_summed_away = True
                    continue
                own = filter(self.is_own, nest.written.buffers.difference(large))
                large += [each for each in own if at_most(scores.count, each.count)]
        members: list[int] = []
        for at in range(min(found), max(found) + 1) if is_summed_away else ():
            if at in found or any(depends(self.nests[i], self.nests[at]) for i in members):
                members.append(at)
        return members

    def chain_of(self, members: list[int], scores: Buffer, pitch: Poly) -> Chain | None:
        found = _with_rows_outermost([self.nests[at] for at in members], {scores: pitch})
        if not found or not (common := with_common_outer_loops(found)):
            return None
        nests, rows = common
        seen: dict[Buffer, set[Poly | None]] = defaultdict(set)
        for footprint in (each for nest in nests for each in (*nest.writes, *nest.reads)):
            seen[footprint.buffer].add(_pitch(footprint, rows))
        pitches = {buffer: p for buffer, (p, *others) in seen.items() if p and not others}
        meetings = (pair for a, b in combinations(nests, 2) for pair in conflicts(a, b))
        if not all(a.buffer is b.buffer and a.buffer in pitches for a, b in meetings):
            return None
        inner = {
            buffer: pitch
            for buffer, pitch in pitches.items()
            if self.is_own(buffer) and set(self.users[buffer]) <= set(members)
        }
        return Chain(nests, rows, inner, scores) if scores in inner else None


def _factors(nest: Nest) -> list[Footprint]:
    """What its sum reads."""
    return [each for each in nest.reads if not each.strides.keys() <= nest.loops.keys()]


def _inlined(product: Nest, reader: Nest) -> Nest | None:
    """The reader, computing each element of the product where it would load it."""
    (write,), (value,) = product.writes, product.stores.values()
    read, *others = (
        each for each in (*reader.reads, *reader.writes) if each.buffer is write.buffer
    )
    is_plain = not (others or reader.reductions or product.assertions or ANYWHERE in read.loops)
    if not is_plain or read in reader.writes or not (digits := read.digits_in(write)):
        return None
    contiguous = {n for each in _factors(product) for n, step in each.strides.items() if step == 1}
    for name, digit in digits.items():
        extent = write.loops[name]
        # A factor that is contiguous along the loop would no longer be known to be.
        is_allowed = name not in contiguous and read.is_checked(digit, extent)
        if not is_allowed and not stays_within(digit, reader.loops, extent):
            return None
    inlined: dict[Expr, Expr] = {load(read.access): substitute([value], digits)[0]}
    both = reader.rewrite(inlined.get)
    return replace(both, origins=product.origins + reader.origins)


def _with_rows_outermost(
    nests: Sequence[Nest], pitches: dict[Buffer, Poly]
) -> list[tuple[Nest, int]] | None:
    """Each nest, with how many of its loops count rows. It learns that from a buffer of rows."""
    found: dict[Nest, tuple[Nest, int]] = {}
    for nest in (*nests, *reversed(nests)):
        known = next((x for x in (*nest.writes, *nest.reads) if x.buffer in pitches), None)
        if nest in found or known is None:
            continue
        names, pitch = list(nest.loops), pitches[known.buffer]
        rows = [n for n, s in known.strides.items() if n in names and s.exact_quotient(pitch)]
        rows.sort(key={name: -magnitude(s) for name, s in known.strides.items()}.__getitem__)
        order = [*rows, *(name for name in names if name not in rows)]
        found[nest] = nest.permute(list(map(names.index, order))), len(rows)
        for each in (*nest.writes, *nest.reads):
            if rows and (own := _pitch(each, {name: nest.loops[name] for name in rows})):
                pitches.setdefault(each.buffer, own)
    is_complete = len(found) == len(nests) and all(count for _, count in found.values())
    return [found[nest] for nest in nests] if is_complete else None


def _pitch(footprint: Footprint, rows: Loops) -> Poly | None:
    """The elements in a row, if each iteration of these loops keeps to its own row, in order."""
    address = footprint.access.address
    pitch = address.coefficient(list(rows)[-1])
    within = address - pitch * position_in(rows)
    if pitch == 0 or ANYWHERE in footprint.loops or not within.names.isdisjoint(rows):
        return None
    return pitch if stays_within(within, footprint.loops, pitch) else None
