"""From checked input to every node's vector and the run's scores."""

from dataclasses import dataclass, replace

import msgspec
import numpy as np
import pyarrow as pa

from pglite._arrays import widened
from pglite._machine import thread_count
from pglite.backends.ray.session import ShardLost
from pglite.config import TrainOptions
from pglite.errors import printable
from pglite.evaluation import drift
from pglite.evaluation.evaluate import DEFAULT_K
from pglite.evaluation.links import held_out_sources, score_links
from pglite.graph.adjacency import Adjacency
from pglite.graph.node_type import NodeLabels, type_codes
from pglite.graph.typed_graph import TypedGraph
from pglite.model import estimates
from pglite.model.contents import Recipe
from pglite.model.export import Export, slot_weight
from pglite.model.node_vectors import INFERRED, STATUSES, TRAINED, NodeVectors
from pglite.model.store import Fingerprint, SplitEdges
from pglite.model.warm_start import WarmStart
from pglite.pipeline.checkpoints import Checkpoints, TrainState
from pglite.pipeline.epochs import Diverged, run_epochs
from pglite.pipeline.gate import Scores
from pglite.pipeline.placement import Placement
from pglite.pipeline.progress import Progress, log
from pglite.pipeline.selection import Selection
from pglite.training.table_group import Changes, Kind, Spaces

_MAX_LOST_SHARDS = 3
_KINDS: dict[str, Kind] = {"nodes": "type", "slot_values": "slot"}


@dataclass(frozen=True)
class Result:
    nodes: NodeVectors
    export: Export
    edges: SplitEdges | None  # with --holdout
    scores: Scores

    @property
    def statuses(self) -> dict[str, int]:
        return dict(zip(STATUSES, np.bincount(self.nodes.statuses, minlength=len(STATUSES)).tolist(), strict=True))


