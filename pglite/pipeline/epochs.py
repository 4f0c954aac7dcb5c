"""Streams a run's passes through the trainer, and watches the loss."""

import math
from collections.abc import Callable
from contextlib import closing, nullcontext

from pglite.config import TrainOptions
from pglite.errors import PgliteError, quoted
from pglite.graph.routes import no_pairs
from pglite.graph.typed_graph import TypedGraph
from pglite.graph.walks import Schedule
from pglite.pipeline.checkpoints import CURVE_POINTS, Checkpoints, TrainState
from pglite.pipeline.progress import Progress, log
from pglite.pipeline.selection import Selection
from pglite.training.skipgram.kernel import Outcome, untrained_loss
from pglite.training.skipgram.task import Runner, Task
from pglite.training.table_group import Spaces

# Limits on the loss, as multiples of an untrained model's. The mean of a few pairs is noisy, so it gets the wider.
_STRETCH_LIMIT, _STRETCH_PAIRS = 2, 5_000
_EPOCH_LIMIT, _EPOCH_PAIRS = 1.25, 20_000


class Diverged(PgliteError):
    def __init__(self, options: TrainOptions, symptom: str) -> None:
        rates = f"--lr than {options.lr:g}"
        if options.slot_lr != TrainOptions().slot_lr:
            rates += f", or --slot-lr than {options.slot_lr:g}"
        super().__init__(f"training diverged: {symptom}. Nothing was written; try a lower {rates}")

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return PgliteError, self.args


def run_epochs(
    graph: TypedGraph,
    selection: Selection,
    spaces: Spaces,
    options: TrainOptions,
    progress: Progress,
    checkpoints: Checkpoints | None,
    make_runner: Callable[[Task], Runner],
) -> TrainState:
    """Train `spaces` to the end, from the last checkpoint if there is one."""
    resumed = None if checkpoints is None else checkpoints.last
    position = TrainState() if resumed is None else resumed.position
    if position.changes is not None:
        return position
    position.worker_tokens += [0] * ((options.workers or 1) - len(position.worker_tokens))
    task = Task(graph, selection.routes, spaces, options)
    if checkpoints is not None and resumed is not None:
        checkpoints.restore(task.coverage)
    elif options.warm_start is not None:
        task.start_newcomers(spaces)
    runner, n_passes = make_runner(task), Schedule(len(selection.routes.starts), options, task.max_positions).n_passes
    progress.skip((position.epoch + position.n_passes / n_passes) / options.epochs)
    watch, is_due = (
        _LossWatch(options, position, n_passes),
        (lambda: False) if checkpoints is None else checkpoints.is_due,
    )
    while position.changes is None:
        with nullcontext() if checkpoints is None else checkpoints.stretch():
            with closing(runner.train(position.epoch, range(position.n_passes, n_passes), is_due)) as outcomes:
                for outcome in outcomes:
                    watch.add(outcome)
                    progress.advance(outcome.n_passes / (n_passes * options.epochs), outcome.n_tokens)
            if position.n_passes == n_passes:
                watch.end_epoch()
            if checkpoints is not None or position.epoch == options.epochs:
                runner.sync()
            if position.epoch == options.epochs:
                task.finish()
                position.changes = spaces.expire()
            if checkpoints is not None:
                checkpoints.save(spaces, task.coverage, position)
    for name in (name for name in spaces.slot_values if not len(spaces.slots[name].table)):
        log.warning("no node with the slot %s was a centre, so it is not trained", quoted(name))
    return position


class _LossWatch:
    """Adds outcomes to the position, and stops a run that diverges.

    Only plain SGD on the sigmoid loss is known to stay near its first loss. The others fail on NaN alone.
    """

    def __init__(self, options: TrainOptions, position: TrainState, n_passes: int) -> None:
        self._options = options
        self._n_passes = n_passes
        self._at = position
        settings = (options.optimizer, options.loss, options.simgcl, options.init_range)
        self._is_steady = settings == ("sgd", "sigmoid", False, None)
        self._recent_loss = self._n_recent = 0.0

    def add(self, outcome: Outcome) -> None:
        at = self._at
        stretch = (at.epoch * self._n_passes + at.n_passes) * CURVE_POINTS // (self._n_passes * self._options.epochs)
        stretch = min(stretch, CURVE_POINTS - 1)  # on workers, the last pass counts from its first piece
        at.curve[stretch] = (at.curve[stretch][0] + outcome.loss, at.curve[stretch][1] + outcome.n_measured)
        at.n_passes += outcome.n_passes
        at.worker_tokens[outcome.worker] += outcome.n_tokens
        at.n_bytes += outcome.n_bytes
        at.loss += outcome.loss
        at.n_measured += outcome.n_measured
        at.n_pairs += outcome.n_pairs
        self._recent_loss += outcome.loss
        self._n_recent += outcome.n_measured
        if self._n_recent >= _STRETCH_PAIRS or not math.isfinite(outcome.loss):
            self._judge(self._recent_loss / max(self._n_recent, 1), _STRETCH_LIMIT)
            self._recent_loss = self._n_recent = 0

    def end_epoch(self) -> None:
        at, n_epochs = self._at, self._options.epochs
        if not at.n_pairs:
            raise no_pairs()
        limit = _EPOCH_LIMIT if at.n_measured >= _EPOCH_PAIRS else _STRETCH_LIMIT
        loss = self._judge(at.loss / max(at.n_measured, 1), limit)
        at.losses.append(loss)
        at.epoch += 1
        at.loss = at.n_measured = at.n_pairs = at.n_passes = self._recent_loss = self._n_recent = 0
        log.info("epoch %d of %d: loss %.4f", at.epoch, n_epochs, loss)
        if loss > limit * (start := untrained_loss(self._options)) and at.epoch == n_epochs:
            log.warning(
                "the last epoch's loss, %.3g, is above an untrained model's %.3g; try a lower --lr", loss, start
            )

    def _judge(self, loss: float, limit: float) -> float:
        start = untrained_loss(self._options)
        if not math.isfinite(loss) or (self._is_steady and loss > limit * start):
            raise Diverged(self._options, f"in epoch {self._at.epoch + 1} the loss went from {start:.3g} to {loss:.3g}")
        return loss
