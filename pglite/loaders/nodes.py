"""Checks nodes and their slots batch by batch, and builds the slot store."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pglite._arrays import Rows, string_buffers, to_arrow, to_numpy
from pglite._core.text import Fault, Limit, read_ids, read_reals
from pglite._machine import require_memory
from pglite.config import InputOptions
from pglite.errors import quoted
from pglite.graph.node_type import NODE_TYPE
from pglite.graph.slots import Slot
from pglite.loaders.batches import RowBatch
from pglite.loaders.cells import keep_values
from pglite.loaders.chunks import SAMPLE_ROWS
from pglite.loaders.id_types import are_node_strings
from pglite.loaders.ids import ids_from_text
from pglite.loaders.inputs import NodeInput
from pglite.loaders.node_files import MAX_SLOTS, NodeBatch, NodeReader, SlotValues, too_many_slots
from pglite.loaders.node_types import MAX_TYPES, NodeTypes
from pglite.loaders.report import Findings, Refusal

# If fewer than one in this many nodes have a slot, it stores a list of those nodes instead of an offset for each node.
_SPARSE_RATIO = 16
_MEMORY_CHECK_BYTES = 1 << 26


class _Piece(NamedTuple):
    """One batch's values for one slot. A node is given by its type's index in NodeTypes.spaces and its row there."""

    file: str
    types: Rows
    rows: Rows
    lists: pa.LargeListArray


class NodeList:
    """The nodes of all node files. `read` collects them, and `build` makes their slots once the nodes are numbered."""

    def __init__(self, options: InputOptions, types: NodeTypes, findings: Findings) -> None:
        self.n_capped = 0
        self._widths = options.feature_widths()
        self._max_values = options.max_slot_values
        self._types = types
        self._findings = findings
        self._pieces: dict[str, list[_Piece]] = defaultdict(list)
        self._n_bytes = 0

    def read(self, source: NodeInput, n_threads: int) -> None:
        for nodes in NodeReader(source, self._findings).read(n_threads):
            try:
                self._add(nodes, source.type or NODE_TYPE)
            except Refusal as refusal:
                self._findings.refuse(nodes.batch.reading, refusal)

    def build(self, file: str, *, needs_features: bool) -> dict[str, Slot]:
        """The slots by name. With `needs_features`, a declared float feature that no node has is an error."""
        labels = [self._types.labels(space) for space in self._types.spaces.values()]
        type_starts = np.cumsum([0, *map(len, labels)])
        all_labels = np.concatenate([np.empty(0, np.int32), *labels])
        if needs_features:
            for name in sorted(self._widths.keys() - self._pieces.keys()):
                message = f"expected the float feature {quoted(name)} (--float-features), found it on no node"
                self._findings.add("error", "missing-feature", file, None, message)
        slots = {}
        for name in sorted(self._pieces):
            pieces = self._pieces.pop(name)
            nodes = np.concatenate([all_labels[type_starts[piece.types] + piece.rows] for piece in pieces])
            slots[name] = self._build_slot(name, nodes, pieces)
        return slots

    def _add(self, nodes: NodeBatch, default_type: str) -> None:
        batch = nodes.batch
        if len(self._pieces.keys() | {slot.name for slot in nodes.slots}) > MAX_SLOTS:
            raise too_many_slots()
        slots = [self._checked(batch, slot) for slot in nodes.slots]
        types, rows = self._add_ids(nodes, default_type)
        for slot in slots:
            kept = batch.good[slot.rows] & (_lengths(slot.lists) > 0)
            if kept.any():
                places = slot.rows[kept]
                lists = slot.lists.filter(to_arrow(kept))
                lists = self._capped(batch, SlotValues(slot.name, places, lists))
                self._pieces[slot.name].append(_Piece(batch.reading.file, types[places], rows[places], lists))
                self._count_memory(lists.nbytes + 8 * len(places))

    def _add_ids(self, nodes: NodeBatch, default_type: str) -> tuple[Rows, Rows]:
        """Add the batch's ids, and return the index of each node's type and its row in that type's space."""
        batch = nodes.batch
        if nodes.types is None:
            names = [default_type]
            codes = np.zeros(len(nodes.ids), np.int32)
        else:
            _, faults = read_ids(*string_buffers(nodes.types), True)
            is_bad = faults != Fault.FINE
            batch.reject("bad-type", is_bad, lambda row: f"expected a node type, found {_quoted_at(nodes.types, row)}")
            encoded = pc.dictionary_encode(nodes.types)
            names = encoded.dictionary.to_pylist()
            codes = to_numpy(encoded.indices)
        if len(self._types.spaces.keys() | names) > MAX_TYPES:
            message = f"expected at most {MAX_TYPES:,} node types, found more; is it an edge file?"
            raise Refusal("too-many-types", message)
        types = np.zeros(len(nodes.ids), np.int32)
        rows = np.zeros(len(nodes.ids), np.int32)
        for code, name in enumerate(names):
            chosen = np.flatnonzero((codes == code) & batch.good)
            if len(chosen):
                rows[chosen] = self._add_type(batch, name, nodes.ids, chosen)
                types[chosen] = list(self._types.spaces).index(name)
        return types, rows

    def _add_type(self, batch: RowBatch, name: str, texts: pa.Array, chosen: NDArray[np.intp]) -> Rows:
        """Add the `chosen` ids to one type's space, and return their rows. Bad and repeated ids are rejected."""
        space = self._types.named(name)
        chosen_texts = texts.take(to_arrow(chosen))
        first_ids = chosen_texts[:SAMPLE_ROWS].cast(pa.large_binary()).to_pylist()
        is_string = space.settle(are_node_strings(first_ids))
        ids, chosen_faults = ids_from_text(chosen_texts, is_string)
        faults = np.zeros(len(texts), np.uint8)
        faults[chosen] = chosen_faults
        batch.reject_faults(faults, texts)

        valid = chosen_faults == Fault.FINE
        n_before = len(space)
        rows = np.full(len(chosen), -1, np.int32)
        rows[valid] = space.add(ids.take(valid))
        # A new id gets a higher row than any before it, so an id that does not is a repeat.
        highest_before = np.maximum.accumulate(np.r_[n_before - 1, rows[:-1]])
        repeated = np.zeros(len(texts), np.bool_)
        repeated[chosen] = rows <= highest_before
        batch.reject(
            "duplicate-node",
            repeated,
            lambda row: f"expected each node once, found {quoted(name)} {_quoted_at(texts, row)} again",
        )
        return rows

    def _checked(self, batch: RowBatch, slot: SlotValues) -> SlotValues:
        """The slot, as numbers if it is a float feature. Rows that break a limit or a declaration are rejected."""
        name = quoted(slot.name)
        lengths = _spread(batch, slot.rows, _lengths(slot.lists))
        batch.reject(
            "too-many-values",
            lengths > Limit.MAX_SLOT_VALUES,
            lambda row: f"expected at most {Limit.MAX_SLOT_VALUES:,} values in slot {name}, found {lengths[row]:,}",
        )
        width = self._widths.get(slot.name)
        if width is None:
            return slot
        batch.reject(
            "bad-feature",
            (lengths != 0) & (lengths != width),
            lambda row: f"expected {width} values in the float feature {name}, found {lengths[row]}",
        )
        texts = slot.lists.flatten()
        offsets = np.r_[0, np.cumsum(_lengths(slot.lists))]
        with np.errstate(over="ignore"):
            values = read_reals(*string_buffers(texts)).astype(np.float32)
        # The bad values are assigned in reverse, so that each row ends up with its first one.
        bad = np.flatnonzero(~np.isfinite(values))[::-1]
        bad_lists = np.searchsorted(offsets, bad, "right") - 1
        first_bad = np.full(len(batch.good), -1)
        first_bad[slot.rows[bad_lists]] = bad
        expected = f"expected finite float32 numbers in the feature {name}"
        batch.reject(
            "bad-feature",
            first_bad >= 0,
            lambda row: f"{expected}, found {_quoted_at(texts, first_bad[row])}",
        )
        return slot._replace(lists=pa.LargeListArray.from_arrays(to_arrow(offsets), to_arrow(values)))

    def _capped(self, batch: RowBatch, slot: SlotValues) -> pa.LargeListArray:
        """The slot's lists, each cut to --max-slot-values."""
        lengths = _lengths(slot.lists)
        if self._max_values is None or slot.name in self._widths or lengths.max() <= self._max_values:
            return slot.lists
        by_row = _spread(batch, slot.rows, lengths)

        def message(row: int) -> str:
            kept = f"the first {self._max_values} of {by_row[row]} values"
            return f"kept {kept} in slot {quoted(slot.name)} (--max-slot-values)"

        batch.note("slot-capped", by_row > self._max_values, message)
        list_starts = np.cumsum(lengths) - lengths
        position_in_list = np.arange(lengths.sum()) - np.repeat(list_starts, lengths)
        keep = position_in_list < self._max_values
        self.n_capped += len(keep) - int(keep.sum())
        return keep_values(slot.lists, keep)

    def _count_memory(self, n_bytes: int) -> None:
        """Add to the size of the slots, and check the free memory each time it passes a multiple of the interval."""
        self._n_bytes += n_bytes
        if self._n_bytes % _MEMORY_CHECK_BYTES < n_bytes:
            require_memory(2 * self._n_bytes, "going on with the node files", "use a larger machine")

    def _build_slot(self, name: str, nodes: Rows, pieces: list[_Piece]) -> Slot:
        """One slot from all its pieces, which are freed. `nodes` holds the graph's node for each of their lists."""
        file = pieces[0].file
        kinds = {piece.lists.type for piece in pieces}
        common = kinds.pop() if len(kinds) == 1 else pa.large_list(pa.large_string())
        lists = pa.concat_arrays([piece.lists.cast(common) for piece in pieces])
        pieces.clear()
        order = np.argsort(nodes)
        run = slice(int(nodes.min()), int(nodes.max()) + 1)
        holders: slice | Rows = run
        if run.stop - run.start > _SPARSE_RATIO * len(nodes):
            holders = nodes[order]
            offsets = np.r_[0, _lengths(lists)[order]]
        else:
            offsets = np.zeros(run.stop - run.start + 1, np.int64)
            offsets[nodes - run.start + 1] = _lengths(lists)
        np.cumsum(offsets, out=offsets)
        values = lists.take(to_arrow(order)).flatten()
        if values.type != pa.large_string():
            return Slot(holders, offsets, to_numpy(values))

        # The values are integers only if all of them are, so that the order of the rows cannot change the result.
        integers, faults = read_ids(*string_buffers(values), False)
        if not faults.any():
            return Slot(holders, offsets, integers)
        dictionary = pc.unique(values)
        dictionary = dictionary.take(pc.sort_indices(dictionary))
        is_number = np.isfinite(read_reals(*string_buffers(values)))
        if 2 * is_number.sum() > len(values):
            example = _quoted_at(values, int(np.argmax(faults != Fault.FINE)))
            message = (
                f"slot {quoted(name)} is mostly numbers, but holds {example}, "
                "so all its values are kept as strings; declare real numbers with --float-features"
            )
            self._findings.add("warning", "slot-as-strings", file, None, message)
        codes = to_numpy(pc.index_in(values, dictionary)).astype(np.uint64)
        return Slot(holders, offsets, codes, dictionary)


def _lengths(lists: pa.LargeListArray) -> NDArray[np.int64]:
    return np.diff(to_numpy(lists.offsets))


def _spread(batch: RowBatch, rows: Rows, values: NDArray[np.int64]) -> NDArray[np.int64]:
    """An entry for each row of the batch: `values` on `rows`, and 0 elsewhere."""
    by_row = np.zeros(len(batch.good), np.int64)
    by_row[rows] = values
    return by_row


def _quoted_at(texts: pa.Array, place: int) -> str:
    return quoted(texts[place].as_py())
