"""Joins a node's own features, its neighbours' features and the vector that its edges gave it into one vector."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Floats, Rows
from pglite._support.machine import run_parts, slices, thread_count
from pglite.backends.backend import Backend
from pglite.graph.adjacency import Adjacency
from pglite.graph.typed_graph import TypedGraph
from pglite.options.run import RunOptions
from pglite.vectors.features.basis import soften
from pglite.vectors.features.linear import principal_axes, scale_to_unit, squared_lengths
from pglite.vectors.features.mix import Evidence, Mix, choose_mix, weigh_evidence
from pglite.vectors.features.node_features import NodeFeatures
from pglite.vectors.features.sampling import NodeSampler
from pglite.vectors.node_vectors import NodeVectors

_PART_FLOATS = 1 << 19
# Smoothing leaves little of the lesser components, so only this many of the first are worth its time.
_REGION_WIDTH = 64
_REGION_STEPS = 10
# The edges keep this amplitude even at a weight of 0, so that a node without features has a direction.
_EDGE_TRACE = 1e-3
_LEAST_EDGE_SAY = 0.5
_HUB_POWER = 0.75
_LEAST_WEIGHT = 1e-20


@dataclass(frozen=True)
class Block:
    """One source of a node's vector. It gives rows for any nodes, and tells which of those have one."""

    rows: Callable[[Rows], tuple[Floats, NDArray[np.bool_]]]
    mean: Floats | float = 0
    scale: float = 1

    def fitted(self, sample: Rows, squared_length: float) -> "Block":
        """The same block, centred, and scaled so that its median row has that squared length."""
        rows, has_row = self.rows(sample)
        if not has_row.any():
            return self
        mean = rows[has_row].mean(axis=0)
        found = float(np.median(squared_lengths(rows[has_row] - mean)))
        # Smoothing can make all rows alike, and their rounding errors must not be blown up.
        return Block(self.rows, mean, (squared_length / (found + 1e-8 * squared_length)) ** 0.5)

    def softened(self, nodes: Rows) -> Floats:
        rows, has_row = self.rows(nodes)
        rows -= self.mean
        rows *= (has_row * np.float32(self.scale))[:, None]
        return soften(rows)


def fuse(
    placed: NodeVectors,
    graph: TypedGraph,
    features: NodeFeatures,
    sampler: NodeSampler,
    options: RunOptions,
    backend: Backend,
) -> Mix | None:
    """Replace the unit vectors of the nodes that have one by the principal components of all sources, at length 1.

    It changes nothing and returns None if the features do not tell any of those nodes apart.
    """
    edges = graph.undirected
    vectors = placed.vectors
    is_placed = placed.has_vector
    n_threads = thread_count(options.threads)
    has_own = is_placed & features.have_vectors(np.arange(graph.n_nodes, dtype=np.int32))
    if not has_own.any():
        return None
    # The first column is for each node's weight, so that a mean of rows brings the sum of their weights with it.
    weighted = backend.make_matrix(graph.n_nodes, 1 + features.input_widths[0])
    own = weighted[:, 1:]
    weights = _project(own, features, has_own, n_threads)
    _centre(own, weights, sampler)
    squared_length = float(squared_lengths(own[sampler.take(has_own)]).mean())
    if squared_length < 1e-10:
        return None
    mix = choose_mix(_evidence(graph, own, weights, sampler), options.mix_weights())
    *amplitudes, edge_amplitude = mix.amplitudes()

    sample = sampler.take(is_placed, 4 * vectors.shape[1])
    _weigh(weighted, weights, edges)
    blocks = [Block(lambda nodes: _divided(weighted[nodes]))]
    if amplitudes[1]:
        means_of = backend.neighbor_means(weighted, has_own, edges, n_threads)
        blocks.append(Block(lambda nodes: _divided(means_of(nodes))).fitted(sample, squared_length))
    if amplitudes[2]:
        region = _smoothed(weighted[:, :_REGION_WIDTH], edges, _REGION_STEPS, backend, n_threads)
        blocks.append(Block(lambda nodes: _divided(region[nodes])).fitted(sample, squared_length))

    def joined(nodes: Rows, edge_amplitude: float) -> Floats:
        parts = [
            block.softened(nodes) * np.float32(amplitude) for block, amplitude in zip(blocks, amplitudes, strict=False)
        ]
        return np.hstack([*parts, vectors[nodes] * np.float32(max(edge_amplitude, _EDGE_TRACE))])

    # At length 1, nodes without features have as much say in the axes as those with.
    say = max(edge_amplitude, min(_LEAST_EDGE_SAY, 2 * edge_amplitude))
    axes = principal_axes(scale_to_unit(joined(sample, say)), vectors.shape[1])
    axes = np.pad(axes, ((0, 0), (0, vectors.shape[1] - axes.shape[1])))

    def project(nodes: Rows) -> None:
        vectors[nodes] = scale_to_unit(joined(nodes, edge_amplitude) @ axes)

    run_parts(project, in_parts(np.flatnonzero(is_placed), len(axes)), n_threads)
    return mix


