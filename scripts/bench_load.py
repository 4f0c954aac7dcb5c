"""Parsing and loading speed and memory, beside pyarrow.csv and polars. Needs the bench extra and an idle machine.

python scripts/bench_load.py
"""

import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from measure import THREADS, measured, power_law_edges, print_machine, print_table, timed, write_edges

from pglite.config import InputOptions
from pglite.loaders.edge_files import EdgeReader
from pglite.loaders.ids import IdSpace
from pglite.loaders.inputs import EdgeInput
from pglite.loaders.report import Findings

N_RUNS = 5

# In a process of its own, so that the peak is this load's alone.
_LOAD = """
import json, resource, sys, time
import pglite
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
start = time.perf_counter()
graph = pglite.load_graph(sys.argv[1], threads=int(sys.argv[2]))
seconds = time.perf_counter() - start
added = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * (1 if sys.platform == "darwin" else 1024)
print(json.dumps([seconds, added, graph._graph.nbytes]))
"""


def parse_pglite(path: Path, kind: pa.DataType) -> int:
    """Everything short of giving ids their rows: guessing the layout, every check, and counting each line."""
    findings, space = Findings(0), IdSpace("auto")
    batches = EdgeReader(EdgeInput(str(path), InputOptions()), (space, space), findings).read(THREADS)
    n_rows = sum(len(edges.batch.good) for edges in batches)  # streamed, as the loader does
    assert not findings.counts
    assert space.is_string == (kind == pa.string())
    return n_rows


def parse_pyarrow(path: Path, kind: pa.DataType) -> int:
    return len(
        pyarrow.csv.read_csv(
            path,
            pyarrow.csv.ReadOptions(column_names=["source", "target"]),
            pyarrow.csv.ParseOptions(delimiter="\t"),
            pyarrow.csv.ConvertOptions(column_types={"source": kind, "target": kind}),
        )
    )


def parse_polars(path: Path, kind: pa.DataType) -> int:
    import polars

    schema = dict.fromkeys(("source", "target"), polars.String if kind == pa.string() else polars.UInt64)
    return len(polars.read_csv(path, separator="\t", has_header=False, schema=schema))


def measure_load(path: Path) -> tuple[float, float, float]:
    runs = [json.loads(measured(sys.executable, "-c", _LOAD, path, THREADS).output) for _ in range(N_RUNS)]
    seconds, added, size = map(statistics.median, zip(*runs, strict=True))
    return seconds, added, size


def main(work: Path) -> None:
    pa.set_cpu_count(THREADS)
    os.environ["POLARS_MAX_THREADS"] = str(THREADS)
    print_machine()
    edges = power_law_edges(1_000_000, 10_000_000)
    long_ids = np.random.default_rng(0).integers(10**19, 2**64, 1_000_000, np.uint64)
    names = np.array([f"user_{node}" for node in range(1_000_000)], object)
    files = {
        "short ids": (write_edges(work / "short.tsv", edges), pa.uint64()),
        "20-digit ids": (write_edges(work / "long.tsv", long_ids[edges]), pa.uint64()),
        "string ids": (write_edges(work / "names.tsv", names[edges]), pa.string()),
    }
    parsing, loading = [], []
    for name, (path, kind) in files.items():
        parsers = (parse_pglite, parse_pyarrow, parse_polars)
        assert {parse(path, kind) for parse in parsers} == {len(edges)}
        runs = [[timed(lambda p=parse, a=(path, kind): p(*a)) for parse in parsers] for _ in range(N_RUNS)]
        times = list(map(statistics.median, zip(*runs, strict=True)))
        parsing.append([name, *(f"{path.stat().st_size / t / 1e6:,.0f}" for t in times), f"{times[1] / times[0]:.1f}"])
        seconds, added, size = measure_load(path)
        loading.append(
            [
                name,
                f"{seconds:.2f}",
                f"{seconds / times[1]:.1f}",
                f"{size / 1e6:.0f}",
                f"{added / 1e6:.0f}",
                f"{added / size:.1f}",
            ]
        )
    print_table("Parsing 10M lines, MB/s", ["File", "pglite", "pyarrow.csv", "polars", "Ratio to pyarrow"], parsing)
    print_table(
        "load_graph",
        ["File", "Seconds", "Times pyarrow's parse", "Graph MB", "Peak added MB", "Times the graph"],
        loading,
    )

    growth = []
    for n_nodes, n_edges in ((100_000, 1_000_000), (1_000_000, 10_000_000), (1_000_000, 100_000_000)):
        path = write_edges(work / "short.tsv", power_law_edges(n_nodes, n_edges))
        seconds = measure_load(path)[0]
        growth.append([f"{n_edges:,}", f"{n_nodes:,}", f"{seconds:.2f}", f"{seconds / n_edges * 1e9:.0f}"])
    print_table("load_graph by size", ["Lines", "Nodes", "Seconds", "ns a line"], growth)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
