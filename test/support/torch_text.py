"""Writes calls of PyTorch's ops in the `torch` dialect, and compares what abut makes of them."""

import re
import struct
from dataclasses import dataclass, replace
from itertools import count

import abut
import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

ELEMENTS = {
    torch.uint8: "ui8",
    torch.int8: "si8",
    torch.int16: "si16",
    torch.int32: "si32",
    torch.int64: "si64",
    torch.float16: "f16",
    torch.float32: "f32",
    torch.float64: "f64",
    torch.complex64: "complex<f32>",
    torch.bool: "i1",
}
CODES = dict(zip(ELEMENTS, (0, 1, 2, 3, 4, 5, 6, 7, 9, 11), strict=True))
CODES |= {torch.bfloat16: 15, torch.strided: 0, torch.contiguous_format: 0}
CODES |= {torch.preserve_format: 1, torch.channels_last: 2}
INF, NAN = float("inf"), float("nan")
EXTREMES = [NAN, INF, -INF, 0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 1.5, 2.5, -2.5, 2.0, -3.0, 1e-7, -1e-7]
EXTREMES += [1e-30, 30.0, -30.0, 200.0, -200.0]
PICKS = re.compile("max(?!_back)|min|sort|topk|kth|index|scatter|pad|sample")
"""The other ops add terms, whose order decides between an infinity and a NaN."""
HUGE = [1e10, -1e10, 3e38, -3e38]
"""These are only for pointwise ops. In a sum, the order of the terms would decide the result."""


def overload(name):
    """Takes a name such as `aten.add.Tensor`."""
    library, packet, *variant = name.split(".")
    return getattr(getattr(getattr(torch.ops, library), packet), (*variant, "default")[0])


@dataclass(frozen=True)
class Call:
    name: str
    arguments: list
    """One for each parameter of the op's schema."""
    is_dynamic: bool = False

    @staticmethod
    def of(name, *given, is_dynamic=False, **named):
        rest = overload(name)._schema.arguments[len(given) :]
        return Call(name, [*given, *(named.get(p.name, p.default_value) for p in rest)], is_dynamic)

    @property
    def has_tensors(self):
        return "Tensor" in str(overload(self.name)._schema).partition("(")[2]

    @property
    def is_pointwise(self):
        return torch.Tag.pointwise in overload(self.name).tags

    @property
    def inputs(self):
        """What the program takes: the tensors, or the numbers of an op that is all on numbers."""
        if not self.has_tensors:
            return [each for each in self.arguments if isinstance(each, int | float)]
        return [each for each in tree_leaves(self.arguments) if torch.is_tensor(each)]

    def eager(self):
        op, arguments = (
            overload(self.name),
            tree_map_only(torch.Tensor, torch.clone, self.arguments),
        )
        pairs = list(zip(op._schema.arguments, arguments, strict=True))
        named = {p.name: value for p, value in pairs if p.kwarg_only}
        return op(*(value for p, value in pairs if not p.kwarg_only), **named)

    def mapped(self, change):
        return replace(self, arguments=tree_map_only(torch.Tensor, change, self.arguments))

    def __str__(self):
        shown = tree_map_only(torch.Tensor, lambda x: type_of(x, self.is_dynamic), self.arguments)
        return f"{self.name}{shown}".replace("!torch.vtensor", "").replace("'", "")


def type_of(value, is_dynamic=False):
    if not torch.is_tensor(value):
        return f"!torch.{type(value).__name__}"
    extents = ("?" if is_dynamic and n > 1 else str(n) for n in value.shape)
    return f"!torch.vtensor<[{','.join(extents)}],{ELEMENTS[value.dtype]}>"


class Writer:
    def __init__(self):
        self.numbers, self.lines, self.parameters, self.results = count(), [], [], []

    def op(self, name, operands, types, attributes=""):
        results = [(f"%v{next(self.numbers)}", type) for type in types]
        head = f"{names(results)} = " if results else ""
        signature = f"({names(operands, 1)}) -> ({', '.join(types)})"
        self.lines.append(f'{head}"torch.{name}"({names(operands)}) {attributes} : {signature}')
        return results

    def constant(self, kind, value, type=None):
        attributes = "" if value is None else f"{{value = {value}}}"
        return self.op(f"constant.{kind}", [], [f"!torch.{type or kind}"], attributes)[0]

    def operand(self, value, declared, call):
        if torch.is_tensor(value) or (isinstance(value, int | float) and not call.has_tensors):
            self.parameters.append((f"%v{next(self.numbers)}", type_of(value, call.is_dynamic)))
            return self.parameters[-1]
        if value is None:
            return self.constant("none", None)
        if isinstance(value, str) and "Device" not in declared:
            return self.constant("str", f'"{value}"')
        if isinstance(value, str | torch.device):
            return self.constant("device", '"cpu"', "Device")
        if "List" in declared or isinstance(value, list | tuple):
            items = value if isinstance(value, list | tuple) else [value]
            kind = next((each for each in ("float", "bool") if each in declared), "int")
            items = [self.operand(each, kind, call) for each in items]
            kind = "vtensor" if "Tensor" in declared else kind
            kind = "optional<vtensor>" if "[Optional[Tensor" in declared else kind
            return self.op("prim.ListConstruct", items, [f"!torch.list<{kind}>"])[0]
        if isinstance(value, float) or "float" in declared:
            return self.constant("float", f"0x{struct.pack('>d', value).hex()} : f64")
        if isinstance(value, bool) and "int" not in declared:
            return self.constant("bool", str(value).lower())
        return self.constant(
            "int", f"{int(value) if isinstance(value, int) else CODES[value]} : i64"
        )

    def call(self, call):
        schema, result = overload(call.name)._schema, call.eager()
        pairs = zip(call.arguments, schema.arguments, strict=True)
        operands = [self.operand(value, str(p.type), call) for value, p in pairs]
        types = [type_of(each, call.is_dynamic) for each in tree_leaves(result)]
        if "List" in str(schema.returns[0].type):
            listed = self.op(call.name, operands, ["!torch.list<vtensor>"])
            self.results += self.op("prim.ListUnpack", listed, types)
        else:
            self.results += self.op(call.name, operands, types)


