"""How a run or a search says where it is, and the record of what each stage took."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger("pglite")

_LOG_SECONDS = 5


class Progress:
    """Writes log lines. The command line shows a bar instead, by overriding `show` and `hide`."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._logged = 0.0
        self._begin("")

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        self._begin(name)
        self.show(name, None, "")
        try:
            yield
        finally:
            self.hide()
            self._add(name, time.perf_counter() - self._started - self._split_off_seconds)

    def split_off(self, name: str, seconds: float) -> None:
        """Record some of the current stage's time under another name."""
        self._split_off_seconds += seconds
        self._add(name, seconds)

    def skip(self, share: float) -> None:
        """Note the `share` of the stage that an earlier process did."""
        self._share = share
        self._skipped_share = share

    def advance(self, share: float, n_tokens: int = 0) -> None:
        """Note that another `share` of the stage is done."""
        self._share = min(self._share + share, 1)
        self._n_tokens += n_tokens
        if self._share == self._skipped_share:
            return
        elapsed = time.perf_counter() - self._started
        minutes, seconds = divmod(round(self.seconds_left()), 60)
        hours, minutes = divmod(minutes, 60)
        rate = f"{self._n_tokens / elapsed / 1e6:.2f}M tokens/s, " if self._n_tokens else ""
        self.show(self._name, self._share, f"{rate}{hours}:{minutes:02}:{seconds:02} left")

    def seconds_left(self) -> float:
        return (time.perf_counter() - self._started) * (1 - self._share) / (self._share - self._skipped_share)

    def show(self, name: str, share: float | None, detail: str) -> None:
        if share is not None and time.perf_counter() - self._logged >= _LOG_SECONDS:
            self._logged = time.perf_counter()
            line = f"{name}: {share:.0%}, {detail}"
            if log.hasHandlers() or log.level > logging.INFO:
                log.info("%s", line)
            else:  # Where logging is not set up, Python shows warnings alone, and a long run would seem to hang.
                print(line, file=sys.stderr)

    def hide(self) -> None:
        """The stage has ended."""

    def _begin(self, name: str) -> None:
        self._name = name
        self._started = time.perf_counter()
        self._logged = self._started
        self._share = 0.0
        self._skipped_share = 0.0
        self._split_off_seconds = 0.0
        self._n_tokens = 0

    def _add(self, name: str, seconds: float) -> None:
        self.seconds[name] = round(self.seconds.get(name, 0) + seconds, 3)
