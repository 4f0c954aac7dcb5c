"""Builds an Adjacency, by two counting sorts in memory or by a merge sort in a scratch."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from pglite._core import csr
from pglite._support.arrays import Offsets, Rows
from pglite._support.machine import ceil_div, run_parts, slices
from pglite.graph.adjacency import PART_EDGES, Adjacency, EdgeBlock
from pglite.scratch.arrays import Scratch, Shelf
from pglite.scratch.sorted_runs import Run, filed_run, in_order, merged

_SORTING_BYTES = 256  # A thread takes under half of this for each edge that it sorts into a run.
_MAX_APPENDERS = 8  # Each appender reads every edge, so more of them gain little.


def merge(parts: Sequence[Adjacency], *, both_ways: bool = False) -> Adjacency:
    """All the entries of several graphs over the same nodes, and with `both_ways` their reverses too."""
    if len(parts) == 1 and not both_ways:
        return parts[0]
    weighted = any(part.weights is not None for part in parts)
    blocks = (block for part in parts for block in part.blocks(weighted))
    return adjacency_of(blocks, parts[0].n_nodes, directed=not both_ways, weighted=weighted, scratch=parts[0].scratch)


def adjacency_of(
    blocks: Iterable[EdgeBlock], n_nodes: int, *, directed: bool, weighted: bool, scratch: Scratch | None = None
) -> Adjacency:
    """As `build_adjacency`, for edges whose ends are the nodes' own numbers."""
    identity = np.arange(n_nodes, dtype=np.int32)
    labels = (identity, identity)
    if scratch is not None:
        return build_in_scratch(blocks, labels, n_nodes, scratch, directed=directed, weighted=weighted)
    held = blocks if isinstance(blocks, list) else list(blocks)
    return build_adjacency(held, labels, n_nodes, directed=directed, weighted=weighted)


