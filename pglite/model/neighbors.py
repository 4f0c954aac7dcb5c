"""Exact nearest neighbours."""

import logging
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pglite._arrays import Floats, Rows, to_arrow
from pglite._core.ranking import keep_best
from pglite.errors import ConfigError, DataError, quoted, require_among
from pglite.graph.node_type import NodeLabels, type_codes
from pglite.model.estimates import unit
from pglite.model.node_vectors import NodeVectors
from pglite.model.scoring import map_queries, score_blocks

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

    The candidates are the exported nodes that have vectors, except the query itself.
    """
    k = checked_k(k)
    require_among("metrics", metric, METRICS)
    labels = NodeLabels(nodes.types)
    usable = _candidates(nodes, among)
    queries = _with_vectors(nodes, queries, labels)
    if not len(queries):
        yield _table(labels, queries, np.empty((0, 1), np.int32), np.empty((0, 1), np.float32))
    scales = inverse_lengths(nodes.vectors) if metric == "cosine" else None

    def search(part: slice) -> pa.Table:
        neighbors, scores = nearest(nodes.vectors, usable, scales, queries[part], k)
        return _table(labels, queries[part], neighbors, scores)

    yield from map_queries(search, len(queries), n_threads)


def _candidates(nodes: NodeVectors, among: str | None) -> NDArray[np.bool_]:
    names = [node_type.name for node_type in nodes.of_type(among, "--among: ")]
    is_of_type = np.isin(nodes.names, names)[type_codes(nodes.types)]
    usable: NDArray[np.bool_] = nodes.has_vector & nodes.exported & is_of_type
    if not usable.any():
        raise DataError(f"no exported node of the type {', '.join(map(quoted, names))} has a vector")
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


def _table(labels: NodeLabels, queries: Rows, neighbors: Rows, scores: Floats) -> pa.Table:
    rows, ranks = np.nonzero(neighbors >= 0)
    row_queries = queries[rows]
    row_neighbors = neighbors[rows, ranks]
    columns = {
        "id": labels.ids(row_queries),
        "type": labels.types(row_queries),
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
    shape = (len(queries), min(k, len(vectors)))
    best_scores = np.full(shape, -np.inf, np.float32)
    best_nodes = np.full(shape, -1, np.int32)
    query_vectors = vectors[queries] if scales is None else unit(vectors[queries])
    themselves = (np.arange(len(queries)), queries)
    for first, scores in score_blocks(query_vectors, vectors, usable, slice(0, len(vectors)), barred=themselves):
        if scales is not None:
            scores *= scales[first : first + scores.shape[1]]
        keep_best(scores, first, best_scores, best_nodes)
    order = np.lexsort((best_nodes, -best_scores))
    return np.take_along_axis(best_nodes, order, 1), np.take_along_axis(best_scores, order, 1)


def inverse_lengths(vectors: Floats) -> Floats:
    """One over the length of each vector, or 1 for a vector of zeros."""
    squares = np.einsum("ij,ij->i", vectors, vectors)
    return np.asarray(np.where(squares > 0, squares, 1) ** -0.5, np.float32)
