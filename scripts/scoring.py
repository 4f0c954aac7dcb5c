"""The scores behind the quality figures in docs/benchmarks.md. Needs scikit-learn.

python scripts/scoring.py labels VECTORS.parquet LABELS.tsv           micro-F1 and macro-F1
python scripts/scoring.py ranking VECTORS.parquet TRAIN.tsv TEST.tsv  Recall@20 and NDCG@20
python scripts/scoring.py plant N_NODES EDGES.tsv                     writes a graph with known communities
python scripts/scoring.py purity VECTORS.parquet                      how well the vectors of that graph find them

VECTORS.parquet has the columns `id` and `embedding`. Nothing here imports pglite, so every trainer is scored alike.
"""

import gzip
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measure import write_edges
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer, normalize
from threadpoolctl import threadpool_limits

N_SPLITS = 3
TOP_K = 20
COMMUNITY_SIZE = 200
EDGES_PER_NODE = 10
N_PROBES = 1000
N_NEAREST = 10


class Embeddings:
    """Vectors by node id. Ids are compared as text, since some trainers return integers and others strings."""

    def __init__(self, ids: Iterable[object], vectors: np.ndarray) -> None:
        self.rows = {str(node): row for row, node in enumerate(ids)}
        self.vectors = vectors
        if len(self.rows) != len(vectors):
            raise ValueError(f"expected {len(vectors)} different ids, found {len(self.rows)}")

    @classmethod
    def read(cls, path: Path) -> "Embeddings":
        return cls.from_table(pq.read_table(path, columns=["id", "embedding"]))

    @classmethod
    def from_table(cls, table: pa.Table) -> "Embeddings":
        values = table["embedding"].combine_chunks().flatten().to_numpy()
        return cls(table["id"].to_pylist(), values.reshape(len(table), -1))

    def of(self, ids: Iterable[object]) -> np.ndarray:
        """A node without a vector raises KeyError, so no trainer gains by leaving hard nodes out."""
        return self.vectors[[self.rows[str(node)] for node in ids]]


class F1(NamedTuple):
    micro: float
    macro: float


class Ranking(NamedTuple):
    recall: float
    ndcg: float


def read_lines(path: Path) -> Iterator[list[str]]:
    """The tab-separated fields of each line of a plain or gzipped file."""
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rt") as file:
        for line in file:
            yield line.rstrip("\n").split("\t")


def read_labels(path: Path) -> dict[str, list[str]]:
    """Each node's labels, in the order of the file."""
    return {node: labels.split(",") for node, labels in read_lines(path)}


def read_items(path: Path) -> dict[str, set[str]]:
    """Each user's items."""
    items = defaultdict(set)
    for user, item in read_lines(path):
        items[user].add(item)
    return dict(items)


def centred_units(vectors: np.ndarray) -> np.ndarray:
    """Remove the mean and the lengths, which would otherwise change how strongly the classifier is regularised."""
    return normalize(vectors - vectors.mean(axis=0))


def fit_classifier(features: np.ndarray, labels: np.ndarray) -> OneVsRestClassifier:
    classifier = OneVsRestClassifier(LogisticRegression(C=4, max_iter=300))
    # These problems are small, so more threads would only slow them down.
    with threadpool_limits(1):
        return classifier.fit(features, labels)


def classification_f1(embeddings: Embeddings, labels: dict[str, list[str]]) -> F1:
    """DeepWalk's protocol: learn from half the nodes and predict the rest. The result is the mean of three splits."""
    features = centred_units(embeddings.of(labels).astype(np.float64))
    truth = MultiLabelBinarizer().fit_transform(labels.values())
    n_train = (len(labels) + 1) // 2
    micro = []
    macro = []
    for seed in range(N_SPLITS):
        order = np.random.default_rng(seed).permutation(len(labels))
        train = order[:n_train]
        test = order[n_train:]
        classifier = fit_classifier(features[train], truth[train])
        scores = classifier.decision_function(features[test])
        predicted = best_labels(scores, truth[test].sum(axis=1))
        micro.append(f1_score(truth[test], predicted, average="micro", zero_division=0))
        macro.append(f1_score(truth[test], predicted, average="macro", zero_division=0))
    return F1(statistics.fmean(micro), statistics.fmean(macro))


