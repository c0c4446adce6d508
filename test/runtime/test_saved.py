"""Programs that are saved as shared libraries, and loaded without the compiler."""

import copy
import json
import pickle
import shutil
from pathlib import Path

import abut
import numpy as np
import pytest
from abut.backend.kernels.target import Target
from abut.tools.compile import main
from calling import ADD_AND_JOIN, DATA_DEPENDENT, add_and_join, needs_cc, numbers, run, run_python
from numpy.testing import assert_array_equal
from onnx_models import save

pytestmark = needs_cc
WEIGHTS = numbers(64, 96)
DECODER = """g (float[b,n,96] past, float[b,m,64] x) => (float[b,96] y, float[b,k,96] present)
    <int64[1] time = {1}> {
      new = MatMul(x, w)
      present = Concat<axis=1>(past, new)
      y = ReduceSum<keepdims=0>(present, time) }"""


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    program = abut.compile(save(folder, DECODER, w=WEIGHTS), state={"past": "present"}, threads=1)
    program.save(folder / "decoder.so")
    return program, folder / "decoder.so"


def test_it_keeps_its_names_shapes_and_explanation_at_any_path(decoder, tmp_path):
    program, path = decoder
    loaded = abut.load(shutil.copy(path, tmp_path / "a {b} é"), threads=3)
    assert (loaded.inputs, loaded.outputs) == (program.inputs, program.outputs)
    ours, theirs = loaded.explain(), program.explain()
    assert (str(ours), ours.json(), ours.svg()) == (str(theirs), theirs.json(), theirs.svg())
    assert ours.copied_bytes == theirs.copied_bytes
    past, x = numbers(2, 3, 96), numbers(2, 500, 64)
    present = np.concatenate([past, x @ WEIGHTS], 1)
    out = np.empty((96, 2), np.float32).T, np.empty_like(present)
    for results in (
        loaded({"past": past, "x": x}),
        pickle.loads(pickle.dumps(loaded))(past, x, out=out),
    ):
        assert_array_equal(results[0], present.sum(1))
        assert_array_equal(results[1], present)
    with pytest.raises(abut.Error, match=r"model\.onnx:2:1: error: .*size N"):
        loaded(past, x[:1])


def test_its_streams_step_and_are_edited(decoder):
    loaded, x = abut.load(decoder[1]), numbers(3, 6, 64)
    stream = loaded.stream(loaded.stream().state)
    assert_array_equal(stream(x), (x @ WEIGHTS).sum(1))
    fork = copy.copy(stream)
    stream.truncate(4)
    stream.select([2, 0])
    with pytest.raises(abut.Error):
        stream(x)
    stream({"x": x[:2, :1]})
    assert stream.shapes == {"past": (2, 5, 96)}
    assert_array_equal(stream.state[0], np.concatenate([x[[2, 0], :4], x[:2, :1]], 1) @ WEIGHTS)
    assert_array_equal(loaded.stream(fork.state).state["past"], x @ WEIGHTS)


