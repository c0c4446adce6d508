"""The C interface of an object file."""

from __future__ import annotations

import re
import textwrap
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from ..backend.kernels.target import Target
from ..core.diagnostics import Diagnostic, Error
from ..core.dtypes import BY_NUMPY_NAME
from ..core.signature import Parameter, Signature, Word
from ..runtime.arrays import describe

_ARRAYS = "Arrays are contiguous and row-major. Results must not overlap anything."
_THREADS = "Up to `threads` threads are used, and little stack."


class CParameter(NamedTuple):
    type: str
    name: str
    word: int | None = None
    """Where it goes in the frame."""


class Written(NamedTuple):
    """A number that a function reports: a word of the frame, or else a constant."""

    word: int | None
    constant: int = 0


@dataclass(frozen=True)
class CFunction:
    stem: str
    """Its name without the prefix."""
    comment: str
    parameters: list[CParameter]
    written: tuple[Written, ...] | None = None
    """If set, it only measures, and stores these through its last parameter."""

    def declaration(self, prefix: str) -> str:
        parameters = ",\n    ".join(f"{p.type}{p.name}" for p in self.parameters) or "void"
        comment = "\n   ".join(textwrap.wrap(self.comment, 94))
        return f"/* {comment} */\nint {prefix}_{self.stem}(\n    {parameters});"


def _c_type(parameter: Parameter) -> str:
    return BY_NUMPY_NAME[parameter.dtype.name].c


def default_prefix(path: Path) -> str:
    return re.sub(r"\W|^(?=\d)", "_", path.stem, flags=re.ASCII)


def c_functions(signature: Signature, prefix: str) -> list[CFunction]:
    if not re.fullmatch(r"[A-Za-z_]\w*", prefix, re.ASCII):
        raise Error(f"the prefix {prefix!r} is not a C identifier")
    if signature.may_write_arguments:
        raise Error("code for C needs a function on tensors, not on memrefs")
    arrays, sizing = [], []
    for i, each in enumerate(signature.arguments):
        pointer = CParameter(f"const {_c_type(each)} *", f"arg{i}", each.pointer)
        extents = [CParameter("int64_t ", f"arg{i}_dim{d}", at) for d, at in each.extents.items()]
        arrays += [pointer, *extents]
        sizing += [pointer] if each.is_scalar else extents
    for i, each in enumerate(signature.results):
        if each.is_late:
            arrays.append(CParameter(f"{_c_type(each)} **", f"result{i}"))
            arrays.append(CParameter("int64_t *", f"result{i}_extents"))
        else:
            arrays.append(CParameter(f"{_c_type(each)} *", f"result{i}", each.pointer))
    threads = CParameter("int64_t ", "threads", Word.THREADS)
    stream = [CParameter(f"struct {prefix}_stream *", "stream")] if signature.states else []
    written = tuple(
        Written(None if each.is_late else each.extents.get(d), -1 if n is None else n)
        for each in signature.results
        for d, n in enumerate(each.shape)
    )
    result_extents = CFunction(
        "result_extents",
        f"The extents of all results in order: {len(written)} numbers.",
        [*stream, *sizing, CParameter("int64_t *", "extents")],
        written,
    )
    common = [result_extents, CFunction("check_cpu", "Fails if the CPU lacks a feature.", [])]
    if any(each.is_late for each in signature.results):
        comment = (
            "The shape of a result whose type is `**` depends on data, and its dynamic extents"
            " measure as -1. A call that succeeds stores its address and all its extents. This"
            " function frees it."
        )
        common.append(CFunction("result_free", comment, [CParameter("void *", "result")]))
    if stream:
        return [*_stream_functions(stream[0], [*arrays, threads]), *common]
    return [
        CFunction(
            "run",
            f"{_ARRAYS} The workspace must be aligned to 16 bytes, and is best aligned to 64; calls"
            f" that run at the same time each need their own. {_THREADS}",
            [*arrays, CParameter("void *", "workspace", Word.WORKSPACE), threads],
        ),
        CFunction(
            "workspace_size",
            "The bytes of workspace that a run needs.",
            [*sizing, CParameter("int64_t *", "bytes")],
            (Written(Word.WORKSPACE_BYTES),),
        ),
        *common,
    ]


