import numpy as np
from abut.backend.kernels.ir.buffers import Buffer, Recipe, Role
from abut.backend.memory.store import Store
from abut.core.polynomial import Poly


def test_the_largest_constant_is_computed_before_the_store_fills():
    store, computed = Store(), []

    def constant(count):
        def compute():
            computed.append(count)
            return np.arange(count, dtype=np.float32)

        return Buffer(Role.CONSTANT, "f32", Poly.of(count), recipe=Recipe(str(count), compute))

    offsets = {count: store.offset(constant(count)) for count in (40, 3, 900)}
    data = store.contents()
    assert computed == [900, 40, 3]
    for count, offset in offsets.items():
        np.testing.assert_array_equal(data[offset:].view(np.float32)[:count], np.arange(count))
