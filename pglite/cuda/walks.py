"""Walks on the card, and the radii and negatives of their tiles."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pglite._arrays import Offsets, Rows
from pglite._core.skipgram import TILE_SIZE
from pglite.cuda.runtime import Array, Kernel, cupy, upload

_WALK, _DRAW = Kernel("walks.cu", "walk"), Kernel("walks.cu", "draw")


class Tiles(NamedTuple):
    """Walks, with room for the same number of tiles in each. Every array's first axis is the walk."""

    walks: Array
    lengths: Array
    radii: Array
    hidden: Array
    negatives: Array

    @classmethod
    def empty(cls, n_walks: int, walk_length: int, n_negatives: int) -> Self:
        tiles = (n_walks, -(-walk_length // TILE_SIZE))
        shapes = (n_walks, walk_length), n_walks, tiles, tiles, (*tiles, n_negatives)
        return cls(*map(cupy().empty, shapes, (np.int32, np.int32, np.int32, np.uint8, np.int32)))

    def first(self, n_walks: int) -> Self:
        return type(self)(*(each[:n_walks] for each in self))


class GpuWalker:
    """Makes the walks that pglite._core.walks.GpuWalker does, from the same arguments."""

    def __init__(
        self,
        hops: list[tuple[Offsets, Rows, NDArray[Any] | None, int]],
        running_weights: NDArray[np.float64] | None,
        p: float,
        q: float,
        starts: Rows,
        first_hops: NDArray[np.int16] | None,
    ) -> None:
        distinct = {id(each): each for hop in hops for each in hop[:3] if each is not None}
        self._lists = {key: upload(each) for key, each in distinct.items()}  # the table below points into these
        table = [[*(0 if each is None else self._lists[id(each)].data.ptr for each in hop[:3]), hop[3]] for hop in hops]
        arrays = {"running_weights": running_weights, "starts": starts, "first_hops": first_hops}
        self._fixed = {name: upload(each) for name, each in (arrays | {"hops": np.array(table, np.uint64)}).items()}
        self._fixed |= {"p": p, "q": q, "n_starts": len(starts)}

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
    def __init__(
        self, aliases: NDArray[Any], types: Array | None, type_offsets: Offsets, window: int, id_dropout: float
    ) -> None:
        self._fixed = {"aliases": upload(aliases), "types": types, "type_offsets": upload(type_offsets)}
        self._fixed |= {"window": window, "id_dropout": id_dropout}

    def draw(self, seed: int, first: int, tiles: Tiles) -> None:
        """Fill in the rest of `tiles`, whose walks are made."""
        n_walks, walk_length = tiles.walks.shape
        sizes = {"n_walks": n_walks, "walk_length": walk_length, "n_negatives": tiles.negatives.shape[2]}
        _DRAW(tiles.radii.size, **self._fixed, **tiles._asdict(), **sizes, seed=seed, first=first)
