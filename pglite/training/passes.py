"""Cuts a run into numbered passes. A pass depends only on the options, its epoch and its number."""

from dataclasses import dataclass

import numpy as np

from pglite._arrays import Rows
from pglite._core import alias
from pglite._core.index import Renumberer
from pglite._core.skipgram import TILE_SIZE
from pglite._machine import StopFlag
from pglite.config import TrainOptions
from pglite.graph.graph import Graph
from pglite.graph.sampling import negative_table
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


class PassPlan:
    """Makes any pass of a run on request, on any thread."""

    def __init__(self, graph: Graph, options: TrainOptions, n_threads: int, stop: StopFlag | None = None) -> None:
        self._options = options
        self._n_nodes = graph.n_nodes
        self._walks = WalkPlan(graph._walkable, options, n_threads, stop)
        self._negatives = negative_table(graph._undirected)
        self.n_passes = self._walks.n_passes

    def make(self, epoch: int, number: int) -> Pass:
        options = self._options
        walks, lengths, done = self._walks.make(epoch, number)
        random = np.random.default_rng([options.seed, epoch, number])
        n_tiles = int(((lengths + TILE_SIZE - 1) // TILE_SIZE).sum())
        radii = random.integers(1, options.window, n_tiles, np.int32, endpoint=True)
        lag = min(options.walk_length // TILE_SIZE + 1, 16)
        n_fresh = shared_negatives(options) // N_USES
        pool = alias.draw(self._negatives, random.bit_generator.random_raw(), (n_tiles + (N_USES - 1) * lag) * n_fresh)

        local = Renumberer(min(walks.size + pool.size, self._n_nodes))
        local.renumber(walks.reshape(-1))
        n_walked = len(local)
        local.renumber(pool)
        lr = options.lr * max(1 - done, _FINAL_RATE)
        return Pass(local.originals(), n_walked, walks, lengths, radii, pool.reshape(-1, n_fresh), lag, lr)


def shared_negatives(options: TrainOptions) -> int:
    """Negatives that a tile's centres share. Each stands for about 2.5 of those a centre would draw on its own."""
    return N_USES * min(max(8, 1 + options.negatives * (options.window + 1) // 5), 64)
