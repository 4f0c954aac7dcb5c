"""The step publish: draft the output folder, and put it in place with one rename."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pglite._support import atomic, disk, signals
from pglite._support.arrays import string_array, to_arrow, widened
from pglite._support.progress import Progress
from pglite.graph.edge_type import merge_types
from pglite.graph.node_type import NodeLabels
from pglite.model import store
from pglite.model.contents import Contents
from pglite.model.manifest import FORMAT, REPORT, VERSION, ModelManifest, StoredSpace
from pglite.model.model import Model
from pglite.model.output import HELD_OUT, PGLBOX_TEXT
from pglite.model.store import write_model
from pglite.model.stored_tables import write_tables
from pglite.paddle import pglbox_text
from pglite.pipeline.checkpoints import Checkpoints
from pglite.pipeline.examine import bad_rows_path, save_bad_rows
from pglite.pipeline.export import Export
from pglite.pipeline.gate import usual_aucs
from pglite.pipeline.output_dir import OutputDir
from pglite.pipeline.plan import Plan
from pglite.pipeline.report import RunReport
from pglite.tables.sparse_table import SparseTable
from pglite.training.table_group import KeySpace, TableGroup
from pglite.vectors.layers import DENSE_WEIGHTS
from pglite.vectors.node_vectors import NodeVectors
from pglite.vectors.parts import Part, T
from pglite.vectors.relate import Relate
from pglite.vectors.stage import Stage


class Unpublished(Contents):
    """The result of a run without an output folder, which can still write one. It does not hold the graph."""

    def __init__(self, plan: Plan, tables: TableGroup, exported: Export, report: RunReport) -> None:
        self._spaces = [
            replace(space, tables={role: table.gathered() for role, table in space.tables.items()}) for space in tables
        ]
        self._dense = tables.dense
        self._exported = exported
        self._report = report
        self._held_out = None if plan.held_out is None else _held_out_table(plan, exported.stages)
        spaces = [
            StoredSpace(each.name, each.kind, each.id_type, len(each.table), dict.fromkeys(each.tables, ""), None)
            for each in self._spaces
        ]
        extras = [] if self._held_out is None else [HELD_OUT]
        super().__init__(_manifest(plan, exported, report, extras, spaces, {}), "memory", None)

    def read(self, part: Part[T]) -> T | None:
        parts: dict[Part[Any], Any] = {DENSE_WEIGHTS: self._dense, **self._exported.parts}
        return parts.get(part)

    def read_nodes(self) -> NodeVectors:
        return self._exported.nodes

    def read_table(self, space: str, role: str) -> SparseTable:
        return self._space(space, role).tables[role].to_sparse_table()

    def read_dictionary(self, slot: str) -> pa.Array | None:
        return self._space(slot, "slot").dictionary

    def report(self) -> dict[str, Any]:
        return dict(json.loads(json.dumps(msgspec.to_builtins(self._report))))

    def extras(self) -> list[str]:
        return self.manifest.extras

    def write(self, folder: Path) -> None:
        files: dict[str, disk.Stamp] = {}
        spaces = write_tables(folder, self._spaces, self._dense, files)
        manifest = msgspec.structs.replace(self.manifest, spaces=spaces, files=files)
        write_model(folder, manifest, self.nodes, self._exported.parts)
        if self._held_out is not None:
            _write_held_out(folder, self._held_out)
        disk.write_json(folder / REPORT, self._report)

    def _space(self, name: str, role: str) -> KeySpace:
        return next(space for space in self._spaces if space.name == name and role in space.tables)


def model_in_memory(plan: Plan, tables: TableGroup, exported: Export, report: RunReport) -> Model:
    save_bad_rows(plan.findings, bad_rows_path(plan.options, Path()))
    return Model(exported.nodes.embeddings, Unpublished(plan, tables, exported, report))


def publish(
    plan: Plan,
    exported: Export,
    checkpoints: Checkpoints,
    report: RunReport,
    output_dir: OutputDir,
    progress: Progress,
) -> Model:
    draft = output_dir.staging
    with progress.stage("write"):
        manifest = _manifest(plan, exported, report, output_dir.extras, *checkpoints.link_tables(draft))
        write_model(draft, manifest, exported.nodes, exported.parts, plan.job.n_threads)
        _write_extras(plan, exported, output_dir)
    disk.write_json(draft / REPORT, report)
    bad_rows = disk.real(bad_rows_path(plan.options, output_dir.path))
    if bad_rows.is_relative_to(output_dir.path):
        bad_rows = draft / bad_rows.relative_to(output_dir.path)
    save_bad_rows(plan.findings, bad_rows)
    atomic.publish(draft, output_dir.path, output_dir.replaced, signals.commit)
    stored = store.open_model(output_dir.path)
    # Where only some nodes are exported, their embeddings are a copy, and these vectors would double the memory.
    if exported.nodes.exported.all() and plan.job.graph.scratch is None:
        stored.nodes = exported.nodes
    return Model(stored.embeddings, stored)


def _manifest(
    plan: Plan,
    exported: Export,
    report: RunReport,
    extras: list[str],
    spaces: list[StoredSpace],
    files: dict[str, disk.Stamp],
) -> ModelManifest:
    return ModelManifest(
        format=FORMAT,
        version=VERSION,
        recipe=plan.job.recipe,
        stages=exported.stages,
        fingerprint=plan.fingerprint,
        statuses=exported.status_counts,
        spaces=spaces,
        files=files,
        extras=extras,
        edge_ends=plan.job.inputs.edge_ends,
        schema=plan.schema,
        profile=plan.profile,
        unhidden_types=exported.unhidden_types,
        new_edge_aucs=usual_aucs(plan, report["scores"].get("new_edges")),
    )


def _write_extras(plan: Plan, exported: Export, output_dir: OutputDir) -> None:
    draft = output_dir.staging
    if PGLBOX_TEXT in output_dir.extras:
        pglbox_text.write(draft / PGLBOX_TEXT, exported.nodes.embeddings(), plan.job.n_threads)
    plan.method.write_extras(draft, plan.fingerprint.run)
    if HELD_OUT in output_dir.extras:
        _write_held_out(draft, _held_out_table(plan, exported.stages))


def _write_held_out(folder: Path, table: pa.Table) -> None:
    with disk.StampedFile(folder / HELD_OUT) as file:
        pq.write_table(table, file)


def _held_out_table(plan: Plan, stages: list[Stage]) -> pa.Table:
    assert plan.held_out is not None
    graph = plan.job.graph
    labels = NodeLabels(graph.node_types)
    catalog = next((stage.catalog for stage in stages if isinstance(stage, Relate)), None)
    relation = {}
    if catalog is not None and catalog.default is None:
        held_out, trained = (
            catalog.triples_in(each, graph.node_types) for each in (plan.held_out.by_type, graph.edge_types)
        )
        sources, relations, targets, _ = held_out.filter(~trained.has(held_out.keys)).facts()
        relation["relation"] = string_array(catalog.numbers).cast(pa.large_string()).take(to_arrow(relations))
    else:
        both = zip(plan.held_out.by_type, graph.edge_types, strict=True)
        without_repeats = [replace(held, lists=held.lists.without(kept.lists)) for held, kept in both]
        pairs = merge_types(without_repeats, graph.n_nodes).pairs()
        sources, targets = (pairs >> 32).astype(np.int32), pairs.astype(np.int32)
    columns: dict[str, pa.ChunkedArray] = {}
    for name, nodes in (("source", sources), ("target", targets)):
        columns[name] = widened(labels.ids(nodes))
        columns[f"{name}_type"] = labels.types(nodes)
    columns |= relation
    return pa.Table.from_arrays(list(columns.values()), list(columns))
