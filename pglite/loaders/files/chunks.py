"""Reads a text file as chunks of whole UTF-8 rows, and keeps a sample of its first rows to guess from."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

import pyarrow as pa

from pglite._core.parsing.text import Limit, row_at, starts_comment, whole_rows
from pglite.loaders.files.foreign_formats import refuse_by_content, refuse_by_name
from pglite.loaders.files.input_file import InputFile
from pglite.loaders.report import Reading, Refusal
from pglite.options.inputs import InputOptions

CHUNK_BYTES = 1 << 20
SAMPLE_ROWS = 50

_UNKNOWN_DELIMITER = b"\0"
_MAX_HEAD_BYTES = 16 * Limit.MAX_LINE_BYTES
# A shop writes its orders as #1001. Where most lines at the start of a file begin so, they are no comments.
_ORDER_NUMBER = re.compile(rb"(?m)^#\d{4,}(?=[,;\t|])")
_START_BYTES = 1 << 16
_EMPTY_ROW = re.compile(rb'(?:\xef\xbb\xbf)?[ \t,;|"]*')


class BadLine(Refusal):
    """A refusal that applies to the line after the last chunk."""


class SampleLine(NamedTuple):
    """A line near the start of a file: its number from 1, its text, and the offset at which the next line starts."""

    number: int
    text: bytes
    end: int


class TextFile:
    """A text file that is being read. `sample` holds its first lines that are neither blank nor comments.

    The file is read only once, since it may be a pipe. The chunks that were read for the sample wait in `_head`.
    """

    def __init__(self, file: InputFile, options: InputOptions) -> None:
        refuse_by_name(file)
        self.file = file
        self.encoding = options.encoding
        self.sample: list[SampleLine] = []
        self._head = bytearray()
        self._tail = bytearray()  # These lines have been read, but the next chunk may continue their first row.
        self._rest: Iterator[bytearray] = self._read(options)
        self._delimiter = options.delimiter_byte or _UNKNOWN_DELIMITER
        self._failure: Refusal | None = None
        n_lines = 0
        for chunk in self._whole_rows(self._rest):
            start = len(self._head)
            self._head += chunk
            self.sample += islice(self._head_rows(start, n_lines), SAMPLE_ROWS - len(self.sample))
            if len(self.sample) == SAMPLE_ROWS or len(self._head) > _MAX_HEAD_BYTES:
                break
            n_lines += len(chunk.splitlines())
        refuse_by_content(self.sample[0].text if self.sample else b"", self._head)

    def first_rows(self, n_rows: int) -> list[SampleLine]:
        """A longer sample, as far as the chunks that were read for `sample` reach."""
        return list(islice(self._head_rows(0, 0), n_rows))

    def use_delimiter(self, delimiter: bytes) -> None:
        """Find the rows anew, since only a quote beside the file's own delimiter can continue one."""
        self._delimiter = delimiter
        if b'"' in self._head:
            self.sample = self.first_rows(SAMPLE_ROWS)

    def rewrite(self, change: Callable[[bytearray], bytearray]) -> None:
        """Pass all text through `change` from here on. It must keep each line in its place."""
        self._head = change(self._head)
        self._tail = change(self._tail)
        self._rest = map(change, self._rest)
        self.sample = self.first_rows(SAMPLE_ROWS)

    def starts_with(self, prefix: bytes) -> bool:
        return self._head.startswith((prefix, BOM_UTF8 + prefix))

    def first_line(self) -> bytes:
        end, _, _ = row_at(self._head, 0, self._delimiter[0])
        return bytes(self._head[:end])

    def last_comment(self) -> bytes:
        """The text of the comment just above the first row, which may name the columns."""
        lines = self._lines_through(self.sample[0])[: self.sample[0].number]
        if len(lines) < 2 or not starts_comment(lines[-2]):
            return b""
        return lines[-2].removeprefix(BOM_UTF8).lstrip(b"#% \t")

    def skip_through(self, header: SampleLine, reading: Reading) -> None:
        """Drop the header and all lines above it, and count them as skipped."""
        lines = self._lines_through(header)
        n_titles = self.sample.index(header)
        n_comments = sum(map(starts_comment, lines[: header.number]))
        n_continued = sum(len(row.text.splitlines()) - 1 for row in self.sample[: n_titles + 1])
        n_blank = len(lines) - 1 - n_titles - n_comments - n_continued
        reading.skipped.update(title=n_titles, header=1, comment=n_comments, blank=n_blank, continued=n_continued)
        reading.n_lines = len(lines)
        del self._head[: header.end]

    def skip_above_rows(self, reading: Reading) -> None:
        """Drop the comments and blank lines above the first row, and count them as skipped."""
        lines = bytes(self._head[: self.sample[0].end]).splitlines(keepends=True)[: self.sample[0].number - 1]
        n_comments = sum(map(starts_comment, lines))
        reading.skipped.update(comment=n_comments, blank=len(lines) - n_comments)
        reading.n_lines = len(lines)
        del self._head[: sum(map(len, lines))]

    def chunks(self) -> Iterator[bytearray]:
        """The rest of the file, in chunks that are never empty."""
        self._head += self._tail
        self._tail = bytearray()
        yield from filter(None, self._whole_rows(chain([self._head], self._rest)))
        if self._failure:
            raise self._failure

    def all_rows(self, text: bytearray, start: int, n_lines: int) -> Iterator[SampleLine]:
        """The rows of a chunk from the offset `start`, before which there are `n_lines` lines."""
        while start < len(text):
            end, next_start, n_taken = row_at(text, start, self._delimiter[0])
            yield SampleLine(n_lines + 1, bytes(text[start:end]), next_start)
            n_lines += n_taken
            start = next_start

    def _head_rows(self, start: int, n_lines: int) -> Iterator[SampleLine]:
        """As all_rows, but without blank rows and comments."""
        for row in self.all_rows(self._head, start, n_lines):
            if not _EMPTY_ROW.fullmatch(row.text) and not starts_comment(row.text):
                yield row

    def _lines_through(self, last: SampleLine) -> list[bytes]:
        return bytes(self._head[: last.end]).splitlines()

    def _read(self, options: InputOptions) -> Iterator[bytearray]:
        with self.file.as_utf8(options) as (stream, self.encoding):
            has_order_numbers = None
            for chunk in _whole_lines(stream):
                if has_order_numbers is None:
                    start = chunk[:_START_BYTES]
                    has_order_numbers = 2 * len(_ORDER_NUMBER.findall(start)) > len(start.splitlines())
                yield from _checked(bytearray(_ORDER_NUMBER.sub(rb'"\g<0>"', chunk)) if has_order_numbers else chunk)

    def _whole_rows(self, chunks: Iterable[bytearray]) -> Iterator[bytearray]:
        """Chunks of whole lines as chunks of whole rows. A row that a chunk cuts in two moves to the next."""
        try:
            for lines in chunks:
                chunk = self._tail + lines if self._tail else lines
                cut = whole_rows(chunk, self._delimiter[0]) if b'"' in chunk else len(chunk)
                self._tail = chunk[cut:]
                del chunk[cut:]
                yield chunk
        except Refusal as refusal:
            # It is raised after the last good chunk, so that the lines before it are still checked.
            self._failure = refusal
        last, self._tail = self._tail, bytearray()
        yield last


