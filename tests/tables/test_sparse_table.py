import copy
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from devices import load_on, table_on

from pglite import DataError, LoDTensor, SparseTable


def filled(shards=3, n_keys=500, device="cpu"):
    table, rng = table_on(device, 5, shards=shards), np.random.default_rng(0)
    keys = np.r_[np.array([0, 2**64 - 1], np.uint64), rng.integers(0, 2**64, n_keys, np.uint64)]
    table.pull(keys)
    table.push(keys, rng.normal(size=(len(keys), 5)))
    return table, keys


class Twin:
    """What a table should hold, in dicts."""

    def __init__(self, min_count):
        self.rows, self.counts, self.stamps, self.min_count = {}, Counter(), {}, min_count

    def read(self, keys):
        return np.reshape([self.rows.get(key, np.zeros(3)) for key in keys], (-1, 3))

    def forget(self, keys):
        gone = {key for key in keys if key in self.rows}
        for key in keys:
            for each in (self.rows, self.counts, self.stamps):
                each.pop(key, None)
        return gone


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("shards", "min_count"), [(1, 1), (7, 1), (2, 3)])
def test_agrees_with_a_dict_through_any_calls(device, shards, min_count, seed):
    rng, twin = np.random.default_rng(seed), Twin(min_count)
    table, first = table_on(device, 3, "sgd", 0.5, shards, min_count=min_count), SparseTable(3)
    pool = np.r_[np.arange(1500, dtype=np.uint64) << np.uint64(32), ~np.arange(1500, dtype=np.uint64)]
    calls, sizes, keys = ["pull", "set", "push", "remove", "evict", "tick", "reload"], set(), []
    for call in rng.choice(calls, 250, p=[0.35, 0.15, 0.25, 0.1, 0.04, 0.09, 0.02]):
        if rng.random() < 0.6:  # or else the last call's keys again
            keys = rng.choice(pool, rng.integers(0, 300)).tolist()
        values = rng.integers(-8, 8, (len(keys), 3)).astype(np.float32)
        if call == "pull":
            twin.counts.update(keys)
            for key, row in zip(keys, first.pull(keys), strict=True):
                if twin.counts[key] >= min_count:
                    twin.rows.setdefault(key, row)
            np.testing.assert_array_equal(table.pull(keys), twin.read(keys))
            twin.stamps |= dict.fromkeys(keys, table.clock)
        elif call == "set":
            table.set(keys, values)
            twin.rows.update(zip(keys, values, strict=True))
            twin.stamps |= dict.fromkeys(keys, table.clock)
        elif call == "push":
            if not set(keys) <= twin.stamps.keys():
                with pytest.raises(KeyError):
                    table.push(keys, values)
                keys = [key for key in keys if key in twin.stamps]
            table.push(keys, values := values[: len(keys)])
            for key in twin.rows.keys() & keys:
                twin.rows[key] = twin.rows[key] - 0.5 * values[[each == key for each in keys]].sum(axis=0)
                twin.stamps[key] = table.clock
        elif call == "remove":
            assert table.remove(keys) == len(twin.forget(keys))
        elif call == "evict":
            fewest, age = rng.integers(0, 4, 2).tolist()
            doomed = [k for k, seen in twin.stamps.items() if twin.counts[k] < fewest or table.clock - seen > age]
            assert sorted(table.evict(min_count=fewest, max_age=age).tolist()) == sorted(twin.forget(doomed))
        elif call == "tick":
            table.clock += 1
        else:
            table.save("saved")
            table = load_on(device, "saved", int(rng.integers(1, 9)))
        assert sorted(table.keys().tolist()) == sorted(twin.rows)
        sizes.add(len(table).bit_length())
        probe = rng.choice(pool, 200).tolist() + keys
        rows, found = table.get(probe)
        assert found.tolist() == table.has(probe).tolist() == [key in twin.rows for key in probe]
        np.testing.assert_array_equal(rows, twin.read(probe))
        expected = [[twin.counts[key] for key in probe], [twin.stamps.get(key, 0) for key in probe]]
        np.testing.assert_array_equal(table.counters(probe), expected)
    assert len(sizes) > 2


def test_no_result_depends_on_shards_or_threads():
    def run(shards, threads):
        rng, table = np.random.default_rng(0), SparseTable(40, "adam", shards=shards, threads=threads, min_count=2)
        for _ in range(3):
            keys = rng.zipf(1.1, 60_000) % 50_000
            table.push(keys, table.pull(keys) + 1)
            table.remove(keys[:500])
        table.save("saved")
        table = SparseTable.load("saved")
        return table.keys(), table.get(table.keys())[0], table.counters(table.keys())

    np.testing.assert_equal(run(1, 1), run(5, 4))


def test_rows_keep_their_place_and_values_across_blocks():
    table, keys = SparseTable(65536, "sgd"), np.arange(300)
    first, address = table.pull([0]), table._storage.values.addresses(np.zeros(1, np.int32))
    table.set(keys[1:], np.broadcast_to(keys[1:, None], (299, 65536)))
    assert table._storage.values.addresses(np.zeros(1, np.int32)) == address
    np.testing.assert_array_equal(table.pull([0]), first)
    table.remove(keys[:250])
    table.set(keys[:100], np.broadcast_to(keys[:100, None], (100, 65536)))
    assert table.pull(table.keys())[:, -1].tolist() == table.keys().tolist()


