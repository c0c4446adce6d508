"""Compiles gated.mlir, checks it against numpy, and shows what was saved."""

import timeit
from pathlib import Path

import abut
import numpy as np


def with_numpy(x):
    value, gate = np.split(x, 2, axis=1)
    return np.concatenate([value * gate, value + gate], axis=1)


def milliseconds(function, x):
    return 1000 * min(timeit.repeat(lambda: function(x), number=1, repeat=30))


path = Path(__file__).with_name("gated.mlir")
print(path.read_text())
program = abut.compile(path)

x = np.random.default_rng(0).standard_normal((2048, 1024), np.float32)
np.testing.assert_array_equal(program(x), with_numpy(x))
print("result:  equal to numpy's")

explanation = program.explain()
print(f"copying: {explanation.aliased_bytes:,} bytes avoided, {explanation.copied_bytes:,} left")

ours, theirs = milliseconds(program, x), milliseconds(with_numpy, x)
print(f"time:    {ours:.2f} ms beside numpy's {theirs:.2f} ms, {theirs / ours:.1f} times the speed")
