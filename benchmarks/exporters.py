"""The ways in which models are published. Each function returns a writer, which takes a path.

The writers run in the environment that `make models` sets up, and import their tools when called.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

PIP = [sys.executable, "-m", "pip", "-q"]


def hub(repository, file):
    def write(path):
        from huggingface_hub import hf_hub_download

        shutil.copyfile(hf_hub_download(repository, file), path)

    return write


def wheel(requirement, file):
    """Takes a model that its makers ship in their own package."""

    def write(path):
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([*PIP, "download", "--no-deps", "-d", folder, requirement], check=True)
            archive = zipfile.ZipFile(next(Path(folder).glob("*.whl")))
            path.write_bytes(archive.read(next(n for n in archive.namelist() if n.endswith(file))))

    return write


def _optimum_export(repository, folder, task, **options):
    from optimum.exporters.onnx import main_export

    options |= {"do_validation": False, "library_name": "transformers"}
    main_export(repository, folder, task=task, **options)


def optimum(repository, task, file="model.onnx"):
    def write(path):
        with tempfile.TemporaryDirectory() as folder:
            _optimum_export(repository, folder, task, no_post_process=True)
            shutil.move(Path(folder, file), path)

    return write


def merged(repository, task):
    """Writes Optimum's merged decoder. The encoder lies beside it as encoder_model.onnx."""

    def write(path):
        _optimum_export(repository, path.parent, task)
        path.with_name("decoder_model_merged.onnx").rename(path)

    return write


def genai(repository):
    """Runs ONNX Runtime GenAI's builder, which needs a newer transformers than Optimum allows."""

    def write(path):
        with tempfile.TemporaryDirectory() as site:
            for what in (["transformers==5.27.1"], ["--no-deps", "onnxruntime-genai==0.18.0"]):
                subprocess.run([*PIP, "install", "--target", site, *what], check=True)
            builder = Path(site, "onnxruntime_genai/models/builder.py")
            script = (
                "import runpy, sys; sys.modules['torchvision'] = sys.modules['timm'] = None;"
                f"runpy.run_path({str(builder)!r}, run_name='__main__')"
            )
            options = ["-m", repository, "-o", path.parent, "-p", "int4", "-e", "cpu"]
            options += ["-c", f"{site}/hub", "--extra_options", "hf_token=false"]
            environment = os.environ | {"PYTHONPATH": f"{site}:{builder.parent}"}
            subprocess.run([sys.executable, "-c", script, *options], env=environment, check=True)

    return write


def converted(name, *steps):
    """Applies ONNX Runtime's converters to the model `name`, which must have been written."""

    def write(path):
        import onnx

        model = onnx.load(path.parent.with_name(name) / path.name)
        for step in steps:
            model = step(model)
        onnx.save(model, path)

    return write


def to_four_bits(model, **options):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True, **options)
    quantizer.process()
    return quantizer.model.model


def to_half_precision(model, **options):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    return convert_float_to_float16(model, keep_io_types=True, **options)


def statically_quantized(name, feeds):
    """Puts quantize and dequantize nodes around each op, with ONNX Runtime's tool."""

    def write(path):
        from onnxruntime.quantization import CalibrationDataReader, quantize_static

        remaining = iter(feeds())

        class Reader(CalibrationDataReader):
            def get_next(self):
                return next(remaining, None)

        quantize_static(path.parent.with_name(name) / path.name, path, Reader(), reduce_range=True)

    return write


def _module(name):
    """Builds a class of architectures.py or a model of timm, with seeded weights."""
    import architectures
    import timm
    import torch

    torch.manual_seed(0)
    own = getattr(architectures, name, None)
    return own() if own else timm.create_model(name)


def exported(name, shape, dynamo=True):
    """Exports a module whose norms are calibrated, so that its outputs are not near zero."""

    def write(path):
        import torch

        model = _module(name)
        for norm in (each for each in model.modules() if isinstance(each, torch.nn.BatchNorm2d)):
            norm.momentum = 1.0
        with torch.no_grad():
            for key, vector in model.named_parameters():
                if vector.ndim == 1 and not key.endswith("bias") and "lstm" not in key:
                    vector.uniform_(0.5, 1.0)  # Some start at zero, which would hide branches.
            model.train()(torch.randn(2, *shape[1:]))
        options = {"external_data": False} if dynamo else {"opset_version": 17}
        options |= {"input_names": ["x"], "dynamo": dynamo, "verbose": False}
        torch.onnx.export(model.eval(), (torch.randn(shape),), path, **options)

    return write


def streaming(name, feeds):
    """Exports a module from `x`, `state0`, `state1`, ... to `y`, `next0`, `next1`, ..."""

    def write(path):
        import torch

        feed = feeds()[0]
        outputs = ["y", *(key.replace("state", "next") for key in feed if key != "x")]
        names = {"input_names": list(feed), "output_names": outputs}
        inputs = tuple(map(torch.from_numpy, feed.values()))
        torch.onnx.export(
            _module(name).eval(), inputs, path, dynamo=False, opset_version=17, **names
        )

    return write


def import_torchvision():
    """Beside a CPU-only PyTorch its C++ ops do not load, yet it insists on declaring two."""
    import torch

    if torch.version.cuda is None:
        for op in ("nms", "qnms"):
            schema = "(Tensor boxes, Tensor scores, float overlap) -> Tensor"
            torch.library.define(f"torchvision::{op}", schema)
    import torchvision  # noqa: F401
