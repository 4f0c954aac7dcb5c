"""Parsing and loading speed and memory, beside pyarrow.csv and polars. Needs the bench extra and an idle machine.

python scripts/bench_load.py [parse] [load] [times] [growth]
"""

import json
import os
import statistics
import sys
from collections.abc import Iterator, Sized
from functools import partial
from pathlib import Path

import internals
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from measure import THREADS, column_medians, measured, power_law_edges, print_table, run_parts, timed, write_edges

import pglite

N_RUNS = 5
N_NODES = 1_000_000
N_LINES = 10_000_000
GROWTH_SIZES = ((100_000, 1_000_000), (1_000_000, 10_000_000), (1_000_000, 100_000_000))

# This runs in a process of its own, so that the peak is this load's alone.
_LOAD = """
import json, resource, sys, time
import pglite
unit = 1 if sys.platform == "darwin" else 1024
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
start = time.perf_counter()
graph = pglite.load_graph(sys.argv[1], threads=int(sys.argv[2]))
seconds = time.perf_counter() - start
after = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(json.dumps([seconds, (after - before) * unit]))
"""


def parse_pyarrow(path: Path, kind: pa.DataType) -> pa.Table:
    return pyarrow.csv.read_csv(
        path,
        pyarrow.csv.ReadOptions(column_names=["source", "target"]),
        pyarrow.csv.ParseOptions(delimiter="\t"),
        pyarrow.csv.ConvertOptions(column_types={"source": kind, "target": kind}),
    )


def parse_polars(path: Path, kind: pa.DataType) -> Sized:
    import polars

    polars_kind = polars.String if kind == pa.string() else polars.UInt64
    schema = {"source": polars_kind, "target": polars_kind}
    return polars.read_csv(path, separator="\t", has_header=False, schema=schema)


def edge_files(work: Path) -> Iterator[tuple[str, Path, pa.DataType]]:
    """One graph, written with three kinds of id."""
    edges = power_law_edges(N_NODES, N_LINES)
    long_ids = np.random.default_rng(0).integers(10**19, 2**64, N_NODES, np.uint64)
    names = np.array([f"user_{node}" for node in range(N_NODES)], object)
    yield "short ids", write_edges(work / "short.tsv", edges), pa.uint64()
    yield "20-digit ids", write_edges(work / "long.tsv", long_ids[edges]), pa.uint64()
    yield "string ids", write_edges(work / "names.tsv", names[edges]), pa.string()


def check_parsers(path: Path, kind: pa.DataType) -> None:
    """Check that every parser still holds every line when it returns. This also warms them up."""
    table = parse_pyarrow(path, kind)
    assert len(table) == N_LINES
    assert len(parse_polars(path, kind)) == N_LINES
    n_rows = 0
    for sources, targets in internals.parse_edges(path):
        expected = table.slice(n_rows, 1).to_pylist()[0]
        assert sources.spelled(0).decode() == str(expected["source"])
        assert targets.spelled(0).decode() == str(expected["target"])
        n_rows += len(sources.values)
    assert n_rows == N_LINES


def bench_parse(work: Path) -> None:
    """Each parser keeps both ids of every line until the whole file is read, so each pays for that memory."""
    rows = []
    for name, path, kind in edge_files(work):
        check_parsers(path, kind)
        runs = []
        for _ in range(N_RUNS):
            ours = timed(internals.parse_edges, path)
            arrow = timed(parse_pyarrow, path, kind)
            polars = timed(parse_polars, path, kind)
            runs.append((ours, arrow, polars))
        ours, arrow, polars = column_medians(runs)
        megabytes = path.stat().st_size / 1e6
        rates = [f"{megabytes / seconds:,.0f}" for seconds in (ours, arrow, polars)]
        rows.append([name, *rates, f"{arrow / ours:.1f}", f"{polars / ours:.1f}"])
    heading = ["File", "pglite", "pyarrow.csv", "polars", "Ratio to pyarrow", "Ratio to polars"]
    print_table(f"Parsing {N_LINES:,} lines, MB/s", heading, rows)


def measure_load(path: Path) -> list[float]:
    """The median seconds of load_graph, and the median bytes that it adds to the peak."""
    runs = []
    for _ in range(N_RUNS):
        usage = measured(sys.executable, "-c", _LOAD, path, THREADS)
        runs.append(json.loads(usage.output))
    return column_medians(runs)


def bench_load(work: Path) -> None:
    rows = []
    for name, path, kind in edge_files(work):
        arrow = statistics.median(timed(parse_pyarrow, path, kind) for _ in range(N_RUNS))
        seconds, added = measure_load(path)
        size = internals.graph_bytes(pglite.load_graph(path, threads=THREADS))
        memory = [f"{size / 1e6:.0f}", f"{added / 1e6:.0f}", f"{added / size:.1f}"]
        rows.append([name, f"{seconds:.2f}", f"{seconds / arrow:.1f}", *memory])
    heading = ["File", "Seconds", "Times pyarrow's parse", "Graph MB", "Peak added MB", "Times the graph"]
    print_table("load_graph", heading, rows)


def bench_times(work: Path) -> None:
    """What reading a column of times adds to the load of a log."""
    edges = power_law_edges(N_NODES, N_LINES)
    seconds = pa.array(1_600_000_000 + 3 * np.arange(N_LINES))
    moments = seconds.cast(pa.timestamp("s"))
    forms = {"seconds since 1970": seconds, "ISO 8601": moments, "day first": pc.strftime(moments, "%d/%m/%Y %T")}
    path = work / "log.csv"
    rows = []
    for name, times in forms.items():
        table = pa.table({"source": edges[:, 0], "target": edges[:, 1], "time": times})
        pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(quoting_style="none"))
        loads = [partial(pglite.load_graph, path, threads=THREADS, time_column=column) for column in ("none", None)]
        without, with_times = column_medians([[timed(load) for load in loads] for _ in range(N_RUNS)])
        rows.append([name, f"{without:.2f}", f"{with_times:.2f}"])
    print_table("load_graph with times", ["Times", "Seconds with --time-column none", "Seconds"], rows)


def bench_growth(work: Path) -> None:
    rows = []
    for n_nodes, n_lines in GROWTH_SIZES:
        path = write_edges(work / "short.tsv", power_law_edges(n_nodes, n_lines))
        seconds, _ = measure_load(path)
        rows.append([f"{n_lines:,}", f"{n_nodes:,}", f"{seconds:.2f}", f"{seconds / n_lines * 1e9:.0f}"])
    print_table("load_graph by size", ["Lines", "Nodes", "Seconds", "ns a line"], rows)


def main() -> None:
    pa.set_cpu_count(THREADS)
    os.environ["POLARS_MAX_THREADS"] = str(THREADS)
    run_parts(__doc__, {}, {"parse": bench_parse, "load": bench_load, "times": bench_times, "growth": bench_growth})


if __name__ == "__main__":
    main()
