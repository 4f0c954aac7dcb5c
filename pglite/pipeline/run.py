"""The stages of a run, in order: load, train, export, publish."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa

from pglite import _files
from pglite._machine import require_memory, thread_count
from pglite.config import TrainOptions, parse_options
from pglite.graph.graph import NODE_TYPE, Graph
from pglite.loaders.load import Source, load_checked
from pglite.model import store, vectors
from pglite.model.model import Model, embeddings_table, stored_model
from pglite.pipeline import budget
from pglite.pipeline.epochs import diverged, run_epochs
from pglite.pipeline.progress import Progress, log
from pglite.training.trainer import Trained, chosen_kernel


def train(source: Source, output: str | os.PathLike[str] | None = None, **options: object) -> Model:
    """Train embeddings on the graph in `source`, and publish them in the folder `output` if one is given.

    The options are the flags of `pglite train`, with underscores: see docs/options.md. A wrong one raises ConfigError,
    bad input DataError, and a failed run PgliteError; nothing is written then. Threads update rows without locks, so
    a run repeats exactly with threads=1 only.
    """
    return run(source, None if output is None else Path(output), parse_options(TrainOptions, options), Progress())


def run(source: Source, output: Path | None, options: TrainOptions, progress: Progress) -> Model:
    started = time.perf_counter()
    kernel, n_threads = chosen_kernel(), thread_count(options.threads)
    if output is not None:
        store.check_output(output, options.overwrite)
    with progress.stage("load"):
        graph, loaded = load_checked(source, options)
    require_memory(
        budget.memory_needed(graph, options, n_threads, keeps_tables=output is None),
        f"training {graph.n_nodes:,} nodes at --dim {options.dim}",
        "lower --dim, or use a larger machine",
    )
    if output is None:
        with progress.stage("train"):
            trained, _ = run_epochs(graph, options, n_threads, progress)
        exported = _export(graph, trained, options, progress, consume=False)
        return Model(exported.table, [NODE_TYPE], {NODE_TYPE: trained.tables["center"]}.__getitem__)

    store.require_disk(output, budget.disk_needed(graph, options))
    with store.publishing(output, options.overwrite) as folder:
        writer = store.Writer(folder)
        with progress.stage("train"):
            trained, history = run_epochs(graph, options, n_threads, progress)
        with progress.stage("write"):
            writer.add_space(NODE_TYPE, graph.ids, trained.tables)
        exported = _export(graph, trained, options, progress, consume=True)
        with progress.stage("write"):
            manifest = writer.finish(exported.table, exported.statuses, exported.transform, options.smooth)
        report = {
            "options": msgspec.structs.replace(options, threads=n_threads),
            "kernel": kernel,
            "input": loaded.as_dict(),
            "statuses": exported.statuses,
            "tokens": history.n_tokens,
            "loss": history.losses,
            "seconds": progress.seconds,
        }
        _files.write_json(folder / store.REPORT, report)
    log.info("wrote %s embeddings to %s in %.1f s", f"{graph.n_nodes:,}", output, time.perf_counter() - started)
    return stored_model(output.resolve(), manifest, exported.table)


@dataclass(frozen=True)
class _Exported:
    table: pa.Table
    statuses: dict[str, int]
    transform: vectors.Transform | None


def _export(graph: Graph, trained: Trained, options: TrainOptions, progress: Progress, *, consume: bool) -> _Exported:
    transform = None
    with progress.stage("compose"):
        try:
            matrix = vectors.compose(trained.tables, graph.keys, consume=consume)
        except FloatingPointError:
            raise diverged(options, "some vectors are NaN or huge") from None
        statuses = vectors.fill_unvisited(matrix, trained.visited, graph.undirected)
    if options.smooth:
        with progress.stage("smooth"):
            n_threads = thread_count(options.threads)
            transform = vectors.transform_and_smooth(matrix, graph.undirected, options.smooth, n_threads, progress.advance)
    counts = dict(zip(vectors.STATUSES, np.bincount(statuses, minlength=len(vectors.STATUSES)).tolist(), strict=True))
    return _Exported(embeddings_table(graph.ids, matrix, statuses), counts, transform)
