"""Every number that tunes the choice of strips. Work is counted in multiplications."""

WORK_OF_A_STORE = 32
"""A kernel can multiply about this often in the time that it takes to finish one element."""
WORK_OF_A_COPY = 16
"""Of one element that a strip takes into a pad or a concat, where the whole was placed."""
WORK_OF_A_LAUNCH = 400_000
"""Each strip starts each kernel again, and waits for its threads."""
WORK_OF_A_WEIGHT = 4
"""Of each byte of weights, which each strip reads again."""
WORK_OF_A_MISS = 3
"""Of each byte of a tensor that does not fit the cache. A strip that fits it saves this."""
CACHE_BYTES = 4 * 2**20
"""What a layer can count on finding in the cache. Smaller strips save more of the misses."""

FREE_WORK = 0.02
"""The share of extra work that counts as costing no time, as it is less than the model can tell."""
PRICE_OF_WORK = 3
"""One percent more work has to save this many percent of the peak."""
LEAST_SAVED_BYTES, LEAST_SAVED_SHARE = 2**20, 0.2
"""A program that would save less is left whole, which also keeps its compile short."""

MOST_WORK = 3.0
"""The share of extra work that a limit on memory may cause."""
MOST_WORK_IF_DYNAMIC = 0.25
"""The same with dynamic extents, where no plan is known to fit and so the leanest is taken."""
ASSUMED_EXTENT = 640
"""A dynamic extent is planned for as this, and a dynamic batch as 1."""

STRIP_COUNTS = (2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32, 48, 64, 128, 256, 1024)
MOST_STEPS = 16
"""Of one chain."""
RUNG = 0.97
"""Each limit on memory that is tried is this much of the last."""
DELAYED_GROWTH = 1.5
"""Elementwise ops move down to their reader if they keep at most this many times their result."""
