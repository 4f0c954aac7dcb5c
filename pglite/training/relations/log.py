"""The triples that a run learns from, and what each of its fits needs to know of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Floats, Offsets
from pglite._support.machine import slices
from pglite.graph.edge_type import EdgeType
from pglite.graph.entries import Entries
from pglite.graph.node_type import NodeType
from pglite.graph.relations.catalog import Catalog
from pglite.graph.relations.triples import Facts, Longs, Triples, run_starts
from pglite.scratch.partitions import Partitions

# A node's penalty in each of its triples falls with its degree to this power, so that hubs keep their many answers.
_DEGREE_POWER = -0.3
_MEDIAN_SAMPLE = 1 << 16
_PART_ENTRIES = 1 << 18


class EntryGroups(NamedTuple):
    """The entries, in groups that have one way and one bucket. Those that have the same reach stand together."""

    entries: Longs
    offsets: Offsets
    # Each group has the start and the stop of the nodes that could answer, and the partitions of its nodes and answers.
    reaches: Longs


@dataclass(frozen=True)
class TripleLog:
    catalog: Catalog
    node_types: Sequence[NodeType]
    triples: Triples
    totals: Floats | None  # This is the summed weight of each entry's edges. It is None if all have the same.

    @classmethod
    def of(cls, catalog: Catalog, edge_types: Sequence[EdgeType], node_types: Sequence[NodeType]) -> "TripleLog":
        facts = catalog.facts_in(edge_types, node_types)
        triples = Triples.of(facts, node_types[-1].nodes.stop, len(catalog))
        if facts.weights is None and len(triples) == 2 * len(facts.heads):
            return cls(catalog, node_types, triples, None)
        keys = triples.keys_of_facts(facts)
        order = np.argsort(keys)
        weights = np.ones(len(keys)) if facts.weights is None else np.tile(facts.weights.astype(np.float64), 2)[order]
        totals = np.add.reduceat(weights, np.flatnonzero(run_starts(keys[order])))
        totals /= np.median(totals[:: 1 + len(totals) // _MEDIAN_SAMPLE])
        return cls(catalog, node_types, triples, np.clip(totals, 1e-6, 1e30).astype(np.float32))

    def filter(self, kept: NDArray[np.bool_]) -> "TripleLog":
        return replace(
            self, triples=self.triples.filter(kept), totals=None if self.totals is None else self.totals[kept]
        )

    def facts(self) -> Facts:
        nodes, ways, answers = self.triples.split()
        return Facts(nodes, ways >> 1, answers, self.totals).take(ways & 1 == 0)

    @cached_property
    def masses(self) -> Floats | None:
        """What each entry counts in the loss. As for tastes, that grows with the logarithm of its total."""
        if self.totals is None:
            return None
        masses = np.log1p(self.totals)
        return np.asarray(masses / masses.mean())

    @cached_property
    def degrees(self) -> Offsets:
        return self.triples.degrees()

    @cached_property
    def penalty_scales(self) -> Floats:
        scales = np.maximum(self.degrees, 1) ** _DEGREE_POWER
        return np.asarray(scales / np.average(scales, weights=self.degrees), np.float32)

    @cached_property
    def counts(self) -> Entries:
        return self.triples.answer_counts()

    @cached_property
    def way_sizes(self) -> Floats:
        ways = np.arange(self.triples.n_ways).repeat(self.counts.lengths())
        return np.bincount(ways, self.counts.values[:, 0], self.triples.n_ways).astype(np.float32)

    def groups(self, partitions: Partitions | None) -> EntryGroups:
        """They are kept, since all trials have the same."""
        if partitions not in self._groups:
            self._groups[partitions] = self._grouped(partitions)
        return self._groups[partitions]

    @cached_property
    def _groups(self) -> dict[Partitions | None, EntryGroups]:
        return {}

    def _grouped(self, partitions: Partitions | None) -> EntryGroups:
        spans = self.catalog.answer_spans(self.node_types)
        ranks = np.argsort(np.lexsort(spans.T[::-1]))
        count = 1 if partitions is None else partitions.count
        # NumPy sorts 16-bit numbers by radix, which is several times as fast.
        codes = np.empty(len(self.triples), np.min_scalar_type(count**2 * len(spans)))
        for part in slices(len(codes), _PART_ENTRIES):
            nodes, ways, answers = self.triples.split(part)
            own = ranks[ways]
            if partitions is not None:
                own += (partitions.of(nodes).astype(np.int64) * count + partitions.of(answers)) * len(spans)
            codes[part] = own
        entries = np.argsort(codes, kind="stable")
        starts = np.flatnonzero(run_starts(codes[entries]))
        buckets, own_ranks = np.divmod(codes[entries[starts]].astype(np.int64), len(spans))
        reaches = np.column_stack([spans[np.argsort(ranks)[own_ranks]], *np.divmod(buckets, count)])
        return EntryGroups(entries, np.append(starts, len(entries)), reaches)
