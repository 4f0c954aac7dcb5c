"""Hands out batches that a thread makes ahead."""

import threading
import weakref
from collections import deque
from collections.abc import Iterator
from typing import Self

from pglite.graph.batches import Batch

_NAME = "pglite-batches"


class BatchStream:
    """An iterator of batches, from Graph.batches. Threads may share it: each batch goes to exactly one."""

    def __init__(self, source: Iterator[tuple[Batch, bool]], n_ahead: int) -> None:
        self._queue = _Queue(source, n_ahead)
        self._close = weakref.finalize(self, self._queue.close)

    @property
    def epoch_finished(self) -> bool:
        """Whether the batch delivered last was the last of its epoch."""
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


class _Queue:
    """Its thread never waits: it ends when the queue is full, and a consumer that makes room starts another.

    So a stream that is simply abandoned leaves no thread behind.
    """

    def __init__(self, source: Iterator[tuple[Batch, bool]], capacity: int) -> None:
        self.epoch_finished = False
        self._source = source
        self._capacity = capacity
        self._ready: deque[tuple[Batch, bool]] = deque()
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._filling = self._ended = False
        self._error: BaseException | None = None

    def take(self) -> Batch:
        with self._changed:
            while not self._ready:
                if self._error is not None:  # for every consumer, so that none takes a failure for the end
                    raise self._error
                if self._ended:
                    raise StopIteration
                self._resume()
                self._changed.wait()
            self._resume()
            batch, self.epoch_finished = self._ready.popleft()
            return batch

    def close(self) -> None:
        with self._changed:
            self._ended, self._error, self._source = True, None, iter(())
            self._ready.clear()
            self._changed.notify_all()
        if self._thread is not None and threading.current_thread().name != _NAME:  # the collector may run on one
            self._thread.join()

    def _resume(self) -> None:
        if not self._filling and not self._ended:
            thread = threading.Thread(target=self._fill, args=[self._thread], name=_NAME)
            thread.start()
            self._thread, self._filling = thread, True

    def _fill(self, previous: threading.Thread | None) -> None:
        if previous is not None:
            previous.join()  # so that close has only the newest to wait for
        while True:
            item = error = None
            try:
                item = next(self._source, None)
            except BaseException as caught:
                error = caught
            with self._changed:
                if item is None:
                    self._ended, self._error = True, error
                elif not self._ended:
                    self._ready.append(item)
                self._changed.notify_all()
                if self._ended or len(self._ready) >= self._capacity:
                    self._filling = False
                    return
