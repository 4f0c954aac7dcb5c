"""PGLBox's online_train, in real processes."""

import os
import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import yaml
from object_store import serving
from support import COMMAND, call, report_of, rows_of, snapshot_of

import pglite
from pglite._support import atomic
from pglite.cli import online

CONFIG = {
    "train_mode": "online_train",
    "graph_data_hdfs_path": "periods",
    "graph_data_local_path": "unused",
    "start_time": "20250131/22",
    "time_delta": 1,
    "etype2files": "u2u:follows",
    "symmetry": True,
    "emb_size": 4,
    "working_root": "models",
}


@pytest.fixture
def config(write):
    return lambda **keys: write(yaml.safe_dump(CONFIG | keys), "config.yaml")


@pytest.fixture
def deliver(write):
    def deliver(period, edges="1\t2\n2\t3\n", done=True):
        write(edges, f"periods/{period}/follows")
        if done:
            write("", f"periods/{period}/to.hadoop.done")

    return deliver


@contextmanager
def running(*arguments):
    with Path("log").open("w") as log:
        process = subprocess.Popen([COMMAND, "train", *arguments], stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline, Path("log").read_text()
        time.sleep(0.05)


def wait_for_log(words):
    wait_until(lambda: words in Path("log").read_text())


def stop(process):
    process.send_signal(signal.SIGTERM)
    return process.wait(60)


def test_periods_follow_each_other_past_a_failure_and_a_restart(config, deliver):
    deliver("20250131/22")
    deliver("20250131/23", "1\t2\nbroken\n")
    deliver("20250201/00", "3\t4\n", done=False)
    with running(config(expire_after=5, max_drift=2, max_collapse=1), "--max-shrink", "1") as process:
        wait_for_log("waiting for periods/20250201/00/to.hadoop.done")
        assert "20250131/23/follows, line 2" in Path("log").read_text()
        assert "the period 20250131/23 failed" in Path("log").read_text()
        assert "another" in call("train", "config.yaml").stderr
        assert not Path("models/20250201/00").exists()
        deliver("20250201/00", "3\t4\n")
        wait_for_log("waiting for periods/20250201/01")
        assert stop(process) == 0
    statuses = {node: status for (_, node), (_, status) in rows_of(pglite.load("models/20250201/00")).items()}
    assert statuses == {1: "carried", 2: "carried", 3: "trained", 4: "trained"}
    assert Path("models/20250201/00/embedding/part-000-00000").exists()

    published = snapshot_of(Path("models"))
    assert "in this config, --dim is emb_size" in call("train", config(emb_size=8)).stderr
    deliver("20250201/05")
    with running(
        config(
            warm_start_from="long/gone",
            start_time="20250201/05",
            graph_data_hdfs_path=Path("periods").absolute().as_uri(),
        )
    ) as process:
        wait_for_log("20250201/06/to.hadoop.done")
        assert stop(process) == 0
    assert report_of("models/20250201/05")["run"] == 3
    assert published.items() <= snapshot_of(Path("models")).items()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_period_that_is_stopped_goes_on_from_its_checkpoint(config, deliver, number):
    deliver("20250131/22")
    with running(config(epochs=100_000)) as process:
        wait_for_log("epoch 2 of")
        process.send_signal(number)
        assert process.wait(60) == (0 if number == signal.SIGTERM else -number)
        wait_until(lambda: not list(Path("models/20250131").glob(".*")))
    assert [path.name for path in Path("models/20250131/22").iterdir()] == ["checkpoint"]
    with running("config.yaml") as process:
        wait_for_log("resuming after")
        assert stop(process) == 0


def test_a_period_waits_for_a_held_lock_and_a_store_that_is_down(config, deliver, monkeypatch):
    deliver("20250131/22")
    with serving(monkeypatch) as store, ExitStack() as lock:
        store.n_reads_to_fail = 1
        lock.enter_context(atomic.staging(Path("models/20250131/22")))
        with running(config(graph_data_hdfs_path=store.uri("periods"))) as process:
            wait_for_log("is tried again")
            lock.close()
            wait_for_log("waiting for s3://periods/20250131/23/to.hadoop.done\n")
            assert stop(process) == 0
    log = Path("log").read_text()
    assert ("another run" in log, "cannot be read" in log, "skipped\n" in log, "hush" in log) == (1, 1, 0, 0)
    assert report_of("models/20250131/22")["run"] == 1


def test_a_period_whose_process_is_stopped_is_tried_again(config, deliver):
    deliver("20250131/22")
    with running(config(epochs=100_000)) as process:
        wait_for_log("epoch 2 of")
        for number, words in [(signal.SIGTERM, "resuming after"), (signal.SIGKILL, "code -9, and is tried again")]:
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
            (child,) = [pid for pid in children if b"spawn_main" in Path(f"/proc/{pid}/cmdline").read_bytes()]
            os.kill(int(child), number)
            wait_for_log(words)
        assert stop(process) == 0
    assert "is skipped" not in Path("log").read_text()


@pytest.mark.parametrize(("cause", "status"), [("a damaged last model", 1), ("a full disk", 1), ("the config", 2)])
def test_a_lasting_failure_stops_the_loop(config, deliver, monkeypatch, capfd, cause, status):
    monkeypatch.setattr(online, "_RETRY_SECONDS", ())
    deliver("20250131/22")
    keys = {}
    if cause == "a damaged last model":
        ordinary = {"etype2files": "u2u:periods/20250131/22/follows", "symmetry": True, "emb_size": 4}
        pglite.train(ordinary, "last")
        shard = next(Path("last/model").rglob("shard-*"))
        shard.write_bytes(shard.read_bytes()[::-1])
        keys["warm_start_from"] = "last"
    elif cause == "a full disk":
        Path("site").mkdir()
        limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"
        Path("site/sitecustomize.py").write_text(limit)
        monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()), prepend=os.pathsep)
        monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    else:
        keys["infer_node_type"] = "absent"
    done = call("train", config(**keys), "--quiet")
    assert (done.returncode, "the period 20250131/22 cannot be trained" in done.stderr) == (status, True)
    assert {"a damaged last model": "altered", "a full disk": "too large"}.get(
        cause, "absent"
    ) in capfd.readouterr().err


def test_a_period_that_fails_the_gate_is_skipped(config, deliver):
    deliver("20250131/22")
    with running(config(max_collapse=0)) as process:
        wait_for_log("waiting for periods/20250131/23")
        assert stop(process) == 0
    assert "the gate failed" in Path("log").read_text()


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"start_time": "2025-01-31"}, "start_time: expected YYYYMMDD/HH"),
        ({"time_delta": 0}, "time_delta: expected whole hours"),
        ({"graph_data_hdfs_path": ""}, "graph_data_hdfs_path: expected the periods' folder"),
        ({"graph_data_hdfs_path": "hdfs:/data"}, "graph_data_hdfs_path: expected the periods' folder"),
        ({"graph_data_hdfs_path": True}, "graph_data_hdfs_path: expected the periods' folder"),
        ({"working_root": ""}, "expected -o OUT or working_root"),
        ({"sage_mode": True, "sage_layer_type": "Gatne"}, "sage_layer_type: expected one of"),
    ],
)
def test_a_mistake_is_refused_before_any_waiting(config, keys, words):
    done = call("train", config(**keys))
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr


def test_validate_checks_the_first_period(config, deliver):
    deliver("20250131/22")
    assert call("validate", config()).returncode == 0
