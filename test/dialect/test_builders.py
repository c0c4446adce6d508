import abut
import numpy as np
import pytest
from dialect_support import assert_computes, built, counting, transformed


def test_a_function_is_built_and_run_without_text():
    def body(x, n):
        a, b = abut.split(x, iter([n, np.int64(2)]), axis=-1)
        wide = abut.concat_((part for part in (abut.full_like(a, 2.5), abut.ones_like(b))), 1)
        return [abut.concat({"first": x, "second": wide}.values()), abut.zeros([n, 2], "ui8")]

    x = counting(2, 5)
    want = [np.vstack([x, np.float32([[2.5, 2.5, 2.5, 1, 1]] * 2)]), np.zeros((3, 2), np.uint8)]
    assert_computes(built(body, ((2, None), np.float32), (None, "index")), [x, 3], want)


@pytest.mark.parametrize(
    ("dtype", "element"),
    [(None, "f32"), (7, "i64"), (np.int32(16), "bf16"), ("i8", "i8"), (np.uint16, "ui16")],
)
def test_a_dtype_has_several_spellings(dtype, element):
    with abut.Function():
        assert str(abut.zeros(2, dtype).type) == f"tensor<2x{element}>"


def test_result_types_are_inferred():
    with abut.Function() as f:
        joined = abut.concat([f.argument((1, None), "i8"), f.argument((1, 3), "i8")])
        assert str(joined.type) == "tensor<2x3xi8>"
        assert str(abut.ones_like(joined).type) == "tensor<2x3xi8>"


def test_a_run_time_error_points_at_the_python_line():
    def body(x):
        return abut.split(x, 2)

    with pytest.raises(abut.Error) as raised:
        abut.compile(built(body, ((None,), "f32")))(counting(3))
    assert str(raised.value).startswith(f"{__file__}:{body.__code__.co_firstlineno + 1}:16: error:")
    assert "return abut.split(x, 2)" in str(raised.value)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: abut.concat([]), "concat C1"),
        (lambda x: abut.concat([x, abut.zeros((2, 4))]), "(?s)concat C5.*operand 1 is defined"),
        (lambda x: abut.concat([x], 2), "concat C4"),
        (lambda x: abut.concat([x], 0.5), "integer"),
        (lambda x: abut.concat([x, np.zeros(3)]), "operand 1 is a ndarray"),
        (lambda x: abut.concat(x), "not iterable"),
        (lambda x: abut.split(x, 0), "split S3"),
        (lambda x: abut.split(x, [3, -1]), "split S4"),
        (lambda x: abut.split(x, [x, 1]), "index"),
        (lambda x: abut.split(x, [1, 1], uneven=True), "split S6"),
        (lambda x: abut.zeros((2, -1)), "like L3"),
        (lambda x: abut.zeros((2**40, 2**40)), "the limit is"),
        (lambda x: abut.zeros_like(x, 8), "STRING"),
        (lambda x: abut.zeros_like(x, 17), "FLOAT8E4M3FN"),
        (lambda x: abut.zeros_like(x, "f33"), "like L2"),
        (lambda x: abut.zeros_like(x, True), "like L2"),
        (lambda x: abut.full(2, 2.5, "i32"), "like L5"),
        (lambda x: abut.full(2, 256, "ui8"), "like L5"),
        (lambda x: abut.full(2, 1j), "like L5"),
        (lambda x: abut.full(2, None), "like L5"),
        (lambda x: abut.full(2, "1"), "like L5"),
        (lambda x: abut.full(2, [1, 2]), "like L5"),
        (lambda x: abut.random_normal_like(x, 0, dtype="i32"), "like L4"),
        (lambda x: abut.random_normal(2, 2**64), "like L7"),
        (lambda x: abut.random_uniform(2, 0, high=np.inf), "like L8"),
    ],
)
def test_the_wrong_call_raises_and_leaves_a_valid_function(call, message):
    with abut.Function() as f:
        x = f.argument((2, 3))
        with pytest.raises(abut.Error, match=message) as raised:
            call(x)
        f.returns(x)
    assert str(raised.value).startswith(f"{__file__}:{call.__code__.co_firstlineno}:")
    assert "abut." not in transformed(f.module, "canonicalize")


def test_a_value_from_another_function_is_refused():
    with abut.Function() as other:
        foreign = other.argument((2,))
    with abut.Function() as f:
        with pytest.raises(abut.Error, match="operand 1 belongs to another function"):
            abut.concat([f.argument((2,)), foreign])
        with pytest.raises(abut.Error, match="operand 0 belongs to another function"):
            f.returns(foreign)


def test_ops_need_an_open_function():
    with pytest.raises(abut.Error, match="must be built inside"):
        abut.zeros(2)
    with abut.Function() as f:
        f.returns()
        with pytest.raises(abut.Error, match="after the function has returned"):
            abut.zeros(2)
        with pytest.raises(abut.Error, match="after the function has returned"):
            f.argument((2,))
