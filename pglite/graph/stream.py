"""Hands out batches that a thread makes ahead."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from typing import Self

from pglite.graph.batches import Batch

_THREAD_NAME = "pglite-batches"


class BatchStream:
    """An iterator of batches, from Graph.batches. Threads may share it: each batch goes to exactly one."""

    def __init__(self, source: Iterator[Batch], n_ahead: int) -> None:
        self._queue = _PrefetchQueue(source, n_ahead)
        self._close = weakref.finalize(self, self._queue.close)

    @property
    def epoch_finished(self) -> bool:
        """Whether the batch delivered last ended its epoch. Threads that share a stream should use Batch.ends_epoch."""
        return self._queue.epoch_finished

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        return self._queue.take()

    def close(self) -> None:
        """End the stream, and wait for its thread. Leaving a `with` block or dropping the stream does the same."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()


class _PrefetchQueue:
    """A queue of batches that a background thread fills.

    The thread never waits: it ends when the queue is full, and a consumer that makes room starts another. So a stream
    that is simply abandoned leaves no thread behind.
    """

    def __init__(self, source: Iterator[Batch], capacity: int) -> None:
        self.epoch_finished = False
        self._process = os.getpid()
        self._source = source
        self._capacity = capacity
        self._ready: deque[Batch] = deque()
        self._changed = threading.Condition()
        self._threads: list[threading.Thread] = []
        self._filling = False
        self._ended = False
        self._error: BaseException | None = None

    def take(self) -> Batch:
        if os.getpid() != self._process:  # A fork does not copy the thread that fills the queue.
            raise RuntimeError("this stream was made by another process; call graph.batches after the fork")
        with self._changed:
            while not self._ready:
                if self._error is not None:  # Every consumer gets it, so that none takes a failure for the end.
                    raise self._error
                if self._ended:
                    raise StopIteration
                self._resume()
                self._changed.wait()
            self._resume()
            batch = self._ready.popleft()
            self.epoch_finished = batch.ends_epoch
            return batch

    def close(self) -> None:
        if os.getpid() != self._process:
            return
        with self._changed:
            self._ended = True
            self._error = None
            self._source = iter(())
            self._ready.clear()
            self._changed.notify_all()
        # The garbage collector may close the stream from a filling thread, which cannot wait for itself.
        if threading.current_thread().name != _THREAD_NAME:
            for thread in self._threads:
                thread.join()

    def _resume(self) -> None:
        if not self._filling and not self._ended:
            thread = threading.Thread(target=self._fill, name=_THREAD_NAME)
            thread.start()
            alive = [earlier for earlier in self._threads if earlier.is_alive()]
            self._threads = [*alive, thread]

    def _fill(self) -> None:
        # The thread claims the work itself. If its consumer did, a Ctrl-C there could leave two at work, or none.
        with self._changed:
            if self._filling or self._ended or len(self._ready) >= self._capacity:
                return
            self._filling = True
        while True:
            batch = None
            error = None
            try:
                batch = next(self._source, None)
            except BaseException as caught:
                error = caught
            with self._changed:
                if batch is None:
                    self._ended = True
                    self._error = error
                elif not self._ended:
                    self._ready.append(batch)
                self._changed.notify_all()
                if self._ended or len(self._ready) >= self._capacity:
                    self._filling = False
                    return
