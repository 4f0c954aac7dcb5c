import pickle
import runpy
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from support import DATA, ROOT, entries_of, slots_of

import pglite
from pglite import Batch, ConfigError
from pglite.graph.stream import BatchStream

SHORT = {"walks": 1, "walk_length": 4, "window": 1}


@pytest.fixture(scope="module")
def sample():
    return pglite.load_graph(DATA / "config.yaml")


@pytest.fixture
def mixed(write):
    """Users have string ids and items integers, and 7 is both."""
    write('id,tag\nann,"[b,a]"\n7,c\n', "users.csv")
    write("item\t7\tsize:1,2\nitem\t18446744073709551615\tsize:0\n", "items.tsv")
    write("ann\t7\n")
    config = "edges: [{path: edges.txt, source: user, target: item}]\nnodes: [{path: users.csv, type: user}, items.tsv]"
    return pglite.load_graph(write(config, "graph.yaml"))


def spans(tensor):
    return tensor.to_arrow().to_pylist()


def pairs_of(batches):
    return [
        pair for batch in batches for pair in zip(batch.center.keys.tolist(), batch.context.keys.tolist(), strict=True)
    ]


def stream_threads():
    return [thread for thread in threading.enumerate() if thread.name == "pglite-batches"]


@pytest.mark.parametrize("n_ids", [0, 1, 20_000])
def test_pulled_slots_are_those_of_the_file(sample, n_ids):
    by_id = {node_id: slots for (_, node_id), slots in slots_of(sample).items()}
    ids = np.random.default_rng(0).integers(0, 1300, n_ids)
    pulled = sample.pull_slots(ids)
    assert list(pulled) == list(sample.slots) == ["price", "region", "tags"]
    for name, tensor in pulled.items():
        assert tensor.values.dtype == (np.float32 if name == "price" else np.uint64)
        assert spans(tensor) == [by_id.get(node_id, {}).get(name, []) for node_id in ids.tolist()]


@pytest.mark.parametrize("kind", [list, np.array, pa.array, lambda ids: pa.chunked_array([ids]).dictionary_encode()])
def test_ids_come_as_strings_or_integers(mixed, kind):
    pulled = mixed.pull_slots(kind(["ann", "nobody", "", "18446744073709551615"]))
    assert (spans(pulled["tag"]), spans(pulled["size"])) == ([[1, 0], [], [], []], [[], [], [], [0]])
    assert mixed.slot_strings("tag").to_pylist() == ["a", "b", "c"]
    assert spans(mixed.pull_slots(kind([7, 8]), "user", ["tag"])["tag"]) == [[2], []]
    assert spans(mixed.pull_slots(kind([7]), "item")["size"]) == [[1, 2]]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda g: g.pull_slots([7]), ConfigError, "both a 'item' and a 'user'"),
        (lambda g: g.pull_slots([1], "shop"), ConfigError, "'item', 'user'"),
        (lambda g: g.pull_slots([1], slots=["age"]), ConfigError, "'size', 'tag'"),
        (lambda g: g.pull_slots([1.0]), TypeError, "integer"),
        (lambda g: g.pull_slots([-1]), ValueError, "negative"),
        (lambda g: g.pull_slots(b"ann"), TypeError, "integers or strings"),
        (lambda g: g.pull_slots(["ann", None]), ValueError, "nulls"),
        (lambda g: g.pull_slots(["ann", 1]), TypeError, "all integers or all strings"),
        (lambda g: g.ids(), ConfigError, "node types"),
        (lambda g: g.slot_strings("size"), ConfigError, "slots of strings"),
        (lambda g: g.batches(dim=3), ConfigError, "unknown option"),
        (lambda g: g.batches(batch_size=0), ValueError, "batch_size"),
    ],
)
def test_bad_calls_are_refused(mixed, call, error, message):
    with pytest.raises(error, match=message):
        call(mixed)


def test_batches_hold_edges_with_their_slots_and_dense_features(sample):
    batches = list(sample.batches(batch_size=500, **SHORT))
    assert len(pairs_of(batches)) == sample.n_nodes * 6
    assert set(pairs_of(batches)) <= set(entries_of(sample))
    assert {len(batch) for batch in batches[:-1]} == {500}
    for side in (batches[0].center, batches[-1].context):
        pulled = sample.pull_slots(side.keys)
        assert {name: spans(each) for name, each in side.slots.items()} == {
            n: spans(pulled[n]) for n in ("region", "tags")
        }
        assert side.features["price"].tolist() == [span or [0] for span in spans(pulled["price"])]
        assert [sample.node_types[code] for code in side.types] == [
            "item" if key > 1000 else "user" for key in side.keys
        ]


def test_a_string_ids_key_is_its_place(mixed):
    (batch,) = mixed.batches(slots=[], **SHORT)
    users = batch.center.keys[batch.center.types == mixed.node_types.index("user")]
    assert (set(mixed.ids("user").take(users).to_pylist()), batch.center.slots) == ({"ann"}, {})


@pytest.fixture
def numbered():
    """String ids that spell other nodes' keys. Each node's tag is its id."""
    nodes = {"id": ["1", "10", "2"], "tag": [1, 10, 2]}
    return pglite.load_graph([("1", "10"), ("10", "2")], nodes=nodes, id_type="string")


