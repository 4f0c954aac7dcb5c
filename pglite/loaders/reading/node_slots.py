"""Tells what a slot holds: one step profiles its cells, and one chooses its form from the profile and its name."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pglite._core.parsing.text import Chunk, Fault
from pglite._support.arrays import to_arrow, to_numpy
from pglite.loaders.files.cells import list_lengths
from pglite.loaders.reading import reals
from pglite.loaders.reading.dates import ISO, LOOKS_DATED, date_forms, is_dated
from pglite.loaders.reading.node_schema import SlotForm, form_of_width

MANY_VALUES = 20  # Among fewer values, it is no surprise that none repeats.
_SAMPLE_VALUES = 1000
_SAMPLE_LISTS = 200
_CODE_WORD = re.compile(
    r"(id|uid|key|code|zip|zipcode|postcode|postal|fips|phone|isbn|ean|upc|sku|hash|no|nr|number|version|type|kind"
    r"|class|label|category|categorie|cat|group|cluster|segment|community|tag|genre|topic|brand|region|district|city"
    r"|state|country|store|shop|department|dept|team|occupation|gender|status|language|colou?r|port"
    r"|shelf|aisle|seat|maker|manufacturer|vendor|supplier|seller|author|publisher|sector|industry)s?"
)
_QUANTITY_WORD = re.compile(
    r"(count|cnt|total|sum|amount|qty|quantity|stock|price|cost|fee|revenue|income|salary|balance|age|year|days|minutes"
    r"|seconds|duration|tenure|time|timestamp|ts|date|weight|height|width|length|distance|score|rating|population"
    r"|views|clicks|likes|votes|followers|sales|visits|orders|purchases|payments|reviews|downloads|citations"
    r"|children|rooms|bedrooms|pages|employees)s?"
)
_COUNT_OF = re.compile(r"(n|num|nb|count|total|avg|mean|(number|no) of) ")


class SlotProfile(NamedTuple):
    """What a slot's cells look like. `texts` is a sample of the distinct ones, without words for a missing value."""

    texts: pa.Array
    counts: NDArray[np.int64]
    n_cells: int
    repeats: float  # A value is found this many times on average.
    is_dated: bool  # Some cells are Arrow's dates.
    width: int  # The cells are lists of this many real numbers, or it is 0.


