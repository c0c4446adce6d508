"""Each system turns a case into a call without arguments. All import their library when asked."""

import sys
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import machine
import models
import numpy as np
import workloads

BLOCKS = ("densenet_block", "yolo_c2f", "decoder_attention")
NETWORKS = ("squeezenet", "densenet121", "inception_v1")


@dataclass
class Case:
    name: str
    folder: Path
    is_model: bool = False

    def path(self, suffix):
        if self.is_model and suffix == ".onnx":
            return models.path(self.name)
        return self.folder / f"{self.name}{suffix}"

    @cached_property
    def feeds(self):
        return models.feeds(self.name)

    @cached_property
    def inputs(self):
        if self.is_model:
            return [self.feeds[0]]
        with np.load(self.path(".inputs.npz")) as saved:
            return list(saved.values())

    def feed(self, names):
        return self.feeds[0] if self.is_model else dict(zip(names, self.inputs, strict=True))

    def tolerance(self):
        """A quantized model amplifies the last bit, so it may differ as much as its peers do."""
        if not self.is_model:
            return 1e-4
        errors = [models.tolerance(self.name)]
        if models.is_quantized(self.name):
            plain = onnxruntime_session(self.path(".onnx"), optimized=False)
            for run in (partial(plain.run, None), *openvino_runner(self.path(".onnx"))[0]):
                errors += [self.error(run(feed), i) for i, feed in enumerate(self.feeds)]
        return max(errors)

    def error(self, results, number=0):
        """The largest error in any result, as a share of that result's largest element."""
        errors = []
        with np.load(self.path(f".expected{number}.npz")) as expected:
            for got, wanted in zip(as_arrays(results), expected.values(), strict=True):
                assert got.shape == wanted.shape
                errors.append(np.abs(got - wanted).max() / (np.abs(wanted).max() or 1))
        return float(np.max(errors))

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

        if self.is_model:
            run = onnxruntime(self).func
            for number, feed in enumerate(self.feeds):
                np.savez(self.path(f".expected{number}.npz"), *run(None, feed))
            return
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
        np.savez(self.path(".expected0.npz"), *as_arrays(judge(self)()))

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

    path = case.path(".onnx" if case.is_model or case.name in NETWORKS else ".mlir")
    return partial(abut.compile(path, backend=backend, cache=False), *case.inputs)


def earlier_abut(case):
    """Runs the checkout that `compare.py --against` has made."""
    sys.path.insert(0, str(case.folder / "earlier"))
    return abut(case)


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


def onnxruntime_session(path, optimized=True, arena=True):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = machine.CORES, 3
    options.enable_cpu_mem_arena = options.enable_mem_pattern = arena
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options)


def onnxruntime(case):
    session = onnxruntime_session(case.path(".onnx"))
    return partial(session.run, None, case.feed([each.name for each in session.get_inputs()]))


def openvino_model(path):
    import openvino

    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": machine.CORES}
    return openvino.Core().compile_model(path, "CPU", options)


def openvino_runner(path, requests=1):
    """Functions from a feed to the results, with neither copied, and the names of the inputs."""
    model = openvino_model(path)

    def run(request, feed):
        return request.infer(feed, share_inputs=True, share_outputs=True).to_tuple()

    runs = [partial(run, model.create_infer_request()) for _ in range(requests)]
    return runs, [each.any_name for each in model.inputs]


def openvino(case):
    (run,), names = openvino_runner(case.path(".onnx"))
    return partial(run, case.feed(names))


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
    "earlier": earlier_abut,
}
PEERS = {
    "numpy": numpy,
    "PyTorch": pytorch,
    "Inductor": partial(pytorch, compiled=True),
    "XLA": xla,
    "ONNX Runtime": onnxruntime,
    "OpenVINO": openvino,
    "IREE": iree,
    "upstream MLIR": upstream,
}
RUNTIMES, ALL = ["ONNX Runtime", "OpenVINO"], ["no placement", "no fusion", *PEERS]
# name: (what lists its cases, the systems beside abut)
SUITES = {
    "zoo": (models.ZOO.keys, RUNTIMES),
    "others": (models.OTHERS.keys, RUNTIMES),
    "networks": (lambda: NETWORKS, RUNTIMES),
    "blocks": (lambda: BLOCKS, ["PyTorch", "Inductor"]),
    "large": (workloads.LARGE.keys, ALL),
    "variations": (workloads.VARIATIONS.keys, ALL),
    "tiny": (workloads.TINY.keys, ALL),
}