@dataclass(frozen=True)
class Job:
    graph: TypedGraph  # without the held-out edges
    held_out: Adjacency | None
    selection: Selection
    options: TrainOptions
    origin: Fingerprint
    previous: WarmStart | None
    progress: Progress
    placement: Placement

    @property
    def n_threads(self) -> int:
        return thread_count(self.options.threads)

    @property
    def recipe(self) -> Recipe:
        own = {name: getattr(self.options, name) for name in Recipe.__struct_fields__}
        return msgspec.convert(
            own | {"slot_weight": slot_weight(self.options), "slots": [*self.selection.slots]}, Recipe
        )

    def run(self, checkpoints: Checkpoints | None) -> tuple[Spaces, TrainState, Result]:
        """With `checkpoints`, which then hold the tables, those in memory may be used up."""
        n_lost = 0
        while True:
            try:
                spaces, position = self._train(checkpoints)
                consume = checkpoints is not None and self.options.workers is None
                result = self._finish(spaces, consume=consume)
                if checkpoints is not None:
                    self.progress.split_off("train", "checkpoints", checkpoints.spent)
                return spaces, position, result
            except ShardLost as error:
                if (n_lost := n_lost + 1) > _MAX_LOST_SHARDS:
                    raise
                has_last = checkpoints is not None and checkpoints.last is not None
                self._warn(f"{error}, so the run went back to its {'last checkpoint' if has_last else 'start'}")
            self.placement.restart()
            if checkpoints is not None:
                checkpoints.go_back()

    def _train(self, checkpoints: Checkpoints | None) -> tuple[Spaces, TrainState]:
        spaces = Spaces(self.options, self.origin.run, self.placement.make_table)
        source = checkpoints if checkpoints is not None and checkpoints.last is not None else self.previous
        if source is not None:
            with self.progress.stage("restore"):
                source.fill(spaces)
        with self.progress.stage("train"):
            spaces.admit(self.graph, self.selection.slots)
            position = run_epochs(
                self.graph, self.selection, spaces, self.options, self.progress, checkpoints, self.placement.make_runner
            )
        if self.previous is not None:
            counts = totals(position)["nodes"]
            log.info("nodes since the last run: %s", ", ".join(f"{n:,} {name}" for name, n in counts.items()))
            if not counts["kept"]:
                self._warn(f"no node of the input is in {printable(self.previous.folder)}, so the two are unrelated")
        return spaces, position

    def _finish(self, spaces: Spaces, *, consume: bool) -> Result:
        """With `consume`, the node types' tables are used up."""
        graph, export = self.graph, Export(self.graph, self.options, self.placement.make_matrix)
        trained, linked = spaces.ever_trained(graph), graph.undirected.degrees() > 0
        absent = {name: space.ids_of(space.table._absent_keys()) for name, space in spaces.types.items()}
        with self.progress.stage("compose"):
            try:
                export.compose(spaces, trained & linked, consume=consume)
            except FloatingPointError:
                raise Diverged(self.options, "some vectors are NaN or huge") from None
        if self.options.smooth:
            with self.progress.stage("smooth"):
                export.smooth(self.n_threads, self.progress.advance, self.placement.make_averager)
        nodes = NodeVectors(graph.node_types, export.vectors, export.statuses, np.ones(graph.n_nodes, np.bool_))
        if self.held_out is not None:
            self._infer_stranded(nodes, self.held_out)
        if not self.options.smooth:
            inferred = np.flatnonzero(nodes.statuses == INFERRED)
            limits = estimates.length_limits(nodes)[type_codes(nodes.types)[inferred]]
            estimates.shorten(nodes.vectors, inferred, limits)
        if self.previous is not None:
            with self.progress.stage("carry"):
                nodes = self.previous.carry(
                    nodes, (trained & ~linked) | ~nodes.has_vector, absent, self.placement.make_matrix
                )
            export.vectors = nodes.vectors  # frees the matrix that carry has copied
        with self.progress.stage("score"):
            edges = self._split_edges(nodes)
            scores = self._score(nodes, edges)
        return Result(replace(nodes, exported=self.selection.exported.among(nodes.types)), export, edges, scores)

    def _split_edges(self, nodes: NodeVectors) -> SplitEdges | None:
        if self.held_out is None:
            return None
        edges = SplitEdges(self.graph.undirected, self.held_out)
        if len(nodes.statuses) == self.graph.n_nodes:
            return edges
        places = nodes.matching(self.graph.node_types)
        return SplitEdges(*(each.renumbered(places, len(nodes.statuses)) for each in edges))

    def held_out_table(self) -> pa.Table:
        assert self.held_out is not None
        labels, pairs = NodeLabels(self.graph.node_types), self.held_out.pairs()
        columns: dict[str, pa.ChunkedArray] = {}
        for name, ends in (("source", pairs >> 32), ("target", pairs & 0xFFFFFFFF)):
            columns |= {name: widened(labels.ids(ends)), f"{name}_type": labels.types(ends)}
        return pa.Table.from_arrays(list(columns.values()), list(columns))

    def _warn(self, words: str) -> None:
        log.warning("%s", words)
        self.selection.warnings.append(words)

    def _score(self, nodes: NodeVectors, edges: SplitEdges | None) -> Scores:
        scores = Scores(collapse=drift.collapse(nodes))
        if edges is not None:
            trained, n_sources = nodes.statuses == TRAINED, held_out_sources(nodes)
            links = score_links(nodes, trained, edges.held_out, [edges.trained], DEFAULT_K, self.n_threads, n_sources)
            if links is None:
                self._warn("no held-out edge lies between two trained nodes, so there is no score")
            else:
                log.info(
                    "held-out edges: AUC %.4f, MRR %.4f, Recall@%d %.4f", links.auc, links.mrr, links.k, links.recall
                )
            scores["held_out"] = links
        if self.previous is not None:
            if (moved := drift.drift(nodes, self.previous.parts())) is not None:
                log.info("drift since the last run: %.4f", moved.drift)
            scores["warm_start"] = moved
        return scores

    def _infer_stranded(self, nodes: NodeVectors, held_out: Adjacency) -> None:
        """A node whose every edge is held out would never get a vector. It uses them, and they are not scored."""
        fixed = nodes.has_vector & (self.graph.undirected.degrees() > 0)
        inferred = ~fixed & estimates.spread(nodes.vectors, fixed, nodes.has_vector & ~fixed, held_out)
        nodes.statuses[inferred] = INFERRED
        if n_lost := int((~nodes.has_vector & (held_out.degrees() > 0)).sum()):
            self._warn(f"{n_lost:,} nodes have no edges but held-out ones among themselves, and are not trained")
        if self.options.smooth:
            nodes.vectors[inferred] = estimates.unit(nodes.vectors[inferred])


def totals(position: TrainState) -> dict[str, dict[str, int]]:
    """What has become of the nodes, and of the slots' values."""
    assert position.changes is not None
    return {
        title: {
            name: sum(getattr(each, name) for each in position.changes[kind].values())
            for name in Changes.__struct_fields__
        }
        for title, kind in _KINDS.items()
    }
