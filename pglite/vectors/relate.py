"""The stage that keeps a graph's relations with its vectors, and places new nodes by them."""

from typing import ClassVar

import numpy as np

from pglite._support.arrays import Floats, addresses_of, to_arrow, to_numpy
from pglite._support.machine import slices
from pglite.graph.node_type import NodeType, matching
from pglite.graph.ranking import Scorer
from pglite.graph.relations.catalog import Catalog
from pglite.graph.relations.triples import Longs, Triples
from pglite.training.propagation.companions import TasteScorer
from pglite.training.relations.learner import OperatorLearner
from pglite.training.relations.lesson import TripleLesson
from pglite.training.relations.log import TripleLog
from pglite.training.relations.operators import WAYS
from pglite.training.relations.rows import rows_in_memory
from pglite.training.relations.rules import rules_in
from pglite.training.relations.scorer import Operators, RelationScorer
from pglite.training.relations.settings import CountedWeights, RelationSettings
from pglite.vectors.estimates import feature_shares
from pglite.vectors.node_vectors import TRAINED, NodeVectors
from pglite.vectors.parts import Part, PartReader, entries_part, matrix_part, required
from pglite.vectors.stage import LastRun, NewNodes, Stage, Work

TRIPLES = Part[Longs]("triples", lambda keys: {"key": to_arrow(keys)}, lambda columns: to_numpy(columns["key"]))
OPERATORS = matrix_part("operators")
PLACING = matrix_part("placing")
RULES = entries_part("rules")

# The placing is fitted to this many nodes, each by this many of its entries, since a new node has few.
_SAMPLE_NODES = 1 << 13
_SAMPLE_ENTRIES = 8
_RIDGE = 0.05
_PART_NODES = 1 << 10


