"""Seeded inputs for the models. Where there are two, the first is the one to time."""

import numpy as np


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def tokens(*shape):
    return np.random.default_rng(0).integers(100, 20000, shape)


def noise(*shape, name="x", scale=1):
    return lambda: [{name: normal(*shape) * scale}]


def text(*shape):
    return {"input_ids": tokens(*shape), "attention_mask": np.ones(shape, np.int64)}


def sentences():
    shapes = (1, 128), (3, 17)
    return [text(*shape) | {"token_type_ids": np.zeros(shape, np.int64)} for shape in shapes]


def decoder_feed(layers, heads, past, new):
    names = (f"past_key_values.{i}.{part}" for i in range(layers) for part in ("key", "value"))
    return {
        "input_ids": tokens(1, new),
        "attention_mask": np.ones((1, past + new), np.int64),
        "position_ids": np.arange(past, past + new)[None],
        **{name: normal(1, heads, past, 64) for name in names},
    }


def decoding(layers, heads):
    """Feeds one new token after 512, and then a prompt of 7 with an empty cache."""
    return lambda: [decoder_feed(layers, heads, 512, 1), decoder_feed(layers, heads, 0, 7)]


def transcript():
    return [{"input_ids": tokens(1, 16), "encoder_hidden_states": normal(1, 1500, 384)}]


def file_bytes():
    return [{"bytes": (tokens(1, 2048) % 256).astype(np.int32)}]


def audio_frames():
    return [
        {"input": normal(batch, n) / 4, "state": normal(2, batch, 128) / 4, "sr": np.array(rate)}
        for batch, n, rate in [(1, 576, 16000), (3, 288, 8000)]
    ]


def chunks():
    states = {f"state{i}": normal(1, 64, 2 * 2 ** (i % 10)) for i in range(20)}
    return [{"x": normal(1, 64, 8), **states}]


def page(batch, height, width):
    """A page is white, with rows of dark strokes that the detector takes for text."""
    strokes = (normal(batch, 1, height // 4, width // 2) > 0.3).repeat(4, 2).repeat(2, 3)
    strokes &= (np.arange(height) % 48 > 28)[:, None] & (np.arange(width) % 150 > 20)
    return np.where(strokes, np.float32(-1), np.float32(1)).repeat(3, 1)


def pages():
    return [{"x": page(1, 640, 640)}, {"x": page(2, 96, 160)}]


def phonemes():
    """The two noise scales are zero, so that the result does not depend on the generator."""
    scales = np.float32([0, 1, 0])
    return [
        {"input": tokens(1, n) % 100, "input_lengths": np.array([n]), "scales": scales}
        for n in (60, 9)
    ]
