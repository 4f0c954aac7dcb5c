"""A validation report as people read it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import msgspec
from rich.console import Console
from rich.table import Table
from rich.text import Text

from pglite._support.machine import size
from pglite.errors import printable
from pglite.loaders.report import Report, how_read, problem_lines
from pglite.model.input_profile import EdgeProfile, InputProfile, Quantiles
from pglite.pipeline.checking.changes import shown_time

_STYLES = {"error": "bold red", "warning": "yellow"}
_SHOWN_HUBS = 5
_SHOWN_ROWS = 10


def show_report(report: Report) -> None:
    """Print the report. Every string is wrapped in Text, so that nothing from a file is taken for markup."""
    console = Console(highlight=False)
    if console.is_terminal and report.problems:
        console.print(_problem_table(report))
    else:  # Each problem gets one whole line, which grep can find.
        for severity in _STYLES:
            for line in problem_lines(report, severity):
                console.print(Text(f"{severity}: {line}"), soft_wrap=True)
    _section(console, "Files", list(how_read(report)))
    _section(console, "Graph", list(_graph(report)))
    profile = msgspec.convert(report.profile, InputProfile)
    for name, edges in profile.edge_types.items():
        title = "Edges" if name == "edge" else f"Edges of {printable(name)}"
        _section(console, title, list(_edges(edges)))
    _section(console, "Relations", _first_few(profile.counts["relation rows"]))
    _section(console, "Slots", list(_slots(report, profile)))
    console.print(_verdict(report))


def _verdict(report: Report) -> Text:
    severities = {problem.code: problem.severity for problem in report.problems}
    totals: Counter[str] = Counter()
    for code, count in report.counts.items():
        totals[severities[code]] += count
    counts = f"(errors: {totals['error']:,}, warnings: {totals['warning']:,})"
    if report.ok:
        return Text(f"OK {counts}", "bold green")
    return Text(f"FAILED {counts}", "bold red")


def _problem_table(report: Report) -> Table:
    table = Table(box=None, pad_edge=False)
    for heading in ("Problem", "Where", "What"):
        table.add_column(heading, overflow="fold")
    for problem in report.problems:
        place = problem.file if problem.line is None else f"{problem.file}:{problem.line}"
        kind = Text(f"{problem.severity} {problem.code}", _STYLES[problem.severity])
        table.add_row(kind, Text(printable(place)), Text(printable(problem.message)))
    for code, n_shown in Counter(problem.code for problem in report.problems).items():
        if report.counts[code] > n_shown:
            table.add_row(Text(code), "", f"and {report.counts[code] - n_shown:,} more")
    return table


def _section(console: Console, title: str, rows: Sequence[tuple[str, str]]) -> None:
    if rows:
        console.print(Text(title, "bold"))
        width = min(max(len(printable(name)) for name, _ in rows), 32)
        for name, value in rows:
            console.print(Text(f"  {printable(name):{width}}  {printable(value)}"), soft_wrap=True)


def _graph(report: Report) -> Iterator[tuple[str, str]]:
    facts: dict[str, Any] = report.summary
    degree = facts["degree"]
    memory = facts["training_memory"]
    yield "nodes", f"{report.nodes:,}"
    for name, node_type in facts["node_types"].items():
        yield f"  {name}", f"{node_type['nodes']:,} ({node_type['ids']} ids)"
    yield "edges", f"{report.edges:,}"
    if list(facts["edge_types"]) != ["edge"]:
        for name, count in facts["edge_types"].items():
            yield f"  {name}", f"{count:,}"
    yield (
        "degree",
        f"min {degree['min']:,}, median {degree['median']:g}, mean {degree['mean']:g}, max {degree['max']:,}",
    )
    yield "isolated nodes", f"{facts['isolated_nodes']:,}"
    yield "duplicate edges", f"{facts['duplicate_edges']:,}"
    yield "self-loops", f"{facts['self_loops']:,}"
    if "held_out_edges" in facts:
        yield "held-out edges", f"{facts['held_out_edges']:,}"
    yield "ends not in node file", f"{facts['missing_nodes']:,}"
    if facts["capped_values"]:
        yield "slot values over the cap", f"{facts['capped_values']:,}"
    if facts["bad_rows_file"]:
        yield "bad rows written to", facts["bad_rows_file"]
    from_disk = f", or {size(memory['bytes_from_disk'])} from disk" if "bytes_from_disk" in memory else ""
    yield "memory to train", f"about {size(memory['bytes'])} at dim {memory['dim']}{from_disk}"
    yield "disk to train", f"about {size(facts['training_disk']['bytes'])}"


def _edges(edges: EdgeProfile) -> Iterator[tuple[str, str]]:
    for name, side in edges.sides.items():
        hubs = ", ".join(f"{hub.id} ({hub.edges:,})" for hub in side.hubs[:_SHOWN_HUBS])
        yield "top hubs" if name == "ends" else f"top {name}", hubs
    if edges.weights is not None:
        yield "weights", _spread(edges.weights)
    if edges.disliked:
        yield "seen but not liked", f"{edges.disliked:,}"
    if (times := edges.times) is not None:
        span = f"{shown_time(times.earliest, times.are_dates)} to {shown_time(times.latest, times.are_dates)}"
        yield "times", f"{span}, {times.gaps:,} missing" if times.gaps else span
    if edges.n_parts > 1:
        yield "parts", f"{edges.n_parts:,}" + (", of which the last are" if edges.n_parts > _SHOWN_ROWS else "")
        for part in edges.parts[-_SHOWN_ROWS:]:
            weights = "" if part.weights is None else f", median weight {part.weights.median:g}"
            yield f"  {part.name}", f"{part.rows:,} rows{weights}"


def _first_few(counts: dict[str, int]) -> list[tuple[str, str]]:
    rows = [(name, f"{count:,}") for name, count in islice(counts.items(), _SHOWN_ROWS)]
    return [*rows, ("and more", "see --json")] if len(counts) > _SHOWN_ROWS else rows


def _spread(numbers: Quantiles) -> str:
    shown = {"1%": numbers.p1, "25%": numbers.p25, "median": numbers.median, "75%": numbers.p75, "99%": numbers.p99}
    return ", ".join(f"{level} {value:g}" for level, value in shown.items())


def _slots(report: Report, profile: InputProfile) -> Iterator[tuple[str, str]]:
    for name, slot in report.summary["slots"].items():
        share = slot["nodes"] / report.nodes
        detail = f"{slot['width']:,} each" if slot["kind"] == "float" else f"{slot['distinct']:,} distinct"
        if slot.get("gaps"):
            detail += f", {slot['gaps']:,} missing"
        if name in profile.features:
            detail += f"; {_spread(profile.features[name].values)}"
        yield name, f"{slot['values']:,} {slot['kind']} values on {slot['nodes']:,} nodes ({share:.0%}), {detail}"
