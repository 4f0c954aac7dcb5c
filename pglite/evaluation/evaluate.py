"""What `pglite eval` and `pglite report` work out for a stored model."""

import json
import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from pglite._arrays import Rows
from pglite._machine import thread_count
from pglite.config import InputOptions
from pglite.errors import ConfigError, DataError, printable
from pglite.evaluation import drift
from pglite.evaluation.labels import read_labels, score_labels
from pglite.evaluation.links import held_out_sources, score_links
from pglite.graph.adjacency import Adjacency, EdgeBlock, build_adjacency
from pglite.graph.node_type import NODE_TYPE, NodeType, find_nodes
from pglite.loaders.inputs import EdgeInput, Inputs
from pglite.loaders.lists import read_typed_pairs
from pglite.loaders.load import load_part
from pglite.model import store
from pglite.model.edge_ends import share_ids, typed_by_column
from pglite.model.neighbors import checked_k
from pglite.model.node_vectors import TRAINED, NodeVectors
from pglite.sources import resolve

DEFAULT_K = 20
OPTIONS = ("delimiter", "header", "columns", "encoding", "threads")

log = logging.getLogger("pglite")


@dataclass(frozen=True)
class Evaluation:
    output: Path
    options: dict[str, Any]  # of OPTIONS
    labels: str | None = None
    edges: str | None = None
    known_edges: str | None = None
    against: Path | None = None
    node_type: str | None = None
    among: str | None = None
    k: int | None = None

    def __post_init__(self) -> None:
        reads, ranks = self.labels or self.edges, self.edges or self.against
        needs = {
            "--known-edges needs --edges": self.known_edges and not self.edges,
            "--among needs --edges": self.among and not self.edges,
            "--type needs --labels or --edges": self.node_type and not reads,
            "--encoding needs --labels or --edges": "encoding" in self.options and not reads,
            "-k needs --edges or --against": self.k is not None and not ranks,
            **{f"--{name} needs --edges": name in self.options and not self.edges for name in OPTIONS[:3]},
        }
        for message in (message for message, is_unmet in needs.items() if is_unmet):
            raise ConfigError(message)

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
        labels, n_skipped = read_labels(self.nodes, self.labels, self.node_type, self.options.get("encoding", "utf-8"))
        if n_skipped:
            log.warning("labelled ids that have no vector in the model, and are left out: %d", n_skipped)
        return labels

    def scores(self) -> dict[str, Any]:
        """The run's own scores, and those that were asked for."""
        k = checked_k(DEFAULT_K if self.k is None else self.k)
        nodes, n_threads = self.nodes, self.n_threads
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
        tested, n_read = self._read_edges(source, both_ways=False)
        known = [] if self.known_edges is None else [self._read_edges(self.known_edges, both_ways=True)[0]]
        nodes, split, max_sources = self.nodes, self.stored.read_edges(), None
        testable = nodes.has_vector
        # A node that was not trained may have got its vector from the very edges that were held out.
        if split is not None:
            sources, is_trained = tested.sources(), nodes.statuses == TRAINED
            is_held_out = np.isin(sources.astype(np.int64) << 32 | tested.neighbors, split.held_out.pairs())
            known.append(tested)
            tested = tested.filter(~is_held_out | (is_trained[sources] & is_trained[tested.neighbors]))
            if is_held_out.all():
                known += split
                max_sources = held_out_sources(nodes)
        elif self.stored.manifest.fingerprint.options["holdout"]:
            testable = nodes.statuses == TRAINED
            if self.known_edges is None:
                log.warning("this model does not hold its edges; for its run's own figures, give them as --known-edges")
        if (scores := score_links(nodes, testable, tested, known, k, n_threads, max_sources)) is None:
            raise DataError(f"{printable(source)}: expected an edge between two nodes that have vectors, found none")
        if n_skipped := n_read - scores.edges:
            reasons = "repeats, loops, of other types, or with an end that has no vector or got it from held-out edges"
            if max_sources is not None and scores.sources > max_sources // 2:
                reasons += f", or beyond the run's sample of at most {max_sources:,} sources"
            log.warning("edges left out, as %s: %d", reasons, n_skipped)
        return msgspec.structs.asdict(scores) | {"skipped": n_skipped}

    def _read_edges(self, source: str, *, both_ways: bool) -> tuple[Adjacency, int]:
        """The edges between the model's nodes, and the number of all."""
        nodes, chosen = self.nodes, ((self.node_type, "--type: "), (self.among, "--among: "))
        if not self.options.keys() & OPTIONS[:3] and (listed := read_typed_pairs(source)) is not None:
            ends = [nodes.find_listed(own, name) for own, (name, _) in zip(listed, chosen, strict=True)]
            n_read = len(ends[0])
            blocks = [EdgeBlock(np.arange(n_read, dtype=np.int32).repeat(2).reshape(-1, 2), None)]
        else:
            how = self.options | {"directed": True, "id_type": nodes.id_type}
            inputs, options = resolve(source, InputOptions, how)
            graph = load_part(Inputs(self._with_types(inputs.edges), []), options)
            ends, n_read = [self._find(graph.node_types, *each) for each in chosen], graph.n_edges
            blocks = [EdgeBlock(block.ends, None) for each in graph.edge_types for block in each.blocks(weighted=False)]
        for own, (name, prefix) in zip(ends, chosen, strict=True):
            if name is not None and not both_ways:  # where the edges give their types, the flags select
                wanted = nodes.of_type(name, prefix)[0].nodes
                own[(own < wanted.start) | (own >= wanted.stop)] = -1
        blocks = [block.take((ends[0][block.ends[:, 0]] >= 0) & (ends[1][block.ends[:, 1]] >= 0)) for block in blocks]
        found = build_adjacency(blocks, (ends[0], ends[1]), len(nodes.vectors), directed=not both_ways, weighted=False)
        return found, n_read

    def _with_types(self, edges: list[EdgeInput]) -> list[EdgeInput]:
        """Where types share ids, an id alone could make an unseen user a known item."""
        if self.node_type or self.among or not share_ids(self.nodes.types):
            return edges
        return [typed_by_column(each, self.stored.edge_ends) for each in edges]

    def _find(self, node_types: list[NodeType], name: str | None, prefix: str) -> Rows:
        nodes = self.nodes
        places = [
            find_nodes(nodes.of_type(name, prefix), own.ids) if own.name == NODE_TYPE else nodes.matching([own])
            for own in node_types
        ]
        return np.concatenate([np.empty(0, np.int32), *places])

    def _compare(self, other: NodeVectors, k: int, n_threads: int) -> dict[str, Any]:
        if not len(drift.trained_in_both(self.nodes, other)[0]):
            raise DataError("--against: no node is trained in both models")
        n_shared = int((self.nodes.matching(other.types) >= 0).sum())
        moved = drift.drift(self.nodes, [other]) if self.nodes.vectors.shape[1] == other.vectors.shape[1] else None
        if moved is None:
            log.warning("--against: the models differ in --dim, so only their neighbours are compared")
        return ({} if moved is None else msgspec.structs.asdict(moved)) | {
            "neighbor_overlap": drift.neighbor_overlap(self.nodes, other, k, n_threads),
            "k": k,
            "added": len(self.nodes.vectors) - n_shared,
            "removed": len(other.vectors) - n_shared,
        }


def score_lines(scores: dict[str, Any]) -> list[tuple[str, str]]:
    """(name, value) for people."""
    flat = {
        f"{group} {name}".strip().replace("_", " "): value
        for group, own in scores.items()
        for name, value in (own.items() if isinstance(own, dict) else [("", own)])
        if value is not None
    }
    return [(name, f"{value:.4f}" if isinstance(value, float) else f"{value:,}") for name, value in flat.items()]
