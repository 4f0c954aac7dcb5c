"""The stages that place nodes by edges that the rows were not trained on."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from pglite._core.kernels.smoothing import average_known
from pglite._support.arrays import Floats, unit
from pglite._support.machine import slices
from pglite.graph.node_type import type_codes
from pglite.vectors.node_vectors import INFERRED, TRAINED, NodeVectors
from pglite.vectors.stage import NewNodes, Stage, Work

_SHORT_SHARE = 0.7
_PART_NODES = 1 << 13


class DrawTogether(Stage):
    """Turns each trained vector towards its neighbours along the held-out edges, by their share of its edges."""

    def apply(self, work: Work) -> None:
        if work.held_out is None:
            return
        edges = work.held_out.edges
        vectors = work.nodes.vectors
        is_trained = work.nodes.statuses == TRAINED
        shares = (edges.degrees() / np.maximum(work.job.graph.undirected.degrees(), 1)).astype(np.float32)
        drawn = np.flatnonzero(is_trained & (shares > 0)).astype(np.int32)
        lists = (edges.offsets, edges.neighbors, edges.weights)
        means, _ = average_known(*lists, vectors, is_trained.view(np.uint8), drawn)
        for part in slices(len(drawn), _PART_NODES):
            own = vectors[drawn[part]]
            share = shares[drawn[part], None]
            turned = unit((1 - share) * unit(own) + share * unit(means[part]))
            vectors[drawn[part]] = turned * np.linalg.norm(own, axis=1, keepdims=True)


class Place(Stage):
    """The last stage. It brings a new node's neighbours in, and gives every untrained vector a fitting length.

    A dot product rewards length, which a trained vector has earned by its popularity. The mean of a few neighbours has
    earned none, and the neighbours may be of a type whose vectors are several times as long. A new item lies closer to
    its few users than any trained item does, so for ranking it must be short.
    """

    length: Literal["unit", "usual", "short"] = "usual"

    def apply(self, work: Work) -> None:
        nodes = work.nodes
        if self.length != "unit":
            inferred = np.flatnonzero(nodes.statuses == INFERRED)
            _shorten(nodes.vectors, inferred, self._limits(nodes)[type_codes(nodes.types)[inferred]])

    def extend(self, new: NewNodes) -> None:
        new.spread()
        nodes = np.flatnonzero(~new.is_fixed)
        if self.length == "unit":
            new.vectors[nodes] = unit(new.vectors[nodes])
        else:
            _shorten(new.vectors, nodes, self._limits(new.known)[new.given.nodes.codes[nodes]])

    def _limits(self, nodes: NodeVectors) -> Floats:
        """The greatest length for each type, and lastly for a node of no known type."""
        limits = np.full(len(nodes.types) + 1, np.inf, np.float32)
        for code, node_type in enumerate(nodes.types):
            trained = node_type.start + np.flatnonzero(nodes.statuses[node_type.nodes] == TRAINED)
            sample = trained[:: 1 + len(trained) // _PART_NODES]
            if len(sample):
                lengths = np.linalg.norm(nodes.vectors[sample], axis=1)
                is_short = self.length == "short"
                limits[code] = _SHORT_SHARE * np.quantile(lengths, 0.1) if is_short else np.median(lengths)
        limits[np.isinf(limits)] = limits.min()
        return limits


def _shorten(vectors: Floats, nodes: NDArray[np.intp], limits: Floats) -> None:
    """Scale the vector of each of `nodes` down to its limit, if it is longer."""
    for part in slices(len(nodes), _PART_NODES):
        lengths = np.linalg.norm(vectors[nodes[part]], axis=1)
        is_long = lengths > limits[part]
        factors = limits[part][is_long] / lengths[is_long]
        vectors[nodes[part][is_long]] *= factors[:, None]
