"""Trains a model of its own with pglite's parts: load, stream, slot pull, unzip and sharded tables.

A centre is its id's row, plus the mean of its slots' rows, plus its price times a dense vector. It is scored against
its context's row, and against a few rows of other contexts in the batch.

python scripts/example_model.py
"""

from pathlib import Path

import numpy as np

import pglite

DATA = Path(__file__).parents[1] / "data"
DIM = 32
NEGATIVES = 3


class Model:
    def __init__(self, graph: pglite.Graph) -> None:
        self.slots = {name: pglite.SparseTable(DIM, lr=0.01) for name, kind in graph.slots.items() if kind != "float"}
        # The sample's users and items have different ids. If they shared any, each type would need its own tables.
        self.centers = pglite.SparseTable(DIM, lr=0.1, shards=4, seed=1)
        self.contexts = pglite.SparseTable(DIM, lr=0.1, shards=4, seed=2)
        self.price_vector = np.zeros((1, DIM), np.float32)

    def encode(self, keys: np.ndarray, slots: dict[str, pglite.LoDTensor], prices: np.ndarray) -> np.ndarray:
        pooled = sum(table.pull_pooled(slots[name], "mean") for name, table in self.slots.items())
        return self.centers.pull(keys) + pooled + np.log1p(prices) @ self.price_vector

    def step(self, batch: pglite.Batch) -> float:
        center = batch.center
        vectors = self.encode(center.keys, center.slots, center.features["price"])
        # Pairs come shuffled, so a shift by one place gives random negatives.
        keys = np.concatenate([np.roll(batch.context.keys, shift) for shift in range(1 + NEGATIVES)])
        targets = self.contexts.pull(keys).reshape(1 + NEGATIVES, len(batch), DIM)
        signs = np.array([1] + [-1] * NEGATIVES)[:, None]
        margins = signs * (targets * vectors).sum(axis=2)
        slopes = (-signs / (1 + np.exp(margins)))[:, :, None]

        grads = (slopes * targets).sum(axis=0)
        self.contexts.push(keys, (slopes * vectors).reshape(-1, DIM))
        self.centers.push(center.keys, grads)
        for name, table in self.slots.items():
            table.push_pooled(center.slots[name], grads, "mean", merge="mean")
        self.price_vector -= 0.01 * np.log1p(center.features["price"]).T @ grads / len(batch)
        return float(np.logaddexp(0, -margins).sum(axis=0).mean())


def main() -> None:
    graph = pglite.load_graph(DATA / "config.yaml")
    model = Model(graph)
    losses = []
    with graph.batches(batch_size=1024, walks=4, walk_length=10, window=2, epochs=4) as stream:
        for batch in stream:
            losses.append(model.step(batch))
            if stream.epoch_finished:
                print(f"epoch {batch.epoch + 1}: loss {np.mean(losses):.3f}")
                losses.clear()

    ids = graph.ids("item")
    slots = graph.pull_slots(ids, "item")
    vectors = model.encode(ids, slots, pglite.lod.unzip(slots["price"].values, slots["price"].lod[0], 1))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    nearest = np.argsort(vectors @ vectors.T)[:, -2]
    # make_sample.py plants these groups.
    groups = ids.to_numpy() % 6
    print(f"items whose nearest item is in their own group: {np.mean(groups[nearest] == groups):.2f}")


if __name__ == "__main__":
    main()
