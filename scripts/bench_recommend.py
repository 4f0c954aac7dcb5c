"""--task recommend beside implicit's ALS and counting baselines. Needs the bench extra and an idle machine.

python scripts/bench_recommend.py --graphs FOLDER [items] [links] [bands] [holdout] [dense] [scale]

FOLDER holds the public graphs, laid out as docs/benchmarks.md says. The parts `dense` and `scale` do not need it.
"""

import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scoring
from implicit.als import AlternatingLeastSquares
from measure import (
    THREADS,
    Usage,
    mean_and_range,
    measured,
    pglite_train,
    print_table,
    report_of,
    run_parts,
    timed,
    write_edges,
)
from scipy import sparse
from scoring import Embeddings
from threadpoolctl import threadpool_limits

import pglite
from pglite.graph.ranking import BAND_LIMITS

# Each is ALS's factors, regularization and alpha. Its best on the test edges counts, which favours it.
SPARSE_ALS = [(128, 60, 40), (128, 100, 100), (128, 10, 10)]
DENSE_ALS = [(128, 60, 40), (128, 100, 3), (64, 30, 3), (32, 60, 2), (32, 10, 2), (16, 10, 2), (16, 30, 5)]
BLOCK_USERS = 256


class Split(NamedTuple):
    train: dict[str, set[str]]
    test: dict[str, set[str]]
    matrix: sparse.csr_matrix  # It has a row for each user of `train`, and a column for each of its items.
    test_rows: np.ndarray

    def recall(self, rows: Iterator[np.ndarray]) -> float:
        return scoring.ranking_by_scores(rows, self.train, self.test).recall


class AlsResult(NamedTuple):
    recall: float
    seconds: float
    settings: tuple[int, int, int]
    model: AlternatingLeastSquares


def make_split(train: dict[str, set[str]], test: dict[str, set[str]]) -> Split:
    users = {user: row for row, user in enumerate(sorted(train))}
    items = {item: column for column, item in enumerate(scoring.items_of(train))}
    rows = [users[user] for user, own in train.items() for _ in own]
    columns = [items[item] for own in train.values() for item in own]
    matrix = sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, columns)))
    return Split(train, test, matrix, np.array([users[user] for user in test]))


def popularity(split: Split) -> Iterator[np.ndarray]:
    counts = np.asarray(split.matrix.sum(axis=0)).ravel()
    return (counts.copy() for _ in split.test_rows)


def path_scores(split: Split, *steps: sparse.csr_matrix) -> Iterator[np.ndarray]:
    """Each test user's row of the product of the matrices."""
    for start in range(0, len(split.test_rows), BLOCK_USERS):
        block = steps[0][split.test_rows[start : start + BLOCK_USERS]]
        for step in steps[1:]:
            block = block @ step
        yield from block.toarray()


def scaled(matrix: sparse.csr_matrix, row_power: float, column_power: float) -> sparse.csr_matrix:
    row_scales = np.asarray(matrix.sum(axis=1)).ravel() ** -row_power
    column_scales = np.asarray(matrix.sum(axis=0)).ravel() ** -column_power
    return sparse.csr_matrix(sparse.diags(row_scales) @ matrix @ sparse.diags(column_scales))


def walk_counts(split: Split) -> Iterator[np.ndarray]:
    """Walks from a user to an item to a user to an item. The last two steps are scaled by the roots of the degrees."""
    step = scaled(split.matrix, 0.5, 0.5)
    return path_scores(split, split.matrix, step.T.tocsr(), step)


def best_als(split: Split, grid: list[tuple[int, int, int]]) -> AlsResult:
    results = []
    for settings in grid:
        factors, regularization, alpha = settings
        with threadpool_limits(1, "blas"):  # implicit asks for this, since it has threads of its own.
            model = AlternatingLeastSquares(
                factors, regularization, alpha, iterations=15, num_threads=THREADS, random_state=0
            )
            start = time.perf_counter()
            model.fit(split.matrix, show_progress=False)
            seconds = time.perf_counter() - start
        recall = split.recall(scoring.dot_products(model.user_factors[split.test_rows], model.item_factors))
        results.append(AlsResult(recall, seconds, settings, model))
    return max(results, key=lambda result: result.recall)


def train_and_score(edges: Path, output: Path, split: Split, flags: str) -> tuple[scoring.Ranking, Usage]:
    usage = pglite_train(edges, output, f"--task recommend {flags}")
    return scoring.ranking(Embeddings.read(output / "embeddings.parquet"), split.train, split.test), usage


def recall_of_lists(output: Path, split: Split) -> float:
    lists = pglite.load(output).recommend(k=scoring.TOP_K)
    hits = Counter(
        user
        for user, item in zip(*(map(str, lists[name].to_pylist()) for name in ("id", "neighbor_id")), strict=True)
        if item in split.test.get(user, ())
    )
    return float(np.mean([hits[user] / len(items) for user, items in split.test.items()]))


