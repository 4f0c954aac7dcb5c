"""Exact lists as tables: those of nearest neighbours, and what recommendations share with them."""

import logging
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pglite._support.arrays import Rows, to_arrow
from pglite.errors import ConfigError, DataError, quoted, require_among
from pglite.graph.node_type import NodeLabels
from pglite.graph.ranking import Lists, Scorer, TopK
from pglite.model.contents import Contents
from pglite.model.queries.filters import Filters

_MAX_K = 100_000

log = logging.getLogger("pglite")
METRICS = ("cosine", "dot")


class Answers(NamedTuple):
    """The lists of some queries, and further columns. Each of those has an entry for every filled place."""

    lists: Lists
    columns: dict[str, pa.Array]


def neighbor_tables(
    contents: Contents, queries: Rows, k: int, among: str | None, metric: str, filters: Filters, threads: int | None
) -> Iterator[pa.Table]:
    """Yield the k nearest neighbours of each query, in at least one table."""
    nodes = contents.nodes
    k = min(checked_k(k), len(nodes.statuses))
    require_among("metrics", metric, METRICS)
    own_type = None
    if filters.only is not None and among is None and contents.types_share_ids:
        own_type = next((each.name for each in nodes.types if each.has(queries).all()), None)
    top_k = TopK(
        contents.once(_by_metric, metric),
        filters.candidates(contents, among, own_type),
        slice(0, len(nodes.statuses)),
        k,
    )
    labels = contents.labels
    queries = queries[
        with_lists(labels, queries, contents.has_vector[queries], "is untrained, so it has no neighbours")
    ]
    yield from list_tables(
        contents, top_k, labels, queries, lambda part: Answers(top_k.of_nodes(queries[part]), {}), threads
    )


def _by_metric(contents: Contents, metric: str) -> Scorer:
    return Scorer(contents.nodes.vectors, contents.nodes.vectors, is_cosine=metric == "cosine")


def checked_k(k: object) -> int:
    if isinstance(k, bool) or not isinstance(k, int | np.integer) or not 1 <= k <= _MAX_K:
        raise ConfigError(f"-k: expected a whole number from 1 to {_MAX_K:,}, found {k!r:.60}")
    return int(k)


def with_lists(
    labels: NodeLabels, queries: Rows, has_list: NDArray[np.bool_], reason: str, *, needs_any: bool = True
) -> NDArray[np.intp]:
    """The places of the queries that get a list. Any others cause a warning, or an error if it `needs_any`."""
    lacking = queries[~has_list]
    if len(lacking):
        message = f"{quoted(str(labels.ids(lacking[:1])[0].as_py()))} {reason}"
        if needs_any and len(lacking) == len(queries):
            raise DataError(message)
        log.warning("%s (ids like it: %d)", message, len(lacking))
    return np.flatnonzero(has_list)


def list_tables(
    contents: Contents,
    top_k: TopK,
    labels: NodeLabels,
    queries: Rows,
    answer: Callable[[slice], Answers],
    threads: int | None,
) -> Iterator[pa.Table]:
    """Yield a row for each place of each query's list, in at least one table. `labels` are those of the queries."""
    target_labels = contents.labels

    def table_of(part: slice) -> pa.Table:
        (targets, scores), others = answer(part)
        rows, ranks = np.nonzero(targets >= 0)
        sources = queries[part][rows]
        listed = targets[rows, ranks]
        columns = {
            "id": labels.ids(sources),
            "type": labels.types(sources),
            "neighbor_id": target_labels.ids(listed),
            "neighbor_type": target_labels.types(listed),
            "rank": to_arrow((ranks + 1).astype(np.int32)),
            "score": to_arrow(scores[rows, ranks]),
            **others,
        }
        return pa.Table.from_arrays(list(columns.values()), list(columns))

    if not len(queries):
        yield table_of(slice(0, 0))
    yield from top_k.in_blocks(table_of, len(queries), threads)
