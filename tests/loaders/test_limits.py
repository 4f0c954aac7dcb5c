"""Memory follows the data, and input past a limit gets a quick refusal."""

import os
import resource
import signal
import threading
import tracemalloc
import warnings

import numpy as np
import pyarrow as pa
import pytest
import yaml
from support import DATA, QUICK, QUICK_FLAGS, command, entries_of, slots_of, vectors_of

import pglite
from pglite._support import machine
from pglite.loaders.edges import edge_list as edges
from pglite.loaders.nodes import node_list as nodes


def typed_ring(write, n_types, n_nodes):
    write("".join(f"t{node % n_types}\t{node}\n" for node in range(n_nodes)), "nodes.tsv")
    return write("".join(f"{node}\t{(node + 1) % n_nodes}\n" for node in range(n_nodes)))


def many_edge_types(write, n_types, n_nodes):
    rng = np.random.default_rng(0)
    entries = [{"path": write("".join(f"{node} {node + 1}\n" for node in range(n_nodes - 1))), "name": "main"}]
    for number in range(n_types):
        text = "".join(f"{a} {b} 2\n" for a, b in rng.integers(0, n_nodes, (5, 2)))
        path = write(text, f"small-{number}.txt")
        entries.append({"path": path, "name": f"e{number}", "weighted": True, "directed": number % 2 == 0})
    return write(yaml.dump({"edges": entries}), "config.yaml")


def under_4_gb():
    resource.setrlimit(resource.RLIMIT_AS, (4_000_000 << 10,) * 2)


def test_many_types_train_in_little_address_space(write):
    flags = ["-o", "out", "--overwrite", "--threads=2", *QUICK_FLAGS]
    done = command("train", typed_ring(write, 200, 2000), "--nodes", "nodes.tsv", *flags, preexec_fn=under_4_gb)
    assert done.returncode == 0, done.stderr
    done = command("train", many_edge_types(write, 200, 2000), *flags, preexec_fn=under_4_gb)
    assert done.returncode == 0, done.stderr


def test_the_estimate_for_many_types_follows_the_nodes(write):
    report = pglite.validate(typed_ring(write, 1000, 10_000), nodes="nodes.tsv", threads=2)
    assert report.summary["training_memory"]["bytes"] < 300e6


def test_small_edge_types_and_rare_slots_take_no_memory_for_other_nodes(write):
    n_nodes = 50_000
    write("".join(f"node\t{node}\ts{node % 100}:1\n" for node in range(n_nodes)), "nodes.tsv")
    graph = pglite.load_graph(many_edge_types(write, 100, n_nodes), nodes="nodes.tsv")
    assert graph._graph.nbytes < 60 * n_nodes


@pytest.mark.parametrize("options", [{}, {"holdout": 0.2, "metapaths": "node-[e0|e1|main]-node,node-[e2]-node"}])
def test_compact_edge_types_and_slots_change_no_result(write, monkeypatch, options):
    config = many_edge_types(write, 4, 400)
    write("".join(f"node\t{node}\ts{node % 40}:{node % 7},9\n" for node in range(400)), "nodes.tsv")

    def results():
        graph = pglite.load_graph(config, nodes="nodes.tsv")
        model = pglite.train(config, "out", nodes="nodes.tsv", resume=True, threads=1, **QUICK | options)
        in_memory = pglite.train(config, nodes="nodes.tsv", threads=1, **QUICK | options)
        pulled = {name: each.to_arrow() for name, each in graph.pull_slots([399, 5, 1000, 0]).items()}
        return entries_of(graph), slots_of(graph), pulled, model.embeddings(), in_memory.embeddings()

    compact = results()
    monkeypatch.setattr(edges, "_SPARSE_RATIO", 10**9)
    monkeypatch.setattr(nodes, "_SPARSE_RATIO", 10**9)
    assert results() == compact


