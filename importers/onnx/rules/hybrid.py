"""The layers of hybrid decoders, whose state has a fixed size. Both domains define them."""

from __future__ import annotations

import math
from typing import Any

from ....core.diagnostics import Error
from ...arrays.checks import require, require_fit, unify, unify_shapes
from ...arrays.control import repeat
from ...arrays.dtypes import wide
from ...arrays.nests import cast, compute, elementwise
from ...arrays.sizes import Extent, as_scalar, equal, product
from ...arrays.tensors import Tensor, empty, zeros
from ...arrays.views import concat, expand, narrow, replaced, reshape, select, unsqueeze, update
from ...ops.convolution import convolve
from ...ops.products import Factor, contract
from ...ops.windows import Slide, Windows
from ..halves import as_stored
from ..table import MICROSOFT, Node, one_of, option, rule
from .activations import swish

_ONE_DIMENSION = {"ndim": 1, "state_window": 0, "state_update_capacity": 0, "state_length": 0}
_ALL_CHANNELS = {"state_channels_last": -1, "input_channel_offset": 0, "input_channels": 0}
_UPDATE_RULES = {
    "linear": (False, False),
    "gated": (True, False),
    "delta": (False, True),
    "gated_delta": (True, True),
}
"""Whether each takes the inputs decay and beta."""


@rule("CausalConvWithState")
@rule("CausalConvWithState", domain=MICROSOFT, fixed=_ONE_DIMENSION | _ALL_CHANNELS)
def causal_convolution(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    past: Tensor | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
    channels_last: int = 0,
) -> list[Tensor]:
    one_of("activation", activation, "none", "silu", "swish")
    require(dilation > 0, "has a dilation of {}", dilation)
    require(x.rank >= 3 if channels_last else x.rank == 3, "has an input of rank {}", x.rank)
    time, labels = (1, ["batch", 0, "channel"]) if channels_last else (2, ["batch", "channel", 0])
    length, channels = x.shape[time], product(replaced(x.shape, time)[1:])
    unify_shapes(w.shape, [channels, 1, w.shape[-1]], "weights")
    shape = replaced(x.shape, time, (w.shape[2] - 1) * dilation)
    past = as_stored(past) if past else zeros(shape, x.dtype)
    unify_shapes(past.shape, shape, "a state")
    joined = concat([past, cast(x, past.dtype)], time)
    image = reshape(joined, [*joined.shape[:2], channels]) if channels_last else joined
    weights = Factor(w, ["filter", "channel", 0]).in_groups("filter", channels)
    windows = Windows([Slide(joined.shape[time], w.shape[2], dilation=dilation, count=length)])
    y = reshape(convolve(Factor(image, labels), weights, bias, windows), x.shape)
    y = y if activation == "none" else elementwise(swish, y)
    return [cast(y, x.dtype), narrow(joined, time, length, shape[time])]


def _by_head(x: Tensor, own: Extent, count: int) -> Tensor:
    """As [batch, position, head, element], with its `own` heads repeated to make `count`."""
    (batch, length, hidden), x = x.shape, cast(x, wide(x.dtype))
    require(equal(count % own, 0), "cannot share {} heads among {}", own, count)
    heads = reshape(x, [batch, length, own, 1, hidden // own])
    repeated = expand(heads, replaced(heads.shape, 3, count // own))
    return reshape(repeated, [batch, length, count, hidden // own])


@rule("LinearAttention")
@rule("LinearAttention", domain=MICROSOFT, fixed={"state_window": 0})
def linear_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    past: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    v_num_heads: int = 0,
    update_rule: str = "gated_delta",
    scale: float = 0.0,
    chunk_size: int = 64,
    node: Node,
) -> list[Any]:
    """It goes token by token, so `chunk_size`, a hint for other devices, changes nothing."""
    decays, corrects = option("update_rule", update_rule, _UPDATE_RULES)
    if (decays and not decay) or (corrects and not beta):
        raise Error(f"lacks the decay or the beta that {update_rule!r} needs")
    decay, beta = decay if decays else None, beta if corrects else None
    (batch, length, hidden), heads, dtype = q.shape, v_num_heads or kv_num_heads, q.dtype
    for each in filter(None, (k, v, decay, beta)):
        unify_shapes(each.shape[:-1], [batch, length], "an input")
    size, group = hidden // q_num_heads, math.ceil(q_num_heads / heads)
    shape = [batch, heads, size, v.shape[2] // heads]
    q = reshape(_by_head(q, q_num_heads, heads * group), [batch, length, heads, group, size])
    k, v = _by_head(k, k.shape[2] // size, heads), _by_head(v, heads, heads)
    unify(k.shape[3], size, "has keys of size {} for queries of size {}")
    decay = decay and elementwise(lambda g: g.call("exp"), _by_head(decay, heads, heads))
    beta = beta and _by_head(beta, beta.shape[2], heads)
    past = as_stored(past) if past else zeros(shape, dtype)
    unify_shapes(past.shape, shape, "a state")
    factor = scale or 1 / as_scalar(size, q.dtype).call("sqrt")

    def step(t: Extent, state: Tensor, ys: Tensor, *history: Tensor) -> list[Tensor]:
        key, value = select(k, 1, t), select(v, 1, t)
        if decay:
            kept, old = unsqueeze(select(decay, 1, t), 3), state
            require_fit(kept.shape, shape)
            state = compute(shape, lambda *at: old[at] * kept.spread(at, shape))
        if beta:
            known = contract([Factor(key, "nhk"), Factor(state, "nhkv")], "nhv")
            value = elementwise(lambda b, x, y: b * (x - y), select(beta, 1, t), value, known)
        state = elementwise(
            lambda s, a, b: s + a * b, state, unsqueeze(key, 3), unsqueeze(value, 2)
        )
        read = contract([Factor(select(q, 1, t), "nhgk"), Factor(state, "nhkv")], "nhgv")
        y = unsqueeze(elementwise(lambda total: total * factor, read), 1)
        states = [update(each, [0, t, 0, 0, 0], unsqueeze(state, 1)) for each in history]
        return [state, update(ys, [0, t, 0, 0, 0], y), *states]

    starts = [cast(past, q.dtype), empty(replaced(q.shape, 4, shape[3]), q.dtype)]
    starts += [empty([batch, length, *shape[1:]], q.dtype)] * node.wants(2)
    state, ys, *history = repeat(length, starts, step)
    y = cast(reshape(ys, [batch, length, heads * group * shape[3]]), dtype)
    return [y, *(cast(each, past.dtype) for each in (state, *history))]
