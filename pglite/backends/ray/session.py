"""Starts or joins Ray, and finds room in it for the workers."""

import logging
import os
import pickle
import secrets
import signal
import site
import socket
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, chdir, contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypeAlias

from pglite._support.extras import require
from pglite._support.machine import require_memory, size, thread_count
from pglite.errors import ConfigError, PgliteError, printable
from pglite.training.skipgram.options import SkipGramOptions

Resources: TypeAlias = dict[str, float]

START_SECONDS = 300

_ACTOR_BYTES = 150_000_000
_CONNECT_SECONDS = 10
_RELEASE_SECONDS = 10
_POLL_SECONDS = 0.1
# Every Ray that this process starts gets the same token, since Ray reads it only once.
_TOKEN = secrets.token_hex(32)
_QUIET = {"log_to_driver": False, "logging_level": logging.ERROR}


class WorkerLost(PgliteError):
    """Its stripes are gone, so the run must go back to its last checkpoint."""


def ray() -> Any:
    return require("ray", "ray", "--workers")


@contextmanager
def connected(options: SkipGramOptions) -> Iterator[None]:
    """A Ray that this process has already joined is used, and left running."""
    with ExitStack() as stack:
        environment = {}
        if options.ray_address is None:
            home = stack.enter_context(tempfile.TemporaryDirectory(prefix="pglite-ray-"))
            environment = _private(Path(home))
        with _environment(environment), _keeping_sigterm():
            if not ray().is_initialized():
                stack.callback(ray().shutdown)
                with _outside_other_checkouts():
                    _start(options)
            elif options.ray_address not in (None, "auto", ray().get_runtime_context().gcs_address):
                raise ConfigError("this process has already joined another Ray cluster", subject="--ray-address")
        try:
            yield
        except ray().exceptions.RayError as error:
            raise PgliteError(f"Ray failed: {reason_of(error)}. Any checkpoint is intact, for --resume") from None


def worker_resources(options: SkipGramOptions) -> Resources:
    """What each worker gets, of the cores and GPUs that are free."""
    whole = _living(options)
    if options.device == "cuda" and not whole:
        raise ConfigError("--device cuda: Ray has no NVIDIA GPU for the workers")
    asked = f"--workers {options.workers} with --threads {options.threads or 1}"
    best = _share_of(whole, options)
    if best is None:
        raise ConfigError(f"{asked} do not fit the {_count(whole, 'CPU')} cores of the Ray cluster")

    # Actors that were just killed hold their resources a moment longer, which must not shrink the next workers.
    deadline = time.monotonic() + _RELEASE_SECONDS
    while True:
        free = _usable(list(ray()._private.state.available_resources_per_node().values()), options)
        share = _share_of(free, options)
        if share == best or time.monotonic() > deadline:
            break
        time.sleep(_POLL_SECONDS)

    if share is None:
        found = f"{_count(free, 'CPU')} of its {_count(whole, 'CPU')} cores are free"
        if options.device == "cuda":
            found += f" on machines with a free GPU, and {_count(free, 'GPU')} of its {_count(whole, 'GPU')} GPUs"
        raise PgliteError(f"the Ray cluster is too busy for {asked}: {found}; ask for fewer, or run it later")
    return share


