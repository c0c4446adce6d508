"""Proves that each read of a bufferized function sees the value that the tensor function named.

It knows nothing of the placement decision. Both functions are run with numpy on arrays of labels,
one for each element that an argument or an op gives. Tensors are values; memrefs are views that
really alias. Each op on memrefs must then find the labels that its twin on tensors was given.
"""

from __future__ import annotations

import math
import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..bridge.elements import elements_of
from ..bridge.mlir import defining_op, find_ops, ir, ops_in, ops_named, position_of
from ..bridge.registration import with_plain_names
from ..dialect.diagnostics import Diagnostic, Error, Position, note
from ..dialect.dtypes import numpy_dtype

Labels = NDArray[np.uint32]

_UNSPECIFIED = 0
_MAX_ELEMENTS = 2**28
_DYNAMIC = ir.ShapedType.get_dynamic_size()


class _BeyondError(Exception):
    def __init__(self, what: str, op: ir.Operation):
        self.what, self.position = what, position_of(op.location)


def check_buffers(tensors: ir.Module, buffers: ir.Module) -> list[Diagnostic]:
    """Raises `Error` at the first wrong read. The remarks say what was proved and what was not."""
    twins = {op.attributes["sym_name"].value: op for op in ops_named(buffers, "func.func")}
    globals = {op.attributes["sym_name"].value: op for op in ops_named(buffers, "memref.global")}
    remarks = []
    for function in ops_named(tensors, "func.func"):
        name = function.attributes["sym_name"].value
        if len(function.regions[0].blocks) and name in twins:
            try:
                named = _TensorRun()
                named.run(function)
                _BufferRun(named, globals).run(twins[name])
                message, position = (
                    f"@{name}: every read is proved right",
                    position_of(function.location),
                )
            except _BeyondError as beyond:
                message, position = (
                    f"@{name} is not proved: {beyond.what} is beyond the checker",
                    beyond.position,
                )
            remarks.append(Diagnostic("remark", message, position))
    return remarks


@dataclass
class _Step:
    """What an op on tensors read and made."""

    reads: list[Labels | None]
    captured: list[Labels]
    results: list[Labels]
    position: Position | None


def _hashed(bits: NDArray[Any]) -> Labels:
    """Labels for constants, which depend only on the bits."""
    words = np.ascontiguousarray(bits).view(np.uint8).reshape(bits.size, bits.itemsize)
    weights = np.arange(1, bits.itemsize + 1, dtype=np.uint32) ** 5 * np.uint32(0x9E3779B1)
    return (words @ weights + np.uint32(0x7F4A7C15)) | np.uint32(2**31)


def _is_shaped(value: ir.Value) -> bool:
    return isinstance(value.type, ir.ShapedType) and not isinstance(value.type, ir.VectorType)


def _has_no_iterations(op: ir.Operation) -> bool:
    return bool(op.regions) and any(_is_shaped(v) and 0 in v.type.shape for v in op.operands)


