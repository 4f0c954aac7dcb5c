"""Access to cupy and the GPU's memory, and kernel launches whose arguments are checked against the kernel's source."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import resources
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pglite._support.extras import require
from pglite._support.machine import ceil_div, size
from pglite.errors import ConfigError, PgliteError, printable

Array: TypeAlias = Any  # This stands for cupy.ndarray, since cupy may not be installed.

OPTIONS = ("--std=c++17",)
LEAST_CAPABILITY = 60  # The trainer adds doubles atomically, which older cards cannot.

_DTYPES = {
    "u8": "u1",
    "short": "i2",
    "u16": "u2",
    "int": "i4",
    "u32": "u4",
    "i64": "i8",
    "u64": "u8",
    "float": "f4",
    "double": "f8",
}
_DLPACK_DEVICES = (2, 13)  # These are DLPack's codes for CUDA memory and for CUDA's managed memory.
_WARP_THREADS = 32
_BLOCK_THREADS = 256
_BLOCKS_PER_PROCESSOR = 32
_POOL_SHARE = 0.9  # The pool may take this share of the free memory. Kernels need some too.
_ADVICE = "Any checkpoint is intact, for --resume with another --gpu-memory, a larger GPU, or --device cpu"

_pool: ContextVar[Any] = ContextVar("pool")


def cupy() -> Any:
    return require("cupy", "cuda", "the device cuda")


def require_gpu() -> None:
    module = cupy()
    try:
        capability = int(module.cuda.Device().compute_capability)
        if capability >= LEAST_CAPABILITY:
            module.ones(1, np.int32).get()  # This needs a GPU, its driver and the compiler.
    except Exception as error:  # Each of the three fails in its own way.
        reason = _reason(error)
        raise ConfigError(
            f"the device cuda needs an NVIDIA GPU, its driver and the cuda extra ({reason}); or use the device cpu"
        ) from None
    if capability < LEAST_CAPABILITY:
        raise ConfigError(
            f"the device cuda needs a GPU of compute capability {LEAST_CAPABILITY / 10} or later, "
            f"found {capability / 10}",
            advice="use a newer GPU, or the device cpu",
        )


@cache
def _require_gpu_once(module: Any, device: int) -> None:
    require_gpu()


def _reason(error: Exception) -> str:
    """One line of the message. A compiler's log may begin with warnings, so its first error is preferred."""
    lines = str(error).strip().split("\n")
    errors = [line for line in lines if "error" in line]
    return printable((errors or lines)[0])


def _compile_error(error: Exception) -> PgliteError:
    return PgliteError(
        f"a CUDA kernel could not be built for this GPU ({_reason(error)}). "
        "Install the cupy and CUDA libraries that suit the card and its driver, or use the device cpu"
    )


def is_on_device(array: object) -> bool:
    if isinstance(array, np.ndarray | pa.Array) or not hasattr(array, "__dlpack_device__"):
        return False
    device_type, _ = array.__dlpack_device__()
    return device_type in _DLPACK_DEVICES


def as_array(array: object) -> Array:
    """Any library's GPU array as cupy's, without a copy."""
    # LoD's functions have no set-up, so their first array is the first chance to refuse a card or its compiler.
    _require_gpu_once(cupy(), cupy().cuda.runtime.getDevice())
    return array if isinstance(array, cupy().ndarray) else cupy().from_dlpack(array)


def on_host(array: Any) -> Any:
    return as_array(array).get() if is_on_device(array) else array


def upload(array: NDArray[Any] | None) -> Array:
    """A copy of the array on the GPU. Booleans and an alias table's entries become unsigned integers of their size."""
    if array is None:
        return None
    dtype = array.dtype if array.dtype.kind in "iuf" else f"u{array.itemsize}"
    words = np.ascontiguousarray(array).view(dtype)
    on_card = cupy().empty(words.shape, words.dtype)
    on_card.set(words)  # cupy.asarray would make a pinned copy on the host, and keep it.
    return on_card


def pinned(shape: tuple[int, int]) -> NDArray[np.float32]:
    """Host memory that the card can copy while it works."""
    cupyx = require("cupyx", "cuda", "the device cuda")
    return np.asarray(cupyx.empty_pinned(shape, np.float32))


def namespace(array: object) -> Any:
    """The library that works on this array: cupy or NumPy."""
    return cupy() if is_on_device(array) else np


def max_blocks() -> int:
    return _processors(cupy(), cupy().cuda.runtime.getDevice()) * _BLOCKS_PER_PROCESSOR


@cache
def _processors(module: Any, device: int) -> int:
    return int(module.cuda.Device(device).attributes["MultiProcessorCount"])


@cache
def source(name: str) -> str:
    """The text of a CUDA file with its headers pasted in, since cupy's cache would not notice a change in one."""
    text = resources.files(__package__).joinpath(name).read_text()
    return re.sub(r'#include "(.*)"', lambda found: source(found[1]), text)


