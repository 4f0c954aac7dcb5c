"""Chooses how much own features, neighbours' features and edges count in a node's vector. It needs no labels."""

from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Floats, Rows
from pglite.graph.adjacency import Adjacency
from pglite.vectors.features.linear import spectrum

_N_WALKS = 1 << 15
# From this agreement on, neighbours have their full weight.
_FULL_AGREEMENT = 0.35
# These are amplitudes beside the 1 of a node's own features.
_NEAR_WEIGHT = 0.7
_FAR_WEIGHT = 1.25
_LEAST_EDGE_WEIGHT = 0.3
_FULL_EDGE_WEIGHT = 0.8
_EDGE_WEIGHT_BESIDE_NOISE = 1.2
# Features whose largest variance exceeds that of pure noise by this share are surely more than noise.
_CLEAR_EXCESS = 0.25


class Evidence(NamedTuple):
    """Both figures lie between 0 and 1."""

    agreement: float  # This much of the pattern in a node's features recurs in its neighbours'.
    structure: float  # It is 0 if the features vary alike in all directions, as noise does.


class Mix(msgspec.Struct, frozen=True):
    """The shares of the three sources in a vector's squared length, and the evidence for them."""

    own: float
    neighbors: float
    edges: float
    agreement: float
    structure: float

    def amplitudes(self) -> tuple[float, float, float, float]:
        """The factors for own features, the neighbours' mean, the mean of a wider region, and the edges' vector."""
        near, far = _NEAR_WEIGHT, _FAR_WEIGHT * _trust(self.agreement)
        scale = self.neighbors**0.5 / float(np.hypot(near, far))
        return self.own**0.5, scale * near, scale * far, self.edges**0.5


def choose_mix(evidence: Evidence, given: tuple[float, float, float] | None) -> Mix:
    """Where features and edges are unrelated, either may be what matters. Features win, unless they are noise."""
    trust = _trust(evidence.agreement)
    neighbors = (_NEAR_WEIGHT * trust) ** 2 + (_FAR_WEIGHT * trust**2) ** 2
    edges = _LEAST_EDGE_WEIGHT + (_FULL_EDGE_WEIGHT - _LEAST_EDGE_WEIGHT) * trust
    edges = max(edges, _EDGE_WEIGHT_BESIDE_NOISE * (1 - evidence.structure) * (1 - trust))
    weights = (1.0, neighbors, edges**2) if given is None else given
    own, neighbors, edges = (round(weight / sum(weights), 3) for weight in weights)
    return Mix(own, neighbors, edges, round(evidence.agreement, 3), round(evidence.structure, 3))


def weigh_evidence(vectors: Floats, weights: Floats, nodes: slice, sample: Rows, edges: Adjacency) -> Evidence:
    """The evidence on one type's `nodes`, from a `sample` of them.

    Their feature vectors must be centred by their `weights`, which are 0 for nodes that have none.
    """

    def rows_of(nodes: Rows) -> Floats:
        return vectors[nodes] * weights[nodes, None]

    variances, axes = spectrum(rows_of(sample))
    if not len(variances):
        return Evidence(0, 0)
    # By Marchenko and Pastur's law, noise alone gives a sample about this ratio of largest to median variance.
    noise_ratio = (1 + np.sqrt(len(variances) / len(sample))) ** 2
    excess = variances[0] / np.median(variances) / noise_ratio - 1

    random = np.random.default_rng(0)
    starts = np.resize(sample, _N_WALKS)
    starts = starts[edges.offsets[starts + 1] > edges.offsets[starts]]
    ends = starts
    chances = np.ones(len(starts))
    recurrences = []
    for _ in range(2):
        ends = _step(edges, ends, chances, random)
        is_pair = (weights[ends] > 0) & (ends != starts) & (ends >= nodes.start) & (ends < nodes.stop)
        pairs = np.sort(np.column_stack([starts, ends])[is_pair], axis=1)
        pairs, firsts = np.unique(pairs, axis=0, return_index=True)
        left, right = rows_of(pairs[:, 0]) @ axes, rows_of(pairs[:, 1]) @ axes
        recurrences.append(_recurrence(left, right, chances[is_pair][firsts], variances))
    # Two steps see a pattern where opposites attract, and between the sides of a bipartite graph.
    agreement = max(abs(recurrences[0]), max(recurrences[1], 0) ** 0.5)
    return Evidence(min(agreement, 1), float(np.clip(excess / _CLEAR_EXCESS, 0, 1)))


def _trust(agreement: float) -> float:
    return min(1, agreement / _FULL_AGREEMENT)


def _step(edges: Adjacency, nodes: Rows, chances: NDArray[np.float64], random: np.random.Generator) -> Rows:
    """A random neighbour of each node. `chances` is multiplied by how much likelier the edge's weight makes that."""
    degrees = edges.offsets[nodes + 1] - edges.offsets[nodes]
    entries = edges.offsets[nodes] + random.integers(degrees)
    if edges.weights is not None:
        chances *= edges.weights[entries] * degrees / edges.strengths()[nodes]
    return np.asarray(edges.neighbors[entries])


def _recurrence(left: Floats, right: Floats, chances: NDArray[np.float64], variances: NDArray[np.float64]) -> float:
    """The correlation between the pairs' rows, in the part of their variance that rises above the floor of noise.

    A plain correlation would be near 0 for noisy features even if every edge joined like nodes, although that is just
    where neighbours help most. What chance alone could have given is taken off.
    """
    if len(chances) < 2:
        return 0
    pattern = np.maximum(variances - np.quantile(variances, 0.25), 0) + 0.1 * variances
    products = (left * right) @ pattern * chances / chances.mean()
    beyond_chance = max(0, abs(products.mean()) - 2 * products.std() / np.sqrt(len(products)))
    return float(np.sign(products.mean()) * beyond_chance / (pattern @ pattern))
