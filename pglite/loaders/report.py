"""Records what loading found: problems, how each file was read, and what the graph holds."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Literal, NamedTuple, TypeAlias

from pglite.errors import BadInputError, DataError, printable, with_advice
from pglite.loaders.tally import Tally

log = logging.getLogger("pglite")

SHOWN_PER_CODE = 10


class TrainingAdvice(NamedTuple):
    """Advice that names an option of training. A query lacks that option, so it is told `for_query` instead."""

    text: str
    for_query: str = ""


Severity: TypeAlias = Literal["error", "warning"]
Advice: TypeAlias = str | TrainingAdvice


def string_ids_advice(condition: str) -> TrainingAdvice:
    """A model has settled the type of its ids."""
    text = f"{condition}, pass --id-type string"
    return TrainingAdvice(text, f"{text} when training")


@dataclass(frozen=True)
class Problem:
    """One thing wrong with the input. `line` counts from 1 (rows, in Parquet or Arrow); None means the whole file."""

    severity: Severity
    code: str
    file: str
    line: int | None
    message: str
    advice: str = ""  # If there is any, `message` ends with it.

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
    profile: dict[str, Any] | None = None

    def as_dict(self) -> dict[str, Any]:
        """What `pglite validate --json` prints."""
        report = dataclasses.asdict(self)
        for problem in report["problems"]:
            del problem["advice"]
        return report


class Refusal(Exception):
    """A file cannot be read any further. No option skips this. In an outage, its content is not at fault."""

    def __init__(
        self, code: str, message: str, line: int | None = None, *, advice: Advice = "", is_outage: bool = False
    ) -> None:
        super().__init__(message)
        self.code = code
        self.advice = advice
        self.line = line
        self.is_outage = is_outage


class BadRow(NamedTuple):
    file: str
    line: int
    code: str
    reason: str
    row: str


BAD_ROWS_HEADER = "\t".join(BadRow._fields) + "\n"


@dataclass(eq=False)
class Reading:
    """How one file was read, and what became of its lines. In the end, each line is a row or is counted as skipped."""

    file: str
    how: dict[str, Any] = field(default_factory=dict)
    n_lines: int = 0
    n_rows: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    refused: bool = False
    had_outage: bool = False
    tally: Tally = field(default_factory=Tally)

    def as_dict(self) -> dict[str, Any]:
        skipped = {reason: count for reason, count in self.skipped.items() if count}
        outage = {"outage": True} if self.had_outage else {}
        return {"file": self.file, **self.how, **outage, "lines": self.n_lines, "rows": self.n_rows, "skipped": skipped}


class Findings:
    """The problems and readings from which a Report is made. However bad the input, it keeps a bounded number."""

    def __init__(self, max_bad_rows: int, *, is_query: bool = False) -> None:
        self.is_query = is_query  # The input is given to a trained model.
        self.readings: list[Reading] = []
        self.has_unread_verdicts = False  # With --task recommend, some rows might have been dislikes.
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
        reading = Reading(file)
        self.readings.append(reading)
        return reading

    def add(
        self,
        severity: Severity,
        code: str,
        file: str,
        line: int | None,
        message: str,
        count: int = 1,
        advice: Advice = "",
    ) -> None:
        if severity == "error":
            self._n_errors += 1
        self.counts[code] += count
        self._show(severity, code, file, line, message, advice)

    def refuse(self, reading: Reading, refusal: Refusal) -> None:
        reading.refused = True
        reading.had_outage |= refusal.is_outage
        self.add_refusal(reading.file, refusal)

    def add_refusal(self, file: str, refusal: Refusal) -> None:
        self.add("error", refusal.code, file, refusal.line, str(refusal), advice=refusal.advice)

    def add_lines(self, severity: Severity, code: str, file: str, count: int, first: Iterable[tuple[int, str]]) -> None:
        """Add `count` problems of one code. `first` gives lines and messages, and is read only as far as is shown."""
        if not count:
            return
        if severity == "error":
            self._n_errors += 1
        self.counts[code] += count
        n_to_show = SHOWN_PER_CODE - self._n_shown[code]
        for line, message in islice(first, n_to_show):
            self._show(severity, code, file, line, message, "")

    def reject(
        self, reading: Reading, code: str, count: int, describe: Callable[[int], tuple[int, str, Advice, str]]
    ) -> None:
        """Add `count` bad rows. `describe` gives a row's line, reason, advice and text, and is called sparingly."""
        n_kept = min(count, max(0, self._max_bad_rows - self._n_bad_rows))
        n_to_show = min(count, SHOWN_PER_CODE - self._n_shown[code])
        for index in range(max(n_kept, n_to_show)):
            line, reason, advice, row = describe(index)
            problem = self._show("error", code, reading.file, line, reason, advice)
            if index < n_kept:
                self.bad_rows.append(BadRow(reading.file, line, code, problem.message, row))
        if count:
            self._row_codes.add(code)
            self._n_bad_rows += count
            self.counts[code] += count
            reading.skipped["bad"] += count

    def report(self, n_nodes: int, n_edges: int, summary: dict[str, Any], *, strict: bool) -> Report:
        """The report, with its problems in order of file and line. With `strict`, a warning fails it too."""
        order = {reading.file: place for place, reading in enumerate(self.readings)}
        problems = sorted(self._problems, key=lambda problem: (order.get(problem.file, len(order)), problem.line or 0))
        counts = dict(self.counts)
        if self._n_bad_rows <= self._max_bad_rows:
            problems = list(map(self._as_tolerated, problems))
        elif self._max_bad_rows:
            message = f"expected at most {self._max_bad_rows:,} bad rows (--max-bad-rows), found {self._n_bad_rows:,}"
            problems.append(Problem("error", "too-many-bad-rows", self.bad_rows[-1].file, None, message))
            counts["too-many-bad-rows"] = 1
        ok = not self.failed and not (strict and problems)
        files = [reading.as_dict() for reading in self.readings]
        return Report(ok, n_nodes, n_edges, problems, counts, files, summary)

    def _as_tolerated(self, problem: Problem) -> Problem:
        """The problem as it is shown when --max-bad-rows allows all bad rows, which makes them warnings."""
        if problem.code not in self._row_codes:
            return problem
        return dataclasses.replace(problem, severity="warning", message=f"skipped: {problem.message}")

    def _show(
        self, severity: Severity, code: str, file: str, line: int | None, message: str, advice: Advice
    ) -> Problem:
        if isinstance(advice, TrainingAdvice):
            advice = advice.for_query if self.is_query else advice.text
        problem = Problem(severity, code, file, line, with_advice(message, advice), advice)
        if self._n_shown[code] < SHOWN_PER_CODE:
            self._n_shown[code] += 1
            self._problems.append(problem)
        return problem


