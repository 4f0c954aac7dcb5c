"""The pglite command."""

import json
import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from pglite.cli.display import show_error, start_display
from pglite.cli.flags import given, with_flags
from pglite.cli.info import about_installation, about_model
from pglite.config import TrainOptions, ValidateOptions
from pglite.errors import ConfigError, PgliteError
from pglite.pipeline import validation
from pglite.pipeline.run import run

Source = Annotated[str, typer.Argument(help="An edge file, a folder of parts, a glob, a URI, or a YAML config.")]

app = typer.Typer(
    help="Turn graph files into node embeddings.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.command()
@with_flags(TrainOptions)
def train(
    source: Source,
    output: Annotated[Path, typer.Option("-o", "--output", help="The folder to publish the results in.")],
    quiet: Annotated[bool, typer.Option("--quiet", help="Show only warnings and errors.")] = False,
    **flags: Any,
) -> None:
    """Train embeddings, and write embeddings.parquet, model/ and report.json."""
    run(source, output, given(flags), start_display(quiet))


@app.command()
@with_flags(ValidateOptions)
def validate(
    source: Source,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
    **flags: Any,
) -> None:
    """Check the input as train would, and report every problem and what the graph holds."""
    report = validation.validate(source, **given(flags))
    if as_json:
        print(json.dumps(report.as_dict(), indent=2))
    else:
        from pglite.cli.report import show_report  # train does not pay for importing rich

        show_report(report)
    raise typer.Exit(0 if report.ok else 1)


@app.command()
def info(output: Annotated[Path | None, typer.Argument(help="The output folder of a run.")] = None) -> None:
    """Describe this installation, or check and describe a model."""
    facts = about_installation() if output is None else about_model(output)
    width = max(map(len, facts)) + 1
    for name, fact in facts.items():
        print(f"{name + ':':{width}} {fact}")


def main() -> None:
    # An exception, so that the staging folder is removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app()
    except (PgliteError, OSError) as error:
        show_error(error)
        sys.exit(2 if isinstance(error, ConfigError) else 1)
    except MemoryError:
        show_error("out of memory; lower --dim or --threads, or use a larger machine")
        sys.exit(1)
