"""The parts that a model keeps of what it has learned from times."""

from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

from pglite._support.arrays import Floats, Offsets, to_arrow, to_numpy
from pglite.graph.entries import Entries
from pglite.graph.node_type import NodeType, matching
from pglite.graph.times.events import Events, events_in
from pglite.graph.typed_graph import TypedGraph
from pglite.training.history.log import recommended_edges
from pglite.vectors.parts import Part
from pglite.vectors.stage import Job, LastRun


def _as_lists(offsets: Offsets, **values: NDArray[Any]) -> dict[str, pa.Array]:
    return {name: pa.LargeListArray.from_arrays(to_arrow(offsets), to_arrow(each)) for name, each in values.items()}


def _from_lists(columns: dict[str, pa.Array]) -> list[NDArray[Any]]:
    """The offsets that the columns share, and then the values of each."""
    lists = list(columns.values())
    return [to_numpy(lists[0].offsets), *(to_numpy(each.values) for each in lists)]


def _matrix(name: str) -> Part[Floats]:
    return Part(name, lambda matrix: {"row": to_arrow(matrix)}, lambda columns: to_numpy(columns["row"]))


def _events(name: str) -> Part[Events]:
    return Part(
        name,
        lambda events: _as_lists(events.offsets, targets=events.targets, times=events.times),
        lambda columns: Events(*_from_lists(columns)),
    )


EVENTS = _events("events")
HELD_EVENTS = _events("held_events")  # These of the events were held out, so the tables have yet to learn them.
FOLLOWERS = Part[Entries](
    "followers",
    lambda table: _as_lists(table.offsets, nodes=table.nodes, values=table.values),
    lambda columns: Entries(*_from_lists(columns)),
)
PAST_ROWS = _matrix("past_rows")  # It has a row for each node of the targets' type.
HEAD_ROWS = _matrix("head")
# The first half of its rows take the space of histories into that of the vectors, and the others that of tastes.
AXES = _matrix("axes")
QUERIES = _matrix("queries")  # Sources that are targets too have their vectors as targets, and these as sources.


def events_of(job: Job, ends: tuple[NodeType, NodeType]) -> Events:
    """The events between the nodes of the job's graph, with those that earlier runs have and its input has dropped."""
    n_nodes = job.graph.n_nodes
    today = events_in(recommended_edges(job.graph.edge_types), n_nodes, ends)
    stored = None if job.last is None else _among(job.last, EVENTS, job.graph)
    if stored is None:
        return today
    # A stored event that is held out today must not come back this way.
    is_whole = job.graph is job.whole_graph
    whole = today if is_whole else events_in(recommended_edges(job.whole_graph.edge_types), n_nodes, ends)
    return today.union(stored.beyond(whole))


def learned_events(last: LastRun, graph: TypedGraph) -> Events | None:
    """The events between the graph's nodes that the last run's tables have learned, if it has learned from times."""
    stored = _among(last, EVENTS, graph)
    held = _among(last, HELD_EVENTS, graph)
    return stored if stored is None or held is None else stored.filter(~stored.among(held))


def _among(last: LastRun, part: Part[Events], graph: TypedGraph) -> Events | None:
    events = last.read(part)
    return None if events is None else events.renumbered(matching(graph.node_types, last.labels.types), graph.n_nodes)
