"""Stored data that is whole or absent: checksummed files, versioned manifests, and folders published in one step."""

import ctypes
import errno
import fcntl
import io
import json
import os
import shutil
import uuid
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import msgspec

from pglite.errors import DataError, PgliteError, printable

M = TypeVar("M", bound="Versioned")

_SYNC_BYTES = 64 << 20  # Ctrl-C cannot interrupt an fsync, so keep each one short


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

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        super().__init__(io.FileIO(path, "x"))
        self.stamp = Stamp(0, 0)

    def write(self, data: Any) -> int:
        n_bytes = super().write(data)
        self.stamp = Stamp(self.stamp.size + n_bytes, zlib.crc32(data, self.stamp.crc32))
        if self.stamp.size % _SYNC_BYTES < n_bytes:
            os.fsync(self.fileno())
        return n_bytes

    def __exit__(self, failure: Any, *details: Any) -> None:
        with closing(self.raw):
            if failure is None:
                self.flush()
                os.fsync(self.fileno())


def real(path: Path) -> Path:
    """Path.resolve, except that a loop of links does not raise."""
    return Path(os.path.realpath(path))


def write_json(path: Path, content: object) -> Stamp:
    with StampedFile(path) as file:
        # The standard encoder, because it can escape a file name that is not UTF-8.
        file.write(json.dumps(msgspec.to_builtins(content), indent=2).encode() + b"\n")
    return file.stamp


def write_manifest(path: Path, manifest: Versioned) -> Stamp:
    content = msgspec.to_builtins(manifest)
    return write_json(path, content | {"crc32": _checksum(content)})


def read_manifest(path: Path, kind: type[M], name: str, version: int) -> M:
    try:
        text = path.read_bytes()
        head = msgspec.json.decode(text, type=Versioned)
        if head.format != name:
            raise DataError(f"{printable(path)}: expected the format {name!r}, found {head.format!r}")
        if head.version != version:
            raise DataError(
                f"{printable(path)}: this pglite reads format version {version}, found {head.version}; upgrade pglite"
            )
        content = json.loads(text)
        if content.pop("crc32", None) != _checksum(content):
            raise DataError(f"{printable(path)}: the manifest is damaged: it does not match its own checksum")
        return msgspec.convert(content, kind)
    except OSError as error:
        raise DataError(f"{printable(path)}: expected the manifest of a {name}: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DataError(f"{printable(path)}: the manifest is damaged: {printable(error)}") from None


def _checksum(content: object) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())


def check_size(path: Path, stamp: Stamp) -> None:
    if not path.is_file():
        raise DataError(f"{printable(path)}: the manifest lists this file, but it is missing")
    if (found := path.stat().st_size) != stamp.size:
        raise DataError(f"{printable(path)}: cut or altered: expected {stamp.size:,} bytes, found {found:,}")


@contextmanager
def open_checked(path: Path, stamp: Stamp) -> Iterator[BinaryIO]:
    """The very file that was checked, even if another has taken its name since."""
    check_size(path, stamp)
    found = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            found = zlib.crc32(block, found)
        if found != stamp.crc32:
            raise DataError(
                f"{printable(path)}: altered since it was written: expected CRC {stamp.crc32}, found {found}"
            )
        file.seek(0)
        yield file


def check_content(path: Path, stamp: Stamp) -> Path:
    with open_checked(path, stamp):
        return path


@contextmanager
def replacing(target: Path) -> Iterator[StampedFile]:
    """Yield a new file that becomes `target` in one step if the block succeeds, and vanishes otherwise."""
    target = real(target)
    if target.exists() and not target.is_file():
        raise FileExistsError(f"{printable(target)} exists and is not a plain file")
    draft = target.with_name(f".pglite-{uuid.uuid4().hex}")
    try:
        with StampedFile(draft) as file:
            yield file
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def publishing(target: Path, check: Callable[[Path], Collection[str]], work: Path | None = None) -> Iterator[Path]:
    """Yield an empty folder that becomes `target` in one step if the block succeeds, and vanishes otherwise.

    `check(target)` raises if it must not be replaced, and names the entries that may go. All others are kept.
    """
    with staging(target, work) as new:
        replaced = check(real(target))
        yield new
        publish(new, target, replaced)


@contextmanager
def staging(target: Path, work: Path | None = None) -> Iterator[Path]:
    """Lock `target` against other writers, and yield an empty folder that vanishes unless it is published."""
    target = real(target)
    work = work or target.with_name(f".{target.name}.pglite-tmp")
    with _locked(work, target):
        try:
            _clear(work, target)  # what a killed run left
            (work / "new").mkdir()
            yield work / "new"
        finally:
            _clear(work, target)


def publish(new: Path, target: Path, replaced: Collection[str]) -> None:
    """Swap a staging folder into place, with the entries of `target` that are not to be `replaced`."""
    target = real(target)
    if target.exists():
        link_tree(target, new, replaced)
    for folder in (new, *(path for path in new.rglob("*/") if not path.is_symlink())):
        _sync_folder(folder)
    if not target.exists():
        new.rename(target)
    elif not _exchange(new, target):
        target.rename(new.with_name("old"))
        new.rename(target)
    _sync_folder(target.parent)


@contextmanager
def _locked(work: Path, target: Path) -> Iterator[None]:
    """Hold the folder `work` for this process alone, and remove it afterwards."""
    path = work / "lock"
    made = [work, *takewhile(lambda folder: not folder.exists(), work.parents)]
    work.mkdir(parents=True, exist_ok=True)
    with path.open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.path.samestat(os.fstat(lock.fileno()), path.stat()):  # its last holder has just removed it
                raise BlockingIOError
        except (BlockingIOError, FileNotFoundError):
            raise PgliteError(f"another run is writing {printable(target)}") from None
        try:
            yield
        finally:
            path.unlink()
            lock.close()  # NFS keeps an open file's name
            with suppress(OSError):  # one holds the result, or the next run has moved in
                for folder in made:
                    folder.rmdir()


def _clear(work: Path, target: Path) -> None:
    if (work / "old").exists() and not target.exists():  # stopped between the two renames
        (work / "old").rename(target)
    for name in ("new", "old"):
        if (work / name).exists():
            shutil.rmtree(work / name)


def link_tree(target: Path, new: Path, replaced: Collection[str] = ()) -> None:
    """Hard links, so that nothing is copied, and at no moment does a file exist only in a temporary folder."""

    def link(source: str, destination: str) -> None:
        if os.path.lexists(destination):  # this run has written it anew
            return
        try:
            os.link(source, destination)
        except OSError:  # a file system without hard links, or another user's file
            shutil.copy2(source, destination)

    shutil.copytree(
        target,
        new,
        symlinks=True,
        ignore=lambda folder, _: replaced if Path(folder) == target else (),
        copy_function=link,
        dirs_exist_ok=True,
    )


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders atomically. False where the system cannot, as on NFS."""
    libc = ctypes.CDLL(None, use_errno=True)
    swap, here = 2, -100  # RENAME_EXCHANGE on Linux and RENAME_SWAP on macOS; AT_FDCWD
    if hasattr(libc, "renameat2"):
        failed = libc.renameat2(here, bytes(first), here, bytes(second), swap)
    elif hasattr(libc, "renamex_np"):
        failed = libc.renamex_np(bytes(first), bytes(second), swap)
    else:
        return False
    if failed and (code := ctypes.get_errno()) not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
        raise OSError(code, os.strerror(code), str(second))
    return not failed


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
