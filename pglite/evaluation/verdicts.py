"""The sections of the HTML page that say how good a model is: the gate, the scores and a few lists."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pglite._support.arrays import Rows
from pglite.errors import PgliteError
from pglite.evaluation.charts import table
from pglite.evaluation.evaluate import Evaluation
from pglite.evaluation.score_tables import link_tables, number, score_lines
from pglite.graph.adjacency import Adjacency
from pglite.model.edge_parts import SEEN
from pglite.model.output import FAILED_REPORT
from pglite.model.queries.lists import SearchRequest, tables_of_neighbors
from pglite.model.queries.recommend import ListRequest, recommendation_tables
from pglite.model.queries.ways import triples_of, way_for
from pglite.options.declaration import flag
from pglite.vectors.node_vectors import TRAINED, NodeVectors

_N_LISTS = 5
_LIST_LENGTH = 8
_MAX_ID_LENGTH = 40

_LIMITS = {
    "min_auc": "The AUC on held-out edges must reach the limit.",
    "min_lift": "Held-out recall over that of the stronger kind of popularity must reach the limit.",
    "max_drift": "The vectors may move this far since the last run.",
    "new_edges": "The last model's AUC on today's new edges must reach the limit. Random edges get 0.5.",
    "input_changes": "The input may show no change that an ordinary day would not bring.",
    "max_shrink": "No type of nodes or edges may lose a larger share.",
    "max_collapse": "The mean absolute cosine between nodes may be this high.",
}
_MEANINGS = {
    "collapse": "The mean absolute cosine between nodes. At 1, all vectors lie on one line.",
    "drift": "One minus the mean cosine of a node's old and new vector. At 0, nothing has moved.",
    "lowest cosine": "That of the node that has moved most.",
    "median cosine": "That of a typical node's old and new vector.",
    "micro f1": "How well a linear classifier finds the labels, over all nodes.",
    "macro f1": "The same, with each label counting alike.",
    "list overlap": "The share of the entries of each top ten that the last run's had too.",
    "new edges share": "The share of today's edges that the last run did not have.",
    "AUC": "How often the last model prefers a new edge's target to another's. Random edges get 0.5.",
    "neighbor overlap": "The share of a node's nearest neighbours that both models name.",
}


class _ReportedCheck(msgspec.Struct):
    option: str
    limit: float
    value: float | None
    passed: bool


class _ReportedGate(msgspec.Struct):
    gate: list[_ReportedCheck] | None = None


def gate_section(evaluation: Evaluation, output: Path) -> str:
    """The limits that this model kept, and those of a later run that was not published."""
    checks = msgspec.convert(evaluation.report, _ReportedGate).gate
    content = ""
    if checks:
        content = f"<p class=passed>This model passed the gate.</p>{_checks_table(checks)}"
    elif checks is not None:
        content = "<p>This run set no limits. With --holdout and --min-lift, a bad model would not be published.</p>"
    with suppress(OSError, msgspec.DecodeError):
        failed = msgspec.json.decode((output / FAILED_REPORT).read_bytes(), type=_ReportedGate)
        content += f"<p class=failed>A later run failed the gate, and was not published. See {FAILED_REPORT}.</p>"
        content += _checks_table(failed.gate or [])
    return content


def score_sections(scores: dict[str, Any]) -> dict[str, str]:
    """The content of each section, by its title."""
    sections = {}
    for links in link_tables(scores):
        sections[links.title] = table(["", "model", *links.rivals, ""], links.rows, ends_in_words=True)
        if links.bands:
            sections[links.title] += table(["sources with", "sources", "NDCG", "popularity"], links.bands)
    rows = []
    for name, value in score_lines({key: scores[key] for key in scores if key not in ("held_out", "edges")}):
        meaning = next((words for ending, words in _MEANINGS.items() if name.endswith(ending)), "")
        rows.append((name, value, meaning))
    sections["Other scores" if sections else "Scores"] = table([], rows, ends_in_words=True)
    return sections


def sample_lists(evaluation: Evaluation) -> str:
    """Recommendations for a few sources, or nearest neighbours if the model was not trained to recommend."""
    nodes = evaluation.nodes
    with suppress(PgliteError):  # The options may have left no node to list.
        if (seen := evaluation.contents.part(SEEN)) is not None:
            return _recommendations(evaluation, seen)
        queries = _sample(nodes, nodes.has_vector)
        tables = tables_of_neighbors(
            evaluation.contents, queries, SearchRequest(_LIST_LENGTH), "cosine", evaluation.n_threads
        )
        lists = _lists(pa.concat_tables(tables))
        return table(["node", "nearest, by cosine"], lists.items(), ends_in_words=True)
    return ""


def _recommendations(evaluation: Evaluation, seen: Adjacency) -> str:
    nodes = evaluation.nodes
    contents = evaluation.contents
    relate = contents.manifest.relate
    relation = None
    if relate is not None and relate.catalog.default is None:
        relation = relate.catalog.relations[np.bincount(triples_of(contents).facts().relations).argmax()].name
    way = way_for(contents, relation, False, None if contents.typed_ends or relate else nodes.names[0])
    source_type = way.source_type
    may_ask = np.zeros(seen.n_nodes, np.bool_)
    may_ask[source_type.nodes] = True
    if way.number is not None:
        seen = triples_of(contents).answers(np.arange(seen.n_nodes, dtype=np.int32), way.number)
        may_ask &= seen.degrees() > 0
    queries = _sample(nodes, may_ask)
    labels = contents.labels
    request = ListRequest(_LIST_LENGTH, source_type.name, relation=relation)
    tables = recommendation_tables(contents, labels.ids(queries), None, request, {"threads": evaluation.n_threads})
    lists = _lists(pa.concat_tables(tables))
    rows = []
    for query in queries:
        name = f"{source_type.name} {_shortened(labels.ids(query[None])[0].as_py())}"
        own = np.unique(seen.neighbors[seen.offsets[query] : seen.offsets[query + 1]])
        examples = ", ".join(map(_shortened, labels.ids(own[:3]).to_pylist()))
        rows.append((name, examples + (f" and {len(own) - 3:,} more" if len(own) > 3 else ""), lists.get(name, "")))
    return table(["source", relation or "has edges to", "is recommended"], rows, ends_in_words=True)


def _sample(nodes: NodeVectors, among: NDArray[np.bool_]) -> Rows:
    trained = np.flatnonzero(among & (nodes.statuses == TRAINED))
    return np.sort(np.random.default_rng(0).choice(trained, min(_N_LISTS, len(trained)), replace=False)).astype(
        np.int32
    )


def _lists(rows: pa.Table) -> dict[str, str]:
    """Each query's list as text, by the query's type and id."""
    has_one_type = len(rows["neighbor_type"].unique()) == 1
    lists: dict[str, list[str]] = {}
    for row in rows.to_pylist():
        entry = _shortened(row["neighbor_id"])
        name = f"{row['type']} {_shortened(row['id'])}"
        lists.setdefault(name, []).append(entry if has_one_type else f"{row['neighbor_type']} {entry}")
    return {name: ", ".join(entries) for name, entries in lists.items()}


def _shortened(node_id: object) -> str:
    text = str(node_id)
    return text if len(text) <= _MAX_ID_LENGTH else f"{text[:_MAX_ID_LENGTH]}..."


def _checks_table(checks: list[_ReportedCheck]) -> str:
    rows = []
    for check in checks:
        verdict = "passed" if check.passed else "FAILED"
        name = check.option.replace("_", " ") if check.option in ("new_edges", "input_changes") else flag(check.option)
        rows.append((name, f"{check.limit:g}", number(check.value), verdict, _LIMITS.get(check.option, "")))
    return table(["", "limit", "found", "verdict", ""], rows, ends_in_words=True) if rows else ""
