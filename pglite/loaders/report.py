"""What loading found: problems, how each file was read, and what the graph holds."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from pglite.errors import DataError, printable

log = logging.getLogger("pglite")

SHOWN_PER_CODE = 10


@dataclass(frozen=True)
class Problem:
    """One thing wrong with the input. `line` counts from 1 (rows, in Parquet or Arrow); None means the whole file."""

    severity: Literal["error", "warning"]
    code: str
    file: str
    line: int | None
    message: str

    def __str__(self) -> str:
        place = self.file if self.line is None else f"{self.file}, line {self.line}"
        return printable(f"{place}: {self.message}")


@dataclass(frozen=True)
class Report:
    """The result of pglite.validate. `problems` holds the first few of each code, and `counts` how many there are."""

    ok: bool
    nodes: int
    edges: int
    problems: list[Problem]
    counts: dict[str, int]
    files: list[dict[str, Any]]
    summary: dict[str, Any]

    def as_dict(self) -> dict[str, Any]:
        """What `pglite validate --json` prints."""
        return dataclasses.asdict(self)


class Refusal(Exception):
    """A file cannot be read any further. No option skips this."""

    def __init__(self, code: str, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.code, self.line = code, line


class BadRow(NamedTuple):
    file: str
    line: int
    code: str
    reason: str
    row: str


BAD_ROWS_HEADER = "\t".join(BadRow._fields) + "\n"


@dataclass(eq=False)
class Reading:
    """The account of one file. Once it is read, lines = rows + the sum of skipped."""

    file: str
    how: dict[str, Any] = field(default_factory=dict)
    n_lines: int = 0
    n_rows: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    refused: bool = False

    def as_dict(self) -> dict[str, Any]:
        skipped = {reason: count for reason, count in self.skipped.items() if count}
        return {"file": self.file, **self.how, "lines": self.n_lines, "rows": self.n_rows, "skipped": skipped}


class Findings:
    """Collects a report. However bad the input, it keeps a bounded number of problems."""

    def __init__(self, max_bad_rows: int) -> None:
        self.readings: list[Reading] = []
        self.bad_rows: list[BadRow] = []
        self.counts: Counter[str] = Counter()
        self._max_bad_rows = max_bad_rows
        self._n_bad_rows = 0
        self._row_codes: set[str] = set()
        self._problems: list[Problem] = []
        self._n_shown: Counter[str] = Counter()
        self._n_errors = 0

    @property
    def failed(self) -> bool:
        return self.n_errors > 0

    @property
    def n_errors(self) -> int:
        return self._n_errors + max(0, self._n_bad_rows - self._max_bad_rows)

    def start(self, file: str) -> Reading:
        self.readings.append(Reading(file))
        return self.readings[-1]

    def add(
        self,
        severity: Literal["error", "warning"],
        code: str,
        file: str,
        line: int | None,
        message: str,
        count: int = 1,
    ) -> None:
        self._n_errors += severity == "error"
        self.counts[code] += count
        self._show(Problem(severity, code, file, line, message))

    def refuse(self, reading: Reading, refusal: Refusal) -> None:
        reading.refused = True
        self.add("error", refusal.code, reading.file, refusal.line, str(refusal))

    def add_lines(
        self, severity: Literal["error", "warning"], code: str, file: str, count: int, first: Iterable[tuple[int, str]]
    ) -> None:
        """`count` problems of one code. Only as many (line, message) are taken from `first` as can be shown."""
        if count:
            self._n_errors += severity == "error"
            self.counts[code] += count
            for _, (line, message) in zip(range(SHOWN_PER_CODE - self._n_shown[code]), first, strict=False):
                self._show(Problem(severity, code, file, line, message))

    def reject(self, reading: Reading, code: str, count: int, describe: Callable[[int], tuple[int, str, str]]) -> None:
        """`count` bad rows. describe(i) gives one's line, reason and text, and is called only for those kept."""
        n_kept = min(count, max(0, self._max_bad_rows - self._n_bad_rows))
        for i in range(min(count, max(n_kept, SHOWN_PER_CODE - self._n_shown[code]))):
            line, reason, row = describe(i)
            self._show(Problem("error", code, reading.file, line, reason))
            if i < n_kept:
                self.bad_rows.append(BadRow(reading.file, line, code, reason, row))
        if count:
            self._row_codes.add(code)
            self._n_bad_rows += count
            self.counts[code] += count
            reading.skipped["bad"] += count

    def report(self, n_nodes: int, n_edges: int, summary: dict[str, Any], *, strict: bool) -> Report:
        order = {reading.file: place for place, reading in enumerate(self.readings)}
        problems = sorted(self._problems, key=lambda problem: (order.get(problem.file, len(order)), problem.line or 0))
        counts = dict(self.counts)
        if self._n_bad_rows <= self._max_bad_rows:
            problems = [
                dataclasses.replace(problem, severity="warning", message=f"skipped: {problem.message}")
                if problem.code in self._row_codes
                else problem
                for problem in problems
            ]
        elif self._max_bad_rows:
            message = f"expected at most {self._max_bad_rows:,} bad rows (--max-bad-rows), found {self._n_bad_rows:,}"
            problems.append(Problem("error", "too-many-bad-rows", self.bad_rows[-1].file, None, message))
            counts["too-many-bad-rows"] = 1
        ok = not self.failed and not (strict and problems)
        return Report(ok, n_nodes, n_edges, problems, counts, [each.as_dict() for each in self.readings], summary)

    def _show(self, problem: Problem) -> None:
        if self._n_shown[problem.code] < SHOWN_PER_CODE:
            self._n_shown[problem.code] += 1
            self._problems.append(problem)


