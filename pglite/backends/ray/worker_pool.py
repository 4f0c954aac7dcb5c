"""The workers. One that finishes a pass gets the next, and a lost one's passes go to whichever is free."""

import logging
import time
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any

from pglite.backends.ray.session import START_SECONDS, losses, ray, result_of, started, worker_resources
from pglite.backends.ray.worker import CALLS_AT_ONCE, PassResult, Worker
from pglite.errors import PgliteError
from pglite.training.skipgram.options import SkipGramOptions

_RETRIES_OF_A_PASS = 3
_POLL_SECONDS = 1

log = logging.getLogger("pglite")


class WorkerPool:
    """Ray could retry a call itself, but only on the same actor, for which it may never find room again."""

    def __init__(self, options: SkipGramOptions) -> None:
        self._device = options.device
        resources = worker_resources(options)
        self.n_threads = resources["num_cpus"]
        actor_class = ray().remote(Worker)
        self._actor_class = actor_class.options(
            **resources, max_concurrency=CALLS_AT_ONCE, scheduling_strategy="SPREAD"
        )
        self._actors: dict[int, Any] = {}
        self._starting: dict[Any, int] = {}  # It maps a new actor's first call to its worker's number.
        self._free: deque[int] = deque()  # A worker stands here once for each call that it can take.
        for worker in range(options.workers or 1):
            self._start(worker)

    def versions(self) -> list[str]:
        """Wait for all workers to start. Returns their versions of pglite."""
        versions = [result_of(call) for call in started(list(self._starting))]
        self._starting.clear()
        self._free.extend(list(self._actors) * CALLS_AT_ONCE)
        return versions

    def stop(self) -> None:
        for actor in self._actors.values():
            ray().kill(actor)

    def train(self, task: Any, passes: Iterator[range]) -> Iterator[tuple[range, int, PassResult]]:
        """Yield each pass's walks once, with the worker that finished it and its result."""
        pending: dict[Any, tuple[range, int, Any]] = {}
        to_retry: deque[range] = deque()
        n_losses: Counter[range] = Counter()
        last_busy = time.monotonic()
        while True:
            while self._free:
                walks = to_retry.popleft() if to_retry else next(passes, None)
                if not walks:
                    break
                worker = self._free.popleft()
                actor = self._actors[worker]
                pending[actor.train.remote([task], walks)] = (walks, worker, actor)
            if pending:
                last_busy = time.monotonic()
            elif self._free:
                return
            elif time.monotonic() > last_busy + START_SECONDS:
                raise PgliteError(f"all workers were lost, and Ray found no room for another in {START_SECONDS} s")

            ended, _ = ray().wait([*pending, *self._starting], timeout=_POLL_SECONDS)
            for call in ended:
                if call in self._starting:
                    self._check_start(call)
                    continue
                walks, worker, actor = pending.pop(call)
                was_replaced = actor is not self._actors[worker]
                result = _unless_lost(call)
                if result is not None:
                    if not was_replaced:
                        self._free.append(worker)
                    yield walks, worker, result
                    continue
                n_losses[walks] += 1
                if n_losses[walks] > _RETRIES_OF_A_PASS:
                    raise PgliteError(f"{n_losses[walks]} workers were lost on one pass; have they enough memory?")
                to_retry.append(walks)
                if not was_replaced:
                    self._replace(worker)

    def _start(self, worker: int) -> None:
        actor = self._actor_class.remote(self.n_threads)
        self._actors[worker] = actor
        self._starting[actor.version.remote(self._device)] = worker

    def _check_start(self, call: Any) -> None:
        worker = self._starting.pop(call)
        if _unless_lost(call) is None:
            self._start(worker)
        else:
            self._free.extend([worker] * CALLS_AT_ONCE)

    def _replace(self, worker: int) -> None:
        log.warning("worker %d was lost; its passes run again, and it is replaced if there is room", worker)
        ray().kill(self._actors[worker])  # It may only be out of reach.
        self._free = deque(other for other in self._free if other != worker)
        self._start(worker)


def _unless_lost(call: Any) -> Any:
    try:
        return result_of(call)
    except losses():
        return None
    except ray().exceptions.LocalRayletDiedError:
        # A worker gets this from its own calls to the shards when its machine is going down.
        return None
