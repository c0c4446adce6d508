"""Arguments and results in numpy's files, which are never unpickled."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..core.diagnostics import Error, Position
from ..core.signature import Parameter
from ..core.source import refuse_lfs_pointer
from ..runtime import arrays
from ..runtime.arrays import Array
from ..runtime.program import Program


def parameters_of(program: Program) -> tuple[list[Parameter], list[Parameter]]:
    return program._interface.of_call.parameters, program._interface.results


def state_positions(program: Program) -> dict[int, int | None]:
    """The position of each state's result, if it has one, by the position of its argument."""
    states = program._signature.states
    return {s.positions[0]: s.positions[1] if s.is_returned else None for s in states}


def load_inputs(
    paths: Sequence[str], parameters: Sequence[Parameter], states: Collection[int]
) -> dict[int, Array]:
    """By their positions. The files have all of the states, or none."""
    positions = list(range(len(parameters)))
    if states and sum(len(_load_one(path, parameters, "")) for path in paths) < len(parameters):
        positions = [i for i in positions if i not in states]
    named = [replace(parameters[i], name=parameters[i].name or f"in{i}") for i in positions]
    return dict(zip(positions, load(paths, named if states else parameters, "in"), strict=True))


def load(paths: Sequence[str], parameters: Sequence[Parameter], prefix: str) -> list[Array]:
    """Arrays named as in the ONNX model, else `{prefix}0`, ..., else all in the order saved."""
    loaded = [array for path in paths for array in _load_one(path, parameters, prefix)]
    if len(loaded) != len(parameters):
        role = "arguments" if prefix == "in" else "results"
        message = f"found {len(loaded)} arrays, but the program has {len(parameters)} {role}"
        raise Error(message, Position(paths[0]))
    # numpy saves bfloat16 as two raw bytes.
    pairs = zip(loaded, parameters, strict=True)
    return [
        a.view(p.dtype) if a.dtype == "V2" and p.dtype.name == "bfloat16" else a for a, p in pairs
    ]


def _load_one(path: str, parameters: Sequence[Parameter], prefix: str) -> list[Array]:
    refuse_lfs_pointer(Path(path))
    try:
        content = np.load(path, allow_pickle=False)
        if isinstance(content, np.ndarray):
            return [content]
        with content:
            names = _names_in_order(content.files, parameters, prefix)
            return [np.asarray(content[name]) for name in names]
    except OSError as error:
        raise Error(f"cannot read the file: {error.strerror or error}", Position(path)) from None
    except Exception as error:  # numpy, zipfile and zlib each have their own.
        reason = (
            "it is no numpy file, or holds pickled objects" if "pickle" in str(error) else error
        )
        raise Error(f"cannot read arrays from the file: {reason}", Position(path)) from None


def _names_in_order(saved: list[str], parameters: Sequence[Parameter], prefix: str) -> list[str]:
    if all(each.name in saved for each in parameters):
        return [str(each.name) for each in parameters]
    for stem in (prefix, "arr_"):
        if count := sum(bool(re.fullmatch(rf"{stem}\d+", name)) for name in saved):
            # np.savez writes its unnamed arrays last, but a call passes them first.
            named = [n for n in saved if stem == "arr_" and not n.startswith(stem)]
            return [f"{stem}{i}" for i in range(count)] + named
    return saved


def save(path: Path, results: Sequence[Array]) -> None:
    if path.suffix == ".npy" and len(results) != 1:
        raise Error(
            f"a .npy file holds one array, not {len(results)}; use .npz", Position(str(path))
        )
    with path.open("wb") as file:
        if path.suffix == ".npy":
            np.save(file, results[0])
        else:
            np.savez(
                file, allow_pickle=False, **{f"out{i}": each for i, each in enumerate(results)}
            )


def random_arguments(
    parameters: Sequence[Parameter], seed: int, dynamic_extent: int
) -> list[Array]:
    """Normal floats, except that vectors, which may be variances, are in [0.5, 1.5).

    Integers, which may be indices, are 0 or 1.
    """
    generator, made = np.random.default_rng(seed), []
    for i, each in enumerate(parameters):
        shape = [dynamic_extent if extent is None else extent for extent in each.shape]
        made.append(array := arrays.empty(shape, each.dtype, f"argument {i}"))
        if each.dtype.kind in "biu":
            array[...] = generator.integers(0, 2, shape, np.uint8)
        else:
            array[...] = (
                generator.random(shape) + 0.5
                if len(shape) == 1
                else generator.standard_normal(shape, np.float32)
            )
    return made


def summarize(array: Array) -> str:
    first = ", ".join(str(value) for value in array.flat[:4]) + ", ..." * (array.size > 4)
    return f"{array.dtype} {array.shape} [{first}]"


def compare(
    results: Sequence[Array], expected: Sequence[Array], rtol: float, atol: float, file: str
) -> None:
    for i, (got, wanted) in enumerate(zip(results, expected, strict=True)):
        if got.dtype.kind == "i" and wanted.dtype.kind == "u" and got.itemsize == wanted.itemsize:
            got = got.view(wanted.dtype)
        if got.shape != wanted.shape or got.dtype != wanted.dtype:
            found, due = (f"{each.dtype} {each.shape}" for each in (got, wanted))
            raise Error(f"result {i} is {found}, but {due} is expected", Position(file))
        if got.dtype.kind in "biu":
            wrong = got != wanted
        else:
            wide = [
                each.astype(np.float32) if each.itemsize == 2 else each for each in (got, wanted)
            ]
            wrong = ~np.isclose(*wide, rtol=rtol, atol=atol, equal_nan=True)
        if wrong.any():
            at = tuple(map(int, np.unravel_index(np.argmax(wrong), wrong.shape)))
            raise Error(
                f"result {i} differs in {wrong.sum()} of {wrong.size} elements; at {list(at)} it is"
                f" {got[at]!s}, but {wanted[at]!s} is expected",
                Position(file),
            )
