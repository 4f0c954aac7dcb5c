"""LoDTensor: one flat array, and offsets that cut it into nested sequences."""

import math
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from pglite._core import spans
from pglite._support.arrays import Offsets, to_arrow, to_numpy
from pglite._support.checks import as_integers, as_numbers, packed
from pglite.cuda.runtime import as_array, is_on_device, on_host, upload


class LoDTensor:
    """The rows of `values`, cut into sequences by `lod`: a list of offset arrays, outermost first.

    Each level rises from 0 to the number of sequences in the next, and the last to the number of rows. Values are
    shared with the caller, not copied, and so are read-only int64 offsets. Values may lie on a GPU; offsets are
    kept on the host.
    """

    def __init__(self, values: ArrayLike, lod: Iterable[ArrayLike] = ()) -> None:
        self._values = as_values("values", values).view()
        self._lod = as_levels(lod)
        if self._lod:
            if not self._values.ndim:
                raise ValueError("values must have rows for a LoD to cut, found a scalar")
            if self._lod[-1][-1] != len(self._values):
                raise ValueError(
                    f"the last level of lod must end at the {len(self._values)} rows of values, "
                    f"found {self._lod[-1][-1]}"
                )

    @property
    def values(self) -> NDArray[Any]:
        """The rows of all sequences."""
        return self._values.view()

    @property
    def lod(self) -> list[Offsets]:
        """Read-only int64 offsets for each level, outermost first."""
        return [level.view() for level in self._lod]

    def __len__(self) -> int:
        """The number of outermost sequences or, without a LoD, of rows."""
        return len(self._lod[0]) - 1 if self._lod else len(self._values)

    def __repr__(self) -> str:
        sequences = "".join(f"{len(level) - 1:,} sequences of " for level in self._lod)
        return f"<LoDTensor: {sequences}{self._values.dtype} {list(self._values.shape)}>"

    def to_arrow(self) -> pa.Array:
        """An Arrow array with a large list for each level, and a fixed-size list for each axis of a row.

        It shares the memory of values that lie on the host.
        """
        tensor = checked(self)
        values = on_host(tensor._values)
        if not values.ndim or 0 in values.shape[1:] or values.dtype.kind == "c" or values.itemsize > 8:
            raise ValueError(f"Arrow cannot hold {values.dtype} values of the shape {values.shape}")
        native = packed(values, values.dtype.newbyteorder("="))
        array = to_arrow(native.reshape(-1))
        for size in reversed(values.shape[1:]):
            array = pa.FixedSizeListArray.from_arrays(array, size)
        for level in reversed(tensor._lod):
            array = pa.LargeListArray.from_arrays(to_arrow(level), array)
        return array

    @classmethod
    def from_arrow(cls, array: pa.Array | pa.ChunkedArray) -> Self:
        """The inverse of to_arrow, for any nest of lists of numbers. Shared values are read-only. Nulls are refused."""
        if isinstance(array, pa.ChunkedArray) and array.num_chunks > 1:
            # The chunks are joined here, since Arrow cannot join lists whose 32-bit offsets would overflow.
            parts = [cls.from_arrow(chunk) for chunk in array.chunks]
            levels = zip(*(part.lod for part in parts), strict=True)
            lod = [_joined_offsets(level) for level in levels]
            return cls(np.concatenate([part.values for part in parts]), lod)
        if isinstance(array, pa.ChunkedArray):
            array = array.chunk(0) if array.num_chunks else array.combine_chunks()
        if not isinstance(array, pa.Array):
            raise TypeError(f"array must be a pyarrow Array or ChunkedArray, found {type(array).__name__}")
        values, lod = _unnest(array)
        return cls(values, lod)


def _joined_offsets(pieces: Iterable[Offsets]) -> Offsets:
    lengths = [np.diff(offsets) for offsets in pieces]
    return np.concatenate([[0], *lengths]).cumsum()


