"""The CUDA path beside the CPU and plain PyTorch. It needs a GPU, the cuda extra, and a CUDA build of torch.

python scripts/bench_cuda.py --graphs FOLDER [quality] [train] [pull]
"""

import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cupy
import internals
import numpy as np
import torch
from measure import pglite_train, power_law_edges, print_table, report_of, run_parts, timed, write_edges
from quality import compare_backend

import pglite

DEVICE = "cuda"
N_NODES = 5_000_000
N_KEYS = 1 << 24
BATCH_KEYS = 1 << 20
COPY_BYTES = 1 << 31
DIM = 128
WALK_LENGTH = 40
WINDOW = 5
NEGATIVES = 5
TORCH_RATE = 0.025
TORCH_BATCH_WALKS = 4096


def median_seconds(function: Callable[[], object], n_calls: int = 21) -> float:
    def finish() -> None:
        function()
        cupy.cuda.runtime.deviceSynchronize()

    # The first call compiles and allocates, so it is not timed.
    finish()
    return statistics.median(timed(finish) for _ in range(n_calls))


def torch_rate(edges: np.ndarray) -> float:
    """Positions a second, with walks on the card, two sparse embeddings, word2vec's shrinking window, and SGD."""
    both_ways = np.r_[edges, edges[:, ::-1]].astype(np.int64)
    sources, targets = torch.from_numpy(both_ways).to(DEVICE).T
    neighbors = targets[sources.argsort()]
    degrees = sources.bincount()
    firsts = degrees.cumsum(0) - degrees
    odds = (degrees.double() ** 0.75).cumsum(0)
    centers = torch.nn.Embedding(N_NODES, DIM, sparse=True, device=DEVICE)
    contexts = torch.nn.Embedding(N_NODES, DIM, sparse=True, device=DEVICE)
    optimizer = torch.optim.SGD([centers.weight, contexts.weight], TORCH_RATE)
    places = torch.arange(WALK_LENGTH, device=DEVICE)
    gaps = (places[:, None] - places).abs()
    signs = torch.tensor([1.0] + [-1.0] * NEGATIVES, device=DEVICE)

    def step() -> None:
        nodes = [torch.randint(N_NODES, (TORCH_BATCH_WALKS,), device=DEVICE)]
        for _ in range(WALK_LENGTH - 1):
            here = nodes[-1]
            picks = torch.randint_like(here, 1 << 62) % degrees[here]
            nodes.append(neighbors[firsts[here] + picks])
        walks = torch.stack(nodes, 1)
        radii = torch.randint(1, WINDOW + 1, (WALK_LENGTH, 1), device=DEVICE)
        center_places, context_places = ((gaps > 0) & (gaps <= radii)).nonzero().T
        center = walks[:, center_places].flatten()
        context = walks[:, context_places].flatten()
        drawn = odds[-1] * torch.rand(len(center), NEGATIVES, dtype=odds.dtype, device=DEVICE)
        others = contexts(torch.cat([context[:, None], torch.searchsorted(odds, drawn)], 1))
        scores = torch.bmm(others, centers(center)[:, :, None]).squeeze(2)
        loss = -torch.nn.functional.logsigmoid(scores * signs).sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return TORCH_BATCH_WALKS * WALK_LENGTH / median_seconds(step)


def bench_train(work: Path) -> None:
    edges = power_law_edges(N_NODES, 10 * N_NODES)
    source = write_edges(work / "large.tsv", edges)
    flags = f"--dim {DIM} --walk-length {WALK_LENGTH} --window {WINDOW} --negatives {NEGATIVES}"
    pglite_train(source, work / "out", f"{flags} --smooth 0 --device cuda")
    report = report_of(work / "out")
    rate = report["tokens"] / report["seconds"]["train"]
    peer = torch_rate(edges)
    bandwidth = 2 * COPY_BYTES / median_seconds(cupy.zeros(COPY_BYTES, np.uint8).copy)
    share = rate * internals.bytes_a_position(dim=DIM, window=WINDOW, negatives=NEGATIVES) / bandwidth
    row = [f"{rate / 1e6:.1f}", f"{peer / 1e6:.2f}", f"{rate / peer:.1f}", f"{bandwidth / 1e9:.0f}", f"{share:.0%}"]
    heading = ["M positions/s", "PyTorch's", "Ratio", "Copy GB/s", "Share of it"]
    print_table(f"{N_NODES:,} nodes: the whole train stage", heading, [row])


def bench_quality(work: Path, graphs: Path) -> None:
    compare_backend(work, graphs, "--device cuda", n_seeds=3)

    # The graphs with labels are too small to fill a card with warps, so the loss is compared on a large one too.
    n_nodes = N_NODES // 5
    source = write_edges(work / "large.tsv", power_law_edges(n_nodes, 10 * n_nodes))
    rows = []
    for device in ("cpu", "cuda"):
        pglite_train(source, work / "out", f"--walks 2 --walk-length 40 --window 5 --smooth 0 --device {device}")
        loss = report_of(work / "out")["loss"][0]
        rows.append([device, f"{loss:.3f}"])
    print_table(f"{n_nodes:,} nodes", ["Device", "Loss"], rows)


def bench_pull(work: Path) -> None:
    rng = np.random.default_rng(0)
    keys = rng.integers(1 << 64, size=N_KEYS, dtype=np.uint64)
    table = pglite.SparseTable(64, device="cuda")
    table.pull(keys)
    batch = cupy.asarray(rng.choice(keys, BATCH_KEYS))
    rows = []
    for grow in (True, False):
        seconds = median_seconds(partial(table.pull, batch, grow))
        rows.append([grow, f"{BATCH_KEYS / seconds / 1e9:.2f}"])
    print_table(f"pull of {BATCH_KEYS:,} out of {N_KEYS:,} keys, dim 64", ["grow", "Billion keys/s"], rows)


def main() -> None:
    print(torch.cuda.get_device_name())
    run_parts(__doc__, {"quality": bench_quality}, {"train": bench_train, "pull": bench_pull})


if __name__ == "__main__":
    main()
