import json
import logging
import os
import subprocess
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from support import (
    COMMAND,
    DATA,
    QUICK,
    QUICK_FLAGS,
    ROOT,
    call,
    command,
    report_of,
    rows_of,
    sample_edges,
    snapshot_of,
    vectors_of,
)

import pglite
from pglite._support.arrays import unit

GOOD = {"dim": 16, "walk_length": 20, "window": 3}


def held_out(output="out"):
    table = pq.read_table(Path(output, "held_out.parquet")).to_pydict()
    return set(map(frozenset, zip(table["source"], table["target"], strict=True)))


def pairs_of(edges):
    return list(map(frozenset, zip(edges["source"], edges["target"], strict=True)))


def test_held_out_edges_depend_on_their_ids_alone():
    edges, fewer = sample_edges(), sample_edges(without=range(1, 100))
    pglite.train(edges, "out", holdout=0.2, **QUICK)
    assert 0.17 < len(held_out()) / len(set(pairs_of(edges))) < 0.23
    pglite.train(
        {"source": fewer["target"], "target": fewer["source"]}, "other", holdout=0.2, seed=4, directed=True, **QUICK
    )
    assert held_out("other") == held_out() & set(pairs_of(fewer))
    pglite.train(edges, "seeded", holdout=0.2, holdout_seed=1, **QUICK)
    assert len(held_out("seeded") & held_out()) < 0.3 * len(held_out())


def test_held_out_edges_take_no_part_in_the_rows_or_the_score_but_do_in_the_vectors(write):
    edges = sample_edges()
    model = pglite.train(edges, "out", holdout=0.05, threads=1, **QUICK)
    held = held_out()
    rest = {
        name: [end for end, pair in zip(ends, pairs_of(edges), strict=True) if pair not in held]
        for name, ends in edges.items()
    }
    without = pglite.train(rest, "rest", nodes={"id": model.embeddings()["id"]}, threads=1, **QUICK)
    keys = without.table("node").keys()
    np.testing.assert_array_equal(model.table("node").get(keys)[0], without.table("node").get(keys)[0])
    honest = json.loads(call("eval", "rest", "--edges", "out/held_out.parquet", "--json").stdout)["edges"]
    assert model.report["scores"]["held_out"]["auc"] == pytest.approx(honest["auc"])
    exported_again = pglite.train(edges, warm_start="rest", nodes=None, gate=False, epochs=0, threads=1)
    np.testing.assert_array_equal(vectors_of(model), vectors_of(exported_again))


@pytest.mark.parametrize(
    "options", [QUICK | {"smooth": 0}, {"task": "recommend", "dim": 16}, QUICK | {"gnn": "lightgcn"}]
)
def test_every_method_draws_the_ends_of_held_out_edges_together(options):
    edges = sample_edges()
    model = pglite.train(edges, "out", holdout=0.2, threads=1, **options)
    held = held_out()
    rest = [tuple(pair) for pair in pairs_of(edges) if pair not in held and len(pair) == 2]
    without = pglite.train(rest, nodes={"id": model.embeddings()["id"]}, threads=1, **options)
    sources, targets = np.array([tuple(pair) for pair in held]).T
    closeness = [np.mean(unit(each.vectors(sources)) * unit(each.vectors(targets))) * 16 for each in (model, without)]
    assert 1 - closeness[0] < 0.9 * (1 - closeness[1])


def test_no_node_loses_its_vector_to_the_holdout():
    lone_pairs = [(100 + 2 * number, 101 + 2 * number) for number in range(30)]
    rows = rows_of(pglite.train([*((0, leaf) for leaf in range(1, 31)), *lone_pairs], "out", holdout=0.3, **QUICK))
    assert {min(pair) for pair in held_out()} == {0}
    assert {node for (_, node), (_, status) in rows.items() if status != "trained"} == set(map(max, held_out()))
    assert all(any(vector) for vector, _ in rows.values())
    assert report_of()["scores"]["held_out"] is None


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        (sample_edges(), {"holdout": 0.1, "min_auc": 0.99}, "the AUC on held-out edges is 0."),
        (sample_edges(), {"holdout": 1e-9, "min_auc": 0.5}, "cannot be checked"),
        (sample_edges(), {"max_drift": 1e-6}, "drifted"),
        (sample_edges(without=range(1, 100)), {"max_shrink": 0.2}, "the edges of 'edge' fell by 33"),
        (sample_edges(without=range(1, 100)), {"max_shrink": 0.1}, "the nodes of 'node' fell by 1"),
        (sample_edges(), {"max_collapse": 0.1}, "collapsed"),
    ],
)
def test_a_failed_gate_publishes_nothing(source, options, words):
    pglite.train(sample_edges(), "out", holdout=options.get("holdout", 0), **QUICK)
    before = snapshot_of(Path("out"))
    with pytest.raises(pglite.GateError, match=words):
        pglite.train(source, "out", warm_start="out", **QUICK | options)
    after = snapshot_of(Path("out"))
    assert any(words in each for each in json.loads(after.pop(Path("failed_report.json")))["failures"])
    assert after == before
    pglite.train(sample_edges(), "out", warm_start="out", **QUICK)
    assert snapshot_of(Path("out")).keys() == before.keys()


