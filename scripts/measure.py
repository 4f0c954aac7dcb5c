"""What the benchmarks share: their command line, measured commands, generated graphs and result tables."""

import argparse
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

THREADS = 2
SCRIPTS = Path(__file__).parent


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_gb: float  # This is resident memory, in units of 10^9 bytes.
    output: str


# A child's peak starts at its parent's, so commands are started from this small process and not from a benchmark.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


def run_parts(
    description: str,
    on_public_graphs: dict[str, Callable[[Path, Path], None]],
    on_generated_data: dict[str, Callable[[Path], None]],
    only_if_named: Collection[str] = (),
) -> None:
    """Run the parts that the command line names. Each gets a scratch folder, and the first kind the graphs too."""
    names = [*on_public_graphs, *on_generated_data]
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help="all of them if none is named")
    if on_public_graphs:
        parser.add_argument("--graphs", type=Path, help="the folder of public graphs; see docs/benchmarks.md")
    arguments = parser.parse_args()
    chosen = arguments.parts or [name for name in names if name not in only_if_named]
    for name in chosen:
        if name not in names:
            parser.error(f"the parts are {', '.join(names)}")
        if name in on_public_graphs and arguments.graphs is None:
            parser.error(f"the part {name} needs --graphs")
    print_machine()
    for name in chosen:
        with tempfile.TemporaryDirectory() as folder:
            if name in on_public_graphs:
                on_public_graphs[name](Path(folder), arguments.graphs.absolute())
            else:
                on_generated_data[name](Path(folder))


def measured(*command: object) -> Usage:
    """Run a command to its end, start-up included."""
    limits = dict.fromkeys(("OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS", "POLARS_MAX_THREADS"), str(THREADS))
    arguments = [sys.executable, "-c", _LAUNCHER, *map(str, command)]
    process = subprocess.run(arguments, stdout=subprocess.PIPE, text=True, check=True, env=os.environ | limits)
    *output, last = process.stdout.splitlines()
    seconds, cpu_seconds, peak = last.split()
    unit = 1 if sys.platform == "darwin" else 1024
    return Usage(float(seconds), float(cpu_seconds), int(peak) * unit / 1e9, "\n".join(output))


def pglite_command(*arguments: object) -> Usage:
    return measured(Path(sys.executable).with_name("pglite"), *arguments)


def pglite_train(source: Path, output: Path, flags: str = "") -> Usage:
    return pglite_command("train", source, "-o", output, "--overwrite", "--quiet", "--threads", THREADS, *flags.split())


def peer_process(name: str, source: Path, output: Path, *numbers: int) -> Usage:
    """Run peers.py in a process of its own. Its output is the seconds that the peer's own work took."""
    return measured(sys.executable, SCRIPTS / "peers.py", name, source, output, *numbers)


def run_peer(name: str, source: Path, output: Path, *numbers: int) -> float:
    return float(peer_process(name, source, output, *numbers).output)


def report_of(output: Path) -> dict:
    return json.loads((output / "report.json").read_text())


def timed(function: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def column_medians(runs: Sequence[Sequence[float]]) -> list[float]:
    return [statistics.median(column) for column in zip(*runs, strict=True)]


def mean_and_range(scores: Sequence[float]) -> str:
    return f"{statistics.mean(scores):.3f} ({min(scores):.3f} to {max(scores):.3f})"


def power_law_edges(n_nodes: int, n_edges: int) -> np.ndarray:
    """A Chung-Lu graph whose degrees follow a power law of exponent 2.5, with shuffled ids and no node left out."""
    rng = np.random.default_rng(0)
    exponent = 1 / (1 - 1 / (2.5 - 1))
    ranks = (rng.random((n_edges, 2)) ** exponent * n_nodes).astype(np.int64)
    ranks[rng.choice(n_edges, n_nodes, replace=False), 0] = np.arange(n_nodes)
    return rng.permutation(n_nodes).astype(np.uint64)[ranks]


def edge_table(edges: np.ndarray) -> pa.Table:
    return pa.table({"source": edges[:, 0], "target": edges[:, 1]})


def write_edges(path: Path, edges: np.ndarray) -> Path:
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    pyarrow.csv.write_csv(edge_table(edges), path, options)
    return path


def write_config(path: Path, config: dict) -> Path:
    path.write_text(json.dumps(config))
    return path


def processor_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    if cpuinfo.exists():
        for line in cpuinfo.read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(": ")[2]
    return platform.machine()


def print_machine() -> None:
    print(f"{processor_name()}, {THREADS} threads")


def print_table(title: str, heading: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(f"\n## {title}\n")
    for row in (heading, ["---"] * len(heading), *rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)
