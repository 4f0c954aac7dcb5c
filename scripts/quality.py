"""Trains pglite with several seeds, and scores each run."""

import statistics
from pathlib import Path
from typing import NamedTuple

from measure import pglite_train, print_table
from scoring import micro_f1


class Runs(NamedTuple):
    scores: list[float]
    median_seconds: float


def scored_runs(work: Path, source: Path, labels: Path, flags: str = "", n_seeds: int = 3) -> Runs:
    scores = []
    seconds = []
    for seed in range(n_seeds):
        usage = pglite_train(source, work / "out", f"{flags} --seed {seed}")
        seconds.append(usage.seconds)
        scores.append(micro_f1(work / "out/embeddings.parquet", labels))
    return Runs(scores, statistics.median(seconds))


def compare_backend(work: Path, graphs: Path, backend_flags: str, n_seeds: int) -> None:
    """Print the scores of runs on another backend beside those of plain runs."""
    rows = []
    for name in ("blogcatalog", "cora"):
        edges = graphs / name / "edges.tsv"
        labels = graphs / name / "labels.tsv"
        for flags in ("--smooth 0", ""):
            row = [name, flags or "defaults"]
            for backend in ("", backend_flags):
                runs = scored_runs(work, edges, labels, f"{flags} {backend}", n_seeds)
                row.append(f"{statistics.mean(runs.scores):.3f}")
            rows.append(row)
    heading = ["Graph", "Options", "One process on the CPU", backend_flags]
    print_table(f"micro-F1, mean of {n_seeds} seeds", heading, rows)
