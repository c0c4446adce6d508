"""What depends only on constants is computed while compiling. Expected values are numpy's."""

import abut
import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx_models import floats, save

TAPS, BANDS, ROWS = floats(96, 1), floats(1, 80), np.arange(96)[::-1] // 2
PHASES = TAPS * BANDS
POWERS = np.exp(PHASES - PHASES.max(1, keepdims=True))
TABLES = {
    "Mul(taps, bands)": PHASES,
    "Cos(phases)": np.cos(PHASES),
    "Softmax(phases)": POWERS / POWERS.sum(1, keepdims=True),
    "MatMul(phases, square)": PHASES @ (BANDS.T * BANDS),
    "Gather(phases, rows)": PHASES[ROWS],
    "Max(phases, bands)": np.maximum(PHASES, BANDS),
}


def test_tables_cost_no_kernel(tmp_path):
    nodes = " ".join(f"t{i} = {t}  y{i} = MatMul(x, t{i})" for i, t in enumerate(TABLES))
    results = ", ".join(f"float[8, 80] y{i}" for i in range(len(TABLES)))
    graph = f"g (float[8, 96] x) => ({results}) {{ phases = Mul(taps, bands)  {nodes} }}"
    path = save(tmp_path, graph, taps=TAPS, bands=BANDS, square=BANDS.T * BANDS, rows=ROWS)
    program, x = abut.compile(path), floats(8, 96)
    for result, table in zip(program(x), TABLES.values(), strict=True):
        assert_allclose(result, x @ table, 1e-4, 1e-3)
    assert sum(kernel.operations for kernel in program.profile(x).kernels) == 6 * 2 * 8 * 96 * 80


def test_a_constant_index_out_of_bounds_is_still_an_error(tmp_path):
    graph = "g (float[8, 96] x) => (float[8, 80] y) { t = Gather(table, rows)  y = MatMul(x, t) }"
    program = abut.compile(save(tmp_path, graph, table=PHASES, rows=ROWS * 3))
    with pytest.raises(abut.Error, match="out of bounds"):
        program(floats(8, 96))
