"""Whole networks from the onnx package's test data, with seeded weights for its constant ones."""

import math
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper, version_converter

INPUT_SHAPE = (1, 3, 224, 224)


def _weight(shape, is_offset, rng):
    if len(shape) > 1:
        fan_in = math.prod(shape[1:]) if shape[0] > 1 else shape[-1]
        return rng.standard_normal(shape) / math.sqrt(fan_in)
    return rng.uniform(-0.1, 0.1, shape) if is_offset else rng.uniform(0.5, 1.5, shape)


def write(name, path):
    """Saves the network without its softmax, which would hide errors."""
    model = onnx.load(Path(onnx.__file__).parent / f"backend/test/data/light/light_{name}.onnx")
    graph, rng = model.graph, np.random.default_rng(0)
    known = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    positions = {"Conv": slice(2, None), "Gemm": slice(2, None), "BatchNormalization": slice(2, 4)}
    offsets = {
        i for n in graph.node if n.op_type in positions for i in n.input[positions[n.op_type]]
    }
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        weight = _weight(tuple(known[node.input[0]]), node.output[0] in offsets, rng)
        graph.initializer.append(numpy_helper.from_array(weight.astype(np.float32), node.output[0]))
        graph.node.remove(node)
    if graph.node[-1].op_type == "Softmax":
        graph.output[0].name = graph.node.pop().input[0]
    used = {name for node in graph.node for name in node.input}
    weights = [tensor for tensor in graph.initializer if tensor.name in used]
    inputs = [each for each in graph.input if each.name in used - {w.name for w in weights}]
    graph = helper.make_graph(graph.node, name, inputs, graph.output, weights)
    model = helper.make_model(graph, opset_imports=model.opset_import, ir_version=8)
    onnx.save(version_converter.convert_version(model, 17), path)
