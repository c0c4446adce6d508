import abut
import numpy as np
import pytest
from dialect_support import assert_computes, built, counting, function, transformed
from xdsl.builder import Builder
from xdsl.rewriter import InsertPoint


def tangle(a, b, value):
    left, _, right = abut.split(abut.concat([a, b, a], -1), [2, 1, 5], 1)
    top, bottom = abut.split(right, 2)
    stacked = abut.concat([bottom, abut.full_like(top, value), abut.ones_like(top), top])
    return [stacked, left, abut.concat([left, abut.random_normal_like(b, 1), b], 1)]


@pytest.mark.parametrize("rows", [2, None])
def test_against_finite_differences(rows):
    module = built(tangle, ((rows, 3), "f64"), ((2, rows), "f64"), (None, "f64"))
    forward, backward = abut.compile(module), abut.compile(transformed(module, "abut-vjp"))
    random = np.random.default_rng(0)
    point = [random.normal(size=shape) for shape in [(2, 3), (2, 2), ()]]
    cotangents = [random.normal(size=result.shape) for result in forward(*point)]

    def loss(i, index, step):
        moved = [x.copy() for x in point]
        moved[i][index] += step
        return sum((y * g).sum() for y, g in zip(forward(*moved), cotangents, strict=True))

    for i, gradient in zip(range(3), backward(*point, *cotangents), strict=True):
        slopes = [loss(i, at, 0.5) - loss(i, at, -0.5) for at in np.ndindex(point[i].shape)]
        np.testing.assert_allclose(gradient, np.reshape(slopes, point[i].shape), atol=1e-12)


def test_a_cotangent_of_another_shape_is_refused():
    module = built(lambda x: abut.concat([x, x]), ((None,), "f32"))
    with pytest.raises(
        abut.Error, match="cotangent 0 has size 5 in dimension 0, but the result has 4"
    ):
        abut.compile(transformed(module, "abut-vjp"))(counting(2), counting(5))


def test_any_other_op_is_a_located_error():
    with pytest.raises(abut.Error, match=r"<text>:2:\d+: error: arith.negf has no gradient rule"):
        transformed(function("%x: <2>", "%r = arith.negf %x : <2>", "%r: <2>"), "abut-vjp")


def test_a_host_applies_the_public_rule():
    module = built(lambda x, g: [abut.split(x, [1, 2])[1], x][1:], ((3,), "f32"), ((2,), "f32"))
    main = module.body.block.first_op
    split, end = main.body.block.ops
    builder = Builder(InsertPoint.before(end))
    assert abut.vjp(split, [None, None], builder) == [None]
    end.operands = abut.vjp(split, [None, main.args[1]], builder)
    assert_computes(module, [counting(3), counting(2, start=8)], np.float32([0, 8, 9]))
    with pytest.raises(abut.Error, match="has 2 results, not 1"):
        abut.vjp(split, [None], builder)
    with pytest.raises(
        abut.Error, match=r"cotangent 0 is tensor<2xf32>, but the result is tensor<1x"
    ):
        abut.vjp(split, [main.args[1], None], builder)
