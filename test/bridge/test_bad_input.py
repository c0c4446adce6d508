"""Text that could take the process down is refused, and text just within the limits works."""

import subprocess
import sys

import abut
import numpy as np
import onnx
import pytest
import reader_fuzz
from abut.core import limits
from abut.tools import opt, run
from numpy.testing import assert_array_equal
from xdsl.context import Context
from xdsl.dialects import func
from xdsl.parser import Parser

T = "tensor<2xf32>"


def function(body, type=T):
    return f"func.func @main(%x: {type}, %c: i1) -> {type} {{\n{body}\nreturn %r : {type}\n}}"


def concat(head):
    return function(f"%r = {head} : ({T}) -> {T}")


def identity(type):
    return function(f"%r = tensor.cast %x : {type} to {type}", type)


def concat_of(count):
    operands, types = ", ".join(["%x"] * count), ", ".join([T] * count)
    return function(f"%r = tensor.concat dim(0) {operands} : ({types}) -> {T}").replace("2x", "0x")


def nested_ifs(depth):
    body = f"%r = arith.negf %x : {T}"
    for _ in range(depth):
        body = f"""%r = scf.if %c -> {T} {{ {body}
            scf.yield %r : {T} }} else {{ scf.yield %x : {T} }}"""
    return function(body)


def alias_chain(first, link, use):
    links = [link.format(this=i + 1, last=i) for i in range(20_000)]
    return "\n".join([first, *links, use.format(last=len(links))])


REFUSED = {
    "negative_dim": (concat("tensor.concat dim(-1) %x"), "dim -1"),
    "negative_dim_after_comment": (concat("tensor.concat dim( // 0\n - 1) %x"), "dim -"),
    "wrapping_dim": (concat("tensor.concat dim(0xFFFFFFFFFFFFFFFF) %x"), "dim 0xF"),
    "generic_dim": (concat('"tensor.concat"(%x) <{dim = -1 : i64}>'), "dim -1"),
    "dim_after_attribute": (concat('"tensor.concat"(%x) {a = 1 : i8, dim = -1 : i64}'), "dim -1"),
    "dim_given_twice": (concat("tensor.concat dim(0) %x {dim = -1 : i64}"), "dim"),
    "dim_by_alias": ("#d = -1\n" + concat('"tensor.concat"(%x) <{dim = #d}>'), "dim #d"),
    "comment_after_name": (concat('"tensor.concat" // c\n (%x) <{dim = -1}>'), "dim -1"),
    "overflow": (identity(f"tensor<{2**32}x{2**32}xf32>"), "limit"),
    "rank": (identity(f"tensor<{'1x' * (limits.MAX_RANK + 1)}f32>"), "rank"),
    "operands": (concat_of(limits.MAX_OPERANDS + 1), "operands"),
    "regions": (nested_ifs(limits.MAX_NESTING + 1), "nest"),
    "brackets": ("#a = " + "[" * 10**6, "nest"),
    "brackets_in_a_head": (concat("abut.zeros_like %x dtype = " + "tuple<" * 5000), "nest"),
    "open_string": (concat('abut.concat %x "' + "a" * 100), "string does not end"),
    "permutation": (
        function(f"%r = linalg.transpose ins(%x : {T}) outs(%x : {T}) permutation = [x]"),
        "list of integers",
    ),
    "affine": ("#a = affine_map<(i) -> (" + "-" * 10**6 + "i)>", "affine"),
    "attribute_aliases": (
        alias_chain(
            "#a0 = 1", "#a{this} = [#a{last}]", "module attributes {{a.a = #a{last}}} {{}}"
        ),
        "nest",
    ),
    "location_aliases": (
        alias_chain('#a0 = loc("")', '#a{this} = loc("n"(#a{last}))', "module {{}} loc(#a{last})"),
        "nest",
    ),
}
UNDER_A_CAP = """
import resource, sys
from abut.tools import run
resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for path in sys.argv[1:]:
    assert run.main([path]) == 1, path
"""


