"""The arena that abut plans for the next compiler, beside upstream's planner and the bound."""

import math
import re
import sys
import tempfile
from pathlib import Path

import abut
import models
import networks
import onnx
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


def _shaped_graph(path, shapes):
    model = onnx.load(path)
    for each in (each for each in model.graph.input if each.name in shapes):
        for dim, extent in zip(each.type.tensor_type.shape.dim, shapes[each.name], strict=True):
            dim.dim_value = extent
    return onnx.shape_inference.infer_shapes(model, data_prop=True).graph


def op_by_op_bound(path, shapes=None):
    """The most bytes that are live when the nodes run in their order, elementwise ones in place.

    `shapes` has those of the dynamic inputs, by their names.
    """
    graph = _shaped_graph(path, shapes or {})
    types = {each.name: each.type.tensor_type for each in (*graph.value_info, *graph.output)}
    last = {name: i for i, node in enumerate(graph.node) for name in node.input}
    last |= {each.name: len(graph.node) for each in graph.output}
    varying, live, most = {each.name for each in graph.input}, {}, 0
    for i, node in enumerate(graph.node):
        if varying.isdisjoint(node.input):
            continue
        varying.update(node.output)
        dying = [name for name in live if last.get(name, i) <= i]
        for name in node.output:
            item = onnx.helper.tensor_dtype_to_np_dtype(types[name].elem_type).itemsize
            assert all(each.HasField("dim_value") for each in types[name].shape.dim), name
            live[name] = item * math.prod(each.dim_value for each in types[name].shape.dim)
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
