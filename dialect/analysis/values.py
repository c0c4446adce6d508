"""Questions about values and upstream ops, whether or not xDSL has a class for them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any, cast
from weakref import WeakKeyDictionary

from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.dialects.builtin import (
    I64,
    ArrayAttr,
    DenseArrayBase,
    IntegerAttr,
    MemRefType,
    NoneAttr,
    StringAttr,
    TensorType,
    UnregisteredOp,
)
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, BlockArgument, Operation, OpResult, SSAValue
from xdsl.ir.affine import AffineMap

from ..attribute_names import DESTINATIONS, WRITABLE
from .op_table import RESHAPES, WRITES

Mixed = int | SSAValue

_SPELLINGS: WeakKeyDictionary[Attribute, str] = WeakKeyDictionary()
_KNOWN_DIALECTS = (
    *("abut.", "affine.", "arith.", "bufferization.", "builtin.", "cf.", "complex.", "func."),
    *("index.", "linalg.", "math.", "memref.", "scf.", "tensor.", "tm_tensor.", "ub.", "vector."),
)
UNREGISTERED_NAME = "op_name__"
"""Where xDSL keeps the name of an op that it has no class for."""

INDEXING_MAPS = "linalg.memoized_indexing_maps"
"""Where upstream keeps the maps that a named linalg op implies."""


def name_of(op: Operation) -> str:
    if op.name != UnregisteredOp.name:
        return op.name
    return cast(StringAttr, op.attributes[UNREGISTERED_NAME]).data


@cache
def named_op(name: str) -> type[Operation]:
    """A class for an upstream op that abut only makes."""
    return UnregisteredOp.with_name(name)


def is_foreign(op: Operation) -> bool:
    """Whether `op` is of a dialect that abut leaves alone."""
    return not name_of(op).startswith(_KNOWN_DIALECTS)


def tags_of(op: Operation) -> list[str]:
    """The names of the discardable attributes that a user has put on the op, for a later pass.

    It is exact for the ops that xDSL has a class for, and for `linalg.fill`.
    """
    implied = (UNREGISTERED_NAME, INDEXING_MAPS, "operandSegmentSizes")
    return [key for key in op.attributes if key not in implied and not key.startswith("abut.")]


def declares_destinations(op: Operation) -> bool:
    return DESTINATIONS in op.attributes and len(op.results) > 0


def walk(root: Operation) -> list[Operation]:
    """`root` and all the ops in it, in order. It is several times as fast as xDSL's own."""
    found = [root]
    _collect(root, found)
    return found


def _collect(parent: Operation, found: list[Operation]) -> None:
    for region in parent.regions:
        block = region.first_block
        while block is not None:
            op = block.first_op
            while op is not None:
                found.append(op)
                if op.regions:
                    _collect(op, found)
                op = op._next_op  # The property would double the time.
            block = block.next_block


def producer(value: SSAValue, *names: str) -> Operation | None:
    """The op that defines `value`, if it has one of `names`."""
    return value.op if isinstance(value, OpResult) and name_of(value.op) in names else None


def defined_by(op: Operation) -> Sequence[SSAValue]:
    """The results of `op`, and the arguments of its blocks."""
    if not op.regions:
        return op.results
    return [*op.results, *(a for region in op.regions for b in region.blocks for a in b.args)]


def types_in(root: Operation) -> list[Attribute]:
    """The types of all values and signatures under `root`, with few repeats."""
    types: dict[int, Attribute] = {}
    for op in walk(root):
        for value in defined_by(op):
            types[id(value.type)] = value.type
        if op.regions and isinstance(op, FuncOp):
            types |= {
                id(type): type for type in (*op.function_type.inputs, *op.function_type.outputs)
            }
    return list(types.values())


def argument_attribute(argument: BlockArgument, name: str) -> Attribute | None:
    function = argument.block.parent_op()
    if not isinstance(function, FuncOp) or argument.block is not function.body.first_block:
        return None
    return function.arg_attrs and function.arg_attrs.data[argument.index].data.get(name)


def is_writable(value: SSAValue) -> bool:
    """Whether the program lets `value`, an argument or the tensor of a buffer, be overwritten."""
    if isinstance(value, BlockArgument):
        flag = argument_attribute(value, WRITABLE)
        return isinstance(flag, IntegerAttr) and flag.value.data != 0
    op = producer(value, "bufferization.to_tensor")
    return op is not None and op.get_attr_or_prop("writable") is not None


def users(value: SSAValue) -> list[Operation]:
    return list(dict.fromkeys(use.operation for use in value.uses))


def is_plain_tensor(kind: Any) -> bool:
    """Whether the type is a ranked tensor without an encoding, which is all that abut works on."""
    return type(kind) is TensorType and type(kind.encoding) is NoneAttr


