"""SparseTable, unzip and pull_slots beside their peers. Needs the bench extra, 16 GB and an idle machine.

python scripts/bench_library.py [lookup] [pull] [train] [save] [memory] [disk] [ragged]
"""

import os
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from measure import THREADS, column_medians, measured, print_table, run_parts, timed

import pglite

N_KEYS = 10_000_000
N_NODES = 1_000_000
DIM = 64
BATCH = 65_536
N_REPEATS = 7
N_BATCHES = 10

rng = np.random.default_rng(0)

# This runs in a process of its own. It looks after every batch, so it sees the moment just after each growth.
_MEMORY = """
import sys
import numpy as np, pglite
def resident(label):
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(label)) * 1024
shards, n_keys, dim, batch = map(int, sys.argv[1:])
rng = np.random.default_rng(0)
before = resident("VmRSS")
table = pglite.SparseTable(dim, shards=shards)
seen = []
while len(table) < n_keys * 14 // 10:
    table.pull(rng.integers(0, 2**64, batch, np.uint64))
    if len(table) >= n_keys:
        seen.append([(resident(label) - before) / len(table) - 4 * (dim + 1) for label in ("VmRSS", "VmHWM")])
print(seen[0][0], *np.max(seen, axis=0))
"""

# This too runs in a process of its own. Its peak is counted from just before the table is made.
_DISK = """
import sys, time
import numpy as np, pglite
def resident(label):
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(label)) * 1024
folder, memory = sys.argv[1], float(sys.argv[2])
n_keys, dim, batch = map(int, sys.argv[3:])
rng = np.random.default_rng(0)
grads = rng.standard_normal((batch, dim), np.float32)
before = resident("VmRSS")
budget = {"memory": memory, "scratch": folder} if memory else {}
table = pglite.SparseTable(dim, threads=2, **budget)
def step(keys):
    start = time.perf_counter()
    table.pull(keys)
    table.push(keys, grads[: len(keys)])
    return time.perf_counter() - start
def zipf():
    ranks = (n_keys ** rng.random(batch)).astype(np.int64)
    return ranks * 1_000_003 % n_keys
def uniform():
    return rng.integers(0, n_keys, batch)
print(n_keys / sum(step(np.arange(first, min(first + batch, n_keys))) for first in range(0, n_keys, batch)))
for draw, n_steps in ((zipf, 30), (uniform, 10)):
    seconds = [step(draw()) for _ in range(2 * n_steps)]
    print(n_steps * batch / sum(seconds[n_steps:]))
print(resident("VmHWM") - before)
start = time.perf_counter()
table.save(folder + "/table")
print(time.perf_counter() - start)
del table
start = time.perf_counter()
table = pglite.SparseTable.load(folder + "/table", threads=2, **budget)
print(time.perf_counter() - start, resident("VmHWM") - before)
"""


class Entrant(NamedTuple):
    """`prepare` turns random picks into the argument of `function`. Only `function` is timed."""

    function: Callable
    prepare: Callable[[np.ndarray], object]


def race(entrants: list[Entrant], n_items: int) -> list[float]:
    """Median seconds a batch. The entrants take turns, and each gets fresh picks, so none finds its rows cached."""

    def one_repeat(entrant: Entrant) -> float:
        # The last entrant's threads need a moment to stop spinning.
        time.sleep(0.2)
        batches = [entrant.prepare(rng.integers(0, n_items, BATCH)) for _ in range(N_BATCHES)]
        return statistics.median(timed(entrant.function, batch) for batch in batches)

    repeats = []
    for _ in range(N_REPEATS):
        repeats.append([one_repeat(entrant) for entrant in entrants])
    return column_medians(repeats)


def filled(keys: np.ndarray, threads: int) -> pglite.SparseTable:
    table = pglite.SparseTable(DIM, threads=threads)
    for start in range(0, len(keys), BATCH):
        table.pull(keys[start : start + BATCH])
    return table


def rate_row(name: str, peer: str, ours: float, theirs: float) -> list[str]:
    return [name, f"{BATCH / ours / 1e6:.1f}", peer, f"{BATCH / theirs / 1e6:.1f}", f"{theirs / ours:.1f}"]


def bench_lookup(work: Path) -> None:
    import cykhash

    patterns = {
        "random": rng.integers(0, 2**64, N_KEYS, np.uint64),
        "sequential": np.arange(N_KEYS, dtype=np.uint64),
        "multiples of 2^32": np.arange(N_KEYS, dtype=np.uint64) << np.uint64(32),
    }
    signed = patterns["random"].view(np.int64)
    found = np.empty(BATCH, np.int64)
    peer = cykhash.Int64toInt64Map_from_buffers(signed, np.arange(N_KEYS))
    entrants = [Entrant(filled(keys, 1).has, keys.take) for keys in patterns.values()]
    entrants.append(Entrant(lambda keys: cykhash.Int64toInt64Map_to(peer, keys, found), signed.take))
    *ours, theirs = race(entrants, N_KEYS)
    rows = [rate_row(name, "cykhash, random", seconds, theirs) for name, seconds in zip(patterns, ours, strict=True)]
    print_table("Key lookup on one thread, M keys/s", ["Keys", "pglite", "Peer", "Its rate", "Ratio"], rows)


