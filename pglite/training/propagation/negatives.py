"""The softmax's denominator: each source against negatives that a block of sources shares."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from pglite._arrays import Floats, Rows
from pglite._core.propagation import Kernels
from pglite._machine import ceil_div, ordered_map, slices
from pglite.training.propagation.graph import LinkGraph, Ranking
from pglite.training.propagation.propagator import Packed, Propagator
from pglite.training.propagation.settings import StepSettings

# Small blocks cost little more than large ones, and let many more targets be a negative in each step.
_BLOCK_SOURCES = 128
_BLOCKS_IN_A_TASK = 8
# A step scores about this many pairs, so a small graph gets more negatives, and a steadier gradient.
_PAIRS_IN_A_STEP = 4_000_000
_MIN_NEGATIVES = 256
_MAX_NEGATIVES = 1024
# Negatives are drawn by degree to this power. Their weights undo that, so it changes only the noise.
_DRAW_POWER = 0.3


class _Block(NamedTuple):
    sources: Rows
    masses: Floats
    negatives: Rows
    weights: Floats  # With these, the negatives' terms add up to an estimate of the sum over all targets.


class _Gradients(NamedTuple):
    block: _Block
    of_sources: Floats
    of_negatives: Floats
    loss: float


def negatives_per_source(graph: LinkGraph) -> int:
    n_sources = sum(len(ranking.sources) for ranking in graph.rankings)
    return min(max(_MIN_NEGATIVES, _PAIRS_IN_A_STEP // n_sources), _MAX_NEGATIVES)


def push_apart(
    graph: LinkGraph,
    propagator: Propagator,
    units: Packed,
    settings: StepSettings,
    random: np.random.Generator,
    pushes: Floats,
) -> float:
    """Add the gradient of the denominators to `pushes`, times the temperature. Returns their part of the loss."""
    kernels = propagator.kernels
    n_negatives = negatives_per_source(graph)
    blocks: list[_Block] = []
    for ranking in graph.rankings:
        blocks += _blocks(graph, ranking, n_negatives, settings.discount, random)

    def gradients_of(part: slice) -> list[_Gradients]:
        return [_gradients(kernels, units, block, 1 / settings.temperature) for block in blocks[part]]

    loss = 0.0
    # Each product runs on one thread, and the results are added in order. So no byte depends on the thread count.
    with threadpool_limits(1, "blas"):
        for results in ordered_map(gradients_of, slices(len(blocks), _BLOCKS_IN_A_TASK), propagator.n_threads):
            for result in results:
                kernels.add_rows(result.of_sources, result.block.sources, pushes)
                kernels.add_rows(result.of_negatives, result.block.negatives, pushes)
                loss += result.loss
    return loss


def _blocks(
    graph: LinkGraph, ranking: Ranking, n_negatives: int, discount: float, random: np.random.Generator
) -> Iterator[_Block]:
    nodes = ranking.target_type.nodes
    offsets = graph.links.offsets[nodes.start : nodes.stop + 1]
    targets = (nodes.start + np.flatnonzero(np.diff(offsets))).astype(np.int32)
    degrees = graph.degrees[targets].astype(np.float64)
    weights = degrees**discount
    n_blocks = ceil_div(len(ranking.sources), _BLOCK_SOURCES)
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
    for number, part in enumerate(slices(len(ranking.sources), _BLOCK_SOURCES)):
        yield _Block(ranking.sources[part], ranking.masses[part], negatives[number], negative_weights[number])


def _gradients(kernels: Kernels, units: Packed, block: _Block, sharpness: float) -> _Gradients:
    sources = np.empty((len(block.sources), kernels.width), np.float32)
    negatives = np.empty((len(block.negatives), kernels.width), np.float32)
    kernels.gather(units, block.sources, sources)
    kernels.gather(units, block.negatives, negatives)
    shares = sources @ negatives.T
    loss = kernels.softmax(shares, block.sources, block.negatives, block.weights, sharpness, block.masses)
    return _Gradients(block, shares @ negatives, shares.T @ sources, loss)
