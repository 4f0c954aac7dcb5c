"""The profile of an input, what it shows by itself, and validate --against."""

import json
import shutil
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import DATA, QUICK, ROOT, call

import pglite

SHOP = {"types": "user,item", "columns": "user,item,amount", "weighted": True}
TIMED = SHOP | {"time_column": "time"}


def day(number, n_rows=1200):
    random = np.random.default_rng(number)
    return pd.DataFrame({
        "user": 1 + random.integers(2000, size=n_rows),
        "item": 5000 + (400 * random.random(n_rows) ** 2).astype(int),
        "amount": np.round(0.01 + random.lognormal(2, 1.5, n_rows), 2),
        "time": 86_400 * (20_000 + number) + np.sort(random.integers(86_400, size=n_rows)),
    })  # fmt: skip


def days(first, last):
    return pd.concat([day(number) for number in range(first, last + 1)], ignore_index=True)


def numbered(rows, n_parts=6, job=""):
    return {f"part-{number:05}{job}.csv": rows[number::n_parts] for number in range(n_parts)}


def spark(rows, n_parts):
    return numbered(rows, n_parts, f"-{uuid.uuid4()}-c000")


def dated(first, last):
    return {f"day=2024-03-{number:02}/data.csv": day(number) for number in range(first, last + 1)}


def regions(number):
    return {f"{name}-202403{number:02}.csv": day(number)[place::3] for place, name in enumerate(("asia", "eu", "us"))}


def without(parts, place):
    return {name: rows for name, rows in parts.items() if name != list(parts)[place]}


def changed(parts, place, **columns):
    name = list(parts)[place]
    return parts | {name: parts[name].assign(**columns)}


def with_target(rows, item, share):
    return rows.assign(item=rows["item"].mask(np.random.default_rng(0).random(len(rows)) < share, item))


def in_cents(rows):
    return 100 * rows["amount"]


