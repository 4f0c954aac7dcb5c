"""Refuses the misreads of an edge input that show only once all its rows are read."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

from pglite._core.parsing.text import as_integer
from pglite.errors import quoted
from pglite.loaders.edges.edge_files import ReadFile
from pglite.loaders.edges.edge_list import EdgeList
from pglite.loaders.reading import dialects
from pglite.loaders.reading.layout import CountLine
from pglite.loaders.report import Findings, Reading

# Each check of an id takes a pass over the edges, so only this many first rows are checked.
_MAX_HEADER_CHECKS = 20
# Among fewer rows than this, a true edge looks like a header or like counts too often by chance.
_MIN_ROWS = 3
_NOT_DATA = ("title", "header", "comment", "blank", "continued")
# Data sets put files with these words in their names beside their edges.
_SIDE_FILE = re.compile(r"(?<![a-z])(labels?|targets?|features?|nodes|classes|readme|licen[cs]e)(?![a-z])")


def check_files(files: Sequence[ReadFile], findings: Findings) -> None:
    """The checks that compare an input's files with their own first lines, and with each other."""
    for file in files:
        if file.layout is not None and file.layout.count_line is not None and not file.reading.refused:
            _check_count_line(file, file.layout.count_line, findings)
    side_files = [file for file in files if _SIDE_FILE.search(PurePosixPath(file.reading.file).name.lower())]
    for file in side_files if len(side_files) < len(files) else ():
        if file.choice.ends[0].name is None:
            message = "expected edges, found a file without a header whose name says otherwise"
            findings.add("error", "ambiguous", file.reading.file, None, message, advice="pass a pattern")


def check_edges(files: Sequence[ReadFile], edges: EdgeList, findings: Findings) -> None:
    """The checks that compare an input's files with the edges that they gave."""
    source = edges.source
    if not files or not edges.n_edges:
        return
    if source.options.header is None and not source.known_schemas():
        _check_first_rows(files, edges, findings)
    if all(space.is_string for space in edges.spaces) and source.options.id_type != "string":
        headers = {tuple(end.name for end in file.choice.ends) for file in files if file.layout is not None}
        for names in [each for each in headers if all(each)][:_MAX_HEADER_CHECKS]:
            if all(_count_uses(edges, [str(name).encode() for name in names])):
                advice = "remove a repeated header, or pass --id-type string if they are ids too"
                message = f"{quoted(str(names[0]))} and {quoted(str(names[1]))} name the columns, but occur as ids"
                findings.add("error", "ambiguous", source.name, None, message, advice=advice)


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
        findings.reject(reading, code, 1, lambda _: (line.number, reason, "", line.text.decode()))


def _count_uses(edges: EdgeList, ids: Sequence[bytes]) -> list[int]:
    rows = [space.find(name) for space, name in zip(edges.spaces, ids, strict=True)]
    return [0 if row < 0 else edges.count_uses(side, row) for side, row in enumerate(rows)]


def _check_first_rows(files: Sequence[ReadFile], edges: EdgeList, findings: Findings) -> None:
    """Refuse a first edge that may be none: words or pandas' 0,1 that are in no other edge, or counts of the rest."""
    first_rows = {}
    for file in files:
        layout = file.layout
        if (
            layout
            and not (layout.dialect or layout.names or layout.count_line)
            and len(layout.rows[0].fields) == layout.width
        ):
            places = [file.choice.places[end] for end in ("source", "target")]
            if max(places) < layout.width:
                first_rows[file] = (layout, tuple(layout.rows[0].fields[place] for place in places))
    n_files = Counter(ids for _, ids in first_rows.values())
    n_nodes = sum(map(len, set(edges.spaces)))
    for file, (layout, ids) in list(first_rows.items())[:_MAX_HEADER_CHECKS]:
        line, fields = layout.rows[0]
        n_rows = _n_data_rows(file.reading) - 1
        numbers = [number for number in map(as_integer, fields) if number is not None]
        is_numbering = fields == [b"%d" % column for column in range(len(fields))] and layout.delimiter != b" "
        doubt = None
        if len(files) == 1 and len(numbers) == len(fields) and n_rows >= _MIN_ROWS and n_rows in numbers[1:]:
            n_counted = numbers[0] + numbers[1] if numbers[2:3] == [n_rows] else numbers[0]
            n_others = max(map(len, edges.spaces)) - _count_uses(edges, ids).count(1)
            if n_others <= n_counted <= 4 * n_others + 8:
                doubt = f"could count the nodes and the {n_rows:,} rows"
        # Where most pairs are alone, one more says nothing. A header gives two edge ends in each file that it heads.
        is_unusual = edges.n_edges > _MIN_ROWS and n_nodes <= 1.5 * edges.n_edges
        is_suspect = is_numbering or not re.search(rb"\d", b"".join(fields))
        if is_suspect and is_unusual and 0 < sum(_count_uses(edges, ids)) <= 2 * n_files[ids]:
            doubt = "could be a header, since its ids are in no other edge"
        if doubt is not None:
            message = f"{quoted(b' '.join(fields))} {doubt}"
            advice = "pass --header to skip it, or --no-header if it is an edge"
            findings.add("error", "ambiguous", file.reading.file, line, message, advice=advice)
