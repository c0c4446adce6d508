"""Compares each op of the `torch` dialect that abut accepts with PyTorch, also at extreme values.

The calls come from PyTorch's own operator samples. Each op is one program, in a process of its own.
It fails if any op is wrong or crashes.
"""

import argparse
import json
import os
import random
import re
import resource
import sys
import warnings
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatch
from itertools import islice, product
from pathlib import Path

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

sys.path.append(str(Path(__file__).parents[1] / "support"))
import abut
from abut.compiler.loading import load
from abut.core.source import Source
from torch_text import ELEMENTS, Call, differences, overload, program

SECONDS, BYTES = 10, 4 << 30
OTHER_DTYPES = (torch.int32, torch.int32, torch.int64, torch.uint8, torch.bool, torch.float16)
LEFT_AT_DEFAULT = ("layout", "device", "memory_format")
UNSPECIFIED = re.compile("empty|_reshape_alias")
"""Their values are whatever lies in memory."""
EXPLAINED = {
    "aten.cumsum": "eager mode adds in f64",
    "aten.elu_backward": "eager mode's vector and scalar loops differ at NaN",
    "aten.grid_sampler": "eager mode makes a NaN of a point that is infinitely far outside",
    "aten.hardtanh_backward": "eager mode's vector and scalar loops differ at NaN",
    "aten.linalg_slogdet": "rounding decides whether a singular matrix has a zero",
    "aten.lerp.Tensor": "eager mode fuses a product that overflows",
    "aten.scaled_dot_product_attention": "eager mode lets an infinity through the mask",
    "aten.tanh_backward": "1 - y * y cancels, fused or not",
    "prims.convert_element_type": "a float that no integer can hold has no defined value",
}
"""These differ at extreme values only, and neither result is wrong."""
NUMBERS = {"int": [7, -7, 2, -3], "float": [2.5, -0.7], "number": [0.5, 3], "bool": [False, True]}


def dialect_ops():
    """Those that are PyTorch's too. One that writes in place is lowered as its pure twin is."""
    from torch_mlir.dialects import torch as dialect

    names = {getattr(each, "OPERATION_NAME", "") for each in vars(dialect).values()}
    for name in sorted(name.removeprefix("torch.") for name in names):
        with suppress(AttributeError, ValueError):
            is_pure = not overload(name)._schema.is_mutable and not UNSPECIFIED.search(name)
            if is_pure and name.startswith(("aten.", "prims.")):
                yield name


def family(name):
    """What the overloads of an op and its copying twin have in common."""
    return name.split(".")[1].removesuffix("_copy").strip("_")


class Recorder(TorchDispatchMode):
    """Notes the calls that reach the dispatcher, and those that composite ops make."""

    def __init__(self):
        super().__init__()
        self.calls = defaultdict(dict)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs, names = kwargs or {}, (p.name for p in op._schema.arguments)
        named = dict(zip(names, args, strict=False)) | kwargs
        named = {key: value for key, value in named.items() if key not in LEFT_AT_DEFAULT}
        if all(map(is_plain, tree_leaves(named))):
            key = str(tree_map_only(torch.Tensor, lambda x: (x.dtype, x.shape), named))
            if key not in (known := self.calls[family(str(op))]):
                known[key] = tree_map_only(torch.Tensor, plain_copy, named)
        with self:
            result = op.decompose(*args, **kwargs) if torch.is_inference_mode_enabled() else None
        return op(*args, **kwargs) if result is None or result is NotImplemented else result


def is_plain(x):
    if torch.is_tensor(x):
        return x.layout == torch.strided and x.dtype in ELEMENTS and x.numel() < 3000
    return type(x) in (bool, int, float, str, torch.dtype, type(None))


def plain_copy(x):
    return torch.from_numpy(x.detach().resolve_conj().resolve_neg().numpy().copy())


def recorded():
    """The arguments of many calls, by the family of their op."""
    from torch.testing._internal.common_methods_invocations import op_db

    recorder = Recorder()
    for op in op_db:
        dtypes = [
            d for d in (torch.float32, torch.int64, torch.complex64) if op.supports_dtype(d, "cpu")
        ]
        torch.manual_seed(0)
        samples = list(op.sample_inputs("cpu", dtypes[0])) if dtypes else []
        for i, each in enumerate(random.Random(0).sample(samples, min(len(samples), 16))):
            with suppress(Exception), torch.inference_mode(), recorder:
                op.op(each.input, *each.args, **each.kwargs)
            with suppress(Exception):
                if i < 6:
                    result = op.op(each.input.clone().requires_grad_(), *each.args, **each.kwargs)
                    result = tree_leaves(result)[0]
                    weights = torch.randn_like(result)
                    with recorder:
                        result.backward(weights)
    return {name: list(calls.values()) for name, calls in recorder.calls.items()}


def adapted(name, named):
    """A call of this overload with the arguments of another, by their names or positions."""
    arguments = []
    parameters = overload(name)._schema.arguments
    spare = [value for key, value in named.items() if key not in [p.name for p in parameters]]
    for p in parameters:
        value = named.get(p.name, p.default_value)
        if p.name not in named and not p.has_default_value() and spare:
            value = spare.pop(0)
        if "Tensor" in str(p.type) and isinstance(value, int | float):
            value = torch.tensor(value)
        elif "Tensor" not in str(p.type) and torch.is_tensor(value):
            value = value.flatten()[0].item()
        arguments.append(value)
    return Call(name, arguments)


