"""Lists of the best targets that a source has no edge to, and scores for given pairs."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pglite._support.arrays import Floats, Rows, to_arrow
from pglite._support.machine import slices
from pglite.errors import ConfigError, DataError, quoted
from pglite.graph.adjacency import Adjacency, build_adjacency
from pglite.graph.node_type import NodeLabels, NodeType, type_codes
from pglite.graph.ranking import Barred, barred_pairs, best_targets, map_queries
from pglite.loaders.reading.schema import Schema
from pglite.lod.tensor import take_spans
from pglite.model.contents import Contents
from pglite.model.edge_ends import share_ids
from pglite.model.infer import estimate
from pglite.model.neighbors import candidates, checked_k, list_table
from pglite.model.new_nodes import GivenGraph, read_given
from pglite.model.node_vectors import UNTRAINED, NodeVectors
from pglite.sources import Source

EDGE_OPTIONS = ("weighted", "delimiter", "header", "columns", "types", "encoding", "threads")

_PART_PAIRS = 1 << 13

log = logging.getLogger("pglite")


@dataclass(frozen=True)
class _Sources:
    """The nodes that get lists. They are all of one type, and may be new to the model."""

    type_name: str
    ids: pa.Array
    in_model: Rows  # It is -1 for a new node.
    vectors: Floats
    rows: Rows  # Source i has the vector vectors[rows[i]].
    new_edges: Adjacency | None = None  # Its node rows[i] leads to the model's nodes.


class Recommender:
    """Vectors rank by their dot product. For the unit vectors of a smoothed model, that is their cosine."""

    def __init__(self, contents: Contents, nodes: NodeVectors) -> None:
        self._contents = contents
        self._nodes = nodes

    @property
    def has_source_type(self) -> bool:
        return bool(self._declared_ends) or len(self._nodes.types) == 1

    def seen_by(self, node: int) -> Rows:
        seen = self._require_seen()
        return np.unique(seen.neighbors[seen.offsets[node] : seen.offsets[node + 1]])

    def source_type(self, name: str | None) -> NodeType:
        """The type of that name, or else the one that the model's first edges start from."""
        if name is None and self._declared_ends:
            name, _ = self._declared_ends[0]
        types = self._nodes.of_type(name)
        if len(types) > 1:
            names = ", ".join(map(quoted, self._nodes.names))
            raise ConfigError(f"--type: the model's edges name no source type, so give one of {names}")
        return types[0]

    def lists(
        self, queries: Rows | None, source_type: NodeType, among: str | None, k: int, n_threads: int
    ) -> Iterator[pa.Table]:
        """Yield the lists of `queries`, or of all the type's nodes, in at least one table."""
        self._require_seen()
        if queries is None:
            queries = np.arange(source_type.nodes.start, source_type.nodes.stop, dtype=np.int32)
        queries = queries[_served(self._nodes.has_vector[queries], source_type.ids, queries - source_type.start)]
        ids = source_type.ids.take(to_arrow(queries - source_type.start))
        sources = _Sources(source_type.name, ids, queries, self._nodes.vectors, queries)
        return self._tables(sources, self._target_type(source_type, among), k, n_threads)

    def lists_for_edges(
        self,
        edges: Source,
        options: Mapping[str, object],
        node_type: str | None,
        among: str | None,
        k: int,
        n_threads: int,
    ) -> Iterator[pa.Table]:
        """Yield the lists of the sources of new edges. A source that the model knows keeps its vector."""
        self._require_seen()
        source_type = self.source_type(node_type)
        target_type = self._target_type(source_type, among)
        # --among says what to list. The new edges lead to what the type's edges lead to in the model.
        end_types = (source_type.name, self._target_type(source_type, None).name)
        given = read_given(self._contents, self._nodes, None, edges, options, end_types)
        return self._tables(self._sources_of(given, source_type), target_type, k, n_threads)

    @property
    def schema(self) -> Schema:
        return self._contents.schema

    def pair_types(self, named: tuple[str, str] | None) -> tuple[str | None, str | None]:
        """The types in which the two ids of a pair are looked up. None stands for any."""
        if named is not None:
            for name in named:
                self._nodes.of_type(name, "--types: ")
            return named
        if self._declared_ends and self._types_share_ids:
            return self._declared_ends[0]
        return None, None

    def score(self, sources: Rows, targets: Rows) -> Floats:
        vectors = self._nodes.vectors
        scores = np.empty(len(sources), np.float32)
        for part in slices(len(sources), _PART_PAIRS):
            scores[part] = np.einsum("ij,ij->i", vectors[sources[part]], vectors[targets[part]])
        return scores

    def count_untrained(self, sources: Rows, targets: Rows) -> int:
        statuses = self._nodes.statuses
        return int(((statuses[sources] == UNTRAINED) | (statuses[targets] == UNTRAINED)).sum())

    @cached_property
    def _seen(self) -> Adjacency | None:
        return self._contents.seen()

    @cached_property
    def _labels(self) -> NodeLabels:
        return NodeLabels(self._nodes.types)

    @cached_property
    def _types_share_ids(self) -> bool:
        return share_ids(self._nodes.types)

    @cached_property
    def _declared_ends(self) -> list[tuple[str, str]]:
        names = self._nodes.names
        ends = self._contents.edge_ends
        return [(str(source), str(target)) for source, target in ends if source in names and target in names]

    def _require_seen(self) -> Adjacency:
        if self._seen is None:
            raise ConfigError(
                "expected a model of --task recommend, which keeps the edges to leave out of its lists, found one of "
                "--task similarity. Train with that task, or ask for this model's neighbors"
            )
        return self._seen

    def _target_type(self, source_type: NodeType, among: str | None) -> NodeType:
        """The type `among`, or else the other end of the first edge type that has the source's."""
        if among is not None:
            return self._nodes.of_type(among, "--among: ")[0]
        forward = [target for source, target in self._declared_ends if source == source_type.name]
        backward = [source for source, target in self._declared_ends if target == source_type.name]
        if forward or backward:
            return self._nodes.of_type((forward + backward)[0])[0]
        # No edge type names its ends, so this takes the type that most of the sources' edges lead to.
        seen = self._require_seen()
        targets = seen.neighbors[seen.offsets[source_type.nodes.start] : seen.offsets[source_type.nodes.stop]]
        return self._nodes.types[int(np.bincount(type_codes(self._nodes.types)[targets], minlength=1).argmax())]

    def _sources_of(self, given: GivenGraph, source_type: NodeType) -> _Sources:
        nodes = given.nodes
        has_type = nodes.codes == self._nodes.names.index(source_type.name)
        # With --types the sources may stand in the second column.
        is_source = given.is_source & has_type if (given.is_source & has_type).any() else has_type
        rows = np.flatnonzero(is_source).astype(np.int32)
        if given.edges is None or not len(rows):
            raise DataError(f"--edges: expected an edge from a {quoted(source_type.name)}, found none")
        # Only known targets count, so that no list depends on who else is in the file.
        known_edges = given.edges.filter(nodes.in_model[given.edges.neighbors] >= 0)
        vectors, statuses, _, _ = estimate(self._contents, self._nodes, replace(given, edges=known_edges))
        rows = rows[_served(statuses[rows] != UNTRAINED, nodes.ids, rows)]
        n_unknown = int(((nodes.in_model < 0) & ~is_source).sum())
        if n_unknown:
            log.warning("targets of the new edges that the model does not know: %d", n_unknown)
        hiding = self._hiding_edges(given)
        hiding = hiding.filter(nodes.in_model[hiding.neighbors] >= 0)
        new_edges = Adjacency(hiding.offsets, nodes.in_model[hiding.neighbors], None)
        return _Sources(
            source_type.name, nodes.ids.take(to_arrow(rows)), nodes.in_model[rows], vectors, rows, new_edges
        )

    def _hiding_edges(self, given: GivenGraph) -> Adjacency:
        """The given edges that keep their target out of a list, as those of the same edge type do in the model."""
        edge_types = [each for each in given.linked.edge_types if each.name not in self._contents.unhidden_types]
        edge_types = [each.with_disliked(given.linked.n_nodes) for each in edge_types]
        blocks = [block for edge_type in edge_types for block in edge_type.blocks(weighted=False)]
        places = (given.places, given.places)
        return build_adjacency(blocks, places, len(given.nodes.ids), directed=False, weighted=False)

    def _tables(self, sources: _Sources, target_type: NodeType, k: int, n_threads: int) -> Iterator[pa.Table]:
        k = min(checked_k(k), len(target_type.ids))
        usable = candidates(self._nodes, target_type.name)
        # The ids of both columns are integers only if those of all the model's types are.
        ids = sources.ids.cast(pa.large_string()) if self._nodes.id_type == "string" else sources.ids
        source_labels = NodeLabels([NodeType(sources.type_name, ids, 0)])
        target_labels = self._labels

        def table_of(part: slice) -> pa.Table:
            vectors = sources.vectors[sources.rows[part]]
            barred = self._barred(sources, part)
            targets, scores = best_targets(vectors, self._nodes.vectors, usable, target_type.nodes, barred, k)
            places = np.arange(part.start, part.stop, dtype=np.int32)
            return list_table(source_labels, places, target_labels, targets, scores)

        if not len(sources.rows):
            yield table_of(slice(0, 0))
        yield from map_queries(table_of, len(sources.rows), k, n_threads)

    def _barred(self, sources: _Sources, part: slice) -> Barred:
        in_model = sources.in_model[part]
        known = np.flatnonzero(in_model >= 0)
        places, nodes = barred_pairs(in_model[known], [self._require_seen()])
        if sources.new_edges is None:
            return Barred(known[places], nodes)
        targets, offsets = take_spans(sources.new_edges.neighbors, sources.new_edges.offsets, sources.rows[part])
        new_places = np.arange(len(in_model)).repeat(np.diff(offsets))
        return Barred(np.r_[known[places], new_places], np.r_[nodes, targets])


def warn_of_untrained(n_pairs: int) -> None:
    if n_pairs:
        log.warning("pairs with an untrained node, which score 0: %d", n_pairs)


def _served(has_vector: NDArray[np.bool_], ids: pa.Array, places: NDArray[np.integer]) -> NDArray[np.bool_]:
    """Warn of the sources without a vector, or refuse if there are no others. Source i has the id ids[places[i]]."""
    if not has_vector.all():
        first_id = ids[int(places[has_vector.argmin()])].as_py()
        message = f"{quoted(str(first_id))} has no edge to a node that the model knows, so it gets no list"
        if not has_vector.any():
            raise DataError(message)
        log.warning("%s (ids like it: %d)", message, (~has_vector).sum())
    return has_vector
