"""`out=`, and the arrays of `allocate()`."""

import mmap
import tracemalloc

import abut
import numpy as np
import pytest
from calling import ADD_AND_JOIN, add_and_join, compiled, concat_of_arguments, numbers
from numpy.testing import assert_array_equal

A, B = numbers(5, 19), numbers(5, 19, seed=1)
TWO_RESULTS = """
!t = tensor<5x19xf32>
func.func @main(%a: !t, %b: !t) -> (!t, !t) {
  %empty = tensor.empty() : !t
  %sum = linalg.add ins(%a, %b : !t, !t) outs(%empty : !t) -> !t
  %product = linalg.mul ins(%sum, %b : !t, !t) outs(%empty : !t) -> !t
  return %sum, %product : !t, !t
}"""
APPEND_AND_SCORE = """
!rows = tensor<?x?x8xf32>
!row = tensor<?x1x8xf32>
!scores = tensor<?x?x1xf32>
func.func @main(%cache: !rows, %new: !row, %query: tensor<?x8x1xf32>) -> (!rows, !scores) {
  %keys = abut.concat %cache, %new axis = 1 : (!rows, !row) -> !rows
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %batch = tensor.dim %keys, %c0 : !rows
  %length = tensor.dim %keys, %c1 : !rows
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty(%batch, %length) : !scores
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !scores) -> !scores
  %scores = linalg.batch_matmul ins(%keys, %query : !rows, tensor<?x8x1xf32>)
      outs(%zeros : !scores) -> !scores
  return %keys, %scores : !rows, !scores
}"""


def peak_allocation(call):
    tracemalloc.start()
    call()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


@pytest.mark.parametrize(
    "view",
    [
        lambda block: block[:190].reshape(5, 38),
        lambda block: block[1:191].reshape(5, 38),
        lambda block: block.reshape(10, 100)[1:6, 3:41],
        lambda block: block.reshape(10, 100)[::2, :76:2],
        lambda block: block[:190].reshape(5, 38)[::-1, ::-1],
        lambda block: block[:190].reshape(38, 5).T,
    ],
    ids=["contiguous", "offset", "padded", "steps", "reversed", "fortran"],
)
@pytest.mark.parametrize("misalignment", [0, 1])
def test_out_is_written_and_nothing_around_it(view, misalignment):
    block = np.ndarray(1000, np.float32, bytearray(4001), misalignment)
    block[...] = 99
    expected, out = block.copy(), view(block)
    view(expected)[...] = add_and_join(A, B)
    assert compiled(ADD_AND_JOIN)(A, B, out=out) is out
    assert_array_equal(block, expected)


def test_a_strided_out_that_the_program_also_reads():
    both = np.zeros((5, 19, 2), np.float32)
    out = both[..., 0], both[..., 1]
    returned = compiled(TWO_RESULTS)(A, B, out=out)
    assert all(got is given for got, given in zip(returned, out, strict=True))
    assert_array_equal(both, np.stack([A + B, (A + B) * B], -1))


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (lambda y: y, "`out` has 1 arrays, but there are 2 results"),
        (lambda y: [y, y], r"out\[1\] overlaps out\[0\]"),
        (lambda y: [y, A], r"argument 0 overlaps out\[1\]"),
        (lambda y: [B[::-1], y], r"argument 1 overlaps out\[0\]"),
        (lambda y: [y, y[1:].copy()], r"out\[1\] has shape \(4, 19\)"),
        (lambda y: [y, y.astype("f8")], r"out\[1\] has dtype float64"),
        (lambda y: [y, np.broadcast_to(y.copy(), y.shape)], r"out\[1\] is read-only"),
        (lambda y: [y, np.ndarray(y.shape, "f4", y.copy(), 0, (0, 4))], r"out\[1\] repeats"),
        (lambda y: [y, np.ndarray(y.shape, "f4", y.copy(), 0, (4, 4))], r"out\[1\] repeats"),
    ],
)
def test_a_wrong_out_is_refused_before_anything_is_written(out, message):
    y = np.zeros_like(A)
    with pytest.raises(abut.Error, match=message):
        compiled(TWO_RESULTS)(A, B, out=out(y))
    assert not y.any()


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_concat_of_allocated_arguments_writes_nothing(axis, is_dynamic, tmp_path):
    shapes = [(*(6, 40, 50)[:axis], n, *(6, 40, 50)[axis + 1 :]) for n in (7, 1, 12)]
    declared = [(None,) * 3] * 3 if is_dynamic else shapes
    program = abut.compile(concat_of_arguments(declared, axis))
    arguments, (result,) = program.allocate(shapes if is_dynamic else None)
    values = [numbers(*shape, seed=i) for i, shape in enumerate(shapes)]
    for argument, value in zip(arguments, values, strict=True):
        assert np.shares_memory(result, argument)
        argument[...] = value
    expected = np.concatenate(values, axis)
    assert_array_equal(program(*arguments, out=result), expected)
    assert_array_equal(program(*values), expected)

    # A private mapping shows later changes of its file, except in pages that were written to.
    with (tmp_path / "result").open("w+b", buffering=0) as file:
        file.write(expected.tobytes())
        pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        mapped = np.ndarray(expected.shape, np.float32, pages)
        program(*np.split(mapped, [7, 8], axis), out=mapped)
        file.seek(0)
        file.write((expected + 1).tobytes())
    assert_array_equal(mapped, expected + 1)


