"""Finds the scale of an input's ratings, whose middle is the line between likes and dislikes."""

import numpy as np

from pglite._support.arrays import Floats
from pglite.loaders.report import Refusal, TrainingAdvice

_TOPS = (1, 3, 4, 5, 7, 10, 20, 100)
_USUAL_TOPS = (5, 10)
_MOST_OUTLIERS = 0.02


class Ratings:
    def __init__(self) -> None:
        self._lowest = np.inf
        self._highest = -np.inf
        self._n_ratings = 0
        self._n_above = dict.fromkeys(_USUAL_TOPS, 0)

    def add(self, ratings: Floats) -> None:
        """NaN stands for no rating."""
        self._lowest = float(np.fmin.reduce(ratings, initial=self._lowest))
        self._highest = float(np.fmax.reduce(ratings, initial=self._highest))
        self._n_ratings += len(ratings)
        for top in _USUAL_TOPS:
            self._n_above[top] += int(np.count_nonzero(ratings > top))

    def scale(self) -> tuple[float, float] | None:
        """The middle and the top of the smallest usual scale that holds all ratings. None stands for one around 0."""
        if self._highest <= 0 or self._highest / 2 <= -self._lowest <= 2 * self._highest:
            return None
        for top, n_above in self._n_above.items():
            if 0 < n_above <= max(_MOST_OUTLIERS * self._n_ratings, self._n_ratings >= 20):
                found = f"{n_above:,} above that, up to {self._highest:g}"
                message = f"expected ratings up to {top}, as nearly all are, found {found}"
                advice = f"mend them, or pass --min-weight {self._middle(top):g} to take them for likes"
                raise Refusal("ambiguous", message, advice=TrainingAdvice(advice, "mend them"))
        tops = [top for top in _TOPS if top >= self._highest]
        return (self._middle(tops[0]), tops[0]) if tops else None

    def require_within(self, top: float) -> None:
        if self._highest > top:
            message = f"expected ratings up to {top:g}, as in the model's input, found {self._highest:g}"
            advice = TrainingAdvice("convert them, or give the new line with --min-weight", "convert them")
            raise Refusal("changed", message, advice=advice)

    def _middle(self, top: float) -> float:
        bottom = next((bottom for bottom in (1, 0.5) if bottom <= self._lowest and bottom < top), 0)
        return (bottom + top) / 2
