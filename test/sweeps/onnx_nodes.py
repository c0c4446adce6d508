"""onnx_nodes.py [PATTERN]: runs the node cases of the `onnx` package, and tallies them.

Each case runs with every input as an argument. It runs again with its small integer inputs (shapes,
axes, pads) as initializers, as exporters write them. Cases with strings, sequences, optionals,
floats of 8 bits or fewer, training or random ops are left out.
"""

import argparse
import re
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import abut
import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

LEFT_OUT = r"bernoulli|training|random|adam|adagrad|momentum|gradient|ai_onnx_ml|image_decoder"


def as_array(value):
    """Returns None for a value that no program can take."""
    if isinstance(value, onnx.TensorProto):
        value = onnx.numpy_helper.to_array(value)
    if not isinstance(value, np.ndarray | np.generic) or "float8" in value.dtype.name:
        return None
    is_plain = value.dtype.kind in "biuf" or value.dtype.name == "bfloat16"
    return np.asarray(value) if is_plain else None


def forms_of(case):
    """Yields the name of each form, with its model, its inputs and its outputs."""
    inputs, outputs = (list(map(as_array, side)) for side in case.data_sets[0])
    ports = [*case.model.graph.input, *case.model.graph.output]
    if not all(each.type.HasField("tensor_type") for each in ports):
        return
    if any(each is None for each in inputs + outputs):
        return
    yield "fed", case.model, inputs, outputs
    if fixed := [i for i, x in enumerate(inputs) if i and x.dtype == np.int64 and x.ndim <= 1]:
        model = onnx.ModelProto.FromString(case.model.SerializeToString())
        for i in reversed(fixed):
            name = model.graph.input.pop(i).name
            model.graph.initializer.append(onnx.numpy_helper.from_array(inputs[i], name))
        yield "fixed", model, [x for i, x in enumerate(inputs) if i not in fixed], outputs


def agrees(got, wanted, case):
    if got.shape != wanted.shape or got.dtype != wanted.dtype:
        return False
    if wanted.dtype.kind in "biu":
        return np.array_equal(got, wanted)
    is_half, got, wanted = wanted.dtype.itemsize == 2, got.astype(float), wanted.astype(float)
    largest = min(np.abs(wanted[np.isfinite(wanted)]).max(initial=1), 1e4)
    rtol, atol = (2e-2, 1e-3) if is_half else (case.rtol, max(case.atol, 1e-6 * largest))
    return np.allclose(got, wanted, rtol, atol, equal_nan=True)


def verdict(case, model, inputs, outputs):
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "case.onnx"))
        try:
            got = abut.compile(path, cache=False)(*inputs)
        except abut.Error as error:
            return "refused", error.diagnostics[0].message
    pairs = zip(got if isinstance(got, tuple) else [got], outputs, strict=True)
    return "right" if all(agrees(*pair, case) for pair in pairs) else "wrong", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--strict", action="store_true", help="fail if a case is refused")
    options, tally = parser.parse_args(), Counter()
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    for case in cases:
        if re.search(LEFT_OUT, case.name) or not re.search(options.pattern, case.name):
            continue
        for form, *data in forms_of(case):
            kind, why = verdict(case, *data)
            tally[kind] += 1
            if kind != "right":
                print(kind, case.name, form, why, flush=True)
    print(dict(tally))
    return bool(tally["wrong"] or not tally["right"] or (options.strict and tally["refused"]))


if __name__ == "__main__":
    sys.exit(main())
