"""Reads the edge files of one input, whatever their format, as batches of checked ids and weights."""

from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from pglite._arrays import strings, to_arrow
from pglite._core.cell_parser import CellChunk
from pglite._core.edge_parser import EdgeChunk
from pglite.config import InputOptions
from pglite.loaders.edges.edge_cells import CellReader, EdgeBatch, Spaces, settle_id_types
from pglite.loaders.files import arrow_files
from pglite.loaders.files.batches import arrow_batch, parse_files, text_batch
from pglite.loaders.files.cells import keep_values
from pglite.loaders.files.chunks import TextFile
from pglite.loaders.files.input_file import InputFile
from pglite.loaders.files.listing import each_file
from pglite.loaders.ids import Ids
from pglite.loaders.inputs import EdgeInput
from pglite.loaders.reading import dialects
from pglite.loaders.reading.chooser import Choice, Doubt, choose
from pglite.loaders.reading.delimiters import delimiter_name, filled_width
from pglite.loaders.reading.header import is_lone_header_candidate
from pglite.loaders.reading.layout import Layout, guess_layout, text_doubts
from pglite.loaders.reading.profiles import ColumnSample, arrow_sample
from pglite.loaders.reading.schema import EndTypes
from pglite.loaders.reading.times import require_times
from pglite.loaders.report import Findings, Reading, Refusal

# A job parses a chunk on any thread. It returns a function that finishes the batch on the consumer's thread,
# because lines can be numbered only when all the chunks before them have been counted.
_Finish: TypeAlias = Callable[[Reading], list[EdgeBatch]]
_Jobs: TypeAlias = Iterator[Callable[[], _Finish]]

_PLAIN_ROLES = {"source", "target", "weight"}


@dataclass(frozen=True, eq=False)
class ReadFile:
    """How one file was taken, for the checks that need all its rows or the other files."""

    reading: Reading
    choice: Choice
    layout: Layout | None = None
    first_line: bytes = b""


@dataclass(frozen=True)
class _TextRules:
    layout: Layout
    choice: Choice
    min_fields: int
    max_fields: int
    shape: str  # It tells messages what a row of this file looks like.


