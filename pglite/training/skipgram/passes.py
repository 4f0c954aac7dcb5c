"""What a pass holds: walks, and what is drawn for them. It depends only on the options, its epoch and its number."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pglite._arrays import Floats, Rows
from pglite._core import alias, skipgram
from pglite._core.index import Renumberer
from pglite._core.skipgram import TILE_SIZE
from pglite._machine import thread_count
from pglite.config import TrainOptions
from pglite.graph.node_type import type_codes
from pglite.graph.sampling import negative_table, negative_weights
from pglite.graph.typed_graph import TypedGraph
from pglite.graph.walks import WalkPlan

_FINAL_RATE = 1e-3  # of the first

N_USES = 2  # tiles that a drawn negative serves in, about a walk apart, while its row is still in the cache


@dataclass(frozen=True)
class Pass:
    """Walks and negatives as pass-local numbers; `nodes` gives the graph's node for each number."""

    nodes: Rows  # the n_walked that the walks visit, then those that are only negatives
    n_walked: int
    walks: Rows  # [n_walks, walk_length], -1 past a dead end
    lengths: Rows
    radii: Rows  # each tile's window
    pool: Rows  # tile t's negatives are rows t, t + lag... (N_USES of them)
    lag: int
    lr: float
    types: NDArray[np.int16] | None = None  # of each number, in a graph with several
    hidden_ids: NDArray[np.uint8] | None = None  # for each tile, a bit for each centre that goes without its id's row
    noise: Floats | None = None  # for simgcl's views


class PassPlan:
    """Makes any pass of a run on request, on any thread."""

    def __init__(self, graph: TypedGraph, walks: WalkPlan, options: TrainOptions, *, has_slots: bool = False) -> None:
        self._options = options
        self._n_nodes = graph.n_nodes
        self._walks = walks
        self._hides_ids = has_slots and options.id_dropout > 0
        self.type_offsets = np.array([*(each.start for each in graph.node_types), graph.n_nodes])
        self.types = type_codes(graph.node_types) if len(graph.node_types) > 1 or options.exclude_pairs else None
        n_threads = thread_count(options.threads)
        weights = negative_weights(graph.undirected, self.type_offsets, options.negative_power, n_threads)
        self.negatives = negative_table(weights, self.type_offsets)
        self.n_passes = walks.n_passes

    def make(self, epoch: int, number: int) -> Pass:
        return self.make_from(self._walks.walks_of(epoch, number), [epoch, number])

    def make_from(self, numbers: range, name: list[int]) -> Pass:
        """A pass of any walks. Its `name` seeds what is drawn for them."""
        options = self._options
        walks, lengths, done = self._walks.make_from(numbers)
        random = np.random.default_rng([options.seed, *name])
        n_tiles = int(((lengths + TILE_SIZE - 1) // TILE_SIZE).sum())
        radii = random.integers(1, options.window, n_tiles, np.int32, endpoint=True)
        lag = min(options.walk_length // TILE_SIZE + 1, 16)
        n_fresh, n_before = shared_negatives(options) // N_USES, (N_USES - 1) * lag
        draw = (self.negatives, random.bit_generator.random_raw(), (n_tiles + n_before) * n_fresh)
        if self.types is None:
            pool = alias.draw(*draw)
        else:
            n_types = len(self.type_offsets) - 1
            wanted = skipgram.negative_types(walks, lengths, radii, self.types, n_types, n_fresh, n_before)
            pool = alias.draw(*draw, self.type_offsets, wanted.reshape(-1))

        local = Renumberer(min(walks.size + pool.size, self._n_nodes))
        local.renumber(walks.reshape(-1))
        n_walked = len(local)
        local.renumber(pool)
        return Pass(
            *(local.originals(), n_walked, walks, lengths, radii, pool.reshape(-1, n_fresh), lag),
            lr=options.lr * decay(done),
            types=None if self.types is None else self.types.take(local.originals()),
            hidden_ids=np.packbits(random.random(n_tiles * TILE_SIZE) < options.id_dropout)
            if self._hides_ids
            else None,
            noise=random.random(skipgram.NOISE_STARTS + padded(options.dim), np.float32) if options.simgcl else None,
        )


def decay(done: float) -> float:
    """The share of the first learning rate that is left when that share of the run is done."""
    return max(1 - done, _FINAL_RATE)


def padded(dim: int) -> int:
    """Floats that the kernel takes a row to have."""
    return -(-dim // skipgram.ROW_ALIGNMENT) * skipgram.ROW_ALIGNMENT


def shared_negatives(options: TrainOptions) -> int:
    """Negatives that a tile's centres share. Each stands for about 2.5 of those a centre would draw on its own."""
    return N_USES * min(max(8, 1 + options.negatives * (options.window + 1) // 5), 64)
