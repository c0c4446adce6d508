from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from xdsl.context import Context
from xdsl.dialects.builtin import CallSiteLoc, ModuleOp
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...core.diagnostics import Error
from ...core.limits import MAX_INLINED_OPS
from ...dialect.analysis.functions import Symbols, calls_in, is_no_inline, is_private, modules
from ...dialect.analysis.values import tags_of, walk


@dataclass(frozen=True)
class InlinePass(ModulePass):
    """Inlines calls, since a call would copy a strided slot.

    It leaves those that are recursive or marked `no_inline`, and drops a private callee once
    nothing refers to it. With `tagged=false` it also leaves a call if that or its callee has a
    discardable attribute. Upstream's inliner refuses ops that are defined in Python.
    """

    name = "abut-inline"
    tagged: bool = True

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for module in modules(op):
            _inline_all(Symbols(module), is_no_inline if self.tagged else _is_marked)


def _is_marked(op: Operation) -> bool:
    # A C interface is a matter of the boundary, and says nothing about the calls in the module.
    return is_no_inline(op) or any(tag != "llvm.emit_c_interface" for tag in tags_of(op))


def _inline_all(symbols: Symbols, stays: Callable[[Operation], bool]) -> None:
    named = symbols.defined
    callers = [op for op in symbols.module.ops if not isinstance(op, ModuleOp)]
    calls = {op: [call for call in calls_in(op) if _callee(call) in named] for op in callers}
    if not any(calls.values()):
        return
    order, kept = _callees_first({name: set(map(_callee, calls[f])) for name, f in named.items()})
    kept |= {name for name, f in named.items() if len(f.body.blocks) > 1 or stays(f)}
    for caller, found in calls.items():
        calls[caller] = [call for call in found if _callee(call) not in kept and not stays(call)]
    sizes: dict[str, int] = {}
    for name in order:
        sizes[name] = len(walk(named[name])) + sum(sizes[_callee(c)] for c in calls[named[name]])
        if sizes[name] > MAX_INLINED_OPS:
            message = f"@{name} has more than {MAX_INLINED_OPS} ops once its calls are inlined"
            raise Error(message, named[name])
    inlined = set()
    for caller in dict.fromkeys([*(named[name] for name in order), *callers]):
        for call in calls[caller]:
            inlined.add(_callee(call))
            _inline(call, named[_callee(call)])
    left = Symbols(symbols.module)
    for name in inlined:
        if is_private(named[name]) and not left.calls_of(name) and name not in left.referenced:
            Rewriter.erase_op(named[name])


def _callee(call: CallOp) -> str:
    return call.callee.string_value()


def _callees_first(callees: dict[str, set[str]]) -> tuple[list[str], set[str]]:
    """An order of the functions, and those that are recursive."""
    recursive: set[str] = set()
    while True:
        graph = {name: called - recursive for name, called in callees.items()}
        try:
            return list(TopologicalSorter(graph).static_order()), recursive
        except CycleError as cycle:
            recursive.update(cycle.args[1])


def _inline(call: CallOp, callee: FuncOp) -> None:
    assert call.parent is not None
    *body, terminator = callee.body.block.ops
    values: dict[SSAValue, SSAValue] = dict(zip(callee.args, call.arguments, strict=True))
    for op in body:
        clone = op.clone(values)
        for inner in walk(clone):
            if not isinstance(inner.location, CallSiteLoc):
                inner.location = CallSiteLoc(inner.location, call.location)
        call.parent.insert_op_before(clone, call)
    Rewriter.replace_op(call, [], [values[operand] for operand in terminator.operands])
