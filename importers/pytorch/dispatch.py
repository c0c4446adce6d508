"""Lowers one op: by its rule, or else through a decomposition into ops that have rules."""

# pyright: reportMissingImports=false
from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch._subclasses.fake_tensor import FakeTensorMode, unset_fake_temporarily
from torch.fx import Node, map_arg
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from ...core.diagnostics import Error
from ..arrays.builder import builder
from ..arrays.tensors import constant
from .calls import TracedCall
from .decompositions import decomposition_of
from .dtypes import as_numpy, dtype_of, numpy_dtype
from .nodes import name_of, traced
from .rules import PREFERRED, RULES, views  # noqa: F401  Its rules need PyTorch.
from .symbols import TorchSymbols

_ABOUT_MEMORY = ("layout", "device", "pin_memory", "memory_format", "non_blocking", "requires_grad")


class UnknownOpError(Error):
    """An op that cannot be lowered for any shape."""


def lower_op(node: Node, operands: Mapping[Node, Any], symbols: TorchSymbols) -> Any:
    op: Any = node.target
    args, kwargs = _with_plain_lists(map_arg((node.args, node.kwargs), traced))
    dispatch = _Dispatch(symbols, {id(traced(each)): value for each, value in operands.items()})
    if _has_rule(op):
        return dispatch.apply_rule(op, args, kwargs, traced(node))
    mode = detect_fake_mode(tree_leaves((args, kwargs, traced(node)))) or FakeTensorMode()
    # Sizes that depend on data and arise within a decomposition are no concern of PyTorch's.
    private = mode.shape_env.ignore_fresh_unbacked_symbols() if mode.shape_env else nullcontext()
    with mode, private, enable_python_dispatcher(), torch.no_grad():
        result = dispatch.decompose(op, args, kwargs)
    return checked(tree_map(dispatch.convert, result), traced(node), symbols)


def checked(results: Any, expected: Any, symbols: TorchSymbols) -> Any:
    """Holds the results to the dtypes and the shapes that PyTorch traced."""
    if isinstance(expected, Sequence):
        pairs = zip(results, expected, strict=True)
        return [checked(ours, theirs, symbols) for ours, theirs in pairs]
    if isinstance(expected, torch.SymInt | torch.SymFloat | torch.SymBool):
        symbols.values.setdefault(expected.node.expr, results)
    elif torch.is_tensor(expected) and results is not None:
        if (results.dtype, results.rank) != (dtype_of(expected), expected.dim()):
            raise Error(f"would give {results.type}, but PyTorch traced another type")
        for size, extent in zip(expected.shape, results.shape, strict=True):
            symbols.match(size, extent, "gives size {}, but was traced with {}")
    return results


def _has_rule(op: Any) -> bool:
    """An overload that eager mode itself decomposes is left to that."""
    return name_of(op) in (PREFERRED if op._can_decompose() else RULES)


def _with_plain_lists(value: Any) -> Any:
    """FX's own lists cannot be changed, which some decompositions do."""
    if isinstance(value, dict):
        return {key: _with_plain_lists(each) for key, each in value.items()}
    return list(map(_with_plain_lists, value)) if isinstance(value, list | tuple) else value


class _Dispatch(TorchDispatchMode):
    """Runs a decomposition on fake tensors, and lowers each op that it calls."""

    def __init__(self, symbols: TorchSymbols, arrays: dict[int, Any]):
        super().__init__()
        self.symbols, self.arrays = symbols, arrays
        self.shared = set(arrays)
        """The tensors whose memory something else can see, and that so must not be written."""
        self._kept: list[Any] = []
        """Tensors are known by their `id`, which must not be used again."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace == "prim" or op.name().startswith(("aten::sym_", "aten::is_")):
            return op(*args, **kwargs)
        if op._schema.is_mutable:
            return self._write(op, args, kwargs)
        if not _has_rule(op):
            return self.decompose(op, args, kwargs)
        result = op(*args, **kwargs)
        arrays = self.apply_rule(op, args, kwargs, result)
        for fake, array in zip(tree_leaves(result), tree_leaves(arrays), strict=True):
            self.arrays[id(fake)] = array
            self._kept.append(fake)
        if op.is_view:
            self.shared.update(map(id, [args[0], *tree_leaves(result)]))
        return result

    def _write(self, op: Any, args: Any, kwargs: Any) -> Any:
        pure = getattr(torch.ops.aten, op.overloadpacket.__name__.removesuffix("_"), None)
        if id(args[0]) in self.shared or pure is None or torch.Tag.inplace not in op.tags:
            raise UnknownOpError(f"needs {name_of(op)}, which writes to a tensor")
        with self:
            result = pure(*args, **kwargs).to(args[0].dtype)
        self.arrays[id(args[0])] = self.arrays[id(result)]
        return args[0]

    def decompose(self, op: Any, args: Any, kwargs: Any) -> Any:
        if torch.Tag.nondeterministic_seeded in op.tags and not op._can_decompose():
            raise UnknownOpError("draws from PyTorch's generator")
        decomposition = decomposition_of(op)
        with self:
            result = decomposition(*args, **kwargs) if decomposition else NotImplemented
        if result is NotImplemented:
            is_own = name_of(op) == builder().subject
            needs = "" if is_own else f"needs {name_of(op)}, which "
            raise UnknownOpError(f"{needs}has no lowering")
        return result

    def convert(self, value: Any) -> Any:
        if isinstance(value, torch.dtype):
            return numpy_dtype(value)
        if not torch.is_tensor(value):
            return self.symbols.value_of(value)
        if id(value) in self.arrays:
            return self.arrays[id(value)]
        # A decomposition has made it from Python's numbers.
        literal = getattr(value, "constant", value)
        if literal is None:
            raise Error("uses a tensor that is not in the graph")
        with unset_fake_temporarily():
            return constant(as_numpy(literal))

    def apply_rule(self, op: Any, args: Any, kwargs: Any, result: Any) -> Any:
        """A rule gets every argument of the schema, with the defaults filled in."""
        positional, keywords = [], {}
        for i, parameter in enumerate(op._schema.arguments):
            value = (
                args[i] if i < len(args) else kwargs.get(parameter.name, parameter.default_value)
            )
            if parameter.name in _ABOUT_MEMORY:
                continue
            if parameter.kwarg_only:
                keywords[parameter.name] = value
            else:
                positional.append(value)
        call = TracedCall(positional, result, self.symbols)
        converted, named = tree_map(self.convert, (positional, keywords))
        return checked(RULES[name_of(op)](call, *converted, **named), result, self.symbols)
