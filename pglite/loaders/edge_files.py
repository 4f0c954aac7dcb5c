"""Reads the edge files of one input, whatever their format, as batches of checked ids and weights."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from pglite._arrays import Floats, string_buffers, to_numpy
from pglite._core.edge_parser import EdgeChunk
from pglite._core.text import Fault, is_number, read_reals
from pglite.config import InputOptions
from pglite.loaders import arrow_files, guess_warnings
from pglite.loaders.batches import RowBatch, arrow_batch, parse_files, text_batch
from pglite.loaders.chunks import TextFile
from pglite.loaders.columns import are_strings, choose_columns, is_index
from pglite.loaders.ids import Ids, IdSpace, ids_from_text
from pglite.loaders.inputs import EdgeInput, InputFile, each_file
from pglite.loaders.layout import Layout, delimiter_name, guess_layout
from pglite.loaders.report import Findings, Reading, Refusal


@dataclass(frozen=True)
class EdgeBatch:
    batch: RowBatch
    ends: tuple[Ids, Ids]
    weights: Floats | None


@dataclass(frozen=True)
class FirstRow:
    """The first row of a file of string ids, taken for an edge although it might be a header."""

    file: str
    line: int
    ids: tuple[bytes, bytes]


Parsed = Callable[[Reading], EdgeBatch]  # finishes on the consumer's thread, where lines can be numbered


class EdgeReader:
    def __init__(self, source: EdgeInput, spaces: tuple[IdSpace, IdSpace], findings: Findings) -> None:
        self.first_rows: list[FirstRow] = []
        self.headers: set[tuple[bytes, bytes]] = set()  # the names over the id columns
        self._source = source
        self._options = source.options
        self._spaces = spaces
        self._findings = findings
        self._header_lines: set[bytes] = set()
        self._one_row_files: list[tuple[Reading, TextFile]] = []

    def read(self, n_threads: int) -> Iterator[EdgeBatch]:
        # The second round starts only when the first has filled the list.
        for files in (each_file(self._source, self._findings), self._one_row_files):
            for reading, parsed in parse_files(files, self._jobs, self._findings, n_threads):
                yield parsed(reading)

    def _jobs(self, reading: Reading, file: InputFile | TextFile | pa.Table) -> Iterator[Callable[[], Parsed]]:
        if isinstance(file, TextFile):
            is_header = file.sample[0].text.removeprefix(BOM_UTF8) in self._header_lines
            return self._text_jobs(reading, file, replace(self._options, header=True) if is_header else self._options)
        if arrow_files.is_arrow(file):
            return self._arrow_jobs(reading, file)
        reading.how = {"format": "text", "compression": file.compression, "encoding": self._options.encoding}
        text = TextFile(file, self._options)
        if len(text.sample) == 1 and self._options.header is None and not re.search(rb"\b\d", text.sample[0].text):
            self._one_row_files.append((reading, text))  # an empty part's header, if the other parts have it too
            return iter(())
        return self._text_jobs(reading, text, self._options)

    def _text_jobs(self, reading: Reading, text: TextFile, options: InputOptions) -> Iterator[Callable[[], Parsed]]:
        if text.starts_with(b"%%MatrixMarket"):
            raise Refusal("format", "expected an edge list, found Matrix Market; remove its banner and size lines", 1)
        # Without a sample there are only comments and blank lines, which are still counted.
        layout = (
            guess_layout(text, options) if text.sample else Layout(b",", None, False, None, 2, (0, 1, -1), 2, 2, [])
        )
        source, target, _ = layout.columns
        as_string = self._settle([(row[source], row[target]) for _, row in layout.rows])
        if text.sample:
            header_line = layout.header and layout.header.number
            reading.how |= {"delimiter": delimiter_name(layout.delimiter), "header": header_line}
            self._record(reading, guess_warnings.text_columns(layout), as_string)
            self._warn(reading, guess_warnings.about_text(text, layout, self._source, any(as_string)))
        if layout.header:
            text.skip_through(layout.header, reading)
            self._header_lines.add(layout.header.text.removeprefix(BOM_UTF8))
        elif options.header is None and not layout.names and all(as_string) and len(layout.rows) > 1:
            number, row = layout.rows[0]
            if not any(map(is_number, row)):
                self.first_rows.append(FirstRow(reading.file, number, (row[source], row[target])))
        for chunk in text.chunks():
            yield partial(self._parse_text, chunk, layout, as_string)

    def _parse_text(self, text: bytearray, layout: Layout, as_string: tuple[bool, bool]) -> Parsed:
        chunk = EdgeChunk(text, layout.delimiter[0], layout.columns, layout.min_fields, layout.max_fields, as_string)
        source, target = (
            Ids(chunk.ends[side], text, chunk.spans[side]) if as_string[side] else Ids(chunk.ends[side])
            for side in (0, 1)
        )
        weights = chunk.weights if self._options.weighted else None
        count = f"at least {layout.min_fields}" if self._options.columns else layout.width
        shape = f"{count} fields (delimiter: {delimiter_name(layout.delimiter)})"
        return lambda reading: EdgeBatch(text_batch(chunk, shape, reading, self._findings), (source, target), weights)

    def _arrow_jobs(self, reading: Reading, file: InputFile | pa.Table) -> Iterator[Callable[[], Parsed]]:
        options = self._options
        with arrow_files.open_arrow(file) as table:
            reading.how = {"format": table.format}
            if options.delimiter is not None or options.header is not None:
                raise Refusal("format", f"--delimiter and --header are for text, and this is {table.format}")
            names, kinds = table.schema.names, table.schema.types
            if len(names) < 2:
                raise Refusal("columns", f"expected a source and a target column, found {len(names)} columns")
            columns = choose_columns(names, len(names), options.columns, options.weighted)
            used = [column for column in columns if column >= 0]
            for column in used:
                arrow_files.require_scalar(table.schema.field(column))
            for number, rows in enumerate(table.batches(used)):
                as_string = self._settle_arrow(rows)
                if number == 0:
                    numeric = list(map(arrow_files.is_numeric, kinds))
                    filled = [not is_index(name) for name in names]
                    self._record(reading, guess_warnings.Columns(names, columns, filled, numeric, None), as_string)
                yield partial(self._parse_arrow, rows, as_string)

    def _settle_arrow(self, rows: pa.RecordBatch) -> tuple[bool, bool]:
        first = [arrow_files.as_text(column[:50]).cast(pa.large_binary()).to_pylist() for column in rows.columns[:2]]
        for side in range(2):
            if pa.types.is_floating(rows.schema.types[side]):  # never text, however it prints
                first[side] = [b"0"] * len(first[side])
        return self._settle(list(zip(*first, strict=True)))

    def _parse_arrow(self, rows: pa.RecordBatch, as_string: tuple[bool, bool]) -> Parsed:
        ends, checks = [], []
        for column, is_string in zip(rows.columns, as_string, strict=False):
            if not is_string and pa.types.is_integer(column.type) and not column.null_count:
                values = to_numpy(column)
                if values.min() >= 0:
                    ends.append(Ids(values.astype(np.uint64, copy=False)))
                    continue
            texts = arrow_files.as_text(column)
            ids, faults = ids_from_text(texts, is_string)
            if is_string and pa.types.is_floating(column.type):  # NaN and rounded numbers are no names either
                faults = ids_from_text(texts, False)[1]
            ends.append(ids)
            checks.append((faults, texts))
        weights = None
        if self._options.weighted:
            column = rows.column(2)
            if pa.types.is_floating(column.type) and not column.null_count:
                exact = to_numpy(column.cast(pa.float64()))
            else:
                exact = read_reals(*string_buffers(arrow_files.as_text(column)))
            with np.errstate(all="ignore"):
                weights = exact.astype(np.float32)
            bad = ~((exact == 0) | ((weights > 0) & np.isfinite(weights)))
            if bad.any():
                checks.append(((bad * Fault.BAD_WEIGHT.value).astype(np.uint8), arrow_files.as_text(column)))

        def finish(reading: Reading) -> EdgeBatch:
            batch = arrow_batch(rows, reading, self._findings)
            for faults, texts in checks:
                batch.reject_faults(faults, texts)
            return EdgeBatch(batch, (ends[0], ends[1]), weights)

        return finish

    def _settle(self, rows: Sequence[Sequence[bytes]]) -> tuple[bool, bool]:
        """Whether each end's ids are strings. The first data row decides for a space that has no type yet."""
        source, target = self._spaces
        if rows:
            guess = are_strings(rows) or [True, True]
            source.settle(any(guess) if source is target else guess[0])
            target.settle(guess[1])
        return bool(source.is_string), bool(target.is_string)

    def _record(self, reading: Reading, columns: guess_warnings.Columns, as_string: tuple[bool, bool]) -> None:
        roles = zip(("source", "target", "weight"), columns.chosen, strict=True)
        reading.how |= {
            "columns": {role: columns.label(column) for role, column in roles if column >= 0},
            "unused_columns": list(map(columns.label, columns.unused)),
            "ids": ["string" if is_string else "int" for is_string in as_string],
        }
        self._warn(reading, guess_warnings.about_columns(columns, self._source))
        source, target = (columns.name(column).encode() for column in columns.chosen[:2])
        if source and target:
            if (target, source) in self.headers and source != target:
                message = "another file has these id columns in the other order; name them with --columns"
                self._warn(reading, [("column-guess", columns.line, message)])
            self.headers.add((source, target))

    def _warn(self, reading: Reading, found: Iterable[guess_warnings.GuessWarning]) -> None:
        for code, line, message in found:
            self._findings.add("warning", code, reading.file, line, message)
