"""Scores as tables for people, which the terminal and the HTML page both show."""

from typing import Any, NamedTuple

from pglite.errors import spelled_out

# These are the groups of scores that rank edges, by their key in the report.
_LINK_TITLES = {"held_out": "Held-out edges", "edges": "Given edges"}
_TRIPLE_METRICS = ("mrr", "hits_1", "hits_3", "hits_10")
_MOST_RELATIONS = 40


class Metric(NamedTuple):
    key: str
    title: str  # {k} stands for the length of a list, here and in the meaning.
    meaning: str


METRICS = (
    Metric("recall", "Recall@{k}", "The share of a source's tested targets that are in its top {k}."),
    Metric("ndcg", "NDCG@{k}", "Like recall, but a target counts more the higher it stands. 1 is a perfect list."),
    Metric("hit_rate", "Hit rate", "The share of sources with at least one tested target in their top {k}."),
    Metric("mrr", "MRR", "The mean of one over a target's rank."),
    Metric("auc", "AUC", "How often a target outranks a random rival. Popularity alone often scores high here."),
    Metric("coverage", "Coverage", "The share of all candidates that are in some ranked source's top {k}."),
)


# These are what a model is shown beside, by their keys in the report.
_RIVALS = {
    "popularity": "popularity",
    "recent_popularity": "recent popularity",
    "own_recent": "own recent",
    "vectors_alone": "vectors alone",
}


class LinkTable(NamedTuple):
    """The scores of one edge type and direction. A row is a metric, its value, each rival's value and its meaning."""

    title: str
    rivals: list[str]
    rows: list[tuple[str, ...]]
    bands: list[tuple[str, str, str, str]]  # A row is a band of activity, its sources, its NDCG and popularity's.


def link_tables(scores: dict[str, Any]) -> list[LinkTable]:
    tables = []
    for key, title in _LINK_TITLES.items():
        links = scores.get(key)
        if not links:
            continue
        tables += [_link_table(title, group, links["k"]) for group in links["by_edge_type"]]
        if links.get("with_repeats"):
            tables.append(_link_table(f"{title}, with repeats", links["with_repeats"], links["k"]))
        if links.get("relations"):
            tables.append(_relation_table(title, links["relations"]))
    return tables


def _relation_table(title: str, scores: dict[str, Any]) -> LinkTable:
    def row(name: str, own: dict[str, Any]) -> tuple[str, ...]:
        figures = (" ".join(number(each[key]) for key in _TRIPLE_METRICS) for each in (own, own["counts"]))
        return spelled_out(name), *figures, f"{own['triples']:,} triples"

    by_size = sorted(scores["by_relation"], key=lambda each: -each["triples"])
    rows = [
        row("All", scores),
        *(row(each["relation"], each) for each in by_size[:_MOST_RELATIONS] if len(by_size) > 1),
    ]
    rest = f"; eval --json has all {len(by_size):,} relations" if len(by_size) > _MOST_RELATIONS else ""
    about = f"filtered MRR and Hits@1, 3 and 10, both ways ({scores['triples']:,} triples{rest})"
    return LinkTable(f"{title}: {about}", ["counts of answers"], rows, [])


def _link_table(title: str, group: dict[str, Any], k: int) -> LinkTable:
    rivals = [key for key in _RIVALS if key == "popularity" or group.get(key)]
    rows = []
    for metric in METRICS:
        if metric.key in group:
            values = (number((scores or {}).get(metric.key)) for scores in (group, *map(group.get, rivals)))
            rows.append((metric.title.format(k=k), *values, metric.meaning.format(k=k)))
    bands = [_band_row(band) for band in group.get("by_activity", [])]
    return LinkTable(
        f"{title}{_about(group)} ({group['edges']:,} edges)", [_RIVALS[key] for key in rivals], rows, bands
    )


def _band_row(band: dict[str, Any]) -> tuple[str, str, str, str]:
    name = f"{band_name(band['min_edges'], band['max_edges'])} edges"
    return name, number(band["sources"]), number(band["ndcg"]), number(band["popularity"]["ndcg"])


def band_name(min_edges: int, max_edges: int | None) -> str:
    return f"over {min_edges - 1:,}" if max_edges is None else f"{min_edges:,} to {max_edges:,}"


def score_lines(scores: dict[str, Any]) -> list[tuple[str, str]]:
    """Every single number of the scores, with a name. Nested groups are left to `link_tables`."""
    lines = {}
    for group, content in scores.items():
        members = content if isinstance(content, dict) else {"": content}
        if group == "new_edges":
            aucs = {f"of {spelled_out(name)}, AUC": own["auc"] for name, own in content["by_edge_type"].items()}
            members = content | aucs
        for name, value in members.items():
            if isinstance(value, int | float):
                lines[f"{group} {name}".strip().replace("_", " ")] = number(value)
    return list(lines.items())


def number(value: float | None) -> str:
    if value is None:
        return "unknown"
    return f"{value:.4f}" if isinstance(value, float) else f"{value:,}"


def group_name(group: dict[str, Any]) -> str:
    """Such as "user to item", with the name of the edge type if that says more."""
    words = f"{group['source_type']} to {group['target_type']}"
    ends = (group["source_type"], group["target_type"])
    if group["edge_type"] not in (None, "edge", "-".join(ends), "-".join(reversed(ends))):
        words = f"{group['edge_type']}, {words}"
    if group["direction"] == "backward" and ends[0] == ends[1]:
        words += ", backward"
    return words


def _about(group: dict[str, Any]) -> str:
    return f": {group_name(group)}" if "source_type" in group else ""
