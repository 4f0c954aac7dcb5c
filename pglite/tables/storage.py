"""What a table holds, by row number. SparseTable checks the shapes of arguments, and locks."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from pglite._core import optimizers
from pglite._core.index import MAX_ROWS, KeyIndex, Renumberer
from pglite._core.row_store import RowStore
from pglite._support.arrays import Floats, Keys, Offsets, Rows
from pglite._support.checks import as_keys, as_numbers, packed
from pglite._support.machine import run_parts, slices

# With these two, no step is large enough to round a finite float32 value or accumulator up to infinity.
MAX_LR = 1e6
MAX_GRADIENT = 1e15

MAX_COUNTER = 2**32 - 1

PART_FLOATS = 1 << 19  # A thread takes this many floats at a time, and a batch in a snapshot holds as many.
_PART_KEYS = 1 << 14


class Settings(msgspec.Struct, frozen=True):
    dim: int
    optimizer: str
    lr: float
    seed: int
    init_range: float
    clip: float | None
    min_count: int


class Storage:
    """A table's keys, rows and optimizer state in host memory."""

    xp: Any = np  # This is the library of its arrays. On the GPU it is cupy.
    fills_on_threads = True  # Several threads may scatter at once, each to its own rows.

    def __init__(self, settings: Settings, n_shards: int, n_threads: int) -> None:
        self.settings = settings
        self.n_threads = n_threads
        self.clock = 0
        self.index = KeyIndex(n_shards, counted=True)
        self.waiting = KeyIndex(counted=True)  # These keys have no row until they have been pulled min_count times.
        self._first_state = optimizers.first_state(settings.optimizer, settings.dim)
        n_state = len(self._first_state)
        self.values = RowStore(settings.dim, settings.dim)
        self.state = RowStore(n_state, n_state) if n_state else None
        self.stores = [self.values] if self.state is None else [self.values, self.state]

    def lay_out_rows(self, stride: int, precision: int) -> None:
        """Put zeros after each row of an empty table, for a kernel that takes whole vectors, and set its precision.

        Only the skip-gram kernel computes on rows of 16 bits, so `pool` and `update` must not be used on them.
        """
        self.values = RowStore(self.settings.dim, stride, precision)
        self.stores[0] = self.values

    @staticmethod
    def settle() -> None:
        """Wait until a call's work is done. On the host it already is."""

    def as_keys(self, keys: ArrayLike) -> Keys:
        return as_keys(keys)

    def as_floats(self, name: str, values: ArrayLike) -> Floats:
        with np.errstate(over="ignore"):
            return packed(as_numbers(name, values, "fiu"), np.float32)

    def is_finite(self, values: Floats) -> bool:
        return math.isfinite(optimizers.largest(values))

    def to_host(self) -> "Storage":
        return self

    def find(self, keys: Keys, *, count: bool = False, values: Floats | None = None) -> Rows:
        """Each key's row, or -1. With `values`, the rows are copied there in the same round of threads."""
        rows = np.empty(len(keys), np.int32)
        seen_at = self.clock if count else -1

        def find_part(part: slice) -> None:
            self.index.find(keys[part], rows[part], seen_at)
            if values is not None:
                self.values.gather(rows[part], values[part])

        parts = slices(len(keys), _PART_KEYS) if values is None else self.parts(len(keys))
        run_parts(find_part, parts, self.n_threads)
        return rows

    def find_waiting(self, keys: Keys) -> Rows:
        places = np.empty(len(keys), np.int32)
        self.waiting.find(keys, places)
        return places

    def visit(self, keys: Keys, values: Floats | None) -> Rows:
        """Like find, but it first counts the keys, and gives a row to each that has reached min_count."""
        rows = self.find(keys, count=True, values=values)
        missing = np.flatnonzero(rows < 0)
        if len(missing):
            rows[missing] = self._admit(keys[missing], keys[missing], count=True)

        def copy_new(part: slice) -> None:
            if values is not None:
                values[missing[part]] = self.gather(self.values, rows[missing[part]])

        run_parts(copy_new, self.parts(len(missing)), self.n_threads)
        return rows

    def ensure(self, keys: Keys, identities: Keys | None = None) -> Rows:
        """A row for every key, whatever its count. A key that stands for a string is seeded by its identity."""
        if identities is None:
            identities = keys
        rows = self.find(keys)
        missing = np.flatnonzero(rows < 0)
        if len(missing):
            rows[missing] = self._admit(keys[missing], identities[missing], count=False)
        self.index.stamp(rows, self.clock)
        return rows

    def append(self, keys: Keys, counters: NDArray[np.uint32] | None = None) -> None:
        """Add new, distinct keys. Their rows hold whatever was written past the last one."""
        self._reserve(len(keys))
        self.index.add(keys, np.empty(len(keys), np.int32), counters)

    def rekey(self, keys: Keys) -> None:
        """Give row i the key keys[i]."""
        counters = self.index.counters().copy()
        self.index = KeyIndex(self.index.n_shards, counted=True)
        self.append(keys, counters)

    def gather(self, store: RowStore, rows: Rows) -> Floats:
        values = np.empty((len(rows), store.width), np.float32)
        run_parts(lambda part: store.gather(rows[part], values[part]), self.parts(len(rows)), self.n_threads)
        return values

    def scatter(self, rows: Rows, matrices: list[Floats]) -> None:
        """Overwrite the rows' values, and their state if there is a second matrix. The last of a repeated row wins."""
        for store, matrix in zip(self.stores, matrices, strict=False):
            store.scatter(rows, matrix)

    def remove(self, rows: Rows) -> None:
        """Drop distinct, ascending rows. The last ones fill the gaps."""
        self.index.remove(rows, self.stores)

    def reader(self) -> Callable[[Rows], list[NDArray[Any]]]:
        """For a snapshot, a function that gives the values and any states of ascending rows, as stored."""
        return lambda rows: [store.as_stored(rows) for store in self.stores]

    def pool(self, rows: Rows, offsets: Offsets, scales: Floats) -> Floats:
        """For each span of `rows`, the sum of their values times the span's scale."""
        sums = np.empty((len(scales), self.settings.dim), np.float32)

        def pool_part(part: slice) -> None:
            part_offsets = offsets[part.start : part.stop + 1]
            first = part_offsets[0]
            addresses = self.values.addresses(rows[first : part_offsets[-1]])
            optimizers.pool(addresses, part_offsets - first, scales[part], sums[part])

        mean_length = len(rows) // max(1, len(sums))
        run_parts(pool_part, self.parts(len(sums), max(1, mean_length)), self.n_threads)
        return sums

    def update(self, rows: Rows, grads: Floats, spans: Offsets | None, *, mean: bool, stamp: bool) -> None:
        """One step for each distinct row but -1. Raises ValueError, before any change, for a gradient out of range."""
        distinct, groups, largest = self._group(rows, grads, spans)
        n_summed = 1 if mean else max(1, groups.longest)
        if not largest * n_summed <= MAX_GRADIENT:  # The test is negated so that it refuses NaN.
            raise bad_gradient(grads)
        settings = self.settings

        def update_part(window: slice, slots: Rows, part: slice) -> None:
            if stamp:
                self.index.stamp(distinct[window][part], self.clock)
            groups.update(
                window.start + part.start,
                self.values.addresses(slots[part]),
                None if self.state is None else self.state.addresses(slots[part]),
                dim=settings.dim,
                mean=mean,
                optimizer=settings.optimizer,
                lr=settings.lr,
                clip=settings.clip or 0,
            )

        for window, slots in self._to_change(distinct):
            run_parts(partial(update_part, window, slots), self.parts(len(slots)), self.n_threads)

    def parts(self, n_items: int, rows_each: int = 1) -> list[slice]:
        """Cut items of `rows_each` rows into ranges of about PART_FLOATS floats."""
        items_each = max(1, PART_FLOATS // (self.settings.dim * rows_each))
        return list(slices(n_items, items_each))

    def _to_change(self, rows: Rows) -> Iterator[tuple[slice, Rows]]:
        """Ranges of `rows` that may be changed in turn, each with the places of its rows in the stores."""
        yield slice(0, len(rows)), rows

    def _group(self, rows: Rows, grads: Floats, spans: Offsets | None) -> tuple[Rows, optimizers.Groups, float]:
        """Return the distinct rows, the gradients grouped by row, and the largest magnitude in the gradients."""
        renumberer = Renumberer(len(rows))
        results = []
        maxima = [0.0]

        def work(part: slice | None) -> None:
            # None stands for the grouping. It takes one thread, so the others check the gradients meanwhile.
            if part is None:
                numbers = rows.copy()
                renumberer.renumber(numbers)
                results.append(optimizers.Groups(numbers, len(renumberer), grads, spans))
            else:
                maxima.append(optimizers.largest(grads[part]))

        n_threads = self.n_threads if grads.size > PART_FLOATS else 1
        run_parts(work, [None, *self.parts(len(grads))], n_threads)
        return renumberer.originals(), results[0], np.max(maxima)

    def _admit(self, keys: Keys, identities: Keys, *, count: bool) -> Rows:
        """Make rows for keys that have none, and return them. With `count`, a key still short of min_count gets -1."""
        # Every new key passes through the waiting index, which drops repeats and holds its count.
        places = np.empty(len(keys), np.int32)
        self.waiting.add(keys, places)
        if count:
            self.waiting.find(keys, places, self.clock)
            counts = self.waiting.counters()[places, 0]
            places[counts < self.settings.min_count] = -1
        renumberer = Renumberer(len(keys))
        renumberer.renumber(places)  # From here on, `places` counts the admitted keys from 0.
        admitted = renumberer.originals()
        first = len(self.index)
        seeds = np.empty(len(admitted) + 1, np.uint64)  # The keys at place -1 write to the spare last one.
        seeds[places] = identities

        # The rows are filled before their keys are added, so that an interruption leaves no key without values.
        self._reserve(len(admitted))
        self._initialize(first, seeds[:-1])
        self.append(self.waiting.keys()[admitted], self.waiting.counters()[admitted])
        if len(admitted) == len(self.waiting):
            self.waiting = KeyIndex(counted=True)
        else:
            self.waiting.remove(np.sort(admitted), [])
        return np.where(places < 0, places, first + places)

    def _initialize(self, first: int, seeds: Keys) -> None:
        def initialize(part: slice) -> None:
            self.values.randomize(first + part.start, seeds[part], self.settings.seed, self.settings.init_range)
            if self.state is not None:
                self.state.fill(first + part.start, first + part.stop, self._first_state)

        run_parts(initialize, self.parts(len(seeds)), self.n_threads)

    def _reserve(self, n_new: int) -> None:
        n_rows = len(self.index) + n_new
        require_room(n_rows)
        for store in self.stores:
            store.reserve(n_rows)


def require_room(n_rows: int) -> None:
    if n_rows > MAX_ROWS:
        raise OverflowError(f"a table holds at most {MAX_ROWS:,} rows")


def bad_gradient(grads: Floats) -> ValueError:
    row, column = np.unravel_index(np.argmax(np.abs(grads)), grads.shape)
    return ValueError(
        f"grads must be finite and, summed for a key, at most {MAX_GRADIENT:g}; row {row} holds {grads[row, column]:g}"
    )
