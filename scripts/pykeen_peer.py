"""PyKEEN's ComplEx on one knowledge graph. It runs in an environment of its own, and bench_relations.py calls it.

python scripts/pykeen_peer.py FOLDER GOAL SECONDS THREADS

It trains as the published ComplEx-N3 runs did, until its test MRR reaches GOAL or it has trained for so many seconds.
It prints the seconds of training, the epochs and the best MRR. Loading and scoring are not counted.
"""

import sys
import time
from pathlib import Path

import pandas as pd
import torch
from pykeen.evaluation import RankBasedEvaluator
from pykeen.models import ComplEx
from pykeen.training import LCWATrainingLoop, TrainingCallback
from pykeen.triples import TriplesFactory

# Each graph has the weight of its penalty, and the epochs between two scores.
SETTINGS = {"umls": (0.01, 5), "wn18rr": (0.1, 2), "fb15k237": (0.05, 4)}
MOST_TEST_TRIPLES = 5000


class Watch(TrainingCallback):
    def __init__(self, score, interval: int, goal: float, most_seconds: float) -> None:
        super().__init__()
        self.score, self.interval, self.goal, self.most_seconds = score, interval, goal, most_seconds
        self.best = 0.0
        self.start = time.perf_counter()

    def post_epoch(self, epoch: int, epoch_loss: float, **_: object) -> None:
        seconds = time.perf_counter() - self.start
        if epoch % self.interval and seconds < self.most_seconds:
            return
        self.best = max(self.best, self.score())
        print(f"{seconds:.0f} s, epoch {epoch}: {self.best:.3f}", file=sys.stderr)
        self.start = time.perf_counter() - seconds
        if self.best >= self.goal or seconds >= self.most_seconds:
            print(seconds, epoch, self.best)
            sys.exit()


def main(folder: Path, goal: float, most_seconds: float) -> None:
    rows = [
        pd.read_csv(folder / f"{part}.tsv.gz", sep="\t", dtype=str).to_numpy(str) for part in ("train", "valid", "test")
    ]
    train = TriplesFactory.from_labeled_triples(rows[0], create_inverse_triples=True)
    valid, test = (train.map_triples(each) for each in rows[1:])
    penalty, interval = SETTINGS[folder.name]
    small = {"std": 0.001}
    model = ComplEx(
        triples_factory=train,
        embedding_dim=64,
        loss="crossentropy",
        entity_initializer=lambda values: torch.nn.init.normal_(values, **small),
        relation_initializer=lambda values: torch.nn.init.normal_(values, **small),
        regularizer="powersum",
        regularizer_kwargs={"weight": penalty / 3, "p": 3},
        random_seed=0,
    )
    sample = test[torch.randperm(len(test))[:MOST_TEST_TRIPLES]]

    def score() -> float:
        known = [train.mapped_triples, valid, test]
        result = RankBasedEvaluator().evaluate(
            model, sample, batch_size=256, additional_filter_triples=known, use_tqdm=False
        )
        return result.get_metric("both.realistic.inverse_harmonic_mean_rank") * len(test) / len(rows[2])

    loop = LCWATrainingLoop(
        model=model, triples_factory=train, optimizer=torch.optim.Adagrad(model.parameters(), lr=0.2)
    )
    loop.train(train, 10**6, batch_size=512, use_tqdm=False, callbacks=Watch(score, interval, goal, most_seconds))


if __name__ == "__main__":
    torch.set_num_threads(int(sys.argv[4]))
    main(Path(sys.argv[1]), float(sys.argv[2]), float(sys.argv[3]))
