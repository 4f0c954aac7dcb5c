"""Every way from 32 bits to 16 keeps a value that has diverged."""

import numpy as np
import pytest
from training.test_kernel import LAG, N_USES, make_pass

from pglite._core.kernels import skipgram, smoothing
from pglite._core.kernels.propagation import Kernels
from pglite._core.row_store import RowStore
from pglite._support.arrays import addresses_of
from pglite.training.skipgram.kernel import KernelSettings
from pglite.training.skipgram.passes import Pass
from pglite.training.tables import Side

# These are CUDA's NaN, its negative, x86's, NumPy's, one with a single low bit, the infinities, and 1.
BITS = [0x7FFFFFFF, 0xFFFFFFFF, 0xFFC00000, 0x7FC00000, 0x7F800001, 0x7F800000, 0xFF800000, 0x3F800000]
# The width makes both the vector loops and their tails run.
ROW = np.resize(np.uint32(BITS), (1, 75)).view(np.float32)
FIRST = np.zeros(1, np.int32)


def widened(halves):
    return (halves.astype(np.uint32) << 16).view(np.float32)


def test_rows_of_a_table():
    store = RowStore(ROW.size, 80, precision=16)
    store.reserve(1)
    store.scatter(FIRST, ROW)
    np.testing.assert_equal(widened(store.as_stored(FIRST)), ROW)


def test_rows_of_smoothing():
    halves = np.zeros((1, 2, ROW.size), np.uint16)
    smoothing.narrow(ROW, halves, 0)
    np.testing.assert_equal(widened(halves[:, 0]), ROW)


def test_rows_of_propagation(kernel):
    kernels = Kernels(kernel, ROW.size)
    packed = np.zeros((1, kernels.width // 2), np.uint32)
    found = np.zeros((1, kernels.width), np.float32)
    kernels.pack_rows(addresses_of(ROW), None, packed)
    kernels.gather(packed, FIRST, found)
    np.testing.assert_equal(found[:, : ROW.size], ROW)


@pytest.mark.parametrize("clip", [0, 1], ids=["added in place", "through the optimizer"])
def test_steps_that_are_rounded_at_random(kernel, clip):
    centers, contexts = np.full((2, 4, 16), 0x3F00, np.uint16)
    method = KernelSettings(
        kernel, 16, 5, "sigmoid", 2, 0.2, False, "sgd", clip, 0, 1, 1, None, N_USES, 1, precision=16
    )
    walks, *draws = make_pass(np.random.default_rng(0), 4, [2], window=1)
    work = Pass(np.arange(4), 4, walks, *draws, LAG, lr=float(ROW[0, 0]))
    skipgram.train(work, Side(addresses_of(centers)), Side(addresses_of(contexts)), method, np.zeros(1, np.uint8))
    assert np.isnan(widened(centers[walks])).all()
