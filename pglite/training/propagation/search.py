"""Which settings to try next. It climbs one setting at a time, as far as a fixed effort allows."""

from dataclasses import dataclass

import msgspec

from pglite.training.propagation.graph import LinkGraph
from pglite.training.propagation.negatives import negatives_per_source
from pglite.training.propagation.settings import StepSettings, Trial

DEFAULT_STEPS = 30

# The search tries these in this order. For each it goes to the next value first, and back only if that was no better.
_VALUES = {
    "temperature": (0.5, 0.33, 0.23, 0.16, 0.11, 0.075, 0.05),
    "hops": (1, 2, 3, 4),
    "source_power": (0.6, 1.0),
    "discount": (-0.6, -0.3, 0.0, 0.3, 0.6),
}
# A setting must beat the best so far by this share, and so must further steps, or the difference may be noise.
_LEAST_GAIN = 0.004
# The trials may do about this many multiply-adds. It is a count, and no time, so that every machine chooses alike.
_EFFORT = 320e9
# Adding a neighbour's number waits on memory, and takes as long as this many multiply-adds of a dense product.
_NEIGHBOR_COST = 8
# It is quicker if all the vectors have so few numbers that they stay in the cache.
_CACHED_NEIGHBOR_COST = 3
_CACHED_NUMBERS = 2_000_000
_NODE_COST = 250
_FEWEST_TRIALS = 3
_TRIALS_FOR_TWO_STARTS = 6
_MOST_TRIALS = 10
# A graph counts as huge, large or small by the steps that the effort buys.
_HUGE_STEPS = 5
_LARGE_STEPS = 50
_SMALL_STEPS = 160


@dataclass(frozen=True)
class Search:
    n_trials: int
    trial_steps: int
    longer_steps: tuple[int, ...]  # The best settings are then tried with each of these, for as long as that gains.
    can_restart: bool  # If not, the fit on all edges goes on from the last trial's rows.

    @property
    def expected_steps(self) -> int:
        return self.n_trials * self.trial_steps + sum(self.longer_steps) + self.trial_steps

    @property
    def _starts(self) -> list[StepSettings]:
        """Dense, noisy graphs can have a second peak at a high temperature, which a climb would not get to."""
        starts = [StepSettings()]
        if self.n_trials >= _TRIALS_FOR_TWO_STARTS:
            starts.append(StepSettings(temperature=0.33, source_power=1.0))
        return starts

    def next_trial(self, trials: list[Trial]) -> Trial | None:
        """The trial that follows the finished `trials`, or None if the choice is made."""
        if not trials:
            return Trial(StepSettings(), self.trial_steps)
        best = best_trial(trials)
        last = trials[-1]
        if last.steps == self.trial_steps:
            settings = _next_settings(trials, self._starts) if len(trials) < self.n_trials else None
            if settings is not None:
                return Trial(settings, self.trial_steps, best.lengths)
        elif len(trials) > 1 and not is_gain(last.score, best_trial(trials[:-1]).score):
            return None
        longer = [steps for steps in self.longer_steps if steps > last.steps]
        return Trial(best.settings, longer[0], best.lengths) if longer else None


def plan_search(graph: LinkGraph, dim: int) -> Search:
    n_passes = 2 * StepSettings().hops + 1
    n_pairs = sum(len(ranking.sources) for ranking in graph.rankings) * negatives_per_source(graph)
    n_nodes = graph.links.n_nodes
    neighbor_cost = _CACHED_NEIGHBOR_COST if n_nodes * dim <= _CACHED_NUMBERS else _NEIGHBOR_COST
    step_cost = dim * (n_passes * len(graph.links.neighbors) * neighbor_cost + n_nodes * _NODE_COST + 3 * n_pairs)
    n_steps = int(_EFFORT / step_cost)
    if n_steps < _HUGE_STEPS:
        return Search(_FEWEST_TRIALS, 4, (16,), can_restart=False)
    if n_steps < _LARGE_STEPS:
        return Search(max(_FEWEST_TRIALS, n_steps // 10), 8, (40,), can_restart=False)
    # Short trials favour the settings that learn fastest, so longer ones come before more of them.
    if n_steps < _SMALL_STEPS:
        return Search(min(n_steps // 10, _MOST_TRIALS), 10, (40,), can_restart=True)
    return Search(min(n_steps // 20, _MOST_TRIALS), 20, (40, 80), can_restart=True)


def is_gain(score: float, best_score: float) -> bool:
    return score > best_score + _LEAST_GAIN * abs(best_score)


def best_trial(trials: list[Trial]) -> Trial:
    best = trials[0]
    for trial in trials[1:]:
        wins_a_tie = trial.steps > best.steps and not is_gain(best.score, trial.score)
        if wins_a_tie or is_gain(trial.score, best.score):
            best = trial
    return best


def _next_settings(trials: list[Trial], starts: list[StepSettings]) -> StepSettings | None:
    """Replay the climb over the finished trials, up to the first settings that have none."""
    if len(trials) < len(starts):
        return starts[len(trials)]
    scores = {trial.settings: trial.score for trial in trials}
    best = best_trial(trials[: len(starts)]).settings
    for name, values in _VALUES.items():
        for direction in (1, -1):
            start = best
            place = values.index(getattr(best, name)) + direction
            while 0 <= place < len(values):
                settings = msgspec.structs.replace(best, **{name: values[place]})
                if settings not in scores:
                    return settings
                if not is_gain(scores[settings], scores[best]):
                    break
                best = settings
                place += direction
            if best != start:
                break
    return None
