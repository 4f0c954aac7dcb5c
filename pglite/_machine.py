"""The cores and memory this process may use, and the one way work is spread over threads.

Kernels release the GIL, so plain threads do what OpenMP would, on any compiler and safely after a fork.
"""

import _thread
import math
import os
import re
import resource
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import numpy as np

from pglite.errors import PgliteError

T = TypeVar("T")
R = TypeVar("R")

PROC = Path("/proc")
CGROUP = Path("/sys/fs/cgroup")


class StopFlag:
    """A byte that long kernels watch, so that Ctrl-C need not wait for them."""

    def __init__(self) -> None:
        self.array = np.zeros(1, np.uint8)

    def set(self) -> None:
        self.array[0] = 1


def ordered_map(
    function: Callable[[T], R], items: Iterable[T], n_threads: int, abort: Callable[[], None] = lambda: None
) -> Generator[R, None, None]:
    """map() on threads, a bounded distance ahead of its consumer. `abort` tells calls under way to return early."""
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(n_threads, thread_name_prefix="pglite") as pool:
        try:
            for item in items:
                try:
                    pending.append(pool.submit(function, item))
                except RuntimeError as error:
                    raise PgliteError(f"{error}; lower --threads from {n_threads}") from None
                if len(pending) > 2 * n_threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        except BaseException:
            abort()
            pool.shutdown(cancel_futures=True)
            raise


def slices(n_items: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, n_items)) for start in range(0, n_items, size))


def run_parts(function: Callable[[T], object], parts: Iterable[T], n_threads: int) -> None:
    """Call `function` on every part. The caller's thread takes a share, since a table's calls last milliseconds."""
    queue, helpers = deque(parts), []
    errors: list[BaseException] = []

    def work() -> None:
        while True:
            try:
                part = queue.popleft()
            except IndexError:
                return
            function(part)

    def help_out(busy: _thread.LockType) -> None:
        try:
            work()
        except BaseException as error:
            errors.append(error)
            queue.clear()
        finally:
            busy.release()

    try:
        with suppress(RuntimeError):  # the system has no more threads, so fewer do the work
            for _ in range(min(n_threads, len(queue)) - 1):
                busy = _thread.allocate_lock()
                busy.acquire()
                _thread.start_new_thread(help_out, (busy,))  # Thread.start would wait 0.3 ms for it to run
                helpers.append(busy)
        work()
    finally:
        queue.clear()
        while helpers:  # even through Ctrl-C, or a helper could still write after its caller has let go of a lock
            try:
                with helpers[-1]:
                    helpers.pop()
            except KeyboardInterrupt as interrupt:
                errors.insert(0, interrupt)
    if errors:
        raise errors[0]


def thread_count(requested: int | None) -> int:
    """What was asked for, or else the cores that affinity and a container's CPU quota allow."""
    if requested is not None:
        return requested
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _control_groups("cpu"):
        quota = _read(group / "cpu.max") or f"{_read(group / 'cpu.cfs_quota_us')} {_read(group / 'cpu.cfs_period_us')}"
        if found := re.fullmatch(r"(\d+) (\d+)", quota):
            counts.append(math.ceil(int(found[1]) / int(found[2])))
    return min(counts)


def free_memory() -> int:
    """Bytes this process can still take: the least that the machine, its containers and `ulimit -v` allow."""
    available = _number(PROC / "meminfo", "MemAvailable:")
    limits = [available * 1024 if available else os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for group in _control_groups("memory"):
        stat = group / "memory.stat"
        # Above memory.high a process is not killed, but it is throttled so hard that it hardly moves.
        ceilings = [_read(group / name) for name in ("memory.max", "memory.high", "memory.limit_in_bytes")]
        # A container does not see the folders of its ancestors, so version 1 reports their limit here.
        ceilings.append(str(_number(stat, "hierarchical_memory_limit") or ""))
        used = _read(group / "memory.current") or _read(group / "memory.usage_in_bytes")
        if used.isdigit():
            cache = sum(  # counted as used, but given back on demand
                _number(stat, f"total_{name}") or _number(stat, name) for name in ("active_file", "inactive_file")
            )
            limits += [int(ceiling) - int(used) + cache for ceiling in ceilings if ceiling.isdigit()]
    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    if address_space != resource.RLIM_INFINITY:
        limits.append(address_space - 1024 * _number(PROC / "self/status", "VmSize:"))
    return max(0, min(limits))


def require_memory(n_bytes: int, purpose: str, advice: str) -> None:
    free = free_memory()
    if n_bytes > free:
        raise PgliteError(f"{purpose} needs about {size(n_bytes)} of memory, and {size(free)} is free; {advice}")


def size(n_bytes: float) -> str:
    if n_bytes >= 1e9:
        return f"{n_bytes / 1e9:,.1f} GB"
    return f"{n_bytes / 1e6:.0f} MB" if n_bytes >= 1e6 else f"{n_bytes / 1e3:.0f} kB"


def _control_groups(controller: str) -> Iterator[Path]:
    """This process's cgroup folders (version 1 or 2) and their ancestors, whose limits bind it too."""
    for line in _read(PROC / "self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            yield from (CGROUP / controllers / folder for folder in (group, *group.parents))


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _number(path: Path, label: str) -> int:
    found = re.search(rf"^{label}\s+(\d+)", _read(path), re.MULTILINE)
    return int(found[1]) if found else 0
