"""Runs from disk, beside the same runs in memory. Needs the bench extra and an idle machine.

python scripts/bench_disk.py --graphs FOLDER [quality] [relations] [budget] [biggraph] [largest]

`budget` needs 8 GB of memory and 25 GB of disk. `largest` needs 60 GB of disk, and runs only when it is named.
`biggraph` runs only then too, and needs BIGGRAPH_PYTHON, the Python of an environment that has torchbiggraph.
"""

import os
import shutil
import statistics
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import internals
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scoring
from bench_scale import MILLION, plant, purity_of, search, usage_cells
from measure import SCRIPTS, THREADS, Usage, measured, pglite_train, print_table, report_of, run_parts

import pglite

N_SEEDS = 3
LARGEST = 50_000_000
PART_EDGES = 10_000_000
CACHE_BYTES = 700_000_000
BIGGRAPH_SETTINGS = (4, 3)  # These are its partitions and its epochs.


def bench_quality(work: Path, graphs: Path) -> None:
    rows = []
    for name in ("cora", "facebook_pages", "blogcatalog"):
        rows.append([name])
        for is_forced in (False, True):
            scores = []
            for seed in range(N_SEEDS):
                with internals.forced_to_disk(8, 8) if is_forced else nullcontext():
                    pglite.train(graphs / name / "edges.tsv", work / "out", overwrite=True, seed=seed, threads=THREADS)
                scores.append(scoring.micro_f1(work / "out/embeddings.parquet", graphs / name / "labels.tsv"))
            rows[-1].append(f"{statistics.mean(scores):.3f}")
    print_table(f"F1, mean of {N_SEEDS} seeds", ["Graph", "In memory", "Eight partitions"], rows)


def bench_relations(work: Path, graphs: Path) -> None:
    rows = []
    for name in ("wn18rr", "fb15k237"):
        rows.append([name])
        train, valid, test = (graphs / name / f"{part}.tsv.gz" for part in ("train", "valid", "test"))
        for is_forced in (False, True):
            with internals.forced_to_disk(8, 8) if is_forced else nullcontext():
                model = pglite.train(train, work / "out", overwrite=True, task="recommend", threads=THREADS)
            scores = model.evaluate(edges=test, known_edges=valid)["edges"]
            found = scores["relations"]
            mrr = found["mrr"] * found["triples"] / (found["triples"] + scores["skipped"])
            rows[-1].append(f"{mrr:.3f}")
    print_table("Filtered MRR", ["Graph", "In memory", "Eight partitions"], rows)


def bench_biggraph(work: Path) -> None:
    """pglite gets the peak memory of BigGraph's run as its budget."""
    edges = plant(work, MILLION)
    python = os.environ["BIGGRAPH_PYTHON"]
    peer = measured(python, SCRIPTS / "biggraph_peer.py", edges, work / "peer", *BIGGRAPH_SETTINGS, THREADS)
    purity = scoring.purity(scoring.Embeddings(range(MILLION), np.load(work / "peer/vectors.npy")))
    rows = [[f"BigGraph, training for {float(peer.output.split()[-1]):.0f} s", *usage_cells(peer), f"{purity:.3f}"]]
    flags = f"--memory {peer.peak_gb:.2f}"
    usage = pglite_train(edges, work / "out", flags)
    rows.append([f"pglite {flags}", *usage_cells(usage), purity_of(work / "out/embeddings.parquet")])
    print_table(f"{MILLION:,} nodes", ["Run", "Seconds", "Busy cores", "Peak GB", "Purity"], rows)


@contextmanager
def small_cache(budget: float) -> Iterator[None]:
    """Hold all memory but the budget and a little more, so that the system cannot cache the run's files."""
    ballast = np.ones(max(0, internals.free_memory() - int(1e9 * budget) - CACHE_BYTES), np.uint8)
    yield
    del ballast


