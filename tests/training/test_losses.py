"""Every loss and every way to make a vector, against the numerical gradient of a NumPy reference."""

import itertools
from dataclasses import dataclass, replace

import numpy as np
import pytest
from support import train_options_of
from tables.test_optimizers import OPTIMIZERS, Reference

import pglite
from pglite._core import optimizers
from pglite._core.kernels import skipgram
from pglite.backends.local_table import LocalTable
from pglite.training.skipgram.kernel import KernelSettings
from pglite.training.skipgram.passes import Pass
from pglite.training.slot_index import index_slots
from pglite.training.slot_pooling import TrainableSlots
from pglite.training.tables import Side, join_sides, padded

N_NODES, DIM, K, RADIUS = 9, 5, 3, 2
TYPES = np.array([0, 1, 2] * 3, np.int16)
WALK, NEGATIVES = [0, 1, 3, 4, 0, 7, 6], [1, 3, 8, 4, 6, 7, 0]  # node 8's type is that of no context
NOISE = np.random.default_rng(1).random(skipgram.NOISE_STARTS + 8, np.float32)


@dataclass(frozen=True)
class Case:
    loss: str = "sigmoid"
    typed: bool = False
    excluded: bool = False
    shared: bool = False
    softsign: bool = False
    simgcl: bool = False
    slots: bool = False
    decay: float = 0

    @property
    def allowed(self):
        return np.array([[0, 1, 1], [1, 1, 1], [1, 1, 1]], np.uint8) if self.excluded else None

    @property
    def hidden(self):
        return 0b0010010 if self.slots else 0


def softmax_loss(right, wrong, weights):
    return np.log(np.exp(right / 0.5) + np.exp(wrong / 0.5) @ weights) - right / 0.5


def reference_loss(case, values, guides):
    """`values` are the centre rows, context rows and slot parts. `guides`, the same before any nudge, give signs."""

    def vector(values, node, *, as_center, hidden=False):
        own = values[0 if as_center or case.shared else 1, node] * (not hidden)
        total = own + values[2, node] * (case.slots and (as_center or case.shared))
        return total / (1 + np.abs(total)) if case.softsign else total

    def view(base, guide, place):
        return base + 0.5 * np.sign(guide) * NOISE[place * 131 % skipgram.NOISE_STARTS :][:DIM]

    total, types = 0, TYPES * case.typed
    negatives = np.array([vector(values, node, as_center=False) for node in NEGATIVES])
    for at, node in enumerate(WALK):
        hidden = case.hidden >> at & 1
        center, n_pairs = vector(values, node, as_center=True, hidden=hidden), 0
        total += case.decay / 2 * (not hidden) * values[0, node] @ values[0, node]
        for other, context in enumerate(WALK):
            if not 0 < abs(other - at) <= RADIUS or (case.excluded and not case.allowed[types[node], types[context]]):
                continue
            n_pairs += 1
            right = center @ vector(values, context, as_center=False)
            wrong = negatives[types[NEGATIVES] == types[context]] @ center
            weights = np.full(len(wrong), K / len(wrong))
            total += {
                "sigmoid": np.logaddexp(0, -right) + np.logaddexp(0, wrong) @ weights,
                "nce": softmax_loss(right, wrong, weights),
                "hinge": np.maximum(0, wrong - right + 0.3) @ weights,
            }[case.loss]
        if case.simgcl:
            first = view(center, vector(guides, node, as_center=True, hidden=hidden), at)
            second = view(
                center, vector(guides, WALK[at + 1 if at + 1 < len(WALK) else at - 1], as_center=False), 8 + at
            )
            others = [view(negatives[i], vector(guides, n, as_center=False), 16 + i) for i, n in enumerate(NEGATIVES)]
            weights = np.r_[1, np.full(len(others), 2 * K / len(others))]
            total += n_pairs * softmax_loss(center @ first, np.array([second, *others]) @ center, weights)
    return total


def numerical_gradient(loss, values):
    gradient = np.zeros(values.shape)
    for place in np.ndindex(values.shape):
        nudge = np.zeros(values.shape)
        nudge[place] = 1e-6
        gradient[place] = (loss(values + nudge) - loss(values - nudge)) / 2e-6
    return gradient


def addresses(matrix):
    return (matrix.ctypes.data + np.arange(len(matrix)) * matrix.strides[0]).astype(np.uintp)


