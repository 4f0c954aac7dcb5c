"""The training kernel against plain NumPy."""

import numpy as np
import pytest

from pglite.training.skipgram.kernel import KernelSettings
from pglite.training.skipgram.passes import Pass
from pglite.training.tables import Side

N_USES, LAG, NEGATIVES = 2, 2, 5


def make_pass(rng, n_nodes, lengths, window, n_fresh=5):
    lengths = np.array(lengths, np.int32)
    walks = rng.integers(0, n_nodes, (len(lengths), lengths.max()), np.int32)
    walks[np.arange(walks.shape[1]) >= lengths[:, None]] = -1
    n_tiles = int((-(-lengths // 8)).sum())
    radii = rng.integers(1, window + 1, n_tiles, np.int32)
    return walks, lengths, radii, rng.integers(0, n_nodes, (n_tiles + LAG, n_fresh), np.int32)


def tiles(walks, lengths, radii, pool):
    """Each tile as (centres, [(centre's place, target, label, weight)])."""
    starts = [(walk[:n], start) for walk, n in zip(walks, lengths, strict=True) if n > 1 for start in range(0, n, 8)]
    for number, (walk, start) in enumerate(starts):
        shared, terms = np.r_[pool[number], pool[number + LAG]], []
        for at in range(start, min(start + 8, len(walk))):
            contexts = [walk[other] for other in range(len(walk)) if 0 < abs(other - at) <= radii[number]]
            terms += [(at - start, node, 1, 1) for node in contexts]
            terms += [(at - start, node, 0, len(contexts) * NEGATIVES / len(shared)) for node in shared]
        yield walk[start : start + 8], terms


def tile_loss(centers, contexts, nodes, terms):
    return sum(w * np.logaddexp(0, (1 - 2 * label) * centers[nodes[i]] @ contexts[j]) for i, j, label, w in terms)


def reference(work, centers, contexts, lr, max_shift):
    centers, contexts, loss, n_pairs = centers.astype(float), contexts.astype(float), 0, 0
    for nodes, terms in tiles(*work):
        loss += tile_loss(centers, contexts, nodes, terms)
        n_pairs += sum(label for _, _, label, _ in terms)
        old_centers, old_contexts = centers.copy(), contexts.copy()
        for place, node in enumerate(nodes):
            targets, labels, weights = np.array([term[1:] for term in terms if term[0] == place]).T
            targets, center = targets.astype(int), old_centers[node]
            steps = lr * weights * (labels - 1 / (1 + np.exp(-old_contexts[targets] @ center)))
            move = steps @ old_contexts[targets]
            n_copies = (nodes == node).sum()
            shift = n_copies * (move @ move + n_copies * center @ center * (steps @ steps)) / np.abs(steps).sum()
            shrink = min(1, max_shift / shift)
            centers[node] += shrink * move
            np.add.at(contexts, targets, shrink * np.outer(steps, center))
    return centers, contexts, loss, n_pairs


def run_kernel(train, work, centers, contexts, lr, max_shift, stop=0):
    n_nodes, dim = centers.shape
    rows = np.zeros((2, n_nodes, -(-dim // 8) * 8), np.float32)
    rows[0, :, :dim], rows[1, :, :dim] = centers, contexts
    addresses = (rows.ctypes.data + np.arange(2 * n_nodes) * rows.strides[1]).astype(np.uintp).reshape(2, -1)
    method = KernelSettings("", dim, NEGATIVES, "sigmoid", 2, 0.2, False, "sgd", 0, 0, max_shift, 1, None, N_USES, 1)
    given = Pass(np.arange(n_nodes), n_nodes, *work, LAG, lr)
    loss, n_pairs, _ = train(given, *map(Side, addresses), method, np.array([stop], np.uint8))
    assert not rows[:, :, dim:].any()
    return rows[0, :, :dim], rows[1, :, :dim], loss, n_pairs


def random_rows(rng, n_nodes, dim, length=1.5):
    return rng.normal(0, length / dim**0.5, (2, n_nodes, dim)).astype(np.float32)


@pytest.mark.parametrize("dim", [1, 3, 8, 9, 16, 24, 32, 40, 56, 100, 128, 1023, 1024])
@pytest.mark.parametrize("max_shift", [np.inf, 0.02])
def test_a_pass_matches_the_reference(train, dim, max_shift):
    rng = np.random.default_rng(dim)
    work, rows = make_pass(rng, 15, [21, 1, 2, 8, 9, 1], window=11), random_rows(rng, 15, dim)
    found, expected = run_kernel(train, work, *rows, 0.01, max_shift), reference(work, *rows, 0.01, max_shift)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=2e-4, atol=2e-5)
    assert np.abs(found[0] - rows[0]).max() > 1e-3


@pytest.mark.parametrize("length", [1.5, 6])  # the second puts scores far past +-6
def test_a_step_is_the_gradient_of_the_loss(train, length):
    rng = np.random.default_rng(0)
    work, rows = make_pass(rng, 6, [8], window=3), random_rows(rng, 6, 5, length)
    (tile,) = tiles(*work)
    gradient = np.zeros(rows.shape)
    for place in np.ndindex(rows.shape):
        nudge = np.zeros(rows.shape)
        nudge[place] = 1e-5
        gradient[place] = (tile_loss(*rows + nudge, *tile) - tile_loss(*rows - nudge, *tile)) / 2e-5
    moved = np.stack(run_kernel(train, work, *rows, 1.0, np.inf)[:2])
    np.testing.assert_allclose(rows - moved, gradient, rtol=1e-3, atol=1e-3)


def test_the_stop_flag_ends_a_pass(train):
    rng = np.random.default_rng(0)
    rows = random_rows(rng, 9, 8)
    centers, _, _, n_pairs = run_kernel(train, make_pass(rng, 9, [30], 3), *rows, 0.1, 1, stop=1)
    assert n_pairs == 0
    np.testing.assert_array_equal(centers, rows[0])


def test_a_nan_reaches_the_loss(train):
    rng = np.random.default_rng(0)
    rows = random_rows(rng, 3, 8)
    rows[1, :, 0] = np.nan
    assert np.isnan(run_kernel(train, make_pass(rng, 3, [8], 3), *rows, 0.1, 1)[2])
