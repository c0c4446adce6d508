"""A `torch.export.ExportedProgram`, or its `.pt2` file."""

# pyright: reportMissingImports=false
from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import sympy
import torch
from torch._guards import detect_fake_mode
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node
from xdsl.dialects.builtin import ModuleOp, StringAttr, i8
from xdsl.ir import Attribute

from ...bridge.unit import Unit
from ...core.diagnostics import Error
from ...dialect.attribute_names import INITIAL, OTHER_NAME
from ...dialect.constants import tensor_constant
from ..arrays.builder import Builder, builder
from ..arrays.checks import require
from ..arrays.dtypes import BOOL, FLOAT64, INT64
from ..arrays.functions import check_dims, describe, finish_function, new_argument
from ..arrays.lifting import as_size
from ..arrays.scalars import Scalar
from ..arrays.tensors import Tensor, constant, from_scalar
from .containers import paths_of_outputs, with_plain_containers
from .dtypes import as_numpy, dtype_of
from .lowering import Lowering, location_of, reason_of
from .nodes import expression, name_of, traced
from .rules.table import scalar
from .symbols import TorchSymbols

_HELD = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
_MAX_REASON = 300


def import_exported(source: Any, dims: Mapping[str, int], unit: Unit) -> ModuleOp:
    if isinstance(source, Path):
        source = _load(source)
    with _failing_as("cannot trace the exported program"):
        # With no table, it only makes the graph pure.
        program = with_plain_containers(source).run_decompositions({})
    with Builder(unit).active():
        importer = _Importer(program, _names_of_symbols(source), dims)
        return ModuleOp([importer.function(paths_of_outputs(source))])


def _load(path: Path) -> Any:
    with _failing_as("cannot read the exported program"), path.open("rb") as stream:
        return torch.export.load(stream)


