"""Runs one peer on edges of integer ids, writes its vectors, and prints the seconds it took.

python scripts/peers.py gensim EDGES OUT.parquet WALKS WALK_LENGTH WINDOW    (training only; walks are made first)
python scripts/peers.py pycleora EDGES OUT.parquet DIM                       (loading and embedding)
python scripts/peers.py metapath2vec ACM_FOLDER OUT.parquet WALKS WALK_LENGTH WINDOW    (walking and training)
"""

import sys
import time
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measure import THREADS

import pglite
from pglite.graph.sampling import walk_tables


def run_gensim(edges: str, n_walks: int, length: int, window: int) -> tuple[list[str], np.ndarray, float]:
    from gensim.models import Word2Vec

    graph = pglite.load_graph(edges)
    starts = np.arange(graph.n_nodes, dtype=np.int32)
    walks, _ = (
        walk_tables([(graph._graph.walkable, 0)], 1, 1, THREADS)
        .walker()
        .walk(starts, 0, 0, n_walks * len(starts), length)
    )
    words = np.array([str(node) for node in graph._graph.node_types[0].ids.to_pylist()], object)
    corpus = words[walks].tolist()  # in memory, so that training never waits for its input
    model = Word2Vec(vector_size=128, window=window, negative=5, sg=1, min_count=0, workers=THREADS)
    model.build_vocab(corpus)
    start = time.perf_counter()
    model.train(corpus, total_examples=len(corpus), epochs=1)
    return model.wv.index_to_key, model.wv.vectors, time.perf_counter() - start


def run_pycleora(edges: str, dim: int) -> tuple[list[str], np.ndarray, float]:
    import pycleora

    start = time.perf_counter()
    with open(edges) as file:  # noqa: PTH123
        lines = (line.strip().replace("\t", " ") for line in file)
        graph = pycleora.SparseMatrix.from_iterator(lines, "complex::reflexive::node", num_workers=THREADS)
    vectors = pycleora.embed(graph, feature_dim=dim, num_iterations=40, num_workers=THREADS)
    return graph.entity_ids, vectors, time.perf_counter() - start


def run_metapath2vec(folder: str, n_walks: int, length: int, window: int) -> tuple[list[str], np.ndarray, float]:
    """PyTorch Geometric's, along author-paper-subject-paper-author. Returns the papers."""
    import torch
    from torch_geometric.nn import MetaPath2Vec

    torch.set_num_threads(THREADS)
    torch.manual_seed(0)
    pairs = {end: np.loadtxt(f"{folder}/paper2{end}/part-00000", np.int64) for end in ("author", "subject")}
    papers, edges = np.unique(np.concatenate([each[:, 0] for each in pairs.values()])), {}
    for end, each in pairs.items():
        index = torch.from_numpy(
            np.stack([papers.searchsorted(each[:, 0]), np.unique(each[:, 1], return_inverse=True)[1]])
        )
        edges["paper", "to", end], edges[end, "to", "paper"] = index, index.flip(0)
    path = [(a, "to", b) for a, b in pairwise(["author", "paper", "subject", "paper", "author"])]
    model = MetaPath2Vec(edges, 128, path, length - 1, window + 1, n_walks, num_negative_samples=5, sparse=True)
    # Its example's batches of 128 at a rate of 0.01 would leave one epoch here 56 small steps.
    optimizer = torch.optim.SparseAdam(list(model.parameters()), lr=0.05)
    start = time.perf_counter()
    for positives, negatives in model.loader(batch_size=8, shuffle=True):
        optimizer.zero_grad()
        model.loss(positives, negatives).backward()
        optimizer.step()
    return list(map(str, papers)), model("paper").detach().numpy(), time.perf_counter() - start


if __name__ == "__main__":
    peer, edges, output, *numbers = sys.argv[1:]
    peers = {"gensim": run_gensim, "pycleora": run_pycleora, "metapath2vec": run_metapath2vec}
    ids, vectors, seconds = peers[peer](edges, *map(int, numbers))
    embedding = pa.FixedSizeListArray.from_arrays(pa.array(vectors.reshape(-1)), vectors.shape[1])
    pq.write_table(pa.table({"id": ids, "embedding": embedding}), output)
    print(seconds)