class Kernel:
    """A kernel in one of the package's CUDA files. It is compiled, with `macros` defined, when it is first needed."""

    def __init__(self, file: str, name: str, **macros: object) -> None:
        self._file = file
        self._name = name
        self._macros = "".join(f"#define {macro} {value}\n" for macro, value in macros.items())

    def __call__(self, n_workers: int, shared_bytes: int = 0, /, **arguments: Any) -> None:
        """Launch on the current stream, with up to `n_workers` threads, or warps for a WARP_KERNEL."""
        by_warps, declared = _declaration(self._file, self._name)
        assert arguments.keys() == declared.keys(), arguments.keys() ^ declared.keys()
        values = []
        for name, (dtype, is_pointer) in declared.items():
            value = arguments[name]
            if not is_pointer:
                values.append(dtype.type(value))
            elif value is None:
                values.append(np.uint64(0))  # The kernel gets a null pointer.
            else:
                assert value.dtype == dtype, (self._name, name, value.dtype)
                assert value.flags.c_contiguous, (self._name, name)
                _require_current(value)
                values.append(value)
        if not n_workers:
            return
        if by_warps:
            n_threads = _WARP_THREADS
            n_blocks = n_workers
        else:
            n_threads = _BLOCK_THREADS
            n_blocks = ceil_div(n_workers, _BLOCK_THREADS)
        n_blocks = min(n_blocks, max_blocks())
        function = self._compiled()
        function((n_blocks,), (n_threads,), tuple(values), shared_mem=shared_bytes)

    def resident_warps(self, shared_bytes: int) -> int:
        """How many warps of a WARP_KERNEL the card runs at once, given their registers and shared memory."""
        cuda = cupy().cuda
        handle = self._compiled().kernel.ptr
        per_processor = cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(handle, _WARP_THREADS, shared_bytes)
        # The driver answers 0 for a kernel that does not fit. An empty grid would skip the work, where a launch fails.
        return max(1, int(per_processor) * _processors(cupy(), cuda.runtime.getDevice()))

    def _compiled(self) -> Any:
        return _function(cupy(), cupy().cuda.runtime.getDevice(), self._macros, self._file, self._name)


def _require_current(array: Array) -> None:
    """Refuse an array on another GPU. A kernel gets bare addresses, and that one would wreck the process's context."""
    found = array.device.id
    current = cupy().cuda.runtime.getDevice()
    if found != current:
        raise ValueError(
            f"expected arrays on the current GPU, {current}, found {found}; use `with cupy.cuda.Device({found})`"
        )


@cache
def _declaration(file: str, name: str) -> tuple[bool, dict[str, tuple[np.dtype[Any], bool]]]:
    """Whether a kernel works by warps and, for each of its parameters, the dtype and whether it is a pointer."""
    [(kind, parameter_list)] = re.findall(rf"(THREAD|WARP)_KERNEL {name}\(([^)]*)\)", source(file))
    parameters = {}
    for c_type, star, parameter in re.findall(r"(\w+) (\*?)(\w+)(?:,|$)", parameter_list):
        parameters[parameter] = (np.dtype(_DTYPES[c_type]), star == "*")
    return kind == "WARP", parameters


@cache
def _function(module: Any, device: int, macros: str, file: str, name: str) -> Any:
    """A kernel compiled for one device. Left to itself, cupy would compile it only at its first launch."""
    function = module.RawKernel(macros + source(file), name, options=OPTIONS)
    try:
        function.compile()
    except (module.cuda.compiler.CompileException, module.cuda.driver.CUDADriverError) as error:
        raise _compile_error(error) from None
    return function


@contextmanager
def memory(cap_gb: float | None) -> Iterator[None]:
    """On this thread, take memory from a pool with a limit, which goes back to the card afterwards."""
    cuda = cupy().cuda
    pool = cuda.MemoryPool()
    free_bytes, _ = cuda.runtime.memGetInfo()
    limit = _POOL_SHARE * free_bytes
    if cap_gb:
        limit = min(limit, 1e9 * cap_gb)
    pool.set_limit(size=max(1, int(limit)))
    token = _pool.set(pool)
    try:
        with cuda.using_allocator(pool.malloc):
            yield
    except cuda.memory.OutOfMemoryError:
        raise out_of_memory() from None
    except cuda.compiler.CompileException as error:  # cupy compiles its own operations on first use too.
        raise _compile_error(error) from None
    except (cuda.runtime.CUDARuntimeError, cuda.driver.CUDADriverError) as error:
        # One cause is that the host has no memory left to pin.
        raise PgliteError(f"CUDA failed: {printable(str(error))}. {_ADVICE}") from None
    finally:
        _pool.reset(token)
        pool.free_all_blocks()
        cupy().get_default_pinned_memory_pool().free_all_blocks()


def spare_bytes() -> int:
    """What the pool of `memory` has left, less a little for rounding."""
    pool = _pool.get()
    pool.free_all_blocks()
    return int(0.98 * (pool.get_limit() - pool.total_bytes())) - (1 << 15)


def out_of_memory(n_wanted: int | None = None) -> PgliteError:
    pool = _pool.get()
    needed = "" if n_wanted is None else f" and at least {size(pool.total_bytes() + n_wanted)} needed"
    return PgliteError(f"out of GPU memory, with {size(pool.get_limit())} to use{needed}. {_ADVICE}")
