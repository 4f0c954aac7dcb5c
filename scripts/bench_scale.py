"""Default runs on large planted graphs, beside pycleora. Needs the bench extra and an idle machine.

python scripts/bench_scale.py [million] [neighbors] [largest]

`largest` needs 16 GB of memory and 35 GB of disk, and runs only when it is named.
"""

import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import scoring
from measure import (
    THREADS,
    Usage,
    peer_process,
    pglite_command,
    pglite_train,
    print_table,
    report_of,
    run_parts,
    write_edges,
)

MILLION = 1_000_000
LARGEST = 20_000_000
STAGES = ("load", "train", "checkpoints", "compose", "smooth", "write")


def plant(work: Path, n_nodes: int) -> Path:
    return write_edges(work / "planted.tsv", scoring.planted_edges(n_nodes))


def purity_of(vectors: Path) -> str:
    return f"{scoring.purity(scoring.Embeddings.read(vectors)):.3f}"


def usage_cells(usage: Usage) -> list[str]:
    return [f"{usage.seconds:.1f}", f"{usage.cpu_seconds / usage.seconds:.2f}", f"{usage.peak_gb:.2f}"]


def stage_shares(output: Path, usage: Usage) -> list[str]:
    seconds = report_of(output)["seconds"]
    return [f"{seconds[stage] / usage.seconds:.0%}" for stage in STAGES]


def bench_million(work: Path) -> None:
    edges = plant(work, MILLION)
    peer = peer_process("pycleora", edges, work / "peer", 128)
    rows = [["pycleora", *usage_cells(peer), purity_of(work / "peer/vectors.parquet"), "1"]]
    shares = []
    for flags in ("", "--precision 16"):
        name = f"pglite {flags}".strip()
        usage = pglite_train(edges, work / "out", flags)
        purity = purity_of(work / "out/embeddings.parquet")
        rows.append([name, *usage_cells(usage), purity, f"{usage.seconds / peer.seconds:.2f}"])
        shares.append([name, *stage_shares(work / "out", usage)])
    print_table(f"{MILLION:,} nodes", ["Run", "Seconds", "Busy cores", "Peak GB", "Purity", "Of pycleora's time"], rows)
    print_table("Shares of the time", ["Run", *STAGES], shares)


def search(work: Path, n_nodes: int) -> tuple[Usage, float]:
    """Purity by the command `neighbors`, since the scorer would need several copies of the vectors."""
    probes = work / "probes.txt"
    probes.write_text("".join(f"{node}\n" for node in range(scoring.N_PROBES)))
    found = work / "found.parquet"
    usage = pglite_command("neighbors", work / "out", "--ids", probes, "-k", scoring.N_NEAREST, "-o", found)
    table = pq.read_table(found)
    found.unlink()
    communities = np.argsort(scoring.planted_ids(n_nodes)) // scoring.COMMUNITY_SIZE
    return usage, float(np.mean(communities[table["id"].to_numpy()] == communities[table["neighbor_id"].to_numpy()]))


def bench_neighbors(work: Path) -> None:
    """The recall is measured apart from the command's own sample, on the exact lists of other nodes."""
    edges = plant(work, MILLION)
    run = pglite_train(edges, work / "out")
    found = work / "found.parquet"
    probes = work / "probes.txt"
    probes.write_text("".join(f"{node}\n" for node in range(0, MILLION, 50)))
    rows = []
    pairs = []
    for name, flags in (("One", [0]), ("20,000", ["--ids", probes]), ("All, --approximate", ["--approximate"])):
        usage = pglite_command(
            "neighbors", work / "out", *flags, "-o", found, "--overwrite", "--quiet", "--threads", THREADS
        )
        rows.append([name, *usage_cells(usage), f"{usage.seconds / run.seconds:.2f}"])
        table = pq.read_table(found)
        pairs.append(table["id"].to_numpy() << np.uint64(32) | table["neighbor_id"].to_numpy())
    print_table("Ten neighbours among a million", ["Nodes", "Seconds", "Busy cores", "Peak GB", "Default runs"], rows)
    print(f"\nThe approximate lists hold {np.isin(pairs[1], pairs[2]).mean():.1%} of the exact ones.")


def bench_largest(work: Path) -> None:
    rows = []
    shares = []
    for n_nodes in (MILLION, LARGEST):
        edges = plant(work, n_nodes)
        report = pglite_command("validate", edges, "--json", "--precision", 16, "--threads", THREADS).output
        estimate = json.loads(report)["summary"]["training_memory"]["bytes"] / 1e9
        usage = pglite_train(edges, work / "out", "--precision 16")
        per_edge = usage.seconds / (n_nodes * scoring.EDGES_PER_NODE) * 1e6
        searching, purity = search(work, n_nodes)
        searched = [f"{searching.seconds:.1f}", f"{searching.peak_gb:.2f}", f"{purity:.3f}"]
        rows.append([f"{n_nodes:,}", f"{per_edge:.2f}", *usage_cells(usage), f"{estimate:.2f}", *searched])
        shares.append([f"{n_nodes:,}", *stage_shares(work / "out", usage)])
    heading = ["Nodes", "µs an edge", "Seconds", "Busy cores", "Peak GB", "Estimate GB", "Search s", "Its GB", "Purity"]
    print_table("--precision 16, from the file to neighbors", heading, rows)
    print_table("Shares of the time", ["Nodes", *STAGES], shares)


def main() -> None:
    run_parts(
        __doc__,
        {},
        {"million": bench_million, "neighbors": bench_neighbors, "largest": bench_largest},
        only_if_named=["largest"],
    )


if __name__ == "__main__":
    main()
