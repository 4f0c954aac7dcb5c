"""Runs from disk: arrays in files, the graph there, buckets of pairs, and whole runs within a budget."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pipeline.test_resume import stopped_run
from support import DATA, call, drug_triples, report_of, rows_of, shop_edges, triple_frame, vectors_of
from training.test_relations import right_share

import pglite
from pglite._core.kernels.buckets import draw_pairs, into_buckets, n_plain_negatives, train_plain
from pglite._support.arrays import addresses_of
from pglite.backends.partitioned.walkers import SweepingWalker
from pglite.graph.adjacency import EdgeBlock
from pglite.graph.building import adjacency_of
from pglite.graph.relations.catalog import catalog_of
from pglite.scratch.arrays import in_memory
from pglite.scratch.files import DiskScratch
from pglite.scratch.partitions import Partitions, rounds_of
from pglite.training.relations.lesson import TripleLesson
from pglite.training.relations.log import TripleLog
from pglite.training.relations.settings import OperatorSettings
from pglite.training.skipgram.coverage import Coverage

RANDOM = np.random.default_rng(0)
SOURCES = np.r_[np.arange(600), RANDOM.integers(600, size=3000)]
# A node's group is its remainder by 6.
EDGES = np.column_stack([SOURCES, (SOURCES + 6 * RANDOM.integers(1, 100, len(SOURCES))) % 600])
SMALL = {"dim": 20, "walks": 2, "walk_length": 16}


def frame(edges):
    return {"src": edges[:, 0], "dst": edges[:, 1]}


@pytest.fixture
def scratch(monkeypatch):
    monkeypatch.setattr("pglite.scratch.arrays.STRIPE_BYTES", 1 << 10)
    monkeypatch.setattr("pglite.scratch.files._SEEK_BYTES", 64)
    monkeypatch.setattr(DiskScratch, "piece_bytes", 256)
    monkeypatch.setattr("pglite.graph.building.PART_EDGES", 256)
    monkeypatch.setattr("pglite.graph.adjacency.Adjacency.small_parts.__defaults__", (256, None))
    monkeypatch.setattr("pglite.scratch.sorted_runs._MARK_EVERY", 16)
    return DiskScratch(Path.cwd(), 2)


def force_disk(monkeypatch):
    monkeypatch.setattr("pglite.pipeline.placing._MARGIN", np.inf)
    monkeypatch.setattr("pglite.loaders.edges.edge_list._MOST_HELD_SHARE", 0)
    monkeypatch.setattr("pglite.loaders.edges.edge_list._BLOCK_EDGES", 1000)
    monkeypatch.setattr("pglite.backends.partitioned.trainer.partition_counts", lambda *_: (3, 4))
    monkeypatch.setattr("pglite.backends.partitioned.columns.block_bytes", lambda *_: 16)
    monkeypatch.setattr(DiskScratch, "piece_bytes", 8000)


@pytest.fixture
def _from_disk(monkeypatch):
    force_disk(monkeypatch)


def names_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def purity(model):
    lists = model.neighbors(k=5).to_pydict()
    groups = (np.array([int(str(each).lstrip("n")) % 6 for each in lists[name]]) for name in ("id", "neighbor_id"))
    return np.mean(np.equal(*groups))


def check_indexing(scratch):
    expected = np.zeros((500, 6), np.float32)
    filed = scratch.zeros(expected.shape, np.float32)
    few, many = RANDOM.permutation(500)[:7], RANDOM.permutation(500)[:300]
    indexes = [np.s_[3:420], few, many, expected[:, 0] == 0, np.s_[10:90, 2:5], (many, np.s_[1:]), np.s_[:0], few[:0]]
    for index in indexes:
        for values in (RANDOM.random(expected[index].shape, np.float32), 2.5):
            expected[index] = filed[index] = values
            for other in indexes:
                np.testing.assert_array_equal(filed[other], expected[other])
    np.testing.assert_array_equal(filed[:, 1:][:, 1:3][np.r_[few, few]], expected[np.r_[few, few], 2:4])


def test_an_array_on_disk_is_indexed_like_one_in_memory(scratch):
    check_indexing(scratch)
    assert min(scratch.n_read, scratch.n_written) > 500 * 6 * 4
    assert not list(Path().iterdir())


def test_an_array_on_disk_fails_where_a_change_or_the_budget_would_be_lost(scratch):
    filed = scratch.copy_of(np.ones((9, 2)))
    with pytest.raises(ValueError, match="read-only"):
        filed[2:5][0] = 7
    with pytest.raises(TypeError, match="in pieces"):
        np.asarray(filed)
    with pytest.raises(IndexError):
        filed[np.array([-1])]


def assert_same_lists(filed, expected):
    np.testing.assert_array_equal(filed.offsets, expected.offsets)
    np.testing.assert_array_equal(in_memory(filed.neighbors), expected.neighbors)
    np.testing.assert_allclose(filed.strengths(), expected.strengths())


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_lists_on_disk_equal_those_in_memory(scratch, directed, weighted):
    def both(n_edges):
        ends = (RANDOM.random((n_edges, 2)) ** 3 * 300).astype(np.int32)
        block = EdgeBlock(ends, RANDOM.random(n_edges, np.float32) if weighted else None)
        flags = {"directed": directed, "weighted": weighted}
        return adjacency_of([block], 400, **flags, scratch=scratch), adjacency_of([block.copy()], 400, **flags)

    (filed, plain), (other_filed, other) = both(5000), both(900)
    assert filed.scratch is scratch
    assert_same_lists(filed, plain)
    assert_same_lists(filed.without(other_filed), plain.without(other))
    assert_same_lists(other.union(filed), other.union(plain))
    places = np.where(np.arange(400) % 3, np.arange(400) * 2, -1).astype(np.int32)
    assert_same_lists(filed.renumbered(places, 800), plain.renumbered(places, 800))
    assert filed.count_repeats(directed) == plain.count_repeats(directed)
    np.testing.assert_array_equal(filed.in_degrees(), np.bincount(plain.neighbors, minlength=400))


def test_sweeping_walks_follow_the_weights_and_stop_at_dead_ends(scratch):
    block = EdgeBlock(np.array([[0, 1], [0, 2], [1, 0], [2, 3]], np.int32), np.array([1, 3, 1, 1], np.float32))
    edges = adjacency_of([block], 4, directed=True, weighted=True, scratch=scratch)
    steps = SweepingWalker(edges, np.arange(3, dtype=np.int32), 4, scratch).walk(range(6000), np.random.default_rng(0))
    assert np.bincount(steps[0]).tolist() == [2000] * 3
    taken = np.column_stack([steps[:-1].ravel(), steps[1:].ravel()])
    assert {tuple(each) for each in taken.tolist()} == {(0, 1), (0, 2), (1, 0), (2, 3), (3, -1), (-1, -1)}
    assert np.mean(taken[taken[:, 0] == 0, 1] == 2) == pytest.approx(0.75, abs=0.03)


def test_pairs_have_the_distances_of_a_window_and_land_in_their_buckets():
    steps = np.arange(4000, dtype=np.int32).reshape(4, 1000).T.copy()
    coverage = Coverage(4000, None)
    pairs = draw_pairs(steps, 0, 3, 4, 5, 1, coverage, None, None)
    shares = np.bincount(np.abs(pairs[:, 0] - pairs[:, 1])) / len(pairs)
    np.testing.assert_allclose(shares, [0, 0.4, 0.3, 0.2, 0.1], atol=0.015)
    assert np.flatnonzero(coverage.paired).tolist() == list(range(3000))
    centers, contexts = Partitions(4000, 3, 64), Partitions(4000, 7, 64)
    rows, offsets = into_buckets(pairs, centers, contexts)
    found = []
    for bucket, own in enumerate(np.split(rows, offsets[1:-1])):
        found += zip(centers.nodes(bucket // 7)[own[:, 0]], contexts.nodes(bucket % 7)[own[:, 1]], strict=True)
    assert sorted(found) == sorted(map(tuple, pairs))


@pytest.mark.parametrize("width", [8, 24, 32])
def test_plain_pairs_take_the_steps_of_sgd_within_their_bound(kernel, width):
    centers, contexts = RANDOM.normal(0, 0.5, (2, 12, width)).astype(np.float32)
    pairs = np.column_stack([np.arange(7), np.arange(7)]).astype(np.int32)
    negatives = np.arange(8, 12, dtype=np.int32)
    assert n_plain_negatives(len(pairs)) == len(negatives)
    expected = [centers.copy(), contexts.copy()]
    losses = np.zeros(7)
    for pair, center in enumerate(centers[:7]):
        for target, sign, weight in [(pair, 1, 1), *((each, -1, 2.5) for each in negatives.reshape(2, 2)[pair % 2])]:
            lead = sign * center @ contexts[target]
            squares = center @ center + (center @ center if sign > 0 else contexts[target] @ contexts[target])
            step = sign * min(0.2 * weight / (1 + np.exp(lead)), 1.5 / squares)
            expected[0][pair] += step * contexts[target]
            expected[1][target] += step * center
            losses[pair] += weight * np.logaddexp(0, -lead)
    found = train_plain(kernel, pairs, negatives, addresses_of(centers), addresses_of(contexts), width, 0.2, 5, 1.5)
    np.testing.assert_allclose([centers, contexts], expected, atol=1e-4)
    assert found == pytest.approx((losses[::2].sum(), 4), rel=1e-4)


def test_a_file_is_closed_with_its_last_array_and_no_python_code(scratch):
    """A signal's handler that raised in such code would be ignored."""
    filed = scratch.zeros((1,), np.int32)
    descriptor = filed.place[0].descriptor
    calls = []
    sys.setprofile(lambda frame, event, _: calls.append(event))
    del filed
    sys.setprofile(None)
    assert "call" not in calls
    with pytest.raises(OSError, match="Bad file descriptor"):
        os.fstat(descriptor)


