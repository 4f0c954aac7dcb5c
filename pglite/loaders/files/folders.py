"""Shows local folders, the folders of a store and zip archives as one tree."""

import os
import posixpath
import zipfile
from collections import defaultdict
from functools import lru_cache, partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import pyarrow.fs

from pglite.loaders.files.input_file import InputFile
from pglite.loaders.files.uris import asking_store

# These are the names in a folder, each with whether it is a folder itself.
Entries = dict[str, bool]


class Location(NamedTuple):
    """A file or a folder. If `member` is set, `path` is a zip archive, and "" is the folder at its top."""

    path: str
    member: str | None = None

    def __str__(self) -> str:
        return f"{self.path}/{self.member}" if self.member else self.path

    def below(self, name: str) -> "Location":
        if self.member is None:
            return Location(posixpath.join(self.path, name))
        return Location(self.path, posixpath.join(self.member, name))

    def above(self) -> "Location":
        if self.member:
            return Location(self.path, posixpath.dirname(self.member))
        return Location(posixpath.dirname(self.path))


class Tree:
    """The local file system, or that of a URI whose names start with `prefix`. Each folder is listed only once."""

    def __init__(self, filesystem: pyarrow.fs.FileSystem | None = None, prefix: str = "") -> None:
        self.filesystem = filesystem
        self._prefix = prefix
        self._entries: dict[Location, Entries] = {}
        self._stored_names: dict[Location, str] = {}
        # Opening an archive parses the list of all its members. Only the last stays open, as there may be thousands.
        self._open_zip = lru_cache(maxsize=1)(partial(_open_zip, filesystem))

    def name(self, place: Location) -> str:
        return f"{self._prefix}{place}"

    def file(self, place: Location) -> InputFile:
        if place.member is None:
            return InputFile(self.name(place), place.path, self.filesystem)
        archive = partial(self._open_zip, place.path)
        return InputFile(self.name(place), place.path, self.filesystem, self._stored_names[place], archive)

    def is_folder(self, path: str) -> bool | None:
        """None if nothing is there."""
        if self.filesystem is None:
            return Path(path).is_dir() if os.path.lexists(path) else None
        with asking_store():
            kind = self.filesystem.get_file_info(path).type
        return None if kind == pyarrow.fs.FileType.NotFound else bool(kind == pyarrow.fs.FileType.Directory)

    def resolved(self, place: Location) -> Location:
        """The place by a path that names every folder above it."""
        if self.filesystem is None and place.member is None:
            return Location(os.path.realpath(place.path))
        return place

    def entries(self, folder: Location) -> Entries:
        """It is empty if there is no such folder."""
        if folder.member is not None:
            if Location(folder.path, "") not in self._entries:
                self._entries |= self._list_zip(folder.path)
            return self._entries.get(folder, {})
        if folder not in self._entries:
            self._entries[folder] = self._list(folder.path)
        return self._entries[folder]

    def _list(self, path: str) -> Entries:
        if self.filesystem is not None:
            with asking_store():
                found = self.filesystem.get_file_info(pyarrow.fs.FileSelector(path, allow_not_found=True))
            return {info.base_name: info.type == pyarrow.fs.FileType.Directory for info in found}
        if not Path(path).is_dir():
            return {}
        with os.scandir(path or ".") as children:
            return {child.name: child.is_dir() for child in children}

    def _list_zip(self, path: str) -> dict[Location, Entries]:
        folders: dict[Location, Entries] = defaultdict(dict, {Location(path, ""): {}})
        for info in self._open_zip(path).infolist():
            place = Location(path, "")
            steps = PurePosixPath(info.filename.lstrip("/")).parts
            for depth, step in enumerate(steps, 1):
                is_folder = depth < len(steps) or info.is_dir()
                if step in folders[place] and not (is_folder and folders[place][step]):
                    raise ValueError("the archive holds two files of the same name")
                folders[place][step] = is_folder
                place = place.below(step)
            self._stored_names[place] = info.filename
        return folders


def _open_zip(filesystem: pyarrow.fs.FileSystem | None, path: str) -> zipfile.ZipFile:
    """The archive closes when its last user lets go of it."""
    return zipfile.ZipFile(path if filesystem is None else InputFile(path, path, filesystem).open())
