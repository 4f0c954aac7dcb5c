"""Ray's actor. It runs what the driver sends, and hands the stripes that it holds to the other workers."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from threadpoolctl import threadpool_limits

import pglite
from pglite._support.machine import free_memory
from pglite.backends.ray.cluster import Cluster
from pglite.backends.ray.session import ray
from pglite.cuda.runtime import require_gpu

R = TypeVar("R")

# One call computes at a time, and the others serve rows meanwhile.
CALLS_AT_ONCE = 5


class Machine(NamedTuple):
    """What a worker says of the machine that it runs on."""

    node_id: str
    address: str
    free_memory: int


class Worker:
    def check(self, folders: list[Path], device: str) -> tuple[str, list[Path]]:
        """Its version of pglite, and those of `folders` that its machine lacks."""
        if device == "cuda":
            require_gpu()
        return pglite.__version__, [folder for folder in folders if not folder.is_dir()]

    def join(self, name: str, workers: list[Any], n_threads: int, number: int) -> None:
        threadpool_limits(1)  # Our own threads share the products.
        self._cluster = Cluster(name, workers, n_threads, number)

    def call(self, function: Callable[..., R], *arguments: object) -> R:
        return function(*arguments)


def own_machine() -> Machine:
    return Machine(ray().get_runtime_context().get_node_id(), ray().util.get_node_ip_address(), free_memory())
