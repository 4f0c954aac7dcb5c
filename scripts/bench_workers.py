"""Ray workers beside one process: quality, speed, traffic and memory. Linux only. See docs/reference/workers.md.

python scripts/bench_workers.py --graphs FOLDER [quality] [speed] [memory] [machines]
"""

import json
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, suppress
from pathlib import Path

from bench_scale import MILLION, plant, purity_of
from measure import SCRIPTS, column_medians, measured, pglite_train, print_table, report_of, run_parts
from quality import compare_backend

WORKERS = "--workers 2 --threads 1"
SHORT = "--walks 1 --walk-length 40 --window 5"
LONG = "--walks 2 --epochs 2 --walk-length 40 --window 5"


def bench_quality(work: Path, graphs: Path) -> None:
    compare_backend(work, graphs, WORKERS, n_seeds=2)


def train_and_command_seconds(source: Path, output: Path, flags: str) -> tuple[float, float]:
    usage = pglite_train(source, output, flags)
    return report_of(output)["seconds"]["train"], usage.seconds


def bench_speed(work: Path) -> None:
    source = plant(work, MILLION)
    output = work / "out"
    rows = []
    for flags, n_runs in (("", 3), (SHORT, 3), (LONG, 1)):
        alone = []
        on_workers = []
        for _ in range(n_runs):
            alone.append(train_and_command_seconds(source, output, flags))
            on_workers.append(train_and_command_seconds(source, output, f"{flags} {WORKERS}"))
        row = [flags or "defaults", n_runs]
        for one, two in zip(column_medians(alone), column_medians(on_workers), strict=True):
            row.append(f"{one:.1f} and {two:.1f}: {one / two:.2f}")
        report = report_of(output)
        traffic = [n_bytes // report["tokens"] for n_bytes in (report["bytes_moved"], report["cluster"]["bytes_moved"])]
        rows.append([*row, *traffic, purity_of(output / "embeddings.parquet")])
    heading = ["Options", "Runs", "Training s", "Command s", "Bytes a position", "With all other steps", "Purity"]
    print_table("One process of two threads, and two workers of one", heading, rows)


def resident_memory(cwd: Path) -> dict[tuple[str, str], tuple[int, int]]:
    """For each process that runs in `cwd`, by role and id: its private bytes, and those with Ray's store."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        # A process may end while it is being read.
        with suppress(OSError, KeyError):
            lines = (folder / "status").read_text().splitlines()
            status = dict(line.split(":", 1) for line in lines)
            role = status["Name"].strip().partition(".")[0]
            if role in ("pglite", "ray::Worker") and (folder / "cwd").readlink() == cwd:
                private, shared = (1024 * int(status[name].split()[0]) for name in ("RssAnon", "RssShmem"))
                found[role, folder.name] = (private, private + shared)
    return found


def peaks(work: Path, n_nodes: int, flags: str) -> dict[str, tuple[int, int]]:
    """The highest peaks among the processes of each role."""
    source = plant(work, n_nodes)
    most = defaultdict(lambda: (0, 0))
    # The working folder tells this run's processes from any others.
    with chdir(work), ThreadPoolExecutor(1) as pool:
        run = pool.submit(pglite_train, source, work / "out", flags)
        while not run.done():
            for (role, _), sizes in resident_memory(Path.cwd()).items():
                most[role] = tuple(map(max, most[role], sizes))
            time.sleep(0.05)
        run.result()
    return most


def bench_memory(work: Path) -> None:
    """What a process takes on a tiny graph is taken off."""
    rows = []
    for flags in ("", "--workers 4 --threads 1"):
        small, large = (peaks(work, n_nodes, flags) for n_nodes in (1000, MILLION))
        for role in sorted(large):
            added = [peak - idle for peak, idle in zip(large[role], small[role], strict=True)]
            alone = rows[0][3] * 1e6 if rows else added[0]
            shares = [f"{each / alone:.2f}" for each in added]
            rows.append([flags, role, round(small[role][1] / 1e6), *(round(each / 1e6) for each in added), *shares])
    heading = ["Options", "Process", "Idle MB", "MB more, private", "With the store", "Share", "With the store"]
    print_table("Peak memory on the million", heading, rows)


def bench_machines(work: Path) -> None:
    source = plant(work, MILLION)
    rows = []
    for name, flags in (("Whole", []), ("One crashes", ["--crash-at", work / "One crashes/checkpoint/manifest.json"])):
        output = work / name
        usage = measured(sys.executable, SCRIPTS / "cluster.py", source, "-o", output, "--checkpoint-seconds=5", *flags)
        figures = json.loads(usage.output)
        report = report_of(output)
        traffic = [sum(figures["bytes_sent"]), report["cluster"]["bytes_moved"], report["bytes_moved"]]
        purity = purity_of(output / "embeddings.parquet")
        rows.append([name, f"{figures['seconds']:.0f}", *(f"{each / 1e9:.1f}" for each in traffic), purity])
    heading = ["Run", "Seconds", "GB on the links", "GB in the report", "Of those, in training", "Purity"]
    print_table("Three machines", heading, rows)


if __name__ == "__main__":
    on_generated_data = {"speed": bench_speed, "memory": bench_memory, "machines": bench_machines}
    run_parts(__doc__, {"quality": bench_quality}, on_generated_data)
