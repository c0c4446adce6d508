"""Programs whose sizes are sums of many unknowns. The work is counted, not timed."""

import cProfile
import pstats
import runpy
from pathlib import Path

import abut
import numpy as np
import pytest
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


def joined(count):
    part, numbers = "tensor<?x?xf32>", range(count)
    return f"""func.func @main({", ".join(f"%x{i}: {part}" for i in numbers)}) -> {part} {{
      %r = abut.concat {", ".join(f"%x{i}" for i in reversed(numbers))} axis = 1
        : ({", ".join([part] * count)}) -> {part}
      return %r : {part}
    }}"""


def test_a_concat_of_many_dynamic_inputs_compiles_in_linear_work(monkeypatch):
    monkeypatch.delenv("ABUT_CHECK_BUFFERS")
    calls = []
    for count in (2, 40, 120):  # The first one imports the compiler.
        program = (profile := cProfile.Profile()).runcall(abut.compile, joined(count), cache=False)
        calls.append(pstats.Stats(profile).total_calls)
    assert calls[2] < 4.5 * calls[1]
    arrays = [np.full((3, i % 4), i, np.float32) for i in range(count)]
    np.testing.assert_array_equal(program(*arrays), np.hstack(arrays[::-1]))
    parts, (whole,) = program.allocate([each.shape for each in arrays])
    for part, array in zip(parts, arrays, strict=True):
        part[...] = array
    np.testing.assert_array_equal(whole, np.hstack(arrays[::-1]))
