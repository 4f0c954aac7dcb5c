import subprocess
import sys

import numpy as np
import pytest
import torch

import pglite
from pglite import LoDTensor, SparseTable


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
    assert list(ours.parameters()) == []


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


def test_without_torch_only_the_bridge_is_missing():
    program = "import sys; sys.modules['torch'] = None; from pglite import *; import pglite; pglite.torch"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stderr.splitlines()[-1].startswith("ImportError: pglite.torch needs the torch extra")
