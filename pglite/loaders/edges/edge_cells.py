"""Turns the chosen columns of some rows into checked edges. Tables come this way, and text that is not plain."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pglite._core.parsing.text import Fault, read_ids
from pglite._support.arrays import string_buffers, to_arrow, to_numpy
from pglite.errors import quoted
from pglite.loaders.edges.attributes import Attributes
from pglite.loaders.files import arrow_files
from pglite.loaders.files.batches import RowBatch
from pglite.loaders.files.cells import as_lists
from pglite.loaders.id_types import are_strings
from pglite.loaders.ids import Ids, IdSpace, ids_from_text
from pglite.loaders.node_types import MAX_TYPES
from pglite.loaders.reading.schema import EndTypes
from pglite.loaders.report import Reading, Refusal

Spaces: TypeAlias = tuple[IdSpace, IdSpace]
# A column's check is a Fault for each row, and the texts to quote in messages.
_Check: TypeAlias = tuple[NDArray[np.uint8], pa.Array]


@dataclass(frozen=True)
class EdgeBatch:
    """The sources, targets and attributes of some edges. `batch` has a row for each."""

    batch: RowBatch
    types: EndTypes
    ends: tuple[Ids, Ids]
    attributes: Attributes
    lone: tuple[int, Ids] | None = None  # These are nodes whose lists are empty, and the side that they are on.


class CellReader:
    """The reader of one input's cells. It decides whether id spaces hold strings, but adds no ids to them."""

    def __init__(self, spaces_of: Callable[[EndTypes], Spaces]) -> None:
        self._spaces_of = spaces_of
        self._type_pairs: set[EndTypes] = set()

    def read(
        self,
        batch: RowBatch,
        cells: Mapping[str, pa.Array],
        attributes: Attributes,
        types: EndTypes,
        list_role: str | None,
    ) -> list[EdgeBatch]:
        """The edges of the rows, in one EdgeBatch for each pair of node types. `cells` has a column for each role."""
        ends = [cells["source"], cells["target"]]
        if "source_type" not in cells:
            return [self._edges(batch, ends, attributes, types, list_role)]
        edges = []
        for own_types, rows in self._rows_by_types(batch, cells):
            own_ends = [column.take(to_arrow(rows)) for column in ends]
            edges.append(self._edges(batch.take(rows), own_ends, attributes.take(rows), own_types, list_role))
        return edges

    def _rows_by_types(
        self, batch: RowBatch, cells: Mapping[str, pa.Array]
    ) -> Iterator[tuple[EndTypes, NDArray[np.intp]]]:
        texts = [arrow_files.as_text(cells[role]) for role in ("source_type", "target_type")]
        for column in texts:
            _reject_bad_types(batch, column)
        sources, targets = map(pc.dictionary_encode, texts)
        codes = to_numpy(sources.indices).astype(np.int64) * len(targets.dictionary) + to_numpy(targets.indices)
        good_rows = np.flatnonzero(batch.good)
        _, first_places = np.unique(codes[good_rows], return_index=True)
        for row in good_rows[np.sort(first_places)]:
            types = (texts[0][row].as_py(), texts[1][row].as_py())
            self._type_pairs.add(types)
            if len(self._type_pairs) > MAX_TYPES:
                raise Refusal("too-many-types", f"expected at most {MAX_TYPES:,} pairs of node types, found more")
            yield types, good_rows[codes[good_rows] == codes[row]]

    def _edges(
        self, batch: RowBatch, columns: list[pa.Array], attributes: Attributes, types: EndTypes, list_role: str | None
    ) -> EdgeBatch:
        list_side = None if list_role is None else ("source", "target").index(list_role)
        # Entry e is the row that edge e comes from.
        owners = np.arange(len(batch.good))
        if list_side is not None:
            lists = as_lists(columns[list_side], of_reals=False)
            owners = np.repeat(owners, np.diff(to_numpy(lists.offsets)))
            columns[list_side] = lists.flatten()
        spaces = self._spaces_of(types)
        is_open = any(space.is_string is None for space in spaces)
        as_string = settle_id_types(spaces, *(_first_ids(column) if is_open else [] for column in columns))

        ends = []
        for side, column in enumerate(columns):
            ids, check = _checked_ids(column, as_string[side])
            ends.append(ids)
            if check is not None:
                batch.reject_faults(*(_by_row(check, owners, len(batch.good)) if side == list_side else check))
        edges = EdgeBatch(batch, types, (ends[0], ends[1]), attributes)
        return edges if list_side is None else _with_an_edge_for_each_item(edges, list_side, owners)


