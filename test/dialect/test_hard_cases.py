"""Programs that have broken other compilers."""

import abut
import ml_dtypes
import numpy as np
import pytest
from dialect_support import (
    assert_computes,
    assert_same_bits,
    built,
    counting,
    function,
    transformed,
)


def test_parts_in_another_order_are_a_permutation():
    def body(x):
        a, b, c = abut.split(x, [3, 2, 3], 1)
        return abut.concat([b, a, c], 1)

    x = counting(1, 8)
    assert_computes(built(body, (x.shape, "f32")), [x], x[:, [3, 4, 0, 1, 2, 5, 6, 7]])


def test_sizes_that_do_not_sum_are_not_folded_away():
    def body(x):
        return abut.concat(abut.split(x, [2, 1, 1], 1), 1)

    message = r"sizes sum to 4, but axis 1 has size 5 \(split S4\)"
    with pytest.raises(abut.Error, match=message):
        built(body, ((1, 5), "f32"))
    program = abut.compile(built(body, ((1, None), "f32")))
    with pytest.raises(abut.Error, match=message):
        program(counting(1, 5))


def test_split_on_the_negative_axis_undoes_a_concat():
    a, b = counting(2, 3), counting(2, 5, start=10)
    module = built(
        lambda *xs: abut.split(abut.concat(xs, 1), [3, 5], -1), (a.shape, "f32"), (b.shape, "f32")
    )
    assert "return %arg0, %arg1" in transformed(module, "canonicalize")
    assert_computes(module, [a, b], [a, b])


def test_uneven_split():
    def cut(extent, count, uneven):
        return built(lambda x: abut.split(x, count, uneven=uneven), ((extent,), "f32"))

    x = counting(10)
    assert_computes(cut(10, 3, True), [x], [x[:4], x[4:8], x[8:]])
    assert_computes(cut(None, 4, True), [x], [x[:3], x[3:6], x[6:9], x[9:]])
    for extent, count, uneven, rule in [(5, 4, True, 6), (10, 3, False, 5), (5, 4, False, 5)]:
        with pytest.raises(abut.Error, match=f"split S{rule}"):
            cut(extent, count, uneven)
    with pytest.raises(abut.Error, match="size 3 is -1"):
        abut.compile(cut(None, 4, True))(counting(5))


def test_concat_of_one_operand():
    x = counting(2, 1, dtype=np.int64)
    assert_computes(built(lambda x: abut.concat([x], 1), (x.shape, "i64")), [x], x)


@pytest.mark.parametrize(
    ("shapes", "axis"),
    [([(2, 0), (2, 2)], 1), ([(0, 64), (128, 64)], 0), ([(2, 3), (0, 3)], 0), ([(0,), (0,)], 0)],
)
def test_operands_without_elements(shapes, axis):
    xs = [counting(*shape) for shape in shapes]
    for declared in (shapes, [[None] * len(shape) for shape in shapes]):
        module = built(lambda *xs: abut.concat(xs, axis), *((s, "f32") for s in declared))
        assert_computes(module, xs, np.concatenate(xs, axis))


def test_offsets_come_from_run_time_extents():
    source = function(
        "%a: <8x?>, %b: <8x?>, %c: <8x2>",
        "%r = abut.concat %a, %b, %c axis = 1 : (<8x?>, <8x?>, <8x2>) -> <8x10>",
        "%r: <8x10>",
    )
    program = abut.compile(source)
    for n in (0, 3, 8):
        xs = [counting(8, n), counting(8, 8 - n, start=100), counting(8, 2, start=200)]
        assert_same_bits(program(*xs), np.concatenate(xs, 1))


def test_six_dynamic_operands():
    xs = [counting(1, n, 91, start=1000 * n) for n in (3, 0, 1, 7, 2, 5)]
    module = built(lambda *xs: abut.concat(xs, 1), *[((1, None, 91), "f32")] * 6)
    assert_computes(module, xs, np.concatenate(xs, 1))


