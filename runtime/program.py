"""The compiled callable."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ..core.diagnostics import Error
from ..core.explanation import Explanation
from ..core.formulas import Shapes
from ..core.signature import Spacing, Variant, Word
from . import aliasing, arrays
from .arrays import Array
from .artifact import Artifact, Executable
from .calls import Allocator, Caller
from .inputs import Interface
from .linking import Linker
from .profile import Profile, measure
from .stream import Stream

_MAX_VARIANTS = 32


class Compiled(Protocol):
    """What the compiler hands to a program. It can be pickled."""

    @property
    def artifact(self) -> Artifact: ...

    def variant(self, variant: Variant) -> Executable | None: ...

    def program(self) -> Program: ...

    def save(self, path: Path) -> str: ...


class Program:
    """A compiled function. It never writes to its arguments, and any thread may call it."""

    def __init__(self, compiled: Compiled, linker: Linker, threads: int):
        self._compiled, self._linker, self._threads = compiled, linker, threads
        self._artifact = artifact = compiled.artifact
        self._plain = Caller(artifact.executable, artifact.weights, threads, linker)
        self._variants: dict[Variant, Caller | None] = {}
        self._signature = self._plain.signature
        self._interface = interface = Interface(self._signature)
        self.inputs = interface.inputs
        """The `name`, `dtype` and `shape` of each argument."""
        self.outputs = interface.outputs

    def __call__(self, *arguments: Any, out: Any = None, key: int | None = None) -> Any:
        """Returns one array, or a tuple of them. The arguments may be one mapping from names.

        `out` is an array or a sequence to write the results to. An ONNX model's random nodes draw
        anew on each call, but calls with the same `key` draw the same.
        """
        given = self._accept(arguments, key)
        if out is None:
            results = self._call(given)
        else:
            results = self._call_into(given, list(out) if isinstance(out, list | tuple) else [out])
        return results[0] if len(results) == 1 else tuple(results)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._compiled.program, ()

    def __deepcopy__(self, memo: object) -> Program:
        return self

    def stream(self, initial: Mapping[Any, Any] | None = None) -> Stream:
        """A run of steps that keeps the `state=` of `compile` in place between them.

        `initial` is copied in. A state that it leaves out starts as zeros, or empty if it grows.
        """
        if not self._signature.states:
            raise Error("a stream needs state: give `state=` to compile, or `--state` to a tool")
        stream = Stream(self._plain, self._interface.of_step)
        stream.state._start_from({} if initial is None else initial)
        return stream

    def allocate(
        self, shapes: Sequence[Sequence[int] | None] | None = None
    ) -> tuple[list[Array], list[Array]]:
        """Zeroed arguments and results, in which an argument of a concat is a view of its slot.

        `shapes` has one entry for each argument; a static one may be None. Fill the arguments,
        then call `program(*arguments, out=results)`.
        """
        parameters = self._interface.of_call.parameters
        shapes = [None] * len(parameters) if shapes is None else shapes
        self._interface.of_call.check_count(len(shapes), "shapes")
        self._refuse_late_results()
        blanks = [
            arrays.blank(shape, parameter, f"argument {i}")
            for i, (shape, parameter) in enumerate(zip(shapes, parameters, strict=True))
        ]
        given = self._accept(blanks, None)
        if self._signature.states:
            return [each.copy() for each in blanks], list(map(np.zeros_like, self._call(given)))
        pairs = zip(self._plain.result_shapes(given), self._interface.results, strict=True)
        results = [arrays.zeros(shape, each.dtype, "a result") for shape, each in pairs]
        arguments = [
            aliasing.allocate_argument(self._signature, i, given, results)
            for i in range(len(blanks))
        ]
        return arguments, results

    def explain(self, shapes: Shapes | None = None) -> Explanation:
        """What aliases, what is copied and why, and how much memory the program needs.

        With `shapes`, as for `allocate` or as a mapping from names, dynamic sizes are counted too.
        """
        explanation = self._artifact.explained()
        return explanation if shapes is None else explanation.for_shapes(shapes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one shared library, which `abut.load` and C can use without the compiler."""
        self._compiled.save(Path(path))

    def profile(self, *arguments: Any, key: int | None = None) -> Profile:
        """Calls the program twice, and times each kernel of the second call."""
        given = list(map(arrays.contiguous, self._accept(arguments, key)))
        if self._signature.states:
            stream, others = self._stream_from(given)
            return stream._profile(others)
        return measure(self._plain, given)

    def _call_allocating(self, arguments: Sequence[Any], empty: Allocator) -> list[Array]:
        """Calls a program without state, for another library that wants to own the results."""
        return self._plain(list(map(arrays.contiguous, self._accept(arguments, None))), empty)

    def _call(self, given: list[Array]) -> list[Array]:
        if not self._signature.states:
            return self._plain(list(map(arrays.contiguous, given)))
        stream, others = self._stream_from(given)
        results = stream._step(others)
        for state in self._interface.returned:
            results.insert(state.positions[1], stream.state[state.name])
        return results

    def _stream_from(self, given: list[Array]) -> tuple[Stream, list[Array]]:
        """A plain call of a program with state is one step of a new stream."""
        stream, states = self.stream(), {s.positions[0]: s for s in self._signature.states}
        stream.state._frame.words[Word.IS_PLAIN] = 1
        for i, state in states.items():
            stream.state._set(state, given[i])
        return stream, [array for i, array in enumerate(given) if i not in states]

    def _refuse_late_results(self) -> None:
        for i, parameter in enumerate(self._signature.results):
            if parameter.is_late:
                message = f"the shape of result {i} depends on data, so only a call can allocate it"
                raise Error(message, parameter.position)

    def _accept(self, arguments: Sequence[Any], key: int | None) -> list[Array]:
        given = self._interface.of_call.accept(arguments, key)
        return [array.copy() for array in given] if self._signature.may_write_arguments else given

    def _call_into(self, given: list[Array], out: list[Any]) -> list[Any]:
        signature = self._signature
        self._refuse_late_results()
        if len(out) != (count := len(self._interface.results)):
            raise Error(f"`out` has {len(out)} arrays, but there are {count} results")
        results = self._call(given) if signature.states else []
        shapes = [each.shape for each in results] or self._plain.result_shapes(given)
        targets = [
            arrays.accept_target(out[j], self._interface.results[j], shape, f"out[{j}]")
            for j, shape in enumerate(shapes)
        ]
        if not results:
            placed = aliasing.arguments_in_slots(signature, given, targets)
            given = [a if i in placed else arrays.contiguous(a) for i, a in enumerate(given)]
            if caller := self._caller_for(given, targets, placed):
                caller(given, targets)
                return out
        for target, result in zip(targets, results or self._call(given), strict=True):
            target[...] = result.view(target.dtype)
        return out

    def _caller_for(
        self, given: list[Array], out: list[Array], placed: frozenset[int]
    ) -> Caller | None:
        """Code for these very strides, compiled on first use; None if they need copies."""
        spacings = [found for array in (*given, *out) if (found := arrays.spacing_of(array))]
        if len(spacings) < len(given) + len(out):
            return None
        if not placed and all(spacing == Spacing() for spacing in spacings):
            return self._plain
        count = len(given)
        variant = Variant(tuple(spacings[:count]), tuple(spacings[count:]), tuple(sorted(placed)))
        if variant not in self._variants and len(self._variants) < _MAX_VARIANTS:
            made = self._compiled.variant(variant)
            weights = self._artifact.weights
            self._variants[variant] = made and Caller(made, weights, self._threads, self._linker)
        return self._variants.get(variant)
