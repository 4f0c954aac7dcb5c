"""What a pass holds: walks, and what is drawn for them. It depends only on the options, its epoch and its number."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pglite._core import alias
from pglite._core.index import Renumberer
from pglite._core.kernels import skipgram
from pglite._core.kernels.skipgram import TILE_SIZE
from pglite._support.arrays import Floats, Rows
from pglite._support.machine import thread_count
from pglite.graph.node_type import type_codes
from pglite.graph.typed_graph import TypedGraph
from pglite.graph.walking.sampling import negative_table, negative_weights
from pglite.graph.walking.walks import WalkPlan
from pglite.training.skipgram.options import SkipGramOptions
from pglite.training.tables import padded

_FINAL_RATE_SHARE = 1e-3

# A drawn negative serves in this many tiles, about a walk apart, while its row is still in the cache.
N_USES = 2
# In long walks those tiles are at most this far apart, or the row would have left the cache.
_MAX_LAG = 16
# A tile draws between these numbers of fresh negatives.
_MIN_FRESH = 8
_MAX_FRESH = 64


@dataclass(frozen=True)
class Pass:
    """Walks and negatives, as numbers that hold in this pass only. `nodes` gives the graph's node for each number.

    A tile is TILE_SIZE positions of a walk, which share a window and their negatives.
    """

    nodes: Rows  # The first n_walked are in the walks. The others are only negatives.
    n_walked: int
    walks: Rows  # Its shape is [n_walks, walk_length], and it holds -1 past a dead end.
    lengths: Rows
    radii: Rows  # This is each tile's window. With 0, a walk has a tile of centres, and then a context for each.
    pool: Rows  # The negatives of tile t are in the N_USES rows t, t + lag, and so on.
    lag: int
    lr: float
    types: NDArray[np.int16] | None = None  # This is each number's node type, in a graph that has several.
    hidden_ids: NDArray[np.uint8] | None = None  # Each tile has a bit for each centre that goes without its id's row.
    noise: Floats | None = None  # The noisy views of simgcl are cut from this.
    rounding_seed: int = 0  # It seeds the rounding of rows that are stored in 16 bits.


class PassPlan:
    """Makes any pass of a run on request, on any thread."""

    def __init__(
        self, graph: TypedGraph, walks: WalkPlan, options: SkipGramOptions, *, has_slots: bool = False
    ) -> None:
        self._options = options
        self._n_nodes = graph.n_nodes
        self._walks = walks
        self._hides_ids = has_slots and options.id_dropout > 0
        self.type_offsets = graph.type_offsets
        self.types = None
        if len(graph.node_types) > 1 or options.exclude_pairs:
            self.types = type_codes(graph.node_types)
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
        lag = min(options.walk_length // TILE_SIZE + 1, _MAX_LAG)
        pool = self._draw_negatives(walks, lengths, radii, lag, random.bit_generator.random_raw())
        hidden_ids = None
        if self._hides_ids:
            hidden_ids = np.packbits(random.random(n_tiles * TILE_SIZE) < options.id_dropout)
        noise = None
        if options.simgcl:
            noise = random.random(skipgram.NOISE_STARTS + padded(options.dim), np.float32)

        numbering = Renumberer(min(walks.size + pool.size, self._n_nodes))
        numbering.renumber(walks.reshape(-1))
        n_walked = len(numbering)
        numbering.renumber(pool.reshape(-1))
        nodes = numbering.originals()
        types = None if self.types is None else self.types.take(nodes)
        lr = options.lr * decay(done)
        rounding_seed = random.bit_generator.random_raw()
        return Pass(nodes, n_walked, walks, lengths, radii, pool, lag, lr, types, hidden_ids, noise, rounding_seed)

    def _draw_negatives(self, walks: Rows, lengths: Rows, radii: Rows, lag: int, seed: int) -> Rows:
        """A row of fresh negatives for each tile, and some more rows for the tiles at the end to reuse."""
        n_fresh = shared_negatives(self._options) // N_USES
        n_extra_rows = (N_USES - 1) * lag
        n_draws = (len(radii) + n_extra_rows) * n_fresh
        if self.types is None:
            pool = alias.draw(self.negatives, seed, n_draws)
        else:
            n_types = len(self.type_offsets) - 1
            types = skipgram.negative_types(walks, lengths, radii, self.types, n_types, n_fresh, n_extra_rows)
            pool = alias.draw(self.negatives, seed, n_draws, self.type_offsets, types.reshape(-1))
        return pool.reshape(-1, n_fresh)


def decay(done: float) -> float:
    """The share of the first learning rate that is left when that share of the run is done."""
    return max(1 - done, _FINAL_RATE_SHARE)


def shared_negatives(options: SkipGramOptions) -> int:
    """How many negatives a tile's centres share. Each stands for about 3.5 of those a centre would draw on its own."""
    n_fresh = 1 + options.negatives * (options.window + 1) // 7
    return N_USES * min(max(_MIN_FRESH, n_fresh), _MAX_FRESH)
