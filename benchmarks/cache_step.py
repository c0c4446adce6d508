"""The cost of appending one row to a key-value cache, as the cache grows."""

import timeit

import abut
import numpy as np

HEADS, WIDTH, CAPACITY = 16, 64, 32768


def main():
    with abut.Function() as f:
        past, new = f.argument([HEADS, None, WIDTH]), f.argument([HEADS, 1, WIDTH])
        f.returns(abut.concat([past, new], axis=1))
    append = abut.compile(f.module)
    _, (cache,) = append.allocate(shapes=[(HEADS, CAPACITY - 1, WIDTH), None])
    row = np.ones((HEADS, 1, WIDTH), np.float32)
    print("length   abut, us   numpy.concatenate, us")
    for length in (16, 256, 4096, CAPACITY - 2):
        before, after = cache[:, :length], cache[:, : length + 1]
        calls = (
            lambda before=before, after=after: append(before, row, out=after),
            lambda before=before: np.concatenate([before, row], axis=1),
        )
        own, peer = (np.median(timeit.repeat(call, number=1, repeat=51)) * 1e6 for call in calls)
        assert np.array_equal(after[:, -1:], row)
        print(f"{length:6} {own:10.0f} {peer:23.0f}")


if __name__ == "__main__":
    main()
