"""Samples neighbourhoods, and describes each hop as the block of edges that one layer reads."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pglite._core.kernels.neighbor_draws import NeighborLists
from pglite._support.arrays import Floats, Rows
from pglite.graph.neighbor_sampler import Hop, NeighborSampler
from pglite.training.gnn.recipe import GnnRecipe


@dataclass(frozen=True)
class MessageBlock:
    """Edges from a layer's input rows to its `n_targets` outputs, which stand for the first of those same nodes.

    The edges are in order of relation, and then of target.
    """

    n_targets: int
    sources: Rows
    targets: Rows
    relations: list[slice]  # These are the edges of each relation.
    mean_scales: Floats  # With these factors, a target's edges in a relation give their mean.
    sum_scales: Floats  # With these they give their sum, with both degree norms.
    source_norms: Floats  # Each input row has its degree norm, or 1.
    target_norms: Floats  # Its shape is [n_relations, n_targets].


class BlockSampler:
    def __init__(self, recipe: GnnRecipe, lists: Sequence[NeighborLists], degrees: NDArray[np.integer]) -> None:
        """`degrees` counts each node's edges out, of all types."""
        self._recipe = recipe
        self._sampler = NeighborSampler(lists, len(degrees))
        self._norms = self._norms_of(degrees)

    def for_training(self, nodes: Rows, seed: int) -> tuple[Rows, list[MessageBlock]]:
        """The nodes whose inputs the distinct `nodes` depend on, and the blocks from the first layer to the last."""
        reached, hops = self._sampler.sample(nodes, self._recipe.fanouts, seed)
        return reached, [self._block(reached, hop, np.diff(hop.offsets)) for hop in reversed(hops)]

    def for_export(self, nodes: Rows, layer: int) -> tuple[Rows, MessageBlock]:
        """The same for one layer, with the fanout of export. Its seed is fixed, so a graph always gives one result."""
        number = self._recipe.depth - 1 - layer
        reached, (hop,) = self._sampler.sample(nodes, [self._recipe.export_fanouts[number]], 0, first_hop=number)
        return reached, self._block(reached, hop, self._sampler.count(nodes, self._recipe.fanouts[number]))

    def _block(self, reached: Rows, hop: Hop, trained_counts: NDArray[np.int64]) -> MessageBlock:
        """A sum stands for as many neighbours as training draws, so more of them make it steadier and not longer."""
        counts = np.diff(hop.offsets)
        source_norms = self._norms[reached[: hop.n_reached]]
        target_norms = self._norms_of(trained_counts)
        means = np.reciprocal(np.maximum(counts, 1).astype(np.float32))
        sums = means * trained_counts.astype(np.float32) * target_norms
        starts = hop.offsets[:: hop.n_nodes].tolist()
        return MessageBlock(
            n_targets=hop.n_nodes,
            sources=hop.neighbors,
            targets=hop.owners(),
            relations=list(map(slice, starts[:-1], starts[1:])),
            mean_scales=means.repeat(counts),
            sum_scales=sums.repeat(counts) * source_norms[hop.neighbors],
            source_norms=source_norms,
            target_norms=target_norms.reshape(-1, hop.n_nodes),
        )

    def _norms_of(self, counts: NDArray[np.integer]) -> Floats:
        if not self._recipe.degree_norm:
            return np.ones(len(counts), np.float32)
        return np.asarray(1 / np.sqrt(np.maximum(counts, 1), dtype=np.float32))
