"""Limits on BLAS and PyTorch reach the threads that do the work, and the user's settings come back."""

import errno
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support import QUICK, call, sample_edges
from threadpoolctl import LibController, ThreadpoolController

import pglite
from pglite._support import disk, machine
from pglite._support.machine import one_blas_thread, ordered_map, run_parts
from pglite.backends import threads
from pglite.graph import ranking
from pglite.vectors import estimates


class StandInBlas(LibController):
    """It keeps its setting in `state`, which is a thread's own as with OpenMP and MKL, or else the process's."""

    user_api = "blas"
    internal_api = prefix = filepath = "stand-in"

    def __init__(self, state):
        self.state = state
        self.n_changes = 0

    def get_num_threads(self):
        return getattr(self.state, "n_threads", 8)

    def set_num_threads(self, num_threads):
        self.state.n_threads = num_threads
        self.n_changes += 1

    def get_version(self):
        return None


def use_stand_in(monkeypatch, state):
    pools = ThreadpoolController()
    pools.lib_controllers = [StandInBlas(state)]
    monkeypatch.setattr(machine, "_thread_pools", lambda: pools)
    return pools.lib_controllers[0]


@pytest.fixture
def blas(monkeypatch):
    return use_stand_in(monkeypatch, threading.local())


@pytest.mark.parametrize("spread", [run_parts, lambda *given: list(ordered_map(*given))], ids=["parts", "map"])
def test_a_limit_reaches_every_thread_and_is_then_lifted(blas, spread):
    all_have_started = threading.Barrier(3, timeout=60)
    seen = []

    def work(_):
        all_have_started.wait()
        seen.append(blas.num_threads)

    blas.set_num_threads(5)
    with one_blas_thread():
        spread(work, range(3), 3)
    assert seen == [1, 1, 1]
    assert blas.num_threads == 5


def test_work_without_a_limit_leaves_blas_alone(blas):
    run_parts(str, range(9), 3)
    assert blas.n_changes == 0


def test_limits_that_overlap_give_back_the_setting_of_the_process(monkeypatch):
    blas = use_stand_in(monkeypatch, SimpleNamespace(n_threads=5))
    first = one_blas_thread()
    first.__enter__()
    with one_blas_thread():
        first.__exit__(None, None, None)
    assert blas.num_threads == 5


@pytest.fixture
def products(blas, monkeypatch):
    """The settings of BLAS under which some functions that multiply matrices have run."""
    seen = []

    def watch(module, name):
        function = getattr(module, name)

        def watched(*given, **named):
            seen.append(blas.num_threads)
            return function(*given, **named)

        monkeypatch.setattr(module, name, watched)

    watch(np, "matmul")
    watch(np.linalg, "eigh")
    watch(estimates, "spread")
    watch(ranking, "sort_heaps")
    return seen


def test_training_and_the_commands_multiply_on_one_thread(blas, products, write):
    ring = [(node, (node + step) % 40) for node in range(40) for step in (1, 2, 3)]
    new_edges = write("1000\t1\n1001\t2\n")
    pglite.train(ring, threads=2, **QUICK)
    pglite.train(ring, "out", threads=2, task="recommend", dim=8)
    assert set(products) == {1}
    for words in [
        ("infer", "out", "--edges", new_edges, "-o", "new.parquet"),
        ("recommend", "out", "--edges", new_edges),
        ("neighbors", "out", "--ids", write("1\n2\n", "ids.txt")),  # A single query needs no BLAS.
        ("eval", "out", "--against", "out"),
    ]:
        products.clear()
        done = call(*words)
        assert done.returncode == 0, done.stderr
        assert set(products) == {1}, words
    assert blas.num_threads == 8


def test_pytorch_is_limited_on_the_threads_that_use_it(monkeypatch):
    torch = pytest.importorskip("torch")
    from pglite.training.gnn import torch_messages

    set_num_threads = torch.set_num_threads
    summed = torch_messages.summed
    own = threading.local()
    seen = set()

    def set_on_this_thread(n_threads):
        own.n_threads = n_threads
        set_num_threads(n_threads)

    def watched(*given):
        seen.add(getattr(own, "n_threads", None))
        return summed(*given)

    def settings():
        with ThreadPoolExecutor(1) as new_thread:
            return torch.get_num_threads(), new_thread.submit(torch.get_num_threads).result()

    before = settings()
    monkeypatch.setattr(torch, "set_num_threads", set_on_this_thread)
    monkeypatch.setattr(torch_messages, "summed", watched)
    pglite.train(sample_edges(), gnn="sage_mean", dim=8, walks=1, max_walks=8, threads=3)
    assert seen == {3}
    assert settings() == before


def test_a_failed_writer_stops_the_others_and_its_error_is_raised():
    n_written = []

    def endless():
        with disk.StampedFile(Path("long.bin")) as file:
            for _ in range(2000):
                n_written.append(file.write(b"x"))
                time.sleep(0.005)

    def failing():
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OSError, match="No space left"):
        disk.write_together([endless, failing], 2)
    assert len(n_written) < 2000


@pytest.mark.parametrize(("n_nodes", "n_threads"), [(5, 1), (50, 3)])
def test_skip_gram_trains_on_all_threads_unless_the_graph_is_tiny(monkeypatch, n_nodes, n_threads):
    used = set()
    in_turns = threads.in_turns

    def watched(train_pass, passes, is_due, n_threads, stop):
        used.add(n_threads)
        return in_turns(train_pass, passes, is_due, n_threads, stop)

    monkeypatch.setattr(threads, "in_turns", watched)
    pglite.train([(node, (node + 1) % n_nodes) for node in range(n_nodes)], dim=8, threads=3)
    assert used == {n_threads}
