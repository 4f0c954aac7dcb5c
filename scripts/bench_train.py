"""Training speed, quality and memory, with the peers in the same run. Needs the bench extra and an idle machine.

python scripts/bench_train.py --graphs FOLDER [graphs] [kernel] [scale] [hub]

Only the part `graphs` needs FOLDER, and it skips a graph that is not there. docs/benchmarks.md gives the layout.
`scale-alone` is `scale` without gensim, which takes minutes there. It runs only when it is named.
"""

import ctypes
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import internals
import numpy as np
from measure import (
    SCRIPTS,
    THREADS,
    column_medians,
    edge_table,
    mean_and_range,
    pglite_train,
    power_law_edges,
    print_table,
    report_of,
    run_parts,
    run_peer,
    timed,
    write_edges,
)
from quality import scored_runs
from scoring import micro_f1

import pglite

GRAPHS = ("blogcatalog", "cora", "facebook_pages", "ppi")
DEEPWALK = "--dim 128 --walks 10 --walk-length 80 --window 10 --negatives 5 --epochs 1 --smooth 0"
N_RUNS = 5
KERNEL_NODES = 10_000
FMA_ROUNDS = 10**8
FLOPS_A_ROUND = 192  # See fma_peak.c.
SCALE_NODES = 1_000_000
RIM_NODES = 100_000


def bench_graphs(work: Path, graphs: Path) -> None:
    names = [name for name in GRAPHS if (graphs / name).is_dir()]
    if not names:
        sys.exit(f"expected one of {', '.join(GRAPHS)} in {graphs}, found none")
    peer = work / "peer"
    deepwalk_rows = []
    default_rows = []
    for name in names:
        edges = graphs / name / "edges.tsv"
        labels = graphs / name / "labels.tsv"

        gensim_seconds = run_peer("gensim", edges, peer, 10, 80, 10)
        word_f1 = micro_f1(peer / "vectors.parquet", labels)
        summed_f1 = micro_f1(peer / "summed.parquet", labels)

        scores, seconds = scored_runs(work, edges, labels, DEEPWALK)
        times = [f"{seconds:.2f}", f"{gensim_seconds:.1f}", f"{gensim_seconds / seconds:.1f}"]
        deepwalk_rows.append([name, *times, mean_and_range(scores), f"{word_f1:.3f}", f"{summed_f1:.3f}"])

        scores, seconds = scored_runs(work, edges, labels)
        row = [name, mean_and_range(scores), f"{seconds:.2f}", f"{gensim_seconds / seconds:.1f}"]
        for dim in (128, 256):
            cleora_seconds = run_peer("pycleora", edges, peer, dim)
            cleora_f1 = micro_f1(peer / "vectors.parquet", labels)
            row.append(f"{cleora_f1:.3f} in {cleora_seconds:.1f} s")
        default_rows.append(row)

    heading = ["Graph", "pglite s", "gensim s", "Ratio", "pglite F1", "gensim F1, word", "gensim F1, word plus context"]
    print_table("DeepWalk setting", heading, deepwalk_rows)
    heading = ["Graph", "pglite F1", "pglite s", "Ratio to gensim", "pycleora, dim 128", "pycleora, dim 256"]
    print_table("Defaults", heading, default_rows)


def gflops(function: Callable, items: list, n_flops: int, n_threads: int) -> float:
    with ThreadPoolExecutor(n_threads) as pool:
        seconds = timed(lambda: list(pool.map(function, items)))
    return n_flops / seconds / 1e9


def bench_kernel(work: Path) -> None:
    if internals.kernel_name() != "avx2":
        sys.exit("the FMA peak is measured with AVX2, which is not in use")
    subprocess.run(["cc", "-O3", "-shared", "-fPIC", SCRIPTS / "fma_peak.c", "-o", work / "peak.so"], check=True)
    library = ctypes.CDLL(str(work / "peak.so"))

    def spin(factor: float) -> None:
        library.fma_rounds(ctypes.c_long(FMA_ROUNDS), ctypes.c_float(factor))

    edges = power_law_edges(KERNEL_NODES, 33 * KERNEL_NODES)
    graph = pglite.load_graph(edge_table(edges))
    epoch = internals.KernelWork(graph, walks=4)
    rows = []
    for n_threads in (1, THREADS):
        runs = []
        for _ in range(N_RUNS):
            kernel = gflops(epoch.new_trainer(), epoch.passes, epoch.n_flops, n_threads)
            peak = gflops(spin, [0.5] * n_threads, FLOPS_A_ROUND * FMA_ROUNDS * n_threads, n_threads)
            runs.append((kernel, peak))
        kernel, peak = column_medians(runs)
        rows.append([n_threads, f"{kernel:.0f}", f"{peak:.0f}", f"{kernel / peak:.0%}"])
    print_table("Kernel", ["Threads", "Kernel GFLOP/s", "FMA peak GFLOP/s", "Share"], rows)


def bench_scale(work: Path, with_gensim: bool) -> None:
    edges = write_edges(work / "large.tsv", power_law_edges(SCALE_NODES, 10 * SCALE_NODES))
    rows = []
    for n_walks, n_epochs in ((1, 1), (2, 2)):
        flags = f"--dim 128 --walk-length 40 --window 5 --walks {n_walks} --epochs {n_epochs}"
        usage = pglite_train(edges, work / "out", flags)
        stages = report_of(work / "out")["seconds"]
        training = stages.pop("train")
        others = ", ".join(f"{name} {seconds:.1f}" for name, seconds in stages.items())
        peer = ""
        if with_gensim and n_walks == 1:
            gensim = run_peer("gensim", edges, work / "peer", 1, 40, 5)
            peer = f"{gensim:.0f} ({gensim / training:.1f} times)"
        rows.append(
            [n_walks, n_epochs, f"{training:.1f}", peer, others, f"{usage.seconds:.1f}", f"{usage.peak_gb:.2f}"]
        )
    heading = ["Walks", "Epochs", "Walk and train s", "gensim s", "Other stages s", "Command s", "Peak GB"]
    print_table(f"{SCALE_NODES:,} nodes with ten edges a node", heading, rows)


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
    parts = {"kernel": bench_kernel, "scale": partial(bench_scale, with_gensim=True), "hub": bench_hub}
    on_request = {"scale-alone": partial(bench_scale, with_gensim=False)}
    run_parts(__doc__, {"graphs": bench_graphs}, parts | on_request, only_if_named=on_request)


if __name__ == "__main__":
    main()
