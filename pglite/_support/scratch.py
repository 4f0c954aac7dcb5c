"""Arrays in nameless files, for what does not fit in memory. The files vanish with the process, however it ends."""

import math
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pglite._support.disk import naming
from pglite._support.machine import run_parts, slices

_PIECE_BYTES = 4 << 20
_SEEK_BYTES = 32 << 10  # Reading this much more takes as long as one more call.
_MOST_THREADS = 4  # Each holds pieces in memory, and a few keep a disk busy.

_current: ContextVar["Scratch | None"] = ContextVar("scratch", default=None)


class Scratch:
    """A folder for such files, and the count of what has gone through them."""

    def __init__(self, folder: Path, n_threads: int) -> None:
        self.folder = folder
        self.n_threads = min(n_threads, _MOST_THREADS)
        self.n_read = 0
        self.n_written = 0
        self.lock = threading.Lock()

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> "FiledArray":
        return FiledArray(_NamelessFile(self), 0, shape, np.dtype(dtype))

    def copy_of(self, array: NDArray[Any]) -> NDArray[Any]:
        filed = self.zeros(array.shape, array.dtype)
        filed[:] = array
        return filed.as_array()


@contextmanager
def scratch_in(folder: Path | None, n_threads: int) -> Iterator[None]:
    """Within this, work may go on from disk. Without a folder it may not."""
    token = _current.set(None if folder is None else Scratch(folder, n_threads))
    try:
        yield
    finally:
        _current.reset(token)


def current_scratch() -> Scratch | None:
    return _current.get()


def scratch_of(array: object) -> Scratch | None:
    """It is None for an array in memory."""
    return array.scratch if isinstance(array, FiledArray) else None


def in_memory(array: NDArray[Any]) -> NDArray[Any]:
    filed = cast(object, array)
    return filed.read(slice(0, len(filed))) if isinstance(filed, FiledArray) else array


class _NamelessFile:
    def __init__(self, scratch: Scratch) -> None:
        self.scratch = scratch
        with naming(scratch.folder), tempfile.TemporaryFile(dir=scratch.folder) as file:
            self._descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)

    def read_into(self, array: NDArray[Any], start: int) -> None:
        """What has never been written is zeros."""
        content = array.reshape(-1).view(np.uint8)
        n_done = 0
        while n_done < len(content):
            n_read = os.preadv(self._descriptor, [content[n_done : n_done + _PIECE_BYTES].data], start + n_done)
            if not n_read:
                content[n_done:] = 0
                break
            n_done += n_read
        with self.scratch.lock:
            self.scratch.n_read += n_done

    def write(self, array: NDArray[Any], start: int) -> None:
        content = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        n_done = 0
        with naming(self.scratch.folder):
            while n_done < len(content):
                n_done += os.pwrite(self._descriptor, content[n_done : n_done + _PIECE_BYTES].data, start + n_done)
        with self.scratch.lock:
            self.scratch.n_written += n_done


class Shelf:
    """One file for many arrays, since a process may open only so many. Any thread may put one there."""

    def __init__(self, scratch: Scratch) -> None:
        self._file = _NamelessFile(scratch)
        self._size = 0

    def put(self, array: NDArray[Any]) -> NDArray[Any]:
        with self._file.scratch.lock:
            start = self._size
            self._size += array.nbytes
        self._file.write(array, start)
        return FiledArray(self._file, start, array.shape, array.dtype).as_array()


