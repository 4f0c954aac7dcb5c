"""The two stages that bring what was learned from times into the vectors."""

from typing import ClassVar

import numpy as np

from pglite._core.row_store import read_rows
from pglite._support.arrays import Floats, addresses_of, unit
from pglite._support.machine import run_parts, slices
from pglite.graph.node_type import NodeType
from pglite.graph.times.events import Events, events_in
from pglite.graph.times.recency import Clock, clock_of, recent_counts
from pglite.options.run import HISTORY_ROLES
from pglite.training.history import counts
from pglite.training.history.encoder import Encoder, Head, window_of
from pglite.training.history.learner import HistoryLearner, Weights, closing_lesson
from pglite.training.history.scorer import HistoryScorer, Reader
from pglite.training.history.settings import HistorySettings
from pglite.training.history.trainer import HEAD
from pglite.training.tables import Side
from pglite.vectors.features.linear import best_rotation
from pglite.vectors.history_parts import (
    AXES,
    EVENTS,
    FOLLOWERS,
    HEAD_ROWS,
    HELD_EVENTS,
    PAST_ROWS,
    QUERIES,
    events_of,
    kind_parts,
)
from pglite.vectors.node_vectors import CARRIED, TRAINED, NodeVectors
from pglite.vectors.parts import PartReader, required
from pglite.vectors.propagate import COMPANIONS
from pglite.vectors.stage import NewNodes, Stage, Work

_SAMPLE_NODES = 1 << 13
_PART_NODES = 1 << 11


