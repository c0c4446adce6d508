"""Attention and the other layers with a state, beside ONNX Runtime."""

import abut
import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_graphs import run_peer, run_reference
from onnx_models import floats, save

pytestmark = pytest.mark.peers
F16, F32, I32 = np.float16, np.float32, np.int32


@pytest.fixture
def check(tmp_path):
    """Each call is a list of inputs. An extent that differs between the calls is dynamic."""

    def compare(op, *calls, outputs=1, opset=None, run=run_peer, close=1e-4, **attributes):
        names = ["" if array is None else f"x{i}" for i, array in enumerate(calls[0])]
        feeds = [
            {n: np.asarray(x) for n, x in zip(names, each, strict=True) if n} for each in calls
        ]
        inputs = []
        for name, first in feeds[0].items():
            extents = zip(*(feed[name].shape for feed in feeds), strict=True)
            shape = [each[0] if len(set(each)) == 1 else None for each in extents]
            code = helper.np_dtype_to_tensor_dtype(first.dtype)
            inputs.append(helper.make_tensor_value_info(name, code, shape))
        results, domain = [f"y{i}" for i in range(outputs)], "" if opset else "com.microsoft"
        node = helper.make_node(op, names, results, domain=domain, **attributes)
        code = inputs[0].type.tensor_type.elem_type
        typed = [helper.make_tensor_value_info(name, code, None) for name in results]
        opsets = [helper.make_opsetid("", opset or 21), helper.make_opsetid("com.microsoft", 1)]
        graph = helper.make_graph([node], "graph", inputs, typed)
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        onnx.save(model, path := tmp_path / "model.onnx")
        program = abut.compile(path)
        for feed, expected in zip(feeds, run(model, feeds), strict=True):
            got = program(feed)
            for result, wanted in zip(got if outputs > 1 else [got], expected, strict=True):
                np.testing.assert_allclose(result, wanted, close, close, strict=True)

    return compare


def test_attention_with_a_past_and_each_mask(check):
    def call(length, mask):
        weights, past = (floats(8, 24), floats(24)), floats(2, 2, 2, 3, 4)
        return floats(2, length, 8), *weights, I32(mask), past

    options = {"num_heads": 2, "outputs": 2, "do_rotary": 0, "rotary_embedding_dim": 0}
    indices = [7, 2], [5, 7, 1, 6], [4, 6, *[1] * 6]
    check("Attention", *(call(4, each) for each in indices), call(1, [4, 2]), **options)
    flags = call(2, [[0, 0, 0, 0, 1], [1, -1, 2, 0, 0]]), call(2, [[0], [1]])
    check("Attention", *flags, unidirectional=1, mask_filter_value=-2.0, **options)
    rows = floats(2, 3, 8), floats(8, 20), floats(20), np.tril(np.ones((2, 3, 3), I32))
    rows += None, floats(1, 2, 3, 3)
    check("Attention", rows, num_heads=2, qkv_hidden_sizes=[8, 8, 4], scale=0.3)


def test_the_last_causal_query_sees_all_keys(check):
    calls = [
        (floats(2, length, 8), *floats(2, 2, keys, 8), floats(24), I32([keys, 2]))
        for length, keys in [(1, 5), (2, 5), (7, 7)]
    ]
    check("MultiHeadAttention", *calls, num_heads=2, unidirectional=1)


def test_multi_head_attention_with_caches(check):
    new, past, bias = floats(3, 2, 2, 8), floats(2, 2, 2, 4, 4), floats(2, 1, 2, 6)
    bias[0, 0, 1] = -np.inf  # This query sees no key, which gives NaN.
    options = {"num_heads": 2, "unidirectional": 1}
    check("MultiHeadAttention", (*new, None, None, bias, *past), outputs=4, **options)
    check("MultiHeadAttention", (new[0], *past), num_heads=2, scale=0.3)
    past[:, :, :, 3] = np.nan
    check(
        "MultiHeadAttention",
        (*new[:, :, :1], *[None] * 3, *past, I32([2])),
        outputs=1,
        run=_shared,
        **options,
    )


