import logging
from types import SimpleNamespace

import numpy as np
import pytest
from devices import emulated
from support import sample_edges, train_options_of, vectors_of

import pglite
from pglite.backends.choice import backend_for
from pglite.cuda import runtime
from pglite.methods.choice import options_from
from pglite.vectors import rounds, smoothing
from pglite.vectors.node_vectors import TRAINED, NodeVectors
from pglite.vectors.smooth import Smooth


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


@pytest.mark.parametrize("dim", [5, 32, 70])
@pytest.mark.parametrize("weighted", [False, True])
def test_matches_dense_numpy_and_leaves_out_nodes_without_edges(device, monkeypatch, dim, weighted):
    monkeypatch.setattr(smoothing, "_PART_FLOATS", 2000)
    rng, n = np.random.default_rng(0), 150
    source, target, weight = (
        np.r_[np.arange(n), rng.integers(0, n, 200)],
        rng.integers(0, n, n + 200),
        rng.random(n + 200),
    )
    nodes, edges = {"id": np.arange(n + 3)}, {"src": source, "dst": target, "weight": weight}
    graph = pglite.load_graph(edges, nodes=nodes, weighted=weighted)
    matrix = np.zeros((n + 3, dim), np.float32)
    raw = matrix[:n] = rng.normal(3, 1, (n, dim)) * rng.uniform(0.2, 2, dim)
    backend = backend_for(train_options_of(device=device, gpu_memory=7e-5 if device == "cuda" else None))
    with backend.open():
        averager = backend.make_averager(graph._graph.undirected, 2)
        smoothing.whiten_and_smooth(matrix, np.arange(n + 3) < n, averager, 3, 2, lambda share: None)

    dense = np.zeros((n, n))
    np.add.at(dense, (source, target), weight if weighted else 1)
    dense += dense.T - np.diag(dense.diagonal())
    variances, axes = np.linalg.eigh(np.cov(raw.T))
    expected = unit((raw - raw.mean(axis=0)) @ (axes / np.sqrt(variances + 0.01 * variances.mean())) @ axes.T)
    for _ in range(3):
        expected = (expected + dense @ expected / dense.sum(axis=1, keepdims=True)) / 2
    median = expected.mean(axis=0)
    for _ in range(6):
        median = np.average(expected, axis=0, weights=1 / np.linalg.norm(expected - median, axis=1))
    np.testing.assert_allclose(matrix[:n], unit(expected - median), atol=2e-4)
    assert np.linalg.norm(matrix[:n].mean(axis=0)) < 0.01
    assert not matrix[n:].any()


@pytest.mark.parametrize("smooth", [10, 1000])
def test_vectors_do_not_collapse_on_a_graph_that_mixes_fast(smooth):
    source, target = np.random.default_rng(0).zipf(1.3, (2, 20_000)) % 300
    found = vectors_of(pglite.train({"src": source, "dst": target}, dim=32, walks=2, smooth=smooth))
    assert np.linalg.norm(found.mean(axis=0)) < 0.5


def test_a_heavy_edge_and_islands_do_not_make_vectors_point_one_way():
    ends = np.r_[np.random.default_rng(0).integers(0, 500, (10_000, 2)), np.arange(500, 540).reshape(-1, 2)]
    edges = {"src": ends[:, 0], "dst": ends[:, 1], "weight": np.r_[1e5, np.ones(len(ends) - 1)]}
    assert np.linalg.norm(vectors_of(pglite.train(edges, weighted=True, dim=32, walks=2)).mean(axis=0)) < 0.2


@pytest.mark.parametrize("dim", [5, 70])
@pytest.mark.parametrize(("n_steps", "steps_per_round"), [(6, 6), (9, 3)])
def test_rounds_match_dense_numpy(kernel, dim, n_steps, steps_per_round):
    rng, n = np.random.default_rng(0), 300
    source = np.r_[np.arange(n), rng.integers(0, n, 300)]
    target = (source + rng.integers(1, 9, len(source))) % n
    weight = rng.uniform(0.2, 2, len(source))
    edges = {"src": source, "dst": target, "weight": weight}
    graph = pglite.load_graph(edges, nodes={"id": np.arange(n + 3)}, weighted=True)
    matrix = np.zeros((n + 3, dim), np.float32)
    expected = matrix[:n] = rng.normal(3, 1, (n, dim))
    narrow = backend_for(options_from({})).narrow_rows(matrix, graph._graph.undirected, 2)
    rounds.smooth_in_rounds(matrix, np.arange(n + 3) < n, narrow, n_steps, 2, lambda share: None)

    def recentred(rows):
        return unit(rows - smoothing.geometric_median(rows.astype(np.float32), np.arange(n)))

    dense = np.zeros((n, n))
    np.add.at(dense, (source, target), weight)
    dense += dense.T
    for step in range(n_steps):
        if step % steps_per_round == 0:
            centred = expected - expected.mean(axis=0)
            expected = unit(centred @ smoothing.whitening_for(centred.T @ centred))
        expected = 0.25 * expected + 0.75 * dense @ expected / dense.sum(axis=1, keepdims=True)
    expected = recentred(expected)
    dense *= np.exp(3 * expected @ expected.T)
    expected = recentred(expected + dense @ expected / dense.sum(axis=1, keepdims=True))
    assert (matrix[:n] * expected).sum(axis=1).min() > 0.995
    np.testing.assert_allclose(np.linalg.norm(matrix[:n], axis=1), 1, rtol=1e-5)
    assert not matrix[n:].any()


