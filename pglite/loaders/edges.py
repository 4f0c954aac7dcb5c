"""Collects one input's edges as dense rows, and applies the rules that need more than the line itself."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from pglite._arrays import Floats, Rows
from pglite._machine import require_memory
from pglite.errors import quoted
from pglite.graph.adjacency import EdgeBlock, build_adjacency
from pglite.graph.edge_type import EdgeType
from pglite.loaders import sharding
from pglite.loaders.edge_files import EdgeBatch, EdgeReader
from pglite.loaders.inputs import EdgeInput
from pglite.loaders.node_types import NodeTypes
from pglite.loaders.report import Findings, Reading

_BLOCK_EDGES = 5 << 20  # large enough that malloc hands each block back to the system when it is freed
_SPARSE_RATIO = 4  # With this many nodes for each edge, offsets for all nodes would outweigh the edges.


class EdgeList:
    def __init__(self, source: EdgeInput, types: NodeTypes, findings: Findings, *, has_node_file: bool) -> None:
        self._source = source
        self._options = source.options
        self._types = types
        self._findings = findings
        self._has_node_file = has_node_file
        self._spaces = (types.for_end(source.types[0]), types.for_end(source.types[1]))
        self._blocks: list[EdgeBlock] = []
        self.n_edges = 0
        self._placed: list[tuple[Reading, NDArray[np.uint8]]] | None = []  # None once it cannot be sharded

    def read(self, n_threads: int) -> None:
        reader = EdgeReader(self._source, self._spaces, self._findings)
        for edges in reader.read(n_threads):
            self._add(edges)
        if self._blocks:
            n_filled = (self.n_edges - 1) % _BLOCK_EDGES + 1
            last = self._blocks[-1].take(slice(n_filled))
            # A view would keep the whole block reserved, once for every edge type.
            self._blocks[-1] = last.copy() if n_filled < _BLOCK_EDGES // 2 else last
        if self._placed and self.n_edges:
            self._drop_copies(self._placed)
        if all(space.is_string for space in self._spaces):
            self._check_headers(reader)

    def build(self, n_nodes: int, n_threads: int) -> EdgeType:
        directed, weighted = self._options.directed, self._options.weighted
        labels = (self._types.labels(self._spaces[0]), self._types.labels(self._spaces[1]))
        nodes: Rows | slice = slice(None)
        if 0 < self.n_edges < n_nodes // _SPARSE_RATIO:
            nodes = self._renumber(labels)
            n_nodes = len(nodes)
            labels = (np.arange(n_nodes, dtype=np.int32),) * 2
        n_bytes = self.n_edges * (4 if directed else 8) * (1 + weighted)
        _require_memory(n_bytes * (1 if self.n_edges > _BLOCK_EDGES else 2) + 24 * n_nodes, self.n_edges)
        lists = build_adjacency(
            self._blocks, labels, n_nodes, directed=directed, weighted=weighted, n_threads=n_threads
        )
        return EdgeType(self._source.edge_type, directed, self.n_edges, lists, nodes)

    def _renumber(self, labels: tuple[Rows, Rows]) -> Rows:
        """Number the edges' ends among themselves. Returns the graph's node for each number."""
        for block in self._blocks:
            for side in range(2):
                block.ends[:, side] = labels[side][block.ends[:, side]]
        nodes = np.unique(np.concatenate([block.ends for block in self._blocks]))
        for block in self._blocks:
            block.ends[:] = nodes.searchsorted(block.ends)
        return nodes

    def _add(self, edges: EdgeBatch) -> None:
        batch = edges.batch
        valid = slice(None) if batch.good.all() else np.flatnonzero(batch.good)
        ends = np.zeros((len(batch.good), 2), np.int32)
        for side in range(2):
            ends[valid, side] = self._spaces[side].add(edges.ends[side].take(valid))
        if self._has_node_file:
            self._check_declared(edges, ends)
        if edges.weights is not None:
            batch.note("zero-weight", edges.weights == 0, lambda _: "a weight of 0 is no edge; its nodes are kept")
            batch.skip("zero weight", edges.weights == 0)
        kept = slice(None) if batch.good.all() else batch.good
        if self._placed is not None and batch.good.any():
            placed = sharding.places(batch.reading.file, *(ids.take(kept) for ids in edges.ends))
            if placed is None:
                if any((places == sharding.IN_TARGET_PART).any() for _, places in self._placed):
                    message = (
                        "the parts before look sharded by PGLBox, but this one has a line that belongs in another, "
                        "so every line counts, second copies too"
                    )
                    self._findings.add("warning", "sharding-guess", batch.reading.file, None, message)
                self._placed = None
            else:
                self._placed.append((batch.reading, placed))
        self._append(*EdgeBlock(ends, edges.weights).take(kept))

    def _check_declared(self, edges: EdgeBatch, ends: Rows) -> None:
        batch, policy = edges.batch, self._options.missing_nodes

        def end_at(flags: NDArray[np.bool_], row: int) -> tuple[int, str]:
            side = int(np.argmax(flags[row]))
            return side, quoted(edges.ends[side].spelled(row))

        ambiguous = np.zeros(ends.shape, np.bool_)
        for side in range(2):
            ambiguous[:, side] = self._types.is_ambiguous(self._spaces[side], ends[:, side])

        def several_types(row: int) -> str:
            side, shown = end_at(ambiguous, row)
            names = " and ".join(map(quoted, self._types.types_of(ends[row, side])))
            return f"expected an id of one type, found {shown} in {names}; name the edge's types in a config"

        batch.reject("ambiguous-id", ambiguous[:, 0] | ambiguous[:, 1], several_types)

        missing = ends >= np.array([space.n_declared for space in self._spaces], np.int32)
        outcome = {"create": "it is created", "drop": "the edge is dropped", "fail": "see --missing-nodes"}[policy]
        lacking = missing[:, 0] | missing[:, 1]
        batch.note(
            "missing-node",
            lacking,
            lambda row: f"expected an id from the node file, found {end_at(missing, row)[1]}; {outcome}",
            error=policy == "fail",
        )
        if policy != "create":
            batch.skip("missing node", lacking)

    def _append(self, ends: Rows, weights: Floats | None) -> None:
        while len(ends):
            start = self.n_edges % _BLOCK_EDGES
            if start == 0:
                if self._blocks:  # the adjacency will need as much again
                    _require_memory(8 * (self.n_edges + 2 * _BLOCK_EDGES) // (1 + self._options.directed), self.n_edges)
                fresh = None if weights is None else np.empty(_BLOCK_EDGES, np.float32)
                self._blocks.append(EdgeBlock(np.empty((_BLOCK_EDGES, 2), np.int32), fresh))
            block, n = self._blocks[-1], min(len(ends), _BLOCK_EDGES - start)
            block.ends[start : start + n], ends = ends[:n], ends[n:]
            if weights is not None and block.weights is not None:
                block.weights[start : start + n], weights = weights[:n], weights[n:]
            self.n_edges += n

    def _drop_copies(self, placed: list[tuple[Reading, NDArray[np.uint8]]]) -> None:
        _require_memory(80 * self.n_edges, self.n_edges)
        weights = [block.weights for block in self._blocks if block.weights is not None]
        edges = EdgeBlock(
            np.concatenate([block.ends for block in self._blocks]), np.concatenate(weights) if weights else None
        )
        copies = sharding.find_copies(edges, np.concatenate([places for _, places in placed]))
        if copies is None:
            return
        start = 0
        for reading, places in placed:
            n_copies = len(places) - int(copies.keep[start : start + len(places)].sum())
            reading.how["sharded"] = True
            reading.skipped["sharding copy"] += n_copies
            reading.n_rows -= n_copies
            start += len(places)
        self._blocks = [edges.take(copies.keep)]
        self.n_edges = len(self._blocks[0].ends)
        if copies.is_doubtful:
            message = "took lines that stand twice for PGLBox's sharding copies; rename the parts if they are repeats"
            self._findings.add("warning", "sharding-guess", self._source.name, None, message)
        if copies.n_unmatched:
            message = (
                f"expected each edge of this sharded folder twice, found {copies.n_unmatched:,} only once; "
                "they are kept, but a part may be missing or cut"
            )
            self._findings.add("warning", "unmatched-copies", self._source.name, None, message)

    def _check_headers(self, reader: EdgeReader) -> None:
        """With string ids, only the whole graph shows whether a row is more likely a header."""
        n_files = Counter(first.ids for first in reader.first_rows)
        suspects = list(n_files)[:100]
        lonely = {
            ids for ids, uses in zip(suspects, self._count_uses(suspects), strict=True) if uses <= 2 * n_files[ids]
        }
        for first in reader.first_rows:
            if first.ids in lonely:
                message = (
                    f"took {quoted(first.ids[0])} and {quoted(first.ids[1])} for an edge, but they are in no other; "
                    "pass --header if they name the columns, or --no-header to confirm"
                )
                self._findings.add("warning", "header-guess", first.file, first.line, message)
        for names in sorted(reader.id_column_names)[:100]:
            if next(self._count_uses([names])):
                message = (
                    f"took {quoted(names[0])} and {quoted(names[1])} for column names, but they occur as ids too; "
                    "remove a repeated header, or pass --no-header if there is none"
                )
                self._findings.add("warning", "header-guess", self._source.name, None, message)

    def _count_uses(self, pairs: list[tuple[bytes, bytes]]) -> Iterator[int]:
        """How many edge ends are one of each pair's ids."""
        if not pairs:
            return
        counts = {space: np.zeros(len(space) + 1, np.int64) for space in self._spaces}  # the last is for row -1
        for block in self._blocks:
            for side, space in enumerate(self._spaces):
                counts[space] += np.bincount(block.ends[:, side], minlength=len(space) + 1)
        for pair in pairs:
            yield sum(int(counts[space][space.find(name)]) for space, name in zip(self._spaces, pair, strict=True))


def _require_memory(n_bytes: int, n_edges: int) -> None:
    require_memory(n_bytes, f"going on with a graph of {n_edges:,} edges or more", "use a larger machine")