def invented(name):
    """Calls for an op that no sample reaches."""

    def choices(p):
        type = str(p.type)
        if p.has_default_value():
            return [p.default_value]
        if type == "Tensor":
            return [x := torch.randn(4, 4) * 3, x.int(), x[0, 0], x[0, 0].long()]
        if type.startswith("Optional"):
            return [None]
        lists = {"List[int]": [[1], [2, 8]], "List[Tensor]": [[torch.randn(4), torch.randn(4)]]}
        has_tensors = "Tensor" in str(overload(name)._schema)
        return [1, 0] if type == "int" and has_tensors else (NUMBERS | lists).get(type, [None])

    options = product(*map(choices, overload(name)._schema.arguments))
    return [Call(name, list(each)) for each, _ in zip(options, range(256), strict=False)]


def works(call):
    try:
        return bool(program([call]))
    except Exception:
        return False


def calls_of(name, samples, options):
    calls, pool = [], list(samples.get(family(name), []))
    random.Random(options.seed).shuffle(pool)
    # The samples with few elements or none come last.
    pool.sort(
        key=lambda named: any(torch.is_tensor(x) and x.numel() < 2 for x in tree_leaves(named)[:1])
    )
    for named in pool if Call(name, []).has_tensors else []:
        with suppress(Exception):
            if len(calls) < options.samples and works(call := adapted(name, named)):
                calls.append(call)
    calls = calls or list(islice(filter(works, invented(name)), 4 * options.samples))
    if not calls or not calls[0].has_tensors:
        return calls

    def retyped(x, dtype):
        if not x.is_floating_point():
            return x.to(dtype) if x.dtype == torch.int64 and "bitwise" in name else x
        return x > 0 if dtype == torch.bool else x.nan_to_num(0, 9, -9).to(dtype)

    others = [
        calls[i % len(calls)].mapped(lambda x, d=d: retyped(x, d))
        for i, d in enumerate(OTHER_DTYPES)
    ]
    others.append(replace(calls[0], is_dynamic=True))
    return list({str(call): call for call in [*calls, *filter(works, others)]}.values())


def is_accepted(call):
    try:
        return bool(load(Source.of(program([call]))))
    except abut.Error:
        return False


def judge(calls):
    """The number of calls that abut accepts, and what is wrong with them."""
    try:
        return len(calls), differences(calls) if calls else {}
    except abut.Error:
        if len(calls) == 1:
            return 0, {}
        if len(accepted := list(filter(is_accepted, calls))) < len(calls):
            return judge(accepted)
        return merged(judge([call]) for call in calls)


def merged(verdicts):
    counts, faults = zip(*verdicts, strict=True)
    return sum(counts), {key: reason for each in faults for key, reason in each.items()}


def judge_apart(calls):
    reader, writer = os.pipe()
    if not (child := os.fork()):
        resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))
        resource.setrlimit(resource.RLIMIT_DATA, (BYTES, BYTES))
        with suppress(Exception):
            os.write(writer, json.dumps(judge(calls)).encode())
        os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        answer, status = pipe.read(), os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if answer:
        return json.loads(answer)
    if len(calls) == 1:
        return 1, {str(calls[0]): f"crashed with status {status}"}
    verdicts = []
    for call in calls:  # One fault is enough, since each hang takes its time.
        verdicts.append(judge_apart([call]))
        if verdicts[-1][1]:
            break
    return merged(verdicts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "calls", type=Path, help="keeps the recorded calls; made if it is not there"
    )
    parser.add_argument("--ops", nargs="+", default=["*"], help="patterns, such as 'aten.max*'")
    parser.add_argument("--samples", type=int, default=5, help="of each op, besides other dtypes")
    parser.add_argument("--seed", type=int, default=0, help="chooses the samples")
    options = parser.parse_args()
    torch.set_num_threads(1)  # A forked child cannot use its parent's threads.
    warnings.simplefilter("ignore")
    if not options.calls.exists():
        torch.save(recorded(), options.calls)
    samples, tally = torch.load(options.calls), Counter()
    differences([Call.of("aten.neg", torch.ones(2))])  # Each child inherits what this imports.
    for name in (n for n in dialect_ops() if any(fnmatch(n, each) for each in options.ops)):
        torch.manual_seed(options.seed)
        calls = calls_of(name, samples, options)
        accepted, faults = judge_apart(calls) if calls else (0, {})
        verdict = "wrong" if faults else "right" if accepted else "refused" if calls else "no calls"
        if name in EXPLAINED and faults and not any("(0%" in x for x in faults.values()):
            verdict = "explained"
        tally[verdict] += 1
        print(f"{name}: {verdict}, {accepted} of {len(calls)} calls", flush=True)
        for call, reason in faults.items():
            print(f"    {call}: {reason}", flush=True)
    print(dict(tally))
    return tally["wrong"] > 0


if __name__ == "__main__":
    sys.exit(main())