def n_that_fit(options: SkipGramOptions) -> int:
    """How many of the workers the cluster has cores for. It may have lost machines."""
    n_workers = sum(int(node.get("CPU", 0)) // (options.threads or 1) for node in _living(options))
    if not n_workers:
        raise PgliteError("the Ray cluster has no machine left for a worker. Any checkpoint is intact, for --resume")
    return min(n_workers, options.workers or 1)


def require_store(value: object, options: SkipGramOptions) -> None:
    """Ray would keep a value that is larger than a machine's object store in a file on its disk."""
    arrays: list[pickle.PickleBuffer] = []
    rest = pickle.dumps(value, protocol=5, buffer_callback=arrays.append)  # This copies no array.
    n_bytes = len(rest) + sum(each.raw().nbytes for each in arrays)
    own = ray().get_runtime_context().get_node_id()
    for node in ray().nodes():
        resources = node["Resources"]
        may_train = resources.get("CPU") and _usable([resources], options)
        if node["Alive"] and (may_train or node["NodeID"] == own) and n_bytes > resources["object_store_memory"]:
            raise PgliteError(
                f"the graph needs {size(n_bytes)} in Ray's object store, which has "
                f"{size(resources['object_store_memory'])} on {printable(node['NodeManagerAddress'])}",
                advice="give "
                "`ray start` a larger --object-store-memory, or raise RAY_DEFAULT_OBJECT_STORE_MEMORY_PROPORTION",
            )


def results_of(calls: list[Any]) -> list[Any]:
    """Every call ends before any error is raised, so that none is still writing files."""
    errors = ray().exceptions
    try:
        return list(ray().get(calls))
    except errors.RayError as error:
        ray().wait(calls, num_returns=len(calls))
        cause = error.cause if isinstance(error, errors.RayTaskError) else error
    if isinstance(cause, errors.OutOfMemoryError):
        raise WorkerLost("a worker was lost when its machine ran out of memory")
    # These say that an actor or its result is gone. Their only common base is RayError.
    losses = (
        errors.RayActorError,
        errors.ActorUnschedulableError,
        errors.LocalRayletDiedError,
        errors.NodeDiedError,
        errors.ObjectLostError,
        errors.WorkerCrashedError,
    )
    raise WorkerLost("a worker was lost") if isinstance(cause, losses) else cause


def started(calls: list[Any]) -> list[Any]:
    """The first calls of new actors, once they have ended."""
    _, late = ray().wait(calls, num_returns=len(calls), timeout=START_SECONDS)
    if late:
        raise PgliteError(f"Ray found no room for {len(late)} actors in {START_SECONDS} s; is the cluster busy?")
    return calls


def reason_of(error: Exception) -> str:
    return printable(str(error).strip().rpartition("\n")[2])[:500]


def _living(options: SkipGramOptions) -> list[Resources]:
    return _usable([node["Resources"] for node in ray().nodes() if node["Alive"]], options)


def _usable(nodes: list[Resources], options: SkipGramOptions) -> list[Resources]:
    """The machines that a worker may run on."""
    return [node for node in nodes if options.device != "cuda" or node.get("GPU", 0) >= 1]


def _count(nodes: list[Resources], name: str) -> int:
    return sum(int(node.get(name, 0)) for node in nodes)


def _share_of(nodes: list[Resources], options: SkipGramOptions) -> Resources | None:
    """As few workers to a GPU as fit, and then, without --threads, the most cores. None if the workers do not fit."""
    n_workers = options.workers or 1

    def fits(n_threads: int, n_sharing: int) -> bool:
        room = [int(node.get("CPU", 0)) // n_threads for node in nodes]
        if options.device == "cuda":
            room = [min(n, int(node["GPU"]) * n_sharing) for n, node in zip(room, nodes, strict=True)]
        return sum(room) >= n_workers

    n_threads = options.threads or 1
    if not fits(n_threads, n_workers):
        return None
    n_sharing = next(n for n in range(1, n_workers + 1) if fits(n_threads, n))
    while not options.threads and fits(n_threads + 1, n_sharing):
        n_threads += 1
    if options.device != "cuda":
        return {"num_cpus": n_threads}
    return {"num_cpus": n_threads, "num_gpus": 10**4 // n_sharing / 10**4}  # Ray counts in ten-thousandths.


def _start(options: SkipGramOptions) -> None:
    try:
        if options.ray_address is not None:
            host, _, port = options.ray_address.rpartition(":")
            if host:  # Ray itself would keep trying a dead address for many minutes.
                socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
            ray().init(options.ray_address, **_QUIET)
        else:
            assert options.workers is not None
            require_memory(options.workers * _ACTOR_BYTES, f"starting {options.workers:,} processes", "lower --workers")
            n_cores = max(thread_count(None), options.workers * (options.threads or 1))
            ray().init("local", num_cpus=n_cores, include_dashboard=False, **_QUIET)
    except (OSError, OverflowError, ValueError, RuntimeError) as error:
        what = "start Ray" if options.ray_address is None else f"join Ray at {printable(options.ray_address)}"
        raise PgliteError(f"cannot {what}: {reason_of(error)}") from None


def _outside_other_checkouts() -> AbstractContextManager[object]:
    """Ray's processes import from the current folder first, where a clone would hide the pglite that is installed."""
    package = Path(__file__).parents[2]
    hides_package = Path(package.name, "__init__.py").exists() and not package.samefile(package.name)
    return chdir(package.parent) if hides_package else nullcontext()


def _private(home: Path) -> dict[str, str]:
    """The environment of a new Ray, which keeps it to loopback.

    Unless a file in HOME names a provider, Ray asks cloud metadata addresses for one.
    """
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return {
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),  # This and the next would otherwise move with HOME.
        "CUPY_CACHE_DIR": os.environ.get("CUPY_CACHE_DIR") or str(Path.home() / ".cupy/kernel_cache"),
        "RAY_AUTH_TOKEN": _TOKEN,
        # By default, the object store would keep each message for a second after it has been read.
        "RAY_free_objects_period_milliseconds": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # This binds Ray to loopback, on Linux too.
    }


@contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values.keys() - before:
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Ray puts a handler of its own in place, which exits with the signal's bare number."""
    usual = signal.getsignal(signal.SIGTERM)
    try:
        yield
    except SystemExit as stop:
        raise SystemExit(128 + signal.SIGTERM if stop.code == signal.SIGTERM else stop.code) from None
    finally:
        if usual is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, usual)
