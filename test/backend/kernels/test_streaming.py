"""Results that are written past the cache, in whole lines wherever they start."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from abut.backend.kernels.target import Target
from calling import compile_for

GRAPH = """<ir_version: 10, opset_import: ["" : 21]>
g (int8[3, 5001] x) => (int8[3, 10002] y) { a = Neg(x)  b = Abs(x)  y = Concat<axis = 1>(a, b) }"""


@pytest.mark.parametrize("threads", [1, 3])
def test_a_line_is_carried_from_tile_to_tile(threads):
    target = replace(Target.host(), last_level_cache=64, parallel_work=1)
    program = compile_for(onnx.parser.parse_model(GRAPH), target, threads)
    x = np.random.default_rng(0).integers(-100, 100, (3, 5001), np.int8)
    assert [kernel.kind for kernel in program.profile(x).kernels] == ["stream"]
    for start in range(64):
        memory = np.full(2 * x.size + 128, 111, np.int8)
        expected = memory.copy()
        expected[start:][: 2 * x.size] = np.concatenate([-x, abs(x)], 1).flat
        program(x, out=memory[start:][: 2 * x.size].reshape(3, -1))
        np.testing.assert_array_equal(memory, expected)
