"""What `pglite eval` and `pglite report` work out for a stored model."""

import json
import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from pglite._machine import thread_count
from pglite.errors import ConfigError, DataError, printable
from pglite.evaluation import drift
from pglite.evaluation.edge_files import LAYOUT_OPTIONS, EdgeFileReader
from pglite.evaluation.labels import read_labels, score_labels
from pglite.evaluation.links import held_out_sources, score_links
from pglite.graph.adjacency import Adjacency
from pglite.model import store
from pglite.model.neighbors import checked_k
from pglite.model.node_vectors import TRAINED, NodeVectors

DEFAULT_K = 20
OPTIONS = (*LAYOUT_OPTIONS, "encoding", "threads")

log = logging.getLogger("pglite")


@dataclass(frozen=True)
class Evaluation:
    """A stored model, and the scores that were asked of it. Each file is read when it is first needed."""

    output: Path
    options: dict[str, Any]  # These are the OPTIONS that the user gave.
    labels: str | None = None
    edges: str | None = None
    known_edges: str | None = None
    against: Path | None = None
    node_type: str | None = None
    among: str | None = None
    k: int | None = None

    def __post_init__(self) -> None:
        if self.known_edges and not self.edges:
            raise ConfigError("--known-edges needs --edges")
        if self.among and not self.edges:
            raise ConfigError("--among needs --edges")
        reads_a_file = self.labels or self.edges
        if self.node_type and not reads_a_file:
            raise ConfigError("--type needs --labels or --edges")
        if "encoding" in self.options and not reads_a_file:
            raise ConfigError("--encoding needs --labels or --edges")
        if self.k is not None and not (self.edges or self.against):
            raise ConfigError("-k needs --edges or --against")
        for name in LAYOUT_OPTIONS:
            if name in self.options and not self.edges:
                raise ConfigError(f"--{name} needs --edges")

    @cached_property
    def stored(self) -> store.StoredModel:
        return store.open_model(self.output)

    @cached_property
    def nodes(self) -> NodeVectors:
        return self.stored.read_nodes(self.stored.embedding_files)

    @property
    def n_threads(self) -> int:
        return thread_count(self.options.get("threads"))

    @cached_property
    def report(self) -> dict[str, Any]:
        path = self.output / store.REPORT
        if self.stored.report is None:
            raise DataError(f"{printable(path)}: expected a run's report, found no readable file")
        try:
            return msgspec.convert(json.loads(self.stored.report), dict[str, Any])
        except (ValueError, msgspec.ValidationError) as error:
            raise DataError(f"{printable(path)}: expected a run's report: {error}") from None

    @cached_property
    def node_labels(self) -> dict[int, list[str]]:
        assert self.labels is not None
        encoding = self.options.get("encoding", "utf-8")
        labels, n_skipped = read_labels(self.nodes, self.labels, self.node_type, encoding)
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
            other = store.open_model(self.against)
            scores["against"] = self._compare(other.read_nodes(other.embedding_files), k, n_threads)
        return dict(msgspec.to_builtins(scores))

    def _score_edges(self, source: str, k: int, n_threads: int) -> dict[str, Any]:
        nodes = self.nodes
        reader = EdgeFileReader(self.stored, nodes, self.options, self.node_type, self.among)
        tested, n_read = reader.read_tested(source)
        known = [] if self.known_edges is None else [reader.read_known(self.known_edges)]
        testable = nodes.has_vector
        max_sources = None
        split = self.stored.read_edges()
        seen = self.stored.read_seen()
        trained = known[0] if known else seen
        if seen is not None:
            known.append(seen)
        # A node that was not trained may have got its vector from the very edges that were held out.
        if split is not None:
            trained = split.trained
            is_held_out = _is_among(tested, split.held_out)
            is_trained = nodes.statuses == TRAINED
            has_trained_ends = is_trained[tested.sources()] & is_trained[tested.neighbors]
            known.append(tested)
            tested = tested.filter(~is_held_out | has_trained_ends)
            if is_held_out.all():  # These are the run's own test edges, so they are scored as the run scored them.
                known += split
                max_sources = held_out_sources(nodes)
        elif self.stored.manifest.fingerprint.options["holdout"]:
            testable = nodes.statuses == TRAINED
            if self.known_edges is None:
                log.warning("this model does not hold its edges; for its run's own figures, give them as --known-edges")
        scores = score_links(nodes, testable, tested, known, k, n_threads, max_sources, trained=trained)
        if scores is None:
            raise DataError(f"{printable(source)}: expected an edge between two nodes that have vectors, found none")
        n_skipped = n_read - scores.edges
        if n_skipped:
            _warn_of_skipped(n_skipped, scores.sources, max_sources)
        return msgspec.structs.asdict(scores) | {"skipped": n_skipped}

    def _compare(self, other: NodeVectors, k: int, n_threads: int) -> dict[str, Any]:
        nodes = self.nodes
        trained_in_both, _ = drift.trained_in_both(nodes, other)
        if not len(trained_in_both):
            raise DataError("--against: no node is trained in both models")
        n_shared = int((nodes.matching(other.types) >= 0).sum())
        has_same_dim = nodes.vectors.shape[1] == other.vectors.shape[1]
        moved = drift.drift(nodes, [other]) if has_same_dim else None
        if moved is None:
            log.warning("--against: the models differ in --dim, so only their neighbours are compared")
        scores = {} if moved is None else msgspec.structs.asdict(moved)
        return scores | {
            "neighbor_overlap": drift.neighbor_overlap(nodes, other, k, n_threads),
            "k": k,
            "added": len(nodes.vectors) - n_shared,
            "removed": len(other.vectors) - n_shared,
        }


def _is_among(edges: Adjacency, others: Adjacency) -> NDArray[np.bool_]:
    """For each entry of `edges`, whether `others` has the same edge."""
    pairs = edges.sources().astype(np.int64) << 32 | edges.neighbors
    return np.isin(pairs, others.pairs())


def _warn_of_skipped(n_skipped: int, n_sources: int, max_sources: int | None) -> None:
    reasons = "repeats, loops, of other types, or with an end that has no vector or got it from held-out edges"
    # A sample takes every nth source, so it holds more than half of the limit.
    if max_sources is not None and n_sources > max_sources // 2:
        reasons += f", or beyond the run's sample of at most {max_sources:,} sources"
    log.warning("edges left out, as %s: %d", reasons, n_skipped)
