"""Fusion rests on these proofs, so they are compared with the addresses themselves."""

import random
from itertools import combinations, product

from abut.backend.kernels.ir.buffers import Access, Buffer, Role
from abut.backend.kernels.ir.footprints import Footprint, Region, lie_in_a_row
from abut.backend.kernels.ir.variables import NonNegative
from abut.core.polynomial import Poly

BUFFER = Buffer(Role.TEMPORARY, "f32", Poly.of(1000))


def random_box(rng, prefix):
    """A strided box in a 4 x n x 6 buffer, with n left symbolic half of the time."""
    middle = rng.choice([Poly.of(3), Poly.of(NonNegative("n"))])
    address, loops = Poly.of(0), {}
    for d, stride in enumerate([middle * 6, Poly.of(6), Poly.of(1)]):
        name, step = f"{prefix}{d}", rng.choice([1, 1, 1, 2, -1])
        loops[name] = rng.choice([Poly.of(1), Poly.of(2), Poly.of(3), middle])
        address += (Poly.of(name) * step + rng.randrange(4)) * stride
    return Footprint(Access(BUFFER, address), loops)


def points(footprint, n):
    sizes = [range(size.estimate(n)) for size in footprint.loops.values()]
    return [dict(zip(footprint.loops, point, strict=True), n=n) for point in product(*sizes)]


def addresses(footprint, n):
    return {footprint.access.address.estimate(point) for point in points(footprint, n)}


def test_boxes_proved_apart_share_no_address():
    rng, proved = random.Random(0), 0
    for _ in range(1500):
        a, b = random_box(rng, "i"), random_box(rng, "j")
        if not a.may_overlap(b):
            proved += 1
            assert all(addresses(a, n).isdisjoint(addresses(b, n)) for n in range(5))
    assert proved > 200


def test_boxes_in_a_row_share_no_address():
    rng, proved = random.Random(3), 0
    for _ in range(4000):
        if lie_in_a_row(boxes := [random_box(rng, prefix) for prefix in "ijk"]):
            proved += 1
            for (a, b), n in product(combinations(boxes, 2), range(5)):
                assert addresses(a, n).isdisjoint(addresses(b, n))
    assert proved > 10


def test_hulls_cover_their_footprints():
    rng = random.Random(2)
    for box in (random_box(rng, "i") for _ in range(100)):
        moved = [Access(BUFFER, box.access.address + rng.randrange(-9, 9)) for _ in range(3)]
        region = Region([Footprint(access, box.loops) for access in moved])
        (hull,) = region.hulls
        assert all(addresses(each, 3) <= addresses(hull, 3) for each in region.footprints)


def test_coordinates_name_the_same_element():
    rng, found = random.Random(1), 0
    for _ in range(6000):
        inner, outer = random_box(rng, "i"), random_box(rng, "j")
        if (coordinates := inner.coordinates_in(outer)) is None:
            continue
        found += 1
        for point in (point for n in range(1, 4) for point in points(inner, n)):
            there = {name: value.estimate(point) for name, value in coordinates.items()}
            assert all(0 <= i < outer.loops[name].estimate(point) for name, i in there.items())
            assert outer.access.address.estimate(there | point) == inner.access.address.estimate(
                point
            )
    assert found > 5
