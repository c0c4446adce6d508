"""Keeps f32 between nodes on half types, as ONNX Runtime does.

A rule gets its half inputs as f32, and its results are rounded only where something needs them as
halves: a cast, an output, the border of a subgraph, or a join with a cache or a weight.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from xdsl.ir import SSAValue

from ..arrays.builder import builder
from ..arrays.dtypes import BFLOAT16, FLOAT16, FLOAT32, DType, is_float
from ..arrays.nests import cast
from ..arrays.scalars import Scalar
from ..arrays.tensors import Index, Tensor
from .structure import subgraphs, used_names

_HALVES = (FLOAT16, BFLOAT16)
_MOVES = """CenterCropPad Compress Concat DepthToSpace Expand Flatten Gather GatherElements GatherND
    Pad Reshape ReverseSequence Scatter ScatterElements ScatterND Slice SpaceToDepth Split Squeeze
    TensorScatter Tile Transpose Trilu Unsqueeze Where""".split()  # noqa: SIM905
"""The ops that only move elements. Caches and weights go through them as halves."""
_TYPED = """Bernoulli BitCast Cast CastLike EyeLike IsInf OneHot QuantizeLinear RandomNormalLike
    RandomUniformLike Range SequenceConstruct SplitToSequence Unique""".split()  # noqa: SIM905
"""The ops whose meaning depends on the type that the model declares."""
_WITH_PARAMETERS = ("Pow", "Resize", "Upsample")
"""The ops whose result has the type of the first input, whatever floats the others are."""
_WITH_STATISTICS = ("LayerNormalization", "SimplifiedLayerNormalization")
"""The ops whose later outputs have a type of their own."""


class _Conversion(Tensor):
    """A cast that formulas read through. It is stored only if an op needs the whole of it."""

    def __init__(self, source: Tensor, dtype: DType):
        super().__init__(dtype, source.shape)
        self.source, self._scope = source, builder().scope
        self._whole: Tensor | None = None
        if source.is_small or source.uniform is not None:
            self._whole = cast(source, dtype)
            self.known, self.uniform = self._whole.known, self._whole.uniform

    def __getitem__(self, key: Index | Sequence[Index]) -> Scalar:
        return self.source[key].cast(self.dtype)

    def emit(self, exact: bool = True) -> SSAValue:
        if self._whole is None:
            # Its first use may be in a loop, which would convert it on every trip.
            with builder().inside(self._scope):
                self._whole = cast(self.source, self.dtype)
        return self._whole.emit(exact)


def _converted(x: Tensor, dtype: DType) -> Tensor:
    if isinstance(x, _Conversion) and x.source.dtype == dtype:
        return x.source
    return builder().remembered(("converted", x, dtype), lambda: _Conversion(x, dtype))


def as_stored(x: Tensor) -> Tensor:
    """The halves that an input was widened from, or else the input itself."""
    return x.source if isinstance(x, _Conversion) and x.dtype == FLOAT32 else x


def explicit_cast(x: Tensor, dtype: DType) -> Tensor:
    """A cast that the model asks for. It takes what the nodes before it have computed."""
    return cast(x.source if isinstance(x, _Conversion) else x, dtype)


def handed_on(nodes: Sequence[Any], outputs: Iterable[str]) -> set[str]:
    """The values that may leave a graph by moves and casts alone, as its caches do."""
    names = set(outputs)
    for node in reversed(nodes):
        is_move = node.op_type in (*_MOVES, "Cast", "Identity")
        if any(subgraphs(node)) or (is_move and not names.isdisjoint(node.output)):
            names |= used_names(node)
    return names


def _half_type(op: str, inputs: Sequence[Tensor | None], is_handed_on: bool) -> DType | None:
    """The half type that a node computes in f32, if there is one."""
    data = inputs[op == "Where" :]
    if op in _TYPED or not data or not data[0] or (half := data[0].dtype) not in _HALVES:
        return None
    floats = [x for x in data if x and is_float(x.dtype)]
    if op not in _WITH_PARAMETERS and any(x.dtype != half for x in floats):
        return None
    if op in _MOVES:
        stored = [x for x in floats if not isinstance(x, _Conversion)]
        large = [x for x in stored if not x.is_small and x.uniform is None]
        has_weights = any(x.known is not None for x in large)
        if len(stored) == len(floats) or has_weights or (large and is_handed_on):
            return None
    return half


def run_widened(
    op: str, inputs: Sequence[Any], is_handed_on: bool, run: Callable[..., list[Any]]
) -> list[Any]:
    """The results of `run`, which takes the inputs of a node."""
    if (half := _half_type(op, inputs, is_handed_on)) is None:
        return run(*inputs)
    results = run(*(_converted(x, FLOAT32) if x and x.dtype == half else x for x in inputs))
    count = 1 if op in _WITH_STATISTICS else len(results)
    halves = [_converted(y, half) if y and y.dtype == FLOAT32 else y for y in results[:count]]
    return halves + results[count:]
