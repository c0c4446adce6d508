"""Each system turns a case into a call without arguments. All import their library when asked."""

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import workloads

BLOCKS = ("densenet_block", "yolo_c2f", "decoder_attention")
NETWORKS = ("squeezenet", "densenet121", "inception_v1")


@dataclass
class Case:
    name: str
    folder: Path

    def path(self, suffix):
        return self.folder / f"{self.name}{suffix}"

    @cached_property
    def inputs(self):
        with np.load(self.path(".inputs.npz")) as saved:
            return list(saved.values())

    def in_torch(self):
        """The function, and the shapes of its arguments."""
        import blocks
        import torch

        if self.name in BLOCKS:
            return blocks.with_weights_as_arguments(self.name)
        function, shapes = workloads.ALL[self.name]
        return partial(function, workloads.torch_like(torch)), shapes

    def prepare(self):
        """Writes the program in each form, its inputs, and the results that all must match."""
        import networks

        rng = np.random.default_rng(0)
        if self.name in NETWORKS:
            networks.write(self.name, self.path(".onnx"))
            np.savez(
                self.path(".inputs.npz"), rng.standard_normal(networks.INPUT_SHAPE, np.float32)
            )
        else:
            function, shapes = self.in_torch()
            np.savez(self.path(".inputs.npz"), *(self._random(shape, rng) for shape in shapes))
            self._export(function)
        judge = onnxruntime if self.name in NETWORKS else pytorch if self.name in BLOCKS else numpy
        np.savez(self.path(".expected.npz"), *as_arrays(judge(self)()))

    def _random(self, shape, rng):
        if len(shape) == 1:  # It may be a variance.
            return rng.uniform(0.5, 1.5, shape).astype(np.float32)
        is_weight = self.name in BLOCKS and shape[0] > 1
        scale = np.prod(shape[1:]) ** -0.5 if is_weight else 1
        return rng.standard_normal(shape, np.float32) * np.float32(scale)

    def _export(self, function):
        import torch
        from torch_mlir import fx

        class Wrapper(torch.nn.Module):
            def forward(self, *arguments):
                return function(*arguments)

        tensors = tuple(map(torch.from_numpy, self.inputs))
        module = fx.export_and_import(Wrapper(), *tensors, output_type="linalg-on-tensors")
        self.path(".mlir").write_text(str(module))
        if self.name not in BLOCKS:
            torch.onnx.export(Wrapper(), tensors, self.path(".onnx"), dynamo=False)


def as_arrays(results):
    return [
        np.asarray(each) for each in (results if isinstance(results, tuple | list) else [results])
    ]


def abut(case, backend="native"):
    import abut

    program = abut.compile(
        case.path(".onnx" if case.name in NETWORKS else ".mlir"), backend=backend
    )
    return partial(program, *case.inputs)


def numpy(case):
    return partial(workloads.ALL[case.name][0], workloads.numpy_like(np), *case.inputs)


def pytorch(case, compiled=False):
    import torch

    torch.set_grad_enabled(False)
    torch.compiler.reset()
    function = case.in_torch()[0]
    function = torch.compile(function, dynamic=False) if compiled else function
    return partial(function, *(torch.from_numpy(array).clone() for array in case.inputs))


def xla(case):
    import jax

    function = jax.jit(partial(workloads.ALL[case.name][0], workloads.numpy_like(jax.numpy)))
    inputs = [jax.device_put(array) for array in case.inputs]
    return lambda: function(*inputs).block_until_ready()


def onnxruntime(case):
    import onnxruntime

    session = onnxruntime.InferenceSession(case.path(".onnx"))
    names = [each.name for each in session.get_inputs()]
    return partial(session.run, None, dict(zip(names, case.inputs, strict=True)))


def iree(case):
    from iree import compiler, runtime

    binary = compiler.compile_file(
        str(case.path(".mlir")),
        target_backends=["llvm-cpu"],
        extra_args=["--iree-llvmcpu-target-cpu=host", "--iree-opt-level=O3"],
    )
    config = runtime.Config("local-task")
    module = runtime.load_vm_module(
        runtime.VmModule.copy_buffer(config.vm_instance, binary), config
    )
    return partial(module.main, *(runtime.asdevicearray(config.device, x) for x in case.inputs))


def upstream(case):
    import upstream_mlir

    return partial(upstream_mlir.compile(case.path(".mlir").read_text()), *case.inputs)


OWN = {
    "abut": abut,
    "no placement": partial(abut, backend="native-unplaced"),
    "no fusion": partial(abut, backend="native-unfused"),
}
PEERS = {
    "numpy": numpy,
    "PyTorch": pytorch,
    "Inductor": partial(pytorch, compiled=True),
    "XLA": xla,
    "ONNX Runtime": onnxruntime,
    "IREE": iree,
    "upstream MLIR": upstream,
}
# name: (cases, peers)
SUITES = {
    "large": (list(workloads.LARGE), list(PEERS)),
    "variations": (list(workloads.VARIATIONS), list(PEERS)),
    "tiny": (list(workloads.TINY), list(PEERS)),
    "blocks": (BLOCKS, ["PyTorch", "Inductor"]),
    "networks": (NETWORKS, ["ONNX Runtime"]),
}
