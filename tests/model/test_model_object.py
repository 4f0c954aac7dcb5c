"""A Model and `train` as they are used from a script or a notebook."""

import inspect
import pickle
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import DATA, QUICK, ROOT, call, frame, report_of, rows_of, sample_edges, shop_edges

import pglite
from pglite.methods.choice import train_options
from pglite.pipeline import keywords

EXACT = QUICK | {"threads": 1}


@pytest.fixture(scope="module")
def model():
    return pglite.train(DATA / "config.yaml", holdout=0.1, **EXACT)


def test_vectors_come_in_the_order_of_their_ids(model):
    rows = rows_of(model)
    assert model.vectors([9, 7, 9]).tolist() == [rows["user", node][0] for node in (9, 7, 9)]
    assert model.vectors(7).tolist() == model.vectors("7", node_type="user").tolist() == [rows["user", 7][0]]
    assert model.vectors([]).shape == (0, 16)
    with pytest.raises(pglite.DataError, match="'item' in the model, found '7'"):
        model.vectors(7, node_type="item")


def test_one_id_is_accepted_where_ids_are():
    model = pglite.train(frame(shop_edges(30, 30, 6)), task="recommend", types=("user", "item"), dim=8)
    assert model.recommend(np.int64(3)) == model.recommend([3])
    assert model.neighbors(3, node_type="item") == model.neighbors([3], node_type="item")
    assert model.score(3, [6, 12]).tolist() == model.score([3, 3], [6, 12]).tolist()


def test_a_model_says_what_it_holds(model):
    assert len(model) == 600
    assert repr(model) == "<Model of 600 nodes (240 item, 360 user), dim 16, task similarity, from memory>"
    assert model.report["scores"]["held_out"]["auc"] > 0.5


def test_a_saved_model_is_the_folder_that_its_run_would_have_written(model):
    pglite.train(DATA / "config.yaml", "out", holdout=0.1, **EXACT)
    model.table("user").pull([10**9])  # This adds a row, which must not reach the files.
    model.save("saved")
    for path in Path("out").rglob("*.*"):
        if path.name != "report.json":
            assert Path("saved", *path.parts[1:]).read_bytes() == path.read_bytes(), path
    assert report_of("saved") == model.report == pglite.load("saved").report
    assert call("eval", "saved", "--json").stdout == call("eval", "out", "--json").stdout
    assert call("report", "saved").returncode == 0


def test_save_replaces_only_a_model_and_only_when_told_to(model, write):
    model.save("out")
    with pytest.raises(pglite.ConfigError, match="overwrite"):
        model.save("out")
    write("mine", "out/notes.txt")
    pglite.load("out").save("out", overwrite=True)
    assert Path("out/notes.txt").read_text() == "mine"
    assert Path("out/held_out.parquet").exists()
    write("mine", "other/notes.txt")
    with pytest.raises(pglite.ConfigError, match="other files"):
        model.save("other", overwrite=True)


def test_a_loaded_model_is_saved_and_pickled_after_its_folder_is_gone(model):
    model.save("out")
    loaded = pglite.load("out")
    shutil.rmtree("out")
    loaded.save("copy")
    new_nodes = {"id": [5000], "type": ["item"], "tags": [[21, 33]], "price": [9.5]}
    for copy in (pglite.load("copy"), pickle.loads(pickle.dumps(loaded)), pickle.loads(pickle.dumps(model))):
        assert copy.embeddings() == model.embeddings()
        assert copy.report == model.report
        assert copy.infer(new_nodes) == model.infer(new_nodes)


def test_a_warm_start_takes_a_model_and_the_options_that_it_needs():
    needed = {"dim": 8, "shared_table": True, "optimizer": "adagrad", "lr": 0.1, "smooth": 0, "types": "a,b"}
    others = {"walks": 2, "walk_length": 10, "threads": 1}
    first = pglite.train(sample_edges(), **needed, **others)
    first.save("first")
    expected = rows_of(pglite.train(sample_edges(), warm_start="first", **needed, **others))
    for last in (first, pglite.load("first"), "first"):
        assert rows_of(pglite.train(sample_edges(), warm_start=last, **others)) == expected
    with pytest.raises(pglite.ConfigError, match="expected --dim 8, as in <model>, found 16"):
        pglite.train(sample_edges(), warm_start=first, dim=16)


def test_list_options_take_lists():
    listed = {"metapaths": [["user", "item", "user"], "item-user-item"], "exclude_pairs": [("user", "user")]}
    model = pglite.train(DATA / "config.yaml", **listed, slots=np.array(["tags"]), **QUICK)
    options = model.report["options"]
    assert options["metapaths"] == "user-item-user,item-user-item"
    assert (options["exclude_pairs"], options["slots"]) == ("user-user", "tags")
    graph = pglite.load_graph(
        sample_edges(), columns=["target", 1], nodes={"id": [1], "x": ["1,2"]}, float_features={"x": 2}
    )
    assert graph.slots == {"x": "float"}


def test_the_options_stand_in_the_signature_and_the_help():
    parameters = inspect.signature(pglite.train).parameters
    assert list(parameters) == ["source", "output", *train_options()]
    assert parameters["dim"].default == 128
    assert parameters["walks"].default is None  # It is chosen from the graph.
    assert "Numbers in each embedding." in pglite.train.__doc__
    assert "walks" not in inspect.signature(pglite.load_graph).parameters


def test_the_keywords_for_type_checkers_match_the_options():
    """Run scripts/make_keywords.py if this fails."""
    assert Path(keywords.__file__).read_text() == runpy.run_path(ROOT / "scripts/make_keywords.py")["source"]()


@pytest.mark.parametrize(
    ("setup", "is_shown"), [("", True), ("logging.getLogger('pglite').setLevel(logging.ERROR)", False)]
)
def test_a_plain_script_shows_warnings_and_progress(setup, is_shown):
    program = f"""
import logging, pglite, pglite._support.progress
pglite._support.progress._LOG_SECONDS = 0
{setup}
pglite.train([(1, 2, 0.5), (2, 3, 2.0)], dim=4)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert ("unused-weights" in done.stderr, "train: 100%" in done.stderr) == (is_shown, is_shown)
    assert done.stdout == ""
