"""Warnings about slots that were read without error, but probably not as their owner meant them."""

import numpy as np
import pyarrow.compute as pc

from pglite._arrays import string_buffers, to_numpy
from pglite._core.text import Fault, read_ids, read_reals
from pglite.config import DELIMITERS
from pglite.errors import quoted
from pglite.graph.slots import Slot

_UNIQUE_SHARE = 0.9
_MIN_UNIQUE_VALUES = 20  # Among fewer values, it is no surprise that none repeats.
_JOINED_SHARE = 0.1
_SHORTENED_ARRAY = r"\d\.\d\S*\s+\.\.\.\s+-?\d"


def advice_on(name: str, slot: Slot) -> tuple[str, str] | None:
    """A code and a message for the first thing that looks wrong with a slot of keys."""
    if slot.dictionary is not None:
        counts = np.bincount(slot.values.view(np.int64), minlength=len(slot.dictionary))
        if pc.match_substring_regex(slot.dictionary, _SHORTENED_ARRAY).true_count:
            found = f"slot {quoted(name)} holds arrays that NumPy has cut short with '...'"
            return "slot-as-strings", f"{found}, so their numbers are lost; save the table as Parquet"
        if message := _as_lists(name, slot, counts):
            return "slot-looks-joined", message
        if message := _as_numbers(name, slot, counts):
            return "slot-as-strings", message
    if len(slot.values) < _MIN_UNIQUE_VALUES or slot.n_distinct < _UNIQUE_SHARE * len(slot.values):
        return None
    remedy = f"split it into words with --split-slots {name}:space"
    if slot.dictionary is None:
        remedy = f"if it is a quantity, pass --float-features {name}:1"
    found = f"slot {quoted(name)} has {slot.n_distinct:,} distinct values among {len(slot.values):,}"
    return "slot-nearly-unique", f"{found}, so nodes hardly share any; leave it out with --slots, or {remedy}"


def _as_lists(name: str, slot: Slot, counts: np.ndarray) -> str | None:
    assert slot.dictionary is not None
    for delimiter in ("pipe", "semicolon", "comma"):
        character = DELIMITERS[delimiter]
        is_joined = to_numpy(pc.match_substring(slot.dictionary, character))
        if counts[is_joined].sum() < _JOINED_SHARE * len(slot.values):
            continue
        pieces = pc.utf8_trim_whitespace(pc.split_pattern(slot.dictionary, character).flatten())
        # Commas and semicolons are also found in names, as in 'Paris, TX', but there the pieces do not recur as much.
        if delimiter == "pipe" or 2 * pc.count_distinct(pieces).as_py() <= len(slot.dictionary):
            example = quoted(slot.dictionary[int(is_joined.argmax())].as_py())
            option = name if delimiter == "pipe" else f"{name}:{delimiter}"
            return f"slot {quoted(name)} takes {example} as one value; if it is a list, pass --split-slots {option}"
    return None


def _as_numbers(name: str, slot: Slot, counts: np.ndarray) -> str | None:
    assert slot.dictionary is not None
    buffers = string_buffers(slot.dictionary)
    is_number = np.isfinite(read_reals(*buffers))
    if 2 * counts[is_number].sum() <= len(slot.values):
        return None
    _, faults = read_ids(*buffers, False)
    is_odd = faults != Fault.FINE if is_number.all() else ~is_number
    example = quoted(slot.dictionary[int(is_odd.argmax())].as_py())
    return (
        f"slot {quoted(name)} is mostly numbers, but holds {example}, "
        "so all its values are kept as strings; declare real numbers with --float-features"
    )
