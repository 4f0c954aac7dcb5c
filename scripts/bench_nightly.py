"""Warm starts on cora, and what checkpoints cost on a million nodes. docs/benchmarks.md has the results.

python scripts/bench_nightly.py --graphs FOLDER --scorer score.py [warm] [checkpoints]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from measure import pglite_train, power_law_edges, print_machine, print_table, report_of, score, write_edges

N_NIGHTS = 20


def warm(graphs: Path, scorer: Path, scratch: Path) -> None:
    edges = np.loadtxt(graphs / "cora/edges.tsv", np.uint64)
    lines = {name: (graphs / f"cora/{name}.tsv").read_text().splitlines(keepends=True) for name in ("nodes", "labels")}
    twentieths = np.array_split(np.random.default_rng(0).permutation(len(lines["nodes"])), 20)

    def train(night: int, output: str, flags: str) -> dict:
        """Each night lacks another twentieth of the nodes."""
        absent = twentieths[night % 20]
        own = edges[~np.isin(edges, absent).any(axis=1)]
        for name, kept in (("nodes", np.setdiff1d(np.arange(len(lines["nodes"])), absent)), ("labels", np.unique(own))):
            (scratch / f"{name}.tsv").write_text("".join(lines[name][node] for node in kept))
        pglite_train(write_edges(scratch / "edges.tsv", own), scratch / output, flags)
        return report_of(scratch / output)

    rows = []
    for name, flags in (("edges", ""), ("edges and slots", f"--nodes {scratch / 'nodes.tsv'}")):
        train(0, "warm", flags)
        for night in range(1, N_NIGHTS):
            drift = train(night, "warm", f"{flags} --warm-start {scratch / 'warm'}")["scores"]["warm_start"]["drift"]
            if night in (1, N_NIGHTS - 1):
                train(night, "fresh", flags)
                f1 = [
                    score(scorer, "labels", scratch / each / "embeddings.parquet", scratch / "labels.tsv")
                    for each in ("warm", "fresh")
                ]
                rows.append([name, night + 1, f"{1 - drift:.3f}", *(f"{each:.3f}" for each in f1)])
    print_table("cora", ["Input", "Night", "Mean cosine to the night before", "micro-F1", "A fresh run's"], rows)


def checkpoints(scratch: Path) -> None:
    source = write_edges(scratch / "large.tsv", power_law_edges(1_000_000, 10_000_000))
    usage = pglite_train(source, scratch / "large")
    spent = report_of(scratch / "large")["seconds"]["checkpoints"]
    row = [f"{usage.seconds:.0f}", f"{spent:.1f}", f"{spent / usage.seconds:.1%}"]
    print_table("A default run on 1M nodes", ["Seconds", "In checkpoints", "Share"], [row])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["warm", "checkpoints"])
    parser.add_argument("--graphs", type=Path, required=True)
    parser.add_argument("--scorer", type=Path, required=True)
    arguments = parser.parse_args()
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        if "warm" in arguments.parts:
            warm(arguments.graphs, arguments.scorer, Path(folder))
        if "checkpoints" in arguments.parts:
            checkpoints(Path(folder))
