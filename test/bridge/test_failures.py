"""A failure at run time is a located error, and the program works afterwards."""

import abut
import numpy as np
import pytest
from numpy.testing import assert_array_equal

pytestmark = pytest.mark.parametrize("backend", ["native", "reference"])
X = np.arange(6, dtype=np.float32)


def elementwise(body, size, type="i32"):
    """A program of `%r = f(%a, %b)` for each element, with `body` on line 6."""
    t = f"tensor<{size}x{type}>"
    return f"""#id = affine_map<(i) -> (i)>
    func.func @main(%x: {t}, %y: {t}) -> {t} {{
      %z = linalg.generic {{indexing_maps = [#id, #id], iterator_types = ["parallel"]}}
          ins(%y : {t}) outs(%x : {t}) {{
      ^bb0(%b: {type}, %a: {type}):
        {body}
        linalg.yield %r : {type}
      }} -> {t}
      return %z : {t}
    }}"""


@pytest.mark.parametrize("op", ["divsi", "divui", "remsi", "remui", "floordivsi", "ceildivsi"])
def test_division_by_zero(op, backend):
    program = abut.compile(elementwise(f"%r = arith.{op} %a, %b : i32", 37), backend=backend)
    x, y = np.arange(37, dtype=np.int32), np.full(37, 5, np.int32)
    with pytest.raises(abut.Error, match=r":6:\d+: error: integer division by zero"):
        program(x, np.where(x == 30, 0, y))
    expected = x % y if "rem" in op else -(-x // y) if "ceil" in op else x // y
    assert_array_equal(program(x, y), expected)


def test_division_by_a_constant_zero(backend):
    body = "%zero = arith.constant 0 : i32 %r = arith.divsi %a, %zero : i32"
    x = np.ones(4, np.int32)
    with pytest.raises(abut.Error, match="division by zero"):
        abut.compile(elementwise(body, 4), backend=backend)(x, x)


def test_division_of_constants_by_zero(backend):
    text = """func.func @main() -> tensor<2xi32> {
      %a = arith.constant dense<[4, 5]> : tensor<2xi32>
      %b = arith.constant dense<[2, 0]> : tensor<2xi32>
      %r = arith.divsi %a, %b : tensor<2xi32>
      return %r : tensor<2xi32>
    }"""
    with pytest.raises(abut.Error, match="division by zero"):
        abut.compile(text, backend=backend)()


def test_division_that_overflows(backend):
    program = abut.compile(elementwise("%r = arith.divsi %a, %b : i32", 1), backend=backend)
    with pytest.raises(abut.Error, match="overflows"):
        program(np.int32([-(2**31)]), np.int32([-1]))


def test_remainder_of_the_least_integer(backend):
    program = abut.compile(elementwise("%r = arith.remsi %a, %b : i32", 2), backend=backend)
    assert_array_equal(program(np.int32([-(2**31), -7]), np.int32([-1, 4])), [0, -3])


def test_affine_division_by_zero(backend):
    text = """func.func @main(%a: index, %b: index) -> index {
      %r = affine.apply affine_map<()[a, b] -> (a floordiv b)>()[%a, %b]
      return %r : index
    }"""
    program = abut.compile(text, backend=backend)
    with pytest.raises(abut.Error, match="division by zero"):
        program(7, 0)
    assert program(7, 2) == 3


def test_assertion_in_a_threaded_kernel(backend):
    body = (
        '%ok = arith.cmpi sge, %b, %a : i32 cf.assert %ok, "é {} %s" %r = arith.subi %b, %a : i32'
    )
    program = abut.compile(elementwise(body, "?"), backend=backend, threads=2)
    x = np.arange(1_000_000, dtype=np.int32)
    with pytest.raises(abut.Error, match=r":6:\d+: error: assertion failed: é"):
        program(x, np.minimum(x, 999_998))
    assert_array_equal(program(x, x * 2), x)


def test_assertion_in_a_loop(backend):
    text = """func.func @main(%x: tensor<6xf32>, %n: index) -> tensor<6xf32> {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c3 = arith.constant 3 : index
      %r = scf.for %i = %c0 to %n step %c1 iter_args(%s = %x) -> tensor<6xf32> {
        %ok = arith.cmpi ult, %i, %c3 : index
        cf.assert %ok, "too many steps"
        %t = arith.addf %s, %s : tensor<6xf32>
        scf.yield %t : tensor<6xf32>
      }
      return %r : tensor<6xf32>
    }"""
    program = abut.compile(text, backend=backend)
    with pytest.raises(abut.Error, match=r":7:9: error: assertion failed: too many steps"):
        program(X, 4)
    assert_array_equal(program(X, 3), X * 8)


def test_element_out_of_bounds(backend):
    text = """func.func @main(%x: tensor<?xf32>, %i: index, %j: index) -> tensor<?xf32> {
      %e = tensor.extract %x[%i] : tensor<?xf32>
      %r = tensor.insert %e into %x[%j] : tensor<?xf32>
      return %r : tensor<?xf32>
    }"""
    program = abut.compile(text, backend=backend)
    for i, j, line in [(6, 0, 2), (-1, 0, 2), (2**62, 0, 2), (0, 6, 3)]:
        with pytest.raises(abut.Error, match=rf":{line}:\d+: error: index {i + j} .*size 6"):
            program(X, i, j)
    assert_array_equal(program(X, 5, 0), [5, 1, 2, 3, 4, 5])


def test_element_outside_a_slice_but_inside_its_source(backend):
    text = """func.func @main(%x: tensor<6xf32>, %i: index) -> f32 {
      %p:2 = abut.split %x axis = 0 : (tensor<6xf32>) -> (tensor<3xf32>, tensor<3xf32>)
      %e = tensor.extract %p#0[%i] : tensor<3xf32>
      return %e : f32
    }"""
    with pytest.raises(abut.Error, match=r"index 4 .*size 3"):
        abut.compile(text, backend=backend)(X, 4)


def test_element_outside_a_fill(backend):
    text = """func.func @main(%i: index) -> f32 {
      %ones = abut.ones : () -> tensor<3xf32>
      %e = tensor.extract %ones[%i] : tensor<3xf32>
      return %e : f32
    }"""
    program = abut.compile(text, backend=backend)
    with pytest.raises(abut.Error, match=r":3:\d+: error: index 3 .*size 3"):
        program(3)
    assert program(2) == 1


def test_slice_out_of_bounds(backend):
    text = """func.func @main(%x: tensor<6xf32>, %o: index, %n: index, %s: index) -> tensor<?xf32> {
      %r = tensor.extract_slice %x[%o] [%n] [%s] : tensor<6xf32> to tensor<?xf32>
      return %r : tensor<?xf32>
    }"""
    program = abut.compile(text, backend=backend)
    for box in [(4, 3, 1), (-1, 2, 1), (0, -1, 1), (0, 4, 2), (0, 5, 2**62), (1, 3, -1)]:
        with pytest.raises(abut.Error, match=r":2:\d+: error: .*out of bounds"):
            program(X, *box)
    assert_array_equal(program(X, 1, 3, 2), X[1::2])


@pytest.mark.parametrize("returned", ["%t : tensor<?x?xf32>", "%e : f32"])
def test_allocation_that_fails_or_overflows(returned, backend):
    text = f"""func.func @main(%n: index, %m: index, %i: index) -> {returned.split(": ")[1]} {{
      %t = tensor.generate %n, %m {{
      ^bb0(%a: index, %b: index):
        %c = arith.index_cast %b : index to i32
        %v = arith.sitofp %c : i32 to f32
        tensor.yield %v : f32
      }} : tensor<?x?xf32>
      %c0 = arith.constant 0 : index
      %nine = arith.constant 9.0 : f32
      %u = tensor.insert %nine into %t[%i, %i] : tensor<?x?xf32>
      %e = tensor.extract %u[%c0, %i] : tensor<?x?xf32>
      return {returned}
    }}"""
    program = abut.compile(text, backend=backend)
    for extents in [(2**24, 2**24), (2**32, 2**32), (2**62, 4), (2**62 + 1, 4), (-1, -1)]:
        with pytest.raises(abut.Error, match=r"allocate|too large|negative|limit|memory"):
            program(*extents, 1)
    assert_array_equal(program(2, 3, 1), 1 if "%e" in returned else [[0, 1, 2]] * 2)
