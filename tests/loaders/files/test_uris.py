"""Inputs in stores: their secrets, which all hold "hush", and their outages."""

import gzip
import pickle
import shutil
from datetime import datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from object_store import serving
from support import QUICK, QUICK_FLAGS, call, report_of, snapshot_of

import pglite
from pglite.errors import BadInputError, printable, without_secrets
from pglite.paddle.pglbox_periods import for_period

RING = "".join(f"{node}\t{(node + 1) % 30}\n" for node in range(30))
# No library knows this scheme, so nothing is ever asked of a host.
NOWHERE = "nosuch://key:hush@host/data?token=hush"


@pytest.fixture
def store(monkeypatch):
    with serving(monkeypatch) as store:
        yield store


@pytest.fixture(params=["file", "s3"])
def uri(request, store, write):
    write(gzip.compress(f"{RING}bad\n".encode()), "bucket/edges.tsv.gz")
    write(RING, "bucket/ring/part-0")
    write("".join(f"u\t{node}\n" for node in range(30)), "bucket/nodes")
    write("u\t1\nu\t2\nu\t99\n", "bucket/some")
    write("u\t99\n", "bucket/others")
    write("1\n2\n", "bucket/ids")
    write("99\ta\n", "bucket/labels")
    if request.param == "s3":
        return lambda name: store.uri(f"bucket/{name}")
    return lambda name: f"{Path('bucket', name).absolute().as_uri()}?token=hush"


def secret_free(*arguments):
    done = call(*arguments)
    assert "hush" not in done.stdout + done.stderr
    assert "endpoint_override" not in done.stdout + done.stderr
    assert not [path for path in Path().rglob("*") if "hush" in str(path)]
    files = snapshot_of(Path())
    assert not [path for path, content in files.items() if b"hush" in content and path.suffix != ".yaml"]
    return done


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("s3://key:secret@bucket/a.csv?x=1", "s3://bucket/a.csv"),
        ("s3://key:se/c?r@et@bucket/a.csv", "s3://bucket/a.csv"),
        ("s3://token@bucket/a@b?mail=c@d&x=1", "s3://bucket/a@b"),
        ("hdfs://host:8020/a@b?mail=c@d", "hdfs://host:8020/a@b"),
        ("s3:/key:secret@bucket/a", "s3:/bucket/a"),
        ("file:///a:b/c@d", "file:///a:b/c@d"),
        ("data/a:b@c?.csv", "data/a:b@c?.csv"),
    ],
)
def test_a_uri_is_shown_without_credentials_and_query(given, shown):
    assert without_secrets(given) == printable(given) == shown


def test_no_command_keeps_or_shows_a_secret(uri):
    train = ["train", uri("edges.tsv.gz"), "--nodes", uri("nodes"), "--max-bad-rows=1", *QUICK_FLAGS]
    train += ["--start-nodes", uri("some"), "--output-nodes", uri("some")]
    assert secret_free(*train, "-o", "out").returncode == 0
    assert report_of()["options"]["start_nodes"].endswith("bucket/some")
    assert "bucket/edges.tsv.gz\t31" in Path("out/bad_rows.tsv").read_text()
    assert "already holds" in secret_free(*train, "-o", "out", "--resume").stderr
    assert "gate failed" in secret_free(*train, "-o", "next", "--warm-start=out", "--max-drift=0").stderr
    for status, *arguments in [
        (0, "report", "out"),
        (0, "validate", uri("ring"), "--json"),
        (1, "validate", uri("absent"), "--json"),
        (1, "validate", uri("edges.tsv.gz")),
        (2, "train", uri("ring"), "-o", "other", "--start-nodes", uri("others")),
        (0, "neighbors", "out", "--ids", uri("ids")),
        (1, "neighbors", "out", "--ids", uri("labels")),
        (0, "score", "out", "--pairs", uri("ring")),
        (0, "infer", "out", "--nodes", uri("others"), "--edges", uri("ring"), "-o", "new.parquet"),
        (1, "eval", "out", "--edges", uri("ring"), "--known-edges", uri("ring"), "--json"),
        (1, "eval", "out", "--labels", uri("labels")),
    ]:
        done = secret_free(*arguments)
        assert done.returncode == status, (arguments, done.stderr)


def test_configs_and_pickles_keep_no_secret(uri, write):
    pglbox = {"graph_data_local_path": uri(""), "etype2files": "u2u:ring", "ntype2files": "u:nodes", "emb_size": 4}
    pglbox["train_start_nodes"] = "some"
    assert secret_free("train", write(yaml.safe_dump(pglbox), "pglbox.yaml"), "-o", "out").returncode == 0
    config = {"edges": uri("ring"), "nodes": uri("nodes"), "start_nodes": uri("some")}
    model = pglite.train(config, **QUICK)
    for result in (pglite.load_graph(config), pglite.validate(config), model, model.report):
        assert b"hush" not in pickle.dumps(result)


