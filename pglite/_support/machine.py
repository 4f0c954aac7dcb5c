"""The cores and memory this process may use, and the one way work is spread over threads.

Kernels release the GIL, so plain threads do what OpenMP would, on any compiler and safely after a fork.
"""

import _thread
import ctypes
import os
import re
import resource
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import ParamSpec, TypeVar

import numpy as np
import pyarrow as pa
from threadpoolctl import ThreadpoolController

from pglite.errors import PgliteError

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")

PROC = Path("/proc")
CGROUP = Path("/sys/fs/cgroup")

_budget: ContextVar[int | None] = ContextVar("budget", default=None)


class StopFlag:
    """A byte that long kernels watch, so that Ctrl-C need not wait for them."""

    def __init__(self) -> None:
        self.array = np.zeros(1, np.uint8)

    def set(self) -> None:
        self.array[0] = 1


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS from adding threads to this one, or to those that it starts through `ordered_map` and `run_parts`.

    Our own threads share the products instead, so that --threads holds and sums are always taken in one order.
    """
    with _limited([library.filepath for library in _thread_pools().lib_controllers]):
        yield


@cache
def _thread_pools() -> ThreadpoolController:
    """NumPy's BLAS, and OpenMP, which has the last word on a BLAS that is built with it. Finding them is slow."""
    return ThreadpoolController()


def _limited(paths: list[str]) -> AbstractContextManager[object]:
    """Limit these libraries to one thread, and give them their settings back afterwards."""
    pools = _thread_pools()
    # A limit of 1 may hold for the whole process and be another thread's. Put back later, it would stay for good.
    to_limit = [each.filepath for each in pools.lib_controllers if each.filepath in paths and each.num_threads != 1]
    if not to_limit:
        return nullcontext()
    limiter: AbstractContextManager[object] = pools.select(filepath=to_limit).limit(limits=1)
    return limiter


def _with_these_limits(function: Callable[P, R]) -> Callable[P, R]:
    """Give `function` this thread's limits on whichever thread it runs. OpenMP and MKL keep theirs for each thread."""
    paths = [library.filepath for library in _thread_pools().lib_controllers if library.num_threads == 1]

    def limited_function(*arguments: P.args, **keywords: P.kwargs) -> R:
        with _limited(paths):
            return function(*arguments, **keywords)

    return limited_function


def ordered_map(
    function: Callable[[T], R], items: Iterable[T], n_threads: int, abort: Callable[[], None] = lambda: None
) -> Generator[R, None, None]:
    """Like map(), but on threads, which work only a bounded distance ahead of the consumer.

    If the consumer stops or anything fails, `abort` is called to make the calls under way return early.
    """
    function = _with_these_limits(function)
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(n_threads, thread_name_prefix="pglite") as pool:
        try:
            for item in items:
                try:
                    pending.append(pool.submit(function, item))
                except RuntimeError as error:
                    raise PgliteError(f"{error}", advice=f"lower --threads from {n_threads}") from None
                if len(pending) > 2 * n_threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        except BaseException:
            abort()
            pool.shutdown(cancel_futures=True)
            raise


def ceil_div(dividend: int, divisor: int) -> int:
    """The quotient rounded up. Unlike math.ceil of a float, it is exact for integers of any size."""
    return -(-dividend // divisor)


def slices(n_items: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, n_items)) for start in range(0, n_items, size))


def run_parts(function: Callable[[T], object], parts: Iterable[T], n_threads: int) -> None:
    """Call `function` on every part. The caller's thread works too, since a table's calls last only milliseconds."""
    queue = deque(parts)
    running: list[_thread.LockType] = []  # Each extra thread holds one of these locks until it is done.
    errors: list[BaseException] = []

    def work() -> None:
        while True:
            try:
                part = queue.popleft()
            except IndexError:
                return
            function(part)

    def work_then_release(limited_work: Callable[[], None], busy: _thread.LockType) -> None:
        try:
            limited_work()
        except BaseException as error:
            errors.append(error)
            queue.clear()
        finally:
            busy.release()

    try:
        with suppress(RuntimeError):  # If the system has no more threads, those already started do the work.
            for _ in range(min(n_threads, len(queue)) - 1):
                busy = _thread.allocate_lock()
                busy.acquire()
                # Thread.start would wait 0.3 ms for it to run.
                _thread.start_new_thread(work_then_release, (_with_these_limits(work), busy))
                running.append(busy)
        work()
    finally:
        queue.clear()
        # The wait goes on through Ctrl-C. Otherwise a thread could still write after the caller has released a lock.
        while running:
            try:
                with running[-1]:
                    running.pop()
            except KeyboardInterrupt as interrupt:
                errors.insert(0, interrupt)
    if errors:
        raise errors[0]


