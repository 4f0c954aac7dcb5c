"""Reads the cells of a float feature: plain numbers, vectors, numbers with marks or a unit, and dates."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pglite._core.parsing.text import read_reals
from pglite._support.arrays import Floats, decoded, string_buffers, to_arrow, to_numpy
from pglite.loaders.files.arrow_files import as_text, is_numeric
from pglite.loaders.files.cells import as_lists, from_lengths, list_lengths
from pglite.loaders.reading.dates import ISO, is_dated, read_any
from pglite.loaders.reading.node_schema import SlotForm

DAY_SECONDS = 86_400

_GAP = r"(?i)^(|-?nan|nat|na|#?n/a|null|none|nil|<na>|\\n|-+|\?|#[a-z/0]{3,}[!?])$"
_CURRENCY = r"[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|JPY|CNY|INR|CHF|CAD|AUD|BRL|Rs\.?"
_UNIT = r"""[\pL\p{Sc}%‰°"][\pL/²³. ]{0,11}[23]?"""
_BLANK = r" \x{a0}\x{202f}"
_WRAPPED = r"^(?:\[|c\(|np\.float\d+\()+\s*([^\s,]*?)\s*[\])]+$"


def as_reals(cells: pa.Array, form: SlotForm) -> pa.LargeListArray:
    """Each cell's values, as float32 or as text that is still unchecked. A gap is NaN, and a bad value infinite."""
    cells = decoded(cells)
    if is_list(cells.type) and is_numeric(cells.type.value_type):
        return from_lengths(list_lengths(cells), to_arrow(as_floats(cells.flatten())))
    if is_list(cells.type) or (form.kind == "numbers" and form.decimal is None and not is_numeric(cells.type)):
        return as_lists(cells, of_reals=True)
    has_value = are_filled(cells)
    cells = cells.filter(to_arrow(has_value))
    if is_numeric(cells.type) and form.kind == "numbers" and _may_omit(form.unit):
        return from_lengths(has_value, to_arrow(as_floats(cells)))
    with np.errstate(over="ignore"):
        return from_lengths(has_value, to_arrow(_quantities(cells, form).astype(np.float32)))


def all_fit(lists: pa.LargeListArray, width: int) -> bool:
    """Whether no list from `as_reals` has another width or a bad value."""
    values = lists.flatten()
    numbers = to_numpy(values) if values.type == pa.float32() else parse_reals(values)
    return bool(np.isin(list_lengths(lists), (0, width)).all() and not np.isinf(numbers).any())


def are_filled(cells: pa.Array) -> NDArray[np.bool_]:
    """Which cells are neither null nor empty."""
    if is_list(cells.type):
        return list_lengths(cells) > 0
    if cells.type in (pa.string(), pa.large_string(), pa.string_view()):
        return to_numpy(pc.binary_length(as_text(cells))) > 0
    return to_numpy(cells.is_valid())


def are_gaps(texts: pa.Array) -> NDArray[np.bool_]:
    """Which texts are a usual word for a missing value, or a spreadsheet's error."""
    return to_numpy(pc.match_substring_regex(texts, _GAP))


def numbers_and_units(texts: pa.Array, decimal: str) -> tuple[NDArray[np.float64], NDArray[np.object_]]:
    """The number that each text spells with this decimal mark, or NaN, and the unit that it carries, or ""."""
    values = read_reals(*string_buffers(texts))
    units = np.full(len(texts), "", object)
    unread = np.flatnonzero(np.isnan(values) | (decimal == ","))
    if not len(unread):
        return values, units
    thousands = rf"[{',' if decimal == '.' else '.'}'’{_BLANK}]"  # noqa: RUF001
    number = rf"(?:(?:[1-9]\d{{0,2}}(?:{thousands}\d{{3}})+|\d+)(?:[{decimal}]\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
    pattern = rf"^([-+]?)(?:({_CURRENCY})[{_BLANK}]?)?(-?{number})[{_BLANK}]?({_UNIT})?$"
    unread = unread[to_numpy(pc.match_substring_regex(texts.take(to_arrow(unread)), pattern))]
    marked = texts.take(to_arrow(unread))
    digits = pc.replace_substring_regex(pc.replace_substring_regex(marked, pattern, r"\1\3"), thousands, "")
    values[unread] = read_reals(*string_buffers(pc.replace_substring(digits, ",", ".")))
    spelled = pc.dictionary_encode(pc.replace_substring_regex(marked, pattern, r"\2\4"))
    # One day and two days have the same unit.
    singular = [re.sub(r"(?<=\w\w)s?\.?$", "", unit.lower()) for unit in spelled.dictionary.to_pylist()]
    units[unread] = np.array(singular, object)[to_numpy(spelled.indices)]
    return values, units


def have_unit(values: NDArray[np.float64], units: NDArray[np.object_], unit: str) -> NDArray[np.bool_]:
    """Which values are numbers in this unit. A zero needs none."""
    is_bare = (units == "") & (_may_omit(unit) | (values == 0))
    return np.asarray(~np.isnan(values) & ((units == unit) | is_bare))


def days_of(cells: pa.Array, date_form: str) -> NDArray[np.float64]:
    """Each date's days since 1970, or NaN."""
    return read_any(cells, date_form) / DAY_SECONDS


def parse_reals(texts: pa.Array) -> Floats:
    """The plain numbers that `texts` spell. A word for a missing value gives NaN, and any other text gives infinity."""
    with np.errstate(over="ignore"):
        return _marking_bad(read_reals(*string_buffers(texts)), texts, None).astype(np.float32)


def as_floats(numbers: pa.Array) -> Floats:
    """It copies nothing if they are float32 without nulls."""
    floats = numbers.cast(pa.float32(), safe=False)
    return to_numpy(floats.fill_null(np.nan) if floats.null_count else floats)


def has_fraction(numbers: pa.Array) -> bool:
    values = to_numpy(numbers.drop_null())
    return bool((np.trunc(values) != values)[~np.isnan(values)].any())


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_nested(kind) and hasattr(kind, "value_type")


def is_float_list(kind: pa.DataType) -> bool:
    return is_list(kind) and pa.types.is_floating(kind.value_type)


def _quantities(cells: pa.Array, form: SlotForm) -> NDArray[np.float64]:
    if form.kind == "dates" and is_dated(cells.type):
        return days_of(cells, ISO) - form.origin
    texts = cells.cast(pa.large_string())
    if form.kind == "dates":
        return _marking_bad(days_of(texts, form.date_form or ISO) - form.origin, texts, form.gap_word)
    if form.decimal == "." and _may_omit(form.unit):
        values = read_reals(*string_buffers(texts))
        unread = np.flatnonzero(np.isnan(values))
    else:
        values = np.empty(len(texts))
        unread = np.arange(len(texts))
    if len(unread):
        encoded = pc.dictionary_encode(texts.take(to_arrow(unread)))
        distinct = pc.replace_substring_regex(pc.utf8_trim_whitespace(encoded.dictionary), _WRAPPED, r"\1")
        # Arrow spells its own numbers with a point.
        numbers, units = numbers_and_units(distinct, "." if is_numeric(cells.type) else form.decimal or ".")
        numbers[~have_unit(numbers, units, form.unit)] = np.nan
        values[unread] = _marking_bad(numbers, distinct, form.gap_word)[to_numpy(encoded.indices)]
    return values


def _marking_bad(values: NDArray[np.float64], texts: pa.Array, gap_word: str | None) -> NDArray[np.float64]:
    """The values, with infinity in place of each NaN whose text is no word for a gap."""
    unread = np.flatnonzero(np.isnan(values))
    if len(unread):
        words = pc.dictionary_encode(texts.take(to_arrow(unread)))
        is_gap = are_gaps(words.dictionary)
        if gap_word is not None:
            is_gap = is_gap | [word == gap_word for word in words.dictionary.to_pylist()]
        values[unread[~is_gap[to_numpy(words.indices)]]] = np.inf
    return values


def _may_omit(unit: str) -> bool:
    """A price is the same without its sign, but 15% may be 0.15, and a bare 500 beside 1.2K is no 500K."""
    return unit in ("", "$", "€", "£", "¥", "₹")