def fusion_bytes(n_nodes: int, width: int, dim: int) -> int:
    """The memory that fusing takes beyond smoothing's, for features of that total width."""
    n_columns = min(width, dim) + min(width, dim, _REGION_WIDTH)
    return n_nodes * (4 * n_columns + 24) + sampling_bytes(n_nodes, width, dim)


def sampling_bytes(n_nodes: int, width: int, dim: int) -> int:
    return 16 * min(n_nodes * (width + 4 * dim), 1 << 24)


def in_parts(nodes: NDArray[np.integer], width: int) -> list[Rows]:
    """The nodes in runs whose rows of that width fit the cache."""
    nodes = nodes.astype(np.int32, copy=False)
    return [nodes[part] for part in slices(len(nodes), max(1, _PART_FLOATS // width))]


def _project(own: Floats, features: NodeFeatures, has_own: NDArray[np.bool_], n_threads: int) -> Floats:
    """Fill `own` with feature vectors. Returns each node's say in other nodes' vectors, which is 0 if it has none."""
    weights = np.zeros(len(own), np.float32)

    def project(nodes: Rows) -> None:
        own[nodes], weights[nodes] = features.vectors_and_weights(nodes)

    run_parts(project, in_parts(np.flatnonzero(has_own), features.width), n_threads)
    return weights


def _centre(own: Floats, weights: Floats, sampler: NodeSampler) -> None:
    """Centre the feature vectors by type. Left in, the gap between types would pass for a pattern."""
    has_own = weights > 0
    for node_type, sample in sampler.by_type(has_own):
        mean = np.average(own[sample].astype(np.float64), axis=0, weights=weights[sample])
        for part in slices(len(node_type.ids), max(1, _PART_FLOATS // own.shape[1])):
            nodes = slice(node_type.start + part.start, node_type.start + part.stop)
            own[nodes] = own[nodes] - mean.astype(np.float32) * has_own[nodes, None]


def _evidence(graph: TypedGraph, own: Floats, weights: Floats, sampler: NodeSampler) -> Evidence:
    """The mean over the node types, each of which counts by its nodes that have features."""
    has_own = weights > 0
    samples = sampler.by_type(has_own)
    found = [weigh_evidence(own, weights, each.nodes, sample, graph.undirected) for each, sample in samples]
    counts = [has_own[each.nodes].sum() for each, _ in samples]
    return Evidence(*np.average(found, axis=0, weights=counts).tolist())


def _weigh(weighted: Floats, weights: Floats, edges: Adjacency) -> None:
    """A hub is a neighbour of many, and so says little about any of them."""
    factors = (weights * np.maximum(edges.degrees(), 1) ** -_HUB_POWER).astype(np.float32)
    for part in slices(len(factors), max(1, _PART_FLOATS // weighted.shape[1])):
        rows = weighted[part] * factors[part, None]
        rows[:, 0] = factors[part]
        weighted[part] = rows


def _divided(rows: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    """Weighted rows over their weights, and which of them have any."""
    has_weight = rows[:, 0] > _LEAST_WEIGHT
    weights: Floats = np.where(has_weight, rows[:, 0], 1)
    return np.asarray(rows[:, 1:] / weights[:, None], np.float32), has_weight


def _smoothed(columns: Floats, edges: Adjacency, n_steps: int, backend: Backend, n_threads: int) -> Floats:
    smoothed = backend.make_matrix(*columns.shape)
    averager = backend.make_averager(edges, n_threads)
    for block in slices(columns.shape[1], averager.width):
        smoothed[:, block] = averager.run(columns[:, block], n_steps, lambda: None)
    return smoothed
