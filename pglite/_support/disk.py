"""Files that are whole or absent: checksums, versioned manifests, and replacement in one step."""

import errno
import fcntl
import io
import json
import os
import shutil
import threading
import uuid
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias, TypeVar

import msgspec
import pyarrow as pa

from pglite._support import signals
from pglite._support.machine import ordered_map
from pglite.errors import ConfigError, DataError, looks_like_uri, printable, without_secrets

M = TypeVar("M", bound="Versioned")
T = TypeVar("T")

# The ending of a file's name chooses its codec.
CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

_SYNC_BYTES = 64 << 20  # A file is synced after this many bytes, because Ctrl-C cannot interrupt a long fsync.
_SEND_BYTES = 4 << 20  # The disk is told to start on this many bytes at a time, so that a sync finds little left to do.
Upgrade: TypeAlias = Callable[[dict[str, Any]], dict[str, Any]]  # It turns any version's JSON into today's.

_DRAFT_PREFIX = ".pglite-"
_OTHER_PACKINGS = (".xz", ".lzma", ".zip", ".7z", ".tar", ".tgz", ".br", ".snappy", ".z", ".gzip", ".zstd")
_must_stop: ContextVar[Callable[[], bool]] = ContextVar("must_stop", default=bool)


class Stamp(msgspec.Struct, frozen=True):
    """What a file held when it was written."""

    size: int
    crc32: int


class Versioned(msgspec.Struct, frozen=True):
    """The fields that every manifest starts with."""

    format: str
    version: int


class StampedFile(io.BufferedWriter):
    """A new file that checksums what passes through it, and is on the disk once closed."""

    def __init__(self, path: Path, known_as: Path | None = None) -> None:
        """Errors give `known_as` as the file's name, which is for a draft whose path means nothing to the user."""
        path.parent.mkdir(parents=True, exist_ok=True)
        super().__init__(io.FileIO(path, "x"))
        self.stamp = Stamp(0, 0)
        self._known_as = known_as or path
        self._n_sent = 0

    def write(self, data: Any) -> int:
        if _must_stop.get()():
            raise InterruptedError("another file of the same folder could not be written")
        with naming(self._known_as):
            n_bytes = super().write(data)
            self.stamp = Stamp(self.stamp.size + n_bytes, zlib.crc32(data, self.stamp.crc32))
            has_passed_sync_point = self.stamp.size % _SYNC_BYTES < n_bytes
            if has_passed_sync_point:
                os.fsync(self.fileno())
                self._send(0)
            elif self.stamp.size - self._n_sent >= _SEND_BYTES:
                self._send(self._n_sent)
        return n_bytes

    def _send(self, start: int) -> None:
        # On Linux, this advice starts writing the pages that are not yet on the disk, and frees those that are. So a
        # large file goes through the same few pages, which is far quicker than filling the cache.
        with suppress(AttributeError, OSError):
            os.posix_fadvise(self.fileno(), start, self.stamp.size - start, os.POSIX_FADV_DONTNEED)
        self._n_sent = self.stamp.size

    def flush(self) -> None:
        with naming(self._known_as):
            super().flush()

    def sync(self) -> None:
        self.flush()
        with naming(self._known_as):
            os.fsync(self.fileno())

    def __exit__(self, failure: Any, *details: Any) -> None:
        with closing(self.raw):
            if failure is None:
                self.sync()


def write_together(writers: Sequence[Callable[[], T]], n_threads: int) -> list[T]:
    """Call functions that each write files of their own. Copying into the system's cache keeps a core busy.

    After an error or Ctrl-C, the others end with their next write.
    """
    if n_threads == 1 or len(writers) == 1:
        return [write() for write in writers]
    stop = threading.Event()

    errors: list[Exception] = []

    def watched(write: Callable[[], T]) -> T:
        _must_stop.set(stop.is_set)
        try:
            return write()
        except Exception as error:
            errors.append(error)
            stop.set()
            raise errors[0] from None  # Any later one only says that its writer was stopped.

    return list(ordered_map(watched, writers, n_threads, stop.set))


