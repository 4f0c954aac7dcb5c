"""Hands a stretch's passes to threads."""

from collections.abc import Callable, Generator
from contextlib import closing
from itertools import takewhile

from pglite._support.machine import StopFlag, ordered_map
from pglite.training.skipgram.kernel import Outcome


def in_turns(
    train_pass: Callable[[int], Outcome], passes: range, is_due: Callable[[], bool], n_threads: int, stop: StopFlag
) -> Generator[Outcome, None, None]:
    """Train the first of `passes`, and as many of the others as start before a checkpoint is due."""
    # A turn may be queued before a checkpoint is due and start after that, so it is checked at both times.
    # It takes a pass's number only once it is sure to train, so the passes that are done have no gaps.
    numbers = iter(passes)

    def goes_on(turn: int) -> bool:
        return turn == 0 or not is_due()

    def train_next(turn: int) -> Outcome | None:
        return train_pass(next(numbers)) if goes_on(turn) else None

    turns = takewhile(goes_on, range(len(passes)))
    with closing(ordered_map(train_next, turns, n_threads, stop.set)) as outcomes:
        yield from filter(None, outcomes)
