"""RecTools' SASRec on one log. It runs in an environment of its own, and bench_histories.py calls it.

python scripts/sasrec_peer.py TRAIN.tsv.gz FOLDER HAS_REPEATS SECONDS THREADS

It trains for so many seconds, and writes everyone's lists at several points, each named by its seconds and epochs.
"""

import sys
import time
from pathlib import Path

import pandas as pd
import torch
from pytorch_lightning import Trainer
from rectools import Columns
from rectools.dataset import Dataset
from rectools.models import SASRecModel

N_POINTS = 4


def quiet_trainer() -> Trainer:
    return Trainer(
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


def main(path: Path, folder: Path, has_repeats: bool, most_seconds: float) -> None:
    log = pd.read_csv(path, sep="\t", header=0, names=[Columns.User, Columns.Item, Columns.Datetime])
    log[Columns.Datetime] = pd.to_datetime(log[Columns.Datetime].rank(method="first").astype(int), unit="s")
    dataset = Dataset.construct(log.assign(**{Columns.Weight: 1}))
    # As in the published runs, sparse logs get short histories and much dropout, and dense ones the opposite.
    is_dense = len(log) > 30 * log[Columns.User].nunique()
    model = SASRecModel(
        n_blocks=2,
        n_heads=1,
        n_factors=64,
        loss="softmax",
        lr=0.003,
        session_max_len=100 if is_dense else 15,
        dropout_rate=0.1 if is_dense else 0.4,
        batch_size=32 if is_dense else 128,
        get_trainer_func=quiet_trainer,
    )
    seconds = 0.0
    n_epochs = 0
    for point in range(1, N_POINTS + 1):
        while seconds < most_seconds * point / N_POINTS:
            start = time.perf_counter()
            model.fit_partial(dataset, 1, 1)
            seconds += time.perf_counter() - start
            n_epochs += 1
        users = log[Columns.User].unique()
        lists = model.recommend(users, dataset, 10, filter_viewed=not has_repeats, on_unsupported_targets="ignore")
        lists = lists[[Columns.User, Columns.Item]].set_axis(["id", "neighbor_id"], axis=1)
        lists.to_csv(folder / f"{seconds:.0f}-{n_epochs}.csv", index=False)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(int(sys.argv[5]))
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3] == "1", float(sys.argv[4]))
