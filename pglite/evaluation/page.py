"""One HTML page about a model. It has no script and fetches nothing."""

from collections import Counter
from collections.abc import Iterable, Sequence
from importlib import resources
from typing import Any

import msgspec
import numpy as np
from threadpoolctl import threadpool_limits

from pglite._arrays import to_arrow
from pglite._extras import require
from pglite.config import TrainOptions, default_of, flag
from pglite.errors import DataError, printable
from pglite.evaluation import charts
from pglite.evaluation.charts import safe
from pglite.evaluation.evaluate import Evaluation, score_lines
from pglite.graph.node_type import all_ids, type_codes
from pglite.model import store
from pglite.model.estimates import unit
from pglite.model.node_vectors import STATUSES

_SAMPLE_NODES = 1500
_N_COLORS = 10  # in page.css, which has one more for all other groups
_MAX_TITLE = 200


class _ReportedInput(msgspec.Struct):
    nodes: int
    edges: int
    problems: list[dict[str, Any]]


class _RunReport(msgspec.Struct):
    options: dict[str, Any]
    run: int
    input: _ReportedInput
    degrees: list[int]
    warnings: list[str]
    seconds: dict[str, float]
    changes: dict[str, dict[str, int]]
    tokens: int
    loss: list[float]
    loss_curve: list[float | None]


def make_page(evaluation: Evaluation) -> str:
    require("sklearn", "eval", "the report")
    nodes = evaluation.nodes
    try:
        report = msgspec.convert(evaluation.report, _RunReport)
    except msgspec.ValidationError as error:
        raise DataError(f"{printable(evaluation.output / store.REPORT)}: expected a run's report: {error}") from None
    title = safe(evaluation.output.absolute().name)
    summary = (
        f"Run {report.run}: {report.input.nodes:,} nodes and {report.input.edges:,} edges read, {report.tokens:,} walk "
        f"positions trained, {nodes.vectors.shape[1]} dimensions, {sum(report.seconds.values()):,.1f} s."
    )
    coverage = [
        [each.name, *(f"{n:,}" for n in np.bincount(nodes.statuses[each.nodes], minlength=len(STATUSES)))]
        for each in nodes.types
    ]
    changes = [[name.replace("_", " "), *(f"{n:,}" for n in own.values())] for name, own in report.changes.items()]
    warnings = report.warnings + [f"{each.get('file')}: {each.get('message')}" for each in report.input.problems]
    options = [
        (flag(name), value)
        for name, value in report.options.items()
        if name not in TrainOptions.__struct_fields__ or value != default_of(name)
    ]
    sections = {
        "Scores": _table([], score_lines(evaluation.scores())),
        "Coverage": _table(["type", *STATUSES], coverage)
        + (_table(["since the last run", *report.changes["nodes"]], changes) if report.run > 1 else ""),
        "Loss of a pair and its negatives": charts.line_chart(report.loss_curve, len(report.loss), "epochs", "loss"),
        "Nodes by degree": _degree_chart(report.degrees),
        "A sample of nodes": _picture(evaluation),
        "Options that are not defaults": _table([], options),
        "Seconds": _table([], [(name, f"{seconds:,.2f}") for name, seconds in report.seconds.items()]),
        "Warnings": "".join(f"<p>{safe(each)}</p>" for each in warnings),
    }
    body = "\n".join(f"<section><h2>{name}</h2>{content}</section>" for name, content in sections.items() if content)
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>pglite: {title}</title><style>{resources.files(__package__).joinpath("page.css").read_text()}</style></head>
<body><h1>{title}</h1><p>{summary}</p><main>{body}</main></body></html>
"""


def _table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [
        "".join(f"<{tag}>{safe(cell)}</{tag}>" for cell in row)
        for tag, own in (("th", [heading]), ("td", rows))
        for row in own
    ]
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines if line)}</table>"


def _degree_chart(counts: list[int]) -> str:
    lows = [2**place // 2 for place in range(len(counts))]
    names = [f"degree {low:,}" + (f" to {2 * low - 1:,}" if low > 1 else "") for low in lows]
    return charts.bar_chart(counts, names, [f"{low:,}" for low in lows], "degree, from", "nodes")


def _picture(evaluation: Evaluation) -> str:
    from sklearn.manifold import TSNE

    nodes, labels = evaluation.nodes, None if evaluation.labels is None else evaluation.node_labels
    among = np.flatnonzero(nodes.has_vector) if labels is None else np.array(list(labels))
    chosen = np.random.default_rng(0).choice(among, min(len(among), _SAMPLE_NODES), replace=False)
    rows = unit(nodes.vectors[chosen])
    if len(chosen) < 3:
        return "<p>Too few nodes have vectors.</p>"
    start = "pca" if rows.shape[1] > 1 and rows.std(axis=0).max() > 1e-6 else "random"  # PCA needs some spread
    layout = TSNE(perplexity=min(30, (len(chosen) - 1) / 3), init=start, max_iter=500, random_state=0)
    with threadpool_limits(evaluation.n_threads):  # It binds only loaded libraries, so it comes after the import.
        points = layout.fit_transform(rows)
    types = [nodes.names[code] for code in type_codes(nodes.types)[chosen]]
    groups = types if labels is None else [labels[node][0] for node in chosen]
    sizes = Counter(groups)
    colors = {name: color for color, (name, _) in enumerate(sizes.most_common(_N_COLORS))}
    titles = [
        f"{node_type} {str(node_id)[:_MAX_TITLE]}"
        + ("" if labels is None else f": {', '.join(labels[node])[:_MAX_TITLE]}")
        for node, node_type, node_id in zip(
            chosen, types, all_ids(nodes.types).take(to_arrow(chosen)).to_pylist(), strict=True
        )
    ]
    legend = [(color, name, sizes[name]) for name, color in colors.items()]
    legend += [(_N_COLORS, "all others", n)] if (n := len(groups) - sum(sizes[name] for name in colors)) else []
    items = "".join(f"<li><i class=c{color}></i><bdi>{safe(name)}</bdi> ({n:,})</li>" for color, name, n in legend)
    return (
        f"<p>t-SNE of {len(chosen):,} nodes, coloured by {'type' if labels is None else 'first label'}. "
        "Point at one for its id.</p><div class=picture>"
        + charts.scatter(points, [colors.get(name, _N_COLORS) for name in groups], titles)
        + f"<ul>{items}</ul></div>"
    )
