"""What a warm start takes over from the last run."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from support import DATA, QUICK, QUICK_FLAGS, ROOT, call, frame, report_of, sample_edges, shop_edges

import pglite

EDGES = shop_edges()
FOR_ONE_RUN = ("warm_start", "gate", "threads", "expire_after", "max_drift")


def options_of(model):
    return {name: value for name, value in model.report["options"].items() if name not in FOR_ONE_RUN}


@pytest.mark.parametrize(
    "options",
    [
        {"directed": True, "weighted": True, "holdout": 0.1, "output_types": "item", "precision": 16, **QUICK},
        {"holdout": 0.1, "holdout_by": "when", "min_auc": 0.1, "seed": 3, "walks": 10, "smooth": 10, "dim": 8},
        {"loss": "hinge", "margin": 1, "metapaths": "user-item-user", "shards": 2, "epochs": 2, **QUICK},
        {"task": "recommend", "dim": 8, "columns": "item,user", "max_bad_rows": 2},
        {"gnn": "lightgcn", "fanouts": "3,2", "negatives": 5, **QUICK},
    ],
)
def test_every_option_is_kept_through_the_nights(options):
    edges = frame(EDGES, weight=np.arange(len(EDGES)) % 3 + 1, when=np.arange(len(EDGES)))
    first = model = pglite.train(edges, types="user,item", **options)
    for _ in range(2):
        model = pglite.train(edges, warm_start=model)
    assert options_of(model) == options_of(first)
    assert model.embeddings()["id"] == first.embeddings()["id"]


def test_a_node_file_and_its_mix_are_kept_from_any_folder(write, monkeypatch):
    write("id,x,y\n" + "".join(f"{node},{node % 6}.5,{node % 5}.25\n" for node in range(1, 601)), "nodes.csv")
    first = pglite.train(sample_edges(), "out", nodes="nodes.csv", feature_mix="1,1,2", **QUICK)
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert pglite.train(sample_edges(), warm_start="../out").report["mix"] == first.report["mix"]
    assert pglite.train(sample_edges(), warm_start="../out", nodes=None, gate=False).report["features"] == {}


def test_an_input_that_cannot_be_found_again_is_asked_for():
    model = pglite.train(sample_edges(), nodes={"id": [1, 2], "tag": ["a", "b"]}, **QUICK)
    with pytest.raises(pglite.ConfigError, match=r"the last run had --nodes.*--no-nodes"):
        pglite.train(sample_edges(), warm_start=model)


def test_an_option_can_be_given_again_or_taken_back():
    flags = [DATA / "config.yaml", "-o", "out"]
    first = ["--holdout=0.1", "--min-auc=0.2", "--output-types=item", "--loss=hinge", "--margin=1", "--directed"]
    assert call("train", *flags, *first, *QUICK_FLAGS).returncode == 0
    second = call("train", *flags, "--warm-start=out", "--holdout=0", "--no-output-types", "--loss=nce", "--no-gate")
    assert "as in the last run: --directed --dim 16 --walks 2 --walk-length 10 --window 3\n" in second.stderr
    assert call("train", *flags, "--warm-start=out").returncode == 0
    options = report_of()["options"]
    assert (options["holdout"], options["output_types"], options["loss"]) == (0, None, "nce")


def test_an_error_says_which_option_was_taken_over():
    model = pglite.train(frame(EDGES, when=np.arange(len(EDGES))), holdout=0.1, holdout_by="when", **QUICK)
    with pytest.raises(pglite.PgliteError, match="takes --holdout-by when over from the last one"):
        pglite.train(frame(EDGES), warm_start=model)
    with pytest.raises(pglite.ConfigError, match="--holdout-by cannot be used with a Graph"):
        pglite.train(pglite.load_graph(frame(EDGES)), warm_start=model)


def test_a_run_that_only_exports_hands_the_training_options_on():
    first = pglite.train(sample_edges(), epochs=2, q=2, **QUICK)
    exported = pglite.train(sample_edges(), warm_start=first, epochs=0)
    assert options_of(pglite.train(sample_edges(), warm_start=exported)) == options_of(first)


def test_a_matrix_is_read_as_it_was_before():
    matrix = scipy.sparse.csr_matrix((np.ones(len(EDGES)), EDGES.T))
    model = pglite.train(matrix, types="user,item", weighted=True, **QUICK)
    assert pglite.train(matrix, warm_start=model).report["changes"]["nodes"]["added"] == 0


def test_the_layout_of_a_text_file_does_not_stand_in_a_tables_way(write):
    edges = write("a;b\n" + "".join(f"{user};{item}\n" for user, item in EDGES))
    model = pglite.train(edges, delimiter=";", header=True, **QUICK)
    assert pglite.train(EDGES, warm_start=model).report["run"] == 2


def test_a_graph_that_was_loaded_without_direction_is_refused():
    model = pglite.train(EDGES, directed=True, **QUICK)
    with pytest.raises(pglite.ConfigError, match="load it with directed=True"):
        pglite.train(pglite.load_graph(EDGES), warm_start=model)
    assert pglite.train(pglite.load_graph(EDGES), warm_start=model, directed=False).report["run"] == 2


def test_a_released_model_hands_its_options_on(write):
    shutil.copytree(ROOT / "tests/models/version-2-16-bit", "kept")
    config = write("edges: [{name: buys, source: user, target: item, path: buys.tsv}]\nnodes: nodes.csv", "kept/c.yaml")
    options = pglite.train(config, warm_start="kept/out").report["options"]
    assert (options["precision"], options["output_types"], options["walks"]) == (16, "user", 2)
