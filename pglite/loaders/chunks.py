"""A text file as chunks of whole UTF-8 lines, and the sample of rows that guesses are made from."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

import pyarrow as pa

from pglite._core.text import Limit, starts_comment
from pglite.config import InputOptions
from pglite.loaders.inputs import InputFile, unreadable
from pglite.loaders.report import Reading, Refusal

CHUNK_BYTES = 1 << 20

SAMPLE_ROWS = 50
_LINE = re.compile(rb"([^\r\n]*)(?:\r\n?|\n|\Z)")
_EMPTY_ROW = re.compile(rb'(?:\xef\xbb\xbf)?[ \t,;|"]*')


class BadLine(Refusal):
    """A refusal that applies to the line after the last chunk."""


class SampleLine(NamedTuple):
    number: int  # from 1
    text: bytes
    end: int  # where the next line starts in the head


class TextFile:
    """`sample` holds the first lines that are neither blank nor comments."""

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
                self.sample += islice(self._rows_from(start), SAMPLE_ROWS - len(self.sample))
                if len(self.sample) == SAMPLE_ROWS or len(self._head) > 16 * Limit.MAX_LINE_BYTES:
                    break
        except Refusal as refusal:
            self._failure = refusal  # the lines before it are still checked

    def starts_with(self, prefix: bytes) -> bool:
        return self._head.startswith(prefix)

    def last_comment(self) -> bytes:
        """The text of the comment just above the first row, which may name the columns."""
        above = bytes(self._head[: self.sample[0].end]).splitlines()[-2:-1]
        return above[0].removeprefix(BOM_UTF8).lstrip(b"#% \t") if above and starts_comment(above[0]) else b""

    def skip_through(self, header: SampleLine, reading: Reading) -> None:
        """Drop the header and all above it, and count what that was."""
        n_titles = self.sample.index(header)
        n_comments = sum(map(starts_comment, bytes(self._head[: header.end]).splitlines()))
        n_blank = header.number - 1 - n_titles - n_comments
        reading.skipped.update(title=n_titles, header=1, comment=n_comments, blank=n_blank)
        reading.n_lines = header.number
        del self._head[: header.end]

    def chunks(self) -> Iterator[bytearray]:
        yield from filter(None, chain([self._head], self._rest))
        if self._failure:
            raise self._failure

    def _rows_from(self, start: int) -> Iterator[SampleLine]:
        for match in _LINE.finditer(bytes(self._head[start:])):
            self._n_sampled += bool(match[0])
            if not _EMPTY_ROW.fullmatch(match[1]) and not starts_comment(match[1]):
                yield SampleLine(self._n_sampled, match[1], start + match.end())


def _chunks(file: InputFile, options: InputOptions) -> Iterator[bytearray]:
    try:
        with file.open() as raw:
            stream = pa.input_stream(raw, compression=file.compression)
            if not options.is_utf8:
                stream = pa.transcoding_input_stream(stream, options.encoding, "utf-8")
            for chunk in _whole_lines(stream):
                yield from _checked(chunk)
    except UnicodeError as error:
        raise Refusal(
            "encoding", f"expected {options.encoding} text (--encoding), found other bytes: {error}"
        ) from None
    except (OSError, pa.ArrowException) as error:
        raise unreadable(error) from None


def _whole_lines(stream: pa.NativeFile) -> Iterator[bytearray]:
    tail = bytearray()
    while True:
        chunk = bytearray(len(tail) + CHUNK_BYTES)
        chunk[: len(tail)] = tail
        size = len(tail) + stream.readinto(memoryview(chunk)[len(tail) :])
        if size == len(tail):
            yield tail
            return
        # A carriage return at the very end may be half of a line break.
        cut = chunk.rfind(b"\n", 0, size) + 1
        cut = max(cut, chunk.rfind(b"\r", cut, size - 1) + 1)
        tail = chunk[cut:size]
        del chunk[cut:]
        yield chunk
        if len(tail) > Limit.MAX_LINE_BYTES + 1:
            raise line_too_long()


def line_too_long() -> BadLine:
    return BadLine("line-too-long", f"expected a line of at most {Limit.MAX_LINE_BYTES:,} bytes, found a longer one")


def _checked(chunk: bytearray) -> Iterator[bytearray]:
    try:
        if not chunk.isascii():
            chunk.decode()
    except UnicodeDecodeError as error:
        yield chunk[: max(chunk.rfind(b"\n", 0, error.start), chunk.rfind(b"\r", 0, error.start)) + 1]
        raise BadLine(
            "encoding",
            f"expected UTF-8 text, found the byte 0x{chunk[error.start]:02x}; "
            "name the file's encoding with --encoding, such as cp1252 or utf-16 "
            "(a compressed or Parquet file must be named .gz, .bz2, .zst, .lz4 or .parquet; unpack others)",
        ) from None
    yield chunk
