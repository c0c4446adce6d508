"""The resident memory that a first call adds, beside the peers and the op-by-op bound."""

import argparse
import ctypes
import gc
import os
import tempfile
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import feeds
import models
import numpy as np
import report
from arenas import op_by_op_bound
from systems import as_arrays, onnxruntime_session, openvino_model
from timing import in_new_process, megabytes

IMAGES = ("yolo", "unet", "ocr_detect", "resnet50", "mobilenet_v3")
OTHERS = ("convnext", "ocr_detect 1280", "smollm2 2048")
"""A number is the side of a page, or the length of a prompt."""


def feed_of(name, size=None):
    if size is None:
        return models.feeds(name)[0]
    if name == "ocr_detect":
        return {"x": feeds.page(1, int(size), int(size))}
    return feeds.decoder_feed(30, 3, 0, int(size))


def abut(path):
    import abut

    return abut.compile(path)


def onnxruntime(path):
    """Its arena only ever grows, so it takes less without one."""
    return partial(onnxruntime_session(path, arena=False).run, None)


def openvino(path):
    """It allocates a static model's buffers with the request, so the call makes that."""
    model = openvino_model(path)
    return lambda feed: (
        model.create_infer_request().infer(feed, share_inputs=True, share_outputs=True).to_tuple()
    )


SYSTEMS = {"abut": abut, "ONNX Runtime": onnxruntime, "OpenVINO": openvino}


def fill_cache(name):
    abut(models.path(name))


def first_call(system, name, *size):
    """Returns the growth in MiB, and a sample of the first result."""
    feed, call = feed_of(name, *size), SYSTEMS[system](models.path(name))
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # Or the call would reuse what loading has freed.
    before, mapped = megabytes("VmRSS"), megabytes("RssFile")
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak of loading.
    results = call(feed)
    # Code and weights that are mapped from files are only now read, and are no cost of the call.
    growth = megabytes("VmHWM") - before - (megabytes("RssFile") - mapped)
    flat = as_arrays(results)[0].reshape(-1)
    return growth, flat[:: flat.size // 2**16 | 1].copy()


def measure(case):
    name, *size = case.split()
    in_new_process(fill_cache, name)
    found = {system: in_new_process(first_call, system, name, *size) for system in SYSTEMS}
    expected = found["ONNX Runtime"][1]
    most = models.tolerance(name) * np.abs(expected).max()
    np.testing.assert_allclose(found["abut"][1], expected, rtol=0, atol=most)
    sizes = {system: growth for system, (growth, _) in found.items()}
    if name == "smollm2":
        return sizes, None
    return sizes, op_by_op_bound(models.path(name), feed_of(name, *size)) / 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=IMAGES + OTHERS)
    parser.add_argument("--publish", action="store_true", help="rewrite docs/performance.md")
    options, rows, shares = parser.parse_args(), [], []
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"ABUT_CACHE_DIR": folder, "ORT_DISABLE_TELEMETRY": "1"}
        os.environ["MALLOC_MMAP_THRESHOLD_"] = "65536"  # So what a system frees stops counting.
        for case in options.cases:
            sizes, bound = measure(case)
            own, *peers = sizes.values()
            rows.append([case, *(f"{each:.1f}" for each in sizes.values())])
            rows[-1] += [f"**{own / min(peers):.2f}**"]
            rows[-1] += [f"{bound:.1f}", f"**{own / bound:.2f}**"] if bound else []
            shares += [(own / min(peers), own / bound)] if case in IMAGES else []
            if case == IMAGES[-1]:
                peer, share = map(geometric_mean, zip(*shares, strict=True))
                rows.append(
                    ["geometric mean", "", "", "", f"**{peer:.2f}**", "", f"**{share:.2f}**"]
                )
    header = ["MiB", *SYSTEMS, "abut / leaner peer", "Op-by-op bound", "abut / bound"]
    report.show({"memory": report.table(header, rows)}, options.publish)


if __name__ == "__main__":
    main()