def problem_lines(report: Report, severity: str) -> list[str]:
    """A line for each problem of that severity, then one for each code that has more."""
    problems = [problem for problem in report.problems if problem.severity == severity]
    shown = Counter(problem.code for problem in problems)
    lines = [f"{problem} [{problem.code}]" for problem in problems]
    for code, n_shown in shown.items():
        n_more = report.counts[code] - n_shown
        if n_more > 0:
            lines.append(f"and {n_more:,} more [{code}]")
    return lines


def require_ok(report: Report) -> None:
    """Raise DataError if the report failed, and otherwise log its warnings."""
    if not report.ok:
        lines = problem_lines(report, "error")
        if not lines:
            lines = ["--strict makes these warnings fail:", *problem_lines(report, "warning")]
        errors = {problem.code for problem in report.problems if problem.severity == "error"}
        had_outage = any(file.get("outage") for file in report.files)
        error = (DataError if had_outage else BadInputError)("\n".join(lines))
        n_bad = sum(file["skipped"].get("bad", 0) for file in report.files)
        # Only a whole input has a summary, and only there can rows be skipped.
        if report.summary and n_bad and n_bad == sum(report.counts[code] for code in errors):
            error.notes.append(f"to skip these rows and keep a list of them, pass --max-bad-rows {n_bad}")
        raise error
    for line in problem_lines(report, "warning"):
        log.warning("%s", line)
    if report.summary.get("bad_rows_file"):
        n_skipped = sum(file["skipped"].get("bad", 0) for file in report.files)
        log.warning("bad rows skipped: %d; they go to %s", n_skipped, report.summary["bad_rows_file"])


def how_read(report: Report) -> list[tuple[str, str]]:
    """Pairs of a file's name and a line on how it was read. Files that were read alike share a pair."""
    groups: dict[str, list[dict[str, Any]]] = {}
    for file in report.files:
        groups.setdefault(_describe_format(file), []).append(file)
    entries = []
    for how, files in groups.items():
        name = files[0]["file"]
        if len(files) > 1:
            name += f" and {len(files) - 1:,} more"
        n_rows = sum(file["rows"] for file in files)
        skipped: Counter[str] = Counter()
        for file in files:
            skipped += Counter(file["skipped"])
        tally = ", ".join(f"{count:,} {reason}" for reason, count in skipped.items()) or "nothing"
        entries.append((name, f"{n_rows:,} rows ({how}); skipped {tally}"))
    return entries


def _describe_format(file: dict[str, Any]) -> str:
    facts = [file.get("format", "not read")]
    if file.get("compression"):
        facts.append(file["compression"])
    if file.get("sharded"):
        facts.append("sharded")
    if file.get("encoding", "utf-8") != "utf-8":
        facts.append(f"encoding {file['encoding']}")
    if "delimiter" in file:
        facts.append(f"delimiter {file['delimiter']}")
    if "header" in file:
        facts.append(f"header on line {file['header']}" if file["header"] else "no header")
    for role, column in file.get("columns", {}).items():
        facts.append(f"{role}: column {column!r}")
    if file.get("unused_columns"):
        unused = " ".join(map(repr, file["unused_columns"][:10]))
        facts.append(f"unused: {unused}")
    return ", ".join(facts)
