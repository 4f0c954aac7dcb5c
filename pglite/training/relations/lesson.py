"""The blocks of triples that one fit goes through. They depend on a step's number alone, so it can go on from any."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Rows
from pglite._support.machine import ceil_div, slices
from pglite.graph.relations.triples import Longs, run_starts
from pglite.scratch.partitions import Partitions
from pglite.training.relations.log import TripleLog
from pglite.training.relations.settings import OperatorSettings

# A block's triples are of one way as far as they can be, so that each other's answers are hard rivals.
BLOCK_TRIPLES = 192
N_DRAWN = 64
MOST_BLOCKS = 32
_FEWEST_BLOCKS = 2
_ENOUGH_STEPS = 1200  # A fit that has more steps gets larger ones instead, which more threads can share.
# A few new triples are repeated until they fill this many entries, or a new relation would get hardly a step.
_ENOUGH_NEW_ENTRIES = 20_000
_MOST_REPEATS = 30
# Old triples are repeated beside the new ones, so that they are not forgotten.
_OLD_PER_NEW = 3
_LEAST_OLD_SHARE = 0.05
_WARM_SWEEPS = 5


class TripleLesson:
    def __init__(
        self,
        log: TripleLog,
        settings: OperatorSettings,
        seed: list[int],
        is_new: NDArray[np.bool_] | None = None,
        partitions: Partitions | None = None,
    ) -> None:
        """With `is_new`, it brings trained rows up to date with those entries. A step keeps to two `partitions`."""
        self.log = log
        self.settings = settings
        self._seed = seed
        self._partitions = partitions
        entries, offsets, reaches = log.groups(partitions)
        n_epochs = settings.epochs
        if is_new is not None:
            repeats = _repeats(is_new, n_epochs, np.random.default_rng(seed))[entries]
            entries = entries.repeat(repeats)
            offsets = np.r_[0, repeats.cumsum()][offsets]
            n_epochs = 1
        self._entries = entries
        self._offsets = offsets
        blocks = []
        firsts = np.flatnonzero(np.r_[True, (reaches[1:] != reaches[:-1]).any(axis=1)])
        for reach, (start, stop) in zip(reaches[firsts], pairwise(offsets[[*firsts, -1]]), strict=True):
            n_blocks = ceil_div(stop - start, BLOCK_TRIPLES)
            cuts = start + np.arange(n_blocks + 1) * (stop - start) // max(n_blocks, 1)
            blocks.append(np.column_stack([cuts[:-1], cuts[1:], np.tile(reach, (n_blocks, 1))]))
        self._blocks = np.vstack(blocks)
        self._step_blocks = int(np.clip(n_epochs * len(self._blocks) // _ENOUGH_STEPS, _FEWEST_BLOCKS, MOST_BLOCKS))
        _, sizes = np.unique(np.sort(self._blocks[:, -2:]), axis=0, return_counts=True)
        # A sweep goes through all pairs of partitions. The single epoch of a warm start needs several.
        self._n_sweeps = 1 if is_new is None or partitions is None else _WARM_SWEEPS
        shares = ((size + sweep) // self._n_sweeps for size in sizes.tolist() for sweep in range(self._n_sweeps))
        self._epoch_steps = sum(ceil_div(share, self._step_blocks) for share in shares)
        self.n_steps = n_epochs * self._epoch_steps
        self._shuffled: tuple[int, Longs, list[Longs]] | None = None
        self._nodes: dict[int, Rows] = {}  # It has those of the partitions of the last step.

    def blocks(self, number: int) -> tuple[tuple[int, int], list[tuple[Longs, Rows, int]]]:
        """A step's partitions, and for each block its entries, its drawn rivals and how many nodes could answer."""
        epoch, place = divmod(number, self._epoch_steps)
        if self._shuffled is None or self._shuffled[0] != epoch:
            self._shuffled = None  # The next order needs its memory.
            random = np.random.default_rng([*self._seed, epoch, 0])
            entries = self._entries.copy()
            for start, stop in pairwise(self._offsets.tolist()):
                random.shuffle(entries[start:stop])
            self._shuffled = (epoch, entries, self._into_steps(random.permutation(self._blocks), random))
        _, entries, steps = self._shuffled
        blocks = steps[place].tolist()
        pair = (blocks[0][-2], blocks[0][-1])
        if self._partitions is not None and self._nodes.keys() != set(pair):
            self._nodes = {each: self._partitions.nodes(each) for each in pair}
        all_points = np.random.default_rng([*self._seed, epoch, place + 1]).random((len(blocks), N_DRAWN))
        return pair, [
            (entries[start:stop], self._drawn(points, first, last, answering), last - first)
            for (start, stop, first, last, _, answering), points in zip(blocks, all_points, strict=True)
        ]

    def pace(self, number: int) -> float:
        """The share of the first rate. It holds for a whole sweep, or its last partitions would learn the least."""
        if self._partitions is None:
            return 1 - number / self.n_steps
        n_sweeps = self.n_steps // self._epoch_steps * self._n_sweeps
        return 1 - (number * n_sweeps // self.n_steps + 0.5) / n_sweeps

    def _into_steps(self, blocks: Longs, random: np.random.Generator) -> list[Longs]:
        """One partition stays while each later one joins it in turn, so that all are soon trained alike."""
        count = 1 if self._partitions is None else self._partitions.count
        staying, joining = np.sort(random.permutation(count)[blocks[:, -2:]]).T
        turns = staying * count + joining
        order = np.argsort(turns, kind="stable")
        by_turn = np.split(blocks[order], np.flatnonzero(run_starts(turns[order]))[1:])
        shares = (own[sweep :: self._n_sweeps] for sweep in range(self._n_sweeps) for own in by_turn)
        return [own[step] for own in shares for step in slices(len(own), self._step_blocks)]

    def _drawn(self, points: NDArray[np.float64], first: int, last: int, partition: int) -> Rows:
        """Nodes from `first` up to `last`. Over all buckets, each has the chance that it would have among them all."""
        if self._partitions is None:
            return (first + points * (last - first)).astype(np.int32)
        nodes = self._nodes[partition]
        start, stop = nodes.searchsorted(np.array([first, last], np.int32))
        return np.asarray(nodes[(start + points * (stop - start)).astype(np.intp)])


def _repeats(is_new: NDArray[np.bool_], n_epochs: int, random: np.random.Generator) -> NDArray[np.int64]:
    """How often each entry comes up."""
    n_new = int(np.count_nonzero(is_new))
    of_new = max(n_epochs, min(_MOST_REPEATS, _ENOUGH_NEW_ENTRIES // max(n_new, 1)))
    of_old = np.clip(_OLD_PER_NEW * of_new * n_new / len(is_new), _LEAST_OLD_SHARE * n_epochs, of_new)
    return np.where(is_new, of_new, (of_old + random.random(len(is_new), np.float32)).astype(np.int64))
