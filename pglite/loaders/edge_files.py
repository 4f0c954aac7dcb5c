"""Reads the edge files of one input, whatever their format, as batches of checked ids and weights."""

from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from msgspec.structs import replace
from numpy.typing import NDArray

from pglite._arrays import Floats, string_buffers, to_numpy
from pglite._core.edge_parser import EdgeChunk
from pglite._core.text import Fault, is_number, read_reals
from pglite.config import InputOptions
from pglite.loaders import arrow_files, guess_warnings
from pglite.loaders.batches import RowBatch, arrow_batch, parse_files, text_batch
from pglite.loaders.chunks import SAMPLE_ROWS, TextFile
from pglite.loaders.columns import choose_columns, is_index, time_column
from pglite.loaders.delimiters import delimiter_name
from pglite.loaders.guess_warnings import EdgeColumns, GuessWarning
from pglite.loaders.header import is_lone_header_candidate
from pglite.loaders.id_types import are_strings
from pglite.loaders.ids import Ids, IdSpace, ids_from_text
from pglite.loaders.inputs import EdgeInput, InputFile, each_file
from pglite.loaders.layout import Layout, guess_layout
from pglite.loaders.report import Findings, Reading, Refusal
from pglite.loaders.times import TimeChecker, Times, read_times, require_times, text_cells


@dataclass(frozen=True)
class EdgeBatch:
    """The sources, targets and weights of a batch of rows."""

    batch: RowBatch
    ends: tuple[Ids, Ids]
    weights: Floats | None
    times: NDArray[np.float64] | None = None


@dataclass(frozen=True)
class FirstRow:
    """The first row of a file of string ids, taken for an edge although it might be a header."""

    file: str
    line: int
    ids: tuple[bytes, bytes]


# A job parses a chunk on any thread. It returns a function that finishes the batch on the consumer's thread,
# because lines can be numbered only when all the chunks before them have been counted.
_Finish = Callable[[Reading], EdgeBatch]
_Jobs = Iterator[Callable[[], _Finish]]
# A column's check is a Fault for each row, and the texts to quote in messages.
_Check = tuple[NDArray[np.uint8], pa.Array]


