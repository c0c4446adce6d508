"""The tensors that bufferization may leave in another one's storage, and who reads them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from xdsl.ir import Block, SSAValue, Use

from ....dialect.analysis.op_table import INSPECTIONS, SLICES
from ....dialect.analysis.values import is_ranked, name_of
from ..place.lifetimes import never_aliases

CUTS = (*SLICES, "tensor.cast")


def aliases(values: Iterable[SSAValue], block: Block) -> set[SSAValue]:
    """The tensors of `block` that may lie in the storage of these read-only values."""
    found = set(pending := list(values))
    while pending:
        for use in pending.pop().uses:
            user = use.operation
            if user is block.last_op or never_aliases(user):
                continue
            owner = user.parent_op() if user.next_op is None else user
            new = set(filter(is_ranked, owner.results if owner else ())) - found
            found |= new
            pending += new
    return found


def reads(value: SSAValue, block: Block) -> Iterator[Use]:
    """Each use that may look at the elements in the storage of `value`."""
    for alias in aliases([value], block):
        yield from (u for u in alias.uses if name_of(u.operation) not in CUTS + INSPECTIONS)
