"""What fusion removes shows in the workspace that a program needs."""

import abut
import numpy as np
import pytest

RNG = np.random.default_rng(0)


def run(text, *shapes):
    program = abut.compile(text)
    inputs = [RNG.standard_normal(shape, np.float32) for shape in shapes]
    return inputs, program(*inputs), program.explain().arena_bytes


@pytest.mark.parametrize("rows", ["37", "?"])
def test_reader_of_a_concat_is_cut_at_the_seam(rows):
    (x,), y, workspace = run(
        f"""!whole = tensor<{rows}x90xf32>
        !half = tensor<{rows}x45xf32>
        func.func @rotate(%x: !whole) -> !whole {{
          %p:2 = abut.split %x axis = 1 : (!whole) -> (!half, !half)
          %n = arith.negf %p#1 : !half
          %c = abut.concat %n, %p#0 axis = 1 : (!half, !half) -> !whole
          %y = arith.mulf %c, %x : !whole
          return %y : !whole
        }}""",
        (37, 90),
    )
    np.testing.assert_array_equal(y, np.concatenate([-x[:, 45:], x[:, :45]], 1) * x)
    assert workspace == 0


def test_value_with_several_uses_stays_in_registers():
    (x,), y, workspace = run(
        """!t = tensor<5x33xf32>
        func.func @f(%x: !t) -> tensor<5x66xf32> {
          %s = arith.mulf %x, %x : !t
          %a = arith.addf %s, %x : !t
          %b = arith.subf %s, %x : !t
          %y = abut.concat %a, %b axis = 1 : (!t, !t) -> tensor<5x66xf32>
          return %y : tensor<5x66xf32>
        }""",
        (5, 33),
    )
    np.testing.assert_array_equal(y, np.concatenate([x * x + x, x * x - x], 1))
    assert workspace == 0


MATMUL = """!t = tensor<48x48xf32>
func.func @f(%x: !t, %w: !t) -> !t {
  %zeros = abut.zeros_like %x : (!t) -> !t
  %turned = linalg.transpose ins(%w : !t) outs(%zeros : !t) permutation = [1, 0]
  %sums = linalg.matmul ins(%x, %turned : !t, !t) outs(%zeros : !t) -> !t
  %y = arith.maximumf %sums, %zeros : !t
  return %y : !t
}"""


def test_matmul_takes_in_its_transpose_and_activation():
    (x, w), y, workspace = run(MATMUL, (48, 48), (48, 48))
    np.testing.assert_allclose(y, np.maximum(x @ w.T, 0), rtol=1e-5, atol=1e-5)
    assert workspace == 0


def test_matmul_keeps_nan_and_infinity_where_they_belong():
    x, w = np.ones((2, 48, 48), np.float32)
    x[3, 5], w[7, 0] = np.nan, np.inf
    expected = np.full((48, 48), 48, np.float32)
    expected[:, 7], expected[3] = np.inf, np.nan
    np.testing.assert_array_equal(abut.compile(MATMUL)(x, w), expected)


def test_update_in_place_waits_for_a_shifted_reader():
    (x,), (shifted, updated), _ = run(
        """!t = tensor<64xf32>
        !s = tensor<32xf32>
        func.func @f(%x: !t) -> (!s, !t) {
          %a = arith.negf %x : !t
          %old = tensor.extract_slice %a[1] [32] [1] : !t to !s
          %b = arith.mulf %old, %old : !s
          %u = tensor.insert_slice %b into %a[0] [32] [1] : !s into !t
          return %b, %u : !s, !t
        }""",
        (64,),
    )
    np.testing.assert_array_equal(shifted, x[1:33] ** 2)
    np.testing.assert_array_equal(updated, np.concatenate([x[1:33] ** 2, -x[32:]]))


def test_matmul_over_no_terms_is_its_initial_value():
    program = abut.compile(
        """!y = tensor<40x40xf32>
        func.func @f(%x: tensor<40x?xf32>, %w: tensor<?x40xf32>) -> !y {
          %ones = abut.ones : () -> !y
          %y = linalg.matmul ins(%x, %w : tensor<40x?xf32>, tensor<?x40xf32>) outs(%ones : !y) -> !y
          return %y : !y
        }"""
    )
    for terms in (700, 0):
        x = np.ones((40, terms), np.float32)
        np.testing.assert_array_equal(program(x, x.T), np.full((40, 40), terms + 1))
