"""DiskCheckpoints, with real processes that are stopped, killed and starved of disk."""

import json
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import COMMAND, DATA, QUICK, QUICK_FLAGS, command, sample_edges, snapshot_of

import pglite
from pglite.pipeline.checkpoints import DiskCheckpoints

SLOW = [DATA / "config.yaml", "--dim=16", "--walks=30", "--epochs=2", "--threads=1", "--optimizer=adagrad", "--quiet"]
CHECKPOINT = Path("out/checkpoint/manifest.json")


class Stopped(Exception):
    pass


def stopped_run(monkeypatch, source, n_saves, **options):
    """Train until the n-th checkpoint is on disk."""
    save, saves = DiskCheckpoints.save, []

    def save_and_stop(*arguments):
        saves.append(save(*arguments))
        if len(saves) == n_saves:
            raise Stopped

    with monkeypatch.context() as patch:
        patch.setattr(DiskCheckpoints, "save", save_and_stop)
        with pytest.raises(Stopped):
            pglite.train(source, "out", **options)


def wait_for(process, condition):
    while not condition():
        assert process.poll() is None
        time.sleep(0.002)


def model_files(output):
    return {path: data for path, data in snapshot_of(Path(output)).items() if path.name != "report.json"}


def test_a_run_stopped_and_killed_gives_the_vectors_of_an_unbroken_one():
    assert command("train", *SLOW, "-o", "whole").returncode == 0
    arguments = [COMMAND, "train", *SLOW, "-o", "out", "--resume"]
    with subprocess.Popen([*arguments, "--checkpoint-seconds=0.02"]) as process:
        wait_for(process, CHECKPOINT.exists)
        process.kill()
    killed_at = json.loads(CHECKPOINT.read_text())["position"]["worker_tokens"]

    with subprocess.Popen(
        [*arguments, "--shards=3", "--checkpoint-seconds=0.1"], stderr=subprocess.PIPE, text=True
    ) as process:
        wait_for(process, lambda: json.loads(CHECKPOINT.read_text())["position"]["worker_tokens"] > killed_at)
        with pytest.raises(pglite.PgliteError, match="another run is writing"):
            pglite.train(sample_edges(), "out")
        process.terminate()
        assert "--resume goes on" in process.communicate(timeout=60)[1]
    assert process.returncode == 128 + signal.SIGTERM
    assert list(Path("out").iterdir()) == [CHECKPOINT.parent]

    assert subprocess.run(arguments).returncode == 0
    assert model_files("out") == model_files("whole")
    resumed, whole = (json.loads(Path(each, "report.json").read_text()) for each in ("out", "whole"))
    assert resumed["resumed_at"] is not None
    assert (resumed["tokens"], resumed["loss"]) == (whole["tokens"], whole["loss"])


@pytest.mark.parametrize("n_saves", [1, 2, 3])
def test_a_warm_start_resumes_exactly_after_any_epoch(monkeypatch, n_saves):
    def day(first):
        ids = [f"n{each}" for each in range(first, first + 40)]
        return {"source": ids, "target": ids[3:] + ids[:3]}, {
            "id": ids,
            "tag": [f"t{i // 4}" for i in range(first, first + 40)],
        }

    pglite.train(day(0)[0], "out", nodes=day(0)[1], **QUICK)
    shutil.copytree("out", "whole")
    edges, nodes = day(8)
    options = QUICK | {"nodes": nodes, "epochs": 3, "threads": 1, "expire_after": 0, "max_walks": 9, "holdout": 0.1}
    pglite.train(edges, "whole", warm_start="whole", **options)
    before = model_files("out")
    stopped_run(monkeypatch, edges, n_saves, warm_start="out", **options)
    assert model_files("out").items() > before.items()
    pglite.train(edges, "out", warm_start="out", resume=True, **options)
    assert pglite.load("out").embeddings().equals(pglite.load("whole").embeddings())
    reports = [json.loads(Path(each, "report.json").read_text()) for each in ("out", "whole")]
    assert reports[0]["changes"] == reports[1]["changes"]


def test_threads_that_pause_train_every_pass_once(monkeypatch):
    options = QUICK | {"threads": 3, "checkpoint_seconds": 1e-4, "walks": 1, "walk_length": 8}
    stopped_run(monkeypatch, sample_edges(), 2, **options)
    pglite.train(sample_edges(), "out", resume=True, **options | {"threads": 2, "checkpoint_seconds": None})
    assert json.loads(Path("out/report.json").read_text())["tokens"] == 600 * 8


def test_resume_starts_afresh_and_then_has_nothing_to_do():
    arguments = ["train", DATA / "edges.tsv", "-o", "out", "--resume", *QUICK_FLAGS]
    assert command(*arguments).returncode == 0
    before = snapshot_of(Path())
    done = command(*arguments, "--threads=1")
    assert (done.returncode, "already holds this run" in done.stderr) == (0, True)
    done = command(*arguments, "--seed=3")
    assert (done.returncode, "--seed was 0 and is 3" in done.stderr) == (2, True)
    assert snapshot_of(Path()) == before


