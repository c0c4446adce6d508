"""Random ways to spell a cache, as streams that are edited, beside the same steps in numpy.

    python test/support/state_spellings.py FIRST COUNT [onnx|torch|jax]

A step takes the cache apart by slices, transposes, reshapes and casts, updates each piece, and
puts it together again, sometimes in another order. Elements are small integers, which f16 holds.
"""

import math
import random
import sys
import tempfile
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import abut
import numpy as np
from frameworks import Jax, Numpy, Onnx, Torch, along
from state_programs import assert_same

TIME, BATCH, OTHER = "time", "batch", "other"


@dataclass(frozen=True)
class Piece:
    """A part of the cache, the same part of the new rows, and the role and size of each axis."""

    old: object
    new: object
    roles: tuple
    sizes: tuple

    @property
    def time(self):
        return self.roles.index(TIME)

    def mapped(self, function, **changes):
        return replace(self, old=function(self.old), new=function(self.new), **changes)

    def cut(self, axis, index):
        count = np.arange(self.sizes[axis])[index].shape
        roles = (*self.roles[:axis], *[OTHER] * len(count), *self.roles[axis + 1 :])
        sizes = (*self.sizes[:axis], *count, *self.sizes[axis + 1 :])
        return self.mapped(lambda x: x[along(axis, index)], roles=roles, sizes=sizes)


