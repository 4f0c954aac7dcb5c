"""Lists as tables: those of nearest neighbours, and what recommendations share with them."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pglite._support.arrays import Rows, to_arrow
from pglite._support.machine import thread_count
from pglite._support.progress import Progress
from pglite.errors import ConfigError, DataError, quoted, require_among
from pglite.graph.lookup import GivenIds
from pglite.graph.node_type import NodeLabels
from pglite.graph.ranking import Lists, Scorer, TopK
from pglite.model.contents import Contents
from pglite.model.queries.approximate import approximated
from pglite.model.queries.filters import Filters
from pglite.model.queries.ids import IdFile, are_few, find_ids

Places: TypeAlias = slice | NDArray[np.intp]  # These ascend.

_MAX_K = 100_000
_MOST_SWEPT_K = 1000
_LONG_SECONDS = 60

log = logging.getLogger("pglite")
METRICS = ("cosine", "dot")


@dataclass(frozen=True)
class SearchRequest:
    """What a caller asks of any lists, beside whom they are for."""

    k: int = 10
    node_type: str | None = None
    among: str | None = None
    filters: Filters = Filters()  # noqa: RUF009
    approximate: bool = False

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if field.type is bool and not isinstance(value, bool | np.bool_):
                raise ConfigError(f"{field.name}: expected True or False, found {value!r:.60}")


class Answers(NamedTuple):
    """The lists of some queries, and further columns. Each of those has an entry for every filled place."""

    lists: Lists
    columns: dict[str, pa.Array]


def neighbor_tables(
    contents: Contents, ids: GivenIds | IdFile | None, request: SearchRequest, metric: str, threads: int | None
) -> Iterator[pa.Table]:
    """The k nearest neighbours of each id, or else of each exported node of the type, in at least one table."""
    if is_small(ids, request):
        contents = contents.for_few_queries()
    elif request.approximate:
        contents = contents.in_memory()
    contents.nodes.of_type(request.node_type)
    if ids is None:
        queries = np.flatnonzero(Filters().candidates(contents, request.node_type)).astype(np.int32)
    else:
        queries = find_ids(contents.nodes, ids, request.node_type)
    return tables_of_neighbors(contents, queries, request, metric, threads)


def tables_of_neighbors(
    contents: Contents, queries: Rows, request: SearchRequest, metric: str, threads: int | None
) -> Iterator[pa.Table]:
    nodes = contents.nodes
    k, among, filters = request.k, request.among, request.filters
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

    def answer(search: TopK, places: Places) -> Answers:
        return Answers(search.of_nodes(queries[places]), {})

    yield from list_tables(contents, top_k, labels, queries, answer, threads, request.approximate)


def _by_metric(contents: Contents, metric: str) -> Scorer:
    return Scorer(contents.nodes.vectors, contents.nodes.vectors, is_cosine=metric == "cosine")


def is_small(ids: GivenIds | IdFile | None, request: SearchRequest) -> bool:
    """Whether all lists can be kept through one sweep of a file."""
    return are_few(ids) and checked_k(request.k) <= _MOST_SWEPT_K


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
    answer: Callable[[TopK, Places], Answers],
    threads: int | None,
    approximate: bool,
) -> Iterator[pa.Table]:
    """Yield a row for each place of each query's list, in at least one table. `labels` are those of the queries."""
    target_labels = contents.labels
    if approximate:
        top_k = approximated(top_k, lambda *asked: answer(*asked).lists[0], len(queries), thread_count(threads))

    def table_of(part: slice) -> pa.Table:
        (targets, scores), others = answer(top_k, part)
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
    progress = _SearchProgress(may_hurry=not approximate)
    with progress.stage("search"):
        for n_queries, table in top_k.in_blocks(
            lambda part: (part.stop - part.start, table_of(part)), len(queries), threads
        ):
            progress.advance(n_queries / len(queries))
            yield table


class _SearchProgress(Progress):
    def __init__(self, *, may_hurry: bool) -> None:
        super().__init__()
        self._may_hurry = may_hurry

    def show(self, name: str, share: float | None, detail: str) -> None:
        is_long = self._may_hurry and share is not None and self.seconds_left() > _LONG_SECONDS
        super().show(name, share, f"{detail}; --approximate may be quicker" if is_long else detail)
