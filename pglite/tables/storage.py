"""What a table holds, by row number. SparseTable checks the shapes of arguments, and locks."""

import math
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from pglite._arrays import Floats, Keys, Offsets, Rows
from pglite._checks import as_keys, as_numbers, packed
from pglite._core import optimizers
from pglite._core.index import MAX_ROWS, KeyIndex, Renumberer
from pglite._core.row_store import RowStore
from pglite._machine import run_parts, slices

# With these two, no step is large enough to round a finite float32 value or accumulator up to infinity.
MAX_LR = 1e6
MAX_GRADIENT = 1e15

MAX_COUNTER = 2**32 - 1

_PART_FLOATS = 1 << 19  # a thread's share of a call, and a batch in a snapshot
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
    xp: Any = np  # the library of its arrays

    def __init__(self, settings: Settings, n_shards: int, n_threads: int) -> None:
        self.settings = settings
        self.n_threads = n_threads
        self.clock = 0
        self.index = KeyIndex(n_shards, counted=True)
        self.waiting = KeyIndex(counted=True)  # keys pulled fewer than min_count times, which have no row
        self._first_state = optimizers.first_state(settings.optimizer, settings.dim)
        n_state = len(self._first_state)
        self.values = RowStore(settings.dim, settings.dim)
        self.state = RowStore(n_state, n_state) if n_state else None
        self.stores = [self.values] if self.state is None else [self.values, self.state]

    def pad_rows(self, stride: int) -> None:
        """Put zeros after each row of an empty table, for a kernel that takes whole vectors."""
        self.stores[0] = self.values = RowStore(self.settings.dim, stride)

    def settle(self) -> None:
        """A call's work is done when it returns."""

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
        rows, seen_at = np.empty(len(keys), np.int32), self.clock if count else -1

        def find_part(part: slice) -> None:
            self.index.find(keys[part], rows[part], seen_at)
            if values is not None:
                self.values.gather(rows[part], values[part])

        run_parts(find_part, slices(len(keys), _PART_KEYS) if values is None else self.parts(len(keys)), self.n_threads)
        return rows

    def find_waiting(self, keys: Keys) -> Rows:
        places = np.empty(len(keys), np.int32)
        self.waiting.find(keys, places)
        return places

    def visit(self, keys: Keys, values: Floats | None) -> Rows:
        """find, after counting the keys and giving a row to each that has reached min_count."""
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
        rows = self.find(keys)
        missing = np.flatnonzero(rows < 0)
        if len(missing):
            rows[missing] = self._admit(
                keys[missing], (keys if identities is None else identities)[missing], count=False
            )
        self.index.stamp(rows, self.clock)
        return rows

    def append(self, keys: Keys, counters: NDArray[np.uint32] | None = None) -> None:
        """Add new, distinct keys. Their rows hold whatever was written past the last one."""
        self._reserve(len(keys))
        self.index.add(keys, np.empty(len(keys), np.int32), counters)

    def rekey(self, keys: Keys) -> None:
        """Give row i the key keys[i]."""
        counters, self.index = self.index.counters().copy(), KeyIndex(self.index.n_shards, counted=True)
        self.append(keys, counters)

    def gather(self, store: RowStore, rows: Rows) -> Floats:
        values = np.empty((len(rows), store.width), np.float32)
        run_parts(lambda part: store.gather(rows[part], values[part]), self.parts(len(rows)), self.n_threads)
        return values

    def pool(self, rows: Rows, offsets: Offsets, scales: Floats) -> Floats:
        sums = np.empty((len(scales), self.settings.dim), np.float32)

        def pool_part(part: slice) -> None:
            own = offsets[part.start : part.stop + 1]
            optimizers.pool(self.values.addresses(rows[own[0] : own[-1]]), own - own[0], scales[part], sums[part])

        run_parts(pool_part, self.parts(len(sums), max(1, len(rows) // max(1, len(sums)))), self.n_threads)
        return sums

    def update(self, rows: Rows, grads: Floats, spans: Offsets | None, *, mean: bool, stamp: bool) -> None:
        """One step for each distinct row but -1. Raises ValueError, before any change, for a gradient out of range."""
        numbers, grouped, tops = Renumberer(len(rows)), [], [0.0]

        def prepare(part: slice | None) -> None:
            if part is None:  # serial work, so the other threads check the gradients meanwhile
                numbers.renumber(own := rows.copy())
                grouped.append(optimizers.Groups(own, len(numbers), grads, spans))
            else:
                tops.append(optimizers.largest(grads[part]))

        run_parts(prepare, [None, *self.parts(len(grads))], self.n_threads if grads.size > _PART_FLOATS else 1)
        distinct, (groups,) = numbers.originals(), grouped
        if not np.max(tops) * (1 if mean else max(1, groups.longest)) <= MAX_GRADIENT:
            raise bad_gradient(grads)
        settings = self.settings

        def update_part(part: slice) -> None:
            if stamp:
                self.index.stamp(distinct[part], self.clock)
            groups.update(
                part.start,
                self.values.addresses(distinct[part]),
                None if self.state is None else self.state.addresses(distinct[part]),
                dim=settings.dim,
                mean=mean,
                optimizer=settings.optimizer,
                lr=settings.lr,
                clip=settings.clip or 0,
            )

        run_parts(update_part, self.parts(len(distinct)), self.n_threads)

    def parts(self, n_items: int, rows_each: int = 1) -> list[slice]:
        return list(slices(n_items, max(1, _PART_FLOATS // (self.settings.dim * rows_each))))

    def _admit(self, keys: Keys, identities: Keys, *, count: bool) -> Rows:
        """Rows for keys that have none. With `count`, those still short of min_count get -1."""
        places, numbers = np.empty(len(keys), np.int32), Renumberer(len(keys))
        self.waiting.add(keys, places)  # every new key passes through, which drops repeats and holds its count
        if count:
            self.waiting.find(keys, places, self.clock)
            places[self.waiting.counters()[places, 0] < self.settings.min_count] = -1
        numbers.renumber(places)
        admitted, first = numbers.originals(), len(self.index)
        seeds = np.empty(len(admitted) + 1, np.uint64)  # the spare one takes the -1s
        seeds[places] = identities

        def initialize(part: slice) -> None:
            self.values.randomize(first + part.start, seeds[part], self.settings.seed, self.settings.init_range)
            if self.state is not None:
                self.state.fill(first + part.start, first + part.stop, self._first_state)

        self._reserve(len(admitted))
        run_parts(initialize, self.parts(len(admitted)), self.n_threads)  # first, so that no key ever lacks values
        self.append(self.waiting.keys()[admitted], self.waiting.counters()[admitted])
        if len(admitted) == len(self.waiting):
            self.waiting = KeyIndex(counted=True)
        else:
            self.waiting.remove(np.sort(admitted), [])
        return np.where(places < 0, places, first + places)

    def _reserve(self, n_new: int) -> None:
        require_room(len(self.index) + n_new)
        for store in self.stores:
            store.reserve(len(self.index) + n_new)


def require_room(n_rows: int) -> None:
    if n_rows > MAX_ROWS:
        raise OverflowError(f"a table holds at most {MAX_ROWS:,} rows")


def bad_gradient(grads: Floats) -> ValueError:
    at, column = np.unravel_index(np.argmax(np.abs(grads)), grads.shape)
    return ValueError(
        f"grads must be finite and, summed for a key, at most {MAX_GRADIENT:g}; row {at} holds {grads[at, column]:g}"
    )
