"""Edges with their relations, as a set that costs eight bytes at each end of an edge, however many relations there are.

A way is a relation in one direction: way 2r leads from the heads of relation r to its tails, and way 2r + 1 back.
A question is a node and a way, and its answers are the nodes that the way leads to from there.
"""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Floats, Offsets, Rows
from pglite._support.machine import slices
from pglite.errors import BadInputError
from pglite.graph.adjacency import Adjacency
from pglite.graph.entries import Entries, offsets_of

Longs: TypeAlias = NDArray[np.int64]
Numbers: TypeAlias = NDArray[np.integer] | int

_PART_ENTRIES = 1 << 20


class Facts(NamedTuple):
    """Edges from their heads to their tails, in any order and with any repeats."""

    heads: Rows
    relations: Rows
    tails: Rows
    weights: Floats | None = None

    def take(self, kept: NDArray[np.bool_] | NDArray[np.integer]) -> "Facts":
        weights = None if self.weights is None else self.weights[kept]
        return Facts(self.heads[kept], self.relations[kept], self.tails[kept], weights)


@dataclass(frozen=True)
class Triples:
    """Each distinct fact as two entries, one for each way. An entry's key counts by node, then way, then answer."""

    keys: Longs  # They ascend.
    n_nodes: int
    n_ways: int

    @classmethod
    def of(cls, facts: Facts, n_nodes: int, n_relations: int) -> "Triples":
        if n_nodes**2 * 2 * n_relations >= 2**63:
            most = (2**62 - 1) // n_nodes**2
            raise BadInputError(f"expected at most {most:,} relations among {n_nodes:,} nodes, found {n_relations:,}")
        empty = cls(np.empty(0, np.int64), n_nodes, 2 * n_relations)
        return empty.with_keys(empty.keys_of_facts(facts))

    def __len__(self) -> int:
        return len(self.keys)

    def with_keys(self, keys: Longs) -> "Triples":
        """Other entries among the same nodes and ways. It sorts `keys` in place."""
        keys.sort()
        return Triples(keys[run_starts(keys)], self.n_nodes, self.n_ways)

    def keys_of(self, nodes: Numbers, ways: Numbers, answers: Numbers) -> Longs:
        return np.asarray((np.asarray(nodes, np.int64) * self.n_ways + ways) * self.n_nodes + answers)

    def keys_of_facts(self, facts: Facts) -> Longs:
        """Those of the ways forward, and then those of the ways back."""
        heads, relations, tails, _ = facts
        return np.concatenate(
            [self.keys_of(heads, 2 * relations, tails), self.keys_of(tails, 2 * relations + 1, heads)]
        )

    def split(self, places: slice | NDArray[np.integer] = slice(None)) -> tuple[Rows, Rows, Rows]:
        """The node, the way and the answer of these entries."""
        keys = self.keys[places]
        nodes, ways, answers = np.empty((3, len(keys)), np.int32)
        for part in slices(len(keys), _PART_ENTRIES):
            questions = keys[part] // self.n_nodes
            answers[part] = keys[part] - questions * self.n_nodes
            nodes[part] = questions // self.n_ways
            ways[part] = questions - nodes[part].astype(np.int64) * self.n_ways
        return nodes, ways, answers

    def facts(self) -> Facts:
        nodes, ways, answers = self.split()
        return Facts(nodes, ways >> 1, answers).take(ways & 1 == 0)

    def filter(self, kept: NDArray[np.bool_]) -> "Triples":
        return Triples(self.keys[kept], self.n_nodes, self.n_ways)

    def has(self, keys: Longs) -> NDArray[np.bool_]:
        if not len(self):
            return np.zeros(keys.shape, np.bool_)
        return np.asarray(self.keys.take(self.keys.searchsorted(keys), mode="clip") == keys)

    def union(self, other: "Triples") -> "Triples":
        return self.with_keys(np.concatenate([self.keys, other.keys]))

    def renumbered(self, places: Rows, n_nodes: int, n_relations: int) -> "Triples":
        """The same facts among more relations and `n_nodes` nodes. Node i becomes places[i], or goes if that is -1."""
        heads, relations, tails, _ = self.facts()
        moved = Facts(places[heads], relations, places[tails])
        return Triples.of(moved.take((moved.heads >= 0) & (moved.tails >= 0)), n_nodes, n_relations)

    def degrees(self) -> Offsets:
        return np.diff(self.keys.searchsorted(self.keys_of(np.arange(self.n_nodes + 1), 0, 0)))

    def answers(self, nodes: Rows, way: int) -> Adjacency:
        """A list for each of these nodes. That of the node -1 is empty."""
        offsets, places = self._spans(self.keys_of(nodes, way, 0), self.n_nodes)
        return Adjacency(offsets, (self.keys[places] % self.n_nodes).astype(np.int32), None)

    def around(self, nodes: Rows) -> tuple[Offsets, Rows, Rows]:
        """The entries of each of these nodes: their offsets, their ways and their answers."""
        offsets, places = self._spans(self.keys_of(nodes, 0, 0), self.n_ways * self.n_nodes)
        return offsets, *self.split(places)[1:]

    def answer_counts(self) -> Entries:
        """For each way, its answers in order, with the number of questions that have each."""
        starts = np.flatnonzero(run_starts(self.keys // self.n_nodes))
        nodes, ways, _ = self.split(starts)
        # A node answers a way as often as it has answers on the way back.
        ways ^= 1
        order = np.argsort(ways, kind="stable")
        counts = np.diff(starts, append=len(self)).astype(np.float32)
        return Entries(offsets_of(np.bincount(ways, minlength=self.n_ways)), nodes[order], counts[order, None])

    def _spans(self, lowest_keys: Longs, width: int) -> tuple[Offsets, Longs]:
        starts = self.keys.searchsorted(lowest_keys)
        lengths = self.keys.searchsorted(lowest_keys + width) - starts
        offsets = offsets_of(lengths)
        return offsets, (starts - offsets[:-1]).repeat(lengths) + np.arange(offsets[-1])


def run_starts(values: NDArray[np.integer]) -> NDArray[np.bool_]:
    """Marks each value that differs from the one before it."""
    is_start = np.ones(len(values), np.bool_)
    is_start[1:] = values[1:] != values[:-1]
    return is_start
