import gzip
import json
import re
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import yaml
from support import ROOT, command, rows_of, vectors_of, with_torch

import pglite
from pglite import ConfigError, DataError
from pglite._core.parsing.decimals import pglbox_lines
from pglite.methods.choice import train_options
from pglite.paddle import pglbox_config, read_pglbox_table
from pglite.pipeline.request import settle

BASE = {
    "graph_data_local_path": "graph",
    "etype2files": "u2buy2i:buys,u2u:follows,",
    "ntype2files": "u:nodes,i:nodes",
    "symmetry": True,
    "meta_path": "u2buy2i-i2buy2u;u2u",
    "emb_size": 4,
    "slots": ["11"],
    "working_root": "output",
    "warm_start_from": None,
    "graph_data_fs_ugi": "",
    "sage_mode": False,
}


@pytest.fixture
def config(write):
    write("1\t7\n2\t7\n2\t8\n", "job/graph/buys/part-00000")
    write("1\t2\n", "job/graph/follows")
    write("u\t1\t11:5\t12:1\nu\t2\ni\t7\t11:5,6\ni\t8\n", "job/graph/nodes")
    return lambda **keys: write(yaml.safe_dump(BASE | keys), "job/config.yaml")


def test_the_command_writes_pglboxs_text_under_working_root(config):
    done = command(
        "train",
        config(gpups_memory_allocated_rate=0.6, walk_lenn=3, need_dump_walk=True, slots=[11, 13], dim=3, nodes="x"),
    )
    assert done.returncode == 0, done.stderr
    for words in (
        "gpups_memory_allocated_rate (GPU memory",
        "did you mean walk_len?",
        "keys in these slots: '13'",
        "used: '12'",
    ):
        assert words in done.stderr
    rows = pq.read_table("job/output/embeddings.parquet").to_pylist()
    expected = [f"{row['id']}\t{' '.join(f'{value:.9f}' for value in row['embedding'])}\n" for row in rows]
    assert Path("job/output/embedding/part-000-00000").read_text() == "".join(expected)
    report = json.loads(Path("job/output/report.json").read_text())
    assert set(report["keys_without_effect"]) == {"gpups_memory_allocated_rate", "walk_lenn", "emb_size", "nodes"}
    assert (report["slot_rows"], Path("job/output/walks.parquet").exists()) == ({"11": 2}, True)

    assert command("train", config(need_inference=False), "--overwrite").returncode == 0
    assert sorted(path.name for path in Path("job/output").iterdir()) == ["embeddings.parquet", "model", "report.json"]
    assert "expected -o OUT" in command("train", config(working_root="")).stderr


def test_values_are_written_as_printf_would():
    rng = np.random.default_rng(0)
    values = np.float32([0, 9e-9, -2e-8, 0.9999999999, -10, *rng.normal(size=2000) * 10 ** rng.uniform(-9, 7, 2000)])
    text = bytes(pglbox_lines(np.array([0, 1]), np.frombuffer(b"7", np.uint8), values[None])).decode()
    assert text == f"7\t{' '.join('0' if abs(value) < 1e-8 else f'{value:.9f}' for value in values.tolist())}\n"


