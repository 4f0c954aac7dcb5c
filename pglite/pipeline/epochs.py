"""Streams a run's passes through the trainer, and watches the loss."""

import math
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

from pglite._machine import StopFlag, ordered_map
from pglite.config import TrainOptions
from pglite.errors import PgliteError, quoted
from pglite.graph.graph import Graph
from pglite.graph.routes import no_pairs
from pglite.graph.walks import MAX_POSITIONS, WalkPlan
from pglite.pipeline.choices import Choices
from pglite.pipeline.progress import Progress, log
from pglite.training.passes import PassPlan
from pglite.training.trainer import Outcome, Trained, Trainer, untrained_loss

# Limits on the loss, as multiples of an untrained model's. The mean of a few pairs is noisy, so it gets the wider.
_STRETCH_LIMIT, _STRETCH_PAIRS = 2, 5_000
_EPOCH_LIMIT, _EPOCH_PAIRS = 1.25, 20_000
_POSITIONS_WITH_SLOTS = 1 << 13


@dataclass
class History:
    n_tokens: int = 0
    losses: list[float] = field(default_factory=list)  # the mean for a pair and its negatives, by epoch


def plan_walks(
    graph: Graph, choices: Choices, options: TrainOptions, n_threads: int, stop: StopFlag | None = None
) -> WalkPlan:
    # A pass's pooled slots and their gradients should stay in the cache, as they do anyway for a small graph.
    is_small = not choices.slots or graph.n_nodes <= 2 * _POSITIONS_WITH_SLOTS
    return WalkPlan(choices.routes, options, n_threads, stop, MAX_POSITIONS if is_small else _POSITIONS_WITH_SLOTS)


def run_epochs(
    graph: Graph, choices: Choices, options: TrainOptions, n_threads: int, progress: Progress
) -> tuple[Trained, History]:
    """Each thread makes a pass and trains it, so walks exist for at most one pass a thread."""
    stop = StopFlag()
    walks = plan_walks(graph, choices, options, n_threads, stop)
    plan = PassPlan(graph, walks, options, hides_ids=bool(choices.slots and options.id_dropout))
    trainer = Trainer(graph, choices.slots, choices.routes.allowed, options, n_threads, stop)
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
    trained = trainer.finish()
    for name in (name for name, table in trained.slot_tables.items() if not len(table)):
        log.warning("no node with the slot %s was a centre, so it is not trained", quoted(name))
    return trained, history


def diverged(options: TrainOptions, symptom: str) -> PgliteError:
    rates = f"--lr than {options.lr:g}"
    if options.slot_lr != TrainOptions().slot_lr:
        rates += f", or --slot-lr than {options.slot_lr:g}"
    return PgliteError(f"training diverged: {symptom}. Nothing was written; try a lower {rates}")


class _LossWatch:
    """Only plain SGD on the sigmoid loss is known to stay near its first loss. The others fail on NaN alone."""

    def __init__(self, options: TrainOptions, epoch: int) -> None:
        self._options = options
        self._epoch = epoch
        self._is_steady = (options.optimizer, options.loss, options.simgcl, options.init_range) == (
            "sgd",
            "sigmoid",
            False,
            None,
        )
        self._loss = self._n_measured = self._recent_loss = self._n_recent = self._n_pairs = 0.0

    def add(self, outcome: Outcome) -> None:
        self._loss += outcome.loss
        self._n_measured += outcome.n_measured
        self._recent_loss += outcome.loss
        self._n_recent += outcome.n_measured
        self._n_pairs += outcome.n_pairs
        if self._n_recent >= _STRETCH_PAIRS or not math.isfinite(outcome.loss):
            self._judge(self._recent_loss / max(self._n_recent, 1), _STRETCH_LIMIT)
            self._recent_loss = self._n_recent = 0

    def finish(self) -> float:
        if not self._n_pairs:
            raise no_pairs()
        limit = _EPOCH_LIMIT if self._n_measured >= _EPOCH_PAIRS else _STRETCH_LIMIT
        loss = self._judge(self._loss / max(self._n_measured, 1), limit)
        if loss > limit * (start := untrained_loss(self._options)) and self._epoch + 1 == self._options.epochs:
            log.warning(
                "the last epoch's loss, %.3g, is above an untrained model's %.3g; try a lower --lr", loss, start
            )
        return loss

    def _judge(self, loss: float, limit: float) -> float:
        start = untrained_loss(self._options)
        if not math.isfinite(loss) or (self._is_steady and loss > limit * start):
            raise diverged(self._options, f"in epoch {self._epoch + 1} the loss went from {start:.3g} to {loss:.3g}")
        return loss
