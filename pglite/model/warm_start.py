"""The model that a warm start goes on from. It is only ever read."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from pglite._core.edge_hashes import pairs_below
from pglite._support.arrays import Floats, MakeMatrix, Rows, to_numpy
from pglite._support.atomic import published
from pglite.errors import ConfigError, DataError, printable
from pglite.graph.adjacency import Adjacency
from pglite.graph.node_type import NodeType, matching, node_hashes
from pglite.graph.typed_graph import TypedGraph
from pglite.methods.choice import method_of, selectors
from pglite.model import store
from pglite.model.edge_parts import EDGES, SplitEdges
from pglite.model.manifest import ModelManifest
from pglite.model.output import holds_model
from pglite.model.stored_tables import read_tables
from pglite.model.stored_vectors import vectors_of
from pglite.options.declaration import Trait, declared, flag, having, only, shown
from pglite.options.run import RunOptions
from pglite.training.table_group import TableGroup
from pglite.vectors.features.linear import best_rotation
from pglite.vectors.node_vectors import CARRIED, TRAINED, UNTRAINED, NodeVectors
from pglite.vectors.parts import Part, T
from pglite.vectors.stage import StageT


@dataclass(frozen=True)
class WarmStart:
    """It serves as the LastRun of methods and stages."""

    name: str  # Messages call the model this.
    stored: store.StoredModel
    embedding_files: list[pq.ParquetFile]

    @property
    def manifest(self) -> ModelManifest:
        return self.stored.manifest

    @property
    def options(self) -> Mapping[str, Any]:
        return self.manifest.fingerprint.options

    @property
    def n_nodes(self) -> int:
        return sum(self.manifest.fingerprint.counts["nodes"].values())

    @property
    def trained_slots(self) -> list[str]:
        return [name for name in self.manifest.names("slot") if name not in self.manifest.recipe.factored_slots]

    def stage(self, kind: type[StageT]) -> StageT | None:
        return next((stage for stage in self.manifest.stages if isinstance(stage, kind)), None)

    def read(self, part: Part[T]) -> T | None:
        return self.stored.read(part)

    def fill(self, tables: TableGroup) -> None:
        read_tables(self.stored.files, self.manifest.spaces, tables)
        for space in self.manifest.spaces:
            tables.n_inherited[space.kind][space.name] = space.n_keys

    @cached_property
    def labels(self) -> NodeVectors:
        """Its nodes, without their vectors."""
        return self.stored.read_labels()

    def shares_a_node_with(self, graph: TypedGraph) -> bool:
        return bool((matching(graph.node_types, self.labels.types) >= 0).any())

    def _pieces(self) -> Iterator[NodeVectors]:
        """Its nodes, a few at a time."""
        for file in self.embedding_files:
            for table in store.row_groups(file):
                yield NodeVectors.from_labels(table, vectors_of(table))

    def rotation_from(self, today: NodeVectors) -> Floats:
        """The rotation that brings today's trained vectors closest to the ones that the same nodes had."""
        products = np.zeros((self.manifest.recipe.dim,) * 2)
        for old in self._pieces():
            places = today.matching(old.types)
            rows = np.flatnonzero((places >= 0) & (today.statuses[places] == TRAINED))
            products += today.vectors[places[rows]].T @ old.vectors[rows]
        return best_rotation(products)

    def carry(
        self, today: NodeVectors, is_idle: NDArray[np.bool_], absent: dict[str, pa.Array], make_matrix: MakeMatrix
    ) -> NodeVectors:
        """`today`, joined by the ids that are `absent` from its graph. These and the idle nodes keep their vectors."""
        if not is_idle.any() and not any(len(ids) for ids in absent.values()):
            return today
        nodes, places = _with_room_for(today, absent, make_matrix)
        keeps_vector = np.ones(len(nodes.statuses), np.bool_)
        keeps_vector[places] = is_idle
        for old in self._pieces():
            new_places = nodes.matching(old.types)
            rows = np.flatnonzero((new_places >= 0) & keeps_vector[new_places])
            nodes.vectors[new_places[rows]] = old.vectors[rows]
            nodes.statuses[new_places[rows]] = np.where(old.has_vector[rows], CARRIED, UNTRAINED)
        return replace(nodes, idle=places[nodes.statuses[places] == CARRIED].astype(np.int32))

    def vectors_for(self, node_types: Sequence[NodeType], nodes: Rows) -> Floats:
        """The vectors that it gave these ascending nodes of `node_types`, or zeros."""
        vectors = np.zeros((len(nodes), self.manifest.recipe.dim), np.float32)
        for old in self._pieces():
            places = matching(node_types, old.types)
            rows = np.flatnonzero(np.isin(places, nodes))
            vectors[nodes.searchsorted(places[rows])] = old.vectors[rows]
        return vectors

    def has_vectors_for(self, node_types: Sequence[NodeType]) -> NDArray[np.bool_]:
        places = self.labels.matching(node_types)
        return np.asarray((places >= 0) & self.labels.has_vector[places])

    def edges_among(self, node_types: Sequence[NodeType]) -> SplitEdges | None:
        """The edges of all its runs between nodes of `node_types`, in their numbering, if it has kept them."""
        edges = self.read(EDGES)
        return None if edges is None else SplitEdges(*self._among(node_types, *edges))

    def pairs_among(self, part: Part[Adjacency], node_types: Sequence[NodeType]) -> Adjacency | None:
        pairs = self.read(part)
        return None if pairs is None else self._among(node_types, pairs)[0]

    def last_trained(self, node_types: Sequence[NodeType]) -> Adjacency:
        """The pairs that the last run trained on. A model that recommends always knows them."""
        edges = self.read(EDGES)
        assert edges is not None
        return self._among(node_types, edges.trained)[0]

    def maybe_trained(self, graph: TypedGraph) -> Adjacency:
        """The pairs of the graph's nodes that its runs have trained on, as far as that cannot be ruled out."""
        edges = self.edges_among(graph.node_types)
        if edges is not None:
            return edges.ever_trained
        pairs = graph.undirected
        is_old = self.has_vectors_for(graph.node_types)
        last = self.manifest.fingerprint
        hashes = node_hashes(graph.node_types, last.options["holdout_seed"])
        was_held_out = pairs_below(pairs.offsets, pairs.neighbors, hashes, int(last.unseen * 2**64))
        return pairs.filter(is_old[pairs.sources()] & is_old[pairs.neighbors] & ~was_held_out)

    def _among(self, node_types: Sequence[NodeType], *graphs: Adjacency) -> list[Adjacency]:
        places = matching(node_types, self.labels.types)
        return [lists.renumbered(places, node_types[-1].nodes.stop) for lists in graphs]