def thread_count(requested: int | None) -> int:
    """What was asked for, or else the cores that affinity and a container's CPU quota allow."""
    if requested is not None:
        return requested
    counts = [_usable_cores()]
    for group in _control_groups("cpu"):
        text = _read(group / "cpu.max")
        if not text:  # Version 1 of cgroups keeps the two numbers in a file each.
            text = f"{_read(group / 'cpu.cfs_quota_us')} {_read(group / 'cpu.cfs_period_us')}"
        found = re.fullmatch(r"(?P<quota>\d+) (?P<period>\d+)", text)
        if found:
            counts.append(ceil_div(int(found["quota"]), int(found["period"])))
    return min(counts)


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def memory_budget(gigabytes: float | None) -> Iterator[None]:
    """Within this, no more is free than would bring the process's resident memory to that."""
    token = _budget.set(_budget.get() if gigabytes is None else int(1e9 * gigabytes))
    try:
        yield
    finally:
        _budget.reset(token)


def release_memory() -> None:
    """Hand back what has been freed, which the allocators would keep for later."""
    pa.default_memory_pool().release_unused()
    with suppress(AttributeError):  # Only glibc has this.
        ctypes.CDLL(None).malloc_trim(0)


def resident_memory() -> int:
    release_memory()
    return 1024 * _number(PROC / "self/status", "VmRSS:")


def free_memory() -> int:
    """Bytes this process can still take: the least that the machine, containers, `ulimit -v` and any budget allow."""
    available = 1024 * _number(PROC / "meminfo", "MemAvailable:")
    if not available:
        available = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = [available]
    if (budget := _budget.get()) is not None:
        limits.append(budget - resident_memory())
    for group in _control_groups("memory"):
        limits += _room_under_limits(group)
    address_space, _ = resource.getrlimit(resource.RLIMIT_AS)
    if address_space != resource.RLIM_INFINITY:
        limits.append(address_space - 1024 * _number(PROC / "self/status", "VmSize:"))
    return max(0, min(limits))


def _room_under_limits(group: Path) -> list[int]:
    """The bytes that are left under each memory limit of a cgroup."""
    used = _read(group / "memory.current") or _read(group / "memory.usage_in_bytes")
    if not used.isdigit():
        return []
    limits = []
    # Above memory.high a process is not killed, but it is throttled so hard that it hardly moves.
    for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
        text = _read(group / name)
        if text.isdigit():
            limits.append(int(text))
    # A container does not see the folders of its ancestors, so version 1 reports their limit here.
    stat = group / "memory.stat"
    inherited_limit = _number(stat, "hierarchical_memory_limit")
    if inherited_limit:
        limits.append(inherited_limit)
    # The page cache counts as used, but the system gives it back on demand.
    page_cache = 0
    for name in ("active_file", "inactive_file"):
        page_cache += _number(stat, f"total_{name}") or _number(stat, name)
    return [limit - int(used) + page_cache for limit in limits]


def require_memory(n_bytes: int, purpose: str, advice: str) -> None:
    free = free_memory()
    if n_bytes > free:
        in_use = resident_memory()
        if (budget := _budget.get()) is not None and budget - in_use < n_bytes:
            least = ceil_div(in_use + n_bytes, 10**7) / 100
            advice = f"raise --memory from {budget / 1e9:g} to at least {least:g}"
            raise PgliteError(f"{purpose} needs about {size(n_bytes)} more than the {size(in_use)} in use; {advice}")
        raise PgliteError(f"{purpose} needs about {size(n_bytes)} of memory, and {size(free)} is free; {advice}")


def size(n_bytes: float) -> str:
    if n_bytes >= 1e9:
        return f"{n_bytes / 1e9:,.1f} GB"
    if n_bytes >= 1e6:
        return f"{n_bytes / 1e6:.0f} MB"
    return f"{n_bytes / 1e3:.0f} kB"


def _control_groups(controller: str) -> Iterator[Path]:
    """This process's cgroup folders (version 1 or 2) and their ancestors, whose limits bind it too."""
    for line in _read(PROC / "self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            for folder in (group, *group.parents):
                yield CGROUP / controllers / folder


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _number(path: Path, label: str) -> int:
    """The number on the file's line that starts with `label`, or 0 if there is none."""
    found = re.search(rf"^{label}\s+(\d+)", _read(path), re.MULTILINE)
    return int(found[1]) if found else 0
