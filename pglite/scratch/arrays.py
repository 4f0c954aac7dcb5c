"""Arrays that do not fit in this process. They lie in files, or in the memory of a cluster's workers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from itertools import pairwise
from typing import Any, NamedTuple, Protocol, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pglite._support.machine import ceil_div, free_memory, ordered_map, run_parts, slices

T = TypeVar("T")
R = TypeVar("R")

STRIPE_BYTES = 4 << 20

_current: ContextVar["Scratch | None"] = ContextVar("scratch", default=None)


class Span(NamedTuple):
    """Consecutive whole rows of an array, and the memory that they are read into or written from."""

    array: "FiledArray"
    first_row: int
    content: NDArray[Any]


class Shelf(Protocol):
    """Room for many arrays that are written once. Any thread of any worker may put one there."""

    def put(self, array: NDArray[Any], worker: int | None = None) -> NDArray[Any]: ...


class Scratch(ABC):
    """A place for such arrays, with the workers that compute on them. By default the one worker is this process.

    A function for the workers may run in other processes. So it must be fit to pickle, and only its result and what
    it writes to arrays of this scratch will be seen.
    """

    n_workers = 1
    n_threads: int  # A worker moves rows on this many threads.
    piece_bytes: int  # A call should read about this much, to be worth its fixed cost.
    is_optional: bool  # If so, what fits in memory stays there.

    @abstractmethod
    def zeros(
        self, shape: tuple[int, ...], dtype: DTypeLike, *, first: int = 0, worker: int | None = None
    ) -> "FiledArray":
        """It lies whole on one `worker`, or else in stripes on all, as if `first` rows came before it."""

    @abstractmethod
    def shelf(self) -> Shelf: ...

    @abstractmethod
    def read(self, spans: Sequence[Span]) -> None:
        """What has never been written is zeros."""

    @abstractmethod
    def write(self, spans: Sequence[Span]) -> None: ...

    @abstractmethod
    def gather(self, array: "FiledArray", rows: NDArray[np.integer], content: NDArray[Any]) -> None:
        """Read scattered whole rows into `content`."""

    @abstractmethod
    def scatter(self, array: "FiledArray", rows: NDArray[np.integer], content: NDArray[Any]) -> None: ...

    def free_memory(self) -> int:
        """The bytes that a worker may take for one task."""
        return free_memory()

    def view(self, array: "FiledArray", rows: slice) -> NDArray[Any] | None:
        """The rows themselves, if they lie side by side in this process's memory."""
        return None

    def parts(self, array: "FiledArray", rows: slice, n_rows: int) -> Iterable[slice]:
        """Ranges to work on. In this process, `n_rows` at a time would be best."""
        return (slice(rows.start + each.start, rows.start + each.stop) for each in slices(_length(rows), n_rows))

    def map(
        self,
        function: Callable[[T], R],
        parts: Iterable[T],
        n_threads: int,
        near: Callable[[T], int] | None = None,
        *,
        has_large_results: bool = False,
    ) -> Iterator[R]:
        """Like map(), on each worker's own threads, or here on `n_threads`. `near` names the worker for a part."""
        return ordered_map(function, parts, n_threads)

    def run(
        self,
        function: Callable[[T], object],
        parts: Iterable[T],
        n_threads: int,
        near: Callable[[T], int] | None = None,
    ) -> None:
        """As `map`, for a function without a result."""
        run_parts(function, parts, n_threads)

    def each(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Like map(), for a function that uses all of a worker's threads. The items go to the workers in turn."""
        return map(function, items)

    def share(self, value: T) -> T:
        """Give each worker a copy for good. The result is only for passing to a function, which gets that copy."""
        return value

    def copy_of(self, array: NDArray[Any]) -> NDArray[Any]:
        filed = self.zeros(array.shape, array.dtype)
        filed[:] = array
        return filed.as_array()


@contextmanager
def using_scratch(scratch: Scratch | None) -> Iterator[None]:
    """Within this, work that does not fit in memory may use that scratch."""
    token = _current.set(scratch)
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


def map_rows(
    matrix: Any, function: Callable[[slice], R], part_rows: int, n_threads: int, rows: slice | None = None
) -> Iterator[R]:
    """Call `function` with ascending ranges of a matrix's rows, wherever those lie."""
    rows = rows or slice(0, len(matrix))
    if not isinstance(matrix, FiledArray):
        starts = range(rows.start, rows.stop, part_rows)
        return ordered_map(function, (slice(start, min(start + part_rows, rows.stop)) for start in starts), n_threads)
    parts = matrix.scratch.parts(matrix, rows, part_rows)
    return matrix.scratch.map(function, parts, n_threads, lambda part: matrix.worker_of(part.start))


def run_rows(
    matrix: Any, function: Callable[[slice], object], part_rows: int, n_threads: int, *, is_near: bool = True
) -> None:
    """As `map_rows`, for a function without a result. Unless it `is_near`, it uses other arrays with as many rows."""
    if not isinstance(matrix, FiledArray):
        run_parts(function, slices(len(matrix), part_rows), n_threads)
        return
    scratch = matrix.scratch
    if is_near or scratch.n_workers == 1:
        parts = scratch.parts(matrix, slice(0, len(matrix)), part_rows)
        scratch.run(function, parts, n_threads, lambda part: matrix.worker_of(part.start))
    else:
        scratch.run(function, slices(len(matrix), ceil_div(2 * scratch.piece_bytes, matrix.row_bytes)), n_threads)


def stripe_bits(row_bytes: int) -> int:
    """A stripe has 2 to this power of rows."""
    return max(1, STRIPE_BYTES // row_bytes).bit_length() - 1


class FiledArray:
    """It is indexed like an array: by a slice, a mask or numbers of rows, and then by any slice of columns.

    Threads may write at once if their ranges of rows do not overlap. What NumPy would give as a view comes read-only,
    and nothing reads the whole array unasked. So code that takes it for an array in memory fails, and does not lose a
    change.
    """

    def __init__(
        self,
        scratch: Scratch,
        place: Any,
        shape: tuple[int, ...],
        dtype: DTypeLike,
        first: int = 0,
        worker: int | None = None,
    ) -> None:
        self.scratch = scratch
        self.place = place  # Only the scratch knows what this is.
        self.shape = shape
        self.dtype = np.dtype(dtype)
        self.row_shape = shape[1:]
        self.row_bytes = max(1, self.dtype.itemsize * math.prod(shape[1:]))
        self.stripe_bits = stripe_bits(self.row_bytes)
        self.first = first
        self._worker = worker
        self._columns: slice | None = None  # A view shows only these of the columns.

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, *arguments: object, **keywords: object) -> None:
        raise TypeError("an array outside memory must be read in pieces")

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def as_array(self) -> NDArray[Any]:
        """The same, for code that only indexes its arrays."""
        return cast(NDArray[Any], self)

    def worker_of(self, row: int) -> int:
        return (self.first + row >> self.stripe_bits) % self.scratch.n_workers if self._worker is None else self._worker

    def stripes(self, rows: slice) -> Iterator[slice]:
        """Cut a range of rows where a stripe ends."""
        size = 1 << self.stripe_bits
        second = rows.start + size - (self.first + rows.start) % size
        bounds = [rows.start, *range(second, rows.stop, size), rows.stop]
        return (slice(start, stop) for start, stop in pairwise(bounds) if start < stop)

    def by_stripe(self, rows: NDArray[np.integer]) -> list[NDArray[np.intp]]:
        """For each stripe that has some of the rows, their places in order."""
        # NumPy sorts integers of up to 16 bits in linear time.
        dtype = np.min_scalar_type(self.first + len(self) >> self.stripe_bits)
        stripes = (rows + self.first >> self.stripe_bits).astype(dtype)
        groups = np.split(stripes.argsort(kind="stable"), np.bincount(stripes).cumsum()[:-1])
        return [places for places in groups if len(places)]

    def span(self, rows: slice) -> Span:
        """Room for these whole rows, which the scratch can read together with others."""
        return Span(self, rows.start, self._empty(_length(rows)))

    def read(self, rows: slice, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """Whole rows, with all their columns."""
        span = self.span(rows) if out is None else Span(self, rows.start, out)
        self.scratch.read([span])
        return span.content

    def append(self, rows: NDArray[Any]) -> None:
        self.scratch.write([Span(self, len(self), np.ascontiguousarray(rows, self.dtype))])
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
        return np.ascontiguousarray(self._shown(self._whole(self._numbers(index))))

    def __setitem__(self, index: Any, values: Any) -> None:
        """`values` are one number, or have a row for each row. They may lie outside memory too."""
        if isinstance(index, tuple):
            self._view(index[1])[index[0]] = values
            return
        rows = self._range(index) if isinstance(index, slice) else self._numbers(index)
        n_rows = _length(rows) if isinstance(rows, slice) else len(rows)
        for part in slices(n_rows, max(1, 4 * self.scratch.piece_bytes // self.row_bytes)):
            own = slice(rows.start + part.start, rows.start + part.stop) if isinstance(rows, slice) else rows[part]
            self._set(own, part.stop - part.start, values if np.isscalar(values) else values[part])

    def _set(self, rows: slice | NDArray[np.integer], n_rows: int, values: Any) -> None:
        if self._columns is None:
            content = np.ascontiguousarray(np.broadcast_to(np.asarray(values, self.dtype), (n_rows, *self.row_shape)))
        else:
            content = self._whole(rows)
            self._shown(content)[:] = values
        if isinstance(rows, slice):
            self.scratch.write([Span(self, rows.start, content)])
        else:
            self.scratch.scatter(self, rows, content)

    def _whole(self, rows: slice | NDArray[np.integer]) -> NDArray[Any]:
        if isinstance(rows, slice):
            return self.read(rows)
        content = self._empty(len(rows))
        self.scratch.gather(self, rows, content)
        return content

    def _empty(self, n_rows: int) -> NDArray[Any]:
        return np.empty((n_rows, *self.row_shape), self.dtype)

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
            raise IndexError("an array outside memory takes no slice with a step")
        return slice(start, max(start, stop))

    def _numbers(self, index: NDArray[Any]) -> NDArray[np.integer]:
        rows = np.flatnonzero(index) if index.dtype == np.bool_ else index
        if len(rows) and not 0 <= rows.min() <= rows.max() < len(self):
            raise IndexError(f"expected rows from 0 up to {len(self)}, found {rows.min()} to {rows.max()}")
        return rows


def _length(rows: slice) -> int:
    return int(rows.stop - rows.start)
