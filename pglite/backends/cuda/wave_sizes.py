"""How many walks a wave can have, and whether the tables fit on the card beside it."""

import bisect
from functools import partial

import numpy as np

from pglite._core.kernels.skipgram import TILE_SIZE
from pglite.cuda.runtime import out_of_memory
from pglite.training.skipgram.options import SkipGramOptions
from pglite.training.skipgram.passes import shared_negatives
from pglite.training.skipgram.task import SkipGramTask
from pglite.training.tables import widths_of

_WAVE_POSITIONS = 1 << 22
# A wave whose rows travel is smaller, because the host pins as much memory as those rows take.
_TRAVELLING_POSITIONS = 1 << 20
# Waves may be this many times smaller than wanted, if the tables can then stay on the card.
_MAX_SHRINKAGE = 16


class WaveSizes:
    """What waves need of the card, in the worst case that no two of their rows are the same."""

    def __init__(self, task: SkipGramTask, max_walks: int) -> None:
        self._options = task.options
        self._slots = task.slots
        self._n_nodes = task.graph.n_nodes
        self._max_walks = max_walks
        self._n_rows = {role: task.tables.n_rows(role) for role in task.tables.roles}
        self._row_bytes = {role: 4 * sum(widths_of(task.options, role)) for role in task.tables.roles}
        self._tiles_per_walk = -(-task.options.walk_length // TILE_SIZE)
        self.table_bytes = sum(n_rows * self._row_bytes[role] for role, n_rows in self._n_rows.items())
        if task.slots is not None:
            # Entry n is the most slot values that any n + 1 nodes have.
            self._most_values = np.sort(np.diff(task.slots.offsets))[::-1].cumsum()

    def choose(self, spare_bytes: int) -> tuple[bool, int]:
        """Whether rows travel, and the number of walks in a wave."""
        wanted = self._walks_in(_WAVE_POSITIONS)
        n_walks = self._walks_that_fit(wanted, spare_bytes, travels=False)
        if n_walks > wanted // _MAX_SHRINKAGE:
            return False, n_walks
        n_walks = self._walks_that_fit(self._walks_in(_TRAVELLING_POSITIONS), spare_bytes, travels=True)
        if not n_walks:
            raise out_of_memory(self._bytes(1, travels=True))
        return True, n_walks

    def capacities(self, n_walks: int, travels: bool) -> dict[str, int]:
        """The most distinct rows in a wave, for each role whose rows must be numbered."""
        n_positions = n_walks * self._options.walk_length
        n_negatives = n_walks * self._tiles_per_walk * shared_negatives(self._options)
        n_met = min(n_positions + n_negatives, self._n_nodes)
        if self._options.shared_table:
            of_nodes = {"center": n_met}
        else:
            of_nodes = {"center": min(n_positions, self._n_nodes), "context": n_met}
        capacities = dict(of_nodes) if travels else {}
        if self._slots is not None:
            n_centers = of_nodes["center"]
            capacities["center"] = n_centers
            capacities["slot"] = max(1, min(int(self._most_values[n_centers - 1]), self._n_rows["slot"]))
        return capacities

    def _walks_in(self, n_positions: int) -> int:
        return min(self._max_walks, max(1, n_positions // self._options.walk_length))

    def _walks_that_fit(self, wanted: int, spare_bytes: int, *, travels: bool) -> int:
        return bisect.bisect(range(1, wanted + 1), spare_bytes, key=partial(self._bytes, travels=travels))

    def _bytes(self, n_walks: int, travels: bool) -> int:
        options = self._options
        capacities = self.capacities(n_walks, travels)
        tile_bytes = 5 + 4 * shared_negatives(options)
        wave_bytes = n_walks * (4 * options.walk_length + 4 + self._tiles_per_walk * tile_bytes)
        for role, capacity in capacities.items():
            wave_bytes += 4 * (self._n_rows[role] + capacity)
            if travels:
                wave_bytes += capacity * self._row_bytes[role]
        total = 2 * wave_bytes if travels else wave_bytes + self.table_bytes
        if self._slots is not None:
            arrays = (self._slots.offsets, self._slots.items, self._slots.opens_bag)
            total += sum(array.nbytes for array in arrays if array is not None)
            total += (2 * capacities["center"] + capacities["slot"]) * 4 * (options.dim + 1)
        return total


def pinned_bytes(options: SkipGramOptions, n_nodes: int) -> int:
    """The host memory that is pinned if rows travel. cupy may round each buffer up to twice its size."""
    n_centers = min(n_nodes, _TRAVELLING_POSITIONS)
    n_contexts = min(n_nodes, _TRAVELLING_POSITIONS * (1 + shared_negatives(options) // TILE_SIZE))
    return 2 * (n_centers + n_contexts) * 4 * sum(widths_of(options, "center"))
