"""Reads a text file as chunks of whole UTF-8 lines, and keeps a sample of its first rows to guess from."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import pyarrow as pa

from pglite._core.text import Limit, starts_comment
from pglite.config import InputOptions
from pglite.loaders.inputs import InputFile, unreadable
from pglite.loaders.report import Reading, Refusal

CHUNK_BYTES = 1 << 20
SAMPLE_ROWS = 50

_MAX_HEAD_BYTES = 16 * Limit.MAX_LINE_BYTES
_LINE = re.compile(rb"([^\r\n]*)(?:\r\n?|\n|\Z)")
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
        self.sample: list[SampleLine] = []
        self._head = bytearray()
        self._rest = _chunks(file, options)
        self._failure: Refusal | None = None
        self._n_sampled = 0
        try:
            for chunk in self._rest:
                start = len(self._head)
                self._head += chunk
                n_wanted = SAMPLE_ROWS - len(self.sample)
                self.sample += islice(self._rows_from(start), n_wanted)
                if len(self.sample) == SAMPLE_ROWS or len(self._head) > _MAX_HEAD_BYTES:
                    break
        except Refusal as refusal:
            # It is raised after the last good chunk, so that the lines before it are still checked.
            self._failure = refusal

    def starts_with(self, prefix: bytes) -> bool:
        return self._head.startswith(prefix)

    def last_comment(self) -> bytes:
        """The text of the comment just above the first row, which may name the columns."""
        lines = self._lines_through(self.sample[0])
        if len(lines) < 2 or not starts_comment(lines[-2]):
            return b""
        return lines[-2].removeprefix(BOM_UTF8).lstrip(b"#% \t")

    def skip_through(self, header: SampleLine, reading: Reading) -> None:
        """Drop the header and all lines above it, and count them as skipped."""
        n_titles = self.sample.index(header)
        n_comments = sum(map(starts_comment, self._lines_through(header)))
        n_blank = header.number - 1 - n_titles - n_comments
        reading.skipped.update(title=n_titles, header=1, comment=n_comments, blank=n_blank)
        reading.n_lines = header.number
        del self._head[: header.end]

    def chunks(self) -> Iterator[bytearray]:
        """The rest of the file, in chunks that are never empty."""
        if self._head:
            yield self._head
        for chunk in self._rest:
            if chunk:
                yield chunk
        if self._failure:
            raise self._failure

    def _lines_through(self, last: SampleLine) -> list[bytes]:
        return bytes(self._head[: last.end]).splitlines()

    def _rows_from(self, start: int) -> Iterator[SampleLine]:
        for match in _LINE.finditer(bytes(self._head[start:])):
            # The pattern also matches the empty string at the end of the chunk, which is no line.
            if match[0]:
                self._n_sampled += 1
            line = match[1]
            if not _EMPTY_ROW.fullmatch(line) and not starts_comment(line):
                yield SampleLine(self._n_sampled, line, start + match.end())


def _chunks(file: InputFile, options: InputOptions) -> Iterator[bytearray]:
    try:
        with file.open() as raw:
            stream = pa.input_stream(raw, compression=file.compression)
            if not options.is_utf8:
                stream = pa.transcoding_input_stream(stream, options.encoding, "utf-8")
            for chunk in _whole_lines(stream):
                yield from _checked(chunk)
    except UnicodeError as error:
        message = f"expected {options.encoding} text (--encoding), found other bytes: {error}"
        raise Refusal("encoding", message) from None
    except (OSError, pa.ArrowException) as error:
        raise unreadable(error) from None


def _whole_lines(stream: pa.NativeFile) -> Iterator[bytearray]:
    """The stream in chunks that end at a line break. A line that a read cuts in two moves to the next chunk."""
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
        raise BadLine(
            "encoding",
            f"expected UTF-8 text, found the byte 0x{chunk[error.start]:02x}; "
            "name the file's encoding with --encoding, such as cp1252 or utf-16 "
            "(a compressed or Parquet file must be named .gz, .bz2, .zst, .lz4 or .parquet; unpack others)",
        ) from None
    yield chunk
