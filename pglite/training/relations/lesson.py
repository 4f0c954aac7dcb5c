"""The blocks of triples that one fit goes through. They depend on a step's number alone, so it can go on from any."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Rows
from pglite._support.machine import ceil_div
from pglite.graph.relations.triples import Longs, run_starts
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


class TripleLesson:
    def __init__(
        self, log: TripleLog, settings: OperatorSettings, seed: list[int], is_new: NDArray[np.bool_] | None = None
    ) -> None:
        """With `is_new`, it brings trained rows up to date with those entries."""
        self.log = log
        self.settings = settings
        self._seed = seed
        entries, offsets, spans = log.groups
        n_epochs = settings.epochs
        if is_new is not None:
            repeats = _repeats(is_new, n_epochs, np.random.default_rng(seed))[entries]
            entries = entries.repeat(repeats)
            offsets = np.r_[0, repeats.cumsum()][offsets]
            n_epochs = 1
        self._entries = entries
        self._offsets = offsets
        blocks = []
        firsts = np.flatnonzero(run_starts(spans[:, 0]) | run_starts(spans[:, 1]))
        for span, (start, stop) in zip(spans[firsts], pairwise(offsets[[*firsts, -1]]), strict=True):
            n_blocks = ceil_div(stop - start, BLOCK_TRIPLES)
            cuts = start + np.arange(n_blocks + 1) * (stop - start) // max(n_blocks, 1)
            blocks.append(np.column_stack([cuts[:-1], cuts[1:], np.tile(span, (n_blocks, 1))]))
        self._blocks = np.vstack(blocks)
        self._step_blocks = int(np.clip(n_epochs * len(self._blocks) // _ENOUGH_STEPS, _FEWEST_BLOCKS, MOST_BLOCKS))
        self._epoch_steps = ceil_div(len(self._blocks), self._step_blocks)
        self.n_steps = n_epochs * self._epoch_steps
        self._shuffled: tuple[int, Longs, Longs] | None = None

    def blocks(self, number: int) -> list[tuple[Longs, Rows, int]]:
        """For each block of a step: its entries, its drawn rivals, and the number of nodes that those are from."""
        epoch, place = divmod(number, self._epoch_steps)
        if self._shuffled is None or self._shuffled[0] != epoch:
            self._shuffled = None  # The next order needs its memory.
            random = np.random.default_rng([*self._seed, epoch, 0])
            entries = self._entries.copy()
            for start, stop in pairwise(self._offsets.tolist()):
                random.shuffle(entries[start:stop])
            self._shuffled = (epoch, entries, random.permutation(self._blocks))
        _, entries, blocks = self._shuffled
        blocks = blocks[place * self._step_blocks : (place + 1) * self._step_blocks]
        points = np.random.default_rng([*self._seed, epoch, place + 1]).random((len(blocks), N_DRAWN))
        drawn = (blocks[:, 2:3] + points * (blocks[:, 3:] - blocks[:, 2:3])).astype(np.int32)
        return [
            (entries[start:stop], own, last - first)
            for (start, stop, first, last), own in zip(blocks.tolist(), drawn, strict=True)
        ]


def _repeats(is_new: NDArray[np.bool_], n_epochs: int, random: np.random.Generator) -> NDArray[np.int64]:
    """How often each entry comes up."""
    n_new = int(np.count_nonzero(is_new))
    of_new = max(n_epochs, min(_MOST_REPEATS, _ENOUGH_NEW_ENTRIES // max(n_new, 1)))
    of_old = np.clip(_OLD_PER_NEW * of_new * n_new / len(is_new), _LEAST_OLD_SHARE * n_epochs, of_new)
    return np.where(is_new, of_new, (of_old + random.random(len(is_new), np.float32)).astype(np.int64))