class EdgeReader:
    """The reader of one edge input. It decides whether the two id spaces hold strings, but adds no ids to them."""

    def __init__(
        self, source: EdgeInput, spaces: tuple[IdSpace, IdSpace], findings: Findings, *, may_lack_times: bool = False
    ) -> None:
        self._may_lack_times = may_lack_times
        self._has_times: bool | None = None
        self._time_checker = TimeChecker()
        self.first_rows: list[FirstRow] = []
        self.id_column_names: set[tuple[bytes, bytes]] = set()
        self._source = source
        self._options = source.options
        self._spaces = spaces
        self._findings = findings
        self._header_lines: set[bytes] = set()
        self._one_row_files: list[tuple[Reading, TextFile]] = []

    def read(self, n_threads: int) -> Iterator[EdgeBatch]:
        """The batches of all files.

        A file whose only row could be a header is read last, when the other files have shown what their headers are.
        """
        files = each_file(self._source, self._findings)
        for reading, finish in parse_files(files, self._jobs, self._findings, n_threads):
            yield finish(reading)
        for reading, finish in parse_files(self._one_row_files, self._one_row_jobs, self._findings, n_threads):
            yield finish(reading)

    def _jobs(self, reading: Reading, file: InputFile | pa.Table) -> _Jobs:
        if arrow_files.is_arrow(file):
            return self._arrow_jobs(reading, file)
        reading.how = {"format": "text", "compression": file.compression, "encoding": self._options.encoding}
        text = TextFile(file, self._options)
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
        if text.starts_with(b"%%MatrixMarket"):
            raise Refusal("format", "expected an edge list, found Matrix Market; remove its banner and size lines", 1)
        layout = guess_layout(text, options)
        header_line = layout.header_line
        source, target, _ = layout.columns
        first_ids = [(row.fields[source], row.fields[target]) for row in layout.rows]
        as_string = self._settle_id_types(first_ids)
        time = -1
        if text.sample:
            time = self._time_column(layout.names, layout.width, layout.columns)
            reading.how["delimiter"] = delimiter_name(layout.delimiter)
            reading.how["header"] = header_line.number if header_line else None
            self._record_columns(reading, guess_warnings.text_columns(layout, time), as_string)
            self._warn(reading, guess_warnings.about_text(text, layout, self._source, any(as_string)))
        if header_line:
            text.skip_through(header_line, reading)
            self._header_lines.add(header_line.text.removeprefix(BOM_UTF8))
        elif options.header is None and not layout.names and all(as_string) and len(layout.rows) > 1:
            first_row = layout.rows[0]
            if not any(map(is_number, first_row.fields)):
                self.first_rows.append(FirstRow(reading.file, first_row.line, first_ids[0]))
        for chunk in text.chunks():
            yield partial(self._parse_text, chunk, layout, as_string, time)

    def _parse_text(self, text: bytearray, layout: Layout, as_string: tuple[bool, bool], time: int) -> _Finish:
        untouched = text.copy() if time >= 0 else None  # The parser removes doubled quotes in place.
        chunk = EdgeChunk(text, layout.delimiter[0], layout.columns, layout.min_fields, layout.max_fields, as_string)
        times = None if untouched is None else read_times(text_cells(untouched, layout, time, chunk.lines))

        def ids_of(side: int) -> Ids:
            if as_string[side]:
                return Ids(chunk.ends[side], text, chunk.spans[side])
            return Ids(chunk.ends[side])

        ends = (ids_of(0), ids_of(1))
        weights = chunk.weights if self._options.weighted else None
        count = f"at least {layout.min_fields}" if self._options.columns else layout.width
        shape = f"{count} fields (delimiter: {delimiter_name(layout.delimiter)})"

        def finish(reading: Reading) -> EdgeBatch:
            batch = text_batch(chunk, shape, reading, self._findings)
            return EdgeBatch(batch, ends, weights, self._checked(times, batch))

        return finish

    def _arrow_jobs(self, reading: Reading, file: InputFile | pa.Table) -> _Jobs:
        options = self._options
        with arrow_files.open_arrow(file) as table:
            reading.how = {"format": table.format}
            if options.delimiter is not None or options.header is not None:
                raise Refusal("format", f"--delimiter and --header are for text, and this is {table.format}")
            names = table.schema.names
            if len(names) < 2:
                raise Refusal("columns", f"expected a source and a target column, found {len(names)} columns")
            chosen = choose_columns(names, len(names), options.columns, options.weighted)
            used = [column for column in chosen if column >= 0]
            for column in used:
                arrow_files.require_scalar(table.schema.field(column))
            time = self._time_column(names, len(names), chosen)
            if time >= 0:
                require_times(table.schema.field(time))
                used.append(time)
            for number, rows in enumerate(table.batches(used)):
                sources = _first_ids(rows.column(0))
                targets = _first_ids(rows.column(1))
                as_string = self._settle_id_types(list(zip(sources, targets, strict=True)))
                if number == 0:
                    has_values = [not is_index(name) for name in names]
                    is_numeric = list(map(arrow_files.is_numeric, table.schema.types))
                    columns = EdgeColumns(names, chosen, has_values, is_numeric, None, time)
                    self._record_columns(reading, columns, as_string)
                yield partial(self._parse_arrow, rows, as_string)

    def _parse_arrow(self, rows: pa.RecordBatch, as_string: tuple[bool, bool]) -> _Finish:
        sources, source_check = _arrow_ids(rows.column(0), as_string[0])
        targets, target_check = _arrow_ids(rows.column(1), as_string[1])
        checks = [source_check, target_check]
        weights = None
        if self._options.weighted:
            weights, weight_check = _arrow_weights(rows.column(2))
            checks.append(weight_check)
        times = read_times(rows.columns[-1]) if self._has_times else None

        def finish(reading: Reading) -> EdgeBatch:
            batch = arrow_batch(rows, reading, self._findings)
            for check in checks:
                if check is not None:
                    batch.reject_faults(*check)
            return EdgeBatch(batch, (sources, targets), weights, self._checked(times, batch))

        return finish

    def _time_column(self, names: Sequence[str] | None, width: int, chosen: Sequence[int]) -> int:
        """A file's column of times, or -1. Either all files of an input have one, or none has."""
        if self._source.time_column is None:
            return -1
        try:
            column = time_column(self._source.time_column, names, width, chosen)
        except Refusal:
            if self._has_times or not self._may_lack_times:
                raise
            self._has_times = False
            return -1
        if self._has_times is False:
            raise Refusal("columns", "expected the column of --holdout-by in all parts, found it only in some")
        self._has_times = True
        return column

    def _checked(self, times: Times | None, batch: RowBatch) -> NDArray[np.float64] | None:
        if times is None:
            return None
        self._time_checker.check(times, batch)
        return times.values

    def _settle_id_types(self, rows: Sequence[Sequence[bytes]]) -> tuple[bool, bool]:
        """Whether each end's ids are strings. The first data row decides for a space that has no type yet."""
        source_space, target_space = self._spaces
        if rows:
            guess = are_strings(rows) or [True, True]
            if source_space is target_space:
                source_space.settle(any(guess))
            else:
                source_space.settle(guess[0])
                target_space.settle(guess[1])
        return bool(source_space.is_string), bool(target_space.is_string)

    def _record_columns(self, reading: Reading, columns: EdgeColumns, as_string: tuple[bool, bool]) -> None:
        """Put the choice of columns in the report, with warnings if it is uncertain."""
        reading.how["columns"] = columns.labels_by_role()
        reading.how["unused_columns"] = list(map(columns.label, columns.unused))
        reading.how["ids"] = ["string" if is_string else "int" for is_string in as_string]
        self._warn(reading, guess_warnings.about_columns(columns, self._source))
        source = columns.name(columns.chosen[0]).encode()
        target = columns.name(columns.chosen[1]).encode()
        if source and target:
            if (target, source) in self.id_column_names and source != target:
                message = "another file has these id columns in the other order; name them with --columns"
                self._findings.add("warning", "column-guess", reading.file, columns.first_data_line, message)
            self.id_column_names.add((source, target))

    def _warn(self, reading: Reading, warnings: Iterable[GuessWarning]) -> None:
        for warning in warnings:
            self._findings.add("warning", warning.code, reading.file, warning.line, warning.message)