def is_tensor(value: SSAValue) -> bool:
    return is_plain_tensor(value.type)


def is_ranked(value: SSAValue) -> bool:
    """Whether `value` is a tensor or a memref with a shape."""
    return type(value.type) in (TensorType, MemRefType)


def type_of(value: SSAValue) -> TensorType:
    return cast(TensorType, value.type)


def shape_of(value: SSAValue) -> tuple[int, ...]:
    return tuple([extent.data for extent in type_of(value).shape.data])


def spelling(element: Attribute) -> str:
    """`str(element)`, for which xDSL would set up a printer each time."""
    if (text := _SPELLINGS.get(element)) is None:
        text = _SPELLINGS[element] = str(element)
    return text


def element_of(value: SSAValue) -> Attribute:
    return type_of(value).element_type


def integers(op: Operation, name: str) -> Any:
    """An attribute that is an integer, a list of integers, or a list of such lists."""

    def unpack(attribute: Attribute | None) -> Any:
        match attribute:
            case IntegerAttr():
                return attribute.value.data
            case DenseArrayBase():
                return list(cast(DenseArrayBase[I64], attribute).get_values())
            case ArrayAttr():
                return [unpack(element) for element in attribute.data]
            case _:
                return []

    return unpack(op.get_attr_or_prop(name))


def mixed_lists(op: Operation, *names: str) -> list[list[Mixed]]:
    """Lists of static items, completed in order by the op's last operands."""
    lists = [integers(op, name) for name in names]
    count = sum(items.count(DYNAMIC) for items in lists)
    operands = iter(op.operands[len(op.operands) - count :])
    return [[next(operands) if e == DYNAMIC else e for e in items] for items in lists]


def is_structured(op: Operation) -> bool:
    """Whether `op` is a linalg loop nest with a scalar body."""
    return len(op.regions) == 1 and name_of(op).startswith("linalg.")


def destination_positions(op: Operation) -> Sequence[int]:
    if not op.results:
        return ()
    if (name := name_of(op)) in WRITES:
        return (1,)
    if name.startswith(("linalg.", "tm_tensor.", "scf.for")) and name != "linalg.index":
        return range(len(op.operands) - len(op.results), len(op.operands))
    return integers(op, DESTINATIONS) if DESTINATIONS in op.attributes else ()


def destinations(op: Operation) -> Sequence[SSAValue]:
    """The operands that the results of `op` start from, in order; empty if there are none."""
    return [op.operands[i] for i in destination_positions(op)]


def indexing_maps(op: Operation) -> list[AffineMap] | None:
    maps = op.get_attr_or_prop(INDEXING_MAPS) or op.get_attr_or_prop("indexing_maps")
    return [item.data for item in maps.data] if isinstance(maps, ArrayAttr) else None


def erase_unused(root: Operation) -> bool:
    """Erases unused tensor and scalar computations, including those that xDSL has no class for.

    It returns whether there were any.
    """
    has_erased = False
    pure = ("abut.", "arith.", "complex.", "linalg.", "math.", "tensor.")
    pure += ("bufferization.alloc_tensor", "bufferization.to_tensor")
    for op in reversed(walk(root)):
        if not op.results or op.results[0].first_use is not None or op.parent is None:
            continue
        unused = all(result.first_use is None for result in op.results)
        # An assertion in a loop body is part of the program, whatever becomes of the result.
        if unused and all(name_of(inner).startswith(pure) for inner in walk(op)):
            op.parent.erase_op(op)
            has_erased = True
    return has_erased


def insertion_chain(last: Operation) -> list[Operation]:
    """The `tensor.insert_slice` ops that end in `last`, each the only user of the one before."""

    def extends(earlier: Operation | None, later: Operation | None) -> bool:
        return (
            earlier is not None
            and later is not None
            and name_of(earlier) == name_of(later) == "tensor.insert_slice"
            and earlier.parent is later.parent
            and later.operands[1] is earlier.results[0]
            and earlier.results[0].has_one_use()
        )

    if name_of(last) != "tensor.insert_slice":
        return []
    if extends(last, last.results[0].get_user_of_unique_use()):
        return []
    chain = [last]
    while extends(earlier := producer(chain[-1].operands[1], "tensor.insert_slice"), chain[-1]):
        assert earlier is not None
        chain.append(earlier)
    return chain[::-1]


def through_reshapes(value: SSAValue) -> list[SSAValue]:
    """`value`, what it is a reshape of, and so on."""
    values = [value]
    while isinstance(op := values[-1].owner, Operation) and name_of(op) in RESHAPES:
        values.append(op.operands[0])
    return values