@pytest.mark.parametrize(
    ("keys", "options"),
    [
        ({}, {"metapaths": "u-[u2buy2i]-i-[u2buy2i]-u,u-[u2u]-u", "shared_table": True, "slot_lr": 0.05, "smooth": 0}),
        ({"walk_len": 5, "walk_times": 2, "win_size": 1}, {"walk_length": 5, "walks": 2, "window": 1}),
        ({"loss_type": "hinge", "margin": 0.5, "neg_num": 2}, {"loss": "hinge", "margin": 0.5, "negatives": 2}),
        ({"gcl_loss": "simgcl_loss", "softsign": True, "margin": 1}, {"simgcl": True, "softsign": True, "margin": 2}),
        ({"sparse_lr": "1e-2", "slot_feature_lr": 0.5}, {"lr": 0.01, "slot_lr": 0.5, "slot_optimizer": "adagrad_v2"}),
        ({"sparse_type": "adam", "slot_feature_lr": 0.5}, {"optimizer": "adam", "slot_lr": 0.05}),
        (
            {"excluded_train_pair": "u2u;i2u", "infer_node_type": "u;i"},
            {"exclude_pairs": "u-u,i-u", "output_types": "u,i"},
        ),
        ({"train_start_nodes": "a", "infer_nodes": "b"}, {"start_nodes": "job/graph/a", "output_nodes": "job/graph/b"}),
        ({"max_steps": 3, "batch_size": 960, "weighted_sample": True}, {"max_walks": 30, "weighted": True}),
        ({"gcl_loss": False, "sage_mode": 0, "lr": 0.2}, {"simgcl": False, "slot_lr": 0.2}),
        ({"loss_type": "nce_loss"}, {"loss": "nce"}),
        ({"slots": [], "smooth": 3, "seed": 4}, {"slots": "", "smooth": 3, "seed": 4}),
    ],
)
def test_keys_become_options(config, keys, options):
    found = settle(config(**keys), train_options(), {}, has_output=True).options
    assert {name: getattr(found, name) for name in options} == options


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"sage_mode": True, "sage_layer_type": "Gatne"}, "sage_layer_type: .* which PGLBox cannot build either"),
        (
            {"sage_mode": True, "samples": [5, 5], "infer_samples": [9]},
            "infer_samples: .*\nin this config, --fanouts is samples$",
        ),
        ({"sage_mode": True, "sage_alpha": 2}, "sage_alpha: expected a number from 0 to 1"),
        ({"sage_mode": True, "sage_layer_type": "GraphSAGEBow", "use_degree_norm": True}, "-norm is use_degree_norm"),
        ({"sage_mode": True, "sage_layer_type": "GIN", "sage_act": "swish"}, "sage_act: expected one of"),
        ({"train_mode": "online_train"}, "train_mode: .* `pglite train`"),
        (
            {"graph_data_fs_ugi": "me,secret", "output_fs_name": "afs://x"},
            "graph_data_fs_ugi: Hadoop.*\noutput_fs_name",
        ),
        ({"need_train": False}, "--warm-start is warm_start_from and --epochs 0 is need_train: False"),
        ({"warm_start_from": "job", "emb_size": "x"}, "emb_size: expected"),
        ({"slot_pool_type": "concat"}, "slot_pool_type"),
        ({"emb_size": 0}, "emb_size: expected a whole number"),
        ({"sparse_type": "naive"}, "sparse_type: expected one of"),
        ({"meta_path": "u2buy2i-u2u"}, "step 2, 'u2u': the step before it ends at 'i'"),
        ({"meta_path": "u2i-i2u"}, "step 1, 'u2i': etype2files lacks it"),
        ({"symmetry": False}, "step 2, 'i2buy2u': a reversed edge type needs symmetry"),
    ],
)
def test_keys_are_refused_by_name_before_loading(config, keys, words):
    with pytest.raises(ConfigError, match=words) as caught:
        pglite.train(config(graph_data_local_path="nowhere", **keys))
    assert "secret" not in str(caught.value)
    assert str(caught.value).count("in this config") <= 1


@pytest.mark.parametrize(
    "keys",
    [
        {"sage_mode": True, "sage_layer_type": "Gatne"},
        {"sage_mode": True, "sage_layer_type": "GraphSAGEBow", "use_degree_norm": True},
        {"need_train": False},
        {"train_mode": "online_train"},
    ],
)
def test_the_data_of_a_refused_config_still_loads(config, keys):
    assert pglite.load_graph(config(**keys)).n_edges == 4


SHIPPED = {
    "hadoop_shard": False,
    "num_part": 1000,
    "slots": [],
    "emb_size": 64,
    "loss_type": "nce",
    "gcl_loss": "simgcl_loss",
    "sparse_type": "adagrad_v2",
    "dense_lr": 0.000005,
    "init_range": 0.1,
    "need_train": True,
    "need_inference": True,
    "train_mode": "train",
    "model_type": "GNNModel",
}
METAPATH = {"walk_len": 24, "win_size": 3, "neg_num": 5, "sparse_lr": 0.05, "batch_size": 80_000}
LIGHTGCN = {
    "sage_mode": True,
    "hcl": True,
    "sage_layer_type": "LightGCN",
    "sage_act": "relu",
    "samples": [5],
    "infer_samples": [100],
    "sage_alpha": 0.9,
    "use_degree_norm": False,
    "return_weight": False,
    "walk_len": 4,
    "win_size": 2,
    "neg_num": 10,
    "sparse_lr": 0.1,
    "batch_size": 20_000,
}
AS_LIGHTGCN = {"gnn": "lightgcn", "hcl": True, "fanouts": "5", "export_fanouts": "100", "lr": 0.1, "simgcl": True}


@pytest.mark.parametrize(
    ("keys", "options"),
    [
        (METAPATH, {"gnn": None, "walk_length": 24}),
        (METAPATH | {"train_start_nodes": "some", "infer_nodes": "some"}, {"start_nodes": "job/graph/some"}),
        (LIGHTGCN, AS_LIGHTGCN | {"gnn_alpha": 0.9, "degree_norm": False}),
        (
            LIGHTGCN | {"sage_alpha": 0.4, "use_degree_norm": True},
            AS_LIGHTGCN | {"gnn_alpha": 0.4, "degree_norm": True},
        ),
        with_torch(
            LIGHTGCN | {"sage_layer_type": "GraphSAGEMax", "sage_act": None},
            {"gnn_activation": "none", "dense_lr": 5e-6},
        ),
    ],
)
def test_the_keys_of_the_shipped_configs_train(config, write, keys, options):
    write("u\t1\ni\t7\n", "job/graph/some")
    model = pglite.train(config(**SHIPPED | keys), "out")
    assert {name: model.report["options"].get(name) for name in options} == options
    assert not any("unknown" in reason for reason in model.report["keys_without_effect"].values())
    assert ("sage_act" in model.report["keys_without_effect"]) == (options.get("gnn") == "lightgcn")
    assert np.linalg.norm(vectors_of(model), axis=1).min() > 0


