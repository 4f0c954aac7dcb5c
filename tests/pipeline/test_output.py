"""The output folder is whole or absent, and never costs the user a file."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from support import DATA, QUICK, snapshot_of

import pglite
from pglite._support import atomic, disk
from pglite.model.manifest import MANIFEST, REPORT

OUT = Path("out")


def train(output=OUT, **options):
    return pglite.train(DATA / "edges.tsv", output, **QUICK | options)


def test_a_copy_is_a_working_model():
    expected = train().embeddings()
    shutil.copytree(OUT, "copy")
    shutil.rmtree(OUT)
    model = pglite.load("copy")
    assert model.embeddings().equals(expected)
    assert len(model.table("node")) == len(expected)


@pytest.mark.parametrize("can_exchange", [True, False])
def test_replacing_needs_overwrite_and_keeps_other_files(write, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(atomic, "_exchange", lambda *_: False)
    train(shards=3)
    write("mine", "out/notes/today.txt")
    with pytest.raises(pglite.ConfigError, match="--overwrite"):
        train()
    train(dim=4, overwrite=True)
    assert pglite.load(OUT).table("node").dim == 4
    assert Path("out/notes/today.txt").read_text() == "mine"
    assert not list(OUT.rglob("shard-00002.arrow"))
    assert list(Path().iterdir()) == [OUT]


@pytest.mark.parametrize("output", ["mine", "mine/model.txt", "mine/model.txt/below", "."])
def test_a_users_own_folder_or_file_is_never_replaced(write, output):
    write("precious", "mine/model.txt")
    with pytest.raises(pglite.ConfigError):
        train(output, overwrite=True)
    assert snapshot_of(Path()) == {Path("mine/model.txt"): b"precious"}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_file_name_that_is_not_utf8_reaches_the_report(write):
    name = write("1 2", os.fsdecode(b"caf\xe9.tsv"))
    pglite.train(name, OUT, **QUICK)
    assert json.loads((OUT / REPORT).read_text())["input"]["files"][0]["file"] == name


def test_an_empty_folder_a_new_path_and_a_link_all_work():
    Path("empty").mkdir()
    Path("link").symlink_to("empty")
    train("link")
    train("a/b/c")
    assert Path("link").is_symlink()
    assert len(pglite.load("empty").embeddings()) == len(pglite.load("a/b/c").embeddings())


def test_a_failure_at_the_last_file_leaves_the_old_model(monkeypatch):
    train()
    before, write_json = snapshot_of(Path()), disk.write_json

    def full_disk(path, content):
        if path.name == REPORT:
            raise OSError(28, "No space left on device")
        return write_json(path, content)

    monkeypatch.setattr(disk, "write_json", full_disk)
    with pytest.raises(OSError, match="No space"):
        train(seed=1, overwrite=True)
    shutil.rmtree(OUT / "checkpoint")
    assert snapshot_of(Path()) == before


def test_a_model_caught_between_two_renames_comes_back():
    train()
    before = snapshot_of(Path())
    Path(".out.pglite-tmp").mkdir()
    OUT.rename(".out.pglite-tmp/old")
    with pytest.raises(pglite.ConfigError, match="--overwrite"):
        train()
    assert snapshot_of(Path()) == before


def test_a_file_that_appears_during_a_run_is_kept(write):
    OUT.mkdir()
    with atomic.publishing(OUT, lambda _: ()) as folder:
        (folder / REPORT).write_text("new")
        write("mine", "out/notes.txt")
    assert snapshot_of(OUT) == {Path(REPORT): b"new", Path("notes.txt"): b"mine"}


def test_overwrite_replaces_a_model_whose_manifest_is_damaged(write):
    train()
    write("{", "out/model/manifest.json")
    assert train(overwrite=True).embeddings().equals(pglite.load(OUT).embeddings())


def test_two_runs_cannot_write_one_output():
    with pytest.raises(pglite.PgliteError, match="another run"), atomic.staging(OUT):
        train()


def test_a_full_disk_is_refused_before_training(monkeypatch):
    nearly_full = shutil.disk_usage(".")._replace(free=10)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: nearly_full)
    with pytest.raises(pglite.PgliteError, match="free on its disk"):
        train()


@pytest.mark.parametrize(
    "name", ["embeddings.parquet", "model/space-0/center/shard-00000.arrow", "model/manifest.json"]
)
@pytest.mark.parametrize("damage", [lambda data: data[:-20], lambda data: data[:300] + b"\0\1" + data[302:]])
def test_a_damaged_file_is_named(name, damage):
    train()
    (OUT / name).write_bytes(damage((OUT / name).read_bytes()))
    with pytest.raises(pglite.DataError, match=name):
        pglite.load(OUT).table("node")


def test_a_later_format_is_refused():
    train()
    path = OUT / MANIFEST
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 99}))
    with pytest.raises(pglite.DataError, match="found 99"):
        pglite.load(OUT)
