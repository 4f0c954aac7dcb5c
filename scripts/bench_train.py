"""Training speed, quality and memory, with the peers in the same run. Needs the bench extra and an idle machine.

python scripts/bench_train.py --graphs FOLDER [deepwalk] [defaults] [kernel] [hub]

The first two parts need FOLDER, and skip a graph that is not there. docs/benchmarks.md gives the layout.
"""

import ctypes
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

import internals
import numpy as np
from measure import (
    SCRIPTS,
    THREADS,
    column_medians,
    edge_table,
    mean_and_range,
    peer_process,
    power_law_edges,
    print_table,
    run_parts,
    run_peer,
    timed,
)
from quality import scored_runs
from scoring import micro_f1

import pglite

GRAPHS = ("blogcatalog", "cora", "facebook_pages", "ppi")
DEEPWALK = "--dim 128 --walks 10 --walk-length 80 --window 10 --negatives 5 --epochs 1 --smooth 0"
N_RUNS = 5
KERNEL_NODES = 10_000
FMA_ROUNDS = 10**8
FMA_CHAINS = 12  # See fma_peak.c.
# These are each kernel's floats to a register, and the compiler's flags for its instructions.
SIMD = {"avx512": (16, ["-mavx512f"]), "avx2": (8, ["-mavx2", "-mfma"])}
RIM_NODES = 100_000


def graphs_in(folder: Path) -> Iterator[tuple[str, Path, Path]]:
    """The name, the edges and the labels of each graph that the folder has."""
    names = [name for name in GRAPHS if (folder / name).is_dir()]
    if not names:
        sys.exit(f"expected one of {', '.join(GRAPHS)} in {folder}, found none")
    for name in names:
        yield name, folder / name / "edges.tsv", folder / name / "labels.tsv"


def simd_kernels() -> Iterator[str]:
    """Make each SIMD kernel of this processor the chosen one in turn."""
    for kernel in SIMD:
        if kernel in internals.kernel_names():
            with mock.patch.dict(os.environ, PGLITE_KERNEL=kernel):
                yield kernel


def bench_deepwalk(work: Path, graphs: Path) -> None:
    peer = work / "peer"
    rows = []
    for name, edges, labels in graphs_in(graphs):
        gensim_seconds = run_peer("gensim", edges, peer, 10, 80, 10)
        gensim_scores = [f"{micro_f1(peer / f'{form}.parquet', labels):.3f}" for form in ("vectors", "summed")]
        for kernel in simd_kernels():
            scores, seconds = scored_runs(work, edges, labels, DEEPWALK)
            times = [f"{seconds:.2f}", f"{gensim_seconds:.1f}", f"{gensim_seconds / seconds:.1f}"]
            rows.append([name, kernel, *times, mean_and_range(scores), *gensim_scores])
    heading = ["Graph", "Kernel", "pglite s", "gensim s", "Ratio", "pglite F1", "gensim F1, word", "With context"]
    print_table("DeepWalk setting", heading, rows)


def bench_defaults(work: Path, graphs: Path) -> None:
    rows = []
    for name, edges, labels in graphs_in(graphs):
        scores, seconds = scored_runs(work, edges, labels, n_seeds=N_RUNS)
        row = [name, mean_and_range(scores), f"{seconds:.2f}"]
        for dim in (128, 256):
            times = [peer_process("pycleora", edges, work / "peer", dim).seconds for _ in range(N_RUNS)]
            row += [f"{micro_f1(work / 'peer/vectors.parquet', labels):.3f}", f"{statistics.median(times):.2f}"]
        rows.append(row)
    heading = ["Graph", "pglite F1", "Seconds", "pycleora F1, dim 128", "Seconds", "pycleora F1, dim 256", "Seconds"]
    print_table("Defaults, as whole processes", heading, rows)


def gflops(function: Callable, items: list, n_flops: int, n_threads: int) -> float:
    with ThreadPoolExecutor(n_threads) as pool:
        seconds = timed(lambda: list(pool.map(function, items)))
    return n_flops / seconds / 1e9


def fma_loop(work: Path, kernel: str) -> tuple[Callable[[float], object], int]:
    """A loop of the kernel's fused multiply-adds, and its number of operations."""
    width, flags = SIMD[kernel]
    library = work / f"{kernel}.so"
    options = ["-O3", "-ffp-contract=fast", "-shared", "-fPIC", f"-DWIDTH={width}", *flags]
    subprocess.run(["cc", *options, SCRIPTS / "fma_peak.c", "-o", library], check=True)
    fma_rounds = ctypes.CDLL(str(library)).fma_rounds
    fma_rounds.argtypes = [ctypes.c_long, ctypes.c_float]
    return partial(fma_rounds, FMA_ROUNDS), 2 * width * FMA_CHAINS * FMA_ROUNDS


def bench_kernel(work: Path) -> None:
    edges = power_law_edges(KERNEL_NODES, 33 * KERNEL_NODES)
    graph = pglite.load_graph(edge_table(edges))
    epoch = internals.KernelWork(graph, walks=4)
    rows = []
    for kernel in simd_kernels():
        spin, n_flops = fma_loop(work, kernel)
        for n_threads in (1, THREADS):
            runs = []
            for _ in range(N_RUNS):
                rate = gflops(epoch.new_trainer(), epoch.passes, epoch.n_flops, n_threads)
                runs.append((rate, gflops(spin, [0.5] * n_threads, n_flops * n_threads, n_threads)))
            rate, peak = column_medians(runs)
            rows.append([kernel, n_threads, f"{rate:.0f}", f"{peak:.0f}", f"{rate / peak:.0%}"])
    print_table("Kernel", ["Kernel", "Threads", "GFLOP/s", "FMA peak GFLOP/s", "Share"], rows)


def bench_hub(work: Path) -> None:
    """Walk on wheels. A rim node has three neighbours, so the share of steps at a hub is the same for every size."""
    rim = np.arange(RIM_NODES)
    starts = rim.astype(np.int32)
    rows = []
    for degree in (10, 1000, RIM_NODES):
        wheel = rim // degree
        next_on_rim = wheel * degree + (rim + 1) % degree
        hubs = RIM_NODES + wheel
        graph = pglite.load_graph({"source": np.r_[rim, rim], "target": np.r_[next_on_rim, hubs]})
        walk = internals.make_walker(graph, p=0.25, q=4)
        walks = walk(starts, RIM_NODES // 2, 80)
        seconds = min(timed(walk, starts, RIM_NODES // 2, 80) for _ in range(N_RUNS))
        at_hub = (walks >= RIM_NODES).mean()
        rows.append([f"{degree:,}", f"{at_hub:.0%}", f"{seconds / walks.size * 1e9:.0f}"])
    print_table("Walks at p=0.25, q=4, one thread", ["Hub's neighbours", "Steps at a hub", "ns a step"], rows)


def main() -> None:
    on_public_graphs = {"deepwalk": bench_deepwalk, "defaults": bench_defaults}
    run_parts(__doc__, on_public_graphs, {"kernel": bench_kernel, "hub": bench_hub})


if __name__ == "__main__":
    main()
