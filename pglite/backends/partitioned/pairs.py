"""Draws pairs from walks, and files them in buckets. A bucket's centres are in one partition, its contexts in one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from pglite._core.kernels.buckets import draw_pairs, into_buckets
from pglite._support.arrays import Offsets, Rows
from pglite._support.machine import ordered_map, slices
from pglite.backends.partitioned.walkers import PlannedWalker, SweepingWalker
from pglite.scratch.arrays import FiledArray, Shelf, Span, in_memory
from pglite.scratch.partitions import Partitions
from pglite.training.skipgram.coverage import Coverage


class PairRun(NamedTuple):
    """Some pairs of one partition of centres, in order of their contexts' partitions. Nodes are rows of those."""

    pairs: Rows
    offsets: Offsets


class Buckets(NamedTuple):
    """How a sweep's pairs are sorted, and where they go."""

    centers: Partitions
    contexts: Partitions
    shelf: Shelf


class Drawn(NamedTuple):
    n_tokens: int
    runs: list[list[PairRun]]  # Each of these lists has a run for each partition of centres.


@dataclass
class PairSource:
    """Each worker has a copy, which marks the nodes of the pairs that it has drawn."""

    walker: SweepingWalker | PlannedWalker
    n_nodes: int
    window: int
    n_draws: int
    types: NDArray[np.int16] | None
    allowed: NDArray[np.uint8] | None

    def __post_init__(self) -> None:
        self.coverage = Coverage(self.n_nodes, self.allowed)

    def __reduce__(self) -> tuple[Any, ...]:
        return PairSource, (self.walker, self.n_nodes, self.window, self.n_draws, self.types, self.allowed)

    def draw(self, buckets: Buckets, run_pairs: int, n_threads: int, seed: int, walks: range) -> Drawn:
        """A thread draws and sorts about `run_pairs` at a time."""
        steps = self.walker.walk(walks, np.random.default_rng([seed, walks.start]))
        rules = (self.coverage, self.types, self.allowed)

        def draw_part(part: slice) -> list[PairRun]:
            stream = int(np.random.default_rng([seed, walks.start, part.start, 1]).bit_generator.random_raw())
            pairs = draw_pairs(steps, part.start, part.stop, self.window, self.n_draws, stream, *rules)
            pairs, offsets = into_buckets(pairs, buckets.centers, buckets.contexts)
            return [_filed(pairs, offsets, buckets, center) for center in range(buckets.centers.count)]

        parts = slices(len(walks), max(1, run_pairs // (len(steps) * self.n_draws)))
        runs = list(ordered_map(draw_part, parts, n_threads))
        return Drawn(sum(int(np.count_nonzero(nodes >= 0)) for nodes in steps), runs)

    def covered(self, _: object) -> NDArray[np.uint8]:
        """A bit for each node that was in a pair, and in a second row for each that was a centre."""
        return np.stack([np.packbits(self.coverage.paired), np.packbits(self.coverage.centers)])


def _filed(pairs: Rows, offsets: Offsets, buckets: Buckets, center: int) -> PairRun:
    """The pairs go to the worker that will hold their centres."""
    own = offsets[center * buckets.contexts.count :][: buckets.contexts.count + 1]
    return PairRun(buckets.shelf.put(pairs[own[0] : own[-1]], center), own - own[0])


def join_runs(work: tuple[Sequence[PairRun], PairRun]) -> None:
    """Copy the pairs of many runs into one, which has the sums of their offsets."""
    runs, whole = work
    filed = cast(FiledArray, whole.pairs)
    places = whole.offsets[:-1].copy()
    for run in runs:
        pieces = np.split(in_memory(run.pairs), run.offsets[1:-1])
        filed.scratch.write([Span(filed, place, piece) for place, piece in zip(places.tolist(), pieces, strict=True)])
        places += np.diff(run.offsets)


def batches(runs: Sequence[PairRun], context: int, size: int) -> Iterator[Rows]:
    """The pairs of one bucket, in batches of about that size."""
    held: list[Rows] = []
    for pairs, offsets in runs:
        for start in range(offsets[context], offsets[context + 1], size):
            held.append(pairs[start : min(start + size, offsets[context + 1])])
            if 2 * sum(map(len, held)) >= size:
                yield np.concatenate(held)
                held = []
    if held:
        yield np.concatenate(held)
