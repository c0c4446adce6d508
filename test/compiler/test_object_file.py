"""abut-compile's objects and headers, used from C."""

import math
import platform

import abut
import numpy as np
import onnx
import pytest
from abut.tools.compile import main
from calling import ADD_AND_JOIN, add_and_join, needs_cc, numbers, run
from numpy.testing import assert_allclose, assert_array_equal

LAYER = """
!x = tensor<?x3xf32>
!y = tensor<?x2xf32>
memref.global constant @table : memref<2xf32> = dense<[7.0, 8.0]>
func.func @main(%x: !x, %rows: index, %i: index) -> (!y, f32) {
  %w = arith.constant dense<[[0.5, -1.0], [0.25, 0.0], [-0.125, 2.0]]> : tensor<3x2xf32>
  %zero = arith.constant 0.0 : f32
  %top = tensor.extract_slice %x[0, 0] [%rows, 3] [1, 1] : !x to !x
  %empty = tensor.empty(%rows) : !y
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !y) -> !y
  %product = linalg.matmul ins(%top, %w : !x, tensor<3x2xf32>) outs(%zeros : !y) -> !y
  %y = linalg.erf ins(%product : !y) outs(%empty : !y) -> !y
  %table = memref.get_global @table : memref<2xf32>
  %entry = memref.load %table[%i] : memref<2xf32>
  return %y, %entry : !y, f32
}"""
STRICT = ("-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-trigraphs")
pytestmark = needs_cc


def compile_object(folder, name, source, file=None):
    (path := folder / (file or f"{name}.mlir")).write_text(source)
    return main([str(path), "-o", str(folder / f"{name}.o")])


def run_c(folder, models, body, flags=()):
    includes = ["<stdio.h>", "<stdlib.h>", *(f'"{name}.h"' for name in models)]
    lines = [*(f"#include {each}" for each in includes), f"int main(void) {{{body}\nreturn 0; }}\n"]
    (folder / "main.c").write_text("\n".join(lines))
    objects = [f"{name}.o" for name in models]
    run("cc", *STRICT, "main.c", *objects, "-lm", "-lpthread", *flags, cwd=folder)
    return run(folder / "a.out", cwd=folder).stdout.splitlines()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("objects")
    for name, source in (("join", ADD_AND_JOIN), ("layer", LAYER), ("twin", LAYER)):
        assert compile_object(folder, name, source) == 0
    return folder


def test_dynamic_extents_on_several_threads(folder):
    a, b = numbers(700, 333), numbers(700, 333, seed=1)
    np.stack([a, b]).tofile(folder / "in")
    body = """
      int64_t n = 700 * 333, extents[2], bytes;
      float *in = malloc(8 * n), *out = malloc(8 * n + 4);
      if (!fread(in, 8 * n, 1, fopen("in", "rb"))) return 1;
      if (join_result_extents(700, 333, 700, 333, extents)) return 2;
      if (join_workspace_size(700, 333, 700, 333, &bytes)) return 3;
      if (join_run(in, 700, 333, in + n, 700, 333, out + 1, malloc(bytes), 3)) return 4;
      fwrite(out + 1, 8 * n, 1, fopen("out", "wb"));
      printf("%d %d", (int)extents[0], (int)extents[1]);"""
    assert run_c(folder, ["join"], body) == ["700 666"]
    assert_array_equal(np.fromfile(folder / "out", np.float32), add_and_join(a, b).ravel())


def test_models_with_the_same_weights_link_into_one_program(folder):
    body = """
      float x[] = {1, 2, 3, -1, 0, 0.5}, y[8], entry[2];
      int64_t one = 1, two = 2, zero = 0, bytes;
      if (layer_workspace_size(2, &two, &one, &bytes)) return 1;
      if (layer_run(x, 2, &two, &one, y, entry, malloc(bytes), 1)) return 2;
      if (twin_run(x + 3, 1, &one, &zero, y + 4, entry + 1, malloc(bytes), 2)) return 3;
      printf("%g\\n%g\\n", entry[0], entry[1]);
      for (int i = 0; i < 6; i++) printf("%.9g\\n", y[i]);"""
    printed = list(map(float, run_c(folder, ["join", "layer", "twin"], body)))
    products = [0.625, 5, -0.5625, 2, -0.5625, 2]
    assert_allclose(printed, [8, 7, *map(math.erf, products)], rtol=1e-6)


