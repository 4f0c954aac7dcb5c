"""Lists the files that a path, a pattern or a URI stands for."""

import fnmatch
import glob
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import msgspec
import pyarrow as pa

from pglite._support.disk import Versioned
from pglite.loaders.files.folders import Location, Tree
from pglite.loaders.files.input_file import READ_ERRORS, InputFile, unreadable
from pglite.loaders.files.splits import refuse_mixed_splits
from pglite.loaders.files.uris import is_uri, open_uri
from pglite.loaders.inputs import EdgeInput, Input
from pglite.loaders.report import BAD_ROWS_HEADER, Findings, Reading, Refusal

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_TABLE_MARKS = {
    "_delta_log": "Delta",
    ".hoodie": "Hudi",
    ".hoodie_partition_metadata": "Hudi",
    ".hoodie_partition_metadata.parquet": "Hudi",
}
# A table's files lie in folders such as day=7, 2026/01/31, Iceberg's data, Delta's _change_data or its random xY.
_FOLDER_OF_TABLE = re.compile(r".+=.*|[\d-]+|data|metadata|[_.].*|[A-Za-z\d]{2}")


def each_file(source: Input, findings: Findings) -> Iterator[tuple[Reading, InputFile | pa.Table]]:
    """The files of `source` in order of name, each with a new Reading in `findings`."""
    if not isinstance(source.data, str):
        yield findings.start(source.name), source.data
        return
    try:
        files, own_outputs = _list(source.data, source.name)
        # Only training on the edges of several splits leaks any.
        if isinstance(source, EdgeInput) and not source.is_query:
            refuse_mixed_splits([file.name for file in files])
    except (Refusal, *READ_ERRORS, ValueError) as error:
        findings.refuse(findings.start(source.name), error if isinstance(error, Refusal) else unreadable(error))
        return
    for name in own_outputs:
        findings.start(name).how = {"format": "written by pglite, so not read"}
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


def _list(given: str, name: str) -> tuple[list[InputFile], list[str]]:
    """The files to read, and the names of what earlier runs left among them. `name` is `given` without secrets."""
    tree = Tree()
    path = given
    if is_uri(given):
        filesystem, path = open_uri(given)
        tree = Tree(filesystem, prefix=f"{given.partition('://')[0]}://")
    is_folder = tree.is_folder(path)
    if is_folder is False and not _is_zip(path):
        _refuse_tables_above(tree, [Location(path)])
        return [InputFile(name, path, tree.filesystem)], []

    found: dict[Location, bool] = {}
    if is_folder is None:
        top = Location("/" if path.startswith("/") else "")
        steps = [step for step in path.split("/") if step]
        for place, is_match_folder in _matches(tree, top, steps or ["."]):
            # A pattern that ends in a slash matches only folders.
            if is_match_folder or not name.endswith("/"):
                found |= _parts(tree, place, is_match_folder)
    else:
        tidy_path = str(PurePosixPath(path))
        top, is_folder = _entered(Location("" if tidy_path == "." else tidy_path), is_folder)
        found = _parts(tree, top, is_folder, is_given=True)
    parts = []
    own_outputs = []
    for place in sorted(found, key=str):
        if found[place] or _is_list_of_bad_rows(tree.file(place)):
            own_outputs.append(tree.name(place))
        else:
            parts.append(place)
    _refuse_tables_above(tree, parts)
    return list(map(tree.file, parts)), own_outputs


def _matches(tree: Tree, folder: Location, steps: Sequence[str]) -> Iterator[tuple[Location, bool]]:
    """What the steps of a pattern lead to from `folder`, each with whether it is a folder."""
    step, *rest = steps
    if step == "**":
        yield from _matches(tree, folder, rest or ["*"])
        for name, is_folder in tree.entries(folder).items():
            if is_folder and _is_part(name) and rest:
                yield from _matches(tree, folder.below(name), steps)
    elif rest and not glob.has_magic(step) and not _is_zip(step):
        # A folder on the way is not listed, since the user may lack the right to.
        yield from _matches(tree, folder.below(step), rest)
    else:
        for name, is_folder in tree.entries(folder).items():
            # A hidden file or folder is matched only if the pattern spells out its name.
            if step == glob.escape(name) or (_is_part(name) and fnmatch.fnmatchcase(name, step)):
                place, is_folder = _entered(folder.below(name), is_folder)
                if not rest:
                    yield place, is_folder
                elif is_folder:
                    yield from _matches(tree, place, rest)


