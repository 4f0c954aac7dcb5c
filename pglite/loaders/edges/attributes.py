"""Reads what a row says about its edge beside the two ends: a weight, a verdict, a time and a relation."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pglite._core.parsing.text import Fault, read_reals
from pglite._support.arrays import Floats, Rows, string_array, string_buffers, to_arrow, to_numpy
from pglite.errors import quoted
from pglite.loaders.edges.ratings import Ratings
from pglite.loaders.edges.times import TimeColumn, Times
from pglite.loaders.files import arrow_files
from pglite.loaders.files.batches import RowBatch
from pglite.loaders.id_types import NULLS
from pglite.loaders.inputs import EdgeInput
from pglite.loaders.reading.profiles import NO, STARS, YES
from pglite.loaders.report import Refusal, TrainingAdvice

_MAX_RELATIONS = 100_000
_WORDS = {**dict.fromkeys(YES, 1.0), **dict.fromkeys(NO, 0.0), **dict.fromkeys((*NULLS, "neutral"), np.nan)}


class Attributes(NamedTuple):
    weights: Floats | None = None
    ratings: Floats | None = None  # A row that says no outright has -inf, and one that says nothing has NaN.
    times: Times | None = None  # They are there only if they are to be kept.
    relations: Rows | None = None  # So are these, each as a place among the reader's `relation_names`.

    def take(self, rows: slice | NDArray[np.bool_] | NDArray[np.intp]) -> Self:
        weights, ratings = (None if values is None else values[rows] for values in (self.weights, self.ratings))
        times = None if self.times is None else self.times[:, rows]
        return type(self)(weights, ratings, times, None if self.relations is None else self.relations[rows])


class AttributeReader:
    """The reader of one input's attributes."""

    def __init__(self, source: EdgeInput) -> None:
        self.times: TimeColumn | None = None
        self.ratings = Ratings()
        self.says_no = False  # The column of verdicts is named like disliked, so true means no.
        self.relation_names: dict[str, int] = {}
        self._source = source

    def parse(self, cells: Mapping[str, pa.Array]) -> Callable[[RowBatch], Attributes]:
        """Parse each role's column, on any thread. The result checks the rows of their batch, on the consumer's."""
        numbers = {role: _numbers(cells[role]) for role in ("weight", "verdict", "rating") if role in cells}
        times = self.times.parse(cells["time"]) if self.times is not None and "time" in cells else None
        relations = None
        if "relation" in cells:
            relations = pc.dictionary_encode(pc.utf8_trim_whitespace(arrow_files.as_text(cells["relation"])))

        def check(batch: RowBatch) -> Attributes:
            weights = None
            if "weight" in numbers:
                weights = _checked_weights(numbers["weight"], cells["weight"], batch, may_be_negative="rating" in cells)
            ratings = self._ratings(numbers, cells, batch)
            if self.times is not None and times is not None:
                self.times.check(times, cells["time"], batch)
            numbered = None
            if relations is not None and self._source.options.task == "recommend":
                numbered = self._numbered(relations, batch)
            if relations is not None and len(batch.reading.tally.relations) < _MAX_RELATIONS:
                counts = np.bincount(to_numpy(relations.indices)[batch.good]).tolist()
                by_name = zip(relations.dictionary.to_pylist(), counts, strict=False)
                batch.reading.tally.relations.update({name: count for name, count in by_name if name and count})
            return Attributes(weights, ratings, times if self._source.keeps_times else None, numbered)

        return check

    def _numbered(self, relations: pa.DictionaryArray, batch: RowBatch) -> Rows:
        names = relations.dictionary.to_pylist()
        places = to_numpy(relations.indices)
        if "" in names:
            advice = TrainingAdvice("fill it in, or pass --relation-column none to take all rows alike", "fill it in")
            is_empty = places == names.index("")
            batch.reject("empty-relation", is_empty, lambda _: "expected a relation, found none", lambda _: advice)
        numbers = np.zeros(len(names), np.int32)
        for place in np.unique(places[batch.good]).tolist():
            numbers[place] = self.relation_names.setdefault(names[place], len(self.relation_names))
        if len(self.relation_names) > _MAX_RELATIONS:
            advice = TrainingAdvice("if that column holds none, pass --relation-column none")
            raise Refusal("too-many-types", f"expected at most {_MAX_RELATIONS:,} relations, found more", advice=advice)
        return numbers.take(places)

    def _ratings(
        self, numbers: Mapping[str, NDArray[np.float64]], cells: Mapping[str, pa.Array], batch: RowBatch
    ) -> Floats | None:
        if numbers.keys() <= {"weight"}:
            return None
        for role in sorted(numbers.keys() - {"weight"}):
            is_bad = np.abs(numbers[role]) > np.finfo(np.float32).max
            if is_bad.any():
                texts = arrow_files.as_text(cells[role])
                batch.reject("bad-weight", is_bad, lambda row: f"expected a {role}, found {quoted(texts[row].as_py())}")  # noqa: B023
        ratings = np.full(len(batch.good), np.nan, np.float32)
        if "rating" in numbers:
            ratings[batch.good] = numbers["rating"][batch.good]
            self.ratings.add(ratings)
        for role in numbers.keys() - {"rating"}:
            ratings[numbers[role] > 0 if role == "verdict" and self.says_no else numbers[role] <= 0] = -np.inf
        return ratings


def _numbers(column: pa.Array) -> NDArray[np.float64]:
    """A word for yes gives 1, one for no 0, one for a gap NaN, and any other infinity."""
    if (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)) and not column.null_count:
        return to_numpy(column.cast(pa.float64(), safe=False))
    texts = arrow_files.as_text(column)
    numbers = read_reals(*string_buffers(texts))
    unread = np.flatnonzero(np.isnan(numbers))
    if len(unread):
        words = string_array(_WORDS).cast(texts.type)
        others = texts.take(to_arrow(unread))
        places = pc.index_in(pc.ascii_lower(others), words)
        numbers[unread] = np.inf
        if places.null_count:
            stars = read_reals(*string_buffers(pc.replace_substring_regex(others, STARS, r"\1")))
            numbers[unread] = np.nan_to_num(stars, nan=np.inf)
        numbers[unread[to_numpy(places.is_valid())]] = np.array([*_WORDS.values()])[to_numpy(places.drop_null())]
    return numbers


def _checked_weights(exact: NDArray[np.float64], cells: pa.Array, batch: RowBatch, *, may_be_negative: bool) -> Floats:
    with np.errstate(all="ignore"):
        weights = exact.astype(np.float32)
    is_good = np.isfinite(weights) & ((weights > 0) | (exact <= 0 if may_be_negative else exact == 0))
    if not is_good.all():
        faults = np.where(is_good, Fault.FINE, Fault.BAD_WEIGHT).astype(np.uint8)
        batch.reject_faults(faults, arrow_files.as_text(cells))
    return weights
