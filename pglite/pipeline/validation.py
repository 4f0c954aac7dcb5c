"""Loading as a product of its own: validate, load_graph, and the check of a run's input."""

import codecs
from pathlib import Path
from typing import Any, Unpack

import msgspec
import numpy as np

from pglite._files import check_packing, compressing, naming, real
from pglite._spreadsheets import delimited, inert
from pglite.backends.choice import backend_for
from pglite.config import InputOptions, TrainOptions, ValidateOptions, default_of
from pglite.errors import ConfigError, DataError, printable, quoted, without_secrets
from pglite.graph.graph import Graph
from pglite.graph.slots import FloatSlot, Slot
from pglite.graph.typed_graph import TypedGraph
from pglite.loaders.files.input_file import InputFile
from pglite.loaders.files.listing import holds_bad_rows
from pglite.loaders.inputs import Inputs
from pglite.loaders.load import Loaded, load
from pglite.loaders.loaded_graph import LoadedGraph
from pglite.loaders.report import BAD_ROWS_HEADER, Findings, Report, require_ok
from pglite.model.output import BAD_ROWS, is_part_of_model
from pglite.pipeline import budget
from pglite.pipeline.keywords import InputKeywords, ValidateKeywords
from pglite.pipeline.progress import log
from pglite.pipeline.selection import select
from pglite.pipeline.signatures import showing_options
from pglite.sources import Source, naming_keys, resolve
from pglite.training.skipgram.effort import may_smooth_in_rounds


@showing_options(ValidateOptions)
def validate(source: Source, **options: Unpack[ValidateKeywords]) -> Report:
    """Check `source` as train would, and report every problem. Only a wrong option or config raises."""
    inputs, settings = resolve(source, ValidateOptions, options)
    loaded, report = examine(inputs, settings, Path())
    report.summary.update(_describe(loaded.graph, settings))
    if not loaded.findings.failed:
        # A config may name types, slots or nodes that the data lacks.
        with naming_keys(inputs):
            warnings = [*_unknown_keys(inputs), *select(loaded.graph, inputs, settings).warnings]
        for warning in warnings:
            loaded.findings.add("warning", "option", without_secrets(inputs.name), None, warning)
        report = loaded.findings.report(report.nodes, report.edges, report.summary, strict=settings.strict)
        save_bad_rows(loaded.findings, bad_rows_path(settings, Path()))
    return report


def warn_or_fail(warnings: list[str], *, strict: bool) -> None:
    """Log a run's warnings about its options, or with --strict fail on them."""
    if strict and warnings:
        raise DataError("\n".join(["--strict makes these warnings fail:", *warnings]))
    for warning in warnings:
        log.warning("%s", warning)


def _unknown_keys(inputs: Inputs) -> list[str]:
    reasons = {} if inputs.pglbox is None else inputs.pglbox.without_effect
    return [f"{quoted(key)}: {reason}" for key, reason in reasons.items() if reason.startswith("unknown key")]


@showing_options(InputOptions)
def load_graph(source: Source, **options: Unpack[InputKeywords]) -> Graph:
    """The checked graph in `source`. Errors raise DataError, and warnings are logged."""
    inputs, settings = resolve(source, InputOptions, options)
    loaded, report = examine(inputs, settings, Path())
    require_ok(report)
    save_bad_rows(loaded.findings, bad_rows_path(settings, Path()))
    return LoadedGraph(loaded, settings)


def examine(inputs: Inputs, options: TrainOptions, folder: Path) -> tuple[Loaded, Report]:
    """Load, writing nothing. `folder` is where bad rows will go unless an option says otherwise."""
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
    return loaded, findings.report(graph.n_nodes, graph.n_edges, summary, strict=options.strict)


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
        raise ConfigError(f"--bad-rows: expected a file, found the folder {printable(path)}")
    if is_part_of_model(path, folder):
        raise ConfigError(f"--bad-rows: {printable(path)} is part of a model; name another file")
    if not path.parent.is_dir() and real(path.parent) != real(folder):
        raise ConfigError(f"--bad-rows: the folder {printable(path.parent)} does not exist")
    check_packing("--bad-rows", path)
    if path.is_file() and path.stat().st_size and not holds_bad_rows(InputFile(str(path), str(path))):
        raise ConfigError(f"{printable(path)} is not a list of bad rows; name another file with --bad-rows")


def describe_slot(slot: Slot) -> dict[str, Any]:
    facts = {"kind": slot.kind, "nodes": slot.n_covered(), "values": slot.n_values}
    if isinstance(slot, FloatSlot):
        return facts | {"width": slot.width, "gaps": slot.n_gaps}
    return facts | {"distinct": slot.n_distinct}


def _describe(graph: TypedGraph, options: TrainOptions) -> dict[str, Any]:
    """The facts that take a pass over the graph, which training does not need."""
    degrees = graph.degrees()
    n_repeats = 0
    n_loops = 0
    for edge_type in graph.edge_types:
        repeats, loops = edge_type.lists.count_repeats(edge_type.directed)
        n_repeats += repeats
        n_loops += loops
    spread = degrees if graph.n_nodes else np.zeros(1, np.int64)
    if options.smooth == default_of("smooth") and not graph.slots and may_smooth_in_rounds(options):
        options = msgspec.structs.replace(options, smoothing=options.smoothing or "rounds")
    parts = budget.memory_parts(graph, options, keeps_tables=False)
    needed = backend_for(options).memory_needed(parts)
    return {
        "degree": {
            "min": int(spread.min()),
            "median": float(np.median(spread)),
            "mean": round(float(spread.mean()), 2),
            "max": int(spread.max()),
        },
        "isolated_nodes": int((degrees == 0).sum()),
        "duplicate_edges": n_repeats,
        "self_loops": n_loops,
        "slots": {name: describe_slot(slot) for name, slot in graph.slots.items()},
        "training_memory": {"dim": options.dim, "bytes": needed + graph.nbytes},
    }