def saved(parts, options=SHOP):
    """Each input gets a folder of its own. It has times only if `options` name them."""
    folder = Path(f"input-{len(list(Path().iterdir()))}")
    for name, rows in (parts if isinstance(parts, dict) else {"log.csv": parts}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        rows.drop(columns=[] if "time_column" in options else ["time"]).to_csv(folder / name, index=False)
    return folder


def compared(before, now, options=SHOP):
    return pglite.validate(saved(now, options), against=pglite.validate(saved(before, options), **options), **options)


def errors_of(report):
    return {problem.code for problem in report.problems if problem.severity == "error"}


ORDINARY = {
    "grown": (days(1, 5), days(1, 6)),
    "grown to twice": (day(1), days(1, 2)),
    "slid": (dated(1, 7), dated(2, 8)),
    "slid over a closed day": (dated(1, 7), dated(3, 7) | dated(9, 9)),
    "merged": (dated(1, 5), {"older.csv": days(1, 3)} | dated(4, 6)),
    "weekend": (numbered(day(1)), numbered(day(2, 400))),
    "monday": (regions(1) | {"us-20240301.csv": day(9, 30).assign(time=86_400 * 20_001)}, regions(2)),
    "fewer parts": (numbered(days(1, 5)), numbered(days(1, 6), 5)),
    "spark": (spark(days(1, 5), 8), spark(days(2, 6), 7)),
    "spark on a weekend": (spark(day(1), 8), spark(day(2, 500), 4)),
    "small": (day(1, 40), day(2, 15)),
    "bestseller": (day(1), with_target(day(2), 7777, 0.1)),
}
BROKEN = {
    "middle part": (numbered(day(1)), without(numbered(day(2)), 2), "missing-part"),
    "first part": (spark(day(1), 6), without(spark(day(2), 6), 0), "missing-part"),
    "last part": (spark(days(1, 20), 6), without(spark(days(1, 21), 6), -1), "missing-part"),
    "empty part": (numbered(day(1)), numbered(day(2)) | {"part-00005.csv": day(2)[:0]}, "missing-part"),
    "a day of a window": (dated(1, 7), without(dated(2, 8), 3), "missing-part"),
    "the newest day": (dated(1, 7), dated(2, 7), "missing-part"),
    "a region": (regions(1), without(regions(2), 1), "missing-part"),
    "doubled part": (dated(1, 3), dated(2, 4) | {"day=2024-03-04/retry.csv": day(4)[::-1]}, "doubled-part"),
    "a day appended twice": (days(1, 4), pd.concat([days(1, 5), day(5)]), "doubled"),
    "doubled export": (day(1), pd.concat([day(2), day(2)]), "doubled"),
    "cut": (days(1, 5), days(1, 2), "shrunk"),
    "cut, with many repeats": (pd.concat([days(1, 2)] * 3), days(1, 2), "shrunk"),
    "placeholder": (day(1), with_target(day(2), 7777, 0.2), "placeholder"),
    "a few zeros": (day(1), with_target(day(2), 0, 0.05), "placeholder"),
    "a part in cents": (numbered(day(1)), changed(numbered(day(2)), 3, amount=in_cents), "other-unit"),
    "all in cents": (day(1), day(2).assign(amount=in_cents), "other-unit"),
    "swapped": (days(1, 3), days(1, 4).assign(user=days(1, 4)["item"], item=days(1, 4)["user"]), "swapped"),
}


@pytest.mark.parametrize("options", [SHOP, TIMED], ids=["untimed", "timed"])
@pytest.mark.parametrize("case", ORDINARY)
def test_an_ordinary_day_passes(case, options):
    assert compared(*ORDINARY[case], options).problems == []


@pytest.mark.parametrize("case", BROKEN)
def test_a_broken_day_is_named(case):
    before, now, code = BROKEN[case]
    report = compared(before, now)
    assert (report.ok, code in errors_of(report)) == (False, True)


@pytest.mark.parametrize(("last", "words"), [(4, "has not advanced"), (3, "has gone back")])
def test_the_newest_time_must_advance(last, words):
    (problem,) = compared(days(2, 4), days(last - 2, last), TIMED).problems
    assert (problem.code, words in problem.message) == ("stale", True)


def test_a_timed_log_that_only_grows_may_lose_little():
    assert errors_of(
        compared(days(1, 9), days(1, 10).sample(frac=0.8, random_state=0).combine_first(day(1)[:1]), TIMED)
    ) == {"shrunk"}


def test_the_direction_of_one_type_is_compared():
    options = SHOP | {"types": "person,person", "directed": True}
    before, now, _ = BROKEN["swapped"]
    assert errors_of(compared(before, now, options)) == {"swapped"}


@pytest.mark.parametrize(
    ("parts", "types", "code"),
    [
        (without(spark(day(1), 6), 2), "user,item", "missing-part"),
        (numbered(day(1)) | {"part-00002 (1).csv": day(1)[2::6]}, "user,item", "doubled-part"),
        (changed(numbered(day(1), 2), 0, amount=in_cents), "user,item", "other-unit"),
        (with_target(day(1), 7777, 0.4), "user,item", "placeholder"),
        (day(1).assign(item=day(1)["user"]), "user,item", "self-loops"),
        (day(1).assign(item=day(1)["user"]), "person,person", "self-loops"),
    ],
)
def test_some_faults_show_in_one_input_and_fail_a_comparison_only_once(parts, types, code):
    options = SHOP | {"types": types}
    folder = saved(parts)
    report = pglite.validate(folder, **options)
    assert (report.ok, list(report.counts)) == (True, [code])
    assert not pglite.validate(folder, strict=True, **options).ok
    with pytest.raises(pglite.DataError, match=code):
        pglite.train(folder, strict=True, **options)
    assert code in errors_of(compared(day(0), parts, options))
    assert pglite.validate(folder, against=report, **options).ok


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda prices: prices * 1.3, None),
        (lambda prices: prices * 100, "other-unit"),
        (lambda prices: prices / 1000, "other-unit"),
        (lambda prices: np.where(np.arange(500) % 4, prices, np.nan), "gaps"),
        (lambda prices: np.where(np.arange(500) % 50, np.nan, prices), "shrunk"),
    ],
)
def test_a_node_table_alone_is_compared(change, code):
    prices = np.random.default_rng(0).lognormal(2, 1, 500)
    before = pglite.validate(nodes={"id": range(500), "price": prices})
    assert (before.ok, before.nodes, before.edges) == (True, 500, 0)
    report = pglite.validate(nodes={"id": range(500), "price": change(prices)}, against=before)
    assert code in errors_of(report) if code else report.ok


def test_a_relation_or_a_type_may_not_vanish():
    report = pglite.validate(DATA / "config.yaml")
    report.profile["counts"]["relation rows"]["returns"] = 300
    report.profile["counts"]["nodes"]["shop"] = 40
    messages = [problem.message for problem in pglite.validate(DATA / "config.yaml", against=report).problems]
    assert messages == [
        "the nodes of 'shop' fell by 100.0%, from 40 to 0",
        "the relation rows of 'returns' fell by 100.0%, from 300 to 0",
    ]


