from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from pglite import DataError, SparseTable


def filled(shards=3, n_keys=500):
    table, rng = SparseTable(5, shards=shards), np.random.default_rng(0)
    keys = np.r_[np.array([0, 2**64 - 1], np.uint64), rng.integers(0, 2**64, n_keys, np.uint64)]
    table.pull(keys)
    table.push(keys, rng.normal(size=(len(keys), 5)))
    return table, keys


@pytest.mark.parametrize("shards", [1, 7])
def test_agrees_with_a_dict_through_growth(shards):
    rng, table, model = np.random.default_rng(1), SparseTable(3, "sgd", 0.5, shards), {}
    pool = np.r_[np.arange(1500, dtype=np.uint64) << np.uint64(32), ~np.arange(1500, dtype=np.uint64)]
    for _ in range(150):
        keys = rng.choice(pool, rng.integers(0, 60))
        values = rng.integers(-8, 8, (len(keys), 3)).astype(np.float32)
        rows, found = table.get(keys)
        assert found.tolist() == [key in model for key in keys.tolist()]
        np.testing.assert_array_equal(rows, np.reshape([model.get(key, np.zeros(3)) for key in keys.tolist()], (-1, 3)))
        if rng.random() < 0.6:
            table.set(keys, values)
            model.update(zip(keys.tolist(), values, strict=True))
        else:
            table.push(keys[found], values[found])
            for key, grad in zip(keys[found].tolist(), values[found], strict=True):
                model[key] = model[key] - 0.5 * grad
    assert (len(table), table.keys().tolist()) == (len(model), list(model))


def test_rows_keep_their_place_and_values_across_blocks():
    table, keys = SparseTable(65536, "sgd"), np.arange(300)
    first, address = table.pull([0]), table._addresses(np.zeros(1, np.int32))
    table.set(keys[1:], np.broadcast_to(keys[1:, None], (299, 65536)))
    assert table._addresses(np.zeros(1, np.int32)) == address
    np.testing.assert_array_equal(table.pull([0]), first)
    assert table.pull(keys[1:])[:, -1].tolist() == keys[1:].tolist()


def test_a_first_value_depends_only_on_the_seed_and_the_key():
    keys = np.arange(100_000)
    rows = SparseTable(16, seed=4).pull(keys)
    np.testing.assert_array_equal(SparseTable(16, seed=4, shards=5, threads=3).pull(keys[::-1]), rows[::-1])
    assert (SparseTable(16, seed=5).pull(keys) != rows).mean() > 0.99
    assert np.linalg.norm(rows, axis=1).mean() == pytest.approx(0.1, rel=0.05)


def test_pull_without_growth_gives_zeros():
    table = SparseTable(2)
    assert table.pull([3], grow=False).tolist() == [[0, 0]]
    assert 3 not in table
    table.pull([3, 2**64 - 1])
    assert [key in table for key in (3, 2**64 - 1, -1, "3")] == [True, True, False, False]


def test_adagrad_follows_paddles_worked_example_and_sums_repeats():
    table = SparseTable(2, "adagrad", lr=0.1)
    table.set([1], [[0, 0]])
    table.push([1, 1], [[0.5, 1], [0.5, 2]])
    np.testing.assert_allclose(table.pull([1]), [[-0.1, -0.3]], rtol=1e-6)
    table.push([1], [[1, 0]])
    assert table.pull([1])[0, 0] == pytest.approx(-0.1 - 0.1 * (3 / 8) ** 0.5)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda t: t.pull([-1]), ValueError),
        (lambda t: t.pull([2**64]), ValueError),
        (lambda t: t.pull(np.array([1.0])), TypeError),
        (lambda t: t.pull([[1]]), ValueError),
        (lambda t: t.set([9], np.zeros((1, 4))), ValueError),
        (lambda t: t.set([9], np.full((1, 5), 1e39)), ValueError),
        (lambda t: t.push([0], np.full((1, 5), np.nan)), ValueError),
        (lambda t: t.push([0, 9], np.ones((2, 5))), KeyError),
    ],
)
def test_a_bad_call_changes_nothing(call, error):
    table, keys = filled()
    before = table.pull(keys)
    with pytest.raises(error):
        call(table)
    assert len(table) == len(keys)
    np.testing.assert_array_equal(table.pull(keys), before)


def test_calls_from_several_threads_all_count():
    table = SparseTable(2, "sgd", lr=1)
    table.set([0], [[0, 0]])

    def work(i):
        table.pull(np.arange(i * 1000, i * 1000 + 1500))
        table.push([0], [[-1, -1]])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(100)))
    assert (len(table), table.pull([0]).tolist()) == (100_500, [[100, 100]])


@pytest.mark.parametrize("shards", [None, 1, 8])
def test_a_snapshot_restores_values_and_optimizer_state(shards):
    table, keys = filled()
    table.save("saved")
    loaded = SparseTable.load("saved", shards)
    for each in (table, loaded):
        each.push(keys, np.ones((len(keys), 5)))
    np.testing.assert_array_equal(loaded.pull([*keys.tolist(), 12]), table.pull([*keys.tolist(), 12]))


@pytest.mark.parametrize("count", [1, 2, 3, 5, 16])
def test_parts_divide_the_keys(count):
    table, keys = filled()
    table.save("saved")
    parts = [SparseTable.load("saved", part=(index, count)).keys() for index in range(count)]
    assert sorted(np.concatenate(parts).tolist()) == sorted(keys.tolist())


def test_pyarrow_alone_reads_a_snapshot_sharded_as_documented():
    filled()[0].save("saved")
    for shard in range(3):
        rows = pa.ipc.open_file(Path(f"saved/shard-{shard:05}.arrow").read_bytes()).read_all()
        assert rows.column_names == ["key", "value", "state"]
        for x in rows["key"].to_pylist():
            x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
            x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
            assert ((x ^ x >> 31) >> 32) * 3 >> 32 == shard


@pytest.mark.parametrize("damage", [None, lambda data: data[:-9], lambda data: data[:999] + b"\1\2" + data[1001:]])
def test_a_damaged_shard_is_named(damage):
    filled()[0].save("saved")
    shard = Path("saved/shard-00001.arrow")
    if damage:
        shard.write_bytes(damage(shard.read_bytes()))
    else:
        shard.unlink()
    with pytest.raises(DataError, match="shard-00001"):
        SparseTable.load("saved")


def test_save_replaces_a_snapshot_and_nothing_else(write):
    filled(shards=4)[0].save("saved")
    SparseTable(2).save("saved")
    assert len(SparseTable.load("saved")) == 0
    assert sorted(path.name for path in Path("saved").iterdir()) == ["manifest.json", "shard-00000.arrow"]
    write("mine", "other/notes.txt")
    with pytest.raises(FileExistsError):
        SparseTable(2).save("other")
