"""Greedy decoding with the merged decoders of Whisper and T5, beside ONNX Runtime."""

import os
import sys

import feeds
import models
import numpy as np
import report
from systems import onnxruntime_session
from timing import MALLOC, alternating, loaded, worker

TOKENS = 32
TRANSLATE = [13959, 1566, 12, 2968, 10, 37, 629, 19, 1627, 11, 8, 2004, 19, 508, 5, 1]
"""T5's tokens that ask for one English sentence in German."""
# name: (the encoder's inputs, the first tokens, the heads)
MODELS = {
    "whisper_merged": (
        {"input_features": feeds.normal(1, 80, 3000)},
        [50258, 50259, 50359, 50363],
        6,
    ),
    "t5_merged": (
        {"input_ids": np.array([TRANSLATE]), "attention_mask": np.ones((1, 16), np.int64)},
        [0],
        8,
    ),
}


def abut_streams(name):
    import abut

    return abut.compile(models.path(name), state={"past_key_values.*": "present.*"}).stream


def onnxruntime_streams(name):
    """As in Optimum, the caches of cross-attention are those of the first step."""
    session = onnxruntime_session(models.path(name))
    names = [each.name.replace("present", "past_key_values") for each in session.get_outputs()[1:]]

    def stream():
        state = dict.fromkeys(names, np.zeros((1, MODELS[name][2], 0, 64), np.float32))

        def step(feed):
            logits, *following = session.run(None, feed | state)
            state.update((n, each) for n, each in zip(names, following, strict=True) if each.size)
            return logits

        return step

    return stream


SYSTEMS = {"abut": abut_streams, "ONNX Runtime": onnxruntime_streams}


def load(system, name):
    source, prompt, _ = MODELS[name]
    encoder = onnxruntime_session(models.path(name).with_name("encoder_model.onnx"))
    (encoded,) = encoder.run(None, source)
    fixed = {"encoder_hidden_states": encoded}
    if "attention_mask" in source:
        fixed["encoder_attention_mask"] = source["attention_mask"]
    new_stream = SYSTEMS[system](name)

    def decode():
        step, pending, tokens = new_stream(), prompt, []
        while len(tokens) < TOKENS:
            feed = {"input_ids": np.array([pending]), "use_cache_branch": np.array([bool(tokens)])}
            tokens += (pending := [int(step(feed | fixed)[0, -1].argmax())])
        return tokens

    loaded["call"] = decode
    return decode()


def main():
    os.environ |= MALLOC | {"ORT_DISABLE_TELEMETRY": "1"}
    workers, rows = {system: worker() for system in SYSTEMS}, []
    for name in MODELS:
        own, peer = (each.submit(load, system, name).result() for system, each in workers.items())
        assert own == peer, (own, peer)
        own, peer = alternating(workers, 3, 0.15).values()
        rows.append([name, f"{own * 1e3:.3g}", f"**{peer / own:.2f}**"])
    table = report.table([f"{TOKENS} tokens", "abut, ms", "ONNX Runtime"], rows)
    report.show({"decoders": table}, "--publish" in sys.argv)


if __name__ == "__main__":
    main()
