"""What the edges of one file add up to."""

from collections import Counter
from dataclasses import dataclass, field

from pglite._arrays import Floats, Rows


@dataclass
class Tally:
    earliest: float | None = None  # This and the next are seconds since 1970 if `has_dates`, and else as written.
    latest: float | None = None
    has_dates: bool = False
    n_time_gaps: int = 0  # This many rows have no time in the column of times.
    relations: Counter[str] = field(default_factory=Counter)
    n_disliked: int = 0

    def add_edges(self, ends: Rows, weights: Floats | None) -> None:
        """`ends` has a row for each good edge of a batch, with the rows of its two ids in their types' spaces."""
