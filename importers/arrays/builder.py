"""Appends ops to nested blocks, and makes each pure op only once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

from xdsl.dialects import arith, func, math, scf, tensor
from xdsl.dialects.builtin import UNKNOWN_LOC, LocationAttr, UnregisteredOp
from xdsl.dialects.linalg import ops as linalg
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from ...bridge.mlir import ir
from ...bridge.unit import Unit
from ...core.polynomial import Poly
from ...dialect import Abut

T = TypeVar("T")

_KINDS: dict[str, type[Operation]] = {
    op.name: op
    for dialect in (Abut, arith.Arith, func.Func, math.Math, scf.Scf, tensor.Tensor)
    for op in dialect.operations
} | {op.name: op for op in (linalg.GenericOp, linalg.IndexOp, linalg.YieldOp)}
_unregistered = cache(UnregisteredOp.with_name)
_current: ContextVar[Builder] = ContextVar("builder")


def builder() -> Builder:
    return _current.get()


@dataclass(eq=False)
class BlockScope:
    """A block, and what is known in it and in the blocks that it holds."""

    block: Block
    depth: int
    merged: Mapping[str, Poly]
    """The symbols that a check has shown to equal something else."""
    path: tuple[Hashable, ...] = ()
    """Names the branches and loops around it, alike in each attempt at a function."""
    memo: dict[Hashable, Any] = field(default_factory=dict)
    take_operand: Callable[..., SSAValue | None] | None = None
    """Set in the body of a `linalg.generic`; see `nests.py`."""
    loads_at_once: bool = False
    """Set in loops that update a tensor, where a load that is put off would force a copy."""


class Builder:
    """Builds the body of one function. Within `active()`, all of this package builds there.

    It makes xDSL's objects directly, which takes a quarter of the time of parsing text upstream
    and crossing. Types and attributes are given as text, and each is parsed once.
    """

    def __init__(self, unit: Unit):
        self.unit = unit
        self.scopes = [BlockScope(Block(), 0, {})]
        self.location: LocationAttr = UNKNOWN_LOC
        self.subject = ""
        """What the messages of checks start with."""
        self.symbols: dict[str, Any] = {}
        self.followers: set[tuple[Hashable, Poly, frozenset[Poly]]] = set()
        """Where an input's extent decides no broadcast: the path, the extent, and those that do."""
        self._depths: dict[Block | None, int] = {self.scope.block: 0}
        self._attributes: dict[str, Attribute] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)
        for block, depth in self._depths.items():
            if block is not None and depth and block.parent is None:
                block.drop_all_references()  # An attempt that was given up still uses values.

    @property
    def scope(self) -> BlockScope:
        return self.scopes[-1]

    @property
    def tensor_scope(self) -> BlockScope:
        """The innermost one that is not the body of a `linalg.generic`."""
        return self.scopes[-2] if self.scope.take_operand else self.scope

    def new_scope(self, side: bool = True) -> BlockScope:
        path = (*self.scope.path, (self.location, side))
        scope = BlockScope(Block(), len(self.scopes), self.scope.merged, path)
        scope.loads_at_once = self.scope.loads_at_once
        self._depths[scope.block] = scope.depth
        return scope

    @contextmanager
    def inside(self, scope: BlockScope) -> Iterator[BlockScope]:
        """Goes into a new scope, or back out to one around this. The op of a new scope's block is
        appended after it is filled, so whatever is added further out meanwhile comes first.
        """
        saved, self.scopes = self.scopes, [*self.scopes[: scope.depth], scope]
        try:
            yield scope
        finally:
            self.scopes = saved

    def recall(self, key: Hashable) -> Any:
        for scope in reversed(self.scopes):
            if (found := scope.memo.get(key)) is not None:
                return found
        return None

    def remembered(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make()` gives, which is not called again in this scope."""
        if (known := self.recall(key)) is None:
            known = self.scope.memo[key] = make()
        return known

    def once(self, key: Hashable, emit: Callable[[], SSAValue]) -> SSAValue:
        """As `remembered`, for a value, which may be hoisted out of a `linalg.generic`."""
        if (value := self.recall(key)) is None:
            value = emit()
            # It may rely on what is known here, so it is not remembered further out.
            self.scopes[max(self.depth_of(value), self.tensor_scope.depth)].memo[key] = value
        return value

    def depth_of(self, value: SSAValue) -> int:
        owner = value.owner
        return self._depths[owner if isinstance(owner, Block) else owner.parent]

    def attribute(self, text: str) -> Attribute:
        if (known := self._attributes.get(text)) is None:
            known = self._attributes[text] = self.unit.converter.inward(ir.Attribute.parse(text))
        return known

    def argument(self, type: str, scope: BlockScope | None = None) -> SSAValue:
        block = (scope or self.scope).block
        return block.insert_arg(self.attribute(type), len(block.args), self.location)

    def op(
        self,
        name: str,
        operands: Sequence[SSAValue] = (),
        types: Sequence[str] = (),
        bodies: Sequence[BlockScope] = (),
        scope: BlockScope | None = None,
        **properties: str | Attribute,
    ) -> Operation:
        parsed = {k: self.attribute(v) if isinstance(v, str) else v for k, v in properties.items()}
        op = (_KINDS.get(name) or _unregistered(name)).create(
            operands=operands,
            result_types=[self.attribute(type) for type in types],
            properties=parsed,
            regions=[Region(body.block) for body in bodies],
            location=self.location,
        )
        (scope or self.scope).block.add_op(op)
        return op

    def value(
        self, name: str, operands: Sequence[SSAValue], type: str, **properties: Any
    ) -> SSAValue:
        return self.op(name, operands, [type], **properties).results[0]

    def pure(
        self,
        name: str,
        operands: Sequence[SSAValue],
        type: str,
        may_fail: bool = False,
        **properties: Any,
    ) -> SSAValue:
        """An op without effects, made once, in the outermost block that has its operands. One that
        may fail stays within its branch or loop.
        """
        depth = max(map(self.depth_of, operands), default=0)
        scope = self.scopes[max(depth, self.tensor_scope.depth) if may_fail else depth]
        key = (name, type, *operands, *properties.values())
        if (value := scope.memo.get(key)) is None:
            value = scope.memo[key] = self.value(name, operands, type, scope=scope, **properties)
        return value


def integer_list(values: Sequence[int], type: str = "i64") -> str:
    return f"array<{type}: {', '.join(map(str, values))}>" if values else f"array<{type}>"
