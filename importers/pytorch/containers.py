"""The containers in which an exported program takes and gives its tensors."""

# pyright: reportMissingImports=false
from __future__ import annotations

import copy
from dataclasses import replace
from typing import Any

from torch.export import ExportedProgram
from torch.utils import _pytree as pytree


def with_plain_containers(program: ExportedProgram) -> ExportedProgram:
    """The same program, taking dicts in place of the user's own mappings.

    Tracing it again then builds none of those. They may run tensor ops as they are built, as the
    cache of a transformers decoder does, and PyTorch loses the constants of such ops.
    """
    if program.example_inputs is None:
        return program
    plain, (entry, *others) = copy.copy(program), program.module_call_graph
    assert entry.signature is not None
    plain._example_inputs = inputs = _as_dicts(program.example_inputs)
    specs = {"in_spec": pytree.tree_structure(inputs)}
    specs["out_spec"] = pytree.tree_structure((0,) * entry.signature.out_spec.num_leaves)
    plain._module_call_graph = [
        replace(entry, signature=replace(entry.signature, **specs)),
        *others,
    ]
    return plain


def _as_dicts(value: Any) -> Any:
    node = pytree.SUPPORTED_NODES.get(type(value))
    if node is None or node.flatten_with_keys_fn is None:
        return value
    keyed, context = node.flatten_with_keys_fn(value)
    named = {key.key: child for key, child in keyed if isinstance(key, pytree.MappingKey)}
    if keyed and len(named) == len(keyed):
        return {name: _as_dicts(child) for name, child in named.items()}
    return node.unflatten_fn([_as_dicts(child) for _, child in keyed], context)


def paths_of_outputs(program: ExportedProgram) -> list[str]:
    """The keys that lead to each output, joined as in the names that PyTorch gives to inputs."""

    def paths(spec: Any) -> list[list[str]]:
        if spec.is_leaf():
            return [[]]
        children = spec.children()
        keys = _keys_in(spec.context, len(children)) or map(str, range(len(children)))
        pairs = zip(keys, children, strict=True)
        return [[key, *path] for key, child in pairs for path in paths(child)]

    return ["_".join(path) for path in paths(program.call_spec.out_spec)]


def _keys_in(context: Any, count: int) -> list[str] | None:
    """The names of a container's children. Its context is a list of them, or starts with one."""
    context = getattr(context, "_fields", context)
    if not isinstance(context, list | tuple) or not context:
        return None
    if len(context) == count and all(isinstance(key, str) for key in context):
        return list(context)
    return _keys_in(context[0], count)
