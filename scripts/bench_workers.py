"""Ray workers beside one process: quality, speed, traffic and memory. Linux only. See docs/reference/workers.md.

python scripts/bench_workers.py --graphs FOLDER [quality] [speed] [memory]
"""

import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, suppress
from pathlib import Path

from measure import column_medians, pglite_train, power_law_edges, print_table, report_of, run_parts, write_edges
from quality import compare_backend

N_NODES = 1_000_000
DIM = 128
LARGE = f"--dim {DIM} --walk-length 40 --window 5"
WORKERS = "--workers 2 --threads 1"


def bench_quality(work: Path, graphs: Path) -> None:
    compare_backend(work, graphs, WORKERS, n_seeds=2)


def write_graph(work: Path, n_nodes: int) -> Path:
    return write_edges(work / f"{n_nodes}.tsv", power_law_edges(n_nodes, 10 * n_nodes))


def train_and_command_seconds(source: Path, output: Path, flags: str) -> tuple[float, float]:
    usage = pglite_train(source, output, flags)
    return report_of(output)["seconds"]["train"], usage.seconds


def bench_speed(work: Path) -> None:
    source = write_graph(work, N_NODES)
    output = work / "out"
    rows = []
    for flags, n_runs in (("--walks 1", 3), ("--walks 2 --epochs 2", 1)):
        alone = []
        on_workers = []
        for _ in range(n_runs):
            alone.append(train_and_command_seconds(source, output, f"{LARGE} {flags}"))
            on_workers.append(train_and_command_seconds(source, output, f"{LARGE} {flags} {WORKERS}"))
        row = [flags, n_runs]
        for one, two in zip(column_medians(alone), column_medians(on_workers), strict=True):
            row.append(f"{one:.1f} and {two:.1f}: {one / two:.2f}")
        report = report_of(output)
        rows.append([*row, report["bytes_moved"] // report["tokens"], report["worker_tokens"]])
    heading = ["Options", "Runs", "Walk and train s", "Command s", "Bytes a position", "worker_tokens"]
    print_table("One process of two threads, and two workers of one", heading, rows)


def private_memory(cwd: Path) -> dict[tuple[str, str], int]:
    """The bytes of each process that runs in `cwd`, by role and id. Mapped files and Ray's store are left out."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        # A process may end while it is being read.
        with suppress(OSError, KeyError):
            lines = (folder / "status").read_text().splitlines()
            status = dict(line.split(":", 1) for line in lines)
            role = status["Name"].strip().partition(".")[0]
            if role in ("pglite", "ray::Shard", "ray::Worker") and (folder / "cwd").readlink() == cwd:
                found[role, folder.name] = 1024 * int(status["RssAnon"].split()[0])
    return found


def peaks(work: Path, n_nodes: int) -> dict[str, list[int]]:
    """The peak bytes of each process of one run, by role."""
    source = write_graph(work, n_nodes)
    most = defaultdict(int)
    # The working folder tells this run's processes from any others.
    with chdir(work), ThreadPoolExecutor(1) as pool:
        run = pool.submit(pglite_train, source, work / "out", f"{LARGE} --walks 1 {WORKERS} --shards 4")
        while not run.done():
            for process, n_bytes in private_memory(Path.cwd()).items():
                most[process] = max(most[process], n_bytes)
            time.sleep(0.1)
        run.result()
    by_role = defaultdict(list)
    for (role, _), n_bytes in most.items():
        by_role[role].append(n_bytes)
    return by_role


def bench_memory(work: Path) -> None:
    small = peaks(work, 100)
    large = peaks(work, N_NODES)
    row_bytes = 2 * N_NODES * DIM * 4
    rows = []
    for role in sorted(large):
        base = max(small[role])
        added = [n_bytes - base for n_bytes in large[role]]
        megabytes = ", ".join(f"{n_bytes / 1e6:.0f}" for n_bytes in added)
        shares = ", ".join(f"{n_bytes / row_bytes:.2f}" for n_bytes in added)
        rows.append([role, f"{base / 1e6:.0f}", megabytes, shares])
    heading = ["Process", "MB with 100 nodes", "MB more with 1M", f"Share of the rows' {row_bytes / 1e6:.0f} MB"]
    print_table("Peak private memory", heading, rows)


def main() -> None:
    run_parts(__doc__, {"quality": bench_quality}, {"speed": bench_speed, "memory": bench_memory})


if __name__ == "__main__":
    main()
