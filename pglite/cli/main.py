"""The pglite command."""

import argparse
import gc
import io
import json
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from pglite import __version__
from pglite._files import real, replacing
from pglite.cli.display import show_error, start_display
from pglite.cli.flags import add_flags
from pglite.cli.info import about_installation, about_model
from pglite.config import InputOptions, TrainOptions, ValidateOptions
from pglite.errors import ConfigError, PgliteError, printable
from pglite.model import store
from pglite.model.infer import OPTIONS as INFER_OPTIONS
from pglite.model.model import load
from pglite.pipeline import validation
from pglite.pipeline.run import run

_SOURCE_HELP = "An edge file, a folder of parts, a glob, a URI, or a YAML config."


def train(source: str, output: Path | None, quiet: bool, **flags: object) -> int:
    """Train embeddings, and write embeddings.parquet, model/ and report.json."""
    run(source, output, flags, start_display(quiet), must_publish=True)
    return 0


def validate(source: str, as_json: bool, **flags: object) -> int:
    """Check the input as train would, and report every problem and what the graph holds."""
    report = validation.validate(source, **flags)
    if as_json:
        print(json.dumps(report.as_dict(), indent=2))
    else:
        from pglite.cli.report import show_report  # train does not pay for importing rich

        show_report(report)
    return 0 if report.ok else 1


def infer(model: Path, output: Path, overwrite: bool, quiet: bool, **flags: object) -> int:
    """Embed new nodes with a trained model, from their slots, their edges or both."""
    start_display(quiet)
    if any(real(output).is_relative_to(real(model / name)) for name in (store.EMBEDDINGS, store.MODEL, store.REPORT)):
        raise ConfigError(f"-o: {printable(output)} is part of the model; name another file")
    if output.suffix.lower() not in (".parquet", ".pq") or output.is_dir():
        raise ConfigError(f"-o: expected a file named .parquet, found {printable(output)}")
    if output.exists() and not overwrite:
        raise ConfigError(f"{printable(output)} exists; pass --overwrite to replace it")
    table = load(model).infer(**flags)
    with replacing(output) as file:
        store.write_embeddings(file, table)
    return 0


def info(output: Path | None) -> int:
    """Describe this installation, or check and describe a model."""
    facts = about_installation() if output is None else about_model(output)
    width = max(map(len, facts)) + 1
    for name, fact in facts.items():
        print(f"{name + ':':{width}} {fact}")
    return 0


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message}; see {self.prog} --help")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser("pglite", description="Turn graph files into node embeddings.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"pglite {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add(function: Callable[..., int], usage: str) -> argparse.ArgumentParser:
        name, text = function.__name__, function.__doc__
        # No abbreviations: a later flag would make them ambiguous, and break the scripts that use them.
        command = commands.add_parser(name, help=text, description=text, usage=f"%(prog)s {usage}", allow_abbrev=False)
        command.set_defaults(function=function)
        return command

    command = add(train, "SOURCE -o OUT [options]")
    command.add_argument("source", metavar="SOURCE", help=_SOURCE_HELP)
    command.add_argument(
        "-o",
        "--output",
        metavar="OUT",
        type=Path,
        help="The folder for the results. A PGLBox config's working_root if not given.",
    )
    command.add_argument("--quiet", action="store_true", help="Show only warnings and errors.")
    add_flags(command, TrainOptions)

    command = add(validate, "SOURCE [options]")
    command.add_argument("source", metavar="SOURCE", help=_SOURCE_HELP)
    command.add_argument("--json", dest="as_json", action="store_true", help="Print the report as JSON.")
    add_flags(command, ValidateOptions)

    command = add(infer, "OUT [--nodes FILE] [--edges FILE] -o FILE.parquet [options]")
    command.add_argument("model", metavar="OUT", type=Path, help="The output folder of a run.")
    command.add_argument("--nodes", metavar="FILE", help="A node file with the new nodes' types and slots.")
    command.add_argument("--edges", metavar="FILE", help="Their edges: a file, or a config that names their types.")
    command.add_argument("-o", "--output", metavar="FILE", type=Path, required=True, help="The Parquet file to write.")
    command.add_argument("--overwrite", action="store_true", help="Replace that file.")
    command.add_argument("--quiet", action="store_true", help="Show only warnings and errors.")
    add_flags(command, InputOptions, INFER_OPTIONS)

    add(info, "[OUT]").add_argument("output", metavar="OUT", type=Path, nargs="?", help="The output folder of a run.")
    return parser


def main() -> int:
    gc.freeze()  # or the collector goes through everything imported, again and again
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # unwinds, removing the staging folder
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr does, for ids that the locale cannot spell
    try:
        arguments = vars(_parser().parse_args())
        return int(arguments.pop("function")(**arguments))
    except (PgliteError, OSError) as error:
        show_error(error)
        return 2 if isinstance(error, ConfigError) else 1
    except MemoryError:
        show_error("out of memory; lower --dim or --threads, or use a larger machine")
        return 1
    except KeyboardInterrupt:
        show_error("interrupted")
        return 128 + signal.SIGINT