def fbgemm_entrant(grads: np.ndarray) -> Entrant:
    """A lookup and a row-wise Adagrad step. FBGEMM has no keys, so it is given the row numbers."""
    import torch
    from fbgemm_gpu.split_embedding_configs import EmbOptimType
    from fbgemm_gpu.split_table_batched_embeddings_ops_common import EmbeddingLocation
    from fbgemm_gpu.split_table_batched_embeddings_ops_training import (
        ComputeDevice,
        SplitTableBatchedEmbeddingBagsCodegen,
    )

    torch.set_num_threads(THREADS)
    bags = SplitTableBatchedEmbeddingBagsCodegen(
        [(N_KEYS, DIM, EmbeddingLocation.HOST, ComputeDevice.CPU)], optimizer=EmbOptimType.EXACT_ROWWISE_ADAGRAD
    )
    offsets = torch.arange(BATCH + 1)
    torch_grads = torch.from_numpy(grads)
    return Entrant(lambda rows: bags(rows, offsets).backward(torch_grads), torch.from_numpy)


def bench_pull(work: Path) -> None:
    keys = rng.integers(0, 2**64, N_KEYS, np.uint64)
    table = filled(keys, THREADS)
    index = pd.Index(keys)
    values = rng.random((N_KEYS, DIM), np.float32)

    def pandas_pull(batch: np.ndarray) -> np.ndarray:
        return np.take(values, index.get_indexer(batch), axis=0)

    pulls = race([Entrant(table.pull, keys.take), Entrant(pandas_pull, keys.take)], N_KEYS)
    rows = [rate_row("pull", "pandas get_indexer, np.take", *pulls)]
    print_table("Pull, M rows/s", ["Work", "pglite", "Peer", "Its rate", "Ratio"], rows)


def bench_train(work: Path) -> None:
    keys = rng.integers(0, 2**64, N_KEYS, np.uint64)
    table = filled(keys, THREADS)
    grads = rng.standard_normal((BATCH, DIM), np.float32)

    def pull_and_push(batch: np.ndarray) -> np.ndarray:
        pulled = table.pull(batch)
        table.push(batch, grads)
        return pulled

    steps = race([Entrant(pull_and_push, keys.take), fbgemm_entrant(grads)], N_KEYS)
    rows = [rate_row("pull and push", "FBGEMM", *steps)]
    print_table("Pull and push, M rows/s", ["Work", "pglite", "Peer", "Its rate", "Ratio"], rows)


