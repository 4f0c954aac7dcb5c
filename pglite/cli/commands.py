"""What each command does. A function's docstring is its help."""

import json
from pathlib import Path
from typing import Any

from pglite._support.disk import replacing, require_local
from pglite._support.progress import log
from pglite.cli.display import start_display
from pglite.cli.info import about_installation, about_model
from pglite.cli.outputs import PARQUET, check_file, check_table_output, print_facts, write_tables
from pglite.config_files import opened, read_online
from pglite.errors import ConfigError, printable
from pglite.evaluation.evaluate import EVAL_OPTIONS, Evaluation
from pglite.evaluation.score_tables import link_tables, score_lines
from pglite.model import formats, store
from pglite.model.model import Model
from pglite.model.output import PAGE
from pglite.model.queries.filters import Filters, parse_where
from pglite.model.queries.ids import IdFile
from pglite.model.queries.lists import SearchRequest, neighbor_tables
from pglite.model.queries.recommend import ListRequest, recommendation_tables
from pglite.model.queries.score import score_tables
from pglite.options.declaration import check_options
from pglite.options.inputs import INPUT_OPTIONS, InputOptions
from pglite.pipeline import validation
from pglite.pipeline.train import run


def train(source: str, output: Path | None, quiet: bool, **flags: object) -> int:
    """Train embeddings, and write embeddings.parquet, model/ and report.json."""
    parsed = opened(source)
    online = read_online(parsed)
    if online is not None:
        from pglite.cli.online import train_online  # It imports multiprocessing, which other runs need not wait for.

        return train_online(online, output, flags, quiet)
    run(parsed, output, flags, start_display(quiet), must_publish=True)
    return 0


def validate(source: str | None, as_json: bool, **flags: Any) -> int:
    """Check the input as train would, and report every problem and what the graph holds."""
    parsed = opened(source)
    online = read_online(parsed)
    report = validation.validate(parsed if online is None else online.at(online.periods.first), **flags)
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
    stored = _open(model)
    table = Model(stored.embeddings, stored).infer(**flags)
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
    only: str | None,
    where: list[str],
    approximate: bool,
    output: Path | None,
    overwrite: bool,
    quiet: bool,
    **flags: object,
) -> int:
    """Print the nearest neighbours of one id, of a file of them, or of every node."""
    start_display(quiet)
    if node_id is not None and ids is not None:
        raise ConfigError("expected only one of an ID and --ids FILE")
    if "encoding" in flags and ids is None and only is None:
        raise ConfigError("--encoding needs --ids or --only")
    wanted = _wanted_ids(node_id, ids, flags)
    request = SearchRequest(k, node_type, among, _filters(only, where, flags), approximate)
    threads = check_options(INPUT_OPTIONS, flags).get("threads")
    check_table_output(output, model, overwrite)
    write_tables(neighbor_tables(_open(model), wanted, request, metric, threads), output)
    return 0


def recommend(
    model: Path,
    node_id: str | None,
    ids: str | None,
    edges: str | None,
    node_type: str | None,
    among: str | None,
    k: int,
    only: str | None,
    where: list[str],
    exclude: str | None,
    include_seen: bool,
    explain: bool,
    unknown: str,
    relation: str | None,
    reverse: bool,
    approximate: bool,
    output: Path | None,
    overwrite: bool,
    quiet: bool,
    **flags: object,
) -> int:
    """List the best targets that a source has not seen: for one id, a file of ids, sessions, or all sources."""
    start_display(quiet)
    if sum(source is not None for source in (node_id, ids, edges)) > 1:
        raise ConfigError("expected only one of an ID, --ids FILE and --edges FILE")
    wanted = _wanted_ids(node_id, ids, flags)
    request = ListRequest(
        k,
        node_type,
        among,
        _filters(only, where, flags),
        approximate=approximate,
        exclude=exclude,
        include_seen=include_seen,
        explain=explain,
        unknown=unknown,
        relation=relation,
        reverse=reverse,
    )
    if (ids or only) and edges is None and exclude is None:
        flags.pop("encoding", None)  # The files of ids have used it.
    check_table_output(output, model, overwrite)
    write_tables(recommendation_tables(_open(model), wanted, edges, request, flags), output)
    return 0


def score(model: Path, pairs: str, relation: str | None, output: Path | None, overwrite: bool, **flags: object) -> int:
    """Score each pair of a source and a target in a file, or each triple, in its order."""
    start_display(quiet=True)
    check_table_output(output, model, overwrite)
    write_tables(score_tables(_open(model), pairs, relation, flags), output)
    return 0


def export(model: Path, kind: str, output: Path, overwrite: bool, quiet: bool, **which: Any) -> int:
    """Write a model's vectors in another program's format."""
    start_display(quiet)
    suffixes = (".npy",) if kind == "npy" else ()
    check_file(output, model, overwrite, suffixes)
    paths = formats.paths_of(kind, output)
    for side_file in paths[1:]:
        check_file(side_file, model, overwrite, ())
    n_nodes = formats.export(model, kind, output, **which)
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
        words = "{} (" + ", ".join(rival + " {}" for rival in table.rivals) + ")"
        print_facts([(f"  {name}", words.format(*values)) for name, *values, _ in table.rows])
        if table.bands:
            print("  NDCG by the sources' activity")
            words = "{2} (popularity {3}; sources: {1})"
            print_facts([(f"    {band[0]}", words.format(*band)) for band in table.bands])
    return 0


def report(model: Path, output: Path | None, overwrite: bool, **asked: Any) -> int:
    """Write one self-contained HTML page about a model, with any scores that eval can give."""
    from pglite.evaluation.page import make_page

    start_display(quiet=True)
    evaluation = _evaluation(model, **asked)
    if output is not None:
        check_file(output, model, overwrite, (".html", ".htm"))
    else:
        output = model / PAGE
    page = make_page(evaluation, model)
    with replacing(output) as file:
        file.write(page.encode())
    print(printable(output))
    return 0


def info(model: Path | None) -> int:
    """Describe this installation, or check and describe a model."""
    facts = about_installation() if model is None else about_model(model)
    print_facts(list(facts.items()))
    return 0


def _open(model: Path) -> store.StoredModel:
    require_local(model)
    return store.open_within_its_budget(model)


def _wanted_ids(node_id: str | None, path: str | None, flags: dict[str, Any]) -> list[str] | IdFile | None:
    if path is not None:
        return _id_file(path, flags)
    # An argument may hold bytes that are not UTF-8.
    return None if node_id is None else [node_id.encode(errors="replace").decode()]


def _filters(only: str | None, where: list[str], flags: dict[str, Any]) -> Filters:
    return Filters(None if only is None else _id_file(only, flags), parse_where(where))


def _id_file(path: str, flags: dict[str, Any]) -> IdFile:
    return IdFile(path, InputOptions(encoding=flags.get("encoding", "utf-8")).encoding)


def _evaluation(model: Path, **asked: Any) -> Evaluation:
    flags = {name: asked.pop(name) for name in EVAL_OPTIONS if name in asked}
    return Evaluation(_open(model), flags, **asked)
