"""The share of the training triples on which the trainer compares its fits, and weighs the counted terms."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite._core.edge_hashes import mixed
from pglite._support.arrays import Floats, Rows
from pglite._support.machine import ordered_map, slices
from pglite.graph.entries import Entries, offsets_of
from pglite.graph.node_type import node_hashes
from pglite.graph.ranking import Barred, TopK, listed_in
from pglite.graph.relations.catalog import name_hashes
from pglite.graph.relations.triples import Triples, run_starts
from pglite.training.likelihood import Prior, likeliest_weights
from pglite.training.propagation.companions import Companions
from pglite.training.relations.log import TripleLog
from pglite.training.relations.rules import link_strengths, rules_in
from pglite.training.relations.scorer import Operators, RelationScorer
from pglite.training.relations.settings import CountedWeights

_SHARE = 0.1
_MOST_TRIPLES = 16_000
_FEWEST_TRIPLES = 100  # With fewer, a choice would follow the noise.
# The hash must differ from that of --holdout, which has taken the lowest pairs of its own.
_SEED = 2**63 + 3
# A score ranks about this many pairs of a question and a node, within these limits on the questions.
_RANKED_PAIRS = 400_000_000
_FEWEST_QUESTIONS = 2000
_MOST_QUESTIONS = 10_000
# Each way takes a pass over all nodes, however few its questions. So a large graph is asked about only some.
_SCANNED_NODES = 100_000_000
_PART_QUESTIONS = 256
# A list has this many of the nodes that the vectors rank first, and this many of the most strongly linked.
_N_RANKED = 40
_N_LINKED = 20
# These are the places of the counted terms, after the vectors' own score.
_COUNTS = 1
_LINKS = 2
# Each must gain this share to be used. Without links, a score is an inner product that any index can serve, so a
# knowledge graph of many relations goes without either.
_LEAST_GAINS = {_LINKS: 0.04, _COUNTS: 0.01}
# There, a triple whose pair is linked already counts this much. It rewards learning by heart, which costs new pairs.
_LINKED_WORTH = 0.25
_PRIORS = [Prior(1, 0.01, 0.01), Prior(0, 1, 0), Prior(0, 0.1, 0)]
_QUESTIONS_FOR_OWN_WEIGHTS = 300
_BACKWARD_SHARE = 0.25


class _Questions(NamedTuple):
    way: int
    among: slice
    nodes: Rows
    wanted: Entries  # Each answer has what it counts in the score.


@dataclass(frozen=True)
class TuningTriples:
    log: TripleLog  # It lacks the tuning triples.
    triples: Triples
    questions: list[_Questions]

    def judge(
        self,
        vectors: Floats,
        operators: Operators | None,
        n_threads: int,
        companions: Companions | None = None,
        companion_weight: float = 0,
    ) -> tuple[float, CountedWeights]:
        """The mean reciprocal rank of the tuning triples, and the weights that give it."""
        log = self.log
        scorer = RelationScorer(
            vectors,
            vectors,
            triples=log.triples,
            operators=operators,
            counts=log.counts,
            rules=None,
            weights=CountedWeights(),
            companions=companions,
            companion_weight=companion_weight,
        )
        rules = self._rules
        has_edges = log.degrees > 0
        parts = list(self._parts())
        pieces = list(ordered_map(lambda part: self._lists(scorer, rules, has_edges, part), parts, n_threads))
        terms, base, shares = map(np.concatenate, zip(*pieces, strict=True))
        ways = np.concatenate([np.full(len(part.nodes), part.way) for part in parts])
        rows, columns = np.nonzero(shares)
        worths = shares[rows, columns] / sum(float(each.wanted.values.sum()) for each in self.questions)
        if not log.catalog.has_few_relations:
            worths[terms[rows, columns, _LINKS] > 0] *= _LINKED_WORTH

        def score_with(used: list[int]) -> tuple[float, CountedWeights]:
            weights = _fitted(terms[..., used], base, shares, ways, used) if len(used) > 1 else CountedWeights()
            by_way = np.array([(1, *weights.of(way)) for way in range(log.triples.n_ways)], np.float32)
            scores = base + (terms @ by_way[ways, :, None])[..., 0]
            # A question's other answers are no rivals, and a tie is a loss.
            ranks = 1 + ((scores[rows] >= scores[rows, columns, None]) & (shares[rows] == 0)).sum(axis=1)
            return round(float((worths / ranks).sum()), 5), weights

        used = [0]
        best = score_with(used)
        for term, least_gain in _LEAST_GAINS.items() if log.catalog.has_few_relations else ():
            if (tried := score_with([*used, term]))[0] > (1 + least_gain) * best[0]:
                used.append(term)
                best = tried
        return best

    @cached_property
    def _rules(self) -> Entries:
        return rules_in(self.log.triples)

    def _parts(self) -> Iterator[_Questions]:
        for each in self.questions:
            for part in slices(len(each.nodes), _PART_QUESTIONS):
                yield each._replace(nodes=each.nodes[part], wanted=each.wanted.take(np.arange(part.start, part.stop)))

    def _lists(
        self, scorer: RelationScorer, rules: Entries, has_edges: NDArray[np.bool_], questions: _Questions
    ) -> tuple[Floats, Floats, Floats]:
        """For each place of each list: its terms, minus infinity if it is empty, and its share as an answer."""
        way, among, nodes, wanted = questions
        scorer = scorer.about(way)
        places = np.arange(len(nodes))
        known = self.log.triples
        strengths = link_strengths(rules, way, *known.around(nodes))
        owners = places.repeat(strengths.lengths())
        is_open = (among.start <= strengths.nodes) & (strengths.nodes < among.stop)
        is_open &= ~known.has(known.keys_of(nodes[owners], way, strengths.nodes))
        linked = strengths._replace(values=np.where(is_open[:, None], strengths.values, -np.inf)).largest(_N_LINKED)
        barred = [Barred(places.repeat(linked.lengths()), linked.nodes)]
        if not self.log.catalog.relations[way >> 1].has_loops:
            barred.append(Barred(places, nodes))
        queries = scorer.ask(nodes)
        top_k = TopK(scorer, has_edges, among, _N_RANKED)
        ranked, _ = top_k.of_queries(queries, listed_in([(known.answers(nodes, way), places)], *barred))
        lists = np.hstack([ranked, np.full((len(nodes), _N_LINKED), -1, np.int32)])
        lists[:, _N_RANKED:][np.arange(_N_LINKED) < linked.lengths()[:, None]] = linked.nodes

        listed = scorer.targets[np.maximum(lists, 0).ravel()].reshape(*lists.shape, -1)
        own = (listed @ queries.vectors[:, :, None])[..., 0]
        for boosts in queries.boosts:
            own += boosts.at_lists(lists)[..., 0]
        if scorer.biases is not None:
            own += scorer.biases.of(lists)
        terms = np.dstack([own, scorer.count_terms(way, 1, 1).of(lists), strengths.at_lists(lists)])
        return terms, np.where(lists >= 0, 0, -np.inf).astype(np.float32), wanted.at_lists(lists)[..., 0]


def _fitted(terms: Floats, base: Floats, shares: Floats, ways: NDArray[np.integer], used: list[int]) -> CountedWeights:
    """The `terms` are only the `used` ones, and each list has its way."""

    def fit(lists: NDArray[np.bool_]) -> tuple[float, float]:
        weights = np.zeros(len(_PRIORS))
        weights[used] = likeliest_weights(terms[lists], base[lists], shares[lists], [_PRIORS[term] for term in used])
        return round(float(weights[_COUNTS] / weights[0]), 4), round(float(weights[_LINKS] / weights[0]), 4)

    is_answered = shares.sum(axis=1) > 0
    common = np.flatnonzero(np.bincount(ways[is_answered]) >= _QUESTIONS_FOR_OWN_WEIGHTS).tolist()
    return CountedWeights(fit(is_answered), {str(way): fit(ways == way) for way in common})


def split_off_tuning(log: TripleLog) -> TuningTriples | None:
    """Take some triples out of the log, by a hash of their ids. It is None if those are too few."""
    triples = log.triples
    catalog = log.catalog
    heads, relations, tails, _ = facts = triples.facts()
    hashes = node_hashes(log.node_types, _SEED)
    is_symmetric = np.array([relation.is_symmetric for relation in catalog.relations])
    tail_hashes = np.where(is_symmetric[relations], hashes[tails], mixed(hashes, 1)[tails])
    own_hashes = mixed(hashes[heads] + tail_hashes + name_hashes(list(catalog.numbers))[relations], 0)
    chosen = facts.take(own_hashes < np.uint64(min(_SHARE, _MOST_TRIPLES / len(heads)) * 2**64))
    del facts, heads, relations, tails, tail_hashes, own_hashes
    # A triple can be ranked only if both of its ends keep another.
    n_left = log.degrees - np.bincount(np.r_[chosen.heads, chosen.tails], minlength=triples.n_nodes)
    tuning = Triples.of(
        chosen.take((n_left[chosen.heads] > 0) & (n_left[chosen.tails] > 0)), triples.n_nodes, len(catalog)
    )
    if len(tuning) < 2 * _FEWEST_TRIPLES:
        return None
    is_kept = np.ones(len(triples), np.bool_)
    is_kept[triples.keys.searchsorted(tuning.keys)] = False
    return TuningTriples(log.filter(is_kept), tuning, _questions(log, tuning))


def _questions(log: TripleLog, tuning: Triples) -> list[_Questions]:
    """Lists are mostly asked for along the default relation, so that counts as much as all other ways."""
    catalog = log.catalog
    nodes, ways, answers = tuning.split()
    starts = np.flatnonzero(run_starts(tuning.keys // tuning.n_nodes))
    lengths = np.diff(starts, append=len(tuning))
    random = np.random.default_rng(0)
    is_default = ways[starts] == (-1 if catalog.default is None else 2 * catalog.default)
    # Between two types, the lists of the heads are the usual ones.
    is_usual = [way % 2 == 0 or len(set(catalog.ends_of(way)[0])) == 1 for way in range(tuning.n_ways)]
    shares = np.where(is_usual, 1, _BACKWARD_SHARE)[ways[starts]]
    if is_default.any():
        shares[~is_default] *= 0 if len(catalog) == 1 else min(1, is_default.sum() / max(1, shares[~is_default].sum()))
    # A question's chance to be asked follows its share, so that all that are asked count alike.
    order = np.argsort(random.exponential(size=len(starts)) / np.maximum(shares, 1e-30))[: int(shares.sum())]
    ways_in_order = ways[starts[order]][np.sort(np.unique(ways[starts[order]], return_index=True)[1])]
    order = order[np.isin(ways[starts[order]], ways_in_order[: 1 + _SCANNED_NODES // tuning.n_nodes])]
    is_asked = np.zeros(len(starts), np.bool_)
    is_asked[order[: np.clip(_RANKED_PAIRS // tuning.n_nodes, _FEWEST_QUESTIONS, _MOST_QUESTIONS)]] = True

    # A question counts by the root of its number of answers, so that neither hubs nor the many small nodes decide.
    values = (lengths**-0.5).astype(np.float32).repeat(lengths)[:, None]
    spans = catalog.answer_spans(log.node_types).tolist()
    entries = np.flatnonzero(is_asked.repeat(lengths))
    entries = entries[np.argsort(ways[entries], kind="stable")]
    questions = []
    for start, stop in pairwise([*np.flatnonzero(run_starts(ways[entries])), len(entries)]):
        own = entries[start:stop]
        way = int(ways[own[0]])
        distinct, counts = np.unique(nodes[own], return_counts=True)
        wanted = Entries(offsets_of(counts), answers[own], values[own])
        questions.append(_Questions(way, slice(*spans[way]), distinct, wanted))
    return questions
