"""The commands and their flags."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

from pglite import __version__
from pglite.cli import commands
from pglite.cli.flags import add_flags
from pglite.errors import ConfigError
from pglite.evaluation.evaluate import DEFAULT_K, EVAL_OPTIONS
from pglite.methods.choice import train_options, validate_options
from pglite.model.formats import FORMATS
from pglite.model.queries.lists import METRICS
from pglite.model.queries.new_nodes import INFER_OPTIONS
from pglite.model.queries.recommend import RECOMMEND_OPTIONS, UNKNOWN
from pglite.model.queries.score import SCORE_OPTIONS
from pglite.model.queries.sides import SIDES
from pglite.options.declaration import only
from pglite.options.inputs import INPUT_OPTIONS

_SOURCE_HELP = "An edge file, a folder of parts, a glob, a URI, or a YAML config."
_TABLE_HELP = "Write a Parquet, CSV or TSV file, by its ending, instead of printing."
_MODEL_HELP = "The output folder of a run."

_Subparsers: TypeAlias = "argparse._SubParsersAction[_Parser]"


class _Parser(argparse.ArgumentParser):
    """A parser that raises ConfigError, where argparse's own would print its usage and exit."""

    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message}", advice=f"see {self.prog} --help")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser("pglite", description="Turn graph files into node embeddings.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"pglite {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    _add_train(subparsers)
    _add_validate(subparsers)
    _add_infer(subparsers)
    _add_neighbors(subparsers)
    _add_recommend(subparsers)
    _add_score(subparsers)
    _add_export(subparsers)
    _add_eval(subparsers)
    _add_report(subparsers)
    _add_info(subparsers)
    return parser


def _add_command(subparsers: _Subparsers, name: str, function: Callable[..., int], usage: str) -> _Parser:
    text = function.__doc__
    # Abbreviations are off because a later flag could make one ambiguous, and break the scripts that use it.
    command = subparsers.add_parser(name, help=text, description=text, usage=f"%(prog)s {usage}", allow_abbrev=False)
    command.set_defaults(function=function)
    return command


def _add_train(subparsers: _Subparsers) -> None:
    command = _add_command(subparsers, "train", commands.train, "SOURCE -o OUT [options]")
    _add_source(command)
    text = "The folder for the results. A PGLBox config's working_root if not given."
    command.add_argument("-o", "--output", metavar="OUT", type=Path, help=text)
    _add_quiet(command)
    add_flags(command, train_options())


def _add_validate(subparsers: _Subparsers) -> None:
    command = _add_command(subparsers, "validate", commands.validate, "[SOURCE] [--against OUT|REPORT.json] [options]")
    command.add_argument("source", metavar="SOURCE", nargs="?", help=f"{_SOURCE_HELP} Without it, --nodes is checked.")
    text = "An earlier model or --json report. Fail on a change that no ordinary day brings."
    command.add_argument("--against", metavar="OUT|REPORT.json", help=text)
    command.add_argument("--json", dest="as_json", action="store_true", help="Print the report as JSON.")
    add_flags(command, validate_options())


def _add_infer(subparsers: _Subparsers) -> None:
    usage = "OUT [--nodes FILE] [--edges FILE] -o FILE.parquet [options]"
    command = _add_command(subparsers, "infer", commands.infer, usage)
    _add_model(command)
    command.add_argument("--nodes", metavar="FILE", help="A node file with the new nodes' types and slots.")
    command.add_argument("--edges", metavar="FILE", help="Their edges: a file, or a config that names their types.")
    _add_file(command, "The Parquet file to write.", required=True)
    _add_quiet(command)
    add_flags(command, INFER_OPTIONS)


def _add_neighbors(subparsers: _Subparsers) -> None:
    command = _add_command(subparsers, "neighbors", commands.neighbors, "OUT [ID | --ids FILE] [options]")
    _add_model(command)
    command.add_argument("node_id", metavar="ID", nargs="?", help="A node's id. All nodes if none is given.")
    command.add_argument("--ids", metavar="FILE", help="A file with an id on each line, or a table with an id column.")
    command.add_argument("--type", dest="node_type", metavar="T", help="The type of the ids.")
    command.add_argument("--among", metavar="T", help="The type of the neighbours. All if not given.")
    command.add_argument("-k", type=int, default=10, metavar="N", help="Neighbours for each id. Default: 10.")
    command.add_argument("--metric", choices=METRICS, default=METRICS[0], help="Default: cosine.")
    _add_search_flags(command)
    _add_file(command, _TABLE_HELP)
    add_flags(command, only(INPUT_OPTIONS, ("encoding", "threads")))


def _add_recommend(subparsers: _Subparsers) -> None:
    command = _add_command(
        subparsers, "recommend", commands.recommend, "OUT [ID | --ids FILE | --edges FILE] [options]"
    )
    _add_model(command)
    command.add_argument("node_id", metavar="ID", nargs="?", help="A source's id. All sources if none is given.")
    command.add_argument("--ids", metavar="FILE", help="A file with an id on each line, or a table with an id column.")
    command.add_argument(
        "--edges",
        metavar="FILE",
        help="Sessions: new edges, which join their sources' histories. Any key will do, or none.",
    )
    text = "The type of the sources. That of the model's first edges if not given."
    command.add_argument("--type", dest="node_type", metavar="T", help=text)
    command.add_argument("--among", metavar="T", help="The type to list. That of the sources' targets if not given.")
    command.add_argument("-k", type=int, default=10, metavar="N", help="Targets for each source. Default: 10.")
    _add_relation(
        command, "List the tails of this relation. A config's first edge type if not given.", can_reverse=True
    )
    command.add_argument("--include-seen", action="store_true", help="List what a source has had before, too.")
    _add_search_flags(command)
    command.add_argument("--exclude", metavar="FILE", help="Pairs of a source and a target that must not be listed.")
    text = "What an id gets that the model lacks: an error, no list, or the popular targets. Default: fail."
    command.add_argument("--unknown", choices=UNKNOWN, default=UNKNOWN[0], help=text)
    command.add_argument("--explain", action="store_true", help="Name the event that counted most for each row.")
    _add_file(command, _TABLE_HELP)
    add_flags(command, RECOMMEND_OPTIONS)


