"""The programs of examples/ print what they should."""

import runpy

import abut
import numpy as np
import onnx
import pytest
from calling import COMMANDS, EXAMPLES, needs_cc, run

peers = pytest.mark.peers


@pytest.mark.filterwarnings("error:abut runs this graph eagerly")
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("demo", ["equal to numpy's", f"{2 * 2048 * 1024 * 4:,} bytes avoided, 0 left"]),
        ("kv_cache", ["the cache holds 256 steps"]),
        ("xdsl_pipeline", ["memref.subview", "memref.copy"]),
        ("custom_pass", ["[3. 4. 0. 1. 2.]"]),
        ("custom_op", ["memref.subview", "[ 1  3  6 10  1  4 10 20]"]),
        ("stage", ["memref.subview", "// error on line 14: "]),
        pytest.param(
            "interchange", ["[[0.5, -2.0, 1.0, 2.0], [6.0, 16.0, 3.0, 4.0]]"], marks=peers
        ),
        pytest.param("torch_compile", ["(2, 40, 14, 14) matches"], marks=peers),
    ],
)
def test_python(name, expected, capsys):
    runpy.run_path(str(EXAMPLES / f"{name}.py"))
    output = capsys.readouterr().out
    assert [each for each in expected if each not in output] == [], output


def test_speculative_decoding_matches_plain_decoding():
    """This model's next token is the sum of the last two and of a tenth of the position."""
    graph = """g (int64[1,s] input_ids, int64[1,t] attention_mask, int64[1,s] position_ids,
        int64[1,p] past) => (float[1,s,5] logits, int64[1,t] present)
        <int64 one = {1}, int64 five = {5}, int64 ten = {10}, float[2] levels = {0, 1}> {
      present = Concat<axis=1>(past, input_ids)
      before = Sub(position_ids, one)
      earlier = GatherElements<axis=1>(present, before)
      tens = Div(position_ids, ten)
      both = Add(input_ids, earlier)
      total = Add(both, tens)
      token = Mod(total, five)
      logits = OneHot(token, five, levels) }"""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 18]> {graph}')
    program = abut.compile(model, state={"past": "present"}, outputs={"logits": np.s_[:, -4:]})
    example, wanted = runpy.run_path(str(EXAMPLES / "speculate.py")), [1, 1]
    for position in range(1, 81):
        wanted.append((wanted[-1] + wanted[-2] + position // 10) % 5)
    tokens, steps = example["answer"](example["decode"](program.stream(), [1, 1]), 9, 80)
    assert tokens == wanted[2:] and 20 < steps < 80


@needs_cc
def test_c(tmp_path):
    run(COMMANDS / "abut-compile", EXAMPLES / "scale.mlir", "-o", "scale.o", cwd=tmp_path)
    run("cc", "-I.", EXAMPLES / "ahead_of_time.c", "scale.o", "-lm", "-lpthread", cwd=tmp_path)
    assert run(tmp_path / "a.out").stdout == "0.5 -2 1 2\n6 16 3 4\n"