def open_last_model(folder: Path) -> store.StoredModel:
    if not holds_model(published(folder)):
        advice = "for PGLBox's own model, see read_pglbox_table" if (folder / "000").is_dir() else ""
        raise DataError(
            f"expected the output folder of a run, found no model in {printable(folder)}",
            advice=advice,
            subject="--warm-start",
        )
    return store.open_model(folder)


def make_warm_start(stored: store.StoredModel, name: str, options: RunOptions) -> WarmStart:
    """A warm start from `stored`, if a run with these options can go on from it."""
    last = stored.manifest.fingerprint.options
    fixed = having(declared(type(options)), Trait.FIXED)
    if not stored.manifest.names("slot"):
        fixed = only(fixed, fixed.keys() - having(fixed, Trait.ON_SLOTS).keys())
    for option in (*selectors(), *fixed):
        old = last.get(option)
        new = getattr(options, option, None)
        if old != new:
            raise ConfigError(
                f"expected {flag(option)} {shown(old)}, as in {printable(name)}, found {shown(new)}",
                subject="--warm-start",
            )
    method_of(options).check_warm_start(options, last, printable(name))
    return WarmStart(name, stored, [stored.parquet(file) for file in stored.embedding_files])


def _with_room_for(
    today: NodeVectors, absent: dict[str, pa.Array], make_matrix: MakeMatrix
) -> tuple[NodeVectors, NDArray[np.int64]]:
    """Today's and the absent nodes, still in order of type and id, and the new place of each of today's."""
    present = {node_type.name: node_type.ids for node_type in today.types}
    types: list[NodeType] = []
    places_by_type = []
    n_nodes = 0
    for name in sorted(absent):
        todays_ids = present.get(name, absent[name][:0])
        ids = pa.concat_arrays([todays_ids, absent[name]])
        if not len(ids):
            continue
        order = pc.sort_indices(ids)
        places_by_type.append(n_nodes + np.flatnonzero(to_numpy(order) < len(todays_ids)))
        types.append(NodeType(name, ids.take(order), n_nodes))
        n_nodes += len(ids)
    if n_nodes == len(today.statuses):
        return today, np.arange(n_nodes)
    places = np.concatenate(places_by_type)
    vectors = make_matrix(n_nodes, today.vectors.shape[1])
    vectors[places] = today.vectors
    statuses = np.full(n_nodes, UNTRAINED, np.uint8)
    statuses[places] = today.statuses
    return NodeVectors(types, vectors, statuses, np.ones(n_nodes, np.bool_)), places
