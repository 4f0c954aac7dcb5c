"""Holds the rows of node tables back until their columns are settled, and then reads their cells as slots.

A guess sees whole columns, so it depends neither on the threads nor on where a chunk ends. Only a large input is
settled before its end, to bound the memory that waiting rows take.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath
from shlex import quote

import numpy as np
import pyarrow as pa

from pglite._support.arrays import to_arrow
from pglite._support.machine import ordered_map
from pglite.errors import quoted
from pglite.loaders.files import arrow_files
from pglite.loaders.files.cells import as_keys
from pglite.loaders.nodes.kept_tables import kept_table
from pglite.loaders.nodes.node_files import NodeBatch, SlotValues, TableBatch
from pglite.loaders.reading import reals
from pglite.loaders.reading.names import ID_NAMES, is_index, plain
from pglite.loaders.reading.node_columns import choose_table
from pglite.loaders.reading.node_schema import NodeSchema, SlotForm, TableSchema, form_of_width
from pglite.loaders.reading.node_slots import choose_form, profile_slot
from pglite.loaders.reading.schema import End
from pglite.loaders.reading.table_rows import TableRows, TooFewRows
from pglite.loaders.report import Findings, Reading, Refusal, TrainingAdvice
from pglite.options.declaration import names_in
from pglite.options.inputs import InputOptions
from pglite.options.run import RunOptions

WAITING_BYTES = 1 << 26
_ENOUGH_CELLS = 1000

# The parts of a table share a choice. They are known by their input, their name and their columns.
_TableKey = tuple[int, str, tuple[str, ...]]


class NodeTables:
    """Settles the node tables of a run. `forms` has the form of each slot that is settled so far."""

    def __init__(
        self, options: InputOptions, findings: Findings, ends: Sequence[End], earlier: NodeSchema | None
    ) -> None:
        self.forms = dict(earlier.slots) if earlier else {}
        self._declared = options.feature_widths()
        for name, width in self._declared.items():
            if name not in self.forms or self.forms[name].width != width:
                self.forms[name] = form_of_width(width)
        for name, separator in options.slot_separators().items():
            self.forms[name] = SlotForm("keys", separator=separator)
        wanted = options.slots if isinstance(options, RunOptions) else None
        self._wanted = None if wanted is None else set(names_in(wanted))
        self._findings = findings
        self._ends = ends
        self._earlier = earlier
        self._tables: dict[_TableKey, TableSchema | None] = {}  # A refused table has None.
        self._slot_names: dict[_TableKey, list[str]] = {}
        self._refused: set[Reading] = set()

    def tables(self) -> list[TableSchema]:
        return [table for table in self._tables.values() if table is not None]

    def is_wanted(self, name: str) -> bool:
        """Whether the run may use the slot. Any other is left as keys, so that its cells cannot fail the run."""
        return self._wanted is None or name in self._wanted or name in self._declared

    def read(self, batches: Iterable[NodeBatch | TableBatch], n_threads: int, *, is_part: bool) -> Iterator[NodeBatch]:
        """The batches in their order, each as types, ids and slots."""
        if is_part:
            self._wanted = set(self.forms)
        waiting: list[NodeBatch | TableBatch] = []
        n_bytes = 0
        limit = WAITING_BYTES
        for each in batches:
            if isinstance(each, NodeBatch) and not waiting:
                yield each
                continue
            waiting.append(each)
            n_bytes += _size(each)
            if n_bytes > limit:
                try:
                    self._settle(waiting, is_whole=False)
                except TooFewRows:
                    limit *= 2
                    continue
                yield from self._as_nodes(waiting, n_threads)
                n_bytes = 0
        self._settle(waiting, is_whole=True)
        yield from self._as_nodes(waiting, n_threads)

    def _settle(self, waiting: Sequence[NodeBatch | TableBatch], *, is_whole: bool) -> None:
        parts: defaultdict[_TableKey, list[TableBatch]] = defaultdict(list)
        for each in waiting:
            if isinstance(each, TableBatch):
                parts[_key(each)].append(each)
        holders: defaultdict[str, list[TableBatch]] = defaultdict(list)
        for key, batches in parts.items():
            if key not in self._tables:
                self._settle_table(key, batches, is_whole, is_alone=len(parts.keys() | self._tables) == 1)
            for name in self._slot_names[key]:
                holders[name] += batches
        for name, batches in holders.items():
            form = self.forms.get(name)
            # An option or an older model gives only a width, which leaves open how a lone number is spelled.
            if form is None or form == form_of_width(1):
                self._settle_slot(name, batches, is_whole)

    def _settle_table(self, key: _TableKey, batches: list[TableBatch], is_whole: bool, *, is_alone: bool) -> None:
        _, name, columns = key
        first = batches[0]
        rows = TableRows(name, list(columns), [each.cells for each in batches], is_whole, is_alone)
        id_column = first.source.options.node_id_column
        node_type = first.source.type
        try:
            table = None
            if self._earlier is not None and first.has_header:
                table = kept_table(rows, self._earlier.tables, self._ends, id_column, node_type)
            table = table or choose_table(rows, self._ends, id_column, node_type)
            arrow_files.require_scalar(pa.field(table.id_column, first.cells[table.id_column].type))
        except Refusal as refusal:
            refusal.line = first.batch.reading.how.get("header")
            self._findings.refuse(first.batch.reading, refusal)
            self._tables[key] = None
            self._slot_names[key] = []
            return
        self._tables[key] = table
        others = [column for column in columns if column not in (table.id_column, table.type_column)]
        self._slot_names[key] = [column for column in others if not self._numbers_rows(column, id_column)]

    def _numbers_rows(self, name: str, given_id_column: str | None) -> bool:
        """Whether the column is an index, or a key of the table's own that the guess of the ids has passed over."""
        is_asked_for = given_id_column is not None or name in self.forms or name in (self._wanted or ())
        return is_index(name) or (plain(name) in ID_NAMES and not is_asked_for)

    def _settle_slot(self, name: str, batches: list[TableBatch], is_whole: bool) -> None:
        pieces = []
        holders = []
        for each in batches:
            is_filled = reals.are_filled(each.cells[name])
            if is_filled.any():
                pieces.append(each.cells[name] if is_filled.all() else each.cells[name].filter(to_arrow(is_filled)))
                holders.append(each.batch.reading)
        if not pieces:
            return
        if not is_whole and sum(map(len, pieces)) < _ENOUGH_CELLS:
            raise TooFewRows
        if all(pa.types.is_floating(piece.type) for piece in pieces) and reals.has_fraction(pieces[0]):
            # The profile would say the same, but takes milliseconds for each of a matrix's many columns.
            self.forms[name] = SlotForm("numbers", 1, decimal=".")
            return
        try:
            profile = profile_slot(pieces)
        except pa.ArrowException:
            self.forms.setdefault(name, form_of_width(0))  # Reading the cells will say what is wrong with them.
            return
        beside_semicolons = holders[0].how.get("delimiter") == "semicolon"
        form = choose_form(name, profile, is_declared=name in self.forms, beside_semicolons=beside_semicolons)
        is_open = form.kind == "dates" and form.date_form is None
        if is_open and not is_whole:
            raise TooFewRows
        if not self.is_wanted(name) and (is_open or not _all_fit(pieces, form)):
            form = form_of_width(0)
        elif is_open:
            found = f"only such as {quoted(profile.texts[0].as_py())}"
            message = f"expected dates in {quoted(name)} that settle the order of day and month, found {found}"
            mend = "write them as 2024-01-31"
            advice = TrainingAdvice(f"{mend}, or keep them as words with --float-features {quote(f'{name}:0')}", mend)
            self._findings.add("error", "columns", holders[0].file, None, message, advice=advice)
            form = form_of_width(0)
        self.forms[name] = form

    def _as_nodes(self, waiting: list[NodeBatch | TableBatch], n_threads: int) -> Iterator[NodeBatch]:
        """It empties `waiting` as it goes, so that each batch's cells are freed once they are read."""
        waiting.reverse()
        batches = (waiting.pop() for _ in range(len(waiting)))
        for reading, nodes in ordered_map(self._read_cells, batches, n_threads):
            if isinstance(nodes, Refusal) and reading not in self._refused:
                self._refused.add(reading)
                self._findings.refuse(reading, nodes)
            elif isinstance(nodes, NodeBatch):
                yield nodes

    def _read_cells(self, rows: NodeBatch | TableBatch) -> tuple[Reading, NodeBatch | Refusal | None]:
        reading = rows.batch.reading
        if isinstance(rows, NodeBatch):
            return reading, rows
        key = _key(rows)
        table = self._tables[key]
        if table is None:
            return reading, None
        roles = {"type": table.type_column, "id": table.id_column}
        used = {*roles.values(), *self._slot_names[key]}
        if rows.has_header or len(rows.cells) > 1:
            reading.how["columns"] = {role: name for role, name in roles.items() if name is not None}
            reading.how["unused_columns"] = [name or at for at, name in enumerate(rows.cells, 1) if name not in used]
        try:
            slots = [self._slot_values(name, rows.cells[name]) for name in self._slot_names[key]]
            types = str(table.type) if table.type_column is None else arrow_files.as_text(rows.cells[table.type_column])
            ids = arrow_files.as_text(rows.cells[table.id_column])
        except pa.ArrowException as error:
            return reading, Refusal("columns", f"expected columns of numbers, strings or lists of them: {error}")
        return reading, NodeBatch(rows.source, rows.batch, types, ids, slots)

    def _slot_values(self, name: str, cells: pa.Array) -> SlotValues:
        form = self.forms.get(name, form_of_width(0))
        lists = as_keys(cells, form.separator) if form.kind == "keys" else reals.as_reals(cells, form)
        return SlotValues(name, np.arange(len(cells), dtype=np.int32), lists, cells)


def _key(rows: TableBatch) -> _TableKey:
    """A table goes by the name of its file, or by that of its input if the file is a numbered part."""
    name = PurePosixPath(rows.batch.reading.file).name.partition(".")[0]
    if any(map(str.isdigit, name)):
        name = PurePosixPath(rows.source.name).name.partition(".")[0]
    return id(rows.source), name, tuple(rows.cells)


def _size(rows: NodeBatch | TableBatch) -> int:
    """The bytes that would be freed if the batch did not wait. Vectors of float32 stay where they are anyway."""
    if isinstance(rows, NodeBatch):
        return int(rows.ids.nbytes + sum(slot.lists.nbytes for slot in rows.slots))
    return sum(cells.nbytes for cells in rows.cells.values() if getattr(cells.type, "value_type", None) != pa.float32())


def _all_fit(pieces: Sequence[pa.Array], form: SlotForm) -> bool:
    if form.kind == "keys":
        return True
    return all(reals.all_fit(reals.as_reals(cells, form), form.width) for cells in pieces)
