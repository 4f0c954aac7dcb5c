import json
import logging
import os
import pty
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from support import COMMAND, DATA, QUICK, QUICK_FLAGS, ROOT, command, snapshot_of

import pglite
from pglite._support import progress

SAMPLE = DATA / "edges.tsv"


def on_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    env, shown = os.environ | {"TERM": "xterm", "COLUMNS": "160"}, b""
    with subprocess.Popen([COMMAND, *arguments], stdout=theirs, stderr=theirs, env=env):
        os.close(theirs)
        with suppress(OSError):  # how Linux reports that the other side closed
            while data := os.read(ours, 65536):
                shown += data
    os.close(ours)
    return shown.decode()


@contextmanager
def endless_run(*flags):
    """A run that has started to train."""
    arguments = [COMMAND, "train", SAMPLE, "-o", "out", "--walks=1000000", "--dim=1024", "--window=200", *flags]
    with subprocess.Popen(
        arguments, stderr=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        try:
            while not any(Path().glob(".out.pglite-tmp/new-*")):
                assert process.poll() is None
                time.sleep(0.02)
            time.sleep(0.3)
            yield process
        finally:
            process.kill()


def test_train_logs_plain_lines_and_info_describes_the_result():
    done = command("train", SAMPLE, "-o", "out", *QUICK_FLAGS)
    assert (done.returncode, done.stdout) == (0, "")
    assert "epoch 1 of 1: loss" in done.stderr
    assert "\x1b" not in done.stderr
    assert " ".join(command("info", "out").stdout.split()).startswith("model format: 6 nodes: 600 trained: 600 dim: 16")
    assert command("train", SAMPLE, "-o", "out", "--overwrite", "--quiet", *QUICK_FLAGS).stderr == ""


def test_a_terminal_gets_a_bar_with_rate_and_time_left():
    shown = on_a_terminal("train", SAMPLE, "-o", "out")
    assert all(words in shown for words in ("100%", "tokens/s", "0:00:00 left", "wrote 600 embeddings"))


def test_a_long_stage_logs_its_rate_and_time_left(monkeypatch, caplog):
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0)
    with caplog.at_level(logging.INFO, "pglite"):
        pglite.train(SAMPLE, **QUICK)
    assert any(line.startswith("train: 5") and "tokens/s" in line and line.endswith("left") for line in caplog.messages)


def test_info_names_the_kernel_in_use(kernel):
    assert f"kernel: {kernel}" in " ".join(command("info").stdout.split())


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["train", "absent.tsv", "-o", "out"], 1, "absent.tsv"),
        (["train", "bad.tsv", "-o", "out"], 1, "bad.tsv, line 2: expected an integer id, found 'x'"),
        (["train", SAMPLE, "-o", "out", "--lr", "1000"], 1, "diverged"),
        (["train", SAMPLE, "-o", "out", "--dim", "0"], 2, "--dim"),
        (["train", SAMPLE, "-o", "out", "--dim", "many"], 2, "many"),
        (["train", SAMPLE, "-o", "out", "--colour"], 2, "colour"),
        (["train", "absent.yaml", "-o", "out"], 2, "absent.yaml"),
        (["validate", SAMPLE, "--walks", "3"], 2, "walks"),
        (["info", "absent"], 1, "manifest"),
    ],
)
def test_a_mistake_gets_a_message_and_writes_nothing(write, arguments, status, words):
    write("1\t2\n2\tx\n", "bad.tsv")
    done = command(*arguments)
    assert (done.returncode, done.stdout) == (status, "")
    assert words in done.stderr
    assert "Traceback" not in done.stderr
    assert list(Path().iterdir()) == [Path("bad.tsv")]


def test_ctrl_c_ends_the_run_and_leaves_nothing():
    with endless_run() as process:
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 128 + signal.SIGINT
    assert not list(Path().iterdir())


def test_a_killed_run_leaves_the_old_model_and_the_next_cleans_up():
    pglite.train(SAMPLE, "out", **QUICK)
    before = snapshot_of(Path("out"))
    with endless_run("--overwrite"):
        pass
    assert snapshot_of(Path("out")) == before
    pglite.train(SAMPLE, "out", overwrite=True, **QUICK)
    assert list(Path().iterdir()) == [Path("out")]


def test_validate_prints_json_or_a_summary_and_strict_fails_on_warnings(write):
    source = write("1 2 0.5\n2 3 0.5\n")
    done = command("validate", source, "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["ok"], report["nodes"], report["edges"]) == (0, True, 3, 2)
    assert list(report["problems"][0]) == ["severity", "code", "file", "line", "message"]
    done = command("validate", source, "--strict")
    assert done.returncode == 1
    assert all(
        words in done.stdout for words in ("warning: edges.txt, line 1", "--weighted", "memory to train", "FAILED")
    )


def test_text_from_a_file_cannot_act_on_the_terminal(write):
    source = write("1\t2\n2\t[blink]x[/nope]\x1b[2J\u202e\n", "[red]\x1b[2J.tsv")
    nodes = write("t\x1b[2J[/b]\t1\t[/s]\x1b[2J:1\n", "nodes.tsv")
    for arguments in (["validate"], ["train", "-o", "out"]):
        shown = on_a_terminal(*arguments, source, "--nodes", nodes)
        assert "[blink]x[/nope]\\x1b[2J\\u202e" in shown
        assert "\x1b[2J" not in shown


def test_input_may_be_a_pipe():
    assert json.loads(command("validate", "/dev/stdin", "--json", input="1 2\n2 3\n").stdout)["edges"] == 2


def test_an_unbuilt_checkout_names_the_cure():
    shutil.copytree(ROOT / "pglite", "pglite", ignore=shutil.ignore_patterns("*.so"))
    done = subprocess.run([sys.executable, "-S", "-c", "import pglite"], capture_output=True, text=True)
    assert "pip install -e ." in done.stderr
