"""Typed graphs, slots, new nodes and recommendation. Needs the bench extra and an idle machine.

python scripts/bench_typed.py --graphs FOLDER --scorer SCORE.py [slots] [peer] [recommend] [speed]

FOLDER holds cora (edges.tsv, nodes.tsv, labels.tsv), acm (PGLBox's layout, config.yaml, labels.tsv) and gowalla
(train.tsv.gz, test.tsv.gz). The scorer is that of bench_train.py, and `SCORE.py recall VECTORS TRAIN TEST` must print
"Recall@20 N". The part `speed` needs neither.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import yaml
from measure import THREADS, measured, pglite_train, power_law_edges, print_machine, print_table, score
from pglite.pipeline.epochs import run_epochs

import pglite
from pglite.backends.threads import ThreadRunner
from pglite.config import TrainOptions
from pglite.loaders.inputs import Inputs
from pglite.pipeline.progress import Progress
from pglite.pipeline.selection import choose
from pglite.training.table_group import Spaces

HERE = Path(__file__).parent
SEEDS = range(3)
ACM_PATH = "author-paper-subject-paper-author"


def spread(scores: Sequence[float]) -> str:
    return f"{statistics.mean(scores):.3f} ({min(scores):.3f} to {max(scores):.3f})"


def write_config(path: Path, config: dict) -> Path:
    path.write_text(json.dumps(config))
    return path


def own_acm_config(work: Path, acm: Path) -> Path:
    edges = [{"source": "paper", "target": end, "path": str(acm / f"paper2{end}")} for end in ("author", "subject")]
    return write_config(work / "acm.yaml", {"edges": edges, "nodes": str(acm / "node_types")})


def scored(work: Path, scorer: Path, source: Path, labels: Path, flags: str = "") -> list[str]:
    seconds, scores = [], []
    for seed in SEEDS:
        seconds.append(pglite_train(source, work / "out", f"{flags} --seed {seed}").seconds)
        scores.append(score(scorer, "labels", work / "out/embeddings.parquet", labels))
    return [spread(scores), f"{statistics.median(seconds):.1f}"]


def bench_slots(work: Path, graphs: Path, scorer: Path) -> None:
    cora, acm = graphs / "cora", graphs / "acm"
    runs = {
        "cora, `--nodes`, defaults": (cora / "edges.tsv", cora / "labels.tsv", f"--nodes {cora / 'nodes.tsv'}"),
        "acm, its PGLBox config": (acm / "config.yaml", acm / "labels.tsv"),
        "acm, pglite's config, defaults": (own_acm_config(work, acm), acm / "labels.tsv"),
    }
    rows = [[name, *scored(work, scorer, *run)] for name, run in runs.items()]
    print_table("With slots", ["Run", "micro-F1", "Seconds"], rows)

    lines = (cora / "nodes.tsv").read_text().splitlines(keepends=True)
    for name, is_new in (("old.tsv", False), ("new.tsv", True)):
        (work / name).write_text("".join(line for line in lines if (int(line.split()[1]) % 10 == 0) == is_new))
    edges, labels = np.loadtxt(cora / "edges.tsv", np.int64), dict(np.loadtxt(cora / "labels.tsv", np.int64))
    has_new = (edges % 10 == 0).any(axis=1)
    old_edges, new_edges = ({"source": own[:, 0], "target": own[:, 1]} for own in (edges[~has_new], edges[has_new]))
    ways = {"Slots": {"nodes": work / "new.tsv"}, "Edges": {"edges": new_edges}}
    ways["Both"] = ways["Slots"] | ways["Edges"]
    models = [pglite.train(old_edges, nodes=work / "old.tsv", seed=seed, threads=THREADS) for seed in SEEDS]
    row = [spread([accuracy(model, model.infer(**given), labels) for model in models]) for given in ways.values()]
    print_table("Accuracy on the tenth of cora that was left out, inferred from", list(ways), [row])


def accuracy(model: pglite.Model, inferred: pa.Table, labels: dict[int, int]) -> float:
    """On the new nodes, of the scorer's classifier fitted on the trained ones."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.preprocessing import normalize

    def examples(rows: list[dict]) -> tuple[np.ndarray, list[int]]:
        return np.array([row["embedding"] for row in rows]), [labels[row["id"]] for row in rows]

    x, y = examples([row for row in model.embeddings().to_pylist() if row["status"] == "trained"])
    new_x, new_y = examples([row for row in inferred.to_pylist() if row["id"] % 10 == 0])
    classifier = OneVsRestClassifier(LogisticRegression(C=4, max_iter=300)).fit(normalize(x - x.mean(axis=0)), y)
    return classifier.score(normalize(new_x - x.mean(axis=0)), new_y)


