"""Nodes on half types: where they keep f32, and what stays narrow."""

import re

import abut
import numpy as np
from abut.tools.opt import main
from onnx_models import floats, save

F16 = np.float16


def test_a_chain_keeps_f32_unless_the_model_casts(tmp_path):
    """300 squared is past f16, though neither an input nor a result of the first two is."""
    text = """g (float16[1,N] x) => (normed, widened, rounded)
        <int64[1] axes = {1}, int64[1] row = {0}> {
        squares = Pow (x, two)  both = Concat <axis = 0> (squares, x)  back = Gather (both, row)
        mean = ReduceMean (back, axes)  root = Sqrt (mean)  normed = Div (x, root)
        widened = Cast <to = 1> (squares)
        narrow = Cast <to = 10> (widened)  rounded = Sqrt (narrow) }"""
    x = F16([[300, 1, 2, 3]])
    normed, widened, rounded = abut.compile(save(tmp_path, text, two=F16(2)))(x)
    exact = x.astype(np.float32)
    np.testing.assert_array_equal(normed, F16(exact / np.sqrt((exact**2).mean())), strict=True)
    np.testing.assert_array_equal(widened, exact**2, strict=True)
    np.testing.assert_array_equal(rounded, F16([[np.inf, 1, 2, 3]]), strict=True)


def test_caches_and_weights_stay_narrow(tmp_path, capsys):
    text = """g (float16[P,128] past, int64[N] ids) => (y, present) {
        x = Gather (table, ids)  new = MatMul (x, w)  present = Concat <axis = 0> (past, new)
        keys = Transpose (present)  y = MatMul (x, keys) }"""
    table, w = F16(floats(100, 128)), F16(floats(128, 128) / 11)
    path = save(tmp_path, text, table=table, w=w)
    program = abut.compile(path, state={"past": "present"})
    assert "xf16>): grows in place" in str(program.explain())
    stream = program.stream()
    stream(np.int64([3, 5]))
    rows = table[[3, 5, 7]].astype(np.float32)
    keys = F16(rows @ w).astype(np.float32)
    np.testing.assert_allclose(stream(np.int64([7])), rows[2:] @ keys.T, 5e-3, 5e-3)
    assert main([str(path), "--state", "past=present", "--abut-kernels"]) == 0
    assert re.search(r"fmuladd\(.*extf", capsys.readouterr().out), "the product reads halves"