@contextmanager
def naming(path: object) -> Iterator[None]:
    """Give the error of a full disk a path. The system reports one only for calls that take a path."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_ROOM and error.filename is None:
            error.filename = str(path)
        raise


def check_packing(option: str, path: Path, *, can_compress: bool = True) -> None:
    """Refuse a file name whose ending promises a compression or an archive that the file would not have."""
    suffix = path.suffix.lower()
    if suffix in CODECS and not can_compress:
        raise ConfigError(f"{option}: this format cannot be compressed as a whole", advice=f"leave out {suffix}")
    if suffix in _OTHER_PACKINGS or path.stem.lower().endswith(".tar"):
        expected = f"a plain file, or one named {', '.join(CODECS)}"
        raise ConfigError(f"{option}: expected {expected}, found {printable(path)}")


@contextmanager
def compressing(file: BinaryIO, path: Path) -> Iterator[BinaryIO]:
    """A stream into `file` that compresses as the ending of `path` says. It leaves the file open."""
    codec = CODECS.get(path.suffix.lower())
    if codec is None:
        yield file
        return
    with pa.CompressedOutputStream(_LeftOpen(file), codec) as stream:
        yield stream


class _LeftOpen(io.RawIOBase):
    """Passes writes on to a file, but not the close that Arrow's stream ends with."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        return self._file.write(data)


def require_local(path: Path) -> None:
    """Refuse a URI, which would otherwise become the names of local folders, secrets and all."""
    if looks_like_uri(str(path)):
        raise ConfigError(f"expected a local path, found the URI {printable(without_secrets(str(path)))}")


def real(path: Path) -> Path:
    """Path.resolve, except that a loop of links does not raise, and a URI does."""
    require_local(path)
    return Path(os.path.realpath(path))


def write_json(path: Path, content: object) -> Stamp:
    with StampedFile(path) as file:
        # Unlike msgspec's encoder, the standard one can escape a file name that is not UTF-8.
        file.write(json.dumps(msgspec.to_builtins(content), indent=2).encode() + b"\n")
    return file.stamp


def write_manifest(path: Path, manifest: Versioned | dict[str, Any]) -> Stamp:
    content = msgspec.to_builtins(manifest)
    return write_json(path, content | {"crc32": _checksum(content)})


def read_manifest(path: Path, kind: type[M], name: str, version: int, upgrade: Upgrade = dict) -> M:
    try:
        text = path.read_bytes()
    except OSError as error:
        raise DataError(f"{printable(path)}: expected the manifest of a {name}: {error.strerror}") from None
    return parse_manifest(text, path, kind, name, version, upgrade)


def parse_manifest(text: bytes, path: Path, kind: type[M], name: str, version: int, upgrade: Upgrade = dict) -> M:
    try:
        head = msgspec.json.decode(text, type=Versioned)
        if head.format != name:
            raise DataError(f"{printable(path)}: expected the format {name!r}, found {head.format!r}")
        if not 1 <= head.version <= version:
            raise DataError(
                f"{printable(path)}: this pglite reads format version {version}, found {head.version}",
                advice="upgrade pglite",
            )
        content = json.loads(text)
        if content.pop("crc32", None) != _checksum(content):
            raise DataError(f"{printable(path)}: the manifest is damaged: it does not match its own checksum")
        return msgspec.convert(upgrade(content), kind)
    except (msgspec.DecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise DataError(f"{printable(path)}: the manifest is damaged: {printable(error)}") from None


def format_of(manifest: Path) -> str | None:
    """The format that a manifest declares, or None if the file is absent or is no manifest."""
    try:
        return msgspec.json.decode(manifest.read_bytes(), type=Versioned).format
    except (OSError, ValueError, msgspec.DecodeError):
        return None


def _checksum(content: object) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())


@contextmanager
def replacing(target: Path) -> Iterator[StampedFile]:
    """Yield a new file that becomes `target` in one step if the block succeeds, and vanishes otherwise."""
    target = real(target)
    if target.exists() and not target.is_file():
        raise FileExistsError(f"{printable(target)} exists and is not a plain file")
    _remove_abandoned_drafts(target.parent)
    with _locked_draft(target) as (draft, file):
        yield file
        file.sync()
        if target.exists():
            shutil.copymode(target, draft)
        signals.commit()
        draft.replace(target)


@contextmanager
def _locked_draft(target: Path) -> Iterator[tuple[Path, StampedFile]]:
    """Yield the path and the file of a new draft beside `target`.

    Its lock tells other writers that the draft is in use. The lock ends with the process, however that ends.
    """
    while True:
        draft = target.with_name(_DRAFT_PREFIX + uuid.uuid4().hex)
        try:
            file = StampedFile(draft, target)
            with closing(file.raw):
                with suppress(OSError):  # Where there are no locks, no draft is taken for abandoned either.
                    fcntl.flock(file, fcntl.LOCK_EX)
                if draft.exists():  # Another writer may have removed it just before it was locked.
                    yield draft, file
                    return
        finally:
            draft.unlink(missing_ok=True)


def _remove_abandoned_drafts(folder: Path) -> None:
    for draft in folder.glob(_DRAFT_PREFIX + "[0-9a-f]" * 32):
        with suppress(OSError), draft.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            draft.unlink()
