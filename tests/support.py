"""Helpers that several test files use."""

import io
import json
import logging
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import pglite
from pglite._support import disk
from pglite._support.arrays import to_numpy
from pglite.cli.main import run_command
from pglite.methods.choice import options_from

ROOT = Path(__file__).parents[1]
DATA = ROOT / "data"
GOLDEN = ROOT / "tests/paddle/golden"  # files and results from PaddlePaddle 1.8.5 and 2.6.2
COMMAND = Path(sys.executable).with_name("pglite")
QUICK = {"dim": 16, "walks": 2, "walk_length": 10, "window": 3}
QUICK_FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in QUICK.items()]

needs_torch = pytest.mark.skipif(find_spec("torch") is None, reason="needs the torch extra")


def with_torch(*values):
    """A case of a parametrised test, which is skipped without PyTorch."""
    return pytest.param(*values, marks=needs_torch)


def command(*arguments, env=None, **options):
    return subprocess.run(
        [COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | (env or {}),
        timeout=120,
        **options,
    )


def call(*arguments):
    """As `command`, but in this process, which is much quicker."""
    log = logging.getLogger("pglite")
    level, handlers = log.level, log.handlers
    with redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()) as stderr:
        status = run_command(list(map(str, arguments)))
    log.setLevel(level)
    log.handlers = handlers
    return subprocess.CompletedProcess(arguments, status, stdout.getvalue(), stderr.getvalue())


def sample_edges(without=()):
    edges = np.loadtxt(DATA / "edges.tsv", int)
    return dict(zip(("source", "target"), edges[~np.isin(edges, list(without)).any(axis=1)].T.tolist(), strict=True))


def report_of(output="out"):
    return json.loads(Path(output, "report.json").read_text())


def rows_of(model):
    """{(type, id): (vector, status)}, in the model's order."""
    return {(row["type"], row["id"]): (row["embedding"], row["status"]) for row in model.embeddings().to_pylist()}


def nodes_of(graph):
    """(type, id) for each node, in the graph's order."""
    return [(each.name, node_id) for each in graph._graph.node_types for node_id in each.ids.to_pylist()]


def entries_of(graph):
    """Every way a walk can step, as sorted (source id, target id[, weight])."""
    ids, adjacency = [node_id for _, node_id in nodes_of(graph)], graph._graph.walkable
    columns = [
        [ids[i] for i in np.repeat(np.arange(len(ids)), adjacency.degrees())],
        [ids[i] for i in adjacency.neighbors],
    ]
    return sorted(zip(*columns, *([] if adjacency.weights is None else [adjacency.weights.tolist()]), strict=True))


def slots_of(graph):
    """{(type, id): {slot: values}} for every node."""
    nodes = nodes_of(graph)
    result = {node: {} for node in nodes}
    for name, slot in graph._graph.slots.items():
        pulled = slot.pull(np.arange(len(nodes), dtype=np.int32))
        offsets = pulled.lod[0]
        for node in np.flatnonzero(np.diff(offsets)):
            values = pulled.values[offsets[node] : offsets[node + 1]].tolist()
            result[nodes[node]][name] = [slot.dictionary[v].as_py() for v in values] if slot.dictionary else values
    return result


def problems_of(report, severity=None):
    return [(each.code, each.line) for each in report.problems if severity in (None, each.severity)]


def read(source, **options):
    """(edges, problems). Also checks that every line is accounted for."""
    options = {"directed": True} | options
    report = pglite.validate(source, **options)
    assert all(file["lines"] == file["rows"] + sum(file["skipped"].values()) for file in report.files)
    return entries_of(pglite.load_graph(source, **options)) if report.ok else None, problems_of(report)


def vectors_of(model):
    return to_numpy(model.embeddings()["embedding"].combine_chunks())


def group_accuracy(model):
    """How often a sample node's nearest neighbour is in its planted group. Chance is 1/6."""
    groups = np.array(model.embeddings()["id"].to_pylist()) % 6
    vectors = vectors_of(model) - vectors_of(model).mean(axis=0)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    similarity = vectors @ vectors.T
    np.fill_diagonal(similarity, -2)
    return (groups[similarity.argmax(axis=1)] == groups).mean()


def assert_frequencies(counts, weights):
    n, total = sum(counts.values()), sum(weights.values())
    assert set(counts) <= set(weights)
    for outcome, weight in weights.items():
        share = weight / total
        assert abs(counts[outcome] - n * share) <= 5 * (n * share * (1 - share)) ** 0.5 + 2


def snapshot_of(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def shop_edges(n_users=240, n_items=180, n_each=14, seed=0):
    """Rows of a user and an item, in order of time. They share ids, and mostly stay in their group: the id modulo 6."""
    random = np.random.default_rng(seed)
    users = np.tile(np.arange(n_users), n_each)
    groups = np.where(random.random(len(users)) < 0.9, users % 6, random.integers(0, 6, len(users)))
    items = groups + 6 * (random.random(len(users)) ** 1.5 * (n_items // 6)).astype(int)
    _, firsts = np.unique(users * n_items + items, return_index=True)
    return np.column_stack([users, items])[np.sort(firsts)]


def frame(edges, **columns):
    return {"user": edges[:, 0], "item": edges[:, 1], **columns}


def timed_frame(log):
    return frame(log, time=log[:, 2])


def lists_of(table):
    lists = {}
    for row in table.to_pylist():
        lists.setdefault(row["id"], []).append(row["neighbor_id"])
    return lists


def train_options_of(**given):
    return options_from(given)


def make_older(output, lacking):
    """Turn a smoothed model without features into one of format version 2, which lacks that key or file."""
    path = Path(output, "model/manifest.json")
    manifest = json.loads(path.read_text())
    for name in ("crc32", "stages", lacking):
        manifest.pop(name, None)
    manifest["files"].pop(lacking, None)
    manifest["recipe"] |= {"smooth": manifest["origin"]["options"]["smooth"], "softsign": False, "slot_weight": 30}
    path.unlink()
    disk.write_manifest(path, manifest | {"version": 2, "slot_maps": {}})


def drug_triples(n_drugs=160, n_diseases=120, n_each=7, seed=0):
    """Rows of a drug, a relation and a disease. A drug treats the diseases of its group, and causes those of another.

    A group is the number modulo 4. Groups 0 and 1 have edges to the same diseases, so only relations tell them apart.
    """
    random = np.random.default_rng(seed)
    return [
        (f"drug{drug}", relation, f"ill{4 * disease + (drug if relation == 'treats' else drug ^ 1) % 4}")
        for drug in range(n_drugs)
        for relation in ("treats", "causes")
        for disease in random.choice(n_diseases // 4, n_each, replace=False)
    ]


def triple_frame(triples, names=("head", "relation", "tail")):
    return dict(zip(names, map(list, zip(*triples, strict=True)), strict=True))


def group_of(node_id):
    return int(node_id.lstrip("drugil")) % 4
