import operator
import random
import tracemalloc
from itertools import combinations

import abut
import numpy as np
import pytest
from abut.backend.memory.arena import check_offsets, plan_arena, plan_offsets
from abut.core.dtypes import element_bytes
from abut.core.timeline import Interval, peak_bytes

SIZE = 128
MATRIX_BYTES = SIZE * SIZE * 4


def powers(count):
    """A chain of products, none of which can be fused into the next."""
    body = "".join(
        f"%p{i + 1} = linalg.matmul ins(%p{i}, %p{i} : !t, !t) outs(%zeros : !t) -> !t\n"
        for i in range(count)
    )
    return f"""!t = tensor<{SIZE}x{SIZE}xf32>
    func.func @main(%p0: !t) -> !t {{
      %zeros = arith.constant dense<0.0> : !t
      {body} return %p{count} : !t
    }}"""


@pytest.fixture(scope="module")
def chain():
    return abut.compile(powers(8))


@pytest.mark.parametrize("seed", range(20))
def test_buffers_that_live_together_never_overlap(seed):
    draw = random.Random(seed).randint
    guessed = [Interval(t := draw(0, 30), t + draw(0, 8), 64 * draw(1, 9)) for _ in range(40)]
    # To the planner, a float stands for a size that is known only at run time.
    for sizes in ([each.bytes for each in guessed], [64.0 * draw(0, 20) for _ in guessed]):
        offsets, total = plan_arena(guessed, sizes, operator.add, max, check=True)
        assert all(at % 64 == 0 and at + n <= total for at, n in zip(offsets, sizes, strict=True))
        for i, j in combinations(range(40), 2):
            if guessed[i].first <= guessed[j].last and guessed[j].first <= guessed[i].last:
                assert offsets[i] + sizes[i] <= offsets[j] or offsets[j] + sizes[j] <= offsets[i]


def test_small_dynamic_buffers_share_the_place_of_a_large_one():
    intervals = [Interval(0, 1, 256), Interval(1, 2, 64), *[Interval(2, 3, 64)] * 4]
    sizes = [3.0 * each.bytes for each in intervals]
    assert plan_arena(intervals, sizes, operator.add, max)[1] == 3 * 320


def test_dead_buffers_are_reused():
    intervals = [Interval(step, step + 1, 640) for step in range(6)]
    assert plan_offsets(intervals) == [0, 640] * 3
    assert peak_bytes(intervals) == 1280


@pytest.mark.parametrize("offsets", [[0, 0], [0, 127], [63, 0]])
def test_storage_that_is_reused_too_early_is_refused(offsets):
    with pytest.raises(abut.Error, match=r"reused too early.* step 2, but is live until step 2"):
        check_offsets([Interval(0, 2, 128), Interval(2, 3, 64)], offsets)


def test_a_compilation_checks_its_plan(monkeypatch):
    monkeypatch.setattr("abut.backend.memory.arena.plan_offsets", lambda all: [0] * len(all))
    with pytest.raises(abut.Error, match="reused too early"):
        abut.compile(powers(3))


def test_the_arena_does_not_grow_with_a_chain(chain):
    explanation = chain.explain()
    assert 2 * MATRIX_BYTES <= explanation.arena_live_bytes <= explanation.arena_bytes
    assert explanation.arena_bytes <= 3 * MATRIX_BYTES


def test_a_warm_call_allocates_only_its_result(chain):
    x = np.roll(np.eye(SIZE, dtype=np.float32), 1, 0)
    x[[0, 1]] = x[[1, 0]]
    chain(x)
    tracemalloc.start()
    result = chain(x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    np.testing.assert_array_equal(result, np.linalg.matrix_power(x, 2**8))
    assert peak < 1.2 * MATRIX_BYTES
    # What native code takes from the heap is hidden from tracemalloc.
    assert not chain._signature.uses_heap


def test_a_branch_that_is_not_taken_needs_no_storage():
    program = abut.compile("""
    func.func @main(%x: tensor<?x2xf32>, %sum: tensor<2x2xf32>) -> tensor<2x2xf32> {
      %c0 = arith.constant 0 : index
      %c3 = arith.constant 3 : index
      %n = tensor.dim %x, %c0 : tensor<?x2xf32>
      %is_long = arith.cmpi sgt, %n, %c3 : index
      %r = scf.if %is_long -> tensor<2x2xf32> {
        %m = arith.subi %n, %c3 : index
        %tail = tensor.extract_slice %x[3, 0] [%m, 2] [1, 1] : tensor<?x2xf32> to tensor<?x2xf32>
        %p = linalg.matmul ins(%tail, %sum : tensor<?x2xf32>, tensor<2x2xf32>)
            outs(%tail : tensor<?x2xf32>) -> tensor<?x2xf32>
        %e = tensor.empty(%m) : tensor<2x?xf32>
        %t = linalg.transpose ins(%p : tensor<?x2xf32>) outs(%e : tensor<2x?xf32>)
            permutation = [1, 0]
        %q = linalg.matmul ins(%t, %p : tensor<2x?xf32>, tensor<?x2xf32>)
            outs(%sum : tensor<2x2xf32>) -> tensor<2x2xf32>
        scf.yield %q : tensor<2x2xf32>
      } else {
        scf.yield %sum : tensor<2x2xf32>
      }
      return %r : tensor<2x2xf32>
    }""")
    x, start = np.arange(12, dtype=np.float32).reshape(6, 2), np.ones((2, 2), np.float32)
    product = x[3:] + x[3:] @ start
    np.testing.assert_array_equal(program(x, start), start + product.T @ product)
    np.testing.assert_array_equal(program(x[:1], start), start)


def test_an_element_has_the_size_that_llvm_gives_it():
    sizes = {"i1": 1, "i4": 1, "i24": 4, "f8E4M3FN": 1, "bf16": 2, "f80": 16, "index": 8}
    sizes |= {"complex<f16>": 4, "vector<f32>": 4, "vector<3xf32>": 16, "vector<32xi1>": 4}
    sizes |= {"vector<3x5xi16>": 48, "vector<16xindex>": 128, "memref<?x2xf32>": 56, "!llvm.ptr": 8}
    assert {name: element_bytes(name) for name in sizes} == sizes


def test_temporaries_of_wide_vectors_do_not_overlap():
    program = abut.compile("""!v = vector<32xf32>
    func.func @main(%x: f32, %y: f32, %i: index) -> (f32, f32) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c4 = arith.constant 4 : index
      %a = memref.alloc() : memref<4x!v>
      %b = memref.alloc() : memref<4x!v>
      %xs = vector.broadcast %x : f32 to !v
      %ys = vector.broadcast %y : f32 to !v
      scf.for %k = %c0 to %c4 step %c1 { memref.store %xs, %a[%k] : memref<4x!v> }
      scf.for %k = %c0 to %c4 step %c1 { memref.store %ys, %b[%k] : memref<4x!v> }
      %p = memref.load %a[%i] : memref<4x!v>
      %q = memref.load %b[%i] : memref<4x!v>
      %r = vector.extract %p[0] : f32 from !v
      %s = vector.extract %q[0] : f32 from !v
      return %r, %s : f32, f32
    }""")
    assert [float(each) for each in program(1.0, 2.0, 3)] == [1.0, 2.0]