def test_a_good_run_passes_every_limit():
    pglite.train(sample_edges(), "out", holdout=0.1, **GOOD)
    pglite.train(
        sample_edges(), "out", warm_start="out", holdout=0.1, min_auc=0.75, max_drift=0.1, max_shrink=0, **GOOD
    )
    assert json.loads(Path("out/report.json").read_text())["run"] == 2


def test_a_first_run_that_fails_exits_1_and_the_next_needs_no_flag():
    done = command("train", DATA / "edges.tsv", "-o", "out", "--max-collapse=0.01", *QUICK_FLAGS)
    assert (done.returncode, "gate failed" in done.stderr) == (1, True)
    assert list(snapshot_of(Path())) == [Path("out/failed_report.json")]
    assert len(pglite.train(sample_edges(), "out", **QUICK).embeddings()) == 600


def test_a_cut_node_file_fails_against_the_model_being_overwritten(write):
    lines = [f"n {each} s:1\n" for each in range(1, 11)]
    write("".join(f"1 {each}\n" for each in range(2, 11)))
    config = write("edges: [{source: n, target: n, path: edges.txt}]", "config.yaml")
    pglite.train(config, "out", nodes=write("".join(lines), "nodes.tsv"), **QUICK)
    with pytest.raises(pglite.GateError, match="rows of 'node files' fell by 50"):
        pglite.train(
            config, "out", nodes=write("".join(lines[:5]), "nodes.tsv"), overwrite=True, max_shrink=0.1, **QUICK
        )


def test_a_collapse_is_a_warning_until_any_limit_is_set(caplog):
    options = QUICK | {"smooth": 0, "nodes": {"id": range(1, 1241), "same": [1] * 1240}, "slot_weight": 1000}
    with caplog.at_level(logging.WARNING, "pglite"):
        pglite.train(sample_edges(), **options)
    assert "collapsed" in caplog.text
    with pytest.raises(pglite.GateError, match="collapsed"):
        pglite.train(sample_edges(), holdout=0.1, min_auc=0, **options)


@pytest.mark.parametrize("by_time", [False, True])
def test_an_edge_that_any_earlier_run_trained_on_is_never_held_out(by_time):
    edges = sample_edges()
    edges["when"] = range(len(edges["source"]))
    options = {"holdout": 0.1, "holdout_by": "when" if by_time else None, "gate": False}
    first = {name: column[::2] for name, column in edges.items()}
    second = {name: column[1::2] for name, column in edges.items()}
    pglite.train(first, "out", **QUICK)
    pglite.train(second, "out", warm_start="out", **options)
    for _ in range(2):
        pglite.train(edges, "out", warm_start="out", gate=False)
        assert held_out()
        assert not held_out() & set(pairs_of(first))
        assert "would be too high, so they stay in training" in report_of()["warnings"][0]


def test_slots_that_have_gone_fail_the_gate():
    pglite.train(sample_edges(), "out", nodes={"id": [1, 2], "tag": ["a", "b"]}, **QUICK)
    with pytest.raises(pglite.GateError, match="slot values of 'tag' fell by 100"):
        pglite.train(sample_edges(), warm_start="out", nodes={"id": [1, 2]}, max_shrink=0.5, **QUICK)


@pytest.mark.parametrize(
    "options", [{"min_auc": 0.5}, {"max_drift": 0.5}, {"max_shrink": 0.5}, {"holdout_seed": 1}, {"resume": True}]
)
def test_a_limit_with_nothing_to_measure_is_refused(options):
    with pytest.raises(pglite.ConfigError, match="needs"):
        pglite.train(sample_edges(), **options)


def test_the_nightly_script_over_three_days(write):
    def night(edges):
        write("".join(map("{}\t{}\n".format, *edges.values())), "today.tsv")
        arguments = [
            ROOT / "scripts/nightly.sh",
            "today.tsv",
            "model",
            "served.parquet",
            "--dim=16",
            "--walk-length=20",
        ]
        path = f"{COMMAND.parent}{os.pathsep}{os.environ['PATH']}"
        return subprocess.run(arguments, capture_output=True, text=True, env=os.environ | {"PATH": path})

    assert night(sample_edges(without=range(1, 20))).returncode == 0
    served = Path("served.parquet").read_bytes()

    done = night({name: ends[:1500] for name, ends in sample_edges().items()})  # a file cut at a line's end
    assert (done.returncode, "[shrunk]" in done.stderr) == (1, True)
    assert Path("served.parquet").read_bytes() == served

    write('{"format": "pglite checkpoint", "version": 1}', "model/checkpoint/manifest.json")  # a damaged one
    assert night(sample_edges(without=range(20, 40))).returncode == 0
    statuses = dict(zip(*pq.read_table("served.parquet", columns=["id", "status"]).to_pydict().values(), strict=True))
    assert (statuses[1], statuses[20], len(statuses)) == ("trained", "carried", 600)


def test_strict_refuses_an_unrelated_warm_start_and_late_warnings_reach_the_report():
    pglite.train({"source": [1], "target": [2]}, "out", **QUICK)
    with pytest.raises(pglite.DataError, match="unrelated"):
        pglite.train({"source": [3], "target": [4]}, warm_start="out", strict=True, **QUICK)
    pglite.train(sample_edges(), "out", overwrite=True, optimizer="adam", lr=5, loss="hinge", **QUICK)
    assert "above an untrained model's" in report_of()["warnings"][0]
