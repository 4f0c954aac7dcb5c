"""The node types at the two ends of a model's edges, which tell a new user from an old item of the same id."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import TypeAlias

import pyarrow.compute as pc

from pglite.graph.node_type import NodeType, all_ids
from pglite.loaders.inputs import EdgeInput

EdgeEnds: TypeAlias = tuple[str | None, str | None]  # the types of sources and of targets, where a config named them


def declared_ends(edges: Iterable[EdgeInput]) -> list[EdgeEnds]:
    return list(dict.fromkeys(each.types for each in edges))


def ends_in_names(edge_types: Iterable[str], node_types: Collection[str]) -> list[EdgeEnds]:
    """For a model that does not record them: names such as user-item, user2item and user2buys2item tell the ends."""
    found: list[EdgeEnds] = []
    for name in edge_types:
        words = re.split(r"[-2]", name)
        is_pair = len(words) > 1 and words[0] in node_types and words[-1] in node_types
        found.append((words[0], words[-1]) if is_pair else (None, None))
    return list(dict.fromkeys(found))


def share_ids(node_types: Sequence[NodeType]) -> bool:
    if len(node_types) == 1:
        return False
    ids = all_ids(node_types)
    return bool(pc.count_distinct(ids).as_py() < len(ids))


def typed_by_column(edges: EdgeInput, edge_ends: Sequence[EdgeEnds]) -> EdgeInput:
    """Give each untyped end the type that it has in all the model's edge types, if they agree."""
    types = list(edges.types)
    for side, other in ((0, 1), (1, 0)):
        candidates = {ends[side] for ends in edge_ends if edges.types[other] in (None, ends[other])}
        if types[side] is None and len(candidates) == 1:
            types[side] = candidates.pop()
    return replace(edges, types=(types[0], types[1]))
