"""Lists as a shop needs them: filters, sessions, unknown ids and explanations, with and without times."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support import call, frame, lists_of, shop_edges

import pglite

EDGES = shop_edges()
ITEMS = np.unique(EDGES[:, 1])
NODES = {
    "item_id": ITEMS,
    "colour": [("red", "blue", "green", "grey", "pink")[item % 5] for item in ITEMS],
    "tags": [[f"t{item % 4}", f"u{item % 7}"] for item in ITEMS],
    "in_stock": ITEMS % 7 < 4,
    "year": 2020 + ITEMS % 11,
    "size": ITEMS % 13 / 10,
    "secret": [f"s{item % 2}" for item in ITEMS],
}
SLOTS = "colour,tags,in_stock,year,size"


@pytest.fixture(scope="module", params=["times", "no times"])
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop") / "out"
    times = {"time": np.arange(len(EDGES))} if request.param == "times" else {}
    pglite.train(frame(EDGES, **times), folder, task="recommend", dim=16, nodes=NODES, slots=SLOTS)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return pglite.load(folder)


def own_items(user):
    return set(EDGES[EDGES[:, 0] == user, 1].tolist())


def test_seen_items_come_back_only_if_asked_for_and_dislikes_never():
    liked = np.arange(len(EDGES)) % 9 > 0
    model = pglite.train(frame(EDGES, liked=liked), task="recommend", dim=16)
    disliked = set(EDGES[(EDGES[:, 0] == 0) & ~liked, 1].tolist())
    everything = set(EDGES[liked, 1].tolist())
    assert disliked & everything
    assert set(lists_of(model.recommend([0], k=999, include_seen=True))[0]) == everything - disliked
    session = {"user": [900, 900], "item": [2, 8], "liked": [True, False]}
    assert set(lists_of(model.recommend(edges=session, k=999, include_seen=True))[900]) == everything - {8}
    assert not disliked & set(model.recommend([0], k=999, explain=True)["because"].to_pylist())


@pytest.mark.parametrize(
    ("filters", "passes"),
    [
        ({"only": [*range(0, 180, 5), 9999]}, lambda item: item % 5 == 0),
        ({"where": {"colour": "blue"}}, lambda item: item % 5 == 1),
        ({"where": {"colour": ["red", "pink"], "tags": "t1"}}, lambda item: item % 5 in (0, 4) and item % 4 == 1),
        ({"where": {"in_stock": True}, "only": np.arange(90)}, lambda item: item % 7 < 4 and item < 90),
        ({"where": {"in_stock": "false"}}, lambda item: item % 7 >= 4),
        ({"where": {"year": 2023}}, lambda item: item % 11 == 3),
        ({"where": {"size": "0.30"}}, lambda item: item % 13 == 3),
        ({"where": {"colour": "mauve"}}, lambda item: False),
        ({"only": []}, lambda item: False),
    ],
)
def test_a_filtered_list_is_the_best_of_what_passes(model, filters, passes):
    for ask in (
        lambda **more: model.recommend([3, 4], **more),
        lambda **more: model.recommend(edges=[(3, 1), (4, 2)], **more),
        lambda **more: model.neighbors([3, 4], node_type="item", among="item", **more),
    ):
        expected = {source: [*filter(passes, own)][:6] for source, own in lists_of(ask(k=999)).items()}
        assert lists_of(ask(k=6, **filters)) == {source: own for source, own in expected.items() if own}


def test_a_column_that_was_left_out_is_not_kept(model, folder):
    with pytest.raises(pglite.ConfigError, match=r"--where: expected one of the slots .*'colour'"):
        model.recommend([3], where={"secret": "s1"})
    assert b"secret" not in (folder / "model/slot_values.arrow").read_bytes()


def test_excluded_pairs_leave_their_own_lists_only(model):
    whole = lists_of(model.recommend([3, 4], k=12))
    pairs = {"user": [3, 3, 3, 777], "item": [whole[3][0], whole[3][2], 9999, whole[4][0]]}
    expected = {3: [whole[3][1], *whole[3][3:]], 4: whole[4][:10]}
    for form in (pairs, pd.DataFrame(pairs).assign(note="x"), list(zip(*pairs.values(), strict=True))):
        assert lists_of(model.recommend([3, 4], exclude=form)) == expected
    for_all = lists_of(model.recommend([3, 4], exclude=[whole[3][0], whole[4][0]]))
    assert not {whole[3][0], whole[4][0]} & {*for_all[3], *for_all[4]}
    session = {"session": ["a", "b"], "item": [2, 2]}
    first = lists_of(model.recommend(edges=session))["a"]
    lists = lists_of(model.recommend(edges=session, exclude={"session": ["b"], "item": first[:1]}))
    assert (lists["a"], lists["b"][:9]) == (first, first[1:])


def test_a_session_moves_a_known_users_list(model):
    def share_of_group(table):
        return np.mean(np.array(table["neighbor_id"]) % 6 == 4)

    before = model.recommend([3])
    session = [4, 10, 16, 22, 28, 34, 40, 46, 52, 58]
    after = model.recommend(edges={"user": [3] * len(session), "item": session})
    assert share_of_group(after) >= share_of_group(before) + 0.3
    assert not (own_items(3) | {*session}) & set(after["neighbor_id"].to_pylist())
    assert model.recommend([3]) == before
    assert lists_of(model.recommend(edges={"user": [3], "item": [9999]})) == lists_of(before)


@pytest.mark.parametrize(
    ("session", "key"),
    [
        ([2, 8, 15], "session"),
        (np.array([2, 8, 15]), "session"),
        ({"item": [2, 8, 15]}, "session"),
        (pd.DataFrame({"item": [2, 8, 15], "time": [5, 6, 7]}), "session"),
        (pa.table({"session": ["s-1"] * 3, "item": [2, 8, 15]}), "s-1"),
        ({"visit": ["s-1"] * 3, "item": [2, 8, 15]}, "s-1"),
        ({"user": ["900"] * 3, "item": ["2", "8", "15"]}, 900),
        ([("x", 2), ("x", 8), ("x", 15)], "x"),
        ("2\n8\n15\n", "session"),
        ("item\n2\n8\n15\n", "session"),
        ("\ufeffitem_id\r\n2\r\n8\r\n15\r\n", "session"),
        ("item,time\n2,5\n8,6\n15,7\n", "session"),
        ("user,item\nguest,2\nguest,8\nguest,15\n", "guest"),
        ("session_id,item,time\na7,2,5\na7,8,6\na7,15,7\n", "a7"),
        ("item;cookie\n2;a7\n8;a7\n15;a7\n", "a7"),
        ("a7\t2\na7\t8\na7\t15\n", "a7"),
        ("900\t2\n900\t8\n900\t15\n", 900),
    ],
)
def test_a_session_may_have_any_key_or_none(model, write, session, key, caplog):
    expected = model.recommend(edges={"user": [900] * 3, "item": [2, 8, 15]})
    table = model.recommend(edges=write(session) if isinstance(session, str) else session)
    assert table["id"].unique().to_pylist() == [key]
    assert table.drop(["id"]) == expected.drop(["id"])
    assert not caplog.text


def test_times_put_a_session_in_order_and_a_basket_has_none(model, write):
    def scores(items, times):
        quick = model.recommend(edges={"user": [900] * 3, "item": items, "time": times})
        rows = "".join(f"900,{item},{time}\n" for item, time in zip(items, times, strict=True))
        assert model.recommend(edges=write(f"user,item,time\n{rows}")) == quick
        return quick["score"].to_pylist()

    assert scores([2, 9, 16], [1, 2, 3]) == scores([16, 2, 9], [3, 1, 2])
    assert scores([2, 9, 16], [1, 1, 1]) == scores([16, 2, 9], [1, 1, 1])


def test_unknown_ids_fail_or_are_skipped_or_get_a_marked_list(model, caplog):
    known = model.recommend([3, 4])
    with pytest.raises(pglite.DataError, match=r"found '999'.*--unknown"):
        model.recommend([3, 999, 4])
    assert model.recommend([3, 999, 4], unknown="skip") == known
    assert "get no list: 1, such as '999'" in caplog.text
    assert len(model.recommend([999], unknown="skip")) == len(model.recommend(edges=[9999], unknown="skip")) == 0
    table = model.recommend([3, 999, 4], unknown="popular", explain=True)
    assert table["fallback"].to_pylist() == [False] * 10 + [True] * 10 + [False] * 10
    assert table["because"].null_count == 10
    lists = lists_of(table)
    assert {3: lists[3], 4: lists[4]} == lists_of(known)
    degrees = np.bincount(EDGES[-100 if model.report["history"] else 0 :, 1], minlength=180)
    assert degrees[lists[999]].mean() > 1.8 * degrees.mean()
    guests = lists_of(model.recommend(["3", "guest"], unknown="popular", where={"colour": "red"}, k=2))
    assert [item % 5 for own in guests.values() for item in own] == [0] * 4
    assert list(guests) == ["3", "guest"]
    assert lists_of(model.recommend(edges={"user": [900], "item": [9999]}, unknown="popular"))[900] == lists[999]
    with pytest.raises(pglite.ConfigError, match="--unknown"):
        model.recommend([3], unknown="guess")


def test_a_row_is_explained_by_an_event_of_its_own_kind(model):
    table = model.recommend(edges=[1, 2, 7, 8], k=12, explain=True)
    assert table.drop(["because"]) == model.recommend(edges=[1, 2, 7, 8], k=12)
    assert np.mean(np.array(table["because"]) % 6 == np.array(table["neighbor_id"]) % 6) > 0.8
    assert all(row["because"] in own_items(row["id"]) for row in model.recommend(range(30), explain=True).to_pylist())


def test_threads_get_the_answers_that_one_does(folder, model):
    requests = [{"ids": [user], "explain": True, "where": {"in_stock": True}} for user in range(40)]
    requests += [{"edges": [(user, 2), (user, 9)]} for user in range(40)] + [{"ids": range(99)}] * 8
    expected = [model.recommend(**request) for request in requests]
    fresh = pglite.load(folder)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda request: fresh.recommend(**request), requests)) == expected


def test_the_command_takes_every_option(folder, model, write):
    only = write("item_id\n" + "".join(f"{item}\n" for item in range(120)), "stock.csv")
    best = lists_of(model.recommend([3], only=Path(only), where={"colour": ["red", "blue"]}, include_seen=True))[3]
    flags = ["--only", only, "--where", "colour=red", "--where", "colour=blue", "--include-seen", "--explain", "-k", 2]
    flags += ["--exclude", write(f"user,item\n3,{best[0]}\n", "no.csv"), "--unknown", "popular", "--encoding", "cp1252"]
    done = call("recommend", folder, "--ids", write("3\nguest\n", "ids.txt"), *flags)
    header, *rows = (line.split("\t") for line in done.stdout.splitlines())
    assert header[-3:] == ["score", "because", "fallback"]
    assert [int(row[2]) for row in rows[:2]] == best[1:3]
    assert [row[-1] for row in rows] == ["false", "false", "true", "true"]
    assert rows[-1][-2] == ""
    done = call("neighbors", folder, 3, "--type", "item", "--among", "item", "--only", only, "--where", "year=2021")
    assert {int(line.split("\t")[2]) % 11 for line in done.stdout.splitlines()[1:]} == {1}
    assert "expected SLOT=VALUE" in call("recommend", folder, 3, "--where", "colour").stderr


def test_a_return_stays_out_through_the_nights_until_it_is_bought_again():
    def can_list(model):
        return EDGES[0, 1] in lists_of(model.recommend([0], k=999, include_seen=True))[0]

    returned = frame(np.r_[EDGES, EDGES[:1]], liked=np.arange(len(EDGES) + 1) < len(EDGES))
    model = pglite.train(returned, task="recommend", dim=8)
    assert not can_list(model)
    model = pglite.train(frame(EDGES[1:], liked=np.ones(len(EDGES) - 1, bool)), warm_start=model, gate=False)
    assert not can_list(model)
    assert can_list(pglite.train(frame(EDGES, liked=np.ones(len(EDGES), bool)), warm_start=model, gate=False))


def test_the_short_forms_of_a_session_mean_the_long_one(model):
    known = model.recommend(edges={"user": [3, 3], "item": [4, 10]})
    assert model.recommend(edges={3: [4, 10]}) == model.recommend(edges={"user": 3, "item": [4, 10]}) == known
    for form in (pd.Series([4, 10], index=[5, 9]), pa.array([4, 10]), pd.DataFrame({"sku": [4, 10], "time": [1, 2]})):
        assert model.recommend(edges=form) == model.recommend(edges=[4, 10])
    assert model.recommend([3], exclude={4, 10}) == model.recommend([3], exclude=[4, 10])
    assert model.recommend([3], exclude=[]) == model.recommend([3])
    assert model.recommend(edges=[], unknown="popular")["fallback"].to_pylist() == [True] * 10
    assert list(lists_of(model.recommend([3, "x", -1], unknown="popular"))) == ["3", "x", "-1"]


def test_a_session_may_be_a_config(model, write):
    config = {"edges": str(write("user,item\n3,4\n3,10\n", "clicks.csv"))}
    assert model.recommend(edges=config) == model.recommend(edges={3: [4, 10]})


def test_exclusions_are_never_silently_without_effect(model, caplog):
    with pytest.raises(pglite.DataError, match="expected one column of keys or none, found 'reason'"):
        model.recommend([3], exclude={"item": [4], "reason": ["recalled"]})
    model.recommend([3], exclude=[(777, 4)])
    assert "no key of a source that is known" in caplog.text
    model.recommend([3], exclude=[(3, 9999)])
    assert "no target that the model knows" in caplog.text


@pytest.mark.parametrize("text", ["SKU\n4\n10\n", "SKU,Stock Qty\n4,7\n10,9\n", ",Qty,Item SKU\n0,7,4\n1,9,10\n"])
def test_a_table_of_stock_is_a_list_of_ids(model, write, text, caplog):
    expected = model.recommend([3], only=[4, 10], include_seen=True)
    for only in (str(write(text, "stock.csv")), pd.read_csv("stock.csv")):
        assert model.recommend([3], only=only, include_seen=True) == expected
    assert not caplog.text


def test_only_takes_an_empty_file_but_none_of_foreign_ids(model, write):
    assert len(model.recommend([3], only=Path(write("")))) == 0
    with pytest.raises(pglite.DataError, match=r"line 1: .*found 'x1'"):
        model.recommend([3], only=Path(write("x1\nx2\n")))
    assert set(lists_of(model.neighbors([1], node_type="item", only=[2, 3]))[1]) == {2, 3}
