"""Small programs for the tests of the runtime, and a way to run a script as a user would."""

import os
import shutil
import signal
import subprocess
import sys
from functools import cache
from pathlib import Path

import abut
import numpy as np
import pytest
from abut.compiler.api import program_for
from abut.compiler.request import Observer, Request
from abut.core.source import Source

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
COMMANDS = Path(sys.executable).parent
needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

# concat(a + b, a) on axis 1, for any extents.
ADD_AND_JOIN = """
!t = tensor<?x?xf32>
func.func @main(%a: !t, %b: !t) -> !t {
  %empty = abut.empty_like %a : (!t) -> !t
  %sum = linalg.add ins(%a, %b : !t, !t) outs(%empty : !t) -> !t
  %r = abut.concat %sum, %a axis = 1 : (!t, !t) -> !t
  return %r : !t
}"""

# The first x[0] elements of x.
DATA_DEPENDENT = """
func.func @main(%x: tensor<6xi64>) -> tensor<?xi64> {
  %c0 = arith.constant 0 : index
  %first = tensor.extract %x[%c0] : tensor<6xi64>
  %n = arith.index_cast %first : i64 to index
  %r = tensor.extract_slice %x[0] [%n] [1] : tensor<6xi64> to tensor<?xi64>
  return %r : tensor<?xi64>
}"""


def add_and_join(a, b):
    return np.concatenate([a + b, a], 1)


def tensor_type(shape, element="f32"):
    return f"tensor<{''.join('?x' if n is None else f'{n}x' for n in shape)}{element}>"


def concat_of_arguments(shapes, axis, element="f32"):
    joined = list(shapes[0])
    extents = [shape[axis] for shape in shapes]
    joined[axis] = None if None in extents else sum(extents)
    types, result = [tensor_type(shape, element) for shape in shapes], tensor_type(joined, element)
    names = [f"%x{i}" for i in range(len(shapes))]
    return f"""
func.func @main({", ".join(map("{}: {}".format, names, types))}) -> {result} {{
  %r = abut.concat {", ".join(names)} axis = {axis} : ({", ".join(types)}) -> {result}
  return %r : {result}
}}"""


@cache
def compiled(source, **options):
    return abut.compile(source, **options)


def compile_for(source, target, threads=2, backend="native"):
    request = Request.of(backend=backend, threads=threads, target=target)
    return program_for(Source.of(source), request, False, Observer())


def numbers(*shape, seed=0):
    """Whole numbers, whose sums and products are exact in any order."""
    return np.random.default_rng(seed).integers(-9, 10, shape).astype(np.float32)


def run(*command, status=0, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def in_a_child(check):
    """Whether `check` holds in a forked child. The alarm turns a deadlock into a failure."""
    if (pid := os.fork()) == 0:
        holds = False
        try:
            signal.alarm(60)
            holds = check()
        finally:
            os._exit(0 if holds else 1)
    return os.waitpid(pid, 0)[1] == 0


def run_python(script, *arguments, **options):
    return run(sys.executable, "-P", "-c", script, *arguments, **options).stdout