def test_excluded_pairs_are_never_drawn_and_no_node_counts_as_more_than_it_was():
    steps = np.arange(60, dtype=np.int32).reshape(10, 6).T.copy()
    types = (np.arange(60) % 3).astype(np.int16)
    allowed = np.zeros((3, 3), np.uint8)
    allowed[0, 2] = 1
    coverage = Coverage(60, allowed)
    pairs = draw_pairs(steps, 0, 10, 2, 1, 7, coverage, types, allowed)
    assert {tuple(each) for each in types[pairs].tolist()} == {(0, 2)}
    assert np.flatnonzero(coverage.centers).tolist() == list(range(0, 60, 3))
    assert np.flatnonzero(coverage.paired).tolist() == np.unique(pairs).tolist()


@pytest.mark.parametrize(
    ("n_centers", "n_contexts", "n_workers"), [(3, 4, 1), (3, 7, 3), (2, 2, 5), (6, 0, 3), (5, 0, 1)]
)
def test_rounds_have_every_bucket_once_and_share_no_rows(n_centers, n_contexts, n_workers):
    centers = Partitions(1000, n_centers, 64)
    contexts = Partitions(1000, n_contexts, 64) if n_contexts else centers
    rounds = rounds_of(centers, contexts, n_workers, RANDOM)
    buckets = [(turn.center, context) for turns in rounds for turn in turns for context in turn.contexts]
    assert sorted(buckets) == list(np.ndindex(centers.count, contexts.count))
    for turns in rounds:
        held = [{(id(centers), center), *((id(contexts), each) for each in own)} for center, own in turns]
        assert (len(turns) <= n_workers, len(set().union(*held))) == (True, sum(map(len, held)))


