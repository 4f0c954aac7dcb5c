"""Walks on the card, and the radii and negatives of their tiles."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pglite._core.kernels.skipgram import TILE_SIZE
from pglite._support.arrays import Offsets, Rows
from pglite._support.machine import ceil_div
from pglite.cuda.runtime import Array, Kernel, cupy, upload

_WALK = Kernel("walks.cu", "walk")
_DRAW = Kernel("walks.cu", "draw")


class Tiles(NamedTuple):
    """Walks, with room for the same number of tiles in each. Every array's first axis is the walk."""

    walks: Array
    lengths: Array
    radii: Array
    hidden: Array
    negatives: Array

    @classmethod
    def empty(cls, n_walks: int, walk_length: int, n_negatives: int) -> Self:
        n_tiles = ceil_div(walk_length, TILE_SIZE)
        return cls(
            walks=cupy().empty((n_walks, walk_length), np.int32),
            lengths=cupy().empty(n_walks, np.int32),
            radii=cupy().empty((n_walks, n_tiles), np.int32),
            hidden=cupy().empty((n_walks, n_tiles), np.uint8),
            negatives=cupy().empty((n_walks, n_tiles, n_negatives), np.int32),
        )

    def first(self, n_walks: int) -> Self:
        arrays = [array[:n_walks] for array in self]
        return type(self)(*arrays)


class GpuWalker:
    """Makes the same walks as pglite._core.walks.Walker, from the same arguments."""

    def __init__(
        self,
        hops: list[tuple[Offsets, Rows, NDArray[Any] | None, int]],
        running_weights: NDArray[np.float64] | None,
        p: float,
        q: float,
        starts: Rows,
        first_hops: NDArray[np.int16] | None,
    ) -> None:
        self._lists: dict[int, Array] = {}  # The table of hops holds bare addresses, so this keeps the arrays alive.
        table = [
            [self._address_of(offsets), self._address_of(neighbors), self._address_of(aliases), next_hop]
            for offsets, neighbors, aliases, next_hop in hops
        ]
        self._fixed = {
            "running_weights": upload(running_weights),
            "starts": upload(starts),
            "first_hops": upload(first_hops),
            "hops": upload(np.array(table, np.uint64)),
            "p": p,
            "q": q,
            "n_starts": len(starts),
        }

    def _address_of(self, array: NDArray[Any] | None) -> int:
        """The address of the array's copy on the GPU, or 0 for None. Hops that share an array share the copy."""
        if array is None:
            return 0
        if id(array) not in self._lists:
            self._lists[id(array)] = upload(array)
        return int(self._lists[id(array)].data.ptr)

    def walk(self, seed: int, first: int, walks: Array, lengths: Array) -> None:
        n_walks, walk_length = walks.shape
        _WALK(
            n_walks,
            **self._fixed,
            seed=seed,
            first=first,
            n_walks=n_walks,
            walk_length=walk_length,
            walks=walks,
            lengths=lengths,
        )


class Drawer:
    """Draws the random choices of each tile: its window radius, its negatives, and which ids are hidden."""

    def __init__(
        self, aliases: NDArray[Any], types: Array | None, type_offsets: Offsets, window: int, id_dropout: float
    ) -> None:
        self._fixed = {
            "aliases": upload(aliases),
            "types": types,
            "type_offsets": upload(type_offsets),
            "window": window,
            "id_dropout": id_dropout,
        }

    def draw(self, seed: int, first: int, tiles: Tiles) -> None:
        """Fill in the rest of `tiles`, whose walks are made."""
        n_walks, walk_length = tiles.walks.shape
        _DRAW(
            tiles.radii.size,
            **self._fixed,
            **tiles._asdict(),
            n_walks=n_walks,
            walk_length=walk_length,
            n_negatives=tiles.negatives.shape[2],
            seed=seed,
            first=first,
        )
