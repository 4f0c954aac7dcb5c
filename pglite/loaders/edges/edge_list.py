"""Collects one input's edges as dense rows, and applies the rules that need more than the line itself."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Rows, to_arrow, to_numpy
from pglite._support.machine import free_memory, require_memory
from pglite.errors import quoted
from pglite.graph.adjacency import EdgeBlock
from pglite.graph.building import build_adjacency, build_in_scratch
from pglite.graph.edge_type import NO_TIME, EdgeRows, EdgeType
from pglite.loaders.edges import sharding
from pglite.loaders.edges.attributes import Attributes
from pglite.loaders.edges.edge_cells import EdgeBatch
from pglite.loaders.edges.missing_nodes import MissingNodes
from pglite.loaders.edges.times import Times
from pglite.loaders.inputs import EdgeInput
from pglite.loaders.node_types import NodeTypes
from pglite.loaders.reading.kinds import Sides
from pglite.loaders.reading.schema import EndTypes
from pglite.loaders.report import Findings, Reading
from pglite.loaders.tally import Tally
from pglite.scratch.arrays import Scratch, Shelf, current_scratch, in_memory

# A block is large enough that malloc hands it back to the system when it is freed.
_BLOCK_EDGES = 5 << 20
# With this many nodes for each edge, offsets for all nodes would take more memory than the edges.
_SPARSE_RATIO = 4
# Fewer lines than this may lie in the part of their target by chance.
_MIN_SHARDED_LINES = 3
# Edges go to the scratch once they take this share of what is left, since sorting them in memory takes as much again.
_MOST_HELD_SHARE = 0.4
_NUMBERING_BYTES = 24  # This much more is needed for each node while the ids are put in order.
_ROW_BYTES = 24  # This is what an edge takes if its time and its relation are kept.

# Each entry holds a batch's file, and for each of its lines the reason why PGLBox's sharding would put it there.
_PartReasons = list[tuple[Reading, NDArray[np.uint8]]]


class _Rows(NamedTuple):
    """The good rows of a batch."""

    reading: Reading
    ends: Rows
    attributes: Attributes
    part_reasons: NDArray[np.uint8] | None


class EdgeList:
    """The edges of one input between two node types. `build` makes their adjacency once the nodes are numbered."""

    def __init__(
        self, source: EdgeInput, end_types: EndTypes, types: NodeTypes, findings: Findings, *, has_node_file: bool
    ) -> None:
        if end_types != source.types:  # The file itself gave them.
            name = "-".join(map(str, end_types)) if source.edge_type == "edge" else source.edge_type
            source = replace(source, types=end_types, edge_type=name)
        self.source = source
        self.spaces = types.for_ends(end_types)
        self.n_edges = 0
        self.n_disliked = 0
        self._options = source.options
        self._types = types
        self._findings = findings
        self._missing = MissingNodes(source, self.spaces, findings) if has_node_file else None
        self._blocks: list[EdgeBlock] = []
        # Rows with times or relations are kept in memory anyway.
        self._scratch = None if source.is_query or source.keeps_times else current_scratch()
        self._shelf: Shelf | None = None  # Once there is one, all full blocks lie on it.
        self._n_rated = 0
        self._times: list[Times | int] = []  # Each batch adds its edges' times, or their number if it has none.
        self._relations: list[Rows | int] = []  # These are kept as the times are.
        self.relation_names: list[str] = []
        self._time_row = 0
        self._time_unit = 1.0
        self._tallies: list[Tally] = []
        self._rated: deque[_Rows] = deque()  # These wait for the last rating, which may show the scale to be larger.
        self._disliked: list[Rows] = []
        # This becomes None as soon as a line shows that the input is not a sharded folder.
        self._part_reasons: _PartReasons | None = []
        self._n_in_target_part = 0

    def add(self, edges: EdgeBatch) -> None:
        batch = edges.batch
        for ids in () if self.source.has_exact_ids else edges.ends:
            if ids.text is not None:
                batch.reject_nulls(ids.are_nulls(), ids.spelled)
        valid = slice(None) if batch.good.all() else np.flatnonzero(batch.good)
        ends = np.zeros((len(batch.good), 2), np.int32)
        for side in range(2):
            ends[valid, side] = self.spaces[side].add(edges.ends[side].take(valid))
        if edges.lone is not None:
            side, ids = edges.lone
            self.spaces[side].add(ids)
        if self._missing is not None:
            self._reject_ambiguous_ids(edges, ends)
            self._missing.check(edges, ends)
        if edges.attributes.weights is not None and edges.attributes.ratings is None:
            is_zero = edges.attributes.weights == 0
            batch.note("zero-weight", is_zero, lambda _: "a weight of 0 is no edge; its nodes are kept")
            batch.skip("zero weight", is_zero)
        kept = slice(None) if batch.good.all() else batch.good
        rows = _Rows(batch.reading, ends[kept], edges.attributes.take(kept), self._sharding_reasons(edges, kept))
        if edges.attributes.ratings is None:
            self._keep(rows)
        else:
            self._hold(rows)

    def finish(self, min_weight: float | None, time_row: int, time_unit: float, relation_names: list[str]) -> None:
        """Call this after the last `add`. Without `min_weight`, a rating above 0 is a like."""
        self._time_row = time_row
        self._time_unit = time_unit
        self.relation_names = relation_names
        while self._rated:
            self._keep(self._liked(_moved(self._rated.popleft(), in_memory), min_weight))
        for space, ids in zip(self.spaces, self.source.lone_nodes, strict=True):
            if ids is not None:
                space.add_array(ids)
        if self._blocks:
            n_filled = (self.n_edges - 1) % _BLOCK_EDGES + 1
            last = self._blocks[-1].take(slice(n_filled))
            # A view would keep the whole block reserved, once for every edge type.
            self._blocks[-1] = last.copy() if n_filled < _BLOCK_EDGES // 2 else last
        if self._part_reasons and self.n_edges:
            self._drop_copies(self._part_reasons)
        if self._missing is not None:
            self._missing.report()

    @property
    def has_typed_ends(self) -> bool:
        """Whether the ends are looked up among several node types."""
        return self.spaces[0] not in self._types.spaces.values()

    def split_sides(self, names: tuple[str, str]) -> None:
        """Give the sources one type and the targets another. They must be the graph's only nodes."""
        ids = self.spaces[0].ids()
        self._types.spaces.clear()
        self.spaces = self._types.for_ends(names)
        self.source = replace(self.source, types=names, edge_type="-".join(names))
        for tally in self._tallies:
            tally.edge_types = {self.source.edge_type}
        for side, space in enumerate(self.spaces):
            is_used = np.zeros(len(ids), np.bool_)
            for ends in self._all_ends():
                is_used[ends[:, side]] = True
            rows = np.zeros(len(ids), np.int32)
            rows[is_used] = space.add_array(ids.filter(to_arrow(is_used)))
            for ends in (*(block.ends for block in self._blocks), *self._disliked):
                changed = in_memory(ends)
                changed[:, side] = rows[changed[:, side]]
                ends[:] = changed

    def count_uses(self, side: int, row: int) -> int:
        """The number of edge ends that are the node on a row of one side's space. Call it before `build`."""
        sides = [0, 1] if self.spaces[0] is self.spaces[1] else [side]
        all_ends = (in_memory(block.ends) for block in self._blocks)
        return sum(int(np.count_nonzero(ends[:, each] == row)) for ends in all_ends for each in sides)

    def ends_in_order(self) -> Rows:
        """The graph's node at each end of each edge, in the order read. Call it just before `build`."""
        labels = [self._types.labels(space) for space in self.spaces]
        ends = [np.column_stack([labels[side][block.ends[:, side]] for side in range(2)]) for block in self._blocks]
        return np.concatenate([np.empty((0, 2), np.int32), *ends]).ravel()

    def build(self, n_nodes: int, n_threads: int, *, has_relations: bool = False) -> EdgeType:
        """If the graph `has_relations` in its columns, one may be another's inverse, so rows lead from head to tail."""
        is_fact = has_relations and bool(self.relation_names) and self.spaces[0] is self.spaces[1]
        directed = self._options.directed or is_fact
        weighted = self._options.weighted
        labels = (self._types.labels(self.spaces[0]), self._types.labels(self.spaces[1]))
        rows = self._rows(labels)
        disliked = None
        if self._disliked:
            ends = np.concatenate(self._disliked)
            disliked = np.column_stack([labels[side][ends[:, side]] for side in range(2)])
        nodes: Rows | slice = slice(None)
        if 0 < self.n_edges < n_nodes // _SPARSE_RATIO:
            self._read_back()
            nodes = self._renumber(labels)
            n_nodes = len(nodes)
            identity = np.arange(n_nodes, dtype=np.int32)
            labels = (identity, identity)
        if self._scratch is not None and self._must_shelve(self._scratch, self._bytes_to_build(n_nodes)):
            self._shelve()
            lists = build_in_scratch(self._blocks, labels, n_nodes, self._scratch, directed=directed, weighted=weighted)
            self._blocks.clear()
            self._shelf = None
        else:
            _require_memory(self._bytes_to_build(n_nodes), self.n_edges)
            lists = build_adjacency(
                self._blocks, labels, n_nodes, directed=directed, weighted=weighted, n_threads=n_threads
            )
        source_type, target_type = self.source.types
        return EdgeType(
            self.source.edge_type,
            directed,
            self.n_edges,
            lists,
            nodes,
            rows,
            disliked,
            self.relation_names,
            None if source_type == target_type else source_type,
        )

    def sides(self) -> Sides:
        """How the ids are used, if both ends are of one type. Call it before `build`."""
        space = self.spaces[0]
        degrees = np.zeros((2, len(space)), np.int64)
        n_loops = 0
        for ends in self._all_ends():
            for side in range(2):
                np.add.at(degrees[side], ends[:, side], 1)
            n_loops += int(np.count_nonzero(ends[:, 0] == ends[:, 1]))
        return Sides(None if space.is_string else to_numpy(space.ids()), degrees[0], degrees[1], n_loops)

    def _all_ends(self) -> Iterator[Rows]:
        yield from (in_memory(block.ends) for block in self._blocks)
        yield from self._disliked

    def _hold(self, rows: _Rows) -> None:
        n_blocks = self._n_rated // _BLOCK_EDGES
        self._n_rated += len(rows.ends)
        if self._n_rated // _BLOCK_EDGES > n_blocks:
            self._make_room()
        self._rated.append(rows if self._shelf is None else _moved(rows, self._shelf.put))

    def _make_room(self) -> None:
        """Move the edges to the scratch, or stop early if there will be no room for their adjacency."""
        n_edges = max(self.n_edges, self._n_rated)
        if self._scratch is None:
            _require_memory((4 if self._options.directed else 8) * (n_edges + 2 * _BLOCK_EDGES), n_edges)
            return
        edge_bytes = 16 if self._options.weighted or self._n_rated else 8
        if self._must_shelve(self._scratch, edge_bytes * (n_edges + _BLOCK_EDGES)):
            self._shelve()
        _require_memory(_NUMBERING_BYTES * sum(map(len, set(self.spaces))), n_edges)

    def _must_shelve(self, scratch: Scratch, n_bytes: int) -> bool:
        return self._shelf is not None or not scratch.is_optional or n_bytes > _MOST_HELD_SHARE * free_memory()

    def _shelve(self) -> None:
        assert self._scratch is not None
        if self._shelf is None:
            self._shelf = self._scratch.shelf()
            self._rated = deque(_moved(rows, self._shelf.put) for rows in self._rated)
        for number, (ends, weights) in enumerate(self._blocks):
            if isinstance(ends, np.ndarray):
                self._blocks[number] = EdgeBlock(
                    self._shelf.put(ends), None if weights is None else self._shelf.put(weights)
                )

    def _read_back(self) -> None:
        self._blocks = [
            EdgeBlock(in_memory(ends), None if weights is None else in_memory(weights))
            for ends, weights in self._blocks
        ]

    def _liked(self, rows: _Rows, min_weight: float | None) -> _Rows:
        """The rows that make edges. The others are kept as disliked."""
        ratings = rows.attributes.ratings
        assert ratings is not None
        is_disliked = ratings <= 0 if min_weight is None else ratings < np.float32(min_weight)
        n_disliked = int(np.count_nonzero(is_disliked))
        if not n_disliked:
            return rows
        self._disliked.append(rows.ends[is_disliked])
        self.n_disliked += n_disliked
        rows.reading.tally.n_disliked += n_disliked
        rows.reading.skipped["disliked"] += n_disliked
        rows.reading.n_rows -= n_disliked
        liked = ~is_disliked
        reasons = None if rows.part_reasons is None else rows.part_reasons[liked]
        return _Rows(rows.reading, rows.ends[liked], rows.attributes.take(liked), reasons)

    def _keep(self, rows: _Rows) -> None:
        weights, _, times, relations = rows.attributes
        rows.reading.tally.add_edges(rows.ends, weights)
        rows.reading.tally.edge_types.add(self.source.edge_type)
        self._tallies.append(rows.reading.tally)
        self._append(EdgeBlock(rows.ends, weights))
        self._times.append(len(rows.ends) if times is None else times)
        self._relations.append(len(rows.ends) if relations is None else relations)
        if self._part_reasons is not None and rows.part_reasons is not None:
            self._part_reasons.append((rows.reading, rows.part_reasons))

    def _rows(self, labels: tuple[Rows, Rows]) -> EdgeRows | None:
        has_times = self.source.keeps_order or not all(isinstance(each, int) for each in self._times)
        if not self.n_edges or not (has_times or self.relation_names):
            return None
        _require_memory(_ROW_BYTES * self.n_edges, self.n_edges)
        times = self._checked_times() if has_times else None
        relations = self._all_relations() if self.relation_names else None
        if times is None and relations is None:
            return None
        sources, targets = (
            np.concatenate([labels[side][each.ends[:, side]] for each in self._blocks]) for side in (0, 1)
        )
        weights = [block.weights for block in self._blocks if block.weights is not None]
        return EdgeRows(
            sources,
            targets,
            np.broadcast_to(NO_TIME, self.n_edges) if times is None else times,
            np.concatenate(weights) if weights else None,
            relations,
            has_times=times is not None,
        )

    def _all_relations(self) -> Rows:
        """The rows of a part that lacks the column have the name of the edge type as their relation."""
        if any(isinstance(each, int) and each for each in self._relations):
            self.relation_names = list(dict.fromkeys([*self.relation_names, self.source.edge_type]))
        own = self.relation_names.index(self.source.edge_type) if self.source.edge_type in self.relation_names else 0
        return np.concatenate(
            [np.full(each, own, np.int32) if isinstance(each, int) else each for each in self._relations]
        )

    def _checked_times(self) -> NDArray[np.float64] | None:
        times = self._all_times()
        self._times.clear()
        is_gap = ~np.isfinite(times)
        if is_gap.all() and not self.source.keeps_order:
            return None
        if is_gap.all():
            times = np.arange(self.n_edges, dtype=np.float64)
        else:
            times /= self._time_unit
            times[is_gap] = NO_TIME
        return times

    def _all_times(self) -> NDArray[np.float64]:
        return np.concatenate(
            [np.full(each, np.nan) if isinstance(each, int) else each[self._time_row] for each in self._times]
        )

    def _bytes_to_build(self, n_nodes: int) -> int:
        """An estimate of the further memory that building the adjacency takes."""
        n_entries = self.n_edges if self._options.directed else 2 * self.n_edges
        entry_bytes = 8 if self._options.weighted else 4
        # Several blocks can be freed one by one during the build, but a single block is held to the end.
        n_copies = 1 if self.n_edges > _BLOCK_EDGES else 2
        return n_copies * n_entries * entry_bytes + 24 * n_nodes

    def _renumber(self, labels: tuple[Rows, Rows]) -> Rows:
        """Number only the nodes that these edges touch, and return the graph's node for each new number."""
        for block in self._blocks:
            for side in range(2):
                block.ends[:, side] = labels[side][block.ends[:, side]]
        nodes = np.unique(np.concatenate([block.ends for block in self._blocks]))
        for block in self._blocks:
            block.ends[:] = nodes.searchsorted(block.ends)
        return nodes

    def _sharding_reasons(self, edges: EdgeBatch, kept: slice | NDArray[np.bool_]) -> NDArray[np.uint8] | None:
        """Why PGLBox's sharding would put each kept line in this file. It is None once a line shows that it did not."""
        if self._part_reasons is None or not edges.batch.good.any():
            return None
        reading = edges.batch.reading
        sources, targets = edges.ends
        reasons = sharding.part_reasons(reading.file, sources.take(kept), targets.take(kept))
        if reasons is not None:
            self._n_in_target_part += int(np.count_nonzero(reasons == sharding.IN_TARGET_PART))
            return reasons
        if self._n_in_target_part >= _MIN_SHARDED_LINES:
            sharded = "the parts before look sharded by PGLBox, with each edge twice"
            message = f"{sharded}, but this one has a line that belongs in another"
            advice = "mend it, or rename the parts if every line counts"
            self._findings.add("error", "ambiguous", reading.file, None, message, advice=advice)
        self._part_reasons = None
        return None

    def _reject_ambiguous_ids(self, edges: EdgeBatch, ends: Rows) -> None:
        """Reject the edges that have an end of unknown type, whose id the node files give to several types."""
        ambiguous = np.zeros(ends.shape, np.bool_)
        for side in range(2):
            ambiguous[:, side] = self._types.is_ambiguous(self.spaces[side], ends[:, side])

        def reason(row: int) -> str:
            side = 0 if ambiguous[row, 0] else 1
            shown = quoted(edges.ends[side].spelled(row))
            names = " and ".join(map(quoted, self._types.types_of(ends[row, side])))
            return f"expected an id of one type, found {shown} in {names}"

        is_ambiguous = ambiguous[:, 0] | ambiguous[:, 1]
        edges.batch.reject("ambiguous-id", is_ambiguous, reason, lambda _: "name the edge's types in a config")

    def _append(self, edges: EdgeBlock) -> None:
        """Copy the edges to the end of the last block, and start a new block whenever that is full."""
        while len(edges.ends):
            start = self.n_edges % _BLOCK_EDGES
            if start == 0:
                self._start_block(weighted=edges.weights is not None)
            block = self._blocks[-1]
            count = min(len(edges.ends), _BLOCK_EDGES - start)
            block.ends[start : start + count] = edges.ends[:count]
            if edges.weights is not None and block.weights is not None:
                block.weights[start : start + count] = edges.weights[:count]
            self.n_edges += count
            edges = edges.take(slice(count, None))

    def _start_block(self, *, weighted: bool) -> None:
        if self._blocks:
            self._make_room()
        weights = np.empty(_BLOCK_EDGES, np.float32) if weighted else None
        self._blocks.append(EdgeBlock(np.empty((_BLOCK_EDGES, 2), np.int32), weights))

    def _drop_copies(self, part_reasons: _PartReasons) -> None:
        """Remove the second copy of each edge, if PGLBox's sharding wrote one."""
        _require_memory(80 * self.n_edges, self.n_edges)
        self._read_back()
        ends = np.concatenate([block.ends for block in self._blocks])
        weights = [block.weights for block in self._blocks if block.weights is not None]
        edges = EdgeBlock(ends, np.concatenate(weights) if weights else None)
        copies = sharding.find_copies(edges, np.concatenate([reasons for _, reasons in part_reasons]))
        if copies is None:
            return
        start = 0
        for reading, reasons in part_reasons:
            n_kept = int(copies.keep[start : start + len(reasons)].sum())
            n_copies = len(reasons) - n_kept
            reading.how["sharded"] = True
            reading.skipped["sharding copy"] += n_copies
            reading.n_rows -= n_copies
            start += len(reasons)
        self._blocks = [edges.take(copies.keep)]
        self._times = [self._all_times()[None, copies.keep]]
        self._time_row = 0
        if self.relation_names:
            self._relations = [self._all_relations()[copies.keep]]
        self.n_edges = len(self._blocks[0].ends)
        if copies.is_doubtful:
            message = "took lines that stand twice for PGLBox's sharding copies"
            advice = "rename the parts if they are repeats"
            self._findings.add("warning", "sharding-guess", self.source.name, None, message, advice=advice)
        if copies.n_unmatched:
            message = (
                f"expected each edge of this sharded folder twice, found {copies.n_unmatched:,} only once; "
                "they are kept, but a part may be missing or cut"
            )
            self._findings.add("warning", "unmatched-copies", self.source.name, None, message)


def _moved(rows: _Rows, move: Callable[[Any], Any]) -> _Rows:
    attributes = Attributes(*(None if each is None else move(each) for each in rows.attributes))
    return rows._replace(ends=move(rows.ends), attributes=attributes)


def _require_memory(n_bytes: int, n_edges: int) -> None:
    require_memory(n_bytes, f"going on with a graph of {n_edges:,} edges or more", "use a larger machine")
