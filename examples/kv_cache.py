"""Appends to a key-value cache. A step writes its own rows, however long the cache is."""

from pathlib import Path

import abut
import numpy as np

CAPACITY = 256
append = abut.compile(Path(__file__).with_name("append.mlir"))
_, (cache,) = append.allocate(shapes=[(8, CAPACITY - 1, 64), None])

steps = np.random.default_rng(0).standard_normal((CAPACITY, 8, 1, 64), np.float32)
for length, step in enumerate(steps):
    # The old rows are already where the concat would put them, so they stay there.
    append(cache[:, :length], step, out=cache[:, : length + 1])

np.testing.assert_array_equal(cache, np.concatenate(steps, axis=1))
print(f"the cache holds {cache.shape[1]} steps")
