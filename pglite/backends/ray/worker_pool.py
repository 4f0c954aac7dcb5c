"""The workers. One that finishes a pass gets the next, and a lost one's passes go to whichever is free."""

import time
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any

from pglite.backends.ray.session import START_SECONDS, losses, ray, result_of, started, worker_resources
from pglite.backends.ray.worker import CALLS_AT_ONCE, Done, Worker
from pglite.config import TrainOptions
from pglite.errors import PgliteError
from pglite.pipeline.progress import log

_RETRIES = 3  # of one pass
_POLL_SECONDS = 1


class WorkerPool:
    """Ray could retry a call itself, but only on the same actor, for which it may never find room again."""

    def __init__(self, options: TrainOptions) -> None:
        self._device, resources = options.device, worker_resources(options)
        self.n_threads = resources["num_cpus"]
        self._kind = (
            ray().remote(Worker).options(**resources, max_concurrency=CALLS_AT_ONCE, scheduling_strategy="SPREAD")
        )
        self._actors: dict[int, Any] = {}
        self._starting: dict[Any, int] = {}
        self._free: deque[int] = deque()  # a worker stands here once for each call that it can take
        for worker in range(options.workers or 1):
            self._hire(worker)

    def versions(self) -> list[str]:
        """Of pglite, once all have started."""
        found = list(map(result_of, started(list(self._starting))))
        self._starting.clear()
        self._free.extend([*self._actors] * CALLS_AT_ONCE)
        return found

    def stop(self) -> None:
        for actor in self._actors.values():
            ray().kill(actor)

    def train(self, shared: Any, passes: Iterator[range]) -> Iterator[tuple[range, int, Done]]:
        """Each pass once, with the worker that finished it."""
        pending: dict[Any, tuple[range, int, Any]] = {}
        again, n_losses, last_busy = deque[range](), Counter[range](), time.monotonic()
        while True:
            while self._free and (walks := again.popleft() if again else next(passes, None)):
                actor = self._actors[worker := self._free.popleft()]
                pending[actor.train.remote([shared], walks)] = walks, worker, actor
            if pending:
                last_busy = time.monotonic()
            elif self._free:
                return
            elif time.monotonic() > last_busy + START_SECONDS:
                raise PgliteError(f"all workers were lost, and Ray found no room for another in {START_SECONDS} s")
            for call in ray().wait([*pending, *self._starting], timeout=_POLL_SECONDS)[0]:
                if call in self._starting:
                    self._welcome(call)
                    continue
                walks, worker, actor = pending.pop(call)
                is_current = actor is self._actors[worker]
                if (done := _unless_lost(call)) is not None:
                    self._free += [worker] * is_current
                    yield walks, worker, done
                    continue
                n_losses[walks] += 1
                if n_losses[walks] > _RETRIES:
                    raise PgliteError(f"{n_losses[walks]} workers were lost on one pass; have they enough memory?")
                again.append(walks)
                if is_current:
                    log.warning("worker %d was lost; its passes run again, and it is replaced if there is room", worker)
                    ray().kill(actor)  # it may only be out of reach
                    self._free = deque(each for each in self._free if each != worker)
                    self._hire(worker)

    def _hire(self, worker: int) -> None:
        actor = self._actors[worker] = self._kind.remote(self.n_threads)
        self._starting[actor.version.remote(self._device)] = worker

    def _welcome(self, call: Any) -> None:
        worker = self._starting.pop(call)
        if _unless_lost(call) is None:
            self._hire(worker)
        else:
            self._free += [worker] * CALLS_AT_ONCE


def _unless_lost(call: Any) -> Any:
    try:
        return result_of(call)
    except losses():
        return None
    except ray().exceptions.LocalRayletDiedError:
        # A worker gets this from its own calls to the shards when its machine is going down.
        return None
