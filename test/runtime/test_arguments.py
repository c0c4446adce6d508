"""What a call accepts, and what it refuses."""

import array
import tracemalloc

import abut
import ml_dtypes
import numpy as np
import pytest
from calling import (
    ADD_AND_JOIN,
    DATA_DEPENDENT,
    add_and_join,
    compiled,
    concat_of_arguments,
    numbers,
)
from numpy.testing import assert_array_equal

JOIN = concat_of_arguments([(2, 3), (2, 3)], 1)
SCALARS = """
func.func @main(%x: tensor<f32>, %scale: f32, %n: i8, %flag: i1) -> (tensor<f32>, f32, i8, i1) {
  %value = tensor.extract %x[] : tensor<f32>
  %product = arith.mulf %value, %scale : f32
  return %x, %product, %n, %flag : tensor<f32>, f32, i8, i1
}"""
GOOD = numbers(2, 3)


def unaligned(x):
    copy = np.ndarray(x.shape, x.dtype, bytearray(x.nbytes + 1), 1)
    copy[...] = x
    assert not copy.flags.aligned
    return copy


def read_only(x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


class OnlyDLPack:
    def __init__(self, x):
        self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([GOOD], "takes 2 arguments, but got 1: argument 1 is missing"),
        ([GOOD] * 3, "takes 2 arguments, but got 3: argument 2 is extra"),
        ([GOOD, GOOD.T], r"argument 1 has shape \(3, 2\), but must have shape \(2, 3\)"),
        ([GOOD[0], GOOD], r"argument 0 has shape \(3,\)"),
        ([GOOD, GOOD.astype("f8")], "argument 1 has dtype float64, but must be float32"),
        ([GOOD, GOOD.astype("u4")], "argument 1 has dtype uint32"),
        ([GOOD, GOOD.astype(object)], "argument 1 has dtype object"),
        ([GOOD, GOOD.astype(GOOD.dtype.newbyteorder())], "argument 1 .* byte order"),
        ([GOOD, GOOD.tolist()], "argument 1 is a list"),
        ([GOOD, np.ma.masked_less(GOOD, 0)], "argument 1 is a MaskedArray"),
        ([None, GOOD], "argument 0 is a NoneType"),
        ([1.0, GOOD], "argument 0 "),
    ],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises(abut.Error, match=message):
        compiled(JOIN)(*arguments)


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        lambda x: x[::-1, ::-1],
        lambda x: x[::2, 1::3],
        lambda x: np.broadcast_to(x[:1], x.shape),
        lambda x: x[:0],
        lambda x: x[:, :0],
        read_only,
        unaligned,
    ],
    ids=["fortran", "reversed", "steps", "broadcast", "no-rows", "no-columns", "const", "odd"],
)
def test_ordinary_arrays(form):
    a, b = form(numbers(7, 37)), form(numbers(7, 37, seed=1))
    before, program = a.copy(), compiled(ADD_AND_JOIN)
    expected = add_and_join(a, b)
    assert_array_equal(program(a, b), expected, strict=True)
    assert_array_equal(program(a, b, out=np.empty_like(expected)), expected)
    assert_array_equal(program(a, a), add_and_join(a, a))
    assert_array_equal(a, before)


@pytest.mark.parametrize("kind", ["tensor", "memref"])
def test_an_argument_that_is_a_destination_is_not_written(kind):
    type = f"{kind}<2x3xf32>"
    add = f"linalg.add ins(%x, %x : {type}, {type}) outs(%x : {type})"
    body = f"%r = {add} -> {type}\n return %r" if kind == "tensor" else f"{add}\n return %x"
    x = GOOD.copy()
    result = abut.compile(f"func.func @main(%x: {type}) -> {type} {{ {body} : {type} }}")(x)
    assert_array_equal(result, 2 * GOOD)
    assert_array_equal(x, GOOD)


def test_a_returned_argument_is_a_new_array_each_time():
    program = abut.compile("""
      !t = tensor<2x3xf32>
      func.func @main(%x: !t) -> (!t, !t) { return %x, %x : !t, !t }""")
    first, second = program(GOOD)
    assert_array_equal([first, second], [GOOD, GOOD])
    assert not np.shares_memory(first, GOOD)
    assert not np.shares_memory(first, second)


