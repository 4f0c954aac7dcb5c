"""--task recommend: it ranks each node's edges by tastes, by their order in time, and by their relations."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import msgspec
import numpy as np

from pglite._support.machine import ceil_div
from pglite.backends.backend import Backend
from pglite.errors import DataError, quoted
from pglite.graph.adjacency import Adjacency
from pglite.graph.node_type import NodeType
from pglite.graph.ranking import Scorer
from pglite.graph.relations.catalog import Catalog, catalog_of, may_have_relations, names_of
from pglite.graph.relations.triples import Triples
from pglite.graph.typed_graph import TypedGraph
from pglite.loaders.reading.names import names_predicates
from pglite.methods.method import EdgeTraits, Method, Needs
from pglite.options.run import RunOptions
from pglite.training.history.kinds import with_ways
from pglite.training.history.learner import n_predictable
from pglite.training.history.log import EventLog, rehearse, timed_ends
from pglite.training.history.settings import HistorySettings
from pglite.training.history.trainer import HistoryTrainer, MakeTastes
from pglite.training.propagation.companions import N_COMPANIONS, TasteScorer
from pglite.training.propagation.graph import link_graph
from pglite.training.propagation.roles import role_graph, roles_in
from pglite.training.propagation.settings import SearchState
from pglite.training.propagation.trainer import Inherited, Judge, PropagationTrainer
from pglite.training.relations.log import TripleLog
from pglite.training.relations.operators import Fit, OperatorTrainer
from pglite.training.relations.rules import are_kinds_of_event
from pglite.training.relations.settings import RelationSettings
from pglite.training.relations.trainer import RelationTrainer
from pglite.training.trainer import Trainer, TrainState
from pglite.vectors.compose import Compose
from pglite.vectors.features.stages import blending
from pglite.vectors.history import Join, Recall
from pglite.vectors.history_parts import events_of, kind_parts, learned_events
from pglite.vectors.node_vectors import NodeVectors
from pglite.vectors.parts import PartReader, required
from pglite.vectors.place import Place
from pglite.vectors.propagate import Propagate
from pglite.vectors.relate import Relate, stored_triples
from pglite.vectors.stage import Job, Stage

_FEW_STEPS = 8  # Tastes that add little to the other terms get only so many steps in a warm start.
_NODE_BYTES = 100  # This covers a node's scales, masses and drawn negatives.
_EVENT_BYTES = 12
_TRAINING_EVENT_BYTES = 60  # This covers two copies of an event, its place in its history and its chance.
_TRAINING_ENTRY_BYTES = 70  # This covers an entry with and without the tuning triples, its count and its places.
_EXPORTED_ENTRY_BYTES = 40
_DISK_ENTRY_BYTES = 70  # From disk, the triples stay in memory.
_SCORING_BYTES = 50_000_000
_MOST_KINDS = 8  # Rarer kinds of event count only in the history of all.
_FOLLOWER_BYTES = 520
_COMPANIONS_PER_EDGE = 12
_COMPANION_EDGE_BYTES = 50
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
        self._last_relate = None if job.last is None else job.last.stage(Relate)
        self._catalog = _catalog_for(job.whole_graph, self._last_relate)
        self._ends = timed_ends(job.whole_graph)
        last = None if job.last is None else job.last.stage(Recall)
        self._inherited = None if last is None else last.settings
        if self._inherited is not None:
            self._require_times(self._inherited)
        read = job.inputs.schema.edges[0].columns if job.inputs.schema and job.inputs.schema.edges else {}
        first = job.whole_graph.edge_types[0]
        for role, is_kept in (("time", self._ends is not None), ("relation", bool(first.relation_names))):
            if job.inputs.graph is not None and role in read and not is_kept:
                self.warnings.append(
                    f"this Graph has not kept its {role}s; to learn from them, load it with task='recommend'"
                )

    def trainer(self, backend: Backend) -> Trainer:
        job = self.job
        catalog = self._catalog
        with_times = self._history_trainer(partial(self._taste_trainer, False))
        # The dot product between two types is a score of their own, so only more than that needs relations.
        if with_times is not None or catalog is None:
            return with_times or self._taste_trainer(False, None)
        needs_relations = catalog.has_rivals or catalog.has_direction
        make_rows = partial(backend.make_node_rows, job.graph)
        is_from_disk = job.graph.scratch is not None
        if job.last is None and (needs_relations or is_from_disk):
            if is_from_disk and catalog.has_few_relations:
                job.warn("from disk only operators are tried, and with so few relations tastes may do better in memory")
            make_tastes = None if is_from_disk else self._taste_trainer
            return RelationTrainer(
                self._triple_log(catalog), job.inputs.edge_ends, make_tastes, make_rows, self.options
            )
        last = self._last_settings
        if last.operators is not None:
            triples = self._triple_log(catalog)
            is_new = ~self._learned_triples(catalog).has(triples.triples.keys)
            return OperatorTrainer(Fit(triples, last.operators, is_new), last.plain_way, self.options, make_rows)
        if needs_relations and not last.n_tuning_triples:
            job.warn(
                "the last run had one score for all relations and directions, and so has this one; "
                "a run without --warm-start would learn each"
            )
        return self._taste_trainer(last.form == "roles", None)

    def stages(self, state: TrainState) -> list[Stage]:
        relations = self._relation_settings(state)
        history = None if state.history is None else state.history.settings
        stages: list[Stage] = [Compose()]
        if state.search is not None:
            settings = state.search.chosen
            assert settings is not None
            if history is not None and not history.uses_companions:
                settings = msgspec.structs.replace(settings, companion_weight=0)
            stages.append(Propagate(settings, has_roles=relations.form == "roles"))
        stages += [] if history is None else [Join(history)]
        stages += blending(self.job)
        stages += [] if self._catalog is None else [Relate(self._catalog, relations)]
        return [*stages, Place("short"), *([] if history is None else [Recall(history)])]

    def report(self, state: TrainState) -> dict[str, Any]:
        history = None if state.history is None else state.history.settings
        self._speak_of_repeats(history)
        search = state.search or SearchState()
        relations = None
        if self._catalog is not None:
            relations = msgspec.structs.asdict(self._relation_settings(state))
            relations["trials"] = [] if state.relations is None else state.relations.trials
        return {"settings": search.chosen, "trials": search.trials, "history": history, "relations": relations}

    @classmethod
    def runs_from_disk(cls, traits: EdgeTraits | None) -> bool:
        return traits is None or (traits.has_relations and not traits.has_times)

    @classmethod
    def scores_in_pieces(cls, stages: Sequence[Stage]) -> bool:
        return any(isinstance(each, Relate) and each.settings.operators is not None for each in stages)

    @classmethod
    def needs(cls, options: RunOptions, graph: TypedGraph, n_nodes: int) -> Needs:
        packed = n_nodes * 2 * ceil_div(options.dim, 16) * 16
        links = 8 * graph.n_entries * (2 if graph.has_directed_edges else 1)
        # Training has two packed matrices, one of floats and one of bytes to search, and its links.
        training = 9 * packed // 2 + 2 * links + n_nodes * _NODE_BYTES
        exporting = 3 * packed + links
        parts = 8 * n_nodes + 8 * graph.n_edges
        ends = timed_ends(graph)
        if len(graph.node_types) > 1 or graph.has_directed_edges:
            n_targets = max(len(each.ids) for each in (graph.node_types if ends is None else ends[1:]))
            companions = 8 * min(N_COMPANIONS * n_targets, _COMPANIONS_PER_EDGE * graph.n_edges) + 8 * graph.n_edges
            # The table is held twice while its pieces are joined.
            training += 2 * companions + _COMPANION_EDGE_BYTES * graph.n_edges
            exporting += 2 * companions + _COMPANION_EDGE_BYTES * graph.n_edges
            parts += companions
        if may_have_relations(graph):
            n_entries = 2 * graph.n_entries if graph.has_directed_edges else graph.n_entries
            ways = sum(len(names_of(each)) for each in graph.edge_types) * 2 * 8 * options.dim
            parts += 8 * n_entries + ways
            exporting += n_entries * _EXPORTED_ENTRY_BYTES
        if may_have_relations(graph) and ends is None:
            # Operators have a matrix of squares and one of vectors to judge, and are trained in turn with the tastes.
            training = max(training, 4 * packed + 3 * ways) + n_entries * _TRAINING_ENTRY_BYTES
            return Needs(
                training=training,
                exporting=exporting,
                checkpoint=2 * packed + 2 * ways,
                parts=parts,
                from_disk=n_entries * _DISK_ENTRY_BYTES + 3 * ways + _SCORING_BYTES,
            )
        if ends is None:
            return Needs(training=training, exporting=exporting, parts=parts)
        n_targets = len(ends[1].ids)
        n_events = graph.n_entries if ends[0] is ends[1] else graph.n_edges
        rows = n_targets * 4 * ceil_div(options.dim, 16) * 16
        return Needs(
            # A target has two more rows in the tables, and weighing makes three copies. The histories and the tastes
            # are trained in turn.
            training=5 * rows + max(training + _WEIGHING_BYTES, packed + links + n_events * _TRAINING_EVENT_BYTES),
            exporting=exporting + 6 * rows + n_events * 4 * _EVENT_BYTES,
            checkpoint=2 * rows,
            parts=parts + 2 * rows + n_events * _EVENT_BYTES + n_targets * _FOLLOWER_BYTES,
        )

    @classmethod
    def scorer(cls, nodes: NodeVectors, stages: Sequence[Stage], part: PartReader) -> Scorer:
        relate = next((each for each in stages if isinstance(each, Relate)), None)
        last = stages[-1]
        if not isinstance(last, Recall):
            by_stage = (each.scorer(nodes, part) for each in stages if isinstance(each, Propagate))
            tastes = next(by_stage, TasteScorer(nodes.vectors, nodes.vectors))
            return tastes if relate is None else relate.scorer(nodes, part, tastes)
        scorer = last.scorer(nodes, part)
        if relate is None:
            return scorer
        kinds = {name: required(part, own) for name, own in kind_parts(last.settings.kinds).items()}
        return with_ways(scorer, relate.catalog, last.settings, kinds)

    @property
    def _last_settings(self) -> RelationSettings:
        return RelationSettings() if self._last_relate is None else self._last_relate.settings

    def _relation_settings(self, state: TrainState) -> RelationSettings:
        return (state.relations and state.relations.chosen) or self._last_settings

    def _triple_log(self, catalog: Catalog) -> TripleLog:
        return TripleLog.of(catalog, self.job.graph.edge_types, self.job.graph.node_types)

    def _learned_triples(self, catalog: Catalog) -> Triples:
        """Those that the last run trained on."""
        last = self.job.last
        assert last is not None
        stored = stored_triples(last, self.job.graph.node_types, catalog)
        assert stored is not None
        nodes, _, answers = stored.split()
        return stored.filter(last.last_trained(self.job.graph.node_types).has(nodes, answers))

    def _taste_trainer(self, has_roles: bool, judge: Judge | None) -> PropagationTrainer:
        job = self.job
        graph = job.graph

        def read_trained() -> Adjacency:
            assert job.last is not None
            if not has_roles or self._catalog is None:
                return job.last.last_trained(graph.node_types)
            return role_graph(graph.node_types, self._learned_triples(self._catalog).facts()).links

        inherited = None
        if job.last is not None and (last := job.last.stage(Propagate)) is not None:
            settings = last.settings
            if self._inherited is not None and not self._inherited.is_taste_telling(n_trials=2):
                settings = msgspec.structs.replace(settings, steps=min(settings.steps, _FEW_STEPS))
            inherited = Inherited(settings, read_trained)
        make_graph = (
            partial(roles_in, graph, graph.edge_types)
            if has_roles
            else partial(link_graph, graph, job.inputs.edge_ends)
        )
        return PropagationTrainer(make_graph, self.options, inherited, job.warn, judge)

    def _history_trainer(self, make_tastes: MakeTastes) -> Trainer | None:
        """It is None if the run does not learn from times."""
        job = self.job
        if self._ends is None:
            return None
        ends = self._ends
        kinds = self._kinds(ends)
        if self._inherited is None and kinds and self._are_facts(len(kinds), ends):
            log.info("the times are not learned from, since the relations are facts rather than kinds of event")
            return None
        parts = kind_parts(kinds[:_MOST_KINDS] if self._inherited is None else self._inherited.kinds)
        readers = {kind: partial(events_of, job, ends, kind, part) for kind, part in parts.items()}
        events = events_of(job, ends)
        has_replies = ends[0] is ends[1] and job.graph.edge_types[0].directed
        usual_targets = np.unique(events.targets[:: 1 + len(events) // _SAMPLE_EVENTS])
        log_with = partial(EventLog, *ends, has_replies, usual_targets, partial(events_of, job, ends), kinds=readers)
        learned = None if job.last is None else learned_events(job.last, job.graph)
        if learned is not None:
            return HistoryTrainer(log_with(~events.among(learned)), None, self._inherited, make_tastes, self.options)
        # The last number of a vector is for trends, so one alone would leave none for the rest.
        may_learn = self.options.dim > 1
        if job.last is not None:
            if may_learn and self._last_settings.operators is None and n_predictable(events) >= _NOTABLE_EVENTS:
                job.warn(
                    "the last run did not learn from times, so this one does not; a run without --warm-start would"
                )
            return None
        by_kind = (own for read in readers.values() if len(own := read()))
        if may_learn and (rehearsal := rehearse(job.graph, job.inputs, events, by_kind, ends)) is not None:
            return HistoryTrainer(log_with(rehearsal.is_later), rehearsal, None, make_tastes, self.options)
        log.info("the times are not learned from, since too few sources have both early and late edges")
        return None

    def _are_facts(self, n_kinds: int, ends: tuple[NodeType, NodeType]) -> bool:
        """Whether it is a knowledge graph with dates. Between two types, its column must be named like one's too."""
        assert self._catalog is not None
        schemas = [] if self.job.inputs.schema is None else self.job.inputs.schema.edges
        columns = [each.columns["relation"].name or "" for each in schemas if "relation" in each.columns]
        if ends[0] is not ends[1] and not any(map(names_predicates, columns)):
            return False
        graph = self.job.graph
        timed = [each for each in graph.edge_types if each.timed is not None]
        return n_kinds > _MOST_KINDS or not are_kinds_of_event(self._catalog.triples_in(timed, graph.node_types))

    def _kinds(self, ends: tuple[NodeType, NodeType]) -> list[str]:
        """The relations that have times between these types, if there are several. The commonest come first."""
        if self._catalog is None:
            return []
        graph = self.job.graph
        timed = [each for each in graph.edge_types if each.timed is not None]
        heads, relations, tails, _ = self._catalog.facts_in(timed, graph.node_types)
        fits = (ends[0].has(heads) & ends[1].has(tails)) | (ends[0].has(tails) & ends[1].has(heads))
        numbers, counts = np.unique(relations[fits], return_counts=True)
        names = [self._catalog.relations[number].name for number in numbers[np.argsort(-counts, kind="stable")]]
        return names if len(names) > 1 else []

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
        elif self._catalog is not None and self._catalog.default is None:
            return  # A pair may well have several relations.
        else:
            first = self.job.whole_graph.edge_types[0]
            share = first.lists.count_repeats(first.directed)[0] / max(first.n_edges, 1)
            edges = "the edges"
        if share >= _NOTABLE_REPEATS:
            log.info("%.0f%% of %s repeat a pair; lists hold such targets only with --include-seen", 100 * share, edges)


def _catalog_for(graph: TypedGraph, last: Relate | None) -> Catalog | None:
    """It is None for a graph that has one kind of edge, whose direction means nothing or follows from its types."""
    if last is not None:
        return catalog_of(graph, last.catalog)
    catalog = catalog_of(graph, None) if may_have_relations(graph) else None
    return catalog if catalog is not None and (len(catalog) > 1 or catalog.has_direction) else None
