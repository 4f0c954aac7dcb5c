"""The walks, rate and smoothing that pglite chooses where none are given."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from pipeline.test_resume import stopped_run
from support import DATA, ROOT, call, command, group_accuracy, report_of, sample_edges, vectors_of

import pglite
from pglite.methods.choice import options_from
from pglite.training.skipgram.effort import GraphSize, choose_smoothing, choose_walks

CHOOSABLE = ("walks", "walk_length", "lr", "smooth")


def chosen_for(size, n_last_nodes=0, **given):
    return choose_walks(size, options_from(given), given, in_rounds=True, n_last_nodes=n_last_nodes)


def positions(chosen):
    return chosen["walks"] * chosen["walk_length"]


def used(output="out"):
    return [report_of(output)["options"][name] for name in CHOOSABLE]


def test_the_choice_is_printed_and_reported():
    result = call("train", DATA / "edges.tsv", "-o", "out")
    assert "chosen for this graph: --walks 5 --walk-length 24 --lr 0.05 --smooth 6 --smoothing rounds" in result.stderr
    assert report_of()["chosen"] == [*CHOOSABLE, "smoothing"]
    assert used() == [5, 24, 0.05, 6]
    assert report_of()["tokens"] == 600 * 5 * 24
    assert group_accuracy(pglite.load("out")) > 0.9


def test_dense_graphs_get_more_and_large_ones_less():
    sparse, dense, small = GraphSize(10**6, 10**7), GraphSize(10**6, 10**8), GraphSize(10**4, 10**5)
    assert positions(chosen_for(dense)) > positions(chosen_for(small)) > positions(chosen_for(sparse)) == 24
    assert choose_smoothing(dense) > choose_smoothing(sparse)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"walks": 2}, [2, 80, 0.025, 6]),
        ({"walk_length": 9}, [10, 9, 0.025, 6]),
        ({"lr": 0.025}, [10, 24, 0.025, 6]),
        ({"smooth": 0}, [10, 80, 0.025, 0]),
        ({"smooth": 10}, [20, 24, 0.05, 10]),
        ({"optimizer": "adagrad"}, [10, 80, 0.025, 6]),
        ({"q": 2}, [20, 24, 0.05, 10]),
    ],
)
def test_given_options_keep_their_meaning(given, expected):
    pglite.train(sample_edges(), "out", dim=8, **given)
    assert used() == expected
    assert not set(report_of()["chosen"]) & set(given)


def test_a_warm_start_takes_less_unless_the_graph_has_grown():
    pglite.train(sample_edges(), "first", dim=16)
    pglite.train(sample_edges(), "out", warm_start="first")
    assert report_of()["tokens"] <= report_of("first")["tokens"] / 2
    assert report_of()["scores"]["warm_start"]["drift"] < 0.1
    size = GraphSize(10**4, 10**5)
    assert chosen_for(size, n_last_nodes=10**3) == chosen_for(size)


def test_a_warm_start_keeps_the_last_runs_kind_of_smoothing():
    pglite.train(sample_edges(), "first", dim=16, smooth=10)
    pglite.train(sample_edges(), "out", warm_start="first")
    assert "smooth" not in report_of()["chosen"]
    assert used()[-1] == 10


def test_a_resumed_run_gives_the_unbroken_result(monkeypatch):
    options = {"dim": 16, "threads": 1, "epochs": 2}
    stopped_run(monkeypatch, sample_edges(), 1, **options)
    resumed = pglite.train(sample_edges(), "out", resume=True, **options)
    assert report_of()["resumed_at"]["epochs"] == 1
    np.testing.assert_array_equal(vectors_of(resumed), vectors_of(pglite.train(sample_edges(), **options)))


def test_a_checkpoint_of_the_first_release_resumes_with_that_releases_defaults():
    shutil.copytree(ROOT / "tests/models/checkpoint-1", "kept")
    assert json.loads(Path("kept/out/checkpoint/manifest.json").read_text())["version"] == 1
    model = pglite.train("kept/edges.tsv", "kept/out", epochs=2, resume=True)
    assert report_of("kept/out")["resumed_at"]["epochs"] == 1
    assert used("kept/out") == [10, 80, 0.025, 10]
    assert report_of("kept/out")["tokens"] == 2 * len(model) * 10 * 80


@pytest.mark.parametrize("flags", [[], ["--warm-start", "first"], ["--smoothing", "plain"], ["--q", "2"]])
def test_the_printed_choice_repeats_the_run(flags):
    common = ["train", DATA / "edges.tsv", "--threads", 1, "--dim", 16]
    call(*common, "-o", "first")
    printed = call(*common, *flags, "-o", "chosen").stderr.partition("chosen for this graph: ")[2].splitlines()[0]
    assert "chosen" not in call(*common, *flags, *printed.split(), "-o", "given").stderr
    assert Path("given/embeddings.parquet").read_bytes() == Path("chosen/embeddings.parquet").read_bytes()


def test_help_and_report_show_no_value_that_is_not_used():
    words = " ".join(command("train", "--help").stdout.split())
    assert not re.search(r"Chosen[^.]* if not given\. Default", words)
    options = pglite.train(DATA / "buys.tsv", task="recommend", dim=8).report["options"]
    assert not {"walks", "lr", "loss", "smooth", "fanouts", "slot_lr", "holdout_seed"} & options.keys()
    options = pglite.train(DATA / "edges.tsv", dim=8).report["options"]
    assert (options["smoothing"], {"margin", "temperature", "gnn_alpha"} & options.keys()) == ("rounds", set())
