"""Checks on the arguments of library calls, made before any kernel sees them."""

import numbers
import operator
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, DTypeLike, NDArray

from pglite._support.arrays import Keys

MAX_INT64 = 2**63 - 1


def in_range(name: str, value: object, low: int, high: int = MAX_INT64) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, found {value!r}")
    number = operator.index(value)
    if number < low and high == MAX_INT64:
        raise ValueError(f"{name} must be at least {low}, found {value}")
    if not low <= number <= high:
        raise ValueError(f"{name} must be from {low} to {high}, found {value}")
    return number


def real_in_range(name: str, value: object, low: float, high: float) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, found {value!r}")
    if value < low or not value <= high:  # The second test is negated so that it refuses NaN.
        raise ValueError(f"{name} must be from {low:g} to {high:g}, found {value}")
    return float(value)


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, found {value!r}")
    return str(value)


def as_part(part: object) -> tuple[int, int]:
    if not isinstance(part, tuple | list) or len(part) != 2:
        raise TypeError(f"part must be (index, count), found {part!r}")
    count = in_range("the count of parts", part[1], 1, 2**31 - 1)
    index = in_range("the index of the part", part[0], 0, count - 1)
    return index, count


def as_shape(shape: object) -> tuple[int, ...]:
    sizes = shape if isinstance(shape, tuple | list | np.ndarray) else [shape]
    return tuple(in_range("a size in shape", size, 0) for size in sizes)


def as_numbers(name: str, values: ArrayLike, kinds: str = "biufc") -> NDArray[Any]:
    if isinstance(values, np.ma.MaskedArray):
        raise TypeError(f"{name} must not be a masked array, since its mask would be lost")
    array = np.asarray(values)
    if array.dtype == np.float64 and not isinstance(values, np.ndarray):
        array = _restore_integers(name, values, array)
    if array.dtype.kind not in kinds:
        found = type(values).__name__ if array.dtype == object else array.dtype
        expected = "numbers" if "c" in kinds else "real numbers"
        raise TypeError(f"{name} must be {expected}, found {found}")
    return array


def _restore_integers(name: str, values: Any, floats: NDArray[np.float64]) -> NDArray[Any]:
    """Return `floats`, which NumPy made of `values`, unless `values` were integers.

    NumPy makes floats of integers that stand beside a null, which is an error here, and of integers that lie on both
    sides of 2**63, which become uint64 here.
    """
    if isinstance(values, pa.Array | pa.ChunkedArray):
        has_nulls = values.null_count > 0
    else:
        # A column of pandas that calls itself integer becomes float only if it holds a null.
        dtype = getattr(values, "dtype", None)
        has_nulls = getattr(dtype, "kind", "f") in "iu"
    if has_nulls:
        raise ValueError(f"{name} must hold no nulls")
    if isinstance(values, list | tuple) and floats.max(initial=0) >= 2.0**63:
        items = np.array(values, object)
        if all(isinstance(item, numbers.Integral) for item in items.flat):
            return as_keys(items.reshape(-1), name).reshape(items.shape)
    return floats


def packed(array: NDArray[Any], dtype: DTypeLike | None = None) -> NDArray[Any]:
    """The array contiguous and aligned, as kernels need it. It is copied only if it is not so already."""
    return np.require(array, array.dtype if dtype is None else dtype, ["C", "A"])


def as_integers(name: str, values: ArrayLike, dtype: type[np.int64 | np.uint64]) -> NDArray[Any]:
    """A vector of `dtype` that holds exactly the same numbers."""
    array = np.asarray(values)
    limits = np.iinfo(dtype)
    if array.ndim != 1:
        found = f"the shape {array.shape}" if array.ndim else type(values).__name__
        raise ValueError(f"{name} must be a list or a one-dimensional array, found {found}")
    is_integer = array.dtype.kind in "iu"
    if not is_integer and (isinstance(values, list | tuple | range) or array.dtype == object):
        # NumPy makes floats of a list that mixes small integers with ones from 2**63.
        items = values if isinstance(values, list | tuple | range) else array
        return np.array([in_range(f"each of the {name}", item, limits.min, limits.max) for item in items], dtype)
    if not is_integer or isinstance(values, np.ma.MaskedArray):
        raise TypeError(f"{name} must be integers with none missing, found {array.dtype}")
    wants_signed = limits.min < 0
    if array.dtype.kind == "i" and not wants_signed and array.min(initial=0) < 0:
        raise ValueError(f"{name} must not be negative, found {array.min()}")
    if array.dtype.kind == "u" and wants_signed and array.max(initial=0) > limits.max:
        raise ValueError(f"{name} must be below 2**63, found {array.max()}")
    if array.dtype in (np.int64, np.uint64):
        return packed(array).view(dtype)  # Every value fits both types, so no conversion is needed.
    return packed(array, dtype)


def as_keys(keys: ArrayLike, name: str = "keys") -> Keys:
    return as_integers(name, keys, np.uint64)
