"""Runs one peer on an edge file of integer ids, writes its vectors, and prints the seconds it took.

python scripts/peers.py gensim EDGES OUT.parquet WALKS WALK_LENGTH WINDOW    (training only; walks are made first)
python scripts/peers.py pycleora EDGES OUT.parquet DIM                       (loading and embedding)
"""

import sys
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measure import THREADS

import pglite
from pglite.graph.sampling import make_walker


def run_gensim(edges: str, n_walks: int, length: int, window: int) -> tuple[list[str], np.ndarray, float]:
    from gensim.models import Word2Vec

    graph = pglite.load_graph(edges)
    starts = np.arange(graph.n_nodes, dtype=np.int32)
    walks, _ = make_walker(graph._walkable, 1, 1, THREADS).walk(starts, 0, 0, n_walks * len(starts), length)
    words = np.array([str(node) for node in graph._node_types[0].ids.to_pylist()], object)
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


if __name__ == "__main__":
    peer, edges, output, *numbers = sys.argv[1:]
    ids, vectors, seconds = {"gensim": run_gensim, "pycleora": run_pycleora}[peer](edges, *map(int, numbers))
    embedding = pa.FixedSizeListArray.from_arrays(pa.array(vectors.reshape(-1)), vectors.shape[1])
    pq.write_table(pa.table({"id": ids, "embedding": embedding}), output)
    print(seconds)
