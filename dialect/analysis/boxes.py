"""Strided boxes in a tensor, and the proof that they share no element."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...core.polynomial import ONE, ZERO, Poly


@dataclass(frozen=True)
class Box:
    offsets: tuple[Poly, ...]
    sizes: tuple[Poly, ...]
    strides: tuple[Poly, ...]

    @staticmethod
    def dense(offsets: Sequence[Poly], sizes: Sequence[Poly]) -> Box:
        return Box(tuple(offsets), tuple(sizes), (ONE,) * len(sizes))

    @staticmethod
    def whole(sizes: Sequence[Poly]) -> Box:
        return Box.dense([ZERO] * len(sizes), sizes)

    @staticmethod
    def along(axis: int, offset: Poly, sizes: Sequence[Poly]) -> Box:
        return Box.dense([offset if d == axis else ZERO for d in range(len(sizes))], sizes)

    @property
    def is_dense(self) -> bool:
        return all(stride == 1 for stride in self.strides)


def are_apart(boxes: Sequence[Box]) -> bool:
    """Whether no element is in two boxes, or twice in one. It may miss that with unknown sizes."""
    if any((stride.constant or 0) < 1 for box in boxes for stride in box.strides):
        return False
    first = _numbers([box.offsets for box in boxes])
    strides = _numbers([box.strides for box in boxes]).astype(int)
    last = first + (_numbers([box.sizes for box in boxes]) - 1) * strides
    for i in range(1, len(boxes)):
        # A comparison with an unknown, NaN, proves nothing.
        separate = (last[:i] < first[i]) | (last[i] < first[:i])
        interleaved = (first[:i] - first[i]) % np.gcd(strides[:i], strides[i]) > 0
        if not (separate | interleaved).any(axis=1).all():
            return False
    return True


def _numbers(rows: list[tuple[Poly, ...]]) -> np.ndarray:
    return np.array([[math.nan if p.constant is None else p.constant for p in r] for r in rows])
