"""Values whose shape changes in a loop or a branch, through all of upstream's passes."""

import re

import abut
import numpy as np
import pytest
from dialect_support import assert_computes, counting, function, transformed

INDICES = "%c0 = arith.constant 0 : index\n%c1 = arith.constant 1 : index\n"
# Each gives a value of a known size, in a type that hides it until upstream has folded.
STARTS = {
    "cast": "%start = tensor.cast %x : <4> to <?>",
    "slice": """%c4 = arith.constant 4 : index
      %start = tensor.extract_slice %x[0] [%c4] [1] : <4> to <?>""",
    "concat": """%p:2 = abut.split %x : (<4>) -> (<2>, <2>)
      %start = abut.concat %p#0, %p#1 : (<2>, <2>) -> <?>""",
}
STEPS = {
    "append": ("%next = abut.concat %s, %y : (<?>, <?>) -> <?>", lambda s, y: np.r_[s, y]),
    "prepend": (
        "%next = tensor.concat dim(0) %y, %s : (<?>, <?>) -> <?>",
        lambda s, y: np.r_[y, s],
    ),
    "shrink": (
        """%d = tensor.dim %s, %c0 : <?>
        %less = arith.subi %d, %c1 : index
        %next = tensor.extract_slice %s[1] [%less] [1] : <?> to <?>""",
        lambda s, y: s[1:],
    ),
}
LOOPS = {
    "for": """%r = scf.for %i = %c0 to %n step %c1 iter_args(%s = %start) -> <?> {{
        {}
        scf.yield %next : <?>
      }}""",
    "while": """%last, %r = scf.while (%j = %c0, %t = %start) : (index, <?>) -> (index, <?>) {{
        %go = arith.cmpi slt, %j, %n : index
        scf.condition(%go) %j, %t : index, <?>
      }} do {{
      ^body(%i: index, %s: <?>):
        {}
        %k = arith.addi %i, %c1 : index
        scf.yield %k, %next : index, <?>
      }}""",
}


def program(start, loop, step):
    body = f"{INDICES}{STARTS[start]}\n{LOOPS[loop].format(STEPS[step][0])}"
    return function("%x: <4>, %y: <?>, %n: index", body, "%r: <?>")


@pytest.mark.parametrize(
    ("start", "loop", "step"),
    [
        ("cast", "for", "append"),
        ("slice", "for", "prepend"),
        ("concat", "for", "shrink"),
        ("cast", "while", "shrink"),
        ("slice", "while", "append"),
    ],
)
def test_a_loop_changes_the_size_that_it_starts_with(start, loop, step):
    x, y, advance = counting(4), counting(3, start=10), STEPS[step][1]
    assert_computes(program(start, loop, step), [x, y, np.int64(2)], advance(advance(x, y), y))


def test_an_upstream_pipeline_leaves_the_type_of_a_growing_loop():
    text = transformed(program("cast", "for", "append"), "func.func(canonicalize{top-down=0})")
    assert "-> (tensor<?xf32>) {" in text


def test_an_extent_that_a_loop_keeps_becomes_static():
    body = f"""{INDICES}%start = tensor.cast %x : <4x2> to <?x?>
      %r = scf.for %i = %c0 to %n step %c1 iter_args(%s = %start) -> <?x?> {{
        %twice = linalg.add ins(%s, %s : <?x?>, <?x?>) outs(%s : <?x?>) -> <?x?>
        %next = abut.concat %twice, %s : (<?x?>, <?x?>) -> <?x?>
        scf.yield %next : <?x?>
      }}"""
    source, x = function("%x: <4x2>, %n: index", body, "%r: <?x?>"), counting(4, 2)
    assert "-> (tensor<?x2xf32>) {" in transformed(source, "canonicalize")
    assert_computes(source, [x, np.int64(2)], np.r_[4 * x, 2 * x, 2 * x, x])


def test_values_that_trade_places_keep_neither_size():
    body = f"""{INDICES}%a = tensor.cast %x : <4> to <?>
      %b = tensor.cast %y : <3> to <?>
      %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%s = %a, %t = %b) -> (<?>, <?>) {{
        scf.yield %t, %s : <?>, <?>
      }}
      %c = abut.concat %r#0, %r#0 : (<?>, <?>) -> <?>"""
    x, y = counting(4), counting(3, start=10)
    source = function("%x: <4>, %y: <3>, %n: index", body, "%c: <?>")
    assert_computes(source, [x, y, np.int64(3)], np.r_[y, y])


JOINED = """%a = arith.negf %x : <?x?>
  %b = arith.mulf %x, %x : <?x?>
  %c = abut.concat %a, %b axis = {axis} : (<?x?>, <?x?>) -> <?x?>
"""
CAST_TO_CONTIGUOUS = r"memref.cast .*strided<\[\?, 1\].*> to memref<\?x\?xf32>"
LEFT_HALF = """%c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : <?x?>
  %a = tensor.extract_slice %x[0, 0] [%rows, %n] [1, 1] : <?x?> to <?x?>
"""


@pytest.mark.parametrize(
    ("body", "results"),
    [
        pytest.param(JOINED.format(axis=1), "%a: <?x?>, %c: <?x?>", id="slot returned"),
        pytest.param(LEFT_HALF, "%a: <?x?>", id="slice returned"),
        pytest.param(
            JOINED.format(axis=1) + "func.call @external(%a) : (<?x?>) -> ()",
            "%c: <?x?>",
            id="slot passed",
        ),
    ],
)
def test_a_strided_view_is_copied_and_not_cast_to_contiguous(body, results):
    declaration = 'func.func private @external(tensor<?x?xf32> {bufferization.access = "read"})\n'
    text = abut.lower(declaration + function("%x: <?x?>, %n: index", body, results)).text
    assert not re.search(CAST_TO_CONTIGUOUS, text)
    assert text.count("memref.copy") == 1


def test_whole_rows_are_returned_where_they_lie():
    text = abut.lower(function("%x: <?x?>", JOINED.format(axis=0), "%a: <?x?>, %c: <?x?>")).text
    assert re.search(CAST_TO_CONTIGUOUS, text)
    assert "memref.copy" not in text
