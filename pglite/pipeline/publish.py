"""The step publish: draft the output folder, and put it in place with one rename."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pglite import _files, _signals, _staging
from pglite._arrays import widened
from pglite.graph.node_type import NodeLabels
from pglite.graph.walks import WalkPlan, seeded_for_run
from pglite.model import store
from pglite.model.contents import Contents
from pglite.model.edge_ends import declared_ends
from pglite.model.model import Model
from pglite.model.output import HELD_OUT, PGLBOX_TEXT, WALKS
from pglite.paddle import pglbox_text
from pglite.pipeline.checkpoints import Checkpoints
from pglite.pipeline.export import Export
from pglite.pipeline.output_dir import OutputDir
from pglite.pipeline.plan import Plan
from pglite.pipeline.progress import Progress
from pglite.pipeline.report import RunReport
from pglite.pipeline.validation import bad_rows_path, save_bad_rows
from pglite.pipeline.walk_dump import dump_walks
from pglite.training.table_group import TableGroup
from pglite.training.trainer import TrainState


def model_in_memory(plan: Plan, tables: TableGroup, exported: Export) -> Model:
    """The model of a run that has no output folder. It stays in memory."""
    save_bad_rows(plan.findings, bad_rows_path(plan.options, Path()))
    sparse_tables = {}
    for space in tables:
        role = "slot" if space.kind == "slot" else "center"
        sparse_tables[space.name, role] = space.table.to_sparse_table()
    dictionaries = {name: space.dictionary for name, space in tables.slots.items()}
    nodes = exported.nodes
    seen = exported.seen
    contents = Contents(
        recipe=plan.encoder.recipe,
        node_types=list(tables.types),
        slots=list(tables.slots),
        table=lambda name, role: sparse_tables[name, role],
        dictionary=dictionaries.get,
        slot_map=exported.slot_maps.get,
        nodes=lambda: nodes,
        edge_ends=declared_ends(plan.inputs.edges),
        seen=lambda: seen,
    )
    embeddings, _ = nodes.tables()
    return Model(embeddings, contents)


def publish(
    plan: Plan,
    state: TrainState,
    exported: Export,
    checkpoints: Checkpoints,
    report: RunReport,
    output_dir: OutputDir,
    progress: Progress,
) -> Model:
    draft = output_dir.staging
    with progress.stage("write"):
        embeddings, others = exported.nodes.tables()
        _write_model(plan, state, exported, embeddings, others, checkpoints, output_dir)
        _write_extras(plan, embeddings, output_dir)
    _files.write_json(draft / store.REPORT, report)
    bad_rows = _files.real(bad_rows_path(plan.options, output_dir.path))
    if bad_rows.is_relative_to(output_dir.path):
        bad_rows = draft / bad_rows.relative_to(output_dir.path)
    save_bad_rows(plan.findings, bad_rows)
    _staging.publish(draft, output_dir.path, output_dir.replaced, _signals.commit)
    stored = store.open_model(output_dir.path)
    return Model(embeddings, stored.contents(exported.nodes if others is None else None))


def _write_model(
    plan: Plan,
    state: TrainState,
    exported: Export,
    embeddings: pa.Table,
    others: pa.Table | None,
    checkpoints: Checkpoints,
    output_dir: OutputDir,
) -> None:
    draft = output_dir.staging
    spaces, files = checkpoints.link_tables(draft)
    if exported.edges is not None:
        store.write_edges(draft, exported.edges, files)
    if exported.seen is not None:
        store.write_seen(draft, exported.seen, files)
    store.write_vectors(draft, store.EMBEDDINGS, embeddings, files)
    if others is not None:
        store.write_vectors(draft, store.OTHERS, others, files)
    slot_maps = store.write_slot_maps(draft, spaces, exported.slot_maps, files)
    manifest = store.ModelManifest(
        format=store.FORMAT,
        version=store.VERSION,
        recipe=plan.encoder.recipe,
        fingerprint=plan.fingerprint,
        statuses=exported.status_counts,
        spaces=spaces,
        transform=None,
        slot_maps=slot_maps,
        files=files,
        extras=output_dir.extras,
        edge_ends=declared_ends(plan.inputs.edges),
        settings=None if state.search is None else state.search.chosen,
    )
    _files.write_manifest(draft / store.MANIFEST, manifest)


def _write_extras(plan: Plan, embeddings: pa.Table, output_dir: OutputDir) -> None:
    draft = output_dir.staging
    if PGLBOX_TEXT in output_dir.extras:
        pglbox_text.write(draft / PGLBOX_TEXT, embeddings, plan.n_threads)
    if WALKS in output_dir.extras:
        options = seeded_for_run(plan.options, plan.fingerprint.run)
        walks = WalkPlan(plan.selection.routes, options, plan.n_threads)
        dump_walks(draft / WALKS, plan.graph, walks, options.epochs, plan.n_threads)
    if HELD_OUT in output_dir.extras:
        with _files.StampedFile(draft / HELD_OUT) as file:
            pq.write_table(_held_out_table(plan), file)


def _held_out_table(plan: Plan) -> pa.Table:
    assert plan.held_out is not None
    labels = NodeLabels(plan.graph.node_types)
    pairs = plan.held_out.edges.pairs()
    columns: dict[str, pa.ChunkedArray] = {}
    for name, nodes in (("source", pairs >> 32), ("target", pairs & 0xFFFFFFFF)):
        columns[name] = widened(labels.ids(nodes))
        columns[f"{name}_type"] = labels.types(nodes)
    return pa.Table.from_arrays(list(columns.values()), list(columns))