def test_a_signless_type_takes_unsigned_arrays_but_an_unsigned_type_no_signed_ones():
    x = np.array([0, 200, 255], np.uint8)
    signless = abut.compile(concat_of_arguments([(3,), (3,)], 0, "i8"))
    assert_array_equal(signless(x, x), np.tile(x, 2).view(np.int8), strict=True)
    assert_array_equal(signless(x, x, out=np.empty(6, np.uint8)), np.tile(x, 2), strict=True)
    with pytest.raises(abut.Error, match="argument 0 has dtype uint16"):
        signless(x.astype(np.uint16), x)
    unsigned = abut.compile(concat_of_arguments([(3,), (3,)], 0, "ui8"))
    assert_array_equal(unsigned(x, x), np.tile(x, 2), strict=True)
    with pytest.raises(abut.Error, match="argument 1 has dtype int8"):
        unsigned(x, x.view(np.int8))


@pytest.mark.parametrize(
    ("element", "dtype"),
    [("i1", bool), ("bf16", ml_dtypes.bfloat16), ("f16", "f2"), ("complex<f64>", "c16")],
)
def test_dtypes_with_and_without_allocate(element, dtype):
    program = abut.compile(concat_of_arguments([(2, 3), (2, 3)], 1, element))
    (a, b), (result,) = program.allocate()
    a[...], b[...] = GOOD.astype(dtype), (GOOD > 0).astype(dtype)
    expected = np.concatenate([a, b], 1)
    assert_array_equal(program(a, b), expected, strict=True)
    assert_array_equal(program(a, b, out=result), expected, strict=True)


def test_scalars_and_rank_0():
    program = compiled(SCALARS)
    for x in (np.array(1.5, np.float32), np.float32(1.5), 1.5):
        results = program(x, 4, -3, True)
        assert [each.item() for each in results] == [1.5, 6.0, -3, True]
        assert [each.dtype for each in results] == ["f4", "f4", "i1", "?"]


@pytest.mark.parametrize(
    ("i", "value"), [(1, np.float64(2)), (1, 1j), (1, 1e40), (2, 2.5), (2, 300), (3, 1)]
)
def test_a_scalar_is_never_cast_to_another_kind_or_out_of_range(i, value):
    arguments = [1.5, 4.0, 3, True]
    arguments[i] = value
    with pytest.raises(abut.Error, match=f"argument {i} "):
        compiled(SCALARS)(*arguments)


@pytest.mark.parametrize("number", [0.0, np.float32(0)])
def test_a_number_cannot_receive_a_result(number):
    program = compiled(SCALARS)
    _, out = program.allocate()
    with pytest.raises(abut.Error, match=r"out\[1\] is read-only"):
        program(1.5, 4, 3, True, out=[out[0], number, *out[2:]])


@pytest.mark.parametrize("wrap", [OnlyDLPack, memoryview])
def test_dlpack_and_buffers_are_not_copied(wrap):
    program, a, out = compiled(ADD_AND_JOIN), numbers(256, 256), np.empty((256, 512), np.float32)
    target = wrap(out)
    tracemalloc.start()
    returned = program(wrap(a), wrap(a), out=target)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < a.nbytes / 4
    assert returned is target
    assert_array_equal(out, add_and_join(a, a))


def test_the_standard_librarys_arrays():
    program = abut.compile(concat_of_arguments([(2,), (None,)], 0, "ui8"))
    assert program(b"ab", array.array("B", b"cde")).tobytes() == b"abcde"


def test_a_program_works_after_a_failed_check():
    program = compiled(ADD_AND_JOIN)
    with pytest.raises(abut.Error, match=r"<text>:5:\d+: error: "):
        program(numbers(2, 3), numbers(4, 3))
    assert_array_equal(program(GOOD, GOOD), add_and_join(GOOD, GOOD))


def test_a_shape_that_depends_on_data():
    program = compiled(DATA_DEPENDENT)
    for n in (3, 0, 6):
        x = np.arange(6) + n
        with pytest.raises(abut.Error, match="7"):
            program(np.full(6, 7))
        assert_array_equal(program(x), x[:n], strict=True)
    for call in (program.allocate, lambda: program(x, out=np.empty(6, np.int64))):
        with pytest.raises(abut.Error, match="result 0 depends on data"):
            call()


def test_a_failed_allocation_is_an_error():
    program = abut.compile("""
      func.func @main(%n: index) -> tensor<?xf32> {
        %r = tensor.empty(%n) : tensor<?xf32>
        return %r : tensor<?xf32>
      }""")
    for n in (2**45, 2**62, -1):
        with pytest.raises(abut.Error):
            program(n)
    assert program(3).shape == (3,)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threads": 0}, "threads is 0"),
        ({"threads": 1.5}, "threads is 1.5"),
        ({"backend": "gpu"}, "unknown back end 'gpu'"),
        ({"entry": "absent"}, "no function named 'absent'"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(abut.Error, match=message):
        abut.compile(JOIN, **options)
