"""Training on Ray, with real actors. Ray listens on loopback alone, and asks no metadata address."""

import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from devices import EMULATOR, use, why_no_gpu
from pipeline.test_resume import CHECKPOINT, stopped_run, wait_for
from support import (
    COMMAND,
    DATA,
    QUICK,
    QUICK_FLAGS,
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
from pglite.backends.ray import backend, session, worker_pool
from pglite.methods.choice import options_from
from pglite.pipeline.checkpoints import DiskCheckpoints

# Ray leaves files and processes to the garbage collector, and warns of its own plans.
pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::FutureWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)

TYPED = DATA / "config.yaml"
FEW = QUICK | {"max_walks": 24}
ONE = FEW | {"workers": 1, "shards": 2, "threads": 1, "epochs": 2}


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


@pytest.fixture(scope="module")
def unbroken(cluster):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(worker_pool, "CALLS_AT_ONCE", 1)  # so that a run repeats exactly
        return pglite.train(sample_edges(), **ONE).embeddings()


def after_passes(monkeypatch, n, action):
    """Call action(runner) once n passes are in. Returns a list that gets each pass's outcome."""
    train, outcomes = backend.RayRunner.train, []

    def train_and_act(self, *arguments):
        for outcome in train(self, *arguments):
            outcomes.append(outcome)
            if len(outcomes) == n:
                action(self)
            yield outcome

    monkeypatch.setattr(backend.RayRunner, "train", train_and_act)
    return outcomes


def test_two_workers_learn_as_one_process_does_and_store_the_ordinary_format(cluster):
    options = {"dim": 16, "walks": 4, "walk_length": 16, "window": 3, "lr": 0.05, "optimizer": "std_adagrad"}
    alone = pglite.train(TYPED, "alone", **options)
    pglite.train(TYPED, "out", workers=2, shards=3, **options)
    model, report, expected = pglite.load("out"), report_of(), report_of("alone")
    assert all(report[name] == expected[name] for name in ("tokens", "statuses", "slot_rows"))
    assert (sum(report["worker_tokens"]), len(report["worker_tokens"])) == (report["tokens"], 2)
    assert min(*report["worker_tokens"], report["bytes_moved"]) > 0
    assert report["loss"] == pytest.approx(expected["loss"], rel=0.15)
    assert group_accuracy(model) > max(0.5, group_accuracy(alone) - 0.06)
    assert sorted(model.table("user").keys()) == sorted(alone.table("user").keys())
    assert len(list(Path("out/model/space-0/center").glob("shard-*"))) == 3


def test_fewer_walks_than_workers_and_shards_without_keys(cluster):
    model = pglite.train({"source": [1], "target": [2]}, "out", workers=3, shards=4, clip=0.01, **QUICK | {"walks": 1})
    assert sorted(report_of()["worker_tokens"]) == [0, 10, 10]
    assert [status for _, status in rows_of(model).values()] == ["trained"] * 2
    assert 0 < np.abs(model.table("node").get([1, 2])[0]).max() <= np.float32(0.01)  # first values reach 0.04


def test_pieces_of_passes_lose_no_walk(cluster):
    """A pass of this schedule is larger than a worker may take on so small a graph."""
    pglite.train({"source": [1, 2], "target": [2, 3]}, "out", workers=2, dim=4, walks=43, walk_length=600, window=1)
    assert report_of()["tokens"] == 3 * 43 * 600


def test_a_killed_workers_pass_is_applied_once(unbroken, monkeypatch, tmp_path, caplog):
    class Doomed(worker_pool.Worker):
        def train(self, reference, walks):
            done = super().train(reference, walks)
            if walks.start == 7 and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)  # the shards have its changes, and the driver does not know
            return done

    monkeypatch.setattr(worker_pool, "CALLS_AT_ONCE", 1)
    monkeypatch.setattr(worker_pool, "Worker", Doomed)
    assert pglite.train(sample_edges(), "out", **ONE).embeddings() == unbroken
    assert (report_of()["tokens"], "worker 0 was lost" in caplog.text) == (2 * 24 * 10, True)


def test_a_lost_shard_sends_the_run_back_to_its_checkpoint(unbroken, monkeypatch):
    monkeypatch.setattr(worker_pool, "CALLS_AT_ONCE", 1)
    n_passes = after_passes(monkeypatch, 30, lambda running: session.ray().kill(running._shards[1]))
    assert pglite.train(sample_edges(), "out", **ONE).embeddings() == unbroken
    assert 54 <= len(n_passes) < 78  # the first epoch did not run again
    assert (report_of()["tokens"], "last checkpoint" in report_of()["warnings"][-1]) == (2 * 24 * 10, True)


