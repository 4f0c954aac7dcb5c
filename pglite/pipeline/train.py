"""The whole run, step by step."""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Unpack

from pglite._support.machine import one_blas_thread
from pglite._support.progress import Progress, log
from pglite.backends.choice import backend_for, suited
from pglite.errors import GateError
from pglite.methods.choice import train_options
from pglite.model.model import Model
from pglite.pipeline import gate
from pglite.pipeline.checkpoints import checkpoints_for
from pglite.pipeline.export import Export, apply_stages, export
from pglite.pipeline.fit import fit, restore
from pglite.pipeline.kept_options import naming_kept
from pglite.pipeline.keywords import TrainKeywords
from pglite.pipeline.output_dir import open_output
from pglite.pipeline.placing import within_budget
from pglite.pipeline.plan import load, make_plan, open_previous, require_resources, with_effort
from pglite.pipeline.publish import model_in_memory, publish
from pglite.pipeline.report import report_on_input, report_on_training
from pglite.pipeline.request import read_request
from pglite.pipeline.score import score_held_out, score_input, score_model
from pglite.pipeline.signatures import showing_options
from pglite.sources import Source, naming_keys
from pglite.training.table_group import TableGroup
from pglite.training.trainer import Diverged, TrainState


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
        backend = backend_for(request.options, staging)
        with backend.open(), within_budget(request.inputs, request.options, staging and staging.parent):
            data, input_report = load(request, previous, progress)
            backend = suited(backend, request.options, data.loaded.graph.scratch)
            plan = make_plan(request, data, input_report, previous, progress)
            plan = with_effort(plan, request.given, output_dir)
            if output_dir is not None and (model := output_dir.finished_model(plan.fingerprint)) is not None:
                log.info("%s already holds this run", request.output)
                return model
            n_writers = plan.job.n_threads if backend.has_plain_tables else 1
            checkpoints = checkpoints_for(output_dir, plan.fingerprint, plan.options, progress, n_writers)
            scores = score_input(plan, progress)
            report = report_on_input(plan, scores, backend, progress)
            gate.check_input(plan, scores, report, output_dir)
            require_resources(plan, backend, output_dir)

            def learn() -> tuple[TableGroup, TrainState, Export]:
                """These steps need the tables, so a backend that loses some takes them again."""
                tables = restore(plan, backend, checkpoints, progress)
                state = fit(plan, backend, tables, checkpoints, progress)
                if plan.held_out is not None:
                    stages = plan.method.stages(state)
                    work = apply_stages(plan, stages, plan.job.graph, tables, backend, progress)
                    scores["held_out"] = score_held_out(plan, stages, work, progress)
                    del work  # The published vectors need its memory.
                    log.info("the held-out edges now join the vectors")
                exported = export(plan, tables, state, backend, progress, free_tables=checkpoints.are_on_disk)
                return tables, state, exported

            with checkpoints.discarding_on(Diverged, GateError):
                tables, state, exported = backend.run(learn, lambda reason: plan.job.warn(checkpoints.go_back(reason)))
                scores.update(score_model(plan, exported, progress))
                report |= report_on_training(plan, tables, state, exported, checkpoints) | backend.report()
                gate.check_scores(plan, scores, report, output_dir)
            if output_dir is None:
                return model_in_memory(plan, tables, exported, report)
            model = publish(plan, exported, checkpoints, report, output_dir, progress)
    log.info("wrote %s embeddings to %s in %.1f s", f"{len(model):,}", request.output, time.perf_counter() - started)
    return model
