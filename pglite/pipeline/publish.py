"""The step publish: draft the output folder, and put it in place with one rename."""

import json
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from pglite._support import atomic, disk, signals
from pglite._support.arrays import widened
from pglite.graph.edge_type import merge_types
from pglite.graph.node_type import NodeLabels
from pglite.graph.walks import WalkPlan, seeded_for_run
from pglite.model import copies, store
from pglite.model.contents import Contents
from pglite.model.edge_ends import declared_ends
from pglite.model.model import Model
from pglite.model.output import HELD_OUT, PGLBOX_TEXT, WALKS
from pglite.model.stored_tables import StoredSpace, write_tables
from pglite.model.used_columns import write_used_columns
from pglite.paddle import pglbox_text
from pglite.pipeline.checkpoints import Checkpoints
from pglite.pipeline.examine import bad_rows_path, save_bad_rows
from pglite.pipeline.export import Export
from pglite.pipeline.new_edge_limits import usual_aucs
from pglite.pipeline.output_dir import OutputDir
from pglite.pipeline.plan import Plan
from pglite.pipeline.progress import Progress
from pglite.pipeline.report import RunReport
from pglite.pipeline.walk_dump import dump_walks
from pglite.tables.sparse_table import SparseTable
from pglite.training.gnn.layers import Weights
from pglite.training.table_group import KeySpace, TableGroup
from pglite.training.trainer import TrainState


@dataclass(frozen=True)
class Unpublished:
    """The result of a run without an output folder, which can still write one. It does not hold the graph."""

    manifest: store.ModelManifest  # It lists no files yet.
    spaces: list[KeySpace]
    dense: Weights
    exported: Export
    held_out: pa.Table | None
    run_report: RunReport
    name: str = "memory"

    def report(self) -> dict[str, Any]:
        return dict(json.loads(json.dumps(msgspec.to_builtins(self.run_report))))

    def extras(self) -> list[str]:
        return self.manifest.extras

    def write(self, folder: Path) -> None:
        files: dict[str, disk.Stamp] = {}
        spaces = write_tables(folder, self.spaces, self.dense, files)
        _write_model(folder, self.manifest, self.exported, spaces, files)
        if self.held_out is not None:
            _write_held_out(folder, self.held_out)
        disk.write_json(folder / store.REPORT, self.run_report)

    def stored(self) -> store.StoredModel:
        with copies.temporary_copy(self) as folder:
            return store.open_model(folder)


def model_in_memory(plan: Plan, tables: TableGroup, state: TrainState, exported: Export, report: RunReport) -> Model:
    """The model of a run that has no output folder. It stays in memory."""
    save_bad_rows(plan.findings, bad_rows_path(plan.options, Path()))
    spaces = []
    for space in tables:
        spaces.append(replace(space, tables={role: table.gathered() for role, table in space.tables.items()}))
    by_role = {(space.name, role): table for space in spaces for role, table in space.tables.items()}

    def sparse_table(name: str, role: str) -> SparseTable:
        return by_role[name, role].to_sparse_table()

    dictionaries = {name: space.dictionary for name, space in tables.slots.items()}
    dense = tables.dense
    contents = Contents(
        recipe=plan.encoder.recipe,
        node_types=list(tables.types),
        slots=list(tables.slots),
        table=cache(sparse_table),
        dictionary=dictionaries.get,
        slot_map=exported.features.slot_maps.get,
        basis=lambda: exported.features.basis,
        mix=exported.features.mix,
        nodes=lambda: exported.nodes,
        edge_ends=declared_ends(plan.inputs.edges),
        schema=plan.schema,
        seen=lambda: exported.seen,
        unhidden_types=exported.unhidden_types,
        dense=lambda: dense,
        layer_inputs=lambda: exported.layer_inputs,
    )
    held_out = None if plan.held_out is None else _held_out_table(plan)
    manifest = _manifest(plan, state, exported, report, [] if held_out is None else [HELD_OUT])
    embeddings, _ = exported.nodes.tables()
    return Model(embeddings, contents, Unpublished(manifest, spaces, dense, exported, held_out, report))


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
        spaces, files = checkpoints.link_tables(draft)
        manifest = _manifest(plan, state, exported, report, output_dir.extras)
        embeddings = _write_model(draft, manifest, exported, spaces, files)
        _write_extras(plan, embeddings, output_dir)
    disk.write_json(draft / store.REPORT, report)
    bad_rows = disk.real(bad_rows_path(plan.options, output_dir.path))
    if bad_rows.is_relative_to(output_dir.path):
        bad_rows = draft / bad_rows.relative_to(output_dir.path)
    save_bad_rows(plan.findings, bad_rows)
    atomic.publish(draft, output_dir.path, output_dir.replaced, signals.commit)
    stored = store.open_model(output_dir.path)
    contents = stored.contents(exported.nodes if exported.nodes.exported.all() else None)
    return Model(embeddings, contents, copies.StoredOriginal(stored, str(output_dir.path)))


