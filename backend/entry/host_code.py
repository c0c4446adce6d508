"""Generated text that goes into the entry function, between its structured ops."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from ...bridge.mlir import ir, ops_in
from ...core.polynomial import Poly, row_major_strides
from ..kernels.emit.code import FRAME, POINTER, Code, Integer, padded
from ..kernels.ir.variables import Signed

CHECK = "abut_check"
"""A marker for "return unless this holds". It is expanded once the control flow is unstructured."""


class HostCode(Code):
    can_branch = False

    def require(self, condition: str, report: Callable[[], Sequence[str]]) -> None:
        self.call(CHECK, (FRAME, POINTER), (condition, "i1"), *padded(report()))

    def check(self, condition: str, number: int, *shown: Integer) -> None:
        """With the number 0, it returns without a failure of its own."""
        self.require(condition, lambda: [self.integer(each) for each in (number, *shown)])

    @contextmanager
    def loop(self, start: Integer, end: Integer, step: Integer = 1) -> Iterator[Poly]:
        first, last, stride = map(self.integer, (start, end, step))
        self.line(
            f"scf.for %{(index := self.name())} = %{first} to %{last} step %{stride} : i64 {{"
        )
        with self._scope():
            yield Poly.of(index)
        self.line("}")

    def as_memref(
        self, address: Poly, sizes: Sequence[Poly], type: object, strides: Sequence[Poly] = ()
    ) -> tuple[str, object]:
        """Built as the descriptor that it lowers to. Without `strides` it is contiguous."""
        pointer = self.convert("inttoptr", self.integer(address), "i64", POINTER)
        arrays = f", array<{len(sizes)} x i64>" * 2 if sizes else ""
        struct = f"!llvm.struct<(ptr, ptr, i64{arrays})>"
        entries = {"0": pointer, "1": pointer, "2": self.integer(0)}
        strides = strides or row_major_strides(sizes)
        for d, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
            entries |= {f"3, {d}": self.integer(size), f"4, {d}": self.integer(stride)}
        value = self.value(f"llvm.mlir.poison : {struct}")
        for position, entry in entries.items():
            value = self.value(f"llvm.insertvalue %{entry}, %{value}[{position}] : {struct}")
        return self.value(f"builtin.unrealized_conversion_cast %{value} : {struct} to {type}"), type

    def as_index(self, poly: Poly) -> tuple[str, str]:
        return self.pure(f"arith.index_cast %{self.integer(poly)} : i64 to index"), "index"

    def address_of(self, memref: str, type: object) -> Poly:
        index = self.pure(f"memref.extract_aligned_pointer_as_index %{memref} : {type} -> index")
        return Poly.of(self.pure(f"arith.index_cast %{index} : index to i64"))


class Splicer:
    """Inserts text into an upstream function, connected to the values that it names."""

    def __init__(self, frame: ir.Value) -> None:
        self.values: dict[str, ir.Value] = {FRAME: frame}
        self.declarations: set[str] = set()
        self._words: dict[ir.Value, str] = {}
        self._word_names: set[str] = set()

    def word(self, value: ir.Value, kind: type[str] = Signed, name: str | None = None) -> str:
        """The name under which text finds the bits of a scalar, as an i64."""
        if value not in self._words:
            self._words[value] = name = kind(name or f"{kind.__name__.lower()}{len(self.values)}")
            self.values[name] = value
            self._word_names.add(name)
        return self._words[value]

    def raw(self, value: ir.Value) -> str:
        """A name for the value as it is."""
        self.values[name := f"raw{len(self.values)}"] = value
        return name

    def insert(
        self, code: Code, before: ir.Operation, outputs: Sequence[tuple[str, object]] = ()
    ) -> list[ir.Value]:
        """Returns the values of `outputs`, which are pairs of a name and a type."""
        self.declarations |= code.declarations
        names, types = ", ".join(f"%{n}" for n, _ in outputs), ", ".join(str(t) for _, t in outputs)
        text = f'{code}\n"abut.end"({names}) : ({types}) -> ()'
        used = [name for name in dict.fromkeys(re.findall(r"%(\w+)", text)) if name in self.values]
        arguments, casts = [], []
        for name in used:
            type = str(self.values[name].type)
            is_cast = name in self._word_names and type != "i64"
            arguments.append(f"%{name}{'.own' * is_cast}: {type}")
            casts += _as_word(name, type) if is_cast else []
        function = f"func.func @holder({', '.join(arguments)}) {{"
        holder = ir.Module.parse("\n".join([function, *casts, text, "}", *_stand_ins(text)]))
        block = holder.body.operations[0].regions[0].blocks[0]
        *ops, end = ops_in(block)
        for op in ops:
            op.move_before(before)
        for name, argument in zip(used, block.arguments, strict=True):
            argument.replace_all_uses_with(self.values[name])
        results = list(end.operands)
        holder.body.operations[0].erase()
        return results


def _as_word(name: str, type: str) -> list[str]:
    if type == "index":
        return [f"%{name} = arith.index_cast %{name}.own : index to i64"]
    bits = f"i{type.lstrip('bfi')}"
    widen = "llvm.zext" if bits != "i64" else "llvm.bitcast"
    return [
        f"%{name}.bits = llvm.bitcast %{name}.own : {type} to {bits}",
        f"%{name} = {widen} %{name}.bits : {bits} to i64",
    ]


def _stand_ins(text: str) -> list[str]:
    """For the symbols that the text uses, which the parser insists on."""
    signatures = dict.fromkeys(re.findall(r"addressof @(\w+)", text), "()")
    signatures |= re.findall(r"llvm\.call @(\w+)\(.*?\) : (.*)", text)
    return [f"llvm.func @{name}{signature}" for name, signature in signatures.items()]