def _parts(tree: Tree, place: Location, is_folder: bool, *, is_given: bool = False) -> dict[Location, bool]:
    """The files at or below `place`, each with False. An output folder that is found stands for itself, with True."""
    if not is_folder or (not is_given and _is_output_folder(tree, place)):
        return {place: is_folder}
    _refuse_table(tree, place)
    found: dict[Location, bool] = {}
    for name, is_child_folder in tree.entries(place).items():
        if _is_part(name):
            found |= _parts(tree, *_entered(place.below(name), is_child_folder))
    return found


def _entered(place: Location, is_folder: bool) -> tuple[Location, bool]:
    """A zip archive stands for its files, as a folder does."""
    if not is_folder and place.member is None and _is_zip(place.path):
        return Location(place.path, ""), True
    return place, is_folder


def _refuse_table(tree: Tree, folder: Location) -> None:
    entries = tree.entries(folder)
    kinds = [kind for mark, kind in _TABLE_MARKS.items() if mark in entries]
    if entries.get("metadata") and any(".metadata.json" in name for name in tree.entries(folder.below("metadata"))):
        kinds.append("Iceberg")
    if kinds:
        found = f"the {kinds[0]} table {tree.name(folder)}, whose files hold deleted rows too"
        raise Refusal("format", f"expected plain files, found {found}", advice="export its rows to a folder outside it")


def _refuse_tables_above(tree: Tree, files: Iterable[Location]) -> None:
    """Refuse files that lie where a table keeps its own. One that lies further below a table is the user's."""
    starts = {(tree.resolved(file).above(), str(file).endswith(".parquet")) for file in files}
    for folder, is_parquet in sorted(starts, key=str):
        # A partition may also have a plain name, but only a Parquet file is suspected for that.
        n_plain_names_left = 1 if is_parquet else 0
        with suppress(OSError):  # The user may have the right to read a file, but not to list the folders above it.
            while n_plain_names_left >= 0 and folder != folder.above():
                _refuse_table(tree, folder)
                if not _FOLDER_OF_TABLE.fullmatch(PurePosixPath(str(folder)).name):
                    n_plain_names_left -= 1
                folder = folder.above()


def _is_output_folder(tree: Tree, folder: Location) -> bool:
    entries = tree.entries(folder)
    holders = [folder, *(folder.below(name) for name in ("model", "checkpoint") if entries.get(name))]
    return "failed_report.json" in entries or any(_has_own_manifest(tree, holder) for holder in holders)


def _has_own_manifest(tree: Tree, folder: Location) -> bool:
    if "manifest.json" not in tree.entries(folder):
        return False
    try:
        with tree.file(folder.below("manifest.json")).open() as raw:
            return msgspec.json.decode(raw.read(), type=Versioned).format.startswith("pglite ")
    except (*READ_ERRORS, ValueError, msgspec.DecodeError):
        return False


def _is_list_of_bad_rows(file: InputFile) -> bool:
    if file.filesystem is not None or file.member is not None:
        may_be_list = PurePosixPath(file.name).name == "bad_rows.tsv"  # Opening every remote part would be slow.
    else:
        may_be_list = Path(file.path).is_file()  # A pipe can be read only once.
    return may_be_list and holds_bad_rows(file)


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


def _is_zip(name: str) -> bool:
    return name.lower().endswith(".zip")


def _is_part(name: str) -> bool:
    """Whether a file holds data by Hadoop's rule, which leaves out _SUCCESS, .crc files and the like."""
    return not name.startswith(("_", "."))
