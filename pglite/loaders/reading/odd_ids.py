"""Finds string ids that were hardly meant as they stand. Ids are never changed."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pglite._support.arrays import string_array, string_buffers, to_arrow, to_numpy
from pglite.errors import quoted
from pglite.graph.node_type import NodeType
from pglite.graph.typed_graph import TypedGraph
from pglite.loaders.report import Severity

# These are also names, as of Namibia and of sodium, so they count as nulls only if they have many edges.
_MAYBE_NULLS = ("NA", "none", "nil", "?", "-")
_MIN_NULL_EDGES = 3

# Each is a pattern of ids, and what such an id seems to be.
_SHAPES = {
    r"^[(\[{][^)\]}]*$|^[^(\[{]*[)\]}],?$": "a piece of a tuple or a list, with its bracket",
    r"^\[.*[,'].*\]$|^\[[\d ]*\]$|^\{.*,.*\}$|^\d+([,;|] ?\d+)+$|^\d+( \d+)+$": "a list of ids",
}
_SHAPE_BYTES = np.frombuffer(b"()[]{},;| ", np.uint8)
_INVISIBLE = r"[\x{200b}-\x{200f}\x{2060}\x{feff}\x{ad}]"
_CONFIRM = "or pass --id-type string to take every id as it is written"
_ONE_SPELLING = f"spell each node one way, {_CONFIRM}"


def odd_ids(graph: TypedGraph, node_type: NodeType) -> Iterator[tuple[Severity, str, str, str]]:
    """The severity, code, message and advice of each problem with one type's ids, which are strings."""
    ids = node_type.ids
    offsets, text = string_buffers(ids)
    # Most graphs lack the bytes that a check is about, and are spared its pass over the ids.
    has_byte = np.zeros(256, np.bool_)
    has_byte[text[offsets[0] : offsets[-1]]] = True
    maybe_nulls = string_array(_MAYBE_NULLS).cast(ids.type)
    for place in np.flatnonzero(to_numpy(pc.is_in(ids, maybe_nulls))):
        degree = graph.degrees()[node_type.start + place]
        if degree >= _MIN_NULL_EDGES:
            message = f"the id {ids[place]} joins {degree:,} edges, and may be a null"
            yield "error", "odd-id", message, f"remove its rows, {_CONFIRM}"
    for pattern, what in _SHAPES.items() if has_byte[_SHAPE_BYTES].any() else ():
        odd = ids.filter(pc.match_substring_regex(ids, pattern))
        # Among titles, a few have a bracket without its partner. A misread gives that to many ids.
        if len(odd) and 100 * len(odd) >= len(ids):
            yield "error", "odd-id", f"the id {quoted(odd[0].as_py())} looks like {what}", f"mend the file, {_CONFIRM}"

    folded = ids
    if has_byte[128:].any():
        folded = pc.replace_substring_regex(pc.utf8_normalize(folded, "NFD"), _INVISIBLE, "")
        folded = pc.replace_substring(folded, "\xa0", " ")
    if has_byte[ord(" ")] or has_byte[128:].any():
        folded = pc.utf8_trim_whitespace(folded)
    if has_byte[ord(".")] and pc.match_substring(folded, ".0").true_count:
        folded = pc.replace_substring_regex(folded, r"^(\d+)\.0+$", r"\1")
    if twins := _twins(ids, folded):
        message = f"{twins} differ only in Unicode form, blanks or a float's .0"
        yield "error", "similar-ids", message, _ONE_SPELLING
    elif has_byte[ord("A") : ord("Z") + 1].any() and (twins := _twins(ids, pc.utf8_lower(ids))):
        yield "warning", "similar-ids", f"{twins} differ only in case, and are kept apart", _ONE_SPELLING


def _twins(ids: pa.Array, folded: pa.Array) -> str | None:
    """Two ids that are equal once folded, and the number of such ids, in words."""
    if folded is ids or folded.equals(ids):
        return None
    encoded = pc.dictionary_encode(folded)
    n_twins = len(ids) - len(encoded.dictionary)
    if not n_twins:
        return None
    codes = to_numpy(encoded.indices)
    first, second = ids.filter(to_arrow(codes == np.argmax(np.bincount(codes) > 1)))[:2].to_pylist()
    escaped = "" if (first + second).isascii() else f"{first[:60]!a} and {second[:60]!a}; "
    return f"{quoted(first)} and {quoted(second)} ({escaped}such ids: {n_twins:,})"
