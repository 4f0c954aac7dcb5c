"""Which settings to try next. It climbs one setting at a time, as far as a fixed effort allows."""

from dataclasses import dataclass

import msgspec

from pglite.training.propagation.graph import LinkGraph
from pglite.training.propagation.negatives import negatives_per_source
from pglite.training.propagation.settings import StepSettings, Trial

STEPS_PER_SCORE = 10
DEFAULT_STEPS = 30
MAX_STEPS = 150

# The search tries these in this order. For each it goes up first, and down only if that was no better.
_VALUES = {
    "temperature": (0.05, 0.075, 0.11, 0.16, 0.23, 0.33, 0.5),
    "hops": (1, 2, 3, 4),
    "source_power": (0.6, 1.0),
    "discount": (-0.6, -0.3, 0.0, 0.3, 0.6),
}
# A setting must beat the best so far by this share, and so must further steps, or the difference may be noise.
_LEAST_GAIN = 0.004
# The trials may do about this many multiply-adds. It is a count, and no time, so that every machine chooses alike.
_EFFORT = 400e9
# Adding a neighbour's number waits on memory, and takes as long as this many multiply-adds of a dense product.
_NEIGHBOR_COST = 8
# It is quicker if all the vectors have so few numbers that they stay in the cache.
_CACHED_NEIGHBOR_COST = 3
_CACHED_NUMBERS = 2_000_000
_NODE_COST = 250
_FEWEST_TRIALS = 4
_HUGE_STEPS = 5  # A graph for which the effort buys fewer steps tries only the temperature.
_USUAL_TRIALS = 5
_TRIALS_FOR_TWO_STARTS = 6
_MOST_TRIALS = 10


@dataclass(frozen=True)
class Search:
    n_trials: int
    trial_steps: int
    can_restart: bool  # If not, the fit on all edges goes on from the last trial's rows.

    @property
    def expected_steps(self) -> int:
        return self.n_trials * self.trial_steps + 2 * DEFAULT_STEPS

    @property
    def _starts(self) -> list[StepSettings]:
        """Dense, noisy graphs can have a second peak at a high temperature, which a climb would not get to."""
        starts = [StepSettings()]
        if self.n_trials >= _TRIALS_FOR_TWO_STARTS:
            starts.append(StepSettings(temperature=0.33, source_power=1.0))
        return starts

    def is_over(self, trial: Trial) -> bool:
        """A small graph's scores are noisy and its steps are cheap, so its last trial gets a second chance to gain."""
        n_chances = 2 if self.can_restart and trial.max_steps == MAX_STEPS else 1
        return trial.n_steps == trial.max_steps or trial.n_steps - trial.best_steps >= n_chances * STEPS_PER_SCORE

    def next_trial(self, trials: list[Trial]) -> Trial | None:
        """The trial that follows the finished `trials`, or None if the choice is made."""
        if not trials:
            return Trial(StepSettings(), self.trial_steps)
        if trials[-1].max_steps == MAX_STEPS:
            return None
        best = best_trial(trials)
        settings = _next_settings(trials, self._starts) if len(trials) < self.n_trials else None
        if settings is not None:
            return Trial(settings, self.trial_steps, lengths=best.lengths)
        if not self.can_restart and trials[-1].is_gaining and not is_gain(best.score, trials[-1].score):
            best = trials[-1]  # It is as good, and can go on from its rows.
        # If the best trial was still gaining when it was cut off, a last one finds where it levels off.
        return Trial(best.settings, MAX_STEPS, lengths=best.lengths) if best.is_gaining else None


def plan_search(graph: LinkGraph, dim: int) -> Search:
    n_passes = 2 * StepSettings().hops + 1
    n_pairs = sum(len(ranking.sources) for ranking in graph.rankings) * negatives_per_source(graph)
    n_nodes = graph.links.n_nodes
    neighbor_cost = _CACHED_NEIGHBOR_COST if n_nodes * dim <= _CACHED_NUMBERS else _NEIGHBOR_COST
    step_cost = dim * (n_passes * len(graph.links.neighbors) * neighbor_cost + n_nodes * _NODE_COST + 3 * n_pairs)
    n_steps = int(_EFFORT / step_cost)
    # Short trials favour the settings that learn fastest, so longer ones come before more of them.
    n_scores = min(max(1, n_steps // (_USUAL_TRIALS * STEPS_PER_SCORE)), DEFAULT_STEPS // STEPS_PER_SCORE)
    trial_steps = n_scores * STEPS_PER_SCORE
    fewest = _FEWEST_TRIALS if n_steps >= _HUGE_STEPS else _FEWEST_TRIALS - 1
    n_trials = min(max(fewest, n_steps // trial_steps), _MOST_TRIALS)
    return Search(n_trials, trial_steps, can_restart=n_steps >= 2 * DEFAULT_STEPS)


def is_gain(score: float, best_score: float) -> bool:
    return score > best_score + _LEAST_GAIN * abs(best_score)


def best_trial(trials: list[Trial]) -> Trial:
    best = trials[0]
    for trial in trials[1:]:
        if is_gain(trial.score, best.score) or trial.max_steps == MAX_STEPS:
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
