"""Work that large products dominate: a long prompt, and a transformer block in PyTorch."""

import os
import sys
import tempfile
from functools import partial

import feeds
import models
import numpy as np
import report
from systems import as_arrays, onnxruntime_session, openvino_runner
from timing import MALLOC, alternating, loaded, worker

TOKENS = 2048


def prompt(system):
    import abut

    path, feed = models.path("smollm2"), feeds.decoder_feed(30, 3, 0, TOKENS)
    runs = {
        "abut": lambda: abut.compile(path),
        "ONNX Runtime": lambda: partial(onnxruntime_session(path).run, None),
        "OpenVINO": lambda: openvino_runner(path)[0][0],
    }
    loaded["call"] = partial(runs[system](), feed)
    return as_arrays(loaded["call"]())[0][0, -1].copy()


def block(dtype, system):
    import torch

    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    layer = torch.nn.TransformerEncoderLayer(768, 12, 3072, batch_first=True, norm_first=True)
    layer, x = layer.eval().to(getattr(torch, dtype)), torch.randn(1, 256, 768)
    run = torch.compile(layer, backend="abut") if system == "abut" else layer
    loaded["call"] = partial(run, x.to(getattr(torch, dtype)))
    return loaded["call"]().float().numpy()


# title: (what loads a system, the peers, the tolerance)
CASES = {
    f"smollm2, a prompt of {TOKENS:,}": (prompt, ["ONNX Runtime", "OpenVINO"], 1e-3),
    "A block of 256 by 768 in f32": (partial(block, "float32"), ["PyTorch"], 1e-3),
    "The same in bf16": (partial(block, "bfloat16"), ["PyTorch"], 2**-6),
}


def row(title, load, peers, tolerance):
    workers = {name: worker() for name in ("abut", *peers)}
    own, expected, *_ = [each.submit(load, name).result() for name, each in workers.items()]
    np.testing.assert_allclose(own, expected, rtol=0, atol=tolerance * np.abs(expected).max())
    seconds = alternating(workers, 2 if load is prompt else 3, 0.5)
    for each in workers.values():
        each.shutdown()
    fastest = min(peers, key=seconds.get)
    ratio = seconds[fastest] / seconds["abut"]
    return [title, f"{seconds['abut'] * 1e3:.0f}", fastest, f"**{ratio:.2f}**"]


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= MALLOC | {"ABUT_CACHE_DIR": folder, "ORT_DISABLE_TELEMETRY": "1"}
        rows = [row(title, *case) for title, case in CASES.items()]
    table = report.table(["", "abut, ms", "fastest peer", "ratio"], rows)
    report.show({"prompts": table}, "--publish" in sys.argv)


if __name__ == "__main__":
    main()
