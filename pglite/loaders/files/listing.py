"""Lists the files that a path, a pattern or a URI stands for."""

import fnmatch
import glob
import os
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.fs

from pglite._files import format_of
from pglite.errors import without_secrets
from pglite.loaders.files.input_file import READ_ERRORS, InputFile, unreadable
from pglite.loaders.files.uris import asking_store, is_uri, open_uri
from pglite.loaders.inputs import Input
from pglite.loaders.report import BAD_ROWS_HEADER, Findings, Reading

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_OWN_MANIFESTS = ("manifest.json", "model/manifest.json", "checkpoint/manifest.json")


def each_file(source: Input, findings: Findings) -> Iterator[tuple[Reading, InputFile | pa.Table]]:
    """The files of `source` in order of name, each with a new Reading in `findings`."""
    if not isinstance(source.data, str):
        yield findings.start(source.name), source.data
        return
    try:
        listed = [member for file in _list(source.data) for member in _unzipped(file)]
    except (*READ_ERRORS, ValueError) as error:
        findings.refuse(findings.start(source.name), unreadable(error))
        return
    files = []
    for file in listed:
        if file.name != source.name and _is_own_output(file):
            findings.start(file.name).how = {"format": "written by pglite, so not read"}
        else:
            files.append(file)
    if not files:
        message = "expected a file, a folder of parts or a pattern that matches some, found no file"
        findings.add("error", "no-file", source.name, None, message)
    if source.max_parts and len(files) > source.max_parts:
        n_left_out = len(files) - source.max_parts
        message = f"num_part is {source.max_parts}, which leaves out {n_left_out} of {len(files)} files"
        findings.add("warning", "parts-left-out", source.name, None, message)
    for file in files[: source.max_parts]:
        yield findings.start(file.name), replace(file, partition=_partition(file, source.name))


def holds_bad_rows(file: InputFile) -> bool:
    """Whether the file is a list of bad rows that pglite wrote."""
    try:
        with file.unpacked() as stream:
            start = stream.read(len(BAD_ROWS_HEADER))
    except READ_ERRORS:
        return False  # Whoever reads the file will say what is wrong with it.
    return bool(start == BAD_ROWS_HEADER.encode())


def _is_own_output(file: InputFile) -> bool:
    """Whether an earlier run left this among the parts, as its output folder or its list of bad rows."""
    if file.filesystem is not None or file.member is not None:
        may_be_list = PurePosixPath(file.name).name == "bad_rows.tsv"  # Opening every remote part would be slow.
    elif Path(file.path).is_dir():
        return True
    else:
        may_be_list = Path(file.path).is_file()  # A pipe can be read only once.
    return may_be_list and holds_bad_rows(file)


def _unzipped(file: InputFile) -> list[InputFile]:
    """A zip archive stands for its files, as a folder does."""
    if not file.name.lower().endswith(".zip"):
        return [file]
    with file.open() as raw, zipfile.ZipFile(raw) as archive:
        names = [info.filename for info in archive.infolist() if not info.is_dir()]
    parts = [name for name in sorted(names) if all(map(_is_part, PurePosixPath(name).parts))]
    if len(set(parts)) < len(parts):
        raise ValueError("the archive holds two files of the same name")
    return [replace(file, name=f"{file.name}/{name}", member=name) for name in parts]


def _partition(file: InputFile, given: str) -> dict[str, str]:
    """The columns that Hive and Spark move into folder names such as day=7, below the path that was `given`.

    The values stay text, since pyarrow's dataset reader would make the ids 007 and 7 one.
    """
    given_steps = PurePosixPath(given).parts
    columns = {}
    for step in PurePosixPath(file.name).parts[:-1]:
        name, has_value, value = step.partition("=")
        if name and has_value and step not in given_steps:
            columns[unquote(name)] = "" if value == _HIVE_NULL else unquote(value)
    return columns


def _is_output_folder(folder: Path) -> bool:
    formats = (format_of(folder / name) or "" for name in _OWN_MANIFESTS)
    return any(name.startswith("pglite ") for name in formats) or (folder / "failed_report.json").exists()


def _list(path: str) -> list[InputFile]:
    if is_uri(path):
        with asking_store():
            return _list_remote(path)
    matches = [path]
    if not os.path.lexists(path):
        # A hidden file or folder is matched only if the pattern spells out its name.
        written = set(Path(path).parts)
        found = glob.glob(path, recursive=True)  # noqa: PTH207
        matches = [match for match in found if all(map(_is_part, set(Path(match).parts) - written))]
    names: set[str] = set()
    for match in matches:
        names.update(_parts(match, path))
    return [InputFile(name, name) for name in sorted(names)]


def _parts(path: str, given: str) -> Iterator[str]:
    """The files at or below `path`. An output folder that is found there stands for itself."""
    if not Path(path).is_dir() or (path != given and _is_output_folder(Path(path))):
        yield path
        return
    for child in Path(path).iterdir():
        if child.name in ("_delta_log", ".hoodie"):
            raise ValueError("it is a Delta or Hudi table, whose folder holds deleted rows too; export it first")
        if _is_part(child.name):
            yield from _parts(str(child), given)


def _list_remote(uri: str) -> list[InputFile]:
    filesystem, path = open_uri(uri)
    kind = filesystem.get_file_info(path).type
    if kind == pyarrow.fs.FileType.File:
        return [InputFile(without_secrets(uri), path, filesystem)]
    if kind == pyarrow.fs.FileType.Directory:
        folder = path.rstrip("/")
        pattern = "*"
    else:
        folder, _, pattern = path.rpartition("/")
    scheme, _, _ = uri.partition("://")
    found = filesystem.get_file_info(pyarrow.fs.FileSelector(folder, allow_not_found=True, recursive=True))
    files = []
    for info in sorted(found, key=lambda info: info.path):
        steps = PurePosixPath(info.path).relative_to(folder).parts
        if info.is_file and fnmatch.fnmatchcase(steps[0], pattern) and all(map(_is_part, steps)):
            files.append(InputFile(f"{scheme}://{info.path}", info.path, filesystem))
    return files


def _is_part(path: str) -> bool:
    """Whether a file holds data by Hadoop's rule, which leaves out _SUCCESS, .crc files and the like."""
    return not PurePosixPath(path).name.startswith(("_", "."))