def run_cells(work: Path, usage: Usage, n_nodes: int) -> list[str]:
    traffic = report_of(work / "out").get("disk", {})
    moved = [f"{traffic[key] / 1e9:.0f}" if traffic else "" for key in ("bytes_read", "bytes_written")]
    per_edge = usage.seconds / (n_nodes * scoring.EDGES_PER_NODE) * 1e6
    searching, purity = search(work, n_nodes)
    searched = [f"{searching.seconds:.0f}", f"{searching.peak_gb:.2f}", f"{purity:.3f}"]
    cells = [f"{per_edge:.2f}", *usage_cells(usage), *moved, *searched]
    print(cells, report_of(work / "out")["seconds"], flush=True)
    shutil.rmtree(work / "out")
    return cells


HEADING = [
    "Run",
    "µs an edge",
    "Seconds",
    "Busy cores",
    "Peak GB",
    "GB read",
    "GB written",
    "Search s",
    "Its GB",
    "Purity",
]


def bench_budget(work: Path) -> None:
    n_nodes = 5 * MILLION
    edges = plant(work, n_nodes)
    rows = []
    for name, flags in (("In memory", ""), ("--memory 1", "--memory 1"), ("--memory 1, small cache", "--memory 1")):
        with small_cache(1) if "cache" in name else nullcontext():
            usage = pglite_train(edges, work / "out", flags)
        rows.append([name, *run_cells(work, usage, n_nodes)])
    print_table(f"{n_nodes:,} nodes", HEADING, rows)


def plant_in_parts(path: Path, n_nodes: int) -> Path:
    """A graph drawn as that of `scoring.planted_edges`, which would need 30 GB of memory at this size."""
    random = np.random.default_rng(1)
    size = scoring.COMMUNITY_SIZE
    ends = np.cumsum(random.permutation(np.arange(8.0, n_nodes + 8) ** (-2 / 3)))
    bounds = np.r_[0, ends[size - 1 :: size]]
    ids = scoring.planted_ids(n_nodes).astype(np.uint32)
    schema = pa.schema([("source", pa.uint32()), ("target", pa.uint32())])

    def drawn(count: int) -> np.ndarray:
        return ends.searchsorted(np.sort(random.random(count)) * ends[-1])  # Points in order are found far sooner.

    with pq.ParquetWriter(path, schema, compression="none", use_dictionary=False) as writer:
        for first in range(0, n_nodes * scoring.EDGES_PER_NODE, PART_EDGES):
            sources = np.arange(first, first + PART_EDGES) if first < n_nodes else drawn(PART_EDGES)
            is_inside = random.random(PART_EDGES) < 0.5
            low, high = (bounds[sources[is_inside] // size + side] for side in range(2))
            targets = np.empty_like(sources)
            targets[is_inside] = ends.searchsorted(low + random.random(len(low)) * (high - low))
            targets[~is_inside] = random.permutation(drawn(PART_EDGES - len(low)))
            writer.write_table(pa.table([ids[sources], ids[targets]], schema=schema))
    return path


def bench_largest(work: Path) -> None:
    flags = "--dim 64 --precision 16"
    rows = [
        [f"{MILLION:,}, in memory", *run_cells(work, pglite_train(plant(work, MILLION), work / "out", flags), MILLION)]
    ]
    edges = plant_in_parts(work / "planted.parquet", LARGEST)
    usage = pglite_train(edges, work / "out", f"{flags} --memory 6")
    rows.append([f"{LARGEST:,}, --memory 6", *run_cells(work, usage, LARGEST)])
    print_table(flags, HEADING, rows)


if __name__ == "__main__":
    on_public_graphs = {"quality": bench_quality, "relations": bench_relations}
    on_generated_data = {"budget": bench_budget, "biggraph": bench_biggraph, "largest": bench_largest}
    run_parts(__doc__, on_public_graphs, on_generated_data, ["biggraph", "largest"])
