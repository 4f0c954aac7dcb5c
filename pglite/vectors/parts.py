"""What a model holds beside its tables and its vectors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import pyarrow as pa
from numpy.typing import NDArray

from pglite._support.arrays import Floats, Offsets, to_arrow, to_numpy
from pglite.errors import DataError
from pglite.graph.entries import Entries

T = TypeVar("T")


@dataclass(frozen=True)
class Part(Generic[T]):
    """A named piece of a model, which is stored as one Arrow file. It is declared beside the code that makes it."""

    name: str
    to_columns: Callable[[T], Mapping[str, pa.Array]]
    from_columns: Callable[[dict[str, pa.Array]], T]


class PartReader(Protocol):
    def __call__(self, part: Part[T], /) -> T | None: ...


def required(read: PartReader, part: Part[T]) -> T:
    """A part that the model's stages cannot do without."""
    value = read(part)
    if value is None:
        raise DataError(f"expected a model that has the part {part.name}, found a manifest that does not list it")
    return value


def as_columns(arrays: Mapping[str, NDArray[Any]]) -> dict[str, pa.Array]:
    return {name: to_arrow(array) for name, array in arrays.items()}


def as_arrays(columns: Mapping[str, pa.Array]) -> dict[str, NDArray[Any]]:
    return {name: to_numpy(column) for name, column in columns.items()}


def as_list_columns(offsets: Offsets, **values: NDArray[Any]) -> dict[str, pa.Array]:
    return {name: pa.LargeListArray.from_arrays(to_arrow(offsets), to_arrow(each)) for name, each in values.items()}


def from_list_columns(columns: dict[str, pa.Array]) -> list[NDArray[Any]]:
    """The offsets that the columns share, and then the values of each."""
    lists = list(columns.values())
    return [to_numpy(lists[0].offsets), *(to_numpy(each.values) for each in lists)]


def matrix_part(name: str) -> Part[Floats]:
    return Part(name, lambda matrix: {"row": to_arrow(matrix)}, lambda columns: to_numpy(columns["row"]))


def entries_part(name: str) -> Part[Entries]:
    return Part(
        name,
        lambda table: as_list_columns(table.offsets, nodes=table.nodes, values=table.values),
        lambda columns: Entries(*from_list_columns(columns)),
    )
