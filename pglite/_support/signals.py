"""Ctrl-C and SIGTERM on the command line, whose exit status must say whether the output was replaced."""

import signal
from dataclasses import dataclass
from types import FrameType


@dataclass
class _State:
    is_watching: bool = False
    is_committed: bool = False
    received: int | None = None


state = _State()


def watch() -> None:
    """Make both signals unwind the main thread, which removes unfinished files. Only the command line calls this."""
    state.is_watching = True
    signal.signal(signal.SIGTERM, _unwind)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _unwind)


def commit() -> None:
    """The output is about to be replaced, so from here on the command runs to its end."""
    if state.is_watching:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        state.is_committed = True


def _unwind(number: int, frame: FrameType | None) -> None:
    state.received = number
    if number == signal.SIGINT:
        raise KeyboardInterrupt
    raise SystemExit(128 + number)
