"""Training speed, quality and memory, with the peers in the same run. Needs the bench extra and an idle machine.

python scripts/bench_train.py --graphs FOLDER --scorer SCORE.py [graphs] [kernel] [scale] [hub]

FOLDER has a folder for each graph, with edges.tsv and labels.tsv. `SCORE.py labels VECTORS.parquet LABELS.tsv` must
print "micro-F1 N". Only the part `graphs` needs the two.
"""

import argparse
import ctypes
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import measure
import numpy as np
import pyarrow as pa
from measure import THREADS, measured, pglite_train, power_law_edges, print_machine, print_table, timed, write_edges

import pglite
from pglite._core.skipgram import TILE_SIZE
from pglite.backends.threads import ThreadRunner
from pglite.config import TrainOptions
from pglite.graph.sampling import walk_tables
from pglite.graph.walks import WalkPlan
from pglite.training.skipgram.kernel import chosen_kernel
from pglite.training.skipgram.passes import Pass, PassPlan, shared_negatives
from pglite.training.skipgram.task import Task
from pglite.training.table_group import Spaces

HERE = Path(__file__).parent
DEEPWALK = "--dim 128 --walks 10 --walk-length 80 --window 10 --negatives 5 --epochs 1 --smooth 0"
N_SEEDS = 3


def run_peer(name: str, edges: Path, vectors: Path, *numbers: int) -> float:
    return float(measured(sys.executable, HERE / "peers.py", name, edges, vectors, *numbers).output)


def bench_graphs(work: Path, graphs: Path, scorer: Path) -> None:
    speed, quality = [], []
    for folder in sorted(path.parent for path in graphs.glob("*/edges.tsv") if path.with_name("labels.tsv").exists()):
        edges, vectors = folder / "edges.tsv", work / "peer.parquet"

        def f1(path: Path, labels: Path = folder / "labels.tsv") -> float:
            return measure.score(scorer, "labels", path, labels)

        def ours(flags: str, edges: Path = edges) -> tuple[float, str]:
            runs = [
                (
                    pglite_train(edges, work / "out", f"{flags} --seed {seed}").seconds,
                    f1(work / "out/embeddings.parquet"),
                )
                for seed in range(N_SEEDS)
            ]
            seconds, scores = zip(*runs, strict=True)
            return statistics.median(seconds), f"{statistics.mean(scores):.3f} ({min(scores):.3f} to {max(scores):.3f})"

        seconds, score = ours(DEEPWALK)
        gensim = run_peer("gensim", edges, vectors, 10, 80, 10)
        gensim_f1 = f"{f1(vectors):.3f}"
        speed.append([folder.name, f"{seconds:.2f}", f"{gensim:.1f}", f"{gensim / seconds:.1f}", score, gensim_f1])
        seconds, score = ours("")
        cleora = []
        for dim in (128, 256):
            cleora_seconds = run_peer("pycleora", edges, vectors, dim)
            cleora.append(f"{f1(vectors):.3f} in {cleora_seconds:.1f} s")
        quality.append([folder.name, score, f"{seconds:.2f}", f"{gensim / seconds:.1f}", gensim_f1, *cleora])
    print_table("DeepWalk setting", ["Graph", "pglite s", "gensim s", "Ratio", "pglite F1", "gensim F1"], speed)
    heading = [
        "Graph",
        "pglite F1",
        "pglite s",
        "Ratio to gensim",
        "gensim F1",
        "pycleora, dim 128",
        "pycleora, dim 256",
    ]
    print_table("Defaults", heading, quality)


