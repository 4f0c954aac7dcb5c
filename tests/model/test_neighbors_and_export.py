import csv
import io
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gensim.models import KeyedVectors
from support import DATA, QUICK, call, snapshot_of, vectors_of

import pglite

ODD_IDS = ["é", "a,b", '"q"', "0012", "#x", "日本"]


def train_on(ids, **options):
    return pglite.train({"source": ids, "target": ids[1:] + ids[:1]}, "out", **QUICK | options)


def train_on_clashing_types(write):
    write("1 1\n2 1\n")
    config = write("edges: [{source: user, target: item, path: edges.txt}]", "config.yaml")
    return pglite.train(config, "out", **QUICK)


def rows_in(done):
    assert done.returncode == 0, done.stderr
    return list(csv.DictReader(io.StringIO(done.stdout), delimiter="\t"))


@pytest.mark.parametrize("metric", ["cosine", "dot"])
@pytest.mark.parametrize("k", [1, 7, 1000])
def test_neighbours_are_exact(monkeypatch, metric, k):
    monkeypatch.setattr("pglite.graph.ranking._CANDIDATES", 100)
    model = pglite.train(DATA / "config.yaml", smooth=0, **QUICK)
    ids, vectors = np.array(model.embeddings()["id"].to_pylist()), vectors_of(model).astype(np.float64)
    if metric == "cosine":
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    scores = np.where((ids > 1000) & (ids != ids[:, None]), vectors @ vectors.T, -np.inf)
    expected = -np.sort(-scores)[:, :k]
    found = model.neighbors(ids, k=k, among="item", metric=metric).to_pydict()
    np.testing.assert_allclose(found["score"], expected[np.isfinite(expected)], atol=1e-5)
    place = {node: row for row, node in enumerate(ids)}
    named = scores[[place[each] for each in found["id"]], [place[each] for each in found["neighbor_id"]]]
    np.testing.assert_allclose(found["score"], named, atol=1e-5)


def test_the_command_takes_one_id_or_a_file(write):
    train_on([*ODD_IDS, "-5", "a\tb"])
    rows = rows_in(call("neighbors", "out", "-k", "99", "é"))
    assert [row["rank"] for row in rows] == list("1234567")
    assert {row["neighbor_id"] for row in rows} == {*ODD_IDS[1:], "-5", "a\tb"}
    assert rows_in(call("neighbors", "out", "-k1", "--", "-5"))[0]["id"] == "-5"
    for text in ("\ufeffa,b\r\n\r\n0012\r\n", 'id,n\n"a,b",1\n0012,2\n'):
        assert [row["id"] for row in rows_in(call("neighbors", "out", "--ids", write(text), "-k1"))] == ["a,b", "0012"]
    assert call("neighbors", "out", "--ids", "out/embeddings.parquet", "-k2", "-o", "near.parquet").returncode == 0
    assert len(pq.read_table("near.parquet")) == 16
    assert (
        "line 2: expected the id of a node in the model, found 'x'"
        in call("neighbors", "out", "--ids", write("é\nx")).stderr
    )


def test_an_untrained_node_is_no_neighbour_and_has_none():
    model = pglite.train({"source": [1], "target": [2]}, nodes={"id": [1, 2, 3]}, **QUICK)
    assert model.neighbors([1, 3])["neighbor_id"].to_pylist() == [2]
    assert len(model.neighbors([])) == 0
    for node, words in ((3, "untrained"), (4, "found '4'")):
        with pytest.raises(pglite.DataError, match=words):
            model.neighbors([node])


def test_an_id_of_several_types_needs_its_type(write):
    train_on_clashing_types(write)
    for arguments in (["neighbors", "out", "1"], ["export", "out", "--format=word2vec", "-o", "x"]):
        assert "type" in call(*arguments).stderr
        assert call(*arguments, "--type=user").returncode == 0
    assert KeyedVectors.load_word2vec_format("x").index_to_key == ["1", "2"]
    assert call("export", "out", "--format=parquet", "-o", "all.parquet").returncode == 0