def best_labels(scores: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Give each node its best-scored labels, as many as it really has."""
    chosen = np.zeros(scores.shape, np.int64)
    for node, count in enumerate(counts):
        best_first = np.argsort(-scores[node])
        chosen[node, best_first[:count]] = 1
    return chosen


def micro_f1(vectors_path: Path, labels_path: Path) -> float:
    return classification_f1(Embeddings.read(vectors_path), read_labels(labels_path)).micro


def split_accuracy(embeddings: Embeddings, train: dict[str, list[str]], test: dict[str, list[str]]) -> float:
    """The protocol of the DGI paper: a linear classifier on a given split. Each node has one label."""
    features = centred_units(embeddings.of([*train, *test]).astype(np.float64))
    truth = [labels[0] for labels in (*train.values(), *test.values())]
    classifier = LogisticRegression(C=4, max_iter=300).fit(features[: len(train)], truth[: len(train)])
    return float(classifier.score(features[len(train) :], truth[len(train) :]))


def classification_auc(embeddings: Embeddings, labels: dict[str, list[str]]) -> float:
    """As classification_f1, for two labels of which one is rare."""
    features = centred_units(embeddings.of(labels).astype(np.float64))
    truth = np.array([each[0] for each in labels.values()])
    scores = []
    for seed in range(N_SPLITS):
        train, test = np.array_split(np.random.default_rng(seed).permutation(len(labels)), 2)
        classifier = LogisticRegression(C=4, max_iter=300).fit(features[train], truth[train])
        scores.append(roc_auc_score(truth[test], classifier.decision_function(features[test])))
    return statistics.fmean(scores)


def new_node_accuracy(trained: Embeddings, new: Embeddings, labels: dict[str, list[str]]) -> float:
    """Learn from the trained nodes and predict the new ones. Each node has one label."""
    mean = trained.vectors.mean(axis=0)
    known_labels = np.array([labels[node][0] for node in trained.rows])
    new_labels = np.array([labels[node][0] for node in new.rows])
    classifier = fit_classifier(normalize(trained.vectors - mean), known_labels)
    return float(classifier.score(normalize(new.vectors - mean), new_labels))


def ranking(embeddings: Embeddings, train: dict[str, set[str]], test: dict[str, set[str]], k: int = TOP_K) -> Ranking:
    """The protocol of NGCF and LightGCN: rank every item by dot product, except the user's own training items.

    Both scores are means over the test users. A test item that is in no training edge counts as a miss.
    """
    items = items_of(train)
    return ranking_by_scores(dot_products(embeddings.of(test), embeddings.of(items)), train, test, k)


def items_of(train: dict[str, set[str]]) -> list[str]:
    return sorted(set().union(*train.values()))


def ranking_by_scores(
    rows: Iterable[np.ndarray], train: dict[str, set[str]], test: dict[str, set[str]], k: int = TOP_K
) -> Ranking:
    """The same for any method. `rows` has each test user's scores, in the order of items_of(train), and is changed."""
    items = items_of(train)
    columns = {item: column for column, item in enumerate(items)}
    gains = 1 / np.log2(np.arange(k) + 2)
    recalls = []
    ndcgs = []
    for user, scores in zip(test, rows, strict=True):
        known = [columns[item] for item in train.get(user, ())]
        scores[known] = -np.inf
        wanted = test[user]
        hits = [place for place, column in enumerate(top(scores, k)) if items[column] in wanted]
        recalls.append(len(hits) / len(wanted))
        ndcgs.append(gains[hits].sum() / gains[: len(wanted)].sum())
    return Ranking(statistics.fmean(recalls), statistics.fmean(ndcgs))


def split_links(edges: Path) -> tuple[list[list[str]], list[list[str]]]:
    """The training and the test edges of a graph. A tenth is drawn to test, but no node loses all its edges."""
    pairs = list(read_lines(edges))
    is_drawn = np.random.default_rng(0).random(len(pairs)) < 0.1
    trained_nodes = {node for pair, drawn in zip(pairs, is_drawn, strict=True) if not drawn for node in pair}
    train = []
    test = []
    for pair, drawn in zip(pairs, is_drawn, strict=True):
        if drawn and trained_nodes.issuperset(pair):
            test.append(pair)
        else:
            train.append(pair)
    return train, test


def neighbors_of(pairs: Iterable[list[str]]) -> dict[str, set[str]]:
    """Links are ranked from both of their ends."""
    neighbors = defaultdict(set)
    for first, second in pairs:
        neighbors[first].add(second)
        neighbors[second].add(first)
    return dict(neighbors)


def dot_products(queries: np.ndarray, candidates: np.ndarray) -> Iterator[np.ndarray]:
    """Each query's scores. They are made a block at a time, since the whole matrix may not fit in memory."""
    block_size = 128
    for start in range(0, len(queries), block_size):
        yield from queries[start : start + block_size] @ candidates.T


def top(scores: np.ndarray, k: int) -> np.ndarray:
    """The places of the k highest scores, best first. A score of minus infinity is never among them."""
    k = min(k, len(scores))
    best = np.argpartition(-scores, k - 1)[:k]
    best = best[np.argsort(-scores[best])]
    return best[scores[best] > -np.inf]


def planted_ids(n_nodes: int) -> np.ndarray:
    """The ids of a planted graph, one community after another. They are shuffled, so that an id tells nothing."""
    return np.random.default_rng(0).permutation(n_nodes)


def planted_edges(n_nodes: int) -> np.ndarray:
    """A power-law graph with ten edges a node. Half the edges are drawn within the community of their source."""
    if n_nodes <= 0 or n_nodes % COMMUNITY_SIZE:
        raise ValueError(f"expected a positive multiple of {COMMUNITY_SIZE} nodes, found {n_nodes}")
    rng = np.random.default_rng(1)
    n_edges = EDGES_PER_NODE * n_nodes

    # The nodes lie along a line, each as wide as its weight, so a uniform point on the line picks a node by weight.
    weights = (np.arange(n_nodes) + 8.0) ** (-2 / 3)
    right_ends = np.cumsum(rng.permutation(weights))
    length = right_ends[-1]
    borders = np.concatenate([[0], right_ends])[::COMMUNITY_SIZE]

    # Every node is a source once, so that none is left without an edge.
    drawn = right_ends.searchsorted(rng.random(n_edges - n_nodes) * length)
    sources = np.concatenate([np.arange(n_nodes), drawn])

    stays = rng.random(n_edges) < 0.5
    communities = sources[stays] // COMMUNITY_SIZE
    starts = np.zeros(n_edges)
    widths = np.full(n_edges, length)
    starts[stays] = borders[communities]
    widths[stays] = np.diff(borders)[communities]
    targets = right_ends.searchsorted(starts + rng.random(n_edges) * widths)

    edges = np.column_stack([sources, targets])
    shuffled = edges[rng.permutation(n_edges)]
    return planted_ids(n_nodes)[shuffled]


def purity(embeddings: Embeddings) -> float:
    """The share of a node's ten nearest neighbours that are in its planted community, over the ids below 1,000."""
    ids = planted_ids(len(embeddings.vectors))
    units = centred_units(embeddings.of(ids))
    probes = np.flatnonzero(ids < N_PROBES)
    shares = []
    for probe, cosines in zip(probes, dot_products(units[probes], units), strict=True):
        cosines[probe] = -np.inf
        nearest = top(cosines, N_NEAREST)
        shares.append(np.mean(nearest // COMMUNITY_SIZE == probe // COMMUNITY_SIZE))
    return statistics.fmean(shares)


def main(arguments: list[str]) -> None:
    match arguments:
        case ["labels", vectors, labels]:
            f1 = classification_f1(Embeddings.read(Path(vectors)), read_labels(Path(labels)))
            print(f"micro-F1 {f1.micro:.4f}, macro-F1 {f1.macro:.4f}")
        case ["ranking", vectors, train, test]:
            result = ranking(Embeddings.read(Path(vectors)), read_items(Path(train)), read_items(Path(test)))
            print(f"Recall@{TOP_K} {result.recall:.4f}, NDCG@{TOP_K} {result.ndcg:.4f}")
        case ["plant", n_nodes, edges]:
            write_edges(Path(edges), planted_edges(int(n_nodes)))
        case ["purity", vectors]:
            print(f"purity {purity(Embeddings.read(Path(vectors))):.4f}")
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main(sys.argv[1:])
