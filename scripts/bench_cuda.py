"""The CUDA path beside the CPU and plain PyTorch. It needs a GPU, the cuda extra, and a CUDA build of torch.

python scripts/bench_cuda.py --graphs FOLDER --scorer score.py [quality] [train] [pull]
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import cupy
import numpy as np
import torch
from measure import compare_quality, pglite_train, power_law_edges, print_table, report_of, timed, write_edges

import pglite
from pglite._core.skipgram import TILE_SIZE
from pglite.config import TrainOptions
from pglite.training.skipgram.passes import shared_negatives

DEVICE = "cuda"
N_NODES, N_KEYS, BATCH_KEYS, COPY_BYTES = 5_000_000, 1 << 24, 1 << 20, 1 << 31
OPTIONS = TrainOptions(dim=128, walk_length=40, window=5, walks=10)
TORCH_WALKS = 4096  # in a batch


def median_seconds(function, n_calls: int = 21) -> float:
    def finish() -> None:
        function()
        cupy.cuda.runtime.deviceSynchronize()

    finish()  # which compiles and allocates
    return statistics.median(timed(finish) for _ in range(n_calls))


def torch_rate(edges: np.ndarray) -> float:
    """Positions a second: walks on the card, two sparse embeddings, word2vec's shrinking window, and SGD."""
    sources, targets = torch.from_numpy(np.r_[edges, edges[:, ::-1]].astype(np.int64)).to(DEVICE).T
    neighbors, degrees = targets[sources.argsort()], sources.bincount()
    firsts, odds = degrees.cumsum(0) - degrees, (degrees.double() ** 0.75).cumsum(0)
    centers, contexts = (torch.nn.Embedding(N_NODES, OPTIONS.dim, sparse=True, device=DEVICE) for _ in range(2))
    optimizer = torch.optim.SGD([centers.weight, contexts.weight], OPTIONS.lr)
    places = torch.arange(OPTIONS.walk_length, device=DEVICE)
    gaps = (places[:, None] - places).abs()
    signs = torch.tensor([1.0] + [-1.0] * OPTIONS.negatives, device=DEVICE)

    def step() -> None:
        nodes = [torch.randint(N_NODES, (TORCH_WALKS,), device=DEVICE)]
        for _ in range(OPTIONS.walk_length - 1):
            nodes.append(neighbors[firsts[nodes[-1]] + torch.randint_like(nodes[-1], 1 << 62) % degrees[nodes[-1]]])
        walks, radii = torch.stack(nodes, 1), torch.randint(1, OPTIONS.window + 1, (len(gaps), 1), device=DEVICE)
        center, context = (walks[:, each].flatten() for each in ((gaps > 0) & (gaps <= radii)).nonzero().T)
        drawn = odds[-1] * torch.rand(len(center), OPTIONS.negatives, dtype=odds.dtype, device=DEVICE)
        others = contexts(torch.cat([context[:, None], torch.searchsorted(odds, drawn)], 1))
        scores = torch.bmm(others, centers(center)[:, :, None]).squeeze(2)
        optimizer.zero_grad()
        (-torch.nn.functional.logsigmoid(scores * signs).sum()).backward()
        optimizer.step()

    return TORCH_WALKS * OPTIONS.walk_length / median_seconds(step)


def train(scratch: Path) -> None:
    edges = power_law_edges(N_NODES, 10 * N_NODES)
    flags = " ".join(
        f"--{name} {getattr(OPTIONS, name.replace('-', '_'))}" for name in ("dim", "walk-length", "window")
    )
    pglite_train(write_edges(scratch / "large.tsv", edges), scratch / "out", f"{flags} --smooth 0 --device cuda")
    report = report_of(scratch / "out")
    rate, peer = report["tokens"] / report["seconds"]["train"], torch_rate(edges)
    bandwidth = 2 * COPY_BYTES / median_seconds(cupy.zeros(COPY_BYTES, np.uint8).copy)
    # A tile reads and writes its centres, the contexts within its mean radius, and its negatives.
    n_bytes = 2 * 4 * OPTIONS.dim * (2 * TILE_SIZE + OPTIONS.window + 1 + shared_negatives(OPTIONS)) / TILE_SIZE
    row = [f"{rate / 1e6:.1f}", f"{peer / 1e6:.2f}", f"{rate / peer:.1f}", f"{bandwidth / 1e9:.0f}"]
    heading = ["M positions/s", "PyTorch's", "Ratio", "Copy GB/s", "Share of it"]
    print_table(f"{N_NODES:,} nodes: the whole train stage", heading, [[*row, f"{rate * n_bytes / bandwidth:.0%}"]])


def large_loss(scratch: Path) -> None:
    """The graphs with labels are too small to fill a card with warps."""
    source, rows = write_edges(scratch / "large.tsv", power_law_edges(N_NODES // 5, 2 * N_NODES)), []
    for device in ("cpu", "cuda"):
        pglite_train(source, scratch / "out", f"--walks 2 --walk-length 40 --window 5 --smooth 0 --device {device}")
        rows.append([device, f"{report_of(scratch / 'out')['loss'][0]:.3f}"])
    print_table(f"{N_NODES // 5:,} nodes", ["Device", "Loss"], rows)


def pull() -> None:
    rng, table = np.random.default_rng(0), pglite.SparseTable(64, device="cuda")
    keys = rng.integers(1 << 64, size=N_KEYS, dtype=np.uint64)
    table.pull(keys)
    batch, rows = cupy.asarray(rng.choice(keys, BATCH_KEYS)), []
    for grow in (True, False):
        seconds = median_seconds(lambda grow=grow: table.pull(batch, grow))
        rows.append([grow, f"{BATCH_KEYS / seconds / 1e9:.2f}"])
    print_table(f"pull of {BATCH_KEYS:,} out of {N_KEYS:,} keys, dim 64", ["grow", "Billion keys/s"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["quality", "train", "pull"])
    parser.add_argument("--graphs", type=Path)
    parser.add_argument("--scorer", type=Path)
    arguments = parser.parse_args()
    if "quality" in arguments.parts and not (arguments.graphs and arguments.scorer):
        parser.error("the part quality needs --graphs and --scorer")
    print(torch.cuda.get_device_name())
    with tempfile.TemporaryDirectory() as folder:
        if "quality" in arguments.parts:
            compare_quality(arguments.graphs, arguments.scorer, Path(folder, "out"), "--device cuda", n_seeds=3)
            large_loss(Path(folder))
        if "train" in arguments.parts:
            train(Path(folder))
        if "pull" in arguments.parts:
            pull()
