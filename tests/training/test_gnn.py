"""Runs with --gnn, and exports without training."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import DATA, call, group_accuracy, needs_torch, report_of, rows_of, sample_edges, vectors_of, with_torch

import pglite
from pglite import ConfigError, DataError, PgliteError
from pglite.pipeline.checkpoints import DiskCheckpoints
from pglite.vectors.layers import DENSE_WEIGHTS, Convolve

LAYERS = ["lightgcn", "sage_bow", *map(with_torch, ["sage_mean", "sage_max", "gin", "gat", "transformer"])]
CONFIG = DATA / "config.yaml"
SHORT = {"dim": 16, "walks": 1, "max_walks": 8, "threads": 1}


def gnn_of(model):
    return next(stage.gnn for stage in model._contents.manifest.stages if isinstance(stage, Convolve))


def without_torch(*arguments):
    program = "import sys; sys.modules['torch'] = None; from pglite.cli.main import main; sys.exit(main())"
    return subprocess.run([sys.executable, "-c", program, *map(str, arguments)], capture_output=True, text=True)


@pytest.mark.parametrize("layer", LAYERS)
def test_each_layer_finds_the_planted_groups(layer):
    model = pglite.train(DATA / "edges.tsv", gnn=layer, dim=32, threads=1)
    assert group_accuracy(model) > 0.85
    assert set(model.embeddings()["status"].to_pylist()) == {"trained"}


@pytest.mark.parametrize(
    "changed",
    [
        {"fanouts": [2]},
        {"fanouts": [10, 2]},
        {"export_fanouts": 1},
        {"gnn_alpha": 0.9},
        {"degree_norm": True},
        {"gnn_activation": "tanh"},
        {"hcl": True},
        {"simgcl": True},
        {"dense_lr": 0.1},
        {"loss": "hinge"},
        {"softsign": True},
        {"clip": 0.01},
        {"id_dropout": 0},
        {"exclude_pairs": "user-user"},
        {"smooth": 2},
    ],
    ids=str,
)
@needs_torch
def test_every_option_acts(changed):
    plain, again, other = (vectors_of(pglite.train(CONFIG, gnn="gin", **SHORT, **each)) for each in ({}, {}, changed))
    assert np.array_equal(plain, again)
    assert not np.allclose(plain, other)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"gnn": None, "fanouts": "5"}, "--fanouts needs --gnn"),
        ({"gnn": None, "hcl": True}, "--hcl needs --gnn"),
        ({"fanouts": "5,0"}, "--fanouts: expected up to 4 whole numbers"),
        ({"fanouts": [1] * 5}, "--fanouts: expected up to 4 whole numbers"),
        ({"export_fanouts": "5,5"}, "as many numbers as --fanouts"),
        ({"device": "cuda"}, "--device cuda cannot be used with --gnn"),
        ({"gnn": "gat", "workers": 2}, "--workers cannot be used with --gnn"),
        ({"precision": 16}, "--precision 16 cannot"),
        ({"task": "recommend"}, "--gnn cannot be used with --task recommend"),
        ({"shared_table": False}, "--no-shared-table cannot be used with --gnn"),
        ({"gnn": "sage_bow", "degree_norm": True}, "--degree-norm cannot"),
        ({"gnn_activation": "tanh"}, "has no activation"),
        ({"dense_lr": 0.1}, "has no dense weights"),
        ({"gnn": "transformer", "dim": 10}, "a multiple of 4"),
        ({"epochs": 0}, "--epochs 0 needs --warm-start"),
    ],
)
def test_an_option_that_cannot_act_is_refused_before_loading(options, words):
    with pytest.raises(ConfigError, match=words):
        pglite.train("nowhere.tsv", **{"gnn": "lightgcn"} | options)


def test_too_many_relations_are_refused():
    edges = [{"path": [(1, 2)], "name": f"type {number}"} for number in range(65)]
    with pytest.raises(ConfigError, match=r"at most 64 relations .* found 65"):
        pglite.train({"edges": edges}, gnn="lightgcn")


@needs_torch
def test_only_layers_with_weights_need_the_extra():
    refused = without_torch("train", "nowhere.tsv", "-o", "out", "--gnn", "gat")
    assert (refused.returncode, 'pip install ".[torch]"' in refused.stderr) == (2, True)
    assert without_torch("train", CONFIG, "-o", "out", "--gnn", "lightgcn", "--walks", 1).returncode == 0
    pglite.train(CONFIG, "dense", gnn="gat", **SHORT)
    assert without_torch("neighbors", "dense", 1, "--type", "user").returncode == 0
    assert "gat, fanouts 10, 3 relations" in without_torch("info", "dense").stdout


@pytest.mark.parametrize("layer", ["lightgcn", with_torch("gin")])
def test_a_run_that_diverges_writes_nothing(layer):
    with pytest.raises(PgliteError, match="training diverged"):
        pglite.train(CONFIG, "out", gnn=layer, optimizer="sgd", lr=1e6, dim=16)
    assert not Path("out").exists()


@pytest.mark.parametrize("layer", ["sage_bow", with_torch("gat")])
def test_a_resumed_run_ends_as_an_unbroken_one(monkeypatch, layer):
    options = {"gnn": layer, "epochs": 3, **SHORT}
    unbroken = pglite.train(CONFIG, **options)
    save = DiskCheckpoints.save

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(DiskCheckpoints, "save", save_and_stop)
        for _ in range(3):
            with pytest.raises(KeyboardInterrupt):
                pglite.train(CONFIG, "out", resume=True, **options)
    assert rows_of(pglite.train(CONFIG, "out", resume=True, **options)) == rows_of(unbroken)


@pytest.mark.parametrize(
    "options",
    [{}, {"smooth": 0}, {"smooth": 3}, {"p": 2}, {"gnn": "lightgcn"}, with_torch({"gnn": "gat", "fanouts": "3,2"})],
    ids=str,
)
def test_exporting_without_training_gives_the_same_vectors(options):
    first = pglite.train(DATA / "edges.tsv", "first", dim=16, walks=2, threads=1, **options)
    second = pglite.train(DATA / "edges.tsv", "second", warm_start="first/model", epochs=0)
    np.testing.assert_allclose(vectors_of(second), vectors_of(first), atol=1e-4)
    assert (report_of("second")["tokens"], report_of("second")["loss"]) == (0, [])
    assert call("report", "second").returncode == 0


@needs_torch
def test_exporting_without_training_follows_today_s_graph(caplog):
    first = pglite.train(sample_edges(without=[1, 2]), gnn="sage_mean", dim=32, threads=1)
    second = pglite.train(sample_edges(without=[3]), warm_start=first, epochs=0, walks=3)
    assert "have no effect: --walks" in caplog.text
    before, after = rows_of(first), rows_of(second)
    assert [after["node", node][1] for node in (1, 2, 3, 4)] == ["inferred", "inferred", "carried", "trained"]
    assert after["node", 3][0] == before["node", 3][0]
    assert after["node", 1033][0] != before["node", 1033][0]
    assert group_accuracy(second) > 0.85


@needs_torch
def test_a_warm_start_keeps_the_layers_and_their_weights():
    first = pglite.train(CONFIG, "first", gnn="gin", gnn_alpha=0.2, fanouts="3,3", optimizer="sgd", **SHORT)
    second = pglite.train(CONFIG, "second", warm_start="first", walks=1, max_walks=8)
    assert gnn_of(second) == gnn_of(first)
    steps = [
        model._contents.read(DENSE_WEIGHTS)["layer-1/relation-0/output/bias/step"].item() for model in (first, second)
    ]
    assert steps == [8, 16]
    for changed in ({"gnn": "gat"}, {"gnn": None}, {"gnn_alpha": 0.5}, {"fanouts": "3"}):
        with pytest.raises(ConfigError, match="--warm-start: expected"):
            pglite.train(CONFIG, warm_start="first", **changed)


@needs_torch
def test_a_warm_start_keeps_its_relations_in_place_and_adds_new_ones(caplog):
    def config(*names):
        return {"edges": [{"path": DATA / "edges.tsv", "name": name} for name in names]}

    first = pglite.train(config("views", "buys"), gnn="sage_mean", **SHORT)
    second = pglite.train(config("likes", "buys"), warm_start=first, walks=1, max_walks=8, gate=False)
    assert [relation.name for relation in gnn_of(second).relations] == ["views", "buys", "likes"]
    untrained = pglite.train(config("views", "buys", "likes"), warm_start=first, epochs=0)
    assert "no weights for some edges of 'likes'" in caplog.text
    assert gnn_of(untrained) == gnn_of(first)


@pytest.mark.parametrize("layer", ["lightgcn", with_torch("gat")])
@pytest.mark.parametrize("is_stored", [False, True])
def test_infer_runs_the_layers_as_export_does(write, layer, is_stored):
    """A new node with one edge of its own changes nothing that it reads, if edges are directed."""
    edges = sample_edges()
    more = {"source": [9000, 9000, 9000], "target": [1033, 1039, 1]}
    model = pglite.train(edges, gnn=layer, fanouts="2,2", directed=True, dim=16, walks=2, threads=1)
    if is_stored:
        model.save("out")
        model = pglite.load("out")
    (inferred,) = model.infer(edges=more).to_pylist()
    whole = {name: edges[name] + more[name] for name in edges}
    exported = rows_of(pglite.train(whole, warm_start=model, epochs=0, directed=True))
    assert (inferred["id"], inferred["status"]) == (9000, "inferred")
    np.testing.assert_allclose(inferred["embedding"], exported["node", 9000][0], atol=1e-5)


@needs_torch
def test_infer_reads_carried_nodes_as_their_last_run_did():
    first = pglite.train(sample_edges(), gnn="gin", dim=16, walks=1, threads=1)
    second = pglite.train(sample_edges(without=[1, 2]), warm_start=first, epochs=0)
    vectors = [model.infer(edges=[(9000, 1), (9000, 2)])["embedding"][0].as_py() for model in (first, second)]
    units = [np.array(vector) / np.linalg.norm(vector) for vector in vectors]
    np.testing.assert_allclose(*units, atol=1e-5)


def test_infer_uses_slots_and_typed_edges(write):
    model = pglite.train(CONFIG, gnn="sage_bow", dim=16)
    nodes = write("user\t9000\tregion:1\nuser\t9001\tregion:1\nuser\t9002\n", "new.tsv")
    rows = model.infer(nodes=nodes, edges=[(9000, 1033)]).to_pylist()
    assert [row["status"] for row in rows] == ["inferred", "inferred", "untrained"]
    assert rows[0]["embedding"] != rows[1]["embedding"]
    assert not any(rows[2]["embedding"])


@needs_torch
def test_infer_needs_the_name_of_an_edge_that_could_be_of_two_relations():
    config = {"edges": [{"path": DATA / "edges.tsv", "name": name} for name in ("views", "buys")]}
    model = pglite.train(config, gnn="sage_mean", dim=16, walks=1)
    with pytest.raises(DataError, match=r"one of the model's names \('views', 'buys'\), found 'edge'"):
        model.infer(edges=[(9000, 1)])
    as_each = [model.infer(edges={"edges": [{"path": [(9000, 1)], "name": name}]}) for name in ("views", "buys")]
    assert as_each[0]["embedding"] != as_each[1]["embedding"]


def test_infer_keeps_a_named_edge_out_of_other_relations():
    def config(buys, promotes):
        return {
            "edges": [
                {"path": buys, "name": "buys", "source": "user", "target": "item"},
                {"path": promotes, "name": "promotes", "source": "item", "target": "user", "directed": True},
            ]
        }

    model = pglite.train(config([(1, 7), (2, 7), (2, 8)], [(7, 1), (8, 1)]), gnn="lightgcn", dim=4, threads=1)
    promoted = {"edges": [config(None, [(7, 9)])["edges"][1]]}
    inferred = model.infer(edges=promoted)["embedding"][0].as_py()
    exported = rows_of(
        pglite.train(config([(1, 7), (2, 7), (2, 8)], [(7, 1), (8, 1), (7, 9)]), warm_start=model, epochs=0)
    )
    np.testing.assert_allclose(inferred, exported["user", 9][0], atol=1e-6)


def test_infer_reads_a_node_whose_edges_were_all_held_out():
    edges = sample_edges()
    edges = {"source": edges["source"] + list(range(5000, 5040)), "target": edges["target"] + [1] * 40}
    model = pglite.train(edges, gnn="lightgcn", holdout=0.3, dim=8)
    leaf = next(node for (_, node), (_, status) in rows_of(model).items() if status == "inferred")
    assert any(model.infer(edges=[(9000, leaf)])["embedding"][0].as_py())


def test_a_node_without_neighbours_is_not_exported_as_zeros():
    model = pglite.train([(1, 2), (2, 3)], gnn="lightgcn", gnn_alpha=0, directed=True, dim=4)
    assert vectors_of(model).any(axis=1).all()


def test_a_warm_start_notes_that_edges_are_now_undirected():
    first = pglite.train(sample_edges(), gnn="lightgcn", directed=True, **SHORT)
    second = pglite.train(sample_edges(), warm_start=first, epochs=0, directed=False)
    assert [relation.directed for relation in gnn_of(second).relations] == [False]


def test_a_config_for_a_gnn_serves_to_load_its_graph():
    assert pglite.load_graph({"edges": [(1, 2)], "gnn": "lightgcn", "temperature": 0.1}).n_edges == 1


def test_exporting_without_training_leaves_the_options_of_walks_unused():
    first = pglite.train(sample_edges(), dim=16, threads=1)
    second = pglite.train(sample_edges(), warm_start=first, epochs=0, q=2, start_nodes="nowhere")
    np.testing.assert_allclose(vectors_of(second), vectors_of(first), atol=1e-4)


def test_validate_reports_the_missing_file_of_a_gnn_config():
    assert pglite.validate({"edges": "missing.txt", "gnn": "lightgcn"}).counts == {"no-file": 1}
