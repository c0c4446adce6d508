import io
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from abut.tools import opt

GOOD = """func.func @f(%a: tensor<2xf32>) -> tensor<4xf32> {
  %dead = abut.zeros_like %a : (tensor<2xf32>) -> tensor<2xf32>
  %r = tensor.concat dim(0) %a, %a : (tensor<2xf32>, tensor<2xf32>) -> tensor<4xf32>
  return %r : tensor<4xf32>
}
"""
BAD = """func.func @f(%a: tensor<2xf32>) {
  ABOVE
  %r = abut.concat %a axis = 3 : (tensor<2xf32>) -> tensor<2xf32> BESIDE
  return
}
"""


def bad(above="", beside=""):
    return BAD.replace("ABOVE", above).replace(" BESIDE", beside)


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """Gives the exit status, standard output and standard error for a text on standard input."""
    monkeypatch.chdir(tmp_path)

    def call(text, *arguments):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        try:
            status = opt.main(arguments)
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    return call


def test_the_installed_command_reports_an_error():
    command = Path(sys.executable).with_name("abut-opt")
    done = subprocess.run([command], input=bad(), capture_output=True, text=True, check=False)
    message, line, caret = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (1, "")
    assert message.startswith("<stdin>:3:8: error: abut.concat") and "3" in message
    assert (line, caret) == (bad().splitlines()[2], " " * 7 + "^")


@pytest.mark.parametrize(
    "arguments",
    [
        ["--abut-raise", "--cse", "--canonicalize"],
        ["-abut-raise", "-cse", "-canonicalize", "-"],
        ["-p", "abut-raise,cse,canonicalize"],
        ["-p", "abut-raise", "--pass-pipeline=builtin.module(func.func(cse))", "--canonicalize"],
    ],
)
def test_passes_run_in_order(run, arguments):
    status, out, err = run(GOOD, *arguments, "--mlir-print-ir-after-all")
    _, raised, cleaned, last = err.split("// -----// IR Dump After ")
    assert status == 0 and "abut.concat" in out and out in last
    assert raised.startswith("abut-raise") and "abut.concat" in raised
    assert cleaned.startswith("upstream") and last.startswith("canonicalize")


def test_upstream_knows_that_abut_ops_are_pure(run):
    assert "abut.zeros_like" in run(GOOD)[1]
    assert "abut.zeros_like" not in run(GOOD, "--cse")[1]


def test_pass_options(run):
    text = "func.func @f(%a: tensor<?xf32>) { return }"
    for arguments in (["--abut-refine-shapes=shapes=5"], ["-p", "abut-refine-shapes{shapes=5}"]):
        assert "tensor<5xf32>" in run(text, *arguments)[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--no-such-thing"], "abut-opt: error: unknown flag --no-such-thing; see --help"),
        (["--emit-bytcode"], "unknown flag --emit-bytcode; did you mean --emit-bytecode?"),
        (["-p", "no-such-pass"], "'no-such-pass' does not refer to a registered pass"),
        (["--mlir-print-nothing"], "Unknown command line argument '--mlir-print-nothing'"),
        (["-p", "a{"], "invalid pass pipeline"),
        (["--pass-pipeline=builtin.module("], "invalid pass pipeline"),
        (["--abut-bufferize=colour=red"], "colour"),
        (["--abut-bufferize=place=perhaps"], "abut-bufferize"),
        (["missing.mlir"], "missing.mlir: error: cannot read"),
        (["."], "error: cannot read"),
        (["a.mlir", "b.mlir"], "b.mlir"),
        (["-o", "no/folder.mlir"], "no/folder.mlir: error"),
        (["--abut-codegen"], "error"),
    ],
)
def test_wrong_arguments(run, arguments, message):
    status, out, err = run(GOOD, *arguments)
    assert (status, out) == (1, "") and message in err


def test_generic_form_reads_back(run):
    generic = run(GOOD, "--mlir-print-op-generic")[1]
    assert '"abut.zeros_like"(' in generic and '"func.return"(' in generic
    assert run(generic) == run(GOOD)


def test_unknown_ops_need_a_flag(run):
    text = '"my.op"() : () -> ()'
    assert run(text)[0] == 1
    assert text in run(text, "--allow-unregistered-dialect")[1]


