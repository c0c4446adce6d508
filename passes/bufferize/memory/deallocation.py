"""Frees every buffer that a function allocates and does not return, after its last use."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ....bridge.mlir import (
    create,
    defining_op,
    find_ops,
    ir,
    ops_in,
    ops_named,
    position_of,
    run_passes,
)
from ....core.diagnostics import Error
from ....dialect.analysis.op_table import BRANCHES, EXITS, LOOPS
from ..one_shot.contiguity import copy_of
from .aliases import aliases_of, ancestor_in, define_before, is_pure, root_of

_CAST = "builtin.unrealized_conversion_cast"
_OWNED = "abut.owned"
_OWNERS = ("func.call", "memref.alloc", *BRANCHES, *LOOPS)
_RELEASE = "bufferization.dealloc"
_SIMPLIFY = (
    "canonicalize,buffer-deallocation-simplification,bufferization-lower-deallocations,cse,"
    "canonicalize"
)


def deallocate(module: ir.Operation) -> list[ir.Operation]:
    """Upstream's `buffer-deallocation-pipeline` for one module, with each release made early.

    Gives the copies that were made so that each buffer has one owner.
    """
    _refuse_escapes(module)
    for end in ops_named(module, "func.return"):
        _separate_results(end)
    run_passes(module, "expand-realloc{emit-deallocs=false},canonicalize")
    with _without_unknown_effects(module):
        run_passes(module, "func.func(ownership-based-buffer-deallocation)", verifies=False)
    for release in ops_named(module, _RELEASE):
        _release_early(release)
    run_passes(module, _SIMPLIFY)
    for clone in ops_named(module, "bufferization.clone"):
        clone.result.replace_all_uses_with(_owned_copy(clone.operands[0], clone.result.type, clone))
        clone.erase()
    copies = [op for op in ops_named(module, "memref.copy") if _OWNED in op.attributes]
    for copy in copies:
        del copy.attributes[_OWNED]
    return copies


def _refuse_escapes(module: ir.Operation) -> None:
    """Upstream would free the buffer of a tensor that leaves its block."""
    for edge in ops_named(module, "bufferization.to_tensor"):
        source = defining_op(root_of(edge.operands[0]))
        for user in (use.owner.operation for use in edge.result.uses):
            if source and source.name == "memref.alloc" and user.name in EXITS:
                message = f"cannot deallocate: {user.name} hands on a tensor that is not bufferized"
                raise Error(message, position_of(user.location))


def _release_early(release: ir.Operation) -> None:
    """Takes from the release that ends a block each buffer that does not leave the block.

    Upstream's own pass for this overlooks tensors of a buffer, and what calls and branches give.
    """
    block, operands = release.block, list(release.operands)
    count = release.attributes["operandSegmentSizes"][0]
    retained = operands[2 * count :]
    # Only what one op gives, or what enters the block together, can be one buffer owned twice.
    groups: dict[ir.Operation | None, list[int]] = defaultdict(list)
    for i in range(count):
        groups[defining_op(root_of(operands[i]))].append(i)
    if any(source and (source.name not in _OWNERS or source.block != block) for source in groups):
        return
    ops, left = ops_in(block), dict.fromkeys(range(count))
    time = {op: i for i, op in enumerate(ops)}
    for source, group in groups.items():
        siblings = source.results if source else block.arguments
        buffers = [each for each in siblings if isinstance(each.type, ir.MemRefType)]
        aliases = aliases_of(buffers, gives_new_buffers=lambda call: True)
        users = [ancestor_in(block, op) for op in aliases.users if op.name != release.name]
        is_own = all(root_of(operands[i]) in buffers for i in group)
        if not (is_own and all(users) and aliases.values.isdisjoint(retained)):
            continue
        last = max((time[op] for op in (source, *users) if op), default=-1)
        # A pure op is no place to stop at, since a later release may have to move it.
        later = (op for op in ops[last + 1 :] if op.name == "memref.alloc" or not is_pure(op))
        taken = [*(operands[i] for i in group), *(operands[count + i] for i in group)]
        if (following := next(later, None)) and define_before(taken, following):
            _release(taken, [], following)
            for i in group:
                del left[i]
    kept = [*(operands[i] for i in left), *(operands[count + i] for i in left)]
    for old, new in zip(release.results, _release(kept, retained, release).results, strict=True):
        old.replace_all_uses_with(new)
    release.erase()


def _release(owned: list[ir.Value], retained: list[ir.Value], before: ir.Operation) -> ir.Operation:
    """`owned` has the buffers, and then for each the condition under which it is freed."""
    segments = ir.DenseI32ArrayAttr.get([len(owned) // 2, len(owned) // 2, len(retained)])
    with ir.InsertionPoint(before), before.location:
        results = ["i1"] * len(retained)
        return create(_RELEASE, [*owned, *retained], results, operandSegmentSizes=segments)


@contextmanager
def _without_unknown_effects(module: ir.Operation) -> Iterator[None]:
    """Upstream gives up at an op that it does not know. Such an op is taken to free nothing."""

    def is_unknown(name: str) -> bool:
        return name.startswith("abut_ir.") or not module.context.is_registered_operation(name)

    with ExitStack() as stack:
        for function in ops_in(module.regions[0].blocks[0]):
            inside: set[ir.Operation] = set()
            for op in find_ops(function, is_unknown):
                if function.name == "func.func" and op not in inside:
                    inside.update(find_ops(op, is_unknown))
                    stack.enter_context(_stood_in_for(op))
        yield


@contextmanager
def _stood_in_for(op: ir.Operation) -> Iterator[None]:
    """A cast takes the place of `op`, and with it all that `op` or its regions use."""
    inner = find_ops(op, lambda name: True)
    blocks = [block for each in inner for region in each.regions for block in region.blocks]
    own = {*(r for each in inner for r in each.results), *(a for b in blocks for a in b.arguments)}
    uses = [
        (each, i) for each in inner for i, value in enumerate(each.operands) if value not in own
    ]
    index = ir.IndexType.get()  # A cast needs a result.
    with ir.InsertionPoint(op), op.location:
        operands, types = [each.operands[i] for each, i in uses], [r.type for r in op.results]
        stand_in = create(_CAST, operands, [*types, index])
    nothing = ir.Operation.create(_CAST, [index], ip=False)
    for each, i in uses:
        each.operands[i] = nothing.result
    for old, new in zip(op.results, stand_in.results, strict=False):
        old.replace_all_uses_with(new)
    op.detach_from_parent()
    try:
        yield
    finally:
        ir.InsertionPoint(stand_in).insert(op)
        for (each, i), value in zip(uses, stand_in.operands, strict=True):
            each.operands[i] = value
        for old, new in zip(stand_in.results, op.results, strict=False):
            old.replace_all_uses_with(new)
        stand_in.erase()


def _separate_results(end: ir.Operation) -> None:
    """A caller frees each result, which it could not do for a concat and its first slot."""
    roots = set()
    for i, value in enumerate(list(end.operands)):
        root = root_of(value)
        if root in roots and isinstance(value.type, ir.MemRefType):
            end.operands[i] = _owned_copy(value, value.type, end)
        roots.add(root)


def _owned_copy(source: ir.Value, type: ir.MemRefType, before: ir.Operation) -> ir.Value:
    plain = ir.MemRefType.get(type.shape, type.element_type, None, type.memory_space)
    with ir.InsertionPoint(before), before.location:
        copy = copy_of(source, plain)
        copy.attributes[_OWNED] = ir.UnitAttr.get()
        return (
            copy.operands[1]
            if plain == type
            else create("memref.cast", [copy.operands[1]], [type]).result
        )