@pytest.mark.usefixtures("_from_disk")
def test_a_penalty_shrinks_rows_as_much_as_in_memory(monkeypatch):
    def length(output):
        model = pglite.train(frame(EDGES), output, dim=20, walks=10, walk_length=40, weight_decay=0.3)
        return np.linalg.norm(model.table("node").get(np.arange(600))[0], axis=1).mean()

    assert length("out") == pytest.approx(length(None), rel=0.15)


@pytest.mark.usefixtures("_from_disk")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"precision": 16, "shards": 3},
        {"smooth": 0, "walks": 10},
        {"smooth": 4},
        {"directed": True},
        {"optimizer": "adagrad", "smooth": 0, "walks": 10},
        {"optimizer": "adam", "precision": 16},
        {"shared_table": True},
        {"simgcl": True},
        {"loss": "nce", "window": 3, "epochs": 2, "threads": 1},
    ],
    ids=str,
)
def test_a_run_from_disk_finds_the_groups_and_leaves_an_ordinary_model(options):
    model = pglite.train(frame(EDGES), "out", **SMALL | options)
    assert model.report["disk"]["bytes_written"] > 2 * 600 * 20 * 2
    assert purity(model) > 0.97
    assert sorted(model.table("node").keys().tolist()) == list(range(600))
    assert names_in(".") == ["out"]
    assert names_in("out") == ["embeddings.parquet", "model", "report.json"]


