"""--task recommend on logs with times, beside counting, implicit's ALS and RecTools' SASRec. Needs an idle machine.

python scripts/bench_histories.py --graphs FOLDER [logs] [published] [nights] [serving] [scale] [sasrec]

It needs the bench extra. RecTools needs older libraries than pglite, so the part `sasrec` runs only if it is named,
with the interpreter of an environment that has rectools[torch] in the variable RECTOOLS_PYTHON.
"""

import os
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd
from implicit.als import AlternatingLeastSquares
from measure import SCRIPTS, THREADS, measured, pglite_command, pglite_train, print_table, run_parts, timed
from scipy import sparse
from threadpoolctl import threadpool_limits

import pglite

# Each log has the flags of its training, and says whether its test rows repeat pairs.
LOGS = {
    "next_beauty": ("", False),
    "next_ml1m": ("", False),
    "dated_grocery": ("", False),
    "dated_retail": ("", True),
    "dated_messages": ("--directed", True),
}
# Each is ALS's factors, regularization and alpha. Like every peer, it gets its best on the test rows.
ALS_SETTINGS = [(128, 60, 40), (128, 100, 3), (128, 10, 10)]
SASREC_TIMES = 20  # SASRec gets this many times as long as pglite's whole command.
K = 10
BLOCK_USERS = 512
N_CALLS = 1000

Scores = Callable[[np.ndarray], np.ndarray]  # It takes some users, and gives each a score for every item.


@dataclass
class Log:
    train: pd.DataFrame  # Its columns are user, item and time, and its rows are in order of time.
    test: pd.DataFrame
    has_repeats: bool

    @classmethod
    def read(cls, folder: Path) -> "Log":
        train = pd.read_csv(folder / "train.tsv.gz", sep="\t", header=0, names=["user", "item", "time"])
        test = pd.read_csv(folder / "test.tsv.gz", sep="\t", header=0, names=["user", "item"]).drop_duplicates()
        return cls(train.sort_values("time", kind="stable"), test, LOGS[folder.name][1])

    @cached_property
    def users(self) -> pd.Index:
        return pd.Index(self.train["user"].unique())

    @cached_property
    def items(self) -> pd.Index:
        return pd.Index(self.train["item"].unique())

    def matrix(self, weights: np.ndarray | float = 1) -> sparse.csr_matrix:
        places = (self.users.get_indexer(self.train["user"]), self.items.get_indexer(self.train["item"]))
        return sparse.csr_matrix((np.ones(len(self.train), np.float32) * np.float32(weights), places))

    def ndcg(self, lists: pd.DataFrame) -> float:
        """The mean over the tested users, of whom one without a list scores 0. The best of a list comes first."""
        lists = lists.assign(place=lists.groupby("id").cumcount()).rename(columns={"id": "user", "neighbor_id": "item"})
        hits = lists[lists["place"] < K].astype({"user": str, "item": str}).merge(self.test.astype(str))
        discounts = 1 / np.log2(2 + np.arange(K))
        n_wanted = self.test.astype(str).groupby("user").size()
        best_gains = discounts.cumsum()[np.minimum(n_wanted[hits["user"]], K) - 1]
        return float((discounts[hits["place"]] / best_gains).sum() / len(n_wanted))

    def ndcg_by(self, scores_of: Scores) -> float:
        users = np.flatnonzero(self.users.isin(self.test["user"]))
        seen = self.matrix()
        tops = []
        for start in range(0, len(users), BLOCK_USERS):
            block = users[start : start + BLOCK_USERS]
            scores = np.array(np.broadcast_to(scores_of(block), (len(block), len(self.items))))
            if not self.has_repeats:
                scores[seen[block].nonzero()] = -np.inf
            top = np.argpartition(-scores, K)[:, :K]
            tops.append(np.take_along_axis(top, np.argsort(-np.take_along_axis(scores, top, 1)), 1))
        return self.ndcg(
            pd.DataFrame({"id": self.users[users].repeat(K), "neighbor_id": self.items[np.vstack(tops).ravel()]})
        )

    def decayed(self, share: float) -> sparse.csr_matrix:
        """An event's weight falls by a factor of e over that share of the log."""
        return self.matrix(np.exp((self.train["time"].rank(pct=True).to_numpy() - 1) / share))


def recent_popularity(log: Log) -> Iterator[Scores]:
    for share in (0.003, 0.01, 0.03, 0.1, 0.3):
        yield partial(lambda counts, _: counts, np.asarray(log.decayed(share).sum(axis=0)))


def own_recent(log: Log) -> Iterator[Scores]:
    for share in (0.03, 0.1, 0.3, 1):
        own = log.decayed(share)
        yield partial(lambda own, users: own[users].toarray() + 1e-9 * np.asarray(own.sum(axis=0)), own)


