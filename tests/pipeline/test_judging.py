"""Holding out by time, scores beside popularity's, and the gate on their ratio."""

import json
from datetime import UTC, date, datetime, timedelta, timezone
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import DATA, QUICK, call, frame, report_of, sample_edges, shop_edges

import pglite

EDGES = shop_edges()
SHOP = {"task": "recommend", "types": "user,item", "dim": 16}
BY_TIME = QUICK | {"types": "user,item", "holdout": 0.2, "holdout_by": "when", "overwrite": True}
# Each of six users has ten items, and the two with the highest days come first in the file.
DAYS = [(user, item, 20 - item) for user in range(6) for item in range(10)]
LATEST = {(user, item) for user in range(6) for item in (0, 1)}


@pytest.fixture(autouse=True)
def _few_trials(monkeypatch):
    monkeypatch.setattr("pglite.training.propagation.search._EFFORT", 1)


def held_out(output="out"):
    rows = pq.read_table(f"{output}/held_out.parquet").to_pylist()
    return {
        (row["source"], row["target"]) for row in rows if (row["source_type"], row["target_type"]) == ("user", "item")
    }


def noon(day):
    return datetime(2024, 2, 15, 12, tzinfo=UTC) + timedelta(days=day)


@pytest.mark.parametrize(
    "spell",
    [
        lambda day: day - 15,
        lambda day: 1_700_000_000_000 + day,
        lambda day: f"{day / 7:.3e}",
        lambda day: noon(day).date(),
        lambda day: f"{noon(day):%Y/%m/%d %H:%M}",
        lambda day: f'"{noon(day):%Y-%m-%d %H:%M:%S} UTC"',
        lambda day: (
            (noon(0) + timedelta(hours=day)).astimezone(timezone(timedelta(hours=15 - 2 * day + 12))).isoformat()
        ),
    ],
)
def test_each_sources_latest_edges_are_held_out(write, spell):
    text = "".join(f"{user},{item},{spell(day)}\r\n" for user, item, day in DAYS)
    pglite.train(write(f"user,item,when\n# a remark\n{text}"), "out", strict=False, **BY_TIME)
    assert held_out() == LATEST


@pytest.mark.parametrize("spell", [noon, lambda day: date(2024, 1, day), float, lambda day: f"2024-01-{day}"])
def test_tables_hold_times_of_any_kind(spell):
    users, items, days = zip(*DAYS, strict=True)
    pglite.train(pa.table({"when": list(map(spell, days)), "source": users, "target": items}), "out", **BY_TIME)
    assert held_out() == LATEST


def test_small_shares_add_up_and_no_source_loses_all_its_edges(write):
    edges = np.r_[EDGES, [[1000 + user, 0] for user in range(200)]]
    text = "".join(f"{user}\t{item}\t{time}\n" for time, (user, item) in enumerate(edges))
    pglite.train(write(text), "out", **BY_TIME | {"holdout": 0.04, "holdout_by": "3"})
    last_items = dict(EDGES.tolist())
    assert held_out() <= set(last_items.items())
    assert len(held_out()) == pytest.approx(0.04 * len(EDGES), rel=0.2)


def test_a_pair_goes_by_its_first_time_and_leaves_every_edge_type(write):
    write("user,item,when\n" + "".join(f"{user},{item},{day}\n" for user, item, day in [*DAYS, (0, 9, 99)]), "buys.csv")
    write("user,item\n0,0\n0,5\n", "views.csv")
    config = write("edges: [{name: buys, path: buys.csv}, {name: views, path: views.csv}]", "config.yaml")
    pglite.train(config, "out", **BY_TIME)
    assert held_out() == LATEST
    with pytest.raises(pglite.DataError, match="found it in none"):
        pglite.train(config, "out", **BY_TIME | {"holdout_by": "day"})


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("1,2,2024-01-05\n1,3,05/01/2024\n", "line 3: expected a time.*found '05/01/2024'"),
        ("1,2,5\n1,3,\n", "line 3: expected a time"),
        ("1,2,2024-01-05\n1,3,20240106\n", "line 3: expected a time of the form YYYY-MM-DD"),
        ("1,2,5\n1,3,nan\n", "line 3: expected a time"),
    ],
)
def test_a_bad_time_is_a_bad_row(write, rows, words):
    edges = write(f"user,item,when\n{rows}")
    with pytest.raises(pglite.DataError, match=words):
        pglite.train(edges, **BY_TIME | {"overwrite": False})
    assert len(pglite.train(edges, "out", max_bad_rows=1, **BY_TIME).embeddings()) == 2