def problem_lines(report: Report, severity: str) -> list[str]:
    """A line for each problem of that severity, then one for each code that has more."""
    problems = [problem for problem in report.problems if problem.severity == severity]
    shown = Counter(problem.code for problem in problems)
    return [
        *(f"{problem} [{problem.code}]" for problem in problems),
        *(f"and {report.counts[code] - n:,} more [{code}]" for code, n in shown.items() if report.counts[code] > n),
    ]


def require_ok(report: Report) -> None:
    if not report.ok:
        errors = problem_lines(report, "error")
        raise DataError("\n".join(errors or ["--strict makes these warnings fail:", *problem_lines(report, "warning")]))
    for line in problem_lines(report, "warning"):
        log.warning("%s", line)
    if report.summary.get("bad_rows_file"):
        n_skipped = sum(file["skipped"].get("bad", 0) for file in report.files)
        log.warning("bad rows skipped: %d; they go to %s", n_skipped, report.summary["bad_rows_file"])


def how_read(report: Report) -> list[tuple[str, str]]:
    """(files, how they were read). Files that were read alike share an entry."""
    groups: dict[str, list[dict[str, Any]]] = {}
    for file in report.files:
        facts = [file.get("format", "not read"), file.get("compression"), "sharded" if file.get("sharded") else None]
        facts += [f"{name} {file[name]}" for name in ("encoding", "delimiter") if file.get(name, "utf-8") != "utf-8"]
        if "header" in file:
            facts.append(f"header on line {file['header']}" if file["header"] else "no header")
        facts += [f"{role}: column {column!r}" for role, column in file.get("columns", {}).items()]
        if file.get("unused_columns"):
            facts.append(f"unused: {' '.join(map(repr, file['unused_columns'][:10]))}")
        groups.setdefault(", ".join(filter(None, facts)), []).append(file)
    entries = []
    for how, files in groups.items():
        skipped = sum((Counter(file["skipped"]) for file in files), Counter[str]())
        tally = ", ".join(f"{count:,} {reason}" for reason, count in skipped.items()) or "nothing"
        name = files[0]["file"] + (f" and {len(files) - 1:,} more" if len(files) > 1 else "")
        entries.append((name, f"{sum(file['rows'] for file in files):,} rows ({how}); skipped {tally}"))
    return entries
