"""The table of rules, and what a rule may ask about its node.

A rule takes the node's inputs in order, with None for one that is left out, and its attributes by
name, with the defaults of the model's opset. So one parameter serves for an attribute that later
became an input. An attribute for which a rule has no parameter is an error. A rule that needs more
takes the keyword `node`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, TypeVar

from xdsl.ir import SSAValue

from ...core.diagnostics import Error

MICROSOFT = "com.microsoft"

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])


class Node(Protocol):
    op_type: str
    opset: int
    outputs: Sequence[str]
    """The names of the outputs. One that is left out has an empty name."""

    def wants(self, output: int) -> bool: ...

    def declared_rank(self, output: int) -> int | None: ...

    def extents_to_drop(self, most: int) -> int:
        """How many of its dynamic extents a Squeeze without axes drops, to suit later nodes."""
        ...

    def run(self, graph: Any, inputs: Sequence[Any], trip: Any = None) -> list[Any]:
        """The outputs of a subgraph. `trip` numbers the runs of a loop's body."""
        ...

    def expand(self, inputs: Sequence[Any]) -> list[Any]:
        """The outputs of the function body that ONNX gives for the op."""
        ...

    def random_key(self, seed: float | None) -> SSAValue: ...


@dataclass
class Rule:
    function: Callable[..., Any]
    takes_sequences: bool
    fixed: Mapping[str, Any]
    """The attributes that it supports only at their defaults, and does not take."""

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters


RULES: dict[tuple[str, str], Rule] = {}
"""The rules, by domain and op."""


def rule(
    *ops: str, domain: str = "", sequences: bool = False, fixed: Mapping[str, Any] | None = None
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        RULES.update({(domain, op): Rule(function, sequences, fixed or {}) for op in ops})
        return function

    return register


def option(name: str, value: Any, choices: Mapping[Any, T]) -> T:
    if value not in choices:
        raise Error(f"has {name} = {value!r}, but supports {', '.join(map(repr, choices))}")
    return choices[value]


def one_of(name: str, value: Any, *choices: Any) -> None:
    option(name, value, dict.fromkeys(choices))


def refuse(**inputs: Any) -> None:
    """Raises an error if one of these optional inputs is given."""
    for name, given in inputs.items():
        if given is not None:
            raise Error(f"has the input {name}, which is not supported")
