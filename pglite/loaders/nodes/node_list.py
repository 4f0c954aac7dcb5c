"""Checks nodes and their slots batch by batch, and builds the slot store."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace
from numpy.typing import NDArray

from pglite._core.parsing.text import Fault, Limit, read_ids
from pglite._support.arrays import Floats, Rows, string_array, string_buffers, to_arrow, to_numpy
from pglite._support.machine import require_memory
from pglite.errors import quoted
from pglite.graph.slots import FloatSlot, Slot
from pglite.graph.typed_graph import TypedGraph
from pglite.loaders.files.arrow_files import HEAD_ROWS
from pglite.loaders.files.batches import RowBatch
from pglite.loaders.files.cells import from_lengths, keep_values, list_lengths
from pglite.loaders.id_types import are_node_strings
from pglite.loaders.ids import ids_from_text
from pglite.loaders.inputs import Inputs, NodeInput
from pglite.loaders.node_types import MAX_TYPES, NodeTypes
from pglite.loaders.nodes.checks import ListedTypes, check_links, check_nodes, check_repeats, types_holding
from pglite.loaders.nodes.float_slots import checked_floats, commonest_width
from pglite.loaders.nodes.node_files import MAX_SLOTS, NODE_LINES, NodeBatch, NodeReader, SlotValues, too_many_slots
from pglite.loaders.nodes.node_tables import NodeTables
from pglite.loaders.reading.node_schema import NodeSchema
from pglite.loaders.reading.schema import End
from pglite.loaders.report import Findings, Reading, Refusal
from pglite.options.inputs import InputOptions

# If fewer than one in this many nodes have a slot, it stores a list of those nodes instead of an offset for each node.
_SPARSE_RATIO = 16
_MEMORY_CHECK_BYTES = 1 << 26
_LARGE_BLOCK_BYTES = 1 << 20
_GOING_ON = "going on with the node files"


class _Piece(NamedTuple):
    """One batch's values for one slot. A node is given by its type's index in NodeTypes.spaces and its row there."""

    file: str
    types: Rows
    rows: Rows
    lists: pa.LargeListArray  # For a float feature, each list holds the number of one row of its blocks.


@dataclass
class NodeFile:
    """What one node file holds."""

    source: NodeInput
    reading: Reading
    n_nodes: int = 0
    types: dict[str, None] = field(default_factory=dict)  # Its keys are the types, in the order of the rows.
    slots: set[str] = field(default_factory=set)  # These are a table's columns, or the slots that any line names.

    @property
    def is_table(self) -> bool:
        return bool(self.reading.how["format"] != NODE_LINES)


class NodeList:
    """The nodes of all node files. `read` collects them, and `build` makes their slots once the nodes are numbered."""

    def __init__(
        self,
        options: InputOptions,
        types: NodeTypes,
        findings: Findings,
        ends: Sequence[End] = (),
        earlier: NodeSchema | None = None,
    ) -> None:
        self.n_capped = 0
        self.files: list[NodeFile] = []
        self._options = options
        self._declared = options.feature_widths()
        self._tables = NodeTables(options, findings, ends, earlier)
        self._forms = self._tables.forms
        self._ends = ends
        self._earlier = earlier or NodeSchema()
        self._type_names = dict(self._earlier.type_names)
        self._max_values = options.max_slot_values
        self._types = types
        self._findings = findings
        self._pieces: dict[str, list[_Piece]] = defaultdict(list)
        self._blocks: dict[str, list[Floats]] = defaultdict(list)
        self._types_in_order: list[NDArray[np.int16]] = []
        self._n_gaps: Counter[str] = Counter()
        self._n_bytes = 0
        self._has_exact_ids = False
        self._holders: list[list[str]] = []
        self._names_as_read: list[str] = []  # A type keeps its place in NodeTypes.spaces if it is renamed later.

    def read_all(self, inputs: Inputs, n_threads: int, *, is_part: bool) -> bool:
        """Read the node inputs, and return whether edges can be checked against them."""
        self._has_exact_ids = (
            inputs.schema.has_exact_ids if inputs.schema and is_part else self._options.id_type == "string"
        )
        readers = (NodeReader(source, self._forms, self._findings) for source in inputs.nodes)
        batches = (batch for reader in readers for batch in reader.read(n_threads))
        refused = set()
        for nodes in self._tables.read(batches, n_threads, is_part=is_part):
            try:
                if nodes.batch.reading not in refused:
                    self._add(nodes)
            except Refusal as refusal:
                refused.add(nodes.batch.reading)
                self._findings.refuse(nodes.batch.reading, refusal)
        self._types.declare()
        self._names_as_read = list(self._types.spaces)
        self._holders = [types_holding(end, self._types) for end in self._ends]
        return check_nodes(inputs.nodes, self._types, self._findings, is_part)

    def check_links(self, graph: TypedGraph) -> None:
        """Report the node inputs whose nodes are in none of the graph's edges."""
        if not graph.n_edges:
            return
        has_edge = graph.degrees() > 0
        linked = set()
        for name, space in zip(self._names_as_read, self._types.spaces.values(), strict=False):
            if has_edge[self._types.labels(space)[: space.n_declared]].any():
                linked.add(name)
        files = [ListedTypes(file.source, file.reading, file.is_table, file.types) for file in self.files]
        check_links(files, linked, self._ends, self._holders, self._findings)

    def build(self, file: str, *, needs_features: bool) -> dict[str, Slot]:
        """The slots by name. With `needs_features`, options must name slots that exist, and odd slots get a warning."""
        labels = [self._types.labels(space) for space in self._types.spaces.values()]
        type_starts = np.cumsum([0, *map(len, labels)])
        all_labels = np.concatenate([np.empty(0, np.int32), *labels])
        if needs_features:
            self._check_named_slots(file)
        slots = {}
        for name in sorted(self._pieces):
            pieces = self._pieces.pop(name)
            nodes = np.concatenate([all_labels[type_starts[piece.types] + piece.rows] for piece in pieces])
            first_file = pieces[0].file
            slot = _build_slot(nodes, pieces)
            if name in self._blocks:
                slot = FloatSlot(slot.nodes, slot.offsets, slot.values, None, self._blocks[name], self._n_gaps[name])
            elif needs_features and self._needs_advice(name):
                check_repeats(name, slot, first_file, self._findings)
            slots[name] = slot
        return slots

    def schema(self) -> NodeSchema:
        """How the files were read. It keeps the form of a slot that only earlier runs had, in case that returns."""
        renamed = dict(zip(self._names_as_read, self._types.spaces, strict=False))
        tables = [replace(table, type=renamed.get(table.type or "", table.type)) for table in self._tables.tables()]
        return NodeSchema(tables, dict(sorted(self._forms.items())), self._type_names)

    def in_order(self) -> Rows:
        """The graph's nodes in the order of the files. Each type's space has its own nodes in that order."""
        types = np.concatenate([np.empty(0, np.int16), *self._types_in_order])
        nodes = np.empty(len(types), np.int32)
        for code, space in enumerate(self._types.spaces.values()):
            places = np.flatnonzero(types == code)
            nodes[places] = self._types.labels(space)[: len(places)]
        return nodes

    def _check_named_slots(self, file: str) -> None:
        for name in sorted(name for name, width in self._declared.items() if width and name not in self._pieces):
            message = f"expected the float feature {quoted(name)} (--float-features), found it on no node"
            self._findings.add("error", "missing-feature", file, None, message)
        for name in sorted(self._options.slot_separators().keys() - self._pieces.keys()):
            message = f"expected the slot {quoted(name)} (--split-slots), found it on no node"
            self._findings.add("error", "missing-feature", file, None, message)

    def _needs_advice(self, name: str) -> bool:
        """Not if the run leaves the slot out, or if the user has said that it holds keys."""
        return name not in self._declared and self._tables.is_wanted(name)

    def _add(self, nodes: NodeBatch) -> None:
        batch = nodes.batch
        _skip_unwanted_types(nodes)
        if len(self._pieces.keys() | {slot.name for slot in nodes.slots}) > MAX_SLOTS:
            raise too_many_slots()
        slots = [self._checked(batch, slot) for slot in nodes.slots]
        if not self.files or self.files[-1].reading is not batch.reading:
            self.files.append(NodeFile(nodes.source, batch.reading))
        types, rows = self._add_ids(nodes)
        self._types_in_order.append(types[batch.good].astype(np.int16))
        self._note_file(nodes)
        for slot in slots:
            kept = batch.good[slot.rows] & (list_lengths(slot.lists) > 0)
            if kept.any():
                places = slot.rows[kept]
                lists = slot.lists.filter(to_arrow(kept))
                lists = self._capped(batch, SlotValues(slot.name, places, lists))
                self._pieces[slot.name].append(_Piece(batch.reading.file, types[places], rows[places], lists))
                self._count_memory(lists.nbytes + 8 * len(places))

    def _note_file(self, nodes: NodeBatch) -> None:
        file = self.files[-1]
        file.n_nodes += int(nodes.batch.good.sum())
        file.slots.update(slot.name for slot in nodes.slots if file.is_table or list_lengths(slot.lists).any())

    def _add_ids(self, nodes: NodeBatch) -> tuple[Rows, Rows]:
        """Add the batch's ids, and return the index of each node's type and its row in that type's space."""
        batch = nodes.batch
        if isinstance(nodes.types, str):
            names = [nodes.types]
            codes = np.zeros(len(nodes.ids), np.int32)
        else:
            _, faults = read_ids(*string_buffers(nodes.types), True)
            is_bad = faults != Fault.FINE
            batch.reject("bad-type", is_bad, lambda row: f"expected a node type, found {_quoted_at(nodes.types, row)}")
            encoded = pc.dictionary_encode(nodes.types)
            names = list(map(self._as_in_edges, encoded.dictionary.to_pylist()))
            codes = to_numpy(encoded.indices)
        if len(self._types.spaces.keys() | names) > MAX_TYPES:
            message = f"expected at most {MAX_TYPES:,} node types, found more; is it an edge file?"
            raise Refusal("too-many-types", message)
        types = np.zeros(len(nodes.ids), np.int32)
        rows = np.zeros(len(nodes.ids), np.int32)
        for code, name in enumerate(names):
            chosen = np.flatnonzero((codes == code) & batch.good)
            if len(chosen):
                rows[chosen] = self._add_type(batch, name, nodes.ids, chosen, nodes.source.fills_gaps)
                self.files[-1].types[name] = None
                types[chosen] = list(self._types.spaces).index(name)
        return types, rows

    def _as_in_edges(self, name: str) -> str:
        """The type's name, spelled as the edges' types are if it differs from one of them in letter case alone."""
        named = [end.type for end in self._ends if end.type is not None and not end.is_guessed]
        if name in named:
            self._type_names.pop(name, None)
        elif alike := [each for each in named if each.casefold() == name.casefold()]:
            self._type_names[name] = alike[0]
        return self._type_names.get(name, name)

    def _add_type(
        self, batch: RowBatch, name: str, texts: pa.Array, chosen: NDArray[np.intp], fills_gaps: bool
    ) -> Rows:
        """Add the `chosen` ids to one type's space, and return their rows. Bad and repeated ids are rejected."""
        space = self._types.named(name)
        chosen_texts = texts.take(to_arrow(chosen))
        if space.is_string is None:
            # A catalogue is often sorted, with its codes after its numbers.
            spread = chosen_texts[:: 1 + len(chosen) // HEAD_ROWS]
            space.settle(are_node_strings(spread.cast(pa.large_binary()).to_pylist()))
        ids, chosen_faults = ids_from_text(chosen_texts, bool(space.is_string))
        faults = np.zeros(len(texts), np.uint8)
        faults[chosen] = chosen_faults
        batch.reject_faults(faults, texts)

        if not self._has_exact_ids:
            are_nulls = _spread(batch, chosen, ids.are_nulls()) > 0
            batch.reject_nulls(are_nulls, lambda row: texts[row].as_py().encode())

        valid = batch.good[chosen]
        n_before = len(space)
        rows = np.full(len(chosen), -1, np.int32)
        rows[valid] = space.add(ids.take(valid))
        # A new id gets a higher row than any before it, so an id that does not is a repeat.
        highest_before = np.maximum.accumulate(np.r_[n_before - 1, rows[:-1]])
        repeated = np.zeros(len(texts), np.bool_)
        repeated[chosen] = rows <= highest_before
        if fills_gaps:
            batch.skip("in the node files already", repeated)
        batch.reject(
            "duplicate-node",
            repeated,
            lambda row: f"expected each node once, found {quoted(name)} {_quoted_at(texts, row)} again",
        )
        return rows

    def _checked(self, batch: RowBatch, slot: SlotValues) -> SlotValues:
        """The slot, whose rows are rejected if they break a limit or a declaration."""
        name = quoted(slot.name)
        lengths = _spread(batch, slot.rows, list_lengths(slot.lists))
        batch.reject(
            "too-many-values",
            lengths > Limit.MAX_SLOT_VALUES,
            lambda row: f"expected at most {Limit.MAX_SLOT_VALUES:,} values in slot {name}, found {lengths[row]:,}",
        )
        is_float = slot.name in self._forms and self._forms[slot.name].kind != "keys"
        return self._keep_floats(batch, slot) if is_float else slot

    def _keep_floats(self, batch: RowBatch, slot: SlotValues) -> SlotValues:
        """Add the batch's numbers to the feature's blocks. Returns a slot of the numbers of their rows."""
        form = self._forms[slot.name]
        if not form.width:
            form = replace(form, width=commonest_width(slot.lists))
        if not form.width:
            return slot
        self._forms[slot.name] = form
        floats = checked_floats(batch, slot, form, is_kept=form == self._earlier.slots.get(slot.name))
        blocks = self._blocks[slot.name]
        numbers = floats.places.astype(np.int64) + sum(map(len, blocks))
        blocks.append(floats.matrix)
        self._n_gaps[slot.name] += floats.n_gaps
        if floats.matrix.nbytes >= _LARGE_BLOCK_BYTES:
            require_memory(_MEMORY_CHECK_BYTES + 8 * floats.matrix.nbytes, _GOING_ON, "use a larger machine")
        return SlotValues(slot.name, floats.rows, from_lengths(np.ones(len(numbers), np.int64), to_arrow(numbers)))

    def _capped(self, batch: RowBatch, slot: SlotValues) -> pa.LargeListArray:
        """The slot's lists, each cut to --max-slot-values."""
        lengths = list_lengths(slot.lists)
        if self._max_values is None or lengths.max() <= self._max_values:
            return slot.lists
        by_row = _spread(batch, slot.rows, lengths)

        def message(row: int) -> str:
            kept = f"the first {self._max_values} of {by_row[row]} values"
            cause = "as in training" if self._findings.is_query else "--max-slot-values"
            return f"kept {kept} in slot {quoted(slot.name)} ({cause})"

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
            require_memory(2 * self._n_bytes, _GOING_ON, "use a larger machine")


def _skip_unwanted_types(nodes: NodeBatch) -> None:
    source = nodes.source
    batch = nodes.batch
    types = nodes.types
    if isinstance(types, str) and source.fills_gaps:
        batch.skip("no type", batch.good)
    if isinstance(types, str) or source.kept_types is None:
        return
    kept = string_array(source.kept_types).cast(types.type)
    _, faults = read_ids(*string_buffers(types), True)
    is_unlisted = (faults == Fault.FINE) & (to_numpy(pc.is_in(types, kept).cast(pa.uint8())) == 0)

    def message(row: int) -> str:
        return f"ntype2files does not list the type {_quoted_at(types, row)}, so the node is left out"

    batch.note("unlisted-type", is_unlisted, message)
    batch.skip("unlisted type", is_unlisted)


def _build_slot(nodes: Rows, pieces: list[_Piece]) -> Slot:
    """One slot from all its pieces, which are freed. `nodes` holds the graph's node for each of their lists."""
    kinds = {piece.lists.type for piece in pieces}
    common = kinds.pop() if len(kinds) == 1 else pa.large_list(pa.large_string())
    lists = pa.concat_arrays([piece.lists.cast(common) for piece in pieces])
    pieces.clear()
    order = np.argsort(nodes)
    run = slice(int(nodes.min()), int(nodes.max()) + 1)
    holders: slice | Rows = run
    if run.stop - run.start > _SPARSE_RATIO * len(nodes):
        holders = nodes[order]
        offsets = np.r_[0, list_lengths(lists)[order]]
    else:
        offsets = np.zeros(run.stop - run.start + 1, np.int64)
        offsets[nodes - run.start + 1] = list_lengths(lists)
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
    codes = to_numpy(pc.index_in(values, dictionary)).astype(np.uint64)
    return Slot(holders, offsets, codes, dictionary)


def _spread(batch: RowBatch, rows: NDArray[np.integer], values: NDArray[np.int64 | np.bool_]) -> NDArray[np.int64]:
    """An entry for each row of the batch: `values` on `rows`, and 0 elsewhere."""
    by_row = np.zeros(len(batch.good), np.int64)
    by_row[rows] = values
    return by_row


def _quoted_at(texts: pa.Array, place: int) -> str:
    return quoted(texts[place].as_py())
