"""Programs in the `torch` dialect, against numpy."""

import abut
import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal


def function(argument, result, body):
    return f"""!a = !torch.vtensor<{argument}>
    !r = !torch.vtensor<{result}>
    func.func @main(%x: !a) -> !r {{
      %none = torch.constant.none
      %false = torch.constant.bool false
      %last = torch.constant.int -1
      %axes = torch.prim.ListConstruct %last : (!torch.int) -> !torch.list<int>
      {body}
      return %r : !r
    }}"""


def test_a_concat_of_dynamic_extents_is_free():
    body = """%a = torch.aten.relu %x : !a -> !a
      %b = torch.aten.neg %x : !a -> !a
      %both = torch.prim.ListConstruct %a, %b : (!a, !a) -> !torch.list<vtensor>
      %r = torch.aten.cat %both, %last : !torch.list<vtensor>, !torch.int -> !r"""
    program = abut.compile(function("[?,3],f32", "[?,6],f32", body))
    x = np.arange(-3, 3, dtype=np.float32).reshape(2, 3)
    assert_array_equal(program(x), np.hstack([np.maximum(x, 0), -x]))
    assert program.explain().copies == 0


def test_bytes_are_unsigned():
    program = abut.compile(function("[2],ui8", "[],ui8", "%r = torch.aten.max %x : !a -> !r"))
    assert_array_equal(program(np.uint8([100, 200])), np.uint8(200), strict=True)


def test_halves_are_summed_in_f32():
    body = """%r = torch.aten.sum.dim_IntList %x, %axes, %false, %none
      : !a, !torch.list<int>, !torch.bool, !torch.none -> !r"""
    program = abut.compile(function("[2,5000],bf16", "[2],bf16", body))
    assert_array_equal(program(np.ones((2, 5000), ml_dtypes.bfloat16)), ml_dtypes.bfloat16(5000))


@pytest.mark.parametrize(("length", "shift"), [(5, 13), (5, -7), (5, 10), ("?", -7)])
def test_a_roll_wraps_any_number_of_times(length, shift):
    body = f"""%n = torch.constant.int {shift}
      %shifts = torch.prim.ListConstruct %n : (!torch.int) -> !torch.list<int>
      %r = torch.aten.roll %x, %shifts, %axes : !a, !torch.list<int>, !torch.list<int> -> !r"""
    program = abut.compile(function(f"[2,{length}],si64", f"[2,{length}],si64", body))
    x = np.arange(10).reshape(2, 5)
    assert_array_equal(program(x), np.roll(x, shift, -1))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('%r = torch.operator "my.op"(%x) : (!a) -> !r', r"torch\.operator"),
        ("%r = torch.aten.bernoulli %x, %none : !a, !torch.none -> !r", "draws random numbers"),
    ],
)
def test_what_cannot_be_compiled_is_a_located_error(body, message):
    with pytest.raises(abut.Error, match=rf"<text>:8:\d+: error: .*{message}"):
        abut.compile(function("[2],f32", "[2],f32", body))


def test_a_form_that_torch_mlir_converts_wrongly_is_refused_by_name():
    body = "%r = torch.aten.real %x : !a -> !r"
    with pytest.raises(abut.Error, match=r"8:\d+: error: .*'torch.aten.real' of real numbers"):
        abut.compile(function("[2],f32", "[2],f32", body))


@pytest.mark.parametrize("length", [4, "?"])
def test_a_nan_wins_in_a_clamp_and_in_an_argmax(length):
    body = """%low = torch.aten.clamp_min %x, %last : !a, !torch.int -> !a
      %r = torch.aten.argmax %low, %last, %false : !a, !torch.int, !torch.bool -> !r"""
    program = abut.compile(function(f"[{length},3],f32", f"[{length}],si64", body))
    x = np.float32([[1, np.nan, 5], [-3, -2, -4], [-np.inf, 7, 7], [0, 0, np.nan]])
    assert_array_equal(program(x), np.maximum(x, -1).argmax(1))


def test_the_ones_of_an_empty_shape_compile():
    text = """func.func @main() -> tensor<2x0xi64> {
      %ones = arith.constant dense<1> : tensor<2x0xi64>
      return %ones : tensor<2x0xi64> }"""
    assert abut.compile(text)().shape == (2, 0)


@pytest.mark.peers
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_the_ops_that_abut_lowers_itself_match_pytorch_at_extremes(is_dynamic):
    import torch
    from torch_text import Call, differences

    torch.manual_seed(0)
    x, y, image = torch.randn(4, 6), torch.randn(4, 6), torch.randn(2, 3, 4, 5)
    whole, places = (x * 9).int(), torch.randint(6, (4, 2))
    calls = [
        *[(name, x, y) for name in ("maximum", "fmin", "fmod.Tensor", "floor_divide", "logaddexp")],
        *[(name, x) for name in ("relu6", "hardtanh", "softshrink", "log_sigmoid", "argmin")],
        *[(name, x) for name in ("leaky_relu", "hardswish")],
        *[(name, x, 1) for name in ("sort", "max.dim", "cumprod", "logcumsumexp")],
        ("bitwise_right_shift.Tensor", whole, whole.flip(0)),
        ("neg", whole),
        ("lt.Tensor", whole, torch.tensor(2**40)),
        ("isclose", x, y),
        ("threshold_backward", x, y, 0.5),
        ("topk", x, 2),
        ("scatter_add", x, -1, places, y[:, :2]),
        ("select_scatter", x, y[0], 0, -1),
        ("rms_norm", x, [6]),
        ("prelu", image, torch.randn(3)),
        ("max_pool2d_with_indices", image, [2, 2], [1, 1], [1, 1], [1, 1]),
        ("upsample_nearest2d", image, [5, 7]),
        (
            "convolution",
            image,
            torch.randn(3, 2, 2, 2),
            None,
            [2, 2],
            [0, 0],
            [1, 1],
            True,
            [0, 0],
            1,
        ),
    ]
    calls = [Call.of(f"aten.{name}", *given, is_dynamic=is_dynamic) for name, *given in calls]
    assert differences(calls) == {}