class Relate(Stage):
    title: ClassVar[str] = "relations"
    needs_all_vectors: ClassVar[bool] = True

    catalog: Catalog
    settings: RelationSettings

    def apply(self, work: Work) -> None:
        graph = work.job.graph
        settings = self.settings
        log = TripleLog.of(self.catalog, graph.edge_types, graph.node_types)
        triples = log.triples
        if settings.form != "tastes":
            is_learned = settings.form == "operators"
            operators = (
                Operators(self._learned(work, log))
                if is_learned
                else Operators.of_roles(triples.n_ways, work.options.dim)
            )
            work.parts |= {OPERATORS: operators.weights, PLACING: _placing(operators, work.nodes, triples)}
        if settings.weights.has_links:
            work.parts[RULES] = rules_in(triples)
        stored = None if work.job.last is None else stored_triples(work.job.last, graph.node_types, self.catalog)
        if stored is not None and graph is not work.job.whole_graph:
            # A stored triple that is held out today must not come back this way.
            whole = self.catalog.triples_in(work.job.whole_graph.edge_types, graph.node_types)
            stored = stored.filter(~whole.has(stored.keys))
        work.parts[TRIPLES] = (triples if stored is None else triples.union(stored)).keys

    def carry(self, work: Work) -> None:
        assert work.job.last is not None
        graph = work.job.graph
        nodes = work.nodes
        if len(nodes.statuses) == graph.n_nodes:
            return
        today = self.triples(graph.n_nodes, work.parts.get)
        triples = today.renumbered(nodes.matching(graph.node_types), len(nodes.statuses), len(self.catalog))
        stored = stored_triples(work.job.last, nodes.types, self.catalog)
        work.parts[TRIPLES] = (triples if stored is None else triples.union(stored)).keys

    def extend(self, new: NewNodes) -> None:
        """A node that has a triple with a known one is placed by those. Others get the mean of their neighbours."""
        operators = _operators(new.part)
        if operators is None or new.given.edges is None:
            return
        facts = new.given.facts(self.catalog, new.known.names)
        triples = Triples.of(facts, len(new.vectors), len(self.catalog))
        nodes, _, answers = triples.split()
        triples = triples.filter(~new.is_fixed[nodes] & new.is_fixed[answers])
        degrees = triples.degrees()
        placed = np.flatnonzero(degrees).astype(np.int32)
        for part in slices(len(placed), _PART_NODES):
            own = placed[part]
            vectors = operators.place(new.vectors, *triples.around(own))
            shares = feature_shares(new.has_estimate[own], degrees[own], new.own_share)
            new.vectors[own] = vectors + shares * (new.vectors[own] - vectors)
        new.has_estimate[placed] = True
        new.spread(settled=degrees > 0)

    def facts(self) -> dict[str, object]:
        return {"relations": self.catalog.listed, "scored by": self.settings.form}

    def triples(self, n_nodes: int, part: PartReader) -> Triples:
        return Triples(required(part, TRIPLES), n_nodes, 2 * len(self.catalog))

    def scorer(self, nodes: NodeVectors, part: PartReader, tastes: TasteScorer) -> Scorer:
        """That of the default relation, or else of the first."""
        operators = _operators(part)
        weights = self.settings.weights
        if operators is None and weights == CountedWeights():
            return tastes
        triples = self.triples(len(nodes.statuses), part)
        scorer = RelationScorer(
            nodes.vectors,
            nodes.vectors,
            triples=triples,
            operators=operators,
            counts=triples.answer_counts(),
            rules=part(RULES),
            weights=weights,
            companions=tastes.companions,
            companion_weight=tastes.companion_weight,
        )
        return scorer.about(2 * (self.catalog.default or 0))

    def _learned(self, work: Work, log: TripleLog) -> Floats:
        """A copy of the ways' weights. It and the vectors learn any held-out triples, which the tables never may."""
        assert self.settings.operators is not None
        weights = work.tables.dense[WAYS].reshape(2, log.triples.n_ways, -1).copy()
        if work.held_out is not None:
            is_new = self.catalog.triples_in(work.held_out.by_type, log.node_types).has(log.triples.keys)
            rows = rows_in_memory(addresses_of(work.nodes.vectors), work.options.dim)
            learner = OperatorLearner(rows, None, weights, self.settings.plain_way, work.options, work.job.n_threads)
            learner.calm(log.triples.filter(~is_new).degrees())
            had_none = ~work.nodes.has_vector
            lesson = TripleLesson(log, self.settings.operators, [work.options.seed, 0], is_new)
            for number in range(lesson.n_steps):
                learner.step(lesson, number)
            work.nodes.vectors[had_none] = 0  # They have been moved as rivals.
        return np.asarray(weights[0])


def stored_triples(last: LastRun, node_types: list[NodeType], catalog: Catalog) -> Triples | None:
    """The triples of all earlier runs between nodes of `node_types`, in their numbering."""
    stage = last.stage(Relate)
    if stage is None:
        return None
    places = matching(node_types, last.labels.types)
    return stage.triples(len(places), last.read).renumbered(places, node_types[-1].nodes.stop, len(catalog))


def _operators(part: PartReader) -> Operators | None:
    weights = part(OPERATORS)
    return None if weights is None else Operators(weights, required(part, PLACING))


def _placing(operators: Operators, nodes: NodeVectors, triples: Triples) -> Floats:
    """The ridge regression of trained vectors on the messages of a few of their entries."""
    degrees = triples.degrees()
    sample = np.flatnonzero((nodes.statuses == TRAINED) & (degrees > 0))
    # A small graph gives each node several times, with other entries.
    random = np.random.default_rng(0)
    sample = random.choice(sample, _SAMPLE_NODES)
    lengths = np.minimum(degrees[sample], _SAMPLE_ENTRIES)
    owners = sample.repeat(lengths)
    _, ways, answers = triples.split(
        triples.keys.searchsorted(triples.keys_of(owners, 0, 0)) + random.integers(degrees[owners])
    )
    messages = operators.messages(nodes.vectors, np.r_[0, lengths.cumsum()], ways, answers).astype(np.float64)
    scatter = messages.T @ messages
    ridge = _RIDGE * scatter.trace() / len(scatter) or 1
    return np.linalg.solve(scatter + ridge * np.eye(len(scatter)), messages.T @ nodes.vectors[sample]).astype(
        np.float32
    )
