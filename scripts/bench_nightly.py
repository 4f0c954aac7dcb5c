"""Warm starts: their quality, how much of their lists they replace, and the default gate. Needs the bench extra.

python scripts/bench_nightly.py --graphs FOLDER [warm] [lists] [gate]
"""

import json
import shutil
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import pandas as pd
from implicit.als import AlternatingLeastSquares
from measure import THREADS, pglite_train, print_table, report_of, run_parts, write_edges
from scipy import sparse
from scoring import micro_f1
from threadpoolctl import threadpool_limits

import pglite

N_NIGHTS = 20
WEEK = 7
NIGHTLY_SHARE = 0.03
SAMPLES = Path(__file__).parents[1] / "data"
SHOP = {"task": "recommend", "types": "user,item", "threads": THREADS}


def write_night(work: Path, cora: Path, night: int) -> None:
    """Write cora without a twentieth of its nodes, which is another twentieth each night. Line i describes node i."""
    nodes = (cora / "nodes.tsv").read_text().splitlines(keepends=True)
    labels = (cora / "labels.tsv").read_text().splitlines(keepends=True)
    edges = np.loadtxt(cora / "edges.tsv", np.uint64)
    shuffled = np.random.default_rng(0).permutation(len(nodes))
    absent = np.array_split(shuffled, 20)[night % 20]
    present = np.setdiff1d(shuffled, absent)
    kept_edges = edges[~np.isin(edges, absent).any(axis=1)]
    write_edges(work / "edges.tsv", kept_edges)
    (work / "nodes.tsv").write_text("".join(nodes[node] for node in present))
    (work / "labels.tsv").write_text("".join(labels[node] for node in np.unique(kept_edges)))


def bench_warm(work: Path, graphs: Path) -> None:
    edges = work / "edges.tsv"
    warm = work / "warm"
    fresh = work / "fresh"
    rows = []
    for name, flags in (("edges", ""), ("edges and slots", f"--nodes {work / 'nodes.tsv'}")):
        write_night(work, graphs / "cora", 0)
        pglite_train(edges, warm, flags)
        for night in range(1, N_NIGHTS):
            write_night(work, graphs / "cora", night)
            pglite_train(edges, warm, f"{flags} --warm-start {warm}")
            if night in (1, N_NIGHTS - 1):
                pglite_train(edges, fresh, flags)
                drift = report_of(warm)["scores"]["warm_start"]["drift"]
                warm_f1 = micro_f1(warm / "embeddings.parquet", work / "labels.tsv")
                fresh_f1 = micro_f1(fresh / "embeddings.parquet", work / "labels.tsv")
                rows.append([name, night + 1, f"{1 - drift:.3f}", f"{warm_f1:.3f}", f"{fresh_f1:.3f}"])
    print_table("cora", ["Input", "Night", "Mean cosine to the night before", "micro-F1", "A fresh run's"], rows)


def read_log(graphs: Path, name: str, part: str = "train") -> pd.DataFrame:
    """The columns source and target, in order of time."""
    rows = pd.read_csv(graphs / name / f"{part}.tsv.gz", sep="\t")
    rows = rows.sort_values("time", kind="stable") if "time" in rows else rows
    return rows.iloc[:, :2].set_axis(["source", "target"], axis=1).reset_index(drop=True)


def week_of(log: pd.DataFrame, slides: bool) -> list[pd.DataFrame]:
    """The input of a first night and of seven more. The last one ends with the log."""
    step = int(NIGHTLY_SHARE * len(log))
    return [log[night * step * slides : len(log) - (WEEK - night) * step] for night in range(WEEK + 1)]


def top_tens(model: pglite.Model) -> pd.DataFrame:
    return model.recommend(k=10).to_pandas()[["id", "neighbor_id", "rank"]].astype({"id": str, "neighbor_id": str})


def replaced(before: pd.DataFrame, after: pd.DataFrame) -> float:
    """The share of the entries of `after` that are new, for the sources that had a list before."""
    after = after[after["id"].isin(before["id"].unique())]
    return 1 - len(after.merge(before, on=["id", "neighbor_id"])) / len(after)


def ndcg(lists: pd.DataFrame, log: pd.DataFrame, test: pd.DataFrame) -> float:
    """NDCG@10 on the test pairs that are new, for the sources in the log."""
    pairs = test.drop_duplicates().merge(log.drop_duplicates(), how="left", indicator=True)
    pairs = pairs[(pairs["_merge"] == "left_only") & pairs["source"].isin(log["source"].unique())].astype(str)
    hits = lists.merge(pairs, left_on=["id", "neighbor_id"], right_on=["source", "target"])
    gains = (1 / np.log2(1 + hits["rank"])).groupby(hits["id"]).sum()
    best_gains = pairs.groupby("source").size().map(lambda n: (1 / np.log2(2 + np.arange(min(n, 10)))).sum())
    return float((gains / best_gains).fillna(0).mean())


