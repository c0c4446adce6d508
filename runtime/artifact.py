"""All that the runtime sees of a compiled program."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..core.explanation import Explanation
from ..core.serialization import decode
from ..core.signature import Signature


@dataclass(frozen=True)
class Executable:
    """One variant of a program."""

    code: bytes
    """An object file, which imports the support code and the weights."""
    signature: Signature


@dataclass(frozen=True)
class Artifact:
    executable: Executable
    weights: NDArray[np.uint8]
    """The store that all variants share, packed as the kernels read it."""
    explanation: bytes
    """Encoded, since few runs ask for it."""
    buffers: bytes
    """The bytecode that further variants start from. It only names the weights."""
    offsets: dict[str, int]
    """Where each constant starts in the store."""
    tile_threads: int
    """How many threads its tiles are sized for. Any number can run them."""
    compiled_name: str
    """What the explanation and the bytecode call the source."""
    source_name: str
    """What the source is called now: the cache may have found it under another name."""

    @property
    def renamed_files(self) -> dict[str, str]:
        return {self.compiled_name: self.source_name}

    def explained(self) -> Explanation:
        arena = self.executable.signature.arena_bytes, self.executable.signature.peak
        decisions, carried, buffers, formulas = decode(self.explanation, self.renamed_files)
        return Explanation(decisions, carried, buffers, formulas, *arena)
