from __future__ import annotations

from dataclasses import dataclass, field

from ..core.signature import Variant
from .kernels.target import Target
from .kernels.transforms import TRANSFORMS


@dataclass(frozen=True)
class CodegenOptions:
    target: Target
    tune: bool = True
    """If false, every op becomes plain loops, and every buffer comes from the heap."""
    fuse: bool = True
    check: bool = False
    memory_limit: int | None = None
    """The most bytes that the workspace may have."""
    variant: Variant = field(default_factory=Variant)

    @property
    def transforms(self) -> list[str]:
        return list(TRANSFORMS) if self.fuse else ["fold-weights"]
