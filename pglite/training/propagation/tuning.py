"""The share of the training edges on which the trainer compares its settings."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product, takewhile

import numpy as np
from numpy.typing import NDArray

from pglite._core.edge_hashes import pairs_below
from pglite._support.arrays import Floats, Keys, Rows, unit
from pglite.graph.entries import Entries
from pglite.graph.node_type import node_hashes
from pglite.graph.ranking import Lists, Queries, Scorer, TopK, bands_of, barred_pairs
from pglite.training.propagation.companions import Companions
from pglite.training.propagation.graph import LinkGraph, Ranking
from pglite.training.propagation.learner import Learner
from pglite.training.propagation.popularity import leaned, leanings_at, popular_direction
from pglite.training.propagation.settings import USUAL_LEANINGS, LengthSettings, Trial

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
_SOURCES_IN_A_BAND = 500
_FEWEST_SOURCES_IN_A_BAND = 3
_LEANINGS = (0.0, 0.025, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6)
_LEANING_LIST_LENGTH = 20
# A heavy source's next edges follow popularity more than a random tenth of its past ones does. So from this band on,
# the leaning is the largest that costs no more than this share of the best NDCG.
_FIRST_HEAVY_BAND = 5
_HEAVY_TOLERANCE = 0.05
_COMPANION_SHARES = (0, 0.04, 0.09, 0.4)
# A random edge has companions from the same visit, which a later one lacks. So tuning edges flatter the largest share,
# and it must gain this much more of the score than the others.
_LARGEST_SHARE_MARGIN = 0.05
_COMPANION_LIST_LENGTH = 30
_COMPANION_ERRORS = 1.5
_SCALING_SOURCES = 256


@dataclass(frozen=True)
class TuningEdges:
    graph: LinkGraph  # It lacks the tuning edges.
    ranking: Ranking
    sources: Rows
    pairs: NDArray[np.int64]  # Each tuning edge is its source << 32 | its target, and they ascend.
    half_rank: int = _HALF_RANK

    @classmethod
    def among(cls, graph: LinkGraph, heads: Rows, tails: Rows, half_rank: int) -> "TuningEdges":
        """Those of some edges, which the graph lacks, that are of its main ranking and link new pairs."""
        ranking = graph.main_ranking
        sources, targets = np.r_[heads, tails], np.r_[tails, heads]
        has_edges = graph.links.degrees() > 0
        is_usable = has_edges[sources] & has_edges[targets] & (sources != targets) & ~graph.links.has(sources, targets)
        is_usable &= ranking.source_type.has(sources) & ranking.target_type.has(targets)
        sampled = _sampled(np.unique(sources[is_usable]), node_hashes(graph.node_types, _SEED), ranking)
        is_usable &= np.isin(sources, sampled)
        return cls(
            graph,
            ranking,
            sampled,
            np.unique(sources[is_usable].astype(np.int64) << 32 | targets[is_usable]),
            half_rank,
        )

    @property
    def can_choose(self) -> bool:
        return len(self.pairs) >= _FEWEST_EDGES

    def score(self, learner: Learner, n_hops: int, lengths: LengthSettings) -> tuple[float, LengthSettings]:
        """The best score among `lengths` and the settings near it, and the one that has it.

        The lists are searched once, with `lengths`. The other settings change little enough to only reorder those.
        """
        if not self.can_choose:
            return 0, lengths
        propagator = learner.propagator
        with self._vectors(learner, n_hops, lengths) as (vectors, searched_lengths):
            targets, scores = self._lists(self.sources, vectors[self.sources], vectors, _LIST_LENGTH, learner)

        rows, columns = np.nonzero(self._are_hits(self.sources, targets))
        shares = 1 / self._n_targets(self.sources)[rows] / len(self.sources)
        cosines = scores / np.where(targets >= 0, searched_lengths[targets], 1)
        log_lengths = np.log(np.maximum(propagator.lengths[targets], 1e-30))
        log_degrees = np.log(self.graph.degrees[targets])

        @cache
        def score_of(settings: LengthSettings) -> float:
            rescored = cosines * np.exp(settings.length_power * log_lengths + settings.degree_power * log_degrees)
            ranks = (rescored[rows] > rescored[rows, columns, None]).sum(axis=1)
            return float((shares / (1 + (ranks / self.half_rank) ** 2)).sum())

        for _ in range(_LENGTH_MOVES):
            lengths = max(_neighborhood(lengths), key=score_of)
        return score_of(lengths), lengths

    def leanings(self, learner: Learner, n_hops: int, lengths: LengthSettings) -> tuple[float, ...]:
        """For each band of activity, how far its sources should lean towards popularity."""
        leanings = list(USUAL_LEANINGS)
        if not self.ranking.may_lean or not self.can_choose:
            return tuple(leanings)
        discounts = 1 / np.log2(2 + np.arange(_LEANING_LIST_LENGTH))
        with self._vectors(learner, n_hops, lengths) as (vectors, _):
            direction = popular_direction(vectors, self.graph.links.strengths(), self.ranking.target_type)

            def ndcgs_at(sources: Rows, leaning: float) -> NDArray[np.float64]:
                queries = leaned(vectors[sources], direction, leaning)
                targets, _ = self._lists(sources, queries, vectors, len(discounts), learner)
                best_gains = discounts.cumsum()[np.minimum(self._n_targets(sources), len(discounts)) - 1]
                return np.asarray(self._are_hits(sources, targets) @ discounts / best_gains)

            bands = np.where(self._n_targets(self.sources) > 0, bands_of(self.graph.links.degrees()[self.sources]), -1)
            for band in range(len(leanings)):
                sources = self.sources[bands == band]
                sources = sources[:: 1 + len(sources) // _SOURCES_IN_A_BAND].copy()
                if len(sources) >= _FEWEST_SOURCES_IN_A_BAND:
                    leanings[band] = _best_leaning(
                        leanings[band], partial(ndcgs_at, sources), band >= _FIRST_HEAVY_BAND
                    )
        return tuple(leanings)

    @contextmanager
    def shown(self, learner: Learner, trial: Trial) -> Iterator[tuple[Floats, Floats]]:
        """Lend the vectors that would be exported now, and those of the sources as they would lean."""
        with self._vectors(learner, trial.settings.hops, trial.lengths) as (vectors, _):
            queries = vectors[self.sources]
            if self.ranking.may_lean:
                direction = popular_direction(vectors, self.graph.links.strengths(), self.ranking.target_type)
                queries = leaned(
                    queries, direction, leanings_at(self.graph.links.degrees()[self.sources], trial.leanings)
                )
            yield vectors, queries

    def companion_weight(self, companions: Companions, vectors: Floats, queries: Floats, n_threads: int) -> float:
        """The weight under which the companions improve the lists most. It is 0 unless that is by more than chance."""
        top_k = self._top_k(vectors, _COMPANION_LIST_LENGTH)
        shift = np.int32(0 if self.graph.n_roles == 1 else len(vectors) // 2)
        units = unit(queries)

        def boosts_of(part: slice) -> Entries:
            boosts = companions.liked.take(self.sources[part]).through(companions.table)
            return boosts._replace(nodes=boosts.nodes + shift)

        # The weights that are tried make the term about as large in every graph.
        strongest = boosts_of(slice(_SCALING_SOURCES)).largest(_COMPANION_LIST_LENGTH).values
        weights = np.array(_COMPANION_SHARES, np.float32) / (strongest.mean() if len(strongest) else np.float32(1))
        worths = 1 / (1 + (np.arange(top_k.k) / self.half_rank) ** 2)

        def scores_of(part: slice) -> NDArray[np.float64]:
            sources = self.sources[part]
            boosts = boosts_of(part)
            barred = barred_pairs(sources, [self.graph.links])
            lists = (top_k.of_queries(Queries(units[part], [boosts.weighed([each])]), barred)[0] for each in weights)
            scores = np.array([self._are_hits(sources, own) @ worths for own in lists])
            return np.asarray(scores / np.maximum(self._n_targets(sources), 1))

        scores = np.hstack(list(top_k.in_blocks(scores_of, len(self.sources), n_threads)))
        gains = scores - scores[0]
        errors = gains.std(axis=1) / np.sqrt(len(self.sources))
        sure_gains = np.where(gains.mean(axis=1) > _COMPANION_ERRORS * errors, gains.mean(axis=1) - errors, 0)
        sure_gains[-1] -= _LARGEST_SHARE_MARGIN * scores[0].mean()
        return float(f"{weights[sure_gains.argmax()]:.3g}")

    @contextmanager
    def _vectors(self, learner: Learner, n_hops: int, lengths: LengthSettings) -> Iterator[tuple[Floats, Floats]]:
        """Lend the vectors that would be exported now, and their lengths."""
        propagator = learner.propagator
        units = learner.units(self.graph, n_hops)
        exported_lengths = propagator.exported_lengths(self.graph, lengths)
        propagator.unpack(self.graph, units, exported_lengths, learner.scratch)
        yield learner.scratch, exported_lengths
        learner.scratch[:] = 0

    def _lists(self, sources: Rows, queries: Floats, vectors: Floats, k: int, learner: Learner) -> tuple[Rows, Floats]:
        top_k = self._top_k(vectors, k)

        def search(part: slice) -> Lists:
            return top_k.of_queries(Queries(queries[part]), barred_pairs(sources[part], [self.graph.links]))

        targets, scores = zip(*top_k.in_blocks(search, len(sources), learner.propagator.n_threads), strict=True)
        return np.vstack(targets), np.vstack(scores)

    def _top_k(self, vectors: Floats, k: int) -> TopK:
        return TopK(Scorer(vectors, vectors), self.graph.links.degrees() > 0, self.ranking.target_type.nodes, k)

    def _are_hits(self, sources: Rows, lists: Rows) -> NDArray[np.bool_]:
        listed_pairs = sources.astype(np.int64)[:, None] << 32 | lists
        return np.asarray(self.pairs.take(self.pairs.searchsorted(listed_pairs), mode="clip") == listed_pairs)

    def _n_targets(self, sources: Rows) -> NDArray[np.intp]:
        owners = self.pairs >> 32
        return owners.searchsorted(sources, "right") - owners.searchsorted(sources)


def split_off_tuning(graph: LinkGraph, ranking: Ranking) -> TuningEdges | None:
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
    is_usable &= ranking.source_type.has(sources) & ranking.target_type.has(targets)

    sampled = _sampled(np.unique(sources[is_usable]), hashes, ranking)
    is_usable &= np.isin(sources, sampled)
    if is_usable.sum() < _FEWEST_EDGES:
        return None

    forward = sources.astype(np.int64) << 32 | targets
    backward = targets.astype(np.int64) << 32 | sources
    is_chosen[is_chosen] = is_usable | np.isin(backward, forward[is_usable])
    return TuningEdges(replace(graph, links=links.filter(~is_chosen)), ranking, sampled, forward[is_usable])


def _sampled(candidates: Rows, hashes: Keys, ranking: Ranking) -> Rows:
    n_sources = min(max(_FEWEST_SOURCES, _RANKED_PAIRS // len(ranking.target_type.ids)), _MOST_SOURCES)
    return np.sort(candidates[np.argsort(hashes[candidates])[:n_sources]])


def _best_leaning(usual: float, ndcgs_at: Callable[[float], NDArray[np.float64]], is_heavy: bool) -> float:
    """Climb from the `usual` leaning. Another must beat it by more than chance, since a band may have few sources."""
    ndcgs_at = cache(ndcgs_at)

    def climb(leanings: Iterable[float]) -> float:
        best = usual
        for leaning in leanings:
            if ndcgs_at(leaning).mean() <= ndcgs_at(best).mean():
                break
            best = leaning
        return best

    best = climb(leaning for leaning in _LEANINGS if leaning > usual)
    if best == usual:
        best = climb(leaning for leaning in reversed(_LEANINGS) if leaning < usual)
    gains = ndcgs_at(best) - ndcgs_at(usual)
    # The light bands hold most sources and seldom gain, so a lucky sample must not start them leaning.
    n_errors = 1 if usual else 2
    if gains.mean() <= n_errors * gains.std(ddof=1) / np.sqrt(len(gains)):
        return usual
    if not is_heavy:
        return best
    enough = (1 - _HEAVY_TOLERANCE) * ndcgs_at(best).mean()
    return max(takewhile(lambda leaning: ndcgs_at(leaning).mean() >= enough, _LEANINGS[_LEANINGS.index(best) :]))


def _neighborhood(lengths: LengthSettings) -> list[LengthSettings]:
    """`lengths` itself comes first, so that it wins a tie."""
    settings = []
    for length_move, degree_move in product((0, -1, 1), repeat=2):
        length_power = lengths.length_power + length_move * _LENGTH_POWER_STEP
        degree_power = round(lengths.degree_power + degree_move * _DEGREE_POWER_STEP, 2)
        if 0 <= length_power <= 1.5 and -0.1 <= degree_power <= 0.4:
            settings.append(LengthSettings(length_power, degree_power))
    return settings
