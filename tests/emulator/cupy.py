"""A stand-in for the part of cupy that pglite uses, which runs the real kernels on the CPU. It needs a C++ compiler.

It is as strict as cupy or stricter: host and device arrays do not mix, new memory holds rubbish, and a stream does
nothing until something waits for it. It cannot show that a real card, driver or cupy behaves as it does.
"""

import ctypes
import functools
import hashlib
import os
import re
import subprocess
import tempfile
import threading
import weakref
from collections import Counter, deque
from contextlib import contextmanager
from pathlib import Path
from types import MappingProxyType, SimpleNamespace

import numpy as np

BUILDS = Path(os.environ.get("EMULATOR_BUILDS") or Path(__file__).parents[2] / "build/emulator")
FLAGS = ["-shared", "-fPIC", "-w", "-ffp-contract=off", *os.environ.get("EMULATOR_FLAGS", "-O2").split()]

counts = Counter()  # of launches by kernel, and of "reads" by the host
_one_at_a_time = threading.RLock()


class Stream:
    def __init__(self, non_blocking=False):
        self._queue, self._n_done = deque(), 0

    def enqueue(self, action):
        self._queue.append(action)
        if self.is_eager():
            self.synchronize()

    def is_eager(self):
        """Whether it works at once, the other extreme that CUDA allows."""
        return False

    def record(self):
        return self, self._n_done + len(self._queue)

    def wait_event(self, event):
        self.enqueue(lambda: event[0].synchronize(event[1]))

    def synchronize(self, until=np.inf):
        with _one_at_a_time:
            while self._queue and self._n_done < until:
                self._n_done += 1
                self._queue.popleft()()


_current = Stream()


class OutOfMemoryError(MemoryError):
    pass


class _CudaError(RuntimeError):
    pass


class CompileException(Exception):
    pass


class Device:
    compute_capability = "90"
    attributes = MappingProxyType({"MultiProcessorCount": 4})

    def __init__(self, device=None):
        pass


class MemoryPool:
    def __init__(self):
        self._limit, self._used, self.malloc = np.inf, 0, self

    def set_limit(self, size):
        self._limit = size

    def get_limit(self):
        return self._limit

    def total_bytes(self):
        return self._used

    def free_all_blocks(self):
        _current.synchronize()  # queued work holds on to its arrays

    def charge(self, array):
        n_bytes = -(-array.nbytes // 512) * 512
        if self._used + n_bytes > self._limit:
            raise OutOfMemoryError
        self._used += n_bytes
        weakref.finalize(array, lambda: setattr(self, "_used", self._used - n_bytes))


_pools = [MemoryPool()]


@contextmanager
def _using_allocator(pool):
    _pools.append(pool)
    try:
        yield
    finally:
        _pools.pop()


class ndarray:
    __array_ufunc__ = None
    device = SimpleNamespace(id=0)

    def __init__(self, array):
        self._array = array
        self.shape, self.dtype, self.ndim, self.size = array.shape, array.dtype, array.ndim, array.size
        self.itemsize, self.flags, self.data = array.itemsize, array.flags, SimpleNamespace(ptr=array.ctypes.data)

    def __len__(self):
        return len(self._array)

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self):
        return self

    def __getitem__(self, index):
        if isinstance(index, slice):  # a view needs no wait
            return ndarray(self._array[index])
        return _on_device(lambda array, index: array[index])(self, index)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    @property
    def T(self):
        return ndarray(self._array.T)

    def tolist(self):
        return self.get().tolist()

    def fill(self, value):
        _current.enqueue(lambda: self._array.fill(value))

    def get(self, stream=None, out=None):
        (stream or _current).synchronize()
        counts["reads"] += 1
        if out is None:
            return self._array.copy()
        assert (out.shape, out.dtype) == (self.shape, self.dtype)
        out[...] = self._array
        return out

    def set(self, array, stream=None):
        assert (array.shape, array.dtype, self.flags.c_contiguous) == (self.shape, self.dtype, True)
        source = array if stream else array.copy()
        (stream or _current).enqueue(lambda: np.copyto(self._array, source))


def _unwrap(value):
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type numpy.ndarray")
    if isinstance(value, tuple | list):
        return type(value)(map(_unwrap, value))
    return value._array if isinstance(value, ndarray) else value


def _wrap(value, given=()):
    if isinstance(value, tuple):
        return tuple(map(_wrap, value))
    if not isinstance(value, np.ndarray | np.generic):
        return value
    array = np.asarray(value)
    if array.base is None and not any(array is each for each in given):
        _pools[-1].charge(array)
    return ndarray(array)