def compare_on_items(name: str, edges: Path, output: Path, split: Split, als: AlsResult) -> list[object]:
    result, usage = train_and_score(edges, output, split, "--types user,item")
    recalls = [split.recall(popularity(split)), split.recall(walk_counts(split)), als.recall, result.recall]
    recalls.append(recall_of_lists(output, split))
    times = [f"{usage.seconds:.1f}", f"{als.seconds:.1f}", f"{usage.seconds / als.seconds:.1f}"]
    return [name, *(f"{recall:.4f}" for recall in recalls), *times, als.settings]


def print_items(title: str, rows: list[list[object]]) -> None:
    recalls = ["Popularity", "Walk counts", "ALS", "Vectors alone", "pglite"]
    print_table(title, ["Graph", *recalls, "pglite s", "ALS s", "Ratio", "ALS's settings"], rows)


def with_own_item_ids(path: Path, work: Path) -> Path:
    """This file has a header, and numbers users and items both from 0. The scorer needs their ids apart."""
    pairs = np.loadtxt(path, np.uint64, skiprows=1)
    pairs[:, 1] += np.uint64(1_000_000)
    return write_edges(work / path.stem, pairs)


def bench_items(work: Path, graphs: Path) -> None:
    rows = []
    list_rows = []
    for name in ("gowalla", "yelp2018", "amazon_beauty"):
        edges, test = (graphs / name / f"{part}.tsv.gz" for part in ("train", "test"))
        if name == "yelp2018":
            edges, test = (with_own_item_ids(each, work) for each in (edges, test))
        split = make_split(scoring.read_items(edges), scoring.read_items(test))
        als = best_als(split, SPARSE_ALS)
        rows.append(compare_on_items(name, edges, work / name, split, als))
        list_rows.append([name, *time_lists(work, work / name, split, als.model)])
    print_items("Recall@20 on user-item graphs", rows)
    heading = ["Graph", "model.recommend", "pglite recommend", "implicit's recommend"]
    print_table("Seconds for the top 20 of every user", heading, list_rows)


def time_lists(work: Path, output: Path, split: Split, als: AlternatingLeastSquares) -> list[str]:
    """implicit gets the better of one and of all BLAS threads. Each figure is the best of two."""
    model = pglite.load(output)
    users = np.arange(split.matrix.shape[0])
    command = [Path(sys.executable).with_name("pglite"), "recommend", output, "-k", 20, "--threads", THREADS]
    own = []
    whole_command = []
    peer = []
    for _ in range(2):
        own.append(timed(lambda: model.recommend(k=20)))
        whole_command.append(measured(*command, "-o", work / "lists.parquet", "--overwrite").seconds)
        for n_threads in (1, THREADS):
            with threadpool_limits(n_threads, "blas"):
                peer.append(timed(lambda: als.recommend(users, split.matrix, N=20)))
    return [f"{min(seconds):.2f}" for seconds in (own, whole_command, peer)]


def bench_links(work: Path, graphs: Path) -> None:
    rows = []
    for name in ("blogcatalog", "cora", "facebook_pages", "ppi"):
        train, test = scoring.split_links(graphs / name / "edges.tsv")
        edges = write_edges(work / f"{name}.tsv", np.array(train, np.uint64))
        neighbors = scoring.neighbors_of(train)
        adjacency = make_split(neighbors, {}).matrix
        # A node must not be listed for itself, so it counts as one of its own known neighbours.
        split = make_split({node: {node, *own} for node, own in neighbors.items()}, scoring.neighbors_of(test))
        allocation = path_scores(split, adjacency, scaled(adjacency, 1, 0))
        result, usage = train_and_score(edges, work / name, split, "")
        recalls = [split.recall(popularity(split)), split.recall(allocation), result.recall]
        rows.append([name, *(f"{recall:.4f}" for recall in recalls), f"{usage.seconds:.1f}"])
    print_table(
        "Recall@20 of held-out links", ["Graph", "Popularity", "Resource allocation", "pglite", "Seconds"], rows
    )


def bench_bands(work: Path, graphs: Path) -> None:
    """These are the run's own scores."""
    rows = []
    for name in ("movielens_small", "next_ml1m", "dated_retail", "dated_grocery"):
        edges = graphs / name / "train.tsv.gz"
        if not edges.exists():
            print(f"{edges} is missing")
            continue
        pglite_train(edges, work / "out", "--task recommend --types user,item --holdout 0.1 --time-column none")
        cells = dict.fromkeys([*BAND_LIMITS, None], "")
        for band in report_of(work / "out")["scores"]["held_out"]["by_activity"]:
            cells[band["max_edges"]] = f"{band['ndcg']:.3f} / {band['popularity']['ndcg']:.3f} ({band['sources']:,})"
        rows.append([name, *cells.values()])
    heading = ["Log", *(f"To {limit:,}" for limit in BAND_LIMITS), "More"]
    print_table("NDCG@20 / popularity's (users), by a user's edges", heading, rows)