def test_a_failed_check_is_a_status_with_a_message(folder):
    body = """
      float x[6] = {0}, y[12], entry;
      int64_t extents[2], two = 2, bytes;
      puts(join_status_message(join_result_extents(2, 3, 1, 3, extents)));
      puts(join_status_message(join_run(x, 2, 3, x, 1, 3, y, NULL, 1)));
      puts(join_status_message(join_run(x, 0, -3, x, 0, -3, y, NULL, 1)));
      layer_workspace_size(2, &two, &two, &bytes);
      puts(layer_status_message(layer_run(x, 2, &two, &two, y, &entry, malloc(bytes), 1)));
      puts(join_status_message(join_result_extents(2, 3, 2, 3, extents)));
      puts(join_status_message(-1));"""
    measured, ran, negative, index, *rest = run_c(folder, ["join", "layer"], body)
    assert measured == ran
    assert "join.mlir:5:" in ran
    assert negative == "an extent is negative"
    assert "layer.mlir:14:" in index
    assert rest == ["success", "unknown status"]


def test_an_object_exports_its_prefix_and_needs_only_the_c_library(folder):
    exported = run("nm", "--defined-only", "-g", folder / "layer.o").stdout.split()[2::3]
    stems = ("check_cpu", "result_extents", "run", "workspace_size")
    assert exported == [f"layer_{stem}" for stem in stems]
    only_libc = ("-shared", "-nodefaultlibs", "-Wl,--no-undefined", "-lc", "-lm", "-lpthread")
    run("cc", "layer.o", "join.o", *only_libc, "-o", "models.so", cwd=folder)
    assert f": {platform.machine()} with " in (folder / "layer.h").read_text()


def test_names_stay_text(tmp_path):
    source = r"""
      func.func @"f*/ int x = "(%ok: i1) -> i1 {
        cf.assert %ok, "\" */ ??/ %s é \\" loc("*? #error \\":1:2)
        return %ok : i1
      }"""
    assert compile_object(tmp_path, "2-odd", source, file='*" ??) \\\n#error.mlir') == 0
    body = "uint8_t no = 0, y; puts(_2_odd_status_message(_2_odd_run(&no, &y, NULL, 1)));"
    message = '*? #error \\:1:2: assertion failed: " */ ??/ %s é \\'
    assert run_c(tmp_path, ["2-odd"], body) == [message]


def test_an_object_links_statically(folder):
    body = """
      float x[] = {1, 2}, y[4];
      if (join_run(x, 1, 2, x, 1, 2, y, NULL, 2)) return 1;
      printf("%g %g", y[1], y[3]);"""
    assert run_c(folder, ["join", "layer"], body, ["-static"]) == ["4 2"]


def test_a_static_program_for_one_thread_needs_no_pool_and_no_heap(tmp_path):
    (source := tmp_path / "net.mlir").write_text("""!t = tensor<96x96xf32>
      func.func @main(%x: !t) -> !t {
        %zeros = abut.zeros : () -> !t
        %square = linalg.matmul ins(%x, %x : !t, !t) outs(%zeros : !t) -> !t
        %cube = linalg.matmul ins(%square, %x : !t, !t) outs(%zeros : !t) -> !t
        return %cube : !t
      }""")
    assert main([str(source), "--threads", "1", "-o", str(tmp_path / "net.o")]) == 0
    needed = set(run("nm", "-u", tmp_path / "net.o").stdout.split()[1::2])
    assert needed <= {"memcpy", "memset", "_GLOBAL_OFFSET_TABLE_"}
    body = """
      static float x[96 * 96], y[96 * 96], workspace[NET_WORKSPACE_BYTES / 4];
      int64_t bytes;
      for (int i = 0; i < 96 * 96; i++) x[i] = 1;
      if (net_workspace_size(&bytes) || net_run(x, y, workspace, 1)) return 1;
      printf("%d %g", bytes == sizeof workspace, y[96 * 96 - 1]);"""
    assert run_c(tmp_path, ["net"], body) == [f"1 {96 * 96}"]


def test_a_suffix_that_abut_does_not_write_is_an_error(tmp_path, capsys):
    with pytest.raises(SystemExit):
        main(["-", "-o", str(tmp_path / "model.a")])
    assert "-o must end in .o or .so" in capsys.readouterr().err


