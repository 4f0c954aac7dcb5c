"""Trains one pass that the host has made on the GPU, as a worker does."""

import numpy as np
from numpy.typing import NDArray

from pglite._core.kernels.skipgram import TILE_SIZE
from pglite.backends.cuda.rows import Resident
from pglite.cuda.runtime import cupy, upload
from pglite.cuda.tiles import SlotArrays, TileTrainer, warps_for
from pglite.cuda.walks import Tiles
from pglite.training.skipgram.kernel import KernelSettings
from pglite.training.skipgram.passes import Pass
from pglite.training.tables import Side, row_widths


def train(
    work: Pass, centers: Side, targets: Side, settings: KernelSettings, stop: NDArray[np.uint8]
) -> tuple[float, ...]:
    """The twin of pglite._core.kernels.skipgram.train. A launch cannot be stopped."""
    if stop[0]:
        return 0, 0, 0
    dim = settings.dim
    tiles = _tiles(work, settings.n_uses)
    widths = row_widths(settings.optimizer, dim)
    center_rows = _on_card(centers, widths)
    target_rows = center_rows if targets is centers else _on_card(targets, widths)
    slots = SlotArrays()
    if centers.slot_parts is not None:
        parts = upload(centers.slot_parts[:, :dim])
        slots = SlotArrays(parts, cupy().zeros(parts.shape, np.float32), upload(centers.has_slots))
    visits = np.bincount(work.walks[work.walks >= 0], minlength=len(targets.rows))
    max_contexts = min(TILE_SIZE + 2 * int(work.radii.max()), work.walks.shape[1])
    trainer = TileTrainer(
        settings,
        warps_for(work.n_walked),
        visits / visits.sum(),
        work.types,
        max_contexts,
        tiles.negatives.shape[2],
        has_extras=centers.slot_parts is not None or work.noise is not None,
    )
    noise = None if work.noise is None else upload(np.pad(work.noise, (0, 32)))
    trainer.train(tiles, center_rows.held, target_rows.held, slots, work.lr, noise)

    center_rows.write_back()
    if target_rows is not center_rows:
        target_rows.write_back()
    if centers.slot_grads is not None and slots.slot_grads is not None:
        centers.slot_grads[:, :dim] += slots.slot_grads.get()
    loss, n_measured, n_pairs, _ = trainer.sums.get().tolist()
    return loss, n_measured, n_pairs


def _on_card(side: Side, widths: list[int]) -> Resident:
    """A row may have several numbers in a pass, and goes to the card once."""
    _, numbers, places = np.unique(side.rows, return_index=True, return_inverse=True)
    rows = Resident(side.take(numbers), widths, 1)
    rows.held = rows.held._replace(places=upload(places.astype(np.int32)))
    return rows


def _tiles(work: Pass, n_uses: int) -> Tiles:
    """The pass in the card's layout. A pass numbers only the tiles that hold a pair, and the card numbers all."""
    starts = np.arange(0, work.walks.shape[1], TILE_SIZE)
    has_pair = (starts < work.lengths[:, None]) & (work.lengths[:, None] > 1)
    numbers = np.maximum(has_pair.cumsum().reshape(has_pair.shape) - 1, 0)
    hidden = np.zeros(numbers.shape, np.uint8) if work.hidden_ids is None else work.hidden_ids[numbers]
    negatives = np.concatenate([work.pool[numbers + use * work.lag] for use in range(n_uses)], axis=2)
    arrays = (work.walks, work.lengths, work.radii[numbers], hidden, negatives)
    return Tiles(*map(upload, arrays))
