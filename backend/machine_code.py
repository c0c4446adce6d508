"""From the LLVM dialect to an object file, by llvmlite: the bindings emit only for the host."""

from __future__ import annotations

from llvmlite import binding as llvm

from ..bridge.mlir import ir, llvm_text, ops_in
from .kernels.cpus import ARCHITECTURES, optimize, target_machine
from .kernels.target import Target
from .upstream import is_definition


def object_code(module: ir.Module, target: Target, is_optimized: bool) -> bytes:
    """Kernels are tuned as they are. LLVM's optimizer would only double their compile time."""
    return emit(translate(module, target), target, is_optimized)


def translate(module: ir.Module, target: Target) -> str:
    """Each function is allowed just the target's features, whatever its CPU has."""
    architecture = ARCHITECTURES[target.architecture]
    listed = ", ".join(f'"+{name}"' for name in (architecture.plain_feature, *target.features))
    attributes = {
        "target_cpu": ir.StringAttr.get(architecture.plain_cpu),
        "tune_cpu": ir.StringAttr.get(target.cpu),
        "target_features": ir.Attribute.parse(f"#llvm.target_features<[{listed}]>"),
    }
    for op in ops_in(module.body):
        if op.name == "llvm.func" and is_definition(op) and "target_cpu" not in op.attributes:
            for name, attribute in attributes.items():
                op.attributes[name] = attribute
    return llvm_text(module)


def emit(text: str, target: Target, is_optimized: bool) -> bytes:
    machine = target_machine(target.triple)
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        if is_optimized:
            optimize(module, machine)
        return machine.emit_object(module)
