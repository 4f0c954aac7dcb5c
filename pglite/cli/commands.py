"""What each command does. A function's docstring is its help."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from pglite._support.arrays import Rows
from pglite._support.disk import replacing
from pglite._support.machine import thread_count
from pglite.cli.display import start_display
from pglite.cli.info import about_installation, about_model
from pglite.cli.outputs import PARQUET, check_file, check_table_output, print_facts, write_tables
from pglite.config import InputOptions, check_options, flag
from pglite.config_files import read_online
from pglite.errors import ConfigError, DataError, printable, quoted
from pglite.evaluation.evaluate import Evaluation
from pglite.evaluation.score_tables import link_tables, score_lines
from pglite.loaders.lists import Listed, read_list
from pglite.model import formats, store
from pglite.model.model import load
from pglite.model.neighbors import neighbor_tables
from pglite.model.node_vectors import NodeVectors, unknown_id
from pglite.model.output import PAGE
from pglite.model.pair_files import score_tables
from pglite.pipeline import validation
from pglite.pipeline.progress import log
from pglite.pipeline.train import run
from pglite.sources import OnePeriod


def train(source: str, output: Path | None, quiet: bool, **flags: object) -> int:
    """Train embeddings, and write embeddings.parquet, model/ and report.json."""
    online = read_online(source)
    if online is not None:
        from pglite.cli.online import train_online  # It imports multiprocessing, which other runs need not wait for.

        return train_online(source, online, output, flags, quiet)
    run(source, output, flags, start_display(quiet), must_publish=True)
    return 0


def validate(source: str | None, as_json: bool, **flags: Any) -> int:
    """Check the input as train would, and report every problem and what the graph holds."""
    online = None if source is None else read_online(source)
    report = validation.validate(source if online is None else OnePeriod(str(source), online.periods.first), **flags)
    if as_json:
        print(json.dumps(report.as_dict(), indent=2))
    else:
        from pglite.cli.report import show_report  # It imports rich, which would slow the start of other commands.

        show_report(report)
    return 0 if report.ok else 1


def infer(model: Path, output: Path, overwrite: bool, quiet: bool, **flags: object) -> int:
    """Embed new nodes with a trained model, from their slots, their edges or both."""
    start_display(quiet)
    check_file(output, model, overwrite, PARQUET)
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
    check_table_output(output, model, overwrite)
    nodes = load(model)._nodes
    nodes.of_type(node_type)  # It raises if the model has no such type.
    if ids is None:
        queries = _find_one(nodes, str(node_id), node_type)
    else:
        queries = _find_all(nodes, ids, options.encoding, node_type)
    write_tables(neighbor_tables(nodes, queries, k, among, metric, thread_count(options.threads)), output)
    return 0


def recommend(
    model: Path,
    node_id: str | None,
    ids: str | None,
    edges: str | None,
    node_type: str | None,
    among: str | None,
    k: int,
    output: Path | None,
    overwrite: bool,
    **flags: object,
) -> int:
    """List the best targets that a source has no edge to: for one id, a file of ids, new edges, or all sources."""
    start_display(quiet=True)
    options = InputOptions(**check_options(InputOptions, flags))
    if sum(source is not None for source in (node_id, ids, edges)) > 1:
        raise ConfigError("expected only one of an ID, --ids FILE and --edges FILE")
    for name in flags:
        if edges is None and name != "threads" and (name != "encoding" or ids is None):
            raise ConfigError(f"{flag(name)} needs --edges")
    check_table_output(output, model, overwrite)
    loaded = load(model)
    recommender = loaded._recommender
    n_threads = thread_count(options.threads)
    if edges is not None:
        write_tables(recommender.lists_for_edges(edges, flags, node_type, among, k, n_threads), output)
        return 0
    source_type = recommender.source_type(node_type)
    queries = None
    if node_id is not None:
        queries = _find_one(loaded._nodes, node_id, source_type.name)
    elif ids is not None:
        queries = _find_all(loaded._nodes, ids, options.encoding, source_type.name)
        if queries.min() < source_type.nodes.start or queries.max() >= source_type.nodes.stop:
            raise DataError(f"{printable(ids)}: expected ids of the type {quoted(source_type.name)} only; see --type")
    write_tables(recommender.lists(queries, source_type, among, k, n_threads), output)
    return 0


def score(model: Path, pairs: str, output: Path | None, overwrite: bool, **flags: object) -> int:
    """Score each pair of a source and a target in a file, in its order."""
    start_display(quiet=True)
    check_table_output(output, model, overwrite)
    loaded = load(model)
    write_tables(score_tables(loaded._recommender, loaded._nodes, pairs, flags), output)
    return 0


def export(model: Path, kind: str, output: Path, node_type: str | None, overwrite: bool, quiet: bool) -> int:
    """Write a model's vectors in another program's format."""
    start_display(quiet)
    suffixes = (".npy",) if kind == "npy" else ()
    check_file(output, model, overwrite, suffixes)
    paths = formats.paths_of(kind, output)
    for side_file in paths[1:]:
        check_file(side_file, model, overwrite, ())
    n_nodes = formats.export(model, kind, output, node_type)
    log.info("wrote %s nodes to %s", f"{n_nodes:,}", " and ".join(map(str, paths)))
    return 0


def evaluate(as_json: bool, **asked: Any) -> int:
    """Score a model on labels, on edges, or against another model. Its run's own scores are always shown."""
    start_display(quiet=True)
    scores = _evaluation(**asked).scores()
    if as_json:
        print(json.dumps(scores, indent=2))
        return 0
    print_facts(score_lines(scores))
    for table in link_tables(scores):
        print(f"\n{printable(table.title)}")
        print_facts([(f"  {name}", f"{value} (popularity {baseline})") for name, value, baseline, _ in table.rows])
        if table.bands:
            print("  NDCG by the sources' activity")
            words = "{2} (popularity {3}; sources: {1})"
            print_facts([(f"    {band[0]}", words.format(*band)) for band in table.bands])
    return 0


def report(output: Path | None, overwrite: bool, **asked: Any) -> int:
    """Write one self-contained HTML page about a model, with any scores that eval can give."""
    from pglite.evaluation.page import make_page

    start_display(quiet=True)
    evaluation = _evaluation(**asked)
    if output is not None:
        check_file(output, evaluation.output, overwrite, (".html", ".htm"))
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
    print_facts(list(facts.items()))
    return 0


def _find_one(nodes: NodeVectors, node_id: str, node_type: str | None) -> Rows:
    node_id = node_id.encode(errors="replace").decode()  # An argument may hold bytes that are not UTF-8.
    queries = nodes.find_listed(Listed([node_id], [None]), node_type)
    if queries[0] < 0:
        raise DataError(unknown_id(node_id, node_type))
    return queries


def _find_all(nodes: NodeVectors, path: str, encoding: str, node_type: str | None) -> Rows:
    listed = read_list(path, encoding, nodes.has_id, with_labels=False)
    queries = nodes.find_listed(listed, node_type)
    unknown = np.flatnonzero(queries < 0)
    if len(unknown):
        row = unknown[0]
        message = unknown_id(listed.ids[row], listed.types[row] or node_type)
        raise DataError(f"{listed.where(row)}: {message} (unknown ids: {len(unknown):,})")
    return queries


def _evaluation(model: Path, **asked: Any) -> Evaluation:
    flags = {name: asked.pop(name) for name in InputOptions.__struct_fields__ if name in asked}
    InputOptions(**check_options(InputOptions, flags))  # It raises if a flag has a bad value.
    return Evaluation(model, flags, **asked)
