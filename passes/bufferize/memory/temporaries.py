"""The allocations of a function that an arena can hold, and why it cannot hold the others."""

from __future__ import annotations

from dataclasses import dataclass, field

from ....bridge.mlir import ir
from ....core.timeline import Interval
from ....dialect.analysis.op_table import BRANCHES
from .aliases import Aliases, Steps, ancestor_in, is_exit, parents_of

_IN_TURN = (*BRANCHES, "affine.for", "affine.if", "scf.execute_region", "scf.for", "scf.while")
"""The ops that never run a region several times at once."""
_SIZED = (ir.IntegerType, ir.IndexType, ir.FloatType, ir.ComplexType, ir.VectorType)
_ESCAPES = {
    "func.return": "it may be returned, so it outlives the call; ask for out-params",
    "memref.extract_aligned_pointer_as_index": "the program takes its address",
    "memref.realloc": "the program reallocates it",
    "bufferization.dealloc": "the program decides at run time whether to free it",
}


@dataclass(eq=False)
class Temporary:
    """One allocation, and those that take its bytes over because an op updates them in place."""

    alloc: ir.Operation
    aliases: Aliases
    bytes: int
    """Aligned. It is an estimate if the size is dynamic."""
    first: int = 0
    last: int = 0
    heirs: list[Temporary] = field(default_factory=list)

    @property
    def type(self) -> ir.MemRefType:
        return self.alloc.result.type

    @property
    def interval(self) -> Interval:
        return Interval(self.first, (self.heirs or [self])[-1].last, self.bytes)

    def find_lifetime(self, steps: Steps) -> None:
        """A use in a loop that the allocation is outside of lasts as long as that loop."""
        users = [op for op in self.aliases.users if op.name != "memref.dealloc"] or [self.alloc]
        for around in (self.alloc, *parents_of(self.alloc)):
            ops = [ancestor_in(around.block, user) for user in users]
            if all(ops):
                spans = [steps.spans[op] for op in ops]
                self.first, self.last = min(spans)[0], max(spans)[1]
                self.heirs = []
                return


def why_allocated(alloc: ir.Operation, aliases: Aliases) -> str | None:
    """Why it cannot be a view of an arena, whatever its size is."""
    type, around = alloc.result.type, list(parents_of(alloc))
    if type != ir.MemRefType.get(type.shape, type.element_type, None, type.memory_space):
        return "it has a layout, which a memref.view cannot have"
    if not isinstance(type.element_type, _SIZED):
        return f"the size of {type.element_type} is not known"
    if other := next((op for op in around if op.name not in _IN_TURN), None):
        return f"it is made in {other.name}, which may run its body several times at once"
    if any(len(region.blocks) > 1 for op in (alloc, *around) for region in op.parent.regions):
        return "it is made in a region of several blocks"
    for user in aliases.users:
        if user.name in _ESCAPES:
            return _ESCAPES[user.name]
        if user.name == "memref.dealloc" and user.operands[0] != alloc.result:
            return "the program frees it through another value"
        if user.name.endswith(".store") and user.operands[0] in aliases.values:
            return "the program stores a reference to it"
        loop = user.parent.operation
        if loop in around and loop.name not in BRANCHES and is_exit(user):
            return f"{loop.name} hands it on, so each trip needs a new one"
    return None
