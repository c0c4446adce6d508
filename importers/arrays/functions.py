"""The function around what a builder has built."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, StringAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Region

from ...core.diagnostics import Error
from ...dialect.attribute_names import DECLARED_DIMS, DECLARED_DTYPE, DECLARED_NAME
from ...dialect.dtypes import element_type
from .builder import builder
from .dtypes import DType
from .tensors import Tensor, measured, tensor_type


def new_argument(dtype: DType, outline: Sequence[int | None]) -> Tensor:
    value = builder().argument(tensor_type(dtype, outline), builder().scopes[0])
    return measured(value, dtype, outline, kind="input")


def check_dims(dims: Mapping[str, int], names: Collection[str]) -> None:
    for name, extent in dims.items():
        if name not in names:
            known = ", ".join(map(repr, names)) or "none"
            raise Error(f"`dims` names {name!r}, but the named extents of the inputs are {known}")
        if not hasattr(extent, "__index__") or isinstance(extent, bool) or extent < 0:
            raise Error(f"`dims` gives {name!r} the size {extent!r}, but it must be an int from 0")


def describe(
    dtype: DType, name: str | None = None, dims: Sequence[str] = ()
) -> dict[str, Attribute]:
    """The attributes of an argument or a result."""
    attributes: dict[str, Attribute] = {}
    if name:
        attributes[DECLARED_NAME] = StringAttr(name)
    if any(dims):
        attributes[DECLARED_DIMS] = ArrayAttr([StringAttr(each) for each in dims])
    if dtype.kind == "u":
        attributes[DECLARED_DTYPE] = element_type(dtype)
    return attributes


def finish_function(
    name: str,
    results: Sequence[Tensor],
    of_arguments: Sequence[Mapping[str, Attribute]],
    of_results: Sequence[Mapping[str, Attribute]],
) -> FuncOp:
    build = builder()
    returned = build.op("func.return", [result.emit() for result in results])
    types = (build.scope.block.arg_types, returned.operand_types)
    function = FuncOp(name, types, Region(build.scope.block))
    function.location = build.location
    for key, group in (("arg_attrs", of_arguments), ("res_attrs", of_results)):
        if any(group):
            function.properties[key] = ArrayAttr([DictionaryAttr(dict(each)) for each in group])
    return function