def next_item_counts(log: Log) -> Iterator[Scores]:
    """How often one item follows another within a few events, scaled by both degrees, over a decayed history."""
    by_user = log.train.assign(item=log.items.get_indexer(log.train["item"])).groupby("user")["item"]
    items = by_user.shift(0)
    scales = sparse.diags(np.bincount(items) ** -0.5)
    shape = (len(log.items),) * 2
    follows = sparse.csr_matrix(shape)
    for gap in range(1, 11):
        earlier = by_user.shift(gap).dropna()
        follows += sparse.csr_matrix(
            (np.full(len(earlier), 1 / gap), (earlier.astype(int), items[earlier.index])), shape
        )
    follows = (scales @ follows @ scales).astype(np.float32)
    for fold in (0.5, 1.5, 5, 20):
        places = by_user.cumcount(ascending=False).to_numpy()
        histories = log.matrix(np.exp(-places / fold) * (places < 5 * fold))
        histories.eliminate_zeros()
        yield partial(lambda histories, users: (histories[users] @ follows).toarray(), histories)


def fit_als(matrix: sparse.csr_matrix, settings: tuple[int, int, int]) -> tuple[AlternatingLeastSquares, float]:
    with threadpool_limits(1, "blas"):  # implicit asks for this, since it has threads of its own.
        model = AlternatingLeastSquares(*settings, iterations=15, num_threads=THREADS, random_state=0)
        return model, timed(lambda: model.fit(matrix.sign(), show_progress=False))


def best_als(log: Log) -> tuple[float, float]:
    results = []
    for settings in ALS_SETTINGS:
        model, seconds = fit_als(log.matrix(), settings)
        results.append(
            (log.ndcg_by(lambda users, model=model: model.user_factors[users] @ model.item_factors.T), seconds)
        )
    return max(results)


def lists_ndcg(log: Log, output: Path, *flags: object) -> float:
    path = output.with_name("lists.parquet")
    pglite_command("recommend", output, "-o", path, "--overwrite", *["--include-seen"] * log.has_repeats, *flags)
    return log.ndcg(pd.read_parquet(path))


def vectors_ndcg(log: Log, output: Path) -> float:
    model = pglite.load(output)
    types = ("user", "item") if "user" in model.embeddings()["type"].to_pylist() else ("node", "node")
    users, items = (
        model.vectors(ids.tolist(), node_type=name) for ids, name in zip((log.users, log.items), types, strict=True)
    )
    selves = log.items.get_indexer(log.users) if types[0] == types[1] else np.full(len(users), -1)
    return log.ndcg_by(lambda own: np.where(np.arange(len(items)) == selves[own, None], -np.inf, users[own] @ items.T))


def bench_logs(work: Path, graphs: Path) -> None:
    quality = []
    times = []
    for name, (flags, _) in LOGS.items():
        log = Log.read(graphs / name)
        peers = [recent_popularity, own_recent if log.has_repeats else lambda _: (), next_item_counts]
        counted = [max(map(log.ndcg_by, peer(log)), default=np.nan) for peer in peers]
        als, als_seconds = best_als(log)
        own = []
        for extra in ("--time-column none", ""):
            usage = pglite_train(graphs / name / "train.tsv.gz", work / "out", f"--task recommend {flags} {extra}")
            own.append((lists_ndcg(log, work / "out"), usage.seconds))
        ndcgs = [*counted, als, own[0][0], vectors_ndcg(log, work / "out"), own[1][0]]
        quality.append([name, *("" if np.isnan(ndcg) else f"{ndcg:.4f}" for ndcg in ndcgs)])
        times.append(
            [name, *(f"{value:.1f}" for value in (als_seconds, own[0][1], own[1][1], own[1][1] / als_seconds))]
        )
    peers = ["Recent popularity", "Own recent", "Next-item counts", "ALS"]
    print_table("NDCG@10", ["Log", *peers, "Without times", "Vectors alone", "pglite"], quality)
    print_table("Seconds", ["Log", "A fit of ALS", "Without times", "pglite", "Over ALS"], times)


def bench_published(work: Path, graphs: Path) -> None:
    """Published runs keep each user's last but one item out of training, and add it to the history for the test."""
    rows = []
    for name in ("next_beauty", "next_ml1m"):
        log = Log.read(graphs / name)
        is_last = log.train.groupby("user").cumcount(ascending=False) == 0
        log.train[~is_last].to_parquet(work / "train.parquet", index=False)
        log.train[is_last].to_parquet(work / "last.parquet", index=False)
        pglite_train(work / "train.parquet", work / "out", "--task recommend")
        rows.append([name, f"{lists_ndcg(log, work / 'out', '--edges', work / 'last.parquet'):.4f}"])
    print_table("NDCG@10 by the published protocol", ["Log", "pglite"], rows)


def bench_nights(work: Path, graphs: Path) -> None:
    """Each of five warm nights adds a hundredth of the log."""
    rows = []
    for name in ("next_ml1m", "dated_grocery", "dated_retail"):
        log = Log.read(graphs / name)
        shares = log.train["time"].rank(method="max", pct=True)
        seconds = []
        for night in range(6):
            log.train[shares <= 0.95 + night / 100 + 1e-9].to_parquet(work / "log.parquet", index=False)
            flags = f"--warm-start {work / 'chain'}" if night else "--task recommend"
            seconds.append(pglite_train(work / "log.parquet", work / "chain", flags).seconds)
        fresh = pglite_train(work / "log.parquet", work / "out", "--task recommend").seconds
        warm = statistics.median(seconds[1:])
        ndcgs = [f"{lists_ndcg(log, work / folder):.4f}" for folder in ("out", "chain")]
        rows.append([name, f"{fresh:.1f}", f"{warm:.1f}", f"{warm / fresh:.2f}", *ndcgs])
    print_table("Nights", ["Log", "Fresh s", "Warm s", "Ratio", "Fresh NDCG@10", "After five nights"], rows)


