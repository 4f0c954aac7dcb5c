"""Runs one peer on edges of integer ids, writes its vectors into FOLDER, and prints the seconds it took.

python scripts/peers.py gensim EDGES FOLDER WALKS WALK_LENGTH WINDOW
python scripts/peers.py pycleora EDGES FOLDER DIM
python scripts/peers.py metapath2vec ACM_FOLDER FOLDER WALKS WALK_LENGTH WINDOW

Every peer writes vectors.parquet. gensim also writes summed.parquet, which has its word plus context vectors.
Each peer imports only what it needs, since some benchmarks time the whole process.
"""

import sys
import time
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measure import THREADS


class PeerResult(NamedTuple):
    ids: list[str]
    matrices: dict[str, np.ndarray]  # The keys name the files.
    seconds: float


def run_gensim(edges: Path, n_walks: int, length: int, window: int) -> PeerResult:
    """Only training is timed. The walks are in memory by then, so that it never waits for its input."""
    import internals
    from gensim.models import Word2Vec

    import pglite

    graph = pglite.load_graph(edges)
    starts = np.arange(graph.n_nodes, dtype=np.int32)
    walk = internals.make_walker(graph)
    walks = walk(starts, n_walks * len(starts), length)
    words = np.array([str(node) for node in graph.ids().to_pylist()], object)
    corpus = words[walks].tolist()
    model = Word2Vec(vector_size=128, window=window, negative=5, sg=1, min_count=0, workers=THREADS)
    model.build_vocab(corpus)
    start = time.perf_counter()
    model.train(corpus, total_examples=len(corpus), epochs=1)
    seconds = time.perf_counter() - start
    # gensim keeps its context vectors in syn1neg.
    matrices = {"vectors": model.wv.vectors, "summed": model.wv.vectors + model.syn1neg}
    return PeerResult(model.wv.index_to_key, matrices, seconds)


def run_pycleora(edges: Path, dim: int) -> PeerResult:
    """Loading and embedding are timed."""
    import pycleora

    start = time.perf_counter()
    with edges.open() as file:
        lines = (line.strip().replace("\t", " ") for line in file)
        graph = pycleora.SparseMatrix.from_iterator(lines, "complex::reflexive::node", num_workers=THREADS)
    vectors = pycleora.embed(graph, feature_dim=dim, num_iterations=40, num_workers=THREADS)
    seconds = time.perf_counter() - start
    return PeerResult(graph.entity_ids, {"vectors": vectors}, seconds)


def run_metapath2vec(folder: Path, n_walks: int, length: int, window: int) -> PeerResult:
    """Train PyTorch Geometric's MetaPath2Vec on acm, and return the papers. Walking and training are timed."""
    import torch
    from torch_geometric.nn import MetaPath2Vec

    torch.set_num_threads(THREADS)
    torch.manual_seed(0)
    pairs = {end: np.loadtxt(folder / f"paper2{end}/part-00000", np.int64) for end in ("author", "subject")}
    papers = np.unique(np.concatenate([each[:, 0] for each in pairs.values()]))
    edges = {}
    for end, each in pairs.items():
        paper_rows = papers.searchsorted(each[:, 0])
        _, end_rows = np.unique(each[:, 1], return_inverse=True)
        index = torch.from_numpy(np.stack([paper_rows, end_rows]))
        edges["paper", "to", end] = index
        edges[end, "to", "paper"] = index.flip(0)
    path = [(a, "to", b) for a, b in pairwise(["author", "paper", "subject", "paper", "author"])]
    model = MetaPath2Vec(edges, 128, path, length - 1, window + 1, n_walks, num_negative_samples=5, sparse=True)
    # Its own example has batches of 128 and a rate of 0.01, which would give one epoch here only 56 small steps.
    optimizer = torch.optim.SparseAdam(list(model.parameters()), lr=0.05)
    start = time.perf_counter()
    for positives, negatives in model.loader(batch_size=8, shuffle=True):
        optimizer.zero_grad()
        model.loss(positives, negatives).backward()
        optimizer.step()
    vectors = model("paper").detach().numpy()
    seconds = time.perf_counter() - start
    return PeerResult([str(paper) for paper in papers], {"vectors": vectors}, seconds)


def main() -> None:
    peers = {"gensim": run_gensim, "pycleora": run_pycleora, "metapath2vec": run_metapath2vec}
    if len(sys.argv) < 5 or sys.argv[1] not in peers:
        sys.exit(__doc__)
    name, source, folder, *numbers = sys.argv[1:]
    result = peers[name](Path(source), *map(int, numbers))
    Path(folder).mkdir(exist_ok=True)
    for stem, matrix in result.matrices.items():
        embedding = pa.FixedSizeListArray.from_arrays(pa.array(matrix.reshape(-1)), matrix.shape[1])
        table = pa.table({"id": result.ids, "embedding": embedding})
        pq.write_table(table, Path(folder, f"{stem}.parquet"), compression="none", use_dictionary=False)
    print(result.seconds)


if __name__ == "__main__":
    main()