class _Run:
    """What both runs share: scalars, constants, slices and reshapes."""

    def __init__(self) -> None:
        self.labels: dict[ir.Value, Labels] = {}

    def run(self, function: ir.Operation) -> None:
        block = function.regions[0].blocks[0]
        self.start([self.shape(a, function) for a in block.arguments], list(block.arguments))
        for op in ops_in(block):
            name = with_plain_names(op.name)
            if (
                op.regions and not (name.startswith("linalg.") or name == "tensor.pad")
            ) or op.successors:
                raise _BeyondError(name, op)
            if name == "arith.constant" or name == "complex.constant":
                self.labels[op.result] = self.constant(
                    op.attributes["value"], self.shape(op.result, op)
                )
            elif name == "arith.bitcast" and op.operands[0] in self.labels:
                self.labels[op.result] = self.labels[op.operands[0]]
            elif (
                op.regions
                or name == "func.return"
                or any(map(_is_shaped, (*op.operands, *op.results)))
            ):
                results = self.execute(name, op, [self.shape(result, op) for result in op.results])
                self.labels.update(zip(op.results, results, strict=False))

    def start(self, shapes: list[Sequence[int]], arguments: list[ir.Value]) -> None:
        raise NotImplementedError

    def execute(self, name: str, op: ir.Operation, shapes: list[Sequence[int]]) -> Sequence[Labels]:
        raise NotImplementedError

    def shape(self, value: ir.Value, op: ir.Operation) -> Sequence[int]:
        if not _is_shaped(value):
            return ()
        if not value.type.has_static_shape:
            raise _BeyondError("a dynamic extent", op)
        if math.prod(value.type.shape) > _MAX_ELEMENTS:
            raise _BeyondError("a tensor of this size", op)
        return value.type.shape

    def constant(self, attribute: ir.Attribute, shape: Sequence[int]) -> Labels:
        flat = elements_of(attribute)
        if isinstance(attribute, ir.IntegerAttr | ir.BoolAttr) and numpy_dtype(attribute.type):
            flat = np.array([int(attribute.value)]).astype(numpy_dtype(attribute.type))
        elif isinstance(attribute, ir.ArrayAttr):
            flat = np.concatenate([np.asarray(elements_of(part)) for part in attribute])
            flat = flat.view(f"V{flat.nbytes}")
        if flat is None:
            first = zlib.crc32(str(attribute).encode()) | 2**31
            return (np.arange(math.prod(shape), dtype=np.uint32) + np.uint32(first)).reshape(shape)
        labels = _hashed(flat)
        return (
            labels.reshape(shape)
            if labels.size == math.prod(shape)
            else np.broadcast_to(labels[0], shape)
        )

    def scalar(self, value: ir.Value, op: ir.Operation) -> Labels:
        source = defining_op(value)
        if value not in self.labels and source is not None and source.name == "arith.constant":
            return self.constant(source.attributes["value"], ())
        if value not in self.labels:
            raise _BeyondError("a fill with a computed value", op)
        return self.labels[value]

    def box(self, op: ir.Operation) -> tuple[Any, ...]:
        lists = [list(op.attributes[f"static_{name}"]) for name in ("offsets", "sizes", "strides")]
        if any(_DYNAMIC in entries for entries in lists) or any(step < 1 for step in lists[2]):
            raise _BeyondError("a dynamic or reversed slice", op)
        return (*(slice(o, o + n * s, s) for o, n, s in zip(*lists, strict=True)), ...)

    def element(
        self, op: ir.Operation, indices: Sequence[ir.Value], shape: Sequence[int]
    ) -> tuple[Any, ...]:
        sources = [defining_op(index) for index in indices]
        point = [
            s.attributes["value"].value if s and s.name == "arith.constant" else -1 for s in sources
        ]
        if not all(0 <= index < extent for index, extent in zip(point, shape, strict=True)):
            raise _BeyondError("an element at a computed index", op)
        return (*point, ...)

    def inputs(self, op: ir.Operation) -> tuple[list[Labels | None], list[Labels]]:
        """The operands that a linalg op's body uses, and the tensors that it indexes itself."""
        unused = {
            i
            for i, a in enumerate(op.regions[0].blocks[0].arguments)
            if not any(True for _ in a.uses)
        }
        unused |= set(range(len(op.regions[0].blocks[0].arguments), len(op.operands)))
        reads = [
            self.labels[v] if i not in unused and _is_shaped(v) else None
            for i, v in enumerate(op.operands)
        ]
        loads = find_ops(op, lambda name: name in ("tensor.extract", "memref.load"))
        return reads, [
            self.labels[load.operands[0]] for load in loads if load.operands[0] in self.labels
        ]


