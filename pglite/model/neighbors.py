"""Exact nearest neighbours."""

import logging
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pglite._support.arrays import Floats, Rows, to_arrow
from pglite.errors import ConfigError, DataError, quoted, require_among
from pglite.graph.node_type import NodeLabels, type_codes
from pglite.graph.ranking import BestLists, barred_pairs, map_queries, score_blocks
from pglite.model.estimates import unit
from pglite.model.node_vectors import NodeVectors

METRICS = ("cosine", "dot")
_MAX_K = 100_000


def checked_k(k: object) -> int:
    if isinstance(k, bool) or not isinstance(k, int | np.integer) or not 1 <= k <= _MAX_K:
        raise ConfigError(f"-k: expected a whole number from 1 to {_MAX_K:,}, found {k!r:.60}")
    return int(k)


def neighbor_tables(
    nodes: NodeVectors, queries: Rows, k: int, among: str | None, metric: str, n_threads: int
) -> Iterator[pa.Table]:
    """Yield the k nearest neighbours of each query, in at least one table.

    The candidates are the exported nodes that are listable, except the query itself.
    """
    k = min(checked_k(k), len(nodes.statuses))
    require_among("metrics", metric, METRICS)
    labels = NodeLabels(nodes.types)
    usable = candidates(nodes, among)
    queries = _with_vectors(nodes, queries, labels)
    if not len(queries):
        yield list_table(labels, queries, labels, np.empty((0, 1), np.int32), np.empty((0, 1), np.float32))
    scales = inverse_lengths(nodes.vectors) if metric == "cosine" else None

    def search(part: slice) -> pa.Table:
        neighbors, scores = nearest(nodes.vectors, usable, scales, queries[part], k)
        return list_table(labels, queries[part], labels, neighbors, scores)

    yield from map_queries(search, len(queries), k, n_threads)


def candidates(nodes: NodeVectors, among: str | None) -> NDArray[np.bool_]:
    """Marks the nodes that may be in a list."""
    names = [node_type.name for node_type in nodes.of_type(among, "--among: ")]
    is_of_type = np.isin(nodes.names, names)[type_codes(nodes.types)]
    usable: NDArray[np.bool_] = nodes.listable & nodes.exported & is_of_type
    if not usable.any():
        raise DataError(
            f"no exported node of the type {', '.join(map(quoted, names))} has a vector and is in the input"
        )
    return usable


def _with_vectors(nodes: NodeVectors, queries: Rows, labels: NodeLabels) -> Rows:
    """The queries that have vectors. Any others cause a warning, or an error if no query is left."""
    has_vector = nodes.has_vector[queries]
    untrained = queries[~has_vector]
    if len(untrained):
        first_id = labels.ids(untrained[:1])[0].as_py()
        message = f"{quoted(str(first_id))} is untrained, so it has no neighbours"
        if len(untrained) == len(queries):
            raise DataError(message)
        logging.getLogger("pglite").warning("%s (ids like it: %d)", message, len(untrained))
    return queries[has_vector]


def list_table(
    query_labels: NodeLabels, queries: Rows, labels: NodeLabels, neighbors: Rows, scores: Floats
) -> pa.Table:
    """A row for each place of each query's list."""
    rows, ranks = np.nonzero(neighbors >= 0)
    row_queries = queries[rows]
    row_neighbors = neighbors[rows, ranks]
    columns = {
        "id": query_labels.ids(row_queries),
        "type": query_labels.types(row_queries),
        "neighbor_id": labels.ids(row_neighbors),
        "neighbor_type": labels.types(row_neighbors),
        "rank": to_arrow((ranks + 1).astype(np.int32)),
        "score": to_arrow(scores[rows, ranks]),
    }
    return pa.Table.from_arrays(list(columns.values()), list(columns))


def nearest(
    vectors: Floats, usable: NDArray[np.bool_], scales: Floats | None, queries: Rows, k: int
) -> tuple[Rows, Floats]:
    """Each query's k nearest nodes and their scores, best first. Places past the last candidate hold the node -1.

    The scores are dot products, or cosines if `scales` holds the inverse length of each vector.
    """
    best = BestLists(len(queries), min(k, len(vectors)))
    query_vectors = vectors[queries] if scales is None else unit(vectors[queries])
    for first, scores in score_blocks(query_vectors, vectors, usable, slice(0, len(vectors)), barred_pairs(queries)):
        if scales is not None:
            scores *= scales[first : first + scores.shape[1]]
        best.offer(first, scores)
    return best.in_order()


def inverse_lengths(vectors: Floats) -> Floats:
    """One over the length of each vector, or 1 for a vector of zeros."""
    squares = np.einsum("ij,ij->i", vectors, vectors)
    return np.asarray(np.where(squares > 0, squares, 1) ** -0.5, np.float32)