def settle_id_types(spaces: Spaces, sources: Sequence[bytes], targets: Sequence[bytes]) -> tuple[bool, bool]:
    """Whether each end's ids are strings. These first ids decide for a space that has no type yet."""
    if (sources or targets) and any(space.is_string is None for space in spaces):
        guesses = are_strings(sources or targets, targets or sources)
        for space, guess in zip(spaces, guesses, strict=True):
            space.settle(any(guesses) if spaces[0] is spaces[1] else guess)
    return bool(spaces[0].is_string), bool(spaces[1].is_string)


def _with_an_edge_for_each_item(rows: EdgeBatch, list_side: int, owners: NDArray[np.intp]) -> EdgeBatch:
    """From a row for each list, whose ids on `list_side` are those of all items, to a row for each edge."""
    other_side = 1 - list_side
    is_lone = rows.batch.good.copy()
    is_lone[owners] = False
    ends = list(rows.ends)
    ends[other_side] = ends[other_side].take(owners)
    # The file's account is of its lines, so what becomes of single edges is counted apart from it.
    batch = rows.batch.take(owners, Reading(rows.batch.reading.file, tally=rows.batch.reading.tally))
    return replace(
        rows,
        batch=batch,
        ends=(ends[0], ends[1]),
        attributes=rows.attributes.take(owners),
        lone=(other_side, rows.ends[other_side].take(is_lone)),
    )


def _by_row(check: _Check, owners: NDArray[np.intp], n_rows: int) -> _Check:
    """The check of each row, given that of each item in its list. A row has the fault of its first bad item."""
    faults, texts = check
    bad = np.flatnonzero(faults)[::-1]
    items = np.zeros(n_rows, np.intp)
    items[owners[bad]] = bad
    row_faults = np.zeros(n_rows, np.uint8)
    row_faults[owners[bad]] = faults[bad]
    return row_faults, texts.take(to_arrow(items)) if len(bad) else texts


def _reject_bad_types(batch: RowBatch, texts: pa.Array) -> None:
    _, faults = read_ids(*string_buffers(texts), True)
    is_bad = faults != Fault.FINE
    batch.reject("bad-type", is_bad, lambda row: f"expected a node type, found {quoted(texts[row].as_py())}")


def _first_ids(column: pa.Array) -> list[bytes]:
    """The first ids of a column as text, from which their type is guessed."""
    first = column[: arrow_files.HEAD_ROWS]
    if pa.types.is_floating(column.type):
        # A float is never a string id, however it prints.
        return [b"0"] * len(first)
    return list(arrow_files.as_text(first).cast(pa.large_binary()).to_pylist())


def _checked_ids(column: pa.Array, as_string: bool) -> tuple[Ids, _Check | None]:
    """The ids in a column and their check, which is None if they are known to be good."""
    if not as_string and pa.types.is_integer(column.type) and not column.null_count:
        values = to_numpy(column)
        if values.min(initial=0) >= 0:
            return Ids(values.astype(np.uint64, copy=False)), None
    texts = arrow_files.as_text(column)
    ids, faults = ids_from_text(texts, as_string)
    if as_string and pa.types.is_floating(column.type):
        # NaN and rounded numbers make no good string ids either, so floats must pass as integers.
        _, faults = ids_from_text(texts, as_string=False)
    return ids, (faults, texts)
