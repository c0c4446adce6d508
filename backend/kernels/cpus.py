"""The architectures that code is made for, and the features of the CPUs that LLVM names."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

from llvmlite import binding as llvm

from ...core.diagnostics import Error

X86, ARM = "x86_64", "aarch64"


class CpuidBit(NamedTuple):
    leaf: int
    subleaf: int
    register: int
    """The registers eax, ebx, ecx and edx are 0 to 3."""
    bit: int


class HwcapBit(NamedTuple):
    entry: int
    """The number of the entry in Linux's auxiliary vector."""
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
"""Generated code may use only these. AVX512-BF16 is left out: its conversion flushes subnormals."""
ARM_FEATURES = {"dotprod": HwcapBit(16, 20), "i8mm": HwcapBit(26, 13)}


class Architecture(NamedTuple):
    plain_cpu: str
    plain_feature: str
    """Every CPU of the architecture has these vectors."""
    features: tuple[str, ...]
    examples: str


ARCHITECTURES = {
    X86: Architecture("x86-64", "sse2", tuple(X86_FEATURES), "x86-64-v3 or znver4"),
    ARM: Architecture("generic", "neon", tuple(ARM_FEATURES), "cortex-a72 or neoverse-n1"),
}


def architecture_of(triple: str) -> str:
    name = triple.partition("-")[0]
    return {"arm64": ARM, "amd64": X86}.get(name, name)


def full_triple(triple: str) -> str:
    """Spells out a triple such as `aarch64-linux-gnu`, and refuses one that abut cannot emit."""
    found = re.fullmatch(r"\w+(?:-(?:unknown|pc|none))?-linux(?:-(gnu|musl))?", triple, re.ASCII)
    if not found or architecture_of(triple) not in ARCHITECTURES:
        known = " and ".join(f"{name}-linux-gnu" for name in ARCHITECTURES)
        raise Error(f"abut cannot compile for the target {triple!r}; it knows {known}")
    return f"{architecture_of(triple)}-unknown-linux-{found[1] or 'gnu'}"


def target_machine(triple: str) -> llvm.TargetMachine:
    """Its code can go into a static program, a shared library or this process."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    return llvm.Target.from_triple(triple).create_target_machine(reloc="pic", codemodel="small")


def optimize(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2))
    builder.getModulePassManager().run(module, builder)


def features_of(triple: str, cpu: str) -> list[str]:
    """LLVM does not list them, but it inlines a function only if the caller has its features."""
    architecture = ARCHITECTURES[architecture_of(triple)]
    unknown = Error(
        f"LLVM knows no {architecture_of(triple)} CPU named {cpu!r}; try {architecture.examples}"
    )
    if not re.fullmatch(r"[\w.-]+", cpu, re.ASCII):
        raise unknown
    # Without this feature, the name of a 32-bit CPU would end the process.
    wide = "+64bit" if architecture_of(triple) == X86 else "+neon"
    head = f'(ptr %p) "target-cpu"="{cpu}" "target-features"="{wide}'
    callees, calls = "", ""
    for i, name in enumerate(architecture.features):
        callees += f'define void @f{i}{head},+{name}" {{ store volatile i32 0, ptr %p ret void }}\n'
        calls += f"call void @f{i}(ptr %p)\n"
    module = llvm.parse_assembly(f'{callees}define void @main{head}" {{\n{calls}ret void }}')
    module.triple = triple
    with _standard_error() as warnings:
        optimize(module, target_machine(triple))
        if warnings.tell():
            raise unknown
    left = str(module.get_function("main"))
    return [name for i, name in enumerate(architecture.features) if f"@f{i}(" not in left]


@contextmanager
def _standard_error() -> Iterator[IO[bytes]]:
    """A warning on standard error is LLVM's only report of an unknown CPU."""
    with tempfile.TemporaryFile(buffering=0) as file:
        own = os.dup(2)
        os.dup2(file.fileno(), 2)
        try:
            yield file
        finally:
            os.dup2(own, 2)
            os.close(own)