def build_in_scratch(
    blocks: Iterable[EdgeBlock],
    labels: tuple[Rows, Rows],
    n_nodes: int,
    scratch: Scratch,
    *,
    directed: bool,
    weighted: bool,
) -> Adjacency:
    """As `build_adjacency`, by a merge sort of the entries. The blocks may lie in the scratch, and stay as they are."""
    n_edges = min(max(PART_EDGES // 16, scratch.free_memory() // (scratch.n_threads * _SORTING_BYTES)), 4 * PART_EDGES)
    offsets = np.zeros(n_nodes + 1, np.int64)
    runs = []
    sort = partial(_sorted_run, scratch.shelf(), labels, directed)
    parts = ((block, part) for block in blocks for part in slices(len(block.ends), n_edges))
    for run, nodes, degrees in scratch.map(sort, parts, scratch.n_threads, has_large_results=True):
        runs.append(run)
        offsets[1:][nodes] += degrees
    offsets.cumsum(out=offsets)
    neighbors = scratch.zeros((int(offsets[-1]),), np.int32).as_array()
    weights = scratch.zeros(neighbors.shape, np.float32).as_array() if weighted else None
    lists = Adjacency(offsets, neighbors, weights)

    def merge_part(part: tuple[slice, slice]) -> None:
        nodes, entries = part
        keys, values = merged(runs, nodes.start << 32, nodes.stop << 32)
        neighbors[entries] = keys.astype(np.int32)
        if weights is not None:
            weights[entries] = values

    ranges = [(nodes, slice(offsets[nodes.start], offsets[nodes.stop])) for nodes in lists.parts(2 * n_edges)]
    scratch.run(merge_part, ranges if runs else (), scratch.n_threads)
    return lists


def _sorted_run(
    shelf: Shelf, labels: tuple[Rows, Rows], directed: bool, edges: tuple[EdgeBlock, slice]
) -> tuple[Run, Rows, Rows]:
    """The entries of a part of a block, the nodes that they lead from, and how many each of those has."""
    block, part = edges
    ends, weights = block.take(part)
    sources, targets = (labels[side].take(ends[:, side]).astype(np.int64) for side in range(2))
    keys = sources << 32 | targets
    if not directed:
        is_reversed = sources != targets
        keys = np.r_[keys, (targets << 32 | sources)[is_reversed]]
        weights = None if weights is None else np.r_[weights, weights[is_reversed]]
    del ends, sources, targets
    keys, weights = in_order(keys, weights)
    owners = (keys >> 32).astype(np.int32)
    starts = np.flatnonzero(np.r_[True, owners[1:] != owners[:-1], True])
    return filed_run(shelf, keys, weights), owners[starts[:-1]], np.diff(starts).astype(np.int32)


def build_adjacency(
    blocks: list[EdgeBlock],
    labels: tuple[Rows, Rows],
    n_nodes: int,
    *,
    directed: bool,
    weighted: bool,
    n_threads: int = 1,
) -> Adjacency:
    """The graph of `blocks`. An edge (s, t) in them leads from the node labels[0][s] to the node labels[1][t].

    The first sort groups the edges by target. The second goes through the targets in order and groups by source, which
    leaves every list sorted. `blocks` is emptied on the way, so that the edges are never held three times.
    """
    out_offsets, in_offsets = _relabel_and_count(blocks, labels, n_nodes, directed)
    inward = _allocate(in_offsets, weighted)
    _fill_by_target(inward, blocks, directed, n_threads)
    outward = _allocate(out_offsets, weighted)
    _fill_by_source(outward, inward, n_threads)
    return outward


def _relabel_and_count(
    blocks: list[EdgeBlock], labels: tuple[Rows, Rows], n_nodes: int, directed: bool
) -> tuple[Offsets, Offsets]:
    """Turn the edges' ends into nodes, in place. Return the offsets of the outgoing and of the incoming lists."""
    source_labels, target_labels = labels
    out_offsets = np.zeros(n_nodes + 1, np.int64)
    in_offsets = np.zeros_like(out_offsets) if directed else out_offsets
    for block in blocks:
        csr.relabel_and_count(block.ends, source_labels, target_labels, out_offsets[1:], in_offsets[1:], directed)
    np.cumsum(out_offsets, out=out_offsets)
    if directed:
        np.cumsum(in_offsets, out=in_offsets)
    return out_offsets, in_offsets


def _allocate(offsets: Offsets, weighted: bool) -> Adjacency:
    n_entries = int(offsets[-1])
    neighbors = np.empty(n_entries, np.int32)
    weights = np.empty(n_entries, np.float32) if weighted else None
    return Adjacency(offsets, neighbors, weights)


def _fill_by_target(inward: Adjacency, blocks: list[EdgeBlock], directed: bool, n_threads: int) -> None:
    """Append each edge's source to the list of its target, and let go of each block once it is done."""
    if not len(inward.neighbors):
        return
    appenders = _appenders(inward, n_threads)

    def append(block: EdgeBlock) -> None:
        run_parts(lambda appender: appender.add_reversed(block.ends, block.weights, directed), appenders, n_threads)

    while blocks:
        append(blocks.pop(0))


def _fill_by_source(outward: Adjacency, inward: Adjacency, n_threads: int) -> None:
    """Append each target, in ascending order, to the lists of its sources."""
    if not len(outward.neighbors):
        return
    appenders = _appenders(outward, n_threads)

    def append(targets: slice) -> None:
        def append_with(appender: csr.Appender) -> None:
            appender.add_transposed(inward.offsets, inward.neighbors, inward.weights, targets.start, targets.stop)

        run_parts(append_with, appenders, n_threads)

    for targets in inward.parts(4 * PART_EDGES):
        append(targets)


def _appenders(lists: Adjacency, n_threads: int) -> list[csr.Appender]:
    """Each appender writes the lists of its own range of nodes, so they can run side by side without locks."""
    n_appenders = min(n_threads, _MAX_APPENDERS)
    entries_each = max(PART_EDGES // 4, ceil_div(len(lists.neighbors), n_appenders))
    cursors = lists.offsets.copy()
    return [
        csr.Appender(cursors, lists.neighbors, lists.weights, part.start, part.stop)
        for part in lists.parts(entries_each)
    ]
