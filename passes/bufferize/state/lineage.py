"""Which tensors a value takes its elements from, without computing on them."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from xdsl.ir import BlockArgument, Operation, OpResult, SSAValue
from xdsl.ir.affine import AffineConstantExpr, AffineDimExpr, AffineMap

from ....dialect.analysis.op_table import ASSEMBLIES, BRANCHES, UPDATES, VIEWS
from ....dialect.analysis.regions import blocks_of, carried_by, yielded
from ....dialect.analysis.values import (
    indexing_maps,
    integers,
    is_tensor,
    name_of,
    producer,
    shape_of,
)

Axes = list[int | None]
"""For each dimension of a result, the one of the source that it is. A new unit one has None."""


def sources_of(value: SSAValue) -> list[SSAValue]:
    """The tensors that `value` is a view, an assembly, an update or a choice of."""
    if isinstance(value, BlockArgument):
        return _entering(value)
    assert isinstance(value, OpResult)
    op, name = value.op, name_of(value.op)
    if name in VIEWS or transposed_axes(op):
        found = op.operands[:1]
    elif name in ASSEMBLIES or name in UPDATES:
        found = op.operands
    elif name in BRANCHES:
        found = [yielded(arm)[value.index] for arm in blocks_of(op)]
    elif name == "scf.while":
        found = [yielded(blocks_of(op)[0])[1 + value.index]]
    else:
        found = [blocks_of(op)[0].args[1 + value.index]] if name == "scf.for" else []
    return list(filter(is_tensor, found))


def _entering(argument: BlockArgument) -> list[SSAValue]:
    loop = argument.block.parent_op()
    assert loop is not None
    if name_of(loop) == "scf.while" and argument.block is not (test := blocks_of(loop)[0]):
        return [yielded(test)[1 + argument.index]]
    own = (each for each in carried_by(loop) if each.argument is argument)
    return [value for each in own for value in (each.start, each.next)]


def lineage(
    values: Iterable[SSAValue], sources: Callable[[SSAValue], Iterable[SSAValue]] = sources_of
) -> dict[SSAValue, None]:
    """`values`, their sources, and so on, as an ordered set."""
    found = dict.fromkeys(pending := list(values))
    while pending:
        pending += (new := [each for each in sources(pending.pop()) if each not in found])
        found |= dict.fromkeys(new)
    return found


def transposed_axes(op: Operation) -> Axes | None:
    """What a transpose does, in either spelling. None for any other op."""
    if name_of(op) == "linalg.transpose":
        return integers(op, "permutation")
    if name_of(op) != "linalg.generic" or len(op.operands) != 2 or not is_elementwise(op):
        return None
    body, shape = op.regions[0].block, shape_of(op.results[0])
    if yielded(body) != [body.args[0]] or not is_tensor(op.operands[0]):
        return None
    axes: Axes = [None] * len(shape)
    for d, index in enumerate((indexing_maps(op) or [])[0].results):
        if isinstance(index, AffineDimExpr) and axes[index.position] is None:
            axes[index.position] = d
        elif index != AffineConstantExpr(0) or shape_of(op.operands[0])[d] != 1:
            return None
    return axes if all(d is not None or n == 1 for d, n in zip(axes, shape, strict=True)) else None


def is_elementwise(op: Operation) -> bool:
    """Whether a generic computes each element of its one result by itself, from its inputs."""
    if len(op.results) != 1 or not is_tensor(op.results[0]):
        return False
    maps, rank = indexing_maps(op) or [], len(shape_of(op.results[0]))
    is_new = op.regions[0].block.args[-1].first_use is None
    return is_new and maps[-1] == AffineMap.identity(rank)


def elementwise_producer(value: SSAValue) -> Operation | None:
    op = producer(value, "linalg.generic")
    return op if op and is_elementwise(op) else None


def unit_axes(source: SSAValue, result: SSAValue) -> Axes | None:
    """What a reshape does, if it only adds or drops dimensions of size 1."""
    old, new = ([d for d, n in enumerate(shape_of(each)) if n != 1] for each in (source, result))
    is_same = [shape_of(source)[d] for d in old] == [shape_of(result)[d] for d in new]
    kept = dict(zip(new, old, strict=False))
    return [kept.get(d) for d in range(len(shape_of(result)))] if is_same else None
