"""One HTML page about a model. It has no script and fetches nothing."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from threadpoolctl import threadpool_limits

from pglite._support.arrays import Floats, to_arrow, unit
from pglite._support.extras import require
from pglite.errors import DataError, printable
from pglite.evaluation import charts
from pglite.evaluation.charts import safe, table
from pglite.evaluation.evaluate import Evaluation
from pglite.evaluation.verdicts import gate_section, sample_lists, score_sections
from pglite.graph.node_type import all_ids, type_codes
from pglite.methods.choice import defaults_of
from pglite.model.manifest import REPORT
from pglite.options.declaration import flag
from pglite.training.propagation.settings import ChosenSettings
from pglite.training.relations.settings import RelationSettings
from pglite.vectors.node_vectors import STATUSES, NodeVectors

_SAMPLE_NODES = 1500
_N_COLORS = 10  # page.css has this many, and one more for all other groups.
_MAX_TITLE = 200


class _ReportedInput(msgspec.Struct):
    nodes: int
    edges: int
    problems: list[dict[str, Any]]


class _RunReport(msgspec.Struct):
    """The fields of report.json that the page shows."""

    options: dict[str, Any]
    run: int
    input: _ReportedInput
    degrees: list[int]
    warnings: list[str]
    seconds: dict[str, float]
    changes: dict[str, dict[str, int]]
    loss: list[float]
    loss_curve: list[float | None]
    settings: ChosenSettings | None = None
    relations: RelationSettings | None = None


def make_page(evaluation: Evaluation, output: Path) -> str:
    require("sklearn", "eval", "the report")
    nodes = evaluation.nodes
    try:
        report = msgspec.convert(evaluation.report, _RunReport)
    except msgspec.ValidationError as error:
        raise DataError(f"{printable(output / REPORT)}: expected a run's report: {error}") from None
    title = safe(output.absolute().name)
    method = evaluation.contents.manifest.method
    summary = (
        f"Run {report.run}: {report.input.nodes:,} nodes and {report.input.edges:,} edges read, "
        f"{method.loss_unit}: {len(report.loss):,}, "
        f"{nodes.vectors.shape[1]} dimensions, {sum(report.seconds.values()):,.1f} s."
    )
    loss_chart = charts.line_chart(report.loss_curve, len(report.loss), method.loss_unit, "loss")
    warnings = report.warnings + [f"{each.get('file')}: {each.get('message')}" for each in report.input.problems]
    sections = {
        "Gate": gate_section(evaluation, output),
        **score_sections(evaluation.scores()),
        "Sample lists": sample_lists(evaluation),
        "Chosen settings": _chosen_settings(report),
        "Coverage of the nodes": _coverage(nodes, report),
        "Loss": loss_chart,
        "Nodes by degree": _degree_chart(report.degrees),
        "A sample of nodes": _picture(evaluation),
        "Options that are not defaults": table([], _changed_options(report, defaults_of(method))),
        "Seconds": table([], [(name, f"{seconds:,.2f}") for name, seconds in report.seconds.items()]),
        "Warnings": "".join(f"<p>{safe(each)}</p>" for each in warnings),
    }
    body = "\n".join(
        f"<section><h2>{safe(name)}</h2>{content}</section>" for name, content in sections.items() if content
    )
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>pglite: {title}</title><style>{resources.files(__package__).joinpath("page.css").read_text()}</style></head>
<body><h1>{title}</h1><p>{summary}</p><main>{body}</main></body></html>
"""


def _coverage(nodes: NodeVectors, report: _RunReport) -> str:
    """A table of each type's nodes by status and, after a warm start, one of the changes since the last run."""
    rows = []
    for node_type in nodes.types:
        counts = np.bincount(nodes.statuses[node_type.nodes], minlength=len(STATUSES))
        rows.append([node_type.name, *_numbers(counts)])
    tables = table(["type", *STATUSES], rows)
    if report.run > 1:
        rows = [[name.replace("_", " "), *_numbers(changes.values())] for name, changes in report.changes.items()]
        tables += table(["since the last run", *report.changes["nodes"]], rows)
    return tables


