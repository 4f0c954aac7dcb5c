"""The kernels that learn relations, against the plain formula of their loss."""

import numpy as np
import pytest

from pglite._core.kernels import relations
from pglite._core.kernels.skipgram import KERNELS
from pglite._support.arrays import addresses_of
from pglite.graph.relations.triples import Facts, Triples
from pglite.training.relations.search import OperatorSearch
from pglite.training.relations.settings import CountedWeights, FormTrial

N_NODES, N_WAYS, PENALTY = 12, 4, 0.05


def operated(rows, weights):
    dim = rows.shape[1]
    half = dim // 2
    partners = np.hstack([rows[:, half : 2 * half], rows[:, :half], 0 * rows[:, 2 * half :]])
    return weights[:, :dim] * rows + weights[:, dim : 2 * dim] * partners


def loss_of(rows, weights, entries, counts, masses, scales):
    heads, ways, answers = entries
    places = np.arange(len(heads))
    queries = operated(rows[heads], weights[ways])
    counts = counts[ways].copy()
    counts[places, answers] -= 1
    logits = queries @ rows.T + weights[ways, -2:-1] * (counts > 0) + weights[ways, -1:] * np.log(np.maximum(counts, 1))
    losses = np.log(np.exp(logits).sum(axis=1)) - logits[places, answers]
    squares = (rows**2).sum(axis=1) * scales
    return masses @ (losses + PENALTY * (squares[heads] + squares[answers] + (queries**2).sum(axis=1) * scales[heads]))


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("dim", [1, 7, 34])
def test_a_step_follows_the_gradient_of_the_loss(kernel, dim):
    random = np.random.default_rng(dim)
    triples = Triples.of(Facts(*random.integers([N_NODES, 2, N_NODES], size=(30, 3)).astype(np.int32).T), N_NODES, 2)
    entries = np.argsort(triples.split()[1], kind="stable")
    split = triples.split(entries)
    dense_counts = np.zeros((N_WAYS, N_NODES))
    np.add.at(dense_counts, split[1:], 1)
    rows = (random.normal(size=(N_NODES, dim)) * 0.5).astype(np.float32)
    weights = (random.normal(size=(2, N_WAYS, 2 * dim + 2)) * 0.5).astype(np.float32)
    masses, scales = (random.uniform(0.5, 2, size).astype(np.float32) for size in (len(triples), N_NODES))
    queries = relations.operate(kernel, rows[split[0]], split[1], weights[0])
    np.testing.assert_allclose(queries, operated(rows[split[0]], weights[0, split[1]]), atol=1e-6)

    expected = []
    point = [rows.astype(np.float64), weights[0].astype(np.float64)]
    for matrix in point:
        expected.append(np.empty_like(matrix))
        for place in np.ndindex(matrix.shape):
            losses = []
            for change in (1e-5, -2e-5, 1e-5):
                matrix[place] += change
                losses.append(loss_of(*point, split, dense_counts, masses[entries], scales))
            expected[-1][place] = (losses[0] - losses[1]) / 2e-5

    # Every node is a rival for sure, so the softmax is exact.
    block = relations.TripleBlock(kernel, dim, len(entries), N_NODES)
    block.take(triples.keys, masses, entries, N_WAYS, np.arange(N_NODES, dtype=np.int32), addresses_of(rows))
    n = block.n_triples
    assert block.nodes[n : n + block.n_rivals].tolist() == list(range(N_NODES))
    block.ask(weights[0])
    logits = np.matmul(block.queries, rows.T, out=block.logits[: n * N_NODES].reshape(n, N_NODES))
    block.softmax(weights[0], *triples.answer_counts(), dense_counts.sum(axis=1, dtype=np.float32), 100)
    block.query_grads[:] = logits @ rows
    block.grads[n : n + N_NODES] = logits.T @ block.queries
    block.finish(weights[0], scales, PENALTY)
    # With such large squares, Adagrad is plain gradient descent.
    weights[1] = 1e10
    squares = np.full_like(rows, 1e10)
    for owner in range(3):
        paces = np.ones(N_WAYS, np.float32)
        relations.step([block], owner, 3, addresses_of(rows), addresses_of(squares), 1e5, weights, paces, 2 * dim + 2)
    for before, after, grads in zip(point, (rows, weights[0]), expected, strict=True):
        np.testing.assert_allclose(before - after, grads, atol=5e-3)


def climb(score_of, trials=()):
    trials = list(trials)
    search = OperatorSearch(200_000)
    while (settings := search.next_settings(trials)) is not None:
        trials.append(FormTrial("operators", score_of(settings), CountedWeights(), settings))
    assert sum(trial.operators.epochs for trial in trials if trial.operators) <= search.n_epochs
    return [trial.operators for trial in sorted(trials, key=lambda trial: -trial.score) if trial.operators]


@pytest.mark.parametrize("penalty", [0.0104, 0.04, 0.11])
def test_the_search_finds_a_peak(penalty):
    best = climb(lambda each: 1 - abs(np.log(each.penalty / penalty)) / 5 - abs(np.log(each.epochs / 10)) / 10)[0]
    assert (best.penalty, best.epochs) == (pytest.approx(penalty, rel=0.01), 10)


def test_the_search_crosses_penalties_that_are_all_too_high():
    assert climb(lambda each: 0.1 if each.penalty > 0.025 else 0.5)[0].penalty < 0.025


def test_the_search_ends_early_behind_another_form():
    assert len(climb(lambda each: 0.5 - each.penalty / 1000, [FormTrial("tastes", 0.9, CountedWeights())])) <= 5
