"""GNN encoders and the neighbour sampler. Needs the bench extra and an idle machine.

python scripts/bench_gnn.py --graphs FOLDER [acm] [speed] [million] [sampler]

pyg-lib and DGL each need an older PyTorch, so `sampler` runs them with the interpreters that the variables PYG_PYTHON
and DGL_PYTHON name. It runs only when it is named.
"""

import os
import statistics
import time
from pathlib import Path

import internals
import numpy as np
import scoring
import torch
import yaml
from measure import (
    SCRIPTS,
    THREADS,
    edge_table,
    mean_and_range,
    measured,
    pglite_train,
    power_law_edges,
    print_table,
    run_parts,
    timed,
    write_config,
    write_edges,
)
from torch.nn import functional

import pglite

N_SEEDS = 3
N_RUNS = 3
N_BATCHES = 100
MILLION = 1_000_000
SHIPPED_KEYS = {
    "sage_mode": True,
    "sage_layer_type": "LightGCN",
    "sage_act": "relu",
    "sage_alpha": 0.9,
    "samples": [5],
    "infer_samples": [100],
    "hcl": True,
    "gcl_loss": "simgcl_loss",
    "walk_len": 4,
    "win_size": 2,
    "neg_num": 10,
    "sparse_lr": 0.1,
}
VARIANTS = {
    "LightGCN": {},
    "LightGCN with degree norm": {"use_degree_norm": True, "sage_alpha": 0.4},
    "GraphSAGEMean": {"sage_layer_type": "GraphSAGEMean", "dense_lr": 0.001},
    "GAT": {"sage_layer_type": "GAT", "dense_lr": 0.001},
}
SHIPPED_OPTIONS = {
    "gnn": "lightgcn",
    "dim": 64,
    "gnn_alpha": 0.9,
    "fanouts": "5",
    "walk_length": 4,
    "window": 2,
    "negatives": 10,
    "lr": 0.1,
}


def bench_acm(work: Path, graphs: Path) -> None:
    acm = graphs / "acm"
    base = yaml.safe_load((acm / "config.yaml").read_text()) | {"graph_data_local_path": str(acm)} | SHIPPED_KEYS
    rows = []
    for name, keys in VARIANTS.items():
        trains = write_config(work / "train.yaml", base | keys)
        exports = write_config(
            work / "export.yaml", base | keys | {"need_train": False, "warm_start_from": "out/model"}
        )
        seconds = []
        scores = {"out": [], "again": []}
        for seed in range(N_SEEDS):
            seconds.append(pglite_train(trains, work / "out", f"--seed {seed}").seconds)
            pglite_train(exports, work / "again")
            for output, found in scores.items():
                found.append(scoring.micro_f1(work / output / "embeddings.parquet", acm / "labels.tsv"))
        rows.append([name, *map(mean_and_range, scores.values()), f"{statistics.median(seconds):.1f}"])
    print_table("acm", ["Layer", "micro-F1", "Exported again", "Seconds"], rows)


def contrast(
    anchors: torch.Tensor, candidates: torch.Tensor, fixed: torch.Tensor, pool: torch.Tensor, n_drawn: int
) -> torch.Tensor:
    """Each anchor should prefer the first of its `fixed` candidates to the others, and to some from `pool`."""
    choices = torch.cat([fixed, pool[torch.randint(len(pool), (len(anchors), n_drawn))]], dim=1)
    chosen = candidates.index_select(0, choices.flatten()).view(*choices.shape, -1)
    scores = torch.bmm(chosen, anchors[:, :, None]).squeeze(2) / 0.2
    return functional.cross_entropy(scores, torch.zeros(len(scores), dtype=torch.int64), reduction="sum")


def torch_loss(inputs: torch.Tensor, batch: dict[str, torch.Tensor], with_extras: bool) -> torch.Tensor:
    alpha, k = SHIPPED_OPTIONS["gnn_alpha"], SHIPPED_OPTIONS["negatives"]
    centers, contexts = batch["pairs"].T
    neighbors = inputs.index_select(0, batch["sources"])
    own = alpha * inputs[: int(batch["pairs"].max()) + 1]
    vectors = own.index_add(0, batch["targets"], neighbors, alpha=1 - alpha)
    anchors = vectors.index_select(0, centers)
    loss = contrast(anchors, vectors, contexts[:, None], contexts, k)
    if with_extras:
        signs = vectors.detach().sign().index_select(0, torch.cat([centers, contexts]))
        views = anchors.repeat(2, 1) + 0.5 * torch.rand_like(signs) * signs
        places = torch.arange(len(views))
        loss = loss + contrast(anchors, views, places.view(2, -1).T, places, 2 * k)
        loss = loss + contrast(neighbors, inputs, batch["targets"][:, None], batch["targets"], k)
    return loss


