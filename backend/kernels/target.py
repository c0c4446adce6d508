"""The CPU that code is made for, and every constant that tunes the code to it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from llvmlite import binding as llvm

from ...core.diagnostics import Error
from ...core.signature import CACHE_LINE
from .cpus import ARCHITECTURES, X86, architecture_of, features_of, full_triple

KIB, MIB = 2**10, 2**20


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: tuple[str, ...]
    vector_bytes: int
    registers: int
    last_level_cache: int = 32 * MIB
    """At most this much is counted on: a larger cache is shared with too many other cores."""
    threads: int = 1
    """How many threads the tiles are sized for. Any number can run them."""

    parallel_work: int = 100_000
    """Scalar operations, below which one thread is done before another has started."""
    tile_bytes: int = 16 * KIB
    """Of each operand in one task of a band, so that a few fit the first-level cache."""
    row_bytes: int = 32 * KIB
    """The longest row that is still in the cache when the next nest of a band reads it."""
    band_stores: int = 48
    """More streams of stores than this defeat the CPU's write buffers."""
    staged_bytes: int = 2 * KIB
    """Composed in scratch before they are streamed out, past the cache."""
    prefetch_bytes: int = 4 * KIB
    """One page ahead, where the CPU's own prefetcher does not look."""
    prefetched_row_bytes: int = 64 * KIB
    """The widest row of which a part is asked for a whole row ahead."""
    interleave: int = 8
    """The widest stride that is read or written with whole vectors and shuffles."""
    transposed_tile: tuple[int, int] = (32, 128)
    """The rows and columns of an operand that are turned around in scratch at once."""
    fused_nodes: int = 200
    """Larger bodies spill registers, and take long to compile."""
    fused_stores: int = 32
    unrolled_steps: int = 25
    """A reduction this short is an elementwise expression, which fuses with its neighbours."""
    summed_terms: int = 128
    """The most terms that a loop adds one after another, which bounds the error of a long sum."""

    block_rows: tuple[int, ...] = (6, 4, 2, 1)
    """Heights of a product's register block. Six row pointers fit the integer registers."""
    tile_rows: int = 192
    """Of one task of a product: its sums, at the widest panel, stay near the first-level cache."""
    panel_bytes: int = 256 * KIB
    """Of the packed factor, which stays in the second-level cache while all rows pass over it."""
    product_terms: int = 1024
    """The most terms that a register block adds one after another. A very long sum takes half."""
    thin_rows: int = 4
    """Up to this many rows, a factor is read where it lies: packing it would cost more."""
    block_bytes: int = 2 * MIB
    """Of the scores of attention for each thread, which stay in the last-level cache."""
    winograd_channels: int = 16
    """With fewer on either side, the transforms cost more than they save."""
    winograd_pixels: int = 400
    """The fewest that pay for transforming, in each call, filters that are not constant."""
    winograd_bytes: int = 384 * KIB
    """Of the transformed input of one task, which stays in the second-level cache."""

    @staticmethod
    @cache
    def host() -> Target:
        triple, present = llvm.get_process_triple(), llvm.get_host_cpu_features()
        if architecture_of(triple) not in ARCHITECTURES:
            raise Error(f"abut makes native code for x86-64 and AArch64, but this is {triple}")
        sizes = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
        largest = max((int(size.read_text().strip("K\n")) * KIB for size in sizes), default=0)
        usable = min(largest or Target.last_level_cache, Target.last_level_cache)
        features = filter(present.get, ARCHITECTURES[architecture_of(triple)].features)
        return Target.of(triple, llvm.get_host_cpu_name(), list(features), usable)

    @staticmethod
    def named(cpu: str | None = None, triple: str | None = None) -> Target:
        """`cpu` is any of LLVM's names. By default it is this one, or the triple's plainest."""
        host = Target.host()
        if cpu is None and triple is None:
            return host
        triple = full_triple(triple) if triple else host.triple
        architecture = architecture_of(triple)
        if architecture != host.architecture and (cpu == "native" or architecture == X86):
            # The check of an x86 CPU is in assembly, which llvmlite reads only for its own host.
            what = "the CPU 'native'" if cpu == "native" else "x86-64"
            raise Error(f"an {host.architecture} machine cannot compile for {what} on {triple}")
        if cpu == "native":
            return replace(host, triple=triple)
        cpu = cpu or ARCHITECTURES[architecture].plain_cpu
        return Target.of(triple, cpu, features_of(triple, cpu))

    @staticmethod
    def of(
        triple: str, cpu: str, features: list[str], last_level_cache: int = last_level_cache
    ) -> Target:
        vector_bytes = 64 if "avx512bw" in features else 32 if "avx" in features else 16
        registers = 16 if architecture_of(triple) == X86 and vector_bytes < 64 else 32
        return Target(triple, cpu, tuple(features), vector_bytes, registers, last_level_cache)

    @property
    def architecture(self) -> str:
        return architecture_of(self.triple)

    @property
    def is_x86(self) -> bool:
        return self.architecture == X86

    def for_threads(self, threads: int) -> Target:
        return replace(self, threads=threads)

    def lanes(self, item_bytes: int) -> int:
        return self.vector_bytes // item_bytes

    @property
    def panel_vectors(self) -> int:
        """The widest register block. Four registers are left for the factors."""
        return (self.registers - 4) // self.block_rows[0]

    @property
    def widens_bytes(self) -> bool:
        """Whether it multiplies bytes exactly only as 16-bit numbers."""
        has_dots = {"avxvnni", "avx512vnni"} & set(self.features)
        return self.is_x86 and not has_dots and self.vector_bytes == 32 and "avx2" in self.features

    @property
    def tail_pieces(self) -> int:
        """A tail of up to this many narrower vectors beats a mask, which AVX2 is slow to store."""
        return 1 if self.vector_bytes == 64 else 3

    def can_mask(self, item_bytes: int) -> bool:
        """Whether loads and stores of such elements can leave out lanes."""
        return ("avx2" if item_bytes >= 4 else "avx512bw") in self.features

    def spread(self, count: int, item_bytes: int) -> int:
        """A pitch of an odd number of cache lines, so that rows use all sets of the cache."""
        line = CACHE_LINE // item_bytes
        return (-(-count // line) | 1) * line