def profile_slot(pieces: Sequence[pa.Array]) -> SlotProfile:
    """`pieces` are a slot's filled cells, batch by batch. Their sample is spelled out, so all formats are alike."""
    has_dates = any(is_dated(piece.type) for piece in pieces)
    first = pa.chunked_array([piece for piece in pieces if piece.type == pieces[0].type])[:_SAMPLE_LISTS]
    if any(pa.types.is_nested(piece.type) for piece in pieces):
        no_texts = pa.nulls(0, pa.large_string())
        return SlotProfile(no_texts, np.empty(0, np.int64), 0, 0, False, _vector_width(first.combine_chunks()))
    if len({piece.type for piece in pieces}) > 1 or pa.types.is_float16(first.type):
        pieces = [piece.cast(pa.large_string()) for piece in pieces]
    cells, found = pc.value_counts(pa.chunked_array(pieces)).flatten()
    counts = to_numpy(found)
    commonest = np.argsort(-counts, kind="stable")[:MANY_VALUES]
    sample = np.union1d(commonest, np.arange(0, len(cells), 1 + len(cells) // _SAMPLE_VALUES))
    texts = pc.utf8_trim_whitespace(cells.take(to_arrow(sample)).cast(pa.large_string()))
    is_value = ~reals.are_gaps(texts)
    texts = texts.filter(to_arrow(is_value))
    n_cells = int(counts.sum() - counts[sample][~is_value].sum())
    repeats = n_cells / max(len(cells) - (~is_value).sum(), 1)
    return SlotProfile(
        texts, counts[sample][is_value], n_cells, repeats, has_dates, _vector_width(texts[:_SAMPLE_LISTS])
    )


def choose_form(name: str, profile: SlotProfile, *, is_declared: bool, beside_semicolons: bool) -> SlotForm:
    """The slot's form. Dates whose order of day and month is open have no `date_form`.

    With `is_declared`, an option has said that the slot holds one real number, and only its spelling is open.
    """
    named = "quantity" if is_declared else _named_as(name)
    few = profile.texts[:: 1 + len(profile.texts) // _SAMPLE_LISTS]
    n_dated = sum(bool(LOOKS_DATED.fullmatch(text.encode())) for text in few.to_pylist())
    forms = date_forms(few) if 2 * n_dated >= len(few) > 0 and named != "code" else []
    if forms or profile.is_dated:
        return _date_form(profile, forms or [ISO])
    if form := _number_form(profile, named, beside_semicolons):
        return msgspec.structs.replace(form, gap_word=None) if is_declared else form
    if is_declared:
        return SlotForm("numbers", 1, decimal=".")
    return form_of_width(profile.width) if profile.width else SlotForm("keys", separator=_separator(profile))


def real_slots_in_lines(chunk: Chunk) -> set[str]:
    """The slots of PGLBox's lines that the parser refused for their fractions. A few such fields are just damage."""
    counts: Counter[str] = Counter()
    for _, fault, start, length in chunk.faults.tolist():
        if fault == Fault.BAD_SLOT_VALUE:
            name, _, values = bytes(chunk.text[start : start + length]).decode(errors="replace").partition(":")
            counts[name] += "." in values or "e-" in values
    suspects = {name: count for name, count in counts.items() if count > 1}
    text = bytes(chunk.text).replace(b" ", b"\t") if suspects else b""
    return {name for name, count in suspects.items() if 4 * count > text.count(f"\t{name}:".encode())}


def _named_as(name: str) -> str | None:
    """Whether the name is that of a code or a quantity. Its last telling word decides, as in order_id and tag_count."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    if _COUNT_OF.match(" ".join(words)):
        return "quantity"
    for word in reversed(words):
        if _CODE_WORD.fullmatch(word):
            return "code"
        if _QUANTITY_WORD.fullmatch(word):
            return "quantity"
    return None


def _date_form(profile: SlotProfile, forms: list[str]) -> SlotForm:
    readings = [reals.days_of(profile.texts, form) for form in forms]
    if any(not np.array_equal(readings[0], other, equal_nan=True) for other in readings):
        return SlotForm("dates", 1)
    days = readings[0][~np.isnan(readings[0])]
    # As float32, the days since 1970 are exact to three minutes, which is too coarse for the times of a few days.
    origin = float(np.floor(np.median(days))) if len(days) and np.ptp(np.quantile(days, [0.1, 0.9])) < 30 else 0
    gap_word = _gap_word(profile, np.isnan(readings[0]))
    return SlotForm("dates", 1, gap_word=gap_word, date_form=forms[0], origin=origin)


def _number_form(profile: SlotProfile, named: str | None, beside_semicolons: bool) -> SlotForm | None:
    """The form of a quantity, if the cells are one. The few cells that do not fit it will be bad rows."""
    decimal = _decimal_mark(profile.texts, beside_semicolons)
    values, units = reals.numbers_and_units(profile.texts, decimal)
    unit = max(Counter(units[~np.isnan(values)].tolist()).items(), key=lambda each: each[1], default=("", 0))[0]
    fits = reals.have_unit(values, units, unit)
    gap_word = _gap_word(profile, ~fits)
    n_fitting = profile.counts[fits].sum()
    n_odd = profile.counts[~fits & _matches(profile.texts, r"\d")].sum()
    are_most = n_fitting > (0 if gap_word else profile.counts[~fits].sum())
    if not are_most or n_odd > max(n_fitting / 10, min(n_fitting // 5, 1)):
        return None
    form = SlotForm("numbers", 1, decimal=decimal, unit=unit, gap_word=gap_word)
    if named == "quantity":
        return form
    if decimal == "," and not unit and not beside_semicolons:
        return None  # 4,75 is as likely a list.
    if (values[fits] % 1).any():
        return form
    if named == "code" or _matches(profile.texts, r"^0\d").any():
        return None
    # In a list of tags such as 101,205 every item has three digits.
    if unit or _matches(profile.texts, r"^-?\d\d?\D\d{3}\b|\d\D0\d\d\b").any():
        return form
    return (
        form if n_odd <= 1 and not _matches(profile.texts, ",").any() and _are_spread(values, profile, fits) else None
    )


def _decimal_mark(texts: pa.Array, beside_semicolons: bool) -> str:
    """The mark with which more cells are numbers. Where 1,200 or 1.200 fits both, the column and the file decide."""
    if not beside_semicolons and not _matches(texts, r",|\..*\.").any():
        return "."
    with_point, with_comma = (reals.numbers_and_units(texts, mark)[0] for mark in ".,")
    if np.isnan(with_point).sum() != np.isnan(with_comma).sum():
        return "." if np.isnan(with_point).sum() < np.isnan(with_comma).sum() else ","
    # Beside numbers without a mark, one that always has three digits after it marks thousands.
    for mark, values in ((".", with_point), (",", with_comma))[: 1 + beside_semicolons]:
        if not _matches(texts, "[.,]").all() and not (values % 1 > 0).any():
            return mark
    # A spreadsheet puts semicolons between its fields where the comma is the decimal mark.
    return "," if beside_semicolons and _matches(texts, ",").any() else "."


def _are_spread(values: NDArray[np.float64], profile: SlotProfile, fits: NDArray[np.bool_]) -> bool:
    """Whether whole numbers lie as a quantity's do: mostly 0, hardly repeated, or close ones about as common."""
    values = values[fits]
    counts = profile.counts[fits]
    if profile.n_cells >= MANY_VALUES and counts[values == 0].sum() > 0.8 * profile.n_cells:
        return True
    if len(values) < 10 or _matches(profile.texts, r"\d{16}").any():  # Such long numbers are hashes.
        return False
    if len(values) >= MANY_VALUES and profile.repeats < 2:
        return True
    heights = np.log(counts[values.argsort()])
    # Where neighbouring codes are unrelated, the steps between their heights have twice the variance of the heights.
    correlation = 1 - np.mean(np.diff(heights) ** 2) / (2 * heights.var()) if heights.var() > 1e-9 else 0
    return bool(correlation > max(0.3, 3 / np.sqrt(len(values))))


def _gap_word(profile: SlotProfile, is_unread: NDArray[np.bool_]) -> str | None:
    """The one word, such as "unknown", that stands among the values."""
    words = profile.texts.filter(to_arrow(is_unread & ~_matches(profile.texts, r"(?i)\d|^[-+]?inf")))
    return words[0].as_py() if len(words) == 1 and len(profile.texts) > 2 else None


def _vector_width(cells: pa.Array) -> int:
    """The width of most of these lists if they hold real numbers, and otherwise 0."""
    is_spelled = cells.type == pa.large_string() and _matches(cells, r"\d\.\d|\de-\d|\d\.[\s\]]").any()
    is_spelled = is_spelled and _matches(cells, r"^[\[(]|^c\(|\d\.?[,;|\s]\s*[-+.\d]").any()
    if not reals.is_float_list(cells.type) and not is_spelled:
        return 0
    lists = reals.as_reals(cells, form_of_width(2))
    widths = np.bincount(list_lengths(lists))
    if is_spelled:
        is_vector = 2 * widths.max() >= len(cells) and np.isinf(reals.parse_reals(lists.flatten())).mean() < 0.2
    else:
        is_vector = widths.max() == len(cells) or reals.has_fraction(lists.flatten())
    return int(widths.argmax()) if is_vector else 0


def _separator(profile: SlotProfile) -> str | None:
    """The character that joins the cells' words into lists. In 'Paris, TX' no later piece also comes first."""
    cells = profile.texts.filter(to_arrow(~_matches(profile.texts, r"^([\[{]|c\(|[\d,;| ]*$)")))
    for character in "|;,":
        n_joined = _matches(cells, re.escape(character)).sum()
        if n_joined:
            lists = [[piece.strip() for piece in cell.split(character)] for cell in cells.to_pylist()]
            firsts = {pieces[0] for pieces in lists}
            later = [piece in firsts for pieces in lists for piece in pieces[1:]]
            if 2 * sum(later) > len(later) > 1 or (character == "|" and 10 * n_joined >= len(cells)):
                return character
    return None


def _matches(texts: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return to_numpy(pc.match_substring_regex(texts, pattern))
