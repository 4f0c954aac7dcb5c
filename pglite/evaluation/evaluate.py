"""What `pglite eval` and `pglite report` work out for a model."""

import json
import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from pglite._support.disk import real
from pglite._support.machine import thread_count
from pglite.errors import ConfigError, DataError, printable
from pglite.evaluation import drift
from pglite.evaluation.labels import read_labels, score_labels
from pglite.evaluation.leaks import refuse_used_labels
from pglite.evaluation.links import EdgeGroup, LinkScores, LinkTest, pooled_scores
from pglite.evaluation.overlap import neighbor_overlap
from pglite.evaluation.triples import TripleTest
from pglite.graph.building import merge
from pglite.graph.ranking import Scorer
from pglite.graph.relations.catalog import Catalog
from pglite.graph.relations.triples import Triples
from pglite.loaders.files.uris import is_uri
from pglite.model import store
from pglite.model.contents import Contents
from pglite.model.edge_parts import EDGES, SEEN
from pglite.model.output import HELD_OUT
from pglite.model.queries.lists import checked_k
from pglite.model.queries.pairs import read_pairs, read_triples
from pglite.model.queries.ways import triples_of, way_for
from pglite.options.declaration import check_options, flag
from pglite.options.inputs import LAYOUT_OPTIONS, InputOptions, query_options
from pglite.sources import Source, as_data
from pglite.vectors.node_vectors import TRAINED, NodeVectors

DEFAULT_K = 20
EVAL_OPTIONS = query_options("relation_column")

# A file of edges to predict is refused if the model knows more than this share of them.
_MOST_KNOWN = 0.9
_MOST_REPEATED = 0.99  # This holds instead for a model of a log in which pairs repeat.

log = logging.getLogger("pglite")


