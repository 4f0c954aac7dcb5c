"""The parts that a model keeps of what it has learned from times."""

from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

from pglite._support.arrays import Floats, Offsets, to_arrow, to_numpy
from pglite.graph.entries import Entries
from pglite.graph.events import Events, events_in
from pglite.graph.node_type import NodeType, matching
from pglite.training.history.log import recommended_edges
from pglite.vectors.parts import Part
from pglite.vectors.stage import Job


def _as_lists(offsets: Offsets, **values: NDArray[Any]) -> dict[str, pa.Array]:
    return {name: pa.LargeListArray.from_arrays(to_arrow(offsets), to_arrow(each)) for name, each in values.items()}


def _from_lists(columns: dict[str, pa.Array]) -> list[NDArray[Any]]:
    """The offsets that the columns share, and then the values of each."""
    lists = list(columns.values())
    return [to_numpy(lists[0].offsets), *(to_numpy(each.values) for each in lists)]


def _matrix(name: str) -> Part[Floats]:
    return Part(name, lambda matrix: {"row": to_arrow(matrix)}, lambda columns: to_numpy(columns["row"]))


EVENTS = Part[Events](
    "events",
    lambda events: _as_lists(events.offsets, targets=events.targets, times=events.times),
    lambda columns: Events(*_from_lists(columns)),
)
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


def events_of(job: Job, ends: tuple[NodeType, NodeType]) -> tuple[Events, Events]:
    """The events between the nodes of the job's graph, with those of earlier runs. Then those of earlier runs alone."""
    n_nodes = job.graph.n_nodes
    today = events_in(recommended_edges(job.graph.edge_types), n_nodes, ends)
    stored = None if job.last is None else job.last.read(EVENTS)
    if job.last is None or stored is None:
        return today, Events.empty(n_nodes)
    stored = stored.renumbered(matching(job.graph.node_types, job.last.labels.types), n_nodes)
    # A stored event that is held out today must not come back this way.
    whole = (
        today
        if job.graph is job.whole_graph
        else events_in(recommended_edges(job.whole_graph.edge_types), n_nodes, ends)
    )
    return today.union(stored.filter(~stored.among(whole))), stored
