"""Turns Arrow's other ways of holding text into the one that its kernels all take."""

import binascii

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pglite._support.arrays import strings, to_arrow, to_numpy

_UUID_BYTES = 16
_UUID_LENGTH = 36
_UUID_DASHES = [8, 12, 16, 20]  # A dash stands before each of these hexadecimal digits.
_OTHER_TEXTS = (pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view(), pa.uuid())


def is_plain(kind: pa.DataType) -> bool:
    """Whether the type holds no string views, bytes or UUIDs, and no dictionary inside a list."""
    if pa.types.is_dictionary(kind):
        return is_plain(kind.value_type)
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return is_plain(kind.value_type) and not pa.types.is_dictionary(kind.value_type)
    return kind not in _OTHER_TEXTS and not pa.types.is_fixed_size_binary(kind)


def as_plain(column: pa.Array) -> pa.Array:
    """The same values in a plain type. Bytes that are neither a UUID nor UTF-8 raise ArrowInvalid."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return as_plain(column.dictionary).take(column.indices)
    if is_plain(kind):
        return column
    if pa.types.is_nested(kind):
        lengths = np.zeros(len(column), np.int64)
        lengths[to_numpy(column.is_valid())] = to_numpy(pc.list_value_length(column).drop_null())
        offsets = to_arrow(np.r_[0, lengths.cumsum()])
        return pa.LargeListArray.from_arrays(offsets, as_plain(column.flatten()), mask=column.is_null())
    if kind == pa.uuid():
        return _uuid_texts(column.storage)
    if kind == pa.binary(_UUID_BYTES):
        return _uuid_texts(column)
    return column.cast(pa.large_string())


def _uuid_texts(uuids: pa.Array) -> pa.Array:
    """A null becomes empty, as it is in a text file."""
    lengths = _UUID_LENGTH * to_numpy(uuids.is_valid()).astype(np.int64)
    present = uuids.drop_null()
    stored = memoryview(present.buffers()[1] or b"")[present.offset * _UUID_BYTES :]
    digits = np.frombuffer(binascii.hexlify(stored[: len(present) * _UUID_BYTES]), np.uint8)
    texts = np.insert(digits.reshape(-1, 2 * _UUID_BYTES), _UUID_DASHES, ord("-"), axis=1)
    return strings(np.r_[0, lengths.cumsum()], texts.tobytes())
