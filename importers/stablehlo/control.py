"""Loops, branches and custom calls."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from ...core.diagnostics import Error
from ...dialect.ops import CheckOp
from ..arrays.checks import require
from ..arrays.control import either, repeat_while
from ..arrays.lifting import as_condition
from ..arrays.scalars import Scalar
from ..arrays.tensors import Tensor, from_scalar, size_of
from .indexing import top_k_op
from .reductions import dynamic_reduce_window
from .table import Statement, rule


def _unwrapped(tensors: Sequence[Tensor]) -> list[Any]:
    """A tensor of rank 0, such as a loop's counter, is carried as a scalar."""
    return [each if each.rank else each.item() for each in tensors]


def _wrapped(items: Sequence[Any]) -> list[Tensor]:
    return [from_scalar(each) if isinstance(each, Scalar) else each for each in items]


@rule("while")
def _while(op: Statement, *starts: Tensor) -> list[Tensor]:
    test, body = op.op.regions
    # JAX also carries what a loop only reads, such as weights, which would then be copied.
    pairs = zip(body.block.args, body.block.ops.last.operands, strict=True)  # pyright: ignore
    changing = [i for i, (before, after) in enumerate(pairs) if before is not after]

    def completed(state: Sequence[Any]) -> list[Tensor]:
        changed = dict(zip(changing, _wrapped(state), strict=True))
        return [changed.get(i, start) for i, start in enumerate(starts)]

    def carried(values: Sequence[Tensor]) -> list[Any]:
        return _unwrapped([values[i] for i in changing])

    def step(*state: Any) -> list[Any]:
        following = op.run(body, completed(state))
        return [op.run(test, following)[0].item(), *carried(following)]

    return completed(repeat_while(op.run(test, starts)[0].item(), carried(starts), step))


@rule("case", "if")
def _case(op: Statement, choice: Tensor) -> list[Tensor]:
    """An index out of range takes the last branch."""
    regions, index = op.op.regions, choice.item()

    def from_branch(i: int) -> list[Any]:
        def taken() -> list[Any]:
            return _unwrapped(op.run(regions[i], []))

        if i == len(regions) - 1:
            return taken()
        is_taken = index if index.dtype.kind == "b" else index.eq(i)
        return either(as_condition(is_taken), taken, lambda: from_branch(i + 1))

    return _wrapped(from_branch(0))


@rule("optimization_barrier")
def _unchanged(op: Statement, *operands: Tensor) -> Sequence[Tensor]:
    return operands


def _shape_assertion(op: Statement, holds: Tensor, *values: Tensor) -> list[Tensor]:
    shown = []

    def show(placeholder: re.Match[str]) -> str:
        if len(shown) == CheckOp.MAX_VALUES:
            return "?"
        shown.append(size_of(values[int(placeholder[1])]))
        return "{}"

    message = op.attribute("error_message").value.partition(" Please see ")[0].replace("{}", "{ }")
    require(as_condition(holds.item()), "failed: " + re.sub(r"\{(\d+)\}", show, message), *shown)
    return []


_CUSTOM_CALLS = {
    "Sharding": _unchanged,
    "LayoutConstraint": _unchanged,
    "annotate_device_placement": _unchanged,
    "shape_assertion": _shape_assertion,
    "stablehlo.dynamic_reduce_window": dynamic_reduce_window,
    "stablehlo.dynamic_top_k": top_k_op,
}


@rule("custom_call")
def _custom_call(op: Statement, *operands: Tensor) -> Any:
    if (target := op.attribute("call_target_name").value) not in _CUSTOM_CALLS:
        raise Error(f"calls '{target}', which only its own runtime has")
    return _CUSTOM_CALLS[target](op, *operands)
