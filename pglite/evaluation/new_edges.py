"""How well the last run's vectors predict the edges that are new today. It takes no training and no held-out edges.

Each edge is set against its source with the targets of other new edges. Those are as popular as its own, so edges
whose ends were paired at random score one half, however well popularity would predict them.
"""

from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Floats, Rows, unit
from pglite.graph.adjacency import Adjacency
from pglite.graph.edge_type import merge_types
from pglite.graph.node_type import node_hashes, type_codes
from pglite.graph.ranking import Scorer
from pglite.graph.relations.triples import Facts, Triples
from pglite.graph.typed_graph import TypedGraph
from pglite.model.warm_start import WarmStart
from pglite.training.relations.scorer import Operators
from pglite.vectors.parts import required
from pglite.vectors.relate import OPERATORS, stored_triples

_DRAWN_ENTRIES = 1 << 16
_MOST_EDGES = 4000
# A node counts for this many edges at most, so that neither a bot nor a promoted item can decide the figure.
_MOST_EDGES_OF_A_NODE = 20
# A vector that was made from fewer edges than this says too little about its node's next ones.
_FEWEST_KNOWN_EDGES = 3
# With fewer sources or targets than this, not even the uncertainty of the figure could be told.
_FEWEST_NODES = 20
_N_RIVALS = 16


class Prediction(msgspec.Struct, frozen=True):
    """How the last run's vectors do on the edges of one type."""

    share: float  # The last run did not have this share of the type's edges.
    edges: int  # This counts a sample of the new edges between nodes that the last run knew well.
    auc: float
    standard_error: float
    known_auc: float | None  # This is the figure for edges that are not new.
    usual_auc: float | None  # This is the latest figure for new edges that an earlier run has found.


class NewEdges(msgspec.Struct, frozen=True):
    share: float  # The last run did not have this share of today's edges.
    # For each edge type that the last run had too, this share of its edges has no end that is new to the model.
    between_old_nodes: dict[str, float]
    by_edge_type: dict[str, Prediction]


class _Sample(NamedTuple):
    sources: Rows
    targets: Rows
    ways: Rows  # An edge's rivals have its way. It is 0 for all edges unless the last model has operators.

    def take(self, kept: NDArray[np.bool_] | NDArray[np.intp] | slice) -> "_Sample":
        return _Sample(self.sources[kept], self.targets[kept], self.ways[kept])


def score_new_edges(graph: TypedGraph, last: WarmStart) -> NewEdges:
    """If the last run has not kept its edges, all count as new."""
    earlier = last.edges_among(graph.node_types)
    known = Adjacency.empty(graph.n_nodes) if earlier is None else earlier.known
    is_old = last.has_vectors_for(graph.node_types)
    sampler = _Sampler(graph, is_old if earlier is None else is_old & (known.degrees() >= _FEWEST_KNOWN_EDGES))
    relate = last.manifest.relate
    # Where only operators bring linked nodes together, their cosine says nothing.
    catalog = relate.catalog if relate is not None and relate.settings.form != "tastes" else None
    triples = None if catalog is None else stored_triples(last, graph.node_types, catalog)
    between_old_nodes = {}
    samples = {}
    shares = {}
    for name, n_edges in graph.edge_counts().items():
        edge_types = [edge_type for edge_type in graph.edge_types if edge_type.name == name]
        is_directed = any(edge_type.directed for edge_type in edge_types)
        lists = replace(merge_types(edge_types, graph.n_nodes), weights=None)
        new_lists = lists.without(known)
        old_lists = lists.without(new_lists)
        n_there = len((old_lists if earlier is None else old_lists.without(earlier.earlier)).neighbors)
        shares[name] = 1 - n_there / max(1, len(lists.neighbors))
        if n_edges and last.manifest.fingerprint.counts["edges"].get(name):
            marks = (is_old[part].repeat(each.degrees()) & is_old[each.neighbors] for part, each in lists.pieces())
            between_old_nodes[name] = int(sum(map(np.count_nonzero, marks))) / len(lists.neighbors)
        if catalog is None or triples is None:
            new, old = (sampler.draw(each, is_directed) for each in (new_lists, old_lists))
        else:
            new, old = sampler.draw_facts(catalog.facts_in(edge_types, graph.node_types), triples)
        if min(len(np.unique(ends)) for ends in new[:2]) >= _FEWEST_NODES:
            samples[name] = (new, old)
    share = float(np.average(list(shares.values()), weights=list(graph.edge_counts().values())))
    if not samples:
        return NewEdges(share, between_old_nodes, {})

    nodes = np.unique(np.concatenate([ends for both in samples.values() for sample in both for ends in sample[:2]]))
    vectors = last.vectors_for(graph.node_types, nodes)
    operators = None if triples is None else Operators(required(last.read, OPERATORS))
    judge = _Judge(nodes, unit(vectors), operators, type_codes(graph.node_types), known)
    scores = {}
    for name, (new, old) in samples.items():
        judged, wins = judge.wins(new)
        if not len(wins):
            continue
        _, old_wins = judge.wins(old)
        known_auc = float(old_wins.mean()) if len(old_wins) else None
        usual_auc = last.manifest.new_edge_aucs.get(name)
        scores[name] = Prediction(
            float(shares[name]), len(wins), float(wins.mean()), _standard_error(judged, wins), known_auc, usual_auc
        )
    return NewEdges(share, between_old_nodes, scores)


