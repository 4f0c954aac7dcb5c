"""What node features add to the vectors, and what they cost. Needs the bench extra and an idle machine.

python scripts/bench_features.py --graphs FOLDER [quality] [cold] [damage] [rare] [cost]

FOLDER holds cora_planetoid, cora_ml and tolokers, laid out as docs/benchmarks.md says. `rare` and `cost` do not
need it.
"""

import statistics
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scoring
from measure import THREADS, edge_table, mean_and_range, pglite_train, print_table, report_of, run_parts, write_edges
from scoring import Embeddings, read_labels
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

import pglite

N_SEEDS = 3
N_NODES = 1_000_000
N_FLOATS = 768
N_SLOT_VALUES = 20
GROUP_ROWS = 20_000
N_RARE_NODES = 3000
N_RARE_GROUPS = 6


def planetoid_accuracy(embeddings: Embeddings, graph: Path) -> float:
    train = read_labels(graph / "labels_train.tsv")
    return scoring.split_accuracy(embeddings, train, read_labels(graph / "labels_test.tsv"))


def micro_f1(embeddings: Embeddings, graph: Path) -> float:
    return scoring.classification_f1(embeddings, read_labels(graph / "labels.tsv")).micro


def auc(embeddings: Embeddings, graph: Path) -> float:
    return scoring.classification_auc(embeddings, read_labels(graph / "labels.tsv"))


def neighbor_precision(embeddings: Embeddings, graph: Path) -> float:
    """The share of each node's nearest ten that have its label. No classifier makes up for bent distances here."""
    labels = read_labels(graph / "labels.tsv")
    vectors = embeddings.of(labels)
    classes = np.array([names[0] for names in labels.values()])
    products = vectors @ vectors.T
    np.fill_diagonal(products, -np.inf)
    nearest = np.argsort(-products)[:, : scoring.N_NEAREST]
    return float((classes[nearest] == classes[:, None]).mean())


SCORES: dict[str, tuple[str, Callable[[Embeddings, Path], float]]] = {
    "cora_planetoid": ("accuracy", planetoid_accuracy),
    "cora_ml": ("micro-F1", micro_f1),
    "tolokers": ("AUC", auc),
}


def bench_quality(work: Path, graphs: Path) -> None:
    rows = []
    for name, (measure, score) in SCORES.items():
        graph = graphs / name
        edges = next(graph.glob("edges.*"))
        nodes = next(graph.glob("nodes.*"))
        row = [f"{name}, {measure}"]
        for options in ({"nodes": nodes, "feature_mix": "1,0,0"}, {}, {"nodes": nodes}):
            models = [pglite.train(edges, seed=seed, threads=THREADS, **options) for seed in range(N_SEEDS)]
            scores = [score(Embeddings.from_table(model.embeddings()), graph) for model in models]
            row.append(mean_and_range(scores) if len(options) == 1 else f"{statistics.mean(scores):.3f}")
        mix = models[0].report["mix"]
        rows.append([*row, f"{mix['own']:.2f}, {mix['neighbors']:.2f}, {mix['edges']:.2f}"])
    print_table("With features", ["Graph", "Features alone", "Edges alone", "Both", "Mix"], rows)


def read_floats(graph: Path) -> tuple[np.ndarray, np.ndarray]:
    """The ids of a graph's nodes, and the matrix of their float feature."""
    nodes = pq.read_table(graph / "nodes.parquet")
    column = next(column for column in nodes.columns if pa.types.is_nested(column.type))
    return nodes["id"].to_numpy(), np.stack(column.to_numpy())


def as_one_feature(ids: np.ndarray, floats: np.ndarray) -> pa.Table:
    return pa.table({"id": ids, "floats": pa.FixedSizeListArray.from_arrays(floats.ravel(), floats.shape[1])})


def as_columns(ids: np.ndarray, floats: np.ndarray) -> pa.Table:
    return pa.table({"id": ids, **{f"column_{number}": column for number, column in enumerate(floats.T.copy())}})


