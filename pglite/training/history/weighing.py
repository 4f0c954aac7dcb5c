"""Weighs the terms of the score on the latest training edges, which none of the terms has seen."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Floats, Rows
from pglite._support.machine import run_parts, slices
from pglite.graph.entries import Entries
from pglite.graph.ranking import Barred, Lists, Queries, Scorer, TopK
from pglite.graph.times.events import Events
from pglite.graph.times.recency import clock_of, recent_counts, span_lengths
from pglite.training.history import counts
from pglite.training.history.encoder import Encoder, window_of
from pglite.training.history.log import EventLog
from pglite.training.history.settings import TermWeights
from pglite.training.likelihood import Prior, Reals, likeliest_weights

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

_FREE = -np.inf
# Signs that could only be noise are ruled out, since they would lift targets that no list of the fit has held.
_HISTORY_PRIOR = Prior(5, 0.3, 0)
_TASTE_PRIOR = Prior(3, 0.3, 0.5)  # Even where only trends count, the vectors must tell two sources apart.
_TREND_PRIORS = [Prior(0, 10, _FREE), *[Prior(0.1, 10, 0)] * (counts.N_TRENDS - 1)]
_FOLLOW_PRIORS = [Prior(0.2, 10, 0)] * counts.N_FOLLOWS
_COMPANION_PRIOR = Prior(0.3, 3, 0)
_REPEAT_PRIORS = [Prior(0, 2, floor) for floor in (_FREE, _FREE, 0, 0, _FREE)]
_SEEN_PRIOR = Prior(0, 2, -1)
# One kind of event may speak against another. Its own targets start with a lead, so that the first lists hold some.
_KIND_HISTORY_PRIOR = Prior(1, 0.3, _FREE)
_KIND_REPEAT_PRIORS = [Prior(1, 0.3, _FREE), *_REPEAT_PRIORS[1:]]


class Taste(NamedTuple):
    """The vectors that ignore order."""

    sources: Floats
    targets: Floats


class Past:
    """A log as it was before its new events, with all that was counted then."""

    def __init__(self, log: EventLog, encoder: Encoder, rows: Floats, n_threads: int) -> None:
        """The `encoder` has not seen the new events. `rows` are the targets' as next events, at length 1."""
        events = log.read_events()
        self.log = log
        self.encoder = encoder
        self.rows = rows
        self.n_threads = n_threads
        self.early = events.filter(~log.is_new)
        self.later = events.filter(log.is_new)
        self.span_lengths = span_lengths(len(self.early))
        self.clock = clock_of(self.early.times, self.span_lengths)
        self.follow_table = counts.follow_table(self.early, n_threads)
        self.kinds: dict[str, tuple[Events, Events]] = {}
        for name, read in log.kinds.items():
            own = read()
            is_new = own.among(self.later)
            self.kinds[name] = (own.filter(~is_new), own.filter(is_new))

    def trends_in(self, events: Events) -> Floats:
        return counts.trends(recent_counts(events, self.clock)[self.log.target_type.nodes])


