"""A worker's part in training: the buckets of one turn."""

from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pglite._support.machine import StopFlag, ordered_map, release_memory
from pglite.backends.partitioned.bucket import Bucket, PartitionRows, Rules
from pglite.backends.partitioned.pairs import PairRun, batches
from pglite.scratch.arrays import FiledArray
from pglite.scratch.partitions import HeldPartition, Partitions, Turn
from pglite.training.skipgram.kernel import Outcome
from pglite.training.tables import Side


class Assignment(NamedTuple):
    """A turn, with all that it needs of its sweep."""

    turn: Turn
    runs: list[PairRun]
    centers: Partitions
    contexts: Partitions
    lr: float
    batch_pairs: int
    seed: int


@dataclass
class TurnTrainer:
    """Each worker has a copy."""

    files: dict[str, list[tuple[slice, FiledArray]]]  # Each role has each node type's nodes and their rows.
    rules: Rules
    n_threads: int

    def train(self, assignment: Assignment, slot_rows: Side | None, stop: StopFlag) -> Generator[Outcome, None, None]:
        """While one partition of contexts is trained, another thread gives back the last and fetches the next."""
        center, order = assignment.turn
        if not order:
            return
        release_memory()
        own = HeldPartition(assignment.centers, self.files["center"])
        own.swap_for(center)
        centers = PartitionRows(own.addresses, assignment.centers.nodes(center))
        files = self.files.get("context", self.files["center"])
        trained, moved = (HeldPartition(assignment.contexts, files) for _ in range(2))
        is_diagonal = "context" not in self.files and order == [center]
        moved.swap_for(None if is_diagonal else order[0])
        with ThreadPoolExecutor(1) as mover:
            for context, following in zip(order, [*order[1:], None], strict=True):
                trained, moved = moved, trained
                moving = mover.submit(moved.swap_for, following)
                contexts = (
                    centers if is_diagonal else PartitionRows(trained.addresses, assignment.contexts.nodes(context))
                )
                bucket = Bucket(self.rules, centers, contexts, slot_rows, assignment.lr, stop)
                yield from self._train_bucket(bucket, assignment, context, stop)
                moving.result()
        trained.swap_for(None)
        own.swap_for(None)

    def _train_bucket(
        self, bucket: Bucket, assignment: Assignment, context: int, stop: StopFlag
    ) -> Generator[Outcome, None, None]:
        random = np.random.default_rng([assignment.seed, context])
        seeded = (
            (pairs, int(random.integers(2**62))) for pairs in batches(assignment.runs, context, assignment.batch_pairs)
        )
        n_threads = 1 if self.rules.options.device == "cuda" else self.n_threads
        with closing(ordered_map(lambda batch: bucket.train(*batch), seeded, n_threads, stop.set)) as outcomes:
            yield from outcomes
