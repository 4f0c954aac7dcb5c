"""The events that a run learns from, and the rehearsal on which it weighs what it has learned."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Keys, Rows
from pglite.graph.edge_type import EdgeType
from pglite.graph.holdout import hold_out_latest
from pglite.graph.node_type import NodeType, node_hashes, type_codes
from pglite.graph.times.events import Events, events_in
from pglite.graph.typed_graph import TypedGraph
from pglite.loaders.inputs import Inputs
from pglite.training.history.learner import n_predictable
from pglite.training.propagation.graph import link_graph
from pglite.training.propagation.tuning import TuningEdges

# The rehearsal goes back in time until it has this many sources, within these shares of the events.
_ENOUGH_SOURCES = 5000
_LEAST_SHARE = 0.005
_USUAL_SHARE = 0.1
# A small log gives up to this share, to have this many events.
_MOST_SHARE = 0.25
_FEW_EVENTS = 500
# With fewer sources than this, weights would follow the noise.
_FEWEST_SOURCES = 20
_SEED = 2**63 + 2


@dataclass(frozen=True)
class EventLog:
    source_type: NodeType
    target_type: NodeType
    has_replies: bool  # The edges are directed, and a target may be a source too.
    usual_targets: Rows  # These are those of a sample of the events.
    read_events: Callable[[], Events]  # They are not kept, since the tastes need their memory in between.
    is_new: NDArray[np.bool_]  # It marks the events that the rows learn last: the latest, or those since the last run.
    kinds: Mapping[str, Callable[[], Events]]  # Each reads the events of one kind.

    @property
    def ends(self) -> tuple[NodeType, NodeType]:
        return self.source_type, self.target_type


class Rehearsal(NamedTuple):
    """The run as it would have been a little earlier."""

    is_later: NDArray[np.bool_]  # It marks the events that had not happened then.
    tuning: TuningEdges  # Its graph has only the early edges.


def recommended_edges(edge_types: Sequence[EdgeType]) -> list[EdgeType]:
    """Those of the first edge type, which several inputs may share."""
    return [edge_type for edge_type in edge_types if edge_type.name == edge_types[0].name]


def timed_ends(graph: TypedGraph) -> tuple[NodeType, NodeType] | None:
    """The node types that most of the first edges lead from and to, if those edges have times."""
    timed = next((each.timed for each in recommended_edges(graph.edge_types) if each.timed is not None), None)
    if timed is None:
        return None
    n_types = len(graph.node_types)
    codes = type_codes(graph.node_types).astype(np.int32)
    source, target = divmod(int(np.bincount(codes[timed.sources] * n_types + codes[timed.targets]).argmax()), n_types)
    return graph.node_types[source], graph.node_types[target]


def rehearse(
    graph: TypedGraph, inputs: Inputs, events: Events, kinds: Iterable[Events], ends: tuple[NodeType, NodeType]
) -> Rehearsal | None:
    """It is None if too few sources have events both before and after the cut."""
    if not len(events):
        return None
    early_graph, held_out = hold_out_latest(graph, max(map(_later_share, [events, *kinds])), _SEED)
    early_graph = replace(early_graph, edge_types=[replace(each, rows=None) for each in early_graph.edge_types])
    is_later = events.among(events_in(held_out.by_type, graph.n_nodes, ends))
    later = events.filter(is_later)
    sources = sources_to_ask(later, events.lengths() > later.lengths(), node_hashes(graph.node_types, _SEED))
    if sources is None or not n_predictable(events.filter(~is_later)):
        return None
    links = link_graph(early_graph, inputs.edge_ends)
    upcoming = later.take(sources)
    owners = sources[upcoming.sources()]
    is_new = held_out.edges.has(owners, upcoming.targets)
    pairs = np.unique(owners[is_new].astype(np.int64) << 32 | upcoming.targets[is_new])
    ranking = next(each for each in links.rankings if each.source_type is ends[0] and each.target_type is ends[1])
    return Rehearsal(is_later, TuningEdges(links, ranking, sources, pairs))


def sources_to_ask(later: Events, has_early: NDArray[np.bool_], hashes: Keys) -> Rows | None:
    """A sample of the sources that have both early and `later` events, or None if those are too few."""
    candidates = np.flatnonzero((later.lengths() > 0) & has_early).astype(np.int32)
    if len(candidates) < _FEWEST_SOURCES:
        return None
    return np.sort(candidates[np.argsort(hashes[candidates])[:_ENOUGH_SOURCES]])


def _later_share(events: Events) -> float:
    last_times = np.sort(events.times[events.offsets[1:][events.lengths() > 0] - 1])
    n_later = np.count_nonzero(events.times >= last_times[-_ENOUGH_SOURCES:][0])
    most = np.clip(_FEW_EVENTS / len(events), _USUAL_SHARE, _MOST_SHARE)
    return float(np.clip(n_later / len(events), _LEAST_SHARE, most))
