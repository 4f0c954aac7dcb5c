"""Exact lists as tables: those of nearest neighbours, and what recommendations share with them."""

import logging
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pglite._support.arrays import Rows, to_arrow
from pglite.errors import ConfigError, DataError, quoted, quoted_all, require_among
from pglite.graph.node_type import NodeLabels, type_codes
from pglite.graph.ranking import Lists, Scorer, TopK
from pglite.model.contents import Contents
from pglite.vectors.node_vectors import NodeVectors

_MAX_K = 100_000

log = logging.getLogger("pglite")
METRICS = ("cosine", "dot")


def neighbor_tables(
    contents: Contents, queries: Rows, k: int, among: str | None, metric: str, n_threads: int
) -> Iterator[pa.Table]:
    """Yield the k nearest neighbours of each query, in at least one table."""
    nodes = contents.nodes
    k = min(checked_k(k), len(nodes.statuses))
    require_among("metrics", metric, METRICS)
    scorer = Scorer(nodes.vectors, nodes.vectors, is_cosine=metric == "cosine")
    top_k = TopK(scorer, candidates(nodes, among), slice(0, len(nodes.statuses)), k)
    labels = contents.labels
    queries = with_vectors(labels, queries, nodes.has_vector, "is untrained, so it has no neighbours")
    yield from list_tables(contents, top_k, labels, queries, top_k.of_nodes, n_threads)


def checked_k(k: object) -> int:
    if isinstance(k, bool) or not isinstance(k, int | np.integer) or not 1 <= k <= _MAX_K:
        raise ConfigError(f"-k: expected a whole number from 1 to {_MAX_K:,}, found {k!r:.60}")
    return int(k)


def candidates(nodes: NodeVectors, among: str | None) -> NDArray[np.bool_]:
    """Marks the nodes that may be in a list."""
    names = [node_type.name for node_type in nodes.of_type(among, "--among: ")]
    is_of_type = np.isin(nodes.names, names)[type_codes(nodes.types)]
    usable: NDArray[np.bool_] = nodes.listable & nodes.exported & is_of_type
    if not usable.any():
        raise DataError(f"no exported node of the type {quoted_all(names)} has a vector and is in the input")
    return usable


def with_vectors(labels: NodeLabels, queries: Rows, has_vector: NDArray[np.bool_], reason: str) -> Rows:
    """The queries that have vectors. Any others cause a warning, or an error if no query is left."""
    lacking = queries[~has_vector[queries]]
    if len(lacking):
        message = f"{quoted(str(labels.ids(lacking[:1])[0].as_py()))} {reason}"
        if len(lacking) == len(queries):
            raise DataError(message)
        log.warning("%s (ids like it: %d)", message, len(lacking))
    return queries[has_vector[queries]]


def list_tables(
    contents: Contents, top_k: TopK, labels: NodeLabels, queries: Rows, search: Callable[[Rows], Lists], n_threads: int
) -> Iterator[pa.Table]:
    """Yield a row for each place of each query's list, in at least one table. `labels` are those of the queries."""
    target_labels = contents.labels

    def table_of(part: slice) -> pa.Table:
        targets, scores = search(queries[part])
        rows, ranks = np.nonzero(targets >= 0)
        sources = queries[part][rows]
        columns = {
            "id": labels.ids(sources),
            "type": labels.types(sources),
            "neighbor_id": target_labels.ids(targets[rows, ranks]),
            "neighbor_type": target_labels.types(targets[rows, ranks]),
            "rank": to_arrow((ranks + 1).astype(np.int32)),
            "score": to_arrow(scores[rows, ranks]),
        }
        return pa.Table.from_arrays(list(columns.values()), list(columns))

    if not len(queries):
        yield table_of(slice(0, 0))
    yield from top_k.in_blocks(table_of, len(queries), n_threads)
