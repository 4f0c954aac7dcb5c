"""Runs files through a parser on several threads, and keeps the account of their lines."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cache, partial
from typing import TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pglite._core.text import Chunk, Fault
from pglite._machine import ordered_map
from pglite.loaders.chunks import BadLine, line_too_long
from pglite.loaders.faults import CODES, explain
from pglite.loaders.report import Findings, Reading, Refusal

F = TypeVar("F")
T = TypeVar("T")
Mask = NDArray[np.bool_]
Jobs = Iterable[Callable[[], T]]


def parse_files(
    files: Iterable[tuple[Reading, F]], jobs: Callable[[Reading, F], Jobs[T]], findings: Findings, n_threads: int
) -> Iterator[tuple[Reading, T]]:
    """The result of each job of each file, in order. `jobs` runs on this thread. It, or a job, may refuse."""

    def all_jobs() -> Iterator[tuple[Reading, Callable[[], T] | Refusal]]:
        for reading, file in files:
            try:
                for job in jobs(reading, file):
                    if reading.refused:
                        break
                    yield reading, job
            except Refusal as refusal:
                yield reading, refusal  # in its turn, when the lines before it have been counted

    def run(item: tuple[Reading, Callable[[], T] | Refusal]) -> tuple[Reading, T | Refusal]:
        reading, job = item
        try:
            return reading, job if isinstance(job, Refusal) else job()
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
    lines: NDArray[np.int32]  # each row's distance from first_line
    line_text: Callable[[int], str]
    good: Mask

    def line(self, row: int | np.integer) -> int:
        return self.first_line + int(self.lines[row])

    def reject(self, code: str, bad: Mask, reason: Callable[[int], str]) -> None:
        """Count the good rows in `bad` as bad rows. A row is reported for its first fault only."""
        rows = np.flatnonzero(bad & self.good)
        self.findings.reject(
            self.reading,
            code,
            len(rows),
            lambda i: (self.line(rows[i]), reason(int(rows[i])), self.line_text(self.lines[rows[i]])),
        )
        self._drop(rows)

    def reject_faults(self, faults: NDArray[np.uint8], texts: pa.Array) -> None:
        """Reject the rows that have a Fault, which lies in their entry of `texts`."""

        def reason(row: int) -> str:
            return explain(Fault(faults[row]), texts[row].as_py().encode())

        for fault in np.unique(faults[faults != Fault.FINE]).tolist():
            self.reject(CODES[Fault(fault)], faults == fault, reason)

    def skip(self, reason: str, unwanted: Mask) -> None:
        rows = np.flatnonzero(unwanted & self.good)
        self.reading.skipped[reason] += len(rows)
        self._drop(rows)

    def note(self, code: str, where: Mask, message: Callable[[int], str], *, error: bool = False) -> None:
        """A problem on each good row in `where`, which stays good."""
        rows = np.flatnonzero(where & self.good)
        first = ((self.line(row), message(int(row))) for row in rows)
        self.findings.add_lines("error" if error else "warning", code, self.reading.file, len(rows), first)

    def _drop(self, rows: NDArray[np.intp]) -> None:
        self.good[rows] = False
        self.reading.n_rows -= len(rows)


def text_batch(chunk: Chunk, shape: str, reading: Reading, findings: Findings) -> RowBatch:
    """Account for a parsed chunk's lines. `shape` says what a row of its file looks like."""
    first_line = reading.n_lines + 1
    all_lines = cache(chunk.text.splitlines)

    def line_text(line: int) -> str:
        return all_lines()[line].decode(errors="replace")

    def describe(faults: NDArray[np.int32], i: int) -> tuple[int, str, str]:
        line, fault, start, length = faults[i].tolist()
        return (
            first_line + line,
            explain(Fault(fault), bytes(chunk.text[start : start + length]), shape),
            line_text(line),
        )

    for fault in np.unique(chunk.faults[:, 1]).tolist() if len(chunk.faults) else ():
        faults = chunk.faults[chunk.faults[:, 1] == fault]
        if fault == Fault.LINE_TOO_LONG:
            refusal = line_too_long()
            refusal.line = first_line + int(faults[0, 0])
            findings.refuse(reading, refusal)
        else:
            findings.reject(reading, CODES[Fault(fault)], len(faults), partial(describe, faults))
    if chunk.n_row_like_comments:
        message = "skipped as a comment, but it has the shape of a data row; quote an id that starts with # or %"
        line = first_line + chunk.first_row_like_comment
        findings.add("warning", "comment-like-row", reading.file, line, message, chunk.n_row_like_comments)
    reading.skipped.update(blank=chunk.n_blank, comment=chunk.n_comments)
    return _start(reading, findings, chunk.n_lines, chunk.lines, line_text)


def arrow_batch(rows: pa.RecordBatch, reading: Reading, findings: Findings) -> RowBatch:
    lines = np.arange(len(rows), dtype=np.int32)
    return _start(reading, findings, len(rows), lines, lambda line: str(rows.slice(line, 1).to_pylist()[0]))


def _start(
    reading: Reading, findings: Findings, n_lines: int, lines: NDArray[np.int32], line_text: Callable[[int], str]
) -> RowBatch:
    batch = RowBatch(reading, findings, reading.n_lines + 1, lines, line_text, np.ones(len(lines), np.bool_))
    reading.n_lines += n_lines
    reading.n_rows += len(lines)
    return batch