def _whole_lines(stream: pa.NativeFile) -> Iterator[bytearray]:
    """The stream in chunks that end where a line does."""
    tail = bytearray()
    while True:
        chunk = bytearray(len(tail) + CHUNK_BYTES)
        chunk[: len(tail)] = tail
        n_read = stream.readinto(memoryview(chunk)[len(tail) :])
        if not n_read:
            yield tail
            return
        size = len(tail) + n_read
        cut = chunk.rfind(b"\n", 0, size) + 1
        # A carriage return ends a line too, but one at the very end may be the first half of a line break.
        cut = max(cut, chunk.rfind(b"\r", cut, size - 1) + 1)
        tail = chunk[cut:size]
        del chunk[cut:]
        yield chunk
        if len(tail) > Limit.MAX_LINE_BYTES + 1:
            raise line_too_long()


def line_too_long() -> BadLine:
    return BadLine("line-too-long", f"expected a line of at most {Limit.MAX_LINE_BYTES:,} bytes, found a longer one")


def _checked(chunk: bytearray) -> Iterator[bytearray]:
    """The chunk, if it is UTF-8. Otherwise the lines before the first bad byte are given, and BadLine is raised."""
    try:
        if not chunk.isascii():
            chunk.decode()
    except UnicodeDecodeError as error:
        last_break = max(chunk.rfind(b"\n", 0, error.start), chunk.rfind(b"\r", 0, error.start))
        yield chunk[: last_break + 1]
        message = f"expected UTF-8 text, found the byte 0x{chunk[error.start]:02x}"
        advice = (
            "name the file's encoding with --encoding, such as cp1252 "
            "(a compressed file must be named .gz, .bz2, .xz, .zst, .lz4 or .zip)"
        )
        raise BadLine("encoding", message, advice=advice) from None
    yield chunk
