"""What is done with weights, which are too many to spell out in a lit test."""

import re

import abut
import numpy as np
import pytest
from abut.tools.opt import main
from calling import numbers
from numpy.lib.stride_tricks import sliding_window_view

PROGRAM = """
#each = affine_map<(i, j) -> (i, j)>
!w = tensor<96x64xf32>
func.func @main(%x: tensor<{rows}x{columns}xf32>) -> tensor<{rows}x64xf32> {{
  %narrow = arith.constant dense<"0x{data}"> : tensor<96x64xf16>
  %e = tensor.empty() : !w
  %w = linalg.generic {{indexing_maps = [#each, #each], iterator_types = ["parallel", "parallel"]}}
      ins(%narrow : tensor<96x64xf16>) outs(%e : !w) {{
  ^bb0(%half: f16, %unused: f32):
    %wide = arith.extf %half : f16 to f32
    linalg.yield %wide : f32
  }} -> !w
  %zeros = abut.zeros : () -> tensor<{rows}x64xf32>
  %r = linalg.{op} ins(%x, %w : tensor<{rows}x{columns}xf32>, !w)
      outs(%zeros : tensor<{rows}x64xf32>) -> tensor<{rows}x64xf32>
  return %r : tensor<{rows}x64xf32>
}}"""


CONVOLUTIONS = """
!w = tensor<32x32x3x3xf32>
!a = tensor<1x32x30x30xf32>
!r = tensor<1x32x28x28xf32>
func.func @main(%x: tensor<1x32x32x32xf32>) -> !r {{
  %w = arith.constant dense<"0x{data}"> : !w
  %zeros = abut.zeros : () -> !a
  %a = linalg.conv_2d_nchw_fchw ins(%x, %w : tensor<1x32x32x32xf32>, !w) outs(%zeros : !a) -> !a
  %more = abut.zeros : () -> !r
  %r = linalg.conv_2d_nchw_fchw ins(%a, %w : !a, !w) outs(%more : !r) -> !r
  return %r : !r
}}"""


@pytest.fixture
def after(tmp_path, capsys):
    def text(stage, program, weights, **fields):
        source = program.format(data=weights.tobytes().hex(), **fields)
        (path := tmp_path / "a.mlir").write_text(source)
        assert main([str(path), f"--abut-kernels={stage}"]) == 0
        return capsys.readouterr().out

    return text


HALVES = np.arange(96 * 64).astype("f2")
FILTERS = np.arange(32 * 32 * 9).astype("f")


def test_a_product_widens_its_own_weights(after):
    text = after("inline-weights", PROGRAM, HALVES, op="matmul", rows=8, columns=96)
    assert re.search(r"reduce.*extf.f32\(const0\[", text)


def test_other_weights_are_widened_once(after):
    text = after("fold-weights", PROGRAM, HALVES, op="add", rows=96, columns=64)
    assert "const0" in text
    assert "extf" not in text


def test_channels_are_stored_last_between_convolutions(after):
    assert "tmp0[960*i0 + 32*i1 + i2] = reduce" in after("extract", CONVOLUTIONS, FILTERS)


def test_winograd(after):
    assert "launch winograd" in after("schedule", CONVOLUTIONS, FILTERS)


@pytest.mark.parametrize(("size", "kind"), [(13, "product"), (27, "winograd")])
@pytest.mark.parametrize("groups", [1, 2])
def test_filters_that_are_arguments_are_turned_once(size, kind, groups, tmp_path, capsys):
    x, w = numbers(2, groups, 16, size, size), numbers(groups, 64, 16, 3, 3, seed=1)
    wanted = np.einsum("ngchwyx,gfcyx->ngfhw", sliding_window_view(x * x, (3, 3), (3, 4)), w)
    a, b, r = (f"tensor<{'x'.join(map(str, each.shape))}xf32>" for each in (x, w, wanted))
    (path := tmp_path / "a.mlir").write_text(f"""func.func @main(%x: {a}, %w: {b}) -> {r} {{
      %square = linalg.mul ins(%x, %x : {a}, {a}) outs(%x : {a}) -> {a}
      %zeros = abut.zeros : () -> {r}
      %r = linalg.conv_2d_ngchw_gfchw ins(%square, %w : {a}, {b}) outs(%zeros : {r}) -> {r}
      return %r : {r} }}""")
    assert main([str(path), "--abut-kernels"]) == 0
    *helpers, last = re.findall(r"(?m)^launch .*", capsys.readouterr().out)
    assert last.startswith(f"launch {kind if groups == 1 else 'product'}")
    assert "arg1" not in last and any("arg1" in each for each in helpers)
    np.testing.assert_array_equal(abut.compile(path)(x, w), wanted)
