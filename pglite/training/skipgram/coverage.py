"""Which nodes a run has trained, so that no status claims more."""

import numpy as np
from numpy.typing import NDArray

from pglite._core.skipgram import TILE_SIZE
from pglite.training.skipgram.passes import Pass


class Coverage:
    """Without excluded pairs, every node of a walk is a centre. With them, its radius and neighbours decide."""

    def __init__(self, n_nodes: int, allowed: NDArray[np.uint8] | None) -> None:
        self.paired = np.zeros(n_nodes, np.bool_)
        self.centers = self.paired if allowed is None else np.zeros(n_nodes, np.bool_)
        self._allowed = allowed

    def add(self, work: Pass) -> None:
        nodes = work.nodes[: work.n_walked]
        if self._allowed is None or work.types is None:
            self.paired[nodes] = True
            return
        may_be_center = np.take(self._allowed.any(axis=1), work.types[: work.n_walked])
        is_open = np.r_[~np.where(may_be_center, self.centers[nodes], self.paired[nodes]), False]  # the last is for -1
        chosen = is_open[work.walks].any(axis=1)  # soon hardly any
        walks, places = work.walks[chosen], np.arange(work.walks.shape[1])
        n_tiles = -(-work.lengths // TILE_SIZE)
        radii = work.radii.take((n_tiles.cumsum() - n_tiles)[chosen, None] + places // TILE_SIZE, mode="clip")
        for gap in range(1, min(int(work.radii.max()) + 1, len(places))):
            for own, other in ((np.s_[:, :-gap], np.s_[:, gap:]), (np.s_[:, gap:], np.s_[:, :-gap])):
                counts = (radii[own] >= gap) & (walks[own] >= 0) & (walks[other] >= 0)
                counts &= self._allowed[work.types[walks[own]], work.types[walks[other]]] > 0
                centers, contexts = nodes[walks[own][counts]], nodes[walks[other][counts]]
                self.centers[centers] = self.paired[centers] = self.paired[contexts] = True
