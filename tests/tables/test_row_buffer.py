import numpy as np
import pytest

from pglite import RowBuffer


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_growth_keeps_rows_and_adds_zeros(dtype):
    buffer = RowBuffer(3, dtype)
    for row in range(40):
        assert not buffer.get(row, grow=True).any()
        buffer.get(row)[:] = row
        assert buffer.values.ctypes.data % 64 == 0
    assert buffer.values.dtype == dtype
    assert buffer.values[:, 0].tolist() == list(range(40))


def test_rows_are_zero_again_after_shrinking():
    buffer = RowBuffer(2)
    buffer.resize(3)
    buffer.values[:] = 7
    buffer.resize(1)
    buffer.resize(3)
    assert buffer.values.tolist() == [[7, 7], [0, 0], [0, 0]]


def test_an_earlier_view_outlives_a_growth():
    buffer = RowBuffer(2)
    view = buffer.get(0, grow=True)
    view[:] = 5
    buffer.resize(100_000)
    del buffer
    assert view.tolist() == [5, 5]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_callers_buffer_takes_an_exact_fit_and_no_more(dtype):
    memory = np.zeros(13, dtype)
    buffer = RowBuffer(4, dtype, memory)
    buffer.resize(3)
    buffer.get(2)[:] = 1
    assert (len(buffer), memory.sum()) == (3, 4)
    with pytest.raises(ValueError, match="holds 3 rows"):
        buffer.resize(4)
    with pytest.raises(IndexError):
        buffer.get(3, grow=True)


@pytest.mark.parametrize(
    "call",
    [
        lambda: RowBuffer(0),
        lambda: RowBuffer(2, "int32"),
        lambda: RowBuffer(2, buffer=b"read only"),
        lambda: RowBuffer(2, buffer=np.zeros(4, np.float64)),
        lambda: RowBuffer(2).resize(-1),
        lambda: RowBuffer(2).get(-1),
    ],
)
def test_bad_calls_raise(call):
    with pytest.raises((ValueError, TypeError, IndexError)):
        call()
