"""The arena that abut plans for the next compiler, beside upstream's planner and the bound."""

import copy
import re
import sys
import tempfile
from pathlib import Path

import abut
import models
import networks
import numpy as np
import onnx
import onnxruntime
import report
from torch_mlir import ir
from torch_mlir.dialects.transform import interpreter
from torch_mlir.passmanager import PassManager
from upstream_mlir import BUFFERIZE, mark_read_only

IN_PLACE = {
    *("Add", "Sub", "Mul", "Div", "Relu", "LeakyRelu", "Clip", "Sigmoid", "HardSigmoid", "Tanh"),
    *("HardSwish", "BatchNormalization", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity"),
}
PLAN = (
    "builtin.module(canonicalize,cse,canonicalize,"
    "buffer-results-to-out-params{{hoist-static-allocs modify-public-functions}},"
    "buffer-deallocation-pipeline,"
    "func.func(optimize-allocation-liveness,static-memory-planner-analysis{{algorithm={}}}))"
)


def _bytes_of_values(model, feed):
    """ONNX's inference misses the extents that a graph computes, so this runs the model."""
    names = [name for node in model.graph.node for name in node.output if name]
    exposed = copy.deepcopy(model)
    del exposed.graph.output[:]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = onnxruntime.InferenceSession(exposed.SerializeToString())
    feed = feed or {x.name: np.zeros(x.shape, np.float32) for x in session.get_inputs()}
    return {name: x.nbytes for name, x in zip(names, session.run(names, feed), strict=True)}


def op_by_op_bound(path, feed=None):
    """The most bytes that are live when the nodes run in their order, elementwise ones in place.

    A model with dynamic inputs needs a `feed`.
    """
    model = onnx.load(path)
    graph, sizes = model.graph, _bytes_of_values(model, feed)
    last = {name: i for i, node in enumerate(graph.node) for name in node.input}
    last |= {each.name: len(graph.node) for each in graph.output}
    varying, live, most = {each.name for each in graph.input}, {}, 0
    for i, node in enumerate(graph.node):
        if varying.isdisjoint(node.input):
            continue
        varying.update(node.output)
        dying = [name for name in live if last.get(name, i) <= i]
        live |= {name: sizes[name] for name in node.output}
        reused = [name for name in dying if live[name] == live[node.output[0]]]
        saved = live[reused[0]] if reused and node.op_type in IN_PLACE else 0
        most = max(most, sum(live.values()) - saved)
        live = {name: size for name, size in live.items() if name not in dying}
    return most


def by_abut(path):
    text = abut.lower(path, out_params=True, arena=True).text
    assert "memref.alloc(" not in text
    return int(re.search(r"abut.arena_bytes = (\d+)", text)[1])


def by_upstream(text, algorithm):
    with ir.Context(), ir.Location.unknown():
        module, script = ir.Module.parse(text), ir.Module.parse(BUFFERIZE)
        mark_read_only(module.body.operations[0])
        interpreter.apply_named_sequence(module.operation, script.body.operations[0], script)
        PassManager.parse(PLAN.format(algorithm)).run(module.operation)
        planned = module.operation.get_asm(large_elements_limit=0, large_resource_limit=0)
    (arena,) = re.findall(r"memref\.alloc\(.*: memref<(.*)>", planned)
    return int(arena.removesuffix("xi8"))


def row(name, path):
    text, bound, own = abut.lower(path, "linalg").text, op_by_op_bound(path), by_abut(path)
    theirs = min(by_upstream(text, algorithm) for algorithm in ("trivial", "best-fit"))
    return [name, *(f"{size / 2**20:.1f}" for size in (bound, theirs, own)), f"{own / bound:.2f}"]


def main():
    with tempfile.TemporaryDirectory() as folder:
        networks.write("densenet121", path := Path(folder, "densenet121.onnx"))
        rows = [row("densenet121", path)]
    rows += [row(name, models.path(name)) for name in ("yolo", "unet", "resnet50")]
    header = ["MiB", "Op-by-op bound", "One-shot and upstream's planner", "abut", "abut / bound"]
    report.show({"arenas": report.table(header, rows)}, "--publish" in sys.argv, "embedding.md")


if __name__ == "__main__":
    main()