def replaced_by_als(log: pd.DataFrame) -> float:
    """implicit goes on from its factors when it is fitted again."""
    users, items = (pd.factorize(log[column])[0] for column in log)
    matrix = sparse.csr_matrix((np.ones(len(log), np.float32), (users, items))).sign()
    lists = []
    with threadpool_limits(1, "blas"):
        als = AlternatingLeastSquares(128, 60, 40, iterations=15, num_threads=THREADS, random_state=0)
        for _ in range(2):
            als.fit(matrix, show_progress=False)
            lists.append(als.recommend(np.arange(matrix.shape[0]), matrix, N=10)[0])
    return 1 - float((lists[0][:, :, None] == lists[1][:, None, :]).any(axis=1).mean())


def bench_lists(work: Path, graphs: Path) -> None:
    rows = []
    for name in ("dated_grocery", "dated_retail", "next_beauty"):
        log = read_log(graphs, name)
        test = read_log(graphs, name, "test")
        fresh = pglite.train(log, **SHOP)
        fresh_lists = top_tens(fresh)
        again = replaced(fresh_lists, top_tens(pglite.train(log, warm_start=fresh, **SHOP)))
        first, *later = week_of(log, slides=False)
        model = pglite.train(first, **SHOP)
        lists = [top_tens(model)]
        for night in later:
            model = pglite.train(night, warm_start=model, **SHOP)
            lists.append(top_tens(model))
        nightly = np.mean([replaced(before, after) for before, after in pairwise(lists)])
        shares = [f"{share:.1%}" for share in (again, replaced_by_als(log), nightly)]
        rows.append([name, *shares, f"{ndcg(lists[-1], log, test):.4f}", f"{ndcg(fresh_lists, log, test):.4f}"])
    heading = ["Log", "Replaced on the same input", "By ALS", "Replaced in a night", "NDCG@10", "A fresh run's"]
    print_table("Top tens over a week", heading, rows)


def broken_nights(last: pd.DataFrame, today: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    random = np.random.default_rng(0)
    is_new = ~today.index.isin(last.index)
    new = today[is_new]
    yield "half", today[: len(today) // 2]
    yield "last day", new
    yield "shuffled", today.assign(target=random.permutation(today["target"]))
    yield "new rows shuffled", pd.concat([today[~is_new], new.assign(target=random.permutation(new["target"]))])


def gated_report(log: pd.DataFrame, output: Path) -> dict:
    """The report of a warm start in place, whether it was published or not."""
    with suppress(pglite.GateError):
        return pglite.train(log, output, warm_start=output, threads=THREADS).report
    return json.loads((output / "failed_report.json").read_text())


def judge_week(work: Path, week: list[pd.DataFrame], options: dict) -> list[object]:
    output = work / "out"
    pglite.train(week[0], output, overwrite=True, **options)
    missed = []
    for name, log in broken_nights(week[0], week[1]):
        if "failures" not in gated_report(log, shutil.copytree(output, work / "broken")):
            missed.append(name)
        shutil.rmtree(work / "broken")
    reports = [gated_report(night, output) for night in week[1:]]
    values = [(check["option"], check["value"]) for report in reports for check in report["gate"]]
    worst = []
    for option, choose in (("new_edges", min), ("max_drift", max)):
        worst.append(f"{choose((value for name, value in values if name == option), default=np.nan):.2f}")
    return [sum("failures" not in report for report in reports), *worst, ", ".join(missed) or "none"]


def bench_gate(work: Path, graphs: Path) -> None:
    logs = {name: (read_log(graphs, name), {"types": "user,item"}) for name in ("dated_grocery", "dated_retail")}
    logs["dated_messages"] = (read_log(graphs, "dated_messages"), {"directed": True})
    for name, path in (("cora", graphs / "cora/edges.tsv"), ("data/buys.tsv", SAMPLES / "buys.tsv")):
        edges = pd.read_csv(path, sep="\t", names=["source", "target"])
        logs[name] = (edges.sample(frac=1, random_state=0, ignore_index=True), {})
    rows = []
    for name, (log, options) in logs.items():
        for task, slides in product(("similarity", "recommend"), (False, True)):
            verdicts = judge_week(work, week_of(log, slides), options | {"task": task, "threads": THREADS})
            rows.append([name, task, "sliding" if slides else "growing", *verdicts])
    heading = ["Log", "Task", "Input", "Sound nights passed", "Lowest AUC", "Most drift", "Missed"]
    print_table("The default gate", heading, rows)


def main() -> None:
    run_parts(__doc__, {"warm": bench_warm, "lists": bench_lists, "gate": bench_gate}, {})


if __name__ == "__main__":
    main()
