"""Streams a run's passes through the trainer, and watches the loss."""

import math
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

from pglite._machine import StopFlag, ordered_map
from pglite.config import TrainOptions
from pglite.errors import PgliteError
from pglite.graph.graph import Graph
from pglite.pipeline.progress import Progress, log
from pglite.training.passes import PassPlan
from pglite.training.trainer import Outcome, Trained, Trainer, untrained_loss

# Limits on the loss, as multiples of an untrained model's. The mean of a few pairs is noisy, so it gets the wider.
_STRETCH_LIMIT, _STRETCH_PAIRS = 2, 5_000
_EPOCH_LIMIT, _EPOCH_PAIRS = 1.25, 20_000


@dataclass
class History:
    n_tokens: int = 0
    losses: list[float] = field(default_factory=list)  # the mean for a pair and its negatives, by epoch


def run_epochs(graph: Graph, options: TrainOptions, n_threads: int, progress: Progress) -> tuple[Trained, History]:
    """Each thread makes a pass and trains it, so walks exist for at most one pass a thread."""
    stop = StopFlag()
    plan = PassPlan(graph, options, n_threads, stop)
    trainer = Trainer(graph, options, n_threads, stop)
    history = History()

    def train_pass(epoch: int, number: int) -> Outcome:
        return trainer.train(plan.make(epoch, number))

    for epoch in range(options.epochs):
        watch = _LossWatch(options, epoch)
        with closing(ordered_map(partial(train_pass, epoch), range(plan.n_passes), n_threads, stop.set)) as outcomes:
            for outcome in outcomes:
                watch.add(outcome)
                history.n_tokens += outcome.n_tokens
                progress.advance(1 / (plan.n_passes * options.epochs), outcome.n_tokens)
        history.losses.append(watch.finish())
        log.info("epoch %d of %d: loss %.4f", epoch + 1, options.epochs, history.losses[-1])
    return trainer.result(), history


def diverged(options: TrainOptions, symptom: str) -> PgliteError:
    return PgliteError(f"training diverged: {symptom}. Nothing was written; try a lower --lr than {options.lr:g}")


class _LossWatch:
    def __init__(self, options: TrainOptions, epoch: int) -> None:
        self._options = options
        self._epoch = epoch
        self._loss = self._n_pairs = self._recent_loss = self._n_recent = 0.0

    def add(self, outcome: Outcome) -> None:
        self._loss += outcome.loss
        self._n_pairs += outcome.n_pairs
        self._recent_loss += outcome.loss
        self._n_recent += outcome.n_pairs
        if self._n_recent >= _STRETCH_PAIRS or not math.isfinite(outcome.loss):
            self._judge(self._recent_loss / self._n_recent, _STRETCH_LIMIT)
            self._recent_loss = self._n_recent = 0

    def finish(self) -> float:
        return self._judge(
            self._loss / self._n_pairs, _EPOCH_LIMIT if self._n_pairs >= _EPOCH_PAIRS else _STRETCH_LIMIT
        )

    def _judge(self, loss: float, limit: float) -> float:
        start = untrained_loss(self._options)
        if not loss <= limit * start:
            raise diverged(self._options, f"in epoch {self._epoch + 1} the loss went from {start:.3g} to {loss:.3g}")
        return loss
