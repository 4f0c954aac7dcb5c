"""Loading as a product of its own: validate and load_graph."""

import os
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import msgspec
import numpy as np

from pglite._support.machine import resident_memory, size
from pglite._support.progress import log
from pglite.backends.backend import Backend
from pglite.backends.choice import backend_for
from pglite.errors import ConfigError, quoted, without_secrets
from pglite.graph.graph import Graph
from pglite.graph.typed_graph import TypedGraph
from pglite.loaders.inputs import Inputs
from pglite.loaders.loaded_graph import LoadedGraph
from pglite.loaders.report import Report, require_ok
from pglite.methods.choice import validate_options
from pglite.model.input_profile import InputProfile, Sign
from pglite.model.model import Model
from pglite.model.store import StoredModel
from pglite.model.warm_start import WarmStart, make_warm_start
from pglite.options.declaration import Trait, flag, having
from pglite.options.inputs import INPUT_OPTIONS
from pglite.options.run import RunOptions
from pglite.pipeline.checking.changes import changes
from pglite.pipeline.checking.earlier import open_earlier, profile_in
from pglite.pipeline.examine import Examined, bad_rows_path, describe_slot, examine, load_input, save_bad_rows
from pglite.pipeline.holding import split
from pglite.pipeline.kept_options import naming_kept
from pglite.pipeline.keywords import InputKeywords, ValidateKeywords
from pglite.pipeline.placing import within_budget
from pglite.pipeline.request import Request, settle
from pglite.pipeline.resources import disk_needed, memory_parts
from pglite.pipeline.selection import select
from pglite.pipeline.signatures import showing_options
from pglite.sources import NO_EDGES, Source, naming_keys, resolve


@showing_options(validate_options())
def validate(
    source: Source | None = None,
    *,
    against: str | os.PathLike[str] | Report | Model | None = None,
    **options: Unpack[ValidateKeywords],
) -> Report:
    """Check `source` as train would, and report every problem. Without a source, it checks `nodes` alone.

    `against` is an earlier report or model, or the path of one. A change that no ordinary day brings is then an error.
    Only a wrong option or config raises, or a model or report that cannot be read.
    """
    earlier = None if against is None else open_earlier(against)
    given: dict[str, Any] = dict(options)
    if earlier is not None and earlier.model is not None and given.get("warm_start") is None:
        given["warm_start"] = earlier.model
    if source is None:
        _check_nodes_alone(given)
    request = settle(NO_EDGES if source is None else source, validate_options(), given, has_output=True)
    settings = request.options
    last = request.last_model
    budget = within_budget(request.inputs, settings, Backend(settings), Path(tempfile.gettempdir()))
    with naming_kept(request.kept), naming_keys(request.inputs), budget:
        examined = examine(request.inputs, settings, Path(), last)
        findings = examined.loaded.findings
        examined.summary.update(_describe(examined.loaded.graph, settings))
        if findings.failed:
            return examined.report(strict=settings.strict)
        _check_options(request, examined)
    save_bad_rows(findings, bad_rows_path(settings, Path()))
    errors = []
    if earlier is not None:
        errors = _changes_since(earlier.profile, examined, settings, may_repeat=False)
    elif last is not None and settings.gate and not request.is_period:
        errors = _changes_since(profile_in(last.manifest), examined, settings, may_repeat=True)
    for sign in errors:
        findings.add("error", sign.code, without_secrets(request.inputs.name), None, sign.message)
    codes = {sign.code for sign in errors}
    examined.warn_of([sign for sign in examined.oddities if sign.code not in codes])
    return examined.report(strict=settings.strict)


