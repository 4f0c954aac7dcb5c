"""Warns of string ids that were hardly meant as they stand. Ids are never changed."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pglite._arrays import named, string_buffers, to_arrow, to_numpy
from pglite._core.text import read_ids
from pglite.errors import quoted
from pglite.graph.node_type import NodeType
from pglite.graph.typed_graph import TypedGraph
from pglite.loaders.reading.chooser import Doubt

_NULLS = ("\\N", "NULL", "null", "Null", "nan", "NaN", "NAN", "None", "<NA>", "#N/A", "N/A", "n/a", "NaT", "undefined")
# These are also names, as of Namibia and of sodium, so they count as nulls only if they have many edges.
_MAYBE_NULLS = ("NA", "none", "nil", "?", "-")
_MIN_NULL_EDGES = 3

# Each is a pattern of ids, and what such an id seems to be.
_SHAPES = {
    r"^[(\[{][^)\]}]*$|^[^(\[{]*[)\]}],?$": "a piece of a tuple or a list, with its bracket",
    r"^\[.*[,'].*\]$|^\[[\d ]*\]$|^\{.*,.*\}$|^\d+([,;|] ?\d+)+$|^\d+( \d+)+$": "a list of ids",
    r"[\r\n]": "several rows, joined by a stray quote",
}
_SHAPE_BYTES = np.frombuffer(b"()[]{},;| \r\n", np.uint8)
_INVISIBLE = r"[\x{200b}-\x{200f}\x{2060}\x{feff}\x{ad}]"
_CONFIRM = "or pass --id-type string to confirm"


def odd_ids(graph: TypedGraph, node_type: NodeType) -> Iterator[Doubt]:
    """The warnings about one type's ids, which are strings."""
    offsets, text = string_buffers(node_type.ids)
    # Most graphs lack the bytes that a check is about, and are spared its pass over the ids.
    has_byte = np.zeros(256, np.bool_)
    has_byte[text[offsets[0] : offsets[-1]]] = True
    yield from _mostly_integers(node_type)
    yield from _nulls(graph, node_type)
    if has_byte[_SHAPE_BYTES].any():
        yield from _odd_shapes(node_type.ids)
    is_ascii = not has_byte[128:].any()
    may_fold = has_byte[ord("A") : ord("Z") + 1].any() or has_byte[ord(".")] or has_byte[ord(" ")]
    if may_fold or not is_ascii:
        yield from _look_alikes(node_type.ids, is_ascii)


def _mostly_integers(node_type: NodeType) -> Iterator[Doubt]:
    """One dirty cell in the first row makes every id a string."""
    _, faults = read_ids(*string_buffers(node_type.ids), False)
    not_integers = np.flatnonzero(faults)
    if 0 < 5 * len(not_integers) <= len(node_type.ids):
        example = node_type.ids[not_integers[0]].as_py()
        message = (
            f"ids of the type {quoted(node_type.name)} are taken as strings, but all except {len(not_integers):,} "
            f"are integers; check {quoted(example)}, or pass --id-type string"
        )
        yield Doubt("ids-as-strings", message)


def _nulls(graph: TypedGraph, node_type: NodeType) -> Iterator[Doubt]:
    words = (*_NULLS, *_MAYBE_NULLS)
    is_null = pc.is_in(node_type.ids, named(np.arange(len(words)), words).cast(pa.large_string()))
    places = np.flatnonzero(to_numpy(is_null))
    if not len(places):
        return
    for place, degree in zip(places, graph.degrees()[node_type.start + places], strict=True):
        word = node_type.ids[place].as_py()
        if word in _NULLS or degree >= _MIN_NULL_EDGES:
            message = f"took {word} for an id, which joins {degree:,} edges; if it is a null, remove its rows"
            yield Doubt("odd-id", f"{message}, {_CONFIRM}")


def _odd_shapes(ids: pa.Array) -> Iterator[Doubt]:
    for pattern, what in _SHAPES.items():
        odd = ids.filter(pc.match_substring_regex(ids, pattern))
        # Among titles, a few have a bracket without its partner. A misread gives that to many ids.
        if len(odd) and (100 * len(odd) >= len(ids) or pattern == r"[\r\n]"):
            example = quoted(odd[0].as_py())
            yield Doubt("odd-id", f"took {example} for one id, but it looks like {what}; mend the file, {_CONFIRM}")


def _look_alikes(ids: pa.Array, is_ascii: bool) -> Iterator[Doubt]:
    """Ids that differ only in letter case, Unicode form, blanks, or the .0 of a float."""
    folded = ids
    if not is_ascii:
        folded = pc.replace_substring_regex(pc.utf8_normalize(folded, "NFKD"), _INVISIBLE, "")
    folded = pc.utf8_trim_whitespace(pc.utf8_lower(folded))
    if pc.ends_with(folded, "0").true_count and pc.match_substring(folded, ".0").true_count:
        folded = pc.replace_substring_regex(folded, r"^(\d+)\.0+$", r"\1")
    if folded.equals(ids):
        return
    encoded = pc.dictionary_encode(folded)
    n_twins = len(ids) - len(encoded.dictionary)
    if not n_twins:
        return
    codes = to_numpy(encoded.indices)
    first, second = ids.filter(to_arrow(codes == np.argmax(np.bincount(codes) > 1)))[:2].to_pylist()
    example = f"{quoted(first)} and {quoted(second)}"
    if not (first + second).isascii():
        example += f" ({first[:60]!a} and {second[:60]!a})"
    message = (
        f"took {example} for two nodes, though they differ only in case, Unicode form, blanks or a float's .0 "
        f"(such ids: {n_twins:,}); spell each node one way, {_CONFIRM}"
    )
    yield Doubt("similar-ids", message)