class ColdStart:
    """Hides all edges of a tenth of a graph's nodes, and looks for them in those nodes' recommendations."""

    def __init__(self, graph: Path, ids: np.ndarray) -> None:
        edges = np.loadtxt(graph / "edges.tsv", np.int64)
        is_cold = edges % 10 == 0
        hidden = np.vstack([edges[is_cold[:, 0]], edges[is_cold[:, 1], ::-1]])
        self.kept = edges[~is_cold.any(axis=1)]
        self.ids = ids
        self.wanted = {node: set(hidden[hidden[:, 0] == node, 1].tolist()) for node in np.unique(hidden[:, 0]).tolist()}

    def recall(self, scores_for: Callable[[int], np.ndarray]) -> float:
        shares = []
        for node, neighbors in self.wanted.items():
            scores = np.where(self.ids == node, -np.inf, scores_for(node))
            shares.append(len(neighbors & set(self.ids[scoring.top(scores, scoring.TOP_K)].tolist())) / len(neighbors))
        return statistics.fmean(shares)

    def recall_of_vectors(self, vectors: np.ndarray) -> float:
        embeddings = Embeddings(self.ids, vectors)
        return self.recall(lambda node: vectors @ embeddings.of([node])[0])

    def recall_of_pglite(self, nodes: pa.Table) -> float:
        model = pglite.train(edge_table(self.kept), nodes=nodes, task="recommend", threads=THREADS)
        return self.recall_of_vectors(model.vectors(self.ids))


def bench_cold(work: Path, graphs: Path) -> None:
    ids, floats = read_floats(graphs / "cora_ml")
    cold = ColdStart(graphs / "cora_ml", ids)
    degrees = np.bincount(cold.kept.ravel(), minlength=int(ids.max()) + 1)[ids]
    recalls = [
        cold.recall(lambda node: degrees),
        cold.recall_of_vectors(scoring.centred_units(floats)),
        cold.recall_of_pglite(as_one_feature(ids, floats)),
    ]
    row = [f"{recall:.3f}" for recall in recalls]
    print_table("Recall@20 for nodes without edges", ["Popularity", "Cosine of the features", "pglite"], [row])


