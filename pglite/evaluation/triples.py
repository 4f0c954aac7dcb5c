"""Filtered ranks of triples: each is asked for from both of its ends, and other true answers are no rivals."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Rows
from pglite.evaluation.ranks import Ranker, Ranks
from pglite.graph.node_type import type_codes
from pglite.graph.ranking import Barred, Scorer, TopK, by_answer_counts, listed_in
from pglite.graph.relations.catalog import Catalog
from pglite.graph.relations.triples import Triples, run_starts
from pglite.vectors.node_vectors import NodeVectors


class RankMetrics(msgspec.Struct, frozen=True):
    """A rival that ties with the answer counts as ahead of it."""

    mrr: float
    hits_1: float
    hits_3: float
    hits_10: float


class ComparedMetrics(RankMetrics, frozen=True):
    triples: int
    counts: RankMetrics  # These are the figures of ranking each answer by how often the relation has it.


class RelationScores(ComparedMetrics, frozen=True):
    relation: str
    tails: RankMetrics
    heads: RankMetrics


class TripleScores(ComparedMetrics, frozen=True):
    by_relation: list[RelationScores]


class RankedTriples(NamedTuple):
    own: Ranks  # Here and in the next, a source is the number of a question.
    baseline: Ranks
    scores: TripleScores


@dataclass(frozen=True)
class TripleTest:
    """An answer's rivals are the listable nodes of its type."""

    nodes: NodeVectors
    scorer: Scorer
    catalog: Catalog
    trained: Triples
    known: Triples  # These must hold the tested triples too.
    k: int
    n_threads: int

    def rank(self, tested: Triples, testable: NDArray[np.bool_]) -> RankedTriples | None:
        """It ranks the triples between `testable` nodes, and is None if there are none."""
        listable = self.nodes.listable
        sources, ways, answers = tested.split()
        entries = np.flatnonzero((testable & listable)[sources] & (testable & listable)[answers])
        if not len(entries):
            return None
        codes = ways.astype(np.int64) * len(self.nodes.types) + type_codes(self.nodes.types)[answers]
        entries = entries[np.argsort(codes[entries], kind="stable")]
        counts = self.trained.answer_counts()
        pieces: tuple[list[Ranks], list[Ranks]] = ([], [])
        for own in np.split(entries, np.flatnonzero(run_starts(codes[entries]))[1:]):
            way, code = divmod(int(codes[own[0]]), len(self.nodes.types))
            among = self.nodes.types[code]
            scorers = (self.scorer.about(way), by_answer_counts(counts, way, tested.n_nodes))
            for ranks, scorer in zip(pieces, scorers, strict=True):
                top_k = TopK(scorer, listable, among.nodes, min(self.k, len(among.ids)))
                ranks.append(Ranker(top_k, partial(self._barred, way)).rank(sources[own], answers[own], self.n_threads))
        questions = np.unique(tested.keys[entries] // tested.n_nodes, return_inverse=True)[1].astype(np.int32)
        own_ranks, baseline = (_joined(each, questions) for each in pieces)
        return RankedTriples(own_ranks, baseline, self._scores(ways[entries], own_ranks, baseline))

    def _barred(self, way: int, nodes: Rows) -> Barred:
        rows = np.arange(len(nodes))
        selves = [] if self.catalog.relations[way >> 1].has_loops else [Barred(rows, nodes)]
        return listed_in([(self.known.answers(nodes, way), rows)], *selves)

    def _scores(self, ways: Rows, own: Ranks, baseline: Ranks) -> TripleScores:
        """The `ways` of the ranked entries ascend."""

        def compared(part: slice) -> dict[str, Any]:
            beside = {"triples": (part.stop - part.start) // 2, "counts": _metrics(baseline.n_unbeaten[part])}
            return msgspec.structs.asdict(_metrics(own.n_unbeaten[part])) | beside

        by_relation = []
        for number in np.unique(ways >> 1).tolist():
            start, middle, stop = ways.searchsorted(2 * number + np.arange(3)).tolist()
            by_relation.append(
                RelationScores(
                    **compared(slice(start, stop)),
                    relation=self.catalog.relations[number].name,
                    tails=_metrics(own.n_unbeaten[start:middle]),
                    heads=_metrics(own.n_unbeaten[middle:stop]),
                )
            )
        return TripleScores(**compared(slice(0, len(ways))), by_relation=by_relation)


def _metrics(n_unbeaten: NDArray[np.int64]) -> RankMetrics:
    return RankMetrics(float(np.mean(1 / (1 + n_unbeaten))), *(float(np.mean(n_unbeaten < k)) for k in (1, 3, 10)))


def _joined(pieces: list[Ranks], questions: Rows) -> Ranks:
    n_ahead, n_unbeaten, n_rivals, places = map(np.concatenate, zip(*(each[1:5] for each in pieces), strict=True))
    coverage = np.average([each.coverage for each in pieces], weights=[len(each.sources) for each in pieces])
    return Ranks(questions, n_ahead, n_unbeaten, n_rivals, places, float(coverage))