def bench_peer(work: Path, graphs: Path, scorer: Path) -> None:
    acm, rows = graphs / "acm", []
    flags = f"--metapaths {ACM_PATH} --walks 2 --walk-length 41 --window 5 --slots="
    for name, more in (("pglite, `--smooth 0`", "--smooth 0"), ("pglite", "")):
        rows.append([name, *scored(work, scorer, own_acm_config(work, acm), acm / "labels.tsv", f"{flags} {more}")])
    seconds = float(
        measured(sys.executable, HERE / "peers.py", "metapath2vec", acm, work / "peer.parquet", 2, 41, 5).output
    )
    rows.append(
        ["MetaPath2Vec", f"{score(scorer, 'labels', work / 'peer.parquet', acm / 'labels.tsv'):.3f}", f"{seconds:.1f}"]
    )
    print_table(f"acm without slots, along {ACM_PATH}", ["Trainer", "micro-F1", "Seconds"], rows)


def bench_recommend(work: Path, graphs: Path, scorer: Path) -> None:
    train, test = (graphs / f"gowalla/{name}.tsv.gz" for name in ("train", "test"))
    config = yaml.safe_load((HERE / "recommend.yaml").read_text())
    config["edges"][0]["path"] = str(train)
    seconds = pglite_train(write_config(work / "gowalla.yaml", config), work / "out").seconds
    recall = score(scorer, "recall", work / "out/embeddings.parquet", train, test)
    print_table("gowalla", ["Recall@20", "Seconds"], [[f"{recall:.4f}", f"{seconds:.0f}"]])


def bench_speed() -> None:
    """One bipartite graph, trained as untyped, along a metapath, and untyped with slots."""
    rng, rows = np.random.default_rng(0), []
    for n_nodes, n_walks in ((10_000, 40_000), (1_000_000, 120_000)):
        ends = power_law_edges(n_nodes // 2, 10 * n_nodes) * 2 + np.uint64([0, 1])
        edges, ids = {"source": ends[:, 0], "target": ends[:, 1]}, np.unique(ends)
        words = pa.FixedSizeListArray.from_arrays((rng.random(20 * len(ids)) ** 3 * 10_000).astype(np.uint64), 20)
        plain = pglite.load_graph(edges)
        typed = pglite.load_graph(edges, nodes={"id": ids, "type": np.where(ids % 2, "item", "user")})
        with_slots = pglite.load_graph(edges, nodes={"id": ids, "words": words})

        def seconds_a_token(graph: pglite.Graph, n_walks: int = n_walks, **more: str) -> float:
            options, progress = TrainOptions(max_walks=n_walks, threads=THREADS, **more), Stopwatch()
            choices, spaces = choose(graph, Inputs([], []), options), Spaces(options)
            spaces.admit(graph, choices.slots)
            run_epochs(graph, choices, spaces, options, progress, None, ThreadRunner)
            return progress.seconds_a_token()

        paths = "user-item-user,item-user-item"
        runs = [
            [seconds_a_token(plain), seconds_a_token(typed, metapaths=paths), seconds_a_token(with_slots)]
            for _ in range(5)
        ]
        ratios = (statistics.median(run[column] / run[0] for run in runs) for column in (1, 2))
        rate = 1e-6 / statistics.median(run[0] for run in runs)
        rows.append([f"{n_nodes:,}", f"{rate:.2f}", *(f"{ratio:.2f}" for ratio in ratios)])
    heading = ["Nodes", "Untyped, M tokens/s", "Metapaths, times as long", "20 slot values, times as long"]
    print_table("Walking and training", heading, rows)


class Stopwatch(Progress):
    """Times from the first pass to the last, since these runs are too short to amortise making the tables."""

    def __init__(self) -> None:
        super().__init__()
        self._marks: list[tuple[float, int]] = []

    def advance(self, share: float, n_tokens: int = 0) -> None:
        self._marks.append((time.perf_counter(), n_tokens))

    def seconds_a_token(self) -> float:
        return (self._marks[-1][0] - self._marks[0][0]) / sum(n_tokens for _, n_tokens in self._marks[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help="all of them if none is named")
    parser.add_argument("--graphs", type=Path)
    parser.add_argument("--scorer", type=Path)
    arguments = parser.parse_args()
    on_graphs = {"slots": bench_slots, "peer": bench_peer, "recommend": bench_recommend}
    chosen = arguments.parts or [*on_graphs, "speed"]
    if not set(chosen) <= {*on_graphs, "speed"} or (
        on_graphs.keys() & chosen and not (arguments.graphs and arguments.scorer)
    ):
        parser.error(f"the parts are speed, and with --graphs and --scorer, {', '.join(on_graphs)}")
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        for name in chosen:
            if name == "speed":
                bench_speed()
            else:
                on_graphs[name](Path(folder), arguments.graphs.absolute(), arguments.scorer)


if __name__ == "__main__":
    main()