def _on_device(function):
    def call(*arguments, **options):
        assert "initial" not in options
        _current.synchronize()
        with np.errstate(all="ignore"):
            return _wrap(function(*(given := _unwrap(arguments)), **options), given)

    return call


_OPERATORS = "lt le gt ge eq ne add radd sub mul rmul or and invert setitem"
_METHODS = "all any astype copy max ravel reshape view"
_FUNCTIONS = "abs ascontiguousarray concatenate diff flatnonzero isfinite searchsorted sort unique"
for _name in [*_METHODS.split(), *map("__{}__".format, _OPERATORS.split())]:
    setattr(ndarray, _name, _on_device(getattr(np.ndarray, _name)))
for _name in _FUNCTIONS.split():
    globals()[_name] = _on_device(getattr(np, _name))
full, ones, zeros = map(_on_device, (np.full, np.ones, np.zeros))
argsort = _on_device(functools.partial(np.argsort, kind="stable"))


def empty(shape, dtype):
    return full(shape, np.nan if np.dtype(dtype).kind == "f" else 0x7F, dtype)


def asarray(array):
    return array if isinstance(array, ndarray) else _wrap(np.array(array, order="C"))


def get_default_pinned_memory_pool():
    return MemoryPool()


def from_dlpack(array):
    return array.__dlpack__()


@functools.cache
def _library(code, options):
    flags = [*FLAGS, *options]
    names = re.findall(r"_KERNEL (\w+)\(", code)
    code = Path(__file__).with_name("device.h").read_text() + code
    for name in names:
        code += f'extern "C" bool run_{name}(int b, int t, int s, void **a) {{ return launch({name}, b, t, s, a); }}\n'
    path = BUILDS / f"{hashlib.sha256((code + str(flags)).encode()).hexdigest()}.so"
    if not path.exists():
        BUILDS.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=BUILDS) as folder:
            command = ["g++", *flags, "-xc++", "-", "-o", f"{folder}/new"]
            done = subprocess.run(command, input=code, text=True, capture_output=True)
            if done.returncode:
                raise CompileException(done.stderr)
            Path(folder, "new").replace(path)
    return ctypes.CDLL(str(path))


class RawKernel:
    """Like cupy's, it is compiled when it is first needed, and not when it is made."""

    num_regs = 128  # g++ cannot say what a card would need, so a test that cares sets this.

    def __init__(self, code, name, options):
        self._code, self._name, self._options = code, name, options

    def compile(self):
        self._run = getattr(_library(self._code, self._options), f"run_{self._name}")
        self._run.restype = ctypes.c_bool

    @property
    def kernel(self):
        """The loaded function, whose `ptr` stands for the driver's handle."""
        self.compile()
        return SimpleNamespace(ptr=self)

    def __call__(self, grid, block, arguments, shared_mem):
        self.compile()
        assert grid[0] > 0
        assert shared_mem <= 48 * 1024
        counts[self._name] += 1

        def run():
            cells = [np.array(each.data.ptr if isinstance(each, ndarray) else each) for each in arguments]
            pointers = (ctypes.c_void_p * len(cells))(*(cell.ctypes.data for cell in cells))
            assert self._run(grid[0], block[0], shared_mem, pointers), f"the lanes of {self._name} have parted"

        _current.enqueue(run)


def _occupancy(function: RawKernel, n_threads: int, shared_bytes: int) -> int:
    """The blocks that one multiprocessor holds, by the limits of compute capability 9.0."""
    warp_registers = 32 * -(-function.num_regs // 8) * 8
    n_warps = min(64, 4 * (16384 // warp_registers))  # Each quarter of a multiprocessor has its own registers.
    by_registers = n_warps // -(-n_threads // 32)
    by_shared_memory = 228 * 1024 // (shared_bytes + 1024)  # The driver keeps 1 KiB of each block for itself.
    return min(32, by_registers, by_shared_memory)


cuda = SimpleNamespace(
    Device=Device,
    MemoryPool=MemoryPool,
    Stream=Stream,
    get_current_stream=lambda: _current,
    compiler=SimpleNamespace(CompileException=CompileException),
    memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
    driver=SimpleNamespace(CUDADriverError=_CudaError, occupancyMaxActiveBlocksPerMultiprocessor=_occupancy),
    runtime=SimpleNamespace(CUDARuntimeError=_CudaError, getDevice=lambda: 0, memGetInfo=lambda: (2 * 10**9,) * 2),
    using_allocator=_using_allocator,
)
