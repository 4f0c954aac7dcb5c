"""Which files a folder, a pattern, a URI or a zip stands for. Every way to reach them must give the same answer."""

import re
import shutil
import zipfile
from pathlib import Path

import pytest
from object_store import serving
from support import QUICK, read

import pglite
from pglite.loaders.files.uris import below

TABLES = {
    "Delta": ("_delta_log/0.json", "day=1/hour=2/part-0.parquet"),
    "Hudi": (".hoodie/hoodie.properties", "2026/01/31/part-0.parquet"),
    "Iceberg": ("metadata/00001-a1.metadata.json", "data/day=1/part-0.parquet"),
}


@pytest.fixture(params=["local", "file", "s3", "zip", "s3 zip"])
def reach(request, monkeypatch):
    """reach(path) is a way to name a path or a pattern below the folder bucket/top."""
    with serving(monkeypatch) as store:

        def reach(path):
            top = "bucket/top"
            if "zip" in request.param:
                shutil.make_archive(top, "zip", top)
                top += ".zip"
            if request.param == "file":
                return below(Path(top).absolute().as_uri() + "?token=x", path)
            return store.uri(f"{top}/{path}") if "s3" in request.param else f"{top}/{path}"

        yield reach


@pytest.fixture
def parts(write):
    """It writes one edge into each file, from that file's number to 99."""

    def parts(*names):
        for number, name in enumerate(names):
            write(f"{number}\t99\n", f"bucket/top/{name}")

    return parts


def numbers_in(source):
    edges, _ = read(source)
    return edges and [source for source, _ in edges]


@pytest.mark.parametrize(
    ("pattern", "numbers"),
    [
        ("", [0, 1, 2, 3]),
        ("a", [1, 2]),
        ("a/one.tsv", [1]),
        ("*.tsv", [0]),
        ("*/", [1, 2, 3]),
        ("*/one.*", [1, 3]),
        ("**/*.tsv", [0, 1, 2, 3]),
        ("a/**", [1, 2]),
        ("b*/*", [3]),
        ("_old/*", [4]),
        ("*/_SUCCESS", [5]),
        ("absent/*", None),
    ],
)
def test_a_pattern_means_the_same_everywhere(reach, parts, pattern, numbers):
    parts("top.tsv", "a/one.tsv", "a/deep/two.tsv", "b/one.tsv", "_old/one.tsv", "a/_SUCCESS")
    assert numbers_in(reach(pattern)) == numbers


def test_an_output_folder_among_the_parts_is_skipped(reach, parts):
    parts("a.tsv", "b.tsv")
    pglite.train("bucket/top", "bucket/top/out", **QUICK)
    assert numbers_in(reach("")) == [0, 1]


@pytest.mark.parametrize("kind", TABLES)
def test_a_table_with_deleted_rows_is_refused_however_it_is_reached(reach, parts, kind):
    mark, part = TABLES[kind]
    parts(f"lake/{mark}", f"lake/{part}")
    for path in ["", "lake", "lake/*", "**/*.parquet", f"lake/{part}", f"lake/{Path(part).parent}"]:
        (problem,) = pglite.validate(reach(path)).problems
        assert f"the {kind} table" in problem.message


def test_a_table_is_found_from_inside_and_through_a_link(parts, monkeypatch):
    parts("lake/_delta_log/0.json", "lake/day=1/part-0", "lake/asia/part-0.parquet")
    Path("latest").symlink_to("bucket/top/lake/day=1")
    assert "Delta" in pglite.validate("latest").problems[0].message
    monkeypatch.chdir("latest")
    for path in (".", "part-0", "*", "../asia"):
        assert "Delta" in pglite.validate(path).problems[0].message


def test_ordinary_folders_are_no_tables(reach, parts):
    parts("set/metadata/notes", "set/data/edges", "lake/exports/march/edges.tsv", "lake/_delta_log/0.json")
    assert numbers_in(reach("set")) == [0, 1]
    assert numbers_in(reach("lake/exports")) == [2]


def test_a_file_is_read_without_the_right_to_list_its_folder(parts, monkeypatch):
    parts("edges.tsv")
    with serving(monkeypatch) as store:
        store.forbids_listing = True
        assert numbers_in(store.uri("bucket/top/edges.tsv")) == [0]


@pytest.mark.parametrize(
    ("training", "held_out"),
    [
        (["train.tsv"], "test.tsv"),
        (["train2id.txt"], "valid2id.txt"),
        (["ratingsTrain.tsv"], "ratingsDev.tsv"),
        (["train/part-0", "train/part-1"], "test/part-0"),
        (["split=train/part-0"], "split=test/part-0"),
        (["train-0-of-2.tsv", "train-1-of-2.tsv"], "validation-0-of-1.tsv"),
        (["jan/train.tsv", "feb/train.tsv"], "jan/test.tsv"),
        (["train.tsv", "old/train.tsv"], "test.tsv"),
        (["edges.tsv"], "edges_test.tsv"),
        (["part-0.tsv", "part-1.tsv"], "test.tsv"),
    ],
)
def test_a_held_out_split_is_refused_with_the_pattern_that_leaves_it_out(reach, parts, training, held_out):
    parts(*training, held_out)
    for source in (reach(""), reach("*")):
        (problem,) = pglite.validate(source).problems
        assert (problem.code, held_out in problem.message) == ("mixed-splits", True)
    pattern = re.search("pass '.*bucket/top(?:.zip)?/(.*)' instead", problem.message)[1]
    assert numbers_in(reach(pattern)) == list(range(len(training)))


@pytest.mark.parametrize(
    "names",
    [
        ["test/part-0", "test/part-1"],
        ["test.tsv", "valid.tsv"],
        ["test_run/train.tsv", "test_run/more.tsv"],
        ["train.tsv", "latest.tsv", "devices.tsv"],
        ["group=test/part-0", "group=control/part-0"],
        ["dev.tsv", "prod.tsv"],
        ["ab_test.tsv", "clicks.tsv"],
    ],
)
def test_files_of_one_split_are_read(parts, names):
    parts(*names)
    assert numbers_in(str(Path("bucket/top").absolute())) == list(range(len(names)))


def test_the_nodes_of_all_splits_may_be_read_together(write):
    write("id,tag\n1,a\n", "nodes/train.csv")
    write("id,tag\n2,b\n", "nodes/test.csv")
    assert pglite.validate(write("1 2\n"), nodes="nodes").ok


def test_a_zip_is_opened_once_for_all_its_parts(parts, monkeypatch):
    parts(*(f"part-{number}" for number in range(20)))
    shutil.make_archive("parts", "zip", "bucket/top")
    opened = []
    open_zip = zipfile.ZipFile
    monkeypatch.setattr(zipfile, "ZipFile", lambda file: opened.append(file) or open_zip(file))
    assert pglite.validate("parts.zip").edges == 20
    assert opened == ["parts.zip"]
