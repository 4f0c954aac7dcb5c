"""A scratch of nameless files, which vanish with the process, however it ends."""

import os
import resource
import tempfile
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pglite._core.file_rows import read_apart
from pglite._support.disk import naming
from pglite._support.machine import run_parts, slices
from pglite.scratch.arrays import STRIPE_BYTES, FiledArray, Scratch, Span

_SEEK_BYTES = 16 << 10  # Reading this much more takes as long as one more call.
_PART_ROWS = 1 << 10
_MOST_THREADS = 4  # Each holds pieces in memory, and a few keep a disk busy.

_closers: dict[int, weakref.ref[Any]] = {}  # There is one for each descriptor.


class DiskScratch(Scratch):
    """Scattered rows are read in the order of their file, in large pieces where they lie close enough."""

    piece_bytes = 1 << 20
    is_optional = True

    def __init__(self, folder: Path, n_threads: int) -> None:
        self.folder = folder
        self.n_threads = min(n_threads, _MOST_THREADS)
        self.n_read = 0
        self.n_written = 0
        self._counting = threading.Lock()

    def zeros(
        self, shape: tuple[int, ...], dtype: DTypeLike, *, first: int = 0, worker: int | None = None
    ) -> FiledArray:
        return FiledArray(self, (_NamelessFile(self.folder), 0), shape, dtype)

    def shelf(self) -> "_Shelf":
        return _Shelf(self)

    def read(self, spans: Sequence[Span]) -> None:
        for array, first_row, content in spans:
            file, start = array.place
            n_read = file.read_into(content.reshape(-1).view(np.uint8), start + first_row * array.row_bytes)
            with self._counting:
                self.n_read += n_read

    def write(self, spans: Sequence[Span]) -> None:
        for array, first_row, content in spans:
            file, start = array.place
            with naming(self.folder):
                file.write(content.reshape(-1).view(np.uint8), start + first_row * array.row_bytes)
            with self._counting:
                self.n_written += content.nbytes

    def gather(self, array: FiledArray, rows: NDArray[np.integer], content: NDArray[Any]) -> None:
        def read_rows(places: NDArray[np.intp]) -> None:
            file, start = array.place
            as_bytes = content.reshape(len(rows), -1).view(np.uint8)
            read_apart(file.descriptor, start, rows[places].astype(np.int64), places, as_bytes)
            with self._counting:
                self.n_read += len(places) * array.row_bytes

        def read_stripe(places: NDArray[np.intp]) -> None:
            own = rows[places]
            span = slice(int(own.min()), int(own.max()) + 1)
            if _are_close(array, span, len(own)):
                content[places] = array.read(span).take(own - span.start, axis=0)
            else:
                read_rows(places[own.argsort()])

        # Even if a few stripes have most of the rows, reading those one by one costs less than reading the file.
        if len(rows) and _are_close(array, slice(int(rows.min()), int(rows.max()) + 1), len(rows)):
            run_parts(read_stripe, array.by_stripe(rows), self.n_threads)
        else:
            order = rows.argsort()
            run_parts(read_rows, [order[part] for part in slices(len(rows), _PART_ROWS)], self.n_threads)

    def scatter(self, array: FiledArray, rows: NDArray[np.integer], content: NDArray[Any]) -> None:
        def write_stripe(places: NDArray[np.intp]) -> None:
            own = rows[places]
            span = slice(int(own.min()), int(own.max()) + 1)
            if not _are_close(array, span, len(own)):
                self.write([Span(array, int(rows[at]), content[at : at + 1]) for at in places.tolist()])
                return
            held = array.read(span)
            held[own - span.start] = content[places]
            self.write([Span(array, span.start, held)])

        run_parts(write_stripe, array.by_stripe(rows), self.n_threads)


def _are_close(array: FiledArray, span: slice, n_rows: int) -> bool:
    """Whether so many rows are read faster with all that lies between them."""
    return bool((span.stop - span.start) * array.row_bytes <= n_rows * _SEEK_BYTES)


def allow_more_files() -> None:
    """Each array takes a file, and each node type has several."""
    with suppress(ValueError, OSError):
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))


class _NamelessFile:
    def __init__(self, folder: Path) -> None:
        with naming(folder):
            file = tempfile.TemporaryFile(buffering=0, dir=folder)  # noqa: SIM115
        self.descriptor = file.fileno()
        # Closing a large file takes a while. Were Python code to do it, a signal's handler could raise inside that,
        # where its exception would be ignored. This callback is C, and takes any arguments.
        _closers[self.descriptor] = weakref.ref(self, file.__exit__)  # type: ignore[arg-type]

    def read_into(self, content: NDArray[np.uint8], start: int) -> int:
        n_done = 0
        while n_done < len(content):
            n_read = os.preadv(self.descriptor, [content[n_done : n_done + STRIPE_BYTES].data], start + n_done)
            if not n_read:
                content[n_done:] = 0
                break
            n_done += n_read
        return n_done

    def write(self, content: NDArray[np.uint8], start: int) -> None:
        n_done = 0
        while n_done < len(content):
            n_done += os.pwrite(self.descriptor, content[n_done : n_done + STRIPE_BYTES].data, start + n_done)


class _Shelf:
    """One file for many arrays, since a process may open only so many."""

    def __init__(self, scratch: DiskScratch) -> None:
        self._scratch = scratch
        self._file = _NamelessFile(scratch.folder)
        self._size = 0
        self._growing = threading.Lock()

    def put(self, array: NDArray[Any], worker: int | None = None) -> NDArray[Any]:
        with self._growing:
            start = self._size
            self._size += array.nbytes
        filed = FiledArray(self._scratch, (self._file, start), array.shape, array.dtype)
        self._scratch.write([Span(filed, 0, np.ascontiguousarray(array))])
        return filed.as_array()
