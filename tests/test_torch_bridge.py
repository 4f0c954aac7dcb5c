import copy
import subprocess
import sys

import numpy as np
import pytest

import pglite
from pglite import LoDTensor, SparseTable

torch = pytest.importorskip("torch")


def table_of(n_keys=0):
    table = SparseTable(3, "sgd", lr=0.5)
    table.pull(np.arange(n_keys))
    return table


def test_it_learns_as_torch_s_own_embedding_does():
    table = table_of(6)
    ours = pglite.torch.Embedding(table)
    theirs = torch.nn.Embedding.from_pretrained(torch.tensor(table.pull(np.arange(6))), freeze=False)
    keys = torch.tensor([[0, 1], [1, 5]])
    for embedding in (ours, theirs):
        (embedding(keys).relu_().sum() + embedding(keys[0]).square().sum()).backward()
    torch.optim.SGD(theirs.parameters(), lr=0.5).step()
    np.testing.assert_allclose(table.pull(np.arange(6)), theirs.weight.detach().numpy(), atol=1e-6)
    assert [parameter.grad.tolist() for parameter in ours.parameters()] == [[0]]


def test_spans_are_pooled_and_get_their_share_of_the_gradient():
    table = table_of(3)
    before = table.pull([0, 1, 2])
    pooled = pglite.torch.Embedding(table, pool="mean")(LoDTensor(np.uint64([0, 1, 2]), [[0, 2, 2, 3]]))
    np.testing.assert_allclose(pooled.detach().numpy(), [before[:2].mean(axis=0), [0, 0, 0], before[2]], atol=1e-6)
    pooled.sum().backward()
    np.testing.assert_allclose(before - table.pull([0, 1, 2]), [[0.25] * 3, [0.25] * 3, [0.5] * 3], atol=1e-6)


def test_it_grows_only_while_it_learns():
    table = table_of()
    embedding = pglite.torch.Embedding(table)
    with torch.no_grad():
        assert not embedding([7]).any()
    assert not embedding.eval()([7]).requires_grad
    assert not embedding.train().requires_grad_(False)([7]).requires_grad
    assert len(table) == 0
    embedding.requires_grad_()([2**64 - 1, 7])
    assert table.keys().tolist() == [2**64 - 1, 7]


def test_keys_may_be_overwritten_before_backward():
    table = table_of(2)
    before = table.pull([0, 1])
    keys = torch.tensor([0])
    rows = pglite.torch.Embedding(table)(keys)
    keys[0] = 1
    rows.sum().backward()
    np.testing.assert_allclose(before - table.pull([0, 1]), [[0.5] * 3, [0] * 3], atol=1e-6)


def test_bad_keys_and_gradients_change_nothing():
    table = table_of(1)
    before = table.pull([0])
    embedding = pglite.torch.Embedding(table)
    for keys in (torch.tensor([-1]), torch.tensor([0.5])):
        with pytest.raises((ValueError, TypeError), match="keys"):
            embedding(keys)
    with pytest.raises(ValueError, match="finite"):
        (embedding([0]) * float("nan")).sum().backward()
    assert (len(table), table.pull([0]).tolist()) == (1, before.tolist())


def model_over(table, **options):
    torch.manual_seed(0)
    return torch.nn.Sequential(pglite.torch.Embedding(table, **options), torch.nn.Linear(3, 1))


def content_of(table):
    keys = np.r_[table.keys(), np.arange(20, dtype=np.uint64)]
    counts, last_seen = table.counters(keys)
    return keys.tolist(), table.get(keys)[0].tolist(), counts.tolist(), last_seen.tolist(), table.clock, table.lr


@pytest.mark.parametrize("enabled", [True, False])
@pytest.mark.parametrize("keys", [[0, 1, 1], LoDTensor(np.uint64([0, 1, 1]), [[0, 2, 3]])])
def test_a_scaled_loss_takes_the_steps_of_a_plain_one(keys, enabled):
    scaler = torch.amp.GradScaler("cpu", growth_interval=1, enabled=enabled)
    plain = model_over(table_of())
    scaled = model_over(table_of(), scaler=scaler)
    optimizer = torch.optim.SGD(scaled.parameters(), lr=0)
    for _ in range(3):
        for _ in range(2):  # The dense gradients are accumulated.
            plain(keys).square().sum().backward()
            scaler.scale(scaled(keys).square().sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    assert content_of(scaled[0].table) == content_of(plain[0].table)
    assert scaler.get_scale() == (2**19 if enabled else 1)


@pytest.mark.parametrize("has_optimizer", [True, False])
def test_an_overflow_skips_the_step_and_lowers_the_scale_of_a_table_alone(has_optimizer):
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**17)
    table = table_of(1)
    before = table.get([0])[0]
    embedding = pglite.torch.Embedding(table, scaler=scaler)
    optimizer = torch.optim.SGD(embedding.parameters(), lr=1)
    history = []
    for _ in range(4):
        with torch.autocast("cpu", torch.float16):
            idle = embedding([0]).sum() * 0
            loss = (embedding([0]) @ torch.ones(3, 1)).float().sum()
        scaler.scale(idle).backward()  # A sound call must not hide the overflow of the next one.
        scaler.scale(loss).backward()
        if has_optimizer:
            scaler.step(optimizer)
        scaler.update()
        history.append((scaler.get_scale(), round(float((before - table.get([0])[0]).mean()), 4)))
    assert history == [(2**16, 0), (2**15, 0), (2**15, 0.5), (2**15, 1)]


