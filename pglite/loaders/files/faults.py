"""The code and the words for each thing that can be wrong with a row."""

import re

from pglite._core.parsing.text import Fault, Limit, as_integer, is_number
from pglite.errors import quoted
from pglite.loaders.id_types import is_null, is_rounded
from pglite.loaders.report import Advice, TrainingAdvice, string_ids_advice

CODES = {
    Fault.BAD_QUOTE: "bad-quote",
    Fault.TOO_FEW_FIELDS: "missing-field",
    Fault.NO_NODE_ID: "missing-field",
    Fault.TOO_MANY_FIELDS: "extra-field",
    Fault.EMPTY_ID: "empty-id",
    Fault.ID_TOO_LONG: "id-too-long",
    Fault.NUL_IN_ID: "bad-id",
    Fault.NOT_AN_INTEGER: "bad-id",
    Fault.BAD_WEIGHT: "bad-weight",
    Fault.BAD_SLOT: "bad-slot",
    Fault.BAD_SLOT_VALUE: "bad-slot-value",
    Fault.TOO_MANY_VALUES: "too-many-values",
    Fault.REPEATED_FEATURE: "bad-feature",
}


def explain(fault: Fault, found: bytes, shape: str = "") -> str:
    """The message for a fault.

    `found` is the field at fault, or the whole line. `shape` says what a row of this file looks like.
    """
    shown = quoted(found)
    match fault:
        case Fault.BAD_QUOTE:
            return f"expected a quoted field to end in a quote and a delimiter, found {shown}"
        case Fault.TOO_FEW_FIELDS:
            return f"expected {shape}, found fewer in {shown}"
        case Fault.TOO_MANY_FIELDS:
            return f"expected {shape}, found more in {shown}"
        case Fault.NO_NODE_ID:
            return f"expected a type, a tab and an id, found {shown}"
        case Fault.EMPTY_ID:
            return "expected an id, found an empty field"
        case Fault.ID_TOO_LONG:
            return f"expected an id of at most {Limit.MAX_ID_BYTES:,} bytes, found {len(found):,} in {shown}"
        case Fault.NUL_IN_ID:
            return f"expected an id, found a NUL byte in {shown}"
        case Fault.NOT_AN_INTEGER:
            return f"expected an integer id, found {shown}{_why_not_integer(found)}"
        case Fault.BAD_WEIGHT:
            return f"expected a weight that is 0 or a positive float32, found {shown}{_why_not_weight(found)}"
        case Fault.BAD_SLOT:
            return f"expected a slot as NAME:VALUE,VALUE..., found {shown}"
        case Fault.BAD_SLOT_VALUE:
            name = quoted(found.partition(b":")[0])
            return f"expected integers from 0 to {2**64 - 1} in slot {name}, found {quoted(_bad_value(found))}"
        case Fault.TOO_MANY_VALUES:
            return f"expected at most {Limit.MAX_SLOT_VALUES:,} values in a slot, found more in {shown}"
        case Fault.REPEATED_FEATURE:
            return f"expected a float feature once on a line, found it again in {shown}"
    raise AssertionError(fault)


def advise(fault: Fault, found: bytes) -> Advice:
    match fault:
        case Fault.NUL_IN_ID:
            return "if the file is UTF-16, pass --encoding"
        case Fault.NOT_AN_INTEGER:
            return string_ids_advice("if ids are text")
        case Fault.BAD_SLOT_VALUE if b"." in (value := _bad_value(found)) and is_number(value):
            return TrainingAdvice("declare real numbers with --float-features")
    return ""


def _why_not_integer(found: bytes) -> str:
    if is_null(found):
        return " (a null)"
    if is_rounded(found):
        return " (a float, which may have lost digits; export the column as integers or text)"
    if re.fullmatch(rb"0\d+", found):
        return " (a leading zero)"
    return f" (above {2**64 - 1})" if found.isdigit() else ""


def _why_not_weight(found: bytes) -> str:
    return " (a comma is ambiguous; write a decimal point and no separators)" if re.search(rb"\d,\d", found) else ""


def _bad_value(slot: bytes) -> bytes:
    _, _, values = slot.partition(b":")
    return next(value for value in values.split(b",") if as_integer(value) is None)