def string_edges(edges):
    return {"src": [f"n{each}" for each in edges[:, 0]], "dst": [f"n{each}" for each in edges[:, 1]]}


WITH_FLOATS = {"id": range(610), "colour": (np.eye(6)[np.arange(610) % 6] + RANDOM.normal(0, 0.3, (610, 6))).tolist()}
RATED = {"user": shop_edges()[:, 0], "item": shop_edges()[:, 1], "rating": 1 + np.arange(len(shop_edges())) % 5}
INPUTS = {
    "strings": (string_edges(EDGES), {}),
    "weights": ({"src": EDGES[:, 0], "dst": EDGES[:, 1], "weight": RANDOM.uniform(1, 9, 3600)}, {"weighted": True}),
    "directed": (frame(EDGES), {"directed": True}),
    "plain": (frame(EDGES), {"smooth": 3}),
    "floats": (frame(EDGES), {"nodes": WITH_FLOATS}),
    "ratings": (RATED, {}),
    "types": (DATA / "config.yaml", {}),
}


@pytest.mark.parametrize("name", INPUTS)
def test_the_same_rows_give_the_same_model_on_disk_and_in_memory(monkeypatch, name):
    source, options = INPUTS[name]
    pglite.train(source, "first", **SMALL | options)
    again = {"warm_start": "first", "epochs": 0} | ({"nodes": options["nodes"]} if "nodes" in options else {})
    expected = pglite.train(source, "memory", **again)
    checked = pglite.validate(source, **{key: value for key, value in options.items() if key != "smooth"})
    force_disk(monkeypatch)
    found = pglite.train(source, "disk", **again)
    assert "disk" in found.report
    assert "disk" not in expected.report
    assert found.embeddings().drop_columns("embedding") == expected.embeddings().drop_columns("embedding")
    np.testing.assert_allclose(vectors_of(found), vectors_of(expected), atol=0.03)
    assert found.report["input"] == expected.report["input"]
    assert found.report["scores"]["new_edges"] == expected.report["scores"]["new_edges"]
    assert Path("disk/model/edges.arrow").read_bytes() == Path("memory/model/edges.arrow").read_bytes()
    on_disk = pglite.validate(source, **{key: value for key, value in options.items() if key != "smooth"})
    assert on_disk.summary["training_memory"]["bytes_from_disk"]
    assert (on_disk.profile, on_disk.summary["degree"]) == (checked.profile, checked.summary["degree"])
    assert pglite.train(source, "fresh", **SMALL | options).report["statuses"] == expected.report["statuses"]


@pytest.mark.usefixtures("_from_disk")
def test_slots_are_trained_from_disk():
    nodes = {"id": range(606), "brand": [f"b{node % 6}-{node % 30}" for node in range(606)]}
    model = pglite.train(frame(EDGES), "out", nodes=nodes, **SMALL)
    assert model.report["features"]["brand"]["use"] == "trained"
    assert set(model.neighbors([603], k=8)["neighbor_id"].to_numpy() % 6) == {3}


