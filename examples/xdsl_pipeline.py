"""Runs abut's passes in a pipeline of xDSL's, as `xdsl-opt -p abut-raise,abut-bufferize` does."""

from pathlib import Path

import abut
from xdsl.context import Context
from xdsl.dialects import arith, builtin, func, linalg, tensor
from xdsl.parser import Parser
from xdsl.passes import PassPipeline
from xdsl.transforms.canonicalize import CanonicalizePass

context = Context()
for dialect in (builtin.Builtin, arith.Arith, func.Func, linalg.Linalg, tensor.Tensor, abut.Abut):
    context.load_dialect(dialect)

module = Parser(context, Path(__file__).with_name("scale.mlir").read_text()).parse_module()
PassPipeline((abut.RaisePass(), CanonicalizePass(), abut.BufferizePass())).apply(context, module)
print(module)
