"""The stages of a run, in order: load, train, export, publish."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa

from pglite import _files
from pglite._machine import require_memory, thread_count
from pglite.config import TrainOptions
from pglite.errors import ConfigError, quoted
from pglite.graph.graph import Graph
from pglite.loaders.inputs import Inputs
from pglite.loaders.report import Report, how_read
from pglite.model import store, vectors
from pglite.model.model import Model, embeddings_table, stored_model
from pglite.pipeline import budget
from pglite.pipeline.epochs import diverged, run_epochs
from pglite.pipeline.progress import Progress, log
from pglite.pipeline.sources import Source, resolve
from pglite.pipeline.validation import bad_rows_path, examine, require_ok, save_bad_rows
from pglite.training.trainer import Trained, chosen_kernel


def train(source: Source, output: str | os.PathLike[str] | None = None, **options: object) -> Model:
    """Train embeddings on the graph in `source`, and publish them in the folder `output` if one is given.

    The options are the flags of `pglite train`, with underscores: see docs/options.md. A wrong one raises ConfigError,
    bad input DataError, and a failed run PgliteError; nothing is written then. Threads update rows without locks, so
    a run repeats exactly with threads=1 only.
    """
    return run(source, None if output is None else Path(output), options, Progress())


def run(source: Source, output: Path | None, given: Mapping[str, object], progress: Progress) -> Model:
    started = time.perf_counter()
    inputs, options = resolve(source, TrainOptions, given)
    kernel, n_threads = chosen_kernel(), thread_count(options.threads)
    if output is not None:
        store.check_output(output, options.overwrite)
    elif given.get("overwrite"):
        raise ConfigError("overwrite needs an output folder")
    with progress.stage("load"):
        loaded, checked = examine(inputs, options, output or Path())
    require_ok(checked)
    graph = loaded.graph
    _log_input(inputs, graph, checked)
    require_memory(
        budget.memory_needed(graph, options, n_threads, keeps_tables=output is None),
        f"training {graph.n_nodes:,} nodes at --dim {options.dim}",
        "lower --dim or --threads, or use a larger machine",
    )
    if output is None:
        with progress.stage("train"):
            trained, _ = run_epochs(graph, options, n_threads, progress)
        exported = _export(graph, trained, options, progress, consume=False)
        save_bad_rows(loaded, bad_rows_path(options, Path()))
        centers = {name: tables["center"] for name, tables in trained.tables.items()}
        return Model(exported.table, list(centers), centers.__getitem__)

    store.require_disk(output, budget.disk_needed(graph, options))
    with store.publishing(output, options.overwrite) as folder:
        writer = store.Writer(folder)
        with progress.stage("train"):
            trained, history = run_epochs(graph, options, n_threads, progress)
        with progress.stage("write"):
            for node_type in graph._node_types:
                writer.add_space(node_type, trained.tables[node_type.name])
        exported = _export(graph, trained, options, progress, consume=True)
        with progress.stage("write"):
            manifest = writer.finish(exported.table, exported.statuses, exported.transform, options.smooth)
        report = {
            "options": msgspec.structs.replace(options, threads=n_threads),
            "kernel": kernel,
            "input": checked.as_dict(),
            "statuses": exported.statuses,
            "tokens": history.n_tokens,
            "loss": history.losses,
            "seconds": progress.seconds,
        }
        _files.write_json(folder / store.REPORT, report)
        rejects, home = _files.real(bad_rows_path(options, output)), _files.real(output)
        save_bad_rows(loaded, folder / rejects.relative_to(home) if rejects.is_relative_to(home) else rejects)
    log.info("wrote %s embeddings to %s in %.1f s", f"{graph.n_nodes:,}", output, time.perf_counter() - started)
    return stored_model(home, manifest, exported.table)


def _log_input(inputs: Inputs, graph: Graph, report: Report) -> None:
    for files, how in how_read(report):
        log.info("read %s: %s", files, how)
    log.info("graph: %s nodes, %s edges", f"{graph.n_nodes:,}", f"{graph.n_edges:,}")
    if graph._slots:
        log.warning("training uses edges only, so these slots are not used: %s", ", ".join(map(quoted, graph._slots)))
    if inputs.unused_keys:
        log.warning("only the data keys of a PGLBox config are read, and not: %s", ", ".join(inputs.unused_keys))


@dataclass(frozen=True)
class _Exported:
    table: pa.Table
    statuses: dict[str, int]
    transform: vectors.Transform | None


def _export(graph: Graph, trained: Trained, options: TrainOptions, progress: Progress, *, consume: bool) -> _Exported:
    transform = None
    with progress.stage("compose"):
        try:
            matrix = vectors.compose(trained.tables, graph._node_types, options.dim, consume=consume)
        except FloatingPointError:
            raise diverged(options, "some vectors are NaN or huge") from None
        statuses = vectors.fill_unvisited(matrix, trained.visited, graph._undirected)
    if options.smooth:
        with progress.stage("smooth"):
            n_threads = thread_count(options.threads)
            transform = vectors.transform_and_smooth(
                matrix, graph._undirected, options.smooth, n_threads, progress.advance
            )
    counts = dict(zip(vectors.STATUSES, np.bincount(statuses, minlength=len(vectors.STATUSES)).tolist(), strict=True))
    return _Exported(embeddings_table(graph._node_types, matrix, statuses), counts, transform)
