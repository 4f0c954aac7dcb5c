"""Inputs that are given as URIs. A URI may hold secrets, so only `open_uri` gets it whole: see `without_secrets`."""

import errno
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.fs

from pglite.errors import without_secrets
from pglite.options.declaration import Trait, declared, having
from pglite.options.inputs import InputOptions

Options = TypeVar("Options", bound=InputOptions)


def is_uri(path: str) -> bool:
    return bool(re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", path))


def below(folder: str, *steps: str) -> str:
    """The path or URI that `steps` lead to from `folder`. A URI's query or fragment stays at its end."""
    place = re.split("[?#]", folder)[0] if is_uri(folder) else folder
    return "/".join([place.removesuffix("/"), *steps]) + folder.removeprefix(place)


def storable(options: Options) -> Options:
    """The options as they may be kept beyond a run, without the secrets of their URIs."""
    paths = {name: getattr(options, name) for name in having(declared(type(options)), Trait.PATH)}
    cleaned: dict[str, Any] = {name: without_secrets(path) for name, path in paths.items() if path}
    return replace(options, **cleaned)


def open_uri(uri: str) -> tuple[pyarrow.fs.FileSystem, str]:
    """The file system of a URI, and the path in it. A wrong URI is a ValueError, and a store that fails an OSError."""
    try:
        filesystem, path = pyarrow.fs.FileSystem.from_uri(uri)
    except (OSError, ValueError, pa.ArrowException) as error:
        message = without_secrets(str(error), uri)
        is_from_store = isinstance(error, OSError)
    else:
        return filesystem, path
    # pyarrow's error quotes the URI, so this one is raised where it cannot be chained to that.
    raise OSError(errno.EIO, message) if is_from_store else ValueError(message)


@contextmanager
def asking_store() -> Iterator[None]:
    """Give a store's errors an errno, as the system's have. Without one they look like those of a damaged file."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno or errno.EIO, error.strerror or str(error)) from None


class RemoteFile(io.RawIOBase):
    """A file in a store, whose reads fail as `asking_store` says."""

    def __init__(self, file: pa.NativeFile) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        with asking_store():
            return bytes(self._file.read(None if size < 0 else size))

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return int(self._file.seek(offset, whence))

    def close(self) -> None:
        self._file.close()
        super().close()
