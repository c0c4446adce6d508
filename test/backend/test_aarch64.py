"""Code for AArch64, run under emulation. `make test-arm` runs these."""

import os
import re

import abut
import emulation
import kernel_programs
import numpy as np
import product_programs
import programs
import pytest
from calling import ADD_AND_JOIN, DATA_DEPENDENT, add_and_join, numbers
from emulation import Emulated
from onnx.reference import ReferenceEvaluator
from onnx_models import RNG, assert_close, floats, parse, save

pytestmark = pytest.mark.arm
SEEDS = range(int(os.environ.get("ABUT_ARM_SEEDS", 8)))
CPUS = ("neoverse-n1", "generic", "neoverse-v1")


@pytest.fixture(autouse=True)
def _tools():
    assert emulation.IS_INSTALLED, "install qemu-user and gcc-aarch64-linux-gnu"


def check(text, inputs, expected, seed):
    (results,) = Emulated(text, "--threads", "3", cpu=CPUS[seed % 3]).run([(inputs, expected)])
    for got, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("seed", SEEDS)
def test_generated_program(seed):
    case = programs.generate(seed, static=True)
    check(case.text, case.inputs, case.expected, seed)


@pytest.mark.parametrize("seed", SEEDS)
def test_generated_kernel(seed):
    made = kernel_programs.Generator(seed)
    text, dtype = made.text(), kernel_programs.DTYPES[made.element]
    sides = made.arguments, made.results
    check(text, *([each.data.astype(dtype) for each in side] for side in sides), seed)


@pytest.mark.parametrize("seed", SEEDS)
def test_generated_product(seed):
    made = product_programs.Builder(seed)
    results = (made.network, made.matmul, made.integer_matmul, made.nibble_matmul)[seed % 4]()
    text = made.text(results)
    pairs = zip(results, abut.compile(text, backend="reference").outputs, strict=True)
    expected = [x.astype(port.dtype) for (*_, x), port in pairs]
    check(text, [x for *_, x in made.arguments], expected, seed)


def test_the_pool_shares_a_large_job():
    a, b = numbers(700, 333), numbers(700, 333, seed=1)
    check(ADD_AND_JOIN, [a, b], [add_and_join(a, b)], 0)


@pytest.mark.parametrize(
    ("cpu", "instructions"), list(zip(CPUS, [{"sdot"}, set(), {"usdot"}], strict=True))
)
def test_integer_products_take_the_dots_that_the_cpu_has(cpu, instructions, tmp_path):
    x, w = RNG.integers(0, 256, (13, 64), np.uint8), RNG.integers(-128, 128, (64, 96), np.int8)
    graph = "g (uint8[n,64] x) => (int32[n,96] y) { y = MatMulInteger(x, w) }"
    program, wanted = Emulated(save(tmp_path, graph, w=w), cpu=cpu), x.astype("i") @ w.astype("i")
    np.testing.assert_array_equal(program.run([([x], [wanted])])[0][0], wanted)
    assert set(re.findall(r"\b\w*dot\b", program.assembly())) == instructions
    if instructions:
        assert "lacks a feature" in program.run([([x], [wanted])], "cortex-a53", status=3)


def test_a_small_network_is_vector_code(tmp_path):
    model = parse(
        """g (float[1,16,20,20] x) => (float[1,32,10,10] y) {
          c = Conv<pads=[1,1,1,1]>(x, w)
          s = Sigmoid(c)
          both = Concat<axis=1>(x, s)
          p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(both)
          y = Softmax<axis=1>(p) }""",
        w=floats(16, 16, 3, 3) / 12,
    )
    x, program = floats(1, 16, 20, 20), Emulated(save(tmp_path, model))
    expected = ReferenceEvaluator(model).run(None, {"x": x})
    assert_close(tuple(program.run([([x], expected)])[0]), *expected)
    assert re.search(r"fmla\s+v\d+\.4s", program.assembly())


def test_a_stream_grows(tmp_path):
    graph = """g (float[n,64] past, float[m,64] x) => (float[64] y, float[k,64] present)
        <int64[1] rows = {0}> {
          present = Concat<axis=0>(past, x)
          y = ReduceSum<keepdims=0>(present, rows) }"""
    parts = [numbers(n, 64, seed=n) for n in (3, 1, 5000, 2)]
    sums = np.cumsum([each.sum(0) for each in parts], 0)
    program = Emulated(save(tmp_path, graph), "--state", "past=present")
    results = program.run([([x], [y]) for x, y in zip(parts, sums, strict=True)])
    np.testing.assert_array_equal(np.concatenate(results), sums)


def test_a_library_for_arm_is_refused_here(tmp_path):
    (source := tmp_path / "late.mlir").write_text(DATA_DEPENDENT)
    output = ["--target", "aarch64-linux-gnu", "-o", str(tmp_path / "late.so")]
    assert emulation.main([str(source), *output]) == 0
    with pytest.raises(abut.Error, match="the program is for aarch64"):
        abut.load(tmp_path / "late.so")
