"""The steps load and plan: from files to everything that training needs to know."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from pglite._support.machine import require_memory, thread_count
from pglite._support.progress import Progress, log
from pglite.backends.backend import Backend
from pglite.errors import ConfigError, DataError, printable, quoted_all
from pglite.graph.holdout import HeldOut
from pglite.graph.typed_graph import TypedGraph
from pglite.loaders.reading.schema import Schema
from pglite.loaders.report import Findings, Report, how_read, require_ok
from pglite.methods.method import Method
from pglite.model import store
from pglite.model.input_profile import InputProfile, Sign
from pglite.model.manifest import Fingerprint
from pglite.model.output import CHECKPOINT, PGLBOX_TEXT, holds_model, require_disk
from pglite.model.store import open_model
from pglite.model.warm_start import WarmStart, make_warm_start, open_last_model
from pglite.options.declaration import as_flag
from pglite.options.run import RunOptions
from pglite.paddle import pglbox_text
from pglite.pipeline.checkpoints import read_checkpoint
from pglite.pipeline.examine import Examined, examine, warn_or_fail
from pglite.pipeline.fingerprint import WARM_START, differences, fingerprint_of
from pglite.pipeline.holding import goes_by_time, split
from pglite.pipeline.output_dir import OutputDir
from pglite.pipeline.placing import needing_memory, traits_of
from pglite.pipeline.request import Request
from pglite.pipeline.resources import disk_needed, memory_parts
from pglite.pipeline.selection import ExportFilter, log_features, select
from pglite.vectors.stage import Job


class Previous(NamedTuple):
    """What a run knows of the one before it."""

    warm_start: WarmStart | None
    fingerprint: Fingerprint | None  # --max-shrink compares the input with this.


@dataclass(frozen=True)
class Plan:
    method: Method[Any]
    schema: Schema
    held_out: HeldOut | None
    exported: ExportFilter
    fingerprint: Fingerprint
    warm_start: WarmStart | None
    last_fingerprint: Fingerprint | None
    findings: Findings
    input_report: Report
    profile: InputProfile
    oddities: list[Sign]
    degree_counts: list[int]  # Entry b counts the nodes whose degree has b bits.
    warnings: list[str]
    is_period: bool  # The input is one period of online training.

    @property
    def options(self) -> RunOptions:
        """Here `threads` is always set."""
        options: RunOptions = self.method.options
        return options

    @property
    def job(self) -> Job:
        return self.method.job

    @property
    def whole_graph(self) -> TypedGraph:
        return self.job.whole_graph


def open_previous(request: Request) -> Previous:
    options = request.options
    if options.warm_start is not None:
        stored = request.last_model or open_last_model(Path(options.warm_start))
        warm_start = make_warm_start(stored, options.warm_start, options)
        return Previous(warm_start, warm_start.manifest.fingerprint)
    if options.max_shrink is None:
        return Previous(None, None)
    if request.output is None or not holds_model(request.output):
        raise ConfigError("--max-shrink needs a last run: --warm-start, or a model to overwrite")
    return Previous(None, store.open_model(request.output).manifest.fingerprint)


def load(request: Request, previous: Previous, progress: Progress) -> tuple[Examined, Report]:
    """Read and check the input. It raises DataError if that has errors."""
    last = None if previous.warm_start is None else previous.warm_start.stored
    with progress.stage("load"):
        examined = examine(request.inputs, request.options, request.output or Path(), last)
        examined.warn_of(examined.oddities)
        if last is not None:
            last.scratch = examined.loaded.graph.scratch
        report = examined.report(strict=request.options.strict)
        require_ok(report)
    return examined, report


def make_plan(request: Request, data: Examined, input_report: Report, previous: Previous, progress: Progress) -> Plan:
    """Set the held-out edges aside, and resolve the options that name things in the data."""
    options = replace(request.options, threads=thread_count(request.options.threads))
    inputs = data.loaded.inputs
    whole_graph = data.loaded.graph
    warnings: list[str] = []
    with progress.stage("load"):
        graph, held_out = split(whole_graph, options, previous.warm_start)
        by_time = goes_by_time(whole_graph, options, previous.warm_start)
        selection = select(graph, whole_graph, inputs, options, previous.warm_start, partial(_warn, warnings))
        fingerprint = fingerprint_of(data.loaded, request.to_keep, selection, previous.warm_start, by_time=by_time)
    for files, how in how_read(input_report):
        log.info("read %s: %s", files, how)
    log.info("graph: %s nodes, %s edges", f"{whole_graph.n_nodes:,}", f"{whole_graph.n_edges:,}")
    log_features(graph, options, selection.method.job.slots)

    warnings += selection.warnings
    if held_out is not None and held_out.n_spoiled and fingerprint.unseen < options.holdout:
        warnings.append(
            f"an earlier run trained on {held_out.n_spoiled:,} of the edges to hold out, whose scores would be too "
            "high, so they stay in training; a run without --warm-start can hold them out"
        )
    if held_out is not None and held_out.moment is not None and "holdout_seed" in request.given:
        warnings.append("--holdout-seed has no effect, since the edges are held out from one moment on")
    if previous.warm_start is not None and not previous.warm_start.shares_a_node_with(graph):
        warnings.append(f"no node of the input is in {printable(previous.warm_start.name)}, so the two are unrelated")
    warn_or_fail(warnings, strict=options.strict)
    _, degree_bits = np.frexp(whole_graph.degrees())
    plan = Plan(
        method=selection.method,
        schema=data.loaded.schema,
        held_out=held_out,
        exported=selection.exported,
        fingerprint=fingerprint,
        warm_start=previous.warm_start,
        last_fingerprint=previous.fingerprint,
        findings=data.loaded.findings,
        input_report=input_report,
        profile=data.profile,
        oddities=data.oddities,
        degree_counts=np.bincount(degree_bits).tolist(),
        warnings=warnings,
        is_period=request.is_period,
    )
    _warn_of_lost_features(plan)
    return plan


def with_effort(plan: Plan, given: Collection[str], output_dir: OutputDir | None) -> Plan:
    """A run that is resumed keeps the values that it began with."""
    values = _as_begun(plan.fingerprint, given, output_dir) if plan.options.resume else None
    if values is None:
        values = plan.method.choose(given)
    if values:
        log.info("chosen for this graph: %s", " ".join(as_flag(name, value) for name, value in values.items()))
    plan.method.options = replace(plan.options, **values)
    return replace(plan, fingerprint=_choosing(plan.fingerprint, values))


def _as_begun(today: Fingerprint, given: Collection[str], output_dir: OutputDir | None) -> dict[str, Any] | None:
    """The choices of the run in the output folder, if they make this one the same. It may have had another backend."""
    if output_dir is None:
        return None
    with suppress(DataError):  # There may be no run, and a damaged one is reported when it is resumed.
        if output_dir.has_checkpoint:
            begun = read_checkpoint(output_dir.path / CHECKPOINT).fingerprint
        else:
            begun = open_model(output_dir.path).manifest.fingerprint
        values = {name: begun.options[name] for name in begun.chosen if name not in given}
        if not differences(begun, _choosing(today, values), but=WARM_START):
            return values
    return None


def _choosing(fingerprint: Fingerprint, values: Mapping[str, Any]) -> Fingerprint:
    return msgspec.structs.replace(fingerprint, options={**fingerprint.options, **values}, chosen=list(values))


def _warn(warnings: list[str], words: str) -> None:
    """Log a warning, and keep it for the report."""
    if words not in warnings:
        log.warning("%s", words)
        warnings.append(words)


def _warn_of_lost_features(plan: Plan) -> None:
    """A column that has gone would otherwise show only as drift. Features may come and go, so --strict lets it pass."""
    if plan.warm_start is None:
        return
    lost = [name for name in plan.warm_start.manifest.recipe.feature_names if name not in plan.job.graph.slots]
    if lost:
        plan.job.warn(f"the last run used features that the input lacks: {quoted_all(lost)}")


def require_resources(plan: Plan, backend: Backend, output_dir: OutputDir | None) -> None:
    """Refuse, before any training, a run that would not fit in memory or could not write its output."""
    last = None if plan.warm_start is None else plan.warm_start.stored
    # The vectors that are scored on held-out edges are made while the tables are still needed.
    keeps_tables = output_dir is None or plan.held_out is not None
    parts = memory_parts(plan.whole_graph, plan.options, last, keeps_tables=keeps_tables)
    backend.check_workers(parts)
    require_memory(
        backend.memory_needed(parts),
        f"training {plan.job.graph.n_nodes:,} nodes at --dim {plan.options.dim}",
        _advice_on_memory(plan, output_dir),
    )
    if output_dir is None:
        return
    with_text = PGLBOX_TEXT in output_dir.extras
    if with_text:
        pglbox_text.check_ids(plan.job.graph.node_types)
    require_disk(output_dir.path, disk_needed(plan.whole_graph, plan.options, last, backend, with_text=with_text))


def _advice_on_memory(plan: Plan, output_dir: OutputDir | None) -> str:
    if plan.job.graph.scratch is not None and plan.job.graph.scratch.is_optional:
        return "use a larger machine, since a run from disk still keeps some bytes for each node"
    advice = "lower --dim or --threads, or use a larger machine"
    names = needing_memory(plan.job.inputs, plan.options, traits_of(plan.whole_graph))
    names = ["a run without an output folder"] if output_dir is None else names
    return f"{advice}. Other runs would go on from disk, but {' and '.join(names)} cannot" if names else advice
