"""The node types at the two ends of a model's edges, which tell a new user from an old item of the same id."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import TypeAlias

import pyarrow.compute as pc

from pglite.graph.node_type import NodeType, all_ids
from pglite.loaders.inputs import EdgeInput

# These are the node types of an edge type's sources and of its targets. Each is None unless a config named it.
EdgeEnds: TypeAlias = tuple[str | None, str | None]


def declared_ends(edges: Iterable[EdgeInput]) -> list[EdgeEnds]:
    return list(dict.fromkeys(each.types for each in edges))


def ends_in_names(edge_types: Iterable[str], node_types: Collection[str]) -> list[EdgeEnds]:
    """Guess the ends from names such as user-item, user2item and user2buys2item, for a model that lacks them."""
    found: list[EdgeEnds] = []
    for name in edge_types:
        words = re.split(r"[-2]", name)
        is_pair = len(words) > 1 and words[0] in node_types and words[-1] in node_types
        found.append((words[0], words[-1]) if is_pair else (None, None))
    return list(dict.fromkeys(found))


def share_ids(node_types: Sequence[NodeType]) -> bool:
    """Whether any id belongs to more than one of the types."""
    if len(node_types) == 1:
        return False
    ids = all_ids(node_types)
    return bool(pc.count_distinct(ids).as_py() < len(ids))


def typed_by_column(edges: EdgeInput, edge_ends: Sequence[EdgeEnds]) -> EdgeInput:
    """Give each untyped end the type that it has in all the model's edge types, if they agree."""
    source, target = edges.types
    sources = {known_source for known_source, known_target in edge_ends if target in (None, known_target)}
    targets = {known_target for known_source, known_target in edge_ends if source in (None, known_source)}
    if source is None and len(sources) == 1:
        source = sources.pop()
    if target is None and len(targets) == 1:
        target = targets.pop()
    return replace(edges, types=(source, target), types_are_defaults=edges.types == (None, None))