def test_a_count_stops_at_its_limit(device):
    table = table_on(device, 1)
    table.pull([4])
    table._storage.index.counters()[0, 0] = 2**32 - 2
    table.pull([4, 4, 4])
    assert table.counters([4])[0].tolist() == [2**32 - 1]


def test_a_push_is_not_fooled_by_keys_changed_in_place():
    table, keys = SparseTable(1, "sgd", lr=1, init_range=0), np.array([1, 2], np.uint64)
    table.pull(keys)
    keys[:] = [2, 1]
    table.push(keys, [[2], [1]])
    assert table.pull([1, 2]).tolist() == [[-1], [-2]]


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
        (lambda t: t.push([0, 2**64 - 1], [[1] * 5, [np.inf] * 5]), ValueError),
        (lambda t: t.push([0], np.ones((1, 5)), merge="max"), ValueError),
        (lambda t: t.push([0], np.ones((1, 5), complex)), TypeError),
        (lambda t: t.pull([9], grow=False, strict=True), KeyError),
        (lambda t: t.pull([9], strict=True), ValueError),
        (lambda t: t.pull(np.ma.array([9], mask=[True])), TypeError),
        (lambda t: t.pull_pooled([9]), TypeError),
        (lambda t: t.pull_pooled(LoDTensor([9], [[0, 1]]), "max"), ValueError),
        (lambda t: t.pull_pooled(LoDTensor([9.0], [[0, 1]])), TypeError),
        (lambda t: t.push_pooled(LoDTensor([0], [[0, 1]]), np.ones((2, 5))), ValueError),
        (lambda t: t.remove([0, -1]), ValueError),
        (lambda t: t.evict(), ValueError),
        (lambda t: copy.copy(t.inner), TypeError),
        (lambda t: setattr(t, "clock", -1), ValueError),
        (lambda t: setattr(t, "lr", np.nan), ValueError),
    ],
)
def test_a_bad_call_changes_nothing(device, call, error):
    table, keys = filled(device=device)
    before = table.pull(keys)
    with pytest.raises(error):
        call(table)
    assert len(table) == len(keys)
    np.testing.assert_array_equal(table.pull(keys), before)


def test_a_call_from_inside_a_call_is_refused_and_does_not_hang():
    table = SparseTable(2)
    with table._turn(), pytest.raises(RuntimeError, match="signal handler"):
        table.save("saved")
    assert len(table) == 0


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
def test_a_snapshot_restores_values_and_optimizer_state(device, shards):
    table, keys = filled()
    table.save("saved")
    loaded = load_on(device, "saved", shards)
    for each in (table, loaded):
        each.push(keys, np.ones((len(keys), 5)))
    probe = [*keys.tolist(), 12]
    np.testing.assert_allclose(loaded.pull(probe), table.pull(probe), rtol=0, atol=1e-7 * (device != "cpu"))


@pytest.mark.parametrize("count", [1, 2, 3, 5, 16])
def test_parts_divide_the_keys(count):
    table, keys = filled()
    table.save("saved")
    parts = [SparseTable.load("saved", part=(index, count)).keys() for index in range(count)]
    assert [set(SparseTable.part_of(own, count).tolist()) for own in parts] == [{index} for index in range(count)]
    assert sorted(np.concatenate(parts).tolist()) == sorted(keys.tolist())


def test_pyarrow_alone_reads_a_snapshot_sharded_as_documented():
    filled()[0].save("saved")
    for shard in range(3):
        rows = pa.ipc.open_file(Path(f"saved/shard-{shard:05}.arrow").read_bytes()).read_all()
        assert rows.column_names == ["key", "order", "count", "last_seen", "value", "state"]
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


def test_an_altered_manifest_is_noticed():
    filled()[0].save("saved")
    manifest = Path("saved/manifest.json")
    manifest.write_text(manifest.read_text().replace("0.05", "0.06"))
    with pytest.raises(DataError, match="own checksum"):
        SparseTable.load("saved")


def test_a_part_reads_only_the_shards_it_overlaps():
    table = filled(shards=4)[0]
    table.save("saved")
    for shard in (0, 1):
        Path(f"saved/shard-{shard:05}.arrow").unlink()
    part = SparseTable.load("saved", part=(1, 2))
    assert 200 < len(part) < 300
    with pytest.raises(ValueError, match="lose the others"):
        part.save("saved")
    np.testing.assert_array_equal(part.get(part.keys())[0], table.get(part.keys())[0])


def test_save_replaces_a_snapshot_and_nothing_else(write):
    filled(shards=4)[0].save("saved")
    SparseTable(2).save("saved")
    assert len(SparseTable.load("saved")) == 0
    assert sorted(path.name for path in Path("saved").iterdir()) == ["manifest.json", "shard-00000.arrow"]
    write("mine", "other/notes.txt")
    with pytest.raises(FileExistsError):
        SparseTable(2).save("other")
