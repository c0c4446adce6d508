"""Memory that vector code can read and write at full speed."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from .signature import CACHE_LINE


def aligned_bytes(count: int) -> NDArray[np.uint8]:
    """Zeros that start at a cache line."""
    block = np.zeros(count + CACHE_LINE, np.uint8)
    return block[-block.ctypes.data % CACHE_LINE :][:count]