def damaged(floats: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Copies of the floats in which a few rows are damaged, each with what was done to it."""
    rng = np.random.default_rng(0)
    places = rng.permutation(len(floats))[:, None]
    is_chosen_cell = np.arange(floats.shape[1]) == rng.integers(floats.shape[1], size=(len(floats), 1))
    noise = rng.standard_normal(floats.shape, np.float32)
    shares = places / len(floats)
    yield "None", floats
    yield "One row at -999", np.where(places == 0, -999, floats)
    yield "1% of rows at -1", np.where(shares < 0.01, -1, floats)
    yield "5% of rows at -999", np.where(shares < 0.05, -999, floats)
    yield "One cell of 1e30 in 3% of rows", np.where((shares < 0.03) & is_chosen_cell, 1e30, floats)
    yield "3% of rows of noise, times a million", np.where(shares < 0.03, 1e6 * noise, floats)


def bench_damage(work: Path, graphs: Path) -> None:
    """The walks do not depend on float features, so each column trains once and then only exports again."""
    cases = {
        "cora_ml, micro-F1": ("cora_ml", as_one_feature, micro_f1),
        "cora_ml, nearest ten": ("cora_ml", as_one_feature, neighbor_precision),
        "tolokers, AUC": ("tolokers", as_one_feature, auc),
        "tolokers in ten columns, AUC": ("tolokers", as_columns, auc),
    }
    columns: dict[str, dict[str, float]] = {}
    for heading, (name, layout, score) in cases.items():
        graph = graphs / name
        edges = next(graph.glob("edges.*"))
        ids, floats = read_floats(graph)
        trained = pglite.train(edges, threads=THREADS)
        columns[heading] = {}
        for damage, values in damaged(floats):
            model = pglite.train(
                edges, nodes=layout(ids, values), warm_start=trained, epochs=0, gate=False, threads=THREADS
            )
            columns[heading][damage] = score(Embeddings.from_table(model.embeddings()), graph)
    ids, floats = read_floats(graphs / "cora_ml")
    cold = ColdStart(graphs / "cora_ml", ids)
    recalls = {damage: cold.recall_of_pglite(as_one_feature(ids, values)) for damage, values in damaged(floats)}
    columns["cora_ml, cold Recall@20"] = recalls
    rows = [[damage, *(f"{scores[damage]:.3f}" for scores in columns.values())] for damage in recalls]
    print_table("With damaged features", ["Damage", *columns], rows)


def rare_cases(groups: np.ndarray, seed: int) -> Iterator[tuple[str, dict[str, object], np.ndarray]]:
    """Features with rare but sound values. Each case has a name, its columns, and marks for the rare nodes."""
    rng = np.random.default_rng(seed)
    n_nodes = len(groups)
    floats = rng.standard_normal((N_RARE_GROUPS, 64))[groups] + 3 * rng.standard_normal((n_nodes, 64))
    text = pa.FixedSizeListArray.from_arrays(floats.astype(np.float32).ravel(), 64)
    is_rare = rng.random(n_nodes) < 0.02
    usual = rng.uniform(5, 100, n_nodes)
    luxury = np.where(is_rare, rng.uniform(5000, 10_000, n_nodes), usual)
    tailed = np.where(rng.random(n_nodes) < 0.06, 100 * (1 + rng.pareto(1, n_nodes)), usual)
    is_top = tailed > np.quantile(tailed, 0.99)
    yield "A flag on 2% of nodes, beside a text", {"flag": is_rare.astype(np.float32), "text": text}, is_rare
    yield "2% of luxury prices, alone", {"price": luxury}, is_rare
    yield "The top 1% of a price with a 6% Pareto tail, beside a text", {"price": tailed, "text": text}, is_top


def bench_rare(work: Path) -> None:
    """How well a linear probe finds the rare nodes. They lie anywhere in the graph, so only features can tell."""
    rng = np.random.default_rng(0)
    ids = np.arange(N_RARE_NODES)
    sources = ids.repeat(5)
    targets = rng.integers(N_RARE_NODES, size=len(sources))
    in_same_group = targets - targets % N_RARE_GROUPS + sources % N_RARE_GROUPS
    edges = edge_table(np.column_stack([sources, np.where(rng.random(len(sources)) < 0.6, in_same_group, targets)]))
    scores: dict[str, list[float]] = {}
    for seed in range(N_SEEDS):
        for name, columns, is_rare in rare_cases(ids % N_RARE_GROUPS, seed):
            nodes = pa.table({"id": ids, **columns})
            model = pglite.train(edges, nodes=nodes, dim=32, feature_mix="27,56,17", threads=1)
            probe = LogisticRegression(C=30)
            folds = cross_val_score(probe, model.vectors(ids), is_rare, cv=2, scoring="average_precision")
            scores.setdefault(name, []).append(float(folds.mean()))
    rows = [[name, mean_and_range(found)] for name, found in scores.items()]
    print_table("With rare values", ["Rare nodes", "Average precision"], rows)


def write_node_tables(work: Path) -> tuple[Path, Path]:
    """Tables of floats and of slot values for the planted graph. Both tell something of a node's community."""
    rng = np.random.default_rng(0)
    ids = scoring.planted_ids(N_NODES)
    centers = rng.standard_normal((N_NODES // scoring.COMMUNITY_SIZE, N_FLOATS), np.float32)
    communities = np.arange(N_NODES) // scoring.COMMUNITY_SIZE
    schema = pa.schema({"id": pa.int64(), "text": pa.list_(pa.float32(), N_FLOATS)})
    with pq.ParquetWriter(work / "floats.parquet", schema, use_dictionary=False) as writer:
        for start in range(0, N_NODES, GROUP_ROWS):
            rows = slice(start, start + GROUP_ROWS)
            values = centers[communities[rows]] + 2 * rng.standard_normal((GROUP_ROWS, N_FLOATS), np.float32)
            writer.write_table(
                pa.table([ids[rows], pa.FixedSizeListArray.from_arrays(values.ravel(), N_FLOATS)], schema=schema)
            )
    ranks = (rng.random((N_NODES, N_SLOT_VALUES)) ** 3 * 10_000).astype(np.int64)
    words = pa.FixedSizeListArray.from_arrays(((ranks + 37 * communities[:, None]) % 10_000).ravel(), N_SLOT_VALUES)
    pq.write_table(pa.table({"id": ids, "words": words}), work / "slots.parquet")
    return work / "floats.parquet", work / "slots.parquet"


def bench_cost(work: Path) -> None:
    edges = write_edges(work / "edges.tsv", scoring.planted_edges(N_NODES))
    floats, slots = write_node_tables(work)
    runs = {"None": "", f"{N_SLOT_VALUES} slot values": f"--nodes {slots}", f"{N_FLOATS} floats": f"--nodes {floats}"}
    rows = []
    seconds = []
    for name, flags in runs.items():
        usage = pglite_train(edges, work / "out", flags)
        seconds.append(usage.seconds)
        stages = ", ".join(f"{stage} {time:.1f}" for stage, time in report_of(work / "out")["seconds"].items())
        rows.append([name, f"{usage.seconds:.1f}", f"{usage.seconds / seconds[0]:.2f}", f"{usage.peak_gb:.2f}", stages])
    print_table(f"{N_NODES:,} nodes, the whole command", ["Features", "Seconds", "Ratio", "Peak GB", "Stages"], rows)


def main() -> None:
    run_parts(
        __doc__,
        {"quality": bench_quality, "cold": bench_cold, "damage": bench_damage},
        {"rare": bench_rare, "cost": bench_cost},
    )


if __name__ == "__main__":
    main()