def _chosen_settings(report: _RunReport) -> str:
    chosen = report.settings
    if report.relations is not None and (operators := report.relations.operators) is not None:
        rows = [(name.replace("_", " "), str(value)) for name, value in msgspec.structs.asdict(operators).items()]
        return table([], [*rows, ("tuning triples", f"{report.relations.n_tuning_triples:,}")])
    if chosen is None:
        return ""
    values = {"steps": chosen.steps} | msgspec.structs.asdict(chosen.step) | msgspec.structs.asdict(chosen.lengths)
    rows = [(name.replace("_", " "), f"{value:g}") for name, value in values.items()]
    return table([], [*rows, ("tuning edges", f"{chosen.n_tuning_edges:,}")])


def _numbers(counts: Iterable[int]) -> list[str]:
    return [f"{count:,}" for count in counts]


def _changed_options(report: _RunReport, defaults: Mapping[str, object]) -> list[tuple[str, object]]:
    return [(flag(name), value) for name, value in report.options.items() if value != defaults.get(name, value)]


def _degree_chart(counts: list[int]) -> str:
    """A histogram whose bars stand for the degrees 0, 1, 2 to 3, 4 to 7, and so on."""
    lows = [2**place // 2 for place in range(len(counts))]
    names = [f"degree {low:,} to {2 * low - 1:,}" if low > 1 else f"degree {low}" for low in lows]
    return charts.bar_chart(counts, names, _numbers(lows), "degree, from", "nodes")


def _picture(evaluation: Evaluation) -> str:
    """A map of a sample of nodes, coloured by their first labels or, without labels, by their types."""
    nodes = evaluation.nodes
    labels = None if evaluation.labels is None else evaluation.node_labels
    among = np.flatnonzero(nodes.has_vector) if labels is None else np.array(list(labels))
    chosen = np.random.default_rng(0).choice(among, min(len(among), _SAMPLE_NODES), replace=False)
    if len(chosen) < 3:
        return "<p>Too few nodes have vectors.</p>"
    points = _lay_out(unit(nodes.vectors[chosen]), evaluation.n_threads)

    types = [nodes.names[code] for code in type_codes(nodes.types)[chosen]]
    ids = all_ids(nodes.types).take(to_arrow(chosen)).to_pylist()
    titles = []
    for node, node_type, node_id in zip(chosen, types, ids, strict=True):
        title = f"{node_type} {str(node_id)[:_MAX_TITLE]}"
        if labels is not None:
            title += ": " + ", ".join(labels[node])[:_MAX_TITLE]
        titles.append(title)

    groups = types if labels is None else [labels[node][0] for node in chosen]
    colors, legend = _color(groups)
    colored_by = "type" if labels is None else "first label"
    caption = f"t-SNE of {len(chosen):,} nodes, coloured by {colored_by}. Point at one for its id."
    return f"<p>{caption}</p><div class=picture>{charts.scatter(points, colors, titles)}{legend}</div>"


def _lay_out(rows: Floats, n_threads: int) -> Floats:
    """A point in the plane for each row, by t-SNE."""
    from sklearn.manifold import TSNE

    has_spread = rows.shape[1] > 1 and rows.std(axis=0).max() > 1e-6
    start = "pca" if has_spread else "random"
    layout = TSNE(perplexity=min(30, (len(rows) - 1) / 3), init=start, max_iter=500, random_state=0)
    with threadpool_limits(n_threads):  # It binds only loaded libraries, so it comes after the import.
        points: Floats = layout.fit_transform(rows)
    return points


def _color(groups: Sequence[str]) -> tuple[list[int], str]:
    """Given each node's group, return each node's colour and a legend. Only the largest groups get their own."""
    largest = Counter(groups).most_common(_N_COLORS)
    color_of = {name: color for color, (name, _) in enumerate(largest)}
    items = [_legend_item(color_of[name], name, size) for name, size in largest]
    n_others = len(groups) - sum(size for _, size in largest)
    if n_others:
        items.append(_legend_item(_N_COLORS, "all others", n_others))
    colors = [color_of.get(name, _N_COLORS) for name in groups]
    return colors, f"<ul>{''.join(items)}</ul>"


def _legend_item(color: int, name: str, size: int) -> str:
    return f"<li><i class=c{color}></i><bdi>{safe(name)}</bdi> ({size:,})</li>"
