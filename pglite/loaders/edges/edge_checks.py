"""Warns of the misreads of an edge input that show only once all its rows are read."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

from pglite._core.text import as_integer, is_number
from pglite.errors import printable, quoted
from pglite.loaders.edges.edge_files import ReadFile
from pglite.loaders.edges.edge_list import EdgeList
from pglite.loaders.reading import dialects
from pglite.loaders.reading import names as columns
from pglite.loaders.reading.layout import CountLine
from pglite.loaders.report import Findings, Reading

# Each check of an id takes a pass over the edges, so only this many first rows are checked.
_MAX_HEADER_CHECKS = 20
# Among fewer rows than this, the numbers of a true edge match the counts too often by chance.
_MIN_COUNTED_ROWS = 3
_NOT_DATA = ("title", "header", "comment", "blank", "continued")
# Data sets put files with these words in their names beside their edges.
_SIDE_FILE = re.compile(r"(?<![a-z])(labels?|targets?|features?|nodes|classes|readme|licen[cs]e)(?![a-z])")


def check_files(files: Sequence[ReadFile], findings: Findings) -> None:
    """The checks that compare an input's files with their own first lines, and with each other."""
    for file in files:
        if file.layout is not None and file.layout.count_line is not None and not file.reading.refused:
            _check_count_line(file, file.layout.count_line, findings)
    _check_parts(files, findings)


def check_edges(files: Sequence[ReadFile], edges: EdgeList, findings: Findings) -> None:
    """The checks that compare an input's files with the edges that they gave."""
    if not files or not edges.n_edges:
        return
    if edges.source.options.header is None:
        _check_first_rows(files, edges, findings)
    if len(files) == 1 and edges.source.options.header is None:
        _check_counts_as_edge(files[0], edges, findings)
    _check_names_as_ids(files, edges, findings)
    if edges.source.types == (None, None):
        _check_kinds(files[0], edges, findings)


def _n_data_rows(reading: Reading) -> int:
    return reading.n_lines - sum(reading.skipped[reason] for reason in _NOT_DATA)


def _check_count_line(file: ReadFile, counts: CountLine, findings: Findings) -> None:
    """A line that was skipped as counts must count the rows."""
    assert file.layout is not None
    reading = file.reading
    n_rows = _n_data_rows(reading)
    line = counts.line
    if file.layout.dialect == dialects.MATRIX_MARKET:
        if counts.numbers[2] != n_rows:
            message = f"expected {counts.numbers[2]:,} entries, as this line says, found {n_rows:,}"
            findings.add("error", "format", reading.file, line.number, message)
    elif n_rows not in counts.numbers:
        reading.skipped["header"] -= 1
        code = "missing-field" if len(counts.numbers) < file.layout.width else "extra-field"
        reason = f"expected {file.layout.width} fields or a count of the {n_rows:,} rows, found {quoted(line.text)}"
        findings.reject(reading, code, 1, lambda _: (line.number, reason, line.text.decode()))


def _check_parts(files: Sequence[ReadFile], findings: Findings) -> None:
    """Warn of a file in a folder that seems to hold something other than the edges."""
    advice = "if it holds no edges, name the other files with a pattern such as 'folder/*edges*'"
    named = [file for file in files if all(file.choice.end_names)]
    side_files = [file for file in files if _SIDE_FILE.search(PurePosixPath(file.reading.file).name.lower())]
    usual = next((file for file in named if file not in side_files), named[0] if named else None)
    for file in files:
        names = file.choice.end_names
        if usual is not None and all(names) and _plain(names) != _plain(usual.choice.end_names):
            if _plain(names[::-1]) == _plain(usual.choice.end_names):
                message = "another file has these id columns in the other order; name them with --columns"
            else:
                message = (
                    f"its header names the ids {columns.listed_names(names)}, and that of "
                    f"{printable(usual.reading.file)} {columns.listed_names(usual.choice.end_names)}; {advice}"
                )
            line = file.layout.rows[0].line if file.layout and file.layout.rows else None
            findings.add("warning", "column-guess", file.reading.file, line, message)
        elif file in side_files and len(side_files) < len(files):
            message = f"took it for edges, though its name says otherwise and it has no header of its own; {advice}"
            findings.add("warning", "column-guess", file.reading.file, None, message)


def _plain(names: Sequence[str]) -> list[str]:
    return list(map(columns.plain, names))


def _first_ids(file: ReadFile) -> tuple[bytes, bytes] | None:
    """The ids on the first row of a text file without a header, if other rows follow it."""
    layout = file.layout
    if layout is None or layout.dialect or layout.names or layout.count_line or len(layout.rows) < 2:
        return None
    fields = layout.rows[0].fields
    source = file.choice.roles["source"]
    target = file.choice.roles["target"]
    return (fields[source], fields[target]) if max(source, target) < len(fields) else None


