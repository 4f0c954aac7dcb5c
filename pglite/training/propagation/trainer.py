"""The trainer that learns to rank by propagation. Its unit of work is one step for the whole graph."""

import logging
from collections.abc import Callable, Generator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pglite._support.arrays import Floats
from pglite._support.machine import thread_count
from pglite.errors import BadInputError
from pglite.graph.adjacency import Adjacency
from pglite.options.run import RunOptions
from pglite.training.newcomers import start_from_neighbors
from pglite.training.propagation import search
from pglite.training.propagation.companions import Companions
from pglite.training.propagation.graph import LinkGraph
from pglite.training.propagation.learner import Learner
from pglite.training.propagation.negatives import negatives_per_source
from pglite.training.propagation.settings import ChosenSettings, LengthSettings, SearchState, StepSettings, Trial
from pglite.training.propagation.tuning import TuningEdges, split_off_tuning
from pglite.training.slot_index import SlotIndex
from pglite.training.table_group import TableGroup
from pglite.training.trainer import CURVE_POINTS, Advance, Arrays, Diverged, Trainer, TrainState

# A fit that goes on from a trial's rows takes so many of its last steps again, and learns the tuning edges in them.
CLOSING_STEPS = 6
# Settings may no longer suit a graph that has grown or shrunk by this factor since they were chosen.
_STALE_FACTOR = 4

log = logging.getLogger("pglite")


class Inherited(NamedTuple):
    """What a warm start knows of the last run."""

    settings: ChosenSettings
    read_trained: Callable[[], Adjacency]  # It gives the pairs that the last run trained on.


class Judge(NamedTuple):
    """A trainer that joins these vectors with terms of its own. It supplies the tuning edges."""

    tuning: TuningEdges
    # It is shown the vectors of each best trial so far, and the queries of the tuning edges' sources.
    look: Callable[[Floats, Floats], None]
    wants_better: Callable[[int], bool]  # It is asked after each trial, and told their number.
    # Before each look, it is given any companions, and the weight that they would have beside the vectors alone.
    take_companions: Callable[[Companions, float], None]


