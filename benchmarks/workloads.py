"""Memory-bound programs, written once for numpy, PyTorch and JAX. `xp` holds their functions."""

from itertools import accumulate
from types import SimpleNamespace


def numpy_like(np):
    return SimpleNamespace(
        cat=np.concatenate,
        split=lambda x, sizes, axis: np.split(x, list(accumulate(sizes[:-1])), axis),
        relu=lambda x: np.maximum(x, 0),
    )


def torch_like(torch):
    return SimpleNamespace(cat=torch.cat, split=torch.split, relu=torch.relu)


def branches(xp, x):
    return xp.cat([xp.relu(x), x * x, x * 0.5 + 1, xp.relu(-x)], 1)


def dense_chain(xp, x, layers=12):
    batch, *rest = x.shape
    for k in range(1, layers + 1):
        x = xp.cat([x, xp.relu(x.reshape(batch, k, *rest).sum(1) * (1 / k))], 1)
    return x


def short_chain(xp, x):
    return dense_chain(xp, x, layers=7)


def rope(xp, q, cos, sin):
    low, high = xp.split(q, [q.shape[-1] // 2] * 2, -1)
    return q * cos + xp.cat([-high, low], -1) * sin


def gated_split(xp, x):
    gate, value = xp.split(x, [x.shape[-1] // 2] * 2, -1)
    return xp.relu(gate) * value


def many_features(xp, *xs):
    return xp.cat([xp.relu(x * (1 + i / 32)) for i, x in enumerate(xs)], 1)


def join_last(xp, *xs):
    return xp.cat(xs, -1)


def split_chain(xp, x):
    ys = list(xp.split(xp.relu(x) * 0.5, [x.shape[1] // 2] * 2, 1))
    for _ in range(3):
        ys.append(ys[-1] + xp.relu(ys[-1] * 0.25 - 0.1))
    return xp.cat(ys, 1)


def nested(xp, a, b):
    top, bottom = xp.cat([xp.relu(a), a * b], 1), xp.cat([a - b, b], 1)
    return xp.cat([top, bottom * 0.5], 0)


def channels(xp, image):
    r, g, b = xp.split(image, [1, 1, 1], -1)
    return xp.cat([b * 0.9, 0.3 * r + 0.6 * g + 0.1 * b, r - g, xp.relu(r)], -1)


def tiny(xp, a, b, c):
    return xp.cat([a + b, b * c, c], 0)


# name: (function, the shapes of its f32 arguments)
LARGE = {
    "branches": (branches, [(16, 64, 56, 56)]),
    "dense_chain": (dense_chain, [(4, 32, 56, 56)]),
    "rope": (rope, [(2, 32, 512, 128), (512, 128), (512, 128)]),
    "gated_split": (gated_split, [(2048, 4096)]),
    "many_features": (many_features, [(8192, 16)] * 26),
    "interleave": (join_last, [(1080, 1920, 1)] * 3),
    "plain_concat": (join_last, [(2048, 2048)] * 2),
    "split_chain": (split_chain, [(4, 64, 80, 80)]),
}
VARIATIONS = {
    "odd_branches": (branches, [(13, 61, 55, 57)]),
    "odd_chain": (short_chain, [(5, 37, 53, 59)]),
    "odd_rope": (rope, [(3, 29, 509, 90), (509, 90), (509, 90)]),
    "odd_gate": (gated_split, [(2039, 4002)]),
    "ragged_features": (many_features, [(9001, 3 + 5 * i % 29) for i in range(22)]),
    "narrow_parts": (join_last, [(1_000_003, 1), (1_000_003, 2), (1_000_003, 4)]),
    "odd_split_chain": (split_chain, [(5, 62, 77, 83)]),
    "nested": (nested, [(1499, 1001)] * 2),
    "channels": (channels, [(1080, 1920, 3)]),
}
TINY = {"tiny": (tiny, [(16,)] * 3)}
ALL = LARGE | VARIATIONS | TINY
