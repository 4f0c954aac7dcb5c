"""A table of nodes whose rows lie in a scratch. Only its keys and their counters are in this process."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from pglite._core.optimizers import first_state
from pglite._core.row_store import RowStore
from pglite._support.arrays import Floats, Keys, Rows, places_in_sorted
from pglite._support.machine import slices
from pglite.backends.local_table import LocalTable
from pglite.graph.typed_graph import TypedGraph
from pglite.scratch.arrays import FiledArray, Scratch
from pglite.tables import snapshot
from pglite.tables.storage import Settings
from pglite.training.table_group import TableGroup
from pglite.training.tables import padded

_PART_FLOATS = 1 << 20


class _Layout(NamedTuple):
    """A row has its values, and then any state of its optimizer as floats. Both are padded."""

    dim: int
    precision: int
    state_width: int

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.uint16 if self.precision == 16 else np.float32)

    @property
    def width(self) -> int:
        return padded(self.dim) + padded(self.state_width) * 32 // self.precision

    def split(self, rows: NDArray[Any]) -> list[NDArray[Any]]:
        """Views of the values as they are stored, and of any states."""
        if not self.state_width:
            return [rows[:, : self.dim]]
        return [rows[:, : self.dim], rows[:, padded(self.dim) :].view(np.float32)[:, : self.state_width]]

    def joined(self, fill: Callable[[RowStore], object], n_rows: int, states: Floats | None) -> NDArray[Any]:
        """Rows whose values `fill` sets in a store, which rounds them."""
        store = RowStore(self.dim, self.dim, self.precision)
        store.reserve(n_rows)
        fill(store)
        values = store.as_stored(np.arange(n_rows, dtype=np.int32))
        if self.width == self.dim:
            return values
        rows = np.zeros((n_rows, self.width), self.dtype)
        for view, content in zip(self.split(rows), (values, states), strict=False):
            view[:] = content
        return rows


class FiledTable:
    """What a run asks of a node type's Table.

    The rows have no index. A run asks about all its keys at once, and they are moved to the front in their order.
    """

    _keys: Keys
    _counters: NDArray[np.uint32]  # Each key has its count and its stamp.
    _rows: FiledArray

    def __init__(self, like: LocalTable, scratch: Scratch) -> None:
        """It has the settings of the empty table that it is `like`."""
        self._like = like
        self._storage = like.storage
        settings = self._storage.settings
        state_width = len(first_state(settings.optimizer, settings.dim))
        self._layout = _Layout(settings.dim, self._storage.values.precision, state_width)
        self._part_rows = max(1, _PART_FLOATS // self._layout.width)
        self._scratch = scratch
        self._clear()

    def __len__(self) -> int:
        return len(self._keys)

    @property
    def state_offset(self) -> int | None:
        """The bytes from the start of a row to its optimizer's state, if it has one."""
        return padded(self._layout.dim) * self._layout.dtype.itemsize if self._layout.state_width else None

    def keys(self) -> Keys:
        return self._keys

    def led_by(self, keys: Keys, first_node: int | None = None) -> FiledArray:
        """The rows, of which those of these distinct keys come first. They lie on the workers of their nodes."""
        rows = self._find(keys)
        first = self._rows.first if first_node is None or self._scratch.n_workers == 1 else first_node
        if not isinstance(rows, slice) or first != self._rows.first:
            is_other = np.ones(len(self), np.bool_)
            is_other[rows] = False
            self._keep(np.r_[rows, np.flatnonzero(is_other)].astype(np.int32), first)
        return self._rows

    def reader(self, keys: Keys, *, frees: bool) -> Callable[[slice], Floats]:
        rows = self.led_by(keys)
        dim = self._layout.dim
        if frees:
            self._clear()
        return lambda part: snapshot.as_floats(rows.read(part)[:, :dim])

    def ensure(self, keys: Keys, identities: Keys) -> None:
        rows = self._find(keys)
        is_new = np.zeros(len(keys), np.bool_) if isinstance(rows, slice) else rows < 0
        self._counters[rows if isinstance(rows, slice) else rows[~is_new], 1] = self._storage.clock
        del rows
        if not is_new.any():
            return
        first = len(self)
        if not is_new.all():
            keys, identities = keys[is_new], identities[is_new]
        self._keys = np.r_[self._keys, keys] if first else keys
        self._counters = np.pad(self._counters, ((0, len(keys)), (0, 0)))
        self._counters[first:, 1] = self._storage.clock
        self._rows.shape = (len(self), *self._rows.shape[1:])
        if self._storage.settings.init_range or self._layout.state_width:
            self._fill(self._rows, first, identities, partial(_first_rows, self._layout, self._storage.settings))

    def increment_counts(self, keys: Keys) -> None:
        self._counters[self._find(keys), 0] += 1

    def counts(self, keys: Keys) -> NDArray[np.uint32]:
        rows = self._find(keys)
        return self._counters[rows, 0] if isinstance(rows, slice) else np.where(rows < 0, 0, self._counters[rows, 0])

    def absent_keys(self) -> Keys:
        return self._keys[self._counters[:, 1] < self._storage.clock]

    def evict(self, *, max_age: int) -> Keys:
        is_old = self._counters[:, 1] < self._storage.clock - max_age
        evicted = self._keys[is_old]
        if len(evicted):
            self._keep(np.flatnonzero(~is_old).astype(np.int32), self._rows.first)
        return evicted

    def write(self, folder: Path) -> snapshot.Stamps:
        """Each worker writes some of the shards."""
        content = snapshot.Content(self._keys, self._counters, partial(_stored, self._rows, self._layout))
        return snapshot.write_rows(folder.absolute(), self._storage, content, self._scratch)

    def read(self, saved: snapshot.Snapshot) -> None:
        keys = [self._keys]
        counters = [self._counters]
        for own_keys, own_counters, values, states in snapshot.batches(saved, self._storage):
            keys.append(own_keys.copy())
            counters.append(own_counters)
            self._rows.append(self._layout.joined(partial(_set_all, values), len(values), states))
        self._keys = np.concatenate(keys)
        self._counters = np.concatenate(counters)

    def gathered(self) -> LocalTable:
        table = self._like.twin()
        for part in slices(len(self), self._part_rows):
            matrices = map(snapshot.as_floats, self._layout.split(self._rows.read(part)))
            table.append(self._keys[part], self._counters[part], *map(np.ascontiguousarray, matrices))
        return table

    def _find(self, keys: Keys) -> Rows | slice:
        """Each key's row, or -1."""
        if np.array_equal(self._keys[: len(keys)], keys):
            return slice(0, len(keys))
        order = None if (self._keys[1:] > self._keys[:-1]).all() else self._keys.argsort(kind="stable")
        rows = np.empty(len(keys), np.int32)
        places_in_sorted(self._keys, keys, rows, order)
        return rows

    def _keep(self, rows: Rows, first: int) -> None:
        """Copy these rows to a new array. They are a few ascending runs, so the old one is read in order."""
        kept = self._scratch.zeros((len(rows), self._layout.width), self._layout.dtype, first=first)
        self._fill(kept, 0, rows, self._rows.__getitem__)
        self._rows = kept
        self._keys = self._keys[rows]
        self._counters = self._counters[rows]

    def _fill(self, target: FiledArray, start: int, items: NDArray[Any], make: Callable[[Any], NDArray[Any]]) -> None:
        """From `start` on, each row is made of an item, by the worker that holds it."""

        def fill_part(part: tuple[slice, NDArray[Any]]) -> None:
            rows, own = part
            target[rows] = make(own)

        ranges = self._scratch.parts(target, slice(start, start + len(items)), self._part_rows)
        parts = ((rows, items[rows.start - start : rows.stop - start]) for rows in ranges)
        self._scratch.run(fill_part, parts, self._scratch.n_threads, lambda part: target.worker_of(part[0].start))

    def _clear(self) -> None:
        self._keys = np.empty(0, np.uint64)
        self._counters = np.empty((0, 2), np.uint32)
        self._rows = self._scratch.zeros((0, self._layout.width), self._layout.dtype)


