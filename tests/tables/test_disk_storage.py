import copy
import errno
import os
import pickle
import sys
import tempfile
import warnings
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
from support import needs_torch

import pglite
from pglite import LoDTensor, SparseTable
from pglite._core.optimizers import OPTIMIZERS
from pglite.tables import row_cache

DIM = 5
MEMORY = 2e-5  # This holds 120 to 440 rows, depending on the optimizer.
KEYS = np.r_[np.arange(750, dtype=np.uint64), ~np.arange(750, dtype=np.uint64)]
ONES = np.ones((len(KEYS), DIM), np.float32)


def content(table):
    return {name: array.tobytes() for name, array in table._to_arrays().items()}


def files(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def trained(**options):
    table = SparseTable(DIM, **options)
    table.pull(KEYS)
    table.push(KEYS, ONES)
    return table


def traffic(table):
    return table._storage.scratch.n_read, table._storage.scratch.n_written


@contextmanager
def full_disk(monkeypatch, n_writes=0):
    """After `n_writes`, a write gets halfway and fails."""
    pwrite = os.pwrite
    turns = iter(range(n_writes))

    def failing(descriptor, data, start):
        if next(turns, None) is None:
            pwrite(descriptor, data[: len(data) // 2], start)
            raise OSError(errno.ENOSPC, "No space left on device")
        return pwrite(descriptor, data, start)

    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", failing)
        yield


def random_call(rng):
    keys = rng.choice(KEYS, rng.choice([0, 1, 30, 100, 700]))
    values = rng.normal(size=(len(keys), DIM))
    bags = LoDTensor(keys, [np.r_[0, np.sort(rng.integers(0, len(keys) + 1, 5)), len(keys)]])
    grads = rng.normal(size=(6, DIM))
    pool = str(rng.choice(["sum", "mean", "sqrt"]))
    merge = str(rng.choice(["sum", "mean"]))
    calls = [
        lambda table: (table.pull(keys), table.push(keys, values, merge=merge)),
        lambda table: (table.pull_pooled(bags, pool), table.push_pooled(bags, grads, pool, merge=merge)),
        lambda table: table.push(keys[table.has(keys)], values[table.has(keys)]),
        lambda table: table.pull(keys),
        lambda table: (table.pull(keys, grow=False), table.pull_pooled(bags, pool, grow=False)),
        lambda table: (*table.get(keys), *table.counters(keys)),
        lambda table: table.set(keys, values),
        lambda table: table.remove(keys[:300]),
        lambda table: (setattr(table, "clock", table.clock + 1), table.evict(max_age=3)),
    ]
    return calls[rng.integers(len(calls))]


@pytest.mark.parametrize("min_count", [1, 2])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_any_calls_give_what_a_table_in_memory_gives(optimizer, min_count):
    rng = np.random.default_rng([min_count, OPTIMIZERS.index(optimizer)])
    twin = SparseTable(DIM, optimizer, shards=2, min_count=min_count)
    table = SparseTable(DIM, optimizer, shards=2, min_count=min_count, memory=MEMORY)
    for _ in range(70):
        call = random_call(rng)
        np.testing.assert_equal(call(table), call(twin))
    assert content(table) == content(twin)
    assert min(traffic(table)) > 0


def test_copies_and_snapshots_are_those_of_a_table_in_memory():
    twin = trained(shards=3)
    table = trained(shards=3, memory=MEMORY)
    twin.save("twin")
    table.save("table")
    assert files("table") == files("twin")
    loaded = SparseTable.load("table", 2, memory=MEMORY, scratch=".")
    for each in (loaded, copy.deepcopy(table), pickle.loads(pickle.dumps(table))):
        assert content(each) == content(twin)
        assert traffic(each)[1] > 0
    part = SparseTable.load("table", part=(1, 2), memory=MEMORY)
    assert content(part) == content(SparseTable.load("twin", part=(1, 2)))
    assert sorted(path.name for path in Path().iterdir()) == ["table", "twin"]


@needs_torch
def test_a_module_keeps_its_budget_when_it_takes_a_state():
    from pglite.torch import Embedding

    module = Embedding(SparseTable(DIM, memory=MEMORY))
    module.load_state_dict(Embedding(trained(memory=MEMORY)).state_dict())
    assert content(module.table) == content(trained())
    assert traffic(module.table)[1] > 0


def test_a_pglbox_model_is_read_within_a_budget(write):
    lines = [f"{key} 0 0 1 0 0 0 0 2" + f" 1 {key} 2" * (key % 3 > 0) + "\n" for key in range(2000)]
    path = write("".join(lines), "part-0")
    table = pglite.paddle.read_pglbox_table(path, memory=MEMORY)
    assert content(table) == content(pglite.paddle.read_pglbox_table(path))


def test_nothing_is_written_while_the_table_fits():
    table = trained(memory=1e-4)
    table.save("table")
    assert traffic(table) == (0, 0)


def test_rows_in_frequent_use_stay_in_memory():
    table = trained(memory=MEMORY)
    hot = KEYS[:100]
    for _ in range(10):
        table.pull(hot)
    for cold in np.split(KEYS[100:], 2):
        table.pull(cold)
        before = traffic(table)
        table.push(hot, ONES[:100])
        assert traffic(table) == before


def test_the_file_follows_the_size_of_the_table():
    table = trained(memory=MEMORY)
    rng = np.random.default_rng(0)
    for _ in range(40):
        table.push(rng.choice(KEYS, 200), ONES[:200])
    assert len(table._storage._cache._file.rows) <= 2 * len(table)
    kept = table.pull(KEYS[:100])
    table.remove(KEYS[100:])
    assert len(table._storage._cache._file.rows) <= 2 * len(table)
    np.testing.assert_array_equal(table.pull(KEYS[:100]), kept)


@pytest.mark.parametrize("n_writes", [0, 3, 11])
def test_a_full_disk_loses_nothing(monkeypatch, n_writes):
    twin = trained()
    table = trained(memory=MEMORY, scratch=".")
    keys = KEYS[::8]
    for each in (twin, table):
        each.push(KEYS[1::2], ONES[1::2])
    with full_disk(monkeypatch, n_writes):
        with pytest.raises(OSError, match="No space left") as caught:
            table.push(keys, ONES[::8])
        assert caught.value.filename == str(Path.cwd())
        assert content(table) == content(twin)
        bags = LoDTensor(KEYS + 500, [[0, 3, len(KEYS)]])
        np.testing.assert_array_equal(table.pull_pooled(bags), twin.pull_pooled(bags))
        np.testing.assert_array_equal(table.pull(KEYS), twin.pull(KEYS))
        table.save("table")
    assert content(SparseTable.load("table")) == content(twin)
    for each in (twin, table):
        each.push(KEYS, ONES)
    assert content(table) == content(twin)


@contextmanager
def ctrl_c_at(n_lines):
    """Interrupt the cache after it has run so many lines."""
    turns = iter(range(n_lines))

    def trace(frame, event, argument):
        if frame.f_code.co_filename != row_cache.__file__:
            return None
        if event == "line" and next(turns, None) is None:
            raise KeyboardInterrupt
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        with suppress(KeyboardInterrupt):
            yield
    finally:
        sys.settrace(earlier)


def test_ctrl_c_at_any_line_loses_no_row():
    table = trained(optimizer="sgd", lr=1, memory=MEMORY)
    rng = np.random.default_rng(0)
    expected = table.get(KEYS)[0]
    for n_lines in range(300):
        chosen = rng.choice(len(KEYS), 20, replace=False)
        keys = KEYS[chosen]
        with ctrl_c_at(n_lines):
            table.push(keys, ONES[:20])
        values = table.get(keys)[0]
        assert np.array_equal(values, expected[chosen]) or np.array_equal(values, expected[chosen] - 1)
        expected[chosen] = values
        with ctrl_c_at(n_lines % 40):
            table.remove(keys[:3])
        table.set(keys[:3], values[:3])
    np.testing.assert_array_equal(table.get(KEYS)[0], expected)


def test_a_forked_child_is_refused_once_rows_lie_on_disk():
    table = trained(memory=MEMORY)
    fitting = SparseTable(DIM, memory=MEMORY)
    calls = [
        lambda: table.pull(KEYS),
        lambda: table.push(KEYS, ONES),
        lambda: table.set(KEYS, ONES),
        lambda: table.evict(min_count=9),
        lambda: table.save("table"),
        lambda: pickle.dumps(table),
    ]
    with warnings.catch_warnings(action="ignore"):  # Python warns of any fork while threads run.
        child = os.fork()
    if not child:
        try:
            for call in calls:
                with pytest.raises(RuntimeError, match="forked"):
                    call()
            fitting.set(KEYS, ONES)
            os._exit(0 if fitting.pull(KEYS).all() else 2)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
    assert content(table) == content(trained())


def test_the_file_lies_in_the_temporary_folder_by_default():
    assert SparseTable(DIM, memory=1)._storage.scratch.folder == Path(tempfile.gettempdir()).resolve()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"scratch": "."}, ValueError, "scratch needs memory"),
        ({"memory": 1, "device": "cuda"}, ValueError, "memory needs device"),
        ({"memory": 1, "scratch": "missing"}, ValueError, "a folder that exists"),
        ({"memory": 1, "scratch": 3}, TypeError, "must be a path"),
        ({"memory": "1"}, TypeError, "must be a number"),
        ({"memory": float("nan")}, ValueError, "must be from"),
        ({"memory": 1e-8}, ValueError, "at least"),
    ],
)
def test_an_option_that_cannot_act_is_refused(options, error, message):
    SparseTable(DIM).save("table")
    with pytest.raises(error, match=message):
        SparseTable(DIM, **options)
    with pytest.raises(error, match=message):
        SparseTable.load("table", **options)
