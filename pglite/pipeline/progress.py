"""How a run says where it is, and the record of what each stage took."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger("pglite")

_LOG_SECONDS = 10


class Progress:
    """Writes log lines. The command line shows a bar instead, by overriding `show` and `hide`."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._name = ""
        self._started = self._logged = self._share = self._skipped = 0.0
        self._n_tokens = 0

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        self._name, self._share, self._skipped, self._n_tokens = name, 0.0, 0.0, 0
        self._started = self._logged = time.perf_counter()
        self.show(name, None, "")
        try:
            yield
        finally:
            self.hide()
            self.seconds[name] = round(self.seconds.get(name, 0) + time.perf_counter() - self._started, 3)

    def split_off(self, stage: str, name: str, seconds: float) -> None:
        self.seconds[stage], self.seconds[name] = round(self.seconds[stage] - seconds, 3), round(seconds, 3)

    def skip(self, share: float) -> None:
        """Note the `share` of the stage that an earlier process did."""
        self._share = self._skipped = share

    def advance(self, share: float, n_tokens: int = 0) -> None:
        """Note that another `share` of the stage is done."""
        self._share = min(self._share + share, 1)
        self._n_tokens += n_tokens
        if self._share == self._skipped:
            return
        elapsed = time.perf_counter() - self._started
        minutes, seconds = divmod(round(elapsed * (1 - self._share) / (self._share - self._skipped)), 60)
        rate = f"{self._n_tokens / elapsed / 1e6:.2f}M tokens/s, " if self._n_tokens else ""
        self.show(self._name, self._share, f"{rate}{minutes // 60}:{minutes % 60:02}:{seconds:02} left")

    def show(self, name: str, share: float | None, detail: str) -> None:
        if share is not None and time.perf_counter() - self._logged >= _LOG_SECONDS:
            self._logged = time.perf_counter()
            log.info("%s: %.0f%%, %s", name, 100 * share, detail)

    def hide(self) -> None:
        """The stage has ended."""