def _count_uses(edges: EdgeList, ids: Sequence[bytes]) -> list[int]:
    rows = [space.find(name) for space, name in zip(edges.spaces, ids, strict=True)]
    return [0 if row < 0 else edges.count_uses(side, row) for side, row in enumerate(rows)]


def _check_first_rows(files: Sequence[ReadFile], edges: EdgeList, findings: Findings) -> None:
    """Warn of a first edge that may be a header: words, or the 0,1 of pandas, that are in no other edge."""
    suspects = []
    for file in files:
        ids = _first_ids(file)
        if ids is not None and file.layout is not None:
            line, fields = file.layout.rows[0]
            is_numbering = fields == [b"%d" % column for column in range(len(fields))] and file.layout.delimiter != b" "
            if is_numbering or not any(map(is_number, fields)):
                suspects.append((file, line, ids))
    n_files = Counter(ids for _, _, ids in suspects)
    # A header that was taken for an edge gives two edge ends in each file that it heads, and no more.
    checked = list(n_files)[:_MAX_HEADER_CHECKS]
    isolated = {ids for ids in checked if 0 < sum(_count_uses(edges, ids)) <= 2 * n_files[ids]}
    for file, line, ids in suspects:
        if ids in isolated:
            message = (
                f"took {quoted(ids[0])} and {quoted(ids[1])} for an edge, but they are in no other; "
                "pass --header if they name the columns, or --no-header to confirm"
            )
            findings.add("warning", "header-guess", file.reading.file, line, message)


def _check_counts_as_edge(file: ReadFile, edges: EdgeList, findings: Findings) -> None:
    """Warn of a first edge whose numbers are the counts of the nodes and of the other rows."""
    ids = _first_ids(file)
    if ids is None or file.layout is None:
        return
    line, fields = file.layout.rows[0]
    numbers = [number for number in map(as_integer, fields) if number is not None]
    n_rows = _n_data_rows(file.reading) - 1
    if len(numbers) < len(fields) or n_rows < _MIN_COUNTED_ROWS or n_rows not in numbers[1:]:
        return
    n_only_there = _count_uses(edges, ids).count(1)
    n_nodes = max(map(len, edges.spaces)) - n_only_there
    n_counted = numbers[0] + numbers[1] if len(numbers) > 2 and numbers[2] == n_rows else numbers[0]
    if n_counted >= n_nodes:
        message = (
            f"took {quoted(b' '.join(fields))} for an edge, but it could count the nodes and the {n_rows:,} rows; "
            "pass --header to skip it, or --no-header to confirm"
        )
        findings.add("warning", "header-guess", file.reading.file, line, message)


def _check_names_as_ids(files: Sequence[ReadFile], edges: EdgeList, findings: Findings) -> None:
    if not all(space.is_string for space in edges.spaces):
        return
    headers = {file.choice.end_names for file in files if file.layout is not None and all(file.choice.end_names)}
    for names in sorted(headers)[:_MAX_HEADER_CHECKS]:
        if any(_count_uses(edges, [name.encode() for name in names])):
            message = (
                f"took {quoted(names[0])} and {quoted(names[1])} for column names, but they occur as ids too; "
                "remove a repeated header, or pass --no-header if there is none"
            )
            findings.add("warning", "header-guess", edges.source.name, None, message)


def _check_kinds(file: ReadFile, edges: EdgeList, findings: Findings) -> None:
    """Warn if a file says that it joins two kinds of node, and some id is on both sides."""
    source_kind, target_kind = map(columns.kind_named, file.choice.end_names)
    counts = file.layout.count_line if file.layout else None
    line = None
    flag = "--types user,item"
    if source_kind and target_kind and source_kind not in target_kind and target_kind not in source_kind:
        reason = f"the columns {columns.listed_names(file.choice.end_names)} name two kinds of node"
        flag = f"--types {printable(source_kind)},{printable(target_kind)}"
    elif file.first_line.startswith(b"% bip"):
        reason = "KONECT numbers each side of a bipartite graph from 1"
        line = 1
    elif counts and len(counts.numbers) == 3 and counts.numbers[0] != counts.numbers[1]:
        reason = "the rows and the columns of a matrix that is not square are two kinds of node"
        line = counts.line.number
    else:
        return
    if not edges.has_two_sides():
        message = f"{reason}, but an id on both sides is taken for one node; to keep them apart, pass {flag}"
        findings.add("warning", "shared-ids", file.reading.file, line, message)
