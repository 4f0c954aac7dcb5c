"""Sparse rows, in which each of a few nodes has some values."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pglite._core.kernels.entries import add_up, multiply, values_at
from pglite._core.kernels.ranking import keep_best_of_rows, products_of_rows
from pglite._core.kernels.skipgram import KERNELS
from pglite._support.arrays import Floats, Offsets, Rows


class Entries(NamedTuple):
    """Row i has nodes[offsets[i]:offsets[i + 1]]."""

    offsets: Offsets
    nodes: Rows
    values: Floats  # [n_entries, n_values]

    def lengths(self) -> Offsets:
        return self.offsets[1:] - self.offsets[:-1]

    def take(self, rows: NDArray[np.integer]) -> "Entries":
        offsets, places = entries_of(self.offsets, rows)
        return Entries(offsets, self.nodes[places], self.values[places])

    def joined(self, groups: Offsets) -> "Entries":
        """A row for each run of rows that `groups` bound."""
        return self._replace(offsets=self.offsets[groups])

    def through(self, table: "Entries") -> "Entries":
        """The matrix product of each column of values with the first of a table, which has a row for each node."""
        return Entries(*multiply(*self, *table))

    def summed(self) -> "Entries":
        """The same rows, in which each node stands once, with the sums of its values."""
        return Entries(*add_up(*self))

    def weighed(self, weights: ArrayLike) -> "Entries":
        """The same entries, each with the weighted sum of its values as its only one."""
        return Entries(self.offsets, self.nodes, self.values.dot(np.asarray(weights, np.float32))[:, None])

    def scaled(self, by_row: Floats, by_node: Floats) -> "Entries":
        return self._replace(values=self.values * (by_row.repeat(self.lengths()) * by_node[self.nodes])[:, None])

    def renumbered(self, places: Rows, n_nodes: int) -> "Entries":
        """A table with a row for each node, after node i has become places[i] among `n_nodes`.

        The place -1 drops a node, and the others ascend.
        """
        owners = places.repeat(self.lengths())
        is_kept = (owners >= 0) & (places[self.nodes] >= 0)
        offsets = offsets_of(np.bincount(owners[is_kept], minlength=n_nodes))
        return Entries(offsets, places[self.nodes[is_kept]], self.values[is_kept])

    def filled_from(self, others: "Entries") -> "Entries":
        """The same rows, of which each empty one is replaced by that of the `others`."""
        rows = np.arange(len(self.offsets) - 1)
        return stacked([self, others]).take(np.where(self.lengths() > 0, rows, rows + len(rows)))

    def at(self, offsets: Offsets, nodes: Rows) -> Floats:
        """The values of some nodes for each row, or zeros where it lacks one. It must be summed."""
        return values_at(*self, offsets, nodes)

    def at_lists(self, lists: Rows) -> Floats:
        """As `at`, for a list of the same length for each row."""
        values = self.at(np.arange(len(lists) + 1) * lists.shape[1], lists.ravel())
        return values.reshape(*lists.shape, self.values.shape[1])

    def products(self, queries: Floats, targets: Floats) -> Floats:
        """For each entry, the dot product of its row's query with its node's row of `targets`, as one column."""
        return products_of_rows(KERNELS[0], self.offsets, self.nodes, np.ascontiguousarray(queries), targets)

    def largest(self, n: int) -> "Entries":
        """Each row's `n` entries with the largest first values, in no order, and with only those values."""
        best = np.full((len(self.offsets) - 1, n), -np.inf, np.float32)
        nodes = np.full(best.shape, -1, np.int32)
        keep_best_of_rows(self.offsets, self.nodes, self.values[:, 0].copy(), best, nodes)
        is_kept = nodes >= 0
        return Entries(offsets_of(is_kept.sum(axis=1)), nodes[is_kept], best[is_kept][:, None])


def stacked(parts: Sequence[Entries]) -> Entries:
    offsets = offsets_of(np.concatenate([part.lengths() for part in parts]))
    return Entries(offsets, np.concatenate([part.nodes for part in parts]), np.vstack([part.values for part in parts]))


def entries_of(offsets: Offsets, rows: NDArray[np.integer]) -> tuple[Offsets, slice | Offsets]:
    """The new offsets of these rows, and where their entries lie. The row -1 is empty."""
    if len(rows) == 1:  # A single list is served often, and needs no copy.
        row = int(rows[0])
        start, stop = offsets[row : row + 2].tolist() if row >= 0 else (0, 0)
        return np.array((0, stop - start)), slice(start, stop)
    lengths = np.where(rows >= 0, offsets[rows + 1] - offsets[rows], 0)
    new_offsets = offsets_of(lengths)
    return new_offsets, (offsets[rows] - new_offsets[:-1]).repeat(lengths) + np.arange(new_offsets[-1])


def offsets_of(lengths: NDArray[np.integer]) -> Offsets:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=offsets[1:], dtype=np.int64)
    return offsets
