"""Which nodes have which value in a slot, so that lists can be filtered by that."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pglite._support.arrays import Rows, string_array, to_arrow, to_numpy
from pglite.graph.lookup import IdIndex
from pglite.graph.slots import FloatSlot, Slot
from pglite.loaders.files.cells import from_lengths
from pglite.vectors.parts import Part

# A float feature is kept only if it is a single number with this few values, as a flag or a year is.
_MOST_NUMBERS = 200


@dataclass(frozen=True)
class Holdings:
    """Node nodes[i] has the value texts[codes[i]]."""

    nodes: Rows
    codes: Rows
    texts: pa.Array

    def holders(self, value: object) -> Rows:
        return self.nodes[np.isin(self.codes, self._index.find(string_array(self._spellings(value))))]

    @cached_property
    def _index(self) -> IdIndex:
        return IdIndex(self.texts)

    def _spellings(self, value: object) -> list[str]:
        """A table's true may have been read as 1, and a number may have been written as 2 or as 2.0."""
        text = str(value)
        if not isinstance(value, bool | np.bool_) and self._index.find(string_array([text]))[0] >= 0:
            return [text]
        if text.lower() in ("true", "false"):
            return [text.lower(), text.title(), text.upper(), str(int(text.lower() == "true"))]
        with suppress(ValueError), np.errstate(over="ignore"):
            if float(np.float32(text)) == float(text) or not float(text).is_integer():
                return list(_as_texts(np.array([text], np.float32)).to_pylist())
        return []


def slot_values(slots: Mapping[str, Slot], places: Rows) -> dict[str, Holdings]:
    """The graph's node i is the model's node places[i]. One at the place -1 is left out."""
    nodes = np.flatnonzero(places >= 0).astype(np.int32)
    kept = {}
    for name, slot in slots.items():
        if isinstance(slot, FloatSlot) and slot.width > 1:
            continue
        pulled = slot.pull(nodes)
        encoded = to_arrow(pulled.values).dictionary_encode()
        if isinstance(slot, FloatSlot) and len(encoded.dictionary) > _MOST_NUMBERS:
            continue
        texts = (
            _as_texts(to_numpy(encoded.dictionary))
            if slot.dictionary is None
            else slot.dictionary.take(encoded.dictionary)
        )
        kept[name] = Holdings(places[nodes].repeat(np.diff(pulled.lod[0])), to_numpy(encoded.indices), texts)
    return kept


def _as_texts(numbers: NDArray[np.number]) -> pa.Array:
    return to_arrow(numbers).cast(pa.large_string())


def _to_columns(slots: dict[str, Holdings]) -> dict[str, pa.Array]:
    def as_lists(arrays: list[pa.Array]) -> pa.Array:
        return from_lengths(np.array([len(each) for each in arrays]), pa.concat_arrays(arrays))

    return {
        "name": string_array(slots),
        "nodes": as_lists([to_arrow(each.nodes) for each in slots.values()]),
        "codes": as_lists([to_arrow(each.codes) for each in slots.values()]),
        "texts": as_lists([each.texts for each in slots.values()]),
    }


def _from_columns(table: dict[str, pa.Array]) -> dict[str, Holdings]:
    rows = zip(table["name"], table["nodes"], table["codes"], table["texts"], strict=True)
    return {
        name.as_py(): Holdings(to_numpy(nodes.values), to_numpy(codes.values), texts.values)
        for name, nodes, codes, texts in rows
    }


SLOT_VALUES = Part("slot_values", _to_columns, _from_columns)
