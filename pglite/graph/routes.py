"""The walk options, resolved against a graph: which edges each step takes, where walks start, which pairs count."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pglite._arrays import Rows
from pglite.config import TrainOptions
from pglite.errors import ConfigError, quoted, require_among
from pglite.graph import metapaths
from pglite.graph.adjacency import Adjacency
from pglite.graph.edge_type import EdgeType, merge_types
from pglite.graph.node_type import NodeType


@dataclass(frozen=True)
class Routes:
    hops: list[tuple[Adjacency, int]]  # each step's edges, and the step after it
    starts: Rows
    first_hops: NDArray[np.int16] | None  # for each start, with metapaths
    allowed: NDArray[np.uint8] | None  # [centre's type, context's type], if any pair is excluded
    unreached: list[str]  # the node types that no metapath leads a walk to
    idle: list[str]  # the metapaths without a start


def find_routes(
    node_types: Sequence[NodeType],
    edge_types: Sequence[EdgeType],
    all_edges: Callable[[], Adjacency],
    options: TrainOptions,
    may_start: NDArray[np.bool_] | None = None,
) -> Routes:
    by_name = {each.name: each for each in node_types}
    paths = [] if options.metapaths is None else metapaths.parse(options.metapaths)
    metapaths.check(
        paths, [metapaths.Declared(e.name, None, None, e.directed) for e in edge_types], options.walk_length
    )
    hops: list[tuple[Adjacency, int]] = []
    starts, first_hops, edges_of = [], [], {}
    for path in paths:
        first = len(hops)
        for number, step in enumerate(path):
            if step not in edges_of:
                edges_of[step] = _edges_for(path, number, by_name, edge_types)
            hops.append((edges_of[step], first + (number + 1) % len(path)))
        starts.append(_starts(hops[first][0], by_name[path[0].source].nodes, may_start))
        first_hops.append(np.full(len(starts[-1]), first, np.int16))
    if not paths:
        hops.append((all_edges(), 0))
        starts.append(_starts(hops[0][0], slice(0, hops[0][0].n_nodes), may_start))
    if not sum(map(len, starts)):
        raise ConfigError("--start-nodes: none of them has an edge that a walk could begin with")
    walked = [path for path, own in zip(paths, starts, strict=False) if len(own)]
    reached = {name for path in walked for step in path[: options.walk_length - 1] for name in step[:2]}
    return Routes(
        hops,
        np.concatenate(starts),
        np.concatenate(first_hops) if paths else None,
        _allowed_pairs(list(by_name), options),
        [name for name in by_name if paths and name not in reached],
        [metapaths.spelled(path) for path in paths if path not in walked],
    )


def _edges_for(
    path: Sequence[metapaths.Step], number: int, node_types: dict[str, NodeType], edge_types: Sequence[EdgeType]
) -> Adjacency:
    step = path[number]
    if not {step.source, step.target} <= node_types.keys():
        raise metapaths.refusal(path, number, f"the node types are {', '.join(map(quoted, node_types))}")
    sources, targets = node_types[step.source].nodes, node_types[step.target].nodes
    named = [each for each in edge_types if not step.edge_types or each.name in step.edge_types]
    parts = [part for each in named if (part := each.between(sources, targets)) is not None]
    if not parts:
        raise metapaths.refusal(path, number, "the graph has no such edge")
    return merge_types(parts, sum(len(each.ids) for each in node_types.values()))


def _starts(adjacency: Adjacency, nodes: slice, may_start: NDArray[np.bool_] | None) -> Rows:
    able = adjacency.degrees()[nodes] > 0
    return np.arange(nodes.start, nodes.stop, dtype=np.int32)[able if may_start is None else able & may_start[nodes]]


def _allowed_pairs(names: list[str], options: TrainOptions) -> NDArray[np.uint8] | None:
    if options.exclude_pairs is None:
        return None
    allowed = np.ones((len(names), len(names)), np.uint8)
    for pair in metapaths.parse_pairs(options.exclude_pairs):
        center, context = (
            names.index(require_among("node types", end, names, "--exclude-pairs: ")) for end in pair[:2]
        )
        allowed[center, context] = 0
    return allowed


def no_pairs() -> ConfigError:
    return ConfigError("--exclude-pairs leaves the walks no pair")
