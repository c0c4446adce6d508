"""Each copy is explained by its true cause, and dynamic sizes are counted for given shapes."""

import json

import abut
import numpy as np
import pytest
from staging import TYPES, explained

HEAD = """func.func @main(%x: !t, %y: !t, %flag: i1, %n: index, %v: f32) -> ({results}) {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %a = arith.negf %x : !t
  %b = arith.mulf %x, %y : !t
  {body} }}"""
JOIN = "%c = abut.concat %s, %b : (!t, !t) -> !w\n return %c : !w"

# The results, the body, and what the reason for each copy says.
CASES = {
    "argument of a result": ("!w", JOIN.replace("%s", "%x"), "allocate() avoid the copy"),
    "argument of a temporary": (
        "!w",
        "%c = abut.concat %x, %b : (!t, !t) -> !w\n %r = arith.subf %c, %c : !w\n"
        "%e = tensor.empty() : !w\n %s = linalg.add ins(%c, %r : !w, !w) outs(%e : !w) -> !w\n"
        "return %s : !w",
        "return the whole",
    ),
    "operand twice": ("!w", JOIN.replace("%s", "%b"), "as an earlier operand"),
    "unknown op": ("!w", '%s = "my.fft"(%x) : (!t) -> !t\n' + JOIN, "in place of my.fft"),
    "one arm": (
        "!w",
        "%s = scf.if %flag -> !t { %e = math.exp %x : !t scf.yield %e : !t }"
        " else { scf.yield %a : !t }\n" + JOIN,
        "in one arm it is defined outside this loop or branch; compute it inside (see line 6)",
    ),
    "no arm": (
        "!w",
        "%s = scf.index_switch %n -> !t case 0 { scf.yield %x : !t }"
        " default { scf.yield %a : !t }\n" + JOIN,
        "no arm of the scf.index_switch computes it",
    ),
    "size of a branch": (
        "tensor<?xf32>",
        """%s = scf.if %flag -> tensor<?xf32> {
          %o = abut.ones %n : (index) -> tensor<?xf32>
          scf.yield %o : tensor<?xf32>
        } else {
          %z = abut.zeros %c1 : (index) -> tensor<?xf32>
          scf.yield %z : tensor<?xf32>
        }
        %late = math.exp %x : !t
        %c = abut.concat %s, %late : (tensor<?xf32>, !t) -> tensor<?xf32>
        return %c : tensor<?xf32>""",
        "its size is known only once scf.if has made it",
    ),
    "concat outside an arm": (
        "tensor<24xf32>",
        """%j = abut.concat %a, %b : (!t, !t) -> !w
        %r = scf.if %flag -> tensor<24xf32> {
          %e = math.exp %x : !t
          %c = abut.concat %j, %e : (!w, !t) -> tensor<24xf32>
          scf.yield %c : tensor<24xf32>
        } else {
          %o = abut.ones : () -> tensor<24xf32>
          scf.yield %o : tensor<24xf32>
        }
        return %r : tensor<24xf32>""",
        "it is defined outside this loop or branch",
    ),
    "inserted argument": (
        "!w",
        """%o = abut.concat %a, %b : (!t, !t) -> !w
        %r = tensor.insert_slice %y into %o[%n] [8] [1] : !t into !w
        return %r : !w""",
        "it inserts a tensor that is stored elsewhere",
    ),
    "read-only argument": (
        "!t",
        "%r = tensor.insert %v into %x[%n] : !t\n return %r : !t",
        "it updates a function argument (see line 3), which is read-only; where abut is a stage",
    ),
    "constant": (
        "!t",
        "%k = arith.constant dense<[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0]> : !t\n"
        "%r = tensor.insert %v into %k[%n] : !t\n return %r : !t",
        "it updates a constant",
    ),
    "still needed": (
        "!t, !t",
        "%r = tensor.insert %v into %a[%n] : !t\n %l = math.exp %a : !t\n return %r, %l : !t, !t",
        "it updates a tensor that is still needed (see line 9); move that use",
    ),
    "slot": (
        "!w, f32",
        "%c = abut.concat %a, %b : (!t, !t) -> !w\n %r = tensor.insert %v into %a[%n] : !t\n"
        "%i = arith.addi %n, %c1 : index\n %e = tensor.extract %r[%i] : !t\n"
        "return %c, %e : !w, f32",
        "it updates a tensor that shares its buffer with others that are still needed",
    ),
    "each trip": (
        "f32",
        """%r = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %v) -> f32 {
          %u = tensor.insert %sum into %a[%i] : !t
          %e = tensor.extract %u[%c1] : !t
          scf.yield %e : f32
        }
        return %r : f32""",
        "each trip of the loop (see line 8) needs anew",
    ),
    "returned view": (
        "tensor<4xf32>",
        "%s = tensor.extract_slice %x[4] [4] [1] : !t to tensor<4xf32>\n return %s : tensor<4xf32>",
        "it is returned, and a result cannot be a view",
    ),
    "flattened view": (
        "f32",
        """%m = tensor.expand_shape %x [[0, 1]] output_shape [2, 4] : !t into tensor<2x4xf32>
        %s = tensor.extract_slice %m[0, 0] [2, 3] [1, 1] : tensor<2x4xf32> to tensor<2x3xf32>
        %f = tensor.collapse_shape %s [[0, 1]] : tensor<2x3xf32> into tensor<6xf32>
        %u = arith.negf %f : tensor<6xf32>
        %e = tensor.extract %u[%n] : tensor<6xf32>
        return %e : f32""",
        "it flattens dimensions that are not contiguous",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_reason_names_the_cause(name):
    results, body, reason = CASES[name]
    explanation = explained(TYPES + HEAD.format(results=results, body=body))
    assert explanation.copies == 1, str(explanation)
    assert reason in str(explanation)


def test_no_tag_is_left_in_a_location():
    results, body, _ = CASES["each trip"]
    assert 'loc("' not in abut.lower(
        TYPES + HEAD.format(results=results, body=body), locations=True
    ).text.replace('loc("<text>"', "")


DYNAMIC = """!d = tensor<?x?xf32>
func.func @main(%x: !d {abut.name = "image"}, %y: tensor<?x3xf32>, %n: index)
    -> (!d, !d, tensor<?xf32>) {
  %p:2 = abut.split %x axis = 1 : (!d) -> (!d, !d)
  %a = arith.negf %p#0 : !d
  %c = abut.concat %a, %y axis = 1 : (!d, tensor<?x3xf32>) -> !d
  %o = abut.ones %n : (index) -> tensor<?xf32>
  return %c, %p#1, %o : !d, !d, tensor<?xf32>
}"""


@pytest.fixture(scope="module")
def program():
    return abut.compile(DYNAMIC)


@pytest.mark.parametrize(
    "shapes", [[(5, 8), (5, 3), None], {"image": (5, 8), "in1": np.array([5, 3])}]
)
def test_bytes_for_the_shapes_that_are_named(program, shapes):
    half, y = 5 * 4 * 4, 5 * 3 * 4
    explanation = program.explain(shapes=shapes)
    assert (explanation.copies, explanation.dynamic_copies) == (2, 0)
    assert (explanation.copied_bytes, explanation.aliased_bytes) == (y + half, 3 * half)
    assert explanation.peak_bytes == (half + y) + half
    assert f"copied, {y} bytes" in str(explanation)
    assert json.loads(explanation.json())["totals"]["copied_bytes"] == y + half
    assert program.explain().dynamic_copies == 2


def test_a_shape_that_is_left_out_stays_dynamic(program):
    explanation = program.explain({"image": (5, 8)})
    assert (explanation.copied_bytes, explanation.dynamic_copies) == (80, 1)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(5, 8)], "the program has 3 arguments"),
        ({"picture": (5, 8)}, "no input named 'picture'; the program has image, in1, in2"),
        ([(5, 8), (5, 4), ()], r"argument 1 has shape \[\?, 3\], not \[5, 4\]"),
        ([(5, -8), None, None], "argument 0 has shape"),
        ([(5, "8"), None, None], "must be a list of ints"),
    ],
)
def test_wrong_shapes(program, shapes, message):
    with pytest.raises(abut.Error, match=message):
        program.explain(shapes)