def test_a_wrong_time_column_is_refused(write):
    edges = write("user,item,day\n1,2,3\n")
    with pytest.raises(pglite.DataError, match=r"--holdout-by to give a position .* 'day'"):
        pglite.train(edges, "out", **BY_TIME)
    with pytest.raises(pglite.DataError, match="expected a column of weights"):
        pglite.train(edges, "out", weighted=True, **BY_TIME | {"holdout_by": "day"})
    with pytest.raises(pglite.ConfigError, match="--holdout-by needs --holdout"):
        pglite.train(edges, holdout_by="day")


def test_other_times_make_another_run():
    pglite.train(frame(EDGES, when=np.arange(len(EDGES))), "out", **BY_TIME)
    with pytest.raises(pglite.ConfigError, match="has changed"):
        pglite.train(frame(EDGES, when=-np.arange(len(EDGES))), "out", **BY_TIME | {"resume": True, "overwrite": False})


def plain_metrics(score_of, items, known, tested, k=20):
    recalls, ndcgs, listed = [], [], set()
    for user, wanted in tested.items():
        top = sorted(items - known[user], key=lambda item: -score_of(user, item))[:k]
        listed.update(top)
        recalls.append(len(wanted & set(top)) / len(wanted))
        gain = sum(1 / np.log2(2 + place) for place, item in enumerate(top) if item in wanted)
        ndcgs.append(gain / sum(1 / np.log2(2 + place) for place in range(min(k, len(wanted)))))
    hit_rate = np.mean(np.array(recalls) > 0)
    return {
        "recall": np.mean(recalls),
        "ndcg": np.mean(ndcgs),
        "hit_rate": hit_rate,
        "coverage": len(listed) / len(items),
    }


def test_the_forward_direction_has_the_scores_of_a_plain_ranking_and_of_popularity():
    pglite.train(frame(EDGES), "out", holdout=0.1, **SHOP)
    held = held_out()
    model = pglite.train(frame(np.array([edge for edge in EDGES if tuple(edge) not in held])), **SHOP)
    scores = {(row["id"], row["neighbor_id"]): row["score"] for row in model.recommend(k=200).to_pylist()}
    known, tested = {user: set() for user in range(240)}, {}
    for user, item in EDGES.tolist():
        (tested.setdefault(user, set()) if (user, item) in held else known[user]).add(item)
    items = set(EDGES[:, 1].tolist())
    headline = report_of()["scores"]["held_out"]
    forward, backward = headline["by_edge_type"]
    expected = plain_metrics(lambda user, item: scores[user, item], items, known, tested)
    assert {name: forward[name] for name in expected} == pytest.approx(expected, abs=1e-6)
    counts = {item: sum(item in own for own in known.values()) for item in items}
    # Ties count half, so popularity's scores lie between those of losing and of winning every tie.
    low, high = (
        plain_metrics(
            lambda user, item, bonus=bonus: counts[item] + bonus * (item in tested[user]), items, known, tested
        )
        for bonus in (-0.5, 0.5)
    )
    for name in ("recall", "ndcg", "hit_rate"):
        assert low[name] <= forward["popularity"][name] <= high[name] < 0.3
    assert (backward["direction"], backward["source_type"], backward["edges"]) == ("backward", "item", len(held))
    assert headline == forward | {"k": 20, "by_edge_type": [forward, backward], "with_repeats": None, "relations": None}

    assert [(band["min_edges"], band["max_edges"]) for band in forward["by_activity"]] == [(4, 10), (11, 30)]
    for band in forward["by_activity"]:
        own = {user: own for user, own in tested.items() if band["min_edges"] <= len(known[user]) <= band["max_edges"]}
        expected = plain_metrics(lambda user, item: scores[user, item], items, known, own)
        assert (band["sources"], band["ndcg"]) == (len(own), pytest.approx(expected["ndcg"], abs=1e-6))


