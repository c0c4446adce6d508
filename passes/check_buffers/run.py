"""One run of a function on labels.

The *reference* run is that of the function before bufferization. It takes its inputs from a sample,
and records what each op reads and makes. The *checked* run must then agree with those records.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...bridge.mlir import ir
from ...core.diagnostics import Diagnostic, Error
from ...core.dtypes import numpy_dtype
from .labels import UNSPECIFIED, Constants, Labels, counted
from .memory import Memory, Memref, Promise
from .nodes import DYNAMIC, BeyondError, Body, OpInfo
from .samples import Sample
from .scalars import Tracked

_MAX_STEPS = 200_000
_MAX_ELEMENTS = 2**30
_MAX_CALL_DEPTH = 40
_ELEMENTS_IN_A_STEP = 2000
_THE_WAY_HERE = "the way here"
_READ_NO_CONTENTS = ("tensor.dim", "memref.dim", "arith.constant")

Way = tuple[OpInfo, int]
"""An arm of a branch; or for a loop, 0 for its first trip and 1 for its second."""


class RejectedError(Exception):
    """The sample fails a check."""


@dataclass
class RunContext:
    """What all runs of the functions of one module share."""

    symbols: Mapping[str, OpInfo]
    handler_for: Callable[[OpInfo], Callable[..., Any]]
    constants: Constants
    promises: dict[ir.Type, Promise | None] = field(default_factory=dict)


@dataclass
class OpTrace:
    """What an op of the reference run read and made."""

    node: OpInfo
    reads: Sequence[Labels | None]
    results: Sequence[Labels]
    indexed: Sequence[Labels] = ()
    """The arrays that its body loads from."""
    values: Sequence[Any] = ()
    """The results of an op that is not bufferized."""


class Run:
    def __init__(self, program: RunContext, sample: Sample, reference: Run | None = None):
        self.program, self.constants, self.sample = program, program.constants, sample
        self.reference = reference
        self.values: dict[ir.Value, Any] = {}
        self.records: dict[Hashable, deque[OpTrace]] = defaultdict(deque)
        self.allocations: list[tuple[Memory, OpInfo]] = []
        self.opened: dict[Memref, Memref] = {}
        """The buffer that the reference run may write for a tensor."""
        self.loaded: dict[int, Tracked] = reference.loaded if reference else {}
        """The value that the sample gives to each label that was loaded."""
        self.taken: set[Way] = set()
        self.passed_by: dict[Way, None] = {}
        """The ways that it did not take, but might with another sample."""
        self.goal: Way | None = None
        self.failure: OpInfo | None = None
        self.is_sampled = False
        """Whether an extent, an index or a way has depended on the sample."""
        self.steps = self.elements = self.depth = 0
        self._next_label = 1
        self._visits: Counter[OpInfo] = Counter()

    @property
    def work(self) -> int:
        return self.steps + self.elements // _ELEMENTS_IN_A_STEP

    # Control

    def call(self, function: OpInfo, arguments: Sequence[Any]) -> list[Any]:
        if self.depth >= _MAX_CALL_DEPTH:
            raise BeyondError("a recursion this deep", function)
        outer, self.values, self.depth = self.values, {}, self.depth + 1
        results = self.enter(function, function.blocks[0], arguments)
        self.values, self.depth = outer, self.depth - 1
        return results

    def enter(self, owner: OpInfo, body: Body, arguments: Sequence[Any]) -> list[Any]:
        """Runs a block, and gives the operands of its terminator."""
        self.define(body.arguments, arguments, owner)
        for node in body.nodes:
            self.execute(node)
        if self.failure:
            raise RejectedError
        self.steps += 1
        if self.steps > _MAX_STEPS:
            raise BeyondError("a run of this length", owner)
        return self.operands(body.end)

    def execute(self, node: OpInfo) -> None:
        # After a failure the checks that follow are still gathered, which saves runs.
        if self.failure and not (node.is_on_scalars or node.name in _READ_NO_CONTENTS):
            raise RejectedError
        self.steps += 1
        made = node.fact(self.program.handler_for)(self, node, *self.operands(node))
        if node.results:
            self.define(node.results, made if isinstance(made, list) else [made], node)

    def operands(self, node: OpInfo) -> list[Any]:
        try:
            return [self.values[operand] for operand in node.operands]
        except KeyError:
            raise BeyondError("a use before its definition", node) from None

    def define(self, names: Sequence[ir.Value], values: Sequence[Any], node: OpInfo) -> None:
        for name, value in zip(names, values, strict=True):
            self.values[name] = value
            is_memref = isinstance(value, Memref) and isinstance(name.type, ir.MemRefType)
            if is_memref and not self.promise(name.type, node).is_kept_by(value):
                layout = (
                    f"sizes {value.shape}, strides {list(value.strides)} and offset {value.offset}"
                )
                raise self.fault(node, f"gives a {name.type} that really has {layout}")

    def promise(self, type: ir.MemRefType, node: OpInfo) -> Promise:
        if type not in self.program.promises:
            self.program.promises[type] = Promise.of(type)
        if (promise := self.program.promises[type]) is None:
            raise BeyondError("a layout without strides", node)
        return promise

    def meet(self, way: Way, condition: Tracked, wanted: bool = True) -> bool:
        """Whether the way is taken, which it is if `condition` is as `wanted`."""
        is_taken = bool(self.known(condition, way[0]).value) == wanted
        if way == self.goal and condition.slopes and way not in self.taken:
            self.sample.demand(way, condition, wanted)
            if not is_taken:
                self.failure = way[0]
                raise RejectedError
        if is_taken:
            self.taken.add(way)
        elif condition.slopes:
            self.passed_by[way] = None
        return is_taken

    # Faults

    def require(self, condition: Tracked, node: OpInfo, fault: str) -> bool:
        """In the reference run this is a demand on the sample, and in the checked run a claim."""
        if self.reference and not condition.value:
            raise self.fault(node, fault)
        if not self.reference and condition.slopes:
            self.sample.demand(self.visit(node), condition, True)
        if not condition.value:
            self.failure = self.failure or node
        return bool(condition.value)

    def insist(self, conditions: Iterable[Tracked], node: OpInfo, fault: str) -> None:
        """As `require`, where the op cannot go on without."""
        if not all([self.require(each, node, fault) for each in conditions]):  # noqa: C419
            raise RejectedError

    def fault(self, node: OpInfo, message: str, *notes: Diagnostic) -> Exception:
        """What the program does before bufferization is no fault of that."""
        if self.reference:
            return Error(f"buffer check: {node.name} {message}", node.position, *notes)
        return BeyondError(f"a program whose {node.name} {message}", node)

    def visit(self, node: OpInfo) -> Hashable:
        """A name for this time that `node` runs, which is the same in the next run."""
        self._visits[node] += 1
        return node, self._visits[node]

    # Arrays

    def count(self, shape: Sequence[int], node: OpInfo) -> int:
        count = math.prod(shape)
        self.elements += count
        if self.elements > _MAX_ELEMENTS:
            raise BeyondError("this many elements", node)
        return count

    def fresh(self, shape: Sequence[int], node: OpInfo) -> Labels:
        first, self._next_label = self._next_label, self._next_label + self.count(shape, node)
        return counted(first, shape)

    def tensor(self, labels: Labels, sizes: Sequence[Tracked], node: OpInfo) -> Memref:
        """`labels` has the shape, or is one label for all."""
        count = math.prod(size.value for size in sizes)
        if labels.size == 1:
            return Memref.of(Memory(np.broadcast_to(labels.reshape(1), count)), sizes)
        self.count([count], node)
        return Memref.of(Memory(labels.reshape(count)), sizes)

    def read(self, view: Memref, node: OpInfo) -> Labels:
        if (view.storage.arena or view.storage).is_freed:
            raise self.fault(node, "uses a buffer that was freed")
        if not view.is_inside:
            raise self.fault(node, "reaches outside its buffer")
        labels = view.labels
        if any(not np.array_equal(labels, each) for each in view.other_bytes):
            is_whole = np.logical_and.reduce([labels == each for each in view.other_bytes])
            return np.where(is_whole, labels, np.uint32(UNSPECIFIED))
        return labels

    def snapshot(self, view: Memref, node: OpInfo) -> Labels:
        labels = self.read(view, node)
        return labels.copy() if view.storage.is_writable else labels

    def write(self, view: Memref, labels: Labels, node: OpInfo) -> None:
        target = self.read(view, node)
        if labels.ndim and labels.shape != target.shape:
            raise self.fault(node, f"writes {labels.shape} elements into {target.shape}")
        if target.size and not view.storage.is_writable:
            raise self.fault(node, "writes to an argument or a constant")
        self.count(target.shape, node)
        for each in (view.labels, *view.other_bytes):
            each[...] = labels

    def sizes(
        self, static: Sequence[int], dynamic: Iterable[Tracked], node: OpInfo
    ) -> list[Tracked]:
        """Takes one of `dynamic` for each open item."""
        operands = iter(dynamic)
        return [self.known(next(operands), node) if n == DYNAMIC else Tracked(n) for n in static]

    # Scalars

    def known(self, scalar: Tracked, node: OpInfo) -> Tracked:
        """For a scalar that serves as an extent, an index or a condition."""
        self.is_sampled |= bool(scalar.slopes)
        if scalar.value is None:
            raise BeyondError(f"{node.name} on the result of an op that is not interpreted", node)
        return scalar

    def label_if_any(self, scalar: Tracked, type: ir.Type) -> int | None:
        if scalar.label is not None or not isinstance(scalar.value, int | float):
            return scalar.label
        dtype, self.is_sampled = numpy_dtype(type), self.is_sampled or bool(scalar.slopes)
        if isinstance(scalar.value, float):
            return self.constants.of_bytes(np.array(scalar.value, dtype).tobytes())
        return self.constants.of_integer(scalar.value, type)

    def label(self, scalar: Tracked, type: ir.Type, node: OpInfo) -> Labels:
        if (label := self.label_if_any(scalar, type)) is None:
            raise BeyondError(f"{node.name} of the result of an op that is not interpreted", node)
        return np.array(label, np.uint32)

    def scalar_of_bits(self, bits: bytes, type: ir.Type) -> Tracked:
        dtype, value = numpy_dtype(type), None
        if isinstance(type, ir.IntegerType | ir.IndexType):
            value = int.from_bytes(bits, "little", signed=True)
        elif isinstance(type, ir.FloatType) and dtype and dtype.itemsize == len(bits):
            with np.errstate(invalid="ignore"):
                value = float(np.frombuffer(bits, dtype)[0])
        return Tracked(value, label=self.constants.of_bytes(bits))

    def scalar_of_label(self, label: int, type: ir.Type, node: OpInfo) -> Tracked:
        """An element that was computed may be anything, so the sample chooses."""
        if label in self.constants.bits:
            # Which bits lie in memory may depend on the ways that the run took.
            slopes = {_THE_WAY_HERE: 0} if self.is_sampled else {}
            return replace(self.scalar_of_bits(self.constants.bits[label], type), slopes=slopes)
        if label not in self.loaded and label != UNSPECIFIED and not self.reference:
            self.loaded[label] = replace(self.chosen(self.visit(node), type), label=label)
        return self.loaded.get(label) or Tracked(None, label=label)

    def chosen(self, variable: Hashable, type: ir.Type) -> Tracked:
        if isinstance(type, ir.IntegerType | ir.IndexType):
            return self.sample.integer(variable, getattr(type, "width", 64))
        if isinstance(type, ir.FloatType) and numpy_dtype(type):
            return self.sample.real(variable)
        return Tracked(None)
