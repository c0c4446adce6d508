"""Programs that one-shot bufferization gets wrong on its own."""

import abut
import numpy as np
import pytest
from dialect_support import assert_computes, counting, function


@pytest.mark.parametrize("index", [0, 1, 5])
def test_an_update_of_what_a_switch_yields(index):
    body = """%c0 = arith.constant 0 : index
      %nine = arith.constant 9.0 : f32
      %a = arith.negf %x : <3>
      %s = scf.index_switch %i -> <3>
      case 0 { scf.yield %x : <3> }
      case 1 { scf.yield %a : <3> }
      default { %b = arith.mulf %x, %x : <3> scf.yield %b : <3> }
      %r = tensor.insert %nine into %s[%c0] : <3>
      %t = arith.addf %a, %a : <3>"""
    x = counting(3)
    chosen = {0: x, 1: -x}.get(index, x * x)
    source = function("%x: <3>, %i: index", body, "%r: <3>, %t: <3>")
    assert_computes(source, [x, np.int64(index)], [np.r_[np.float32(9), chosen[1:]], -2 * x])
    assert x.tolist() == [1, 2, 3]


def test_a_destination_that_is_written_only_on_its_diagonal():
    body = """%r = linalg.generic {
        indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i, i)>],
        iterator_types = ["parallel"]} ins(%d : <2>) outs(%x : <2x2>) {
      ^bb0(%a: f32, %old: f32):
        %n = arith.negf %a : f32
        linalg.yield %n : f32
      } -> <2x2>"""
    source = function("%x: <2x2>, %d: <2>", body, "%r: <2x2>")
    assert_computes(source, [counting(2, 2), counting(2, start=7)], np.float32([[-7, 2], [3, -8]]))


@pytest.mark.parametrize("returned", ["%a, %a", "%k, %a", "%chosen, %a"])
def test_a_caller_updates_a_result_of_a_call(returned):
    body = """%c0 = arith.constant 0 : index
      %p:2 = func.call @pair(%x, %flag) : (<3>, i1) -> (<3>, <3>)
      %r = tensor.insert %v into %p#0[%c0] : <3>"""
    callee = f"""func.func private @pair(%x: !t, %flag: i1) -> (!t, !t) attributes {{no_inline}} {{
      %a = arith.negf %x : !t
      %k = arith.constant dense<[1.0, 2.0, 3.0]> : !t
      %chosen = scf.if %flag -> !t {{ scf.yield %a : !t }}
        else {{ %e = math.exp %x : !t scf.yield %e : !t }}
      return {returned} : !t, !t }}"""
    main = function("%x: <3>, %flag: i1, %v: f32", body, "%r: <3>, %p#1: <3>")
    lowered = abut.lower(f"!t = tensor<3xf32>\n{callee}\n{main}")
    assert ["proved right" in each.message for each in lowered.diagnostics] == [True, True]


def test_a_slice_of_a_tensor_that_a_cast_shows_to_be_empty():
    body = """%c = tensor.cast %x : <2x0> to <2x?>
      %s = tensor.extract_slice %c[%i, 0] [1, %n] [1, 1] : <2x?> to <1x?>
      %w = tensor.insert_slice %s into %c[0, 0] [1, %n] [1, 1] : <1x?> into <2x?>
      %r = abut.concat %s, %y axis = 1 : (<1x?>, <1x3>) -> <1x?>"""
    source = function("%x: <2x0>, %y: <1x3>, %i: index, %n: index", body, "%r: <1x?>, %w: <2x?>")
    x, y = counting(2, 0), counting(1, 3)
    assert_computes(source, [x, y, np.int64(1), np.int64(0)], [y, x])


def test_an_empty_slice_at_the_end_of_a_tensor_that_a_cast_hides():
    body = """%c = tensor.cast %x : <2> to <?>
      %s = tensor.extract_slice %c[2] [%n] [1] : <?> to <?>
      %r = abut.concat %s, %x : (<?>, <2>) -> <?>"""
    x = counting(2)
    assert_computes(function("%x: <2>, %n: index", body, "%r: <?>"), [x, np.int64(0)], x)


@pytest.mark.parametrize(("part", "shape"), [("<1x?x?>", (1, 2, 3)), ("<?x1x?>", (2, 1, 3))])
def test_slices_that_keep_one_of_two_unit_dimensions(part, shape):
    box = "[1, %two, 1, %three] [1, 1, 1, 1]"
    body = f"""%two = arith.constant 2 : index
      %three = arith.constant 3 : index
      %part = tensor.extract_slice %y[0, 1, 0, 2] {box} : <1x5x1x6> to <1x?x1x?>
      %new = tensor.insert_slice %x into %part[0, 0, 0, 0] {box} : {part} into <1x?x1x?>
      %r = tensor.insert_slice %new into %y[0, 1, 0, 2] {box} : <1x?x1x?> into <1x5x1x6>
      %read = tensor.extract_slice %z[0, 0, 0, 1] {box} : <1x?x1x?> to {part}"""
    arguments = f"%x: {part}, %y: <1x5x1x6>, %z: <1x?x1x?>"
    source = function(arguments, body, f"%r: <1x5x1x6>, %read: {part}")
    x, y, wanted = -counting(*shape), counting(1, 5, 1, 6), counting(1, 5, 1, 6)
    wanted[0, 1:3, 0, 2:5] = x.reshape(2, 3)
    assert_computes(source, [x, y, y], [wanted, y[0, :2, 0, 1:4].reshape(shape)])
