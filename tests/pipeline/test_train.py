import json
import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import DATA, QUICK, ROOT, group_accuracy, vectors_of

import pglite
from pglite._support import machine
from pglite._support.arrays import unit
from pglite.model import store

SAMPLE = DATA / "edges.tsv"


@pytest.mark.parametrize("options", [{}, {"smooth": 0}, {"dim": 20, "p": 0.5, "q": 2, "shards": 4, "epochs": 2}])
def test_planted_groups_separate(kernel, options):
    assert group_accuracy(pglite.train(SAMPLE, walks=4, **options)) > 0.9


def test_the_outputs_hold_what_the_design_says():
    model = pglite.train(SAMPLE, "out", epochs=3, **QUICK)
    table = pq.read_table("out/embeddings.parquet")
    assert table.schema.types == [pa.uint64(), pa.string(), pa.list_(pa.float32(), 16), pa.string()]
    assert table.column_names == ["id", "type", "embedding", "status"]
    assert table.equals(model.embeddings())
    assert table.equals(pglite.load("out").embeddings())
    assert set(table["id"].to_pylist()) == set(map(int, SAMPLE.read_text().split()))
    assert (set(table["type"].to_pylist()), set(table["status"].to_pylist())) == ({"node"}, {"trained"})
    report = json.loads(Path("out/report.json").read_text())
    assert report["tokens"] == len(table) * 2 * 10 * 3
    assert report["loss"][2] < report["loss"][0] < 6 * np.log(2)
    assert (report["options"]["walk_length"], report["input"]["nodes"]) == (10, len(table))
    assert set(report["seconds"]) == {"load", "train", "checkpoints", "compose", "smooth", "score", "write"}


def test_raw_vectors_are_the_tables_rows():
    model = pglite.train(SAMPLE, "out", smooth=0, shards=3, **QUICK)
    keys = model.embeddings()["id"].to_numpy()
    contexts = store.open_model(Path("out")).read_table("node", "context")
    np.testing.assert_array_equal(vectors_of(model), model.table("node").get(keys)[0] + contexts.get(keys)[0])
    with pytest.raises(pglite.ConfigError, match="'node'"):
        model.table("user")


def test_one_thread_repeats_whatever_the_line_order_shards_or_output(write):
    lines = SAMPLE.read_text().splitlines(keepends=True)
    random.Random(0).shuffle(lines)
    first = pglite.train(SAMPLE, threads=1, **QUICK)
    second = pglite.train(write("".join(lines)), "out", threads=1, shards=5, **QUICK)
    keys = first.table("node").keys()
    assert first.embeddings().equals(second.embeddings())
    np.testing.assert_array_equal(first.table("node").pull(keys), second.table("node").pull(keys))


@pytest.mark.parametrize(
    "change",
    [{"seed": 1}, {"lr": 0.01}, {"negatives": 2}, {"window": 2}, {"p": 2}, {"q": 2}, {"smooth": 3}, {"directed": True}],
)
def test_each_option_acts(change):
    first, second = (vectors_of(pglite.train(SAMPLE, threads=1, **QUICK | more)) for more in ({}, change))
    assert np.abs(first - second).max() > 1e-3


def test_weights_steer_the_walks():
    rng = np.random.default_rng(0)
    source, target = rng.integers(0, 120, (2, 4000))
    edges = {"src": source, "dst": target, "weight": np.where(source % 6 == target % 6, 50.0, 1.0)}
    assert group_accuracy(pglite.train(edges, weighted=True, dim=32)) > 0.9
    assert group_accuracy(pglite.train(edges, dim=32)) < 0.4


@pytest.mark.parametrize("dim", [1, 7, 128, 1024])
@pytest.mark.parametrize(
    "text",
    ["1 2", "5 5", "a b", "1 2\n3 4\n5 5", "1 2\n2 3\n3 1", "".join(f"0 {leaf}\n" for leaf in range(1, 40))],
    ids=["one edge", "one loop", "names", "pairs", "triangle", "star"],
)
def test_degenerate_graphs_give_unit_vectors(write, kernel, text, dim):
    np.testing.assert_allclose(np.linalg.norm(vectors_of(pglite.train(write(text), dim=dim)), axis=1), 1, rtol=1e-4)


@pytest.mark.parametrize("options", [{"window": 60}, {"negatives": 60}, {"lr": 0.1}])
def test_large_steps_stay_stable(options):
    assert group_accuracy(pglite.train(SAMPLE, dim=32, walks=2, **options)) > 0.8