def _first_ids(column: pa.Array) -> list[bytes]:
    """The first ids of a column as text, from which their type is guessed."""
    first = column[:SAMPLE_ROWS]
    if pa.types.is_floating(column.type):
        # A float is never a string id, however it prints.
        return [b"0"] * len(first)
    return list(arrow_files.as_text(first).cast(pa.large_binary()).to_pylist())


def _arrow_ids(column: pa.Array, as_string: bool) -> tuple[Ids, _Check | None]:
    """The ids in a column and their check, which is None if they are known to be good."""
    if not as_string and pa.types.is_integer(column.type) and not column.null_count:
        values = to_numpy(column)
        if values.min() >= 0:
            return Ids(values.astype(np.uint64, copy=False)), None
    texts = arrow_files.as_text(column)
    ids, faults = ids_from_text(texts, as_string)
    if as_string and pa.types.is_floating(column.type):
        # NaN and rounded numbers make no good string ids either, so floats must pass as integers.
        _, faults = ids_from_text(texts, as_string=False)
    return ids, (faults, texts)


def _arrow_weights(column: pa.Array) -> tuple[Floats, _Check | None]:
    """The weights in a column and their check, which is None if all are 0 or a positive float32."""
    if pa.types.is_floating(column.type) and not column.null_count:
        exact = to_numpy(column.cast(pa.float64()))
    else:
        exact = read_reals(*string_buffers(arrow_files.as_text(column)))
    with np.errstate(all="ignore"):
        weights = exact.astype(np.float32)
    is_positive = (weights > 0) & np.isfinite(weights)
    is_good = is_positive | (exact == 0)
    if is_good.all():
        return weights, None
    faults = np.where(is_good, Fault.FINE, Fault.BAD_WEIGHT).astype(np.uint8)
    return weights, (faults, arrow_files.as_text(column))