def test_one_constant_twice():
    body = """
      %p = arith.constant dense<[[2.0, 3.0]]> : <1x2>
      %c = abut.concat %p, %p : (<1x2>, <1x2>) -> <2x2>
      %s = arith.mulf %c, %c : <2x2>"""
    c = np.float32([[2, 3], [2, 3]])
    assert_computes(function("", body, "%c: <2x2>, %s: <2x2>"), [], [c, c * c])


def test_updating_the_result_leaves_the_operands():
    body = """
      %i = arith.constant 1 : index
      %v = arith.constant 99.0 : f32
      %a = arith.negf %x : <3>
      %b = arith.addf %x, %x : <3>
      %c = abut.concat %a, %b : (<3>, <3>) -> <6>
      %u = tensor.insert %v into %c[%i] : <6>
      %later = arith.mulf %a, %a : <3>"""
    x, source = counting(3), function("%x: <3>", body, "%u: <6>, %later: <3>")
    assert_computes(source, [x], [np.float32([-1, 99, -3, 2, 4, 6]), x * x])


def test_a_concat_that_starts_another_is_intact_on_every_call():
    body = """
      %c = abut.concat %a, %b axis = -1 : (<2x3>, <2x1>) -> <2x4>
      %f = arith.negf %c : <2x4>
      %g = arith.mulf %c, %c : <2x4>
      %d = abut.concat %c, %f, %g axis = -1 : (<2x4>, <2x4>, <2x4>) -> <2x12>"""
    program = abut.compile(function("%a: <2x3>, %b: <2x1>", body, "%d: <2x12>"))
    for start in (1, 20, 300):
        c = counting(2, 4, start=start)
        assert_same_bits(program(c[:, :3], c[:, 3:]), np.hstack([c, -c, c * c]))


def test_concat_resize_concat():
    body = """
      %n = arith.negf %a : <1x2>
      %c = abut.concat %n, %a : (<1x2>, <1x2>) -> <2x2>
      %e = tensor.empty() : <2x4>
      %resized = linalg.generic {iterator_types = ["parallel", "parallel"], indexing_maps = [
          affine_map<(i, j) -> (i, j floordiv 2)>, affine_map<(i, j) -> (i, j)>]}
          ins(%c : <2x2>) outs(%e : <2x4>) {
        ^body(%v: f32, %o: f32): linalg.yield %v : f32
      } -> <2x4>
      %d = abut.concat %resized, %b : (<2x4>, <1x4>) -> <3x4>"""
    a, b = counting(1, 2), counting(1, 4, start=10)
    want = np.vstack([np.vstack([-a, a]).repeat(2, 1), b])
    assert_computes(function("%a: <1x2>, %b: <1x4>", body, "%d: <3x4>"), [a, b], want)


def test_a_chain_of_concats_and_splits_on_unsigned_bytes():
    def chain(concat, split, a, b):
        for _ in range(4):
            b, a = split(concat([a, b], 1), 2, 0)
            a, b = split(concat([a, b], 0), 2, 1)
        return [a, b]

    xs = [counting(2, 3, start=start, dtype=np.uint8) for start in (1, 200)]
    module = built(lambda *xs: chain(abut.concat, abut.split, *xs), *[((2, 3), "ui8")] * 2)
    assert_computes(module, xs, chain(np.concatenate, np.split, *xs))


def test_row_counts_that_are_computed_one_after_another():
    product = """
      %x{i} = tensor.extract_slice %x[0, 0] [%n{i}, 2] [1, 1] : <6x2> to <?x2>
      %z{i} = abut.zeros %n{i} : (index) -> <?x2>
      %m{i} = linalg.matmul ins(%x{i}, %w : <?x2>, <2x2>) outs(%z{i} : <?x2>) -> <?x2>"""
    body = f"""
      %c0 = arith.constant 0 : index
      {product.format(i=0)}
      %first = tensor.extract %m0[%c0, %c0] : <?x2>
      %count = arith.fptosi %first : f32 to i64
      %n1 = arith.index_cast %count : i64 to index
      {product.format(i=1)}
      %r = abut.concat %m0, %m1 : (<?x2>, <?x2>) -> <?x2>"""
    x, w = counting(6, 2), np.float32([[1, 2], [2, 1]])
    source = function("%x: <6x2>, %w: <2x2>, %n0: index", body, "%r: <?x2>")
    assert_computes(source, [x, w, 3], np.vstack([x[:3] @ w, x[:5] @ w]))