@pytest.mark.parametrize("smooth", [0, 4])
def test_statuses_are_true(write, smooth):
    # One walk from the hub reaches one of its sinks. Nodes 50 and 51 have no edge.
    text = "".join(f"0 {sink} 1\n" for sink in range(1, 9)) + "50 51 0\n"
    model = pglite.train(write(text), directed=True, weighted=True, walks=1, smooth=smooth, dim=8)
    statuses, vectors = model.embeddings()["status"].to_pylist(), vectors_of(model)
    assert sorted(statuses[:9]) == ["inferred"] * 7 + ["trained"] * 2
    assert statuses[9:] == ["untrained"] * 2
    assert vectors.any(axis=1).tolist() == [True] * 9 + [False] * 2
    if not smooth:
        np.testing.assert_allclose(*unit(vectors[[statuses.index("inferred"), 0]]), atol=1e-6)


def test_a_string_ids_first_value_follows_the_id_and_not_its_place(write):
    def first_row(text, key):  # a node with no edge is never moved
        return pglite.train(write(text), weighted=True, dim=4).table("node").pull([key], grow=False)

    row = first_row("a b 1\nzed a 0", 2)
    assert row.any()
    np.testing.assert_array_equal(row, first_row("a b 1\nb c 1\nzed a 0", 3))


def test_string_ids_are_saved_with_their_keys(write):
    model = pglite.train(write("é\tb\nb\t007\n007\té\n"), "out", **QUICK)
    dictionary = pa.ipc.open_file(Path("out/model/space-0/ids.arrow").read_bytes()).read_all()["id"]
    assert model.embeddings()["id"].to_pylist() == dictionary.to_pylist() == ["007", "b", "é"]
    assert sorted(pglite.load("out").table("node").keys()) == [0, 1, 2]


def test_each_node_type_has_its_own_tables():
    model = pglite.train(DATA / "config.yaml", "out", dim=32, walks=4)
    assert (len(model.table("user")), len(model.table("item"))) == (360, 240)
    assert group_accuracy(model) > 0.9


@pytest.mark.parametrize("lr", [0.5, 20, 1e6])
def test_divergence_stops_the_run(kernel, lr):
    with pytest.raises(pglite.PgliteError, match=r"diverged.*--lr"):
        pglite.train(SAMPLE, "new/out", lr=lr)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"dim": 0}, "--dim: expected a whole number from 1 to 1,024, found 0"),
        ({"dim": 1025}, "found 1025"),
        ({"dim": 2.5}, "found 2.5"),
        ({"lr": float("nan")}, "--lr"),
        ({"p": 0}, "--p"),
        ({"threads": 0}, "--threads"),
        ({"directed": "yes"}, "true or false"),
        ({"id_type": "float"}, "one of auto, int, string"),
        ({"walk_lenght": 5}, "did you mean walk_length"),
        ({"encoding": "klingon"}, "--encoding"),
        ({"delimiter": "ab"}, "--delimiter"),
        ({"columns": "1,2,3"}, "--weighted"),
        ({"missing_nodes": "drop"}, "needs a node file"),
        ({"bad_rows": "x.tsv"}, "--max-bad-rows"),
        ({"overwrite": True}, "needs an output"),
    ],
)
def test_a_wrong_option_is_refused_by_name(options, words):
    with pytest.raises(pglite.ConfigError) as caught:
        pglite.train(SAMPLE, **options)
    assert words in str(caught.value)


@pytest.mark.parametrize(
    "files",
    [
        {"proc/meminfo": "MemAvailable: 50000 kB"},
        {"proc/self/cgroup": "0::/a/b", "cg/a/memory.max": "900000000", "cg/a/memory.current": "849000000"},
        {
            "proc/self/cgroup": "4:memory:/not/mounted",
            "cg/memory/memory.limit_in_bytes": "900000000",
            "cg/memory/memory.usage_in_bytes": "890000000",
            "cg/memory/memory.stat": "inactive_file 1\ntotal_inactive_file 41000000",
        },
    ],
    ids=["machine", "cgroup 2", "cgroup 1"],
)
def test_a_run_that_does_not_fit_in_memory_is_refused(write, monkeypatch, files):
    for name, text in files.items():
        write(text, name)
    monkeypatch.setattr(machine, "PROC", Path("proc"))
    monkeypatch.setattr(machine, "CGROUP", Path("cg"))
    with pytest.raises(pglite.PgliteError, match=r"needs about .* and 51 MB is free"):
        pglite.train(SAMPLE, "new/out")
    assert not Path("new").exists()


def test_a_cpu_quota_limits_the_threads(write, monkeypatch):
    monkeypatch.setattr(machine, "PROC", Path(write("0::/", "proc/self/cgroup")).parents[1])
    monkeypatch.setattr(machine, "CGROUP", Path(write("50000 100000", "cg/cpu.max")).parent)
    assert (machine.thread_count(None), machine.thread_count(3)) == (1, 3)


def test_the_library_prints_nothing(write, capfd):
    pglite.train(write("1 2 0.5\n"), "out", **QUICK)
    assert capfd.readouterr() == ("", "")


def test_the_sample_is_what_its_script_makes(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    from make_sample import sample_files

    assert {path.name: path.read_text() for path in DATA.iterdir()} == sample_files()