def names(values, part=0):
    return ", ".join(each[part] for each in values)


def program(calls):
    """The text of one function that makes all these calls."""
    writer = Writer()
    for call in calls:
        writer.call(call)
    parameters, types = ", ".join(map(": ".join, writer.parameters)), names(writer.results, 1)
    lines = [*writer.lines, f"return {names(writer.results)} : {types}"]
    return f"func.func @main({parameters}) -> ({types}) {{\n" + "\n".join(lines) + "\n}"


def with_extremes(call, random, share):
    """The same call on other values, of which that share is extreme. Indices stay as they are."""
    kept = [torch.bool, torch.complex64, *([] if call.is_pointwise else [torch.int64])]

    def changed(x):
        if x.is_floating_point():
            values = torch.tensor(EXTREMES + HUGE * call.is_pointwise).to(x.dtype)
        elif x.dtype in kept:
            return x
        else:
            low, high = torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max
            values = torch.tensor([low, low + 1, high, 0, 1, -1, 2, -2, 7, -7, 31]).to(x.dtype)
        picks = values[torch.as_tensor(random.integers(len(values), size=tuple(x.shape)))]
        return torch.where(torch.as_tensor(random.random(tuple(x.shape)) < share), picks, x)

    return call.mapped(changed)


def in_double(call):
    def widened(x):
        return x.double() if x.is_floating_point() else x

    try:
        return tree_leaves(call.mapped(widened).eager())
    except RuntimeError:
        return tree_leaves(call.eager())


def kept_shape(x, dim):
    return [-1 if d == dim % x.dim() else n for d, n in enumerate(x.shape)]


def difference(call, results):
    """A float may also be near the result in f64, since eager mode has rounding errors too."""
    expected = zip(tree_leaves(call.eager()), in_double(call), strict=True)
    for i, (ours, pair) in enumerate(zip(results, expected, strict=True)):
        ours, (theirs, exact) = np.asarray(ours), (np.asarray(each) for each in pair)
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            return f"result {i} is {ours.dtype}{ours.shape}, not {theirs.dtype}{theirs.shape}"
        good = ours == theirs
        if ours.dtype.kind in "fc":
            rtol, atol = (4e-3, 2e-3) if ours.itemsize == 2 else (2e-4, 2e-5)
            with np.errstate(all="ignore"):
                for each in theirs, exact.astype(ours.dtype):
                    good = good | np.isclose(ours, each, rtol, atol, equal_nan=True)
            if not call.is_pointwise and not PICKS.search(call.name):
                good = good | ~(np.isfinite(ours) | np.isfinite(theirs))
        elif i and call.name in ("aten.topk", "aten.kthvalue"):
            x, _, dim, *_ = call.arguments  # PyTorch does not say which of equal elements it takes.
            if x.dim():
                places = (torch.tensor(p.reshape(kept_shape(x, dim))) for p in (ours, theirs))
                a, b = (x.gather(dim, each).reshape(ours.shape) for each in places)
                good = np.asarray((a == b) | (a.isnan() & b.isnan()))
        if not good.all():
            shown = [np.asarray(x) for x in call.inputs]
            shown = [
                x if x.ndim == 0 else x[~good][:3] for x in shown if x.shape in ((), good.shape)
            ]
            found, wanted = ours[~good][:3].tolist(), theirs[~good][:3].tolist()
            return f"result {i} has {found}, not {wanted}, at {[x.tolist() for x in shown]}"
    return None


def differences(calls, rounds=12, seed=0):
    """Compiles the calls as one program. Gives the first difference of each that has one."""
    compiled = abut.compile(program(calls), cache=False, threads=1)
    random, found = np.random.default_rng(seed), {}
    for share in [0, *[0.03] * (rounds // 3), *[0.3] * (rounds // 3), *[1] * (rounds // 3)]:
        varied = [valid_or(with_extremes(call, random, share), call) for call in calls]
        try:
            results = compiled(*(np.asarray(x) for call in varied for x in call.inputs))
        except abut.Error:
            if not share:
                raise
            continue  # A failed check, as of the least integer over -1, is no wrong value.
        results = iter(results if isinstance(results, tuple | list) else [results])
        for call in varied:
            own = [next(results) for _ in tree_leaves(call.eager())]
            if reason := difference(call, own):
                found.setdefault(str(call), f"{reason} ({share:.0%} extreme)")
    return found


def valid_or(call, fallback):
    try:
        types = [list(map(type_of, tree_leaves(each.eager()))) for each in (call, fallback)]
    except (RuntimeError, IndexError, ValueError):
        return fallback
    return call if types[0] == types[1] else fallback
