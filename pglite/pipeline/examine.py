"""Loads an input and reports on it. Runs, validate and load_graph share this."""

import codecs
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from pglite._support.disk import check_packing, compressing, naming, real
from pglite._support.progress import log
from pglite._support.spreadsheets import delimited, inert
from pglite.errors import ConfigError, DataError, printable, without_secrets
from pglite.graph.slots import FloatSlot, Slot
from pglite.loaders.files.input_file import InputFile
from pglite.loaders.files.listing import holds_bad_rows
from pglite.loaders.inputs import Inputs
from pglite.loaders.load import Loaded, load
from pglite.loaders.report import BAD_ROWS_HEADER, Findings, Report
from pglite.model.input_profile import InputProfile, Sign
from pglite.model.output import BAD_ROWS, is_part_of_model
from pglite.model.store import StoredModel
from pglite.options.inputs import InputOptions
from pglite.options.run import RunOptions
from pglite.pipeline.checking.profiling import profile_of
from pglite.pipeline.placing import placed


class Examined(NamedTuple):
    loaded: Loaded
    summary: dict[str, Any]
    profile: InputProfile
    oddities: list[Sign]

    def warn_of(self, signs: list[Sign]) -> None:
        for sign in signs:
            self.loaded.findings.add("warning", sign.code, without_secrets(self.loaded.inputs.name), None, sign.message)

    def report(self, *, strict: bool) -> Report:
        graph = self.loaded.graph
        report = self.loaded.findings.report(graph.n_nodes, graph.n_edges, self.summary, strict=strict)
        return replace(report, profile=msgspec.to_builtins(self.profile))


def warn_or_fail(warnings: list[str], *, strict: bool) -> None:
    """Log a run's warnings about its options, or with --strict fail on them."""
    if strict and warnings:
        raise DataError("\n".join(["--strict makes these warnings fail:", *warnings]))
    for warning in warnings:
        log.warning("%s", warning)


def examine(inputs: Inputs, options: RunOptions, folder: Path, last: StoredModel | None = None) -> Examined:
    """Load and profile the input, as a warm start from `last` does."""
    if last is not None:
        inputs = inputs if inputs.graph is not None else replace(inputs, schema=last.manifest.schema)
        # A slot that has rows in the model goes on holding keys, even if its values look like real numbers.
        options = options.declaring(dict.fromkeys(last.manifest.names("slot"), 0))
    loaded, summary = load_input(inputs, options, folder)
    loaded = replace(loaded, graph=placed(loaded.graph, options, last))
    profile, oddities = profile_of(loaded)
    # What is left of an input with errors may well look odd.
    return Examined(loaded, summary, profile, [] if loaded.findings.failed else oddities)


def load_input(inputs: Inputs, options: RunOptions, folder: Path) -> tuple[Loaded, dict[str, Any]]:
    """The input and its summary. It writes nothing. `folder` is where bad rows will go unless an option says where."""
    path = bad_rows_path(options, folder)
    if options.max_bad_rows:
        _check_replaceable(path, folder)
    loaded = load(inputs, options)
    graph = loaded.graph
    findings = loaded.findings
    summary = {
        "node_types": {each.name: {"nodes": len(each.ids), "ids": each.id_type} for each in graph.node_types},
        "edge_types": graph.edge_counts(),
        "missing_nodes": loaded.n_missing_nodes,
        "capped_values": loaded.n_capped_values,
        "bad_rows_file": str(path) if findings.bad_rows and not findings.failed else None,
    }
    return loaded, summary


def bad_rows_path(options: InputOptions, folder: Path) -> Path:
    return folder / BAD_ROWS if options.bad_rows is None else Path(options.bad_rows)


def save_bad_rows(findings: Findings, path: Path) -> None:
    if not findings.bad_rows:
        return
    file_order = {reading.file: place for place, reading in enumerate(findings.readings)}
    rows = sorted(findings.bad_rows, key=lambda row: (file_order[row.file], row.line))
    path.parent.mkdir(parents=True, exist_ok=True)
    with naming(path), path.open("wb") as raw, compressing(raw, path) as packed:
        file = codecs.getwriter("utf-8")(packed, "surrogateescape")
        file.write(BAD_ROWS_HEADER)
        for row in rows:
            file.write(delimited([map(inert, row)], "\t"))


def _check_replaceable(path: Path, folder: Path) -> None:
    if path.is_dir():
        raise ConfigError(f"expected a file, found the folder {printable(path)}", subject="--bad-rows")
    if is_part_of_model(path, folder):
        raise ConfigError(f"{printable(path)} is part of a model", advice="name another file", subject="--bad-rows")
    if not path.parent.is_dir() and real(path.parent) != real(folder):
        raise ConfigError(f"the folder {printable(path.parent)} does not exist", subject="--bad-rows")
    check_packing("--bad-rows", path)
    if path.is_file() and path.stat().st_size and not holds_bad_rows(InputFile(str(path), str(path))):
        raise ConfigError(f"{printable(path)} is not a list of bad rows", advice="name another file with --bad-rows")


def describe_slot(slot: Slot) -> dict[str, Any]:
    facts = {"kind": slot.kind, "nodes": slot.n_covered(), "values": slot.n_values}
    if isinstance(slot, FloatSlot):
        return facts | {"width": slot.width, "gaps": slot.n_gaps}
    return facts | {"distinct": slot.n_distinct}
