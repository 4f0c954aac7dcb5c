"""The softmax's denominator: each source against negatives that a block of sources shares."""

from collections.abc import Iterator
from functools import partial
from queue import Empty, SimpleQueue
from typing import NamedTuple

import numpy as np

from pglite._core.kernels.propagation import Kernels
from pglite._support.arrays import Floats, Rows
from pglite._support.machine import ceil_div, ordered_map, slices
from pglite.training.propagation.graph import LinkGraph, Ranking
from pglite.training.propagation.propagator import Packed
from pglite.training.propagation.settings import StepSettings

# Large blocks cost less for each pair, but small ones let more targets be a negative in each step.
_NODES_FOR_EACH_BLOCK_SOURCE = 128
_MIN_BLOCK_SOURCES = 128
_MAX_BLOCK_SOURCES = 384
_NEGATIVES_IN_A_TASK = 2048
# A step scores about this many pairs, so a small graph gets more negatives, and a steadier gradient.
_PAIRS_IN_A_STEP = 4_000_000
_MIN_NEGATIVES = 384
_MAX_NEGATIVES = 768
# Negatives are drawn by degree to this power. Their weights undo that, so it changes only the noise.
_DRAW_POWER = 0.3


class _SourceBlock(NamedTuple):
    sources: Rows
    masses: Floats  # Each source's edges have this total weight in the loss.
    negatives: Rows
    weights: Floats  # With these, the negatives' terms add up to an estimate of the sum over all targets.


class _Workspace:
    """The arrays of one task. They serve every step, since new memory takes as long to clear as to use."""

    def __init__(self, n_blocks: int, n_sources: int, n_negatives: int, width: int) -> None:
        self.sources = np.empty((n_sources, width), np.float32)
        self.negatives = np.empty((n_negatives, width), np.float32)
        self.shares = np.empty(n_sources * n_negatives, np.float32)
        self.source_grads = np.empty((n_blocks, n_sources, width), np.float32)
        self.negative_grads = np.empty((n_blocks, n_negatives, width), np.float32)


class Denominators:
    def __init__(self, kernels: Kernels, n_negatives: int, n_nodes: int, n_threads: int) -> None:
        self._kernels = kernels
        self._n_negatives = n_negatives
        self._block_sources = min(max(_MIN_BLOCK_SOURCES, n_nodes // _NODES_FOR_EACH_BLOCK_SOURCE), _MAX_BLOCK_SOURCES)
        self._n_threads = n_threads
        self._blocks_per_task = _NEGATIVES_IN_A_TASK // n_negatives
        self._idle_workspaces: SimpleQueue[_Workspace] = SimpleQueue()

    def push_apart(
        self, graph: LinkGraph, units: Packed, settings: StepSettings, random: np.random.Generator, pushes: Floats
    ) -> float:
        """Add their gradient, times the temperature, to `pushes`. Returns their part of the loss."""
        blocks: list[_SourceBlock] = []
        source_scales = graph.source_scales(settings.source_power)
        for ranking in graph.rankings:
            masses = ranking.strengths * source_scales[ranking.sources]
            blocks += _blocks(graph, ranking, masses, self._block_sources, self._n_negatives, settings.discount, random)
        tasks = [blocks[part] for part in slices(len(blocks), self._blocks_per_task)]
        work = partial(self._gradients, units, 1 / settings.temperature)
        loss = 0.0
        # Each product runs on one thread, and the results are added in order. So no byte depends on the thread count.
        for task, (space, task_loss) in zip(tasks, ordered_map(work, tasks, self._n_threads), strict=True):
            for number, block in enumerate(task):
                self._kernels.add_rows(space.source_grads[number, : len(block.sources)], block.sources, pushes)
                self._kernels.add_rows(space.negative_grads[number, : len(block.negatives)], block.negatives, pushes)
            self._idle_workspaces.put(space)
            loss += task_loss
        return loss

    def _gradients(self, units: Packed, sharpness: float, task: list[_SourceBlock]) -> tuple[_Workspace, float]:
        kernels = self._kernels
        try:
            space = self._idle_workspaces.get_nowait()
        except Empty:
            space = _Workspace(self._blocks_per_task, self._block_sources, self._n_negatives, kernels.width)
        loss = 0.0
        for number, block in enumerate(task):
            n_sources = len(block.sources)
            n_negatives = len(block.negatives)
            sources = space.sources[:n_sources]
            negatives = space.negatives[:n_negatives]
            shares = space.shares[: n_sources * n_negatives].reshape(n_sources, n_negatives)
            kernels.gather(units, block.sources, sources)
            kernels.gather(units, block.negatives, negatives)
            kernels.multiply(sources, negatives.T, shares)
            loss += kernels.softmax(shares, block.sources, block.negatives, block.weights, sharpness, block.masses)
            kernels.multiply(shares, negatives, space.source_grads[number, :n_sources])
            kernels.multiply(shares.T, sources, space.negative_grads[number, :n_negatives])
        return space, loss


def negatives_per_source(graph: LinkGraph) -> int:
    n_sources = sum(len(ranking.sources) for ranking in graph.rankings)
    return min(max(_MIN_NEGATIVES, _PAIRS_IN_A_STEP // n_sources), _MAX_NEGATIVES)


def _blocks(
    graph: LinkGraph,
    ranking: Ranking,
    masses: Floats,
    block_sources: int,
    n_negatives: int,
    discount: float,
    random: np.random.Generator,
) -> Iterator[_SourceBlock]:
    nodes = ranking.target_type.nodes
    offsets = graph.links.offsets[nodes.start : nodes.stop + 1]
    targets = (nodes.start + np.flatnonzero(np.diff(offsets))).astype(np.int32)
    degrees = graph.degrees[targets].astype(np.float64)
    weights = degrees**discount
    n_blocks = ceil_div(len(ranking.sources), block_sources)
    if len(targets) <= n_negatives:
        drawn = np.tile(np.arange(len(targets)), (n_blocks, 1))
    else:
        chances = degrees**_DRAW_POWER
        chances /= chances.sum()
        weights /= n_negatives * chances
        # Evenly spaced points draw each target as nearly as often as expected as whole numbers allow.
        n_draws = n_blocks * n_negatives
        points = (np.arange(n_draws) + random.random()) / n_draws
        drawn = np.minimum(chances.cumsum().searchsorted(points), len(targets) - 1)
        drawn = np.sort(random.permutation(drawn).reshape(n_blocks, n_negatives))
    negatives = targets[drawn]
    negative_weights = weights.astype(np.float32)[drawn]
    for number, part in enumerate(slices(len(ranking.sources), block_sources)):
        yield _SourceBlock(ranking.sources[part], masses[part], negatives[number], negative_weights[number])