def test_a_stream(tmp_path):
    (source := tmp_path / "cache.mlir").write_text("""
      !rows = tensor<?x2xf32>
      func.func @main(%old: !rows, %new: !rows, %i: index) -> (f32, !rows) {
        %one = arith.constant 1 : index
        %all = abut.concat %old, %new axis = 0 : (!rows, !rows) -> !rows
        %y = tensor.extract %all[%i, %one] : !rows
        return %y, %all : f32, !rows
      }""")
    assert main([str(source), "--state", "0=1", "-o", str(tmp_path / "cache.o")]) == 0
    body = """
      struct cache_stream *stream, *fork;
      int64_t extents[2], i, wrong[2] = {1, 3};
      float rows[200], y;
      if (cache_stream_new(&stream) || cache_stream_new(&fork)) return 1;
      for (i = 0; i < 100; i++) {
        float row[2] = {i, 2 * i};
        if (cache_step(stream, row, 1, &i, &y, 1) || y != 2 * i) return 2;
      }
      i = 101;
      puts(cache_status_message(cache_step(stream, rows, 1, &i, &y, 1)));
      if (cache_state_extents(stream, 0, extents) || cache_state_get(stream, 0, rows)) return 3;
      printf("%d %d %g\\n", (int)extents[0], (int)extents[1], rows[199]);
      extents[0] = i = 50;
      if (cache_state_set(fork, 0, rows, extents)) return 4;
      if (cache_step(fork, rows + 6, 1, &i, &y, 1)) return 5;
      printf("%g\\n", y);
      puts(cache_status_message(cache_state_set(fork, 0, rows, wrong)));
      puts(cache_status_message(cache_state_get(fork, 1, rows)));
      cache_stream_free(fork);
      if (cache_stream_fork(stream, &fork) || cache_stream_truncate(fork, 10)) return 6;
      if (cache_stream_select(fork, wrong, 2) || cache_state_get(fork, 0, rows)) return 7;
      i = 99;
      if (cache_step(stream, rows, 1, &i, &y, 1)) return 8;
      printf("%g %g %g\\n", rows[1], rows[3], y);
      puts(cache_status_message(cache_stream_select(fork, wrong, 2)));
      puts(cache_status_message(cache_stream_truncate(fork, -1)));
      cache_stream_free(stream);
      /* This one is large enough for a fork to share its pages. */
      extents[0] = 100000;
      if (cache_state_set(fork, 0, calloc(200000, 4), extents)) return 9;
      if (cache_stream_fork(fork, &stream) || cache_stream_truncate(fork, i = 7)) return 10;
      if (cache_step(fork, rows, 1, &i, &y, 1) || y != 2) return 11;
      if (cache_step(stream, rows, 1, &i, &y, 1) || y != 0) return 12;
      cache_stream_free(stream);
      cache_stream_free(fork);
    """
    failure, *lines = run_c(tmp_path, ["cache"], body)
    assert "out of bounds" in failure
    assert lines == [
        "100 2 198",
        "6",
        "the state cannot have these extents",
        "there is no state of that number",
        "2 6 198",
        "cannot select row N of a state that has N rows",
        "cannot keep N positions, since the longest state that grows has N",
    ]


def test_a_null_key_draws_anew(tmp_path):
    graph = "g () => (float[2] y) { y = RandomNormal<shape=[2]>() }"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 18]> {graph}')
    onnx.save(model, path := tmp_path / "noise.onnx")
    assert main([str(path), "-o", str(tmp_path / "noise.o")]) == 0
    body = """
      int64_t key = 7, bytes;
      float y[2];
      for (int i = 0; i < 4; i++) {
        if (noise_workspace_size(NULL, &bytes)) return 1;
        if (noise_run(i < 2 ? &key : NULL, y, malloc(bytes), 1)) return 2;
        printf("%.9g %.9g\\n", y[0], y[1]);
      }"""
    first, again, *anew = run_c(tmp_path, ["noise"], body)
    assert first == again == "{:.9g} {:.9g}".format(*abut.compile(path)(key=7))
    assert len({first, *anew}) == 3


def test_a_stream_starts_at_the_initial_value(tmp_path):
    (source := tmp_path / "kept.mlir").write_text("""
      func.func @main(%s: tensor<2xi16> {abut.initial = dense<[7, 0, 1, 1]> : tensor<4xi8>})
          -> tensor<2xi16> {
        return %s : tensor<2xi16>
      }""")
    assert main([str(source), "--state", "0=0", "-o", str(tmp_path / "kept.o")]) == 0
    body = """
      struct kept_stream *stream;
      int16_t s[2];
      if (kept_stream_new(&stream) || kept_step(stream, 1)) return 1;
      if (kept_state_get(stream, 0, s)) return 2;
      printf("%d %d\\n", s[0], s[1]);
      kept_stream_free(stream);
    """
    assert run_c(tmp_path, ["kept"], body) == ["7 257"]
