"""Node classification, by DeepWalk's protocol."""

import warnings
from collections import defaultdict

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from pglite._support.arrays import unit
from pglite._support.extras import require
from pglite.errors import DataError, printable
from pglite.loaders.lists import read_list
from pglite.vectors.features.used_columns import MAX_LABELS
from pglite.vectors.node_vectors import NodeVectors

_N_SPLITS = 3
_MAX_NODES = 100_000


class LabelScores(msgspec.Struct, frozen=True):
    nodes: int
    classes: int
    micro_f1: float
    macro_f1: float


def read_labels(
    nodes: NodeVectors, path: str | pa.Table, node_type: str | None, encoding: str
) -> tuple[dict[int, list[str]], int]:
    """The labels of each node that has a vector, in the file's order, and how many other ids have labels."""
    listed = read_list(path, encoding, nodes.has_id, with_labels=True)
    found = nodes.find_listed(listed, node_type).tolist()
    has_vector = nodes.has_vector
    labels: dict[int, list[str]] = defaultdict(list)
    skipped = set()
    for row, (node, row_labels) in enumerate(zip(found, listed.labels, strict=True)):
        if not row_labels:
            continue
        if node >= 0 and has_vector[node]:
            labels[node] = list(dict.fromkeys(labels[node] + row_labels))
        else:
            skipped.add((listed.types[row], listed.ids[row]))
    if not labels:
        raise DataError(f"{printable(listed.places[0][0])}: expected labels for nodes that have vectors, found none")
    return dict(labels), len(skipped)


def score_labels(nodes: NodeVectors, labels: dict[int, list[str]]) -> LabelScores:
    """How well the vectors predict the labels, as the mean over a few random splits of the nodes into halves."""
    require("sklearn", "eval", "scoring labels")
    from sklearn.preprocessing import MultiLabelBinarizer

    stride = 1 + len(labels) // (_MAX_NODES + 1)
    chosen = list(labels)[::stride]
    n_labels = len({name for node in chosen for name in labels[node]})
    if not 2 <= n_labels <= MAX_LABELS or len(chosen) < 4:
        raise DataError(
            f"expected 2 to {MAX_LABELS:,} distinct labels on at least 4 nodes, found {n_labels:,} on {len(chosen):,}"
        )
    truth = MultiLabelBinarizer().fit_transform(labels[node] for node in chosen)
    vectors = nodes.vectors[chosen]
    features = unit(vectors - vectors.mean(axis=0)).astype(np.float64)
    scores = [_score_split(features, truth, seed) for seed in range(_N_SPLITS)]
    micro_f1, macro_f1 = np.mean(scores, axis=0).tolist()
    return LabelScores(len(chosen), n_labels, micro_f1, macro_f1)


def _score_split(features: NDArray[np.float64], truth: NDArray[np.int64], seed: int) -> tuple[float, float]:
    """The micro and macro F1 of a one-against-rest logistic regression that is fitted to half the nodes.

    For each of the other nodes, it predicts as many labels as the node really has.
    """
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import f1_score
    from sklearn.multiclass import OneVsRestClassifier

    shuffled = np.random.default_rng(seed).permutation(len(features))
    train, test = np.array_split(shuffled, 2)
    # scikit-learn would warn of each rare label that is missing from one half.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        classifier = OneVsRestClassifier(LogisticRegression(C=4, max_iter=300))
        classifier.fit(features[train], truth[train])
        probabilities = classifier.predict_proba(features[test])
        ranks = np.argsort(np.argsort(-probabilities))
        predicted = ranks < truth[test].sum(axis=1, keepdims=True)
        micro_f1 = f1_score(truth[test], predicted, average="micro", zero_division=0)
        macro_f1 = f1_score(truth[test], predicted, average="macro", zero_division=0)
    return micro_f1, macro_f1
