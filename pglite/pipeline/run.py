"""The stages of a run, in order: load, train, export, publish."""

import os
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa

from pglite import _files
from pglite._arrays import to_arrow
from pglite._machine import require_memory, thread_count
from pglite.config import TrainOptions
from pglite.errors import ConfigError, printable
from pglite.graph.graph import Graph
from pglite.graph.node_type import all_ids, type_codes
from pglite.loaders.inputs import Inputs
from pglite.loaders.load import Loaded
from pglite.loaders.report import Report, how_read, require_ok
from pglite.model import store
from pglite.model.contents import Contents, Recipe
from pglite.model.export import STATUSES, Export, embeddings_table, slot_weight
from pglite.model.model import Model
from pglite.paddle import pglbox_text
from pglite.pipeline import budget
from pglite.pipeline.choices import Choices, choose
from pglite.pipeline.epochs import diverged, plan_walks, run_epochs
from pglite.pipeline.progress import Progress, log
from pglite.pipeline.validation import bad_rows_path, examine, save_bad_rows
from pglite.pipeline.walk_dump import dump_walks
from pglite.sources import Source, resolve
from pglite.training.trainer import Trained, chosen_kernel


def train(source: Source, output: str | os.PathLike[str] | None = None, **options: object) -> Model:
    """Train embeddings on the graph in `source`, and publish them in the folder `output` if one is given.

    The options are the flags of `pglite train`, with underscores: see docs/options.md. A wrong one raises ConfigError,
    bad input DataError, and a failed run PgliteError; nothing is written then. Threads update rows without locks, so
    a run repeats exactly with threads=1 only.
    """
    return run(source, None if output is None else Path(output), options, Progress())


def run(
    source: Source, output: Path | None, given: Mapping[str, object], progress: Progress, *, must_publish: bool = False
) -> Model:
    """With `must_publish`, a PGLBox config's working_root stands in for a missing `output`."""
    started = time.perf_counter()
    inputs, options = resolve(source, TrainOptions, given)
    chosen_kernel()
    if output is None and must_publish:
        if inputs.pglbox is None or inputs.pglbox.output is None:
            raise ConfigError("expected -o OUT, the folder for the results, or a PGLBox config with working_root")
        output = Path(inputs.pglbox.output)
    writes_text = output is not None and inputs.pglbox is not None and inputs.pglbox.writes_text
    extras = [store.PGLBOX_TEXT] * writes_text + [store.WALKS] * options.dump_walks
    if output is not None:
        store.check_output(output, options.overwrite, extras)
    elif given.get("overwrite") or given.get("dump_walks"):
        raise ConfigError(
            "overwrite needs an output folder" if given.get("overwrite") else "dump_walks needs an output folder"
        )
    _log_keys(inputs, output)

    with progress.stage("load"):
        loaded, checked = examine(inputs, options, output or Path())
        require_ok(checked)
        choices = choose(loaded.graph, inputs, options)
    job = _Job(
        loaded, checked, choices, msgspec.structs.replace(options, threads=thread_count(options.threads)), progress
    )
    job.start(keeps_tables=output is None)
    if output is None:
        return job.keep()
    if writes_text:
        pglbox_text.check_ids(loaded.graph._node_types)
    model = job.publish(output, extras, inputs)
    log.info(
        "wrote %s embeddings to %s in %.1f s", f"{len(model.embeddings()):,}", output, time.perf_counter() - started
    )
    return model


def _log_keys(inputs: Inputs, output: Path | None) -> None:
    if inputs.pglbox is None:
        return
    by_reason = defaultdict(list)
    for key, reason in inputs.pglbox.without_effect.items():
        by_reason[reason].append(printable(key))
    if output is None and inputs.pglbox.output is not None:
        by_reason["pglite.train writes only to the output it is given"].append("working_root")
    for reason, keys in by_reason.items():
        log.warning("no meaning here: %s (%s)", ", ".join(keys), reason)


