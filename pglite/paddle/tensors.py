"""Reads and writes the LoDTensor files of Paddle's save operator."""

import math
import os
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike, NDArray

from pglite._support.checks import as_part, as_shape, in_range
from pglite._support.disk import replacing
from pglite.cuda.runtime import on_host
from pglite.errors import printable
from pglite.lod.tensor import LoDTensor, as_tensor
from pglite.paddle.records import VERSION, RecordReader, body_parts

_MAX_LEVELS = 1024


def read_tensor(
    path: str | os.PathLike[str],
    part: tuple[int, int] | None = None,
    *,
    seek: int | None = None,
    shape: Sequence[int] | None = None,
) -> LoDTensor:
    """The tensor in a file, or a piece of it, which has no LoD. A cut or malformed file is a DataError.

    `part` = (index, count) takes the rows index, index + count... `seek` and `shape` take that many elements from
    that flat position. bfloat16 comes as float32.
    """
    if (seek is None) != (shape is None) or (seek is not None and part is not None):
        raise ValueError("pass part, or both seek and shape, or none of them")
    with Path(path).open("rb") as file:
        reader = RecordReader(file, "LoDTensor")
        reader.version()
        lod = _read_lod(reader)
        body = reader.body()
        if part is not None:
            if not body.shape:
                raise ValueError(f"{printable(path)} holds a scalar, which has no rows to take a part of")
            index, count = as_part(part)
            return LoDTensor(reader.rows(body, index, count))
        if seek is not None:
            first = in_range("seek", seek, 0)
            sizes = as_shape(shape)
            if first + math.prod(sizes) > math.prod(body.shape):
                raise ValueError(
                    f"{printable(path)} holds {math.prod(body.shape):,} elements, "
                    f"so the shape {list(sizes)} does not fit from {first:,}"
                )
            return LoDTensor(reader.elements(body, first, sizes))
        values = reader.elements(body, 0, body.shape)
        try:
            return LoDTensor(values, lod)
        except ValueError as error:
            raise reader.refusal(str(error)) from None


def write_tensor(path: str | os.PathLike[str], tensor: LoDTensor | ArrayLike, *, bfloat16: bool = False) -> None:
    """Write the bytes that Paddle would, in one atomic step. `bfloat16` stores float32 values that it holds exactly."""
    tensor = as_tensor(tensor, "tensor")
    parts = [VERSION, struct.pack("<Q", len(tensor.lod))]
    for level in tensor.lod:
        parts += [struct.pack("<Q", level.nbytes), level.astype("<u8").tobytes()]
    parts += body_parts(on_host(tensor.values), bfloat16)
    with replacing(Path(path)) as file:
        file.writelines(parts)


def _read_lod(reader: RecordReader) -> list[NDArray[Any]]:
    """The offsets of each level of a tensor's nested sequences."""
    n_levels = reader.number("<u8", "the count of levels")
    if n_levels > _MAX_LEVELS:
        raise reader.refusal(f"expected at most {_MAX_LEVELS:,} levels, found {n_levels:,}")
    lod = []
    for depth in range(n_levels):
        n_bytes = reader.number("<u8", f"the size of level {depth}")
        if n_bytes % 8:
            raise reader.refusal(f"expected 8 bytes for each offset of level {depth}, found {n_bytes:,} in all")
        lod.append(reader.array("<i8", n_bytes // 8, f"level {depth}"))
    return lod
