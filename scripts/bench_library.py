"""SparseTable, unzip and pull_slots beside their peers. Needs the bench extra, 16 GB and an idle machine.

python scripts/bench_library.py [lookup] [train] [memory] [ragged]
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
from measure import THREADS, measured, print_machine, print_table, timed

import pglite

N_KEYS, DIM, BATCH = 10_000_000, 64, 65_536
N_ROUNDS, N_BATCHES = 7, 10

rng = np.random.default_rng(0)

# In a process of its own. It looks after every batch, so it sees the moment just after each growth.
_MEMORY = """
import sys
import numpy as np, pglite
def resident(label):
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(label)) * 1024
rng, dim, before = np.random.default_rng(0), 64, resident("VmRSS")
table, seen = pglite.SparseTable(dim, shards=int(sys.argv[1])), {}
while len(table) < 14_000_000:
    table.pull(rng.integers(0, 2**64, 65_536, np.uint64))
    if len(table) >= 10_000_000:
        seen[len(table)] = [(resident(label) - before) / len(table) - 4 * (dim + 1) for label in ("VmRSS", "VmHWM")]
print(seen[min(seen)][0], *np.max(list(seen.values()), axis=0))
"""


def race(*runners: Callable[[np.ndarray], object], n_items: int = N_KEYS) -> list[float]:
    """Median seconds a batch. The runners take turns, and each gets fresh picks, so none finds its rows cached."""

    def one_round(run: Callable[[np.ndarray], object]) -> float:
        time.sleep(0.2)  # for the last runner's threads to stop spinning
        calls = [run(rng.integers(0, n_items, BATCH)) for _ in range(N_BATCHES)]
        return statistics.median(map(timed, calls))

    return list(
        map(statistics.median, zip(*([one_round(run) for run in runners] for _ in range(N_ROUNDS)), strict=True))
    )


def prepared(function: Callable[..., object], prepare: Callable[[np.ndarray], object]) -> Callable:
    """For race: only `function` is timed, and not the making of its argument."""
    return lambda picks: lambda argument=prepare(picks): function(argument)  # noqa: B008


def filled(keys: np.ndarray, threads: int, dim: int = DIM) -> pglite.SparseTable:
    table = pglite.SparseTable(dim, threads=threads)
    for start in range(0, len(keys), BATCH):
        table.pull(keys[start : start + BATCH])
    return table


def row(name: str, peer: str, ours: float, theirs: float) -> list[str]:
    return [name, f"{BATCH / ours / 1e6:.1f}", peer, f"{BATCH / theirs / 1e6:.1f}", f"{theirs / ours:.1f}"]


def lookup() -> None:
    import cykhash

    patterns = {
        "random": rng.integers(0, 2**64, N_KEYS, np.uint64),
        "sequential": np.arange(N_KEYS, dtype=np.uint64),
        "multiples of 2^32": np.arange(N_KEYS, dtype=np.uint64) << np.uint64(32),
    }
    signed, found = patterns["random"].view(np.int64), np.empty(BATCH, np.int64)
    peer = cykhash.Int64toInt64Map_from_buffers(signed, np.arange(N_KEYS))
    runners = [prepared(filled(keys, 1).has, keys.take) for keys in patterns.values()]
    *ours, theirs = race(*runners, prepared(lambda keys: cykhash.Int64toInt64Map_to(peer, keys, found), signed.take))
    rows = [row(name, "cykhash, random", seconds, theirs) for name, seconds in zip(patterns, ours, strict=True)]
    print_table("Key lookup on one thread, M keys/s", ["Keys", "pglite", "Peer", "Its rate", "Ratio"], rows)


def train() -> None:
    import pandas as pd
    import torch
    from fbgemm_gpu.split_embedding_configs import EmbOptimType
    from fbgemm_gpu.split_table_batched_embeddings_ops_common import EmbeddingLocation
    from fbgemm_gpu.split_table_batched_embeddings_ops_training import (
        ComputeDevice,
        SplitTableBatchedEmbeddingBagsCodegen,
    )

    torch.set_num_threads(THREADS)
    keys = rng.integers(0, 2**64, N_KEYS, np.uint64)
    table, index, values = filled(keys, THREADS), pd.Index(keys), rng.random((N_KEYS, DIM), np.float32)
    pulls = race(
        prepared(table.pull, keys.take),
        prepared(lambda batch: np.take(values, index.get_indexer(batch), axis=0), keys.take),
    )

    grads = rng.standard_normal((BATCH, DIM), np.float32)
    bags = SplitTableBatchedEmbeddingBagsCodegen(
        [(N_KEYS, DIM, EmbeddingLocation.HOST, ComputeDevice.CPU)], optimizer=EmbOptimType.EXACT_ROWWISE_ADAGRAD
    )
    offsets, torch_grads = torch.arange(BATCH + 1), torch.from_numpy(grads)
    steps = race(
        prepared(lambda batch: (table.pull(batch), table.push(batch, grads)), keys.take),
        prepared(lambda rows: bags(rows, offsets).backward(torch_grads), torch.from_numpy),  # rows: it has no keys
    )
    with tempfile.TemporaryDirectory() as folder:
        saving = timed(lambda: table.save(Path(folder) / "table"))
        loading = timed(lambda: pglite.SparseTable.load(Path(folder) / "table"))
    rows = [row("pull", "pandas get_indexer, np.take", *pulls), row("pull and push", "FBGEMM", *steps)]
    print_table("Pull and push, M rows/s", ["Work", "pglite", "Peer", "Its rate", "Ratio"], rows)
    print(f"\nsave {saving:.1f} s, load {loading:.1f} s")


def memory() -> None:
    runs = {shards: measured(sys.executable, "-c", _MEMORY, shards).output.split() for shards in (1, 16)}
    print_table(
        "Resident bytes a key beyond values and state",
        ["Shards", "At 10M keys", "Most, from 10M to 14M", "Peak during a growth"],
        [[shards, *(f"{float(figure):.1f}" for figure in run)] for shards, run in runs.items()],
    )


def ragged() -> None:
    rows = []

    def add(name: str, ours: Callable, peers: list[Callable], prepare: Callable, n_bytes: int, n_items: int) -> None:
        sample, source = prepare(rng.integers(0, n_items, BATCH)), np.ones(n_bytes, np.uint8)
        for peer in peers:
            np.testing.assert_equal(peer(sample), ours(sample))
        runners = [prepared(each, prepare) for each in (ours, lambda _: source.copy(), *peers)]
        seconds, copy, *others = race(*runners, n_items=n_items)
        best = min(others)
        rows.append(
            [name, *(f"{t * 1e3:.2f}" for t in (seconds, copy, best)), f"{seconds / copy:.1f}", f"{best / seconds:.1f}"]
        )

    def by_rows(given: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        dense = np.zeros((BATCH, DIM), np.float32)
        dense[np.diff(given[1]) > 0] = given[0]
        return dense

    def by_mask(given: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        dense = np.zeros((BATCH, DIM), np.float32)
        dense[np.arange(DIM) < np.diff(given[1])[:, None]] = given[0]
        return dense

    def spans(lengths: np.ndarray, *shape: int) -> tuple[np.ndarray, np.ndarray]:
        return np.ones(lengths.sum(), np.float32).reshape(-1, *shape), np.r_[0, lengths.cumsum()]

    dense_bytes = BATCH * DIM * 4
    add(
        "unzip, half the rows present",
        lambda a: pglite.lod.unzip(*a),
        [by_rows],
        lambda picks: spans(picks * DIM, DIM),
        dense_bytes,
        2,
    )
    add("unzip, spans of 0 to 64", lambda a: pglite.lod.unzip(*a, DIM), [by_mask], spans, dense_bytes, DIM + 1)

    n_nodes = 1_000_000
    ids, lengths = np.unique(rng.integers(0, 2**64, n_nodes, np.uint64)), rng.integers(0, 41, n_nodes)
    offsets, values = np.r_[0, lengths.cumsum()], rng.integers(0, 2**64, lengths.sum(), np.uint64)
    nodes = pa.table({"id": ids, "words": pa.LargeListArray.from_arrays(offsets, values)})
    graph = pglite.load_graph({"source": ids[:-1], "target": ids[1:]}, nodes=nodes, threads=1)

    def pull_slots(batch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        words = graph.pull_slots(batch)["words"]
        return words.values, words.lod[0]

    def numpy_version(find: Callable[[np.ndarray], np.ndarray]) -> Callable:
        def pull(batch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            places = find(batch)
            starts = offsets[places]
            counts = offsets[places + 1] - starts
            ends = np.r_[0, counts.cumsum()]
            return values.take(np.repeat(starts - ends[:-1], counts) + np.arange(ends[-1])), ends

        return pull

    import pandas as pd

    peers = [numpy_version(ids.searchsorted), numpy_version(pd.Index(ids).get_indexer)]
    add("pull_slots, 1M nodes of 0 to 40 values", pull_slots, peers, ids.take, BATCH * 8 * 21, n_nodes)
    heading = ["Work", "pglite", "Copy of the output", "Best NumPy", "Times the copy", "Times as fast as NumPy"]
    print_table("Ragged batches on one thread, ms", heading, rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (lookup, train, memory, ragged)}
    if not set(sys.argv[1:]) <= set(parts):
        sys.exit(__doc__)
    print_machine()
    for name in sys.argv[1:] or parts:
        parts[name]()
