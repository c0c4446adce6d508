"""Winograd's method gives what the direct sum gives, also beside extreme values."""

import numpy as np
import pytest
from calling import compiled, numbers, run_python
from numpy.lib.stride_tricks import sliding_window_view

BODY = """{ ^body(%pixel: f32, %tap: f32, %sum: f32):
  %p = arith.mulf %pixel, %tap : f32
  %s = arith.addf %sum, %p : f32
  linalg.yield %s : f32 }"""
# Most taps are zero, and there are too few filters to fill the last panel.
FILTERS = (abs(numbers(20, 16, 3, 3)) + 1) * np.float32([[0, 0, 1], [0, 1, 0], [0, 0, 0]])
CONVOLUTION = f"""!x = tensor<1x?x?x16xf32>
!w = tensor<20x16x3x3xf32>
!v = tensor<64x16x3x3xf32>
!y = tensor<1x?x?x20xf32>
!z = tensor<1x?x?x64xf32>
#maps = [affine_map<(n, h, w, f, c, y, x) -> (n, h + y, w + x, c)>,
         affine_map<(n, h, w, f, c, y, x) -> (f, c, y, x)>,
         affine_map<(n, h, w, f, c, y, x) -> (n, h, w, f)>]
#convolution = {{indexing_maps = #maps, iterator_types = [
  "parallel", "parallel", "parallel", "parallel", "reduction", "reduction", "reduction"]}}
func.func @main(%x: !x, %v: !v, %y: !y, %z: !z) -> (!y, !z) {{
  %w = arith.constant dense<"0x{FILTERS.tobytes().hex()}"> : !w
  %a = linalg.generic #convolution ins(%x, %w : !x, !w) outs(%y : !y) {BODY} -> !y
  %b = linalg.generic #convolution ins(%x, %v : !x, !v) outs(%z : !z) {BODY} -> !z
  return %a, %b : !y, !z
}}"""


def call(x):
    """The arguments for an image, and the right results."""
    others = np.resize(FILTERS, (64, 16, 3, 3))
    windows = sliding_window_view(x.astype(np.float64), (3, 3), (1, 2))
    with np.errstate(all="ignore"):
        wanted = [np.einsum("nhwcyx,fcyx->nhwf", windows, w) for w in (FILTERS, others)]
    return (x, others, *(np.zeros(y.shape, np.float32) for y in wanted)), wanted


def test_constant_and_given_filters_take_the_method():
    arguments, _ = call(numbers(1, 9, 9, 16))
    kinds = [kernel.kind for kernel in compiled(CONVOLUTION).profile(*arguments).kernels]
    assert kinds.count("winograd") == 2


@pytest.mark.parametrize("marker", [1e9, -9999.0, 1e35, np.inf, np.nan])
@pytest.mark.parametrize(
    ("scale", "place"),
    [
        (0.1, (4, 5, 15)),
        (1e-9, (0, 0)),
        (0.1, (20, 24, 3)),
        (0.1, (slice(None), slice(1, 99, 2), 9)),
    ],
)
def test_extreme_value_leaves_its_neighbours_alone(marker, scale, place):
    x = numbers(1, 21, 25, 16) * np.float32(scale)
    x[0][place] = marker * scale * 10
    arguments, wanted = call(x)
    for got, exact in zip(compiled(CONVOLUTION)(*arguments), wanted, strict=True):
        # The results that the marker has no part in are small, and must be exact at their scale.
        is_marked = np.isfinite(exact) & (abs(exact) > 3000 * scale)
        np.testing.assert_allclose(
            got[is_marked], exact[is_marked], atol=2e-3 * abs(marker) * scale
        )
        np.testing.assert_allclose(got[~is_marked], exact[~is_marked], atol=1e-3 * scale)


def test_caller_needs_little_stack():
    """Winograd's kernel has the most scratch, half a megabyte."""
    script = """if True:
        import sys, threading, abut, numpy as np
        program, results = abut.compile(sys.argv[1], threads=2), []
        shapes = (1, 26, 26, 16), (64, 16, 3, 3), (1, 24, 24, 20), (1, 24, 24, 64)
        arrays = [np.ones(shape, np.float32) for shape in shapes]
        threading.stack_size(64 * 1024)
        (thread := threading.Thread(target=lambda: results.extend(program(*arrays)))).start()
        thread.join()
        print(np.unique(results[1]))"""
    assert run_python(script, CONVOLUTION) == "[145.]\n"
