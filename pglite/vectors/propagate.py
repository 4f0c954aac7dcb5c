"""The stage that sums rows over the graph's hops, as the trainer of rankings did."""

import numpy as np

from pglite._support.arrays import Floats, addresses_of
from pglite._support.machine import slices
from pglite.graph.adjacency import Adjacency
from pglite.training.propagation.companions import Companions, TasteScorer
from pglite.training.propagation.graph import LinkGraph, link_graph
from pglite.training.propagation.learner import Learner
from pglite.training.propagation.negatives import negatives_per_source
from pglite.training.propagation.popularity import leaned, leanings_at, popular_direction
from pglite.training.propagation.propagator import Propagator
from pglite.training.propagation.roles import joined_roles, parted_roles, roles_in
from pglite.training.propagation.settings import ChosenSettings
from pglite.training.propagation.trainer import CLOSING_STEPS
from pglite.vectors.node_vectors import NodeVectors
from pglite.vectors.parts import PartReader, entries_part, required
from pglite.vectors.stage import Stage, Work

LIKED = entries_part("liked")
COMPANIONS = entries_part("companions")

_PART_NODES = 1 << 13


class Propagate(Stage):
    settings: ChosenSettings
    has_roles: bool = False

    def apply(self, work: Work) -> None:
        whole = work.job.graph
        graph = roles_in(whole, whole.edge_types) if self.has_roles else link_graph(whole, work.job.inputs.edge_ends)
        if work.held_out is not None:
            held_out = roles_in(whole, work.held_out.by_type).links if self.has_roles else work.held_out.edges
            self._learn_held_out(work, graph, held_out)
        vectors = parted_roles(work.nodes.vectors) if self.has_roles else work.nodes.vectors
        rows = addresses_of(vectors)
        propagator = Propagator(len(vectors), vectors.shape[1], work.job.n_threads)
        propagator.on_parts(graph, lambda part: propagator.kernels.pack_rows(rows[part], None, propagator.inputs[part]))
        units = propagator.units(graph, self.settings.step.hops)
        propagator.unpack(graph, units, propagator.exported_lengths(graph, self.settings.lengths), vectors)
        if graph.main_ranking.may_lean:
            self._lean(vectors, graph)
            if self.settings.companion_weight:
                work.parts[LIKED], work.parts[COMPANIONS] = Companions.of(graph, work.job.n_threads)
        if self.has_roles:
            np.copyto(work.nodes.vectors, joined_roles(vectors, graph), where=work.nodes.has_vector[:, None])

    def carry(self, work: Work) -> None:
        """A node for which today's edges give no row keeps the one that it had, as it keeps its vector."""
        last = work.job.last
        assert last is not None
        n_nodes = len(work.nodes.statuses)
        places, last_places = map(work.nodes.matching, (work.job.graph.node_types, last.labels.types))
        for part in (each for each in (LIKED, COMPANIONS) if each in work.parts):
            today = work.parts[part].renumbered(places, n_nodes)
            stored = last.read(part)
            work.parts[part] = today if stored is None else today.filled_from(stored.renumbered(last_places, n_nodes))

    def scorer(self, nodes: NodeVectors, part: PartReader) -> TasteScorer:
        table = part(COMPANIONS)
        companions = None if table is None else Companions(required(part, LIKED), table)
        return TasteScorer(
            nodes.vectors, nodes.vectors, companions=companions, companion_weight=self.settings.companion_weight
        )

    def _learn_held_out(self, work: Work, graph: LinkGraph, held_out: Adjacency) -> None:
        """The vectors are a copy. The tables must never learn the edges, or no later run could score them."""
        learner = Learner(
            work.nodes.vectors, None, work.options, negatives_per_source(graph), work.job.n_threads, graph.n_roles
        )
        learner.pace_by(graph, graph.links.without(held_out), CLOSING_STEPS)
        for number in range(CLOSING_STEPS):
            learner.step(graph, self.settings.step, number + 1, 1 - number / CLOSING_STEPS)

    def _lean(self, vectors: Floats, graph: LinkGraph) -> None:
        ranking = graph.main_ranking
        direction = popular_direction(vectors, graph.links.strengths(), ranking.target_type)
        leanings = leanings_at(graph.links.degrees()[ranking.sources], self.settings.leanings)
        for part in slices(len(leanings), _PART_NODES):
            sources = ranking.sources[part]
            vectors[sources] = leaned(vectors[sources], direction, leanings[part])
