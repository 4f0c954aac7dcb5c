"""The part of a vector that comes from slots, and the map that takes it into the smoothed space."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pglite._arrays import Floats, Rows, to_arrow
from pglite.graph.lookup import IdIndex
from pglite.graph.slots import Slot
from pglite.tables.sparse_table import SparseTable
from pglite.training.tables import Table

_RIDGE = 0.01  # of the mean variance


class SlotParts:
    """Pools a graph's slots as training did. A value that a table lacks counts as absent."""

    def __init__(self, dim: int, pool: str) -> None:
        self.n_unknown: dict[str, int] = {}
        self._dim, self._pool = dim, pool
        self._slots: list[tuple[Slot, Table | SparseTable]] = []

    def __len__(self) -> int:
        return len(self._slots)

    def add(self, name: str, slot: Slot, table: Table | SparseTable, dictionary: pa.Array | None) -> None:
        """`dictionary` is that of the table's keys, if they stand for strings."""
        values = slot.values
        if slot.dictionary is dictionary:
            known = table.has(values)
        else:
            keys = table.keys()
            spelled = to_arrow(keys) if dictionary is None else dictionary.take(to_arrow(keys))
            places = IdIndex(spelled).find(to_arrow(values) if slot.dictionary is None else slot.dictionary)
            places = places if slot.dictionary is None else places[values]
            known, values = places >= 0, np.r_[keys, np.uint64(0)][places]
        offsets = slot.offsets
        if not known.all():
            self.n_unknown[name] = len(known) - int(known.sum())
            offsets, values = np.flatnonzero(known).searchsorted(offsets), values[known]
        self._slots.append((Slot(slot.nodes, offsets, values), table))

    def count(self, nodes: Rows) -> NDArray[np.int64]:
        """Each node's known values."""
        counts = np.zeros(len(nodes), np.int64)
        for slot, _ in self._slots:
            counts += slot.lengths(nodes)
        return counts

    def of(self, nodes: Rows) -> tuple[Floats, NDArray[np.bool_]]:
        """Each node's part, and whether it has any known value."""
        total, counts = np.zeros((len(nodes), self._dim), np.float32), self.count(nodes)
        for slot, table in self._slots:
            keys = slot.pull(nodes)
            if len(keys.values):
                sums = table.pull_pooled(keys, grow=False)
                total += softsign(sums) if self._pool == "softsign" else sums
        if self._pool == "sqrt":
            total /= np.sqrt(np.maximum(counts, 1), dtype=np.float32)[:, None]
        return total, counts > 0


def softsign(values: Floats) -> Floats:
    return np.asarray(values / (1 + np.abs(values)), np.float32)


def fit_map(parts: Floats, vectors: Floats) -> Floats:
    """The ridge regression of `vectors` on `parts`, as a matrix whose last row is the intercept."""
    mean, target = parts.mean(axis=0, dtype=np.float64), vectors.mean(axis=0, dtype=np.float64)
    centered = parts - mean
    scatter = centered.T @ centered
    scatter += (_RIDGE * scatter.diagonal().mean() + 1e-12) * np.eye(len(scatter))
    slopes = np.linalg.solve(scatter, centered.T @ (vectors - target))
    return np.vstack([slopes, target - mean @ slopes]).astype(np.float32)
