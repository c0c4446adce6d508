"""The compile cache: when it hits, and that nothing which happens to it gives a wrong result."""

import os
import pickle
import pty
import shutil
import stat
import subprocess
import sys
import time
from dataclasses import replace

import abut
import numpy as np
import onnx
import pytest
from abut.backend.kernels.target import Target
from abut.compiler import api, building, entries
from abut.compiler.cache import Cache
from abut.tools import run as abut_run
from calling import ADD_AND_JOIN, add_and_join, numbers, run_python
from numpy.testing import assert_array_equal

X, WEIGHTS = numbers(5, 64), numbers(64, 64, seed=1)


@pytest.fixture
def builds(monkeypatch):
    """The names of what has been compiled, and not found in the cache."""
    made = []
    for name in ("build", "build_variant"):
        real = getattr(building, name)
        monkeypatch.setattr(building, name, lambda *a, n=name, f=real: made.append(n) or f(*a))
    return made


def save_model(path, weights=WEIGHTS, **options):
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 18]> g (float[N,64] x) => (float[N,64] y)'
        " { y = MatMul (x, w) }"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, path, **options)
    time.sleep(0.02)  # A file that is as new as the compilation is not trusted to be unchanged.
    return path


@pytest.fixture
def model(tmp_path):
    return save_model(tmp_path / "model.onnx")


def test_a_hit_is_the_same_program(model, builds):
    first, second = abut.compile(model), abut.compile(model)
    assert builds == ["build"]
    assert_array_equal(second(X), X @ WEIGHTS)
    assert (second.inputs, second.explain().json()) == (first.inputs, first.explain().json())


def test_a_hit_keeps_the_messages(builds):
    messages = []
    for _ in range(2):
        with pytest.raises(abut.Error) as failure:
            abut.compile(ADD_AND_JOIN)(X, X[:2])
        messages.append(str(failure.value))
    assert builds == ["build"] and messages[0] == messages[1] and "%sum = " in messages[0]


def test_a_cached_start_imports_no_compiler(model):
    script = """
import sys, abut, numpy
abut.compile(sys.argv[1])(numpy.ones((1, 64), "f4")), abut.Error
print(sorted({"xdsl", "torch_mlir", "onnx", "abut.passes"} & sys.modules.keys()))"""
    assert "xdsl" in run_python(script, model)
    assert run_python(script, model) == "[]\n"


def test_variants_are_cached_and_need_no_source(model, builds):
    programs = [abut.compile(model) for _ in range(2)]
    model.write_bytes(b"gone")
    for program in programs:
        assert_array_equal(program(X, out=np.empty((5, 80), "f4")[:, :64]), X @ WEIGHTS)
        assert any(program._variants.values())
    assert builds == ["build", "build_variant"]


def test_other_weights_miss(model):
    abut.compile(model)
    assert_array_equal(abut.compile(save_model(model, -WEIGHTS))(X), X @ -WEIGHTS)