def _stream_functions(stream: CParameter, step: list[CParameter]) -> list[CFunction]:
    state, made = [stream, CParameter("int64_t ", "state")], CParameter(f"{stream.type}*", "made")
    return [
        CFunction(
            "stream_new",
            "A stream holds the states, and is for one thread at a time. A state that is not set"
            " starts as the model gives it, or else as zeros, or empty if it grows.",
            [made],
        ),
        CFunction("stream_free", "Frees all that the stream holds.", [stream]),
        CFunction(
            "stream_fork",
            "Makes an independent stream with the same states. The two share the memory that"
            " neither changes.",
            [stream, made],
        ),
        CFunction(
            "stream_truncate",
            "Keeps the first `length` positions of each state that grows.",
            [stream, CParameter("int64_t ", "length")],
        ),
        CFunction(
            "stream_select",
            "Gives each state `count` rows along its first axis, of which row i is its old row"
            " `rows[i]`.",
            [stream, CParameter("const int64_t *", "rows"), CParameter("int64_t ", "count")],
        ),
        CFunction(
            "step",
            f"{_ARRAYS} A step that fails leaves the states as they were. {_THREADS}",
            [stream, *step],
        ),
        CFunction(
            "step_begin",
            "Computes a step, but changes no state yet. The stream's next call must be step_end.",
            [stream, *step],
        ),
        CFunction(
            "step_end",
            "Keeps the step that was begun, unless that failed or `keeps` is 0.",
            [stream, CParameter("int64_t ", "keeps")],
        ),
        CFunction(
            "state_extents",
            "One number for each dimension of a state.",
            [*state, CParameter("int64_t *", "extents")],
        ),
        CFunction("state_get", "Copies a state out.", [*state, CParameter("void *", "data")]),
        CFunction(
            "state_set",
            "Copies a state in. `extents` has one number for each of its dimensions.",
            [*state, CParameter("const void *", "data"), CParameter("const int64_t *", "extents")],
        ),
    ]


def _c_string(text: str) -> str:
    """Safe in a string literal and in a comment: no quote, trigraph or end of comment survives."""
    characters = (
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\?*' else f"\\{byte:03o}"
        for byte in text.encode(errors="replace")
    )
    return f'"{"".join(characters)}"'


def _message(failure: Diagnostic) -> str:
    """A status does not carry the run-time values, so N stands for each."""
    at = failure.position
    place = f"{replace(at, file=Path(at.file).name)}: " if at else ""
    message = failure.message.replace("{}", "N")
    return place + (at.naming_node(message) if at else message)


def header_text(
    signature: Signature, functions: list[CFunction], prefix: str, source: str, target: Target
) -> str:
    states = [state.argument for state in signature.states]
    roles = {"arg": signature.arguments, "result": signature.results, "state ": states}
    arrays = [
        f"     {role}{i}: {each.dtype.name} {describe(each.shape)}"
        + (f", named {_c_string(each.name)}" if each.name else "")
        + ", the key of random draws; NULL draws anew" * each.is_key
        for role, parameters in roles.items()
        for i, each in enumerate(parameters)
    ]
    needs = " ".join(target.features) or "no extension"
    features = textwrap.wrap(f"a CPU like {target.cpu}: {target.architecture} with {needs}.", 80)
    is_static = signature.workspace_bytes is not None and not states
    messages = ["success", *map(_message, signature.failures)]
    lines = [
        f"/* Generated by abut from {_c_string(Path(source).name)}.\n",
        "   The code needs " + "\n   ".join(features),
        "   Link it with -lm -lpthread. A function returns 0, or the number of a failed check.\n",
        *arrays,
        "*/",
        f"#ifndef ABUT_{prefix}_H\n#define ABUT_{prefix}_H\n\n#include <stdint.h>\n",
        '#ifdef __cplusplus\nextern "C" {\n#endif\n',
        *[f"#define {prefix.upper()}_WORKSPACE_BYTES {signature.workspace_bytes}\n"] * is_static,
        *[f"struct {prefix}_stream;\n"] * bool(states),
        *(function.declaration(prefix) + "\n" for function in functions),
        f"static inline const char *{prefix}_status_message(int status) {{",
        "  static const char *const messages[] = {",
        *(f"      {_c_string(message)}," for message in messages),
        "  };",
        f'  return 0 <= status && status < {len(messages)} ? messages[status] : "unknown status";',
        "}\n\n#ifdef __cplusplus\n}\n#endif\n#endif\n",
    ]
    return "\n".join(lines)