class Join(Stage):
    """Puts each target's row as a next event beside its taste, and keeps the `dim` - 1 principal axes of both."""

    title: ClassVar[str] = "history"

    settings: HistorySettings

    def apply(self, work: Work) -> None:
        vectors = work.nodes.vectors
        dim = work.options.dim
        source_type, target_type = ends = _ends(work.nodes, self.settings)
        events = events_of(work.job, ends)
        held = None
        if work.held_out is not None:
            held = work.parts[HELD_EVENTS] = events_in(work.held_out.by_type, events.n_sources, ends)
            # The nodes that are new since the cut are about to be trained too, and must not be placed as guesses.
            has_events = (events.lengths() > 0) | (events.target_counts() > 0)
            work.nodes.statuses[has_events & work.nodes.has_vector] = TRAINED
        past, upcoming, head = self._learned(work, target_type, events, held)
        history_scale = np.float32(self.settings.weights.history**0.5)
        taste_scale = np.float32(self.settings.weights.taste**0.5)
        upcoming = history_scale * unit(upcoming)

        # Each target counts by its events, since lists hold few of the rare ones.
        targets = events.targets[:: 1 + len(events) // _SAMPLE_NODES]
        sources = np.flatnonzero(events.lengths())
        sources = sources[:: 1 + len(sources) // _SAMPLE_NODES].copy()
        directions = Encoder(head, addresses_of(past), target_type.start).directions(
            window_of(events.take(sources).spans)
        )
        samples = (
            np.hstack([history_scale * directions, taste_scale * vectors[sources]]),
            np.hstack([upcoming[targets - target_type.start], taste_scale * vectors[targets]]),
        )
        scatter = sum((rows.T @ rows).astype(np.float64) / len(rows) for rows in samples)
        axes = np.linalg.eigh(scatter)[1][:, :dim:-1].astype(np.float32)
        last_axes = None if work.job.last is None else work.job.last.read(AXES)
        if last_axes is not None:
            axes = axes @ best_rotation(axes.T @ (scatter @ last_axes))

        def project(part: slice) -> None:
            vectors[part, :-1] = vectors[part] @ (taste_scale * axes[dim:])
            vectors[part, -1] = 0

        run_parts(project, slices(len(vectors), _PART_NODES), work.job.n_threads)
        if source_type is target_type:
            work.parts[QUERIES] = vectors[source_type.nodes].copy()
        vectors[target_type.nodes, :-1] += upcoming @ axes[:dim]
        work.parts |= {EVENTS: events, PAST_ROWS: past, HEAD_ROWS: np.vstack(head), AXES: axes}

    def extend(self, new: NewNodes) -> None:
        """So far only slots have said anything of the new nodes, and they speak of tastes."""
        axes = required(new.part, AXES)[new.recipe.dim :]
        vectors = new.vectors
        vectors[new.has_estimate, :-1] = vectors[new.has_estimate] @ axes * np.float32(self.settings.weights.taste**0.5)
        vectors[new.has_estimate, -1] = 0

    def _learned(
        self, work: Work, target_type: NodeType, events: Events, held: Events | None
    ) -> tuple[Floats, Floats, Head]:
        """Copies of the rows and of the head. They learn any held-out events, which the tables never may."""
        dim = work.options.dim
        space = work.tables.types[target_type.name]
        past, upcoming = (space.tables[role].get(space.keys) for role in HISTORY_ROLES)
        head = work.tables.dense[HEAD].reshape(3, -1).copy()
        if held is not None:
            squares = np.empty((2, len(past), 1), np.float32)
            sides = []
            for role, rows, own_squares in zip(HISTORY_ROLES, (past, upcoming), squares, strict=True):
                states = space.tables[role].addresses(space.keys).states
                assert states is not None
                read_rows(states, own_squares)
                sides.append(Side(addresses_of(rows), addresses_of(own_squares)))
            lesson = closing_lesson(events, events.among(held), [work.options.seed, 0, 3])
            learner = HistoryLearner(Weights(sides[0], sides[1], head), target_type, dim, lesson, work.job.n_threads)
            for number in range(learner.n_steps):
                learner.step(number)
        # A target without events still has its random first rows.
        is_idle = events.target_counts()[target_type.nodes] == 0
        past[is_idle] = 0
        upcoming[is_idle] = 0
        return past, upcoming, Head.of(head[0], dim)


class Recall(Stage):
    """Adds each source's history to its vector. The last number is 1 for a source, and the trend for a target."""

    title: ClassVar[str] = "history"
    needs_all_vectors: ClassVar[bool] = True

    settings: HistorySettings
    # These are set once the stage has been applied.
    clock: Clock = Clock(0, ())
    taste_length: float = 0  # This is the median among the sources, before their histories are added.
    cold_trend: float = 0  # This is the last number of a target that has no events.

    def apply(self, work: Work) -> None:
        nodes = work.nodes
        source_type, target_type = ends = _ends(nodes, self.settings)
        events = work.parts[EVENTS]
        has_vector = nodes.has_vector
        self._set_trends(nodes, target_type, events)
        queries = work.parts.get(QUERIES, nodes.vectors[source_type.nodes])
        active = np.flatnonzero(events.lengths()[source_type.nodes])
        sample = queries[active[:: 1 + len(active) // _SAMPLE_NODES]]
        self.taste_length = float(np.median(np.linalg.norm(sample, axis=1)))
        reader = self._reader(target_type, work.parts.get)

        def add_history(part: slice) -> None:
            sources = source_type.start + np.arange(part.start, part.stop)
            queries[part, :-1] += reader.parts(window_of(events.take(sources).spans))
            queries[part, -1] = has_vector[sources]

        run_parts(add_history, slices(len(queries), _PART_NODES), work.job.n_threads)
        work.parts[FOLLOWERS] = counts.follow_table(events, work.job.n_threads)
        for kind, own_part in kind_parts(self.settings.kinds).items():
            work.parts[own_part] = events_of(work.job, ends, kind, own_part)

    def carry(self, work: Work) -> None:
        last = work.job.last
        assert last is not None
        nodes = work.nodes
        n_nodes = len(nodes.statuses)
        places = nodes.matching(work.job.graph.node_types)
        last_places = nodes.matching(last.labels.types)
        for events_part in (EVENTS, *kind_parts(self.settings.kinds).values()):
            events = work.parts[events_part].renumbered(places, n_nodes)
            stored = required(last.read, events_part).renumbered(last_places, n_nodes)
            work.parts[events_part] = events.union(stored.beyond(events))
        if HELD_EVENTS in work.parts:
            work.parts[HELD_EVENTS] = work.parts[HELD_EVENTS].renumbered(places, n_nodes)
        work.parts[FOLLOWERS] = work.parts[FOLLOWERS].renumbered(places, n_nodes)

        _, target_type = _ends(nodes, self.settings)
        # A target that the input lists without edges has its old vector, but its trend must fade.
        self._set_trends(nodes, target_type, work.parts[EVENTS])
        today = next(each for each in work.job.graph.node_types if each.name == target_type.name)
        old = last_places[_ends(last.labels, self.settings)[1].nodes]
        is_carried = (old >= 0) & (nodes.statuses[old] == CARRIED)
        for part in (PAST_ROWS, QUERIES):
            if part in work.parts:
                rows = np.zeros((len(target_type.ids), work.options.dim), np.float32)
                rows[places[today.nodes] - target_type.start] = work.parts[part]
                rows[old[is_carried] - target_type.start] = required(last.read, part)[is_carried]
                work.parts[part] = rows

    def extend(self, new: NewNodes) -> None:
        source_type, target_type = _ends(new.known, self.settings)
        given = new.given
        is_placed = new.has_estimate & ~new.is_fixed
        source_code, target_code = (new.known.names.index(each.name) for each in (source_type, target_type))
        new.vectors[is_placed, -1] = np.where(given.nodes.codes[is_placed] == target_code, self.cold_trend, 0)
        if source_type is target_type:
            return
        sources = np.flatnonzero(is_placed & (given.nodes.codes == source_code))
        events = given.events_to(target_type, sources)
        vectors = self.taste_length * unit(new.vectors[sources])
        vectors[:, :-1] += self._reader(target_type, new.part).parts(window_of(events.spans))
        vectors[:, -1] = 1
        new.vectors[sources] = vectors

    def facts(self) -> dict[str, object]:
        return {"learned from times": f"{self.settings.source_type} to {self.settings.target_type}"}

    def scorer(self, nodes: NodeVectors, part: PartReader) -> HistoryScorer:
        source_type, target_type = _ends(nodes, self.settings)
        queries = nodes.vectors
        if source_type is target_type:
            queries = queries.copy()
            queries[target_type.nodes] = required(part, QUERIES)
        events = required(part, EVENTS)
        # The sources' vectors were made without the targets that have left the input.
        has_left = nodes.has_vector & ~nodes.listable
        return HistoryScorer(
            queries,
            nodes.vectors,
            ends=(source_type, target_type),
            weights=self.settings.weights,
            clock=self.clock,
            taste_length=self.taste_length,
            events=events.filter(~has_left[events.targets]) if has_left.any() else events,
            follow_table=required(part, FOLLOWERS),
            companion_table=part(COMPANIONS),
            reader=self._reader(target_type, part),
        )

    def _set_trends(self, nodes: NodeVectors, target_type: NodeType, events: Events) -> None:
        self.clock = clock_of(events.times, self.settings.span_lengths)
        trends = counts.trends(recent_counts(events, self.clock)[target_type.nodes])
        weights = np.array(self.settings.weights.trends, np.float32)
        # Around zero, the trends least disturb the cosines between targets.
        middle = counts.middle_of(trends, weights)
        # A trend that favours what is rare says nothing for a target that no one has had.
        self.cold_trend = min(float(counts.trends(np.zeros_like(weights)) @ weights - middle), 0.0)
        own_trends = np.where(trends[:, 0] > 0, trends @ weights - middle, self.cold_trend)
        np.copyto(nodes.vectors[target_type.nodes, -1], own_trends, where=nodes.listable[target_type.nodes])

    def _reader(self, target_type: NodeType, part: PartReader) -> Reader:
        past = required(part, PAST_ROWS)
        dim = past.shape[1]
        encoder = Encoder(Head.of(required(part, HEAD_ROWS), dim), addresses_of(past), target_type.start)
        return Reader(encoder, np.float32(self.settings.weights.history**0.5) * required(part, AXES)[:dim], past)


def _ends(nodes: NodeVectors, settings: HistorySettings) -> tuple[NodeType, NodeType]:
    return nodes.of_type(settings.source_type)[0], nodes.of_type(settings.target_type)[0]
