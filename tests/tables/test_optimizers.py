import numpy as np
import pytest
from devices import table_on

from pglite import LoDTensor

OPTIMIZERS = ["sgd", "adagrad", "adagrad_v2", "std_adagrad", "adam", "shared_adam"]


class Reference:
    """Paddle's formulas for one row, in float64."""

    def __init__(self, name, lr, row, clip=np.inf):
        self.name, self.lr, self.w, self.clip = name, lr, np.array(row, np.float64), clip
        self.total = self.m = self.v = 0.0
        self.n_steps = 0

    def step(self, g):
        self.n_steps += 1
        if self.name == "sgd":
            move = g
        elif self.name == "adagrad_v2":
            self.total += np.mean(g**2)
            move = g / (np.sqrt(self.total) + 1e-8)
        elif self.name.endswith("adagrad"):
            move = g * np.sqrt(3 / (3 + self.total))
            self.total += g**2 if self.name == "std_adagrad" else np.mean(g**2)
        else:
            m, v = 0.9 * self.m + 0.1 * g, 0.999 * self.v + 0.001 * g**2
            move = np.sqrt(1 - 0.999**self.n_steps) / (1 - 0.9**self.n_steps) * m / (np.sqrt(v) + 1e-8)
            self.m, self.v = (m, v) if self.name == "adam" else (m.mean(), v.mean())
        self.w = np.clip(self.w - self.lr * move, -self.clip, self.clip)


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize(("dim", "merge", "clip"), [(1, "sum", None), (13, "mean", None), (109, "sum", 0.2)])
def test_steps_follow_the_formulas(device, name, dim, merge, clip):
    rng, table = np.random.default_rng(0), table_on(device, dim, name, 0.1, shards=3, clip=clip)
    rows = [Reference(name, 0.1, row, clip or np.inf) for row in table.pull(range(9))]
    for _ in range(30):
        keys, grads = rng.integers(0, 9, 12), rng.normal(size=(12, dim))
        table.push(keys, grads, merge=merge)
        for key in set(keys):
            rows[key].step(getattr(grads[keys == key], merge)(axis=0))
    np.testing.assert_allclose(table.pull(range(9)), [row.w for row in rows], atol=2e-5)


@pytest.mark.parametrize(
    ("name", "expected"), [("adagrad", [-0.1, -0.3]), ("adagrad_v2", [-0.04472, -0.13416]), ("adam", [-0.1, -0.1])]
)
def test_paddles_worked_example(device, name, expected):
    table = table_on(device, 2, name, lr=0.1, init_range=0)
    table.pull([1])
    table.push([1, 1], [[0.5, 1], [0.5, 2]])
    np.testing.assert_allclose(table.pull([1]), [expected], atol=1e-5)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_no_accepted_gradient_overflows_a_row(device, name):
    table, top = table_on(device, 3, name, lr=1e6), np.finfo(np.float32).max
    table.set([1], [[top, -top, 0]])
    for grad in ([-1e15, 1e15, 0], [0, 0, 1e-30], [-1e15, 1e15, 1e15]):
        table.push([1], [grad])
    assert np.isfinite(table.pull([1])).all()
    with pytest.raises(ValueError, match="summed for a key"):
        table.push([1, 1], np.full((2, 3), 1e15))


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_removed_keys_state_goes_with_it(device, name):
    used, fresh = table_on(device, 4, name), table_on(device, 4, name)
    used.pull([1, 2, 3])
    used.push([1, 2], np.ones((2, 4)))
    used.remove([1, 2])
    for table in (used, fresh):
        table.pull([3, 2, 1])
        table.push([1, 2, 3], np.arange(12).reshape(3, 4))
    np.testing.assert_array_equal(used.pull([1, 2, 3]), fresh.pull([1, 2, 3]))


def test_the_rate_can_follow_a_schedule(device):
    table = table_on(device, 1, "sgd", lr=1, init_range=0)
    table.pull([5])
    table.lr = 0.25
    table.push([5], [[1]])
    assert (table.lr, table.pull([5]).item()) == (0.25, -0.25)


@pytest.mark.parametrize("merge", ["sum", "mean"])
@pytest.mark.parametrize(("pool", "power"), [("sum", 0), ("mean", 1), ("sqrt", 0.5)])
def test_pooled_calls_equal_plain_ones(device, pool, power, merge):
    rng = np.random.default_rng(0)
    lengths = np.r_[0, rng.integers(0, 9, 3000), 0]
    keys, spans = rng.integers(0, 500, lengths.sum()), np.repeat(np.arange(len(lengths)), lengths)
    tensor, scales = LoDTensor(keys[:, None], [np.r_[0, lengths.cumsum()]]), lengths[spans, None] ** -float(power)
    pooled, plain = table_on(device, 75, threads=3), table_on(device, 75)
    expected = np.zeros((len(lengths), 75))
    np.add.at(expected, spans, plain.pull(keys) * scales)
    np.testing.assert_allclose(pooled.pull_pooled(tensor, pool), expected, atol=1e-6)

    grads = rng.normal(size=expected.shape)
    pooled.push_pooled(tensor, grads, pool, merge=merge)
    plain.push(keys, grads[spans] * scales, merge=merge)
    np.testing.assert_allclose(pooled.pull(keys), plain.pull(keys), atol=1e-5)


def test_pooling_takes_the_innermost_level_and_unknown_keys_as_zeros(device):
    table = table_on(device, 1)
    table.set([1], [[6]])
    assert table.pull_pooled(LoDTensor([1, 9, 1], [[0, 2], [0, 2, 3]]), "mean", grow=False).tolist() == [[3], [6]]
    assert table.pull_pooled(LoDTensor(np.zeros(0, int), [[0]])).shape == (0, 1)
