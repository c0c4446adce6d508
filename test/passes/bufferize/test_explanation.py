import json
from itertools import pairwise
from xml.etree import ElementTree

import abut
import pytest
from abut.passes.driver.explanation import explain
from buffers import bufferized, copied_sizes
from programs import generate

PROGRAM = """!t = tensor<2x3xf32>
func.func @main(%x: tensor<2x6xf32>, %y: !t) -> (tensor<3x9xf32>, !t) {
  %p:2 = abut.split %x axis = 1 : (tensor<2x6xf32>) -> (!t, !t)
  %a = linalg.add ins(%p#0, %p#1 : !t, !t) outs(%y : !t) -> !t
  %ones = abut.ones_like %y : (!t) -> !t
  %c = abut.concat %a, %y, %ones axis = 1 : (!t, !t, !t) -> tensor<2x9xf32>
  %zero = arith.constant 0.0 : f32
  %r = tensor.pad %c low[1, 0] high[0, 0] {
  ^bb0(%i: index, %j: index):
    tensor.yield %zero : f32
  } : tensor<2x9xf32> to tensor<3x9xf32>
  return %r, %a : tensor<3x9xf32>, !t
}"""


def explained(text):
    unit = bufferized(text)
    with unit.active():
        return abut.Explanation(*explain(unit)), copied_sizes(unit)


@pytest.fixture(scope="module")
def explanation():
    return abut.compile(PROGRAM).explain()


def test_json_lists_each_op_with_its_line_and_bytes(explanation):
    ops = json.loads(explanation.json())["ops"]
    found = [
        (op["op"], op["location"]["line"], [(v["action"], v["bytes"]) for v in op["values"]])
        for op in ops
    ]
    assert found == [
        ("abut.split", 3, [("aliased", 24), ("aliased", 24)]),
        ("func.return", 4, [("copied", 24)]),
        ("abut.concat", 6, [("aliased", 24), ("copied", 24), ("filled", 24)]),
        ("tensor.pad", 8, [("aliased", 72)]),
    ]
    assert all(bool(v["reason"]) == (v["action"] == "copied") for op in ops for v in op["values"])


def test_totals(explanation):
    totals = json.loads(explanation.json())["totals"]
    assert totals["copied_bytes"] == explanation.copied_bytes == 48
    assert (totals["copies"], totals["aliased_bytes"], totals["filled_bytes"]) == (2, 144, 24)
    assert totals["peak_bytes"] == 3 * 9 * 4 + 24


def test_text_gives_the_place_and_the_reason(explanation):
    text = str(explanation)
    assert ":6:8: abut.concat\n  operand 0 (tensor<2x3xf32>): aliased, 24 bytes\n" in text
    assert "operand 1 (tensor<2x3xf32>): copied, 24 bytes, because it is a function arg" in text
    assert "because it is returned, and a result cannot be a view" in text
    assert "total: 48 bytes copied in 2 copies" in text


def test_the_peak_names_its_values_and_their_ops():
    """The second product reads the first and writes the widest."""
    sizes = [64, 64, 256, 32, 64]
    lines = [f"func.func @main(%v0: tensor<8x64xf32>, {weights(sizes)}) -> tensor<8x64xf32> {{"]
    for i, (k, n) in enumerate(pairwise(sizes)):
        out = f"tensor<8x{n}xf32>"
        lines.append(
            f"%z{i} = abut.zeros : () -> {out} %v{i + 1} = linalg.matmul ins(%v{i}, %w{i}"
            f" : tensor<8x{k}xf32>, tensor<{k}x{n}xf32>) outs(%z{i} : {out}) -> {out}"
        )
    explanation = abut.compile("\n".join([*lines, "return %v4 : tensor<8x64xf32> }"])).explain()
    wanted = [("tensor<8x256xf32>", 8192, 3), ("tensor<8x64xf32>", 2048, 2)]
    for key in ("peak", "arena_peak"):
        values = json.loads(explanation.json())[key]
        assert [(v["type"], v["bytes"], v["location"]["line"]) for v in values] == wanted
    picture = "".join(ElementTree.fromstring(explanation.svg()).itertext())
    for text in (str(explanation), picture):
        assert text.count("8192 bytes: tensor<8x256xf32>, from <text>:3:") == 2


def weights(sizes):
    return ", ".join(f"%w{i}: tensor<{k}x{n}xf32>" for i, (k, n) in enumerate(pairwise(sizes)))


def test_the_picture_marks_each_copy(explanation):
    svg = ElementTree.fromstring(explanation.svg())
    assert len(svg.findall(".//{*}circle")) == 2


@pytest.mark.parametrize("seed", range(100, 125))
def test_totals_are_the_copies_in_the_output(seed):
    explanation, sizes = explained(generate(seed, static=True).text)
    assert (explanation.copies, explanation.copied_bytes) == (len(sizes), sum(sizes))


def test_copies_of_dynamic_size_are_counted_apart():
    explanation = abut.compile("""func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
      %r = abut.concat %x, %x : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
      return %r : tensor<?xf32>
    }""").explain()
    assert (explanation.copies, explanation.dynamic_copies, explanation.copied_bytes) == (2, 2, 0)
    assert "dynamic size" in "".join(ElementTree.fromstring(explanation.svg()).itertext())


def test_a_program_without_buffers():
    explanation, _ = explained("func.func @main(%x: f32) -> f32 { return %x : f32 }")
    assert "0 bytes copied" in "".join(ElementTree.fromstring(explanation.svg()).itertext())


def test_markup_in_a_location_stays_text():
    name = '</title><script>alert("&")</script>\x01]]>'
    spelled = "".join(f"\\{byte:02X}" for byte in name.encode())
    text = PROGRAM.replace("(%y : !t) -> !t", f'(%y : !t) -> !t loc("{spelled}":1:2)')
    explanation, _ = explained(text)
    svg = ElementTree.fromstring(explanation.svg())
    assert not svg.findall(".//{*}script")
    assert name.replace("\x01", "\ufffd") in "".join(svg.itertext())
    assert any(name in op["location"].values() for op in json.loads(explanation.json())["ops"])


def test_a_named_location_is_no_tag():
    text = PROGRAM.replace("(%y : !t) -> !t", '(%y : !t) -> !t loc("abut.copy.0")')
    explanation, sizes = explained(text)
    assert explanation.copied_bytes == sum(sizes) == 48
    assert explanation.aliased_bytes == 144
