"""--task recommend on relations and directed edges, beside PyKEEN's ComplEx and implicit's ALS. Needs an idle machine.

python scripts/bench_relations.py --graphs FOLDER [triples] [wide] [lists] [scale]

It needs the bench extra. The part `triples` runs PyKEEN too, if the variable PYKEEN_PYTHON names the interpreter of an
environment that has it.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from bench_histories import Log
from implicit.als import AlternatingLeastSquares
from measure import SCRIPTS, THREADS, measured, pglite_command, pglite_train, print_table, report_of, run_parts, timed
from scipy import sparse
from threadpoolctl import threadpool_limits

import pglite

GRAPHS = ("umls", "wn18rr", "fb15k237")
# Each log has the flags of its training and of its lists.
LOGS = {"wiki_vote": ("--directed", []), "taobao": ("", ["--relation", "buy"])}
# Each is ALS's factors, regularization and alpha. Like every peer, it gets its best on the test rows.
ALS_SETTINGS = [(64, 30, 5), (64, 20, 2), (32, 10, 2), (128, 60, 40)]
PYKEEN_TIMES = 10  # PyKEEN gets this many times as long as pglite's whole command, but half an hour at most.
HEADING = ["Graph", "MRR", "Hits@1", "Hits@10", "Counts of answers", "Seconds", "Peak GB", "Penalty, epochs"]


def triple_row(folder: Path, scratch: Path, flags: str = "") -> list:
    """A test triple with an unknown node scores 0."""
    out = scratch / "out"
    usage = pglite_train(folder / "train.tsv.gz", out, f"--task recommend {flags}")
    valid = folder / "valid.tsv.gz"
    scores = pglite.load(out).evaluate(edges=folder / "test.tsv.gz", known_edges=valid if valid.exists() else None)[
        "edges"
    ]
    found = scores["relations"]
    share = found["triples"] / (found["triples"] + scores["skipped"])
    figures = [share * each for each in (found["mrr"], found["hits_1"], found["hits_10"], found["counts"]["mrr"])]
    chosen = report_of(out)["relations"]
    settings = (
        chosen["form"] if chosen["operators"] is None else "{penalty:.3f}, {epochs}".format(**chosen["operators"])
    )
    return [
        folder.name,
        *(round(each, 3) for each in figures),
        round(usage.seconds, 1),
        round(usage.peak_gb, 2),
        settings,
    ]


def triples(scratch: Path, graphs: Path) -> None:
    python = os.environ.get("PYKEEN_PYTHON")
    for name in GRAPHS:
        row = triple_row(graphs / name, scratch)
        if python is not None:
            limit = min(PYKEEN_TIMES * row[5], 1800)
            usage = measured(python, SCRIPTS / "pykeen_peer.py", graphs / name, row[1], limit, THREADS)
            seconds, epochs, mrr = usage.output.split()
            row.append(f"{float(mrr):.3f} after {float(seconds):.0f} s and {epochs} epochs")
        print_table(name, [*HEADING, "PyKEEN"][: len(row)], [row])


def wide(scratch: Path, graphs: Path) -> None:
    print_table("--dim 512", HEADING, [triple_row(graphs / name, scratch, "--dim 512") for name in GRAPHS])


def lists(scratch: Path, graphs: Path) -> None:
    rows = []
    for name, (flags, list_flags) in LOGS.items():
        folder = graphs / name
        out, path = scratch / "out", scratch / "lists.parquet"
        usage = pglite_train(folder / "train.tsv.gz", out, f"--task recommend {flags}")
        pglite_command("recommend", out, "-o", path, "--overwrite", *list_flags)
        train, test = (pd.read_csv(folder / f"{part}.tsv.gz", sep="\t") for part in ("train", "test"))
        pairs = [each.iloc[:, :2].set_axis(["user", "item"], axis=1) for each in (train, test)]
        # ALS learns from all events, and as in pglite's lists only the purchases are hidden.
        log = Log(*pairs, has_repeats=True)
        hidden = log.matrix(train["event"].to_numpy() == "buy" if "event" in train else 1)
        als = max(als_scores(log, hidden, *settings) for settings in ALS_SETTINGS)
        own = log.ndcg(pd.read_parquet(path))
        rows.append(
            [
                name,
                f"{own:.4f}",
                f"{usage.seconds:.1f}",
                report_of(out)["relations"]["form"],
                f"{als[0]:.4f}",
                f"{als[1]:.1f}",
            ]
        )
    print_table("NDCG@10", ["Log", "pglite", "Seconds", "Form", "ALS", "Seconds"], rows)


def als_scores(
    log: Log, hidden: sparse.csr_matrix, factors: int, regularization: float, alpha: float
) -> tuple[float, float]:
    """Its NDCG, and the seconds of its fit."""
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(factors, regularization, alpha, num_threads=THREADS, random_state=0)
        seconds = timed(model.fit, log.matrix(), False)
    return log.ndcg_by(
        lambda users: model.user_factors[users] @ model.item_factors.T - 1e9 * hidden[users].toarray()
    ), seconds


def scale(scratch: Path) -> None:
    """A million nodes lie in groups of 100. A group has 5 of 1,000 relations, and each leads to one other group."""
    random = np.random.default_rng(0)
    n_groups, size, n_triples, n_tested = 10_000, 100, 10_000_000, 2000
    groups = random.integers(n_groups, size=n_triples + n_tested)
    own = random.integers(5, size=len(groups))
    relations = (1000 * random.random((n_groups, 5)) ** 3).astype(int)[groups, own]
    tail_groups = random.integers(n_groups, size=(n_groups, 5))[groups, own]
    ids = random.permutation(n_groups * size)
    heads, tails = (
        ids[each * size + (size * random.random(len(groups)) ** 2).astype(int)] for each in (groups, tail_groups)
    )
    frame = pd.DataFrame({"head": heads, "relation": relations, "tail": tails})
    folder = scratch / "generated"
    folder.mkdir()
    for part, rows in (("train", frame[:n_triples]), ("test", frame[n_triples:])):
        rows.to_csv(
            folder / f"{part}.tsv.gz", sep="\t", index=False, compression={"method": "gzip", "compresslevel": 1}
        )
    print_table("1M nodes, 10M triples, 1,000 relations", HEADING, [triple_row(folder, scratch)])


if __name__ == "__main__":
    run_parts(__doc__, {"triples": triples, "wide": wide, "lists": lists}, {"scale": scale})