def test_split_input_file_goes_on_and_keeps_line_numbers(run):
    status, out, err = run("// -----\n".join([GOOD, bad(), GOOD]), "--split-input-file")
    assert (status, out.count("func.func @f"), out.count("// -----")) == (1, 2, 2)
    assert err.startswith("<stdin>:9:8: error:")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (bad("// expected-error @+1 {{concat C4}}"), ""),
        (bad("// expected-error@below {{concat C4}}").replace("\n", "\r\n"), ""),
        (bad(beside=" // expected-error-re {{axis {{[0-9]}}}}"), ""),
        (GOOD, ""),
        (bad(), "unexpected error"),
        (bad("// expected-error @+1 {{concat C5}}"), "was not produced"),
        (bad("// expected-error @+2 {{concat C4}}"), "was not produced"),
        (bad("// expected-warning @+1 {{concat C4}}"), "was not produced"),
        (bad("// expected-error @+1 {{C4}}", " // expected-note {{here}}"), "was not produced"),
        (bad("// expected-error @+1 {{C4}}", " // expected-error {{C4}}"), "was not produced"),
        (GOOD + "// expected-error {{anything}}", "was not produced"),
        (GOOD + "// expected-error-re {{{{(}}}}", "invalid regular expression"),
    ],
)
def test_verify_diagnostics(run, text, complaint):
    status, _, err = run(text, "--verify-diagnostics")
    assert status == bool(complaint)
    assert complaint in err if complaint else not err


def test_output_may_name_the_input(run):
    (path := Path("a.mlir")).write_text(GOOD)
    assert run("", "a.mlir", "--abut-raise", "-o", "a.mlir") == (0, "", "")
    assert "abut.concat" in path.read_text()


def test_output_is_untouched_on_error(run):
    (path := Path("a.mlir")).write_text(text := f"{GOOD}// -----\n{bad()}")
    assert run("", "a.mlir", "--split-input-file", "-o", "a.mlir")[0] == 1
    assert run("", "a.mlir", "-o", "new.mlir")[0] == 1
    assert path.read_text() == text and not Path("new.mlir").exists()


def test_timing(run):
    err = run(GOOD, "--abut-raise", "--mlir-timing")[2]
    stages = [line.split()[-1] for line in err.splitlines()[1:]]
    assert stages == ["read", "abut-raise", "write", "Total"]


def test_version(run):
    status, out, _ = run("", "--version")
    assert status == 0 and out.startswith(f"abut-opt {version('abut')} ")


@pytest.mark.parametrize("passes", [[], ["--abut-raise"], ["--abut-to-buffers"]])
def test_bytecode_reads_back(run, passes):
    assert run(GOOD, *passes, "--emit-bytecode", "--mlir-disable-threading", "-o", "a.bc")[0] == 0
    assert Path("a.bc").read_bytes().startswith(b"ML\xefR")
    assert run("", "a.bc") == run(GOOD, *passes)


@pytest.mark.parametrize(
    ("flag", "shown"),
    [
        ("--mlir-elide-elementsattrs-if-larger=1", "dense_resource<__elided__>"),
        ("--mlir-print-elementsattrs-with-hex-if-larger=1", 'dense<"0x0000803F00000040">'),
        ("--mlir-print-value-users", "// unused"),
        ("-mlir-print-local-scope", "dense<[1.0"),
    ],
)
def test_the_flags_of_upstreams_printer(run, flag, shown):
    text = GOOD.replace("{\n", "{\n%k = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>\n")
    status, out, _ = run(text, flag)
    assert status == 0 and shown in out and "= abut.zeros_like %arg0 :" in out


@pytest.mark.parametrize(
    ("flags", "dumps"),
    [
        ("before-all", ["Before abut-raise", "Before upstream", "Before abut-raise"]),
        ("after=cse module-scope", ["After upstream"]),
        ("after-all after-change", ["After abut-raise"]),
        ("after-failure", []),
    ],
)
def test_dumps(run, flags, dumps):
    flags = [f"--mlir-print-ir-{flag}" for flag in flags.split()]
    assert (
        re.findall("Dump (.*) //-", run(GOOD, "-p", "abut-raise,cse,abut-raise", *flags)[2])
        == dumps
    )


def test_a_dump_of_a_failure_goes_to_a_folder(run):
    flags = "--mlir-print-ir-after-failure", "--mlir-print-ir-tree-dir=dumps"
    assert run(GOOD, "--cse", "--abut-codegen", *flags)[0] == 1
    assert "tensor.concat" in Path("dumps/0_abut-codegen.mlir").read_text()
