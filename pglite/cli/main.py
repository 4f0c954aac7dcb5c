"""The pglite command. It imports the rest of the package late, so that Ctrl-C during the imports is handled too."""

import gc
import io
import sys
from functools import reduce

from pglite._support import signals
from pglite.cli.exits import exit_code_of, stopped_by
from pglite.errors import ConfigError, without_secrets


def main() -> int:
    try:
        signals.watch()
        import pglite.cli.arguments  # noqa: F401

        gc.freeze()  # Otherwise the collector would go through everything imported, again and again.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # The locale may be unable to spell an id.
        return run_command(sys.argv[1:])
    except BaseException:
        # A library may turn the signal's exception into another, as an interrupted import does.
        if signals.state.received is None:
            raise
        return stopped_by(signals.state.received)


def run_command(words: list[str]) -> int:
    """Run the command that `words` spell, show any error, and return the exit code."""
    from pglite.cli.arguments import parse_arguments

    def parse_and_run() -> int:
        try:
            arguments = parse_arguments(words)
        except ConfigError as error:
            # The parser repeats the words that it refuses. A short secret may be part of a longer one, so it goes last.
            longest_first = sorted(words, key=len, reverse=True)
            raise ConfigError(reduce(without_secrets, longest_first, str(error))) from None
        command = arguments.pop("function")
        return int(command(**arguments))

    return exit_code_of(parse_and_run, prints_json=words[:1] == ["validate"] and "--json" in words)
