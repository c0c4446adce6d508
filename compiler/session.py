"""A stand-in for `onnxruntime.InferenceSession`. docs/onnx.md says what it takes and refuses."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ..core.diagnostics import Error
from ..core.source import IN_MEMORY, OnnxBytes, Source
from ..runtime.ports import Port, refuse_unknown
from .api import compile

_CPU = "CPUExecutionProvider"
_TYPE_NAMES = {"float32": "float", "float64": "double"}
_REFUSED_OPTIONS = ("optimized_model_filepath", "enable_profiling")
"""These ask for files that abut would not write."""
_REFUSED_ENTRIES = ("session.set_denormal_as_zero", "optimization.enable_gelu_approximation")
"""These change the results if they are "1"."""
_FIRST, _MARK = "abut.first", np.full((1, 1), 0xAB07, np.uint16)
"""The input of a stub, and a value that no weight has."""


class NodeArg(NamedTuple):
    name: str
    type: str
    shape: list[int | str | None]


class InferenceSession:
    """Runs an ONNX model, from a path or bytes, through the methods of ONNX Runtime's class."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
        **others: Any,
    ):
        # Optimum reads these two, by the names that ONNX Runtime gives them.
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._model_path = None if self._model_bytes is not None else os.fspath(path_or_bytes)
        self._options = sess_options
        self.set_providers(providers)
        if self._model_bytes is not None:
            source = Source(IN_MEMORY, OnnxBytes(self._model_bytes))
        else:
            source = Source.from_file(Path(str(self._model_path)), is_onnx=True)
        self._check_options()
        threads = getattr(sess_options, "intra_op_num_threads", 0) or None
        self.program = compile(source, threads=threads)
        """The `abut.Program`, which can explain and profile itself."""
        self._check_initializers()
        self._dtypes = {each.name: each.dtype for each in self.program.inputs}
        self._outputs = {each.name: i for i, each in enumerate(self.program.outputs)}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        if getattr(run_options, "terminate", False):
            raise Error("the run is refused, since `terminate` is set in its options")
        refuse_unknown(dict.fromkeys(output_names or ()), list(self._outputs), "output")
        feed = {n: self._array(n, each) for n, each in input_feed.items() if each is not None}
        results = self.program(feed)
        results = list(results) if isinstance(results, tuple) else [results]
        return [results[self._outputs[name]] for name in output_names] if output_names else results

    def _array(self, name: str, value: Any) -> Any:
        if isinstance(value, list):
            return np.array(value, self._dtypes.get(name))
        return value.numpy() if type(value).__name__ == "OrtValue" else value

    def get_inputs(self) -> list[NodeArg]:
        return list(map(_node_arg, self.program.inputs))

    def get_outputs(self) -> list[NodeArg]:
        return list(map(_node_arg, self.program.outputs))

    def get_overridable_initializers(self) -> list[NodeArg]:
        """An initializer is compiled in as a constant, so none can be overridden."""
        return []

    def get_modelmeta(self) -> SimpleNamespace:
        return self._description[0]

    def get_session_options(self) -> Any:
        return self._options

    def get_providers(self) -> list[str]:
        return [_CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {_CPU: {}}

    def set_providers(
        self, providers: Sequence[Any] | None = None, provider_options: Any = None
    ) -> None:
        """Like ONNX Runtime, it warns of a provider that it lacks, and runs on the CPU."""
        for each in providers or ():
            if (name := each if isinstance(each, str) else each[0]) != _CPU:
                warnings.warn(f"abut has no provider {name!r}, and runs on the CPU", stacklevel=2)

    def disable_fallback(self) -> None:
        """There is only one provider, so nothing ever falls back."""

    enable_fallback = disable_fallback

    def io_binding(self, *arguments: Any) -> None:
        raise Error("abut has no io_binding; use `session.program` with `out=`, or a stream")

    run_with_iobinding = io_binding

    @cached_property
    def _sess(self) -> Any:
        """`onnxruntime.IOBinding` asks for this, and Optimum makes one even if it never binds."""
        return _stub_session({})._sess

    @cached_property
    def _description(self) -> tuple[SimpleNamespace, list[str]]:
        """The model's metadata, and the names of its initializers."""
        import onnx

        if self._model_bytes is not None:
            model = onnx.load_from_string(self._model_bytes)
        else:
            model = onnx.load(str(self._model_path), "protobuf", load_external_data=False)
        has_version = model.HasField("model_version")
        meta = SimpleNamespace(
            producer_name=model.producer_name,
            domain=model.domain,
            graph_name=model.graph.name,
            description=model.doc_string,
            graph_description=model.graph.doc_string,
            version=model.model_version if has_version else 2**63 - 1,
            custom_metadata_map={each.key: each.value for each in model.metadata_props},
        )
        return meta, [each.name for each in model.graph.initializer]

    def _check_options(self) -> None:
        refused = [name for name in _REFUSED_OPTIONS if getattr(self._options, name, None)]
        for key in _REFUSED_ENTRIES:
            with suppress(AttributeError, RuntimeError):  # An entry that is not set raises.
                refused += [key] * (self._options.get_session_config_entry(key) == "1")
        if refused:
            raise Error(f"abut does not implement the session option {refused[0]}")

    def _check_initializers(self) -> None:
        """The options cannot be asked which weights they replace, so they are tried on a stub."""
        if not type(self._options).__module__.startswith("onnxruntime."):
            return
        if not (names := self._description[1]):
            return
        marks = dict.fromkeys(names, _MARK)
        with suppress(Exception):  # A replacement of another type or shape raises.
            (found,) = _stub_session(marks, self._options).run(None, {_FIRST: _MARK})
            if np.array_equal(found, _MARK.repeat(len(marks) + 1, 0)):
                return
        message = "add_initializer and add_external_initializers, which replace a model's weights"
        raise Error(f"abut does not implement the session options {message}")


def _stub_session(weights: Mapping[str, Any], options: Any = None) -> Any:
    """A session of ONNX Runtime that joins its input and the weights, so that none is folded."""
    from onnx import TensorProto, helper, numpy_helper

    # The package's own name for the class may have been given to abut's.
    runtime = import_module("onnxruntime.capi.onnxruntime_inference_collection")
    first, result = (
        helper.make_tensor_value_info(name, TensorProto.UINT16, None)
        for name in (_FIRST, "abut.joined")
    )
    joined = helper.make_node("Concat", [_FIRST, *weights], [result.name], axis=0)
    tensors = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph([joined], "stub", [first], [result], tensors)
    stub = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    return runtime.InferenceSession(stub.SerializeToString(), options, providers=[_CPU])


def _node_arg(port: Port) -> NodeArg:
    name = _TYPE_NAMES.get(port.dtype.name, port.dtype.name)
    return NodeArg(port.name, f"tensor({name})", list(port.shape))
