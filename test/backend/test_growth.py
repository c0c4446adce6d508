"""Programs whose sizes are sums of many unknowns. The work is counted, not timed."""

import runpy
from pathlib import Path

import abut
import numpy as np
import pytest
from abut.backend.kernels.ir.footprints import Footprint
from abut.tools.opt import main

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


@pytest.fixture
def programs(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return runpy.run_path(str(BENCHMARKS / "scaling.py"))


def test_the_addresses_of_a_dynamic_pad_do_not_multiply_out(programs, tmp_path, capsys):
    (path := tmp_path / "pad.mlir").write_text(programs["dynamic_pad"](7))
    assert main([str(path), "--abut-kernels=extract"]) == 0
    assert max(line.count("+") for line in capsys.readouterr().out.splitlines()) < 100
    x = np.arange(2 * 3**6, dtype=np.float32).reshape(2, *[3] * 6)
    expected = np.pad(x[:, 1:-1], [[n, n] for n in (1, 0, 0, 2, 0, 1, 1)], constant_values=7)
    np.testing.assert_array_equal(abut.compile(path)(x, 7.0, 1, -1, 0, 2, 0, 1, 1), expected)


def test_the_slots_of_many_arguments_are_not_compared_in_pairs(programs, monkeypatch):
    pairs, compare = [], Footprint.may_overlap
    monkeypatch.setattr(Footprint, "may_overlap", lambda *two: pairs.append(two) or compare(*two))
    program = abut.compile(programs["dynamic_widths"](40), backend="native-unfused", cache=False)
    assert len(pairs) < 10 * 40
    parts, (whole,) = program.allocate([(4, n) for n in range(1, 41)])
    assert all(np.shares_memory(part, whole) for part in parts)
