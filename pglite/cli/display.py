"""What a run shows on stderr: log lines, and on a terminal a progress bar below them."""

import logging
import re
import sys
from collections.abc import Collection

from pglite.errors import printable
from pglite.methods.choice import train_options
from pglite.options.declaration import flag
from pglite.pipeline.progress import Progress, log

# Advice is a clause after a semicolon, or an aside in brackets. One with quotes may be a user's text, so it is not.
_ADVICE = re.compile(r"""; [^;'"\n]*?(?=;|$| \[[a-z-]+\]$)| \([^()'"\n]*\)""", re.MULTILINE)

_foreign_flags: set[str] = set()  # These are the flags of train that the running command lacks.


def start_display(quiet: bool) -> Progress:
    """Send the log to stderr, and return what a run should report its progress to."""
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    log.handlers = [_Lines()]
    return _Bar() if sys.stderr.isatty() and not quiet else Progress()


def use_flags(flags: Collection[str] | None) -> None:
    """Name the flags of the running command, or None before it is known."""
    _foreign_flags.clear()
    if flags is not None:
        train_flags = {flag(name) for name in train_options()}
        _foreign_flags.update(train_flags - set(flags))


def fit_advice(message: str) -> str:
    """The message without advice to use a flag that the command lacks. All commands share the loaders' messages."""

    def fitted(advice: re.Match[str]) -> str:
        is_foreign = _foreign_flags & set(re.findall(r"--[a-z-]+", advice[0]))
        return "" if is_foreign and "when training" not in advice[0] else advice[0]

    return _ADVICE.sub(fitted, message)


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        # sys.stderr is looked up for each line, because the progress bar replaces it while it shows.
        print(prefix + printable(fit_advice(record.getMessage())), file=sys.stderr)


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