def test_float16_autocast_needs_a_scaler_to_learn():
    model = model_over(table_of())
    with torch.autocast("cpu", torch.float16):
        with pytest.raises(RuntimeError, match="scaler=scaler"):
            model([1])
        model.eval()([1])
    assert len(model[0].table) == 0
    with torch.autocast("cpu", torch.bfloat16):
        model.train()([1]).sum().backward()


def through_a_file(model, device):
    torch.save({key: value.clone() for key, value in model.state_dict().items()}, "model.pt")
    table = SparseTable(3, "adagrad", shards=3, device=device)
    table.pull([1, 19])
    twin = model_over(table)
    twin.load_state_dict(torch.load("model.pt", weights_only=True))
    assert twin[0].table is table
    return twin


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize("way", ["state dict", "deepcopy", "pickle"])
def test_a_copy_goes_on_as_the_original_does(way, optimizer):
    table = SparseTable(3, optimizer, lr=0.1, seed=2**64 - 1, clip=0.2, min_count=2)
    model = model_over(table)
    table.clock = 2**32 - 1
    model([2**64 - 1, 2**64 - 1, 1, 1, 2]).sum().backward()
    if way == "state dict":
        twin = through_a_file(model, "cpu")
    elif way == "deepcopy":
        twin = copy.deepcopy(model)
    else:
        torch.save(model, "model.pt")
        twin = torch.load("model.pt", weights_only=False)
    for each in (model, twin):
        each([2**64 - 1, 1, 2, 3, 4, 4]).square().sum().backward()
    assert twin[0].table is not table
    assert content_of(twin[0].table) == content_of(table)


def test_a_state_dict_goes_to_any_device_and_back(device):
    for table in (table_of(), table_of(5)):
        there = through_a_file(model_over(table), device)
        assert content_of(through_a_file(copy.deepcopy(there), "cpu")[0].table) == content_of(table)


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("values", None, 'Missing key.*"0.table.values"'),
        ("other", torch.zeros(1), 'Unexpected key.*"0.table.other"'),
        ("values", torch.zeros(1, 3), "values must be float32 of the shape"),
        ("values", torch.full((2, 3), torch.nan), "values must be finite"),
        ("keys", torch.tensor([1, 1]), "keys must be distinct"),
        ("counters", torch.full((2, 2), -1), "counters must be from 0"),
        ("settings", torch.zeros(3, dtype=torch.uint8), "settings are damaged"),
    ],
)
def test_a_wrong_state_dict_is_reported_and_leaves_the_table_alone(name, value, words):
    model = model_over(table_of(2))
    before = content_of(model[0].table)
    state = model.state_dict() | {f"0.table.{name}": value}
    with pytest.raises(RuntimeError, match=words):
        model.load_state_dict({key: value for key, value in state.items() if value is not None})
    assert content_of(model[0].table) == before


def test_a_state_dict_of_another_width_is_refused():
    with pytest.raises(RuntimeError, match="dim must be 4, found 3"):
        pglite.torch.Embedding(SparseTable(4)).load_state_dict(pglite.torch.Embedding(table_of(1)).state_dict())


def test_a_parent_freezes_it_and_lets_it_learn_again():
    model = model_over(table_of(1))
    before = content_of(model[0].table)
    model.requires_grad_(False)
    model[1].requires_grad_()
    model([0, 1]).sum().backward()
    assert content_of(model[0].table) == before
    model.requires_grad_()
    torch.autograd.grad(model([0]).sum(), list(model.parameters()))  # Only backward takes a step.
    assert content_of(model[0].table)[1] == before[1]
    model.zero_grad()
    model([0]).sum().backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1, norm_type=torch.inf)
    assert content_of(model[0].table)[1] != before[1]


@pytest.mark.parametrize(
    "keys", [torch.tensor([[0, 1]]), np.uint64([2**64 - 1, 1]), LoDTensor(np.uint64([0, 1]), [[0, 2]])]
)
def test_a_compiled_model_takes_the_same_steps(keys):
    torch.compiler.reset()
    plain = model_over(table_of())
    model = model_over(table_of())
    for each in (plain, torch.compile(model, backend="aot_eager")):
        for _ in range(2):
            each(keys).square().sum().backward()
        each.requires_grad_(False)([5])
    assert content_of(model[0].table) == content_of(plain[0].table)


def test_without_torch_only_the_bridge_is_missing():
    program = "import sys; sys.modules['torch'] = None; from pglite import *; import pglite; pglite.torch"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stderr.splitlines()[-1].startswith("ImportError: pglite.torch needs the torch extra")
