"""The pipelines for another compiler change only what placement needs changed."""

import re

import abut
import numpy as np
import pytest
from dialect_support import BACKENDS, counting
from numpy.testing import assert_allclose, assert_array_equal
from staging import lowered

RELAYOUTS = """!p = tensor<2x2x4x4xf32>
!m = tensor<6x7xf32>
func.func @main(%x: !m) -> (!p, tensor<6x14xf32>) {
  %zero = arith.constant 0.0 : f32
  %e = tensor.empty() : !p
  %p = linalg.pack %x padding_value(%zero : f32) inner_dims_pos = [0, 1] inner_tiles = [4, 4]
    into %e : !m -> !p
  %f = tensor.empty() : !m
  %u = linalg.unpack %p inner_dims_pos = [0, 1] inner_tiles = [4, 4] into %f : !p -> !m
  %s = linalg.softmax dimension(1) ins(%x : !m) outs(%f : !m) -> !m
  %c = tensor.concat dim(1) %u, %s : (!m, !m) -> tensor<6x14xf32>
  return %p, %c : !p, tensor<6x14xf32>
}"""


def test_pack_unpack_and_softmax_stay_and_are_placed():
    text = lowered(RELAYOUTS)
    assert re.findall(r"linalg\.\w+", text) == ["linalg.pack", "linalg.unpack", "linalg.softmax"]
    assert (text.count("memref.alloc"), text.count("memref.copy")) == (2, 0)
    x = counting(6, 7) / 10
    packed, both = abut.compile(lowered(RELAYOUTS))(x)
    tiles = np.pad(x, ((0, 2), (0, 1))).reshape(2, 4, 2, 4).transpose(0, 2, 1, 3)
    assert_array_equal(packed, tiles)
    assert_allclose(both, np.hstack([x, np.exp(x) / np.exp(x).sum(1, keepdims=True)]), 1e-5)


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ("linalg.softmax dimension(0) ins(%x : !x) outs(%y : !x) -> !x", "but operand 0 has"),
        ("linalg.pack %x inner_dims_pos = [0] inner_tiles = [4] into %p : !x -> !p", "hold"),
        (
            "linalg.unpack %p inner_dims_pos = [0] inner_tiles = [4] into %x : !p -> !x",
            "hold",
        ),
    ],
)
def test_their_dynamic_extents_are_checked(op, message):
    type = op.split()[-1]
    assert message in lowered(f"""!x = tensor<?xf32>
    !p = tensor<?x4xf32>
    func.func @main(%x: !x, %y: !x, %p: !p) -> {type} {{ %r = {op}
      return %r : {type} }}""")


def test_affine_loops_stay_unless_they_make_tensors():
    text = lowered("""func.func @plain(%m: memref<8xf32>, %i: index) -> f32 {
      %v = affine.load %m[%i + 1] : memref<8xf32>
      return %v : f32 }
    func.func @main(%x: !t, %m: memref<8xf32>) -> !t {
      affine.for %i = 0 to 7 {
        %v = tensor.extract %x[%i] : !t
        affine.store %v, %m[%i + 1] : memref<8xf32> } {my.unroll}
      %r = affine.for %i = 0 to 3 iter_args(%s = %x) -> !t {
        %n = arith.negf %s : !t
        affine.yield %n : !t }
      return %r : !t }""")
    assert re.findall(r"(?:affine|scf)\.(?:for|load|store)", text) == [
        "affine.load", "affine.for", "affine.store", "scf.for",
    ]  # fmt: skip
    assert "my.unroll" in text and "tensor" not in text


def test_a_splat_that_is_only_read_stays_a_constant():
    text = lowered("""!h = tensor<4xf32>
    func.func @main(%x: !t) -> (!t, !h) {
      %k = arith.constant dense<2.0> : !t
      %e = tensor.empty() : !t
      %r = linalg.add ins(%x, %k : !t, !t) outs(%e : !t) -> !t
      %a = tensor.extract_slice %k[0] [4] [1] : !t to !h
      %b = tensor.extract_slice %k[4] [4] [1] : !t to !h
      %f = tensor.empty() : !h
      %s = linalg.div ins(%a, %b : !h, !h) outs(%f : !h) -> !h
      return %r, %s : !t, !h }""")
    assert text.count("memref.alloc") == 2 and "linalg.fill" not in text


TAGGED = """#same = affine_map<(i) -> (i)>
func.func private @callee(%x: !t) -> !t attributes {tag.callee} {
  %r = arith.negf %x {tag.scalar} : !t
  return %r : !t }
func.func @main(%x: !t {tag.argument}, %c: i1) -> tensor<32xf32> attributes {tag.function} {
  %zero = arith.constant 0.0 : f32
  %e = tensor.empty() : !t
  %fill = linalg.fill {tag.fill} ins(%zero : f32) outs(%e : !t) -> !t
  %start = linalg.fill {plain_tag} ins(%zero : f32) outs(%e : !t) -> !t
  %map = linalg.map ins(%x : !t) outs(%start : !t) {tag.map} (%a: f32, %old: f32) {
    %s = arith.addf %a, %old : f32
    linalg.yield %s : f32 }
  %copy = linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel"]}
    ins(%x : !t) outs(%e : !t) attrs = {tag.copy} { ^bb0(%a: f32, %b: f32): linalg.yield %a : f32
    } -> !t
  %call = func.call @callee(%x) {tag.call} : (!t) -> !t
  %r = tensor.concat dim(0) %fill, %map, %copy, %call : (!t, !t, !t, !t) -> tensor<32xf32>
  return %r : tensor<32xf32> }"""


@pytest.mark.parametrize("level", ["linalg", "buffers"])
def test_discardable_attributes_stay(level):
    tags = re.compile(r"tag\.\w+|plain_tag")
    assert sorted(tags.findall(lowered(TAGGED, level))) == sorted(tags.findall(TAGGED))


def test_native_code_has_no_use_for_them():
    x = counting(8)
    for backend in BACKENDS:
        program = abut.compile("!t = tensor<8xf32>\n" + TAGGED, backend=backend)
        assert_array_equal(program(x, True), np.hstack([0 * x, x, x, -x]))
