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
from pglite.loaders.id_types import are_node_strings
from pglite.loaders.ids import ids_from_text
from pglite.loaders.inputs import NodeInput
from pglite.loaders.node_files import MAX_SLOTS, NodeBatch, NodeReader, SlotValues, too_many_slots
from pglite.loaders.node_types import MAX_TYPES, NodeTypes
from pglite.loaders.report import Findings, Refusal

_SPARSE_RATIO = 16  # A slot that fewer of its nodes have lists them, and is searched instead of indexed.


class _Piece(NamedTuple):
    file: str
    types: Rows  # places in NodeTypes.spaces
    rows: Rows  # in each one's space
    lists: pa.LargeListArray


class NodeList:
    def __init__(self, options: InputOptions, types: NodeTypes, findings: Findings) -> None:
        self.n_capped = 0
        self._widths = options.feature_widths()
        self._cap = options.max_slot_values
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
        """The slot store, once the nodes are numbered."""
        labels = [self._types.labels(space) for space in self._types.spaces.values()]
        firsts, all_labels = np.cumsum([0, *map(len, labels)]), np.concatenate([np.empty(0, np.int32), *labels])
        for name in sorted(self._widths.keys() - self._pieces.keys()) if needs_features else ():
            message = f"expected the float feature {quoted(name)} (--float-features), found it on no node"
            self._findings.add("error", "missing-feature", file, None, message)
        slots = {}
        for name in sorted(self._pieces):
            pieces = self._pieces.pop(name)
            nodes = np.concatenate([all_labels[firsts[piece.types] + piece.rows] for piece in pieces])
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
                places, lists = slot.rows[kept], slot.lists.filter(to_arrow(kept))
                lists = self._capped(batch, SlotValues(slot.name, places, lists))
                self._pieces[slot.name].append(_Piece(batch.reading.file, types[places], rows[places], lists))
                self._count(lists.nbytes + 8 * len(places))

    def _add_ids(self, nodes: NodeBatch, default_type: str) -> tuple[Rows, Rows]:
        batch = nodes.batch
        types, rows = np.zeros((2, len(nodes.ids)), np.int32)
        names, codes = [default_type], types.copy()
        if nodes.types is not None:
            faults = read_ids(*string_buffers(nodes.types), True)[1]
            batch.reject(
                "bad-type", faults != Fault.FINE, lambda row: f"expected a node type, found {_at(nodes.types, row)}"
            )
            encoded = pc.dictionary_encode(nodes.types)
            names, codes = encoded.dictionary.to_pylist(), to_numpy(encoded.indices)
        if len(self._types.spaces.keys() | names) > MAX_TYPES:
            raise Refusal(
                "too-many-types", f"expected at most {MAX_TYPES:,} node types, found more; is it an edge file?"
            )
        for code, name in enumerate(names):
            chosen = np.flatnonzero((codes == code) & batch.good)
            if len(chosen):
                rows[chosen] = self._add_type(batch, name, nodes.ids, chosen)
                types[chosen] = list(self._types.spaces).index(name)
        return types, rows

    def _add_type(self, batch: RowBatch, name: str, texts: pa.Array, chosen: NDArray[np.intp]) -> Rows:
        space, own = self._types.named(name), texts.take(to_arrow(chosen))
        ids, own_faults = ids_from_text(
            own, space.settle(are_node_strings(own[:50].cast(pa.large_binary()).to_pylist()))
        )
        faults = np.zeros(len(texts), np.uint8)
        faults[chosen] = own_faults
        batch.reject_faults(faults, texts)

        valid, n_before = own_faults == Fault.FINE, len(space)
        rows = np.full(len(chosen), -1, np.int32)
        rows[valid] = space.add(ids.take(valid))
        repeated = np.zeros(len(texts), np.bool_)
        repeated[chosen] = rows <= np.maximum.accumulate(np.r_[n_before - 1, rows[:-1]])  # new rows only ever rise
        batch.reject(
            "duplicate-node",
            repeated,
            lambda row: f"expected each node once, found {quoted(name)} {_at(texts, row)} again",
        )
        return rows

    def _checked(self, batch: RowBatch, slot: SlotValues) -> SlotValues:
        """Reject the rows that break a limit or a declaration. A float feature comes back as numbers."""
        name, lengths = quoted(slot.name), _spread(batch, slot.rows, _lengths(slot.lists))
        batch.reject(
            "too-many-values",
            lengths > Limit.MAX_SLOT_VALUES,
            lambda row: f"expected at most {Limit.MAX_SLOT_VALUES:,} values in slot {name}, found {lengths[row]:,}",
        )
        if (width := self._widths.get(slot.name)) is None:
            return slot
        batch.reject(
            "bad-feature",
            (lengths != 0) & (lengths != width),
            lambda row: f"expected {width} values in the float feature {name}, found {lengths[row]}",
        )
        texts, offsets = slot.lists.flatten(), np.r_[0, np.cumsum(_lengths(slot.lists))]
        with np.errstate(over="ignore"):
            values = read_reals(*string_buffers(texts)).astype(np.float32)
        culprits = np.full(len(batch.good), -1)
        bad = np.flatnonzero(~np.isfinite(values))[::-1]
        culprits[slot.rows[np.searchsorted(offsets, bad, "right") - 1]] = bad
        batch.reject(
            "bad-feature",
            culprits >= 0,
            lambda row: f"expected finite float32 numbers in the feature {name}, found {_at(texts, culprits[row])}",
        )
        return slot._replace(lists=pa.LargeListArray.from_arrays(to_arrow(offsets), to_arrow(values)))

    def _capped(self, batch: RowBatch, slot: SlotValues) -> pa.LargeListArray:
        lengths = _lengths(slot.lists)
        if self._cap is None or slot.name in self._widths or lengths.max() <= self._cap:
            return slot.lists
        by_row = _spread(batch, slot.rows, lengths)
        batch.note(
            "slot-capped",
            by_row > self._cap,
            lambda row: (
                f"kept the first {self._cap} of {by_row[row]} values in slot {quoted(slot.name)} (--max-slot-values)"
            ),
        )
        keep = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths) < self._cap
        self.n_capped += len(keep) - int(keep.sum())
        return keep_values(slot.lists, keep)

    def _count(self, n_bytes: int) -> None:
        self._n_bytes += n_bytes
        if self._n_bytes % (1 << 26) < n_bytes:
            require_memory(2 * self._n_bytes, "going on with the node files", "use a larger machine")

    def _build_slot(self, name: str, nodes: Rows, pieces: list[_Piece]) -> Slot:
        file, kinds = pieces[0].file, {piece.lists.type for piece in pieces}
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

        # The whole column decides, so that no value is refused or changed for coming late.
        integers, faults = read_ids(*string_buffers(values), False)
        if not faults.any():
            return Slot(holders, offsets, integers)
        dictionary = pc.unique(values)
        dictionary = dictionary.take(pc.sort_indices(dictionary))
        is_number = np.isfinite(read_reals(*string_buffers(values)))
        if 2 * is_number.sum() > len(values):
            message = (
                f"slot {quoted(name)} is mostly numbers, but holds {_at(values, int(np.argmax(faults != 0)))}, "
                "so all its values are kept as strings; declare real numbers with --float-features"
            )
            self._findings.add("warning", "slot-as-strings", file, None, message)
        return Slot(holders, offsets, to_numpy(pc.index_in(values, dictionary)).astype(np.uint64), dictionary)


def _lengths(lists: pa.LargeListArray) -> NDArray[np.int64]:
    return np.diff(to_numpy(lists.offsets))


def _spread(batch: RowBatch, rows: Rows, values: NDArray[np.int64]) -> NDArray[np.int64]:
    by_row = np.zeros(len(batch.good), np.int64)
    by_row[rows] = values
    return by_row


def _at(texts: pa.Array, place: int) -> str:
    return quoted(texts[place].as_py())