@pytest.mark.parametrize(
    ("files", "options", "words"),
    [
        ({}, {"lr": 0.01}, ": --lr was 0.025 and is 0.01. Leave"),
        ({"b.tsv": "3 4\n3 2\n"}, {}, ": b.tsv has changed. Leave"),
        ({"nodes.tsv": "n 1 s:1\nn 2 s:2\nn 3 s:4\nn 4 s:1\n"}, {}, ": nodes.tsv has changed. Leave"),
    ],
)
def test_a_changed_input_or_option_is_refused_by_name(monkeypatch, write, files, options, words):
    config = write("edges: [a.tsv, b.tsv]\nnodes: nodes.tsv", "config.yaml")
    first = {"a.tsv": "1 2\n2 3\n", "b.tsv": "3 4\n3 1\n", "nodes.tsv": "n 1 s:1\nn 2 s:2\nn 3 s:3\nn 4 s:1\n"}
    for name, text in first.items():
        write(text, name)
    stopped_run(monkeypatch, config, 1, epochs=2, **QUICK)
    for name, text in (files | {"a.tsv": "3 2\n1 2\n"}).items():  # the order of lines is no change
        write(text, name)
    before = snapshot_of(Path("out"))
    with pytest.raises(pglite.ConfigError, match=words):
        pglite.train(config, "out", resume=True, epochs=2, **QUICK | options)
    assert snapshot_of(Path("out")) == before
    pglite.train(config, "out", epochs=2, **QUICK | options)
    assert not CHECKPOINT.parent.exists()


def test_a_damaged_checkpoint_is_named(monkeypatch):
    stopped_run(monkeypatch, sample_edges(), 1, epochs=2, **QUICK)
    Path("out/checkpoint/model/space-0/context/shard-00000.arrow").write_bytes(b"")
    with pytest.raises(pglite.DataError, match=r"context/shard-00000.*start afresh"):
        pglite.train(sample_edges(), "out", resume=True, epochs=2, **QUICK)


def test_a_users_folder_named_checkpoint_is_not_touched(write):
    pglite.train(sample_edges(), "out", **QUICK)
    write("mine", "out/checkpoint/notes.txt")
    with pytest.raises(pglite.ConfigError, match="no run wrote"):
        pglite.train(sample_edges(), "out", overwrite=True, **QUICK)


# Forks a run for each change to the file system, and kills it just before that one.
KILL_AT_EVERY_STEP = """
import os, shutil, signal, sys
import pglite

source, options = sys.argv[1], dict(dim=4, walks=1, walk_length=4, epochs=2, threads=1, warm_start="out")
old = pglite.train(source, "first", dim=4, walks=1).embeddings()
new = pglite.train(source, **options | {"warm_start": "first"}).embeddings()
seen, changes = set(), ("os.rename", "os.mkdir", "os.link", "shutil.rmtree", "ctypes.dlopen")
for n_steps in range(1000):
    shutil.rmtree("out", ignore_errors=True)
    shutil.copytree("first", "out")
    if not os.fork():
        steps = iter(range(n_steps))
        def step(event, _):
            if event in changes and next(steps, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(step)
        pglite.train(source, "out", **options)
        os._exit(0)
    status = os.wait()[1]
    model = pglite.load("out")
    assert len(model.table("node")) == len(old) and (model.embeddings() in (old, new))
    seen.add(model.embeddings() == new)
    assert pglite.train(source, "out", resume=True, **options).embeddings() == new
    assert sorted(os.listdir()) == ["edges.txt", "first", "out"]
    if not status:
        break
print(n_steps > 20, len(seen))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks a process that has threads")
def test_a_kill_at_any_step_leaves_the_old_model_or_the_new(write):
    done = subprocess.run(
        [sys.executable, "-c", KILL_AT_EVERY_STEP, write("1 2\n2 3\n3 4\n")],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert (done.stdout, done.stderr) == ("True 2\n", "")


@pytest.mark.parametrize("limit", [20_000, 60_000])
def test_a_disk_that_fills_leaves_the_old_model_and_a_run_that_resumes(limit):
    """The limit on a file's size fails writes as a full disk does: in a table, or later in the vectors."""
    pglite.train(DATA / "edges.tsv", "out", **QUICK)
    before = model_files("out")
    arguments = [
        "train",
        DATA / "edges.tsv",
        "-o",
        "out",
        "--overwrite",
        "--resume",
        "--dim=32",
        "--shards=2",
        "--walks=1",
    ]
    done = command(*arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)))
    assert (done.returncode, "File too large" in done.stderr, "Traceback" in done.stderr) == (1, True, False)
    assert model_files("out").items() >= before.items()
    assert CHECKPOINT.exists() == (limit > 20_000)
    assert command(*arguments).returncode == 0
    assert pglite.load("out").table("node").dim == 32
