"""The program's constants: where they come from, and the one store that kernels read them in."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...bridge.elements import elements_of
from ...bridge.mlir import ir, ops_in, position_of
from ...bridge.weights import resource_name
from ...core.diagnostics import Error
from ...core.memory import aligned_bytes
from ...core.signature import UnsupportedVariantError
from ..kernels.ir.buffers import ITEM_BYTES, Buffer, Recipe
from .arena import aligned

Array = NDArray[Any]
_LIFTED = "abut.lifted"


def lift_constants(module: ir.Module, weights: Mapping[str, Array]) -> dict[str, Array]:
    """Takes the data out of the module's constant globals, but for single values."""
    lifted = {}
    for op in _constant_globals(module):
        value, type = op.attributes.get("initial_value"), op.attributes["type"].value
        is_resource = isinstance(value, ir.DenseResourceElementsAttr)
        if value is None or (isinstance(value, ir.DenseElementsAttr) and value.is_splat):
            continue
        flat = weights.get(resource_name(value)) if is_resource else None
        flat = elements_of(value, resources=True) if flat is None else flat
        if is_resource and (flat is None or flat.size != np.prod(type.shape)):
            message = f"the data of {value} is missing from the file, or has the wrong size"
            raise Error(message, position_of(op.location))
        if flat is not None and _fits_kernels(type):
            lifted[op.attributes["sym_name"].value] = flat
            del op.attributes["initial_value"]
            op.attributes[_LIFTED] = ir.UnitAttr.get()
    return lifted


def _fits_kernels(type: ir.Type) -> bool:
    return str(type.element_type) in (*ITEM_BYTES, "index")


def _constant_globals(module: ir.Module) -> list[ir.Operation]:
    ops = (op for op in ops_in(module.body) if op.name == "memref.global")
    return [op for op in ops if "constant" in op.attributes]


class Globals:
    def __init__(self, module: ir.Module, lifted: Mapping[str, Array]):
        self._recipes: dict[str, Recipe] = {}
        self.splats: dict[str, Array] = {}
        """The one value of a constant that has no other, by the key of its recipe."""
        for op in _constant_globals(module):
            name, value = op.attributes["sym_name"].value, op.attributes.get("initial_value")
            if _LIFTED in op.attributes:
                self._recipes[name] = Recipe(name, lambda name=name: lifted[name])
            elif (one := elements_of(value)) is not None and _fits_kernels(value.type):
                count = int(np.prod(value.type.shape))
                self._recipes[name] = Recipe(name, lambda one=one, count=count: one.repeat(count))
                self.splats |= {name: one} if count else {}

    def recipe(self, name: str) -> Recipe | None:
        return self._recipes.get(name)


@dataclass
class Store:
    """Each constant once, aligned. A variant of the program finds all its constants there."""

    offsets: dict[str, int] = field(default_factory=dict)
    is_closed: bool = False
    _size: int = 0
    _recipes: list[tuple[int, Recipe]] = field(default_factory=list)
    """Each with its size."""

    def offset(self, buffer: Buffer) -> int:
        assert buffer.recipe is not None
        if (key := buffer.recipe.key) not in self.offsets:
            if self.is_closed:
                raise UnsupportedVariantError
            self.offsets[key] = self._size
            self._size += (size := aligned(buffer.count.estimate(0) * ITEM_BYTES[buffer.element]))
            self._recipes.append((size, buffer.recipe))
        return self.offsets[key]

    def contents(self) -> NDArray[np.uint8]:
        """One constant is computed at a time, so this takes little more memory than it returns.

        The largest come first, while most pages of the store are still untouched.
        """
        data = aligned_bytes(self._size)
        for _, recipe in sorted(self._recipes, key=lambda each: -each[0]):
            raw = np.ascontiguousarray(recipe.compute()).view(np.uint8)
            data[self.offsets[recipe.key] :][: raw.size] = raw
        return data
