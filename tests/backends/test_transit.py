import numpy as np
import pytest

from pglite._core.kernels import transit
from pglite._support.arrays import addresses_of


@pytest.mark.parametrize("width", [1, 7, 16, 130, 1024])
def test_only_changes_reach_a_table_and_they_keep_eight_bits(width):
    rng = np.random.default_rng(0)
    table = (rng.normal(size=(40, width)) * 10.0 ** rng.integers(-9, 9, (40, 1))).astype(np.float32)
    before, rows = table.copy(), addresses_of(table)[::2].copy()
    packed, changes = np.empty((2, 20, width), np.uint16)
    transit.pack(rows, packed)
    transit.unpack(packed, pulled := np.empty((20, width), np.float32))
    np.testing.assert_allclose(pulled, table[::2], rtol=2**-8)

    pulled[10:] *= 3
    transit.pack_changes(pulled, packed, changes, np.full(20, 0.5, np.float32))
    transit.add_changes(rows, changes, 0)
    np.testing.assert_allclose(table[20::2], 2 * before[20::2], rtol=2**-8)
    np.testing.assert_equal((table[:20], table[1::2]), (before[:20], before[1::2]))

    transit.add_changes(rows, changes, 0.5)
    assert np.abs(table[::2]).max() == 0.5