class _TensorRun(_Run):
    def __init__(self) -> None:
        super().__init__()
        self.next_label = 1
        self.steps: dict[tuple[str, str], list[_Step]] = defaultdict(list)
        self.arguments: list[Labels] = []
        self.results: list[Labels | None] = []

    def fresh(self, shape: Sequence[int]) -> Labels:
        first, self.next_label = self.next_label, (self.next_label + math.prod(shape)) % 2**31 + 1
        return np.arange(first, first + math.prod(shape), dtype=np.uint32).reshape(shape)

    def start(self, shapes: list[Sequence[int]], arguments: list[ir.Value]) -> None:
        self.arguments = [self.fresh(shape) for shape in shapes]
        self.labels.update(zip(arguments, self.arguments, strict=True))

    def execute(self, name: str, op: ir.Operation, shapes: list[Sequence[int]]) -> Sequence[Labels]:
        if any(isinstance(value.type, ir.MemRefType) for value in (*op.operands, *op.results)):
            raise _BeyondError("a program that already uses memrefs", op)
        operands = list(op.operands)
        first: Any = self.labels.get(operands[0]) if operands else None
        match name.removesuffix("_like"):
            case "func.return":
                self.results = [self.labels.get(value) for value in operands]
            case "tensor.dim":
                pass
            case "tensor.empty" | "abut.empty":
                return [np.broadcast_to(np.uint32(_UNSPECIFIED), shapes[0])]
            case "abut.zeros" | "abut.ones":
                number = np.array(["ones" in name], numpy_dtype(op.result.type.element_type))
                return [np.broadcast_to(_hashed(number)[0], shapes[0])]
            case "abut.full" | "tensor.splat" | "linalg.fill":
                return [
                    np.broadcast_to(
                        self.scalar(operands[-1 if "full" in name else 0], op), shapes[0]
                    )
                ]
            case (
                "tensor.cast" | "tensor.collapse_shape" | "tensor.expand_shape" | "linalg.copy"
            ) if operands[0].type.element_type == op.result.type.element_type:
                return [first.reshape(shapes[0])]
            case "abut.concat" | "tensor.concat":
                axis = op.attributes["axis" if name == "abut.concat" else "dim"].value
                return [np.concatenate([self.labels[value] for value in operands], axis)]
            case "abut.split":
                axis = op.attributes["axis"].value
                return np.split(first, list(accumulate(shape[axis] for shape in shapes[:-1])), axis)
            case "tensor.extract_slice":
                return [first[self.box(op)].reshape(shapes[0])]
            case "tensor.extract":
                return [first[self.element(op, operands[1:], first.shape)]]
            case "tensor.insert_slice" | "tensor.insert":
                whole = self.labels[operands[1]].copy()
                where = (
                    self.box(op) if "slice" in name else self.element(op, operands[2:], whole.shape)
                )
                whole[where] = self.scalar(operands[0], op).reshape(whole[where].shape)
                return [whole]
            case "tensor.pad" if len(operands) == 1:
                value = self.scalar(op.regions[0].blocks[0].operations[-1].operands[0], op)
                widths = list(
                    zip(op.attributes["static_low"], op.attributes["static_high"], strict=True)
                )
                return [np.pad(first, widths, constant_values=value) if widths else first]
            case _ if name.startswith("linalg.") and _has_no_iterations(op):
                return [self.labels[value] for value in operands[-len(shapes) :]]
            case _ if name.startswith("linalg.") and op.regions:
                step = _Step(
                    *self.inputs(op), list(map(self.fresh, shapes)), position_of(op.location)
                )
                self.steps[name, str(op.location)].append(step)
                return step.results
            case _:
                raise _BeyondError(name, op)
        return []