def _add_score(subparsers: _Subparsers) -> None:
    command = _add_command(subparsers, "score", commands.score, "OUT --pairs FILE [options]")
    _add_model(command)
    command.add_argument(
        "--pairs", metavar="FILE", required=True, help="Rows of a source and a target, or triples, like edges."
    )
    _add_relation(command, "The relation of all pairs.", can_reverse=False)
    _add_file(command, _TABLE_HELP)
    add_flags(command, SCORE_OPTIONS)


def _add_export(subparsers: _Subparsers) -> None:
    command = _add_command(subparsers, "export", commands.export, "OUT --format F -o PATH [options]")
    _add_model(command)
    command.add_argument("--format", dest="kind", choices=FORMATS, required=True, help="npy also writes NAME.ids.txt.")
    command.add_argument("--type", dest="node_type", metavar="T", help="Only the nodes of this type.")
    text = "Write a relation's queries or its targets. The inner product of the two is its score."
    command.add_argument("--side", choices=SIDES, help=text)
    _add_relation(command, "The relation of --side.", can_reverse=True)
    _add_file(command, "The file to write.", required=True)
    _add_quiet(command)


def _add_eval(subparsers: _Subparsers) -> None:
    usage = "OUT [--labels FILE] [--edges FILE] [--against OUT] [options]"
    command = _add_command(subparsers, "eval", commands.evaluate, usage)
    _add_model(command)
    command.add_argument("--json", dest="as_json", action="store_true", help="Print the scores as JSON.")
    _add_scores(command)


def _add_report(subparsers: _Subparsers) -> None:
    command = _add_command(subparsers, "report", commands.report, "OUT [-o FILE.html] [options]")
    _add_model(command)
    _add_file(command, "The page to write. OUT/report.html if not given.")
    _add_scores(command)


def _add_info(subparsers: _Subparsers) -> None:
    command = _add_command(subparsers, "info", commands.info, "[OUT]")
    command.add_argument("model", metavar="OUT", type=Path, nargs="?", help=_MODEL_HELP)


def _add_source(command: argparse.ArgumentParser) -> None:
    command.add_argument("source", metavar="SOURCE", help=_SOURCE_HELP)


def _add_model(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", metavar="OUT", type=Path, help=_MODEL_HELP)


def _add_search_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument("--only", metavar="FILE", help="List only the ids in this file.")
    text = "List only nodes that have this value. Repeat it for other values that will do, or for more slots."
    command.add_argument("--where", metavar="SLOT=VALUE", action="append", default=[], help=text)
    text = "Find 95%% of the exact lists, in less time if there are very many. It needs the approximate extra."
    command.add_argument("--approximate", action="store_true", help=text)
    _add_quiet(command)


def _add_relation(command: argparse.ArgumentParser, text: str, *, can_reverse: bool) -> None:
    command.add_argument("--relation", metavar="R", help=text)
    if can_reverse:
        command.add_argument("--reverse", action="store_true", help="Go from its tails to its heads.")


def _add_quiet(command: argparse.ArgumentParser) -> None:
    command.add_argument("--quiet", action="store_true", help="Show only warnings and errors.")


def _add_file(command: argparse.ArgumentParser, text: str, *, required: bool = False) -> None:
    command.add_argument("-o", "--output", metavar="FILE", type=Path, required=required, help=text)
    command.add_argument("--overwrite", action="store_true", help="Replace that file.")


def _add_scores(command: argparse.ArgumentParser) -> None:
    command.add_argument("--labels", metavar="FILE", help="Rows of an id and its labels, joined by commas.")
    command.add_argument("--edges", metavar="FILE", help="Edges to predict, from source to target.")
    command.add_argument("--known-edges", metavar="FILE", help="The training edges, which are left out of the ranks.")
    command.add_argument("--against", metavar="OUT", type=Path, help="Another model, to measure the drift from.")
    command.add_argument("--type", dest="node_type", metavar="T", help="The type of labelled ids, and of sources.")
    command.add_argument("--among", metavar="T", help="The type of the edges' targets.")
    _add_relation(command, "The relation of edges that name none.", can_reverse=False)
    command.add_argument("-k", type=int, metavar="N", help=f"For Recall@k and shared neighbours. Default: {DEFAULT_K}.")
    add_flags(command, EVAL_OPTIONS)


def parse_arguments(words: list[str]) -> dict[str, Any]:
    """The command's arguments by name, with the `function` that takes them."""
    arguments, rest = _parser().parse_known_args(words)
    # argparse gives up an optional positional at the first flag, so an ID after one is left over.
    lacks_id = hasattr(arguments, "node_id") and arguments.node_id is None
    if lacks_id and _is_one_positional(rest):
        arguments.node_id = rest[-1]
    elif rest:
        raise ConfigError(f"unrecognized arguments: {' '.join(rest)}", advice="see --help")
    return vars(arguments)


def _is_one_positional(words: list[str]) -> bool:
    if len(words) == 1:
        return not words[0].startswith("-")
    return len(words) == 2 and words[0] == "--"
