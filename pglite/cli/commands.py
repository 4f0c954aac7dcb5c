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

from pglite._arrays import Rows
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
from pglite.model.node_vectors import NodeVectors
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
        from pglite.cli.report import show_report  # It imports rich, which would slow the start of other commands.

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
    nodes.of_type(node_type)  # It raises if the model has no such type.
    if ids is None:
        queries = _find_one(nodes, str(node_id), node_type)
    else:
        queries = _find_all(nodes, ids, options.encoding, node_type)
    tables = neighbor_tables(nodes, queries, k, among, metric, thread_count(options.threads))
    first = next(tables)  # Any error comes with the first table, and so before anything is written.
    all_tables = chain([first], tables)
    if output is None:
        _print_rows(first.column_names, all_tables)
    else:
        with replacing(output) as file, pq.ParquetWriter(file, first.schema) as writer:
            for table in all_tables:
                writer.write_table(table)
    return 0


def export(model: Path, kind: str, output: Path, node_type: str | None, overwrite: bool, quiet: bool) -> int:
    """Write a model's vectors in another program's format."""
    start_display(quiet)
    suffixes = (".npy",) if kind == "npy" else ()
    _check_file(output, model, overwrite, suffixes)
    paths = formats.paths_of(kind, output)
    for side_file in paths[1:]:
        _check_file(side_file, model, overwrite, ())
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
    else:
        output = evaluation.output / PAGE
    page = make_page(evaluation)
    with replacing(output) as file:
        file.write(page.encode())
    print(printable(output))
    return 0


def info(model: Path | None) -> int:
    """Describe this installation, or check and describe a model."""
    facts = about_installation() if model is None else about_model(model)
    _print_facts(list(facts.items()))
    return 0


def _find_one(nodes: NodeVectors, node_id: str, node_type: str | None) -> Rows:
    node_id = node_id.encode(errors="replace").decode()  # An argument may hold bytes that are not UTF-8.
    queries = nodes.find_listed(Listed([node_id], [None]), node_type)
    if queries[0] < 0:
        raise DataError(_unknown_id(node_id, node_type))
    return queries


def _find_all(nodes: NodeVectors, path: str, encoding: str, node_type: str | None) -> Rows:
    listed = read_list(path, encoding, nodes.has_id, with_labels=False)
    queries = nodes.find_listed(listed, node_type)
    unknown = np.flatnonzero(queries < 0)
    if len(unknown):
        row = unknown[0]
        message = _unknown_id(listed.ids[row], listed.types[row] or node_type)
        raise DataError(f"{listed.where(row)}: {message} (unknown ids: {len(unknown):,})")
    return queries


def _unknown_id(node_id: str, node_type: str | None) -> str:
    of_type = f" of the type {quoted(node_type)}" if node_type else ""
    return f"expected the id of a node{of_type} in the model, found {quoted(node_id)}"


def _evaluation(model: Path, **asked: Any) -> Evaluation:
    flags = {name: asked.pop(name) for name in InputOptions.__struct_fields__ if name in asked}
    InputOptions(**check_options(InputOptions, flags))  # It raises if a flag has a bad value.
    return Evaluation(model, flags, **asked)


def _check_file(path: Path, model: Path, overwrite: bool, suffixes: tuple[str, ...]) -> None:
    """Refuse a path that a command must not write. If there are `suffixes`, its name must end in one."""
    if is_part_of_model(path, model):
        raise ConfigError(f"-o: {printable(path)} is part of a model; name another file")
    if path.is_dir() or (suffixes and path.suffix.lower() not in suffixes):
        expected = f"a file named {suffixes[0]}" if suffixes else "a file"
        found = f"the folder {printable(path)}" if path.is_dir() else printable(path)
        raise ConfigError(f"-o: expected {expected}, found {found}")
    if path.exists() and not overwrite:
        raise ConfigError(f"{printable(path)} exists; pass --overwrite to replace it")


def _print_facts(facts: list[tuple[str, Any]]) -> None:
    width = max(len(name) for name, _ in facts) + 1
    for name, fact in facts:
        print(f"{name + ':':{width}} {fact}")


def _print_rows(names: list[str], tables: Iterable[pa.Table]) -> None:
    """Print tables whose last column is a score, with tabs between the columns.

    A terminal gets control codes spelled out. A pipe gets every id exactly, in quotes where it needs them.
    """
    is_terminal = sys.stdout.isatty()
    spell = printable if is_terminal else str
    writer = csv.writer(sys.stdout, delimiter="\t", lineterminator="\n")
    writer.writerow(names)
    formulas = FormulaWatch()
    for table in tables:
        if not is_terminal:
            formulas.check(table)
        for *cells, score in zip(*table.to_pydict().values(), strict=True):
            writer.writerow([*map(spell, cells), f"{score:.6g}"])