def _unnest(array: pa.Array) -> tuple[NDArray[Any], list[Offsets]]:
    """Take nested lists apart, from the outside in, into their numbers and a level for each list of varying size."""
    lod: list[Offsets] = []
    shape = [len(array)]  # After the number of rows come the sizes of the fixed-size lists since the last level.
    while True:
        if array.null_count:
            raise ValueError(f"array must hold no nulls, found {array.null_count}; use fill_null to replace them")
        if isinstance(array, pa.FixedSizeListArray):
            shape.append(array.type.list_size)
        elif pa.types.is_list(array.type) or pa.types.is_large_list(array.type):
            # A fixed-size list outside this one is no axis of a row, so it becomes a level too.
            for axis in range(1, len(shape)):
                n_lists = math.prod(shape[:axis])
                lod.append(np.arange(n_lists + 1) * shape[axis])
            offsets = to_numpy(array.offsets) if len(array) else np.zeros(1, np.int64)
            if offsets[0]:  # The offsets of a sliced array do not start at 0.
                offsets = offsets - offsets[0]
            lod.append(offsets)
            shape = [int(offsets[-1])]
        else:
            break
        array = array.flatten()
    if not (pa.types.is_integer(array.type) or pa.types.is_floating(array.type) or array.type == pa.bool_()):
        raise TypeError(f"array must hold numbers or lists of them, found {array.type}")
    return to_numpy(array).reshape(shape), lod


def unchecked(values: NDArray[Any], lod: list[Offsets]) -> LoDTensor:
    """A tensor made without any check, for arrays that a kernel has just produced."""
    tensor = LoDTensor.__new__(LoDTensor)
    tensor._values = values
    tensor._lod = [_read_only(level) for level in lod]
    return tensor


def checked(tensor: object, name: str = "x") -> LoDTensor:
    """A tensor checked anew, since even read-only offsets may have a writable twin."""
    if not isinstance(tensor, LoDTensor):
        raise TypeError(f"{name} must be a LoDTensor, found {type(tensor).__name__}")
    return LoDTensor(tensor._values, tensor._lod)


def as_tensor(x: LoDTensor | ArrayLike, name: str = "x") -> LoDTensor:
    """`x` as a checked tensor. A plain array counts as a tensor without a LoD."""
    return checked(x) if isinstance(x, LoDTensor) else LoDTensor(as_values(name, x))


def as_values(name: str, values: ArrayLike) -> NDArray[Any]:
    """The values as a NumPy array, or as a cupy array if they lie on a GPU."""
    array: NDArray[Any] = as_array(values) if is_on_device(values) else as_numbers(name, values)
    return array


def as_levels(lod: Iterable[ArrayLike]) -> list[Offsets]:
    """The levels of a LoD as read-only int64 offsets, checked on their own and against each other."""
    if not isinstance(lod, Iterable):
        raise TypeError(f"lod must be a list of offset arrays, found {type(lod).__name__}")
    levels: list[Offsets] = []
    for depth, given in enumerate(lod):
        if np.isscalar(given):
            raise ValueError("lod must be a list of offset arrays, such as [[0, 2, 5]], found a flat list")
        name = f"level {depth} of lod"
        level = as_integers(f"offsets of level {depth}", on_host(given), np.int64)
        if level.flags.writeable:  # Its owner may reuse it, and Arrow trusts the offsets that it is given.
            level = level.copy()
        if not len(level):
            raise ValueError(f"{name} must start at 0, found no offsets")
        if level[0] != 0:
            raise ValueError(f"{name} must start at 0, found {level[0]}")
        falls = level[1:] < level[:-1]
        if falls.any():
            at = int(falls.argmax())
            raise ValueError(f"{name} must not fall, found {level[at]} and then {level[at + 1]} at place {at + 1}")
        if levels and levels[-1][-1] != len(level) - 1:
            raise ValueError(
                f"level {depth - 1} of lod must end at the {len(level) - 1} sequences of level {depth}, "
                f"found {levels[-1][-1]}"
            )
        levels.append(_read_only(level))
    return levels


def row_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    """The array as a matrix of bytes with the same rows. It is a view if the array is contiguous."""
    size = array.itemsize * math.prod(array.shape[1:])
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).reshape(len(array), size)


def take_spans(
    values: NDArray[Any], offsets: Offsets, picks: NDArray[Any], first: int = 0
) -> tuple[NDArray[Any], Offsets]:
    """The spans of rows numbered picks - first, and their new offsets. A number with no span gives an empty one."""
    if is_on_device(values):
        rows, new_offsets = take_spans(np.arange(len(values)), offsets, picks, first)
        return values[upload(rows)], new_offsets
    taken, new_offsets = spans.take(row_bytes(values), offsets, picks, first)
    return taken.reshape(-1).view(values.dtype).reshape(len(taken), *values.shape[1:]), new_offsets


def _read_only(array: Offsets) -> Offsets:
    view = array.view()
    view.flags.writeable = False
    return view
