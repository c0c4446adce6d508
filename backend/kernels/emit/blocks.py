"""Emits loops over the blocks of cuts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from ....core.polynomial import ZERO, Poly
from ..ir.variables import Loops
from ..schedule.steps import Cut
from .lanes import Lanes


class NumberedBlocks:
    """The combinations of blocks, in the order of nested loops."""

    def __init__(self, cuts: Sequence[Cut], lanes: Lanes):
        self.cuts, self.lanes, code = cuts, lanes, lanes.code
        self.sizes = [block_size(cut, lanes) for cut in cuts]
        self.counts = [code.ceiling(c.extent, b) for c, b in zip(cuts, self.sizes, strict=True)]
        self.total = Poly.of(code.integer(Poly.product(self.counts)))

    def at(self, number: Poly) -> Lanes:
        """Knows the start and the length of each block in the combination with that number."""
        code, bound = self.lanes.code, {}
        for at, cut in reversed(list(enumerate(self.cuts))):
            own = code.remainder(number, self.counts[at]) if at else number
            number = code.quotient(number, self.counts[at]) if at else ZERO
            bound |= _names(cut, own * self.sizes[at], self.sizes[at], self.lanes)
        return self.lanes.at(bound)


def block_size(cut: Cut, lanes: Lanes) -> Poly:
    code, step = lanes.code, cut.multiple or 1
    extent, block, share = map(lanes.integer, (cut.extent, cut.block, cut.share))
    if share != 1 or step > 1:
        block = code.maximum(code.quotient(block, code.maximum(share, 1) * step), 1) * step
    if cut.multiple:
        extent = code.maximum(extent, 1)
        block = code.ceiling(extent, code.ceiling(extent, block) * step) * step
    return block


def _names(cut: Cut, start: Poly, block: Poly, lanes: Lanes) -> Loops:
    code = lanes.code
    start = start if start.constant is not None else Poly.of(code.integer(start))
    if cut.length == cut.block:
        return {cut.start_name: start}
    length = code.minimum(lanes.integer(cut.extent) - start, block)
    return {cut.start_name: start, cut.length_name: length}


@contextmanager
def nested_blocks(cuts: Sequence[Cut], lanes: Lanes) -> Iterator[Lanes]:
    blocks, bound = [block_size(cut, lanes) for cut in cuts], {}
    with ExitStack() as stack:
        for cut, block in zip(cuts, blocks, strict=True):
            start = stack.enter_context(lanes.code.loop(0, lanes.integer(cut.extent), block))
            bound |= _names(cut, start, block, lanes)
        yield lanes.at(bound)
