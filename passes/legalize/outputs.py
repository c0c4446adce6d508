"""Leaves a function only the results that `outputs=` names."""

from __future__ import annotations

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, FunctionType, StringAttr, UnitAttr
from xdsl.dialects.func import FuncOp

from ...core.diagnostics import Error
from ...core.indexing import Outputs
from ...core.pairing import PortNames
from ...dialect.analysis.values import erase_unused
from ...dialect.attribute_names import CUT, DECLARED_NAME, STATE, UNLISTED
from .state import attributes_of, names_of, only_exit, other_names_of


def select_outputs(function: FuncOp, outputs: Outputs) -> None:
    """Marks how each result is to be cut. The next value of a state stays, but is not returned."""
    end = only_exit(function, "outputs")
    results = attributes_of(function.res_attrs, len(end.operands))
    names = names_of(results, "out")
    ports = PortNames("outputs", names, "output", other_names_of(results))
    kept = []
    for key, index in outputs:
        if UNLISTED in results[j := ports.position(key)]:
            raise Error(f"outputs: there is no output {key!r}")
        marks = {name: value for name, value in results[j].items() if name != STATE}
        marks |= {DECLARED_NAME: StringAttr(names[j]), CUT: StringAttr(index)}
        kept.append((end.operands[j], marks))
    states = zip(end.operands, results, strict=True)
    kept += [(value, {**marks, UNLISTED: UnitAttr()}) for value, marks in states if STATE in marks]
    end.operands = [value for value, _ in kept]
    function.res_attrs = ArrayAttr(DictionaryAttr(marks) for _, marks in kept)
    function.function_type = FunctionType.from_lists(
        function.body.block.arg_types, end.operand_types
    )
    # What is dead now must not get run-time checks, which would keep it alive.
    erase_unused(function)
