"""The forms in which a column spells dates, and their values. Arrow parses them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pglite._core.parsing.clocks import split_clocks
from pglite._support.arrays import decoded, string_buffers, strings, to_arrow, to_numpy

ISO = "%Y-%m-%d"

_NUMERIC_ORDERS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y")
_DAYS = (
    *(order.replace(" ", mark) for order, mark in product(_NUMERIC_ORDERS, "-/.")),
    *("%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%d/%b/%Y", "%b %d, %Y", "%b %d %Y", "%Y-%b-%d", "%m %d, %Y"),
    *(
        "%a, %d %b %Y",
        "%a, %b %d, %Y",
        "%a %b %d %Y",
        "%a %b %d %T %Y",
        "%a %b %d %T %z %Y",
        "%Y-%m",
        "%b %Y",
        "%y-%m-%d",
    ),
)
# These are the clocks that split_clocks leaves on a day: those with a zone or with a half of the day.
_CLOCKS = ("", "T%T%z", " %T%z", "T%H:%M%z", ":%T %z", " %I:%M:%S %p", " %I:%M %p", ", %I:%M:%S %p", ", %I:%M %p")
# This is only a quick test of whether a value is worth the parser's time.
LOOKS_DATED = re.compile(
    rb"(?i)(\d{4}[-/.]\d\d?[-/.]\d\d?|\d{4}-\d\d|\d\d?[-/. ]\d\d?([-/]|, |\.(?=\d{4}|\d\d( |$)))\d{2,4}"
    rb"|([a-z]{3,9},? )?((\d\d?|\d{4})[-/ ])?(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*[-/ ]+\d{1,4})"
    rb"([ T,:].{1,32})?"
)
_FRACTION = r"(:\d\d)[.,](\d+)"
# The parser would read the 23 of 1/2/23 as a year of antiquity, so only the years 1000 to 9999 count.
_EARLIEST_SECONDS = -30_610_224_000


def date_forms(texts: pa.Array) -> list[str]:
    """The forms that read the most of these few texts, if they read over half. Several leave day and month open."""
    distinct = pc.unique(texts)
    marks = set("".join(distinct.to_pylist()))
    possible = [form for form in _DAYS if set(re.sub("%.", "", form)) <= marks]
    n_read = {form: int(np.isfinite(read_dates(distinct, form)).sum()) for form in possible}
    most = max(n_read.values(), default=0)
    return [form for form in possible if n_read[form] == most] if 2 * most > len(distinct) else []


def is_dated(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def read_dates(cells: pa.Array, form: str) -> NDArray[np.float64]:
    """Each cell's seconds since 1970, or NaN. A time without a zone counts as UTC, which keeps the order of such times.

    The cells are Arrow's dates or timestamps, or large strings without nulls whose day is written in this `form`.
    """
    cells = decoded(cells)
    if is_dated(cells.type):
        return _seconds(cells)
    offsets, text, days, seconds = split_clocks(*string_buffers(cells))
    encoded = pc.dictionary_encode(strings(offsets, text))
    return _parsed(encoded.dictionary, form).take(to_numpy(encoded.indices)).take(days) + seconds


def read_any(cells: pa.Array, form: str) -> NDArray[np.float64]:
    """As read_dates. ISO 8601 has one reading, so it may stand beside any other form."""
    seconds = read_dates(cells, form)
    unread = np.flatnonzero(np.isnan(seconds))
    if len(unread) and form != ISO:
        seconds[unread] = read_dates(cells.take(to_arrow(unread)), ISO)
    return seconds


def _parsed(texts: pa.Array, form: str) -> NDArray[np.float64]:
    for zone in (None, "UTC") if form == ISO else ():
        with suppress(pa.ArrowInvalid):  # The cast is ten times as fast, but fails unless every text suits it.
            texts[:1].cast(pa.timestamp("us", zone))
            return _seconds(texts.cast(pa.timestamp("us", zone)))
    seconds = np.zeros(len(texts))
    if pc.match_substring_regex(texts, _FRACTION).true_count:
        fractions = pc.replace_substring_regex(texts, rf"^.*?{_FRACTION}.*$|^.*$", r"0.\2")
        seconds += to_numpy(pc.replace_substring_regex(fractions, r"(?s)^(.*\n.*)?$", "0").cast(pa.float64()))
        texts = pc.replace_substring_regex(texts, _FRACTION, r"\1")
    unread = np.arange(len(texts))
    for clock in _likeliest_first(texts[:1], form) if pc.match_substring(texts, ":").true_count else [""]:
        if not len(unread):
            break
        left = texts.take(to_arrow(unread))
        read = _strictly(left, form + clock)
        seconds[unread] += np.nan_to_num(read)
        unread = unread[np.isnan(read)]
    seconds[unread] = np.nan
    return seconds


def _likeliest_first(first: pa.Array, form: str) -> Sequence[str]:
    return sorted(_CLOCKS, key=lambda clock: _strptime(first, form + clock).null_count) if len(first) else ()


def _strictly(texts: pa.Array, form: str) -> NDArray[np.float64]:
    """Arrow turns 30 February into a day of March, so the first days of a month are checked against their text."""
    moments = _strptime(texts, form)
    seconds = _seconds(moments)
    seconds[seconds < _EARLIEST_SECONDS] = np.nan
    if "%m" in form and "%z" not in form and moments.null_count < len(moments):
        days = _floats(pc.day(moments))
        early = np.flatnonzero(days <= 3)
        # With the month taken for the number of a week, which is ignored, the day stays as it is written.
        written = _floats(pc.day(_strptime(texts.take(to_arrow(early)), form.replace("%m", "%U"))))
        seconds[early[written > 28]] = np.nan
    return seconds


def _strptime(texts: pa.Array, form: str) -> pa.Array:
    return pc.strptime(texts, form, "s", error_is_null=True)


def _seconds(moments: pa.Array) -> NDArray[np.float64]:
    in_microseconds = pa.timestamp("us", getattr(moments.type, "tz", None))
    return _floats(moments.cast(in_microseconds, safe=False).cast(pa.int64())) / 1e6


def _floats(integers: pa.Array) -> NDArray[np.float64]:
    values = np.full(len(integers), np.nan)
    values[to_numpy(integers.is_valid())] = to_numpy(integers.drop_null())
    return values