@pytest.mark.parametrize(
    "words",
    [
        "validate URI --json",
        "validate nosuch://key:hu/sh|hush@host/data",
        "train edges.txt URI",
        "train edges.txt --node=URI",
        "train edges.txt --dim URI",
        "train edges.txt -o URI",
        "train edges.txt -o out --warm-start URI",
        "train edges.txt -o out --max-bad-rows 1 --bad-rows URI",
        "train edges.txt -o out --workers 1 --ray-address URI",
        "train nosuch://key:hush@host/config.yaml",
        "export out --format npy -o URI",
        "info URI",
        "URI",
    ],
)
def test_a_uri_in_the_wrong_place_is_refused_without_its_secret(words, write):
    write(RING)
    assert secret_free(*words.replace("URI", NOWHERE).split()).returncode in (1, 2)


@pytest.mark.parametrize(
    "config",
    [
        {"edges": "edges.txt", "start_nodes": [NOWHERE]},
        {"edges": "edges.txt", "warm_start": NOWHERE},
        {"etype2files": NOWHERE},
        {"etype2files": f":{NOWHERE}"},
        {"etype2files": "u2u:edges.txt", "working_root": NOWHERE},
        {"train_mode": "online_train", "graph_data_hdfs_path": NOWHERE},
        {"train_mode": "online_train", "graph_data_hdfs_path": [NOWHERE]},
        {"train_mode": "online_train", "graph_data_hdfs_path": "data", "working_root": NOWHERE},
    ],
)
def test_a_wrong_config_is_refused_without_its_secret(config, write):
    if "train_mode" in config:
        config = {"etype2files": "u2u:a", "start_time": "20250101/00", "time_delta": 1, "working_root": "out"} | config
    assert secret_free("train", write(yaml.safe_dump(config), "folder/config.yaml")).returncode == 2


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: pglite.train(NOWHERE),
        lambda: pglite.train(Path(NOWHERE)),
        lambda: pglite.train([NOWHERE]),
        lambda: pglite.train([(1, 2)], nodes=[NOWHERE]),
        lambda: pglite.load(NOWHERE),
        lambda: pglite.SparseTable(1).save(NOWHERE),
        lambda: pglite.SparseTable.load(NOWHERE),
    ],
)
def test_no_exception_in_a_chain_holds_a_secret(attempt):
    with pytest.raises(pglite.PgliteError) as caught:
        attempt()
    error = caught.value
    while error is not None:
        assert "hush" not in f"{error} {error!r}"
        error = error.__context__


@pytest.mark.parametrize("name", ["edges.tsv.gz", "edges.parquet", "parquet", "edges.arrow", "edges.zip"])
def test_an_outage_is_told_from_a_damaged_file(store, write, name):
    write(gzip.compress(RING.encode()), "bucket/edges.tsv.gz")
    table = pa.table({"source": [1, 2], "target": [2, 3]})
    pq.write_table(table, "bucket/edges.parquet")
    pq.write_table(table, "bucket/parquet")
    with pa.ipc.new_file("bucket/edges.arrow", table.schema) as writer:
        writer.write_table(table)
    shutil.make_archive("bucket/edges", "zip", "bucket", "edges.parquet")
    uri = store.uri(f"bucket/{name}")
    store.n_reads_to_fail = 1
    with pytest.raises(pglite.DataError, match="cannot be read") as caught:
        pglite.load_graph(uri)
    assert not isinstance(caught.value, BadInputError)
    assert pglite.load_graph(uri).n_edges
    write(Path("bucket", name).read_bytes()[:-30], f"bucket/{name}")
    with pytest.raises(BadInputError):
        pglite.load_graph(uri)


def test_a_fragment_is_no_part_of_a_name(write):
    pglite.train(Path(write("1 2\n2 3\n")).absolute().as_uri() + "#hush", "out", **QUICK)
    assert not any(b"hush" in path.read_bytes() for path in Path("out").rglob("*") if path.is_file())


def test_a_query_hides_no_suffix(uri, write):
    write('{"src": 1, "dst": 2}', "bucket/edges.jsonl")
    shutil.make_archive("bucket/ring", "zip", "bucket/ring")
    assert pglite.validate(uri("ring.zip")).edges == 30
    assert pglite.validate(uri("edges.jsonl")).edges == 1
    assert pglite.validate(uri("edges.tsv.gz"), max_bad_rows=1).edges == 30
    write("edges: ring\ndim: 8\n", "bucket/config.yaml")
    with pytest.raises(pglite.ConfigError, match="URI"):
        pglite.validate(uri("config.yaml"))


@pytest.mark.parametrize("ending", ["", "?a=b/c", "/?a=b", "#part"])
def test_a_query_follows_the_path_of_a_period(ending):
    config = {"graph_data_hdfs_path": f"s3://bucket/data{ending}", "start_time": "20250131/22", "time_delta": 1}
    path = for_period(config, datetime(2025, 1, 31, 23))["graph_data_local_path"]
    assert path == f"s3://bucket/data/20250131/23{ending.removeprefix('/')}"