class _BufferRun(_Run):
    def __init__(self, named: _TensorRun, globals: dict[str, ir.Operation]):
        super().__init__()
        self.named, self.globals = named, globals

    def start(self, shapes: list[Sequence[int]], arguments: list[ir.Value]) -> None:
        for argument, labels in zip(arguments, self.named.arguments, strict=True):
            self.labels[argument] = labels.view()
            self.labels[argument].flags.writeable = False

    def write(self, target: Labels, labels: Labels, op: ir.Operation) -> None:
        if not target.flags.writeable:
            raise Error(
                f"buffer check: {op.name} writes to an argument or a constant",
                position_of(op.location),
            )
        target[...] = labels

    def execute(self, name: str, op: ir.Operation, shapes: list[Sequence[int]]) -> Sequence[Labels]:
        operands = list(op.operands)
        first: Any = self.labels.get(operands[0]) if operands else None
        match name:
            case "func.return":
                for i, (value, wanted) in enumerate(zip(operands, self.named.results, strict=True)):
                    if _is_shaped(value) and (fault := _fault(self.labels[value], wanted)):
                        raise Error(f"buffer check: result {i} {fault}", position_of(op.location))
            case "memref.dim" | "memref.dealloc":
                pass
            case "memref.alloc":
                return [np.full(shapes[0], _UNSPECIFIED, np.uint32)]
            case "memref.get_global":
                value = self.globals[op.attributes["name"].value].attributes["initial_value"]
                return [np.broadcast_to(self.constant(value, shapes[0]).copy(), shapes[0])]
            case "memref.cast" | "memref.collapse_shape" | "memref.expand_shape":
                return [_reshaped(first, shapes[0], op)]
            case "memref.subview":
                return [_reshaped(first[self.box(op)], shapes[0], op)]
            case "memref.load":
                return [first[self.element(op, operands[1:], first.shape)].copy()]
            case "memref.store":
                target = self.labels[operands[1]]
                self.write(
                    target[self.element(op, operands[2:], target.shape)],
                    self.scalar(operands[0], op),
                    op,
                )
            case "linalg.fill":
                self.write(self.labels[operands[1]], self.scalar(operands[0], op), op)
            case "memref.copy" | "linalg.copy" if (
                operands[0].type.element_type == operands[1].type.element_type
            ):
                self.write(self.labels[operands[1]], first, op)
            case _ if name.startswith("linalg.") and _has_no_iterations(op):
                pass
            case _ if name.startswith("linalg.") and op.regions:
                self.compute(name, op)
            case _:
                raise _BeyondError(name, op)
        return []

    def compute(self, name: str, op: ir.Operation) -> None:
        steps, position = self.named.steps[name, str(op.location)], position_of(op.location)
        if not steps:
            raise _BeyondError(f"{name}, which has no twin on tensors,", op)
        reads, captured = self.inputs(op)
        faults = []
        for at, step in enumerate(steps):
            if not (fault := _step_fault(step, reads, captured)):
                targets = [self.labels[value] for value in list(op.operands)[-len(step.results) :]]
                for target, labels in zip(targets, step.results, strict=True):
                    if any(_clobbers(target, read) for read in (*reads, *captured)):
                        raise Error(
                            f"buffer check: {name} overwrites what it has yet to read", position
                        )
                    self.write(target, labels, op)
                del steps[: at + 1]
                return
            faults.append(fault)
        raise Error(
            f"buffer check: {name} {faults[0]}",
            position,
            note("the tensor op is here", steps[0].position),
        )


def _reshaped(view: Labels, shape: Sequence[int], op: ir.Operation) -> Labels:
    try:
        return np.reshape(view, shape, copy=False)
    except ValueError:
        message = f"buffer check: {op.name} is not a view of its source"
        raise Error(message, position_of(op.location)) from None


def _clobbers(target: Labels, read: Labels | None) -> bool:
    """Reading and writing the very same view, element by element, is the one safe overlap."""
    if read is None or target.__array_interface__ == read.__array_interface__:
        return False
    return bool(np.shares_memory(target, read))


def _step_fault(step: _Step, reads: list[Labels | None], captured: list[Labels]) -> str | None:
    if len(reads) != len(step.reads):
        return "has other operands than the tensor op"
    for i, (found, wanted) in enumerate(zip(reads, step.reads, strict=True)):
        if found is not None and (fault := _fault(found, wanted)):
            return f"operand {i} {fault}"
    if any(all(_fault(found, wanted) for wanted in step.captured) for found in captured):
        return "indexes a buffer that does not hold the tensor that the program named"
    return None


def _fault(found: Labels, wanted: Labels | None) -> str | None:
    if wanted is None:
        return None
    if found.shape != wanted.shape:
        return f"has shape {found.shape}, but the program named one of shape {wanted.shape}"
    wrong = (found != wanted) & (wanted != _UNSPECIFIED)
    if not wrong.any():
        return None
    where = tuple(map(int, np.unravel_index(np.argmax(wrong), wrong.shape)))
    state = (
        "was never written"
        if found[where] == _UNSPECIFIED
        else "holds another value than the program named"
    )
    return f"at {list(where)} {state} ({int(wrong.sum())} of {wrong.size} elements)"