class _Sampler:
    def __init__(self, graph: TypedGraph, is_judged: NDArray[np.bool_]) -> None:
        self._is_judged = is_judged
        self._codes = type_codes(graph.node_types)
        self._hashes = node_hashes(graph.node_types, 0)

    def draw(self, lists: Adjacency, is_directed: bool) -> _Sample:
        """Some distinct edges, in random order."""
        random = np.random.default_rng(0)
        entries = np.arange(0, len(lists.neighbors), 1 + len(lists.neighbors) // _DRAWN_ENTRIES)
        owners = lists.offsets.searchsorted(entries, "right") - 1
        pairs = random.permutation(np.unique(owners << 32 | lists.neighbors[entries]))
        sources = (pairs >> 32).astype(np.int32)
        targets = pairs.astype(np.int32)
        kept = self._is_judged[sources] & self._is_judged[targets] & (sources != targets)
        if not is_directed:
            # Each edge stands at both of its ends. Hashes choose one, since the order of ids may follow communities.
            source_codes = self._codes[sources]
            target_codes = self._codes[targets]
            is_first = self._hashes[sources] < self._hashes[targets]
            kept &= np.where(source_codes == target_codes, is_first, source_codes < target_codes)
        return _limited(_Sample(sources, targets, np.zeros_like(sources)).take(kept))

    def draw_facts(self, facts: Facts, known: Triples) -> tuple[_Sample, _Sample]:
        """Some new facts and some known ones, of the relations that the last run had. Those of a way stand together."""
        facts = facts.take((facts.relations >= 0) & self._is_judged[facts.heads] & self._is_judged[facts.tails])
        today = known.with_keys(known.keys_of(facts.heads, 2 * facts.relations, facts.tails))
        is_known = known.has(today.keys)
        samples = []
        for places in (np.flatnonzero(~is_known), np.flatnonzero(is_known)):
            heads, ways, tails = today.split(
                np.random.default_rng(0).choice(places, min(len(places), _DRAWN_ENTRIES), replace=False)
            )
            sample = _limited(_Sample(heads, tails, ways).take(heads != tails))
            samples.append(sample.take(np.argsort(sample.ways, kind="stable")))
        return samples[0], samples[1]


def _limited(sample: _Sample) -> _Sample:
    for side in range(2):
        sample = sample.take(_n_before(sample[side]) < _MOST_EDGES_OF_A_NODE)
    return sample.take(slice(_MOST_EDGES))


class _Judge(NamedTuple):
    nodes: Rows  # These ascend, and have the rows of `units`.
    units: Floats
    operators: Operators | None
    codes: NDArray[np.int16]
    known: Adjacency

    def wins(self, sample: _Sample) -> tuple[_Sample, NDArray[np.float64]]:
        """The edges that have a rival, and for each the share of its rivals that lie further from its source."""
        sources, targets, ways = sample
        shifts = range(1, _N_RIVALS + 1)
        rivals = np.array([np.roll(targets, shift) for shift in shifts])
        rival_sources = np.array([np.roll(sources, shift) for shift in shifts])
        is_fair = (self.codes[rival_sources] == self.codes[sources]) & (rival_sources != sources)
        is_fair &= (self.codes[rivals] == self.codes[targets]) & (rivals != targets) & (rivals != sources)
        is_fair &= np.array([np.roll(ways, shift) for shift in shifts]) == ways
        # A known neighbour could not have been the target of a new edge.
        is_fair &= ~self.known.has(np.tile(sources, _N_RIVALS), rivals.ravel()).reshape(rivals.shape)

        queries = self.units[self.nodes.searchsorted(sources)]
        scorer = Scorer(queries if self.operators is None else self.operators.queries(queries, ways), self.units)

        def cosines(ends: Rows) -> Floats:
            return scorer.pairs(np.arange(len(ends)), self.nodes.searchsorted(ends))

        outcomes = (1 + np.sign(cosines(targets) - np.array([cosines(ends) for ends in rivals]))) / 2
        n_rivals = is_fair.sum(axis=0)
        kept = n_rivals > 0
        wins = (outcomes * is_fair).sum(axis=0, dtype=np.float64)[kept] / n_rivals[kept]
        return sample.take(kept), wins


def _standard_error(sample: _Sample, wins: NDArray[np.float64]) -> float:
    """That of the mean. The edges of one node tend to win or lose together, so they count as one observation."""
    gaps = wins - wins.mean()
    variances = [np.square(np.bincount(np.unique(ends, return_inverse=True)[1], gaps)).sum() for ends in sample[:2]]
    # Random edges have ranks that are uniform between 0 and 1, and no sample may look more certain than they do.
    return float(np.sqrt(max(*variances, len(wins) / 12)) / len(wins))


def _n_before(nodes: Rows) -> NDArray[np.intp]:
    """For each entry, how many before it hold the same node."""
    order = np.argsort(nodes, kind="stable")
    n_before = np.empty(len(nodes), np.intp)
    n_before[order] = np.arange(len(nodes)) - nodes[order].searchsorted(nodes[order])
    return n_before
