"""The trainer of --task recommend for relations and directions. It tries each form of score, and fits the best."""

import logging
from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from typing import TypeAlias

import numpy as np

from pglite._support.arrays import Floats
from pglite._support.machine import thread_count
from pglite.errors import PgliteError
from pglite.graph.adjacency import EdgeBlock
from pglite.graph.building import adjacency_of
from pglite.graph.edge_type import EdgeEnds
from pglite.graph.relations.catalog import Catalog
from pglite.options.run import RunOptions
from pglite.training.propagation.companions import Companions
from pglite.training.propagation.graph import LinkGraph, link_graph_of
from pglite.training.propagation.roles import joined_roles, role_graph
from pglite.training.propagation.trainer import Judge, PropagationTrainer
from pglite.training.propagation.tuning import TuningEdges
from pglite.training.relations.log import TripleLog
from pglite.training.relations.operators import Fit, MakeRows, OperatorTrainer
from pglite.training.relations.scorer import Operators
from pglite.training.relations.search import OperatorSearch, best_of, to_fit
from pglite.training.relations.settings import CountedWeights, Form, FormTrial, RelationSettings, RelationState
from pglite.training.relations.tuning import TuningTriples, split_off_tuning
from pglite.training.slot_index import SlotIndex
from pglite.training.table_group import TableGroup
from pglite.training.trainer import Advance, Arrays, Trainer, TrainState

# It takes whether nodes have two roles, and a judge.
MakeTastes: TypeAlias = Callable[[bool, Judge | None], PropagationTrainer]

_HOPELESS = 0.9  # Tastes get no further trial if they reach less than this share of the best score.
_HALF_RANK = 6  # The forms are compared by the top of their lists, so the tastes must be tuned for that too.
_SEARCH_SHARE = 0.8  # The progress bar gives this share to the trials.

log = logging.getLogger("pglite")


