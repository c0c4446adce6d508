"""abut: an MLIR tensor dialect and CPU compiler that makes concat and split free.

The names here are the public API. Each is imported on first use, so `import abut` is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .compiler.api import compile
    from .compiler.session import InferenceSession
    from .compiler.stage import Lowered, lower
    from .core.diagnostics import Diagnostic, Error
    from .core.explanation import Explanation
    from .dialect import Abut
    from .dialect.builders import (
        Function,
        concat,
        concat_,
        empty,
        empty_like,
        full,
        full_like,
        ones,
        ones_like,
        random_normal,
        random_normal_like,
        random_uniform,
        random_uniform_like,
        split,
        zeros,
        zeros_like,
    )
    from .dialect.destinations import Destination
    from .dialect.gradients import vjp
    from .dialect.like_ops import (
        EmptyLikeOp,
        EmptyOp,
        FullLikeOp,
        FullOp,
        OnesLikeOp,
        OnesOp,
        RandomNormalLikeOp,
        RandomNormalOp,
        RandomUniformLikeOp,
        RandomUniformOp,
        ZerosLikeOp,
        ZerosOp,
    )
    from .dialect.ops import ConcatOp, SplitOp
    from .passes.bufferize import BufferizePass
    from .passes.driver.guarded import CanonicalizePass, RefineShapesPass
    from .passes.legalize.raising import RaisePass
    from .passes.optimize.layout import PropagateLayoutPass
    from .passes.optimize.vjp import VjpPass
    from .runtime.program import Program
    from .runtime.saved import load
    from .runtime.stream import Stream

__all__ = [
    "Abut",
    "BufferizePass",
    "CanonicalizePass",
    "ConcatOp",
    "Destination",
    "Diagnostic",
    "EmptyLikeOp",
    "EmptyOp",
    "Error",
    "Explanation",
    "FullLikeOp",
    "FullOp",
    "Function",
    "InferenceSession",
    "Lowered",
    "OnesLikeOp",
    "OnesOp",
    "Program",
    "PropagateLayoutPass",
    "RaisePass",
    "RandomNormalLikeOp",
    "RandomNormalOp",
    "RandomUniformLikeOp",
    "RandomUniformOp",
    "RefineShapesPass",
    "SplitOp",
    "Stream",
    "VjpPass",
    "ZerosLikeOp",
    "ZerosOp",
    "compile",
    "concat",
    "concat_",
    "empty",
    "empty_like",
    "full",
    "full_like",
    "load",
    "lower",
    "ones",
    "ones_like",
    "random_normal",
    "random_normal_like",
    "random_uniform",
    "random_uniform_like",
    "split",
    "vjp",
    "zeros",
    "zeros_like",
]

_MODULES = {
    "Abut": ".dialect",
    "BufferizePass": ".passes.bufferize",
    "CanonicalizePass": ".passes.driver.guarded",
    "ConcatOp": ".dialect.ops",
    "Destination": ".dialect.destinations",
    "Diagnostic": ".core.diagnostics",
    "Error": ".core.diagnostics",
    "Explanation": ".core.explanation",
    "InferenceSession": ".compiler.session",
    "Lowered": ".compiler.stage",
    "Program": ".runtime.program",
    "Stream": ".runtime.stream",
    "PropagateLayoutPass": ".passes.optimize.layout",
    "RaisePass": ".passes.legalize.raising",
    "RefineShapesPass": ".passes.driver.guarded",
    "SplitOp": ".dialect.ops",
    "VjpPass": ".passes.optimize.vjp",
    "compile": ".compiler.api",
    "load": ".runtime.saved",
    "lower": ".compiler.stage",
    "vjp": ".dialect.gradients",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'abut' has no attribute {name!r}")
    module = _MODULES.get(name, ".dialect.like_ops" if name.endswith("Op") else ".dialect.builders")
    globals()[name] = value = getattr(import_module(module, __name__), name)
    return value


def __dir__() -> list[str]:
    return __all__
