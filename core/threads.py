"""How many threads a call should use."""

from __future__ import annotations

import math
import os
from contextlib import suppress
from itertools import product
from pathlib import Path

from .diagnostics import Error

_MAX_THREADS = 1024


def thread_count(threads: int | None) -> int:
    if threads is not None and not (isinstance(threads, int) and 1 <= threads <= _MAX_THREADS):
        raise Error(f"threads is {threads!r}, but must be an int from 1 to {_MAX_THREADS}")
    return threads or usable_cpus()


def usable_cpus(root: Path = Path("/")) -> int:
    """The CPUs that the process may run on, or fewer if its container has a CPU quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([allowed or 1, *map(math.ceil, _quotas(root))])


def _quotas(root: Path) -> list[float]:
    """The quotas, in CPUs, of the process's control groups and those above, in version 1 or 2."""
    quotas, top = [], root / "sys/fs/cgroup"
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            # The folder of version 1 may list the controllers in another order than the line.
            mounts = [each for each in top.iterdir() if "cpu" in each.name.split(",")]
            own = Path(group.lstrip("/"))
            for mount, each in product(mounts if controllers else [top], [own, *own.parents]):
                folder = mount / each
                with suppress(OSError, ValueError):
                    quota, period = " ".join((folder / f).read_text() for f in files).split()
                    quotas += [int(quota) / int(period)] if int(quota) > 0 else []
    return quotas
