"""Which settings of the operators to try next. It climbs one at a time, as far as a fixed effort allows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from pglite.training.propagation.search import is_gain
from pglite.training.relations.settings import FormTrial, OperatorSettings

_PENALTIES = [round(0.04 * 1.4**power, 5) for power in range(-10, 5)]
_USUAL_PENALTY = 0.04
_TINY_PENALTY = _PENALTIES[6]
# The first trials take about this many entries, within these limits on their epochs, but never more than the last.
_TRIAL_ENTRIES = 600_000
_FEWEST_EPOCHS = 5
_MOST_EPOCHS = 60
_MOST_TRIAL_ENTRIES = 5_000_000
# All trials may take this many entries, or for a large graph this many epochs. It is a count, and no time, so that
# every machine chooses alike.
_EFFORT = 48_000_000
_EFFORT_EPOCHS = 5
_EFFORT_TRIALS = 18  # The effort is at most that of so many of the first trials.
# Too high a penalty leaves all rows at zero, and a slightly lower one may too. So the way down crosses level ground.
_LEVEL = 0.99
_MOST_LEVEL_STEPS = 2
# The search is given up if the best penalty reaches less than this share of another form's score.
_HOPELESS = 0.97


@dataclass(frozen=True)
class OperatorSearch:
    n_entries: int

    @property
    def first(self) -> OperatorSettings:
        epochs = np.clip(_TRIAL_ENTRIES // self.n_entries, _FEWEST_EPOCHS, _MOST_EPOCHS)
        return OperatorSettings(_USUAL_PENALTY, int(np.clip(_MOST_TRIAL_ENTRIES // self.n_entries, 1, epochs)))

    @property
    def untried(self) -> OperatorSettings:
        """These are for a graph that is too small to choose by."""
        return OperatorSettings(_TINY_PENALTY, 4 * self.first.epochs, learns_counts=False)

    @property
    def n_epochs(self) -> int:
        """The trials may take this many."""
        return min(max(_EFFORT // self.n_entries, _EFFORT_EPOCHS), _EFFORT_TRIALS * self.first.epochs)

    def next_settings(self, trials: Sequence[FormTrial]) -> OperatorSettings | None:
        """Replay the climb over the finished trials of all forms, up to the first settings that have none."""
        tried = {trial.operators: trial for trial in trials if trial.operators is not None}
        rival = max((trial.score for trial in trials if trial.operators is None), default=0)
        n_left = self.n_epochs - sum(settings.epochs for settings in tried)
        best = self.first
        if best not in tried:
            return best
        for turn, moves in enumerate(_TURNS):
            start = best
            for move in moves:
                n_level = 0
                for settings in move(start):
                    if settings not in tried:
                        if settings.epochs <= n_left:
                            return settings
                        break
                    if _beats(tried[settings], tried[best]):
                        best = settings
                        continue
                    n_level += 1
                    may_cross = not turn and move is _lower_penalties and n_level < _MOST_LEVEL_STEPS
                    if not may_cross or tried[settings].score < _LEVEL * tried[best].score:
                        break
                if best != start:
                    break
            if tried[best].score < _HOPELESS * rival:
                break
        return None


def best_of(trials: Sequence[FormTrial]) -> FormTrial:
    best = trials[0]
    for trial in trials[1:]:
        if _beats(trial, best):
            best = trial
    return best


def to_fit(chosen: OperatorSettings, trials: Sequence[FormTrial]) -> OperatorSettings:
    """A large graph affords only short trials. Unless a longer one has lost, the fit is not cut short too."""
    longest = max(trial.operators.epochs for trial in trials if trial.operators is not None)
    return replace(chosen, epochs=max(chosen.epochs, _FEWEST_EPOCHS)) if chosen.epochs == longest else chosen


def _beats(trial: FormTrial, best: FormTrial) -> bool:
    """A later trial must win by more than noise, unless it has the higher penalty, which is the safer on new pairs."""
    if trial.operators is not None and best.operators is not None and trial.operators.penalty > best.operators.penalty:
        return trial.score > best.score
    return is_gain(trial.score, best.score)


def _lower_penalties(start: OperatorSettings) -> Iterator[OperatorSettings]:
    return (replace(start, penalty=penalty) for penalty in reversed(_PENALTIES) if penalty < start.penalty)


def _higher_penalties(start: OperatorSettings) -> Iterator[OperatorSettings]:
    return (replace(start, penalty=penalty) for penalty in _PENALTIES if penalty > start.penalty)


def _longer(start: OperatorSettings) -> Iterator[OperatorSettings]:
    return (replace(start, epochs=start.epochs * factor) for factor in (2, 4))


def _shorter(start: OperatorSettings) -> Iterator[OperatorSettings]:
    return (replace(start, epochs=epochs) for epochs in (start.epochs // 2, start.epochs // 4) if epochs)


def _without_counts(start: OperatorSettings) -> Iterator[OperatorSettings]:
    yield replace(start, learns_counts=False)


# Each turn takes its second move only if the first was no better. A longer fit may want another penalty.
_TURNS = (
    (_lower_penalties, _higher_penalties),
    (_without_counts,),
    (_longer, _shorter),
    (_higher_penalties, _lower_penalties),
    (_longer,),
)
