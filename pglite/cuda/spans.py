"""The GPU's versions of pglite._core.spans, for values on the GPU and offsets on the host."""

import numpy as np

from pglite._support.arrays import Offsets
from pglite._support.machine import ceil_div
from pglite.cuda.runtime import Array, Kernel, cupy, upload

UNITS = {1: "u8", 2: "short", 4: "u32", 8: "u64"}  # The kernels copy items as C integers of one of these sizes.


def pad(items: Array, offsets: Offsets, dense: Array, exact: bool) -> int:
    return _copy("pad", items, offsets.copy(), dense, exact)


def unpad(dense: Array, offsets: Offsets, items: Array) -> int:
    return _copy("unpad", items, offsets.copy(), dense, False)


def _copy(name: str, items: Array, offsets: Offsets, dense: Array, exact: bool) -> int:
    """Copy between flat `items` and `dense`. Returns the first span that is out of order, range or length, or -1."""
    starts = offsets[:-1]
    stops = offsets[1:]
    n_spans, width = dense.shape
    bad = (starts < 0) | (starts > stops) | (stops > len(items))
    if exact:
        bad |= (stops != starts) & (stops - starts != width)
    if bad.any():
        return int(bad.argmax())
    n_units = ceil_div(items.itemsize, 8)
    items = cupy().ascontiguousarray(items).reshape(items.size)
    dense = cupy().ascontiguousarray(dense).reshape(dense.size)
    kernel = Kernel("spans.cu", name, UNIT=UNITS[items.itemsize // n_units])
    kernel(
        dense.size * n_units,
        items=items.view(np.uint8) if items.size else None,
        offsets=upload(offsets),
        n_spans=n_spans,
        item_units=n_units,
        row_units=width * n_units,
        dense=dense.view(np.uint8) if dense.size else None,
    )
    return -1
