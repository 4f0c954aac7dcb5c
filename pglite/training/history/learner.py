"""Trains the encoder and two rows for each target to predict each event from those before its basket."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite._core.kernels.events import basket_starts
from pglite._core.kernels.histories import Stepper, rule_out
from pglite._support.arrays import Floats, Rows, mapped_zeros
from pglite._support.machine import ceil_div, run_parts, slices
from pglite.graph.entries import Entries
from pglite.graph.node_type import NodeType
from pglite.graph.times.events import Events, Spans
from pglite.training.history.encoder import LONGEST_WINDOW, Encoder, Head, window_of
from pglite.training.simd import chosen_kernel
from pglite.training.tables import Side

_TEMPERATURE = 0.085
# A block's queries are ranked against each other's targets, and against as many drawn ones.
_BLOCK = 128
_DRAW_POWER = 0.5
_FEWEST_BLOCKS = 4
_MOST_BLOCKS = 32
_ENOUGH_STEPS = 4000  # A fit that has more steps gets larger ones instead, which more threads can share.
# The more often the queries go through the log, the more of each one's events are dropped, or they would be memorised.
_DROPS_PER_PASS = 0.08
_FEWEST_DROPS = 0.1
_MOST_DROPS = 0.3
# Lists leave out what a source has seen, so this many of its latest targets are no rivals either.
_RULED_OUT = 512
_ROW_RATE = 0.8
_HEAD_RATE = 0.003
_GAIN_RATE = 0.01
_MEMORY = 0.99
_MOMENTUM = 0.9
# The latest events are drawn this many times more often than the earliest.
_RECENCY = 2
# A fresh run takes this many queries for each event, but a large log needs fewer.
_QUERIES_PER_EVENT = 5
_BASE_QUERIES = 350_000
_QUERIES_PER_FURTHER_EVENT = 0.75
_FEWEST_QUERIES = 50_000
# The closing fit takes this many queries for each event that is new to the rows, within this share of a fresh run's.
_QUERIES_PER_NEW_EVENT = 6
_CLOSING_SHARE = 0.2
_CLOSING_PACE = 0.5
_SAMPLE = 1 << 16
_DRAWN_AT_ONCE = 1 << 17


class Weights(NamedTuple):
    """All that is trained, in place. Each of the sides has a row and a sum of squares for each target."""

    past: Side
    upcoming: Side
    head: Floats  # Its rows are the flat Head, and Adam's two moments of that.


class Lesson(NamedTuple):
    """One fit. Its steps depend on their number alone, so it can go on from any."""

    events: Events
    n_queries: int
    seed: list[int]
    pace: float = 1  # It starts at this share of the full rates.
    is_new: NDArray[np.bool_] | None = None  # If it is set, these events get half of the queries.


class _Gradients(NamedTuple):
    window: Entries
    sum_grads: Floats
    rivals: Rows
    rival_grads: Floats
    head_grads: Floats
    loss: float


class HistoryLearner:
    def __init__(self, weights: Weights, target_type: NodeType, dim: int, lesson: Lesson, n_threads: int) -> None:
        self._weights = weights
        self._lesson = lesson
        self._first = target_type.start
        self._n_threads = n_threads
        self._encoder = Encoder(Head.of(weights.head[0], dim), weights.past.rows, target_type.start)
        self._rates = np.full(weights.head.shape[1], _HEAD_RATE, np.float32)
        Head.of(self._rates, dim).gains[:] = _GAIN_RATE
        self._n_blocks = int(np.clip(lesson.n_queries // (_BLOCK * _ENOUGH_STEPS), _FEWEST_BLOCKS, _MOST_BLOCKS))
        self.n_steps = ceil_div(lesson.n_queries, self._n_blocks * _BLOCK)

        events = lesson.events
        n_targets = len(target_type.ids)
        self._n_before = basket_starts(events.offsets, events.times)
        n_later = int(np.count_nonzero(self._n_before))
        n_passes = _n_fresh_queries(n_later) / max(n_later, 1)
        self._drops = float(np.clip(_DROPS_PER_PASS * n_passes, _FEWEST_DROPS, _MOST_DROPS))
        chances = _chances(lesson, self._n_before > 0)
        self._event_bounds = chances.cumsum()
        counts = np.bincount(events.targets, minlength=target_type.nodes.stop)[self._first :] ** _DRAW_POWER
        self._rival_bounds = (counts / counts.sum()).cumsum()
        as_targets = np.bincount(events.targets, chances, target_type.nodes.stop)[self._first :]
        # Dividing by how often a rival is drawn makes their sum an estimate of that over all targets.
        self._rival_weights = (1 / np.maximum(counts / counts.sum() + as_targets, 1e-12) / n_targets).astype(np.float32)
        self._drawn: tuple[int, NDArray[np.intp], NDArray[np.int64]] | None = None

        most_touched = self._n_blocks * _BLOCK * (LONGEST_WINDOW + 2)
        bounds = np.unique(np.linspace(0, n_targets, min(n_threads, self._n_blocks) + 1).astype(int)).tolist()
        self._steppers = []
        for start, stop in pairwise(bounds):
            zeros = mapped_zeros((min(stop - start, most_touched), 2, dim), np.float32)
            stepper = Stepper(chosen_kernel(), self._first + start, stop - start, zeros)
            self._steppers.append((stepper, slice(start, stop)))

    def step(self, number: int) -> float:
        """Take the step of that number, counted from 0. Returns the mean loss before it."""
        events, starts = self._draw(number)
        blocks: dict[int, _Gradients] = {}

        def learn(part: slice) -> None:
            random = np.random.default_rng([*self._lesson.seed, number, part.start + 1])
            blocks[part.start] = self._gradients(events[part], starts[part], random)

        run_parts(learn, slices(len(events), _BLOCK), self._n_threads)
        in_order = [blocks[start] for start in sorted(blocks)]
        # The rates hold for half of the fit, and then fall to zero.
        pace = self._lesson.pace * min(1, 2 * (1 - number / self.n_steps))
        past, upcoming, _ = self._weights
        assert past.states is not None
        assert upcoming.states is not None
        addresses = (past.rows, past.states, upcoming.rows, upcoming.states)

        def update(share: tuple[Stepper, slice] | None) -> None:
            if share is None:
                self._step_head(in_order, pace)
                return
            stepper, owned = share
            for block in in_order:
                stepper.add(*block.window, block.sum_grads, block.rivals, block.rival_grads)
            past_rows, past_squares, next_rows, next_squares = (each[owned] for each in addresses)
            stepper.step(past_rows, past_squares, next_rows, next_squares, pace * _ROW_RATE, _MEMORY)

        run_parts(update, [None, *self._steppers], self._n_threads)
        return sum(block.loss for block in in_order) / len(events)

    def _draw(self, number: int) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
        """A step's events, and where their histories start. Many are drawn at once, since a sorted search is quick."""
        size = self._n_blocks * _BLOCK
        batch, place = divmod(number, _DRAWN_AT_ONCE // size)
        if self._drawn is None or self._drawn[0] != batch:
            random = np.random.default_rng([*self._lesson.seed, batch, 0])
            events = _spread_draws(self._event_bounds, _DRAWN_AT_ONCE, random)
            offsets = self._lesson.events.offsets
            starts = offsets[offsets.searchsorted(events, "right") - 1]
            order = random.permutation(len(events))
            self._drawn = (batch, events[order], starts[order])
        _, events, starts = self._drawn
        return events[place * size : (place + 1) * size], starts[place * size : (place + 1) * size]

    def _gradients(
        self, chosen: NDArray[np.intp], starts: NDArray[np.int64], random: np.random.Generator
    ) -> _Gradients:
        events = self._lesson.events
        kernels = self._encoder.kernels
        head = self._encoder.head
        ends = starts + self._n_before[chosen]
        window = window_of(Spans(events.targets, events.times, starts, ends))
        window.values[random.integers(len(window.nodes), size=int(self._drops * len(window.nodes)))] = 0
        sums = self._encoder.sums(window)
        queries, hidden = head.forward(sums)
        squares = np.einsum("ij,ij->i", queries, queries)[:, None]
        scales = np.divide(1, np.sqrt(squares), out=np.zeros_like(squares), where=squares > 0)
        queries *= scales

        drawn = self._first + _spread_draws(self._rival_bounds, _BLOCK, random)
        rivals = np.concatenate([events.targets[chosen], drawn], dtype=np.int32)
        rows = kernels.units(rivals, self._weights.upcoming.rows)
        logit_grads = queries @ rows.T
        rule_out(logit_grads, rivals, events.targets, np.maximum(starts, ends - _RULED_OUT), ends)
        loss = kernels.softmax(logit_grads, self._rival_weights[rivals - self._first], 1 / _TEMPERATURE)

        grads = logit_grads @ rows
        # A move along a query itself does not change its unit form.
        grads -= queries * np.einsum("ij,ij->i", grads, queries)[:, None]
        grads *= scales
        sum_grads, hidden_grads = head.backward(hidden, grads)
        flat_grads = np.empty_like(self._rates)
        head_grads = Head.of(flat_grads, grads.shape[1])
        np.einsum("nrd,nd->rd", sums, grads, out=head_grads.gains)
        np.matmul(sums.reshape(len(sums), -1).T, hidden_grads, out=head_grads.inner)
        np.matmul(hidden.T, grads, out=head_grads.outer)
        return _Gradients(window, sum_grads, rivals, logit_grads.T @ queries, flat_grads, loss)

    def _step_head(self, blocks: list[_Gradients], pace: float) -> None:
        """This is Adam without the correction of its first moments, so that it needs no count of its steps."""
        weights, means, variances = self._weights.head
        grads = blocks[0].head_grads
        for block in blocks[1:]:
            grads += block.head_grads
        means += (1 - _MOMENTUM) * (grads - means)
        variances += (1 - _MEMORY) * (grads * grads - variances)
        weights -= pace * self._rates * means / (np.sqrt(variances) + np.float32(1e-8))


def n_predictable(events: Events) -> int:
    """The number of events that come after their source's first basket."""
    return int(np.count_nonzero(basket_starts(events.offsets, events.times)))


def first_lesson(events: Events, seed: list[int]) -> Lesson:
    return Lesson(events, _n_fresh_queries(n_predictable(events)), seed)


def closing_lesson(events: Events, is_new: NDArray[np.bool_], seed: list[int]) -> Lesson:
    """The fit that brings trained rows up to date with the events that are new to them."""
    most = int(_CLOSING_SHARE * _n_fresh_queries(n_predictable(events)))
    return Lesson(
        events, min(_QUERIES_PER_NEW_EVENT * int(np.count_nonzero(is_new)), most), seed, _CLOSING_PACE, is_new
    )


def _n_fresh_queries(n_events: int) -> int:
    most = _BASE_QUERIES + _QUERIES_PER_FURTHER_EVENT * n_events
    return int(max(_FEWEST_QUERIES, min(_QUERIES_PER_EVENT * n_events, most))) if n_events else 0


def _chances(lesson: Lesson, is_predictable: NDArray[np.bool_]) -> NDArray[np.float64]:
    """How likely each event is to be drawn as a query's target."""
    times = lesson.events.times
    levels = np.linspace(0, 1, 17)
    bounds = np.quantile(times[:: 1 + len(times) // _SAMPLE], levels[1:-1])
    chances = (1 + (_RECENCY - 1) * levels[1:] ** 4)[bounds.searchsorted(times, "right")]
    chances *= is_predictable
    if lesson.is_new is not None and (is_new := lesson.is_new & is_predictable).any():
        chances[is_new] += chances.sum() / np.count_nonzero(is_new)
    chances /= chances.sum() or 1
    return np.asarray(chances)


def _spread_draws(bounds: NDArray[np.float64], n_draws: int, random: np.random.Generator) -> NDArray[np.intp]:
    """One draw from each of `n_draws` equal shares of the chances, whose running totals are the `bounds`."""
    points = (np.arange(n_draws) + random.random(n_draws)) * (bounds[-1] * (1 - 1e-12) / n_draws)
    return np.asarray(bounds.searchsorted(points, "right"))