@pytest.mark.usefixtures("_from_disk")
@pytest.mark.parametrize("spell", [frame, string_edges])
def test_nights_from_disk_add_carry_and_expire_nodes(spell):
    def without(node):
        return spell(EDGES[(node != EDGES).all(axis=1)])

    def row(model, node):
        return rows_of(model).get(("node", node if spell is frame else f"n{node}"))

    first = pglite.train(without(5), "out", **SMALL)
    second = pglite.train(without(7), "out", warm_start="out", expire_after=1)
    assert (row(second, 5)[1], row(second, 7)) == ("trained", (row(first, 7)[0], "carried"))
    assert second.report["changes"]["nodes"] == {"added": 1, "kept": 598, "carried": 1, "expired": 0}
    assert second.report["scores"]["warm_start"]["drift"] < 0.2
    third = pglite.train(without(7), "out", warm_start="out")
    assert (row(third, 7), len(third.table("node")), purity(third) > 0.97) == (None, 599, True)


@pytest.mark.usefixtures("_from_disk")
def test_nodes_that_no_walk_has_paired_get_their_neighbours_mean():
    pglite.train(frame(EDGES), "out", smooth=0, **SMALL)
    leaves = np.column_stack([np.full(100, 900), 1000 + np.arange(100)])
    model = pglite.train(
        frame(np.r_[EDGES, [[900, 6], [900, 12]], leaves]), "out", warm_start="out", epochs=0, gate=False
    )
    assert model.report["statuses"]["inferred"] == 101
    mean = model.vectors([6, 12]).mean(axis=0)
    assert np.corrcoef(model.vectors([900])[0], mean)[0, 1] > 0.999


@pytest.mark.parametrize("ends_on_disk", [False, True])
@pytest.mark.parametrize("n_saves", [2, 4])
def test_a_stopped_run_from_disk_is_resumed_anywhere(monkeypatch, n_saves, ends_on_disk):
    with monkeypatch.context() as patch:
        force_disk(patch)
        stopped_run(patch, frame(EDGES), n_saves, checkpoint_seconds=1e-9, **SMALL)
    if ends_on_disk:
        force_disk(monkeypatch)
    model = pglite.train(frame(EDGES), "out", resume=True, **SMALL)
    assert (model.report["resumed_at"]["passes"] > 0) == (n_saves > 3)
    assert ("disk" in model.report, model.report["tokens"], purity(model) > 0.97) == (ends_on_disk, 600 * 32, True)


@pytest.mark.usefixtures("_from_disk")
@pytest.mark.parametrize("n_writes", [0, 30, 300, 1500])
def test_a_full_disk_leaves_the_last_model_and_no_files(monkeypatch, n_writes):
    before = pglite.train(frame(EDGES), "out", **SMALL).embeddings()
    pwrite = os.pwrite
    turns = iter(range(n_writes))

    def failing(*arguments):
        if next(turns, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        return pwrite(*arguments)

    monkeypatch.setattr(os, "pwrite", failing)
    with pytest.raises(OSError, match="No space left") as caught:
        pglite.train(frame(EDGES), "out", overwrite=True, seed=1, **SMALL)
    assert Path(caught.value.filename).parent == Path.cwd()
    assert (names_in("."), pglite.load("out").embeddings()) == (["out"], before)


@pytest.mark.parametrize("flags", ["--gnn lightgcn", "--holdout 0.1", "--q 2", "--dump-walks", "--workers 2"])
def test_what_cannot_run_from_disk_is_refused_by_name_before_loading(flags):
    done = call("train", "missing.tsv", "-o", "out", "--memory", 4, *flags.split())
    assert (done.returncode, names_in(".")) == (2, [])
    assert flags.split()[0] in done.stderr
    assert "cannot run from disk" in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_budget_holds_for_a_real_process_and_a_hopeless_one_is_refused():
    sources = np.arange(900_000) % 300_000
    pq.write_table(
        pa.table({"src": sources, "dst": (sources + RANDOM.integers(1, 50, len(sources))) % 300_000}), "edges.parquet"
    )
    program = (
        "import sys; from pglite.cli.main import main; code = main(); "
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]); sys.exit(code)"
    )

    def run(*words):
        done = subprocess.run([sys.executable, "-c", program, *words], capture_output=True, text=True, check=False)
        return done, 1024 * int(done.stdout.split()[-1])

    done, peak = run(
        "train",
        "edges.parquet",
        "-o",
        "out",
        "--memory",
        "0.45",
        "--threads",
        "2",
        "--walk-length",
        "6",
        "--walks",
        "1",
    )
    assert (done.returncode, "goes on from disk" in done.stderr, peak < 0.45e9) == (0, True, True)
    assert report_of()["statuses"]["trained"] == 300_000
    for words in (("train", "edges.parquet", "-o", "out", "--warm-start", "out"), ("neighbors", "out", "7")):
        done, peak = run(*words)
        assert (done.returncode, peak < 0.45e9) == (0, True), (done.stderr, peak)
    done, _ = run("train", "edges.parquet", "-o", "other", "--memory", "0.05")
    assert (done.returncode != 0, "raise --memory from 0.05 to at least" in done.stderr) == (True, True)


