"""Where the time of one call goes, kernel by kernel."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from ..core.signature import LaunchSite, Origin, Signature, Word
from .arrays import Array, address
from .calls import Caller, Frame

_HEADER = 2
_COMPUTING = ("product", "winograd")
"""The kinds of kernel that are judged by their arithmetic, and not by their traffic."""
_SHOWN_OPS = 4


@dataclass
class KernelTime:
    """One kernel of the program, summed over its runs."""

    kind: str
    origins: tuple[Origin, ...]
    runs: int = 0
    seconds: float = 0.0
    operations: int = 0
    """As the source program counts them, whatever Winograd's method saves."""
    bytes: int = 0

    @property
    def rate(self) -> str:
        is_computing = self.kind in _COMPUTING and self.operations > 2 * self.bytes // 3
        amount, unit = (self.operations, "GFLOP/s") if is_computing else (self.bytes, "GB/s")
        return f"{amount / max(self.seconds, 1e-9) / 1e9:.1f} {unit}"

    @property
    def source(self) -> str:
        names = list(dict.fromkeys(map(_describe, self.origins)))
        return ", ".join(names[:_SHOWN_OPS] + ["..."] * (len(names) > _SHOWN_OPS))


def _describe(origin: Origin) -> str:
    if (at := origin.position) is None:
        return origin.op
    file = f"{os.path.basename(at.file)}:" if at.file.endswith(".py") else ""
    return at.node or f"{origin.op} at {file}{at.line}"


class Profile:
    """`str()` gives a table, with the slowest kernel first."""

    def __init__(self, signature: Signature, words: list[int], seconds: float):
        self.seconds = seconds
        """Of the whole call."""
        kernels: dict[int, KernelTime] = {}
        self._events: list[tuple[KernelTime, int, int]] = []
        for number, site, inputs, start, end in _records(signature, iter(words)):
            kernel = kernels.setdefault(number, KernelTime(site.kind, site.origins))
            kernel.runs += 1
            kernel.seconds += (end - start) / 1e9
            kernel.operations += site.operations.estimate(inputs)
            kernel.bytes += site.bytes.estimate(inputs)
            self._events.append((kernel, start, end))
        self.kernels = list(kernels.values())
        """In the order in which they first ran."""

    def __str__(self) -> str:
        lines = [f"{'ms':>9} {'share':>6} {'runs':>5} {'kind':8} {'rate':>14}  source"]
        for each in sorted(self.kernels, key=lambda kernel: -kernel.seconds):
            time = f"{each.seconds * 1e3:9.3f} {each.seconds / self.seconds:6.1%} {each.runs:5}"
            lines.append(f"{time} {each.kind:8} {each.rate:>14}  {each.source}")
        inside = sum(each.seconds for each in self.kernels) * 1e3
        total = f"{self.seconds * 1e3:9.3f} ms in all, of which {inside:.3f} in kernels"
        return "\n".join([*lines, total])

    def trace(self) -> str:
        """JSON in the trace event format, which Perfetto and Chrome open."""
        first = self._events[0][1] if self._events else 0
        events = [
            {
                "name": kernel.source or kernel.kind,
                "cat": kernel.kind,
                "ph": "X",
                "ts": (start - first) / 1e3,
                "dur": (end - start) / 1e3,
                "pid": 0,
                "tid": 0,
                "args": {
                    "rate": kernel.rate,
                    "source": [f"{o.op} {o.position}" for o in kernel.origins],
                },
            }
            for kernel, start, end in self._events
        ]
        return json.dumps({"traceEvents": events})


def _records(
    signature: Signature, words: Iterator[int]
) -> Iterator[tuple[int, LaunchSite, dict[str, int], int, int]]:
    for number in words:
        site = signature.launches[number]
        inputs = dict(zip(site.inputs, islice(words, len(site.inputs)), strict=True))
        yield number, site, inputs, next(words), next(words)


def measure(caller: Caller, arguments: Sequence[Array], stream: Frame | None = None) -> Profile:
    """Runs twice. The first run warms up, and counts the words that the second records."""
    needed, seconds, trace = _HEADER, 0.0, np.zeros(0, np.int64)
    for _ in range(2):
        trace = np.full(needed, _HEADER, np.int64)
        trace[0] = needed
        with caller.trial(stream) as (frame, lender):
            try:
                frame.words[Word.TRACE], start = address(trace), time.perf_counter()
                caller.run(frame, lender, arguments)
                seconds, needed = time.perf_counter() - start, int(trace[1])
            finally:
                frame.words[Word.TRACE] = 0
    return Profile(caller.signature, trace[_HEADER:needed].tolist(), seconds)
