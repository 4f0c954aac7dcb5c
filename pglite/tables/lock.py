"""The lock that makes calls on a table take turns, across threads, signal handlers and forks."""

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class TableLock:
    """A lock that raises, instead of hanging, if its holder asks again, as a signal handler inside a call would.

    It calls `settle` at the end of each turn, to wait for any work that the GPU has left.
    """

    def __init__(self, settle: Callable[[], None]) -> None:
        self.lock = threading.RLock()
        self._is_busy = False
        self._settle = settle
        with _registry_lock:
            _registry.add(self)

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self.lock:
            if self._is_busy:
                raise RuntimeError("this thread is inside another call on the table; have a signal handler set a flag")
            try:
                self._is_busy = True
                yield
                self._settle()
            finally:
                self._is_busy = False


_registry: weakref.WeakSet[TableLock] = weakref.WeakSet()
_registry_lock = threading.RLock()
_forking = threading.local()


def _before_fork() -> None:
    """A fork waits for the calls under way, so that the child gets whole tables that nobody holds."""
    _forking.held = []
    _registry_lock.acquire()
    _forking.held.append(_registry_lock)
    for table_lock in list(_registry):
        table_lock.lock.acquire()
        _forking.held.append(table_lock.lock)


def _after_fork() -> None:
    while _forking.held:
        _forking.held.pop().release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