def test_other_external_weights_miss(tmp_path, builds):
    path = save_model(tmp_path / "m.onnx", save_as_external_data=True, location="w.bin")
    abut.compile(path), abut.compile(path)
    before = (data := tmp_path / "w.bin").stat()
    data.write_bytes((-WEIGHTS).tobytes())
    os.utime(data, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_array_equal(abut.compile(path)(X), X @ -WEIGHTS)
    assert builds == ["build"] * 2


def test_external_weights_are_followed_by_name_through_links(tmp_path, builds):
    """A hub keeps files under their digests, and links them into a folder for each revision."""
    (blobs := tmp_path / "blobs").mkdir()
    save_model(blobs / "graph", save_as_external_data=True, location="w.bin")
    (blobs / "w.bin").rename(blobs / "1")
    (-WEIGHTS).tofile(blobs / "-1")
    (folder := tmp_path / "{revision}").mkdir()
    (folder / "model.onnx").symlink_to("../blobs/graph")
    for sign in (1, -1, 1, -1):
        (folder / "w.bin").unlink(missing_ok=True)
        (folder / "w.bin").symlink_to(f"../blobs/{sign}")
        time.sleep(0.02)
        assert_array_equal(abut.compile(str(folder / "model.onnx"))(X), X @ WEIGHTS * sign)
    assert builds == ["build"] * 2


def test_the_same_bytes_elsewhere_hit_and_go_by_their_own_name(tmp_path, builds):
    def all_that_names_it(program):
        for out in (None, np.empty((5, 200), "f4")[:, :128]):
            with pytest.raises(abut.Error) as failure:
                program(X, X, out=out), program(X, X[:2], out=out)
            yield str(failure.value)
        yield program.explain().json()
        yield repr(program._variants.popitem()[1].signature.failures)

    (first := tmp_path / "first.mlir").write_text(ADD_AND_JOIN)
    texts = list(all_that_names_it(abut.compile(first)))
    moved = abut.compile(shutil.copy(first, tmp_path / "moved.mlir"))
    assert all("first.mlir" in text for text in texts)
    assert list(all_that_names_it(moved)) == [t.replace("first.mlir", "moved.mlir") for t in texts]
    assert builds == ["build", "build_variant"]


def test_an_entry_serves_as_many_threads_as_it_has_tiles_for(model, builds, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 16)
    for threads, count in ((1, 1), (4, 1), (16, 2), (2, 2), (100, 2)):
        assert (abut.compile(model, threads=threads)._threads, len(builds)) == (threads, count)


def test_a_pickled_program_needs_no_source_but_the_same_abut_and_cpu(model, builds, monkeypatch):
    data = pickle.dumps(abut.compile(model))
    model.unlink()
    assert_array_equal(pickle.loads(data)(X), X @ WEIGHTS)
    assert builds == ["build"]
    assert_array_equal(pickle.loads(data)(X, out=np.empty((5, 80), "f4")[:, :64]), X @ WEIGHTS)
    older = replace(Target.host(), features=())
    monkeypatch.setattr(Target, "host", lambda: older)
    with pytest.raises(abut.Error, match="this CPU"):
        pickle.loads(data)
    monkeypatch.setattr(api, "compiler_digest", lambda: "another")
    with pytest.raises(abut.Error, match="another version"):
        pickle.loads(data)


def test_only_a_long_compile_shows_progress_on_a_terminal(monkeypatch):
    reader, writer = pty.openpty()
    with open(writer, "w") as terminal, open(reader, "rb", buffering=0) as screen:
        monkeypatch.setattr(sys, "stderr", terminal)
        for seconds in (1000, 0):
            print(seconds, end="", file=terminal, flush=True)
            monkeypatch.setattr(api, "_QUIET_SECONDS", seconds)
            abut.compile(ADD_AND_JOIN, cache=False)
        print(end="done", file=terminal, flush=True)
        shown = b""
        while not shown.endswith(b"done"):
            shown += screen.read(4096)
    assert shown.startswith(b"10000\r\x1b[Kcompiling: read") and shown.endswith(b"\r\x1b[Kdone")


@pytest.mark.parametrize("options", [{"dims": {"N": 5}}, {"backend": "reference"}])
def test_other_options_miss(model, builds, options):
    abut.compile(model), abut.compile(model, **options)
    assert builds == ["build"] * 2


def test_another_abut_or_cpu_misses(model, builds, monkeypatch):
    abut.compile(model)
    monkeypatch.setattr(entries, "compiler_digest", lambda: "another")
    abut.compile(model)
    older = replace(Target.host(), features=Target.host().features[:-1])
    monkeypatch.setattr(Target, "host", lambda: older)
    abut.compile(model)
    assert builds == ["build"] * 3


def test_a_model_that_changes_while_it_compiles_is_not_kept(model, monkeypatch):
    real = building.build

    def build(*arguments):
        save_model(model, -WEIGHTS)
        return real(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(building, "build", build)
        abut.compile(model)
    assert_array_equal(abut.compile(save_model(model))(X), X @ WEIGHTS)


def flip(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:10],
        lambda data: data[: len(data) // 2],
        lambda data: flip(data, 30),
        lambda data: flip(data, 8300),
        lambda data: flip(data, len(data) - 5000),
    ],
)
def test_a_damaged_entry_is_compiled_again(model, cache_folder, builds, damage):
    abut.compile(model)
    for path in cache_folder.iterdir():
        path.write_bytes(damage(path.read_bytes()))
    for _ in range(2):
        assert_array_equal(abut.compile(model)(X), X @ WEIGHTS)
    assert builds == ["build"] * 2


def test_an_entry_under_another_name_or_open_to_others_is_ignored(tmp_path):
    cache, keys = Cache(tmp_path / "new", 2**20), ["a" * 32, "b" * 32]
    cache.write(keys[0], [b"one", b""])
    assert list(map(bytes, cache.read(keys[0]))) == [b"one", b""]
    assert stat.S_IMODE(cache.folder.stat().st_mode) == 0o700
    (path,) = cache.folder.iterdir()
    os.link(path, path.with_stem(keys[1]))
    assert cache.read(keys[1]) is None
    path.chmod(0o666)
    assert cache.read(keys[0]) is None


def test_the_least_recently_used_entries_go_and_their_programs_live(tmp_path):
    cache, keys = Cache(tmp_path, 40000), [letter * 32 for letter in "abcde"]
    (tmp_path / "notes.txt").write_text("not the cache's")
    (abandoned := tmp_path / f"{keys[0]}.abut.x1").touch()
    os.utime(abandoned, (0, 0))
    for key in keys[:4]:
        cache.write(key, [key.encode()])
        time.sleep(0.02)
    kept = cache.read(keys[0]), cache.read(keys[1])
    cache.write(keys[4], [b"e"])
    assert [bool(cache.read(key)) for key in keys] == [True, True, False, True, True]
    cache.write("f" * 32, [bytes(30000)])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["f" * 32 + ".abut", "notes.txt"]
    assert bytes(kept[1][0]) == keys[1].encode()


def test_a_full_disk_leaves_nothing_behind(model, cache_folder):
    script = """
import resource, signal, sys, abut, numpy
from abut.compiler.cache import Cache
def write(*arguments, real=Cache.write):
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, -1))
    real(*arguments)
    resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
Cache.write = write
print(abut.compile(sys.argv[1])(numpy.ones((1, 64), "f4")).sum())"""
    assert float(run_python(script, model)) == WEIGHTS.sum()
    assert list(cache_folder.iterdir()) == []


def test_a_folder_that_cannot_be_made_is_no_error(model, monkeypatch):
    monkeypatch.setenv("ABUT_CACHE_DIR", str(model / "cache"))
    assert_array_equal(abut.compile(model)(X), X @ WEIGHTS)


def test_processes_share_it_and_one_may_be_killed_while_writing(model):
    script = """
import os, sys, abut, numpy
if sys.argv[2] == "die":
    os.replace = lambda *_: os._exit(9)
print(abut.compile(sys.argv[1])(numpy.ones((1, 64), "f4")).sum())"""
    commands = [[sys.executable, "-P", "-c", script, model, fate] for fate in ("die", "", "")]
    running = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
    assert [float(each.communicate()[0] or 0) for each in running][1:] == [WEIGHTS.sum()] * 2
    assert_array_equal(abut.compile(model)(X), X @ WEIGHTS)


def test_it_can_be_turned_off(model, cache_folder):
    assert_array_equal(abut.compile(ADD_AND_JOIN, cache=False)(X, X), add_and_join(X, X))
    assert abut_run.main([str(model), "--no-cache"]) == 0
    assert not cache_folder.exists()
