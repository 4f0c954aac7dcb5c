"""What the benchmarks share: measured commands, generated graphs and result tables."""

import itertools
import json
import os
import platform
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

THREADS = 2


class Usage(NamedTuple):
    seconds: float
    peak_gb: float  # resident, in units of 10^9 bytes
    output: str


# A child's peak starts at its parent's, so commands are started from this small process and not from a benchmark.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def measured(*command: object) -> Usage:
    """Run a command to its end, start-up included."""
    limits = dict.fromkeys(("OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS", "POLARS_MAX_THREADS"), str(THREADS))
    arguments = [sys.executable, "-c", _LAUNCHER, *map(str, command)]
    lines = subprocess.run(arguments, stdout=subprocess.PIPE, text=True, check=True, env=os.environ | limits).stdout
    *output, last = lines.splitlines()
    seconds, peak = last.split()
    return Usage(float(seconds), int(peak) * (1 if sys.platform == "darwin" else 1024) / 1e9, "\n".join(output))


def pglite_train(source: Path, output: Path, flags: str = "") -> Usage:
    command = Path(sys.executable).with_name("pglite")
    return measured(
        command, "train", source, "-o", output, "--overwrite", "--quiet", "--threads", THREADS, *flags.split()
    )


def score(scorer: Path, *arguments: object) -> float:
    """The first figure that the scorer prints."""
    return float(measured(sys.executable, scorer, *arguments).output.split()[1])


def mean_f1(scorer: Path, folder: Path, output: Path, flags: str, n_seeds: int) -> float:
    scores = []
    for seed in range(n_seeds):
        pglite_train(folder / "edges.tsv", output, f"{flags} --seed {seed}")
        scores.append(score(scorer, "labels", output / "embeddings.parquet", folder / "labels.tsv"))
    return sum(scores) / n_seeds


def compare_quality(graphs: Path, scorer: Path, output: Path, flags: str, n_seeds: int) -> None:
    """Runs with `flags` beside plain ones."""
    rows = []
    for name, own in itertools.product(("blogcatalog", "cora"), ("--smooth 0", "")):
        scores = [mean_f1(scorer, graphs / name, output, f"{own} {more}", n_seeds) for more in ("", flags)]
        rows.append([name, own or "defaults", *(f"{each:.3f}" for each in scores)])
    print_table(f"micro-F1, mean of {n_seeds} seeds", ["Graph", "Options", "One process on the CPU", flags], rows)


def report_of(output: Path) -> dict:
    return json.loads((output / "report.json").read_text())


def timed(function) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def power_law_edges(n_nodes: int, n_edges: int) -> np.ndarray:
    """A Chung-Lu graph whose degrees follow a power law of exponent 2.5, with shuffled ids and no node left out."""
    rng = np.random.default_rng(0)
    exponent = 1 / (1 - 1 / (2.5 - 1))
    ranks = (rng.random((n_edges, 2)) ** exponent * n_nodes).astype(np.int64)
    ranks[rng.choice(n_edges, n_nodes, replace=False), 0] = np.arange(n_nodes)
    return rng.permutation(n_nodes).astype(np.uint64)[ranks]


def write_edges(path: Path, edges: np.ndarray) -> Path:
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    pyarrow.csv.write_csv(pa.table({"source": edges[:, 0], "target": edges[:, 1]}), path, options)
    return path


def print_machine() -> None:
    cpuinfo = Path("/proc/cpuinfo")
    models = [line for line in cpuinfo.read_text().splitlines() if "model name" in line] if cpuinfo.exists() else []
    print(f"{models[0].partition(': ')[2] if models else platform.machine()}, {THREADS} threads")


def print_table(title: str, heading: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(f"\n## {title}\n")
    for row in (heading, ["---"] * len(heading), *rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)