def test_an_argument_in_its_slot_is_also_read_from_there():
    program = compiled(ADD_AND_JOIN)
    (a, b), (result,) = program.allocate([(300, 200), (300, 200)])
    assert np.shares_memory(a, result)
    assert not np.shares_memory(b, result)
    a[...], b[...] = numbers(300, 200), numbers(300, 200, seed=1)
    expected = add_and_join(a, b)
    assert_array_equal(program(a, b, out=result), expected)
    assert peak_allocation(lambda: program(a, b, out=result)) < a.nbytes / 4


def test_allocated_and_ordinary_arguments_mix_but_slots_cannot_be_swapped():
    program = abut.compile(concat_of_arguments([A.shape, A.shape], 1))
    (a, b), (result,) = program.allocate()
    a[...] = A
    assert_array_equal(program(a, B, out=result), np.concatenate([A, B], 1))
    with pytest.raises(abut.Error, match=r"argument 0 overlaps out\[0\], but is not exactly"):
        program(b, a, out=result)


def test_a_slot_that_the_program_overwrites_is_not_handed_out():
    program = abut.compile("""
      !part = tensor<5x19xf32>
      !whole = tensor<10x19xf32>
      func.func @main(%a: !part, %b: !part) -> !whole {
        %c = abut.concat %a, %b axis = 0 : (!part, !part) -> !whole
        %r = linalg.add ins(%c, %c : !whole, !whole) outs(%c : !whole) -> !whole
        return %r : !whole
      }""")
    (a, b), (result,) = program.allocate()
    a[...], b[...] = A, B
    assert_array_equal(program(a, b, out=result), 2 * np.concatenate([A, B]))
    assert_array_equal([a, b], [A, B])


@pytest.mark.parametrize("batch", [1, 3])
def test_a_cache_grows_through_prefixes_without_being_copied(batch):
    program, capacity = compiled(APPEND_AND_SCORE), 4000
    _, (cache, scores) = program.allocate([(batch, capacity - 1, 8), (batch, 1, 8), (batch, 8, 1)])
    rows, query = numbers(batch, capacity, 8), numbers(batch, 8, 1, seed=1)

    def step(n):
        out = cache[:, : n + 1], scores[:, : n + 1]
        program(cache[:, :n], rows[:, n : n + 1], query, out=out)

    for n in (*range(20), capacity - 3, capacity - 1):
        cache[:, :n], cache[:, n:] = rows[:, :n], 0
        step(n)
        assert_array_equal(cache[:, : n + 1], rows[:, : n + 1])
        assert_array_equal(scores[:, : n + 1], rows[:, : n + 1] @ query)
        assert not cache[:, n + 1 :].any()
    assert peak_allocation(lambda: step(capacity - 3)) < cache.nbytes / 4


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (None, "argument 0 is dynamic"),
        ([(2, 3)], "takes 2 shapes, but got 1"),
        ([(2, 3), (2,)], "argument 1 has shape"),
        ([(2, 3), (2, -3)], "argument 1 has shape"),
        ([(2, 3), (2, None)], "shape of argument 1"),
        ([(2, 3), 5], "shape of argument 1"),
        ([(2**40, 2**40)] * 2, "argument 0"),
        ([(2, 3), (4, 3)], "<text>:5"),
    ],
)
def test_allocate_refuses_wrong_shapes(shapes, message):
    with pytest.raises(abut.Error, match=message):
        compiled(ADD_AND_JOIN).allocate(shapes)