class RelationTrainer(Trainer):
    """No form wins everywhere. Operators tell relations apart, and tastes do far better on sparse logs."""

    def __init__(
        self,
        triples: TripleLog,
        edge_ends: list[EdgeEnds],
        make_tastes: MakeTastes | None,
        make_rows: MakeRows,
        options: RunOptions,
    ) -> None:
        """Tastes need all rows in memory. Without them, it trains operators."""
        self._make_rows = make_rows
        self._log = triples
        self._edge_ends = edge_ends
        self._make_tastes = make_tastes
        self._options = options
        self._forms: list[Form] = ["operators"] if make_tastes is None else _forms_for(triples.catalog, options.dim)
        self._plain_way = _plain_way(triples.catalog)

    def start(self, tables: TableGroup, slots: SlotIndex | None, state: TrainState, saved: Arrays | None) -> float:
        self._progress = state.relations = state.relations or RelationState()
        self._forms = self._progress.forms = self._progress.forms or self._forms
        self._state = state
        self._tables = tables
        self._slots = slots
        self._tuning = split_off_tuning(self._log) if self._progress.chosen is None else None
        if self._progress.chosen is None and self._tuning is None:
            untried = OperatorSearch(len(self._log.triples)).untried
            self._progress.chosen = RelationSettings("operators", CountedWeights(), untried, self._plain_way)
            log.info("relations: the default settings, since there are too few edges to choose by")
        self._start_next(saved)
        return _SEARCH_SHARE * self._progress.n_forms / len(self._forms)

    def train(self, is_due: Callable[[], bool]) -> Generator[Advance, None, None]:
        progress = self._progress
        while progress.chosen is None:
            with closing(self._trainer.train(is_due)) as advances:
                for advance in advances:
                    yield Advance(advance.share * _SEARCH_SHARE / len(self._forms))
                    if not self._trainer.is_searching():
                        break
            if self._trainer.is_searching():
                return
            self._end_form()
            if is_due():
                return
        for advance in self._trainer.train(is_due):
            yield Advance(advance.share * (1 - _SEARCH_SHARE))

    def is_done(self) -> bool:
        return self._progress.chosen is not None and self._trainer.is_done()

    def finish(self) -> None:
        self._trainer.finish()

    def snapshot(self) -> Arrays:
        return self._trainer.snapshot()

    def _start_next(self, saved: Arrays | None) -> None:
        """Start the trials of the next form, or the fit of the chosen one."""
        chosen = self._progress.chosen
        form = self._forms[self._progress.n_forms] if chosen is None else chosen.form
        self._trainer: OperatorTrainer | PropagationTrainer
        if form != "operators":
            if self._make_tastes is None:
                raise PgliteError(
                    f"this run tries the form {form}, which cannot go on from disk",
                    advice="resume it with more memory, or leave --resume out",
                )
            judge = None if self._tuning is None else self._judge(form, self._tuning)
            self._trainer = self._make_tastes(form == "roles", judge)
        elif self._tuning is not None:
            self._trainer = OperatorTrainer(self._tuning, self._plain_way, self._options, self._make_rows)
        else:
            assert chosen is not None
            assert chosen.operators is not None
            self._trainer = OperatorTrainer(
                Fit(self._log, chosen.operators), self._plain_way, self._options, self._make_rows
            )
        self._trainer.start(self._tables, self._slots, self._state, saved)

    def _end_form(self) -> None:
        progress = self._progress
        del self._trainer  # The next one needs its memory.
        if self._state.search is not None:
            progress.searches[self._forms[progress.n_forms]] = self._state.search
        self._state.search = None
        self._tables.dense = {}
        progress.n_forms += 1
        if progress.n_forms == len(self._forms):
            self._choose()
        self._start_next(None)

    def _choose(self) -> None:
        assert self._tuning is not None
        progress = self._progress
        by_form = {form: best_of(own) for form in self._forms if (own := self._trials_of(form))}
        # The simpler form wins a tie.
        best = best_of([by_form[form] for form in ("tastes", "roles", "operators") if form in by_form])
        n_triples = len(self._tuning.triples) // 2
        operators = None if best.operators is None else to_fit(best.operators, progress.trials)
        plain_way = None if operators is None else self._plain_way
        progress.chosen = RelationSettings(best.form, best.weights, operators, plain_way, n_triples)
        self._state.search = progress.searches.get(best.form)
        progress.searches = {}
        self._tuning = None
        scores = ", ".join(f"{form} {trial.score:.4f}" for form, trial in by_form.items())
        details = "" if operators is None else f", with penalty {operators.penalty:g} and {operators.epochs} epochs"
        log.info("relations: %s%s (MRR on %s tuning triples: %s)", best.form, details, f"{n_triples:,}", scores)

    def _trials_of(self, form: Form) -> list[FormTrial]:
        return [trial for trial in self._progress.trials if trial.form == form]

    def _judge(self, form: Form, tuning: TuningTriples) -> Judge:
        """The propagation trainer chooses its settings on those of the tuning triples that link new pairs."""
        node_types = list(self._log.node_types)
        n_nodes = tuning.triples.n_nodes
        kept = tuning.log.facts()
        heads, _, tails, _ = tuning.triples.facts()
        graph: LinkGraph
        if form == "roles":
            graph = role_graph(node_types, kept)
            tails = tails + np.int32(n_nodes)
        else:
            blocks = [EdgeBlock(np.column_stack([kept.heads, kept.tails]), kept.weights)]
            undirected = adjacency_of(blocks, n_nodes, directed=False, weighted=kept.weights is not None)
            graph = link_graph_of(undirected, node_types, self._edge_ends)
        self._companions: tuple[Companions | None, float] = (None, 0)
        return Judge(
            TuningEdges.among(graph, heads, tails, _HALF_RANK),
            partial(self._look, form, tuning, graph),
            partial(self._has_hope, form),
            self._take_companions,
        )

    def _take_companions(self, companions: Companions, weight: float) -> None:
        self._companions = (companions if weight else None, weight)

    def _look(self, form: Form, tuning: TuningTriples, graph: LinkGraph, vectors: Floats, _: Floats) -> None:
        dim = self._options.dim
        operators = Operators.of_roles(tuning.triples.n_ways, dim) if form == "roles" else None
        vectors = (
            joined_roles(vectors[:, : dim // 2], graph) if form == "roles" else np.ascontiguousarray(vectors[:, :dim])
        )
        verdict = tuning.judge(vectors, operators, thread_count(self._options.threads), *self._companions)
        # Only its latest verdict is of the settings that the propagation trainer will choose.
        self._progress.trials = [
            *(each for each in self._progress.trials if each.form != form),
            FormTrial(form, *verdict),
        ]

    def _has_hope(self, form: Form, _: int) -> bool:
        return self._trials_of(form)[-1].score >= _HOPELESS * max(trial.score for trial in self._progress.trials)


def _forms_for(catalog: Catalog, dim: int) -> list[Form]:
    """The likeliest comes first, so that the trials of the others can end early."""
    if not catalog.has_few_relations:
        return ["operators"]
    if catalog.default is not None and catalog.has_direction and dim % 2 == 0:
        return ["roles", "tastes", "operators"] if len(catalog) == 1 else ["tastes", "operators", "roles"]
    head, tail = catalog.relations[catalog.default or 0].ends[0]
    return ["operators", "tastes"] if head == tail else ["tastes", "operators"]


def _plain_way(catalog: Catalog) -> int | None:
    """Between two types that costs nothing, since the heads' vectors can take the form of their queries."""
    if catalog.default is None or any(head == tail for head, tail in catalog.relations[catalog.default].ends):
        return None
    return 2 * catalog.default