def bench_holdout(work: Path, graphs: Path) -> None:
    edges = graphs / "amazon_beauty/train.tsv.gz"
    split = make_split(scoring.read_items(edges), scoring.read_items(graphs / "amazon_beauty/test.tsv.gz"))
    rows = []
    for share in (0, 0.1):
        recalls = []
        for seed in range(3):
            result, _ = train_and_score(
                edges, work / "out", split, f"--types user,item --holdout {share} --seed {seed}"
            )
            recalls.append(result.recall)
        rows.append([share, mean_and_range(recalls)])
    print_table("Recall@20 of the published vectors on amazon_beauty", ["--holdout", "Recall@20"], rows)


def taste_scores(random: np.random.Generator, n_users: int, n_items: int) -> np.ndarray:
    """A user's liking is a dot product of 20 factors plus the item's popularity, which is what ALS assumes."""
    strengths = 1.2 / np.sqrt(np.arange(1, 21))
    tastes = random.normal(size=(n_users, 20)) * strengths
    return tastes @ random.normal(size=(20, n_items)) + 1.5 * random.normal(size=n_items)


def topic_scores(random: np.random.Generator, n_users: int, n_items: int) -> np.ndarray:
    """A user mixes a few of 30 topics, and each topic has its own favourites among items with a long tail."""
    mixtures = random.dirichlet(np.full(30, 0.15), n_users)
    topics = random.gamma(0.15, size=(30, n_items)) * random.lognormal(0, 1.2, n_items)
    return np.log(mixtures @ (topics / topics.sum(axis=1, keepdims=True)) + 1e-12)


def dense_edges(liking: np.ndarray, mean_degree: int, random: np.random.Generator) -> np.ndarray:
    """Each user draws items by the softmax of its liking. A few users are many times as heavy as the rest."""
    n_users, n_items = liking.shape
    degrees = np.clip(random.lognormal(np.log(mean_degree) - 0.5, 1, n_users), 20, n_items // 2).astype(int)
    order = np.argsort(-(liking + random.gumbel(size=liking.shape)))
    users, places = np.nonzero(np.arange(n_items) < degrees[:, None])
    return np.column_stack([users, n_users + order[users, places]]).astype(np.uint64)


def bench_dense(work: Path) -> None:
    rows = []
    for name, make_scores in (("tastes", taste_scores), ("topics", topic_scores)):
        for n_users, n_items, mean_degree in ((700, 1500, 100), (4000, 2000, 150)):
            random = np.random.default_rng(n_users)
            edges = dense_edges(make_scores(random, n_users, n_items), mean_degree, random)
            is_tested = random.random(len(edges)) < 0.2
            train = write_edges(work / "train.tsv", edges[~is_tested])
            test = write_edges(work / "test.tsv", edges[is_tested])
            split = make_split(scoring.read_items(train), scoring.read_items(test))
            title = f"{name}, {n_users:,} x {n_items:,}"
            rows.append(compare_on_items(title, train, work / "out", split, best_als(split, DENSE_ALS)))
    print_items("Recall@20 on small dense graphs", rows)


def bench_scale(work: Path) -> None:
    rows = []
    for n_nodes in (250_000, 1_000_000):
        edges = write_edges(work / "edges.tsv", scoring.planted_edges(n_nodes))
        default = pglite_train(edges, work / "out")
        usage = pglite_train(edges, work / "out", "--task recommend")
        report = report_of(work / "out")
        n_trial_steps = sum(trial["max_steps"] for trial in report["trials"])
        sizes = [f"{n_nodes:,}", f"{n_nodes * scoring.EDGES_PER_NODE:,}"]
        rows.append(
            [
                *sizes,
                f"{usage.seconds:.0f}",
                f"{usage.seconds / default.seconds:.1f}",
                n_trial_steps,
                report["settings"]["step"]["hops"],
                f"{usage.peak_gb:.2f}",
            ]
        )
    print_table("Scale", ["Nodes", "Edges", "Seconds", "Default runs", "Steps in trials", "Hops", "Peak GB"], rows)


if __name__ == "__main__":
    on_public_graphs = {"items": bench_items, "links": bench_links, "bands": bench_bands, "holdout": bench_holdout}
    run_parts(__doc__, on_public_graphs, {"dense": bench_dense, "scale": bench_scale})