def test_vectors_that_do_not_fit_are_read_in_pieces(monkeypatch):
    monkeypatch.setattr("pglite.model.store._GROUP_FLOATS", 20 * 64)
    pglite.train(frame(EDGES), "out", **SMALL)
    whole = pglite.load("out")
    monkeypatch.setattr("pglite.model.store.free_memory", lambda: 0)
    monkeypatch.setattr("pglite.graph.ranking._SWEPT_QUERIES", 250)
    model = pglite.load("out")
    assert not isinstance(model._contents.nodes.vectors, np.ndarray)
    np.testing.assert_allclose(*(each.neighbors(k=3)["score"] for each in (model, whole)), atol=1e-5)
    assert model.infer(edges=[(700, 3), (700, 590)]) == whole.infer(edges=[(700, 3), (700, 590)])
    np.testing.assert_array_equal(model.score([1, 599], [7, 2]), whole.score([1, 599], [7, 2]))
    assert model.embeddings() == whole.embeddings()
    assert isinstance(model._contents.in_memory().nodes.vectors, np.ndarray)
    labels = {"id": range(600), "label": np.arange(600) % 6}
    edges = frame((EDGES[:50] + np.array([0, 6])) % 600)
    found, expected = (each.evaluate(labels, edges, against=whole) for each in (model, whole))
    # The two searches round differently, which can swap neighbours that are all but tied.
    assert found.pop("against") == pytest.approx(expected.pop("against"), abs=0.01)
    assert found == expected


def relations_from_disk(monkeypatch):
    force_disk(monkeypatch)
    monkeypatch.setattr("pglite.backends.partitioned.node_rows.partition_count", lambda *_: 3)
    monkeypatch.setattr("pglite.training.relations.search._MOST_EPOCHS", 12)


RANKING = {"task": "recommend", "dim": 16}


