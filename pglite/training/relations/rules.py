"""What a link between two nodes says about their other relations: a cart leads to a purchase, and trust is returned."""

import numpy as np

from pglite._support.arrays import Offsets, Rows
from pglite.graph.entries import Entries, offsets_of
from pglite.graph.relations.triples import Triples

_MOST_WAYS_APART = 32  # A pair may have any number of ways, so each is set against only this many others.
_DOUBT = 5  # A way counts as having this many more entries, so that a rare one gives no sure rule.

_SHARED_IN_LOGS = 0.25


def rules_in(triples: Triples) -> Entries:
    """For each way, the others that link the same pairs, in order, with the share of their pairs that it links too."""
    nodes, ways, answers = triples.split()
    n_ways = triples.n_ways
    sizes = np.bincount(ways, minlength=n_ways)
    by_pair = (nodes.astype(np.int64) * triples.n_nodes + answers)[nodes != answers] * n_ways + ways[nodes != answers]
    del nodes, ways, answers
    by_pair.sort()
    pairs = by_pair // n_ways
    places = np.flatnonzero(pairs[1:] == pairs[:-1])
    both = [np.empty(0, np.int64)]
    for gap in range(1, _MOST_WAYS_APART + 1):
        places = places[places + gap < len(pairs)]
        places = places[pairs[places] == pairs[places + gap]]
        one, other = by_pair[places] % n_ways, by_pair[places + gap] % n_ways
        both += [one * n_ways + other, other * n_ways + one]
    codes, counts = np.unique(np.concatenate(both), return_counts=True)
    asked, linking = np.divmod(codes, n_ways)
    shares = (counts / (sizes[linking] + _DOUBT)).astype(np.float32)
    return Entries(offsets_of(np.bincount(asked, minlength=n_ways)), linking.astype(np.int32), shares[:, None])


def are_kinds_of_event(triples: Triples) -> bool:
    """In a log, some relation often shares its pairs with another, as purchases do with views. Facts seldom do."""
    rules = rules_in(triples)
    asked = np.arange(triples.n_ways).repeat(rules.lengths())
    are_forward = (asked | rules.nodes) & 1 == 0
    return bool((rules.values[are_forward] >= _SHARED_IN_LOGS).any())


def link_strengths(rules: Entries, way: int, offsets: Offsets, ways: Rows, answers: Rows) -> Entries:
    """For each node's entries, how strongly they suggest each of their answers for `way`, from 0 to 1."""
    shares = rules.take(np.array([way])).at(np.array([0, len(ways)]), ways)
    is_kept = shares[:, 0] > 0
    sums = Entries(np.r_[0, is_kept.cumsum()][offsets], answers[is_kept], shares[is_kept]).summed()
    return sums._replace(values=np.sqrt(np.minimum(sums.values, 1)))