@dataclass(frozen=True)
class _Job:
    """A run whose input has been loaded and checked."""

    loaded: Loaded
    checked: Report
    choices: Choices
    options: TrainOptions
    progress: Progress

    @property
    def graph(self) -> Graph:
        return self.loaded.graph

    @property
    def n_threads(self) -> int:
        return thread_count(self.options.threads)

    def start(self, *, keeps_tables: bool) -> None:
        graph, options = self.graph, self.options
        for files, how in how_read(self.checked):
            log.info("read %s: %s", files, how)
        log.info("graph: %s nodes, %s edges", f"{graph.n_nodes:,}", f"{graph.n_edges:,}")
        for warning in self.choices.warnings:
            log.warning("%s", warning)
        require_memory(
            budget.memory_needed(graph, options, self.n_threads, keeps_tables=keeps_tables),
            f"training {graph.n_nodes:,} nodes at --dim {options.dim}",
            "lower --dim or --threads, or use a larger machine",
        )

    def keep(self) -> Model:
        """Train, and leave the model in memory."""
        with self.progress.stage("train"):
            trained, _ = run_epochs(self.graph, self.choices, self.options, self.n_threads, self.progress)
        export = self._export(trained, consume=False)
        save_bad_rows(self.loaded, bad_rows_path(self.options, Path()))
        embeddings, others = self._tables(export)
        centers = {name: tables["center"] for name, tables in trained.tables.items()}
        tables = {"center": centers, "slot": trained.slot_tables}
        dictionaries = {name: slot.dictionary for name, slot in self.choices.slots.items()}
        pieces = (lambda name, role: tables[role][name], dictionaries.get, export.slot_maps.get, lambda: others)
        return Model(embeddings, Contents(self._recipe(), list(centers), list(dictionaries), *pieces))

    def publish(self, output: Path, extras: list[str], inputs: Inputs) -> Model:
        graph, options, progress = self.graph, self.options, self.progress
        store.require_disk(output, budget.disk_needed(graph, options, with_text=store.PGLBOX_TEXT in extras))
        with store.publishing(output, options.overwrite, extras) as folder:
            writer = store.Writer(folder)
            with progress.stage("train"):
                trained, history = run_epochs(graph, self.choices, options, self.n_threads, progress)
            with progress.stage("write"):
                for node_type in graph._node_types:
                    strings = node_type.ids if node_type.id_type == "string" else None
                    writer.add_space(node_type.name, "type", trained.tables[node_type.name], strings)
                for name, slot in self.choices.slots.items():
                    writer.add_space(name, "slot", {"slot": trained.slot_tables[name]}, slot.dictionary)
            export = self._export(trained, consume=True)
            counts = np.bincount(export.statuses, minlength=len(STATUSES))
            statuses = dict(zip(STATUSES, counts.tolist(), strict=True))
            with progress.stage("write"):
                embeddings, others = self._tables(export)
                manifest = writer.finish(embeddings, others, export, self._recipe(), statuses, extras)
                if store.PGLBOX_TEXT in extras:
                    pglbox_text.write(folder / store.PGLBOX_TEXT, embeddings, self.n_threads)
                if options.dump_walks:
                    plan = plan_walks(graph, self.choices, options, self.n_threads)
                    dump_walks(folder / store.WALKS, graph, plan, options.epochs, self.n_threads)
            report = {
                "options": options,
                "kernel": chosen_kernel(),
                "input": self.checked.as_dict(),
                "keys_without_effect": {} if inputs.pglbox is None else inputs.pglbox.without_effect,
                "warnings": self.choices.warnings,
                "statuses": statuses,
                "slot_rows": {name: len(table) for name, table in trained.slot_tables.items()},
                "tokens": history.n_tokens,
                "loss": history.losses,
                "seconds": progress.seconds,
            }
            _files.write_json(folder / store.REPORT, report)
            rejects, home = _files.real(bad_rows_path(options, output)), _files.real(output)
            save_bad_rows(self.loaded, folder / rejects.relative_to(home) if rejects.is_relative_to(home) else rejects)
        return Model(embeddings, store.contents(home, manifest))

    def _export(self, trained: Trained, *, consume: bool) -> Export:
        export = Export(self.graph, self.options)
        with self.progress.stage("compose"):
            try:
                export.compose(trained, self.choices.slots, consume=consume)
            except FloatingPointError:
                raise diverged(self.options, "some vectors are NaN or huge") from None
        if self.options.smooth:
            with self.progress.stage("smooth"):
                export.smooth(self.n_threads, self.progress.advance)
        return export

    def _tables(self, export: Export) -> tuple[pa.Table, pa.Table | None]:
        """The embeddings of the chosen nodes, and of any others."""
        types, chosen = self.graph._node_types, self.choices.exported
        table = embeddings_table(
            all_ids(types), type_codes(types), self.graph.node_types, export.vectors, export.statuses
        )
        if chosen is None or chosen.all():
            return table, None
        return table.filter(to_arrow(chosen)), table.filter(to_arrow(~chosen))

    def _recipe(self) -> Recipe:
        own = {name: getattr(self.options, name) for name in Recipe.__struct_fields__}
        return msgspec.convert(own | {"slot_weight": slot_weight(self.options)}, Recipe)
