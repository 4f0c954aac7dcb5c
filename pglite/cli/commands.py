"""What each command does. A function's docstring is its help."""

import csv
import json
import sys
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pglite._files import replacing
from pglite._machine import thread_count
from pglite._spreadsheets import FormulaWatch
from pglite.cli.display import start_display
from pglite.cli.info import about_installation, about_model
from pglite.config import InputOptions, check_options
from pglite.errors import ConfigError, DataError, printable, quoted
from pglite.evaluation.evaluate import Evaluation, score_lines
from pglite.loaders.lists import Listed, read_list
from pglite.model import formats, store
from pglite.model.model import load
from pglite.model.neighbors import neighbor_tables
from pglite.model.output import PAGE, is_part_of_model
from pglite.pipeline import validation
from pglite.pipeline.progress import log
from pglite.pipeline.train import run

_PARQUET = (".parquet", ".pq")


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
    _check_file(output, model, overwrite, _PARQUET)
    table = load(model).infer(**flags)
    with replacing(output) as file:
        store.write_embeddings(file, table.schema, [table])
    return 0


def neighbors(
    model: Path,
    node_id: str | None,
    ids: str | None,
    node_type: str | None,
    among: str | None,
    k: int,
    metric: str,
    output: Path | None,
    overwrite: bool,
    **flags: object,
) -> int:
    """Print the exact nearest neighbours of one id, or of a file of them."""
    start_display(quiet=True)
    options = InputOptions(**check_options(InputOptions, flags))
    if (node_id is None) == (ids is None):
        raise ConfigError("expected either an ID or --ids FILE")
    if "encoding" in flags and ids is None:
        raise ConfigError("--encoding needs --ids")
    if output is not None:
        _check_file(output, model, overwrite, _PARQUET)
    elif overwrite:
        raise ConfigError("--overwrite needs -o")
    nodes = load(model)._nodes
    nodes.of_type(node_type)
    listed = (
        Listed([str(node_id).encode(errors="replace").decode()], [None])
        if ids is None
        else read_list(ids, options.encoding, nodes.has_id, with_labels=False)
    )
    queries = nodes.find_listed(listed, node_type)
    for row in np.flatnonzero(queries < 0)[:1]:
        of_type = f" of the type {quoted(name)}" if (name := listed.types[row] or node_type) else ""
        words = f"expected the id of a node{of_type} in the model, found {quoted(listed.ids[row])}"
        raise DataError(
            words if ids is None else f"{listed.where(row)}: {words} (unknown ids: {(queries < 0).sum():,})"
        )
    tables = neighbor_tables(nodes, queries, k, among, metric, thread_count(options.threads))
    first = next(tables)
    if output is None:
        _print_rows(first.column_names, chain([first], tables))
    else:
        with replacing(output) as file, pq.ParquetWriter(file, first.schema) as writer:
            for table in chain([first], tables):
                writer.write_table(table)
    return 0


def export(model: Path, kind: str, output: Path, node_type: str | None, overwrite: bool, quiet: bool) -> int:
    """Write a model's vectors in another program's format."""
    start_display(quiet)
    _check_file(output, model, overwrite, (".npy",) if kind == "npy" else ())
    for path in (paths := formats.paths_of(kind, output))[1:]:
        _check_file(path, model, overwrite, ())
    n_nodes = formats.export(model, kind, output, node_type)
    log.info("wrote %s nodes to %s", f"{n_nodes:,}", " and ".join(map(str, paths)))
    return 0


def evaluate(as_json: bool, **asked: Any) -> int:
    """Score a model on labels, on edges, or against another model. Its run's own scores are always shown."""
    start_display(quiet=True)
    scores = _evaluation(**asked).scores()
    if as_json:
        print(json.dumps(scores, indent=2))
    else:
        _print_facts(score_lines(scores))
    return 0


def report(output: Path | None, overwrite: bool, **asked: Any) -> int:
    """Write one self-contained HTML page about a model, with any scores that eval can give."""
    from pglite.evaluation.page import make_page

    start_display(quiet=True)
    evaluation = _evaluation(**asked)
    if output is not None:
        _check_file(output, evaluation.output, overwrite, (".html", ".htm"))
    page = make_page(evaluation)
    with replacing(output := output or evaluation.output / PAGE) as file:
        file.write(page.encode())
    print(printable(output))
    return 0


def info(model: Path | None) -> int:
    """Describe this installation, or check and describe a model."""
    _print_facts(list((about_installation() if model is None else about_model(model)).items()))
    return 0


def _evaluation(model: Path, **asked: Any) -> Evaluation:
    flags = {name: asked.pop(name) for name in InputOptions.__struct_fields__ if name in asked}
    InputOptions(**check_options(InputOptions, flags))
    return Evaluation(model, flags, **asked)


def _check_file(path: Path, model: Path, overwrite: bool, suffixes: tuple[str, ...]) -> None:
    if is_part_of_model(path, model):
        raise ConfigError(f"-o: {printable(path)} is part of a model; name another file")
    if path.is_dir() or (suffixes and path.suffix.lower() not in suffixes):
        expected = f"a file named {suffixes[0]}" if suffixes else "a file"
        raise ConfigError(f"-o: expected {expected}, found {'the folder ' * path.is_dir()}{printable(path)}")
    if path.exists() and not overwrite:
        raise ConfigError(f"{printable(path)} exists; pass --overwrite to replace it")


def _print_facts(facts: list[tuple[str, Any]]) -> None:
    width = max(len(name) for name, _ in facts) + 1
    for name, fact in facts:
        print(f"{name + ':':{width}} {fact}")


def _print_rows(names: list[str], tables: Iterable[pa.Table]) -> None:
    """A terminal gets control codes spelled out. A pipe gets every id exactly, in quotes where it needs them."""
    writer, spell = (
        csv.writer(sys.stdout, delimiter="\t", lineterminator="\n"),
        printable if sys.stdout.isatty() else str,
    )
    writer.writerow(names)
    formulas = FormulaWatch()
    for table in tables:
        if not sys.stdout.isatty():
            formulas.check(table)
        rows = zip(*table.to_pydict().values(), strict=True)
        writer.writerows([*map(spell, row[:-1]), f"{row[-1]:.6g}"] for row in rows)
