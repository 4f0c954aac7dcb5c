"""Typed graphs, slots and new nodes. Needs the bench extra and an idle machine.

python scripts/bench_typed.py --graphs FOLDER [slots] [peer] [speed]

FOLDER holds cora and acm, laid out as docs/benchmarks.md says. The part `speed` does not need it.
"""

from pathlib import Path

import internals
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scoring
from measure import (
    THREADS,
    column_medians,
    edge_table,
    mean_and_range,
    power_law_edges,
    print_table,
    run_parts,
    run_peer,
    write_config,
)
from quality import scored_runs
from scoring import Embeddings

import pglite

N_SEEDS = 3
N_RUNS = 5
ACM_PATH = "author-paper-subject-paper-author"
WALKS_BY_NODES = {10_000: 40_000, 1_000_000: 120_000}


def own_acm_config(work: Path, acm: Path) -> Path:
    edges = [{"source": "paper", "target": end, "path": str(acm / f"paper2{end}")} for end in ("author", "subject")]
    return write_config(work / "acm.yaml", {"edges": edges, "nodes": str(acm / "node_types")})


def scored_row(name: str, work: Path, source: Path, labels: Path, flags: str = "") -> list[str]:
    scores, seconds = scored_runs(work, source, labels, flags, N_SEEDS)
    return [name, mean_and_range(scores), f"{seconds:.1f}"]


def bench_slots(work: Path, graphs: Path) -> None:
    cora = graphs / "cora"
    acm = graphs / "acm"
    cora_flags = f"--nodes {cora / 'nodes.tsv'}"
    rows = [
        scored_row("cora, `--nodes`, defaults", work, cora / "edges.tsv", cora / "labels.tsv", cora_flags),
        scored_row("acm, its PGLBox config", work, acm / "config.yaml", acm / "labels.tsv"),
        scored_row("acm, pglite's config, defaults", work, own_acm_config(work, acm), acm / "labels.tsv"),
    ]
    print_table("With slots", ["Run", "micro-F1", "Seconds"], rows)
    bench_new_nodes(work, cora)


def is_new(ids: int | np.ndarray) -> bool | np.ndarray:
    """These nodes of cora are left out of training."""
    return ids % 10 == 0


def bench_new_nodes(work: Path, cora: Path) -> None:
    old_nodes = work / "old.tsv"
    new_nodes = work / "new.tsv"
    lines = (cora / "nodes.tsv").read_text().splitlines(keepends=True)
    old_nodes.write_text("".join(line for line in lines if not is_new(int(line.split()[1]))))
    new_nodes.write_text("".join(line for line in lines if is_new(int(line.split()[1]))))
    edges = np.loadtxt(cora / "edges.tsv", np.int64)
    has_new_end = is_new(edges).any(axis=1)
    old_edges = edge_table(edges[~has_new_end])
    new_edges = edge_table(edges[has_new_end])
    labels = scoring.read_labels(cora / "labels.tsv")

    inputs = {
        "Slots": {"nodes": new_nodes},
        "Edges": {"edges": new_edges},
        "Both": {"nodes": new_nodes, "edges": new_edges},
    }
    accuracies = {name: [] for name in inputs}
    for seed in range(N_SEEDS):
        model = pglite.train(old_edges, nodes=old_nodes, seed=seed, threads=THREADS)
        trained = Embeddings.from_table(model.embeddings().filter(pc.field("status") == "trained"))
        for name, given in inputs.items():
            inferred = model.infer(**given)
            new = Embeddings.from_table(inferred.filter(is_new(inferred["id"].to_numpy())))
            accuracies[name].append(scoring.new_node_accuracy(trained, new, labels))
    row = [mean_and_range(scores) for scores in accuracies.values()]
    print_table("Accuracy on the tenth of cora that was left out, inferred from", list(inputs), [row])


def bench_peer(work: Path, graphs: Path) -> None:
    acm = graphs / "acm"
    config = own_acm_config(work, acm)
    labels = acm / "labels.tsv"
    flags = f"--metapaths {ACM_PATH} --walks 2 --walk-length 41 --window 5 --slots="
    rows = [
        scored_row("pglite, `--smooth 0`", work, config, labels, f"{flags} --smooth 0"),
        scored_row("pglite", work, config, labels, flags),
    ]
    seconds = run_peer("metapath2vec", acm, work / "peer", 2, 41, 5)
    f1 = scoring.micro_f1(work / "peer/vectors.parquet", labels)
    rows.append(["MetaPath2Vec", f"{f1:.3f}", f"{seconds:.1f}"])
    print_table(f"acm without slots, along {ACM_PATH}", ["Trainer", "micro-F1", "Seconds"], rows)


def bench_speed(work: Path) -> None:
    """Train one bipartite graph in three ways: untyped, along metapaths, and untyped with slots."""
    rng = np.random.default_rng(0)
    rows = []
    for n_nodes, n_walks in WALKS_BY_NODES.items():
        # Users get the even ids, and items the odd ones.
        ends = power_law_edges(n_nodes // 2, 10 * n_nodes) * 2 + np.uint64([0, 1])
        edges = edge_table(ends)
        ids = np.unique(ends)
        values = (rng.random(20 * len(ids)) ** 3 * 10_000).astype(np.uint64)
        words = pa.FixedSizeListArray.from_arrays(values, 20)
        plain = pglite.load_graph(edges)
        typed = pglite.load_graph(edges, nodes={"id": ids, "type": np.where(ids % 2, "item", "user")})
        with_slots = pglite.load_graph(edges, nodes={"id": ids, "words": words})

        runs = []
        for _ in range(N_RUNS):
            plain_time = internals.seconds_a_token(plain, max_walks=n_walks)
            typed_time = internals.seconds_a_token(typed, max_walks=n_walks, metapaths="user-item-user,item-user-item")
            slots_time = internals.seconds_a_token(with_slots, max_walks=n_walks)
            runs.append((plain_time, typed_time / plain_time, slots_time / plain_time))
        plain_time, typed_ratio, slots_ratio = column_medians(runs)
        rows.append([f"{n_nodes:,}", f"{1e-6 / plain_time:.2f}", f"{typed_ratio:.2f}", f"{slots_ratio:.2f}"])
    heading = ["Nodes", "Untyped, M tokens/s", "Metapaths, times as long", "20 slot values, times as long"]
    print_table("Walking and training", heading, rows)


def main() -> None:
    run_parts(__doc__, {"slots": bench_slots, "peer": bench_peer}, {"speed": bench_speed})


if __name__ == "__main__":
    main()
