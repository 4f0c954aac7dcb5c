"""What Paddle's two binary records share: little-endian fields, and a tensor's body."""

import logging
import math
import os
import struct
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pglite._checks import packed
from pglite._machine import slices
from pglite.errors import DataError, printable

VERSION = bytes(4)

_BFLOAT16 = 22  # which NumPy lacks: the upper half of a float32
_DTYPES = {
    0: "?", 1: "<i2", 2: "<i4", 3: "<i8", 4: "<f2", 5: "<f4", 6: "<f8", 19: "<u8", 20: "u1", 21: "i1",
    _BFLOAT16: "<u2", 23: "<c8", 24: "<c16",
}  # fmt: skip
_CODES = {np.dtype(name): code for code, name in _DTYPES.items() if code != _BFLOAT16}
_TYPE_TAG, _SIZE_TAG = 0x08, 0x10  # the descriptor's two protobuf fields
_MAX_AXES = 32
_BLOCK_BYTES = 1 << 22


class Body(NamedTuple):
    """Where a tensor's elements lie in its file."""

    code: int
    shape: tuple[int, ...]
    start: int


class Reader:
    """Checks each size against the bytes that are left before it allocates."""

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
        if found := self.number("<u4", "a version"):
            raise self.refusal(f"expected version 0 at byte {self._file.tell() - 4}, found {found}")

    def body(self) -> Body:
        """Reads up to the elements, and checks that all are there."""
        self.version()
        length = self.number("<u4", "the descriptor's length")
        fields = _varints(self.array("u1", min(length, 11 * (_MAX_AXES + 2)), "the descriptor").tobytes())
        tags, values = fields[::2], fields[1::2]
        if tags != [_TYPE_TAG, *[_SIZE_TAG] * (len(values) - 1)] or not 0 < len(values) <= _MAX_AXES + 1:
            raise self.refusal(f"expected a type and at most {_MAX_AXES} sizes in the descriptor")
        code, *shape = values
        if code not in _DTYPES:
            raise self.refusal(f"expected one of the type codes {', '.join(map(str, _DTYPES))}, found {code}")
        if math.prod(max(size, 1) for size in shape) >= 2**58:
            raise self.refusal(f"expected the sizes of a tensor, found {shape}")
        n_bytes = math.prod(shape) * np.dtype(_DTYPES[code]).itemsize
        if n_extra := self._require(n_bytes, f"the values of the shape {shape}"):
            message = "%s: the %d bytes after its first %s are not read"
            logging.getLogger("pglite").warning(message, printable(self._file.name), n_extra, self._record)
        return Body(code, tuple(shape), self._file.tell())

    def elements(self, body: Body, first: int, shape: tuple[int, ...]) -> NDArray[Any]:
        dtype = np.dtype(_DTYPES[body.code])
        self._file.seek(body.start + first * dtype.itemsize)
        values = self.array(dtype, math.prod(shape), "the values")
        return ((values.astype(np.uint32) << 16).view(np.float32) if body.code == _BFLOAT16 else values).reshape(shape)

    def rows(self, body: Body, index: int, count: int) -> NDArray[Any]:
        """Every `count`-th row from `index`, with memory for those and one block."""
        n_rows, *row_shape = body.shape
        width, wanted = math.prod(row_shape), range(index, n_rows, count)
        result = np.empty((len(wanted), *row_shape), self.elements(body, 0, (0,)).dtype)
        for part in slices(
            len(wanted) if width else 0, max(1, _BLOCK_BYTES // max(1, count * width * result.itemsize))
        ):
            own = wanted[part]
            result[part] = self.elements(body, own[0] * width, (own[-1] - own[0] + 1, *row_shape))[::count]
        return result

    def _require(self, n_bytes: int, what: str) -> int:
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
        code, values = _BFLOAT16, (values.view(np.uint32) >> 16).astype("<u2")
    elif (dtype := values.dtype.newbyteorder("<")) in _CODES:
        code, values = _CODES[dtype], packed(values, dtype)
    else:
        raise TypeError(f"Paddle's files hold {', '.join(map(str, _CODES))}, found {values.dtype}")
    descriptor = bytearray()
    for number in (_TYPE_TAG, code, *(field for size in values.shape for field in (_SIZE_TAG, size))):
        while number > 0x7F:
            descriptor.append(number & 0x7F | 0x80)
            number >>= 7
        descriptor.append(number)
    return [VERSION, struct.pack("<i", len(descriptor)), descriptor, values.reshape(-1).view(np.uint8)]


def _varints(data: bytes) -> list[int]:
    """Empty if the last one is cut."""
    numbers, number, shift = [], 0, 0
    for byte in data:
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            numbers.append(number)
            number = shift = 0
    return [] if shift else numbers
