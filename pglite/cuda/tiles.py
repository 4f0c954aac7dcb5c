"""Launches the tile trainer, with no more walks in flight than the graph can bear."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite._core.optimizers import OPTIMIZERS
from pglite._core.skipgram import LOSSES, TILE_SIZE
from pglite.cuda.rounds import Held
from pglite.cuda.runtime import Array, Kernel, cupy, upload
from pglite.cuda.walks import Tiles

_NODES_PER_WARP = 256  # a warp has some 60 rows in hand, so at most a quarter of all rows are being changed
_MAX_OVERLAP = 4  # steps on one row, all from the same old value, that may add up in full


def warps_for(n_nodes: int) -> int:
    """The most warps that a graph can bear. The card may have room for fewer."""
    return max(1, n_nodes // _NODES_PER_WARP)


class SlotArrays(NamedTuple):
    slot_parts: Array | None = None
    slot_grads: Array | None = None
    has_slots: Array | None = None
    slot_places: Array | None = None


class TileTrainer:
    """`method` is a pglite.training.skipgram.kernel.Method. `visits` are each node's share of the walks."""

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
        """A tile has up to `n_contexts`. `has_extras` is for slots and simgcl, which need rows copied out."""
        n_targets = max(n_contexts, 2 * TILE_SIZE) + n_negatives
        is_plain = method.optimizer == "sgd" and not (method.softsign or method.clip or method.weight_decay)
        staged, n_columns = has_extras or not is_plain, -(-method.dim // 32)
        self._kernel = Kernel("tiles.cu", "train", COLUMNS=n_columns, STAGED=int(staged))
        self._shared_bytes = 4 * (2 * TILE_SIZE * n_targets + TILE_SIZE + n_targets)
        # A warp that waits for room overlaps with none, so counting it would damp the hubs for nothing.
        self._n_warps = min(most_warps, self._kernel.resident_warps(self._shared_bytes))
        overlap = (self._n_warps - 1) * n_targets * visits
        self.types = upload(types)
        self.sums = cupy().zeros(4, np.float64)  # the loss, measured pairs, all pairs, positions
        as_given = ("dim", "margin", "temperature", "softsign", "clip", "weight_decay", "max_shift", "n_types")
        self._fixed = {name: getattr(method, name) for name in (*as_given, "loss_every")} | {
            "objective": LOSSES.index(method.loss),
            "optimizer": OPTIMIZERS.index(method.optimizer),
            "per_pair": method.negatives,
            "types": self.types,
            "allowed": upload(method.allowed),
            "damping": upload((_MAX_OVERLAP / np.maximum(overlap, _MAX_OVERLAP)).astype(np.float32)),
            "scratch": cupy().empty(staged * self._n_warps * 2 * (TILE_SIZE + n_targets) * 32 * n_columns, np.float32),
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
        """`covered` get a 1 for each node that was in a pair, and for each that was its centre."""
        n_walks, walk_length = tiles.walks.shape
        sides = {"center": centers, "target": targets}
        self._kernel(
            min(self._n_warps, n_walks),
            self._shared_bytes,
            **self._fixed,
            **tiles._asdict(),
            **slots._asdict(),
            **{f"{side}_{name}": array for side, held in sides.items() for name, array in held._asdict().items()},
            n_walks=n_walks,
            walk_length=walk_length,
            n_state=centers.n_state,
            lr=lr,
            noise=noise,
            was_paired=covered[0],
            was_center=covered[1],
        )