@contextmanager
def _failing_as(failure: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # PyTorch warns of its own internals.
            yield
    except Exception as error:
        raise Error(f"{failure}: {' '.join(str(error).split())[:_MAX_REASON]}") from None


def _shape_env(program: ExportedProgram) -> Any:
    mode = detect_fake_mode([traced(node) for node in program.graph.nodes])
    return mode and mode.shape_env


def _names_of_symbols(program: ExportedProgram) -> dict[str, str]:
    """The names of the user's `Dim` objects. A file keeps only PyTorch's own, such as s77."""
    names, env = {}, _shape_env(program)
    for symbol, sources in env.var_to_sources.items() if env else ():
        for source in sources:
            if (name := env.source_name_to_debug_name.get(source.name, "")).isidentifier():
                names[str(symbol)] = name
    return names


class _Importer:
    def __init__(self, program: ExportedProgram, names: dict[str, str], dims: Mapping[str, int]):
        self.program, self.names, self.dims = program, names, dims
        self.symbols = TorchSymbols(self.unknown)
        self.lowering = Lowering(self.symbols, self.unknown)
        self.env, self.checked_guards = _shape_env(program), 0
        self.described: list[dict[str, Attribute]] = []

    def unknown(self, what: object) -> Any:
        raise Error(f"depends on {what}, which the arguments do not show")

    def name(self, size: Any) -> str:
        symbol = expression(size)
        return self.names.get(str(symbol), str(symbol)) if isinstance(symbol, sympy.Symbol) else ""

    def function(self, paths: list[str]) -> Any:
        self.add_arguments()
        self.check_ranges()
        self.check_guards()
        for node in self.program.graph.nodes:
            if node.op in ("call_function", "get_attr"):
                with self.blaming(node):
                    self.lowering.values[node] = self.lowering.lower(node)
                    self.check_guards()
        results, described = self.results(paths)
        return finish_function("main", results, self.described, described)

    def check_guards(self) -> None:
        """The model, or a decomposition, may have taken a path that suits only some extents."""
        guards = self.env.guards[self.checked_guards :] if self.env else []
        self.checked_guards += len(guards)
        builder().subject = "the program"
        for condition in (guard.expr for guard in guards):
            # The others are about strides, which are abut's own affair.
            if self.env.replace(condition).free_symbols <= self.symbols.values.keys():
                holds = self.symbols.evaluate(self.env.replace(condition))
                named = {s: sympy.Symbol(self.name(s)) for s in condition.free_symbols}
                require(holds, f"was exported only for extents where {condition.xreplace(named)}")

    @contextmanager
    def blaming(self, node: Node) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # A decomposition may raise any kind.
            message = f"cannot compile {name_of(node.target)}: it {reason_of(error)}"
            raise Error(message, location_of(node)) from None

    def add_arguments(self) -> None:
        """The user's come first, and then the buffers that the program writes."""
        signature = self.program.graph_signature
        held: dict[Any, Any] = self.program.state_dict | self.program.constants
        nodes = self.program.graph.find_nodes(op="placeholder")
        written = {*signature.buffers_to_mutate.values(), *signature.parameters_to_mutate.values()}
        arguments, states = {}, {}
        for node, spec in zip(nodes, signature.input_specs, strict=True):
            if spec.kind in _HELD and spec.target in written:
                states[spec.target] = node
            elif spec.kind in _HELD:
                with self.blaming(node):
                    dtype_of(held[spec.target])
                    self.lowering.values[node] = constant(as_numpy(held[spec.target]))
            elif spec.kind != InputKind.USER_INPUT:
                raise Error(f"cannot compile a program that takes a {spec.kind.name.lower()}")
            elif isinstance(traced(node), torch.Tensor | torch.SymInt):
                arguments[node.name] = node
            else:
                self.lowering.values[node] = traced(node)  # The export has fixed it.
        self.fix_dims()
        for name, node in (*arguments.items(), *states.items()):
            builder().subject = f"argument '{name}'"
            with self.blaming(node):
                self.add_argument(name, node)
                if name in states and node is states[name]:
                    self.described[-1] |= _initial(held[name])

    def fix_dims(self) -> None:
        symbols = (each for size in self.program.range_constraints for each in size.free_symbols)
        named = {self.name(symbol): symbol for symbol in symbols}
        check_dims(self.dims, named)
        self.symbols.values |= {named[name]: int(extent) for name, extent in self.dims.items()}

    def add_argument(self, name: str, node: Node) -> None:
        fake, message = traced(node), "has size {} where the other extents imply {}"
        if not torch.is_tensor(fake):
            self.described.append(describe(INT64, name))
            self.symbols.match(fake, as_size(new_argument(INT64, []).item()), message)
            return
        outline = [self.static(size) for size in fake.shape]
        tensor = self.lowering.values[node] = new_argument(dtype_of(fake), outline)
        self.described.append(describe(tensor.dtype, name, self.dims_of(fake)))
        for size, extent in zip(fake.shape, tensor.shape, strict=True):
            self.symbols.match(size, extent, message)

    def static(self, size: Any) -> int | None:
        if getattr(expression(size), "free_symbols", set()) - self.symbols.values.keys():
            return None
        extent = self.symbols.value_of(size)
        return extent if isinstance(extent, int) else None

    def dims_of(self, fake: Any) -> list[str]:
        sizes = fake.shape if torch.is_tensor(fake) else ()
        return [self.name(size) if self.static(size) is None else "" for size in sizes]

    def check_ranges(self) -> None:
        """As in PyTorch, an extent may be 0 or 1 although the export took it to be at least 2."""
        for size, bounds in self.program.range_constraints.items():
            if size.free_symbols <= self.symbols.values.keys():
                extent = self.symbols.evaluate(size)
                builder().subject = f"extent {self.name(size) or size}"
                if bounds.lower > 2 and not self.follows_from_others(size, bounds.lower):
                    message = f"is {{}}, but was exported for at least {bounds.lower}"
                    require(extent >= int(bounds.lower), message, extent)
                if bounds.upper < 2**62:
                    message = f"is {{}}, but was exported for at most {bounds.upper}"
                    require(extent <= int(bounds.upper), message, extent)

    def follows_from_others(self, size: Any, least: int) -> bool:
        """Whether a guard derives this lower bound from other extents being at least 2.

        The length of a mask is at least 4 only because it is the sum of two such extents.
        """
        for guard in self.env.guards if self.env else ():
            others = dict.fromkeys(guard.expr.free_symbols - {size}, 2)
            if others and size in guard.expr.free_symbols:
                below, at = (guard.expr.subs(others | {size: n}) for n in (least - 1, least))
                if below == sympy.false and at == sympy.true:
                    return True
        return False

    def results(self, paths: list[str]) -> tuple[list[Tensor], list[dict[str, Attribute]]]:
        """The user's come first, and then the new values of what the program writes."""
        outputs: Any = self.program.graph.output_node().args[0]
        pairs = zip(outputs, self.program.graph_signature.output_specs, strict=True)
        results, described = [], []
        ordered = sorted(pairs, key=lambda pair: pair[1].kind != OutputKind.USER_OUTPUT)
        for (output, spec), path in zip_longest(ordered, paths):
            if output is None:
                continue
            is_node = isinstance(output, Node)
            results.append(_as_tensor(self.lowering.value_of(output) if is_node else output))
            dims = self.dims_of(traced(output)) if is_node else ()
            described.append(describe(results[-1].dtype, spec.target or spec.arg.name, dims))
            if path and not path[0].isdigit():
                described[-1][OTHER_NAME] = StringAttr(path)
        return results, described


def _initial(buffer: torch.Tensor) -> dict[str, Attribute]:
    """The attribute that starts a stream at the value of a written buffer. Zeros need none."""
    data = np.frombuffer(as_numpy(buffer).tobytes(), np.int8)
    return {INITIAL: tensor_constant(data, i8).properties["value"]} if data.any() else {}


def _as_tensor(value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if isinstance(value, Scalar):
        return from_scalar(value)
    if isinstance(value, str):
        raise Error("cannot compile a program that returns a string")
    return from_scalar(scalar(value, {bool: BOOL, float: FLOAT64}.get(type(value), INT64)))
