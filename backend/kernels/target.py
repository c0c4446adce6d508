"""The CPU that code is made for, and every constant that tunes the code to it."""

from __future__ import annotations

import platform
import re
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from llvmlite import binding as llvm

from ...core.diagnostics import Error
from ...core.signature import CACHE_LINE

KIB, MIB = 2**10, 2**20


class CpuidBit(NamedTuple):
    leaf: int
    subleaf: int
    register: int
    """0 to 3, for eax, ebx, ecx and edx."""
    bit: int


X86_FEATURES = {
    "sse3": CpuidBit(1, 0, 2, 0),
    "ssse3": CpuidBit(1, 0, 2, 9),
    "sse4.1": CpuidBit(1, 0, 2, 19),
    "sse4.2": CpuidBit(1, 0, 2, 20),
    "popcnt": CpuidBit(1, 0, 2, 23),
    "avx": CpuidBit(1, 0, 2, 28),
    "fma": CpuidBit(1, 0, 2, 12),
    "f16c": CpuidBit(1, 0, 2, 29),
    "avx2": CpuidBit(7, 0, 1, 5),
    "bmi": CpuidBit(7, 0, 1, 3),
    "bmi2": CpuidBit(7, 0, 1, 8),
    "avxvnni": CpuidBit(7, 1, 0, 4),
    "avx512f": CpuidBit(7, 0, 1, 16),
    "avx512dq": CpuidBit(7, 0, 1, 17),
    "avx512bw": CpuidBit(7, 0, 1, 30),
    "avx512vl": CpuidBit(7, 0, 1, 31),
    "avx512vnni": CpuidBit(7, 0, 2, 11),
}
"""All that generated code may use. AVX512-BF16 is left out: its conversion flushes subnormals."""


@dataclass(frozen=True)
class Target:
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
    """Composed on the stack before they are streamed out, past the cache."""
    prefetch_bytes: int = 4 * KIB
    """One page ahead, where the CPU's own prefetcher does not look."""
    prefetched_row_bytes: int = 64 * KIB
    """The widest row of which a part is asked for a whole row ahead."""
    interleave: int = 8
    """The widest stride that is read or written with whole vectors and shuffles."""
    transposed_tile: tuple[int, int] = (32, 128)
    """The rows and columns of an operand that are turned around on the stack at once."""
    fused_nodes: int = 200
    """Larger bodies spill registers, and take long to compile."""
    fused_stores: int = 32
    unrolled_steps: int = 25
    """A reduction this short is an elementwise expression, which fuses with its neighbours."""
    summed_terms: int = 256
    """The most terms that a loop adds one after another, which bounds the error of a long sum."""

    block_rows: tuple[int, ...] = (6, 2, 1)
    """Heights of a product's register block. Six row pointers fit the integer registers."""
    tile_rows: int = 192
    """Of one task of a product: its sums, at the widest panel, stay near the first-level cache."""
    panel_bytes: int = 256 * KIB
    """Of the packed factor, which stays in the second-level cache while all rows pass over it."""
    product_terms: int = 1024
    """The most terms that a register block adds one after another. A very long sum takes half."""
    thin_rows: int = 4
    """Up to this many rows, a factor is read where it lies: packing it would cost more."""
    winograd_channels: int = 16
    """With fewer on either side, the transforms cost more than they save."""
    winograd_pixels: int = 400
    """The fewest that pay for transforming, in each call, filters that are not constant."""
    winograd_bytes: int = 384 * KIB
    """Of the transformed input of one task, which stays in the second-level cache."""

    @staticmethod
    @cache
    def host() -> Target:
        present = llvm.get_host_cpu_features() if is_x86() else {}
        sizes = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
        largest = max((int(size.read_text().strip("K\n")) * KIB for size in sizes), default=0)
        usable = min(largest or Target.last_level_cache, Target.last_level_cache)
        features = [name for name in X86_FEATURES if present.get(name)]
        return Target.of(llvm.get_host_cpu_name(), features, usable)

    @staticmethod
    def named(cpu: str) -> Target:
        """Any of LLVM's names for a CPU of this machine's architecture."""
        if cpu == "native":
            return Target.host()
        if not is_x86():
            raise Error("only x86-64 can be compiled for another CPU than this one")
        is_name = re.fullmatch(r"[\w.-]+", cpu, re.ASCII)
        if "fxsr" not in (features := _features_of(cpu) if is_name else []):
            raise Error(f"LLVM knows no x86-64 CPU named {cpu!r}; try x86-64-v3 or znver4")
        return Target.of(cpu, [name for name in features if name in X86_FEATURES])

    @staticmethod
    def of(cpu: str, features: list[str], last_level_cache: int = last_level_cache) -> Target:
        vector_bytes = 64 if "avx512bw" in features else 32 if "avx" in features else 16
        registers = 16 if is_x86() and vector_bytes < 64 else 32
        return Target(cpu, tuple(features), vector_bytes, registers, last_level_cache)

    def for_threads(self, threads: int) -> Target:
        return replace(self, threads=threads)

    def lanes(self, item_bytes: int) -> int:
        return self.vector_bytes // item_bytes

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


def is_x86() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64")


def _features_of(cpu: str) -> list[str]:
    """LLVM does not list them, but it inlines a function only if the caller has its features."""
    names = ["fxsr", *X86_FEATURES]
    callees, calls = "", ""
    for i, name in enumerate(names):
        callees += f'define void @f{i}(ptr %p) "target-cpu"="x86-64" "target-features"="+{name}"'
        callees += " { store volatile i32 0, ptr %p\nret void }\n"
        calls += f"call void @f{i}(ptr %p)\n"
    caller = f'define void @main(ptr %p) "target-cpu"="{cpu}" "target-features"="+64bit"'
    llvm.initialize_native_target()
    machine = llvm.Target.from_default_triple().create_target_machine()
    module = llvm.parse_assembly(f"{callees}{caller} {{\n{calls}ret void }}")
    module.triple = machine.triple
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2))
    builder.getModulePassManager().run(module, builder)
    left = str(module.get_function("main"))
    return [name for i, name in enumerate(names) if f"@f{i}(" not in left]