def test_need_train_false_exports_the_model_of_warm_start_from(config):
    first = pglite.train(config(**LIGHTGCN), "job/first")
    second = pglite.train(config(**LIGHTGCN, need_train=False, warm_start_from="first/model", max_steps=5), "second")
    np.testing.assert_allclose(vectors_of(second), vectors_of(first), atol=1e-6)
    assert second.report["keys_without_effect"]["walk_len"] == "nothing is trained"
    with pytest.raises(ConfigError, match=r"expected --gnn lightgcn.*\n.*--gnn is sage_mode with the layer"):
        pglite.train(config(need_train=False, warm_start_from="first"))


def test_a_list_of_nodes_lies_in_the_data_folder(config, write):
    write("u\t1\n", "job/some")
    write("u\t2\n", "job/graph/some")
    assert pglite.train(config(infer_nodes="some")).embeddings()["id"].to_pylist() == [2]


def test_infer_nodes_that_the_node_file_lacks_are_exported_from_their_slots(config, write):
    write("u\t1\ni\t99\t11:5\n", "job/graph/some")
    rows = rows_of(pglite.train(config(infer_nodes="some")))
    assert {node: status for node, (_, status) in rows.items()} == {("u", 1): "trained", ("i", 99): "inferred"}


def test_types_that_ntype2files_does_not_list_are_left_out(config, write):
    write("u\t1\nu\t2\ni\t7\ni\t8\nshop\t3\n", "job/graph/nodes")
    assert pglite.load_graph(config()).node_types == ["i", "u"]
    assert set(pglite.train(config(ntype2files="u:nodes", slots=[])).embeddings()["type"].to_pylist()) == {"u"}


def test_the_docs_list_every_key():
    listed = set(re.findall(r"`(\w+)`", (ROOT / "docs/reference/pglbox.md").read_text()))
    assert set(pglbox_config._KNOWN) <= listed


def test_ids_that_the_text_cannot_tell_apart_or_hold(config, write, caplog):
    write("1\t1\n", "job/graph/buys/part-00000")
    pglite.train(config(), "out")
    assert "1 lines of embedding/ repeat the id" in caplog.text
    write('x,"a\tb"\n', "job/graph/buys/part-00000")
    with pytest.raises(DataError, match=r"cannot hold the id 'a\\tb'"):
        pglite.train(config(etype2files="u2i:buys", meta_path="", ntype2files=""), "other", delimiter="comma")


@pytest.mark.parametrize(
    ("optimizer", "scalar", "state"),
    [
        ("adagrad_v2", "0", [4]),
        ("shared_adam", "0 0 0.9 0.999", [0.1, 0.2, 0.81, 0.998]),
        ("adam", "0 0 0.9 0.999", [1, 2, 3, 4, 0.5, 0.9]),
    ],
)
def test_a_sparse_model_becomes_a_table(write, caplog, optimizer, scalar, state):
    write(gzip.compress(f"4 0 0 0 0 0 {scalar} -1 2\n".encode()), "model/000/part-000-00000.gz")
    write(
        f"{2**64 - 1} 3 1.5 12 12 0.1 {scalar} 9008 2 {' '.join(map(str, state))} 0.5 -1e-05\n",
        "model/000/part-000-00001",
    )
    table = read_pglbox_table("model", optimizer, shards=2)
    np.testing.assert_array_equal(table.get([4, 2**64 - 1])[0], np.float32([[0, 0], [0.5, -1e-5]]))
    np.testing.assert_array_equal(table._storage.gather(table._storage.state, np.int32([1])), np.float32([state]))
    assert (table.counters([4, 2**64 - 1])[0].tolist(), table.evict(max_age=2).tolist()) == ([0, 12], [2**64 - 1])
    assert not caplog.text


GOOD = "1 0 0 1 1 0 0 9008 2 0 0.5 0.5\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (GOOD + "2 0 0 1 1 0 0 9008 2 0 0.5\n", "line 2: expected 12 fields for adagrad_v2 at dim 2, found 11"),
        (GOOD + "\n" + GOOD, "line 2: expected at least 9"),
        (GOOD + GOOD, "line 2: expected each key once"),
        (GOOD.replace("0.5", "nan"), "line 1: expected finite"),
        ("-" + GOOD, "line 1: expected a key"),
        ("", "at least one key"),
    ],
)
def test_a_damaged_sparse_model_is_refused(write, text, words):
    with pytest.raises(DataError, match=words):
        read_pglbox_table(write(text, "part-000-00000"))


def test_a_cut_or_missing_part_is_noticed(write, caplog):
    with pytest.raises(DataError, match="cannot be read in full"):
        read_pglbox_table(write(gzip.compress(GOOD.encode())[:-9], "part-000-00000.gz"))
    write(GOOD + "4" + GOOD[1:], "model/part-000-00001")
    write("2" + GOOD[1:], "model/part-000-00002")
    assert len(read_pglbox_table("model")) == 3
    assert "some may be missing" in caplog.text


def test_warm_start_from_names_an_earlier_run(config):
    pglite.train(config(), "job/first")
    pglite.train(config(warm_start_from="first"), "second")
    assert json.loads(Path("second/report.json").read_text())["run"] == 2