def test_inplace_channel_concat_with_a_dynamic_batch():
    body = """
      %c0 = arith.constant 0 : index
      %n = tensor.dim %x, %c0 : <?x2x3>
      %e = tensor.empty(%n) : <?x2x3>
      %a = linalg.add ins(%x, %x : <?x2x3>, <?x2x3>) outs(%e : <?x2x3>) -> <?x2x3>
      %b = linalg.mul ins(%x, %x : <?x2x3>, <?x2x3>) outs(%e : <?x2x3>) -> <?x2x3>
      %c = abut.concat inplace %a, %b axis = 1 : (<?x2x3>, <?x2x3>) -> <?x4x3>
      %d = arith.negf %c : <?x4x3>
      %later = arith.subf %b, %a : <?x2x3>"""
    program = abut.compile(function("%x: <?x2x3>", body, "%d: <?x4x3>, %later: <?x2x3>"))
    for batch in (1, 4):
        x = counting(batch, 2, 3)
        assert_same_bits(program(x), [-np.concatenate([x + x, x * x], 1), x * x - 2 * x])


def test_reshaped_slices_are_not_merged_across_the_reshape():
    rows = "".join(
        f"""%s{i} = tensor.extract_slice %x[{5 * i}] [5] [1] : <65> to <5>
        %r{i} = tensor.expand_shape %s{i} [[0, 1]] output_shape [1, 5] : <5> into <1x5>\n"""
        for i in range(13)
    )
    operands, types = ", ".join(f"%r{i}" for i in range(13)), ", ".join(["<1x5>"] * 13)
    body = f"{rows} %c = abut.concat {operands} : ({types}) -> <13x5>"
    assert_computes(function("%x: <65>", body, "%c: <13x5>"), [counting(65)], counting(13, 5))


def test_max_over_a_concat_is_a_scalar():
    body = """
      %c = abut.concat %a, %b : (<21>, <1>) -> <22>
      %z = abut.zeros : () -> tensor<f32>
      %m = linalg.reduce { arith.maximumf } ins(%c : <22>) outs(%z : tensor<f32>) dimensions = [0]
    """
    program = abut.compile(function("%a: <21>, %b: <1>", body, "%m: tensor<f32>"))
    for last, want in [(5, 21), (50, 50)]:
        assert_same_bits(program(counting(21), np.float32([last])), np.array(want, np.float32))


def test_block_padding_is_never_data():
    tiles = "inner_dims_pos = [1] inner_tiles = [8]"
    body = f"""
      %ea = tensor.empty() : <1x1x1x1>
      %eb = tensor.empty() : <1x1x2x1>
      %ec = tensor.empty() : <1x1x3x1x8>
      %zero = arith.constant 0.0 : f32
      %pa = linalg.unpack %a {tiles} into %ea : <1x1x1x1x8> -> <1x1x1x1>
      %pb = linalg.unpack %b {tiles} into %eb : <1x1x2x1x8> -> <1x1x2x1>
      %c = abut.concat %pa, %pb axis = 2 : (<1x1x1x1>, <1x1x2x1>) -> <1x1x3x1>
      %r = linalg.pack %c padding_value(%zero : f32) {tiles} into %ec : <1x1x3x1> -> <1x1x3x1x8>"""
    source = function("%a: <1x1x1x1x8>, %b: <1x1x2x1x8>", body, "%r: <1x1x3x1x8>")
    a, b = counting(1, 1, 1, 1, 8), counting(1, 1, 2, 1, 8, start=10)
    want = np.concatenate([a, b], 2)
    want[..., 1:] = 0
    assert_computes(transformed(source, "abut-propagate-layout"), [a, b], want)


