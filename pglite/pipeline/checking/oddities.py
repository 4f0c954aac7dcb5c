"""What the edges of one type show by themselves: they are nearly all self-loops, or one id has too many."""

import re
from collections.abc import Iterator

from pglite.errors import quoted
from pglite.model.input_profile import EdgeProfile, SideProfile, Sign

# A small graph may have any shape.
_FEWEST_NODES = 50
_MOST_LOOPS = 0.8
_HUB_SHARE = 0.25
# Popularity falls off gradually, so even a true leader has less than this many times the edges of the next id.
_LEAD = 6
_LEAD_OF_PLACEHOLDER = 3
_PLACEHOLDER = re.compile(
    r"[0-]+|-1|-?9{3,}|2147483647|4294967295|\W*(unk|unknown|undefined|missing|default|anonymous|guest|deleted)\W*",
    re.IGNORECASE,
)


def looks_like_placeholder(node_id: str) -> bool:
    return bool(_PLACEHOLDER.fullmatch(node_id))


def odd_edges(name: str, edges: EdgeProfile) -> Iterator[Sign]:
    if max(side.nodes for side in edges.sides.values()) < _FEWEST_NODES:
        return
    if edges.self_loops > _MOST_LOOPS * edges.edges:
        share = edges.self_loops / edges.edges
        yield Sign("self-loops", f"{share:.0%} of the edges of {quoted(name)} are self-loops")
    elif _links_equal_ids(edges):
        yield Sign("self-loops", f"the edges of {quoted(name)} are like self-loops: both ends have the same id")
    for side_name, side in edges.sides.items():
        if _has_lone_leader(side, edges.edges):
            first, second = side.hubs[:2]
            yield Sign(
                "placeholder",
                f"one of the {side_name} of {quoted(name)} looks like a placeholder: the hub {quoted(first.id)} has "
                f"{first.edges / edges.edges:.0%} of the edges, and the next has {second.edges / edges.edges:.1%}",
            )


def _links_equal_ids(edges: EdgeProfile) -> bool:
    """Between two types, a column that was copied over the other makes no true self-loop."""
    sources = edges.sides.get("sources")
    return sources is not None and sources == edges.sides["targets"] and edges.pairs == sources.nodes < edges.edges


def _has_lone_leader(side: SideProfile, n_edges: int) -> bool:
    if side.nodes < _FEWEST_NODES:
        return False
    first, second = side.hubs[:2]
    lead = _LEAD_OF_PLACEHOLDER if looks_like_placeholder(first.id) else _LEAD
    # The centre of a star is no placeholder.
    return first.edges > max(_HUB_SHARE * n_edges, lead * second.edges) and second.edges > 1