@pytest.mark.parametrize("edges", [[(0, 1)], [(0, 0)], [(0, leaf) for leaf in range(1, 50)], [(0, 1), (2, 3), (4, 4)]])
def test_rounds_leave_unit_vectors_on_graphs_with_little_to_tell_apart(edges):
    np.testing.assert_allclose(np.linalg.norm(vectors_of(pglite.train(edges)), axis=1), 1, rtol=1e-5)


def smoothed(graph, dim, in_rounds, **options):
    """Random vectors after seven steps, on the backend that `options` choose."""
    vectors = np.random.default_rng(0).normal(3, 1, (graph.n_nodes, dim)).astype(np.float32)
    nodes = NodeVectors(
        graph.node_types, vectors, np.full(len(vectors), TRAINED, np.uint8), np.ones(len(vectors), bool)
    )
    shares = []
    backend = backend_for(options_from(options))
    with backend.open():
        job = SimpleNamespace(graph=graph, n_threads=2)
        Smooth(7, in_rounds).apply(SimpleNamespace(nodes=nodes, job=job, backend=backend, advance=shares.append))
    assert sum(shares) == pytest.approx(1)
    return vectors


def ring_with_chords(weighted):
    """It has 300 nodes with edges, and three without."""
    rng = np.random.default_rng(0)
    source = np.r_[np.arange(300), rng.integers(0, 300, 200)]
    target = (source + rng.integers(1, 9, len(source))) % 300
    edges = {"src": source, "dst": target, "weight": rng.uniform(0.2, 2, len(source))}
    return pglite.load_graph(edges, nodes={"id": np.arange(303)}, weighted=weighted)._graph


@pytest.mark.parametrize(("dim", "weighted"), [(5, True), (32, False), (70, True)])
def test_rounds_on_a_card_agree_with_the_cpu(card, monkeypatch, dim, weighted):
    graph = ring_with_chords(weighted)
    expected = smoothed(graph, dim, in_rounds=True)
    monkeypatch.delattr("pglite.backends.threads.ThreadRowAverager")
    # A sum that differs in its last bit may round to the next value of 16 bits.
    np.testing.assert_allclose(smoothed(graph, dim, in_rounds=True, device=card), expected, atol=0.02)


def test_a_step_keeps_a_cancelled_row_and_a_nan(device):
    edges = pglite.load_graph([(0, 1), (2, 3)])._graph.undirected
    halves = np.zeros((4, 2, 2), np.uint16)
    halves[:, 0] = np.float32([[1, 2], [-1, -2], [np.nan, 1], [1, 3]]).view(np.uint32) >> 16
    backend = backend_for(train_options_of(device=device))
    with backend.open():
        half = backend.make_row_averager(edges, 2, 1).run(halves, 1, 0.5, 0, lambda: None)
    found = (halves[:, half].astype(np.uint32) << 16).view(np.float32)
    np.testing.assert_equal(found, [[1, 2], [-1, -2], [np.nan, 2], [np.nan, 2]])


@pytest.mark.parametrize("in_rounds", [False, True])
def test_under_any_cap_the_card_smooths_or_says_that_the_cpu_does(card, caplog, in_rounds):
    caplog.set_level(logging.INFO, "pglite")
    graph = ring_with_chords(weighted=True)
    expected = smoothed(graph, 8, in_rounds)
    fell_back = []
    for kilobytes in [1, *range(44, 62, 2)]:
        caplog.clear()
        found = smoothed(graph, 8, in_rounds, device=card, gpu_memory=kilobytes / 1e6)
        fell_back.append("smoothing runs on the CPU" in caplog.text)
        np.testing.assert_allclose(found, expected, atol=0 if fell_back[-1] else 0.02)
    assert fell_back[0]
    assert not fell_back[-1]


@pytest.mark.parametrize("card", ["emulated"], indirect=True)
def test_a_default_run_smooths_on_the_card_that_training_has_left_empty(card, monkeypatch):
    bytes_held = []

    def spare_bytes():
        bytes_held.append(runtime._pool.get().total_bytes())
        return 10**9

    monkeypatch.setattr(runtime, "spare_bytes", spare_bytes)
    counts = emulated("cupy").counts
    counts.clear()
    model = pglite.train(sample_edges(), device=card, dim=16, max_walks=20)
    assert counts["average_halves"] == model.report["options"]["smooth"] + 1
    assert bytes_held == [0]
