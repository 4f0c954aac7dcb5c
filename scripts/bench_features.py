"""What node features add to the vectors, and what they cost. Needs the bench extra and an idle machine.

python scripts/bench_features.py --graphs FOLDER [quality] [cold] [cost]

FOLDER holds cora_planetoid, cora_ml and tolokers, laid out as docs/benchmarks.md says. `cost` does not need it.
"""

import statistics
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scoring
from measure import THREADS, edge_table, mean_and_range, pglite_train, print_table, report_of, run_parts, write_edges
from scoring import Embeddings, read_labels

import pglite

N_SEEDS = 3
N_NODES = 1_000_000
N_FLOATS = 768
N_SLOT_VALUES = 20
GROUP_ROWS = 20_000


def planetoid_accuracy(embeddings: Embeddings, graph: Path) -> float:
    train = read_labels(graph / "labels_train.tsv")
    return scoring.split_accuracy(embeddings, train, read_labels(graph / "labels_test.tsv"))


def micro_f1(embeddings: Embeddings, graph: Path) -> float:
    return scoring.classification_f1(embeddings, read_labels(graph / "labels.tsv")).micro


def auc(embeddings: Embeddings, graph: Path) -> float:
    return scoring.classification_auc(embeddings, read_labels(graph / "labels.tsv"))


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


def bench_cold(work: Path, graphs: Path) -> None:
    """Hide all edges of a tenth of cora_ml's nodes, and look for them in those nodes' recommendations."""
    graph = graphs / "cora_ml"
    edges = np.loadtxt(graph / "edges.tsv", np.int64)
    is_cold = edges % 10 == 0
    kept = edges[~is_cold.any(axis=1)]
    hidden = np.vstack([edges[is_cold[:, 0]], edges[is_cold[:, 1], ::-1]])
    wanted = {node: set(hidden[hidden[:, 0] == node, 1].tolist()) for node in np.unique(hidden[:, 0]).tolist()}
    nodes = pq.read_table(graph / "nodes.parquet")
    ids = nodes["id"].to_numpy()

    def recall(scores_for: Callable[[int], np.ndarray]) -> str:
        shares = []
        for node, neighbors in wanted.items():
            scores = np.where(ids == node, -np.inf, scores_for(node))
            shares.append(len(neighbors & set(ids[scoring.top(scores, scoring.TOP_K)].tolist())) / len(neighbors))
        return f"{statistics.fmean(shares):.3f}"

    degrees = np.bincount(kept.ravel(), minlength=int(ids.max()) + 1)[ids]
    column = next(column for column in nodes.columns if pa.types.is_nested(column.type))
    features = Embeddings(ids, scoring.centred_units(np.stack(column.to_numpy())))
    model = pglite.train(edge_table(kept), nodes=nodes, task="recommend", threads=THREADS)
    trained = Embeddings(ids, model.vectors(ids))
    row = [
        recall(lambda node: degrees),
        recall(lambda node: features.vectors @ features.of([node])[0]),
        recall(lambda node: trained.vectors @ trained.of([node])[0]),
    ]
    print_table("Recall@20 for nodes without edges", ["Popularity", "Cosine of the features", "pglite"], [row])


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
    run_parts(__doc__, {"quality": bench_quality, "cold": bench_cold}, {"cost": bench_cost})


if __name__ == "__main__":
    main()
