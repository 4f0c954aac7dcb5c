"""Node classification, by DeepWalk's protocol."""

import warnings
from collections import defaultdict

import msgspec
import numpy as np
from threadpoolctl import threadpool_limits

from pglite._extras import require
from pglite.errors import DataError, printable
from pglite.loaders.lists import read_list
from pglite.model.estimates import unit
from pglite.model.node_vectors import NodeVectors

_N_SPLITS = 3
_MAX_LABELS = 1000
_MAX_NODES = 100_000


class LabelScores(msgspec.Struct, frozen=True):
    nodes: int
    classes: int
    micro_f1: float
    macro_f1: float


def read_labels(
    nodes: NodeVectors, path: str, node_type: str | None, encoding: str
) -> tuple[dict[int, list[str]], int]:
    """The labels of each node that has a vector, in the file's order, and how many other ids have labels."""
    listed = read_list(path, encoding, nodes.has_id, with_labels=True)
    found, has_vector = nodes.find_listed(listed, node_type).tolist(), nodes.has_vector
    labels: dict[int, list[str]] = defaultdict(list)
    skipped = set()
    for row, (node, own) in enumerate(zip(found, listed.labels, strict=True)):
        if own and node >= 0 and has_vector[node]:
            labels[node] = list(dict.fromkeys(labels[node] + own))
        elif own:
            skipped.add((listed.types[row], listed.ids[row]))
    if not labels:
        raise DataError(f"{printable(path)}: expected labels for nodes that have vectors, found none")
    return dict(labels), len(skipped)


def score_labels(nodes: NodeVectors, labels: dict[int, list[str]]) -> LabelScores:
    """One-against-rest logistic regression on half the nodes, which then guesses as many labels as each other has."""
    require("sklearn", "eval", "scoring labels")
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import f1_score
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.preprocessing import MultiLabelBinarizer

    chosen = list(labels)[:: 1 + len(labels) // (_MAX_NODES + 1)]
    n_labels = len({name for node in chosen for name in labels[node]})
    if not 2 <= n_labels <= _MAX_LABELS or len(chosen) < 4:
        raise DataError(
            f"expected 2 to {_MAX_LABELS:,} distinct labels on at least 4 nodes, found {n_labels:,} on {len(chosen):,}"
        )
    truth = MultiLabelBinarizer().fit_transform(labels[node] for node in chosen)
    features = unit(nodes.vectors[chosen] - nodes.vectors[chosen].mean(axis=0)).astype(np.float64)
    scores = []
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):  # a rare label can be missing from one half
        for split in range(_N_SPLITS):
            taught, asked = np.array_split(np.random.default_rng(split).permutation(len(chosen)), 2)
            classifier = OneVsRestClassifier(LogisticRegression(C=4, max_iter=300)).fit(features[taught], truth[taught])
            chances = classifier.predict_proba(features[asked])
            guesses = np.argsort(np.argsort(-chances)) < truth[asked].sum(axis=1)[:, None]
            scores.append([f1_score(truth[asked], guesses, average=how, zero_division=0) for how in ("micro", "macro")])
    return LabelScores(len(chosen), n_labels, *np.mean(scores, axis=0).tolist())