@pytest.mark.parametrize("directed", [False, True])
def test_each_edge_type_has_scores_of_its_own(directed):
    pglite.train(DATA / "config.yaml", "out", holdout=0.2, directed=directed, **QUICK)
    groups = [(each["edge_type"], each["direction"]) for each in report_of()["scores"]["held_out"]["by_edge_type"]]
    undirected = [("buys", "forward"), ("buys", "backward"), ("follows", "both")]
    assert groups == ([("buys", "forward"), ("follows", "forward")] if directed else undirected)


def test_a_directed_graph_is_judged_on_edges_that_exist():
    edges = sample_edges()
    links = pglite.train(edges, "out", holdout=0.2, directed=True, min_auc=0.5, **QUICK).report["scores"]["held_out"]
    held = pq.read_table("out/held_out.parquet").to_pydict()
    pairs = set(zip(held["source"], held["target"], strict=True))
    assert pairs <= set(zip(edges["source"], edges["target"], strict=True))
    assert 0.9 * len(pairs) < links["edges"] <= len(pairs)
    assert report_of()["gate"][0]["value"] == links["auc"] == links["by_edge_type"][0]["auc"]


def test_eval_leaves_out_a_recommenders_own_edges(write):
    pglite.train(frame(EDGES[:-240]), "out", **SHOP)
    for name, edges in (("known.tsv", EDGES[:-240]), ("test.tsv", EDGES[-240:])):
        write("".join(f"{user}\t{item}\n" for user, item in edges), name)
    alone = json.loads(call("eval", "out", "--edges", "test.tsv", "--json").stdout)["edges"]
    assert (
        alone
        == json.loads(call("eval", "out", "--edges", "test.tsv", "--known-edges", "known.tsv", "--json").stdout)[
            "edges"
        ]
    )
    assert alone["recall"] > 2 * alone["popularity"]["recall"]


@pytest.mark.parametrize("warm", [False, True])
def test_a_night_with_shuffled_items_fails_the_lift_and_a_sound_one_passes(warm):
    options = SHOP | {"holdout": 0.1, "min_lift": 1.2, "overwrite": True}
    pglite.train(frame(EDGES[:-100]), "out", **options)
    published = Path("out/embeddings.parquet").read_bytes()
    options |= {"warm_start": "out", "gate": False} if warm else {}
    shuffled = {"user": EDGES[:, 0], "item": np.random.default_rng(0).permutation(EDGES[:, 1])}
    with pytest.raises(pglite.GateError, match=r"user to item\) is .* popularity's is .* \(--min-lift 1.2\)"):
        pglite.train(shuffled, "out", **options)
    assert Path("out/embeddings.parquet").read_bytes() == published
    pglite.train(frame(EDGES), "out", **options)
    lift = report_of()["gate"][0]
    assert (lift["option"], lift["passed"], lift["value"] > 2) == ("min_lift", True, True)


def test_the_page_shows_baselines_the_gate_and_lists_as_text():
    edges = {"user": [f"<u{user}>" for user in EDGES[:, 0]], "item": [f"<i{item}>" for item in EDGES[:, 1]]}
    pglite.train(edges, "out", holdout=0.1, min_lift=1.2, **SHOP)
    with pytest.raises(pglite.GateError):
        pglite.train(edges, "out", holdout=0.1, min_lift=99, overwrite=True, **SHOP)
    assert call("report", "out").returncode == 0
    page = Path("out/report.html").read_text()
    baseline = report_of()["scores"]["held_out"]["by_edge_type"][0]["popularity"]["recall"]
    for words in ("passed the gate", "<td>99</td>", "FAILED", f"<td>{baseline:.4f}</td>", "is recommended", "&lt;i"):
        assert words in page
    assert "<u" not in page.replace("<ul>", "")


def test_a_warm_start_never_holds_out_what_the_last_run_trained_on():
    when = np.arange(len(EDGES))
    pglite.train(frame(EDGES, when=when), "out", **BY_TIME)
    first = held_out()
    for other_times in (when % 2, when[::-1].copy()):
        pglite.train(
            frame(EDGES, when=other_times), "next", warm_start="out", gate=False, **BY_TIME | {"holdout_by": "3"}
        )
        assert held_out("next") < first
        assert not any("too high" in warning for warning in report_of("next")["warnings"])
    pglite.train(frame(EDGES, when=when), "next", warm_start="out", **BY_TIME)
    assert held_out("next") == first