class PropagationTrainer(Trainer):
    """It tries settings without its tuning edges, and then fits on all edges.

    A warm start keeps the `inherited` settings. Its rows have seen the tuning edges, and other settings would move
    every vector.
    """

    def __init__(
        self,
        make_graph: Callable[[], LinkGraph],
        options: RunOptions,
        inherited: Inherited | None,
        warn: Callable[[str], None],
        judge: Judge | None = None,
    ) -> None:
        self._make_graph = make_graph
        self._options = options
        self._inherited = inherited
        self._warn = warn
        self._judge = judge
        self._companions: Companions | None = None  # These are counted without the tuning edges.
        self._n_threads = thread_count(options.threads)

    def start(self, tables: TableGroup, slots: SlotIndex | None, state: TrainState, saved: Arrays | None) -> float:
        # The judge's graph is nearly the same, and the whole one would take its memory through all trials.
        graph = self._graph if self._judge is None else self._judge.tuning.graph
        if not graph.rankings:
            raise BadInputError("expected an edge between two different nodes to learn from, found none")
        if state.search is None:
            state.search = SearchState()
        self._state = state
        self._progress = state.search
        self._tables = tables
        self._slots = slots
        self._search = search.plan_search(graph, self._options.dim // graph.n_roles)
        n_negatives = negatives_per_source(graph)
        self._tuning = None
        if self.is_done():
            return 1
        if self._progress.chosen is None and self._inherited is None:
            self._tuning = (
                self._judge.tuning if self._judge else split_off_tuning(self._graph, self._graph.main_ranking)
            )
        if self._tuning is not None and self._judge is None:
            graph = self._tuning.graph
            del self._graph  # The trials need its memory, and it is soon made again.
        self._learner = Learner(tables, slots, self._options, n_negatives, self._n_threads, graph.n_roles)
        if self._inherited is not None:
            learned = self._inherited.read_trained()
            self._learner.pace_by(self._graph, learned, self._inherited.settings.steps, _new_slot_share(tables))
        if saved is not None and (self._progress.trials or self._progress.chosen):
            return self._share_done()
        if self._inherited is not None:
            self._start_warm(self._inherited.settings)
        elif self._tuning is None:
            defaults = ChosenSettings(search.DEFAULT_STEPS, StepSettings(), LengthSettings(), self._n_edges, 0)
            self._progress.chosen = self._progress.chosen or defaults
            self._reset()
        else:
            self._start_next_trial()
        return self._share_done()

    def train(self, is_due: Callable[[], bool]) -> Generator[Advance, None, None]:
        while not self.is_done():
            before = self._share_done()
            chosen = self._progress.chosen
            if chosen is None:
                self._step_trial(self._progress.trials[-1])
            else:
                self._step(self._graph, chosen.step, chosen.steps)
            yield Advance(max(0.0, self._share_done() - before))
            if self.is_done():
                del self._learner  # Whatever comes next needs none of its memory.
                return
            if is_due():
                return

    def is_searching(self) -> bool:
        return self._progress.chosen is None

    def is_done(self) -> bool:
        return self._progress.chosen is not None and self._progress.n_steps >= self._progress.chosen.steps

    def finish(self) -> None:
        self._log_settings()
        has_edges = self._graph.links.degrees().reshape(self._graph.n_roles, -1).sum(axis=0) > 0
        self._tables.mark_linked(has_edges, self._slots)
        losses = self._state.losses
        self._state.curve = [(losses[point * len(losses) // CURVE_POINTS], 1) for point in range(CURVE_POINTS)]

    @cached_property
    def _graph(self) -> LinkGraph:
        return self._make_graph()

    @property
    def _n_edges(self) -> int:
        return len(self._graph.links.neighbors) // 2

    def _start_warm(self, inherited: ChosenSettings) -> None:
        if not inherited.n_edges / _STALE_FACTOR <= self._n_edges <= inherited.n_edges * _STALE_FACTOR:
            self._warn(
                f"the settings were chosen on {inherited.n_edges:,} edges, and there are now {self._n_edges:,}; "
                "a run without --warm-start would choose them again"
            )
        self._progress.chosen = inherited
        if self._graph.n_roles == 1:
            start_from_neighbors(self._tables, self._graph.links)
        self._learner.shrink(self._graph)

    def _step(self, graph: LinkGraph, settings: StepSettings, n_steps: int) -> None:
        """The steps of a fit shrink evenly towards zero, which settles the noise of the negatives."""
        size = 1 - self._progress.n_steps / n_steps
        self._progress.n_steps += 1
        loss = self._learner.step(graph, settings, self._progress.n_steps, size)
        if not np.isfinite(loss):
            raise Diverged(self._options, f"in step {self._progress.n_steps} the loss became {loss}")
        self._state.losses.append(loss)

    def _step_trial(self, trial: Trial) -> None:
        assert self._tuning is not None
        self._step(self._tuning.graph, trial.settings, trial.steps)
        if self._progress.n_steps < trial.steps:
            return
        trial.score, trial.lengths = self._tuning.score(self._learner, trial.settings.hops, trial.lengths)
        if self._judge is not None and search.best_trial(self._progress.trials) is trial:
            self._complete(trial, self._tuning)
        self._start_next_trial()

    def _complete(self, trial: Trial, tuning: TuningEdges) -> None:
        """Choose what needs no further training, and show the result to any judge."""
        judge = self._judge
        trial.leanings = tuning.leanings(self._learner, trial.settings.hops, trial.lengths)
        with tuning.shown(self._learner, trial) as (vectors, queries):
            if tuning.ranking.may_lean and tuning.can_choose:
                self._companions = self._companions or Companions.of(tuning.graph, self._n_threads)
                trial.companion_weight = tuning.companion_weight(self._companions, vectors, queries, self._n_threads)
                if judge is not None:
                    judge.take_companions(self._companions, trial.companion_weight)
            if judge is not None:
                judge.look(vectors, queries)

    def _start_next_trial(self) -> None:
        """If no trial is left, it starts the fit on all edges."""
        assert self._tuning is not None
        trials = self._progress.trials
        is_enough = (
            self._judge is not None
            and bool(trials)
            and not (self._judge.wants_better(len(trials)) and self._tuning.can_choose)
        )
        trial = None if is_enough else self._search.next_trial(trials)
        if trial is not None:
            trials.append(trial)
            self._reset()
            return
        best = search.best_trial(trials)
        if self._judge is None:
            # The rows at hand are those of the best trial, or of a longer one with the same settings.
            self._complete(best, self._tuning)
        if best is trials[-1] and (is_enough or not self._search.can_restart):
            self._progress.n_steps = max(best.steps // 2, best.steps - CLOSING_STEPS)
            del self._state.losses[self._progress.n_steps :]
        else:
            self._reset()
        n_pairs = len(self._tuning.pairs)
        self._tuning = self._judge = self._companions = None
        self._progress.chosen = ChosenSettings(
            best.steps, best.settings, best.lengths, self._n_edges, n_pairs, best.leanings, best.companion_weight
        )

    def _reset(self) -> None:
        self._learner.reset()
        self._progress.n_steps = 0
        self._state.losses.clear()

    def _log_settings(self) -> None:
        chosen = self._progress.chosen
        assert chosen is not None
        reason = f"chosen on {chosen.n_tuning_edges:,} tuning edges"
        if self._inherited is not None:
            reason = "as in the last run"
        elif not chosen.n_tuning_edges:
            reason = "the defaults, since there are too few edges to choose by"
        log.info(
            "settings (%s): %d steps, %d hops, temperature %g, length power %g, degree power %g",
            reason,
            chosen.steps,
            chosen.step.hops,
            chosen.step.temperature,
            chosen.lengths.length_power,
            chosen.lengths.degree_power,
        )

    def _share_done(self) -> float:
        """While trials are under way, the number of all steps is a guess."""
        progress = self._progress
        n_tried = sum(trial.steps for trial in progress.trials)
        if progress.chosen is None:
            return min(0.9, (n_tried - progress.trials[-1].steps + progress.n_steps) / self._search.expected_steps)
        searched = min(0.9, n_tried / self._search.expected_steps)
        return searched + (1 - searched) * progress.n_steps / progress.chosen.steps


def _new_slot_share(tables: TableGroup) -> float:
    """The share of today's slot values that no run has trained."""
    is_new = [space.table.counts(space.keys) == 0 for space in tables.spaces_of("slot")]
    return sum(int(each.sum()) for each in is_new) / max(1, sum(map(len, is_new)))
