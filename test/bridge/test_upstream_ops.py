"""The kinds of upstream op that exports hold, on both back ends against numpy."""

import math
import re

import abut
import numpy as np
import pytest
from abut.bridge.mlir import new_context
from abut.tools import opt
from numpy.testing import assert_allclose
from torch_mlir import ir

X = np.random.default_rng(0).standard_normal((4, 6), np.float32)
MASKED = np.where(np.tri(4, 6, dtype=bool), X, -np.inf)
INDICES = np.array([3, 0, 3])
PRELUDE = """!x = tensor<4x6xf32>
#id = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
"""

# name: (text, [(arguments, expected results), ...])
CASES = {
    "softmax": (
        """func.func @main(%x: !x) -> !x {
          %e = tensor.empty() : !x
          %r = linalg.softmax dimension(1) ins(%x : !x) outs(%e : !x) -> !x
          return %r : !x
        }""",
        [([MASKED], [np.exp(MASKED) / np.exp(MASKED).sum(1, keepdims=True)])],
    ),
    "pack_unpack": (
        """!p = tensor<4x2x4xf32>
        func.func @main(%x: !x) -> (!p, !x) {
          %pad = arith.constant 9.0 : f32
          %e = tensor.empty() : !p
          %p = linalg.pack %x padding_value(%pad : f32) inner_dims_pos = [1] inner_tiles = [4]
              into %e : !x -> !p
          %n = arith.negf %p : !p
          %f = tensor.empty() : !x
          %u = linalg.unpack %n inner_dims_pos = [1] inner_tiles = [4] into %f : !p -> !x
          return %p, %u : !p, !x
        }""",
        [([X], [np.pad(X, [(0, 0), (0, 2)], constant_values=9).reshape(4, 2, 4), -X])],
    ),
    "arithmetic_on_tensors": (
        """func.func @main(%x: !x) -> (!x, tensor<4x6xi1>) {
          %half = arith.constant dense<0.5> : !x
          %e = math.erf %x : !x
          %m = arith.cmpf ogt, %x, %half : !x
          %r = arith.select %m, %half, %e : tensor<4x6xi1>, !x
          return %r, %m : !x, tensor<4x6xi1>
        }""",
        [([X], [np.where(X > 0.5, 0.5, np.vectorize(math.erf)(X)), X > 0.5])],
    ),
    "integer_powers": (
        """func.func @main(%x: !x, %n: i64) -> (!x, !x) {
          %three = arith.constant 3 : i64
          %r:2 = linalg.generic {indexing_maps = [#id, #id],
                                 iterator_types = ["parallel", "parallel"]} outs(%x, %x : !x, !x) {
          ^bb0(%a: f32, %b: f32):
            %cube = math.fpowi %a, %three : f32, i64
            %power = math.fpowi %b, %n : f32, i64
            linalg.yield %cube, %power : f32, f32
          } -> (!x, !x)
          return %r#0, %r#1 : !x, !x
        }""",
        [([X, n], [X**3, X**n]) for n in (-3, 0, 7)],
    ),
    "embedding": (
        """func.func @main(%x: !x, %at: tensor<?xi64>) -> tensor<?x6xf32> {
          %c0 = arith.constant 0 : index
          %n = tensor.dim %at, %c0 : tensor<?xi64>
          %r = tensor.generate %n {
          ^bb0(%i: index, %j: index):
            %k = tensor.extract %at[%i] : tensor<?xi64>
            %row = arith.index_cast %k : i64 to index
            %v = tensor.extract %x[%row, %j] : !x
            tensor.yield %v : f32
          } : tensor<?x6xf32>
          return %r : tensor<?x6xf32>
        }""",
        [([X, INDICES], [X[INDICES]]), ([X, INDICES[:0]], [X[:0]])],
    ),
    "argmax": (
        """func.func @main(%x: !x) -> tensor<4xi64> {
          %least = arith.constant dense<0xFF800000> : tensor<4xf32>
          %zero = arith.constant dense<0> : tensor<4xi64>
          %r:2 = linalg.generic {indexing_maps = [#id, #row, #row],
                                 iterator_types = ["parallel", "reduction"]}
              ins(%x : !x) outs(%least, %zero : tensor<4xf32>, tensor<4xi64>) {
          ^bb0(%v: f32, %best: f32, %at: i64):
            %j = linalg.index 1 : index
            %k = arith.index_cast %j : index to i64
            %better = arith.cmpf ogt, %v, %best : f32
            %m = arith.maximumf %v, %best : f32
            %a = arith.select %better, %k, %at : i64
            linalg.yield %m, %a : f32, i64
          } -> (tensor<4xf32>, tensor<4xi64>)
          return %r#1 : tensor<4xi64>
        }""",
        [([X - 9], [X.argmax(1)])],
    ),
    "scan_and_sort": (
        """func.func @main(%x: !x) -> tensor<12x6xf32> {
          %e = abut.zeros_like %x : (!x) -> !x
          %a = arith.constant dense<0.0> : tensor<4xf32>
          %s:2 = tm_tensor.scan dimension(1) inclusive(true) ins(%x : !x)
              outs(%e, %a : !x, tensor<4xf32>) {
          ^bb0(%p: f32, %q: f32):
            %sum = arith.addf %p, %q : f32
            tm_tensor.yield %sum : f32
          } -> !x, tensor<4xf32>
          %t = tm_tensor.sort dimension(1) outs(%x : !x) {
          ^bb0(%p: f32, %q: f32):
            %less = arith.cmpf ole, %p, %q : f32
            tm_tensor.yield %less : i1
          } -> !x
          %r = abut.concat %s#0, %t, %x axis = 0 : (!x, !x, !x) -> tensor<12x6xf32>
          return %r : tensor<12x6xf32>
        }""",
        [([X], [np.vstack([X.cumsum(1), np.sort(X), X])])],
    ),
    "branches": (
        """func.func @main(%x: !x, %c: i1) -> tensor<8x6xf32> {
          cf.cond_br %c, ^negate, ^join(%x : !x)
        ^negate:
          %n = arith.negf %x : !x
          cf.br ^join(%n : !x)
        ^join(%y: !x):
          %r = abut.concat %x, %y axis = 0 : (!x, !x) -> tensor<8x6xf32>
          return %r : tensor<8x6xf32>
        }""",
        [([X, True], [np.vstack([X, -X])]), ([X, False], [np.vstack([X, X])])],
    ),
    "loop_of_branches": (
        """func.func @main(%x: !x, %n: index) -> !x {
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          cf.br ^head(%c0, %x : index, !x)
        ^head(%i: index, %s: !x):
          %more = arith.cmpi slt, %i, %n : index
          cf.cond_br %more, ^body, ^exit
        ^body:
          %t = arith.addf %s, %x : !x
          %next = arith.addi %i, %c1 : index
          cf.br ^head(%next, %t : index, !x)
        ^exit:
          return %s : !x
        }""",
        [([X, 3], [X * 4]), ([X, 0], [X])],
    ),
}


@pytest.mark.parametrize("backend", ["native", "reference"])
@pytest.mark.parametrize("name", CASES)
def test_values(name, backend):
    text, calls = CASES[name]
    program = abut.compile(PRELUDE + text, backend=backend)
    for arguments, expected in calls:
        got = program(*arguments)
        for result, wanted in zip(got if isinstance(got, tuple) else [got], expected, strict=True):
            assert_allclose(result, wanted, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("level", ["linalg", "buffers", "llvm"])
@pytest.mark.parametrize("name", ["embedding", "scan_and_sort", "branches"])
def test_upstream_parses_each_level(name, level, tmp_path, capsys):
    (path := tmp_path / "in.mlir").write_text(PRELUDE + CASES[name][0])
    assert opt.main([str(path), f"--abut-to-{level}"]) == 0
    text = capsys.readouterr().out
    with new_context() as context:
        context.allow_unregistered_dialects = False
        assert ir.Module.parse(text).operation.verify()
    assert not re.search(r'(= |^ *)"?abut(_ir)?\.', text, re.MULTILINE)
    assert {"linalg": "tensor<", "buffers": "memref<", "llvm": "llvm.func"}[level] in text
