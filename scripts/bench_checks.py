"""How often validate --against refuses an ordinary day, and how often it catches a broken one. Needs the bench extra.

python scripts/bench_checks.py --graphs FOLDER [retail] [messages] [grocery] [ml1m] [generated]
"""

import shutil
import sys
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from measure import print_table, run_parts

import pglite

N_NIGHTS = 20
# Of each kind of input, this many nights with enough rows are broken too.
N_BROKEN = 2
FEWEST_ROWS = 500
DAY = 86_400
SPANS = {"growing": 10_000, "sliding": 7, "one day": 1}  # An input holds this many days.
LAYOUTS = ("one file", "dated parts", "numbered parts", "Spark")
RANDOM = np.random.default_rng(0)

Parts = dict[str, pd.DataFrame]


def cut(rows: pd.DataFrame, layout: str) -> Parts:
    if layout == "one file":
        return {"log.parquet": rows}
    if layout == "dated parts":
        return {f"day-{day}.parquet": part for day, part in rows.groupby("day")}
    n_parts = 8 if layout == "numbered parts" else int(RANDOM.integers(5, 12))
    job = "" if layout == "numbered parts" else f"-{uuid.UUID(bytes=RANDOM.bytes(16))}-c000"
    return {
        f"part-{number:05}{job}.parquet": part
        for number, part in rows.groupby(RANDOM.integers(n_parts, size=len(rows)))
    }


def broken(parts: Parts, options: dict) -> Iterator[tuple[str, Parts]]:
    def each(change: Callable[[pd.DataFrame], pd.DataFrame]) -> Parts:
        return {name: change(rows) for name, rows in parts.items()}

    def with_placeholder(share: float, placeholder: int, rows: pd.DataFrame) -> pd.DataFrame:
        return rows.assign(target=rows["target"].mask(RANDOM.random(len(rows)) < share, placeholder))

    if len(parts) > 1:
        name = list(parts)[RANDOM.integers(len(parts))]
        yield "a part missing", {other: rows for other, rows in parts.items() if other != name}
        yield "a part doubled", parts | {f"copy-{name}": parts[name]}
        yield "a part in cents", parts | {name: parts[name].assign(amount=100 * parts[name]["amount"])}
    yield "all doubled", each(lambda rows: pd.concat([rows, rows]))
    yield "all in cents", each(lambda rows: rows.assign(amount=100 * rows["amount"]))
    yield "40% to one id", each(partial(with_placeholder, 0.4, 123_456))
    yield "20% to one id", each(partial(with_placeholder, 0.2, 123_456))
    yield "5% to the id 0", each(partial(with_placeholder, 0.05, 0))
    yield "self-loops", each(lambda rows: rows.assign(target=rows["source"]))
    if options.get("directed"):
        yield "swapped", each(lambda rows: rows.assign(source=rows["target"], target=rows["source"]))


def check(work: Path, parts: Parts, options: dict, against: pglite.Report | None) -> pglite.Report:
    folder = work / "input"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    columns = ["source", "target", "amount", *(["time"] if "time_column" in options else [])]
    for name, rows in parts.items():
        rows[columns].to_parquet(folder / name, index=False)
    return pglite.validate(folder, against=against, columns=columns[:3], weighted=True, threads=1, **options)


def judge(work: Path, name: str, log: pd.DataFrame, options: dict) -> None:
    """Nights are drawn from the days that have rows. Every other one is read without its times."""
    days = np.unique(log["day"])
    passed: dict[str, Counter[bool]] = defaultdict(Counter)
    for (kind, span), layout in product(SPANS.items(), LAYOUTS):
        if (kind, layout) in (("one day", "dated parts"), ("growing", "dated parts")):
            continue
        n_broken = 0
        for night, place in enumerate(RANDOM.integers(8, len(days), N_NIGHTS)):
            given = options | ({"time_column": "time"} if night % 2 else {})
            last, today = (
                cut(log[log["day"].between(day - span + 1, day)], layout) for day in days[place - 1 : place + 1]
            )
            before = check(work, last, given, None)
            report = check(work, today, given, before)
            passed[f"ordinary, {kind}"][report.ok] += 1
            if report.problems:
                print(name, kind, layout, *report.problems, sep="; ", file=sys.stderr)
            if n_broken < N_BROKEN and min(before.edges, report.edges) >= FEWEST_ROWS:
                n_broken += 1
                for fault, parts in broken(today, given):
                    passed[fault][check(work, parts, given, before).ok] += 1
    print_table(name, ["Input", "Refused", "Of"], [[case, n[False], n.total()] for case, n in sorted(passed.items())])


def with_amounts(log: pd.DataFrame) -> pd.DataFrame:
    """The logs have no amounts, so these are made up, with a heavy tail."""
    return log.assign(amount=np.round(0.01 + RANDOM.lognormal(2.5, 1.5, len(log)), 2))


def bench_log(name: str, seconds: int, options: dict, work: Path, graphs: Path) -> None:
    """A day of the check is `seconds` long, or with 0 a sixtieth of the log."""
    rows = pd.read_csv(graphs / name / "train.tsv.gz", sep="\t").set_axis(["source", "target", "time"], axis=1)
    if rows["time"].dtype != np.int64:
        rows["time"] = pd.to_datetime(rows["time"]).astype("datetime64[s]").astype(np.int64)
    rows = rows.sort_values("time", kind="stable").tail(120_000)
    rows["target"] = rows["target"] if rows["target"].dtype == np.int64 else 1 + pd.factorize(rows["target"])[0]
    rows["day"] = rows["time"] // seconds if seconds else rows["time"].rank(method="min") * 60 // len(rows)
    judge(work, name, with_amounts(rows.astype({"day": int})), options)


def bench_generated(work: Path) -> None:
    """Popularity follows Zipf's law, weekends have 40% of the rows, and each day a new item has up to 8% of them."""
    for n_rows, options in ((100, {"types": "user,item"}), (3000, {"directed": True})):
        days = []
        for day in range(30):
            n = RANDOM.poisson(n_rows * (0.4 if day % 7 > 4 else 1))
            targets = np.exp(RANDOM.random(n) * np.log(n_rows)).astype(int)
            targets[RANDOM.random(n) < 0.08 * RANDOM.random()] = 10_000 + day
            times = DAY * (20_000 + day) + RANDOM.integers(DAY, size=n)
            sources = 1 + RANDOM.integers(2 * n_rows, size=n)
            days.append(pd.DataFrame({"source": sources, "target": targets, "time": times, "day": day}))
        judge(work, f"generated, {n_rows:,} rows a day", with_amounts(pd.concat(days, ignore_index=True)), options)


def main() -> None:
    shop = {"types": "user,item"}
    logs = {
        "retail": partial(bench_log, "dated_retail", DAY, shop),
        "messages": partial(bench_log, "dated_messages", DAY, {"directed": True}),
        "grocery": partial(bench_log, "dated_grocery", DAY, shop),
        "ml1m": partial(bench_log, "next_ml1m", 0, shop),
    }
    run_parts(__doc__, logs, {"generated": bench_generated})


if __name__ == "__main__":
    main()