class Weigher:
    """It weighs the terms for the next event of one `kind`, or of any.

    Here a source is a place among the given ones, and a target a place among its type.
    """

    def __init__(self, past: Past, sources: Rows, kind: str | None = None) -> None:
        self.sources = sources
        self._first = past.log.target_type.start
        self._n_threads = past.n_threads
        self._rows = past.rows
        self._priors: list[Prior] = []
        self._places: dict[str, slice] = {}
        early, later = (past.early, past.later) if kind is None else past.kinds[kind]
        kinds = [] if kind is None else [events.take(sources) for events, _ in past.kinds.values()]

        # The terms are added in the order in which `_terms` gives them.
        self._add("taste", [_TASTE_PRIOR])
        windows = [window_of(each.spans) for each in (past.early.take(sources), *kinds)]
        self._directions = np.stack([past.encoder.directions(window) for window in windows], axis=2)
        self._add("histories", [_HISTORY_PRIOR, *[_KIND_HISTORY_PRIOR] * len(kinds)])
        self._trends = np.hstack([past.trends_in(each) for each in ([early] if kind is None else [past.early, early])])
        self._add("trends", _TREND_PRIORS * (1 + bool(kinds)))
        self._boosts: dict[str, Entries] = {}
        self._add("follows", _FOLLOW_PRIORS, counts.follows(past.follow_table, windows[0]))
        if past.log.has_replies:
            self._add("replies", _REPEAT_PRIORS, counts.repeats(past.early.reversed().take(sources), past.clock))
        self._kind_terms = [f"kind {name}" for name in past.kinds] if kinds else []
        for term, histories in zip(self._kind_terms, kinds, strict=True):
            if term != f"kind {kind}":
                self._add(term, _KIND_REPEAT_PRIORS, counts.repeats(histories, past.clock))

        self._window = windows[0]
        self._has_events = self._trends[:, 0] > 0
        self._seen = self._local(counts.repeats(early.take(sources), past.clock))
        self._selves = sources - np.int32(self._first)
        later = later.take(sources)
        self._wanted = self._local(Entries(later.offsets, later.targets, np.ones((len(later), 1), np.float32)).summed())
        is_repeat = self._seen.at(self._wanted.offsets, self._wanted.nodes)[:, 0] > 0
        self.repeat_share = float(is_repeat.mean())
        owners = np.arange(len(sources)).repeat(self._wanted.lengths())
        self._n_new = np.bincount(owners[~is_repeat], minlength=len(sources))

    def offer_companions(self, table: Entries | None) -> None:
        """They are the last term, and are known only once the tastes have been tried."""
        if self._boosts.pop("companions", None) is not None:
            del self._priors[self._places.pop("companions")]
        if table is not None:
            self._add("companions", [_COMPANION_PRIOR], counts.companions(table, self._window))

    def weigh(self, taste: Taste) -> tuple[TermWeights, dict[str, float]]:
        """The weights, and the NDCG of all terms and of some alone."""
        alone = np.eye(len(self._priors))
        (taste_alone,) = alone[self._places["taste"]]

        def ndcg_of(weights: Reals) -> float:
            return self._ndcg(self._lists(taste, weights, _LIST_LENGTH))

        ndcgs = {"taste": ndcg_of(taste_alone)}
        if not self._kind_terms:
            ndcgs["history"] = ndcg_of(alone[self._places["histories"].start])
            ndcgs["recent_popularity"] = max(map(ndcg_of, alone[self._places["trends"]][1:]))
        # Other weights bring other targets into the lists, so the fit is repeated, and what proves best is kept.
        weights = np.array([prior.usual for prior in self._priors])
        tried = []
        for number in range(_ROUNDS):
            lists = self._lists(taste, weights, _DEPTHS[-1])
            tried.append((self._ndcg(lists[:, :_LIST_LENGTH]), weights))
            weights = (weights + self._fit(taste, lists)) / 2 if number else self._fit(taste, lists)
        tried.append((ndcg_of(weights), weights))
        ndcgs["all"], weights = max(reversed(tried), key=lambda each: each[0])
        if ndcgs["all"] < (1 + _LEAST_GAIN) * ndcgs["taste"]:
            ndcgs["all"] = ndcgs["taste"]
            weights = _TASTE_PRIOR.usual * taste_alone

        def own(term: str) -> tuple[float, ...]:
            return _rounded(weights[self._places.get(term, slice(0))])

        chosen = TermWeights(
            history=own("histories")[0],
            taste=own("taste")[0],
            trends=own("trends")[: counts.N_TRENDS],
            follows=own("follows"),
            replies=own("replies"),
            repeats=_rounded(self._fit_repeats(taste, weights)) if self.repeat_share >= _LEAST_REPEAT_SHARE else (),
            kind_histories=own("histories")[1:],
            kind_repeats=tuple(map(own, self._kind_terms)),
            own_trends=own("trends")[counts.N_TRENDS :],
            companions=sum(own("companions")),
        )
        return chosen, ndcgs

    def _add(self, term: str, priors: list[Prior], boosts: Entries | None = None) -> None:
        self._places[term] = slice(len(self._priors), len(self._priors) + len(priors))
        self._priors += priors
        if boosts is not None:
            self._boosts[term] = self._local(boosts)

    def _fit(self, taste: Taste, lists: Rows) -> Reals:
        terms = self._terms(taste, lists)
        base = np.where(lists >= 0, 0, -np.inf)
        shares = self._shares(lists, self._n_new)
        fits = [likeliest_weights(terms[:, :n], base[:, :n], shares[:, :n], self._priors) for n in _DEPTHS]
        return np.asarray(np.mean(fits, axis=0))

    def _fit_repeats(self, taste: Taste, weights: Reals) -> Reals:
        """These terms act on seen targets only, so the lists without those stay as they are."""
        freshest = self._seen._replace(values=self._seen.values[:, 2:]).largest(_MOST_SEEN)
        seen = np.full((len(self._selves), _MOST_SEEN), -1, np.int32)
        seen[np.arange(_MOST_SEEN) < freshest.lengths()[:, None]] = freshest.nodes
        lists = np.hstack([self._lists(taste, weights, _DEPTHS[-1]), seen[:, : freshest.lengths().max()]])
        scores = self._terms(taste, lists) @ weights.astype(np.float32)
        scores -= counts.middle_of(self._trends, weights[self._places["trends"]])
        terms = self._seen.at_lists(lists)
        # The other terms were weighed on new targets, so a last weight says how much they count for seen ones.
        terms = np.dstack([terms, terms[..., 0] * scores])
        shares = self._shares(lists, self._wanted.lengths())
        return likeliest_weights(terms, np.where(lists >= 0, scores, -np.inf), shares, [*_REPEAT_PRIORS, _SEEN_PRIOR])

    def _lists(self, taste: Taste, weights: Reals, k: int) -> Rows:
        """Each source's best targets among those that it has not seen."""
        weights = weights.astype(np.float32)
        taste_weight, history_weights, trend_weights = (
            weights[self._places[term]] for term in ("taste", "histories", "trends")
        )
        terms = [(np.ones((len(self._selves), 1), np.float32), self._trends @ trend_weights[:, None])]
        if history_weights.any():
            terms.append((self._directions @ history_weights, self._rows))
        if taste_weight.any():
            terms.append((taste_weight * taste.sources, taste.targets))
        queries, targets = map(np.hstack, zip(*terms, strict=True))
        boosts = [
            each.weighed(own) for term, each in self._boosts.items() if (own := weights[self._places[term]]).any()
        ]
        top_k = TopK(Scorer(queries, targets), self._has_events, slice(0, len(targets)), k)

        def search(part: slice) -> Lists:
            rows = np.arange(part.start, part.stop)
            seen = self._seen.take(rows)
            places = np.arange(len(rows))
            barred = Barred(np.r_[places, places.repeat(seen.lengths())], np.r_[self._selves[part], seen.nodes])
            return top_k.of_queries(Queries(queries[part], [each.take(rows) for each in boosts]), barred)

        return np.vstack([nodes for nodes, _ in top_k.in_blocks(search, len(queries), self._n_threads)])

    def _terms(self, taste: Taste, lists: Rows) -> Floats:
        """The value of each term for each entry of the lists."""
        products = np.empty((*lists.shape, 1 + self._directions.shape[2]), np.float32)

        def multiply(part: slice) -> None:
            products[part, :, :1] = taste.targets[lists[part]] @ taste.sources[part, :, None]
            products[part, :, 1:] = self._rows[lists[part]] @ self._directions[part]

        run_parts(multiply, slices(len(lists), _PART_SOURCES), self._n_threads)
        return np.dstack([products, self._trends[lists], *(each.at_lists(lists) for each in self._boosts.values())])

    def _shares(self, lists: Rows, n_wanted: NDArray[np.integer]) -> Floats:
        """What each entry of the lists counts as a right answer."""
        is_wanted = self._wanted.at_lists(lists)[..., 0] > 0
        return np.asarray(is_wanted / np.maximum(n_wanted, 1)[:, None] ** (1 - _SOURCE_POWER), np.float32)

    def _ndcg(self, lists: Rows) -> float:
        discounts = 1 / np.log2(2 + np.arange(_LIST_LENGTH))
        best_gains = discounts.cumsum()[np.clip(self._n_new, 1, _LIST_LENGTH) - 1]
        ndcgs = (self._wanted.at_lists(lists)[..., 0] > 0) @ discounts / best_gains
        return round(float(ndcgs.sum() / max(1, np.count_nonzero(self._n_new))), 5)

    def _local(self, entries: Entries) -> Entries:
        return entries._replace(nodes=entries.nodes - np.int32(self._first))


def _rounded(weights: Reals) -> tuple[float, ...]:
    return tuple(round(float(weight), 4) for weight in weights)
