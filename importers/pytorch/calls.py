"""What a rule is told about an op that PyTorch has traced on fake tensors."""

# pyright: reportMissingImports=false
from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from ..arrays.dtypes import DType
from ..arrays.sizes import Extent
from .dtypes import dtype_of, numpy_dtype
from .rules.table import Call
from .symbols import TorchSymbols

_EXAMPLES = {torch.SymBool: False, torch.SymInt: 0, torch.SymFloat: 0.0}


@dataclass(frozen=True)
class TracedCall(Call):
    args: list[Any]
    result: Any
    symbols: TorchSymbols

    @property
    def dtypes(self) -> list[DType]:
        return [dtype_of(each) for each in tree_leaves(self.result) if torch.is_tensor(each)]

    @property
    def shape(self) -> list[Extent]:
        return self.sizes(tree_leaves(self.result)[0].shape)

    @property
    def common_type(self) -> DType:
        return numpy_dtype(torch.result_type(*(_EXAMPLES.get(type(x), x) for x in self.args[:2])))

    def sizes(self, traced: Any) -> list[Extent]:
        return [self.symbols.value_of(size) for size in traced]
