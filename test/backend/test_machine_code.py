"""From the LLVM dialect to an object, for each target."""

import numpy as np
import pytest
from abut import Error
from abut.backend.kernels.target import Target
from abut.backend.machine_code import object_code, translate
from abut.bridge.mlir import ir, new_context
from llvmlite import binding as llvm
from torch_mlir.dialects.llvm import translate_module_to_llvmir


def patterns(bits):
    """Returns every pattern of 16 bits, or a seeded sample of wider ones with short decimals."""
    if bits == 16:
        return np.arange(0, 2**16, 7, dtype=np.uint16) ^ np.uint16(0x7C00)
    rng, unsigned = np.random.default_rng(0), np.dtype(f"u{bits // 8}")
    decimals = [0.0, -0.0, 0.1, 1e-45, 3e38, np.inf, -np.inf, np.nan, *rng.normal(size=99).round(3)]
    known = np.array(decimals, f"f{bits // 8}").view(unsigned)
    # Through a double, the decimal of the first of these rounds to its neighbour.
    odd = np.array([0x15AE43FD, 0x15AE43FE, known[5] + 1, known[7] + 1], unsigned)
    return np.concatenate([known, odd, np.frombuffer(rng.bytes(bits * 32), unsigned)])


@pytest.mark.parametrize("type", ["f16", "bf16", "f32", "f64"])
def test_float_constants_keep_their_bits(type):
    data = patterns(int(type[-2:]))
    value = f'dense<"0x{data.tobytes().hex()}"> : tensor<{data.size}x{type}>'
    with new_context(), ir.Location.unknown():
        module = ir.Module.parse(
            f"llvm.mlir.global @g({value}) : !llvm.array<{data.size} x {type}>"
        )
        assert data.tobytes() in object_code(module, Target.host(), is_optimized=False)


def test_llvmlite_still_cannot_read_the_floats_of_the_bindings():
    """Once this fails with the lowest llvmlite, `llvm_floats` can go."""
    with new_context(), ir.Location.unknown():
        module = ir.Module.parse("llvm.mlir.global @g(0x7F800000 : f32) : f32")
        llvm.parse_assembly(translate(module, Target.host()))
        with pytest.raises(RuntimeError, match="parsing error"):
            llvm.parse_assembly(translate_module_to_llvmir(module.operation))


@pytest.mark.parametrize(
    ("cpu", "features"),
    [(None, ()), ("neoverse-n1", ("dotprod",)), ("neoverse-v1", ("dotprod", "i8mm"))],
)
def test_features_of_arm_cpus(cpu, features):
    assert Target.named(cpu, "aarch64-linux-gnu").features == features


@pytest.mark.parametrize(
    ("cpu", "triple", "message"),
    [
        ("znver4", "aarch64-linux-gnu", "knows no aarch64 CPU named 'znver4'"),
        ("pentium-99", None, "knows no .* CPU named 'pentium-99'"),
        (None, "riscv64-linux-gnu", "cannot compile for the target 'riscv64-linux-gnu'"),
        (None, "aarch64-apple-darwin", "cannot compile for the target"),
    ],
)
def test_an_unknown_target_is_one_error(cpu, triple, message, capfd):
    with pytest.raises(Error, match=message):
        Target.named(cpu, triple)
    assert not capfd.readouterr().err