def bench_serving(work: Path, graphs: Path) -> None:
    log = Log.read(graphs / "dated_grocery")
    matrix = log.matrix()
    als, _ = fit_als(matrix, ALS_SETTINGS[0])
    users, items = log.users.tolist(), log.items.tolist()

    def milliseconds(call: Callable[[int], object]) -> float:
        return 1000 * statistics.median(timed(call, number) for number in range(N_CALLS))

    def als_session(number: int) -> object:
        row = sparse.csr_matrix((np.ones(5, np.float32), number + np.arange(5), [0, 5]), (1, len(items)))
        return als.recommend(0, row, N=K, recalculate_user=True)

    def calls_of(model: pglite.Model) -> list[Callable[[int], object]]:
        return [
            lambda number: model.recommend([users[number]]),
            lambda number: model.recommend(edges=items[number : number + 5]),
        ]

    peer = []
    for call in (lambda number: als.recommend(number, matrix[number], N=K), als_session):
        tries = []
        for n_threads in (1, THREADS):
            with threadpool_limits(n_threads, "blas"):
                tries.append(milliseconds(call))
        peer.append(min(tries))
    rows = [["implicit", *(f"{each:.2f}" for each in peer)]]
    for title, flags in (("pglite", ""), ("pglite without times", "--time-column none")):
        pglite_train(graphs / "dated_grocery/train.tsv.gz", work / "out", f"--task recommend {flags}")
        rows.append([title, *(f"{milliseconds(call):.2f}" for call in calls_of(pglite.load(work / "out")))])
    print_table(f"Milliseconds for one list among {len(items):,} items", ["", "A user", "A session of five"], rows)


def bench_sasrec(work: Path, graphs: Path) -> None:
    rows = []
    for name, (flags, has_repeats) in LOGS.items():
        log = Log.read(graphs / name)
        train = graphs / name / "train.tsv.gz"
        usage = pglite_train(train, work / "out", f"--task recommend {flags}")
        folder = work / name
        folder.mkdir()
        limit = SASREC_TIMES * usage.seconds
        measured(
            os.environ["RECTOOLS_PYTHON"], SCRIPTS / "sasrec_peer.py", train, folder, int(has_repeats), limit, THREADS
        )
        ndcg, point = max((log.ndcg(pd.read_csv(path)), path.stem) for path in folder.iterdir())
        rows.append(
            [name, f"{ndcg:.4f}", *point.split("-"), f"{lists_ndcg(log, work / 'out'):.4f}", f"{usage.seconds:.0f}"]
        )
    print_table("NDCG@10 beside SASRec", ["Log", "SASRec", "Seconds", "Epochs", "pglite", "Seconds"], rows)


def generated_log(n_users: int, n_items: int, n_events: int) -> pd.DataFrame:
    """Half of a user's events follow its last item, and the others come from its own hundredth of the items."""
    random = np.random.default_rng(0)
    users = np.sort(random.integers(0, n_users, n_events))
    jumps = random.random(n_events) < 0.5
    jumps[np.r_[True, users[1:] != users[:-1]]] = True
    chosen = (random.random(n_events) ** 3 * (n_items // 100)).astype(np.int64) * 100 + users % 100
    last_jumps = np.maximum.accumulate(np.where(jumps, np.arange(n_events), 0))
    items = (chosen[last_jumps] + 700 * (np.arange(n_events) - last_jumps)) % n_items
    times = np.sort(users + random.random(n_events)) % 1 * 3e7 + 1.7e9
    return pd.DataFrame({"user": users, "item": items, "time": times.astype(np.int64)})


def bench_scale(work: Path) -> None:
    rows = []
    for n_users, n_items, n_events in ((250_000, 25_000, 5_000_000), (1_000_000, 100_000, 20_000_000)):
        generated_log(n_users, n_items, n_events).to_parquet(work / "log.parquet", index=False)
        usage = pglite_train(work / "log.parquet", work / "out", "--task recommend")
        rows.append([f"{n_users:,}", f"{n_items:,}", f"{n_events:,}", f"{usage.seconds:.0f}", f"{usage.peak_gb:.2f}"])
    print_table("Scale", ["Users", "Items", "Events", "Seconds", "Peak GB"], rows)


if __name__ == "__main__":
    on_logs = {"logs": bench_logs, "published": bench_published, "nights": bench_nights, "serving": bench_serving}
    run_parts(__doc__, on_logs | {"sasrec": bench_sasrec}, {"scale": bench_scale}, only_if_named=["sasrec"])
