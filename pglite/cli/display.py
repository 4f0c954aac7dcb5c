"""What a run shows on stderr: log lines, and on a terminal a progress bar below them."""

import logging
import sys

from pglite._support.progress import Progress, log
from pglite.errors import printable


def start_display(quiet: bool) -> Progress:
    """Send the log to stderr, and return what a run should report its progress to."""
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    log.handlers = [_Lines()]
    return _Bar() if sys.stderr.isatty() and not quiet else Progress()


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        # sys.stderr is looked up for each line, because the progress bar replaces it while it shows.
        print(prefix + printable(record.getMessage()), file=sys.stderr)


class _Bar(Progress):
    def __init__(self) -> None:
        from rich import console, progress  # The import is slow, and only a terminal needs it.

        super().__init__()
        self._bar = progress.Progress(
            progress.TextColumn("{task.description}"),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.fields[detail]}"),
            console=console.Console(stderr=True, soft_wrap=True),
            transient=True,
            redirect_stdout=False,
        )

    def show(self, name: str, share: float | None, detail: str) -> None:
        if share is None:
            self._task = self._bar.add_task(name, total=None, detail=detail)
            self._bar.start()
        else:
            self._bar.update(self._task, total=1, completed=share, detail=detail)

    def hide(self) -> None:
        self._bar.stop()
        self._bar.remove_task(self._task)
