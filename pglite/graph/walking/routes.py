"""The walk options, resolved against a graph: which edges each step takes, where walks start, which pairs count."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Rows
from pglite.errors import ConfigError, quoted_all, require_among
from pglite.graph.adjacency import Adjacency
from pglite.graph.edge_type import EdgeType, merge_types
from pglite.graph.node_type import NodeType
from pglite.graph.walking import metapaths
from pglite.graph.walking.walk_options import WalkOptions


@dataclass(frozen=True)
class Routes:
    """Where walks start and how they go on. A hop is one step of a metapath; without metapaths there is just one."""

    hops: list[tuple[Adjacency, int]]  # Each holds the edges that the step may take, and the number of the next hop.
    starts: Rows
    first_hops: NDArray[np.int16] | None  # With metapaths, this holds the hop that each start begins with.
    allowed: NDArray[np.uint8] | None  # [centre's type, context's type] is 0 for an excluded pair. None allows all.
    unreached: list[str]  # No metapath leads a walk to these node types.
    idle: list[str]  # These metapaths have no node to start from.


def find_routes(
    node_types: Sequence[NodeType],
    edge_types: Sequence[EdgeType],
    all_edges: Callable[[], Adjacency],
    options: WalkOptions,
    may_start: NDArray[np.bool_] | None = None,
) -> Routes:
    """`all_edges` is called only if there are no metapaths, since merging the edge types can take a copy of them."""
    by_name = {node_type.name: node_type for node_type in node_types}
    if options.metapaths is not None:
        return _metapath_routes(metapaths.parse(options.metapaths), by_name, edge_types, options, may_start)
    adjacency = all_edges()
    starts = _starts(adjacency, slice(0, adjacency.n_nodes), may_start)
    if not len(starts):
        raise _no_starts()
    allowed = _allowed_pairs(list(by_name), options)
    return Routes(hops=[(adjacency, 0)], starts=starts, first_hops=None, allowed=allowed, unreached=[], idle=[])


def _metapath_routes(
    paths: list[list[metapaths.Step]],
    node_types: dict[str, NodeType],
    edge_types: Sequence[EdgeType],
    options: WalkOptions,
    may_start: NDArray[np.bool_] | None,
) -> Routes:
    declared = [metapaths.Declared(edge_type.name, None, None, edge_type.directed) for edge_type in edge_types]
    metapaths.check(paths, declared, options.walk_length)
    hops: list[tuple[Adjacency, int]] = []
    edges_by_step: dict[metapaths.Step, Adjacency] = {}
    starts = []
    first_hops = []
    walked = []
    for path in paths:
        first_hop = len(hops)
        for number, step in enumerate(path):
            if step not in edges_by_step:
                edges_by_step[step] = _edges_for(path, number, node_types, edge_types)
            next_hop = first_hop + (number + 1) % len(path)
            hops.append((edges_by_step[step], next_hop))
        path_starts = _starts(edges_by_step[path[0]], node_types[path[0].source].nodes, may_start)
        starts.append(path_starts)
        first_hops.append(np.full(len(path_starts), first_hop, np.int16))
        if len(path_starts):
            walked.append(path)
    if not walked:
        raise _no_starts()
    reached = _types_reached(walked, options.walk_length)
    return Routes(
        hops=hops,
        starts=np.concatenate(starts),
        first_hops=np.concatenate(first_hops),
        allowed=_allowed_pairs(list(node_types), options),
        unreached=[name for name in node_types if name not in reached],
        idle=[metapaths.spelled(path) for path in paths if path not in walked],
    )


def _edges_for(
    path: Sequence[metapaths.Step], number: int, node_types: dict[str, NodeType], edge_types: Sequence[EdgeType]
) -> Adjacency:
    """The edges that step `number` of the path may take."""
    step = path[number]
    if step.source not in node_types or step.target not in node_types:
        raise metapaths.refusal(path, number, f"the node types are {quoted_all(node_types)}")
    sources = node_types[step.source].nodes
    targets = node_types[step.target].nodes
    parts = []
    for edge_type in edge_types:
        if step.edge_types and edge_type.name not in step.edge_types:
            continue
        part = edge_type.between(sources, targets)
        if part is not None:
            parts.append(part)
    if not parts:
        raise metapaths.refusal(path, number, "the graph has no such edge")
    n_nodes = sum(len(node_type.ids) for node_type in node_types.values())
    return merge_types(parts, n_nodes)


def _starts(adjacency: Adjacency, nodes: slice, may_start: NDArray[np.bool_] | None) -> Rows:
    can_start = adjacency.degrees()[nodes] > 0
    if may_start is not None:
        can_start &= may_start[nodes]
    return np.arange(nodes.start, nodes.stop, dtype=np.int32)[can_start]


def _types_reached(paths: list[list[metapaths.Step]], walk_length: int) -> set[str]:
    """A walk that is shorter than its path never gets to the types at the path's end."""
    reached: set[str] = set()
    for path in paths:
        for step in path[: walk_length - 1]:
            reached.update((step.source, step.target))
    return reached


def _allowed_pairs(names: list[str], options: WalkOptions) -> NDArray[np.uint8] | None:
    if options.exclude_pairs is None:
        return None
    allowed = np.ones((len(names), len(names)), np.uint8)
    for pair in metapaths.parse_pairs(options.exclude_pairs):
        center = require_among("node types", pair.source, names, "--exclude-pairs: ")
        context = require_among("node types", pair.target, names, "--exclude-pairs: ")
        allowed[names.index(center), names.index(context)] = 0
    return allowed


def _no_starts() -> ConfigError:
    return ConfigError("none of them has an edge that a walk could begin with", subject="--start-nodes")


def no_pairs() -> ConfigError:
    return ConfigError("--exclude-pairs leaves the walks no pair")
