"""Replaces each segment by the launches of its kernels.

A launch is a row of a constant table, which keeps the entry function small: the number of its
site, the count of its inputs, and then its gate and each input as a word of the frame plus a
constant. Values that the function computes go into words of their own first.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from itertools import groupby

from ...core.polynomial import ZERO, Poly
from ...core.signature import Word
from ..kernels.emit.blocks import NumberedBlocks, block_size
from ..kernels.emit.code import FRAME, POINTER
from ..kernels.emit.frame import read_word, write_word
from ..kernels.emit.kernels import KernelEmitter
from ..kernels.emit.lanes import Lanes
from ..kernels.ir.buffers import ITEM_BYTES, Access, Buffer, Role
from ..kernels.ir.expressions import loads
from ..kernels.ir.variables import NonNegative
from ..kernels.schedule.steps import Argument, Launch, LaunchLoop
from ..kernels.target import Target
from ..memory.storage import Storage
from ..memory.store import Store
from ..nests.segments import Segment
from .boundary import Boundary
from .early import Early
from .host_code import HostCode

TABLE = "abut_launches"


@dataclass
class Tables:
    """What the functions of a module share."""

    kernels: KernelEmitter
    store: Store
    launches: list[int] = field(default_factory=list)


@dataclass
class Launcher:
    boundary: Boundary
    storage: Storage
    tables: Tables
    _on_heap: dict[Buffer, int] = field(default_factory=dict)
    _computed: dict[tuple[int, Poly], int] = field(default_factory=dict)

    def place(self, code: HostCode, buffer: Buffer) -> tuple[int, Poly]:
        """A word of the frame, and the bytes from the address in it."""
        if buffer.recipe:
            return Word.WEIGHTS, Poly.of(self.tables.store.offset(buffer))
        if buffer in self.storage.offsets:
            return Word.WORKSPACE, self.storage.offsets[buffer]
        if buffer in self._on_heap:
            return self._on_heap[buffer], ZERO
        value = self.storage.segments.views.memrefs[buffer]
        if value in self.boundary.pointers:
            return self.boundary.pointers[value], ZERO
        return Word.ZERO, code.address_of(self.boundary.premises.splicer.raw(value), value.type)

    def replace(self, segment: Segment) -> None:
        code, self._computed = HostCode(), {}
        Lanes(code, self.tables.kernels.target).evaluate(segment.checks)
        groups = [list(g) for _, g in groupby(segment.launches, lambda x: id(x.loop or x))]
        buffers = [dict.fromkeys(b for launch in group for b in launch.buffers) for group in groups]
        last = {b: at for at, used in enumerate(buffers) for b in used if self.storage.is_local(b)}
        for at, group in enumerate(groups):
            local = [buffer for buffer in buffers[at] if buffer in last]
            for buffer in local:
                self._allocate(code, buffer)
            if loop := group[0].loop:
                self._repeat(code, loop, group)
            else:
                self._launch(code, group[0])
            for buffer in (buffer for buffer in local if last[buffer] == at):
                self.storage.heap.free(code, read_word(code, self._on_heap[buffer]))
        self.boundary.premises.splicer.insert(code, segment.end)

    def _repeat(self, code: HostCode, loop: LaunchLoop, launches: list[Launch]) -> None:
        blocks = NumberedBlocks(loop.cuts, Lanes(code, self.tables.kernels.target))
        known = dict(self._computed)
        with code.loop(0, blocks.total) as number:
            lanes = blocks.at(number)
            for launch in launches:
                arguments = {n: x.substitute(lanes.bound) for n, x in launch.arguments.items()}
                gate = lanes.integer(launch.gate)
                self._launch(code, replace(launch, arguments=arguments, gate=gate))
                for define in launch.defines:
                    for buffer in (each.access.buffer for each in loads([define.value])):
                        word, offset = self.place(code, buffer)
                        address = code.integer(read_word(code, word) + offset)
                        lanes.unnamed[buffer] = code.convert("inttoptr", address, "i64", POINTER)
                    lanes = lanes.at({define.name: Poly.of(*lanes.evaluate([define.value]))})
        # The loop may not run at all.
        self._computed = known

    def _allocate(self, code: HostCode, buffer: Buffer) -> None:
        if buffer not in self._on_heap:
            each, word = self.storage.temporaries[buffer], self.boundary.signature.new_word()
            write_word(
                code, word, self.storage.heap.allocate(code, each.sizes, each.type, each.source)
            )
            self._on_heap[buffer] = word

    def _launch(self, code: HostCode, launch: Launch) -> None:
        sites, table = self.boundary.signature.launches, self.tables.launches
        row = code.pointer(_address(code, TABLE), len(table), "i64")
        table += [len(sites), len(launch.arguments)]
        sites.append(launch.site)
        for argument in (launch.gate, *launch.arguments.values()):
            table += self._entry(code, argument)
        kernel = _address(code, self.tables.kernels.function(launch))
        code.call("abut_launch", (FRAME, POINTER), (row, POINTER), (kernel, POINTER))
        if launch.may_fail:
            code.check(code.compare(read_word(code, Word.STATUS), "eq", 0), 0)

    def _entry(self, code: HostCode, argument: Argument) -> tuple[int, int]:
        word, value = Word.ZERO, argument
        if isinstance(value, Access):
            word, start = self.place(code, value.buffer)
            value = start + value.address * ITEM_BYTES[value.buffer.element]
        constant = value.terms.get((), 0)
        if (key := (word, value - constant))[1] != 0:
            if key not in self._computed:
                self._computed[key] = self.boundary.signature.new_word()
                base = ZERO if word == Word.ZERO else read_word(code, word)
                write_word(code, self._computed[key], base + key[1])
            word = self._computed[key]
        return int(word), (constant + 2**63) % 2**64 - 2**63

    def define_memrefs(self) -> None:
        """Gives the ops that are left the arrays that they use."""
        views, splicer = self.storage.segments.views, self.boundary.premises.splicer
        for buffer, value in list(views.memrefs.items()):
            is_placed = (
                buffer.recipe or buffer in self.storage.offsets or value in self.boundary.pointers
            )
            if buffer.escapes and is_placed and buffer.role is not Role.UNKNOWN:
                word, offset = self.place(code := HostCode(), buffer)
                # An argument comes before the checks that the sizes of its view may rely on.
                root = self.boundary.premises.roots.get(value)
                sizes, strides = (root or views[value]).sizes, (root and root.strides) or ()
                array = code.as_memref(read_word(code, word) + offset, sizes, value.type, strides)
                value.replace_all_uses_with(splicer.insert(code, value.owner, [array])[0])


def name_longest_blocks(segment: Segment, early: Early, target: Target) -> None:
    """Computes the longest block of each loop of launches, by which its buffers are sized."""
    splicer = early.premises.splicer
    for loop in filter(None, dict.fromkeys(launch.loop for launch in segment.launches)):
        cuts, code = [cut for cut in loop.cuts if cut.longest != cut.block], HostCode()
        sizes = [code.minimum(block_size(cut, Lanes(code, target)), cut.extent) for cut in cuts]
        outputs = [(code.integer(size), "i64") for size in sizes]
        is_early = early.knows(poly for cut in cuts for poly in (cut.extent, cut.share))
        values = (
            early.compute(code, outputs) if is_early else splicer.insert(code, segment.end, outputs)
        )
        for cut, value in zip(cuts, values, strict=True):
            splicer.word(value, NonNegative, *cut.longest.names)


def _address(code: HostCode, symbol: str) -> str:
    return code.pure(f"llvm.mlir.addressof @{symbol} : {POINTER}")
