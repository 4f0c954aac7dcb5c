"""Cuts the nodes into partitions, orders their buckets, and brings a partition's rows into a worker's memory."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pglite._support.arrays import Rows, addresses_of, mapped_zeros
from pglite._support.machine import ceil_div, slices
from pglite.scratch.arrays import FiledArray, Span, stripe_bits

_FEWEST_STRIPES = 64


class Partitions:
    """Stripes of consecutive nodes are dealt to the partitions in turn.

    Negatives come from one partition, and the order of ids may follow communities, so each needs many stripes.
    """

    def __init__(self, n_nodes: int, count: int, row_bytes: int, fewest_stripes: int = _FEWEST_STRIPES) -> None:
        self.count = min(count, n_nodes)
        most_bits = max(1, n_nodes // (self.count * fewest_stripes)).bit_length() - 1
        self.stripe_bits = min(stripe_bits(row_bytes), most_bits)
        stripes = np.arange(ceil_div(n_nodes, 1 << self.stripe_bits), dtype=np.int32)
        self.of_stripes = stripes % np.int32(self.count)
        # A node less its stripe's shift is its row in its partition.
        self.shifts = (stripes - stripes // np.int32(self.count)) << np.int32(self.stripe_bits)
        self.most_rows = ceil_div(len(stripes), self.count) << self.stripe_bits
        self._n_nodes = n_nodes

    def stripes(self, partition: int) -> Iterator[slice]:
        size = 1 << self.stripe_bits
        starts = range(partition * size, self._n_nodes, self.count * size)
        return (slice(start, min(start + size, self._n_nodes)) for start in starts)

    def of(self, nodes: Rows) -> Rows:
        return self.of_stripes.take(nodes >> self.stripe_bits)

    def nodes(self, partition: int) -> Rows:
        return np.concatenate([np.arange(each.start, each.stop, dtype=np.int32) for each in self.stripes(partition)])


class Turn(NamedTuple):
    """A worker holds one partition of centres, and trains its buckets with these partitions of contexts."""

    center: int
    contexts: list[int]


def rounds_of(
    centers: Partitions, contexts: Partitions, n_workers: int, random: np.random.Generator
) -> list[list[Turn]]:
    """Every bucket once. The turns of a round share no rows, so workers can take them at the same time."""
    if centers is contexts:
        return _rounds_in_one_table(centers.count, n_workers, random)
    rounds = []
    order = random.permutation(centers.count).tolist()
    for wave in slices(centers.count, n_workers):
        groups = [each.tolist() for each in np.array_split(random.permutation(contexts.count), n_workers)]
        held = list(enumerate(sorted(order[wave])))
        rounds += [[Turn(center, groups[worker - shift]) for worker, center in held] for shift in range(n_workers)]
    return rounds


def _rounds_in_one_table(count: int, n_workers: int, random: np.random.Generator) -> list[list[Turn]]:
    """Pairs of partitions whose numbers have the same sum, modulo `count`, have none in common."""
    rounds = []
    for total in random.permutation(count).tolist():
        pairs = [(center, (total - center) % count) for center in range(count)]
        upward = [Turn(center, [context]) for center, context in pairs if center <= context]
        downward = [Turn(center, [context]) for center, context in pairs if center > context]
        rounds += [turns[wave] for turns in (upward, downward) for wave in slices(len(turns), n_workers)]
    return rounds


class HeldPartition:
    """One partition of a role's rows. Those that lie elsewhere are borrowed, and the worker's own are used in place."""

    def __init__(self, partitions: Partitions, files: Sequence[tuple[slice, FiledArray]]) -> None:
        """`files` have each node type's nodes and their rows."""
        self._partitions = partitions
        self._files = files
        _, first_file = files[0]
        self._scratch = first_file.scratch
        self._room = mapped_zeros((partitions.most_rows, first_file.shape[1]), first_file.dtype)
        self._borrowed: list[Span] = []
        self.addresses = np.empty(partitions.most_rows, np.uintp)

    def swap_for(self, partition: int | None) -> None:
        """Give back the partition that it holds, and take this one."""
        self._scratch.write(self._borrowed)
        self._borrowed = []
        n_held = 0
        n_borrowed = 0
        for file, in_file in () if partition is None else self._runs(partition):
            rows = self._scratch.view(file, in_file)
            if rows is None:
                rows = self._room[n_borrowed : n_borrowed + in_file.stop - in_file.start]
                self._borrowed.append(Span(file, in_file.start, rows))
                n_borrowed += len(rows)
            self.addresses[n_held : n_held + len(rows)] = addresses_of(rows)
            n_held += len(rows)
        self._scratch.read(self._borrowed)

    def _runs(self, partition: int) -> Iterator[tuple[FiledArray, slice]]:
        for stripe in self._partitions.stripes(partition):
            for nodes, file in self._files:
                start, stop = max(stripe.start, nodes.start), min(stripe.stop, nodes.stop)
                if start < stop:
                    yield file, slice(start - nodes.start, stop - nodes.start)