class EdgeReader:
    """The reader of one edge input. It decides whether id spaces hold strings, but adds no ids to them."""

    def __init__(
        self,
        source: EdgeInput,
        spaces_of: Callable[[EndTypes], Spaces],
        findings: Findings,
        *,
        may_lack_times: bool = False,
    ) -> None:
        self.files: list[ReadFile] = []
        self._source = source
        self._options = source.options
        self._spaces_of = spaces_of
        self._findings = findings
        self._may_lack_times = may_lack_times
        self._cells = CellReader(source.types, spaces_of)
        self._choices: dict[object, Choice] = {}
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
        return self._text_jobs(reading, text, self._options)

    def _one_row_jobs(self, reading: Reading, text: TextFile) -> _Jobs:
        options = self._options
        if text.sample[0].text.removeprefix(BOM_UTF8) in self._header_lines:
            options = replace(options, header=True)
        return self._text_jobs(reading, text, options)

    def _text_jobs(self, reading: Reading, text: TextFile, options: InputOptions) -> _Jobs:
        parse = self._choose_text_parser(reading, text, options) if text.sample else self._count_lines
        for chunk in text.chunks():
            yield partial(parse, chunk)

    def _choose_text_parser(
        self, reading: Reading, text: TextFile, options: InputOptions
    ) -> Callable[[bytearray], _Finish]:
        """The function that parses this file's chunks. Any lines above its data are skipped here."""
        layout = guess_layout(text, options)
        header_line = layout.header.line if layout.header else None
        reading.how["format"] = layout.dialect or "text"
        reading.how["delimiter"] = delimiter_name(layout.delimiter)
        reading.how["header"] = header_line.number if header_line else None
        partition = layout.partition(text)
        shape_key = (layout.dialect, tuple(layout.names or ()), layout.width, tuple(partition))
        first_row = layout.rows[0].line if layout.rows else None
        try:
            choice = self._choose(reading, shape_key, partial(layout.samples, text), first_row)
        except Refusal as refusal:
            refusal.line = header_line.number if header_line else first_row
            raise
        self._warn(reading, text_doubts(text, layout, choice, options), None)
        self.files.append(ReadFile(reading, choice, layout, text.first_line()))
        if layout.last_skipped is not None:
            text.skip_through(layout.last_skipped, reading)
        if header_line is not None:
            self._header_lines.add(header_line.text.removeprefix(BOM_UTF8))

        min_fields, max_fields = layout.field_counts(choice, options)
        count = f"at least {min_fields}" if options.columns else layout.width
        shape = f"{count} fields (delimiter: {delimiter_name(layout.delimiter)})"
        rules = _TextRules(layout, choice, min_fields, max_fields, shape)
        in_file = max(choice.roles.values()) < layout.width
        if choice.roles.keys() <= _PLAIN_ROLES and choice.list_role is None and in_file:
            spaces = self._spaces_of(self._source.types)
            return partial(self._parse_plain, rules, spaces, self._settle_from_sample(rules))
        return partial(self._parse_cells, rules, list(partition.values()))

    def _settle_from_sample(self, rules: _TextRules) -> tuple[bool, bool]:
        source = rules.choice.roles["source"]
        target = rules.choice.roles["target"]
        first_ids = []
        for _, fields in rules.layout.rows:
            if len(fields) >= rules.min_fields and filled_width(fields) <= rules.max_fields:
                first_ids.append((fields[source], fields[target]))
        return settle_id_types(self._spaces_of(self._source.types), first_ids)

    def _count_lines(self, text: bytearray) -> _Finish:
        """Account for the lines of a file that has only comments and blank lines."""
        chunk = CellChunk(text, ord(","), 2, 2)

        def finish(reading: Reading) -> list[EdgeBatch]:
            batch = text_batch(chunk, "no row", reading, self._findings)
            batch.skip("blank", batch.good)
            return []

        return finish

    def _parse_plain(self, rules: _TextRules, spaces: Spaces, as_string: tuple[bool, bool], text: bytearray) -> _Finish:
        """The quick way, for rows from which only two ids and a weight are taken."""
        roles = rules.choice.roles
        columns = (roles["source"], roles["target"], roles.get("weight", -1))
        chunk = EdgeChunk(text, rules.layout.delimiter[0], columns, rules.min_fields, rules.max_fields, as_string)

        def ids_of(side: int) -> Ids:
            if as_string[side]:
                return spaces[side].look_up(Ids(chunk.ends[side], text, chunk.spans[side]))
            return Ids(chunk.ends[side])

        ends = (ids_of(0), ids_of(1))

        def finish(reading: Reading) -> list[EdgeBatch]:
            batch = text_batch(chunk, rules.shape, reading, self._findings)
            weights = chunk.weights if "weight" in roles else None
            return [EdgeBatch(batch, self._source.types, ends, weights)]

        return finish

    def _parse_cells(self, rules: _TextRules, partition: Sequence[str], text: bytearray) -> _Finish:
        layout = rules.layout
        chunk = CellChunk(text, layout.delimiter[0], rules.min_fields, rules.max_fields)
        all_cells = strings(chunk.cell_offsets, chunk.cell_bytes)
        row_starts = chunk.row_offsets[:-1]
        cells = {}
        for role, column in rules.choice.roles.items():
            if layout.dialect == dialects.ADJACENCY and role == "target":
                is_neighbor = np.ones(len(all_cells), np.bool_)
                is_neighbor[row_starts] = False
                rows = pa.LargeListArray.from_arrays(to_arrow(chunk.row_offsets), all_cells)
                cells[role] = keep_values(rows, is_neighbor)
            elif column < layout.width:
                cells[role] = all_cells.take(to_arrow(row_starts + column))
            else:
                cells[role] = arrow_files.constant_column(partition[column - layout.width], len(row_starts))
        if layout.delimiter == b";" and "weight" in cells:
            cells["weight"] = pc.replace_substring(cells["weight"], ",", ".")

        def finish(reading: Reading) -> list[EdgeBatch]:
            batch = text_batch(chunk, rules.shape, reading, self._findings)
            return self._cells.read(batch, cells, rules.choice.list_role)

        return finish

    def _arrow_jobs(self, reading: Reading, file: InputFile | pa.Table) -> _Jobs:
        options = self._options
        with arrow_files.open_arrow(file, options) as table:
            reading.how = {"format": table.format}
            if (options.delimiter is not None or options.header is not None) and not self._source.layout_is_kept:
                raise Refusal("format", f"--delimiter and --header are for text, and this is {table.format}")
            names = table.schema.names
            if len(names) < 2 and table.head.num_rows:
                raise Refusal("columns", f"expected a source and a target column, found {len(names)} columns")
            if not table.head.num_rows:
                return
            partition = file.partition if isinstance(file, InputFile) else {}

            def samples() -> list[ColumnSample]:
                named = zip(names, table.head.columns, strict=True)
                return [arrow_sample(name, column, is_partition=name in partition) for name, column in named]

            choice = self._choose(reading, (table.format, tuple(names)), samples, None)
            _check_column_types(table.schema, choice)
            self.files.append(ReadFile(reading, choice))
            for rows in table.batches(list(choice.roles.values())):
                yield partial(self._take_arrow, choice, rows)

    def _take_arrow(self, choice: Choice, rows: pa.RecordBatch) -> _Finish:
        def finish(reading: Reading) -> list[EdgeBatch]:
            cells = dict(zip(choice.roles, rows.columns, strict=True))
            return self._cells.read(arrow_batch(rows, reading, self._findings), cells, choice.list_role)

        return finish

    def _choose(
        self, reading: Reading, shape_key: object, samples: Callable[[], Sequence[ColumnSample]], line: int | None
    ) -> Choice:
        """A file's columns. Parts of one shape get one choice, from the first that has rows."""
        choice = self._choices.get(shape_key)
        if choice is None:
            choice = choose(samples(), self._source, may_lack_times=self._may_lack_times)
            if any(sample.kind != "empty" for sample in choice.samples if not sample.is_partition):
                self._choices[shape_key] = choice
                self._warn(reading, choice.doubts, line)
        if self.files and ("time" in choice.roles) != ("time" in self.files[0].choice.roles):
            raise Refusal("columns", "expected the column of --holdout-by in all parts, found it only in some")
        reading.how["columns"] = choice.labels()
        reading.how["unused_columns"] = list(map(choice.label, choice.unused))
        return choice

    def _warn(self, reading: Reading, doubts: Iterable[Doubt], line: int | None) -> None:
        for doubt in doubts:
            self._findings.add("warning", doubt.code, reading.file, doubt.line or line, doubt.message)


def _check_column_types(schema: pa.Schema, choice: Choice) -> None:
    for role, column in choice.roles.items():
        field = schema.field(column)
        if role == "time":
            require_times(field)
        elif role == choice.list_role and arrow_files.is_list(field.type):
            arrow_files.require_scalar(field.with_type(field.type.value_type))
        else:
            arrow_files.require_scalar(field)
