"""ONNX Runtime's normalizations, which also add a residual or look up embeddings."""

from __future__ import annotations

from typing import Any

from ....core.diagnostics import Error
from ...arrays.checks import require_fit, unify
from ...arrays.dtypes import FLOAT32, INT32
from ...arrays.nests import cast, compute, elementwise, summed
from ...arrays.scalars import Scalar
from ...arrays.sizes import Extent
from ...arrays.tensors import Tensor, zeros
from ...arrays.views import move_axis, narrow, reshape
from ...ops.indexing import gather
from ...ops.normalization import normalize
from ..table import MICROSOFT, Node, one_of, rule
from .activations import swish
from .normalization import group_normalization


def _sum_into(x: Tensor, *others: Tensor | None) -> Tensor:
    given = list(filter(None, others))
    for each in given:
        require_fit(each.shape, x.shape)

    def element(*at: Extent) -> Scalar:
        total = x[at].widen()
        for each in given:
            total += each.spread(at, x.shape).widen()
        return total

    return compute(x.shape, element)


@rule("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    node: Node,
) -> list[Any]:
    total, centered = _sum_into(x, skip, bias), "Simplified" not in node.op_type
    y, mean, inverse = normalize(total, [x.rank - 1], epsilon, gamma, beta, centered)
    mean = cast(mean, FLOAT32) if mean else zeros(inverse.shape, FLOAT32)
    return [cast(y, x.dtype), mean, cast(inverse, FLOAT32), cast(total, x.dtype)]


@rule("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    node: Node,
) -> list[Any]:
    return skip_layer_normalization(x, skip, gamma, None, bias, epsilon=epsilon, node=node)


@rule("GroupNorm", domain=MICROSOFT)
def group_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    groups: int,
    activation: int,
    epsilon: float = 1e-5,
    channels_last: int = 1,
) -> Tensor:
    one_of("activation", activation, 0, 1)
    axis = x.rank - 1 if channels_last else 1
    y = group_normalization(move_axis(x, axis, 1), gamma, beta, num_groups=groups, epsilon=epsilon)
    y = elementwise(lambda v: swish(v.widen()).cast(x.dtype), y) if activation else y
    return move_axis(y, 1, axis)


@rule("SkipGroupNorm", domain=MICROSOFT)
def skip_group_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    skip: Tensor,
    bias: Tensor | None = None,
    **attributes: Any,
) -> list[Tensor]:
    one_of("channels_last", attributes.get("channels_last", 1), 1)
    skip = reshape(skip, [skip.shape[0], 1, 1, skip.shape[1]]) if skip.rank == 2 else skip
    total = cast(_sum_into(x, skip, bias), x.dtype)
    return [group_norm(total, gamma, beta, **attributes), total]


@rule("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_normalization(
    ids: Tensor,
    segments: Tensor | None,
    word_table: Tensor,
    position_table: Tensor,
    segment_table: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    positions: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Tensor]:
    if (segments is None) != (segment_table is None):
        raise Error("needs segment ids and their table together")
    if positions:
        placed = gather(position_table, positions)
    else:
        placed = narrow(position_table, 0, 0, ids.shape[1])
    marked = gather(segment_table, segments) if segments and segment_table else None
    total = _sum_into(gather(word_table, ids), placed, marked)
    y = normalize(total, [2], epsilon, gamma, beta)[0]
    lengths = zeros(ids.shape[:1], INT32)
    if mask:
        unify(mask.shape[0], ids.shape[0], "has {} masks for a batch of {}")
        lengths = summed(lengths, mask.shape[1:], lambda at, r: mask[*at, *r].eq(1).cast(INT32))
    return [cast(y, word_table.dtype), lengths, cast(total, word_table.dtype)]