def test_a_sample_or_a_side_of_a_batch_stands_for_its_nodes(numbered):
    sample = numbered.sample_neighbors(["2", "2"], [10])
    assert spans(numbered.pull_slots(sample)["tag"]) == [[2], [2], [10]]
    assert spans(numbered.pull_slots(pickle.loads(pickle.dumps(sample)))["tag"]) == [[2], [2], [10]]
    assert spans(numbered.pull_slots(numbered.sample_neighbors(sample, [10]))["tag"]) == [[2], [2], [10], [1]]
    (batch,) = numbered.batches(**SHORT)
    assert spans(numbered.pull_slots(batch.context)["tag"]) == spans(batch.context.slots["tag"])


def test_a_sample_keeps_types_apart_that_share_ids(write):
    nodes = write("user\t1\ttag:5\nitem\t1\ttag:6\n", "nodes.tsv")
    graph = pglite.load_graph([(1, 1)], types="user,item", nodes=nodes)
    assert spans(graph.pull_slots(graph.sample_neighbors([1], [1], node_type="user"))["tag"]) == [[5], [6]]


def test_keys_of_strings_are_not_taken_for_ids(numbered):
    sample = numbered.sample_neighbors(["2"], [10])
    (batch,) = numbered.batches(**SHORT)
    model = pglite.train(numbered, dim=4, walks=1)
    keys = sample.keys
    for given in (keys, keys[:1], np.unique(keys), np.concatenate([keys, keys]), batch.center.keys):
        for call in (numbered.pull_slots, lambda ids: numbered.sample_neighbors(ids, [1]), model.vectors):
            with pytest.raises(TypeError, match="not ids"):
                call(given)
    assert (type(keys.max()), type(keys + 1)) == (np.uint64, np.ndarray)
    assert spans(numbered.pull_slots(numbered.ids().take(keys))["tag"]) == [[2], [10]]
    assert spans(numbered.pull_slots(np.uint64([2, 10])[np.argsort(keys)])["tag"]) == [[10], [2]]


def test_keys_of_integers_stay_ids_beside_strings(mixed, numbered):
    sample = mixed.sample_neighbors(["ann"], [1])
    assert spans(mixed.pull_slots(sample.keys[1:], "item")["size"]) == [[1, 2]]
    assert spans(mixed.pull_slots(sample)["size"]) == [[], [1, 2]]
    with pytest.raises(ConfigError, match="node_type"):
        mixed.pull_slots(sample, "item")
    with pytest.raises(ValueError, match="graph with other nodes"):
        numbered.pull_slots(sample)


def test_nearer_contexts_are_more_frequent():
    chain = pglite.load_graph({"source": range(3000), "target": range(1, 3001)}, directed=True)
    gaps = Counter(abs(a - b) for a, b in pairs_of(chain.batches(walks=1, walk_length=100, window=4)))
    assert [round(4 * gaps[gap] / gaps[1]) for gap in range(1, 6)] == [4, 3, 2, 1, 0]


@pytest.mark.parametrize("batch_size", [7, 600, 3600, 10**6])
def test_the_flag_rises_with_each_epochs_last_batch(sample, batch_size):
    stream, n_batches = sample.batches(batch_size=batch_size, epochs=2, slots=[], **SHORT), -(-3600 // batch_size)
    assert not stream.epoch_finished
    seen = [(batch.epoch, stream.epoch_finished) for batch in stream]
    assert seen == [(epoch, number == n_batches - 1) for epoch in range(2) for number in range(n_batches)]
    assert stream.epoch_finished


def test_uneven_consumers_get_every_pair_once(sample):
    stream = sample.batches(batch_size=16, prefetch=2, **SHORT)
    with ThreadPoolExecutor(4) as pool:
        shares = pool.map(lambda most: [batch for _, batch in zip(range(most), stream, strict=False)], [0, 3, 999, 999])
        batches = [batch for share in shares for batch in share]
    assert sum(batch.ends_epoch for batch in batches) == 1
    assert sorted(pairs_of(batches)) == sorted(pairs_of(sample.batches(**SHORT)))


def test_no_thread_outlives_its_consumer(sample):
    for _ in sample.batches():
        break
    assert not stream_threads()
    stream = sample.batches()
    with pytest.raises(ZeroDivisionError), stream:
        len(next(stream)) / 0
    assert (stream_threads(), list(stream), stream.epoch_finished) == ([], [], False)


def test_an_abandoned_stream_stops_when_its_queue_is_full():
    source = (Batch(None, None, number, False) for number in range(100))
    stream = BatchStream(source, 3)
    assert next(stream).epoch == 0
    for thread in stream_threads():
        thread.join(30)
    assert not stream_threads()
    assert next(source).epoch <= 4


def test_a_failure_reaches_every_consumer_after_the_good_batches():
    stream = BatchStream((Batch(None, None, 1 // number, False) for number in (1, 0)), 4)
    assert next(stream).epoch == 1
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            next(stream)


def test_the_example_learns_the_planted_groups(capsys):
    runpy.run_path(str(ROOT / "scripts/example_model.py"), run_name="__main__")
    *losses, accuracy = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert len(losses) == 4
    assert losses[-1] < losses[0]
    assert accuracy > 0.8
