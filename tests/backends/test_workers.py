"""Training on Ray, with real actors. Ray listens on loopback alone, and asks no metadata address."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import yaml
from backends.test_disk import EDGES, INPUTS, SMALL, assert_same_lists, check_indexing, frame, purity
from devices import EMULATOR, use, why_no_gpu
from pipeline.test_resume import CHECKPOINT, stopped_run, wait_for
from support import (
    COMMAND,
    DATA,
    QUICK,
    QUICK_FLAGS,
    ROOT,
    call,
    command,
    group_accuracy,
    report_of,
    rows_of,
    sample_edges,
    train_options_of,
    vectors_of,
)

import pglite
from pglite.backends.ray import backend, session, trainer
from pglite.graph.adjacency import EdgeBlock
from pglite.graph.building import adjacency_of
from pglite.methods.choice import options_from
from pglite.pipeline import plan as planning
from pglite.pipeline import publish
from pglite.pipeline.checkpoints import DiskCheckpoints
from pglite.scratch.arrays import current_scratch

# Ray leaves files and processes to the garbage collector, and warns of its own plans.
pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::FutureWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)

TYPED = DATA / "config.yaml"
FEW = QUICK | {"max_walks": 24}
TWO = FEW | {"workers": 2, "threads": 1, "epochs": 2}


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    return session._private(tmp_path_factory.mktemp("home")) | {"RAY_AUTH_MODE": "token"}


@pytest.fixture(scope="module")
def ray_cluster(private):
    with session._environment(private | ({"PYTHONPATH": str(EMULATOR)} if why_no_gpu() else {})):
        head = {"num_cpus": 4, "num_gpus": 1, "include_dashboard": False}
        nodes = pytest.importorskip("ray.cluster_utils").Cluster(initialize_head=True, head_node_args=head)
        with session._keeping_sigterm(), session._outside_other_checkouts():
            session.ray().init(nodes.address, log_to_driver=False)
    yield nodes
    session.ray().shutdown()
    nodes.shutdown()


@pytest.fixture(scope="module")
def cluster(private, ray_cluster):
    """The environment that joins it."""
    return os.environ | private


@pytest.fixture
def machines(private, ray_cluster):
    """For a test that adds nodes. The next test finds the head alone, even if this one fails."""
    with session._environment(private):
        yield ray_cluster
        for node in list(ray_cluster.worker_nodes):
            ray_cluster.remove_node(node)
        ray_cluster.wait_for_nodes(timeout=120)


@pytest.fixture
def _small_stripes(monkeypatch):
    """Even a small array then lies on all workers."""
    monkeypatch.setattr("pglite.scratch.arrays.STRIPE_BYTES", 1 << 11)
    monkeypatch.setattr("pglite.loaders.edges.edge_list._BLOCK_EDGES", 1000)
    monkeypatch.setattr("pglite.backends.ray.trainer._CONTEXT_BYTES", 1 << 14)


@pytest.fixture
def scratch(cluster, _small_stripes):
    actors = backend.RayBackend(train_options_of(workers=3, threads=1), None, divides_graph=True)
    with actors.open():
        yield actors.scratch(Path())


def after_rounds(monkeypatch, n, action):
    """Call action(workers) once n rounds are done. Returns a list that gets each round."""
    train, rounds = trainer.ClusterTrainer._train_round, []

    def train_and_act(self, assignments):
        yield from train(self, assignments)
        rounds.append(len(assignments))
        if len(rounds) == n:
            action(self._scratch._workers)

    monkeypatch.setattr(trainer.ClusterTrainer, "_train_round", train_and_act)
    return rounds


def held_bytes(scratch):
    def own(cluster):
        return sum(stripe.nbytes for stripes in cluster._held.values() for stripe in stripes.values())

    return scratch.on_all(own, scratch)


def test_arrays_are_divided_among_the_workers_and_freed_with_their_last_use(scratch):
    check_indexing(scratch)
    matrix = scratch.copy_of(np.ones((96, 64), np.float32))
    assert held_bytes(scratch) == [96 * 64 * 4 // 3] * 3
    n_moved = scratch.total_moved()
    sums = scratch.map(
        lambda part: matrix[part].sum(), matrix.stripes(slice(0, 96)), 1, lambda part: matrix.worker_of(part.start)
    )
    assert (sum(sums), scratch.total_moved()) == (96 * 64, n_moved)

    block = EdgeBlock(EDGES.astype(np.int32), np.arange(len(EDGES), dtype=np.float32))
    flags = {"directed": False, "weighted": True}
    assert_same_lists(adjacency_of([block], 600, **flags, scratch=scratch), adjacency_of([block.copy()], 600, **flags))


@pytest.mark.usefixtures("_small_stripes")
def test_two_workers_learn_as_one_process_does_and_store_the_ordinary_format(cluster):
    options = {"dim": 16, "walks": 4, "walk_length": 16, "window": 3, "lr": 0.05, "optimizer": "std_adagrad"}
    alone = pglite.train(TYPED, "alone", **options)
    pglite.train(TYPED, "out", workers=2, shards=3, **options)
    model, report, expected = pglite.load("out"), report_of(), report_of("alone")
    assert all(report[name] == expected[name] for name in ("tokens", "statuses", "slot_rows"))
    assert (sum(report["worker_tokens"]), len(report["worker_tokens"])) == (report["tokens"], 2)
    assert 0 < min(*report["worker_tokens"], report["bytes_moved"]) < report["cluster"]["bytes_moved"]
    assert report["loss"] == pytest.approx(expected["loss"], rel=0.15)
    assert group_accuracy(model) > max(0.5, group_accuracy(alone) - 0.06)
    assert sorted(model.table("user").keys()) == sorted(alone.table("user").keys())
    assert len(list(Path("out/model/space-0/center").glob("shard-*"))) == 3


@pytest.mark.usefixtures("_small_stripes")
@pytest.mark.parametrize(
    ("output", "options"),
    [
        ("out", {"smoothing": "rounds", "precision": 16, "threads": 2}),
        ("out", {"shared_table": True, "optimizer": "adam", "lr": 0.01}),
        ("out", {"q": 2, "holdout": 0.1, "dump_walks": True}),
        (None, {"optimizer": "adagrad"}),
    ],
    ids=str,
)
def test_workers_find_the_groups_whether_or_not_the_graph_is_divided(cluster, output, options):
    model = pglite.train(frame(EDGES), output, workers=2, **SMALL | options)
    assert purity(model) > 0.95
    assert sorted(model.table("node").keys().tolist()) == list(range(600))


@pytest.mark.usefixtures("_small_stripes")
@pytest.mark.parametrize("name", ["weights", "plain", "types"])
def test_the_same_rows_give_the_same_model_on_workers_and_in_memory(cluster, name):
    source, options = INPUTS[name]
    pglite.train(source, "first", dim=20, **options)
    expected = pglite.train(source, "alone", warm_start="first", epochs=0)
    found = pglite.train(source, "out", warm_start="first", epochs=0, workers=3)
    assert found.embeddings().drop_columns("embedding") == expected.embeddings().drop_columns("embedding")
    np.testing.assert_allclose(vectors_of(found), vectors_of(expected), atol=0.03)
    assert Path("out/model/edges.arrow").read_bytes() == Path("alone/model/edges.arrow").read_bytes()


def test_slots_are_trained_on_workers(cluster):
    nodes = {"id": range(606), "brand": [f"b{node % 6}-{node % 30}" for node in range(606)]}
    model = pglite.train(frame(EDGES), "out", nodes=nodes, workers=2, **SMALL)
    assert model.report["features"]["brand"]["use"] == "trained"
    assert set(model.neighbors([603], k=8)["neighbor_id"].to_numpy() % 6) == {3}


@pytest.mark.usefixtures("_small_stripes")
def test_new_nodes_start_at_their_neighbours_mean_as_in_one_process(cluster):
    pglite.train(TYPED, "first", dim=12, optimizer="adagrad", precision=16, smooth=0, walks=2)
    config = yaml.safe_load(TYPED.read_text())
    Path("more.tsv").write_text("9001\t0\n9001\t6\n9002\t9001\n")
    config = {"edges": [{**each, "path": str(DATA / each["path"])} for each in config["edges"]]}
    config["edges"].append({**config["edges"][-1], "path": "more.tsv"})
    still = {"warm_start": "first", "lr": 1e-9, "walks": 1, "gate": False}
    tables = [pglite.train(config, None, workers=n, **still).table("user") for n in (None, 2)]
    rows = [table.get([9001, 9002, 0, 6])[0] for table in tables]
    assert np.corrcoef(rows[1][0], rows[1][2:].mean(axis=0))[0, 1] > 0.9
    np.testing.assert_allclose(*rows, atol=0.02)


def test_losses_end_a_run_only_if_no_checkpoint_comes_between_them(cluster, monkeypatch):
    train, epochs = trainer.ClusterTrainer._train_round, []

    def lose_a_worker(self, assignments):
        if self._state.epoch not in epochs or Path("out/report.json").exists():
            epochs.append(self._state.epoch)
            kill(self._scratch._workers[0])
        return train(self, assignments)

    options = FEW | {"workers": 1, "threads": 1, "epochs": 4}
    monkeypatch.setattr(trainer.ClusterTrainer, "_train_round", lose_a_worker)
    assert len(pglite.train(sample_edges(), "out", **options).report["warnings"]) == 4
    monkeypatch.setattr("pglite.pipeline.train._MOST_LOSSES", 1)
    with pytest.raises(pglite.PgliteError, match="other losses without a new checkpoint"):
        pglite.train(sample_edges(), "other", **options)


def test_more_workers_than_nodes_and_shards_without_keys(cluster):
    model = pglite.train({"source": [1], "target": [2]}, "out", workers=3, shards=4, clip=0.01, **QUICK | {"walks": 1})
    assert report_of()["tokens"] == 20
    assert [status for _, status in rows_of(model).values()] == ["trained"] * 2
    assert 0 < np.abs(model.table("node").get([1, 2])[0]).max() <= np.float32(0.01)  # first values reach 0.04


@pytest.fixture(scope="module")
def unbroken(cluster, tmp_path_factory):
    """Workers of one thread share no rows, so their run repeats exactly."""
    return pglite.train(sample_edges(), tmp_path_factory.mktemp("unbroken") / "out", **TWO).embeddings()


def test_a_lost_worker_sends_the_run_back_to_its_checkpoint(unbroken, monkeypatch):
    rounds = after_rounds(monkeypatch, 8, lambda workers: session.ray().kill(workers[1]))
    assert pglite.train(sample_edges(), "out", **TWO).embeddings() == unbroken
    assert len(rounds) == 8 + 6  # The first epoch, of six rounds, did not run again.
    assert (report_of()["tokens"], "last checkpoint" in report_of()["warnings"][-1]) == (2 * 24 * 10, True)


@pytest.mark.parametrize(("module", "step"), [(planning, "fingerprint_of"), (publish, "write_model")])
def test_a_worker_may_be_lost_while_the_graph_is_loaded_or_the_model_written(unbroken, monkeypatch, module, step):
    original = getattr(module, step)

    def lose_a_worker(*arguments, **keywords):
        monkeypatch.setattr(module, step, original)
        kill(current_scratch()._workers[0])
        return original(*arguments, **keywords)

    monkeypatch.setattr(module, step, lose_a_worker)
    assert pglite.train(sample_edges(), "out", **TWO).embeddings() == unbroken
    assert "a worker was lost" in report_of()["warnings"][-1]


def test_a_run_that_is_resumed_amid_a_sweep_ends_as_an_unbroken_one(unbroken, monkeypatch):
    stopped_run(monkeypatch, sample_edges(), 3, checkpoint_seconds=1e-9, **TWO)
    assert pglite.train(sample_edges(), "out", resume=True, **TWO).embeddings() == unbroken


def kill(worker):
    """It returns once the worker is gone."""
    with pytest.raises(session.WorkerLost):
        session.results_of([worker.call.remote(os._exit, 1)])


def test_an_input_that_cannot_be_read_again_alike_ends_the_run_after_a_loss(cluster, monkeypatch):
    text = (DATA / "edges.tsv").read_text()
    Path("edges.tsv").write_text(text)

    def change_and_kill(workers):
        Path("edges.tsv").write_text(text + "9001\t9002\n")
        kill(workers[0])

    with monkeypatch.context() as patch:
        after_rounds(patch, 1, change_and_kill)
        with pytest.raises(pglite.DataError, match="read again after a loss, and has changed"):
            pglite.train("edges.tsv", "out", **TWO)
    os.mkfifo("pipe.tsv")
    threading.Thread(target=Path("pipe.tsv").write_text, args=[text], daemon=True).start()
    after_rounds(monkeypatch, 1, lambda workers: kill(workers[0]))
    with pytest.raises(pglite.PgliteError, match="a pipe cannot be read again"):
        pglite.train("pipe.tsv", "out", **TWO)
    assert not Path("out").exists()


def failed_call(name, *arguments):
    def fail():
        raise getattr(session.ray().exceptions, name)(*arguments)

    return session.ray().remote(fail).options(max_retries=0).remote()


@pytest.mark.parametrize(
    "error",
    [
        ("ActorDiedError",),
        ("ActorUnavailableError", "no answer", None),
        ("ActorUnschedulableError", "no such node"),
        ("LocalRayletDiedError",),
        ("NodeDiedError", "no heartbeat"),
        ("ObjectFetchTimedOutError", "00", None, ""),
        ("OutOfMemoryError", "killed"),
        ("WorkerCrashedError",),
    ],
    ids=lambda error: error[0],
)
def test_every_sign_of_a_loss_counts(cluster, error):
    with pytest.raises(session.WorkerLost):
        session.results_of([failed_call(*error)])


def test_a_run_outlives_a_machine_with_the_workers_that_still_fit(machines, monkeypatch):
    second = machines.add_node(num_cpus=4)
    rounds = after_rounds(monkeypatch, 7, lambda _: machines.remove_node(second))
    pglite.train(sample_edges(), "out", **TWO | {"threads": 4})
    assert (report_of()["tokens"], "last checkpoint" in report_of()["warnings"][-1]) == (2 * 24 * 10, True)
    assert (rounds[0], rounds[-1], report_of()["cluster"]["workers"]) == (2, 1, 1)


@pytest.mark.usefixtures("_namespaces")
def test_a_run_on_three_machines_with_a_network_between_them_outlives_one():
    # Ray would take half a minute to give up on a machine that has fallen silent.
    patience = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500, "health_check_timeout_ms": 2000}
    patience |= {"health_check_failure_threshold": 3, "task_retry_delay_ms": 100}
    environment = os.environ | {f"RAY_{name}": str(value) for name, value in patience.items()}
    flags = ["--crash-at", CHECKPOINT, DATA / "edges.tsv", "-o", "out", "--dim=16", "--epochs=3"]
    arguments = [sys.executable, ROOT / "scripts/cluster.py", *flags]
    done = subprocess.run(arguments, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert min(json.loads(done.stdout)["bytes_sent"]) > 600 * 16 * 4
    assert "a worker was lost, so the run went back to its last checkpoint" in report_of()["warnings"]
    assert (report_of()["cluster"]["workers"], group_accuracy(pglite.load("out")) > 0.9) == (2, True)


@pytest.fixture
def _namespaces():
    pytest.importorskip("ray")
    probe = "unshare --map-root-user --net --mount --pid --fork --mount-proc ip link add one type veth peer name other"
    if subprocess.run(["sh", "-c", probe], capture_output=True).returncode:
        pytest.skip("this needs iproute2, and the right to make namespaces")


def test_workers_that_would_not_fit_their_machine_are_refused_before_training(cluster, monkeypatch):
    monkeypatch.setattr(backend, "_WORKING_BYTES", 10**13)
    with pytest.raises(pglite.PgliteError, match=r"the workers on .* need about 20,000.0 GB"):
        pglite.train(sample_edges(), "out", **TWO)


@contextmanager
def occupied(**resources):
    """Another program's actor holds these, and Ray's count of what is free shows it."""

    class Tenant:
        pass

    ray = session.ray()
    session.worker_resources(train_options_of(workers=1, device="cuda"))  # waits for the last test's actors to go
    tenant = ray.remote(Tenant).options(**resources).remote()
    try:
        ray.get(tenant.__ray_ready__.remote())
        while ray.available_resources().get("CPU", 0) != 4 - resources["num_cpus"]:
            time.sleep(0.05)
        yield
    finally:
        ray.kill(tenant)


def test_workers_are_sized_by_what_is_free_and_a_busy_cluster_is_refused(cluster, monkeypatch):
    with occupied(num_cpus=2, num_gpus=1), monkeypatch.context() as patch:
        patch.setattr(session, "_RELEASE_SECONDS", 0)
        assert session.worker_resources(train_options_of(workers=2)) == {"num_cpus": 1}
        with pytest.raises(pglite.PgliteError, match=r"too busy .* 2 of its 4 cores are free"):
            pglite.train("missing.tsv", workers=3)
        with pytest.raises(pglite.PgliteError, match=r"too busy .* 0 of its 1 GPUs"):
            session.worker_resources(train_options_of(workers=1, device="cuda"))
    # The tenant has only just been killed, and its share must count as free.
    assert session.worker_resources(train_options_of(workers=2, device="cuda")) == {"num_cpus": 2, "num_gpus": 0.5}


@pytest.mark.parametrize(
    ("nodes", "options", "share"),
    [
        ([{"CPU": 8}, {"CPU": 3}], {"workers": 3}, {"num_cpus": 3}),
        ([{"CPU": 8}, {}], {"workers": 2, "threads": 2}, {"num_cpus": 2}),
        ([{"CPU": 3}, {"CPU": 3.5}], {"workers": 3, "threads": 2}, None),
        ([{"CPU": 8, "GPU": 1}], {"workers": 3, "device": "cuda"}, {"num_cpus": 2, "num_gpus": 0.3333}),
        ([{"CPU": 8, "GPU": 1}, {"GPU": 3}], {"workers": 2, "device": "cuda"}, {"num_cpus": 4, "num_gpus": 0.5}),
        (
            [{"CPU": 8, "GPU": 1}, {"CPU": 2, "GPU": 1}],
            {"workers": 2, "device": "cuda"},
            {"num_cpus": 2, "num_gpus": 1},
        ),
    ],
)
def test_a_workers_cores_and_gpu_lie_on_one_machine(nodes, options, share):
    assert session._share_of(nodes, options_from(options)) == share


def test_a_graph_larger_than_an_object_store_is_refused_before_training(cluster, monkeypatch):
    options = train_options_of(workers=1)
    session.require_store([np.zeros(150_000_000, np.uint8)], options)
    with pytest.raises(pglite.PgliteError, match=r"needs 160 MB .* has 157 MB .* --object-store-memory"):
        session.require_store([np.zeros(80_000_000, np.uint8) for _ in range(2)], options)

    nodes = session.ray().nodes()
    for node in nodes:
        node["Resources"]["object_store_memory"] = 1000
    monkeypatch.setattr(session.ray(), "nodes", lambda: nodes)
    rounds = after_rounds(monkeypatch, 0, None)
    with pytest.raises(pglite.PgliteError, match="object store, which has 1 kB"):
        pglite.train(sample_edges(), workers=1, **FEW)
    assert rounds == []


def test_a_run_goes_on_with_any_number_of_workers(cluster, monkeypatch):
    options = FEW | {"epochs": 3, "resume": True}
    stopped_run(monkeypatch, TYPED, 1, **options)
    stopped_run(monkeypatch, TYPED, 1, workers=2, **options)
    pglite.train(TYPED, "out", **options)
    assert (report_of()["tokens"], report_of()["resumed_at"]["epochs"]) == (3 * 24 * 10, 2)


def test_a_warm_start_keeps_adds_and_expires_as_in_one_process(cluster):
    def day(first, output, **options):
        ids = [f"n{each}" for each in range(first, first + 40)]
        nodes = {"id": ids, "tag": [f"t{each // 4}" for each in range(first, first + 40)]}
        return pglite.train({"source": ids, "target": ids[3:] + ids[:3]}, output, nodes=nodes, **QUICK | options)

    day(0, "first")
    day(4, "second", warm_start="first")
    still = {"warm_start": "second", "expire_after": 1, "lr": 1e-9, "slot_lr": 1e-9, "walks": 1}
    alone, model = day(8, "alone", **still), day(8, "out", workers=2, **still)
    assert report_of()["changes"] == report_of("alone")["changes"]
    assert report_of()["changes"]["nodes"] == {"added": 4, "kept": 36, "carried": 4, "expired": 4}
    assert list(rows_of(model)) == list(rows_of(alone))
    np.testing.assert_allclose(vectors_of(model), vectors_of(alone), atol=2e-3)
    after = [vectors_of(day(8, None, **still | {"warm_start": each})) for each in ("out", "alone")]
    np.testing.assert_allclose(*after, atol=2e-3)


@pytest.mark.parametrize("shared_table", [False, True])
def test_workers_train_on_a_card(cluster, monkeypatch, shared_table):
    options = FEW | {
        "shared_table": shared_table,
        "weight_decay": 1e-6,
        "workers": 1,
        "threads": 1,
        "smooth": 0,
        "walk_length": 40,
        "max_walks": 48,
        "lr": 0.2,
    }
    use("emulated" if why_no_gpu() else "gpu", monkeypatch)
    first, cpu = (pglite.train(TYPED, **options | more) for more in ({"workers": None, "lr": 1e-9}, {}))
    moved = [vectors_of(each) - vectors_of(first) for each in (cpu, pglite.train(TYPED, device="cuda", **options))]
    assert np.corrcoef(*(each.ravel() for each in moved))[0, 1] > 0.8


def test_a_command_joins_the_cluster_and_checkpoints_on_sigterm(cluster):
    address = session.ray().get_runtime_context().gcs_address
    flags = [*QUICK_FLAGS, "--epochs=1000", "--workers=1", f"--ray-address={address}"]
    arguments = [COMMAND, "train", DATA / "edges.tsv", "-o", "out", *flags]
    with subprocess.Popen(arguments, env=cluster, stderr=subprocess.PIPE, text=True) as process:
        wait_for(process, CHECKPOINT.exists)
        time.sleep(0.1)  # into the next epoch: between two there is nothing to save
        process.terminate()
        assert "--resume goes on" in process.communicate(timeout=60)[1]
    assert process.returncode == 128 + signal.SIGTERM


def test_a_command_starts_a_ray_of_its_own_even_in_a_clone(cluster, write):
    write("raise ImportError('not built')\n", "pglite/__init__.py")
    arguments = [
        COMMAND,
        "train",
        DATA / "edges.tsv",
        "-o",
        "out",
        *QUICK_FLAGS,
        "--max-walks=8",
        "--workers=1",
        "--quiet",
    ]
    done = subprocess.run(arguments, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout, done.stderr, report_of()["worker_tokens"]) == (0, "", "", [80])


def test_an_address_where_nothing_answers_and_too_many_processes_are_refused_at_once(cluster):
    arguments = ["train", "missing.tsv", "-o", "out", "--workers"]
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        done = command(*arguments, 1, f"--ray-address=127.0.0.1:{closed.getsockname()[1]}", env=cluster)
    assert (done.returncode, "Connection refused" in done.stderr) == (1, True)
    assert "4,096 processes" in command(*arguments, 4096).stderr


def test_a_run_that_fails_on_a_worker_says_why(cluster, monkeypatch):
    pglite.train(sample_edges(), "old", **FEW)
    path = Path("old/model/space-0/context/shard-00000.arrow")
    path.write_bytes(path.read_bytes()[:-100] + bytes(100))
    with pytest.raises(pglite.DataError, match="context/shard-00000"):
        pglite.train(sample_edges(), warm_start="old", workers=1, **FEW)
    monkeypatch.setattr(DiskCheckpoints, "save", None)
    with pytest.raises(pglite.PgliteError, match="diverged"):
        pglite.train(sample_edges(), "out", workers=1, lr=1e6, **QUICK)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--workers 2 --device cuda --gpu-memory 1", "without --workers"),
        ("--ray-address auto", "needs --workers"),
        ("--workers 2 --ray-address ray://127.0.0.1:1", "HOST:PORT"),
        ("--workers 5", "do not fit the 4 cores"),
    ],
)
def test_refusals_come_before_loading(cluster, flags, words):
    done = call("train", "missing.tsv", "-o", "out", *flags.split())
    assert (done.returncode, words in done.stderr, Path("out").exists()) == (2, True, False)
