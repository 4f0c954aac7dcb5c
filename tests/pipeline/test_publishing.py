"""Replacing an output: on awkward file systems, under signals and kills, and while others read it."""

import errno
import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import COMMAND, DATA, QUICK, QUICK_FLAGS, call, command, snapshot_of

import pglite
from pglite._support import atomic, disk, pinned

OUT = Path("out")
EDGES = DATA / "edges.tsv"


def train(**options):
    return pglite.train(EDGES, OUT, **QUICK | options)


def patched_command(patch, *arguments):
    """Runs the command in a new process, after the statements in `patch`."""
    code = f"import os, signal, sys\n{patch}\nfrom pglite.cli.main import main\nsys.exit(main())"
    return subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=120,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def in_mount_namespace(script):
    prefix = ["unshare", "--map-root-user", "--mount", "bash", "-ec"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("this system has no mount namespaces")
    done = subprocess.run([*prefix, script], capture_output=True, text=True, timeout=120)
    if done.returncode == 77:
        pytest.skip("this system refuses the mount")
    return done


@pytest.mark.parametrize("held_as", ["bytes", "descriptors", "mappings"])
def test_a_model_keeps_the_version_that_it_opened(monkeypatch, write, held_as):
    if held_as != "bytes":
        monkeypatch.setattr(pinned, "_SMALL_BYTES", 0)
    if held_as == "mappings":
        monkeypatch.setattr(pinned, "_DESCRIPTOR_SHARE", 2**62)
    options = QUICK | {"output_types": "user", "shards": 3}
    trained = pglite.train(DATA / "config.yaml", OUT, **options)
    shutil.copytree(OUT, "copy")
    loaded, expected = pglite.load(OUT), pglite.load("copy")
    pglite.train(DATA / "config.yaml", OUT, **options | {"seed": 1, "overwrite": True})
    nodes = write("item\t5000\ttags:1,2\tprice:9.5\n", "new.tsv")
    for model in (trained, loaded):
        assert model.infer(nodes).equals(expected.infer(nodes))
        assert model.neighbors([1001]).equals(expected.neighbors([1001]))
        assert (model.table("user").pull([1]) == expected.table("user").pull([1])).all()


@pytest.mark.parametrize("what", ["model", "table"])
def test_a_reader_that_a_publish_overtakes_gets_the_new_version(monkeypatch, what):
    publish = {
        "model": lambda dim: train(dim=dim, overwrite=True),
        "table": lambda dim: pglite.SparseTable(dim).save(OUT),
    }[what]
    publish(4)
    pin = pinned._File._pin

    def publish_first(file):
        monkeypatch.setattr(pinned._File, "_pin", pin)
        publish(8)
        return pin(file)

    monkeypatch.setattr(pinned._File, "_pin", publish_first)
    assert (pglite.load(OUT).table("node") if what == "model" else pglite.SparseTable.load(OUT)).dim == 8


def test_a_model_in_a_lower_layer_of_overlayfs_is_replaced(write):
    pglite.train(EDGES, "lower/out", **QUICK)
    write("mine", "lower/out/notes/today.txt")
    done = in_mount_namespace(
        "mkdir upper work merged; "
        "mount -t overlay overlay -o userxattr,lowerdir=lower,upperdir=upper,workdir=work merged || exit 77; "
        f"{COMMAND} train {EDGES} -o merged/out --overwrite {' '.join(QUICK_FLAGS)} --dim 4; cp -r merged seen; "
        "umount merged; rm -rf work"
    )
    assert done.returncode == 0, done.stderr
    assert pglite.load("seen/out").table("node").dim == 4
    assert Path("seen/out/notes/today.txt").read_text() == "mine"
    assert list(Path("seen").iterdir()) == [Path("seen/out")]


def test_a_bind_mount_is_refused_before_loading():
    done = in_mount_namespace(f"mkdir volume out; mount --bind volume out || exit 77; {COMMAND} train absent -o out")
    assert (done.returncode, "mount point" in done.stderr) == (2, True)


def test_a_folder_that_was_half_removed_is_read_and_put_back(monkeypatch, write):
    expected = train().embeddings()
    write("mine", "out/notes.txt")
    (OUT / "link").symlink_to("notes.txt")
    before, rename = snapshot_of(Path()), Path.rename

    def as_overlayfs(path, target):
        if path.name == OUT.name:
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        return rename(path, target)

    def killed_midway(folder):
        (folder / "embeddings.parquet").unlink()
        monkeypatch.setattr(atomic, "_recover", lambda *_: None)
        raise KeyboardInterrupt

    with monkeypatch.context() as monkeypatch:
        monkeypatch.setattr(atomic, "_exchange", lambda *_: False)
        monkeypatch.setattr(Path, "rename", as_overlayfs)
        monkeypatch.setattr(shutil, "rmtree", killed_midway)
        with pytest.raises(KeyboardInterrupt), atomic.publishing(OUT, lambda _: ["model"]):
            pass
    assert pglite.load(OUT).embeddings().equals(expected)
    with pytest.raises(pglite.ConfigError, match="--overwrite"):
        train()
    assert snapshot_of(Path()) == before


def test_a_kill_between_a_checkpoints_two_renames_does_not_lose_it():
    patch = """
from pglite._support import atomic
set_aside = atomic._set_aside
atomic._exchange = lambda *_: False
atomic._set_aside = lambda *paths: (set_aside(*paths), os._exit(9))
"""
    arguments = ["train", EDGES, "-o", OUT, *QUICK_FLAGS, "--epochs=3", "--resume"]
    assert patched_command(patch, *arguments).returncode == 9
    assert not (OUT / "checkpoint").exists()
    assert "resuming after 1 epochs" in call(*arguments).stderr


def test_no_draft_path_is_used_twice(monkeypatch):
    drafts, publish = [], atomic.publish
    monkeypatch.setattr(atomic, "publish", lambda draft, *rest: (drafts.append(draft), publish(draft, *rest)))
    train(epochs=2)
    train(epochs=2, overwrite=True)
    assert len(set(drafts)) == 6


def test_a_second_writer_is_told_of_the_first_whatever_the_folder_holds(write):
    write("", "out/checkpoint/half-made")
    with pytest.raises(pglite.PgliteError, match="another run"), atomic.staging(OUT):
        train()


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_just_after_the_swap_does_not_hide_the_new_model(name):
    train()
    patch = f"""
from pglite._support import atomic
exchange = atomic._exchange
def signalled(draft, target):
    result = exchange(draft, target)
    os.kill(os.getpid(), signal.{name})
    return result
atomic._exchange = signalled
"""
    done = patched_command(patch, "train", EDGES, "-o", OUT, "--overwrite", *QUICK_FLAGS, "--dim=4")
    assert (done.returncode, pglite.load(OUT).table("node").dim) == (0, 4)


def test_ctrl_c_during_the_imports_gives_no_traceback():
    patch = """
def interrupt(event, details):
    if event == "import" and details[0] == "numpy":
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            raise ImportError("as an extension module reports it")
sys.addaudithook(interrupt)
"""
    done = patched_command(patch, "info")
    assert (done.returncode, done.stderr) == (130, "error: interrupted\n")


def test_a_killed_writers_draft_goes_and_a_live_ones_stays():
    train()
    arguments = ["export", OUT, "--format", "word2vec", "-o", "vectors.txt"]
    patch = "from pglite._support import signals\nsignals.commit = lambda: os._exit(9)"
    assert patched_command(patch, *arguments).returncode == 9
    assert len(list(Path().glob(".pglite-*"))) == 1
    with disk.replacing(Path("other.txt")) as file:
        file.write(b"whole")
        assert call(*arguments).returncode == 0
    assert sorted(path.name for path in Path().iterdir()) == ["other.txt", "out", "vectors.txt"]


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (["train", EDGES, "-o", "second", *QUICK_FLAGS], "second"),
        (["export", OUT, "--format", "word2vec", "-o", "vectors.txt.gz"], "vectors.txt.gz"),
        (["export", OUT, "--format", "parquet", "-o", "vectors.parquet"], "vectors.parquet"),
    ],
)
def test_a_write_without_room_names_its_path(arguments, name):
    train()
    done = command(*arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)))
    assert done.returncode == 1
    assert name in done.stderr.partition(os.strerror(errno.EFBIG))[2]
    assert list(Path().iterdir()) == [OUT]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="this system has no /dev/full")
def test_a_full_standard_output_is_named():
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([COMMAND, "info"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr.count("\n"), "standard output" in done.stderr) == (1, 1, True)


@pytest.mark.parametrize("is_damaged", [False, True])
def test_overwrite_lets_a_night_go_on_past_a_checkpoint_that_it_cannot_use(write, is_damaged):
    train()
    patch = """
from pglite._support import atomic
publish = atomic.publish
atomic.publish = lambda *given: (publish(*given), os._exit(9))
"""
    night = ["-o", OUT, "--warm-start", OUT, "--resume", *QUICK_FLAGS, "--epochs=2"]
    assert patched_command(patch, "train", EDGES, *night).returncode == 9
    if is_damaged:
        write("", "out/checkpoint/coverage.arrow")
    today = EDGES if is_damaged else write(EDGES.read_text() + "1\t9000\n")
    assert call("train", today, *night).returncode == (1 if is_damaged else 2)
    done = call("train", today, *night, "--overwrite")
    assert (done.returncode, "starting afresh" in done.stderr, (OUT / "checkpoint").exists()) == (0, True, False)
