"""What the trainer of histories chooses, and how far it has come."""

from typing import Literal, get_args

import msgspec

Phase = Literal["first", "tastes", "closing", "done"]

# The tastes get a second trial if alone they reach the first share of the NDCG of all terms, and more by the second.
_TELLING_TASTE = (0.75, 0.8)


class TermWeights(msgspec.Struct, frozen=True):
    """A score is the sum of these terms, each times its weight. It is the log of a chance, up to a constant."""

    history: float  # This weighs the cosine of the history's direction with the target's row.
    taste: float  # This weighs the dot product of the vectors that ignore order.
    trends: tuple[float, ...]
    follows: tuple[float, ...]
    replies: tuple[float, ...] = ()  # Only directed edges between nodes of one type have these.
    repeats: tuple[float, ...] = ()  # Only a log in which pairs repeat has these.
    # The weights of one kind of event have these too. The first two have an entry for each of the log's kinds.
    kind_histories: tuple[float, ...] = ()
    kind_repeats: tuple[tuple[float, ...], ...] = ()  # They are for targets that the source has had in that kind.
    own_trends: tuple[float, ...] = ()  # They weigh the trends among the events of this kind.
    companions: float = 0


class HistorySettings(msgspec.Struct, frozen=True):
    source_type: str
    target_type: str
    weights: TermWeights
    span_lengths: tuple[int, ...]  # The span of each trend has this many events.
    n_sources: int  # The weights were chosen on the latest edges of this many sources.
    repeat_share: float  # This share of those edges repeats an earlier pair.
    ndcgs: dict[str, float]  # These are the NDCG@10 on the others, of all terms and of some alone.
    row_length: float = 1  # This is the median length of the rows after the first run of a chain.
    kinds: tuple[str, ...] = ()  # These relations each have histories of their own, beside that of all events.
    kind_weights: dict[str, TermWeights] = {}  # A kind that had too few late events to weigh on has none.

    @property
    def uses_companions(self) -> bool:
        return any(each.companions for each in (self.weights, *self.kind_weights.values()))

    def is_taste_telling(self, n_trials: int) -> bool:
        """Whether the tastes are worth more work, after that many trials of their settings."""
        return self.ndcgs["taste"] >= _TELLING_TASTE[n_trials > 1] * self.ndcgs["all"]


class HistoryState(msgspec.Struct):
    """It learns the early events, lets the trainer of tastes do its work, and then learns all events."""

    phase: Phase = "first"
    n_steps: int = 0  # This counts the steps of the phase.
    settings: HistorySettings | None = None

    def next_phase(self) -> None:
        phases = get_args(Phase)
        self.phase = phases[phases.index(self.phase) + 1]
        self.n_steps = 0