def test_refusals_under_a_cap_on_memory_and_time(tmp_path):
    for name, (text, _) in REFUSED.items():
        (tmp_path / name).write_text(text)
    with (tmp_path / "huge").open("wb") as sparse:
        sparse.truncate(limits.MAX_FILE_BYTES + 1)
    command = [sys.executable, "-c", UNDER_A_CAP, *REFUSED, "huge"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-2000:]
    errors = {line.split(":")[0]: line for line in done.stderr.splitlines() if ": error: " in line}
    for name, (_, message) in REFUSED.items():
        assert message in errors[name].partition("error: ")[2]
    assert f"the limit is {limits.MAX_FILE_BYTES}" in errors["huge"]


def test_negative_dim_in_an_xdsl_module():
    context = Context(allow_unregistered=True)
    context.load_dialect(func.Func)
    text = concat('"tensor.concat"(%x) <{dim = -1 : i64}>').replace("return", "func.return")
    with pytest.raises(abut.Error, match="dim -1"):
        abut.compile(Parser(context, text).parse_module())


def test_nesting_just_under_the_limit():
    program = abut.compile(nested_ifs(limits.MAX_NESTING - 2))
    x = np.float32([1, 2])
    assert_array_equal([program(x, True), program(x, False)], [-x, x])


def test_one_value_returned_twice():
    text = f"""func.func @main(%x: {T}) -> ({T}, {T}) {{
      %r = arith.negf %x : {T}
      return %r, %r : {T}, {T}
    }}"""
    first, second = abut.compile(text)(np.float32([1, 2]))
    assert_array_equal([first, second], [[-1, -2]] * 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "no function"),
        ("func.func private @main()\n", "no function"),
        (function(f"%r = func.call @main(%x, %c) : ({T}, i1) -> {T}"), "recursive"),
        (function(f'%r = "my.op"(%x) : ({T}) -> {T}'), "unknown op 'my.op'"),
        (function("%r = arith.addi %x, %x : i7", "i7"), "i7"),
        (function("%r = arith.negf %x : tensor<*xf32>", "tensor<*xf32>"), "arith.negf"),
        (function("%r = arith.divsi %x, %x : vector<2xi8>", "vector<2xi8>"), "vector<2xi8>"),
    ],
)
def test_programs_that_cannot_be_compiled(text, message):
    with pytest.raises(abut.Error, match=f"error: .*{message}"):
        abut.compile(text)


def test_mutated_files():
    command = [sys.executable, reader_fuzz.__file__, "0", "100"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"seed {done.stdout.split()[-1:]}: {done.stderr[-2000:]}"


def test_corrupt_bytecode(tmp_path):
    (path := tmp_path / "a.mlir").write_text(nested_ifs(1))
    assert opt.main([str(path), "--emit-bytecode", "-o", str(tmp_path / "a.bc")]) == 0
    data = (tmp_path / "a.bc").read_bytes()
    damaged = (data[:i] + bytes([data[i] ^ 0xFE]) + data[i + 1 :] for i in range(24, len(data), 5))
    found = (each.message for data in damaged for each in abut.lower(data, "linalg").diagnostics)
    assert "the bytecode is corrupt" in found


POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 123456\n"


@pytest.mark.parametrize("name", ["a.mlir", "a.mlirbc", "a.onnx", "a.pt2", "x.npy"])
def test_a_git_lfs_pointer_is_named(name, tmp_path, capsys):
    (path := tmp_path / name).write_text(POINTER)
    (program := tmp_path / "good.mlir").write_text(nested_ifs(0))
    assert run.main([str(program), "--inputs"] * name.endswith("npy") + [str(path)]) == 1
    assert f"{name}: error: the file is a Git LFS pointer" in capsys.readouterr().err


def test_a_git_lfs_pointer_in_place_of_weights_is_named(tmp_path):
    """The pointer has more bytes than the weights need."""
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 18]> g (float[2] x) => (float[2] y) {y = Add(x, w)}'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(2, "f4"), "w"))
    path = tmp_path / "a.onnx"
    onnx.save(model, path, save_as_external_data=True, location="w.bin", size_threshold=0)
    (tmp_path / "w.bin").write_text(POINTER)
    with pytest.raises(abut.Error, match=r"'w\.bin' is a Git LFS pointer"):
        abut.compile(path)
