"""Upstream MLIR's best route for concat: fuse, decompose, eliminate empties, one-shot bufferize."""

import ctypes

import numpy as np
from torch_mlir import ir
from torch_mlir.dialects.transform import interpreter
from torch_mlir.execution_engine import ExecutionEngine
from torch_mlir.passmanager import PassManager
from torch_mlir.runtime import get_ranked_memref_descriptor

BUFFERIZE = """
!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @main(%module: !op {transform.consumed}) {
    %f = transform.structured.match ops{["func.func"]} in %module : (!op) -> !op
    transform.apply_patterns to %f { transform.apply_patterns.tensor.decompose_concat } : !op
    transform.bufferization.eliminate_empty_tensors %f : !op
    transform.bufferization.one_shot_bufferize layout{IdentityLayoutMap} %module
      {bufferize_function_boundaries = true, memcpy_op = "linalg.copy"} : (!op) -> !op
    transform.yield
  }
}"""
TO_LLVM = (
    "canonicalize,cse,canonicalize,"
    "buffer-results-to-out-params{hoist-static-allocs modify-public-functions},"
    "buffer-deallocation-pipeline,convert-linalg-to-loops,expand-strided-metadata,lower-affine,"
    "convert-scf-to-cf,convert-math-to-llvm,convert-to-llvm,reconcile-unrealized-casts"
)


def mark_read_only(function):
    read_only = ir.DictAttr.get({"bufferization.writable": ir.BoolAttr.get(False)})
    function.attributes["arg_attrs"] = ir.ArrayAttr.get([read_only] * len(function.type.inputs))


def compile(text):
    """For one static f32 result."""
    with ir.Context(), ir.Location.unknown():
        module, script = ir.Module.parse(text), ir.Module.parse(BUFFERIZE)
        main = module.body.operations[0]
        shape = main.type.results[0].shape
        mark_read_only(main)
        main.attributes["llvm.emit_c_interface"] = ir.UnitAttr.get()
        fuse = "builtin.module(canonicalize,linalg-fuse-elementwise-ops,canonicalize)"
        PassManager.parse(fuse).run(module.operation)
        interpreter.apply_named_sequence(module.operation, script.body.operations[0], script)
        PassManager.parse(f"builtin.module({TO_LLVM})").run(module.operation)
        engine = ExecutionEngine(module, opt_level=3)

    def call(*inputs):
        result = np.empty(shape, np.float32)
        descriptors = map(get_ranked_memref_descriptor, (*inputs, result))
        engine.invoke("main", *(ctypes.pointer(ctypes.pointer(each)) for each in descriptors))
        return result

    return call