def test_a_table_agrees_with_a_matrix_across_blocks_of_every_size():
    table, values = pglite.SparseTable(300, "sgd"), np.random.default_rng(0).random((40_000, 300), np.float32)
    keys = np.arange(len(values))
    for part in np.split(keys, [1, 2, 3, 9, 700, 20_000]):
        table.set(part, values[part])
    table.remove(keys[10:])
    table.set(keys[10:], values[10:])
    np.testing.assert_array_equal(table.get(keys)[0], values)


def test_opening_a_model_holds_its_vectors_once(monkeypatch):
    monkeypatch.setattr("pglite.model.store._GROUP_FLOATS", 1 << 16)
    ring = {"src": np.arange(5000), "dst": np.arange(1, 5001)}
    n_bytes = vectors_of(pglite.train(ring, "out", dim=512, walks=1, walk_length=2, smooth=0)).nbytes
    before = pa.total_allocated_bytes()
    tracemalloc.start()
    model = pglite.load("out")
    assert len(model._nodes.vectors) == 5001
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak + pa.total_allocated_bytes() - before < 1.3 * n_bytes


@pytest.mark.parametrize(
    ("cgroup", "files"),
    [
        ("0::/job", {"job/memory.max": "max", "job/memory.high": "3000", "job/memory.current": "1000"}),
        (
            "4:memory:/",
            {
                "memory/memory.limit_in_bytes": "9223372036854771712",
                "memory/memory.usage_in_bytes": "1000",
                "memory/memory.stat": "hierarchical_memory_limit 3000",
            },
        ),
    ],
)
def test_every_limit_of_a_container_counts(write, monkeypatch, tmp_path, cgroup, files):
    write(cgroup, "proc/self/cgroup")
    for name, text in files.items():
        write(text, f"cgroup/{name}")
    monkeypatch.setattr(machine, "PROC", tmp_path / "proc")
    monkeypatch.setattr(machine, "CGROUP", tmp_path / "cgroup")
    assert machine.free_memory() == 2000


@pytest.mark.parametrize("start", ["edges: e.txt\ndim: ", "edges: ", "etype2files: a2b:c\nsage_mode: "])
@pytest.mark.parametrize("kind", ["lists", "merges", "loop"])
def test_nested_aliases_are_refused(write, start, kind):
    lists = ["&a0 [x]", *(f"&a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(15))]
    merges = ["&a0 {x: 1}", *(f"&a{n + 1} {{<<: [{', '.join([f'*a{n}'] * 9)}]}}" for n in range(15))]
    value = ", ".join({"lists": lists, "merges": merges, "loop": ["&a [*a]"]}[kind])
    with pytest.raises(pglite.ConfigError, match="found aliases that stand for more"):
        pglite.validate(write(f"{start}[{value}]", "config.yaml"))


def test_a_huge_value_from_python_is_not_spelled_out():
    value = ["x"]
    for _ in range(30):
        value = [value] * 9
    with pytest.raises(pglite.ConfigError, match="--dim: expected"):
        pglite.train("edges.txt", dim=value)


def status_in_a_fork(function):
    with warnings.catch_warnings(action="ignore"):  # Python warns of any fork while threads run.
        child = os.fork()
    if not child:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(30)
        try:
            os._exit(function())
        finally:
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def test_a_fork_during_another_threads_call_gets_a_whole_table():
    table, is_inside = pglite.SparseTable(4), threading.Event()
    visit = table._storage.visit

    def slow_visit(*arguments):
        is_inside.set()
        threading.Event().wait(0.2)
        return visit(*arguments)

    table._storage.visit = slow_visit
    thread = threading.Thread(target=table.pull, args=(range(7),))
    thread.start()
    is_inside.wait()
    assert status_in_a_fork(lambda: len(table)) == 7
    thread.join()
    assert len(table) == 7


def test_a_stream_refuses_a_forked_process():
    def take():
        with pytest.raises(RuntimeError, match="after the fork"):
            next(stream)
        stream.close()
        return 5

    with pglite.load_graph(DATA / "edges.tsv").batches() as stream:
        next(stream)
        assert status_in_a_fork(take) == 5
