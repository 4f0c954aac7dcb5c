"""The twins of pglite._core.spans, for values on the card and offsets on the host."""

import numpy as np

from pglite._arrays import Offsets
from pglite.cuda.runtime import Array, Kernel, cupy, upload

UNITS = {1: "u8", 2: "short", 4: "u32", 8: "u64"}


def pad(items: Array, offsets: Offsets, dense: Array, exact: bool) -> int:
    return _copy("pad", items, offsets.copy(), dense, exact)


def unpad(dense: Array, offsets: Offsets, items: Array) -> int:
    return _copy("unpad", items, offsets.copy(), dense, False)


def _copy(name: str, items: Array, offsets: Offsets, dense: Array, exact: bool) -> int:
    """`items` are flat. Returns the first span that is out of order, out of range or not exact, or -1."""
    starts, stops, (n_spans, width) = offsets[:-1], offsets[1:], dense.shape
    bad = (starts < 0) | (starts > stops) | (stops > len(items))
    if exact:
        bad |= (stops != starts) & (stops - starts != width)
    if bad.any():
        return int(bad.argmax())
    n_units = -(-items.itemsize // 8)
    items, dense = (cupy().ascontiguousarray(each).reshape(each.size) for each in (items, dense))
    Kernel("spans.cu", name, UNIT=UNITS[items.itemsize // n_units])(
        dense.size * n_units,
        items=items.view(np.uint8) if items.size else None,
        offsets=upload(offsets),
        n_spans=n_spans,
        item_units=n_units,
        row_units=width * n_units,
        dense=dense.view(np.uint8) if dense.size else None,
    )
    return -1
