from __future__ import annotations

from collections import defaultdict

from ..ir.buffers import Buffer
from ..ir.footprints import Footprint
from ..ir.nests import Nest
from .scope import Scope


def drop_dead_stores(nests: list[Nest], scope: Scope) -> list[Nest]:
    """Removes the stores to temporaries that no later nest may read."""
    later_reads: dict[Buffer, list[Footprint]] = defaultdict(list)
    kept = []
    for nest in reversed(nests):
        live = [
            write.access
            for write in nest.writes
            if not scope.is_local(write.buffer)
            or any(map(write.may_overlap, reversed(later_reads[write.buffer])))
        ]
        if len(live) < len(nest.stores):
            nest = nest.with_stores({access: nest.stores[access] for access in live})
        if nest.roots:
            kept.append(nest)
            for read in nest.reads:
                later_reads[read.buffer].append(read)
    return kept[::-1]
