"""Warm starts on cora. docs/benchmarks.md has the results.

python scripts/bench_nightly.py --graphs FOLDER
"""

from pathlib import Path

import numpy as np
from measure import pglite_train, print_table, report_of, run_parts, write_edges
from scoring import micro_f1

N_NIGHTS = 20


def write_night(work: Path, cora: Path, night: int) -> None:
    """Write cora without a twentieth of its nodes, which is another twentieth each night. Line i describes node i."""
    nodes = (cora / "nodes.tsv").read_text().splitlines(keepends=True)
    labels = (cora / "labels.tsv").read_text().splitlines(keepends=True)
    edges = np.loadtxt(cora / "edges.tsv", np.uint64)
    shuffled = np.random.default_rng(0).permutation(len(nodes))
    absent = np.array_split(shuffled, 20)[night % 20]
    present = np.setdiff1d(shuffled, absent)
    kept_edges = edges[~np.isin(edges, absent).any(axis=1)]
    write_edges(work / "edges.tsv", kept_edges)
    (work / "nodes.tsv").write_text("".join(nodes[node] for node in present))
    (work / "labels.tsv").write_text("".join(labels[node] for node in np.unique(kept_edges)))


def bench_warm(work: Path, graphs: Path) -> None:
    edges = work / "edges.tsv"
    warm = work / "warm"
    fresh = work / "fresh"
    rows = []
    for name, flags in (("edges", ""), ("edges and slots", f"--nodes {work / 'nodes.tsv'}")):
        write_night(work, graphs / "cora", 0)
        pglite_train(edges, warm, flags)
        for night in range(1, N_NIGHTS):
            write_night(work, graphs / "cora", night)
            pglite_train(edges, warm, f"{flags} --warm-start {warm}")
            if night in (1, N_NIGHTS - 1):
                pglite_train(edges, fresh, flags)
                drift = report_of(warm)["scores"]["warm_start"]["drift"]
                warm_f1 = micro_f1(warm / "embeddings.parquet", work / "labels.tsv")
                fresh_f1 = micro_f1(fresh / "embeddings.parquet", work / "labels.tsv")
                rows.append([name, night + 1, f"{1 - drift:.3f}", f"{warm_f1:.3f}", f"{fresh_f1:.3f}"])
    print_table("cora", ["Input", "Night", "Mean cosine to the night before", "micro-F1", "A fresh run's"], rows)


def main() -> None:
    run_parts(__doc__, {"warm": bench_warm}, {})


if __name__ == "__main__":
    main()
