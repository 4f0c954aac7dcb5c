"""Default runs on two generated kinds of graph that the public ones lack. Needs the bench extra.

python scripts/bench_hard_graphs.py [social] [citations]
"""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scoring
from measure import mean_and_range, pglite_train, print_table, run_parts, run_peer, write_edges
from scipy import sparse
from scoring import Embeddings

SEEDS = range(3)


def grouped_edges(random: np.random.Generator, levels: list[tuple[np.ndarray, float]], n_edges: int) -> np.ndarray:
    """Each level is a group for each node, and the share of the edges that stay within those groups."""
    n_nodes = len(levels[0][0])
    activity = random.pareto(2, n_nodes) + 0.5
    sources = np.r_[np.arange(n_nodes), random.choice(n_nodes, n_edges - n_nodes, p=activity / activity.sum())]
    chosen = random.choice(len(levels), n_edges, p=[share for _, share in levels])
    targets = np.empty(n_edges, np.int64)
    for number, (groups, _) in enumerate(levels):
        order = np.argsort(groups, kind="stable")
        ends = activity[order].cumsum()
        bounds = np.r_[0, np.bincount(groups, activity).cumsum()]
        own = groups[sources[chosen == number]]
        points = random.uniform(bounds[own], bounds[own + 1])
        targets[chosen == number] = order[np.minimum(ends.searchsorted(points), n_nodes - 1)]
    return np.unique(np.sort(np.column_stack([sources, targets])[sources != targets]), axis=0).astype(np.uint64)


def as_labels(classes: np.ndarray, nodes: np.ndarray) -> dict[str, list[str]]:
    return {str(node): [str(classes[node])] for node in nodes}


def social_graph(seed: int) -> tuple[np.ndarray, dict[str, list[str]]]:
    """7,500 people have 120,000 edges. Most people in a circle of friends are from one of 18 countries."""
    random = np.random.default_rng(seed)
    circles = random.integers(250, size=7500)
    sizes = 1 / np.arange(1, 19)
    countries = random.choice(18, 250, p=sizes / sizes.sum())[circles]
    countries = np.where(random.random(7500) < 0.3, random.choice(18, 7500, p=sizes / sizes.sum()), countries)
    edges = grouped_edges(random, [(circles, 0.4), (countries, 0.15), (np.zeros(7500, int), 0.45)], 120_000)
    return edges, as_labels(countries, np.unique(edges))


def citation_graph(seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """3,300 papers in 6 classes have 4,600 edges, mostly within small topics, and about 30 of 3,700 words each."""
    random = np.random.default_rng(seed)
    topics = random.integers(300, size=3300)
    classes = np.where(random.random(3300) < 0.2, random.integers(6, size=3300), topics % 6)
    edges = grouped_edges(random, [(topics, 0.9), (classes, 0.05), (np.zeros(3300, int), 0.05)], 5600)
    common = 1 / np.arange(10, 3710)
    by_class, by_topic = (common * random.gamma(0.15, size=(n_groups, 3700)) for n_groups in (6, 300))
    chances = sum(
        share * each / each.sum(axis=-1, keepdims=True)
        for share, each in ((0.72, common), (0.13, by_class[classes]), (0.15, by_topic[topics]))
    )
    return edges, random.random(chances.shape) < 32 * chances, classes


def bench_social(work: Path) -> None:
    scores = []
    for seed in SEEDS:
        edges, labels = social_graph(seed)
        path = write_edges(work / "edges.tsv", edges)
        pglite_train(path, work / "out")
        run_peer("pycleora", path, work / f"peer-{seed}", 128)
        files = (work / "out/embeddings.parquet", work / f"peer-{seed}/vectors.parquet")
        scores.append([scoring.classification_f1(Embeddings.read(each), labels).micro for each in files])
    print_table(
        "F1 on dense social graphs", ["pglite", "pycleora"], [list(map(mean_and_range, zip(*scores, strict=True)))]
    )


def smoothed_words(edges: np.ndarray, words: np.ndarray) -> np.ndarray:
    """SGC's features: two steps over the edges and self-loops, each scaled by the roots of its ends' degrees."""
    links = sparse.coo_matrix((np.ones(len(edges)), edges.astype(int).T), (len(words),) * 2)
    links = links + links.T + sparse.eye(len(words))
    scales = sparse.diags(np.asarray(links.sum(axis=1)).ravel() ** -0.5)
    step = scales @ links @ scales
    return step @ (step @ words.astype(float))


def bench_citations(work: Path, flags: str = "") -> None:
    scores = []
    for seed in SEEDS:
        edges, words, classes = citation_graph(seed)
        nodes = np.arange(len(classes))
        lists = [[f"w{word}" for word in np.flatnonzero(own)] for own in words]
        pq.write_table(pa.table({"id": nodes, "words": lists}), work / "nodes.parquet")
        pglite_train(write_edges(work / "edges.tsv", edges), work / "out", f"--nodes {work}/nodes.parquet {flags}")
        both = (Embeddings.read(work / "out/embeddings.parquet"), Embeddings(nodes, smoothed_words(edges, words)))
        train = np.concatenate([np.flatnonzero(classes == each)[:20] for each in range(6)])
        split = (as_labels(classes, train), as_labels(classes, np.setdiff1d(nodes, train)))
        scores.append([scoring.split_accuracy(each, *split) for each in both])
    print_table("Accuracy from 120 labels", ["pglite", "SGC"], [list(map(mean_and_range, zip(*scores, strict=True)))])


if __name__ == "__main__":
    run_parts(__doc__, {}, {"social": bench_social, "citations": bench_citations})
