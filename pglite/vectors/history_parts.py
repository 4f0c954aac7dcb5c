"""The parts that a model keeps of what it has learned from times."""

from collections.abc import Sequence
from functools import cache

from pglite.graph.node_type import NodeType, matching
from pglite.graph.relations.catalog import of_relation
from pglite.graph.times.events import Events, events_in
from pglite.graph.typed_graph import TypedGraph
from pglite.vectors.parts import Part, as_list_columns, entries_part, from_list_columns, matrix_part
from pglite.vectors.stage import Job, LastRun


@cache
def _events(name: str) -> Part[Events]:
    return Part(
        name,
        lambda events: as_list_columns(events.offsets, targets=events.targets, times=events.times),
        lambda columns: Events(*from_list_columns(columns)),
    )


EVENTS = _events("events")
HELD_EVENTS = _events("held_events")  # These of the events were held out, so the tables have yet to learn them.
FOLLOWERS = entries_part("followers")
PAST_ROWS = matrix_part("past_rows")  # It has a row for each node of the targets' type.
HEAD_ROWS = matrix_part("head")
# The first half of its rows take the space of histories into that of the vectors, and the others that of tastes.
AXES = matrix_part("axes")
QUERIES = matrix_part("queries")  # Sources that are targets too have their vectors as targets, and these as sources.


def kind_parts(kinds: Sequence[str]) -> dict[str, Part[Events]]:
    """They are numbered, since a name from a user's file is no safe path."""
    return {name: _events(f"events-{number}") for number, name in enumerate(kinds)}


def events_of(
    job: Job, ends: tuple[NodeType, NodeType], kind: str | None = None, part: Part[Events] = EVENTS
) -> Events:
    """The events between the nodes of the job's graph, with those that earlier runs have and its input has dropped.

    They are of one `kind` or of all, and earlier runs have kept them in `part`.
    """

    def in_graph(graph: TypedGraph) -> Events:
        return events_in(graph.edge_types if kind is None else of_relation(graph.edge_types, kind), graph.n_nodes, ends)

    today = in_graph(job.graph)
    stored = None if job.last is None else _among(job.last, part, job.graph)
    if stored is None:
        return today
    # A stored event that is held out today must not come back this way.
    whole = today if job.graph is job.whole_graph else in_graph(job.whole_graph)
    return today.union(stored.beyond(whole))


def learned_events(last: LastRun, graph: TypedGraph) -> Events | None:
    """The events between the graph's nodes that the last run's tables have learned, if it has learned from times."""
    stored = _among(last, EVENTS, graph)
    held = _among(last, HELD_EVENTS, graph)
    return stored if stored is None or held is None else stored.filter(~stored.among(held))


def _among(last: LastRun, part: Part[Events], graph: TypedGraph) -> Events | None:
    events = last.read(part)
    return None if events is None else events.renumbered(matching(graph.node_types, last.labels.types), graph.n_nodes)
