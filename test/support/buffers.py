"""Runs the pipeline to buffers in this process, and looks at what it made."""

import math

from abut.bridge.mlir import ops_named
from abut.core.source import Source
from abut.passes.driver.compilation import Compilation
from abut.passes.driver.pipelines import to_level


def bufferized(text):
    unit = Compilation(Source.of(text))
    unit.run(to_level("buffers"))
    return unit


def copied_sizes(unit):
    """The bytes of each copy, which must be static."""
    with unit.active():
        copies = ops_named(unit.mlir(), "memref.copy", "linalg.copy")
        types = [op.operands[0].type for op in copies]
        return [math.prod(type.shape) * type.element_type.width // 8 for type in types]
