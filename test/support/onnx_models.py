"""Small ONNX models from text, and what the importer makes of them."""

from collections import Counter

import numpy as np
import onnx
from abut.compiler.loading import load
from abut.core.source import Source
from abut.dialect.analysis.values import name_of
from onnx import numpy_helper

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def parse(text, opset=18, **weights):
    opsets = f'"" : {opset}, "my" : 1, "com.microsoft" : 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]> {text}")
    for name, array in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def save(folder, model, *arguments, **weights):
    """`model` may be text, which takes the other arguments of `parse`."""
    model = parse(model, *arguments, **weights) if isinstance(model, str) else model
    (path := folder / "model.onnx").write_bytes(model.SerializeToString())
    return path


def imported(path, **dims):
    return load(Source.of(path), dims=dims)


def op_counts(path, **dims):
    return Counter(name_of(op) for op in imported(path, **dims).xdsl().walk())


def assert_close(got, *expected):
    for result, wanted in zip(got if isinstance(got, tuple) else [got], expected, strict=True):
        np.testing.assert_allclose(result, wanted, 1e-4, 1e-5, strict=True)