@pytest.mark.parametrize("has_features", [False, True])
def test_relations_are_learned_from_disk_and_go_on_the_next_night(monkeypatch, has_features):
    relations_from_disk(monkeypatch)
    triples = drug_triples()
    ids = sorted({end for head, _, tail in triples for end in (head, tail)})
    floats = RANDOM.normal(size=(len(ids), 3)).tolist()
    nodes = {"nodes": {"id": ids, "tag": [each[:3] for each in ids], "sizes": floats}} if has_features else {}
    first = pglite.train(triple_frame(triples[:-30]), "out", memory=20, **RANKING, **nodes)
    assert "only operators are tried" in first.report["warnings"][-1]
    second = pglite.train(triple_frame([*triples, ("drug900", "treats", "ill0")]), "out", warm_start="out", **nodes)
    for model in (first, second):
        assert ("disk" in model.report, model.report["relations"]["form"]) == (True, "operators")
        assert min(right_share(model, "treats"), right_share(model, "causes")) > 0.9
    assert second.report["changes"]["nodes"]["added"] == len(second) - len(first) > 0

    # The model answers alike if its vectors are read in pieces.
    whole = pglite.load("out")._contents.in_memory()
    assert isinstance(whole.nodes.vectors, np.ndarray)
    answers = []
    for n_free in (10**12, 0):
        monkeypatch.setattr("pglite.model.store.free_memory", lambda n_free=n_free: n_free)
        model = pglite.load("out")
        assert isinstance(model._contents.nodes.vectors, np.ndarray) == bool(n_free)
        new = triple_frame([("drug901", "treats", "ill0")])
        tested = model.evaluate(edges=triple_frame([("drug0", "treats", "ill1"), ("drug1", "causes", "ill3")]))
        answers.append(
            [
                model.recommend(["drug0", "drug1"], relation="treats", explain=True)["because"],
                model.recommend(edges=new, relation="treats")["neighbor_id"],
                model.neighbors(["drug0"])["neighbor_id"],
                model.score(["drug0"], ["ill1"], relation="causes").round(4).tolist(),
                model.infer(edges=new),
                model.embeddings(side="queries", relation="treats"),
                tested,
            ]
        )
    assert answers[0] == answers[1]


def test_a_warm_start_from_disk_trains_every_bucket_at_the_same_mean_pace():
    graph = pglite.load_graph(triple_frame(drug_triples()), task="recommend")._graph
    log = TripleLog.of(catalog_of(graph, None), graph.edge_types, graph.node_types)
    is_new = np.ones(len(log.triples), np.bool_)
    partitions = Partitions(graph.n_nodes, 3, 64)
    lesson = TripleLesson(log, OperatorSettings(0.01, 60), [0], is_new, partitions)
    paces, counts = np.zeros((2, len(is_new)))
    for number in range(lesson.n_steps):
        for entries, _, _ in lesson.blocks(number)[1]:
            np.add.at(paces, entries, lesson.pace(number))
            np.add.at(counts, entries, 1)
    assert set(counts) == {60}
    nodes, _, answers = log.triples.split()
    buckets = partitions.of(nodes) * 3 + partitions.of(answers)
    np.testing.assert_allclose(np.bincount(buckets, paces) / np.bincount(buckets, counts), 0.5, atol=0.03)


@pytest.mark.parametrize("n_partitions", [3, 2, None])
def test_stopped_relations_are_resumed_with_any_partitions(monkeypatch, n_partitions):
    source = triple_frame(drug_triples())
    with monkeypatch.context() as patch:
        relations_from_disk(patch)
        unbroken = pglite.train(source, "unbroken", **RANKING)
        stopped_run(patch, source, 20, checkpoint_seconds=1e-9, **RANKING)
    monkeypatch.setattr("pglite.training.relations.search._MOST_EPOCHS", 12)
    if n_partitions:
        force_disk(monkeypatch)
        monkeypatch.setattr("pglite.backends.partitioned.node_rows.partition_count", lambda *_: n_partitions)
    model = pglite.train(source, "out", resume=True, **RANKING)
    assert (model.embeddings() == unbroken.embeddings()) == (n_partitions == 3)
    assert ("disk" in model.report, right_share(model, "treats") > 0.9) == (bool(n_partitions), True)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("user,item\n1,2\n", "without a column of relations"),
        ("head,relation,tail,time\na,likes,b,2020-01-01\n", "with times"),
    ],
)
def test_a_log_that_cannot_be_learned_from_disk_is_refused_by_its_first_rows(write, monkeypatch, text, reason):
    monkeypatch.setattr("pglite.pipeline.examine.load", None)
    with pytest.raises(pglite.ConfigError, match=f"--task recommend {reason} cannot"):
        pglite.train(write(text, "log.csv"), "out", task="recommend", memory=4)
