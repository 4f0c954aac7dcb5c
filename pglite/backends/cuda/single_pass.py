"""Trains one pass that the host has made on the GPU, as a worker does."""

import numpy as np
from numpy.typing import NDArray

from pglite._core.optimizers import first_state
from pglite._core.skipgram import TILE_SIZE
from pglite.backends.cuda.rows import Resident
from pglite.cuda.runtime import cupy, upload
from pglite.cuda.tiles import SlotArrays, TileTrainer, warps_for
from pglite.cuda.walks import Tiles
from pglite.training.skipgram.kernel import Method
from pglite.training.skipgram.passes import Pass
from pglite.training.tables import Side


def train(work: Pass, centers: Side, targets: Side, method: Method, stop: NDArray[np.uint8]) -> tuple[float, ...]:
    """The twin of pglite._core.skipgram.train. A launch cannot be stopped."""
    if stop[0]:
        return 0, 0, 0
    dim, tiles, slots = method.dim, _tiles(work, method.n_uses), SlotArrays()
    widths = [*filter(None, (dim, len(first_state(method.optimizer, dim))))]
    sides = [Resident(side, widths, 1) for side in ([centers] if targets is centers else [centers, targets])]
    if centers.slot_parts is not None:
        parts = upload(centers.slot_parts[:, :dim])
        slots = SlotArrays(parts, cupy().zeros(parts.shape, np.float32), upload(centers.has_slots))
    visits = np.bincount(work.walks[work.walks >= 0], minlength=len(targets.rows))
    trainer = TileTrainer(
        *(method, warps_for(work.n_walked), visits / visits.sum(), work.types),
        *(min(TILE_SIZE + 2 * int(work.radii.max()), work.walks.shape[1]), tiles.negatives.shape[2]),
        has_extras=centers.slot_parts is not None or work.noise is not None,
    )
    noise = None if work.noise is None else upload(np.pad(work.noise, (0, 32)))
    trainer.train(tiles, sides[0].held, sides[-1].held, slots, work.lr, noise)
    for side in sides:
        side.write_back()
    if centers.slot_grads is not None and slots.slot_grads is not None:
        centers.slot_grads[:, :dim] += slots.slot_grads.get()
    return tuple(trainer.sums.get().tolist()[:3])


def _tiles(work: Pass, n_uses: int) -> Tiles:
    """The pass numbers only the tiles that hold a pair, and the card all."""
    starts = np.arange(0, work.walks.shape[1], TILE_SIZE)
    is_real = (starts < work.lengths[:, None]) & (work.lengths[:, None] > 1)
    numbers = np.maximum(is_real.cumsum().reshape(is_real.shape) - 1, 0)
    hidden = np.zeros(numbers.shape, np.uint8) if work.hidden_ids is None else work.hidden_ids[numbers]
    negatives = np.concatenate([work.pool[numbers + use * work.lag] for use in range(n_uses)], axis=2)
    return Tiles(*map(upload, (work.walks, work.lengths, work.radii[numbers], hidden, negatives)))
