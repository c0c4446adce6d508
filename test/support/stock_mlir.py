"""Takes abut's buffers to machine code with a stock MLIR, and checks their values and their leaks.

`python test/support/stock_mlir.py MLIR_OPT` needs `mlir-translate`, `opt` and `llc` beside it, and
a C compiler. It prints the bytes that abut and one-shot bufferization copy in each program.
Given ONNX files after that, it runs those in their arenas instead, and compares with ONNX Runtime.
"""

import ctypes
import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import abut
import numpy as np
from stage_programs import PROGRAMS, by_one_shot, copies_in

TO_LLVM = (
    "builtin.module(func.func(scf-forall-to-for,llvm-request-c-wrappers,convert-linalg-to-loops,"
    "convert-vector-to-scf),expand-strided-metadata,lower-affine,arith-expand,convert-scf-to-cf,"
    "convert-vector-to-llvm,finalize-memref-to-llvm{use-generic-functions},convert-to-llvm,"
    "reconcile-unrealized-casts)"
)
COUNTING_ALLOCATOR = """
#include <stdlib.h>
long live_blocks;
void *_mlir_memref_to_llvm_alloc(size_t bytes) { live_blocks++; return malloc(bytes); }
void _mlir_memref_to_llvm_free(void *block) { live_blocks--; free(block); }
"""
WEIGHT = re.compile(rb'memref.global "private" constant @(\w+) : (\S+) = dense_resource<(\w+)>.*')
RESOURCE = re.compile(rb'\b(\w+): "0x\w{8}(\w+)"')
SCALARS = {np.dtype(bool): ctypes.c_bool, np.dtype(np.int64): ctypes.c_int64}


def _moved_to(assembly, resources, weight):
    """LLVM makes a constant of each row of an array, which takes minutes for a network."""
    name, type, key = (each.decode() for each in weight.groups())
    (blob := assembly.with_name(name)).write_bytes(bytes.fromhex(resources[key.encode()].decode()))
    with assembly.open("a") as file:
        file.write(f'.balign 64\n.globl {name}\n{name}: .incbin "{blob}"\n')
    return f"memref.global constant @{name} : {type}".encode()


def built(text, tools, folder):
    def run(*command, input):
        return subprocess.run(command, input=input, stdout=subprocess.PIPE, check=True).stdout

    # A CPU has one memory, so the other space is mapped to it once the text has been read.
    read = run(tools / "mlir-opt", input=text.encode()).replace(b", 3>", b">")
    (weights := folder / "weights.s").write_text('.section .note.GNU-stack, ""\n.data\n')
    read = WEIGHT.sub(partial(_moved_to, weights, dict(RESOURCE.findall(read))), read)
    lowered = run(tools / "mlir-opt", f"--pass-pipeline={TO_LLVM}", input=read)
    llvm = run(tools / "mlir-translate", "--mlir-to-llvmir", input=lowered)
    llvm = run(tools / "opt", "-O2", input=llvm)
    code, library = folder / "code.o", folder / "code.so"
    run(tools / "llc", "-filetype=obj", "-relocation-model=pic", "-o", code, input=llvm)
    runtime = next((tools.parent / "lib").glob("libmlir_c_runner_utils.so*"))
    options = ["-shared", "-fPIC", f"-Wl,-rpath,{runtime.parent}", "-o", library]
    run("cc", *options, code, weights, runtime, "-xc", "-", input=COUNTING_ALLOCATOR.encode())
    return ctypes.CDLL(str(library))


def passed(array):
    if array.ndim == 0:
        return SCALARS[array.dtype](array.item())
    strides = [stride // array.itemsize for stride in array.strides]
    words = [array.ctypes.data, array.ctypes.data, 0, *array.shape, *strides]
    return (ctypes.c_int64 * len(words))(*words)


def check(program, library):
    function = library._mlir_ciface_main
    function.restype = ctypes.c_float
    for call in program.calls:
        wanted = program.expected(*call)
        wanted = wanted if isinstance(wanted, tuple) else (wanted,)
        # A strided argument stays as it is; none of those is written.
        given = [np.array(each) if each.flags.c_contiguous else each for each in call]
        outs = [np.empty_like(each) for each in wanted if each.ndim and "->" in program.signature]
        scalar = np.float32(function(*map(passed, [*given, *outs])))
        found = iter(outs or given[-1:])
        for each in wanted:
            np.testing.assert_array_equal(next(found) if each.ndim else scalar, each, strict=True)
        assert ctypes.c_long.in_dll(library, "live_blocks").value == 0, "a buffer leaks"


def check_network(path, tools):
    import onnxruntime

    session, rng = onnxruntime.InferenceSession(path), np.random.default_rng(0)
    feed = {each.name: rng.standard_normal(each.shape, np.float32) for each in session.get_inputs()}
    wanted, text = session.run(None, feed), abut.lower(Path(path), out_params=True, arena=True).text
    assert "memref.alloc" not in text
    size = int(re.search(r"abut.arena_bytes = (\d+)", text)[1])
    nans = np.full(size + 64, 255, np.uint8)
    arena, outs = nans[-nans.ctypes.data % 64 :][:size], list(map(np.empty_like, wanted))
    with tempfile.TemporaryDirectory() as folder:
        function = built(text, tools, Path(folder))._mlir_ciface_main
    function(*map(passed, [*feed.values(), *outs, arena]))
    errors = [np.abs(a - b).max() / np.abs(b).max() for a, b in zip(outs, wanted, strict=True)]
    print(f"{path}: an arena of {size} bytes, and an error of {np.max(errors):.1e}", flush=True)
    assert np.max(errors) < 1e-4


def check_programs(tools):
    print(f"{'bytes copied':32}{'one-shot':>9}{'abut':>6}")
    for name, program in PROGRAMS.items():
        lowered = abut.lower(program.text, out_params=True, deallocate=True)
        assert lowered.ok, lowered.diagnostics
        with tempfile.TemporaryDirectory() as folder:
            check(program, built(lowered.text, tools, Path(folder)))
        texts = by_one_shot(program.text), abut.lower(program.text).text
        theirs, ours = (copies_in(text)[1] for text in texts)
        print(f"{name:32}{theirs:9}{ours:6}", flush=True)
        assert ours <= theirs


def main(mlir_opt, *networks):
    for path in networks:
        check_network(path, Path(mlir_opt).parent)
    if not networks:
        check_programs(Path(mlir_opt).parent)


if __name__ == "__main__":
    main(*sys.argv[1:])
