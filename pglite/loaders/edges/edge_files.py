"""Reads the edge files of one input, whatever their format, as batches of checked ids and attributes."""

from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pglite._core.parsing.cell_parser import CellChunk
from pglite._core.parsing.edge_parser import EdgeChunk
from pglite._support.arrays import strings, to_arrow
from pglite.errors import quoted
from pglite.loaders.edges import matrix_market
from pglite.loaders.edges.edge_cells import CellReader, EdgeBatch, Spaces, settle_id_types
from pglite.loaders.edges.input_reading import InputReading
from pglite.loaders.files import arrow_files
from pglite.loaders.files.batches import arrow_batch, parse_files, text_batch
from pglite.loaders.files.cells import keep_values
from pglite.loaders.files.chunks import TextFile
from pglite.loaders.files.input_file import InputFile
from pglite.loaders.files.listing import each_file
from pglite.loaders.ids import Ids, IdSpace
from pglite.loaders.inputs import EdgeInput
from pglite.loaders.reading import dates, dialects
from pglite.loaders.reading.choice import ENDS, TYPE_ROLES, Choice
from pglite.loaders.reading.delimiters import delimiter_name
from pglite.loaders.reading.header import is_lone_header_candidate
from pglite.loaders.reading.layout import Layout, guess_layout
from pglite.loaders.reading.profiles import Profile, arrow_profile, n_rows_to_profile
from pglite.loaders.reading.schema import EndTypes
from pglite.loaders.report import Findings, Reading, Refusal

# A job parses a chunk on any thread. It returns a function that finishes the batch on the consumer's thread,
# because lines can be numbered only when all the chunks before them have been counted.
_Finish: TypeAlias = Callable[[Reading], list[EdgeBatch]]
_Jobs: TypeAlias = Iterator[Callable[[], _Finish]]


@dataclass(frozen=True, eq=False)
class ReadFile:
    """How one file was taken, for the checks that need all its rows or the other files."""

    reading: Reading
    choice: Choice
    layout: Layout | None = None


@dataclass(frozen=True)
class _TextRules:
    layout: Layout
    choice: Choice
    places: dict[str, int]
    min_fields: int
    max_fields: int
    shape: str  # It tells messages what a row of this file looks like.
    first_line: bytes


