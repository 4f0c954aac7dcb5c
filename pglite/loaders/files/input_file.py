"""One file of an input: its format, and the stream of its bytes."""

import io
import json
import lzma
import zipfile
import zlib
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO, cast

import pyarrow as pa
import pyarrow.fs

from pglite._support.disk import CODECS
from pglite.loaders.files.uris import RemoteFile, asking_store
from pglite.loaders.files.xz import XzStreams
from pglite.loaders.report import Refusal
from pglite.options.inputs import InputOptions

# zipfile raises RuntimeError for a file that is encrypted, or compressed in a way that it lacks.
READ_ERRORS = (OSError, EOFError, RuntimeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error, pa.ArrowException)

_COMPRESSIONS = CODECS | {".xz": "xz"}
_FORMATS = {
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "arrow"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "json lines"),
    **dict.fromkeys((".csv", ".tsv"), "text"),
}
# Hive and Spark often name their parts without a suffix. The fifth byte tells Parquet from an id such as PAR1.
_FIRST_BYTES = {b"PAR1\x15": "parquet", b'{"': "json lines"}


@dataclass(frozen=True)
class InputFile:
    """`name` is how the user would write the file, and `path` is where its file system has it."""

    name: str
    path: str
    filesystem: pyarrow.fs.FileSystem | None = None  # It is None for a local path, which may be a pipe.
    member: str | None = None  # If it is set, `path` is a zip archive, and this is the file in it.
    archive: Callable[[], zipfile.ZipFile] | None = None  # It gives a member's archive, which all members share.
    partition: dict[str, str] = field(default_factory=dict)  # Each of its rows has these further columns.

    @property
    def compression(self) -> str | None:
        return _COMPRESSIONS.get(PurePosixPath(self.name).suffix.lower())

    @property
    def suffix(self) -> str:
        """The ending of the name, before that of any compression."""
        name = PurePosixPath(self.name.lower())
        return PurePosixPath(name.stem).suffix if self.compression else name.suffix

    @cached_property
    def format(self) -> str:
        if self.suffix in _FORMATS:
            return _FORMATS[self.suffix]
        if self.filesystem is None and not Path(self.path).is_file():
            return "text"  # A pipe can be read only once.
        try:
            with self.open() as raw:
                start = raw.read(8)
        except READ_ERRORS as error:
            refusal = unreadable(error)
            if refusal.is_outage:  # The next read might work, and would take Parquet for bad text.
                raise refusal from None
            return "text"  # Whoever reads the file will say what is wrong with it.
        return next((name for first, name in _FIRST_BYTES.items() if start.startswith(first)), "text")

    def open(self) -> IO[bytes]:
        if self.archive is not None and self.member is not None:
            return self.archive().open(self.member)
        if self.filesystem is None:
            return Path(self.path).open("rb")
        with asking_store():
            return cast(IO[bytes], RemoteFile(self.filesystem.open_input_file(self.path)))

    @contextmanager
    def unpacked(self) -> Iterator[pa.NativeFile]:
        with self.open() as raw:
            if self.compression == "xz":
                yield pa.input_stream(io.BufferedReader(XzStreams(raw)), compression=None)
            else:
                yield pa.input_stream(raw, compression=self.compression)

    @contextmanager
    def as_utf8(self, options: InputOptions) -> Iterator[tuple[pa.NativeFile, str]]:
        """The file's text, and the encoding that it was in. An error inside the block becomes a Refusal."""
        encoding = options.encoding
        try:
            with self.unpacked() as unpacked:
                buffered = io.BufferedReader(unpacked)
                if options.is_utf8 or buffered.peek(3).startswith(BOM_UTF8):
                    # This reads a byte order mark. The parsers skip that of UTF-8 themselves.
                    encoding = json.detect_encoding(buffered.peek(4)).removesuffix("-sig")
                stream = pa.input_stream(buffered, compression=None)
                yield pa.transcoding_input_stream(stream, encoding, "utf-8"), encoding
        except UnicodeError as error:
            raise Refusal("encoding", f"expected {encoding} text (--encoding), found other bytes: {error}") from None
        except READ_ERRORS as error:
            raise unreadable(error) from None


def unreadable(error: Exception) -> Refusal:
    message = f"cannot be read in full: {getattr(error, 'strerror', None) or error}"
    # The system and the stores give their errors a number, and the decoders of damaged bytes do not.
    causes = (error, error.__context__)  # zipfile turns a failed read into an error of its own.
    is_outage = any(isinstance(cause, MemoryError) or getattr(cause, "errno", None) for cause in causes)
    return Refusal("unreadable", message, is_outage=is_outage)
