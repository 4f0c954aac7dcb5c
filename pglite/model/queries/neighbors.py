"""Exact nearest neighbours."""

from collections.abc import Iterator

import pyarrow as pa

from pglite._support.arrays import Rows
from pglite.errors import require_among
from pglite.graph.ranking import Scorer, TopK
from pglite.model.contents import Contents
from pglite.model.queries.lists import candidates, checked_k, list_tables, with_vectors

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