@dataclass(frozen=True)
class Evaluation:
    """A model, and the scores that were asked of it. Each file is read when it is first needed."""

    contents: Contents
    given: Mapping[str, object]
    labels: Source | None = None
    edges: Source | None = None
    known_edges: Source | None = None
    against: Contents | str | os.PathLike[str] | None = None
    node_type: str | None = None
    among: str | None = None
    k: int | None = None
    relation: str | None = None

    def __post_init__(self) -> None:
        InputOptions(**self.options)  # It raises if an option has a bad value.
        has_edges = self.edges is not None
        if self.known_edges is not None and not has_edges:
            raise ConfigError("--known-edges needs --edges")
        for name in ("among", "relation"):
            if getattr(self, name) is not None and not has_edges:
                raise ConfigError(f"--{name} needs --edges")
        reads_a_file = self.labels is not None or has_edges
        if self.node_type and not reads_a_file:
            raise ConfigError("--type needs --labels or --edges")
        if "encoding" in self.options and not reads_a_file:
            raise ConfigError("--encoding needs --labels or --edges")
        if self.k is not None and not has_edges and self.against is None:
            raise ConfigError("-k needs --edges or --against")
        for name in (*LAYOUT_OPTIONS, "relation_column"):
            if name in self.options and not has_edges:
                raise ConfigError(f"{flag(name)} needs --edges")

    @cached_property
    def options(self) -> dict[str, Any]:
        return check_options(EVAL_OPTIONS, self.given)

    @property
    def nodes(self) -> NodeVectors:
        return self.contents.nodes

    @property
    def n_threads(self) -> int:
        return thread_count(self.options.get("threads"))

    @cached_property
    def report(self) -> dict[str, Any]:
        return self.contents.report()

    @cached_property
    def node_labels(self) -> dict[int, list[str]]:
        assert self.labels is not None
        encoding = self.options.get("encoding", "utf-8")
        source = as_data("--labels", self.labels)
        labels, n_skipped = read_labels(self.nodes, source, self.node_type, encoding)
        refuse_used_labels(self.contents, labels, source if isinstance(source, str) else "labels")
        if n_skipped:
            log.warning("labelled ids that have no vector in the model, and are left out: %d", n_skipped)
        return labels

    def scores(self) -> dict[str, Any]:
        """The run's own scores, and those that were asked for."""
        k = checked_k(DEFAULT_K if self.k is None else self.k)
        nodes = self.nodes
        n_threads = self.n_threads
        scores = {"collapse": drift.collapse(nodes)} | self.report.get("scores", {})
        if self.labels is not None:
            scores["labels"] = score_labels(nodes, self.node_labels)
        if self.edges is not None:
            scores["edges"] = self._score_edges(self.edges, k, n_threads)
        if self.against is not None:
            other = self.against if isinstance(self.against, Contents) else store.open_model(Path(self.against))
            scores["against"] = self._compare(other.nodes, k, n_threads)
        return dict(json.loads(json.dumps(msgspec.to_builtins(scores))))

    def _score_edges(self, source: Source, k: int, n_threads: int) -> dict[str, Any]:
        nodes = self.nodes
        if self._is_own_test(source):
            # The published vectors use these edges, so only the run could score them.
            return dict(self.report["scores"]["held_out"])
        name = printable(source) if isinstance(source, str | os.PathLike) else "edges"
        if (by_relation := self._score_triples(source, name, k, n_threads)) is not None:
            return by_relation
        manifest = self.contents.manifest
        end_types = (self.node_type, self.among)
        given, n_read = read_pairs(self.contents, source, self.options, end_types, is_tested=True)
        scorer = self.contents.scorer
        edges = self.contents.read(EDGES)
        seen = self.contents.read(SEEN)
        linked = None if edges is None else edges.known
        if self.known_edges is not None:
            named, _ = read_pairs(self.contents, self.known_edges, self.options, end_types, is_tested=False)
            named = merge([named], both_ways=True)
            linked = named if linked is None else linked.union(named)
            seen = None if seen is None else seen.union(named)
        # A pair that lists may hold, such as one with only a cart between its ends, is still one to predict.
        known = linked if seen is None else seen
        tested = given
        if linked is not None and known is not None:
            _refuse_training_edges(name, given.among(linked), scorer)
            tested = given.without(known)

        testable = nodes.has_vector
        if edges is None and manifest.fingerprint.options["holdout"]:
            testable = nodes.statuses == TRAINED  # Another node may have got its vector from a held-out edge.
        test = LinkTest(nodes, scorer, testable, [tested] if known is None else [tested, known], k, n_threads)
        trained = None if known is None else (known.sources(), known.neighbors)
        group = EdgeGroup(None, "forward", tested.pairs(), trained, scorer.events)
        groups = list(test.score(group))
        groups.sort(key=lambda group: (group.source_type, group.target_type) != manifest.edge_ends[0])
        # Where pairs never repeat, a known one in the file can only be a training edge.
        scores = test.summary(
            groups, test.score_with_repeats(group._replace(pairs=given.pairs())) if scorer.expects_repeats else None
        )
        if scores is None:
            raise DataError(f"{name}: expected an edge between two nodes that have vectors, found none")
        return _with_counts(
            scores, n_read, len(given.neighbors), len(tested.neighbors), sum(each.edges for each in groups)
        )

    def _score_triples(self, source: Source, name: str, k: int, n_threads: int) -> dict[str, Any] | None:
        """It is None if the edges are to be taken as plain pairs."""
        contents = self.contents
        relate = contents.manifest.relate
        is_asked = self.relation is not None or self.node_type is not None or self.among is not None
        way = None
        if self.relation is not None or (relate is not None and (is_asked or relate.catalog.default is not None)):
            way = way_for(contents, self.relation, False, self.node_type, self.among)
        if relate is None or (way is not None and way.number is None):
            return None
        catalog = relate.catalog
        given, n_read = read_triples(contents, source, self.options, way, is_chosen=self.relation is not None)
        if given is None and contents.scorer.events is not None:
            return None  # A log's next events may be of any kind.
        if given is None:
            raise _no_relations(name, catalog)
        trained = known = triples_of(contents)
        if self.known_edges is not None:
            others, _ = read_triples(contents, self.known_edges, self.options, way)
            if others is None:
                raise _no_relations("--known-edges", catalog)
            known = known.union(others)
        _refuse_training_edges(name, known.has(given.keys)[given.split()[1] & 1 == 0], contents.scorer)
        tested = given.filter(~known.has(given.keys))
        test = TripleTest(self.nodes, contents.scorer, catalog, trained, known.union(tested), k, n_threads)
        ranked = test.rank(tested, self.nodes.has_vector)
        relations = np.unique(given.facts().relations).tolist()
        scores = None
        if len(relations) == 1:
            number = (
                way.number if way is not None and way.number and way.number >> 1 == relations[0] else 2 * relations[0]
            )
            scores = self._score_lists(number, given, known, k, n_threads)
        if ranked is None:
            raise DataError(f"{name}: expected an edge between two nodes that have vectors, found none")
        scores = scores or pooled_scores(ranked, None, catalog.ends_of(2 * relations[0])[0], k)
        scores = msgspec.structs.replace(scores, relations=ranked.scores)
        return _with_counts(scores, n_read, len(given) // 2, len(tested) // 2, ranked.scores.triples)

    def _score_lists(self, way: int, given: Triples, known: Triples, k: int, n_threads: int) -> LinkScores | None:
        """The scores of one way's lists."""
        everyone = np.arange(given.n_nodes, dtype=np.int32)
        edges, seen = (each.answers(everyone, way) for each in (given, known))
        tested = edges.without(seen)
        scorer = self.contents.scorer.about(way)
        test = LinkTest(self.nodes, scorer, self.nodes.has_vector, [tested, seen], k, n_threads)
        group = EdgeGroup(None, "forward", tested.pairs(), (seen.sources(), seen.neighbors), scorer.own_events)
        with_repeats = test.score_with_repeats(group._replace(pairs=edges.pairs())) if scorer.expects_repeats else None
        return test.summary(list(test.score(group)), with_repeats)

    def _is_own_test(self, source: Source) -> bool:
        """Whether the question is the one that the run has answered itself."""
        asks_more = (
            self.known_edges is not None
            or self.node_type
            or self.among
            or self.relation
            or self.k not in (None, DEFAULT_K)
        )
        folder = self.contents.folder
        is_path = isinstance(source, str | os.PathLike) and not is_uri(os.fspath(source))
        is_own_file = is_path and folder is not None and real(Path(source)) == real(folder / HELD_OUT)
        return is_own_file and not asks_more and bool(self.report.get("scores", {}).get("held_out"))

    def _compare(self, other: NodeVectors, k: int, n_threads: int) -> dict[str, Any]:
        nodes = self.nodes
        trained_in_both, _ = drift.trained_in_both(nodes, other)
        if not len(trained_in_both):
            raise DataError("no node is trained in both models", subject="--against")
        n_shared = int((nodes.matching(other.types) >= 0).sum())
        has_same_dim = nodes.vectors.shape[1] == other.vectors.shape[1]
        moved = drift.drift(nodes, other) if has_same_dim else None
        if moved is None:
            log.warning("--against: the models differ in --dim, so only their neighbours are compared")
        scores = {} if moved is None else msgspec.structs.asdict(moved)
        return scores | {
            "neighbor_overlap": neighbor_overlap(nodes, other, k, n_threads),
            "k": k,
            "added": len(nodes.vectors) - n_shared,
            "removed": len(other.vectors) - n_shared,
        }


def _no_relations(name: str, catalog: Catalog) -> DataError:
    message = f"{name}: expected a column with one of the model's relations ({catalog.listed}), found none"
    return DataError(message, advice="see --relation and --relation-column")


def _with_counts(scores: LinkScores, n_read: int, n_given: int, n_tested: int, n_ranked: int) -> dict[str, Any]:
    """Each number counts those of the edges of the one before it that have come a step further."""
    if n_given > n_tested:
        log.warning("edges left out, since the model was trained on them: %d", n_given - n_tested)
    if n_read > n_given:
        log.warning(
            "edges left out, since the model lacks an end or the relation, or has an end under another type: %d",
            n_read - n_given,
        )
    if n_tested > n_ranked:
        log.warning("edges left out as repeats or loops, or for an end that cannot be listed: %d", n_tested - n_ranked)
    return msgspec.structs.asdict(scores) | {
        "known": n_given - n_tested,
        "skipped": n_read - n_given + n_tested - n_ranked,
    }


def _refuse_training_edges(name: str, is_known: NDArray[np.bool_], scorer: Scorer) -> None:
    """The few other edges of such a file would be no fair sample of anything."""
    n_known = int(is_known.sum())
    if n_known > (_MOST_REPEATED if scorer.expects_repeats else _MOST_KNOWN) * len(is_known):
        raise DataError(
            f"{name}: expected edges that the model has not seen, found {n_known:,} of "
            f"{len(is_known):,} among those that it was made from",
            advice="give later edges, or leave --edges out to see the run's own scores on any edges that it held out",
        )