def run_tile(train, case, values, lr, optimizer="sgd", walk=WALK, negatives=NEGATIVES, clip=0):
    """(the new rows, the gradient of the slot parts, the loss)."""
    rows = np.zeros((4, N_NODES, padded(DIM)), np.float32)
    rows[:3, :, :DIM] = values
    states = np.tile(optimizers.first_state(optimizer, DIM), (2, N_NODES, 1))
    centers, contexts = (Side(addresses(rows[i]), addresses(states[i]) if states.size else None) for i in range(2))
    if case.slots:
        centers = centers._replace(slot_parts=rows[2], slot_grads=rows[3], has_slots=np.ones(N_NODES, np.uint8))
    work = Pass(
        *(np.arange(N_NODES), N_NODES, *map(np.int32, ([walk], [len(walk)], [RADIUS], [negatives])), 1, lr),
        types=TYPES if case.typed else None,
        hidden_ids=np.uint8([case.hidden]) if case.slots else None,
        noise=NOISE if case.simgcl else None,
    )
    method = KernelSettings(
        "", DIM, K, case.loss, 0.3, 0.5, case.softsign, optimizer, clip, case.decay, np.inf, 3, case.allowed, 1
    )
    loss = train(work, centers, centers if case.shared else contexts, method, np.zeros(1, np.uint8))[0]
    assert not rows[:, :, DIM:].any()
    return rows[:2, :, :DIM], rows[3, :, :DIM], loss


def random_values():
    return np.random.default_rng(0).normal(0, 0.4, (3, N_NODES, DIM)).astype(np.float32).astype(float)


VARIANTS = [
    Case(),
    Case(typed=True),
    Case(typed=True, excluded=True, shared=True),
    Case(softsign=True),
    Case(slots=True, decay=0.3),
    Case(simgcl=True),
    Case(typed=True, excluded=True, shared=True, softsign=True, simgcl=True, slots=True, decay=0.1),
]


@pytest.mark.parametrize(
    "case", [replace(c, loss=name) for c, name in itertools.product(VARIANTS, skipgram.LOSSES)], ids=str
)
def test_a_step_is_the_gradient_of_the_loss(train, case):
    values = random_values()
    gradient = numerical_gradient(lambda nudged: reference_loss(case, nudged, values), values)
    rows, slot_grads, loss = run_tile(train, case, values, lr=0.5)
    np.testing.assert_allclose((values[:2] - rows) / 0.5, gradient[:2], rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose(slot_grads, gradient[2], rtol=1e-3, atol=1e-3)
    assert loss == pytest.approx(reference_loss(replace(case, decay=0), values, values), rel=1e-4)


@pytest.mark.parametrize("clip", [0, 0.3])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_the_kernel_steps_as_the_table_does(train, optimizer, clip):
    values, tile = random_values(), {"walk": [0, 1, 2, 3], "negatives": [4, 5, 6]}  # no row twice on a side
    gradient = values[:2] - run_tile(train, Case("nce"), values, 1, **tile)[0]
    rows = run_tile(train, Case("nce"), values, 0.1, optimizer, clip=clip, **tile)[0]
    for side, node in [*itertools.product([0], range(4)), *itertools.product([1], range(7))]:
        expected = Reference(optimizer, 0.1, values[side, node], clip or np.inf)
        expected.step(gradient[side, node])
        np.testing.assert_allclose(rows[side, node], expected.w, atol=2e-4)
    np.testing.assert_array_equal(rows[:, 7:], values[:2, 7:])


@pytest.mark.parametrize("pool", ["sqrt", "softsign"])
def test_pooled_slots_and_their_gradient(pool):
    lists = {"a": [[1, 2, 2], [], [], [2]], "b": [[1], [], [7, 1], []]}
    graph = pglite.load_graph({"src": [0], "dst": [1]}, nodes={"id": range(4), **lists})
    tables = {name: LocalTable(train_options_of(dim=8, init_range=1), name, "center", 1) for name in lists}
    index, keys = index_slots(list(graph._graph.slots.values()), 4, pool)
    for table, own in zip(tables.values(), keys, strict=True):
        table.ensure(own, own)
    side = join_sides([table.addresses(own) for table, own in zip(tables.values(), keys, strict=True)])
    nodes, upstream = np.int32([3, 0, 1, 2]), np.random.default_rng(0).normal(size=(4, 8))

    def read():
        return np.array([table.get(range(8)) for table in tables.values()], float)

    def parts(rows):
        sums = np.array([[rows[s, lists[name][node]].sum(axis=0) for s, name in enumerate(lists)] for node in nodes])
        counts = [[max(1, len(lists["a"][node] + lists["b"][node]))] for node in nodes]
        return sums.sum(axis=1) / np.sqrt(counts) if pool == "sqrt" else (sums / (1 + np.abs(sums))).sum(axis=1)

    before, bags = read(), index.bags(nodes)
    pooled = TrainableSlots(bags, side.take(bags.items), train_options_of(dim=8, slot_optimizer="sgd"))
    np.testing.assert_allclose(pooled.parts, parts(before), atol=1e-6)
    assert pooled.has_slots.tolist() == [1, 1, 0, 1]
    pooled.grads[:] = upstream
    pooled.step(1)
    counts = np.array([np.bincount([key for keys in each for key in keys], minlength=8) for each in lists.values()])
    gradient = numerical_gradient(lambda rows: (parts(rows) * upstream).sum(), before)
    np.testing.assert_allclose((before - read()) * counts[:, :, None], gradient, atol=1e-5)
