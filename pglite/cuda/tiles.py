"""Launches the tile trainer, with no more walks in flight than the graph can bear."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite._core.kernels.skipgram import LOSSES, TILE_SIZE
from pglite._core.optimizers import OPTIMIZERS
from pglite._support.machine import ceil_div
from pglite.cuda.runtime import Array, Kernel, cupy, upload
from pglite.cuda.walks import Tiles
from pglite.cuda.waves import Held

_NODES_PER_WARP = 256  # A warp works on some 60 rows, so at most a quarter of all rows are being changed at once.
_MAX_OVERLAP = 4  # This many simultaneous steps on one row add up in full. More are scaled down.


def warps_for(n_nodes: int) -> int:
    """The most warps that a graph can bear. The card may have room for fewer."""
    return max(1, n_nodes // _NODES_PER_WARP)


class SlotArrays(NamedTuple):
    slot_parts: Array | None = None
    slot_grads: Array | None = None
    has_slots: Array | None = None
    slot_places: Array | None = None


class TileTrainer:
    """Trains on tiles of walks, with one warp for each walk.

    `method` is skip-gram's KernelSettings, and `visits` holds each node's share of the walks. A tile has up to
    `n_contexts` contexts. `has_extras` is for slots and SimGCL, which make the kernel work on copies of the rows.
    """

    def __init__(
        self,
        method: Any,
        most_warps: int,
        visits: NDArray[Any],
        types: NDArray[np.int16] | None,
        n_contexts: int,
        n_negatives: int,
        *,
        has_extras: bool,
    ) -> None:
        n_targets = max(n_contexts, 2 * TILE_SIZE) + n_negatives
        is_plain = method.optimizer == "sgd" and not (method.softsign or method.clip or method.weight_decay)
        staged = has_extras or not is_plain
        n_columns = ceil_div(method.dim, 32)  # Each of a warp's 32 threads holds this many values of a row.
        self._kernel = Kernel("tiles.cu", "train", COLUMNS=n_columns, STAGED=int(staged))
        self._shared_bytes = 4 * (2 * TILE_SIZE * n_targets + TILE_SIZE + n_targets)
        # A warp that waits for room overlaps with none, so counting it would damp the hubs for nothing.
        self._n_warps = min(most_warps, self._kernel.resident_warps(self._shared_bytes))
        overlap = (self._n_warps - 1) * n_targets * visits
        damping = _MAX_OVERLAP / np.maximum(overlap, _MAX_OVERLAP)
        scratch_per_warp = 2 * (TILE_SIZE + n_targets) * 32 * n_columns if staged else 0
        self.types = upload(types)
        # The kernel adds up the loss, the pairs whose loss it measured, all pairs, and the walk positions.
        self.sums = cupy().zeros(4, np.float64)
        self._fixed = {
            "dim": method.dim,
            "margin": method.margin,
            "temperature": method.temperature,
            "softsign": method.softsign,
            "clip": method.clip,
            "weight_decay": method.weight_decay,
            "max_shift": method.max_shift,
            "pair_weight": method.pair_weight,
            "n_types": method.n_types,
            "loss_every": method.loss_every,
            "objective": LOSSES.index(method.loss),
            "optimizer": OPTIMIZERS.index(method.optimizer),
            "per_pair": method.negatives,
            "types": self.types,
            "allowed": upload(method.allowed),
            "damping": upload(damping.astype(np.float32)),
            "scratch": cupy().empty(self._n_warps * scratch_per_warp, np.float32),
            "n_negatives": n_negatives,
            "max_targets": n_targets,
            "sums": self.sums,
        }

    def train(
        self,
        tiles: Tiles,
        centers: Held,
        targets: Held,
        slots: SlotArrays,
        lr: float,
        noise: Array | None,
        covered: tuple[Array | None, Array | None] = (None, None),
    ) -> None:
        """Launch the kernel. It marks the nodes that were in a pair in covered[0], and the centres in covered[1]."""
        n_walks, walk_length = tiles.walks.shape
        was_paired, was_center = covered
        self._kernel(
            min(self._n_warps, n_walks),
            self._shared_bytes,
            **self._fixed,
            **tiles._asdict(),
            **slots._asdict(),
            center_rows=centers.rows,
            center_states=centers.states,
            center_places=centers.places,
            target_rows=targets.rows,
            target_states=targets.states,
            target_places=targets.places,
            n_walks=n_walks,
            walk_length=walk_length,
            n_state=centers.n_state,
            lr=lr,
            noise=noise,
            was_paired=was_paired,
            was_center=was_center,
        )
