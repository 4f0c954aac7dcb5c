"""The Scorer of a model that has a score for each relation and direction."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pglite._core.kernels.relations import operate
from pglite._support.arrays import Floats, Offsets, Rows, addresses_of
from pglite.graph.entries import Entries, offsets_of
from pglite.graph.ranking import Biases, Queries
from pglite.graph.relations.triples import Triples
from pglite.graph.sessions import Sessions
from pglite.training.propagation.companions import TasteScorer
from pglite.training.relations.rules import link_strengths
from pglite.training.relations.settings import CountedWeights
from pglite.training.simd import chosen_kernel
from pglite.training.slot_pooling import sum_rows


class Operators(NamedTuple):
    weights: Floats  # Each way has a row, as the kernels describe it.
    placing: Floats | None = (
        None  # This turns the mean of a node's messages into the vector that it would have learned.
    )

    @classmethod
    def of_roles(cls, n_ways: int, dim: int) -> "Operators":
        """Each way meets the half of its node with the other half of its answer."""
        weights = np.zeros((n_ways, 2 * dim + 2), np.float32)
        weights[0::2, dim + dim // 2 : 2 * dim] = 1
        weights[1::2, dim : dim + dim // 2] = 1
        return cls(weights)

    def queries(self, vectors: Floats, ways: Rows) -> Floats:
        return operate(chosen_kernel(), vectors, ways, self.weights)

    def messages(self, vectors: Floats, offsets: Offsets, ways: Rows, answers: Rows) -> Floats:
        """For each list of entries, the mean of the queries with which their answers ask back for its node."""
        queries = self.queries(vectors[answers], ways ^ 1)
        scales = (1 / np.maximum(np.diff(offsets), 1)).astype(np.float32)
        return sum_rows(addresses_of(queries), offsets, vectors.shape[1], scales)

    def place(self, vectors: Floats, offsets: Offsets, ways: Rows, answers: Rows) -> Floats:
        """The vector of each node that has only these entries."""
        assert self.placing is not None
        return self.messages(vectors, offsets, ways, answers) @ self.placing


@dataclass(frozen=True, kw_only=True)
class RelationScorer(TasteScorer):
    """A score is the query's product with the target, plus terms for the target's count and for the pair's links."""

    triples: Triples
    operators: Operators | None  # Without these, each query is its node's vector.
    counts: Entries | None
    rules: Entries | None
    weights: CountedWeights
    way: int = 0

    def about(self, way: int) -> "RelationScorer":
        any_weight, log_weight = self.weights.of(way)[0] + (
            np.zeros(2) if self.operators is None else self.operators.weights[way, -2:]
        )
        biases = self.count_terms(way, any_weight, log_weight) if any_weight or log_weight else None
        return replace(self, way=way, biases=biases)

    def count_terms(self, way: int, any_weight: float, log_weight: float) -> Biases:
        assert self.counts is not None
        own = self.counts.take(np.array([way]))
        return Biases(own.nodes, np.float32(any_weight) + np.float32(log_weight) * np.log(own.values[:, 0]))

    @property
    def has_companions(self) -> bool:
        """With roles, they are those of tails, so they serve only the ways forward."""
        return super().has_companions and not (self.operators is not None and self.way & 1)

    def vectors_of(self, nodes: Rows) -> Floats:
        return self._operated(self.queries[nodes])

    def ask(self, nodes: Rows) -> Queries:
        vectors, boosts = super().ask(nodes)
        return Queries(vectors, [*boosts, *(self._boosts(*self.triples.around(nodes)) if self._link_weight else ())])

    def ask_after(self, sessions: Sessions) -> Queries:
        vectors, boosts = super().ask_after(sessions)
        return Queries(vectors, [*boosts, *(self._boosts(*self._around(sessions)) if self._link_weight else ())])

    def vectors_after(self, sessions: Sessions) -> Floats:
        own = self.queries[sessions.nodes]
        edges = sessions.edges
        if self.operators is None:
            vectors = sessions.tastes(own, self.targets)
        else:
            shares = sessions.new_shares()[:, None]
            placed = self.operators.place(self.targets, edges.offsets, sessions.ways, edges.neighbors)
            vectors = (1 - shares) * own + shares * placed
        return self._operated(vectors)

    def credits(self, session: Sessions, linked: Rows, targets: Rows) -> Iterator[tuple[Rows, Floats]]:
        offsets, ways, answers = self._around(session)
        if self.operators is None:
            yield from super().credits(session, linked, targets)
        else:
            each_alone = self.operators.place(self.targets, np.arange(len(ways) + 1), ways, answers)
            yield answers, self._operated(each_alone / np.float32(max(len(ways), 1))) @ self.targets[targets].T
            yield from self.companion_credits(session, targets)
        for boosts in self._boosts(offsets, ways, answers) if self._link_weight else ():
            terms = boosts.at(np.array([0, len(targets)]), targets).T
            is_linked = terms[0] != 0
            yield targets[is_linked], terms * (targets[is_linked, None] == targets)

    @property
    def _link_weight(self) -> float:
        return self.weights.of(self.way)[1]

    def _operated(self, vectors: Floats) -> Floats:
        if self.operators is None:
            return vectors
        return self.operators.queries(vectors, np.full(len(vectors), self.way, np.int32))

    def _boosts(self, offsets: Offsets, ways: Rows, answers: Rows) -> list[Entries]:
        assert self.rules is not None
        return [link_strengths(self.rules, self.way, offsets, ways, answers).weighed([self._link_weight])]

    def _around(self, sessions: Sessions) -> tuple[Offsets, Rows, Rows]:
        """The entries that the model has for each source, and those of its session."""
        offsets, ways, answers = self.triples.around(sessions.nodes)
        owners = np.r_[np.arange(len(sessions.nodes)).repeat(np.diff(offsets)), sessions.edges.sources()]
        entries = np.column_stack([owners, np.r_[ways, sessions.ways], np.r_[answers, sessions.edges.neighbors]])
        owners, ways, answers = np.unique(entries.astype(np.int32), axis=0).T.copy()
        return offsets_of(np.bincount(owners, minlength=len(sessions.nodes))), ways, answers