def _check_options(request: Request, examined: Examined) -> None:
    """Options may name types, slots or nodes that the data lacks."""
    inputs = examined.loaded.inputs
    graph = examined.loaded.graph
    options = request.options
    if not inputs.edges:
        return
    warm_start: WarmStart | None = None
    if request.last_model is not None:
        warm_start = make_warm_start(request.last_model, str(options.warm_start), options)
    graph, held_out = split(graph, options, warm_start)
    if held_out is not None:
        examined.summary["held_out_edges"] = examined.loaded.graph.n_edges - graph.n_edges
    method, _, warnings = select(graph, examined.loaded.graph, inputs, options, warm_start, log.warning)
    examined.warn_of([Sign("option", warning) for warning in (*_unknown_keys(inputs), *warnings)])
    if graph.n_edges:
        chosen = replace(options, **method.choose(request.given))
        examined.summary.update(_resources(examined.loaded.graph, chosen, request.last_model))
        least = examined.summary["training_memory"].get("bytes_from_disk", 0)
        if options.memory is not None and least > 1e9 * options.memory:
            words = f"--memory {options.memory:g} is too little to train, which needs about {size(least)} from disk"
            examined.warn_of([Sign("option", words)])


def _check_nodes_alone(given: Mapping[str, object]) -> None:
    if given.get("nodes") is None:
        raise ConfigError("expected SOURCE, or --nodes FILE alone")
    for name in having(validate_options(), Trait.ON_EDGES):
        if name in given:
            raise ConfigError(f"{flag(name)} needs SOURCE, the edges")


def _changes_since(before: InputProfile, examined: Examined, options: RunOptions, *, may_repeat: bool) -> list[Sign]:
    if not examined.loaded.inputs.edges and before.counts.get("edges"):
        # Edges add nodes of their own, so only what the node files held can be compared with a node table alone.
        counts = {what: before.counts.get(what, {}) for what in ("rows", "slot values")}
        before = msgspec.structs.replace(before, counts=counts)
    return changes(before, examined.profile, examined.oddities, options.max_shrink, may_repeat=may_repeat)


def _unknown_keys(inputs: Inputs) -> list[str]:
    reasons = {} if inputs.pglbox is None else inputs.pglbox.without_effect
    return [f"{quoted(key)}: {reason}" for key, reason in reasons.items() if reason.startswith("unknown key")]


@showing_options(INPUT_OPTIONS)
def load_graph(source: Source, **options: Unpack[InputKeywords]) -> Graph:
    """The checked graph in `source`. Errors raise DataError, and warnings are logged."""
    inputs, settings = resolve(source, options)
    loaded, summary = load_input(inputs, settings, Path())
    require_ok(loaded.findings.report(loaded.graph.n_nodes, loaded.graph.n_edges, summary, strict=settings.strict))
    save_bad_rows(loaded.findings, bad_rows_path(settings, Path()))
    return LoadedGraph(loaded, settings)


def _describe(graph: TypedGraph, options: RunOptions) -> dict[str, Any]:
    """The facts that take a pass over the graph, which training does not need."""
    degrees = graph.degrees()
    n_repeats = 0
    n_loops = 0
    for edge_type in graph.edge_types:
        repeats, loops = edge_type.lists.count_repeats(edge_type.directed)
        n_repeats += repeats
        n_loops += loops
    spread = degrees if graph.n_nodes else np.zeros(1, np.int64)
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
        **_resources(graph, options, None),  # The check of the options replaces these, unless the input has errors.
    }


def _resources(graph: TypedGraph, options: RunOptions, last: StoredModel | None) -> dict[str, Any]:
    """What training would take. With the memory that is free here, it would run as this check does."""
    backend = backend_for(options)
    parts = memory_parts(graph, options, last, keeps_tables=False)
    memory = {"dim": options.dim, "bytes": backend.memory_needed(parts) + graph.nbytes}
    disk_bytes = disk_needed(graph, options, last, backend, with_text=False)
    if graph.scratch is not None:
        memory["bytes_from_disk"] = parts.from_disk + resident_memory()
        disk_bytes += sum(edge_type.lists.nbytes for edge_type in graph.edge_types)
    return {"training_memory": memory, "training_disk": {"bytes": disk_bytes}}