def write_synced(path: Path, data: np.ndarray) -> None:
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def bench_save(work: Path) -> None:
    """Save and load a table, beside a plain write and read of as many bytes. Both read from the page cache."""
    table = filled(rng.integers(0, 2**64, N_KEYS // 2, np.uint64), THREADS)
    runs = []
    for _ in range(3):
        saving = timed(table.save, work / "table")
        loading = timed(pglite.SparseTable.load, work / "table")
        data = np.ones(sum(path.stat().st_size for path in (work / "table").iterdir()), np.uint8)
        shutil.rmtree(work / "table")
        writing = timed(write_synced, work / "plain", data)
        reading = timed(np.fromfile, work / "plain", np.uint8)
        (work / "plain").unlink()
        runs.append((saving, loading, writing, reading, (saving + loading) / (writing + reading)))
    row = [f"{figure:.2f}" for figure in column_medians(runs)]
    print_table(f"A table of {len(table):,} x {DIM}, s", ["Save", "Load", "Write", "Read", "Ratio"], [row])


def bench_memory(work: Path) -> None:
    rows = []
    for shards in (1, 16):
        usage = measured(sys.executable, "-c", _MEMORY, shards, N_KEYS, DIM, BATCH)
        figures = [f"{float(figure):.1f}" for figure in usage.output.split()]
        rows.append([shards, *figures])
    heading = ["Shards", "At 10M keys", "Most, from 10M to 14M", "Peak during a growth"]
    print_table("Resident bytes a key beyond values and state", heading, rows)


def bench_disk(work: Path) -> None:
    """Under Zipf's law, the key of rank r comes 1 / r as often as the first. The file is read from the page cache."""
    n_keys = 3_000_000
    gigabytes = n_keys * 4 * (DIM + 1) / 1e9
    rows = []
    for name, memory in {"none": 0, "twice the table": 2 * gigabytes, "an eighth of it": gigabytes / 8}.items():
        usage = measured(sys.executable, "-c", _DISK, work, memory, n_keys, DIM, BATCH)
        *rates, peak, saving, loading, last_peak = map(float, usage.output.split())
        figures = [*(rate / 1e6 for rate in rates), peak / 1e9, saving, loading, last_peak / 1e9]
        rows.append([name, *(f"{figure:.2f}" for figure in figures)])
        shutil.rmtree(work / "table")
    heading = ["Budget", "New keys", "Zipf", "Uniform", "Peak, GB", "Save, s", "Load, s", "Peak with those, GB"]
    print_table(f"Pull and push on {n_keys:,} rows that take {gigabytes:.2f} GB, M keys/s", heading, rows)


def ragged_row(name: str, ours: Entrant, peers: list[Callable], output_bytes: int, n_items: int) -> list[str]:
    """Check that the NumPy versions agree with pglite, then race them all against a plain copy of the output."""
    sample = ours.prepare(rng.integers(0, n_items, BATCH))
    for peer in peers:
        np.testing.assert_equal(peer(sample), ours.function(sample))
    output = np.ones(output_bytes, np.uint8)
    entrants = [ours, Entrant(lambda _: output.copy(), ours.prepare)]
    entrants += [Entrant(peer, ours.prepare) for peer in peers]
    seconds, copy, *others = race(entrants, n_items)
    best = min(others)
    milliseconds = [f"{each * 1e3:.2f}" for each in (seconds, copy, best)]
    return [name, *milliseconds, f"{seconds / copy:.1f}", f"{best / seconds:.1f}"]


class Spans(NamedTuple):
    values: np.ndarray
    offsets: np.ndarray


def unzip_rows() -> list[list[str]]:
    def short_spans(lengths: np.ndarray) -> Spans:
        return Spans(np.ones(lengths.sum(), np.float32), np.r_[0, lengths.cumsum()])

    def whole_rows(present: np.ndarray) -> Spans:
        values, offsets = short_spans(present * DIM)
        return Spans(values.reshape(-1, DIM), offsets)

    def by_rows(spans: Spans) -> np.ndarray:
        dense = np.zeros((BATCH, DIM), np.float32)
        dense[np.diff(spans.offsets) > 0] = spans.values
        return dense

    def by_mask(spans: Spans) -> np.ndarray:
        dense = np.zeros((BATCH, DIM), np.float32)
        dense[np.arange(DIM) < np.diff(spans.offsets)[:, None]] = spans.values
        return dense

    of_rows = Entrant(lambda spans: pglite.lod.unzip(spans.values, spans.offsets), whole_rows)
    of_spans = Entrant(lambda spans: pglite.lod.unzip(spans.values, spans.offsets, DIM), short_spans)
    output_bytes = BATCH * DIM * 4
    return [
        ragged_row("unzip, half the rows present", of_rows, [by_rows], output_bytes, 2),
        ragged_row("unzip, spans of 0 to 64", of_spans, [by_mask], output_bytes, DIM + 1),
    ]


def pull_slots_row() -> list[str]:
    ids = np.unique(rng.integers(0, 2**64, N_NODES, np.uint64))
    lengths = rng.integers(0, 41, N_NODES)
    offsets = np.r_[0, lengths.cumsum()]
    values = rng.integers(0, 2**64, lengths.sum(), np.uint64)
    nodes = pa.table({"id": ids, "words": pa.LargeListArray.from_arrays(offsets, values)})
    graph = pglite.load_graph({"source": ids[:-1], "target": ids[1:]}, nodes=nodes, threads=1)

    def pglite_pull(batch: np.ndarray) -> Spans:
        words = graph.pull_slots(batch)["words"]
        return Spans(words.values, words.lod[0])

    def numpy_pull(find: Callable[[np.ndarray], np.ndarray], batch: np.ndarray) -> Spans:
        places = find(batch)
        starts = offsets[places]
        counts = offsets[places + 1] - starts
        ends = np.r_[0, counts.cumsum()]
        sources = np.repeat(starts - ends[:-1], counts) + np.arange(ends[-1])
        return Spans(values.take(sources), ends)

    peers = [partial(numpy_pull, ids.searchsorted), partial(numpy_pull, pd.Index(ids).get_indexer)]
    # An id yields one offset and, on average, twenty values.
    output_bytes = BATCH * 8 * 21
    ours = Entrant(pglite_pull, ids.take)
    return ragged_row("pull_slots, 1M nodes of 0 to 40 values", ours, peers, output_bytes, N_NODES)


def bench_ragged(work: Path) -> None:
    rows = unzip_rows()
    rows.append(pull_slots_row())
    heading = ["Work", "pglite", "Copy of the output", "Best NumPy", "Times the copy", "Times as fast as NumPy"]
    print_table("Ragged batches on one thread, ms", heading, rows)


def main() -> None:
    parts = {
        "lookup": bench_lookup,
        "pull": bench_pull,
        "train": bench_train,
        "save": bench_save,
        "memory": bench_memory,
        "disk": bench_disk,
        "ragged": bench_ragged,
    }
    run_parts(__doc__, {}, parts)


if __name__ == "__main__":
    main()
