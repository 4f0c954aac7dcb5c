"""What a table holds, by row number. It neither checks arguments nor locks: SparseTable does."""

import msgspec
import numpy as np
from numpy.typing import NDArray

from pglite._arrays import Floats, Keys, Offsets, Rows
from pglite._core import optimizers
from pglite._core.index import MAX_ROWS, KeyIndex, Renumberer
from pglite._core.row_store import RowStore
from pglite._core.skipgram import ROW_ALIGNMENT
from pglite._machine import run_parts, slices

# With these two, no step is large enough to round a finite float32 value or accumulator up to infinity.
MAX_LR = 1e6
MAX_GRADIENT = 1e15

MAX_COUNTER = 2**32 - 1

_PART_FLOATS = 1 << 20  # a thread's share of a call, and a batch in a snapshot
_PART_KEYS = 1 << 14


class Settings(msgspec.Struct, frozen=True):
    dim: int
    optimizer: str
    lr: float
    seed: int
    init_range: float
    clip: float | None
    min_count: int


def padded(dim: int) -> int:
    """Floats that a row takes in memory."""
    return -(-dim // ROW_ALIGNMENT) * ROW_ALIGNMENT


class Storage:
    def __init__(self, settings: Settings, n_shards: int, n_threads: int) -> None:
        self.settings = settings
        self.n_threads = n_threads
        self.clock = 0
        self.index = KeyIndex(n_shards, counted=True)
        self.waiting = KeyIndex(counted=True)  # keys pulled fewer than min_count times, which have no row
        self._first_state = optimizers.first_state(settings.optimizer, settings.dim)
        n_state = len(self._first_state)
        self.values = RowStore(settings.dim, padded(settings.dim))
        self.state = RowStore(n_state, n_state) if n_state else None
        self.stores = [self.values] if self.state is None else [self.values, self.state]

    def find(self, keys: Keys, *, count: bool = False) -> Rows:
        """Each key's row, or -1."""
        rows, seen_at = np.empty(len(keys), np.int32), self.clock if count else -1
        parts = slices(len(keys), _PART_KEYS)
        run_parts(lambda part: self.index.find(keys[part], rows[part], seen_at), parts, self.n_threads)
        return rows

    def find_waiting(self, keys: Keys) -> Rows:
        places = np.empty(len(keys), np.int32)
        self.waiting.find(keys, places)
        return places

    def visit(self, keys: Keys) -> Rows:
        """Count the keys, and give a row to each that has reached min_count. The rest get -1."""
        return self._admit(keys, self.find(keys, count=True), None, count=True)

    def ensure(self, keys: Keys, identities: Keys | None = None) -> Rows:
        """A row for every key, whatever its count. A key that stands for a string is seeded by its identity."""
        rows = self._admit(keys, self.find(keys), identities, count=False)
        self.index.stamp(rows, self.clock)
        return rows

    def append(self, keys: Keys, counters: NDArray[np.uint32] | None = None) -> None:
        """Add new, distinct keys. Their rows hold whatever was written past the last one."""
        self._reserve(len(keys))
        self.index.add(keys, np.empty(len(keys), np.int32), counters)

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

    def update(self, rows: Rows, grads: Floats, spans: Offsets | None, *, mean: bool) -> None:
        """One step for each distinct row but -1. Raises ValueError, before any change, for a gradient out of range."""
        numbers, tops = Renumberer(len(rows)), [0.0]

        def prepare(part: slice | None) -> None:
            if part is None:  # serial work, so the other threads check the gradients meanwhile
                numbers.renumber(rows)
            else:
                tops.append(optimizers.largest(grads[part]))

        run_parts(prepare, [None, *self.parts(len(grads))], self.n_threads if grads.size > _PART_FLOATS else 1)
        distinct, groups = numbers.originals(), optimizers.Groups(rows, len(numbers), grads, spans)
        if not np.max(tops) * (1 if mean else max(1, groups.longest)) <= MAX_GRADIENT:
            at, column = np.unravel_index(np.argmax(np.abs(grads)), grads.shape)
            raise ValueError(
                f"grads must be finite and, summed for a key, at most {MAX_GRADIENT:g}; "
                f"row {at} holds {grads[at, column]:g}"
            )
        settings = self.settings

        def update_part(part: slice) -> None:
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

    def _admit(self, keys: Keys, rows: Rows, identities: Keys | None, *, count: bool) -> Rows:
        """Fill in `rows` for the keys that get one now."""
        missing = np.flatnonzero(rows < 0)
        if not len(missing):
            return rows
        # Every new key passes through the waiting index, which drops repeats and holds its count.
        new, places = keys[missing], np.empty(len(missing), np.int32)
        self.waiting.add(new, places)
        if count:
            self.waiting.find(new, places, self.clock)
            ready = self.waiting.counters()[places, 0] >= self.settings.min_count
            missing, places = missing[ready], places[ready]
        numbers = Renumberer(len(places))
        numbers.renumber(places)
        admitted, first = numbers.originals(), len(self.index)
        seeds = np.empty(len(admitted), np.uint64)
        seeds[places] = (keys if identities is None else identities)[missing]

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
        rows[missing] = first + places
        return rows

    def _reserve(self, n_new: int) -> None:
        if len(self.index) + n_new > MAX_ROWS:
            raise OverflowError(f"a table holds at most {MAX_ROWS:,} rows")
        for store in self.stores:
            store.reserve(len(self.index) + n_new)
