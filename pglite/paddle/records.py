"""Reads and writes what Paddle's two binary records share: little-endian fields, and the body of a tensor."""

import logging
import math
import os
import struct
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pglite._support.checks import packed
from pglite._support.machine import slices
from pglite.errors import DataError, printable

VERSION = bytes(4)

# NumPy lacks bfloat16, which is the upper half of a float32, so it is read as uint16 and then widened.
_BFLOAT16 = 22
# These are Paddle's type codes.
_DTYPES = {
    0: "?",
    1: "<i2",
    2: "<i4",
    3: "<i8",
    4: "<f2",
    5: "<f4",
    6: "<f8",
    19: "<u8",
    20: "u1",
    21: "i1",
    _BFLOAT16: "<u2",
    23: "<c8",
    24: "<c16",
}
_CODES = {np.dtype(name): code for code, name in _DTYPES.items() if code != _BFLOAT16}
# A tensor's descriptor is a protobuf message with one type field, and a size field for each axis.
_TYPE_TAG = 0x08
_SIZE_TAG = 0x10
_MAX_AXES = 32
# A field takes at most 11 bytes. There is room for one field too many, so that it is seen and refused.
_MAX_DESCRIPTOR_BYTES = 11 * (_MAX_AXES + 2)
_BLOCK_BYTES = 1 << 22


class TensorBody(NamedTuple):
    """A tensor's type code, its shape, and the byte of its file at which its elements start."""

    code: int
    shape: tuple[int, ...]
    start: int


class RecordReader:
    """A reader of one record's fields. It checks each size against the bytes that are left before it allocates."""

    def __init__(self, file: BinaryIO, record: str) -> None:
        self._file = file
        self._record = record
        self._size = os.fstat(file.fileno()).st_size

    def refusal(self, problem: str) -> DataError:
        return DataError(f"{printable(self._file.name)}: not a whole {self._record} file: {problem}")

    def array(self, dtype: DTypeLike, count: int, what: str) -> NDArray[Any]:
        self._require(count * np.dtype(dtype).itemsize, what)
        array = np.fromfile(self._file, dtype, count)
        if len(array) < count:
            raise self.refusal("it was cut while it was being read")
        return array

    def number(self, dtype: str, what: str) -> int:
        return int(self.array(dtype, 1, what)[0])

    def version(self) -> None:
        """Read a version field, and refuse any version but 0."""
        found = self.number("<u4", "a version")
        if found != 0:
            raise self.refusal(f"expected version 0 at byte {self._file.tell() - 4}, found {found}")

    def body(self) -> TensorBody:
        """The next tensor's body. This reads up to its elements, and checks that they are all there."""
        self.version()
        length = self.number("<u4", "the descriptor's length")
        descriptor = self.array("u1", min(length, _MAX_DESCRIPTOR_BYTES), "the descriptor")
        fields = _decode_varints(descriptor.tobytes())
        tags = fields[::2]
        values = fields[1::2]
        n_axes = len(values) - 1
        expected_tags = [_TYPE_TAG] + [_SIZE_TAG] * n_axes
        if tags != expected_tags or not 0 <= n_axes <= _MAX_AXES:
            raise self.refusal(f"expected a type and at most {_MAX_AXES} sizes in the descriptor")
        code, *shape = values
        if code not in _DTYPES:
            raise self.refusal(f"expected one of the type codes {', '.join(map(str, _DTYPES))}, found {code}")
        if math.prod(max(size, 1) for size in shape) >= 2**58:
            raise self.refusal(f"expected the sizes of a tensor, found {shape}")
        n_bytes = math.prod(shape) * np.dtype(_DTYPES[code]).itemsize
        n_extra = self._require(n_bytes, f"the values of the shape {shape}")
        if n_extra:
            message = "%s: the %d bytes after its first %s are not read"
            logging.getLogger("pglite").warning(message, printable(self._file.name), n_extra, self._record)
        return TensorBody(code, tuple(shape), self._file.tell())

    def elements(self, body: TensorBody, first: int, shape: tuple[int, ...]) -> NDArray[Any]:
        """An array of `shape`, read from the tensor's elements from the flat position `first` on."""
        dtype = np.dtype(_DTYPES[body.code])
        self._file.seek(body.start + first * dtype.itemsize)
        values = self.array(dtype, math.prod(shape), "the values")
        if body.code == _BFLOAT16:
            values = (values.astype(np.uint32) << 16).view(np.float32)
        return values.reshape(shape)

    def rows(self, body: TensorBody, index: int, count: int) -> NDArray[Any]:
        """Every `count`-th row from `index` on. Only those rows and one block of the file are held in memory."""
        n_rows, *row_shape = body.shape
        width = math.prod(row_shape)
        wanted = range(index, n_rows, count)
        dtype = self.elements(body, 0, (0,)).dtype
        result = np.empty((len(wanted), *row_shape), dtype)
        if width == 0:
            return result
        rows_per_block = max(1, _BLOCK_BYTES // (count * width * result.itemsize))
        for part in slices(len(wanted), rows_per_block):
            first = wanted[part][0]
            last = wanted[part][-1]
            block = self.elements(body, first * width, (last - first + 1, *row_shape))
            result[part] = block[::count]
        return result

    def _require(self, n_bytes: int, what: str) -> int:
        """Refuse the file unless `n_bytes` are left in it, and return how many follow those."""
        at = self._file.tell()
        if n_bytes > self._size - at:
            raise self.refusal(f"expected {n_bytes:,} bytes for {what} at byte {at:,}, found {self._size - at:,}")
        return self._size - at - n_bytes


def body_parts(values: NDArray[Any], bfloat16: bool) -> list[Any]:
    """A tensor's body, as buffers to write in turn."""
    if values.ndim > _MAX_AXES:
        raise ValueError(f"a tensor has at most {_MAX_AXES} axes, found {values.ndim}")
    if bfloat16:
        if values.dtype != np.float32 or (values.view(np.uint32) & 0xFFFF).any():
            raise ValueError("bfloat16 needs float32 values that it holds exactly; round them first")
        code = _BFLOAT16
        values = (values.view(np.uint32) >> 16).astype("<u2")
    else:
        dtype = values.dtype.newbyteorder("<")
        if dtype not in _CODES:
            raise TypeError(f"Paddle's files hold {', '.join(map(str, _CODES))}, found {values.dtype}")
        code = _CODES[dtype]
        values = packed(values, dtype)
    fields = [_TYPE_TAG, code]
    for size in values.shape:
        fields += [_SIZE_TAG, size]
    descriptor = _encode_varints(fields)
    return [VERSION, struct.pack("<i", len(descriptor)), descriptor, values.reshape(-1).view(np.uint8)]


def _encode_varints(numbers: list[int]) -> bytearray:
    """The numbers as protobuf varints: seven bits to a byte, with the top bit set on all but a number's last."""
    data = bytearray()
    for number in numbers:
        while number > 0x7F:
            data.append((number & 0x7F) | 0x80)
            number >>= 7
        data.append(number)
    return data


def _decode_varints(data: bytes) -> list[int]:
    """The numbers that a run of protobuf varints holds. The list is empty if the last one is cut short."""
    numbers = []
    number = 0
    shift = 0
    for byte in data:
        number |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            numbers.append(number)
            number = 0
            shift = 0
    return [] if shift else numbers
