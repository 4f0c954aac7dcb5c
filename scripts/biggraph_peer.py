"""PyTorch-BigGraph with partitions. It runs in an environment of its own, and bench_disk.py calls it.

python scripts/biggraph_peer.py EDGES.tsv FOLDER PARTITIONS EPOCHS THREADS

The ids must count from 0. They go straight into BigGraph's files, since its own importer takes minutes. It leaves
FOLDER/vectors.npy, with a row for each id, and prints the seconds of its training alone.
"""

import sys
import time
from itertools import product
from pathlib import Path

import h5py
import numpy as np
from torchbiggraph.config import ConfigSchema
from torchbiggraph.train import train

DIM = 128


def write_buckets(edges: np.ndarray, folder: Path, n_partitions: int) -> int:
    """Returns the number of nodes. A node's partition is the remainder of its id."""
    n_nodes = int(edges.max()) + 1
    for partition in range(n_partitions):
        (folder / f"entity_count_node_{partition}.txt").write_text(f"{len(range(partition, n_nodes, n_partitions))}\n")
    buckets = (edges[:, 0] % n_partitions * n_partitions + edges[:, 1] % n_partitions).astype(np.int16)
    for left, right in product(range(n_partitions), repeat=2):
        own = (edges[buckets == left * n_partitions + right] // n_partitions).astype(np.int64)
        with h5py.File(folder / f"edges_{left}_{right}.h5", "w") as file:
            file.attrs["format_version"] = 1
            file["lhs"], file["rhs"] = own.T
            file["rel"] = np.zeros(len(own), np.int64)
    return n_nodes


def main() -> None:
    folder = Path(sys.argv[2])
    n_partitions, n_epochs, n_threads = map(int, sys.argv[3:])
    folder.mkdir()
    n_nodes = write_buckets(np.fromfile(sys.argv[1], np.int32, sep=" ").reshape(-1, 2), folder, n_partitions)
    # Of eight choices of loss and rate, these had the best purity on a planted graph of 20,000 nodes.
    config = {
        "entities": {"node": {"num_partitions": n_partitions}},
        "relations": [{"name": "edge", "lhs": "node", "rhs": "node", "operator": "none"}],
        "entity_path": str(folder),
        "edge_paths": [str(folder)],
        "checkpoint_path": str(folder / "model"),
        "dimension": DIM,
        "global_emb": False,
        "num_epochs": n_epochs,
        "comparator": "dot",
        "loss_fn": "softmax",
        "lr": 0.03,
        "hogwild_delay": 0.0,
        "eval_fraction": 0.0,
        "workers": n_threads,
    }
    started = time.perf_counter()
    train(ConfigSchema.from_dict(config))
    seconds = time.perf_counter() - started
    vectors = np.lib.format.open_memmap(folder / "vectors.npy", "w+", np.float32, (n_nodes, DIM))
    for partition in range(n_partitions):
        with h5py.File(folder / f"model/embeddings_node_{partition}.v{n_epochs}.h5") as file:
            vectors[partition::n_partitions] = file["embeddings"]
    print(seconds)


if __name__ == "__main__":
    main()
