"""The limits that every warm start must keep unless it is told otherwise."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import QUICK, call, frame, make_older, report_of, sample_edges, shop_edges, snapshot_of

import pglite

LOG = shop_edges(n_users=400, n_each=20)
DAY = len(LOG) // 12
YESTERDAY = LOG[:-DAY]
METHODS = {"similarity": {"dim": 16}, "recommend": {"task": "recommend", "dim": 16}}


def shuffled(edges):
    return np.column_stack([edges[:, 0], np.random.default_rng(0).permutation(edges[:, 1])])


@pytest.fixture(scope="module", params=METHODS)
def last_night(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("night") / "out"
    pglite.train(frame(YESTERDAY), folder, types="user,item", **METHODS[request.param])
    return folder


@pytest.mark.parametrize(
    ("edges", "words"),
    [
        (LOG[: len(LOG) // 2], r"the edges of 'user-item' fell by 4\d"),
        (LOG[-DAY:], "the edges of 'user-item' fell by 9"),
        (shuffled(LOG), "the new edges of 'user-item' look random"),
        # A single day has so few edges that its AUC would lie within the noise of training from the limit.
        (np.r_[YESTERDAY, shuffled(LOG[-3 * DAY :])], "the new edges of 'user-item' look random"),
        (LOG + np.array([1000, 0]), "only 0.0% of the edges of 'user-item' link two nodes of the last run"),
        (np.r_[LOG, LOG], "rows of 'user-item' seem doubled"),
        (LOG[:, ::-1], "the sources and targets of 'user-item' seem swapped"),
    ],
    ids=["half", "last day", "shuffled", "shuffled day", "other ids", "doubled", "swapped"],
)
def test_a_broken_night_is_refused_until_the_gate_is_opened(last_night, edges, words):
    pglite.load(last_night).save("out")
    before = snapshot_of(Path("out"))
    with pytest.raises(pglite.GateError, match=f"(?s){words}.*--no-gate"):
        pglite.train(frame(edges), "out", warm_start="out")
    after = snapshot_of(Path("out"))
    assert json.loads(after.pop(Path("failed_report.json")))["failures"]
    assert after == before
    assert pglite.train(frame(edges), "out", warm_start="out", gate=False).report["gate"] == []


@pytest.mark.parametrize(
    "edges",
    [YESTERDAY, LOG, LOG[DAY:], np.r_[YESTERDAY, [[user, 0] for user in range(400)]], np.r_[LOG, LOG[:DAY] + 1000]],
    ids=["same", "grown", "slid", "promotion", "newcomers"],
)
def test_a_sound_night_passes(last_night, edges):
    checks = pglite.train(frame(edges), warm_start=last_night).report["gate"]
    assert {"input_changes", "max_drift", "max_collapse"} <= {
        check["option"] for check in checks if check["is_default"]
    }


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n_users", [4, 12, 40, 120])
def test_a_small_log_passes_from_its_first_rows_on(method, n_users):
    edges = shop_edges(n_users, 2 * n_users + 6, n_each=8)
    model = pglite.train(frame(edges[:n_users]), types="user,item", **METHODS[method])
    for night in (edges[: 3 * n_users], edges[:-n_users], edges[n_users // 2 :]):
        model = pglite.train(frame(night), warm_start=model)
    assert model.report["run"] == 4


def test_a_given_limit_replaces_its_default_and_outlasts_no_gate(last_night):
    half = frame(LOG[: len(LOG) // 2])
    assert pglite.train(half, warm_start=last_night, max_shrink=0.6).report["gate"][0]["limit"] == 0.6
    with pytest.raises(pglite.GateError, match=r"--max-shrink 0.1\)$"):
        pglite.train(half, warm_start=last_night, max_shrink=0.1, no_gate=True)


def test_the_sound_file_passes_after_a_doubled_one_was_let_through(last_night):
    model = pglite.train(frame(np.r_[LOG, LOG]), warm_start=last_night, gate=False)
    assert pglite.train(frame(LOG), warm_start=model).report["run"] == 3


def test_an_older_export_is_refused_and_a_rerun_is_not():
    def export(n_rows):
        return frame(LOG[:n_rows], time=1_700_000_000 + 60 * np.arange(n_rows))

    model = pglite.train(export(5000), types="user,item", time_column="time", **QUICK)
    assert pglite.train(export(5000), warm_start=model).report["run"] == 2
    assert pglite.validate(export(5000), warm_start=model).ok
    with pytest.raises(pglite.GateError, match="has gone back"):
        pglite.train(export(4900), warm_start=model)


def test_a_log_whose_sources_are_all_new_each_day_can_say_so(last_night):
    model = pglite.train(frame(LOG + np.array([1000, 0])), warm_start=last_night, max_shrink=1)
    assert pglite.train(frame(LOG + np.array([2000, 0])), warm_start=model).report["run"] == 3


@pytest.mark.parametrize("n_users", [3, 25])
def test_a_few_users_with_an_odd_day_do_not_fail_it(last_night, n_users):
    # Three in five of them turn to the next group's items.
    odd_day = [[user, (user + (user % 5 < 3)) % 6 + 6 * place] for user in range(n_users) for place in range(30)]
    assert pglite.train(frame(np.r_[YESTERDAY, odd_day]), warm_start=last_night).report["run"] == 2


def test_an_opened_gate_closes_again(write):
    def night(n_rows, *flags):
        write("".join(f"{user}\t{item + 1000}\n" for user, item in LOG[:n_rows]))
        return call("train", "edges.txt", "-o", "out", "--dim=16", *flags).returncode

    assert night(4000, "--no-gate") == 2
    assert night(4000) == night(2000, "--warm-start=out", "--no-gate") == 0
    assert night(1000, "--warm-start=out") == 1


def test_edges_that_were_never_predictable_fail_only_once():
    noise = np.random.default_rng(0).integers(0, 500, (9000, 2))
    pglite.train(noise[:5000], "out", dim=16)
    with pytest.raises(pglite.GateError, match="look random"):
        pglite.train(noise[:7000], "out", warm_start="out")
    pglite.train(noise[:7000], "out", warm_start="out", gate=False)
    pglite.train(noise, "out", warm_start="out")
    assert report_of()["scores"]["new_edges"]["by_edge_type"]["edge"]["auc"] == pytest.approx(0.5, abs=0.03)


def test_a_side_input_that_is_random_by_nature_blocks_nothing():
    shown = np.random.default_rng(0).integers(0, [400, 180], (9000, 2))

    def night(n_buys, n_shown):
        inputs = {"buys": LOG[:n_buys], "shown": shown[:n_shown]}
        return {"edges": [{"name": name, "path": frame(edges)} for name, edges in inputs.items()], "types": "user,item"}

    model = pglite.train(night(4000, 5000), dim=16)
    for sizes in ((4500, 7000), (5000, 9000)):
        model = pglite.train(night(*sizes), warm_start=model)
        assert model.report["scores"]["new_edges"]["by_edge_type"]["shown"]["auc"] < 0.53


def test_a_weak_night_that_passes_leaves_the_next_one_judged(last_night):
    weak = np.r_[YESTERDAY, shuffled(LOG[-DAY:])[:165], LOG[-15:]]
    model = pglite.train(frame(weak), warm_start=last_night)
    assert model.report["scores"]["new_edges"]["by_edge_type"]["user-item"]["auc"] < 0.55
    with pytest.raises(pglite.GateError, match="look random"):
        pglite.train(frame(shuffled(LOG)), warm_start=model)


def test_a_model_that_lacks_its_edges_still_judges_a_night_but_sets_no_standard():
    pglite.train(frame(YESTERDAY), "out", types="user,item", dim=16)
    make_older("out", "model/edges.arrow")
    with pytest.raises(pglite.GateError, match="look random"):
        pglite.train(frame(shuffled(LOG)), "out", warm_start="out")
    pglite.train(frame(YESTERDAY), "out", warm_start="out")
    scores = pglite.train(frame(LOG), warm_start="out").report["scores"]
    assert scores["new_edges"]["by_edge_type"]["user-item"]["usual_auc"] is None


def test_collapsed_vectors_are_refused():
    options = QUICK | {"smooth": 0, "nodes": {"id": range(1, 1241), "same": [1] * 1240}, "slot_weight": 1000}
    with pytest.raises(pglite.GateError, match="collapsed"):
        pglite.train(sample_edges(), warm_start=pglite.train(sample_edges(), **options), **options)


def test_a_column_that_was_not_used_may_go():
    nodes = {"id": range(1, 601), "tag": [node % 6 for node in range(600)]}
    model = pglite.train(sample_edges(), nodes=nodes | {"note": ["x"] * 600}, slots="tag", **QUICK)
    assert pglite.train(sample_edges(), nodes=nodes, warm_start=model).report["run"] == 2
