"""From tensors to memrefs, with concat operands and split parts as subviews."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..driver.base import BridgedPass
from .options import BufferizeOptions

if TYPE_CHECKING:
    from ..driver.compilation import Compilation


@dataclass(frozen=True)
class BufferizePass(BufferizeOptions, BridgedPass):
    """Gives each tensor a home, then runs upstream's one-shot bufferization on the rest.

    Producers write straight into their part of a concat, a pad or a stack, and split parts are
    subviews. What cannot be placed is copied by a visible `memref.copy`. With `place=false`, every
    operand is copied.

    With `out_params`, each tensor that a public function returns becomes a last memref argument.
    With `arena`, temporaries become views of a last argument of bytes. With `deallocate`, each
    allocation that is not returned is freed after its last use. With `checks=false`, abut's
    run-time checks are left out. With `slot_alignment=N`, an operand is copied unless its slot
    starts at a multiple of N bytes. An op that upstream cannot bufferize stays on tensors, between
    `to_tensor` and `to_buffer`; with `allow_unknown_ops=false` it is an error. docs/embedding.md
    has the details.

    An op keeps the destination that the program gives it, unless that saves a copy. With `native`,
    which is for abut's own back end, ops get new destinations wherever that helps them fuse.

    On its own it first runs the passes that it depends on, and lowers its checks to `cf.assert`.
    The pipelines, which run those themselves, set `standalone=false`.
    """

    name = "abut-bufferize"

    def run(self, unit: Compilation) -> None:
        from .steps import bufferize

        bufferize(unit, self)
