"""Weighs the terms of the score on the latest training edges, which none of the terms has seen."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Floats, Rows
from pglite._support.machine import run_parts, slices
from pglite.graph.entries import Entries
from pglite.graph.ranking import Barred, Lists, Queries, Scorer, TopK
from pglite.graph.times.recency import clock_of, recent_counts, span_lengths
from pglite.training.history import counts
from pglite.training.history.encoder import Encoder, window_of
from pglite.training.history.likelihood import Prior, Reals, likeliest_weights
from pglite.training.history.log import EventLog
from pglite.training.history.settings import HistorySettings, TermWeights

# The weights are fitted to lists of each of these lengths, and averaged. Short ones are what counts, but are noisy.
_DEPTHS = (25, 50, 100)
_ROUNDS = 3
_LIST_LENGTH = 10
_MOST_SEEN = 200
_SOURCE_POWER = 0.25  # A source counts by the number of its latest targets to this power.
_LEAST_REPEAT_SHARE = 0.02
# The weights are fitted to the edges that judge them, so a smaller gain over the tastes alone may be none.
_LEAST_GAIN = 0.02
_PART_SOURCES = 64

# These are the places of the terms in an array of weights.
_HISTORY = 0
_TASTE = 1
_TRENDS = slice(2, 2 + counts.N_TRENDS)
_FOLLOWS = slice(_TRENDS.stop, _TRENDS.stop + counts.N_FOLLOWS)
_REPLIES = slice(_FOLLOWS.stop, None)

_FREE = -np.inf
# Signs that could only be noise are ruled out, since they would lift targets that no list of the fit has held.
_PRIORS = [
    Prior(5, 0.3, 0),
    Prior(3, 0.3, 0.5),  # Even where only trends count, the vectors must tell two sources apart.
    Prior(0, 10, _FREE),
    *[Prior(0.1, 10, 0)] * (counts.N_TRENDS - 1),
    *[Prior(0.2, 10, 0)] * counts.N_FOLLOWS,
]
_REPEAT_PRIORS = [Prior(0, 2, floor) for floor in (_FREE, _FREE, 0, 0, _FREE)]
_SEEN_PRIOR = Prior(0, 2, -1)


class DotTerm(NamedTuple):
    """A term that is a dot product."""

    sources: Floats
    targets: Floats


class Weigher:
    """Here a source is a place among those of the rehearsal, and a target a place among its type."""

    def __init__(self, log: EventLog, sources: Rows, encoder: Encoder, rows: Floats, n_threads: int) -> None:
        """The `encoder` has not seen the log's new events. `rows` are the targets' as next events, at length 1."""
        events = log.read_events()
        early = events.filter(~log.is_new)
        self._log = log
        self._n_threads = n_threads
        self._span_lengths = span_lengths(len(early))
        clock = clock_of(early.times, self._span_lengths)
        self._trends = counts.trends(recent_counts(early, clock)[log.target_type.nodes])
        self._has_events = self._trends[:, 0] > 0
        histories = early.take(sources)
        window = window_of(histories.spans)
        self._history = DotTerm(encoder.directions(window), rows)
        self._boosts = [self._local(counts.follows(counts.follow_table(early, n_threads), window))]
        self._priors = _PRIORS
        if log.has_replies:
            self._boosts.append(self._local(counts.repeats(early.reversed().take(sources), clock)))
            self._priors = _PRIORS + _REPEAT_PRIORS
        self._seen = self._local(counts.repeats(histories, clock))
        self._selves = sources - np.int32(log.target_type.start)
        later = events.filter(log.is_new).take(sources)
        self._wanted = self._local(Entries(later.offsets, later.targets, np.ones((len(later), 1), np.float32)).summed())
        self._is_repeat = self._seen.at(self._wanted.offsets, self._wanted.nodes)[:, 0] > 0
        owners = np.arange(len(sources)).repeat(self._wanted.lengths())
        self._n_new = np.bincount(owners[~self._is_repeat], minlength=len(sources))

    def weigh(self, taste: DotTerm) -> HistorySettings:
        dense = [self._history, taste]
        alone = np.eye(len(self._priors))

        def ndcg_of(weights: Reals) -> float:
            return self._ndcg(self._lists(dense, weights, _LIST_LENGTH))

        ndcgs = {
            "history": ndcg_of(alone[_HISTORY]),
            "taste": ndcg_of(alone[_TASTE]),
            "recent_popularity": max(map(ndcg_of, alone[_TRENDS][1:])),
        }
        # Other weights bring other targets into the lists, so the fit is repeated, and what proves best is kept.
        weights = np.array([prior.usual for prior in self._priors])
        tried = []
        for number in range(_ROUNDS):
            lists = self._lists(dense, weights, _DEPTHS[-1])
            tried.append((self._ndcg(lists[:, :_LIST_LENGTH]), weights))
            weights = (weights + self._fit(dense, lists)) / 2 if number else self._fit(dense, lists)
        tried.append((ndcg_of(weights), weights))
        ndcgs["all"], weights = max(reversed(tried), key=lambda each: each[0])
        if ndcgs["all"] < (1 + _LEAST_GAIN) * ndcgs["taste"]:
            ndcgs["all"] = ndcgs["taste"]
            weights = _PRIORS[_TASTE].usual * alone[_TASTE]

        repeat_share = float(self._is_repeat.mean())
        repeats = self._fit_repeats(dense, weights) if repeat_share >= _LEAST_REPEAT_SHARE else np.empty(0)
        chosen = TermWeights(
            history=round(float(weights[_HISTORY]), 4),
            taste=round(float(weights[_TASTE]), 4),
            trends=_rounded(weights[_TRENDS]),
            follows=_rounded(weights[_FOLLOWS]),
            replies=_rounded(weights[_REPLIES]),
            repeats=_rounded(repeats),
        )
        source_type, target_type = self._log.ends
        return HistorySettings(
            source_type.name, target_type.name, chosen, self._span_lengths, len(self._selves), repeat_share, ndcgs
        )

    def _fit(self, dense: Sequence[DotTerm], lists: Rows) -> Reals:
        terms = self._terms(dense, lists)
        base = np.where(lists >= 0, 0, -np.inf)
        shares = self._shares(lists, self._n_new)
        fits = [likeliest_weights(terms[:, :n], base[:, :n], shares[:, :n], self._priors) for n in _DEPTHS]
        return np.asarray(np.mean(fits, axis=0))

    def _fit_repeats(self, dense: Sequence[DotTerm], weights: Reals) -> Reals:
        """These terms act on seen targets only, so the lists without those stay as they are."""
        freshest = self._seen._replace(values=self._seen.values[:, 2:]).largest(_MOST_SEEN)
        seen = np.full((len(self._selves), _MOST_SEEN), -1, np.int32)
        seen[np.arange(_MOST_SEEN) < freshest.lengths()[:, None]] = freshest.nodes
        lists = np.hstack([self._lists(dense, weights, _DEPTHS[-1]), seen[:, : freshest.lengths().max()]])
        scores = self._terms(dense, lists) @ weights.astype(np.float32)
        scores -= counts.middle_of(self._trends, weights[_TRENDS])
        terms = _at(self._seen, lists)
        # The other terms were weighed on new targets, so a last weight says how much they count for seen ones.
        terms = np.dstack([terms, terms[..., 0] * scores])
        shares = self._shares(lists, self._wanted.lengths())
        return likeliest_weights(terms, np.where(lists >= 0, scores, -np.inf), shares, [*_REPEAT_PRIORS, _SEEN_PRIOR])

    def _lists(self, dense: Sequence[DotTerm], weights: Reals, k: int) -> Rows:
        """Each source's best targets among those that it has not seen."""
        weights = weights.astype(np.float32)
        used = [(weight, term) for weight, term in zip(weights, dense, strict=False) if weight]
        ones = np.ones((len(self._selves), 1), np.float32)
        queries = np.hstack([*(weight * term.sources for weight, term in used), ones])
        targets = np.hstack([*(term.targets for _, term in used), self._trends @ weights[_TRENDS, None]])
        places = zip(self._boosts, (_FOLLOWS, _REPLIES), strict=False)
        boosts = [entries.weighed(weights[own]) for entries, own in places if weights[own].any()]
        top_k = TopK(Scorer(queries, targets), self._has_events, slice(0, len(targets)), k)

        def search(part: slice) -> Lists:
            rows = np.arange(part.start, part.stop)
            seen = self._seen.take(rows)
            places = np.arange(len(rows))
            barred = Barred(np.r_[places, places.repeat(seen.lengths())], np.r_[self._selves[part], seen.nodes])
            return top_k.of_queries(Queries(queries[part], [each.take(rows) for each in boosts]), barred)

        return np.vstack([nodes for nodes, _ in top_k.in_blocks(search, len(queries), self._n_threads)])

    def _terms(self, dense: Sequence[DotTerm], lists: Rows) -> Floats:
        """The value of each term for each entry of the lists."""
        products = np.empty((*lists.shape, len(dense)), np.float32)

        def multiply(part: slice) -> None:
            for column, term in enumerate(dense):
                products[part, :, column] = (term.targets[lists[part]] @ term.sources[part, :, None])[..., 0]

        run_parts(multiply, slices(len(lists), _PART_SOURCES), self._n_threads)
        return np.concatenate([products, self._trends[lists], *(_at(each, lists) for each in self._boosts)], axis=2)

    def _shares(self, lists: Rows, n_wanted: NDArray[np.integer]) -> Floats:
        """What each entry of the lists counts as a right answer."""
        is_wanted = _at(self._wanted, lists)[..., 0] > 0
        return np.asarray(is_wanted / np.maximum(n_wanted, 1)[:, None] ** (1 - _SOURCE_POWER), np.float32)

    def _ndcg(self, lists: Rows) -> float:
        discounts = 1 / np.log2(2 + np.arange(_LIST_LENGTH))
        best_gains = discounts.cumsum()[np.clip(self._n_new, 1, _LIST_LENGTH) - 1]
        ndcgs = (_at(self._wanted, lists)[..., 0] > 0) @ discounts / best_gains
        return round(float(ndcgs.sum() / max(1, np.count_nonzero(self._n_new))), 5)

    def _local(self, entries: Entries) -> Entries:
        return entries._replace(nodes=entries.nodes - np.int32(self._log.target_type.start))


def _at(entries: Entries, lists: Rows) -> Floats:
    values = entries.at(np.arange(len(lists) + 1) * lists.shape[1], lists.ravel())
    return values.reshape(*lists.shape, entries.values.shape[1])


def _rounded(weights: Reals) -> tuple[float, ...]:
    return tuple(round(float(weight), 4) for weight in weights)
