"""Runs files through a parser on several threads, and counts the lines that are used, skipped or bad."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pglite._core.parsing.text import Chunk, Fault
from pglite._support.machine import ordered_map
from pglite.loaders.files.chunks import BadLine, line_too_long
from pglite.loaders.files.faults import CODES, advise, explain
from pglite.loaders.report import Advice, Findings, Reading, Refusal, string_ids_advice

FileT = TypeVar("FileT")
ResultT = TypeVar("ResultT")
Mask = NDArray[np.bool_]
ParseJob = Callable[[], ResultT]


def parse_files(
    files: Iterable[tuple[Reading, FileT]],
    jobs: Callable[[Reading, FileT], Iterable[ParseJob[ResultT]]],
    findings: Findings,
    n_threads: int,
) -> Iterator[tuple[Reading, ResultT]]:
    """The result of each job of each file, in order.

    `jobs` splits a file into jobs on this thread, and the jobs run on others. If either raises a Refusal, it is added
    to `findings` and the rest of that file is skipped.
    """

    def all_jobs() -> Iterator[tuple[Reading, ParseJob[ResultT] | Refusal]]:
        for reading, file in files:
            try:
                for job in jobs(reading, file):
                    if reading.refused:
                        break
                    yield reading, job
            except Refusal as refusal:
                # It queues behind the file's earlier jobs, so that their lines are counted before it is reported.
                yield reading, refusal

    def run(item: tuple[Reading, ParseJob[ResultT] | Refusal]) -> tuple[Reading, ResultT | Refusal]:
        reading, job = item
        if isinstance(job, Refusal):
            return reading, job
        try:
            return reading, job()
        except Refusal as refusal:
            return reading, refusal

    with closing(ordered_map(run, all_jobs(), n_threads)) as results:
        for reading, result in results:
            if reading.refused:
                continue
            if isinstance(result, BadLine):
                result.line = reading.n_lines + 1
            if isinstance(result, Refusal):
                findings.refuse(reading, result)
            else:
                yield reading, result


@dataclass
class RowBatch:
    """The rows of one chunk or record batch, and which of them are still good."""

    reading: Reading
    findings: Findings
    first_line: int
    lines: NDArray[np.int32]  # Each row's line is counted from first_line.
    line_text: Callable[[int], str]
    good: Mask

    def line(self, row: int | np.integer) -> int:
        return self.first_line + int(self.lines[row])

    def reject(
        self, code: str, bad: Mask, reason: Callable[[int], str], advice: Callable[[int], Advice] = lambda _: ""
    ) -> None:
        """Count the good rows in `bad` as bad rows. A row is reported for its first fault only."""
        rows = np.flatnonzero(bad & self.good)

        def describe(index: int) -> tuple[int, str, Advice, str]:
            row = int(rows[index])
            return self.line(row), reason(row), advice(row), self.line_text(self.lines[row])

        self.findings.reject(self.reading, code, len(rows), describe)
        self._drop(rows)

    def reject_faults(self, faults: NDArray[np.uint8], texts: pa.Array) -> None:
        """Reject the rows that have a Fault. `texts` holds each row's field, for the message."""

        def reason(row: int) -> str:
            return explain(Fault(faults[row]), texts[row].as_py().encode())

        def advice(row: int) -> Advice:
            return advise(Fault(faults[row]), texts[row].as_py().encode())

        for fault in np.unique(faults[faults != Fault.FINE]).tolist():
            self.reject(CODES[Fault(fault)], faults == fault, reason, advice)

    def reject_nulls(self, are_nulls: Mask, spelled: Callable[[int], bytes]) -> None:
        def reason(row: int) -> str:
            return f"expected an id, found the null {spelled(row).decode()}"

        self.reject("empty-id", are_nulls, reason, lambda _: string_ids_advice("if it is an id"))

    def skip(self, reason: str, unwanted: Mask) -> None:
        """Drop the good rows in `unwanted`, and count them as skipped rather than bad."""
        rows = np.flatnonzero(unwanted & self.good)
        self.reading.skipped[reason] += len(rows)
        self._drop(rows)

    def note(self, code: str, where: Mask, message: Callable[[int], str], *, error: bool = False) -> None:
        """Report a problem on each good row in `where`. The rows stay good."""
        rows = np.flatnonzero(where & self.good)
        problems = ((self.line(row), message(int(row))) for row in rows)
        self.findings.add_lines("error" if error else "warning", code, self.reading.file, len(rows), problems)

    def take(self, rows: NDArray[np.intp], reading: Reading | None = None) -> "RowBatch":
        """A batch of some good rows. With `reading`, what becomes of them is counted there instead."""
        return replace(self, reading=reading or self.reading, lines=self.lines[rows], good=self.good[rows])

    def _drop(self, rows: NDArray[np.intp]) -> None:
        self.good[rows] = False
        self.reading.n_rows -= len(rows)


def text_batch(chunk: Chunk, shape: str, reading: Reading, findings: Findings) -> RowBatch:
    """The good rows of a parsed chunk. Its other lines are counted and reported.

    `shape` tells messages what a row of this file looks like, such as "2 fields (delimiter: tab)".
    """
    first_line = reading.n_lines + 1
    all_lines = cache(chunk.text.splitlines)

    def line_text(line: int) -> str:
        stop = line + 1
        if chunk.row_lines is not None:
            stop = chunk.row_lines[chunk.row_lines.searchsorted(line, "right")]
        return b"\n".join(all_lines()[line:stop]).decode(errors="replace")

    def describe(faults: NDArray[np.int32], index: int) -> tuple[int, str, Advice, str]:
        line, fault, start, length = faults[index].tolist()
        found = bytes(chunk.text[start : start + length])
        return first_line + line, explain(Fault(fault), found, shape), advise(Fault(fault), found), line_text(line)

    if len(chunk.faults):
        kinds = chunk.faults[:, 1]
        for kind in np.unique(kinds).tolist():
            faults = chunk.faults[kinds == kind]
            if kind == Fault.LINE_TOO_LONG:
                refusal = line_too_long()
                refusal.line = first_line + int(faults[0, 0])
                findings.refuse(reading, refusal)
            else:
                findings.reject(reading, CODES[Fault(kind)], len(faults), partial(describe, faults))
    if chunk.n_row_like_comments:
        message = "this may be a row or a comment"
        advice = "quote its first field, or put a blank after its # or %"
        line = first_line + chunk.first_row_like_comment
        findings.add("error", "comment-like-row", reading.file, line, message, chunk.n_row_like_comments, advice)
    reading.skipped.update(blank=chunk.n_blank, comment=chunk.n_comments, continued=chunk.n_continued)
    return _new_batch(reading, findings, chunk.n_lines, chunk.lines, line_text)


def arrow_batch(rows: pa.RecordBatch, reading: Reading, findings: Findings) -> RowBatch:
    """The rows of a record batch, each of which counts as a line."""

    def line_text(line: int) -> str:
        return str(rows.slice(line, 1).to_pylist()[0])

    lines = np.arange(len(rows), dtype=np.int32)
    return _new_batch(reading, findings, len(rows), lines, line_text)


def _new_batch(
    reading: Reading, findings: Findings, n_lines: int, lines: NDArray[np.int32], line_text: Callable[[int], str]
) -> RowBatch:
    batch = RowBatch(reading, findings, reading.n_lines + 1, lines, line_text, np.ones(len(lines), np.bool_))
    reading.n_lines += n_lines
    reading.n_rows += len(lines)
    return batch
