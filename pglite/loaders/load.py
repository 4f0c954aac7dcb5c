"""Loads inputs into a graph. Training and validation both come through here, so they always agree."""

import os
from collections import Counter
from dataclasses import dataclass

import numpy as np

from pglite._arrays import string_buffers
from pglite._core.text import read_ids
from pglite._machine import thread_count
from pglite.config import InputOptions, TrainOptions
from pglite.errors import quoted
from pglite.graph.edge_type import EdgeType
from pglite.graph.node_type import NodeType
from pglite.graph.typed_graph import TypedGraph
from pglite.loaders.edges import EdgeList
from pglite.loaders.inputs import EdgeInput, Inputs, NodeInput
from pglite.loaders.node_types import NodeTypes
from pglite.loaders.nodes import NodeList
from pglite.loaders.report import Findings, require_ok


@dataclass(frozen=True)
class Loaded:
    """A graph and what loading it found. The graph holds the good rows, even if `findings` has errors."""

    graph: TypedGraph
    inputs: Inputs  # It has an edge input for each of the graph's edge types.
    findings: Findings
    n_missing_nodes: int  # This many distinct edge ends are not in the node files.
    n_created_nodes: int  # This many of the missing nodes were added to the graph.
    n_capped_values: int


def load_part(inputs: Inputs, options: InputOptions) -> TypedGraph:
    """Some nodes or edges of a larger graph, or none. Errors raise DataError, and warnings are logged."""
    loaded = load(inputs, options, is_part=True)
    require_ok(loaded.findings.report(loaded.graph.n_nodes, loaded.graph.n_edges, {}, strict=False))
    return loaded.graph


def load(inputs: Inputs, options: InputOptions, *, is_part: bool = False) -> Loaded:
    """Read the nodes and then the edges, and build the graph. With `is_part`, either may be empty."""
    n_threads = thread_count(options.threads)
    findings = Findings(options.max_bad_rows)
    if inputs.graph is not None:
        return _already_loaded(inputs.graph, inputs, findings)
    types = NodeTypes(options.id_type)

    nodes = NodeList(options, types, findings)
    for node_input in inputs.nodes:
        nodes.read(node_input, n_threads)
    types.declare()
    has_node_file = _check_node_files(inputs.nodes, types, findings, is_part)

    is_only_input = len(inputs.edges) == 1
    edge_lists = [
        EdgeList(source, types, findings, has_node_file=has_node_file, is_only_input=is_only_input)
        for source in inputs.edges
    ]
    for source, edge_list in zip(inputs.edges, edge_lists, strict=True):
        _read_edges(source, edge_list, findings, n_threads, is_part)
    _check_repeats(findings)
    ranks_edges = isinstance(options, TrainOptions) and options.task == "recommend"
    if ranks_edges and is_only_input and len(types.spaces) == 1 and not is_part:
        _check_sides(inputs.edges[0], edge_lists[0], findings)

    creates_nodes = options.missing_nodes == "create"
    n_missing = types.n_undeclared() if has_node_file else 0
    n_created = n_missing if creates_nodes else 0
    node_types = types.number(declared_only=has_node_file and not creates_nodes)
    if options.id_type == "auto":
        for node_type in node_types:
            first_input = inputs.nodes[0] if inputs.nodes else inputs.edges[0]
            _check_strings(node_type, first_input.name, findings)

    n_nodes = sum(len(node_type.ids) for node_type in node_types)
    slots = nodes.build(inputs.nodes[0].name, needs_features=not is_part) if has_node_file else {}
    edge_types = [edge_list.build(n_nodes, n_threads) for edge_list in edge_lists]
    _check_times(inputs.edges, edge_types, findings)
    graph = TypedGraph(node_types, edge_types, slots)
    return Loaded(graph, inputs, findings, n_missing, n_created, nodes.n_capped)


def _already_loaded(graph: TypedGraph, inputs: Inputs, findings: Findings) -> Loaded:
    reading = findings.start(inputs.name)
    reading.how = {"format": "graph"}
    reading.n_lines = graph.n_edges
    reading.n_rows = graph.n_edges
    return Loaded(graph, inputs, findings, 0, 0, 0)


def _check_node_files(sources: list[NodeInput], types: NodeTypes, findings: Findings, is_part: bool) -> bool:
    """Report node files that are empty or look misread, and return whether edges can be checked against them."""
    n_nodes = sum(map(len, types.spaces.values()))
    if len(types.spaces) > max(2, n_nodes * 2 // 3):
        message = "nearly every node has a type of its own; if this is a table with a header, pass --node-id-column"
        findings.add("warning", "header-guess", sources[0].name, None, message)
    # If a node file could not be read, checking the edges against it would report every one of them too.
    is_usable = n_nodes > 0 and not any(reading.refused for reading in findings.readings)
    if sources and not is_usable and not findings.failed and not is_part:
        findings.add("error", "no-nodes", sources[0].name, None, "expected at least one node, found none")
    return is_usable


def _read_edges(source: EdgeInput, edges: EdgeList, findings: Findings, n_threads: int, is_part: bool) -> None:
    """Read one edge input. Having no edges is an error, unless another error already explains it."""
    n_errors_before = findings.n_errors
    edges.read(n_threads)
    if not edges.n_edges and findings.n_errors == n_errors_before and not is_part:
        findings.add("error", "no-edges", source.name, None, "expected at least one edge, found none")


def _check_sides(source: EdgeInput, edges: EdgeList, findings: Findings) -> None:
    """Without types, users would be recommended to users."""
    if source.types == (None, None) and edges.n_edges and edges.has_two_sides():
        message = "no source is ever a target, but both are of one type, so lists will mix them; pass --types user,item"
        findings.add("warning", "two-sides", source.name, None, message)


def _check_times(sources: list[EdgeInput], edge_types: list[EdgeType], findings: Findings) -> None:
    """Of several edge inputs, some may lack the column of times, but not all."""
    column = sources[0].time_column if sources else None
    if column is not None and not findings.failed and all(edge_type.timed is None for edge_type in edge_types):
        message = f"expected the column {quoted(column)} (--holdout-by) in an edge file, found it in none"
        findings.add("error", "columns", sources[0].name, None, message)


def _check_strings(node_type: NodeType, file: str, findings: Findings) -> None:
    """Warn if string ids are nearly all integers, since one dirty cell in the first row makes every id a string."""
    if node_type.id_type != "string":
        return
    _, faults = read_ids(*string_buffers(node_type.ids), False)
    not_integers = np.flatnonzero(faults)
    if 0 < 5 * len(not_integers) <= len(node_type.ids):
        example = node_type.ids[not_integers[0]].as_py()
        message = (
            f"ids of the type {quoted(node_type.name)} are taken as strings, but all except {len(not_integers):,} "
            f"are integers; check {quoted(example)}, or pass --id-type string"
        )
        findings.add("warning", "ids-as-strings", file, None, message)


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
