"""Shows what ended a command, and chooses the exit code. It imports little, since it is needed from the start."""

import json
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

from pglite._support import signals
from pglite.errors import ConfigError, PgliteError, printable


def exit_code_of(command: Callable[[], int], *, prints_json: bool = False) -> int:
    """With `prints_json`, an error is printed as a report too, since a script is waiting for one."""
    from pglite._support.disk import naming

    try:
        with naming("standard output"):  # An error on any other file has that file's name already.
            status = command()
            sys.stdout.flush()
        return status
    except BrokenPipeError:  # The reader, such as head, has had enough.
        _drop_output()
        return 0 if signals.state.is_committed else 128 + signal.SIGPIPE
    except (PgliteError, OSError) as error:
        if signals.state.received is not None:
            raise
        show_error(str(error))
        if getattr(error, "filename", None) == "standard output":
            _drop_output()
        elif prints_json:
            _print_failed_report("option" if isinstance(error, ConfigError) else "unreadable", str(error))
        return 2 if isinstance(error, ConfigError) else 1
    except MemoryError:
        show_error("out of memory; use a larger machine, or train with a lower --dim or --threads")
        if prints_json:
            _print_failed_report("unreadable", "out of memory")
        return 1
    except KeyboardInterrupt:
        return stopped_by(signal.SIGINT)


def _print_failed_report(code: str, message: str) -> None:
    from pglite.loaders.report import Problem, Report

    problem = Problem("error", code, "", None, message)
    with suppress(OSError):  # The error has been shown, and the exit status tells of it.
        print(json.dumps(Report(False, 0, 0, [problem], {code: 1}, [], {}).as_dict(), indent=2), flush=True)


def stopped_by(number: int) -> int:
    if number == signal.SIGINT:
        show_error("interrupted")
    return 128 + number


def show_error(message: str) -> None:
    lines = [printable(line) for line in message.split("\n")]
    print("error:", "\n".join(lines), file=sys.stderr)


def _drop_output() -> None:
    """Discard what is left in the output buffers. Python would try to write it when it exits, and fail again."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, sys.stdout.fileno())
    os.dup2(nowhere, sys.stderr.fileno())
