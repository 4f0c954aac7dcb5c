"""The whole run, step by step."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Unpack

from pglite._support.machine import one_blas_thread
from pglite._support.progress import Progress, log
from pglite.backends.backend import Backend
from pglite.backends.choice import backend_for
from pglite.errors import DataError, GateError, PgliteError
from pglite.loaders.report import Report
from pglite.methods.choice import train_options
from pglite.model.manifest import Fingerprint
from pglite.model.model import Model
from pglite.pipeline import gate
from pglite.pipeline.checkpoints import Checkpoints, checkpoints_for
from pglite.pipeline.examine import Examined
from pglite.pipeline.export import apply_stages, export
from pglite.pipeline.fingerprint import differences
from pglite.pipeline.fit import fit, restore
from pglite.pipeline.kept_options import naming_kept
from pglite.pipeline.keywords import TrainKeywords
from pglite.pipeline.output_dir import OutputDir, open_output
from pglite.pipeline.placing import needing_memory, within_budget
from pglite.pipeline.plan import Plan, Previous, load, make_plan, open_previous, require_resources, with_effort
from pglite.pipeline.publish import model_in_memory, publish
from pglite.pipeline.report import report_on_input, report_on_training
from pglite.pipeline.request import Request, read_request
from pglite.pipeline.score import score_held_out, score_input, score_model
from pglite.pipeline.signatures import showing_options
from pglite.sources import Source, naming_keys
from pglite.training.trainer import Diverged

_MOST_LOSSES = 3


@showing_options(train_options())
def train(source: Source, output: str | os.PathLike[str] | None = None, **options: Unpack[TrainKeywords]) -> Model:
    """Train embeddings on the graph in `source`, and publish them in the folder `output` if one is given.

    `source` is a path, a frame, a list or an array of pairs, a networkx graph, a scipy sparse matrix, a pglite.Graph,
    or a config as a dict. A wrong option raises ConfigError, bad input DataError, a failed gate GateError and a failed
    run PgliteError; nothing is published then.
    With task="recommend" a seed gives the same result on any number of threads. Otherwise threads update rows without
    locks, so a run repeats exactly with threads=1 only.
    """
    return run(source, None if output is None else Path(output), options, Progress())


@one_blas_thread()
def run(
    source: Source, output: Path | None, given: Mapping[str, object], progress: Progress, *, must_publish: bool = False
) -> Model:
    """Load, plan, restore, fit, export, score, gate, publish. A run without an output folder stops before the last."""
    started = time.perf_counter()
    request = read_request(source, output, given, must_publish=must_publish)
    with naming_kept(request.kept), naming_keys(request.inputs), open_output(request) as output_dir:
        previous = open_previous(request)
        staging = None if output_dir is None else output_dir.staging
        may_divide = staging is not None and not needing_memory(request.inputs, request.options)
        backend = backend_for(request.options, staging, may_divide=may_divide)
        attempts = _Attempts(request, previous, output_dir, backend, progress)
        with backend.open():
            model = backend.run(attempts.take, attempts.note_loss)
    seconds = time.perf_counter() - started
    if attempts.has_published:
        log.info("wrote %s embeddings to %s in %.1f s", f"{len(model):,}", request.output, seconds)
    return model


@dataclass
class _Attempts:
    """A backend that loses a part of the graph or the tables takes all steps again, from the last checkpoint."""

    request: Request
    previous: Previous
    output_dir: OutputDir | None
    backend: Backend
    progress: Progress
    has_published: bool = False
    begun: tuple[Fingerprint, Checkpoints] | None = None
    loaded: tuple[Examined, Report] | None = None  # A graph in this process outlives a loss.
    losses: list[str] = field(default_factory=list)
    saves_at_losses: list[int] = field(default_factory=list)

    def take(self) -> Model:
        request, output_dir, progress = self.request, self.output_dir, self.progress
        folder = None if output_dir is None else output_dir.staging.parent
        with within_budget(request.inputs, request.options, self.backend, folder):
            data, input_report = self.loaded or load(request, self.previous, progress)
            if data.loaded.graph.scratch is None:
                self.loaded = (data, input_report)
            plan = make_plan(request, data, input_report, self.previous, progress)
            plan = with_effort(plan, request.given, output_dir)
            if output_dir is not None and (model := output_dir.finished_model(plan.fingerprint)) is not None:
                log.info("%s already holds this run", request.output)
                return model
            plan.warnings.extend(self.losses)
            return self._carry_out(plan, self.backend.suited(data.loaded.graph.scratch))

    def note_loss(self, reason: str) -> None:
        inputs = self.request.inputs
        advice = "Any checkpoint is intact, for --resume"
        if self.loaded is None and any(each.is_pipe for each in (*inputs.edges, *inputs.nodes)):
            raise PgliteError(f"{reason}, and a pipe cannot be read again. {advice}")
        checkpoints = None if self.begun is None else self.begun[1]
        self.saves_at_losses.append(0 if checkpoints is None else checkpoints.n_saved)
        if self.saves_at_losses.count(self.saves_at_losses[-1]) > _MOST_LOSSES:
            raise PgliteError(f"{reason}, after {_MOST_LOSSES} other losses without a new checkpoint. {advice}")
        self.losses.append(
            f"{reason}, so the run loads its input again" if checkpoints is None else checkpoints.go_back(reason)
        )
        log.warning("%s", self.losses[-1])
        if self.output_dir is not None:
            self.output_dir.clear_draft()

    def _carry_out(self, plan: Plan, backend: Backend) -> Model:
        output_dir, progress = self.output_dir, self.progress
        checkpoints = self._checkpoints(plan, plan.job.n_threads if backend.has_plain_tables else 1)
        scores = score_input(plan, progress)
        report = report_on_input(plan, scores, backend, progress)
        gate.check_input(plan, scores, report, output_dir)
        require_resources(plan, backend, output_dir)
        with checkpoints.discarding_on(Diverged, GateError):
            tables = restore(plan, backend, checkpoints, progress)
            state = fit(plan, backend, tables, checkpoints, progress)
            if plan.held_out is not None:
                stages = plan.method.stages(state)
                work = apply_stages(plan, stages, plan.job.graph, tables, backend, progress)
                scores["held_out"] = score_held_out(plan, stages, work, progress)
                del work  # The published vectors need its memory.
                log.info("the held-out edges now join the vectors")
            exported = export(plan, tables, state, backend, progress, free_tables=checkpoints.are_on_disk)
            scores.update(score_model(plan, exported, progress))
            report |= report_on_training(plan, tables, state, exported, checkpoints) | backend.report()
            gate.check_scores(plan, scores, report, output_dir)
        if output_dir is None:
            return model_in_memory(plan, tables, exported, report)
        model = publish(plan, exported, checkpoints, report, output_dir, progress)
        self.has_published = True
        return model

    def _checkpoints(self, plan: Plan, n_writers: int) -> Checkpoints:
        if self.begun is None:
            checkpoints = checkpoints_for(self.output_dir, plan.fingerprint, plan.options, self.progress, n_writers)
            self.begun = (plan.fingerprint, checkpoints)
        fingerprint, checkpoints = self.begun
        if changes := differences(fingerprint, plan.fingerprint):
            raise DataError(f"the input was read again after a loss, and has changed: {'; '.join(changes)}")
        return checkpoints
