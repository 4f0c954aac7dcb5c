"""cupy, and launches whose arguments go by name and are checked against the kernel's own declaration."""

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

from pglite._extras import require
from pglite._machine import size
from pglite.errors import ConfigError, PgliteError, printable

Array: TypeAlias = Any  # cupy's

OPTIONS = ("--std=c++17",)
LEAST_CAPABILITY = 60  # The trainer adds doubles atomically, which older cards cannot.

_DTYPES = {"u8": "u1", "short": "i2", "int": "i4", "u32": "u4", "i64": "i8", "u64": "u8", "float": "f4", "double": "f8"}
_DLPACK_DEVICES = (2, 13)  # CUDA, and its managed memory
_WARP_THREADS = 32
_BLOCK_THREADS = 256
_BLOCKS_PER_PROCESSOR = 32
_SPARE = 0.9  # of the free memory: kernels need some too
_ADVICE = "Any checkpoint is intact, for --resume with another --gpu-memory, a larger GPU, or --device cpu"

_pool: ContextVar[Any] = ContextVar("pool")


def cupy() -> Any:
    return require("cupy", "cuda", "the device cuda")


def require_gpu() -> None:
    module = cupy()
    try:
        capability = int(module.cuda.Device().compute_capability)
        if capability >= LEAST_CAPABILITY:
            module.ones(1, np.int32).get()  # which takes a card, its driver and the compiler
    except Exception as error:  # each of the three fails in its own way
        reason = _reason(error)
        raise ConfigError(
            f"the device cuda needs an NVIDIA GPU, its driver and the cuda extra ({reason}); or use the device cpu"
        ) from None
    if capability < LEAST_CAPABILITY:
        raise ConfigError(
            f"the device cuda needs a GPU of compute capability {LEAST_CAPABILITY / 10} or later, "
            f"found {capability / 10}; use a newer GPU, or the device cpu"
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
    return array.__dlpack_device__()[0] in _DLPACK_DEVICES


def as_array(array: object) -> Array:
    """Another library's array on the card, without a copy."""
    # LoD's functions have no set-up, so their first array is the first chance to refuse a card or its compiler.
    _require_gpu_once(cupy(), cupy().cuda.runtime.getDevice())
    return array if isinstance(array, cupy().ndarray) else cupy().from_dlpack(array)


def on_host(array: Any) -> Any:
    return as_array(array).get() if is_on_device(array) else array


def upload(array: NDArray[Any] | None) -> Array:
    """Flags become bytes, and an alias table's entries words."""
    if array is None:
        return None
    dtype = array.dtype if array.dtype.kind in "iuf" else f"u{array.itemsize}"
    words = np.ascontiguousarray(array).view(dtype)
    (on_card := cupy().empty(words.shape, words.dtype)).set(words)  # asarray would pin a copy, and keep it
    return on_card


def pinned(shape: tuple[int, int]) -> NDArray[np.float32]:
    """Host memory that the card can copy while it works."""
    return np.asarray(require("cupyx", "cuda", "the device cuda").empty_pinned(shape, np.float32))


def namespace(array: object) -> Any:
    return cupy() if is_on_device(array) else np


def max_blocks() -> int:
    return _processors(cupy(), cupy().cuda.runtime.getDevice()) * _BLOCKS_PER_PROCESSOR


@cache
def _processors(module: Any, device: int) -> int:
    return int(module.cuda.Device(device).attributes["MultiProcessorCount"])


@cache
def source(name: str) -> str:
    """With its headers in place, since cupy's cache would not notice a change in one."""
    text = resources.files(__package__).joinpath(name).read_text()
    return re.sub(r'#include "(.*)"', lambda found: source(found[1]), text)


class Kernel:
    def __init__(self, file: str, name: str, **macros: object) -> None:
        self._name, self._file = name, file
        self._macros = "".join(f"#define {macro} {value}\n" for macro, value in macros.items())

    def __call__(self, n_workers: int, shared_bytes: int = 0, /, **arguments: Any) -> None:
        """Launch on the current stream, with up to `n_workers` threads, or warps for a WARP_KERNEL."""
        by_warps, declared = _declaration(self._file, self._name)
        assert arguments.keys() == declared.keys(), arguments.keys() ^ declared.keys()
        values = []
        for name, (dtype, is_pointer) in declared.items():
            value = arguments[name]
            if is_pointer and value is not None:
                assert (value.dtype, value.flags.c_contiguous) == (dtype, True), (self._name, name, value.dtype)
                _require_current(value)
                values.append(value)
            else:
                values.append(np.uint64(0) if is_pointer else dtype.type(value))
        if n_workers:
            n_blocks = min(n_workers if by_warps else -(-n_workers // _BLOCK_THREADS), max_blocks())
            function = self._compiled()
            n_threads = _WARP_THREADS if by_warps else _BLOCK_THREADS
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
    """A kernel is given bare addresses, and one on another card would wreck the process's context."""
    if (found := array.device.id) != (current := cupy().cuda.runtime.getDevice()):
        raise ValueError(
            f"expected arrays on the current GPU, {current}, found {found}; use `with cupy.cuda.Device({found})`"
        )


@cache
def _declaration(file: str, name: str) -> tuple[bool, dict[str, tuple[np.dtype[Any], bool]]]:
    ((kind, parameters),) = re.findall(rf"(THREAD|WARP)_KERNEL {name}\(([^)]*)\)", source(file))
    found = re.findall(r"(\w+) (\*?)(\w+)(?:,|$)", parameters)
    return kind == "WARP", {name: (np.dtype(_DTYPES[dtype]), bool(star)) for dtype, star, name in found}


@cache
def _function(module: Any, device: int, macros: str, file: str, name: str) -> Any:
    """cupy compiles for each device, and would otherwise wait with that until the first launch."""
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
    pool.set_limit(size=max(1, int(min(_SPARE * cuda.runtime.memGetInfo()[0], 1e9 * (cap_gb or np.inf)))))
    token = _pool.set(pool)
    try:
        with cuda.using_allocator(pool.malloc):
            yield
    except cuda.memory.OutOfMemoryError:
        raise out_of_memory() from None
    except cuda.compiler.CompileException as error:  # cupy compiles its own operations on first use too.
        raise _compile_error(error) from None
    except (cuda.runtime.CUDARuntimeError, cuda.driver.CUDADriverError) as error:  # such as no memory left to pin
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