def test_the_profile(write):
    write("a,b,1\na,b,2\n", "parts/1.csv")
    write("a,c,3\nc,c,4\nd,b,50\n", "parts/2.csv")
    profile = pglite.validate("parts", directed=True, weighted=True, header=False).profile["edge_types"]["edge"]
    assert [profile[key] for key in ("edges", "pairs", "self_loops")] == [5, 4, 1]
    assert profile["sides"]["targets"] == {"nodes": 2, "hubs": [{"id": "b", "edges": 3}, {"id": "c", "edges": 2}]}
    assert [profile["weights"][key] for key in ("min", "median", "max")] == [1, 3, 50]
    assert [(part["name"], part["rows"], part["weights"]["max"]) for part in profile["parts"]] == [
        ("1.csv", 2, 2), ("2.csv", 3, 50),
    ]  # fmt: skip


def test_a_profile_is_bounded_and_a_long_window_still_slides(write):
    for number in range(230):
        write("".join(f"{number * 20 + row} {row}\n" for row in range(20)), f"parts/hour-{number}")
    before = pglite.validate("parts")
    assert (before.profile["edge_types"]["edge"]["n_parts"], len(before.profile["edge_types"]["edge"]["parts"])) == (
        230,
        200,
    )
    Path("parts/hour-0").rename("parts/hour-230")
    assert pglite.validate("parts", against=before).ok
    Path("parts/hour-100").unlink()
    assert errors_of(pglite.validate("parts", against=before)) == {"missing-part"}
    nodes = {"id": [1, 2]} | {f"x{number}": [0.5, 1.5] for number in range(300)}
    assert len(pglite.validate(nodes=nodes).profile["features"]) == 256


def test_a_hub_is_shown_as_inert_text():
    pd.DataFrame({"source": ["\x1b[2J[red]x"] * 2, "target": ["b", "c"]}).to_parquet("edges.parquet")
    printed = call("validate", "edges.parquet").stdout
    assert ("\\x1b[2J[red]x" in printed, "\x1b" in printed) == (True, False)


def test_a_model_stands_for_its_input_and_its_options():
    model = pglite.train(saved(days(1, 3)), "out", **SHOP, **QUICK)
    shutil.move("out/report.json", "report.json")
    sound = saved(days(1, 4))
    broken = saved(days(1, 4).assign(amount=in_cents))
    for against, options in (("out", {}), (model, {}), (Path("report.json"), SHOP)):
        assert pglite.validate(sound, against=against, **options).ok
        assert errors_of(pglite.validate(broken, against=against, **options)) == {"other-unit"}
    assert errors_of(pglite.validate(broken, warm_start="out")) == {"other-unit"}


@pytest.mark.parametrize("name", ["out", "out/report.json"])
def test_an_older_release_is_compared_by_its_counts(name):
    folder = ROOT / "tests/models/version-2"
    assert pglite.validate(folder / "config.yaml", against=folder / name).ok


def test_an_older_report_still_shows_a_cut_file(write):
    older = pglite.validate(saved(days(1, 3)), **SHOP).as_dict()
    del older["profile"]
    assert errors_of(pglite.validate(saved(day(1)), against=write(json.dumps(older), "old.json"), **SHOP)) == {"shrunk"}


@pytest.mark.parametrize("content", [None, "", "[1]", "{}", '{"nodes": 0}', '{"profile": {"counts": 1}}'])
def test_a_report_that_cannot_be_used_is_an_error_in_json(write, content):
    if content is not None:
        write(content, "old.json")
    done = call("validate", DATA / "edges.tsv", "--against", "old.json", "--json")
    (problem,) = json.loads(done.stdout)["problems"]
    assert (done.returncode, problem["code"], "old.json" in problem["message"]) == (1, "unreadable", True)


@pytest.mark.parametrize(
    "arguments",
    [[], ["--walks=3"], ["no.yaml"], [DATA / "edges.tsv", "--slots=a"], ["--nodes", DATA / "nodes.tsv", "--directed"]],
)
def test_a_wrong_call_is_an_error_in_json(arguments):
    done = call("validate", *arguments, "--json")
    assert (done.returncode, json.loads(done.stdout)["counts"]) == (2, {"option": 1})


def test_the_column_of_held_out_edges_is_read_as_in_training(write):
    write("user,item,day\n1,5,2024-01-01\n1,6,2024-01-02\n2,5,2024-01-01\n2,6,2024-01-03\n2,7,soon\n", "log.csv")
    config = write("edges: log.csv\ntypes: user,item\nholdout: 0.5\nholdout_by: day\n", "config.yaml")
    assert pglite.validate(config).counts == {"bad-time": 1}
    flags = {"types": "user,item", "holdout": 0.5, "holdout_by": "day", "max_bad_rows": 1}
    assert pglite.validate("log.csv", **flags).summary["held_out_edges"] == 2
