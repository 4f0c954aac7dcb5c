"""Ray workers beside one process: quality, speed, traffic and memory. Linux only. docs/workers.md has the results.

python scripts/bench_workers.py --graphs FOLDER --scorer score.py [quality] [speed] [memory]
"""

import argparse
import os
import statistics
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from measure import compare_quality, pglite_train, power_law_edges, print_machine, print_table, report_of, write_edges

N_NODES, DIM = 1_000_000, 128
LARGE = f"--dim {DIM} --walk-length 40 --window 5"
WORKERS = "--workers 2 --threads 1"


def speed(source: Path, output: Path) -> None:
    rows = []
    for flags, n_runs in (("--walks 1", 3), ("--walks 2 --epochs 2", 1)):
        runs = defaultdict(list)
        for more in ("", WORKERS) * n_runs:
            seconds = pglite_train(source, output, f"{LARGE} {flags} {more}").seconds
            runs[more].append(((report := report_of(output))["seconds"]["train"], seconds))
        alone, workers = ([statistics.median(each) for each in zip(*own, strict=True)] for own in runs.values())
        pairs = [f"{a:.1f} and {b:.1f}: {a / b:.2f}" for a, b in zip(alone, workers, strict=True)]
        rows.append([flags, n_runs, *pairs, report["bytes_moved"] // report["tokens"], report["worker_tokens"]])
    heading = ["Options", "Runs", "Walk and train s", "Command s", "Bytes a position", "worker_tokens"]
    print_table("One process of two threads, and two workers of one", heading, rows)


def private_memory(cwd: Path) -> dict[tuple[str, str], int]:
    """Bytes by (role, process), of those that run in `cwd`. Mapped files and Ray's store are left out."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, KeyError):  # it has ended
            status = dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
            role = status["Name"].strip().partition(".")[0]
            if role in ("pglite", "ray::Shard", "ray::Worker") and (folder / "cwd").readlink() == cwd:
                found[role, folder.name] = 1024 * int(status["RssAnon"].split()[0])
    return found


def peaks(source: Path, output: Path) -> dict[str, list[int]]:
    most, by_role = defaultdict(int), defaultdict(list)
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(pglite_train, source, output, f"{LARGE} --walks 1 {WORKERS} --shards 4")
        while not run.done():
            for process, n_bytes in private_memory(Path.cwd()).items():
                most[process] = max(most[process], n_bytes)
            time.sleep(0.1)
        run.result()
    for (role, _), n_bytes in most.items():
        by_role[role].append(n_bytes)
    return by_role


def memory(source: Path, output: Path) -> None:
    os.chdir(output.parent)  # which tells this run's processes from any others
    idle = peaks(write_edges(Path("small.tsv"), power_law_edges(100, 1000)), output)
    rows, row_bytes = [], 2 * N_NODES * DIM * 4
    for role, own in sorted(peaks(source, output).items()):
        added = [n_bytes - max(idle[role]) for n_bytes in own]
        shares = ", ".join(f"{each / row_bytes:.2f}" for each in added)
        rows.append([role, f"{max(idle[role]) / 1e6:.0f}", ", ".join(f"{each / 1e6:.0f}" for each in added), shares])
    heading = ["Process", "MB with 100 nodes", "MB more with 1M", f"Share of the rows' {row_bytes / 1e6:.0f} MB"]
    print_table("Peak private memory", heading, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["quality", "speed", "memory"])
    parser.add_argument("--graphs", type=Path, required=True)
    parser.add_argument("--scorer", type=Path, required=True)
    arguments = parser.parse_args()
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "out")
        if "quality" in arguments.parts:
            compare_quality(arguments.graphs, arguments.scorer, output, WORKERS, n_seeds=2)
        source = write_edges(Path(folder, "large.tsv"), power_law_edges(N_NODES, 10 * N_NODES))
        for part in (speed, memory):
            if part.__name__ in arguments.parts:
                part(source, output)
