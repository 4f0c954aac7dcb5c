"""A scratch of nameless files, which vanish with the process, however it ends."""

import os
import resource
import tempfile
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pglite._support.disk import naming
from pglite._support.machine import run_parts
from pglite._support.scratch import STRIPE_BYTES, FiledArray, Scratch, Span

_SEEK_BYTES = 32 << 10  # Reading this much more takes as long as one more call.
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
        def gather_span(span: slice, places: NDArray[np.intp]) -> None:
            content[places] = array.read(span).take(rows[places] - span.start, axis=0)

        self._for_spans(array, rows, gather_span)

    def scatter(self, array: FiledArray, rows: NDArray[np.integer], content: NDArray[Any]) -> None:
        def scatter_span(span: slice, places: NDArray[np.intp]) -> None:
            held = array.read(span)
            held[rows[places] - span.start] = content[places]
            self.write([Span(array, span.start, held)])

        self._for_spans(array, rows, scatter_span)

    def _for_spans(
        self, array: FiledArray, rows: NDArray[np.integer], visit: Callable[[slice, NDArray[np.intp]], None]
    ) -> None:
        """Visit ranges of the file that cover the rows, each with the places of the rows that lie in it."""

        def visit_stripe(places: NDArray[np.intp]) -> None:
            own = rows[places]
            span = slice(int(own.min()), int(own.max()) + 1)
            if (span.stop - span.start) * array.row_bytes <= len(own) * _SEEK_BYTES:
                visit(span, places)
                return
            for at in own.argsort(kind="stable").tolist():
                visit(slice(int(own[at]), int(own[at]) + 1), places[at : at + 1])

        run_parts(visit_stripe, array.by_stripe(rows), self.n_threads)


def allow_more_files() -> None:
    """Each array takes a file, and each node type has several."""
    with suppress(ValueError, OSError):
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))


class _NamelessFile:
    def __init__(self, folder: Path) -> None:
        with naming(folder):
            file = tempfile.TemporaryFile(buffering=0, dir=folder)  # noqa: SIM115
        self._descriptor = file.fileno()
        # Closing a large file takes a while. Were Python code to do it, a signal's handler could raise inside that,
        # where its exception would be ignored. This callback is C, and takes any arguments.
        _closers[self._descriptor] = weakref.ref(self, file.__exit__)  # type: ignore[arg-type]

    def read_into(self, content: NDArray[np.uint8], start: int) -> int:
        n_done = 0
        while n_done < len(content):
            n_read = os.preadv(self._descriptor, [content[n_done : n_done + STRIPE_BYTES].data], start + n_done)
            if not n_read:
                content[n_done:] = 0
                break
            n_done += n_read
        return n_done

    def write(self, content: NDArray[np.uint8], start: int) -> None:
        n_done = 0
        while n_done < len(content):
            n_done += os.pwrite(self._descriptor, content[n_done : n_done + STRIPE_BYTES].data, start + n_done)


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
