import abut
import numpy as np
import pytest
from dialect_support import assert_computes, counting, function, transformed


def type_of(array):
    return f"<{'x'.join(map(str, array.shape))}>"


def nhwc(x):
    return x.transpose(0, 2, 3, 1)


def nchw8c(x):
    return x.reshape(x.shape[0], -1, 8, *x.shape[2:]).transpose(0, 1, 3, 4, 2)


def nhwc8c(x):
    return nchw8c(x).transpose(0, 2, 3, 1, 4)


def conversion(name, source, plain, layout, to_plain):
    before, after = map(type_of, (plain, layout(plain))[:: -1 if to_plain else 1])
    empty = f"{name}_init = tensor.empty() : {after}\n{name} = linalg."
    if layout is nhwc:
        order = [0, 3, 1, 2] if to_plain else [0, 2, 3, 1]
        operands = f"ins({source} : {before}) outs({name}_init : {after})"
        return f"{empty}transpose {operands} permutation = {order}"
    order = "outer_dims_perm = [0, 2, 3, 1]" if layout is nhwc8c else ""
    tiles = f"{order} inner_dims_pos = [1] inner_tiles = [8] into {name}_init"
    return f"{empty}{'un' * to_plain}pack {source} {tiles} : {before} -> {after}"


@pytest.mark.parametrize("axis", [1, -1])
@pytest.mark.parametrize("layout", [nhwc, nchw8c, nhwc8c])
def test_conversions_cancel_around_a_concat_and_a_split(layout, axis):
    a, b = counting(2, 16, 3, 16), counting(2, 16, 3, 16, start=5000)
    c = np.concatenate([a, np.ones_like(a), b], axis)
    p, q = np.split(c, [8], axis)
    ta, tc, tp, tq = map(type_of, (a, c, p, q))
    body = f"""
      {conversion("%pa", "%a", a, layout, True)}
      {conversion("%pb", "%b", b, layout, True)}
      %o = abut.ones : () -> {ta}
      %c = abut.concat %pa, %o, %pb axis = {axis} : ({ta}, {ta}, {ta}) -> {tc}
      %p, %q = abut.split %c axis = {axis} sizes = [8, 40] : ({tc}) -> ({tp}, {tq})
      {conversion("%r", "%q", q, layout, False)}"""
    arguments = f"%a: {type_of(layout(a))}, %b: {type_of(layout(b))}"
    source = function(arguments, body, f"%p: {tp}, %r: {type_of(layout(q))}")
    moved = transformed(source, "abut-propagate-layout")
    assert moved.count(" = linalg.") == 1  # Only the small part is returned plain.
    assert_computes(moved, [layout(a), layout(b)], [p, layout(q)])


def test_dynamic_extents_are_still_checked():
    body = """
      %e = tensor.empty(%m) : <2x?>
      %ta = linalg.transpose ins(%a : <?x2>) outs(%e : <2x?>) permutation = [1, 0]
      %c = abut.concat %ta, %ta axis = 1 : (<2x?>, <2x?>) -> <2x6>
      %f = tensor.empty() : <6x2>
      %r = linalg.transpose ins(%c : <2x6>) outs(%f : <6x2>) permutation = [1, 0]"""
    source = function("%a: <?x2>, %m: index", body, "%r: <6x2>")
    moved, a = transformed(source, "abut-propagate-layout"), counting(3, 2)
    assert "linalg.transpose" not in moved
    assert_computes(moved, [a, 3], np.vstack([a, a]))
    with pytest.raises(abut.Error, match=r"has size 4 in dimension \d, but is declared with 6"):
        abut.compile(moved)(a[:2], 2)