def test_sizes_count_blocks_after_the_remap():
    tiles = "inner_dims_pos = [1] inner_tiles = [8]"
    body = f"""
      %plain = tensor.empty() : <1x256x2x2>
      %half = tensor.empty() : <1x16x2x2x8>
      %u = linalg.unpack %x {tiles} into %plain : <1x32x2x2x8> -> <1x256x2x2>
      %p:2 = abut.split %u axis = 1 sizes = [128, 128] : (<1x256x2x2>) -> (<1x128x2x2>, <1x128x2x2>)
      %a = linalg.pack %p#0 {tiles} into %half : <1x128x2x2> -> <1x16x2x2x8>
      %b = linalg.pack %p#1 {tiles} into %half : <1x128x2x2> -> <1x16x2x2x8>"""
    source = function("%x: <1x32x2x2x8>", body, "%a: <1x16x2x2x8>, %b: <1x16x2x2x8>")
    moved, x = transformed(source, "abut-propagate-layout"), counting(1, 32, 2, 2, 8)
    assert "sizes = [16, 16]" in moved
    assert_computes(moved, [x], np.split(x, 2, 1))


def test_unused_parts_have_a_zero_gradient():
    module = built(lambda x: [abut.split(x, 3)[0]] * 2, ((3,), "f32"))
    one = np.float32([1])
    assert_computes(transformed(module, "abut-vjp"), [counting(3), one, one], np.float32([2, 0, 0]))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_no_narrow_uniform_draw_equals_high(dtype):
    draws = abut.compile(built(lambda: abut.random_uniform(10**7, 1, dtype=dtype)))()
    # Floats that are not negative are ordered as their bits are.
    assert draws.view(np.uint16).max() == np.array(1, dtype).view(np.uint16) - 1


def test_draws_ignore_the_layout_of_the_model():
    body = """
      %e = tensor.empty() : <3x6>
      %t = linalg.transpose ins(%x : <6x3>) outs(%e : <3x6>) permutation = [1, 0]
      %r = abut.random_normal_like %t key = %k : (<3x6>, i64) -> <3x6>"""
    plain = abut.compile(built(lambda x: abut.random_normal_like(x, 7), ((3, 6), "f32")))
    source = function("%x: <6x3>, %k: i64", body, "%r: <3x6>")
    assert_computes(source, [counting(6, 3), 7], plain(counting(3, 6)))


def test_equal_fills_are_updated_independently():
    body = """
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %a = abut.ones_like %x : (<3>) -> <3>
      %b = abut.ones_like %x : (<3>) -> <3>
      %u = tensor.insert %v into %a[%c0] : <3>
      %w = tensor.insert %v into %b[%c1] : <3>"""
    merged = transformed(function("%x: <3>, %v: f32", body, "%u: <3>, %w: <3>"), "cse")
    assert merged.count("abut.ones_like") == 1
    assert_computes(merged, [counting(3), np.float32(5)], list(np.float32([[5, 1, 1], [1, 5, 1]])))


def test_a_loop_reads_its_old_state_whole():
    body = """
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %r = scf.for %i = %c0 to %n step %c1 iter_args(%s = %x) -> <64> {
        %lo, %hi = abut.split %s : (<64>) -> (<32>, <32>)
        %sum = arith.addf %lo, %hi : <32>
        %difference = arith.subf %lo, %hi : <32>
        %next = abut.concat %sum, %difference : (<32>, <32>) -> <64>
        scf.yield %next : <64>
      }"""
    s = x = counting(64)
    for _ in range(5):
        s = np.concatenate([s[:32] + s[32:], s[:32] - s[32:]])
    assert_computes(function("%x: <64>, %n: index", body, "%r: <64>"), [x, 5], s)