def files_of(graph: TypedGraph, tables: TableGroup, role: str) -> list[tuple[slice, FiledArray]]:
    """Each node type's nodes, and their rows in that role."""
    both = zip(graph.node_types, tables.spaces_of(role), strict=True)
    return [(each.nodes, cast(FiledTable, own.tables[role]).led_by(own.keys, each.start)) for each, own in both]


class RowsByNode:
    """The values of ascending nodes. A table would have to search all its keys for them."""

    def __init__(self, graph: TypedGraph, tables: TableGroup) -> None:
        self._files = {role: files_of(graph, tables, role) for role in tables.node_roles}
        self._layout = cast(FiledTable, tables.spaces_of("center")[0].table)._layout

    def get(self, role: str, numbers: Rows) -> Floats:
        rows = np.vstack([file[own] for file, own, _ in self._by_file(role, numbers)])
        return np.ascontiguousarray(snapshot.as_floats(rows[:, : self._layout.dim]))

    def set(self, role: str, numbers: Rows, values: Floats) -> None:
        for file, own, part in self._by_file(role, numbers):
            if len(own):
                stored = self._layout._replace(state_width=0).joined(partial(_set_all, values[part]), len(own), None)
                file[own, : stored.shape[1]] = stored

    def _by_file(self, role: str, numbers: Rows) -> Iterator[tuple[FiledArray, Rows, slice]]:
        for nodes, file in self._files[role]:
            part = slice(*numbers.searchsorted([nodes.start, nodes.stop]))
            yield file, numbers[part] - np.int32(nodes.start), part


def _first_rows(layout: _Layout, settings: Settings, identities: Keys) -> NDArray[Any]:
    def fill(store: RowStore) -> None:
        store.randomize(0, identities, settings.seed, settings.init_range)

    return layout.joined(fill, len(identities), first_state(settings.optimizer, settings.dim))


def _set_all(values: Floats, store: RowStore) -> None:
    store.scatter(np.arange(len(values), dtype=np.int32), values)


def _stored(file: FiledArray, layout: _Layout, rows: Rows) -> list[NDArray[Any]]:
    is_run = rows[-1] - rows[0] == len(rows) - 1
    return layout.split(file[slice(rows[0], rows[-1] + 1) if is_run else rows])
