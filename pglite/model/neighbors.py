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
    """At least one table. Candidates are the exported nodes that have vectors, less the query itself."""
    k, is_cosine = checked_k(k), require_among("metrics", metric, METRICS) == "cosine"
    labels, codes = NodeLabels(nodes.types), type_codes(nodes.types)
    chosen = [each.name for each in nodes.of_type(among, "--among: ")]
    usable = nodes.has_vector & nodes.exported & np.isin(nodes.names, chosen)[codes]
    if not usable.any():
        raise DataError(f"no exported node of the type {', '.join(map(quoted, chosen))} has a vector")
    if len(blank := queries[~nodes.has_vector[queries]]):
        words = f"{quoted(str(labels.ids(blank[:1])[0].as_py()))} is untrained, so it has no neighbours"
        if len(blank) == len(queries):
            raise DataError(words)
        logging.getLogger("pglite").warning("%s (ids like it: %d)", words, len(blank))
    queries = queries[nodes.has_vector[queries]]

    def table(own: Rows, found: Rows, scores: Floats) -> pa.Table:
        rows, ranks = np.nonzero(found >= 0)
        columns = {}
        for prefix, which in (("", own[rows]), ("neighbor_", found[rows, ranks])):
            columns[f"{prefix}id"] = labels.ids(which)
            columns[f"{prefix}type"] = labels.types(which)
        columns |= {"rank": to_arrow((ranks + 1).astype(np.int32)), "score": to_arrow(scores[rows, ranks])}
        return pa.Table.from_arrays(list(columns.values()), list(columns))

    if not len(queries):
        yield table(queries, np.empty((0, 1), np.int32), np.empty((0, 1), np.float32))
    scales = inverse_lengths(nodes.vectors) if is_cosine else None
    yield from map_queries(
        lambda part: table(queries[part], *nearest(nodes.vectors, usable, scales, queries[part], k)),
        len(queries),
        n_threads,
    )


def nearest(
    vectors: Floats, usable: NDArray[np.bool_], scales: Floats | None, queries: Rows, k: int
) -> tuple[Rows, Floats]:
    """(nodes, scores), best first, with -1 past the last candidate. `scales` turn dot products into cosines."""
    shape = (len(queries), min(k, len(vectors)))
    best, found = np.full(shape, -np.inf, np.float32), np.full(shape, -1, np.int32)
    own = vectors[queries] if scales is None else unit(vectors[queries])
    for first, scores in score_blocks(own, vectors, usable, slice(0, len(vectors)), (np.arange(len(own)), queries)):
        if scales is not None:
            scores *= scales[first : first + scores.shape[1]]
        keep_best(scores, first, best, found)
    order = np.lexsort((found, -best))
    return np.take_along_axis(found, order, 1), np.take_along_axis(best, order, 1)


def inverse_lengths(vectors: Floats) -> Floats:
    squares = np.einsum("ij,ij->i", vectors, vectors)
    return np.asarray(np.where(squares > 0, squares, 1) ** -0.5, np.float32)
