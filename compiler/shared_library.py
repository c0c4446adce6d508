"""Links a compiled program into one shared library, for C and for `abut.load`."""

from __future__ import annotations

import copy
import json
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

from ..backend.kernels.target import Target
from ..backend.machine_code import object_code
from ..backend.support.support import support_module
from ..backend.upstream import link
from ..bridge.mlir import ir, new_context
from ..core.diagnostics import Error, Position
from ..core.signature import WEIGHTS
from ..runtime.artifact import Artifact
from ..runtime.library_file import DESCRIPTION, EXPLANATION, describe
from .header import c_functions, default_prefix, header_text
from .wrappers import wrappers

_DATA = f"""
.section .abut.weights, "a"
.balign 65536
.globl {WEIGHTS}
{WEIGHTS}: .incbin "weights"
.byte 0
.section {DESCRIPTION}, ""
.incbin "description"
.section {EXPLANATION}, ""
.incbin "explanation"
"""
# Code reaches at most 2 GiB to its data, so the weights must not lie between the two.
_LAYOUT = "SECTIONS { .abut.weights : { *(.abut.weights) } } INSERT AFTER .bss;"
_FLAGS = "-shared -T layout -Wl,--version-script=exports,-z,noexecstack,-z,defs -lm -lpthread"


def write_library(artifact: Artifact, target: Target, path: Path, prefix: str | None) -> str:
    """Returns its header. The file is replaced at once, so a process that has it loaded goes on."""
    if path.suffix != ".so":
        raise Error("the name of a saved program must end in .so", Position(str(path)))
    prefix, signature = prefix or default_prefix(path), copy.deepcopy(artifact.executable.signature)
    functions = c_functions(signature, prefix)
    with new_context(), ir.Location.unknown():
        interface = support_module(target, bool(signature.states))
        link(interface, wrappers(functions, prefix, signature, target))
        interface_code = object_code(interface, target, is_optimized=True)
    needs = {"architecture": target.architecture, "cpu": target.cpu, "features": target.features}
    explanation = artifact.explained()
    forms = {"text": str(explanation), "json": explanation.json(), "svg": explanation.svg()}
    exports = "".join(f"{prefix}_{each.stem}; " for each in functions)
    files = {
        "program.o": artifact.executable.code,
        "interface.o": interface_code,
        "weights": artifact.weights.data,
        "description": json.dumps(describe(signature) | needs | {"prefix": prefix}).encode(),
        "explanation": json.dumps(forms).encode(),
        "data.s": _DATA.encode(),
        "layout": _LAYOUT.encode(),
        "exports": f"{{ global: {exports}local: *; }};".encode(),
    }
    try:
        with tempfile.TemporaryDirectory(prefix=".abut-", dir=path.parent) as folder:
            for name, content in files.items():
                Path(folder, name).write_bytes(content)
            _link(_compiler_for(target), folder)
            Path(folder, "library").replace(path)
    except OSError as error:
        raise Error(f"cannot write the file: {error.strerror}", Position(str(path))) from None
    return header_text(signature, functions, prefix, artifact.source_name, target)


def _compiler_for(target: Target) -> list[str]:
    is_foreign = target.architecture != Target.host().architecture
    default = f"{target.architecture}-linux-gnu-gcc" if is_foreign else "cc"
    program, *flags = shlex.split(os.environ.get("CC", "")) or [default]
    # It runs in another folder.
    return [os.path.abspath(program) if os.sep in program else program, *flags]


def _link(compiler: list[str], folder: str) -> None:
    command = [*compiler, "program.o", "interface.o", "data.s", "-o", "library", *_FLAGS.split()]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, errors="replace")
    except OSError as error:
        message = f"cannot run {compiler[0]} to link the library: {error.strerror}"
        raise Error(f"{message}; install a C compiler for the target, or name one in CC") from None
    if done.returncode:
        raise Error(f"{compiler[0]} could not link the library: {done.stderr.strip()[-500:]}")
