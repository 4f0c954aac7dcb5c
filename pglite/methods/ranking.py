"""--task recommend: rows that are summed over the graph's hops and rank each node's edges, and with times histories."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import msgspec
import numpy as np

from pglite._support.machine import ceil_div
from pglite.backends.backend import Backend
from pglite.errors import DataError, quoted
from pglite.graph.ranking import Scorer
from pglite.graph.typed_graph import TypedGraph
from pglite.methods.method import Method, Needs
from pglite.options.run import RunOptions
from pglite.training.history.learner import n_predictable
from pglite.training.history.log import EventLog, rehearse, timed_ends
from pglite.training.history.settings import HistorySettings
from pglite.training.history.trainer import HistoryTrainer, MakeTastes
from pglite.training.propagation.graph import link_graph
from pglite.training.propagation.trainer import Inherited, PropagationTrainer
from pglite.training.trainer import Trainer, TrainState
from pglite.vectors.compose import Compose
from pglite.vectors.features.stages import blending
from pglite.vectors.history import Join, Recall
from pglite.vectors.history_parts import events_of, learned_events
from pglite.vectors.node_vectors import NodeVectors
from pglite.vectors.parts import PartReader
from pglite.vectors.place import Place
from pglite.vectors.propagate import Propagate
from pglite.vectors.stage import Job, Stage

_FEW_STEPS = 8  # Tastes that add little to the other terms get only so many steps in a warm start.
_NODE_BYTES = 100  # This covers a node's scales, masses and drawn negatives.
_EVENT_BYTES = 12
_TRAINING_EVENT_BYTES = 60  # This covers two copies of an event, its place in its history and its chance.
_FOLLOWER_BYTES = 520
_WEIGHING_BYTES = 150_000_000
# From this share of repeats on, the run says that lists leave them out.
_NOTABLE_REPEATS = 0.1
_NOTABLE_EVENTS = 500
_SAMPLE_EVENTS = 1 << 13

log = logging.getLogger("pglite")


class RankingMethod(Method[RunOptions]):
    name = "ranking"
    options_type = RunOptions
    selector = ("task", "recommend")
    implied: ClassVar = {"smooth": 0, "shared_table": True, "device": "cpu", "precision": 32}
    limits = "has no walks, chooses its own settings and runs on one machine's CPU"
    loss_unit = "steps"

    def __init__(self, options: RunOptions, job: Job) -> None:
        super().__init__(options, job)
        self._ends = timed_ends(job.whole_graph)
        last = None if job.last is None else job.last.stage(Recall)
        self._inherited = None if last is None else last.settings
        if self._inherited is not None:
            self._require_times(self._inherited)
        has_times = any("time" in each.columns for each in job.inputs.schema.edges[:1]) if job.inputs.schema else False
        if job.inputs.graph is not None and has_times and self._ends is None:
            self.warnings.append("this Graph has not kept its times; to learn from them, load it with task='recommend'")

    def trainer(self, backend: Backend) -> Trainer:
        job = self.job
        inherited = None
        if job.last is not None and (last := job.last.stage(Propagate)) is not None:
            settings = last.settings
            if self._inherited is not None and not self._inherited.is_taste_telling(n_trials=2):
                settings = msgspec.structs.replace(settings, steps=min(settings.steps, _FEW_STEPS))
            inherited = Inherited(settings, partial(job.last.last_trained, job.graph.node_types))
        make_tastes = partial(
            PropagationTrainer, partial(link_graph, job.graph, job.inputs.edge_ends), self.options, inherited, job.warn
        )
        return self._history_trainer(make_tastes) or make_tastes(None)

    def stages(self, state: TrainState) -> list[Stage]:
        assert state.search is not None
        assert state.search.chosen is not None
        tastes = [Compose(), Propagate(state.search.chosen)]
        placing = [*blending(self.job), Place("short")]
        settings = None if state.history is None else state.history.settings
        return [*tastes, *placing] if settings is None else [*tastes, Join(settings), *placing, Recall(settings)]

    def report(self, state: TrainState) -> dict[str, Any]:
        assert state.search is not None
        history = None if state.history is None else state.history.settings
        self._speak_of_repeats(history)
        return {"settings": state.search.chosen, "trials": state.search.trials, "history": history}

    @classmethod
    def needs(cls, options: RunOptions, graph: TypedGraph, n_nodes: int) -> Needs:
        packed = n_nodes * 2 * ceil_div(options.dim, 16) * 16
        links = 8 * graph.n_entries * (2 if graph.has_directed_edges else 1)
        # Training has four packed matrices and one of floats, and its links with and without the tuning edges.
        training = 6 * packed + 2 * links + n_nodes * _NODE_BYTES
        exporting = 3 * packed + links
        parts = 8 * n_nodes + 8 * graph.n_edges
        ends = timed_ends(graph)
        if ends is None:
            return Needs(training=training, exporting=exporting, checkpoint=packed, parts=parts)
        n_targets = len(ends[1].ids)
        n_events = graph.n_entries if ends[0] is ends[1] else graph.n_edges
        rows = n_targets * 4 * ceil_div(options.dim, 16) * 16
        return Needs(
            # A target has two more rows in the tables, and weighing makes three copies. The histories and the tastes
            # are trained in turn.
            training=5 * rows + max(training + _WEIGHING_BYTES, packed + links + n_events * _TRAINING_EVENT_BYTES),
            exporting=exporting + 6 * rows + n_events * 4 * _EVENT_BYTES,
            checkpoint=packed + 2 * rows,
            parts=parts + 2 * rows + n_events * _EVENT_BYTES + n_targets * _FOLLOWER_BYTES,
        )

    @classmethod
    def scorer(cls, nodes: NodeVectors, stages: Sequence[Stage], part: PartReader) -> Scorer:
        last = stages[-1]
        return last.scorer(nodes, part) if isinstance(last, Recall) else super().scorer(nodes, stages, part)

    def _history_trainer(self, make_tastes: MakeTastes) -> Trainer | None:
        """It is None if the run does not learn from times."""
        job = self.job
        if self._ends is None:
            return None
        ends = self._ends
        events = events_of(job, ends)
        has_replies = ends[0] is ends[1] and job.graph.edge_types[0].directed
        usual_targets = np.unique(events.targets[:: 1 + len(events) // _SAMPLE_EVENTS])
        log_with = partial(EventLog, *ends, has_replies, usual_targets, partial(events_of, job, ends))
        learned = None if job.last is None else learned_events(job.last, job.graph)
        if learned is not None:
            return HistoryTrainer(log_with(~events.among(learned)), None, self._inherited, make_tastes, self.options)
        # The last number of a vector is for trends, so one alone would leave none for the rest.
        may_learn = self.options.dim > 1
        if job.last is not None:
            if may_learn and n_predictable(events) >= _NOTABLE_EVENTS:
                job.warn(
                    "the last run did not learn from times, so this one does not; a run without --warm-start would"
                )
            return None
        if may_learn and (rehearsal := rehearse(job.graph, job.inputs, events, ends)) is not None:
            return HistoryTrainer(log_with(rehearsal.is_later), rehearsal, None, make_tastes, self.options)
        log.info("the times are not learned from, since too few sources have both early and late edges")
        return None

    def _require_times(self, last: HistorySettings) -> None:
        names = None if self._ends is None else tuple(each.name for each in self._ends)
        if names != (last.source_type, last.target_type):
            raise DataError(
                f"expected times on first edges from {quoted(last.source_type)} to {quoted(last.target_type)}, "
                "which the last run learned from, found none",
                advice="give them, or train afresh",
                subject="--warm-start",
            )

    def _speak_of_repeats(self, history: HistorySettings | None) -> None:
        if history is not None:
            share = history.repeat_share
            edges = "the latest edges"
        else:
            first = self.job.whole_graph.edge_types[0]
            share = first.lists.count_repeats(first.directed)[0] / max(first.n_edges, 1)
            edges = "the edges"
        if share >= _NOTABLE_REPEATS:
            log.info("%.0f%% of %s repeat a pair; lists hold such targets only with --include-seen", 100 * share, edges)
