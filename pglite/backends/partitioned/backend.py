"""The backend of a graph in a scratch. Edges, rows and vectors lie there, and memory goes by the nodes alone."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Floats, Rows
from pglite.backends.backend import Averager, Backend, MemoryParts, NarrowRows
from pglite.backends.local_table import LocalTable
from pglite.backends.partitioned.columns import Columns
from pglite.backends.partitioned.node_rows import FiledRows
from pglite.backends.partitioned.table import FiledTable, files_of
from pglite.backends.partitioned.trainer import BucketTrainer
from pglite.graph.adjacency import Adjacency
from pglite.graph.typed_graph import TypedGraph
from pglite.graph.walking.routes import Routes
from pglite.options.run import RunOptions
from pglite.scratch.arrays import Scratch
from pglite.scratch.files import DiskScratch, allow_more_files
from pglite.training.relations.rows import NodeRows
from pglite.training.skipgram.options import SkipGramOptions
from pglite.training.table_group import TableGroup
from pglite.training.tables import Table
from pglite.training.trainer import Trainer

_PLAIN_OWN_SHARE = 0.5


class PartitionedBackend(Backend):
    """Edges that are in memory all the same are smoothed there."""

    _scratch: Scratch

    def make_table(self, options: RunOptions, space: str, role: str, run: int) -> Table:
        table = LocalTable(options, space, role, run)
        return table if role == "slot" else cast(Table, FiledTable(table, self._scratch))

    def make_matrix(self, n_rows: int, dim: int) -> Floats:
        return self._scratch.zeros((n_rows, dim), np.float32).as_array()

    def make_averager(self, adjacency: Adjacency, n_threads: int) -> Averager:
        if adjacency.scratch is None:
            return super().make_averager(adjacency, n_threads)
        return _BlockAverager(adjacency, self._scratch, self._worker_threads(n_threads), _PLAIN_OWN_SHARE)

    def narrow_rows(self, vectors: Floats, adjacency: Adjacency, n_threads: int) -> NarrowRows:
        if adjacency.scratch is None:
            return super().narrow_rows(vectors, adjacency, n_threads)
        return Columns(adjacency, vectors.shape[1], self._scratch, self._worker_threads(n_threads), is_narrow=True)

    def neighbor_means(
        self, rows: Floats, known: NDArray[np.bool_], adjacency: Adjacency, n_threads: int
    ) -> Callable[[Rows], Floats]:
        if adjacency.scratch is None:
            return super().neighbor_means(rows, known, adjacency, n_threads)
        means = _BlockAverager(adjacency, self._scratch, self._worker_threads(n_threads), 0).run(rows, 1, lambda: None)
        return lambda nodes: means[nodes]

    def _worker_threads(self, n_threads: int) -> int:
        return n_threads


class DiskBackend(PartitionedBackend):
    _scratch: DiskScratch

    def __init__(self, options: RunOptions, scratch: DiskScratch) -> None:
        super().__init__(options)
        self._scratch = scratch
        allow_more_files()

    def memory_needed(self, parts: MemoryParts) -> int:
        return parts.from_disk

    def report(self) -> dict[str, Any]:
        return {"disk": {"bytes_read": self._scratch.n_read, "bytes_written": self._scratch.n_written}}

    def make_trainer(
        self, graph: TypedGraph, routes: Routes, options: SkipGramOptions, warn: Callable[[str], None]
    ) -> Trainer:
        return BucketTrainer(graph, routes, options, warn, self._scratch)

    def make_node_rows(self, graph: TypedGraph, tables: TableGroup, spare_bytes: int) -> NodeRows:
        return FiledRows(files_of(graph, tables, "center"), self._options.dim, spare_bytes)


class _BlockAverager:
    width = 1 << 30  # It cuts the columns into blocks itself.

    def __init__(self, edges: Adjacency, scratch: Scratch, n_threads: int, own_share: float) -> None:
        self._edges = edges
        self._scratch = scratch
        self._n_threads = n_threads
        self._own_share = own_share

    def run(self, columns: Floats, n_steps: int, after_step: Callable[[], None]) -> Floats:
        blocks = Columns(self._edges, columns.shape[1], self._scratch, self._n_threads, is_narrow=False)
        blocks.fill_from(columns)
        blocks.average(n_steps, self._own_share, 0, after_step)
        return cast(Floats, blocks)
