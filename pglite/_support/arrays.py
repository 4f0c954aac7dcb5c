"""Array types and memory, and NumPy arrays as Arrow arrays and back without copies.

pyarrow's own converters import pandas where it is installed, which takes longer than training a small graph.
"""

import math
import mmap
import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from pglite._support.disk import naming

Keys: TypeAlias = NDArray[np.uint64]
Rows: TypeAlias = NDArray[np.int32]
Offsets: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float32]
MakeMatrix: TypeAlias = Callable[[int, int], Floats]  # It takes (n_rows, width), and returns zeros.

_CACHE_LINE = 64
_LEAST_MAPPED_BYTES = 1 << 20
_PART_KEYS = 1 << 18
_NUMBERS = map(np.dtype, ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"))
_DTYPES: dict[pa.DataType, np.dtype[Any]] = {pa.from_numpy_dtype(dtype): dtype for dtype in _NUMBERS}


def mapped_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Zeros that start on a cache line, and lie in huge pages if they are many.

    Their pages take no memory until they are written, and go back to the system when they are freed. malloc would keep
    arrays of up to 32 MB.
    """
    n_bytes = np.dtype(dtype).itemsize * math.prod(shape)
    if n_bytes < _LEAST_MAPPED_BYTES:
        raw = np.zeros(n_bytes + _CACHE_LINE, np.uint8)
        start = -raw.ctypes.data % _CACHE_LINE
        return raw[start : start + n_bytes].view(dtype).reshape(shape)
    try:
        memory = mmap.mmap(-1, n_bytes, mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"cannot allocate {n_bytes:,} bytes: {error.strerror}") from None
    with suppress(AttributeError, OSError):  # Not every system has huge pages.
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, dtype).reshape(shape)


def mapped_words(*shape: int) -> Keys:
    return mapped_zeros(shape, np.uint64)


def zero_matrix(n_rows: int, width: int) -> Floats:
    return mapped_zeros((n_rows, width), np.float32)


def filed_matrix(folder: Path, n_rows: int, width: int) -> Floats:
    """Zeros in a nameless file, of which the system keeps in memory only what it has room for."""
    n_bytes = 4 * n_rows * width
    with naming(folder), tempfile.TemporaryFile(dir=folder) as file:
        file.truncate(n_bytes)
        # Unless the space is reserved now, a full disk shows only at a later write, as a SIGBUS.
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, n_bytes)
        memory = mmap.mmap(file.fileno(), n_bytes)
        return np.frombuffer(memory, np.float32).reshape(n_rows, width)


def addresses_of(matrix: NDArray[Any]) -> NDArray[np.uintp]:
    """Where each row starts. The caller keeps the matrix alive."""
    return (matrix.ctypes.data + np.arange(len(matrix)) * matrix.strides[0]).astype(np.uintp)


def places_in_sorted(keys: Keys, wanted: Keys, places: Rows, order: NDArray[np.intp] | None = None) -> None:
    """Set the place of each wanted key among `keys`, or -1. Those ascend, or do so in that `order`."""
    places[:] = -1
    for start in range(0, len(wanted) if len(keys) else 0, _PART_KEYS):
        part = slice(start, start + _PART_KEYS)
        found = np.minimum(keys.searchsorted(wanted[part], sorter=order), len(keys) - 1)
        found = found if order is None else order[found]
        places[part] = np.where(keys[found] == wanted[part], found, -1)


def to_arrow(values: NDArray[Any]) -> pa.Array:
    """A vector as a plain array, a matrix as fixed-size lists."""
    values = np.ascontiguousarray(values)
    if values.dtype == np.bool_:
        bits = np.packbits(values, bitorder="little")
        return pa.Array.from_buffers(pa.bool_(), len(values), [None, pa.py_buffer(bits)])
    flat = pa.Array.from_buffers(_arrow_type(values.dtype), values.size, [None, pa.py_buffer(values)])
    return flat if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])


@cache
def _arrow_type(dtype: np.dtype[Any]) -> pa.DataType:
    return pa.from_numpy_dtype(dtype)


def to_numpy(array: pa.Array) -> NDArray[Any]:
    """The inverse of to_arrow, for arrays without nulls. Read-only."""
    if pa.types.is_fixed_size_list(array.type):
        return to_numpy(array.flatten()).reshape(len(array), array.type.list_size)
    if pa.types.is_boolean(array.type):
        return to_numpy(array.cast(pa.uint8())).view(np.bool_)
    if array.null_count:
        raise ValueError(f"expected an array without nulls, found {array.null_count}")
    dtype = _DTYPES[array.type]
    if not len(array):
        return np.frombuffer(b"", dtype)
    values = memoryview(array.buffers()[1]).toreadonly()
    return np.frombuffer(values, dtype, count=len(array), offset=array.offset * dtype.itemsize)


def strings(offsets: Offsets, text: NDArray[np.uint8] | bytes) -> pa.Array:
    """A large_string array whose string i is text[offsets[i]:offsets[i + 1]]."""
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(text)]
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)


def string_buffers(array: pa.Array) -> tuple[Offsets, NDArray[np.uint8]]:
    """The offsets and the text of a large_string array. This is the inverse of strings."""
    _, offset_buffer, text_buffer = array.buffers()
    if not len(array):
        return np.zeros(1, np.int64), np.empty(0, np.uint8)
    offsets = np.frombuffer(offset_buffer, np.int64, count=len(array) + 1, offset=8 * array.offset)
    text = np.frombuffer(text_buffer or b"", np.uint8)
    return offsets, text


def string_spans(offsets: Offsets, text: NDArray[np.uint8]) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """The bytes that `offsets` cover, which must be under 2 GiB, and each string's (start, length) in them."""
    spans = np.column_stack([offsets[:-1] - offsets[0], np.diff(offsets)]).astype(np.int32)
    return text[offsets[0] : offsets[-1]], spans


def packed_strings(encoded: Sequence[bytes]) -> pa.Array:
    """A large_string array of strings that are encoded already."""
    return strings(np.cumsum([0, *map(len, encoded)], dtype=np.int64), b"".join(encoded))


def string_array(names: Iterable[str]) -> pa.Array:
    return packed_strings([name.encode() for name in names]).cast(pa.string())


def named(codes: NDArray[np.integer], names: Sequence[str]) -> pa.Array:
    """names[code] for each code, as a string array."""
    return string_array(names).take(to_arrow(codes))


def widened(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Strings with 64-bit offsets, so that a result made of them may exceed 2 GiB. Other values stay as they are."""
    return column.cast(pa.large_string()) if column.type in (pa.string(), pa.string_view()) else column


def decoded(column: pa.Array) -> pa.Array:
    """The values of a column that may be dictionary-encoded."""
    if not pa.types.is_dictionary(column.type):
        return column
    # Polars makes dictionaries of string views, which Arrow's take does not support.
    return widened(column.dictionary).take(column.indices)


def unit(rows: Floats) -> Floats:
    """The rows scaled to length 1. A row of zeros stays as it is."""
    lengths = np.sqrt(np.add.reduce(rows * rows, axis=1, keepdims=True))
    lengths[~(lengths > 0)] = 1
    return np.asarray(rows / lengths, np.float32)