def test_an_interrupted_step_leaves_the_state(decoder, monkeypatch):
    stream = abut.load(decoder[1]).stream({"past": numbers(1, 2, 96)})
    run_step = stream._library.run

    def interrupted(*arguments):
        run_step(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(stream._library, "run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        stream(numbers(1, 1, 64))
    assert_array_equal(stream.state["past"], numbers(1, 2, 96))


def test_loading_imports_nothing_of_the_compiler(decoder):
    script = """
import sys
sys.modules |= dict.fromkeys(["xdsl", "torch_mlir", "llvmlite", "onnx", "xxhash", "platformdirs"])
import abut, numpy as np
program = abut.load(sys.argv[1])
print(program.stream()(np.ones((1, 2, 64), "f"))[0, 0], "past" in str(program.explain()))"""
    assert run_python(script, decoder[1]) == f"{2 * WEIGHTS[:, 0].sum()} True\n"


def test_a_path_that_is_saved_again_loads_the_new_program(tmp_path):
    path, loaded = tmp_path / "model.so", []
    for source in (ADD_AND_JOIN, DATA_DEPENDENT):
        abut.compile(source).save(path)
        loaded.append(abut.load(path, threads=2))
    a, b = numbers(700, 333), numbers(700, 333, seed=1)
    assert_array_equal(loaded[0](a, b), add_and_join(a, b))
    for n in (4, 0):
        assert_array_equal(loaded[1](x := np.arange(n, n + 6)), x[:n], strict=True)
    with pytest.raises(abut.Error, match="out of bounds"):
        loaded[1](np.full(6, 7))
    assert [each.name for each in tmp_path.iterdir()] == ["model.so"]


def test_c_links_with_the_same_library(tmp_path):
    (source := tmp_path / "late.mlir").write_text(DATA_DEPENDENT)
    assert main([str(source), "-o", str(tmp_path / "late.so")]) == 0
    (tmp_path / "main.c").write_text("""#include "late.h"
        int main(void) {
          int64_t x[6] = {3, 5, 7}, *y, extent;
          char workspace[LATE_WORKSPACE_BYTES + 1] __attribute__((aligned(64)));
          if (late_check_cpu() || late_run(x, &y, &extent, workspace, 1)) return 1;
          int sum = extent + y[0] + y[1] + y[2];
          return late_result_free(y) + sum;
        }""")
    run("cc", "main.c", "./late.so", cwd=tmp_path)
    run("./a.out", cwd=tmp_path, status=18)
    exported = run("nm", "-D", "--defined-only", tmp_path / "late.so").stdout.split()[2::3]
    assert exported and all(name.startswith("late_") for name in exported)


def test_a_file_that_is_no_saved_program_is_a_clear_error(decoder, tmp_path):
    whole, path = decoder[1].read_bytes(), tmp_path / "bad.so"
    (tmp_path / "other.c").write_text(
        "void abort(void); __attribute__((constructor)) void f(void) { abort(); }"
    )
    run("cc", "-shared", "-fPIC", "other.c", "-o", "other.so", cwd=tmp_path)
    cases = [(whole[:n], "truncated") for n in (20, 4096, len(whole) - 1)]
    cases += [(b"", "no saved program"), (b"func.func", "no saved program")]
    cases += [((tmp_path / "other.so").read_bytes(), "no program that abut has saved")]
    cases += [(whole.replace(b'{"format": 1', b'{"format": 9'), "format 9, so it needs a later")]
    for content, message in cases:
        path.write_bytes(content)
        with pytest.raises(abut.Error, match=rf"bad\.so: error: .*{message}"):
            abut.load(path)
    with pytest.raises(abut.Error, match="No such file"):
        abut.load(tmp_path / "missing.so")


@pytest.mark.skipif(not Target.host().is_x86, reason="names an x86 CPU")
def test_a_cpu_that_lacks_a_feature_is_named(tmp_path):
    host = set(Target.host().features)
    if not (lacking := set(Target.named("sapphirerapids").features) - host):
        pytest.skip("this CPU has every feature")
    (source := tmp_path / "join.mlir").write_text(ADD_AND_JOIN)
    assert main([str(source), "--cpu", "sapphirerapids", "-o", str(tmp_path / "join.so")]) == 0
    with pytest.raises(abut.Error, match=f"this CPU lacks a feature .*{lacking.pop()}"):
        abut.load(tmp_path / "join.so")


def test_a_failed_save_leaves_the_old_file(decoder, tmp_path, monkeypatch):
    (path := tmp_path / "model.so").write_text("old")
    for compiler, message in (("no-such-cc", "cannot run no-such-cc"), ("false", "could not link")):
        monkeypatch.setenv("CC", compiler)
        with pytest.raises(abut.Error, match=message):
            decoder[0].save(path)
    with pytest.raises(abut.Error, match=r"must end in \.so"):
        decoder[0].save(tmp_path / "model.onnx")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_format_1_still_loads(tmp_path):
    """The library is written from docs/shipping.md, and must never be changed."""
    inputs = Path(__file__).with_name("Inputs")
    run("cc", "-shared", "-fPIC", "format_1.c", "-o", tmp_path / "old.so", cwd=inputs)
    program = abut.load(tmp_path / "old.so")
    assert [tuple(each) for each in program.inputs] == [("total", "i8", ()), ("x", "i8", ("n",))]
    stream = program.stream({"total": 5})
    assert [stream(np.arange(n)).tolist() for n in (3, 2)] == [[5, 5, 6], [8, 8]]
    assert stream.state["total"] == 9
    with pytest.raises(abut.Error, match=r"old\.mlir:3:4: error: x has N elements"):
        stream(np.arange(0))
    assert json.loads(program.explain().json())["totals"] == {"copied_bytes": 0}
