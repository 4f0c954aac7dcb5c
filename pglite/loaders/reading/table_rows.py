"""The rows of a node table that have been read so far, and what can be measured on them."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from pglite._core.parsing.text import as_integer
from pglite._support.arrays import packed_strings
from pglite.loaders.files.arrow_files import as_text, is_numeric, is_text
from pglite.loaders.reading.schema import End


class TooFewRows(Exception):
    """The answer depends on rows that are still to be read."""


@dataclass(frozen=True)
class TableRows:
    """`batches` hold the cells of each of the `names`. Columns that are neither numbers nor text count as empty."""

    name: str
    names: list[str]
    batches: Sequence[dict[str, pa.Array]]
    is_whole: bool  # No more rows are to come.
    is_alone: bool  # The run has no other table.

    def require_all_rows(self) -> None:
        if not self.is_whole:
            raise TooFewRows

    def share(self, name: str, ends: Sequence[End]) -> float:
        """The largest share of an end's ids that the column holds."""
        shares = [0.0]
        for end in ends:
            ids = _distinct_ids(end)
            if len(ids):
                texts = self._texts(name)
                shares.append(len(pc.unique(texts.filter(pc.is_in(texts, ids)))) / len(ids))
        return max(shares)

    def is_unique(self, name: str) -> bool:
        """Whether the column's values are distinct, but for a few bad rows."""
        texts = self._texts(name)
        return 10 * len(pc.unique(texts)) >= 9 * len(texts) > 0

    def distinct(self, name: str) -> list[str]:
        return list(filter(None, pc.unique(self._texts(name)).to_pylist()))

    def values_beside(self, id_column: str, end: End, name: str) -> set[str]:
        """The values of the column `name` in the rows of an end's ids."""
        is_end = pc.is_in(self._texts(id_column), _distinct_ids(end))
        return set(pc.unique(self._texts(name).filter(is_end)).to_pylist())

    def _texts(self, name: str) -> pa.ChunkedArray:
        pieces = []
        for batch in self.batches:
            cells = batch[name]
            if not is_text(cells.type) and not is_numeric(cells.type):
                cells = pa.nulls(len(cells), pa.large_string())
            texts = as_text(cells)
            # A float column is exported with .0 after each id.
            pieces.append(pc.replace_substring_regex(texts, r"^(\d+)\.0+$", r"\1") if _has_point(texts) else texts)
        return pa.chunked_array(pieces, pa.large_string())


def _has_point(texts: pa.Array) -> bool:
    return bool(pc.ends_with(texts[:10], ".0").true_count)


def _distinct_ids(end: End) -> pa.Array:
    ids = sorted({each if (number := as_integer(each)) is None else b"%d" % number for each in end.ids} - {b""})
    return packed_strings(ids)
