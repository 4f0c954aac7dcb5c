"""Adds up the outcomes of passes, and stops a run that diverges."""

import logging
import math
from collections.abc import Callable

from pglite.graph.routes import no_pairs
from pglite.training.pairs.options import PairOptions
from pglite.training.skipgram.kernel import Outcome, untrained_loss
from pglite.training.trainer import CURVE_POINTS, Diverged, TrainState

# The limits are multiples of an untrained model's loss. The mean of a few pairs is noisy, so it gets the wider one.
_RECENT_LIMIT = 2
_RECENT_PAIRS = 5_000
_EPOCH_LIMIT = 1.25
_EPOCH_PAIRS = 20_000

log = logging.getLogger("pglite")


class LossWatch:
    def __init__(self, options: PairOptions, state: TrainState, n_passes: int, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._options = options
        self._state = state
        self._n_passes = n_passes
        self._is_steady = options.keeps_first_loss
        self._recent_loss = 0.0
        self._n_recent = 0.0

    def add(self, outcome: Outcome) -> None:
        state = self._state
        self._add_to_curve(outcome)
        state.n_passes += outcome.n_passes
        state.worker_tokens[outcome.worker] += outcome.n_tokens
        state.n_bytes += outcome.n_bytes
        state.loss += outcome.loss
        state.n_measured += outcome.n_measured
        state.n_pairs += outcome.n_pairs
        self._recent_loss += outcome.loss
        self._n_recent += outcome.n_measured
        if self._n_recent >= _RECENT_PAIRS or not math.isfinite(outcome.loss):
            self._check(self._recent_loss / max(self._n_recent, 1), _RECENT_LIMIT)
            self._forget_recent()

    def end_epoch(self) -> None:
        state = self._state
        if not state.n_pairs:
            raise no_pairs()
        limit = _EPOCH_LIMIT if state.n_measured >= _EPOCH_PAIRS else _RECENT_LIMIT
        loss = state.loss / max(state.n_measured, 1)
        self._check(loss, limit)
        state.losses.append(loss)
        state.epoch += 1
        state.n_passes = 0
        state.loss = 0
        state.n_measured = 0
        state.n_pairs = 0
        self._forget_recent()
        log.info("epoch %d of %d: loss %.4f", state.epoch, self._options.epochs, loss)
        start = untrained_loss(self._options)
        if state.epoch == self._options.epochs and loss > limit * start:
            self._warn(
                f"the last epoch's loss, {loss:.3g}, is above an untrained model's {start:.3g}; try a lower --lr"
            )

    def _add_to_curve(self, outcome: Outcome) -> None:
        state = self._state
        n_done = state.epoch * self._n_passes + state.n_passes
        point = n_done * CURVE_POINTS // (self._n_passes * self._options.epochs)
        # On workers the last pass counts as done from its first piece, so its other pieces would lie past the end.
        point = min(point, CURVE_POINTS - 1)
        loss, n_measured = state.curve[point]
        state.curve[point] = (loss + outcome.loss, n_measured + outcome.n_measured)

    def _forget_recent(self) -> None:
        self._recent_loss = 0
        self._n_recent = 0

    def _check(self, loss: float, limit: float) -> None:
        start = untrained_loss(self._options)
        if not math.isfinite(loss) or (self._is_steady and loss > limit * start):
            symptom = f"in epoch {self._state.epoch + 1} the loss went from {start:.3g} to {loss:.3g}"
            raise Diverged(self._options, symptom)
