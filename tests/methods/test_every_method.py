"""What every method must do. A method is tested here as soon as it stands in METHODS."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from support import call, frame, report_of, rows_of, shop_edges, vectors_of

import pglite
from pglite.methods.choice import METHODS, selectors, train_options
from pglite.options.declaration import declared
from pglite.pipeline.checkpoints import DiskCheckpoints

EDGES = shop_edges()
N_GROUPS = 6
NEW_USER = {"user": [900, 900, 900], "item": [2, 8, 14]}


@pytest.fixture(params=METHODS, ids=lambda method: method.name)
def method(request):
    return request.param


@pytest.fixture
def train(method):
    name, value = method.selector
    if value is None:
        selector = declared(method.options_type)[name]
        value = getattr(
            selector.value_type, "values", [True] if selector.within is None else [max(selector.within[0], 3)]
        )
        value = "lightgcn" if "lightgcn" in value else value[0]  # The other layers need PyTorch.

    def train(edges=EDGES, output=None, **options):
        return pglite.train(frame(edges), output, **{name: value, "dim": 16, "threads": 1, **options})

    return train


def likeliest_group(model, vector):
    """The planted group whose items score highest with a user's vector."""
    items = np.unique(EDGES[:, 1])
    scores = model.vectors(items, node_type="item") @ np.float32(vector)
    return np.argmax([scores[items % N_GROUPS == group].mean() for group in range(N_GROUPS)])


def test_it_finds_the_planted_groups(train, method):
    model = train()
    assert model._contents.manifest.method is method
    assert set(model.embeddings()["status"].to_pylist()) == {"trained"}
    users = np.arange(60)
    groups = [likeliest_group(model, vector) for vector in model.vectors(users, node_type="user")]
    assert np.mean(groups == users % N_GROUPS) > 0.9


def test_a_seed_repeats_on_one_thread(train):
    first = vectors_of(train(seed=3))
    np.testing.assert_array_equal(vectors_of(train(seed=3)), first)
    assert not np.array_equal(vectors_of(train(seed=4)), first)


def test_every_copy_of_a_model_answers_alike(train):
    model = train()
    model.save("saved")
    for copy in (train(output="out"), pglite.load("out"), pglite.load("saved"), pickle.loads(pickle.dumps(model))):
        assert copy.embeddings().equals(model.embeddings())
        assert copy.infer(edges=NEW_USER).equals(model.infer(edges=NEW_USER))
    assert call("info", "out").returncode == call("report", "out").returncode == 0


def test_a_new_node_is_placed_by_its_edges(train):
    model = train()
    (row,) = model.infer(edges=NEW_USER).to_pylist()
    assert (row["type"], row["id"], row["status"]) == ("user", 900, "inferred")
    assert likeliest_group(model, row["embedding"]) == 2


def test_a_node_without_edges_is_placed_by_its_features(train):
    def users(ids):
        return {"user_id": ids, "taste": np.eye(N_GROUPS, dtype=np.float32)[np.array(ids) % N_GROUPS].tolist()}

    model = train(nodes=users([*range(240), 603]))
    vector, status = rows_of(model)["user", 603]
    assert (status, likeliest_group(model, vector)) == ("inferred", 3)
    assert likeliest_group(model, model.infer(users([604]))["embedding"][0].as_py()) == 4


def test_a_warm_start_adds_carries_and_hardly_moves(train):
    first = train(output="out")
    today = np.vstack([EDGES[EDGES[:, 0] != 7], np.column_stack(list(NEW_USER.values()))])
    second = pglite.train(frame(today), "out", warm_start="out", threads=1)
    rows = rows_of(second)
    assert rows["user", 7] == (rows_of(first)["user", 7][0], "carried")
    assert rows["user", 900][1] == "trained"
    assert second.report["scores"]["warm_start"]["drift"] < 0.3
    with pytest.raises(pglite.ConfigError, match="expected --dim 16"):
        train(warm_start="out", dim=8)


def test_a_run_that_stops_at_its_first_checkpoint_ends_as_an_unbroken_one(train, monkeypatch):
    unbroken = train()
    save = DiskCheckpoints.save

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(DiskCheckpoints, "is_due", lambda _: True)
        patch.setattr(DiskCheckpoints, "save", save_and_stop)
        with pytest.raises(KeyboardInterrupt):
            train(output="out")
    assert train(output="out", resume=True).embeddings().equals(unbroken.embeddings())
    assert report_of()["resumed_at"] is not None


def test_held_out_edges_are_ranked_better_than_by_popularity(train):
    scores = train(holdout=0.1).evaluate()["held_out"]
    assert scores["recall"] > scores["popularity"]["recall"]


def test_evaluate_gives_what_the_command_prints(train, write):
    model = train(output="out")
    train(output="other", seed=1)
    later = shop_edges(n_each=2, seed=1)
    write("user,item\n" + "".join(f"{user},{item}\n" for user, item in later), "later.csv")
    write("id,type,label\n" + "".join(f"{user},user,{user % N_GROUPS}\n" for user in range(240)), "labels.csv")
    printed = call("eval", "out", "--json", "--labels", "labels.csv", "--edges", "later.csv", "--against", "other")
    scores = json.loads(printed.stdout)
    assert scores["labels"]["micro_f1"] > 0.8
    assert model.evaluate(Path("labels.csv"), "later.csv", against="other") == scores
    labels = {"id": range(240), "type": ["user"] * 240, "label": np.arange(240) % N_GROUPS}
    assert train().evaluate(labels, frame(later), against=pglite.load("other")) == scores


def test_lists_have_the_scores_of_their_pairs(train):
    model = train()
    queries = {"node_type": "user", "among": "item"}
    lists = model.neighbors([3], metric="dot", **queries)
    if model.report["options"]["task"] == "recommend":
        lists = model.recommend([3])
        assert not set(lists["neighbor_id"].to_pylist()) & set(EDGES[EDGES[:, 0] == 3, 1].tolist())
        assert len(model.recommend([])) == 0
    np.testing.assert_allclose(model.score(3, lists["neighbor_id"]), lists["score"], rtol=1e-4, atol=1e-6)
    assert len(model.neighbors([], **queries)) == 0
    with pytest.raises(pglite.DataError, match="found '9999'"):
        model.neighbors([9999], **queries)


def test_an_option_that_it_does_not_declare_is_refused(train, method):
    taken = {*declared(method.options_type), *method.implied, *selectors()}
    for name, each in train_options().items():
        if name not in taken and each.default not in (None, False):
            with pytest.raises(pglite.ConfigError, match=f"--{name.replace('_', '-')} (needs|cannot be used with)"):
                train(**{name: each.default})


def test_its_report_names_only_its_own_options(train, method):
    assert train().report["options"].keys() <= declared(method.options_type).keys()


def test_its_options_clash_with_no_other_methods(method):
    assert {name: train_options()[name] for name in declared(method.options_type)} == declared(method.options_type)


def test_none_leaves_a_chosen_option_as_it_is(train):
    assert train(smooth=None, walks=None).embeddings().equals(train().embeddings())
    assert call("train", "edges.tsv", "-o", "out", "--no-smooth").returncode == 2
