"""Small graphs as exporters and editors leave them, beside ONNX Runtime."""

import abut
import numpy as np
import pytest
from onnx_models import assert_close, floats, parse, save

onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.peers

BYTES = np.uint8([3, 200, 130, 7])
# Each has a graph, its opset, and the arguments of each call.
CASES = {
    "reshape_by_joined_extents": (
        """g (float[B,S,12] x, float[12,12] w) => (float[B,3,S,4] y)
        <int64[2] rows = {-1,12}, int64[2] heads = {3,4}, int64[1] a = {0}, int64[1] b = {2}> {
          flat = Reshape (x, rows)
          projected = MatMul (flat, w)
          shape = Shape (x)
          outer = Slice (shape, a, b)
          target = Concat <axis = 0> (outer, heads)
          parted = Reshape (projected, target)
          y = Transpose <perm = [0,2,1,3]> (parted) }""",
        18,
        [[floats(2, 5, 12), floats(12, 12)], [floats(1, 1, 12), floats(12, 12)]],
    ),
    "crop_by_negative_pads": (
        """g (float[1,2,7,6] skip, float[1,3,4,6] up) => (float[1,5,4,6] y)
        <int64[8] pads = {0,0,-1,-2,0,0,-2,2}> {
          fitted = Pad (skip, pads)
          y = Concat <axis = 1> (fitted, up) }""",
        18,
        [[floats(1, 2, 7, 6), floats(1, 3, 4, 6)]],
    ),
    "chunks_through_a_sequence": (
        """g (float[2,12] x) => (float[2,4] gated, float[6,4] rows)
        <int64 size = {4}, int64 zero = {0}, int64 two = {2}> {
          parts = SplitToSequence <axis = 1> (x, size)
          value = SequenceAt (parts, zero)
          gate = SequenceAt (parts, two)
          gated = Mul (value, gate)
          rows = ConcatFromSequence <axis = 0> (parts) }""",
        18,
        [[floats(2, 12)]],
    ),
    "scan_in_reverse": (
        """g (float[3] start, float[5,3] x) => (float[3] total, float[5,3] sums) {
          total, sums = Scan (start, x) <num_scan_inputs = 1, scan_input_directions = [1],
            body = b (float[3] sofar, float[3] row) => (float[3] next, float[3] shown) {
              next = Add (sofar, row)
              shown = Identity (next) }> }""",
        18,
        [[floats(3), floats(5, 3)]],
    ),
    "loop_stops_early": (
        """g (int64 trips, bool go, float[3] x) => (float[3] y) <int64 one = {1}> {
          y = Loop (trips, go, x) <body = b (int64 i, bool c, float[3] s) => (bool on, float[3] t) {
            t = Add (s, s)
            on = Less (i, one) }> }""",
        18,
        [[np.array(5), np.array(go), floats(3)] for go in (True, False)],
    ),
    "pad_wraps": (
        """g (float[2,6] x) => (float[2,9] y) <int64[4] p = {0,2,0,1}> {
          y = Pad <mode = "wrap"> (x, p) }""",
        19,
        [[floats(2, 6)]],
    ),
    "unsigned_arithmetic": (
        "g (uint8[4] a, uint8[4] b) => (uint8[4] q, uint8[4] m) { q = Div (a, b)  m = Abs (a) }",
        18,
        [[BYTES, BYTES[::-1].copy()]],
    ),
    "half_mean_does_not_overflow": (
        "g (float16[1,2,56,56] x) => (float16[1,2,1,1] y) { y = GlobalAveragePool (x) }",
        18,
        [[np.full((1, 2, 56, 56), 30, np.float16)]],
    ),
    "old_resize_shrinks_by_computed_scales": (
        'g (float[1,8] x, float[2] s) => (float[1,N] y) { y = Resize <mode = "nearest"> (x, s) }',
        10,
        [[floats(1, 8), np.float32([1, scale])] for scale in (0.6, 1.4)],
    ),
    "power_by_a_large_integer": (
        "g (float[5] x, int64[5] n) => (float[5] y) { y = Pow (x, n) }",
        18,
        [[np.float32([-1, -1, -2, -2, 0]), np.int64([2**24 + 1, 2**40, -3, 2, 0])]],
    ),
    "dynamic_extent_of_one_broadcasts": (
        "g (float[A,4] a, float[B,4] b) => (float[C,4] y) { y = Add (a, b) }",
        18,
        [[floats(m, 4), floats(n, 4)] for m, n in [(3, 1), (1, 3), (3, 3)]],
    ),
    **{
        f"function_of_opset_{opset}": (
            "g (float[4] a, float[4] b) => (bool[4] y) { y = GreaterOrEqual (a, b) }",
            opset,
            [[floats(4), floats(4)]],
        )
        for opset in (12, 13, 15, 16)
    },
    "stale_declared_shape": (
        "g (float[2,3] a) => (float[2,3] y) { b = Relu (a)  y = Concat <axis = 1> (a, b) }",
        18,
        [[floats(2, 3)]],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_idiom(name, tmp_path):
    graph, opset, calls = CASES[name]
    path, options = save(tmp_path, graph, opset), onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session, program = onnxruntime.InferenceSession(path, options), abut.compile(path)
    for call in calls:
        feed = {each.name: x for each, x in zip(session.get_inputs(), call, strict=True)}
        assert_close(program(feed), *session.run(None, feed))


def test_a_local_function_may_be_named_like_a_standard_op(tmp_path):
    model = parse("""g (float[4] x) => (float[4] y) { y = my.Relu (x) }
        <domain: "my", opset_import: ["" : 18]> Relu (a) => (b) { b = Neg (a) }""")
    assert_close(abut.compile(save(tmp_path, model))(x := floats(4)), -x)