def test_a_shard_out_of_memory_in_a_workers_call_costs_no_worker(cluster, monkeypatch, tmp_path, caplog):
    class Greedy(backend.Shard):
        def push(self, number, *rest):
            if number >= 30 and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                raise session.ray().exceptions.OutOfMemoryError("killed by the memory monitor")
            super().push(number, *rest)

    monkeypatch.setattr(backend, "Shard", Greedy)
    pglite.train(sample_edges(), "out", **ONE)
    assert "out of memory, so the run went back to its last checkpoint" in report_of()["warnings"][-1]
    assert report_of()["tokens"] == 2 * 24 * 10
    assert "worker 0 was lost" not in caplog.text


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
        ("NodeDiedError", "no heartbeat"),
        ("ObjectFetchTimedOutError", "00", None, ""),
        ("OutOfMemoryError", "killed"),
        ("WorkerCrashedError",),
    ],
    ids=lambda error: error[0],
)
def test_every_sign_of_a_loss_counts_for_shards_and_workers(cluster, error):
    failed = failed_call(*error)
    with pytest.raises(session.ShardLost):
        session.from_shards([failed])
    assert worker_pool._unless_lost(failed) is None


def test_the_callers_own_dying_machine_is_a_lost_worker_and_no_lost_shard(cluster):
    failed = failed_call("LocalRayletDiedError")
    with pytest.raises(session.ray().exceptions.LocalRayletDiedError):
        session.from_shards([failed])
    assert worker_pool._unless_lost(failed) is None


def test_the_others_finish_the_share_of_a_worker_that_finds_no_room(cluster, monkeypatch):
    def lose_a_worker(running):
        running._pool._actor_class = session.ray().remote(worker_pool.Worker).options(num_cpus=99)
        session.ray().kill(running._pool._actors[0])

    after_passes(monkeypatch, 5, lose_a_worker)
    pglite.train(sample_edges(), "out", workers=2, epochs=2, **FEW)
    assert (report_of()["tokens"], report_of()["worker_tokens"][0] <= 70) == (2 * 24 * 10, True)


def test_a_run_outlives_a_machine(machines, monkeypatch):
    second = machines.add_node(num_cpus=4)
    after_passes(monkeypatch, 30, lambda _: machines.remove_node(second))
    pglite.train(sample_edges(), "out", workers=2, shards=3, epochs=2, **FEW)
    assert (report_of()["tokens"], "last checkpoint" in report_of()["warnings"][-1]) == (2 * 24 * 10, True)


def test_shards_go_to_the_machines_in_turn(machines):
    machines.add_node(num_cpus=1)
    actors = backend.RayBackend(train_options_of(workers=1, threads=1, shards=6), None)
    with actors.open():
        context = session.ray().get_runtime_context
        calls = [shard.__ray_call__.remote(lambda _: context().get_node_id()) for shard in actors._shards]
        found = session.ray().get(calls)
    assert found[0] != found[1]
    assert found == found[:2] * 3


def test_a_start_outlives_a_machine_that_was_still_listed(machines, monkeypatch):
    second = machines.add_node(num_cpus=1)
    lists = [session.machines()]
    machines.remove_node(second)
    monkeypatch.setattr(backend, "machines", lambda: lists.pop() if lists else session.machines())
    pglite.train(sample_edges(), "out", **ONE)
    assert (report_of()["tokens"], lists) == (2 * 24 * 10, [])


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
    outcomes = after_passes(monkeypatch, 0, None)
    with pytest.raises(pglite.PgliteError, match="object store, which has 1 kB"):
        pglite.train(sample_edges(), workers=1, **FEW)
    assert outcomes == []


def test_walks_in_a_corner_of_the_graph_get_passes_for_that_corner(cluster, monkeypatch, write):
    edges = {name: [*ends, *range(10**4 + (name == "target"), 10**5, 2)] for name, ends in sample_edges().items()}
    starts = write("id\n" + "".join(f"{each}\n" for each in set(sample_edges()["source"])), "starts.csv")
    options = {"dim": 8, "walks": 6, "walk_length": 40, "lr": 0.1, "smooth": 0, "start_nodes": starts}
    outcomes = after_passes(monkeypatch, 0, None)
    for output, workers in (("alone", None), ("out", 2)):
        pglite.train(edges, output, workers=workers, **options)
    assert report_of()["loss"] == pytest.approx(report_of("alone")["loss"], rel=0.25)
    assert max(each.n_tokens for each in outcomes) <= 1024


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


def test_workers_train_on_a_card(cluster, monkeypatch):
    # Passes that overlap arrive in an order that depends on timing, and so would the vectors that are compared.
    monkeypatch.setattr(worker_pool, "CALLS_AT_ONCE", 1)
    options = FEW | {"workers": 1, "threads": 1, "smooth": 0, "walk_length": 40, "max_walks": 48, "lr": 0.2}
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
    assert "8,192 processes" in command(*arguments, 4096).stderr


def test_a_run_that_fails_on_a_worker_or_a_shard_says_why(cluster, monkeypatch):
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
        ("--workers 2 --optimizer adam", "cannot be used with --workers"),
        ("--workers 2 --slot-optimizer shared_adam", "cannot be used with --workers"),
        ("--workers 2 --device cuda --gpu-memory 1", "without --workers"),
        ("--ray-address auto", "needs --workers"),
        ("--workers 2 --ray-address ray://127.0.0.1:1", "HOST:PORT"),
        ("--workers 5", "do not fit the 4 cores"),
    ],
)
def test_refusals_come_before_loading(cluster, flags, words):
    done = call("train", "missing.tsv", "-o", "out", *flags.split())
    assert (done.returncode, words in done.stderr, Path("out").exists()) == (2, True, False)
