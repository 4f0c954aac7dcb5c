"""The stages of a run, in order: load, train, judge, publish."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pglite import _files, _signals, _staging
from pglite._machine import require_memory
from pglite.config import TrainOptions
from pglite.errors import ConfigError, GateError, printable
from pglite.graph.holdout import hold_out
from pglite.graph.walks import WalkPlan, seeded_for_run
from pglite.loaders.inputs import Inputs
from pglite.loaders.report import how_read, require_ok
from pglite.model import output as out
from pglite.model import store
from pglite.model.contents import Contents
from pglite.model.edge_ends import declared_ends
from pglite.model.model import Model
from pglite.model.warm_start import WarmStart
from pglite.paddle import pglbox_text
from pglite.pipeline import budget, gate
from pglite.pipeline.checkpoints import Checkpoints, TrainState
from pglite.pipeline.epochs import Diverged
from pglite.pipeline.fingerprint import origin_of
from pglite.pipeline.job import Job, Result, totals
from pglite.pipeline.output_dir import Target
from pglite.pipeline.placement import Placement
from pglite.pipeline.progress import Progress, log
from pglite.pipeline.selection import choose, unused_features
from pglite.pipeline.validation import bad_rows_path, examine, save_bad_rows, warn_or_fail
from pglite.pipeline.walk_dump import dump_walks
from pglite.training.skipgram.kernel import chosen_kernel
from pglite.training.table_group import Spaces


class Run:
    """Loads and checks the input when it is made."""

    def __init__(
        self,
        inputs: Inputs,
        options: TrainOptions,
        previous: WarmStart | None,
        output: Path | None,
        progress: Progress,
        placement: Placement,
    ) -> None:
        self._inputs, self._options, self._progress = inputs, options, progress
        self._last = None if previous is None else previous.manifest.origin
        if options.max_shrink is not None and self._last is None:
            if output is None or not out.holds_model(output):
                raise ConfigError("--max-shrink needs a last run: --warm-start, or a model to overwrite")
            self._last = store.open_model(output).manifest.origin
        self._inherited = [] if previous is None else previous.manifest.spaces
        with progress.stage("load"):
            loaded, self._checked = examine(inputs, options, output or Path())
            require_ok(self._checked)
            graph, held_out = loaded.graph, None
            if options.holdout:
                graph, held_out = hold_out(graph, options.holdout, options.holdout_seed)
            selection = choose(graph, inputs, options)
            origin = origin_of(loaded, inputs, options, selection, previous)
        self._loaded = replace(loaded, graph=graph)
        self._degrees = np.bincount(np.frexp(loaded.graph.degrees())[1]).tolist()
        self.job = Job(graph, held_out, selection, options, origin, previous, progress, placement)
        for files, how in how_read(self._checked):
            log.info("read %s: %s", files, how)
        log.info("graph: %s nodes, %s edges", f"{graph.n_nodes:,}", f"{loaded.graph.n_edges:,}")
        if origin.unseen < options.holdout:
            selection.warnings.append(
                "an earlier run trained on edges that this one holds out, so the scores are too high"
            )
        selection.warnings[:0] = unused_features(graph, options)
        warn_or_fail(selection.warnings, strict=options.strict)

    def keep(self) -> Model:
        """Train, and leave the model in memory."""
        self._check_before(None)
        spaces, position, result = self.job.run(None)
        self._judge(self._report(spaces, position, result), result, None)
        save_bad_rows(self._loaded, bad_rows_path(self._options, Path()))
        embeddings = result.nodes.tables()[0]
        nodes = result.nodes
        tables = {(space.name, space.kind == "slot"): space.table._here() for space in spaces}
        contents = Contents(
            *(self.job.recipe, list(spaces.types), list(spaces.slots)),
            table=lambda name, role: tables[name, role == "slot"],
            dictionary=lambda name: spaces.slots[name].dictionary,
            slot_map=result.export.slot_maps.get,
            nodes=lambda: nodes,
            edge_ends=declared_ends(self._inputs.edges),
        )
        return Model(embeddings, contents)

    def publish(self, target: Target) -> Model:
        job, options, folder = self.job, self._options, target.staging
        checkpoints = Checkpoints(target.path, folder, job.origin, options)
        if target.has_checkpoint and options.resume:
            checkpoints.resume()
        elif target.has_checkpoint:
            log.warning("starting afresh, though %s holds a checkpoint; --resume would go on from it", target.path)
        self._check_before(target)
        try:
            spaces, position, result = job.run(checkpoints)
            report = self._report(spaces, position, result) | {"resumed_at": checkpoints.resumed_at}
            self._judge(report, result, target)
        except (Diverged, GateError):
            checkpoints.discard()
            raise
        with self._progress.stage("write"):
            stored, files = checkpoints.link_tables()
            if result.edges is not None:
                store.write_edges(folder, result.edges, files)
            manifest = store.ModelManifest(
                store.FORMAT,
                store.VERSION,
                job.recipe,
                job.origin,
                result.statuses,
                stored,
                None,
                {},
                files,
                target.extras,
                declared_ends(self._inputs.edges),
            )
            store.write_vectors(folder, tables := result.nodes.tables(), result.export, manifest)
            self._write_extras(target, tables[0])
        _files.write_json(folder / store.REPORT, report)
        rejects = _files.real(bad_rows_path(options, target.path))
        is_inside = rejects.is_relative_to(target.path)
        save_bad_rows(self._loaded, folder / rejects.relative_to(target.path) if is_inside else rejects)
        _staging.publish(folder, target.path, target.replaced, _signals.commit)
        return Model(tables[0], store.open_model(target.path).contents(result.nodes if tables[1] is None else None))

    def _check_before(self, target: Target | None) -> None:
        """All that can fail without training."""
        job, options = self.job, self._options
        if failures := list(gate.shrinkage(self._last, job.origin, options.max_shrink)):
            self._fail(self._about_input(), failures, target)
        require_memory(
            budget.memory_needed(job.graph, options, job.n_threads, self._inherited, keeps_tables=target is None),
            f"training {job.graph.n_nodes:,} nodes at --dim {options.dim}",
            "lower --dim or --threads, or use a larger machine",
        )
        if target is not None:
            if with_text := out.PGLBOX_TEXT in target.extras:
                pglbox_text.check_ids(job.graph.node_types)
            out.require_disk(target.path, budget.disk_needed(job.graph, options, self._inherited, with_text=with_text))

    def _judge(self, report: dict[str, Any], result: Result, target: Target | None) -> None:
        if failures := list(gate.failures(result.scores, self._options, result.statuses["trained"])):
            self._fail(report, failures, target)

    def _fail(self, report: dict[str, Any], failures: list[str], target: Target | None) -> NoReturn:
        where = ""
        if target is not None:
            target.path.mkdir(exist_ok=True)
            _files.write_json(draft := target.staging / out.FAILED_REPORT, report | {"failures": failures})
            where = f"; see {printable(draft.replace(target.path / out.FAILED_REPORT))}"
        raise GateError("\n".join([f"the gate failed, and nothing was published{where}", *failures]))

    def _write_extras(self, target: Target, embeddings: pa.Table) -> None:
        job, folder = self.job, target.staging
        if out.PGLBOX_TEXT in target.extras:
            pglbox_text.write(folder / out.PGLBOX_TEXT, embeddings, job.n_threads)
        if out.WALKS in target.extras:
            plan = WalkPlan(job.selection.routes, seeded_for_run(job.options, job.origin.run), job.n_threads)
            dump_walks(folder / out.WALKS, job.graph, plan, job.options.epochs, job.n_threads)
        if out.HELD_OUT in target.extras:
            with _files.StampedFile(folder / out.HELD_OUT) as file:
                pq.write_table(job.held_out_table(), file)

    def _about_input(self) -> dict[str, Any]:
        return {
            "options": self._options,
            "kernel": "cuda" if self._options.device == "cuda" else chosen_kernel(),
            "run": self.job.origin.run,
            "input": self._checked.as_dict(),
            "degrees": self._degrees,
            "keys_without_effect": {} if self._inputs.pglbox is None else self._inputs.pglbox.without_effect,
            "warnings": self.job.selection.warnings,
            "seconds": self._progress.seconds,
        }

    def _report(self, spaces: Spaces, position: TrainState, result: Result) -> dict[str, Any]:
        return self._about_input() | {
            "statuses": result.statuses,
            "changes": totals(position),
            "slot_rows": {name: len(space.table) for name, space in spaces.slots.items()},
            "tokens": sum(position.worker_tokens),
            "worker_tokens": position.worker_tokens,
            "bytes_moved": position.n_bytes,
            "loss": position.losses,
            "loss_curve": [loss / n_pairs if n_pairs else None for loss, n_pairs in position.curve],
            "scores": result.scores,
        }
