"""Tells which slots of a node file hold real numbers, and reads those."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pglite._arrays import Floats, named, string_buffers, to_arrow, to_numpy
from pglite._core.text import Chunk, Fault, read_reals
from pglite.loaders.files.arrow_files import as_text, is_numeric, is_text
from pglite.loaders.files.cells import as_lists, from_lengths, list_lengths

_SAMPLE_CELLS = 64
_REAL_SHARE = 0.25
_GAP_WORDS = ("", "nan", "na", "n/a", "null", "none", "<na>", "\\n")
_NUMBER_LIST = r"^(\[|c\()?\s*([-+]?\.?\d[\d.eE+-]*[,;|\s]|np\.float)"
_WITH_THOUSANDS = r"^[-+]?\d{1,3}(,\d{3})+(\.\d+)?$"
_WITH_DECIMAL_COMMA = r"^[-+]?(\d+|\d{1,3}(\.\d{3})+)(,\d+([eE][-+]?\d+)?)?$"


def holds_reals(cells: pa.Array) -> bool:
    """Whether a column is one of real numbers, by its first batch that has values.

    Text with one number in each cell is not judged here, since any later row may show that it is text after all.
    """
    if is_float_list(cells.type):
        lengths = list_lengths(cells)
        has_one_width = len(np.unique(lengths[lengths > 0])) == 1
        return has_one_width or has_fraction(_as_floats(cells.flatten()))
    if pa.types.is_floating(cells.type) or pa.types.is_decimal(cells.type):
        values = _as_floats(cells)
        # pandas stores a column of integers with gaps as floats, and those are keys.
        could_be_keys = pa.types.is_decimal(cells.type) or np.isnan(values).any() or not len(values)
        return has_fraction(values) or not could_be_keys
    return is_text(cells.type) and _spells_vectors(as_text(cells))


def without_commas(cells: pa.Array, *, beside_semicolons: bool, is_float: bool) -> pa.Array | None:
    """The cells as plain numbers, if each comma in them is a mark of thousands or a decimal one, as in 1,200.5 or 4,73.

    Otherwise commas join a list. 1,234 could be any of the three, so only its column or its file can tell.
    """
    if not is_text(cells.type):
        return None
    texts = as_text(cells)
    with_comma = texts.filter(pc.match_substring(texts, ","))
    if not len(with_comma):
        return None
    could_be_thousands = _all_match(with_comma, _WITH_THOUSANDS)
    if (beside_semicolons or (is_float and not could_be_thousands)) and _all_match(with_comma, _WITH_DECIMAL_COMMA):
        respelled = pc.replace_substring(pc.replace_substring(texts, ".", ""), ",", ".")
        plain = pc.if_else(pc.match_substring_regex(texts, _WITH_DECIMAL_COMMA), respelled, texts)
    elif could_be_thousands and pc.match_substring(texts, ".").true_count:
        plain = pc.replace_substring(texts, ",", "")
    else:
        return None
    return plain if is_float or not np.isinf(parse_reals(plain)).any() else None


def real_slots_in_lines(chunk: Chunk) -> set[str]:
    """The slots of PGLBox's lines that the parser refused for their fractions. A few such fields are just damage."""
    counts: Counter[str] = Counter()
    for _, fault, start, length in chunk.faults.tolist():
        if fault == Fault.BAD_SLOT_VALUE:
            name, _, values = bytes(chunk.text[start : start + length]).decode(errors="replace").partition(":")
            counts[name] += "." in values or "e-" in values
    suspects = {name: count for name, count in counts.items() if count > 1}
    text = bytes(chunk.text).replace(b" ", b"\t") if suspects else b""
    return {name for name, count in suspects.items() if count > _REAL_SHARE * text.count(f"\t{name}:".encode())}


def as_reals(cells: pa.Array) -> pa.LargeListArray:
    """Each cell's values: float32 if the column is one of numbers, and otherwise text that is still unchecked."""
    if _is_list(cells.type) and is_numeric(cells.type.value_type):
        return from_lengths(list_lengths(cells), to_arrow(_as_floats(cells.flatten())))
    if is_numeric(cells.type):
        lengths = to_numpy(cells.is_valid()).astype(np.int64)
        return from_lengths(lengths, to_arrow(_as_floats(cells.drop_null())))
    return as_lists(cells, of_reals=True)


def parse_reals(texts: pa.Array) -> Floats:
    """The numbers that `texts` spell. A word for a missing value gives NaN, and any other text gives infinity."""
    with np.errstate(over="ignore"):
        values = read_reals(*string_buffers(texts)).astype(np.float32)
    unread = np.flatnonzero(np.isnan(values))
    words = pc.ascii_lower(texts.take(to_arrow(unread)))
    gap_words = named(np.arange(len(_GAP_WORDS)), _GAP_WORDS).cast(words.type)
    values[unread[~to_numpy(pc.is_in(words, gap_words))]] = np.inf
    return values


def has_fraction(values: NDArray[np.floating]) -> bool:
    return bool((np.trunc(values) != values)[~np.isnan(values)].any())


def is_float_list(kind: pa.DataType) -> bool:
    return _is_list(kind) and pa.types.is_floating(kind.value_type)


def _all_match(texts: pa.Array, pattern: str) -> bool:
    return bool(pc.match_substring_regex(texts, pattern).true_count == len(texts))


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_nested(kind) and hasattr(kind, "value_type")


def _as_floats(numbers: pa.Array) -> Floats:
    """It copies nothing if they are float32 without nulls."""
    floats = numbers.cast(pa.float32(), safe=False)
    return to_numpy(floats.fill_null(np.nan) if floats.null_count else floats)


def _spells_vectors(texts: pa.Array) -> bool:
    """Whether most of the first cells are lists of equally many numbers, of which some have fractions."""
    filled = np.flatnonzero(to_numpy(pc.binary_length(texts)))[:_SAMPLE_CELLS]
    sample = texts.take(to_arrow(filled))
    if not pc.match_substring_regex(sample, _NUMBER_LIST).true_count:
        return False
    lists = as_lists(sample, of_reals=True)
    values = parse_reals(lists.flatten())
    widths = np.bincount(list_lengths(lists))
    has_one_width = widths.argmax() > 1 and 2 * widths.max() >= len(sample)
    return bool(has_one_width and np.isinf(values).mean() < 0.1 and has_fraction(values))
