"""What a model keeps of the columns that it used, so that labels which are just such a column can be recognised."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pglite._core.edge_hashes import mixed
from pglite._support.arrays import Floats, Keys, Rows, string_array, to_arrow, to_numpy
from pglite.graph.node_type import NodeType, node_hashes
from pglite.graph.slots import FloatSlot, Slot
from pglite.loaders.files.cells import from_lengths
from pglite.loaders.reading.names import plain
from pglite.vectors.features.sampling import NodeSampler
from pglite.vectors.parts import Part

MAX_LABELS = 1000

# Words such as "category" and "group" are not here, since they mostly name honest features.
_LABEL_NAME = re.compile(r"(node|true|class|target)?(label|class|target|y|groundtruth)(e?s|id|name|true)?")
_MIN_NODES = 1 << 11
_MAX_NODES = 1 << 17
_ALL_ENTRIES = 1 << 21
_PROBE_NODES = 1 << 11
# A float feature with more columns of few values is a bag of words, in which a label does not stand by itself.
_MAX_SINGLE_COLUMNS = 64


class UsedColumn(NamedTuple):
    """Which of some nodes agree in a column. It does not hold the values themselves."""

    name: str
    nodes: Keys  # These are hashes of the nodes, as `node_keys` gives them.
    codes: NDArray[np.uint32]  # Nodes with equal values have equal codes.


def label_columns(widths: Mapping[str, int]) -> list[str]:
    """The features that are named as labels. Each is given with its width, which is 0 for a slot of keys."""
    scalars = {plain(name) for name, width in widths.items() if width == 1}
    coordinates = {"y"} if scalars >= {"x", "y"} else set()
    return [name for name in widths if _LABEL_NAME.fullmatch(plain(name)) and plain(name) not in coordinates]


def node_keys(node_types: Sequence[NodeType]) -> Keys:
    return node_hashes(node_types, 0)


def sample_columns(node_types: Sequence[NodeType], slots: Mapping[str, Slot], sampler: NodeSampler) -> list[UsedColumn]:
    """A sample of each column that has few enough distinct values to be labels."""
    keys = node_keys(node_types)
    all_nodes = np.arange(len(keys), dtype=np.int32)
    n_nodes = int(np.clip(_ALL_ENTRIES // max(len(slots), 1), _MIN_NODES, _MAX_NODES))
    columns = []
    for name, slot in slots.items():
        if not isinstance(slot, FloatSlot) and slot.n_distinct > MAX_LABELS:
            continue
        holders = sampler.in_order(slot.lengths(all_nodes) > 0)[:n_nodes].copy()
        for nodes, hashes in (
            _float_hashes(slot, holders) if isinstance(slot, FloatSlot) else _set_hashes(slot, holders)
        ):
            codes = np.unique(hashes, return_inverse=True)[1].astype(np.uint32)
            if codes.any():
                columns.append(UsedColumn(name, keys[nodes], codes))
    return columns


def _to_columns(columns: list[UsedColumn]) -> dict[str, pa.Array]:
    names = [column.name for column in columns]
    lengths = np.array([len(column.nodes) for column in columns], np.int64)
    nodes = np.concatenate([np.empty(0, np.uint64), *(column.nodes for column in columns)])
    codes = np.concatenate([np.empty(0, np.uint32), *(column.codes for column in columns)])
    return {
        "name": string_array(names),
        "nodes": from_lengths(lengths, to_arrow(nodes)),
        "codes": from_lengths(lengths, to_arrow(codes)),
    }


def _from_columns(table: dict[str, pa.Array]) -> list[UsedColumn]:
    rows = zip(table["name"], table["nodes"], table["codes"], strict=True)
    return [UsedColumn(name.as_py(), to_numpy(nodes.values), to_numpy(codes.values)) for name, nodes, codes in rows]


USED_COLUMNS = Part("used_columns", _to_columns, _from_columns)


def _set_hashes(slot: Slot, nodes: Rows) -> Iterator[tuple[Rows, Keys]]:
    """A hash of each node's keys, which does not depend on their order."""
    # Long lists would make the sample large, so it has fewer nodes then.
    nodes = nodes[: max(_MIN_NODES, slot.lengths(nodes).cumsum().searchsorted(_ALL_ENTRIES))]
    keys = slot.pull(nodes)
    yield nodes, np.add.reduceat(mixed(keys.values, 1), keys.lod[0][:-1])


def _float_hashes(slot: FloatSlot, nodes: Rows) -> Iterator[tuple[Rows, Keys]]:
    """Hashes of each column that has few values, and of whole rows if those are few, as one-hot labels are."""
    probe = _bits(slot.matrix(nodes[:_PROBE_NODES]))
    most = min(MAX_LABELS, len(probe) // 2)
    ascending = np.sort(probe, axis=0)
    columns = np.flatnonzero((ascending[1:] != ascending[:-1]).sum(axis=0) < most)
    if 0 < len(columns) <= _MAX_SINGLE_COLUMNS:
        sample = nodes[: max(_MIN_NODES, len(nodes) // len(columns))]
        parts = np.array_split(sample, 1 + len(sample) // _PROBE_NODES)
        for column in np.vstack([_bits(slot.matrix(part)[:, columns]) for part in parts]).T:
            yield sample, column
    if slot.width > 1 and len(np.unique(_row_hashes(probe))) <= most:
        parts = np.array_split(nodes, 1 + len(nodes) // _PROBE_NODES)
        yield nodes, np.concatenate([_row_hashes(_bits(slot.matrix(part))) for part in parts])


def _bits(values: Floats) -> Keys:
    """Equal values give equal bits, gaps included. Adding 0 takes the sign off a zero."""
    canonical = np.where(np.isnan(values), np.float32(np.nan), values + np.float32(0))
    return canonical.view(np.uint32).astype(np.uint64)


def _row_hashes(bits: Keys) -> Keys:
    factors = mixed(np.arange(bits.shape[1], dtype=np.uint64), 1)
    return np.asarray((bits * factors).sum(axis=1))