class EdgeReader:
    """The reader of one edge input. It decides whether id spaces hold strings, but adds no ids to them."""

    def __init__(
        self,
        source: EdgeInput,
        spaces_of: Callable[[EndTypes], Spaces],
        findings: Findings,
        declared: dict[str, IdSpace] | None = None,
    ) -> None:
        self.files: list[ReadFile] = []
        self.how = InputReading(source, findings, declared or {})
        self._source = source
        self._options = source.options
        self._spaces_of = spaces_of
        self._findings = findings
        self._cells = CellReader(spaces_of)
        self._header_lines: set[bytes] = set()
        self._one_row_files: list[tuple[Reading, TextFile]] = []

    def read(self, n_threads: int) -> Iterator[list[EdgeBatch]]:
        """For each chunk of each file, a batch for each pair of node types in it.

        A file whose only row could be a header is read last, when the other files have shown what their headers are.
        """
        files = each_file(self._source, self._findings)
        yield from self._finished(parse_files(files, self._jobs, self._findings, n_threads))
        yield from self._finished(parse_files(self._one_row_files, self._one_row_jobs, self._findings, n_threads))

    def _finished(self, parsed: Iterable[tuple[Reading, _Finish]]) -> Iterator[list[EdgeBatch]]:
        for reading, finish in parsed:
            try:
                batches = finish(reading)
            except Refusal as refusal:
                self._findings.refuse(reading, refusal)
                continue
            if batches and "ids" not in reading.how and "columns" in reading.how:
                reading.how["ids"] = ["int" if ids.text is None else "string" for ids in batches[0].ends]
            yield batches

    def _jobs(self, reading: Reading, file: InputFile | pa.Table) -> _Jobs:
        if arrow_files.is_arrow(file):
            return self._arrow_jobs(reading, file)
        reading.how = {"format": "text", "compression": file.compression, "encoding": self._options.encoding}
        text = TextFile(file, self._options)
        reading.how["encoding"] = text.encoding
        if self._options.header is None and is_lone_header_candidate(text):
            self._one_row_files.append((reading, text))
            return iter(())
        return self._text_jobs(reading, text, self._source)

    def _one_row_jobs(self, reading: Reading, text: TextFile) -> _Jobs:
        source = self._source
        if text.sample[0].text.removeprefix(BOM_UTF8) in self._header_lines:
            source = replace(source, options=replace(source.options, header=True))
        return self._text_jobs(reading, text, source)

    def _text_jobs(self, reading: Reading, text: TextFile, source: EdgeInput) -> _Jobs:
        parse = self._choose_text_parser(reading, text, source) if text.sample else self._count_lines
        for chunk in text.chunks():
            yield partial(parse, chunk)

    def _choose_text_parser(
        self, reading: Reading, text: TextFile, source: EdgeInput
    ) -> Callable[[bytearray], _Finish]:
        """The function that parses this file's chunks. Any lines above its data are skipped here."""
        layout = guess_layout(text, source, self.how.known)
        header_line = layout.header.line if layout.header else None
        reading.how["format"] = layout.dialect or "text"
        reading.how["delimiter"] = delimiter_name(layout.delimiter)
        reading.how["header"] = header_line.number if header_line else None
        if header_line is not None:
            self._header_lines.add(header_line.text.removeprefix(BOM_UTF8))
        if header_line is not None and not layout.rows:
            text.skip_through(header_line, reading)
            return self._count_lines
        first_line = text.first_line()
        partition = layout.partition(text)
        shape_key = (layout.dialect, tuple(layout.names or ()), layout.width, tuple(partition))
        line = layout.rows[0].line if layout.rows else None
        try:
            choice = self.how.choose(reading, shape_key, partial(layout.profiles, text), line, layout, first_line)
        except Refusal as refusal:
            refusal.line = header_line.number if header_line else line
            raise
        self.files.append(ReadFile(reading, choice, layout))
        last_skipped = layout.count_line.line if layout.count_line else header_line
        if last_skipped is not None:
            text.skip_through(last_skipped, reading)
        elif layout.header is not None:
            text.skip_above_rows(reading)

        places = choice.places
        needed = [place for role, place in places.items() if role in (*ENDS, "weight") and place < layout.width]
        min_fields, max_fields = layout.field_counts(max(needed, default=0) + 1, source.options)
        count = f"at least {min_fields}" if source.options.columns else layout.width
        shape = f"{count} fields (delimiter: {delimiter_name(layout.delimiter)})"
        rules = _TextRules(layout, choice, places, min_fields, max_fields, shape, first_line)
        constants = list(partition.values())
        has_ends_in_file = (
            max(places["source"], places["target"]) < layout.width and places["source"] != places["target"]
        )
        if has_ends_in_file and choice.list_role is None and "source_type" not in places:
            spaces = self._spaces_of(self.how.types)
            as_string = settle_id_types(spaces, *(end.cells for end in choice.ends))
            return partial(self._parse_plain, rules, constants, spaces, as_string)
        n_needed = max((place for place in places.values() if place < layout.width), default=0) + 1
        if layout.dialect != dialects.ADJACENCY:
            rules = replace(rules, min_fields=max(min_fields, n_needed))
        return partial(self._parse_cells, rules, constants)

    def _count_lines(self, text: bytearray) -> _Finish:
        """Account for the lines of a file that has only comments and blank lines."""
        chunk = CellChunk(text, ord(","), 2, 2)

        def finish(reading: Reading) -> list[EdgeBatch]:
            batch = text_batch(chunk, "no row", reading, self._findings)
            batch.skip("blank", batch.good)
            return []

        return finish

    def _parse_plain(
        self, rules: _TextRules, constants: Sequence[str], spaces: Spaces, as_string: tuple[bool, bool], text: bytearray
    ) -> _Finish:
        """The quick way, for rows that have one id at each end and no types of their own."""
        layout = rules.layout
        places = {role: place for role, place in rules.places.items() if role not in ENDS}
        is_matrix = layout.dialect == dialects.MATRIX_MARKET
        if is_matrix and layout.width > 2 and "weight" not in places:
            places["entry"] = 2
        weight = -1
        if places.get("weight", layout.width) < layout.width and rules.choice.roles["weight"].kind != "verdict":
            # A weight that may be a dislike takes the slower way, which allows it to be negative.
            weight = -1 if "rating" in places else places.pop("weight")
        columns = (rules.places["source"], rules.places["target"], weight)
        others = sorted({place for place in places.values() if place < layout.width})
        chunk = EdgeChunk(text, layout.delimiter[0], columns, rules.min_fields, rules.max_fields, as_string, others)
        in_file = {place: strings(*chunk.cells(number)) for number, place in enumerate(others)}
        cells = _by_role(places, in_file.__getitem__, layout, constants, len(chunk.lines))
        check = self.how.attributes.parse(cells)

        def ids_of(side: int) -> Ids:
            if as_string[side]:
                return spaces[side].look_up(Ids(chunk.ends[side], text, chunk.spans[side]))
            return Ids(chunk.ends[side])

        ends = (ids_of(0), ids_of(1))

        def finish(reading: Reading) -> list[EdgeBatch]:
            batch = text_batch(chunk, rules.shape, reading, self._findings)
            attributes = check(batch) if weight < 0 else check(batch)._replace(weights=chunk.weights)
            edges = EdgeBatch(batch, self.how.types, ends, attributes)
            if not is_matrix or layout.count_line is None:
                return [edges]
            shape = layout.count_line.numbers
            return matrix_market.as_entries(edges, cells.get("entry"), rules.first_line, shape, self._options)

        return finish

    def _parse_cells(self, rules: _TextRules, constants: Sequence[str], text: bytearray) -> _Finish:
        layout = rules.layout
        chunk = CellChunk(text, layout.delimiter[0], rules.min_fields, rules.max_fields)
        all_cells = strings(chunk.cell_offsets, chunk.cell_bytes)
        row_starts = chunk.row_offsets[:-1]

        def column_at(place: int) -> pa.Array:
            if layout.dialect != dialects.ADJACENCY or not place:
                return all_cells.take(to_arrow(row_starts + place))
            is_neighbor = np.ones(len(all_cells), np.bool_)
            is_neighbor[row_starts] = False
            return keep_values(pa.LargeListArray.from_arrays(to_arrow(chunk.row_offsets), all_cells), is_neighbor)

        cells = _by_role(rules.places, column_at, layout, constants, len(row_starts))
        check = self.how.attributes.parse(cells)

        def finish(reading: Reading) -> list[EdgeBatch]:
            batch = text_batch(chunk, rules.shape, reading, self._findings)
            return self._cells.read(batch, cells, check(batch), self.how.types, rules.choice.list_role)

        return finish

    def _arrow_jobs(self, reading: Reading, file: InputFile | pa.Table) -> _Jobs:
        options = self._options
        with arrow_files.open_arrow(file, options) as table:
            reading.how = {"format": table.format}
            # A warm start takes the options over from the last run, whose file may have been text.
            allowed = [(None, None), *((each.delimiter, each.header) for each in self._source.known_schemas())]
            is_old_model = self._source.schema is not None and not self._source.schema.edges
            if (options.delimiter, options.header) not in allowed and not is_old_model:
                raise Refusal("format", f"--delimiter and --header are for text, and this is {table.format}")
            names = table.schema.names
            if len(names) < self._source.fewest_columns and table.head.num_rows:
                raise Refusal("columns", f"expected a source and a target column, found {len(names)} columns")
            if not table.head.num_rows:
                return
            partition = file.partition if isinstance(file, InputFile) else {}

            def profiles() -> list[Profile]:
                named = zip(names, table.head[: n_rows_to_profile(len(names))].columns, strict=True)
                return [arrow_profile(name, column, is_partition=name in partition) for name, column in named]

            choice = self.how.choose(reading, (table.format, tuple(names)), profiles)
            _check_column_types(table.schema, choice)
            self.files.append(ReadFile(reading, choice))
            places = choice.places
            columns = sorted(set(places.values()))
            for rows in table.batches(columns):
                cells = {role: rows.column(columns.index(place)) for role, place in places.items()}
                yield partial(self._take_arrow, choice, rows, cells)

    def _take_arrow(self, choice: Choice, rows: pa.RecordBatch, cells: dict[str, pa.Array]) -> _Finish:
        check = self.how.attributes.parse(cells)

        def finish(reading: Reading) -> list[EdgeBatch]:
            batch = arrow_batch(rows, reading, self._findings)
            return self._cells.read(batch, cells, check(batch), self.how.types, choice.list_role)

        return finish


def _by_role(
    places: dict[str, int], column_at: Callable[[int], pa.Array], layout: Layout, constants: Sequence[str], n_rows: int
) -> dict[str, pa.Array]:
    """The cells of each role. The `constants` that a folder's name holds follow the file's own columns."""
    cells = {}
    for role, place in places.items():
        is_constant = place >= layout.width
        cells[role] = (
            arrow_files.constant_column(constants[place - layout.width], n_rows) if is_constant else column_at(place)
        )
        if layout.delimiter == b";" and role in ("weight", "rating") and not is_constant:
            cells[role] = pc.replace_substring(cells[role], ",", ".")
    return cells


def _check_column_types(schema: pa.Schema, choice: Choice) -> None:
    for role, place in choice.places.items():
        field = schema.field(place)
        if role == choice.list_role and arrow_files.is_list(field.type):
            field = field.with_type(field.type.value_type)
        kind = arrow_files.value_type(field.type)
        if pa.types.is_boolean(kind) and role in (*ENDS, *TYPE_ROLES):
            raise Refusal("columns", f"expected numbers or strings in the column {quoted(field.name)}, found {kind}")
        if not (pa.types.is_boolean(kind) or (role == "time" and dates.is_dated(kind))):
            arrow_files.require_scalar(field)
