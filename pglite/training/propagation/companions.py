"""The sparse term of a ranking: a target's companions are the others that its sources have too.

Vectors of a hundred numbers blur the small groups of targets that always go together, and these counts restore them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pglite._support.arrays import Floats, Rows
from pglite._support.machine import ordered_map
from pglite.graph.adjacency import Adjacency
from pglite.graph.entries import Entries, offsets_of, stacked
from pglite.graph.ranking import BoostedScorer, Queries
from pglite.graph.sessions import Sessions
from pglite.training.propagation.graph import LinkGraph

N_COMPANIONS = 200  # A target keeps this many, so the table's size is linear in the targets.
_MOST_EDGES = 256  # A busier node counts by an even sample of its edges, so that no cost grows with a degree's square.
# A walk from a target over a source to a companion is divided by their degrees to these powers.
_TARGET_POWER = 0.6
_SOURCE_POWER = 0.6
_COMPANION_POWER = 0.45
_PART_WALKS = 1 << 21


class Companions(NamedTuple):
    """Both have a row for each node."""

    liked: Entries  # These are a source's targets, each by its weight over the root of the source's degree.
    table: Entries

    @classmethod
    def of(cls, graph: LinkGraph, n_threads: int) -> "Companions":
        sources, targets = graph.main_ranking.source_type.nodes, graph.main_ranking.target_type.nodes
        degrees = graph.degrees
        forth, back = _sampled(graph.links, sources, targets), _sampled(graph.links, targets, sources)
        onward = forth.scaled(degrees**-_SOURCE_POWER, degrees**-_COMPANION_POWER)
        back = back.scaled(degrees**-_TARGET_POWER, np.ones_like(degrees))

        def count(nodes: slice) -> Entries:
            own = np.arange(nodes.start, nodes.stop)
            walks = back.take(own).through(onward)
            walks.values[walks.nodes == own.repeat(walks.lengths())] = -np.inf
            return walks.largest(N_COMPANIONS)

        n_walks = np.r_[0, forth.lengths()[back.nodes].cumsum()][back.offsets] + N_COMPANIONS * np.arange(
            len(back.offsets)
        )
        cuts = n_walks.searchsorted(np.arange(_PART_WALKS, n_walks[-1], _PART_WALKS)).tolist()
        bounds = sorted({0, *cuts, len(degrees)})
        table = stacked(list(ordered_map(count, (slice(*ends) for ends in pairwise(bounds)), n_threads)))
        liked = forth.scaled(degrees**-0.5, np.ones_like(degrees))
        if graph.n_roles == 1:
            return cls(liked, table)
        n_nodes = np.int32(len(degrees) // 2)
        return cls(
            Entries(liked.offsets[: n_nodes + 1], liked.nodes - n_nodes, liked.values),
            Entries(table.offsets[n_nodes:], table.nodes - n_nodes, table.values),
        )


@dataclass(frozen=True, kw_only=True)
class TasteScorer(BoostedScorer):
    """It adds the companions of a source's targets, times their weight and the length of its query."""

    companions: Companions | None = None
    companion_weight: float = 0

    @property
    def has_companions(self) -> bool:
        return bool(self.companion_weight)

    def ask(self, nodes: Rows) -> Queries:
        vectors = self.vectors_of(nodes)
        if self.companions is None or not self.has_companions:
            return Queries(vectors)
        return Queries(
            vectors, [self._weighed(self.companions.liked.take(nodes), vectors).through(self.companions.table)]
        )

    def ask_after(self, sessions: Sessions) -> Queries:
        vectors = self.vectors_after(sessions)
        if self.companions is None or not self.has_companions:
            return Queries(vectors)
        return Queries(vectors, [liked.through(self.companions.table) for liked in self._liked(sessions, vectors)])

    def vectors_after(self, sessions: Sessions) -> Floats:
        return sessions.tastes(self.queries[sessions.nodes], self.targets)

    def credits(self, session: Sessions, linked: Rows, targets: Rows) -> Iterator[tuple[Rows, Floats]]:
        yield from super().credits(session, linked, targets)
        yield from self.companion_credits(session, targets)

    def companion_credits(self, session: Sessions, targets: Rows) -> Iterator[tuple[Rows, Floats]]:
        if self.companions is not None and self.has_companions:
            for liked in self._liked(session, self.vectors_after(session)):
                lists = np.tile(targets, (len(liked.nodes), 1))
                yield liked.nodes, liked.values * self.companions.table.take(liked.nodes).at_lists(lists)[..., 0]

    def _liked(self, sessions: Sessions, vectors: Floats) -> list[Entries]:
        """The old targets of each source and its new ones, which have the same say as in its taste."""
        assert self.companions is not None
        edges = sessions.edges
        weights = np.ones(len(edges.neighbors), np.float32) if edges.weights is None else edges.weights
        owners = edges.sources()
        values = weights * np.sqrt(edges.degrees()[owners]) / np.maximum(edges.strengths()[owners], 1e-30)
        new = Entries(edges.offsets, edges.neighbors, values.astype(np.float32)[:, None])
        shares = sessions.new_shares()[:, None]
        old = self.companions.liked.take(sessions.nodes)
        return [self._weighed(old, vectors * (1 - shares)), self._weighed(new, vectors * shares)]

    def _weighed(self, liked: Entries, vectors: Floats) -> Entries:
        scales = np.float32(self.companion_weight) * np.linalg.norm(vectors, axis=1)
        return liked._replace(values=liked.values * scales.repeat(liked.lengths())[:, None])


def _sampled(links: Adjacency, sources: slice, targets: slice) -> Entries:
    """The edges from one range of nodes to another. Those that stand for others weigh more."""
    owners = links.sources()
    is_own = (sources.start <= owners) & (owners < sources.stop)
    kept = np.flatnonzero(is_own & (targets.start <= links.neighbors) & (links.neighbors < targets.stop))
    owners = owners[kept]
    degrees = np.bincount(owners, minlength=links.n_nodes)
    strides = np.maximum(degrees / _MOST_EDGES, 1).astype(np.float32)[owners]
    places = np.arange(len(kept)) - offsets_of(degrees)[owners]
    is_drawn = places // strides != (places - 1) // strides
    values = strides if links.weights is None else strides * links.weights[kept]
    offsets = offsets_of(np.bincount(owners[is_drawn], minlength=links.n_nodes))
    return Entries(offsets, links.neighbors[kept[is_drawn]], values[is_drawn, None])