def torch_pairs_a_second(n_nodes: int, batches: list[dict[str, np.ndarray]], with_extras: bool) -> float:
    """The same model and row-wise Adagrad. Its batches are walked, sampled and renumbered beforehand, untimed."""
    torch.set_num_threads(THREADS)
    tensors = [{name: torch.from_numpy(values).long() for name, values in batch.items()} for batch in batches]
    table = torch.empty(n_nodes, SHIPPED_OPTIONS["dim"]).uniform_(-0.02, 0.02)
    squares = torch.zeros(n_nodes)
    start = time.perf_counter()
    for batch in tensors:
        nodes = batch["nodes"]
        inputs = table.index_select(0, nodes).requires_grad_()
        torch_loss(inputs, batch, with_extras).backward()
        squares.index_add_(0, nodes, inputs.grad.square().mean(dim=1))
        table.index_add_(0, nodes, inputs.grad * (squares[nodes, None] + 1e-8).rsqrt(), alpha=-SHIPPED_OPTIONS["lr"])
    return sum(len(batch["pairs"]) for batch in batches) / (time.perf_counter() - start)


def bench_speed(work: Path) -> None:
    rows = []
    for n_nodes in (100_000, MILLION):
        graph = pglite.load_graph(edge_table(power_law_edges(n_nodes, 10 * n_nodes)))
        batches = internals.gnn_batches(graph, N_BATCHES, **SHIPPED_OPTIONS)
        for with_extras in (True, False):
            settings = SHIPPED_OPTIONS | {"hcl": with_extras, "simgcl": with_extras}
            ours = []
            theirs = []
            for _ in range(N_RUNS):
                ours.append(internals.gnn_pairs_a_second(graph, N_BATCHES, **settings))
                theirs.append(torch_pairs_a_second(n_nodes, batches, with_extras))
            rates = [statistics.median(ours), statistics.median(theirs)]
            losses = "nce, simgcl and hcl" if with_extras else "nce"
            rows.append(
                [f"{n_nodes:,}", losses, *(f"{rate / 1e3:,.0f}" for rate in rates), f"{rates[0] / rates[1]:.1f}"]
            )
    print_table("Thousands of pairs a second", ["Nodes", "Losses", "pglite", "PyTorch", "Ratio"], rows)


def bench_million(work: Path) -> None:
    edges = write_edges(work / "planted.tsv", scoring.planted_edges(MILLION))
    shipped = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in SHIPPED_OPTIONS.items())
    rows = []
    for name, flags in (
        ("The shipped LightGCN's settings", f"{shipped} --hcl --simgcl"),
        ("Defaults", "--gnn lightgcn"),
    ):
        usage = pglite_train(edges, work / "out", flags)
        purity = scoring.purity(scoring.Embeddings.read(work / "out/embeddings.parquet"))
        rows.append([name, f"{usage.seconds:.0f}", f"{usage.peak_gb:.2f}", f"{purity:.3f}"])
    print_table(f"{MILLION:,} nodes", ["Run", "Seconds", "Peak GB", "Purity"], rows)


def bench_sampler(work: Path) -> None:
    graph = pglite.load_graph(edge_table(power_law_edges(MILLION, 10 * MILLION)), threads=THREADS)
    generator = np.random.default_rng(0)
    rows = []
    for batch_size, fanouts in ((1024, [10]), (8192, [5]), (1024, [15, 10, 5])):
        # The ids of this graph are its node numbers.
        batches = np.array([generator.choice(MILLION, batch_size, replace=False) for _ in range(N_BATCHES)])
        np.savez(work / "graph.npz", batches=batches, **internals.adjacency_arrays(graph))
        n_edges = [sum(len(hop["edge"].values) for hop in graph.sample_neighbors(ids, fanouts).hops) for ids in batches]
        seconds = [timed(graph.sample_neighbors, ids, fanouts) for ids in batches]
        results = [(statistics.median(seconds), statistics.median(n_edges))]
        for peer in ("pyg", "dgl"):
            python = os.environ[f"{peer.upper()}_PYTHON"]
            output = measured(python, SCRIPTS / "sampler_peers.py", peer, work / "graph.npz", THREADS, *fanouts).output
            results.append(tuple(map(float, output.splitlines()[-1].split())))
        cells = [f"{1e3 * each:.2f} ({edges / each / 1e6:.0f})" for each, edges in results]
        rows.append([f"{batch_size:,}", ", ".join(map(str, fanouts)), *cells])
    print_table("ms a batch (millions of edges a second)", ["Batch", "Fanouts", "pglite", "pyg-lib", "DGL"], rows)


def main() -> None:
    generated = {"speed": bench_speed, "million": bench_million, "sampler": bench_sampler}
    run_parts(__doc__, {"acm": bench_acm}, generated, only_if_named=["sampler"])


if __name__ == "__main__":
    main()
