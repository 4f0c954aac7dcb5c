"""Times a peer's neighbour sampler, and prints its seconds and edges a batch. It needs only that peer and NumPy.

python scripts/sampler_peers.py pyg|dgl GRAPH.npz THREADS FANOUT...

GRAPH.npz holds `offsets` and `neighbors`, and `batches`, a matrix of distinct nodes in each row.
"""

import statistics
import sys
import time
from collections.abc import Callable

import numpy as np
import torch

Sampler = Callable[[torch.Tensor], int]  # It returns the number of edges that it drew.


def pyg_sampler(offsets: torch.Tensor, neighbors: torch.Tensor, fanouts: list[int]) -> Sampler:
    """This is the call behind PyG's NeighborLoader."""
    from pyg_lib.sampler import neighbor_sample

    return lambda nodes: len(neighbor_sample(offsets, neighbors, nodes, fanouts, return_edge_id=False)[0])


def dgl_sampler(offsets: torch.Tensor, neighbors: torch.Tensor, fanouts: list[int]) -> Sampler:
    import dgl

    graph = dgl.graph(("csc", (offsets, neighbors, torch.empty(0, dtype=torch.int64))))
    sampler = dgl.dataloading.NeighborSampler(fanouts[::-1])
    return lambda nodes: sum(block.num_edges() for block in sampler.sample_blocks(graph, nodes)[2])


def main() -> None:
    name, path, n_threads, *fanouts = sys.argv[1:]
    torch.set_num_threads(int(n_threads))
    arrays = {key: torch.from_numpy(values.astype(np.int64)) for key, values in np.load(path).items()}
    make_sampler = {"pyg": pyg_sampler, "dgl": dgl_sampler}[name]
    sample = make_sampler(arrays["offsets"], arrays["neighbors"], list(map(int, fanouts)))
    seconds = []
    n_edges = []
    for nodes in arrays["batches"]:
        start = time.perf_counter()
        n_edges.append(sample(nodes))
        seconds.append(time.perf_counter() - start)
    print(statistics.median(seconds), statistics.median(n_edges))


if __name__ == "__main__":
    main()