def _shared(model, feeds):
    """ONNX Runtime reads a past only if the present is an output."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    model.graph.node[0].output.extend(["keys", "values"])
    return run_peer(model, feeds)


def grouped(lasts, new, room=0, added=None, dtype=F32):
    """The inputs of GroupQueryAttention, with 4 heads of queries and 2 of keys."""
    batch, total = len(lasts), max(max(lasts) + 1, new)
    caches = floats(2, batch, 2, room or total - new, 16)
    for n, last in enumerate(lasts):
        # ONNX Runtime clears the rows that are not in use.
        caches[:, n, :, max(last + 1 - (new if added is None else added), 0) :] = 0
    arrays = floats(batch, new, 64), *floats(2, batch, new if added is None else added, 32), *caches
    return *(each.astype(dtype) for each in arrays), I32(lasts), I32(total)


GROUPS = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3}
STEPS = [([6, 2], 7), ([5, 2, 8], 1), ([9], 4), ([3, 1], 1, 12), ([0], 1)]
"""A padded prompt, ragged single queries, a later prompt, a fixed buffer and a first token."""


@pytest.mark.parametrize(
    "options",
    [
        {"qk_output": 0, "k_quant_type": "NONE", "kv_cache_bit_width": 0, "local_window_size": 2},
        {"local_window_size": 2, "softcap": 1.5, "do_rotary": 1},
        {"causal": 0, "smooth_softmax": 1, "do_rotary": 1, "rotary_interleaved": 1, "scale": 0.2},
    ],
    ids=str,
)
def test_group_query_attention(check, options):
    tables = [*floats(2, 12, 8)] * ("do_rotary" in options)
    calls = [(*grouped(*step), *tables) for step in STEPS]
    check("GroupQueryAttention", *calls, **options, **GROUPS)


@pytest.mark.parametrize("stage", [1, 2])
def test_packed_group_query_attention_with_all_inputs(check, stage):
    def call(lasts, new):
        q, k, v, *others = grouped(lasts, new)
        positions = np.arange(len(lasts) * new).reshape(-1, new) * 5 % 4 + 1
        extras = *floats(2, 12, 8), positions, floats(1, 4, new, others[-1]), floats(4)
        return np.concatenate([q, k, v], 2), None, None, *others, *extras

    options = GROUPS | {"do_rotary": 1, "qk_output": stage, "outputs": 4}
    check("GroupQueryAttention", *(call(*step) for step in STEPS[:3]), **options)


def test_group_query_attention_of_halves_and_over_another_cache(check):
    calls = grouped([4], 2, 5, added=0, dtype=F16), grouped([4, 2], 1, dtype=F16)
    check("GroupQueryAttention", *calls, close=3e-3, **GROUPS)
    check("GroupQueryAttention", grouped([3, 1], 1, 4, added=0), **GROUPS)


def test_standard_attention(check):
    def call(batch, length, seen):
        mask = floats(1, 1, length, seen) > -1
        mask[..., 0, :] = False
        lengths = np.int64([8, 3, 0])[:batch]
        return floats(batch, length, 16), *floats(2, batch, 9, 8), mask, None, None, lengths

    options = {"q_num_heads": 4, "kv_num_heads": 2, "opset": 25, "run": run_reference}
    calls = call(3, 7, 9), call(1, 1, 8)
    check("Attention", *calls, is_causal=1, left_window_size=2, softcap=2.0, **options)
    plain = [(floats(n, 7, 16), *floats(2, n, 5, 8), floats(n, 1, 1, 5)) for n in (1, 3)]
    check("Attention", *plain, right_window_size=1, qk_matmul_output_mode=3, outputs=4, **options)


CACHED = """g (float[B,S,64] q, float[B,S,32] k, float[B,2,P,16] past_k, float[B,2,P,16] past_v,
    int32[B] last, int32 total) => (y, next_k, next_v) {
    y, next_k, next_v = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2>
        (q, k, k, past_k, past_v, last, total) }"""


def test_grouped_caches_start_empty_and_their_unused_rows_never_matter(tmp_path):
    program = abut.compile(save(tmp_path, CACHED), state={"past_*": "next_*"})
    assert str(program.explain()).count("in place") >= 2
    q, k = floats(2, 1, 64), floats(2, 1, 32)
    only_value = k.reshape(2, 2, 16).repeat(2, 1).reshape(2, 1, 64)
    np.testing.assert_allclose(program.stream()(q, k, I32([0, 0]), I32(1)), only_value, 1e-6)
    past, results = floats(2, 2, 8, 16), []
    for filler in (0, np.nan):
        past[0, :, 3:] = past[1, :, 6:] = filler
        results.append(program.stream({"past_k": past, "past_v": past})(q, k, I32([2, 5]), I32(6)))
    assert np.isfinite(results[0]).all()
    np.testing.assert_array_equal(*results)


def test_a_step_reads_only_the_valid_rows_of_a_cache(tmp_path):
    """Scores for the whole capacity, or a copy of the cache, would show in the arena."""
    text = """g (float[1,1,128] x, int64[1] at, int64[1] valid, float[1,4099,128] k) => (y, k2) {
        k2 = TensorScatter <axis = 1> (k, x, at)
        y = Attention <q_num_heads = 2, kv_num_heads = 2> (x, k2, k2, , , , valid) }"""
    program = abut.compile(save(tmp_path, text, 24), state={"k": "k2"})
    assert "updated in place" in str(program.explain())
    assert program.explain().arena_bytes < 4099
    stream, x = program.stream({"k": np.full((1, 4099, 128), np.nan, F32)}), floats(1, 1, 128)
    np.testing.assert_allclose(stream(x, np.int64([0]), np.int64([1])), x, 1e-6)


def test_causal_convolution(check):
    calls = [(floats(2, 8, n), floats(8, 1, 4), floats(8), floats(2, 8, 3)) for n in (5, 1)]
    check("CausalConvWithState", *calls, activation="silu", ndim=1, state_window=0, outputs=2)
    last = floats(2, 5, 2, 4), floats(8, 1, 3)
    check("CausalConvWithState", last, channels_last=1, dilation=2, outputs=2)


@pytest.mark.parametrize(
    ("rule", "queries", "keys", "decays", "betas"),
    [
        ("linear", 8, 4, 0, 0),
        ("gated", 4, 4, 12, 0),
        ("delta", 4, 2, 0, 1),
        ("gated_delta", 2, 2, 4, 4),
    ],
)
def test_linear_attention(check, rule, queries, keys, decays, betas):
    def call(n):
        decay = -abs(floats(2, n, decays)) if decays else None
        beta = abs(floats(2, n, betas)) / 2 if betas else None
        vectors = floats(2, n, 3 * queries), floats(2, n, 3 * keys) / 2, floats(2, n, 20)
        return *vectors, floats(2, 4, 3, 5), decay, beta

    options = {"q_num_heads": queries, "kv_num_heads": 4, "update_rule": rule, "outputs": 2}
    check("LinearAttention", call(4), call(1), **options)
