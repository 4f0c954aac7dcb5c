"""Which nodes a run has trained, so that no status claims more."""

import numpy as np
from numpy.typing import NDArray

from pglite._core.kernels.skipgram import TILE_SIZE
from pglite.training.skipgram.passes import Pass
from pglite.training.slot_index import SlotIndex
from pglite.training.table_group import TableGroup
from pglite.training.trainer import Arrays


class Coverage:
    """Marks the nodes that were in a trained pair, and those that were the centre of one."""

    def __init__(self, n_nodes: int, allowed: NDArray[np.uint8] | None, saved: Arrays | None = None) -> None:
        """`allowed` says which pairs of node types are trained, if not all are. A checkpoint has `saved` the marks."""
        self.paired = np.zeros(n_nodes, np.bool_)
        # Without excluded pairs, every node of a walk is a centre.
        self.centers = self.paired if allowed is None else np.zeros(n_nodes, np.bool_)
        self._allowed = allowed
        if saved is not None:
            self.paired[:] = saved["paired"]
            self.centers[:] = saved["centers"]

    def mark_trained(self, tables: TableGroup, slots: SlotIndex | None) -> None:
        for role in tables.node_roles:
            tables.mark_trained(role, self.paired)
        if slots is not None:
            # Slots are added to centres only, unless one table serves both roles.
            tables.mark_trained("slot", slots.used_by(self.centers if "context" in tables.node_roles else self.paired))

    def add(self, work: Pass) -> None:
        nodes = work.nodes[: work.n_walked]
        if self._allowed is None or work.types is None:
            self.paired[nodes] = True
            return
        # Only a walk that holds a node which is not yet covered needs a look. Soon there are hardly any.
        may_be_center = self._allowed.any(axis=1).take(work.types[: work.n_walked])
        is_covered = np.where(may_be_center, self.centers[nodes], self.paired[nodes])
        is_covered = np.r_[is_covered, True]  # The last entry is for the -1s past a dead end.
        chosen = ~is_covered[work.walks].all(axis=1)
        walks = work.walks[chosen]
        radii = _radii_by_position(work, chosen)
        for gap in range(1, min(int(work.radii.max()) + 1, walks.shape[1])):
            earlier = np.s_[:, :-gap]
            later = np.s_[:, gap:]
            for center, context in ((earlier, later), (later, earlier)):
                is_pair = (radii[center] >= gap) & (walks[center] >= 0) & (walks[context] >= 0)
                is_pair &= self._allowed[work.types[walks[center]], work.types[walks[context]]] > 0
                centers = nodes[walks[center][is_pair]]
                self.centers[centers] = True
                self.paired[centers] = True
                self.paired[nodes[walks[context][is_pair]]] = True


def _radii_by_position(work: Pass, chosen: NDArray[np.bool_]) -> NDArray[np.int32]:
    """The window of each position of the chosen walks."""
    n_tiles = -(-work.lengths // TILE_SIZE)
    first_tiles = n_tiles.cumsum() - n_tiles
    tiles = first_tiles[chosen, None] + np.arange(work.walks.shape[1]) // TILE_SIZE
    return np.asarray(work.radii.take(tiles, mode="clip"))
