"""Lets an object refuse a CPU that lacks its features, before it runs any instruction of theirs."""

from __future__ import annotations

from collections import defaultdict

from ..backend.kernels.cpus import ARCHITECTURES, ARM_FEATURES, X86_FEATURES, CpuidBit
from ..backend.kernels.emit.code import POINTER, Code
from ..backend.kernels.target import Target

FUNCTION = "abut_cpu_fits"
_SAVES_STATE = CpuidBit(1, 0, 2, 27)
_VECTOR_STATE = {"avx": 0x06, "avx512f": 0xE6}
"""The registers that the operating system must save, as bits of XCR0."""
_UNKNOWN, _FITS, _LACKS = range(3)


def any_cpu(target: Target) -> str:
    """The attributes of a function that must run on every CPU of the target's architecture."""
    cpu, feature, *_ = ARCHITECTURES[target.architecture]
    features = f'#llvm.target_features<["+{feature}"]>'
    return f'attributes {{target_cpu = "{cpu}", target_features = {features}}}'


def cpu_check(target: Target) -> str:
    """`abut_cpu_fits() -> i1`. It keeps its answer, since `cpuid` is slow in a virtual machine."""
    code, has_features = Code(), _x86_has_features if target.is_x86 else _arm_has_features
    answer = code.value(f"llvm.mlir.addressof @abut_cpu_answer : {POINTER}")
    atomic = "atomic monotonic {alignment = 4}"

    def has_answer(number: int) -> str:
        now = code.value(f"llvm.load %{answer} {atomic} : {POINTER} -> i32")
        return code.op('icmp "eq"', "i32", now, code.constant(number, "i32"))

    with code.when(has_answer(_UNKNOWN)):
        choices = code.constant(_FITS, "i32"), code.constant(_LACKS, "i32")
        found = code.op("select", "i1, i32", has_features(code, target), *choices)
        code.line(f"llvm.store %{found}, %{answer} {atomic} : i32, {POINTER}")
    code.line(f"llvm.return %{has_answer(_FITS)} : i1")
    return (
        "llvm.func extern_weak @getauxval(i64) -> i64\n"
        f"llvm.mlir.global internal @abut_cpu_answer({_UNKNOWN} : i32) : i32\n"
        f"llvm.func @{FUNCTION}() -> i1 {any_cpu(target)} {{\n{code}\n}}"
    )


def _arm_has_features(code: Code, target: Target) -> str:
    """Only Linux can tell. A program without its C library is taken to know its CPU."""
    fits = code.constant(1, "i1")
    if not target.features:
        return fits

    def ask() -> list[str]:
        found = fits
        for entry, bit in map(ARM_FEATURES.__getitem__, target.features):
            word = code.value(
                f"llvm.call @getauxval(%{code.constant(entry, 'i64')}) : (i64) -> i64"
            )
            shifted = code.op("lshr", "i64", word, code.constant(bit, "i64"))
            found = code.op("and", "i1", found, code.convert("trunc", shifted, "i64", "i1"))
        return [found]

    function = code.value(f"llvm.mlir.addressof @getauxval : {POINTER}")
    exists = code.op('icmp "ne"', POINTER, function, code.value(f"llvm.mlir.zero : {POINTER}"))
    return code.choose(exists, ["i1"], ask, lambda: [fits])[0]


def _x86_has_features(code: Code, target: Target) -> str:
    def ask(instruction: str, outputs: str, **inputs: int) -> list[str]:
        struct = f"!llvm.struct<({', '.join(['i32'] * len(outputs))})>"
        constraints = [*(f"={{{name}x}}" for name in outputs), *(f"{{{name}x}}" for name in inputs)]
        values = ", ".join(f"%{code.constant(value, 'i32')}" for value in inputs.values())
        types = ", ".join(["i32"] * len(inputs))
        text = f'"{instruction}", "{",".join(constraints)}" {values} : ({types}) -> {struct}'
        made = code.value(f"llvm.inline_asm has_side_effects {text}")
        return [
            code.value(f"llvm.extractvalue %{made}[{i}] : {struct}") for i in range(len(outputs))
        ]

    def has_all(register: str, bits: int) -> str:
        wanted = code.constant(bits, "i32")
        return code.op('icmp "eq"', "i32", code.op("and", "i32", register, wanted), wanted)

    state = max(
        (bits for name, bits in _VECTOR_STATE.items() if name in target.features), default=0
    )
    masks: dict[tuple[int, int, int], int] = defaultdict(int)
    for each in [*map(X86_FEATURES.__getitem__, target.features), *[_SAVES_STATE] * bool(state)]:
        masks[each[:3]] |= 1 << each.bit
    last_leaf = code.constant(max((leaf for leaf, _, _ in masks), default=0), "i32")
    fits = code.op('icmp "uge"', "i32", ask("cpuid", "abcd", a=0, c=0)[0], last_leaf)
    for (leaf, subleaf, register), bits in masks.items():
        fits = code.op(
            "and", "i1", fits, has_all(ask("cpuid", "abcd", a=leaf, c=subleaf)[register], bits)
        )
    if not state:
        return fits
    return code.choose(
        fits, ["i1"], lambda: [has_all(ask("xgetbv", "ad", c=0)[0], state)], lambda: [fits]
    )[0]
