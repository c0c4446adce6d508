"""Pairs an op on buffers with its twin on tensors: the one of its kind and location.

What an op computes is not interpreted. Its twin gave its results new labels, and it may write
those if it reads what its twin read.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from ...core.diagnostics import note
from .labels import Labels, difference
from .nodes import BeyondError, OpInfo
from .run import OpTrace, Run

_BECOMES = {
    "tensor.extract": "memref.load",
    "tensor.generate": "linalg.map",
    "tensor.pad": "linalg.map",
}


def _key(node: OpInfo) -> Hashable:
    return _BECOMES.get(node.name, node.name), node.op.location.attr


def record(
    run: Run,
    node: OpInfo,
    reads: Sequence[Labels | None],
    results: Sequence[Labels],
    indexed: Sequence[Labels] = (),
) -> OpTrace:
    run.records[node.fact(_key)].append(made := OpTrace(node, reads, results, indexed))
    return made


def has_twin(run: Run, node: OpInfo) -> bool:
    return run.reference is not None and node.fact(_key) in run.reference.records


def recall(
    run: Run,
    node: OpInfo,
    reads: Sequence[Labels | None],
    indexed: Sequence[Labels] = (),
    is_optional: bool = False,
) -> OpTrace | None:
    """The next record that agrees. Those before it are of ops that are dead, or that run later."""
    assert run.reference is not None
    if not has_twin(run, node):
        if is_optional:
            return None
        raise BeyondError(f"{node.name}, which has no twin on tensors,", node)
    if (key := node.fact(_key)) not in run.records:
        run.records[key] = run.reference.records[key].copy()  # It may be compared with again.
    records, first_fault = run.records[key], None
    for _ in range(len(records)):
        twin = records.popleft()
        if (fault := _disagreement(twin, reads, indexed)) is None:
            return twin
        records.append(twin)
        first_fault = first_fault or run.fault(
            node, fault, note("the tensor op is here", twin.node.position)
        )
    raise first_fault or run.fault(node, "runs more often than the tensor op")


def _disagreement(
    twin: OpTrace, reads: Sequence[Labels | None], indexed: Sequence[Labels]
) -> str | None:
    if len(reads) == len(twin.reads) + 1 and reads[-1] is None:
        reads = reads[:-1]  # It takes what its destination held as one more input.
    if len(reads) != len(twin.reads):
        return "has other operands than the tensor op"
    for i, (found, wanted) in enumerate(zip(reads, twin.reads, strict=True)):
        if found is not None and wanted is not None and (fault := difference(found, wanted)):
            return f"operand {i} {fault}"
    if any(all(difference(found, wanted) for wanted in twin.indexed) for found in indexed):
        return "indexes a buffer that does not hold the tensor that the program named"
    return None
