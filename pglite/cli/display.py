"""What a run shows on stderr: log lines, and on a terminal a progress bar below them."""

import logging
import sys

from pglite.errors import printable
from pglite.pipeline.progress import Progress, log


def start_display(quiet: bool) -> Progress:
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    log.handlers = [_Lines()]
    return _Bar() if sys.stderr.isatty() and not quiet else Progress()


def show_error(message: object) -> None:
    print("error:", "\n".join(map(printable, str(message).split("\n"))), file=sys.stderr)


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + printable(record.getMessage()), file=sys.stderr)  # looked up late, as the bar redirects it


class _Bar(Progress):
    def __init__(self) -> None:
        from rich import console, progress  # only a terminal pays for the import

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
