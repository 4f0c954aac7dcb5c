"""Reads the times of one edge input. Only the whole column may show whether its days or its months come first."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pglite._core.parsing.text import read_reals
from pglite._support.arrays import string_buffers, to_numpy
from pglite.errors import quoted
from pglite.loaders.files import arrow_files
from pglite.loaders.files.batches import RowBatch
from pglite.loaders.inputs import EdgeInput
from pglite.loaders.reading import dates
from pglite.loaders.reading.profiles import EPOCH_SECONDS, UNITS, Profile
from pglite.loaders.report import Findings, Reading, Refusal, Severity

# It has a row for each form that the column may have, and a column for each cell. NaN stands for no time.
Times: TypeAlias = NDArray[np.float64]


@dataclass
class _Range:
    """What the times of one file come to, in each form."""

    earliest: NDArray[np.float64]
    latest: NDArray[np.float64]
    n_gaps: NDArray[np.int64]


class TimeColumn:
    """Times that an option asks for must all be there. Those that were only found may have gaps."""

    def __init__(self, profile: Profile, source: EdgeInput, known_form: str | None) -> None:
        self._source = source
        self._is_used = source.time_column is not None or source.options.time_column is not None
        self._forms: Sequence[str] = profile.time_forms or [dates.ISO]
        self._or_ignore = ", or pass --time-column none" if source.time_column is None else ""
        self._ranges: dict[Reading, _Range] = {}
        self._known_form = known_form
        # ISO 8601 has one reading, so it may stand in the place of any other form of dates, and any in its place.
        if known_form not in (None, "numbers", dates.ISO) and self._forms == [dates.ISO]:
            self._forms = [known_form if "%" in known_form else dates.ISO]
        is_free = known_form in (None, dates.ISO) or self._forms == [dates.ISO]
        fits = known_form in self._forms or (is_free and "numbers" not in (known_form, *self._forms))
        if known_form is not None and not fits and profile.values:
            raise self._changed(f"such as {quoted(profile.values[0])}")

    def parse(self, cells: pa.Array) -> Times:
        """Dates become seconds since 1970, and numbers stay as they are. Any thread may call this."""
        kind = arrow_files.value_type(cells.type)
        if "%" in self._forms[0]:
            cells = cells if dates.is_dated(kind) else arrow_files.as_text(cells)
            return np.array([dates.read_any(cells, form) for form in self._forms])
        if pa.types.is_integer(cells.type) and not cells.null_count:
            numbers = to_numpy(cells).astype(np.float64)
        else:
            numbers = read_reals(*string_buffers(arrow_files.as_text(cells)))
        if self._forms[0] in UNITS:
            low, high = np.fmin.reduce(numbers, initial=np.inf), np.fmax.reduce(numbers, initial=0)
            for unit, size in UNITS.items():
                start, end = np.multiply(EPOCH_SECONDS, size)
                if unit != self._forms[0] and low <= end and high >= start:
                    numbers[(start <= numbers) & (numbers <= end)] = np.nan
        return numbers[None]

    def check(self, times: Times, cells: pa.Array, batch: RowBatch) -> None:
        is_gap = np.isnan(times)
        if self._is_used and is_gap.any():
            texts = arrow_files.as_text(cells)
            batch.reject("bad-time", np.logical_and.reduce(is_gap), lambda row: self._explain(texts[row].as_py()))
        good = slice(None) if batch.good.all() else batch.good
        size = len(self._forms)
        seen = self._ranges.setdefault(
            batch.reading, _Range(np.full(size, np.inf), np.full(size, -np.inf), np.zeros(size, np.int64))
        )
        seen.earliest = np.fmin(seen.earliest, np.fmin.reduce(times[:, good], axis=1, initial=np.inf))
        seen.latest = np.fmax(seen.latest, np.fmax.reduce(times[:, good], axis=1, initial=-np.inf))
        seen.n_gaps += np.count_nonzero(is_gap[:, good], axis=1)

    def finish(self, findings: Findings) -> tuple[int, str | None]:
        """The row of Times that holds, and its form if that is settled. Each file's tally gets its range of times."""
        n_gaps = sum((each.n_gaps for each in self._ranges.values()), np.zeros(len(self._forms), np.int64))
        best = [form for form, count in zip(self._forms, n_gaps, strict=True) if count == n_gaps.min()]
        if self._known_form in self._forms and self._known_form not in best:
            raise self._changed(_in_words(best[0]))
        form = self._known_form if self._known_form and self._known_form in best else best[0]
        place = self._forms.index(form)
        is_open = len(best) > 1 and form != self._known_form
        if (self._is_used and n_gaps[place]) or (is_open and (self._is_used or self._source.keeps_times)):
            found = "dates of both orders" if n_gaps[place] else "no day past the 12th"
            expected = "times that show whether day or month comes first"
            advice = f"write dates as 2024-03-31{self._or_ignore}"
            raise Refusal("ambiguous", f"expected {expected}, found {found}", advice=advice)
        for reading, seen in self._ranges.items():
            tally = reading.tally
            tally.n_time_gaps = int(seen.n_gaps[place])
            tally.has_dates = form != "numbers"
            tally.has_open_dates = is_open
            if np.isfinite(seen.earliest[place]):
                tally.earliest = float(seen.earliest[place]) / UNITS.get(form, 1)
                tally.latest = float(seen.latest[place]) / UNITS.get(form, 1)
            if 2 * tally.n_time_gaps > reading.n_rows:
                message = f"expected times {_in_words(form)}, found none in most rows"
                severity: Severity = "error" if self._known_form else "warning"
                findings.add(severity, "time-gaps", reading.file, None, message, advice=f"mend them{self._or_ignore}")
        moments = {moment for each in self._ranges for moment in (each.tally.earliest, each.tally.latest)} - {None}
        needs_order = self._source.keeps_times and not self._source.is_query
        if self._is_used and needs_order and len(moments) == 1 and sum(each.n_rows for each in self._ranges) > 1:
            raise Refusal("bad-time", "expected times that put the edges in order, found the same one in every row")
        return place, None if is_open else form

    def _explain(self, text: str) -> str:
        unit = Profile(None, [text.encode()]).unit
        found = f"{quoted(text)}, which is in {unit}" if unit else quoted(text)
        return f"expected a time {_in_words(self._forms[0])}, like the others, found {found}"

    def _changed(self, found: str) -> Refusal:
        expected = f"times {_in_words(str(self._known_form))}, as in the model's input"
        advice = f"write them as before or as 2024-03-31{self._or_ignore}"
        return Refusal("changed", f"expected {expected}, found times {found}", advice=advice)


def _in_words(form: str) -> str:
    if "%" not in form:
        return "as a number" if form == "numbers" else f"in {form} since 1970"
    for code, word in zip("YymdbaTz", ("YYYY", "YY", "MM", "DD", "Mon", "Day", "hh:mm:ss", "+hhmm"), strict=True):
        form = form.replace(f"%{code}", word)
    return f"of the form {form}"
