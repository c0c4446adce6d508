"""Lowers small programs as another compiler would."""

import re

import abut
from abut.core.source import Source
from abut.passes.driver.compilation import Compilation
from abut.passes.driver.explanation import explain
from abut.passes.driver.pipelines import for_stage

TYPES = "!t = tensor<8xf32>\n!w = tensor<16xf32>\n"
TWO_PARTS = """%a = arith.negf %x : !t
  %b = arith.mulf %x, %x : !t
  %c = abut.concat %a, %b : (!t, !t) -> !w
"""


def lowered(text, level="buffers", **options):
    result = abut.lower(TYPES + text, level, **options)
    assert result.ok, result.diagnostics[0]
    assert not re.search(r"abut(_\w+)?\.(?!dtype|arena|contiguous)", result.text), result.text
    return result.text


def proved(text, **options):
    """The buffers of a program. It fails if the checker gives up on any function."""
    result = abut.lower(text, **options)
    assert result.ok, result.diagnostics[0]
    proofs = [each.message for each in result.diagnostics if each.message.startswith("@")]
    assert proofs and all("proved right" in each for each in proofs), proofs
    assert "tensor<" not in result.text
    return result.text


def refusal(text, **options):
    result = abut.lower(TYPES + text, **options)
    assert not result.ok, result.text
    return str(result.diagnostics[0])


def assert_is_placed(text, subviews=2):
    assert (text.count("memref.subview"), text.count("memref.copy")) == (subviews, 0), text


def explained(text, **options):
    unit = Compilation(Source.of(text), allow_unregistered=True)
    unit.run(for_stage(**options))
    return abut.Explanation(*explain(unit))