class FiledArray:
    """It is indexed like an array: by a slice, a mask or numbers of rows, and then by any slice of columns.

    Scattered rows are read in the order of the file, in large pieces where they lie close enough. Threads may write at
    once if their ranges of rows do not overlap. What NumPy would give as a view comes read-only, and nothing reads the
    whole array unasked. So code that takes it for an array in memory fails, and does not lose a change.
    """

    def __init__(self, file: _NamelessFile, start: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.scratch = file.scratch
        self.shape = shape
        self.dtype = dtype
        self._file = file
        self._start = start
        self._row_shape = shape[1:]
        self._row_bytes = max(1, dtype.itemsize * math.prod(shape[1:]))
        self._columns: slice | None = None  # A view shows only these of the file's columns.

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, *arguments: object, **keywords: object) -> None:
        raise TypeError("an array on disk must be read in pieces")

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def as_array(self) -> NDArray[Any]:
        """The same, for code that only indexes its arrays."""
        return cast(NDArray[Any], self)

    def read(self, rows: slice, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """Whole rows of the file."""
        out = np.empty((rows.stop - rows.start, *self._row_shape), self.dtype) if out is None else out
        self._file.read_into(out, self._start + rows.start * self._row_bytes)
        return out

    def append(self, rows: NDArray[Any]) -> None:
        self._write(len(self), rows.astype(self.dtype, copy=False))
        self.shape = (len(self) + len(rows), *self.shape[1:])

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple):
            rows, columns = index
            view = self._view(columns)
            return view if isinstance(rows, slice) and rows == slice(None) else view[rows]
        if isinstance(index, slice):
            result = self._shown(self.read(self._range(index)))
            result.flags.writeable = False
            return result
        rows = self._numbers(index)
        result = np.empty((len(rows), *self.shape[1:]), self.dtype)

        def gather(span: slice, places: NDArray[np.intp]) -> None:
            result[places] = self._shown(self.read(span)).take(rows[places] - span.start, axis=0)

        self._for_spans(rows, gather)
        return result

    def __setitem__(self, index: Any, values: Any) -> None:
        """`values` are one number, or have a row for each row. They may lie on disk too."""
        if isinstance(index, tuple):
            self._view(index[1])[index[0]] = values
            return
        rows = self._range(index) if isinstance(index, slice) else self._numbers(index)
        n_rows = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
        for part in slices(n_rows, max(1, _PIECE_BYTES // self._row_bytes)):
            own = values if np.isscalar(values) else values[part]
            if isinstance(rows, slice):
                self._set_range(slice(rows.start + part.start, rows.start + part.stop), own)
            else:
                self._scatter(rows[part], own)

    def _set_range(self, span: slice, values: Any) -> None:
        if self._columns is None:
            content = np.broadcast_to(np.asarray(values, self.dtype), (span.stop - span.start, *self._row_shape))
        else:
            content = self.read(span)
            self._shown(content)[:] = values
        self._write(span.start, content)

    def _scatter(self, rows: NDArray[np.integer], values: Any) -> None:
        def scatter(span: slice, places: NDArray[np.intp]) -> None:
            content = self.read(span)
            self._shown(content)[rows[places] - span.start] = values if np.isscalar(values) else values[places]
            self._write(span.start, content)

        self._for_spans(rows, scatter)

    def _for_spans(self, rows: NDArray[np.integer], visit: Callable[[slice, NDArray[np.intp]], None]) -> None:
        """Visit ranges of the file that cover the rows, each with the places of the rows that lie in it."""
        piece_rows = max(1, _PIECE_BYTES // self._row_bytes)
        # NumPy sorts integers of up to 16 bits in linear time.
        pieces = (rows // piece_rows).astype(np.min_scalar_type(len(self) // piece_rows))
        groups = np.split(pieces.argsort(kind="stable"), np.bincount(pieces).cumsum()[:-1])

        def visit_piece(places: NDArray[np.intp]) -> None:
            own = rows[places]
            span = slice(int(own.min()), int(own.max()) + 1)
            if (span.stop - span.start) * self._row_bytes <= len(own) * _SEEK_BYTES:
                visit(span, places)
                return
            for at in own.argsort(kind="stable").tolist():
                visit(slice(int(own[at]), int(own[at]) + 1), places[at : at + 1])

        run_parts(visit_piece, [places for places in groups if len(places)], self.scratch.n_threads)

    def _write(self, first_row: int, content: NDArray[Any]) -> None:
        self._file.write(content, self._start + first_row * self._row_bytes)

    def _shown(self, content: NDArray[Any]) -> NDArray[Any]:
        return content if self._columns is None else content[:, self._columns]

    def _view(self, columns: slice) -> "FiledArray":
        first = 0 if self._columns is None else self._columns.start
        start, stop, _ = columns.indices(self.shape[1])
        if stop - start == self.shape[1]:
            return self
        view = copy(self)
        view._columns = slice(first + start, first + stop)
        view.shape = (len(self), stop - start)
        return view

    def _range(self, index: slice) -> slice:
        start, stop, step = index.indices(len(self))
        if step != 1:
            raise IndexError("an array on disk takes no slice with a step")
        return slice(start, max(start, stop))

    def _numbers(self, index: NDArray[Any]) -> NDArray[np.integer]:
        rows = np.flatnonzero(index) if index.dtype == np.bool_ else index
        if len(rows) and not 0 <= rows.min() <= rows.max() < len(self):
            raise IndexError(f"expected rows from 0 up to {len(self)}, found {rows.min()} to {rows.max()}")
        return rows
