"""Builds, transforms and runs small programs, for the tests of the dialect and its passes."""

import re

import abut
import numpy as np
from abut.core.source import Source
from abut.passes.driver.compilation import Compilation
from abut.passes.driver.parsing import parse_pipelines

BACKENDS = ("native", "reference")


def function(arguments, body, results):
    """The text of `@main`. In it, `<2x?>` stands for `tensor<2x?xf32>`; line 2 starts the body."""
    names, types = zip(*(each.split(": ") for each in results.split(", ")), strict=True)
    text = f"""func.func @main({arguments}) -> ({", ".join(types)}) {{
      {body.strip()}
      return {", ".join(names)} : {", ".join(types)}
    }}"""
    return re.sub(r"(?<!\w)<([\d?x]+)>", r"tensor<\1xf32>", text)


def built(body, *arguments):
    """The module in which `body` is applied to arguments, each given as (shape, dtype)."""
    with abut.Function() as f:
        results = body(*(f.argument(shape, dtype) for shape, dtype in arguments))
        f.returns(*(results if isinstance(results, list | tuple) else [results]))
    return f.module


def transformed(source, passes):
    unit = Compilation(Source.of(source))
    unit.run(parse_pipelines([passes]))
    with unit.active():
        return unit.text()


def counting(*shape, start=1, dtype=np.float32):
    return (start + np.arange(np.prod(shape, dtype=int))).astype(dtype).reshape(shape)


def assert_same_bits(got, want):
    got, want = (list(x) if isinstance(x, list | tuple) else [x] for x in (got, want))
    assert [(x.shape, x.dtype) for x in got] == [(x.shape, x.dtype) for x in want]
    for i, (a, b) in enumerate(zip(got, want, strict=True)):
        assert a.tobytes() == b.tobytes(), f"result {i} is\n{a}\nbut should be\n{b}"


def assert_computes(source, arguments, want):
    for backend in BACKENDS:
        assert_same_bits(abut.compile(source, backend=backend)(*arguments), want)
