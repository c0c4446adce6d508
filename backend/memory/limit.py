"""Holds the workspace to the caller's `memory_limit`."""

from __future__ import annotations

from ...core.diagnostics import Error, note
from ...core.polynomial import Poly
from ...core.signature import Signature
from ...core.timeline import listed
from ..entry.host_code import HostCode


class OverLimitError(Error):
    """The workspace of a static program is too large. Its notes say what is live at the peak."""

    def __init__(self, limit: int, signature: Signature):
        self.limit, self.needed = limit, signature.workspace_bytes or 0
        scratch = [f"{signature.scratch_bytes} bytes: the scratch of a kernel"]
        lines = listed(signature.peak) + scratch * bool(signature.scratch_bytes)
        message = f"the memory limit is {limit} bytes, but abut needs at least {self.needed}"
        super().__init__(message, None, *(note(f"at the peak, {line}", None) for line in lines))


def keep_within(limit: int, total: Poly, code: HostCode, signature: Signature) -> None:
    """Refuses the program, or each call, if the `total` bytes of its workspace are too many."""
    if total.constant is None:
        message = f"the memory limit is {limit} bytes, but the workspace of this call needs {{}}"
        code.check(code.compare(total, "sle", limit), signature.new_failure(message, None), total)
    elif total.constant > limit:
        raise OverLimitError(limit, signature)