def _manifest(
    plan: Plan, state: TrainState, exported: Export, report: RunReport, extras: list[str]
) -> store.ModelManifest:
    """The part of the manifest that is known before any file is written."""
    return store.ModelManifest(
        format=store.FORMAT,
        version=store.VERSION,
        recipe=plan.encoder.recipe,
        fingerprint=plan.fingerprint,
        statuses=exported.status_counts,
        spaces=[],
        transform=None,
        slot_maps={},
        files={},
        extras=extras,
        edge_ends=declared_ends(plan.inputs.edges),
        settings=None if state.search is None else state.search.chosen,
        mix=exported.features.mix,
        follows_fused=plan.warm_start is not None and plan.warm_start.was_ever_fused,
        unhidden_types=exported.unhidden_types,
        reading=plan.schema,
        profile=plan.profile,
        new_edge_aucs=usual_aucs(plan, report["scores"].get("new_edges")),
    )


def _write_model(
    folder: Path,
    manifest: store.ModelManifest,
    exported: Export,
    spaces: list[StoredSpace],
    files: dict[str, disk.Stamp],
) -> pa.Table:
    """Complete a folder that holds the tables, which `spaces` and `files` list. Returns the embeddings."""
    embeddings, others = exported.nodes.tables()
    store.write_edges(folder, exported.edges, files)
    if len(exported.nodes.idle):
        store.write_idle(folder, exported.nodes.idle, files)
    if exported.seen is not None:
        store.write_seen(folder, exported.seen, files)
    if exported.layer_inputs is not None:
        store.write_layer_inputs(folder, exported.layer_inputs, files)
    store.write_vectors(folder, store.EMBEDDINGS, embeddings, files)
    if others is not None:
        store.write_vectors(folder, store.OTHERS, others, files)
    if exported.features.basis is not None:
        store.write_basis(folder, exported.features.basis, files)
    if exported.features.columns is not None:
        write_used_columns(folder, exported.features.columns, files)
    slot_maps = store.write_slot_maps(folder, spaces, exported.features.slot_maps, files)
    manifest = msgspec.structs.replace(manifest, spaces=spaces, slot_maps=slot_maps, files=files)
    disk.write_manifest(folder / store.MANIFEST, manifest)
    return embeddings


def _write_extras(plan: Plan, embeddings: pa.Table, output_dir: OutputDir) -> None:
    draft = output_dir.staging
    if PGLBOX_TEXT in output_dir.extras:
        pglbox_text.write(draft / PGLBOX_TEXT, embeddings, plan.n_threads)
    if WALKS in output_dir.extras:
        options = seeded_for_run(plan.options, plan.fingerprint.run)
        walks = WalkPlan(plan.selection.routes, options, plan.n_threads)
        dump_walks(draft / WALKS, plan.graph, walks, options.epochs, plan.n_threads)
    if HELD_OUT in output_dir.extras:
        _write_held_out(draft, _held_out_table(plan))


def _write_held_out(folder: Path, table: pa.Table) -> None:
    with disk.StampedFile(folder / HELD_OUT) as file:
        pq.write_table(table, file)


def _held_out_table(plan: Plan) -> pa.Table:
    assert plan.held_out is not None
    labels = NodeLabels(plan.graph.node_types)
    pairs = merge_types(plan.held_out.by_type, plan.graph.n_nodes).pairs()
    columns: dict[str, pa.ChunkedArray] = {}
    for name, nodes in (("source", pairs >> 32), ("target", pairs & 0xFFFFFFFF)):
        columns[name] = widened(labels.ids(nodes))
        columns[f"{name}_type"] = labels.types(nodes)
    return pa.Table.from_arrays(list(columns.values()), list(columns))
