"""Generated programs agree with numpy. `python test/support/programs.py 0 5000` runs more."""

import numpy as np
import programs
import pytest
from dialect_support import transformed

REORDERED_PARTS = 50359
"""Its arena has the parts of one op run in another order, which the checker must follow."""


@pytest.mark.parametrize("seed", [*range(24), REORDERED_PARTS])
def test_native(seed):
    programs.prove(case := programs.generate(seed))
    programs.check(case)


@pytest.mark.parametrize("seed", range(40, 46))
@pytest.mark.parametrize("backend", ["reference", "native-unfused"])
def test_other_backends(seed, backend):
    programs.check(programs.generate(seed), backend)


@pytest.mark.parametrize("trips", [0, 3])
def test_a_loop_yields_a_carried_concat_twice(trips):
    text = """!h = tensor<2xi32>
    !t = tensor<4xi32>
    func.func @main(%x: !t, %y: !t, %n: index) -> (!t, !t) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%s = %x, %t = %y) -> (!t, !t) {
        %u = linalg.add ins(%s, %t : !t, !t) outs(%t : !t) -> !t
        %p:2 = abut.split %u : (!t) -> (!h, !h)
        %a = linalg.add ins(%p#0, %p#1 : !h, !h) outs(%p#0 : !h) -> !h
        %b = linalg.sub ins(%p#0, %p#1 : !h, !h) outs(%p#1 : !h) -> !h
        %c = abut.concat %a, %b : (!h, !h) -> !t
        scf.yield %c, %c : !t, !t
      }
      return %r#0, %r#1 : !t, !t
    }"""
    s, t = inputs = np.int32([[1, 2, 3, 5], [7, 0, -2, 4]])
    for _ in range(trips):
        low, high = np.split(s + t, 2)
        s = t = np.concatenate([low + high, low - high])
    programs.check(programs.Case(text, [*inputs, np.int64(trips)], [s, t]))


@pytest.mark.parametrize(("whole", "part"), [("?", "6"), ("6", "?")])
def test_an_extent_is_static_in_only_one_of_a_slot_and_its_reshape(whole, part):
    rows = {"6": "2", "?": "?"}[part]
    text = f"""!s = tensor<{rows}x3xi32>
    !p = tensor<{part}xi32>
    !w = tensor<{whole}xi32>
    func.func @main(%x: !s, %y: tensor<?xi32>) -> tensor<?xi32> {{
      %a = arith.muli %x, %x : !s
      %flat = tensor.collapse_shape %a [[0, 1]] : !s into !p
      %cast = tensor.cast %flat : !p to !w
      %r = abut.concat %y, %cast : (tensor<?xi32>, !w) -> tensor<?xi32>
      return %r : tensor<?xi32>
    }}"""
    x, y = np.arange(6, dtype=np.int32).reshape(2, 3), np.int32([7, 8])
    for backend in ("native", "reference"):
        programs.check(programs.Case(text, [x, y], [np.r_[y, (x * x).ravel()]]), backend)
    assert transformed(text, "abut-bufferize").count("memref.copy") == 1


def test_the_checker_follows_a_transpose_that_upstream_folds():
    text = """func.func @main(%x: tensor<2xi32>) -> tensor<2xi32> {
      %e = tensor.empty() : tensor<2xi32>
      %t = linalg.transpose ins(%x : tensor<2xi32>) outs(%e : tensor<2xi32>) permutation = [0]
      %r = tensor.insert_slice %t into %e[0] [2] [1] : tensor<2xi32> into tensor<2xi32>
      return %r : tensor<2xi32>
    }"""
    x = np.int32([7, 8])
    programs.check(programs.Case(text, [x], [x]), "reference")


def test_an_empty_slot_at_the_very_end():
    text = """func.func @main(%x: tensor<2xi32>, %y: tensor<?xi32>) -> tensor<2xi32> {
      %a = arith.muli %y, %y : tensor<?xi32>
      %r = abut.concat %x, %a : (tensor<2xi32>, tensor<?xi32>) -> tensor<2xi32>
      return %r : tensor<2xi32>
    }"""
    x = np.int32([7, 8])
    programs.check(programs.Case(text, [x, x[:0]], [x]))
