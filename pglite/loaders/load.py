"""Loads inputs into a graph. Training and validation both come through here, so they always agree."""

import os
from collections import Counter
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np

from pglite._support.arrays import Rows
from pglite._support.machine import thread_count
from pglite.errors import quoted
from pglite.graph.typed_graph import TypedGraph
from pglite.loaders.edges.edge_input import first_ends, read_edges, with_common_types
from pglite.loaders.inputs import EdgeInput, Inputs
from pglite.loaders.node_types import NodeTypes
from pglite.loaders.nodes.node_list import NodeFile, NodeList
from pglite.loaders.reading.odd_ids import odd_ids
from pglite.loaders.reading.schema import EdgeSchema, Schema
from pglite.loaders.report import Findings, require_ok
from pglite.options.inputs import InputOptions


@dataclass(frozen=True)
class Loaded:
    """A graph and what loading it found. The graph holds the good rows, even if `findings` has errors."""

    graph: TypedGraph
    inputs: Inputs  # It has an edge input for each of the graph's edge types.
    findings: Findings
    n_missing_nodes: int  # This many distinct edge ends are not in the node files.
    n_created_nodes: int  # This many of the missing nodes were added to the graph.
    n_capped_values: int
    order: Rows | None = None  # For a part, these are its nodes in the order in which it first names them.
    node_files: tuple[NodeFile, ...] = ()
    schema: Schema = field(default_factory=lambda: Schema({}))


def load_part(inputs: Inputs, options: InputOptions) -> Loaded:
    """Some nodes or edges of a larger graph, or none. Errors raise DataError, and warnings are logged."""
    loaded = load(inputs, options, is_part=True)
    require_ok(loaded.findings.report(loaded.graph.n_nodes, loaded.graph.n_edges, {}, strict=False))
    return loaded


def load(inputs: Inputs, options: InputOptions, *, is_part: bool = False) -> Loaded:
    """Read the nodes and then the edges, and build the graph. With `is_part`, either may be empty."""
    n_threads = thread_count(options.threads)
    findings = Findings(options.max_bad_rows, is_query=is_part and inputs.schema is not None)
    if inputs.graph is not None:
        return _already_loaded(inputs.graph, inputs, findings)
    earlier = inputs.schema
    is_known = earlier is not None and (is_part or options.id_type == "auto")
    types = NodeTypes(options.id_type, earlier.id_types if earlier and is_known else None)
    sources = [replace(each, schema=earlier, is_one_of_several=len(inputs.edges) > 1) for each in inputs.edges]
    if is_part:
        sources = [each if each.is_query else replace(each, use="edges") for each in sources]
    else:
        sources = with_common_types(sources)

    ends = [end for source in sources for end in first_ends(source)] if inputs.nodes else []
    nodes = NodeList(options, types, findings, ends, None if earlier is None else earlier.nodes)
    has_node_file = nodes.read_all(inputs, n_threads, is_part=is_part)

    edge_lists = []
    schemas = []
    for source in sources:
        n_errors_before = findings.n_errors
        own_lists, edge_schema = read_edges(source, types, findings, has_node_file)
        schemas += [] if edge_schema is None else [edge_schema]
        if not any(edges.n_edges for edges in own_lists) and findings.n_errors == n_errors_before and not is_part:
            findings.add("error", "no-edges", source.name, None, "expected at least one edge, found none")
        edge_lists += own_lists
    inputs = replace(inputs, edges=[edges.source for edges in edge_lists])
    _check_repeats(findings)

    creates_nodes = options.missing_nodes == "create"
    n_missing = types.n_undeclared() if has_node_file else 0
    node_types = types.number(declared_only=has_node_file and not creates_nodes)
    n_nodes = sum(len(node_type.ids) for node_type in node_types)
    n_created = n_nodes - sum(space.n_declared for space in types.spaces.values()) if has_node_file else 0
    order = None
    if is_part:
        order = _first_mentions([nodes.in_order(), *(edges.ends_in_order() for edges in edge_lists)], n_nodes)
    slots = nodes.build(inputs.nodes[0].name, needs_features=not is_part) if has_node_file else {}
    has_relations = len({name for edges in edge_lists for name in edges.relation_names}) > 1
    has_relations |= earlier is not None and any(each.has_relations for each in earlier.edges)
    schemas = [msgspec.structs.replace(each, has_relations=has_relations) for each in schemas]
    edge_types = [edge_list.build(n_nodes, n_threads, has_relations=has_relations) for edge_list in edge_lists]
    _check_given_columns(sources, schemas, findings)
    graph = TypedGraph(node_types, edge_types, slots)
    if has_node_file and not is_part:
        nodes.check_links(graph)
    if options.id_type == "auto":
        _check_strings(graph, inputs, findings)
    id_types = {each.name: each.id_type for each in node_types}
    schema = Schema(id_types, schemas, nodes.schema() if has_node_file else None, options.id_type == "string")
    return Loaded(graph, inputs, findings, n_missing, n_created, nodes.n_capped, order, tuple(nodes.files), schema)


def _first_mentions(mentions: list[Rows], n_nodes: int) -> Rows:
    """All nodes in the order in which `mentions` first has them, and then those that it lacks."""
    nodes = np.concatenate([*mentions, np.arange(n_nodes, dtype=np.int32)])
    _, first_places = np.unique(nodes, return_index=True)
    return nodes[np.sort(first_places)]


def _already_loaded(graph: TypedGraph, inputs: Inputs, findings: Findings) -> Loaded:
    reading = findings.start(inputs.name)
    reading.how = {"format": "graph"}
    reading.n_lines = graph.n_edges
    reading.n_rows = graph.n_edges
    return Loaded(graph, inputs, findings, 0, 0, 0, schema=inputs.schema or Schema({}))


def _check_given_columns(sources: list[EdgeInput], schemas: list[EdgeSchema], findings: Findings) -> None:
    """Of several edge inputs, some may lack the column of times or of relations, but not all."""
    if not schemas or findings.failed:
        return
    source = sources[0]
    for flag, role, column in source.single_columns():
        if all(role not in schema.columns for schema in schemas):
            message = f"expected the column {quoted(column)} ({flag}) in an edge file, found it in none"
            findings.add("error", "columns", source.name, None, message)


def _check_strings(graph: TypedGraph, inputs: Inputs, findings: Findings) -> None:
    for node_type in graph.node_types:
        if node_type.id_type == "string":
            file = inputs.edges[0].name if inputs.edges else inputs.nodes[0].name
            for severity, code, message, advice in odd_ids(graph, node_type):
                findings.add(severity, code, file, None, message, advice=advice)


def _check_repeats(findings: Findings) -> None:
    """Warn of a file whose same columns are read more than once."""
    uses: Counter[tuple[str, str]] = Counter()
    for reading in findings.readings:
        if reading.n_lines:
            columns = str(reading.how.get("columns"))
            uses[os.path.normpath(reading.file), columns] += 1
    for (file, _), count in uses.items():
        if count > 1 and file != "<table>":
            findings.add("warning", "repeated-file", file, None, f"it is read {count} times, and counts each time")