def read_back(kind, path):
    if kind == "parquet":
        return pq.read_table(path)["id"].to_pylist(), pq.read_table(path)["embedding"].to_pylist()
    if kind == "npy":
        return Path("x.ids.txt").read_text().splitlines(), np.load(path)
    if kind == "pglbox":
        lines = [line.split("\t") for line in Path(path).read_text().splitlines()]
        return [line[0] for line in lines], [list(map(float, line[1].split())) for line in lines]
    vectors = KeyedVectors.load_word2vec_format(path, binary=kind != "word2vec")
    return vectors.index_to_key, vectors.vectors


@pytest.mark.parametrize("ids", [ODD_IDS, np.array([0, 2**64 - 1, *range(5, 40)], np.uint64)])
@pytest.mark.parametrize("kind", ["parquet", "npy", "word2vec", "word2vec-binary", "pglbox"])
def test_an_export_reads_back_the_same(monkeypatch, kind, ids):
    monkeypatch.setattr("pglite.model.store._GROUP_FLOATS", 64)
    model = pglite.train({"source": ids, "target": np.roll(ids, 1)}, "out", **QUICK)
    assert call("export", "out", "--format", kind, "-o", "x.npy").returncode == 0
    found_ids, vectors = read_back(kind, "x.npy")
    assert list(map(str, found_ids)) == list(map(str, model.embeddings()["id"].to_pylist()))
    np.testing.assert_allclose(vectors, vectors_of(model), rtol=0, atol=1e-9 if kind == "pglbox" else 0)


@pytest.mark.parametrize(
    ("kind", "odd"),
    [("word2vec", "a b"), ("word2vec-binary", "a\xa0b"), ("npy", "a\u2028b"), ("npy", "a\nb"), ("pglbox", "a\tb")],
)
def test_an_id_that_a_format_cannot_hold_is_refused(kind, odd):
    train_on(["x", odd])
    done = call("export", "out", "--format", kind, "-o", "x.npy")
    assert (done.returncode, repr(odd) in done.stderr) == (1, True)
    assert list(Path().iterdir()) == [Path("out")]


@pytest.mark.parametrize("flags", [["-o", "x.npy"], ["-o", "x.txt"], ["-o", "out/model/x.npy", "--overwrite"]])
def test_an_export_replaces_nothing_unasked(write, flags):
    train_on([1, 2])
    write("mine", "x.ids.txt")
    before = snapshot_of(Path())
    assert call("export", "out", "--format=npy", *flags).returncode == 2
    assert snapshot_of(Path()) == before


def test_listed_ids_that_look_like_headers_or_comments_are_ids(write):
    ids = ["node", "# python", "%d", '"quoted"', " spaced", "alice id"]
    train_on(ids)
    for listed in (ids, ids[::-1]):
        done = call("neighbors", "out", "--ids", write("\n".join([*listed, "# a comment"])), "-k1")
        assert [row["id"] for row in rows_in(done)] == listed


def test_npy_of_one_type_and_no_export_over_any_model():
    pglite.train(DATA / "config.yaml", "out", holdout=0.1, **QUICK)
    assert call("export", "out", "--format", "npy", "--type", "item", "-o", "x.npy").returncode == 0
    assert len(np.load("x.npy")) == len(Path("x.ids.txt").read_text().split()) == 240
    pglite.train(DATA / "edges.tsv", "other", **QUICK)
    for path in ("out/held_out.parquet", "other/embeddings.parquet"):
        assert "part of a model" in call("export", "out", "--format", "parquet", "-o", path, "--overwrite").stderr


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".zst", ".lz4"])
@pytest.mark.parametrize("kind", ["word2vec", "word2vec-binary", "pglbox"])
def test_an_export_is_compressed_as_its_name_says(kind, suffix):
    pglite.train({"src": [1, 2], "dst": [2, 3]}, "out", **QUICK)
    for name in ("x.txt", f"x.txt{suffix}"):
        assert call("export", "out", "--format", kind, "-o", name).returncode == 0
    assert pa.input_stream(f"x.txt{suffix}", compression="detect").read() == Path("x.txt").read_bytes()


@pytest.mark.parametrize(
    ("kind", "name"), [("word2vec", "x.xz"), ("pglbox", "x.tar.gz"), ("parquet", "x.parquet.gz"), ("npy", "x.npy.gz")]
)
def test_a_name_that_promises_another_packing_is_refused(kind, name):
    pglite.train({"src": [1, 2], "dst": [2, 3]}, "out", **QUICK)
    assert call("export", "out", "--format", kind, "-o", name).returncode == 2
    assert not Path(name).exists()