class Step:
    """Traces one step. Its choices follow from the seed alone, so each framework gets the same."""

    def __init__(self, spelling, xp, at, order):
        self.spelling, self.xp, self.at, self.order = spelling, xp, at, order
        self.rng, self.seen = random.Random(spelling.seed), []
        self.usual, self.last = self.rng.random(), None

    def next(self, piece, depth=0):
        rng, cuts = self.rng, [self.unpacked, self.written_back] * 2 + [self.merged]
        ways = [self.transposed, self.narrowed, *cuts * bool(self.static_axes(piece))]
        ways += [self.gathered] * (BATCH in piece.roles)
        is_leaf = depth > 2 or rng.random() < 0.15 + 0.25 * depth
        value = self.updated(piece) if is_leaf else rng.choice(ways)(piece, depth + 1)
        self.last = (value, piece.time) if is_leaf else self.last
        self.seen += [(piece.old, piece.time), *[(value, piece.time)] * 2]
        return value

    def static_axes(self, piece):
        return [d for d, role in enumerate(piece.roles) if role == OTHER]

    def indices(self, size):
        if self.rng.random() < 0.5:
            return list(range(size))
        seams = sorted({0, size, self.rng.randint(1, size), self.rng.randint(1, size)})
        return [np.s_[a:b] for a, b in pairwise(seams)]

    def unpacked(self, piece, depth):
        rng, axis = self.rng, self.rng.choice(self.static_axes(piece))
        indices = self.indices(piece.sizes[axis])
        if axis == 0 and indices[0] == 0 and rng.random() < 0.5:
            return self.scanned(piece, depth)
        parts = [self.next(piece.cut(axis, index), depth) for index in indices]
        if rng.random() < 0.15:
            rng.shuffle(parts)
        return (self.xp.stack if indices[0] == 0 else self.xp.concatenate)(parts, axis)

    def scanned(self, piece, depth):
        state, seen, first = self.rng.getstate(), self.seen, piece.cut(0, 0)

        def layer(new, old):
            self.rng.setstate(state)
            self.seen = []
            value = self.next(replace(first, old=old, new=new), depth)
            return -new, value

        _, stacked = self.xp.scan(layer, first.new, piece.old, piece.sizes[0])
        self.seen, self.last = seen, (stacked[-1], first.time)
        return stacked

    def written_back(self, piece, depth):
        if self.spelling.grows:
            return self.unpacked(piece, depth)
        rng, axis = self.rng, self.rng.choice(self.static_axes(piece))
        indices, whole = self.indices(piece.sizes[axis]), piece
        for index in rng.choices(indices, k=3) if rng.random() < 0.3 else indices:
            source = rng.choice(indices) if indices[0] == 0 and rng.random() < 0.1 else index
            part = self.next(rng.choice([whole, whole, piece]).cut(axis, source), depth)
            whole = replace(whole, old=self.xp.assign(whole.old, along(axis, index), part))
            self.seen.append((whole.old, whole.time))
        return whole.old

    def transposed(self, piece, depth):
        order = self.rng.sample(range(len(piece.roles)), len(piece.roles))
        roles, sizes = (tuple(each[d] for d in order) for each in (piece.roles, piece.sizes))
        inner = piece.mapped(lambda x: self.xp.transpose(x, order), roles=roles, sizes=sizes)
        return self.xp.transpose(self.next(inner, depth), np.argsort(order).tolist())

    def merged(self, piece, depth):
        """Joins an axis with the next, or cuts it in two."""
        d, roles, sizes = self.rng.choice(self.static_axes(piece)), piece.roles, piece.sizes
        if BATCH in roles and self.spelling.has_open_batch:
            return self.next(piece, depth)
        count = 2 if roles[d + 1 : d + 2] == (OTHER,) else 1
        total = math.prod(sizes[d : d + count])
        own = (total,) if count == 2 else (2 - total % 2, total // (2 - total % 2))
        roles = (*roles[:d], *[OTHER] * len(own), *roles[d + count :])
        inner = replace(piece, roles=roles, sizes=(*sizes[:d], *own, *sizes[d + count :]))

        def reshaped(x, like):
            return x.reshape([-1 if d == like.time else n for d, n in enumerate(like.sizes)])

        return reshaped(self.next(inner.mapped(lambda x: reshaped(x, inner)), depth), piece)

    def narrowed(self, piece, depth):
        if self.spelling.dtype != "float32" or depth > self.spelling.cast_depth:
            return self.next(piece, depth)
        inner = piece.mapped(lambda x: self.xp.cast(x, "float16"))
        return self.xp.cast(self.next(inner, self.spelling.cast_depth + 1), "float32")

    def gathered(self, piece, depth):
        def gather(x):
            return self.xp.take(x, self.order, piece.roles.index(BATCH))

        if self.rng.random() < 0.3:
            return gather(self.next(piece, depth))
        return self.next(replace(piece, old=gather(piece.old)), depth)

    def updated(self, piece):
        xp, rng, old, axis, at = self.xp, self.rng, piece.old, piece.time, self.at
        n, length, new = self.spelling.added, piece.sizes[axis], piece.new
        new = rng.choice([new, -new])

        def join(*xs):
            self.seen.append((joined := xp.concatenate(xs, axis), axis))
            return joined

        def rows(x, start=None, end=None):
            return x[along(axis, np.s_[start:end])]

        def masked(test):
            counts = xp.arange(length).reshape([-1] + [1] * (len(piece.roles) - 1 - axis))
            return test(counts), rows(new, 0, 1)

        def ring():
            self.seen += [(xp.take(old, at, axis), axis)] * 3
            return xp.put(old, new, at, axis, n)

        if self.spelling.grows:
            ways = [lambda: join(old, new)] * 6 + [lambda: join(new, old)]
        else:
            ways = [
                lambda: rows(join(old, new), n),
                lambda: join(rows(old, n), new),
                lambda: join(new, rows(old, 0, -n)),
                lambda: join(rows(old, 0, 2), rows(old, 2 + n), new),
                lambda: xp.assign(xp.roll(old, -n, axis), along(axis, np.s_[-n:]), new),
                lambda: xp.assign(xp.roll(old, n, axis), along(axis, np.s_[:1]), rows(new, 0, 1)),
                lambda: xp.put(old, new, at, axis, n),
                lambda: xp.put(old, -rows(old, 1, 1 + n), at, axis, n),
                lambda: xp.put(rows(join(old, new), n), -new, at, axis, n),
                ring,
                lambda: xp.where(*masked(lambda i: i == at), old),
                lambda: xp.where(*masked(lambda i: (i >= at) & (i < at + n)), old),
                lambda: xp.where(masked(lambda i: i + 1 < at)[0], old, rows(new, 0, 1)),
                lambda: xp.where(masked(lambda i: i == at)[0], rows(old, 1, 2), old),
                lambda: old,
                lambda: -old,
            ]
        return ways[int(len(ways) * (self.usual if rng.random() < 0.7 else rng.random()))]()


class Spelling:
    def __init__(self, seed, is_static=False):
        self.seed, self.rng = seed, (rng := random.Random(-1 - seed))
        self.roles = [TIME, *[BATCH] * rng.randint(0, 1), *[OTHER] * rng.randint(1, 3)]
        rng.shuffle(self.roles)
        self.time = self.roles.index(TIME)
        self.sizes = [rng.randint(5, 9) if r == TIME else rng.randint(1, 3) for r in self.roles]
        self.sizes[-1] += 4 * (self.roles[-1] == OTHER and rng.random() < 0.3)
        self.grows = rng.random() < 0.35 and not is_static
        self.has_open_batch = self.roles[0] == BATCH and rng.random() < 0.5 and not is_static
        self.added, self.cast_depth = rng.randint(1, 2), rng.randint(1, 2)
        self.dtype = rng.choice(["float32"] * 4 + ["int32"])

    def __call__(self, xp, cache, new, at, order, probe):
        """Gives the next cache and some values on the way. A large `probe` makes it fail late."""
        step = Step(self, xp, at, order)
        following = step.next(Piece(cache, new, tuple(self.roles), tuple(self.sizes)))
        shown = step.rng.sample(step.seen, step.rng.choice([0, 0, 1, 1, 2, 3]))
        cuts = step.rng.choices([np.s_[:2], np.s_[-1:], np.s_[:]], k=3)
        results = [x[along(axis, cut)] for (x, axis), cut in zip(shown, cuts, strict=False)]
        last, axis = (following, self.time) if step.rng.random() < 0.2 else step.last
        return following, *results, xp.take(last, probe, axis)

    def array(self, length, rows):
        shape = [rows, *self.sizes[1:]]
        shape[self.time] = length
        numbers = np.random.default_rng(self.rng.getrandbits(32))
        return numbers.integers(-999, 999, shape).astype(self.dtype)

    def inputs(self, cache, index):
        rng, rows = self.rng, cache.shape[self.roles.index(BATCH)] if BATCH in self.roles else 1
        order = rng.choices(range(rows), k=rows) if rng.random() < 0.6 else range(rows)
        at = rng.randint(0, self.sizes[self.time] - self.added)
        numbers = (np.array(each, index) for each in ([at], order, [0]))
        return [self.array(self.added, len(cache)), *numbers]

    def edited(self, stream, cache):
        rng = self.rng
        if self.grows and rng.random() < 0.5:
            stream.truncate(length := rng.randint(1, cache.shape[self.time]))
            return cache[along(self.time, np.s_[:length])]
        is_free = self.has_open_batch or (self.grows and self.time == 0)
        rows = rng.choices(range(len(cache)), k=rng.randint(1, 4) if is_free else len(cache))
        stream.select(rows)
        return cache[rows]


def check(seed, framework="onnx", is_saved=False):
    spelling = Spelling(seed, is_static=framework != "onnx")
    rng, index = spelling.rng, np.int32 if framework == "jax" else np.int64
    cache = spelling.array(spelling.sizes[spelling.time], spelling.sizes[0])
    dynamic = {0: [0], 1: [0], 3: [0]} if spelling.has_open_batch else {0: []}
    dynamic[0] += [spelling.time] * spelling.grows
    scatter = rng.choice(["ScatterElements", "ScatterND", "TensorScatter", "Concat"])
    xp = {"onnx": lambda: Onnx(scatter), "torch": Torch, "jax": Jax}[framework]()
    model = xp.model(
        spelling, [cache, *spelling.inputs(cache, index)], dynamic if any(dynamic.values()) else {}
    )
    compiled = program = abut.compile(model, state={0: 0}, threads=1, cache=False)
    if is_saved:
        with tempfile.TemporaryDirectory() as folder:
            program.save(path := Path(folder, "step.so"))
            program = abut.load(path)
    is_bare = not spelling.has_open_batch and not spelling.grows and rng.random() < 0.3
    streams = [(program.stream({} if is_bare else {0: cache}), cache * (not is_bare))]
    for _ in range(40):
        k, action = rng.randrange(len(streams)), rng.random()
        stream, cache = streams[k]
        inputs = spelling.inputs(cache, index)
        following, *results = spelling(Numpy(), cache, *inputs)
        if action < 0.1 and framework != "jax":
            try:
                stream(*inputs[:-1], np.array([999]))
            except abut.Error:
                pass
            else:
                raise AssertionError("the step should have failed")
        elif action < 0.18:
            streams.append((stream.fork(), cache))
        elif action < 0.35:
            cache = spelling.edited(stream, cache)
        elif action < 0.42:
            assert_same(program(cache, *inputs), [following, *results])
        else:
            found, cache = stream(*inputs), following
            assert_same(found if len(results) > 1 else [found], results)
        streams[k] = stream, cache
        assert_same([stream.state[0]], [cache])
    return compiled


if __name__ == "__main__":
    first, total = map(int, sys.argv[1:3])
    for each in range(first, first + total):
        check(each, *sys.argv[3:])
    print(f"{total} programs are right")