def bench_kernel(work: Path) -> None:
    if chosen_kernel() != "avx2":
        sys.exit("the FMA peak is measured with AVX2, which is not in use")
    subprocess.run(["cc", "-O3", "-shared", "-fPIC", HERE / "fma_peak.c", "-o", work / "peak.so"], check=True)
    fma_rounds, n_rounds = ctypes.CDLL(str(work / "peak.so")).fma_rounds, 10**8
    options = TrainOptions(walks=4)
    edges = power_law_edges(10_000, 330_000)
    graph = pglite.load_graph(pa.table({"source": edges[:, 0], "target": edges[:, 1]}))
    plan = PassPlan(graph._graph, WalkPlan(graph._graph.routes(options), options, THREADS), options)
    passes = [plan.make(0, number) for number in range(plan.n_passes)]

    def n_flops(each: Pass) -> int:
        """Three products over each tile's real targets, at two operations a multiply-add."""
        starts = np.tile(np.arange(0, options.walk_length, TILE_SIZE), len(each.walks))
        n_contexts = np.minimum(starts + TILE_SIZE + each.radii, options.walk_length) - np.maximum(
            starts - each.radii, 0
        )
        return int((n_contexts + shared_negatives(options)).sum()) * TILE_SIZE * options.dim * 6

    def gflops(function, items: list, n_operations: int, n_threads: int) -> float:
        with ThreadPoolExecutor(n_threads) as pool:
            return n_operations / timed(lambda: list(pool.map(function, items))) / 1e9

    def new_trainer() -> ThreadRunner:
        (spaces := Spaces(options)).admit(graph, {})
        return ThreadRunner(Task(graph, graph._graph.routes(options), spaces, options))

    def spin(factor: float) -> None:
        fma_rounds(ctypes.c_long(n_rounds), ctypes.c_float(factor))

    rows = []
    for n_threads in (1, THREADS):
        runs = [
            (
                gflops(new_trainer().train_pass, passes, sum(map(n_flops, passes)), n_threads),
                gflops(spin, [0.5] * n_threads, 192 * n_rounds * n_threads, n_threads),
            )
            for _ in range(5)
        ]
        kernel, peak = map(statistics.median, zip(*runs, strict=True))
        rows.append([n_threads, f"{kernel:.0f}", f"{peak:.0f}", f"{kernel / peak:.0%}"])
    print_table("Kernel", ["Threads", "Kernel GFLOP/s", "FMA peak GFLOP/s", "Share"], rows)


def bench_scale(work: Path, with_gensim: bool) -> None:
    edges = write_edges(work / "large.tsv", power_law_edges(1_000_000, 10_000_000))
    gensim = run_peer("gensim", edges, work / "peer.parquet", 1, 40, 5) if with_gensim else float("nan")
    rows = []
    for n_walks, n_epochs in ((1, 1), (2, 2)):
        flags = f"--dim 128 --walk-length 40 --window 5 --walks {n_walks} --epochs {n_epochs}"
        usage = pglite_train(edges, work / "out", flags)
        stages = measure.report_of(work / "out")["seconds"]
        others = ", ".join(f"{name} {seconds:.1f}" for name, seconds in stages.items() if name != "train")
        peer = f"{gensim:.0f} ({gensim / stages['train']:.1f} times)" if n_walks == 1 else ""
        rows.append(
            [n_walks, n_epochs, f"{stages['train']:.1f}", peer, others, f"{usage.seconds:.1f}", f"{usage.peak_gb:.2f}"]
        )
    heading = ["Walks", "Epochs", "Walk and train s", "gensim s", "Other stages s", "Command s", "Peak GB"]
    print_table("1M nodes, 10M edges", heading, rows)


def bench_hub() -> None:
    """Wheels, 100,000 rim nodes in all. A rim node has three neighbours, so a fixed share of steps leaves a hub."""
    rows = []
    for degree in (10, 1000, 100_000):
        rim = np.arange(100_000)
        wheel = rim // degree
        targets = np.r_[wheel * degree + (rim + 1) % degree, len(rim) + wheel]
        adjacency = pglite.load_graph(pa.table({"source": np.r_[rim, rim], "target": targets}))._graph.walkable
        walker, starts = walk_tables([(adjacency, 0)], 0.25, 4, THREADS).walker(), rim.astype(np.int32)
        walks, _ = walker.walk(starts, 0, 0, 50_000, 80)
        seconds = min(
            timed(lambda walker=walker, starts=starts: walker.walk(starts, 0, 0, 50_000, 80)) for _ in range(5)
        )
        rows.append([f"{degree:,}", f"{(walks >= len(rim)).mean():.0%}", f"{seconds / walks.size * 1e9:.0f}"])
    print_table("Walks at p=0.25, q=4, one thread", ["Hub's neighbours", "Steps at a hub", "ns a step"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help="all of them if none is named")
    parser.add_argument("--graphs", type=Path)
    parser.add_argument("--scorer", type=Path)
    parser.add_argument("--no-gensim", action="store_true", help="leave gensim out of `scale`, where it takes minutes")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        parts = {
            "graphs": lambda: bench_graphs(Path(folder), arguments.graphs, arguments.scorer),
            "kernel": lambda: bench_kernel(Path(folder)),
            "scale": lambda: bench_scale(Path(folder), not arguments.no_gensim),
            "hub": bench_hub,
        }
        chosen = arguments.parts or list(parts)
        if not set(chosen) <= set(parts):
            parser.error(f"the parts are {', '.join(parts)}")
        if "graphs" in chosen and not (arguments.graphs and arguments.scorer):
            parser.error("the part graphs needs --graphs and --scorer")
        print_machine()
        for name in chosen:
            parts[name]()


if __name__ == "__main__":
    main()
