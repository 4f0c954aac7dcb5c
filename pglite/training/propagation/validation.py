"""The share of the training edges on which the trainer compares its settings."""

from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import numpy as np
from numpy.typing import NDArray

from pglite._arrays import Floats, Rows
from pglite._core.edge_hashes import pairs_below
from pglite.graph.node_type import node_hashes
from pglite.graph.ranking import BestLists, barred_pairs, map_queries, score_blocks
from pglite.training.propagation.graph import LinkGraph, Ranking
from pglite.training.propagation.learner import Learner
from pglite.training.propagation.settings import LengthSettings

_SHARE = 0.1
# The hash must differ from that of --holdout, which has taken the lowest pairs of its own.
_SEED = 2**63 + 1
# With fewer edges than this, a choice would follow the noise.
_FEWEST_EDGES = 200
# A score ranks about this many pairs of a source and a target, within these limits on the sources.
_RANKED_PAIRS = 120_000_000
_FEWEST_SOURCES = 2000
_MOST_SOURCES = 6000
# A target at this rank counts half. Unlike a recall, that rewards every gain in rank, so it is less noisy.
_HALF_RANK = 20
_LIST_LENGTH = 96
_LENGTH_MOVES = 2
_LENGTH_POWER_STEP = 0.25
_DEGREE_POWER_STEP = 0.05


@dataclass(frozen=True)
class Validation:
    graph: LinkGraph  # It lacks the validation edges.
    ranking: Ranking
    sources: Rows
    pairs: NDArray[np.int64]  # Each validation edge is a place in `sources` << 32 | its target, and they ascend.

    def score(self, learner: Learner, n_hops: int, lengths: LengthSettings) -> tuple[float, LengthSettings]:
        """The best score among `lengths` and the settings near it, and the one that has it.

        The lists are searched once, with `lengths`. The other settings change little enough to only reorder those.
        """
        propagator = learner.propagator
        units = learner.units(self.graph, n_hops)
        searched_lengths = propagator.exported_lengths(self.graph, lengths)
        propagator.unpack(self.graph, units, searched_lengths, learner.scratch)
        targets, scores = self._lists(learner.scratch, propagator.n_threads)
        learner.scratch[:] = 0

        listed_pairs = np.arange(len(targets))[:, None] << 32 | targets
        is_hit = self.pairs.take(self.pairs.searchsorted(listed_pairs), mode="clip") == listed_pairs
        rows, columns = np.nonzero(is_hit)
        shares = 1 / np.bincount(self.pairs >> 32)[rows] / len(self.sources)
        cosines = scores / np.where(targets >= 0, searched_lengths[targets], 1)
        log_lengths = np.log(np.maximum(propagator.lengths[targets], 1e-30))
        log_degrees = np.log(self.graph.degrees[targets])

        @cache
        def score_of(settings: LengthSettings) -> float:
            rescored = cosines * np.exp(settings.length_power * log_lengths + settings.degree_power * log_degrees)
            ranks = (rescored[rows] > rescored[rows, columns, None]).sum(axis=1)
            return float((shares / (1 + (ranks / _HALF_RANK) ** 2)).sum())

        for _ in range(_LENGTH_MOVES):
            lengths = max(_neighborhood(lengths), key=score_of)
        return score_of(lengths), lengths

    def _lists(self, vectors: Floats, n_threads: int) -> tuple[Rows, Floats]:
        usable = self.graph.links.degrees() > 0
        among = self.ranking.target_type.nodes

        def search(part: slice) -> tuple[Rows, Floats]:
            sources = self.sources[part]
            best = BestLists(len(sources), _LIST_LENGTH)
            barred = barred_pairs(sources, [self.graph.links])
            for first, scores in score_blocks(vectors[sources], vectors, usable, among, barred):
                best.offer(first, scores)
            return best.in_order()

        targets, scores = zip(*map_queries(search, len(self.sources), n_threads), strict=True)
        return np.vstack(targets), np.vstack(scores)


def split_off_validation(graph: LinkGraph, ranking: Ranking) -> Validation | None:
    """Take a tenth of the edges of some of the ranking's sources out of the graph. It is None if those are too few."""
    links = graph.links
    hashes = node_hashes(graph.node_types, _SEED)
    is_chosen = pairs_below(links.offsets, links.neighbors, hashes, int(_SHARE * 2**64))
    chosen = links.filter(is_chosen)
    sources = chosen.sources()
    targets = chosen.neighbors
    # An edge can be ranked only if both of its ends keep another.
    keeps_an_edge = links.degrees() > chosen.degrees()
    is_usable = keeps_an_edge[sources] & keeps_an_edge[targets]
    is_usable &= _lie_in(sources, ranking.source_type.nodes) & _lie_in(targets, ranking.target_type.nodes)

    candidates = np.unique(sources[is_usable])
    n_sources = min(max(_FEWEST_SOURCES, _RANKED_PAIRS // len(ranking.target_type.ids)), _MOST_SOURCES)
    sampled = np.sort(candidates[np.argsort(hashes[candidates])[:n_sources]])
    is_usable &= np.isin(sources, sampled)
    if is_usable.sum() < _FEWEST_EDGES:
        return None

    forward = sources.astype(np.int64) << 32 | targets
    backward = targets.astype(np.int64) << 32 | sources
    is_chosen[is_chosen] = is_usable | np.isin(backward, forward[is_usable])
    pairs = sampled.searchsorted(sources[is_usable]) << 32 | targets[is_usable]
    return Validation(replace(graph, links=links.filter(~is_chosen)), ranking, sampled, pairs)


def _lie_in(nodes: Rows, among: slice) -> NDArray[np.bool_]:
    return np.asarray((nodes >= among.start) & (nodes < among.stop))


def _neighborhood(lengths: LengthSettings) -> list[LengthSettings]:
    """`lengths` itself comes first, so that it wins a tie."""
    settings = []
    for length_move, degree_move in product((0, -1, 1), repeat=2):
        length_power = lengths.length_power + length_move * _LENGTH_POWER_STEP
        degree_power = round(lengths.degree_power + degree_move * _DEGREE_POWER_STEP, 2)
        if 0 <= length_power <= 1.5 and -0.1 <= degree_power <= 0.4:
            settings.append(LengthSettings(length_power, degree_power))
    return settings
