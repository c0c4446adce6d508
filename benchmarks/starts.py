"""The time from a new process to a model's first result, and that process's peak memory."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import models
import numpy as np
import report
from systems import onnxruntime_session

MODELS = ("minilm", "resnet50", "mobilenet_v3", "yolo", "unet", "ocr_detect", "smollm2")
SCRIPT = """
import sys, numpy as np
model, feed = sys.argv[1], dict(np.load(sys.argv[2]))
{}
np.save(sys.argv[3], results[0] if isinstance(results, tuple | list) else results)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
ABUT = SCRIPT.format("import abut; results = abut.compile(model)(*feed.values())")
PEER = SCRIPT.format("import onnxruntime as o; results = o.InferenceSession(model).run(None, feed)")


def start(script, name, folder, expected, **environment):
    """Returns the seconds that a new process takes, and its peak in MB."""
    files = [models.path(name), folder / "feed.npz", folder / "result.npy"]
    command, before = [sys.executable, "-P", "-c", script, *files], time.perf_counter()
    peak = subprocess.check_output(command, env=os.environ | environment)
    seconds, most = time.perf_counter() - before, models.tolerance(name) * np.abs(expected).max()
    np.testing.assert_allclose(np.load(files[-1]), expected, rtol=0, atol=most)
    return seconds, int(peak) * 1024 / 1e6


def measure(name, folder, rounds):
    session, feed = onnxruntime_session(models.path(name)), models.feeds(name)[0]
    np.savez(folder / "feed.npz", **{each.name: feed[each.name] for each in session.get_inputs()})
    case = name, folder, session.run(None, feed)[0]
    del session
    cache = {"ABUT_CACHE_DIR": tempfile.mkdtemp(dir=folder)}
    cold, peak = start(ABUT, *case, **cache)
    runs = [(start(ABUT, *case, **cache)[0], start(PEER, *case)[0]) for _ in range(rounds)]
    cached, peer = map(statistics.median, zip(*runs, strict=True))
    times = [f"{peer:.2f}", f"{cached:.2f}", f"{cached / peer:.2f}", f"{cold:.1f}"]
    return [name, *times, f"{peak:.0f}", f"{models.path(name).stat().st_size / 1e6:.0f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=MODELS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--publish", action="store_true", help="rewrite docs/performance.md")
    options = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        rows = [measure(name, Path(folder), options.rounds) for name in options.names]
    header = ["", "ONNX Runtime, s", "cached, s", "ratio", "cold, s", "peak, MB", "file, MB"]
    report.show({"starts": report.table(header, rows)}, options.publish)


if __name__ == "__main__":
    main()
