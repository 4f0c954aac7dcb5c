"""The files of one version of a stored folder, which stay readable after a later run has replaced it."""

import resource
import weakref
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self, TypeVar

import pyarrow as pa

from pglite._support import atomic
from pglite._support.disk import Stamp
from pglite.errors import DataError, printable

T = TypeVar("T")

_SMALL_BYTES = 1 << 16
_BLOCK_BYTES = 1 << 20
_DESCRIPTOR_SHARE = 4  # All open models together take at most a quarter of the process's descriptors.

_open_files: weakref.WeakSet["_File"] = weakref.WeakSet()


def open_one_version(folder: Path, manifest: str, open_folder: Callable[[Path], T]) -> T:
    """`open_folder(folder)`, repeated if the folder was replaced meanwhile, so that no result mixes two versions."""
    while True:
        source = atomic.published(folder)
        before = _identity(source / manifest)
        try:
            result = open_folder(source)
        except (DataError, FileNotFoundError):
            if atomic.published(folder) == source and _identity(source / manifest) == before:
                raise
        else:
            if _identity(source / manifest) == before:
                return result


class PinnedFiles:
    """Sizes are checked when the files are pinned, and each checksum when its file is first read."""

    def __init__(self, folder: Path, stamps: Mapping[str, Stamp]) -> None:
        self.folder = folder
        self._files = {name: _File(folder / name, stamp) for name, stamp in stamps.items()}

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process pins the files at the same paths, and notices by their checksums if they have changed."""
        return PinnedFiles, (self.folder.absolute(), {name: file.stamp for name, file in self._files.items()})

    def open(self, name: str) -> pa.NativeFile:
        """The file, for reading at given positions only, since threads share it. The caller does not close it."""
        return self._files[name].checked()

    def read_bytes(self, name: str) -> bytes:
        file = self.open(name)
        return bytes(file.read_at(file.size(), 0))

    def below(self, subfolder: str) -> Self:
        prefix = f"{subfolder}/"
        part = type(self)(self.folder / subfolder, {})
        part._files = {name.removeprefix(prefix): file for name, file in self._files.items() if name.startswith(prefix)}
        return part

    def verify(self) -> None:
        for file in self._files.values():
            file.checked()


class _File:
    def __init__(self, path: Path, stamp: Stamp) -> None:
        self.stamp = stamp
        self._path = path
        self._is_checked = False
        if not path.is_file():
            raise DataError(f"{printable(path)}: the manifest lists this file, but it is missing")
        self._file = self._pin()
        found = self._file.size()
        if found != stamp.size:
            raise DataError(f"{printable(path)}: cut or altered: expected {stamp.size:,} bytes, found {found:,}")

    def checked(self) -> pa.NativeFile:
        if not self._is_checked:
            found = 0
            for start in range(0, self.stamp.size, _BLOCK_BYTES):
                found = zlib.crc32(self._file.read_at(_BLOCK_BYTES, start), found)
            if found != self.stamp.crc32:
                expected = f"expected CRC {self.stamp.crc32}, found {found}"
                raise DataError(f"{printable(self._path)}: altered since it was written: {expected}")
            self._is_checked = True
        return self._file

    def _pin(self) -> pa.NativeFile:
        """A model can have more files than a process may open, so only large ones take a descriptor."""
        if self._path.stat().st_size <= _SMALL_BYTES:
            return pa.BufferReader(self._path.read_bytes())
        if len(_open_files) < resource.getrlimit(resource.RLIMIT_NOFILE)[0] // _DESCRIPTOR_SHARE:
            _open_files.add(self)
            return pa.OSFile(bytes(self._path))
        with pa.memory_map(bytes(self._path)) as file:
            return pa.BufferReader(file.read_buffer())


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns
