"""Inputs to a graph. Training and validation both come through here, so they always agree."""

import os
from collections import Counter
from dataclasses import dataclass

import numpy as np

from pglite._arrays import string_buffers
from pglite._core.text import read_ids
from pglite._machine import thread_count
from pglite.config import InputOptions
from pglite.errors import quoted
from pglite.graph.node_type import NodeType
from pglite.graph.typed_graph import TypedGraph
from pglite.loaders.edges import EdgeList
from pglite.loaders.inputs import Inputs
from pglite.loaders.node_types import NodeTypes
from pglite.loaders.nodes import NodeList
from pglite.loaders.report import Findings, require_ok


@dataclass(frozen=True)
class Loaded:
    graph: TypedGraph  # of the good rows, even if `findings` has errors
    findings: Findings
    n_missing_nodes: int  # distinct edge ends that the node files lack
    n_created_nodes: int  # those of them that are in the graph
    n_capped_values: int


def load_part(inputs: Inputs, options: InputOptions) -> TypedGraph:
    """Some nodes or edges of a larger graph, or none. Errors raise DataError, and warnings are logged."""
    loaded = load(inputs, options, is_part=True)
    require_ok(loaded.findings.report(loaded.graph.n_nodes, loaded.graph.n_edges, {}, strict=False))
    return loaded.graph


def load(inputs: Inputs, options: InputOptions, *, is_part: bool = False) -> Loaded:
    n_threads = thread_count(options.threads)
    findings, types = Findings(options.max_bad_rows), NodeTypes(options.id_type)
    nodes = NodeList(options, types, findings)
    for node_input in inputs.nodes:
        nodes.read(node_input, n_threads)
    types.declare()
    if len(types.spaces) > max(2, sum(map(len, types.spaces.values())) * 2 // 3):
        message = "nearly every node has a type of its own; if this is a table with a header, pass --node-id-column"
        findings.add("warning", "header-guess", inputs.nodes[0].name, None, message)
    # Against a node file that could not be read, every edge would be reported too.
    has_node_file = any(map(len, types.spaces.values())) and not any(each.refused for each in findings.readings)
    if inputs.nodes and not has_node_file and not findings.failed and not is_part:
        findings.add("error", "no-nodes", inputs.nodes[0].name, None, "expected at least one node, found none")

    edge_lists = [EdgeList(source, types, findings, has_node_file=has_node_file) for source in inputs.edges]
    for source, edge_list in zip(inputs.edges, edge_lists, strict=True):
        n_errors = findings.n_errors
        edge_list.read(n_threads)
        if not edge_list.n_edges and findings.n_errors == n_errors and not is_part:
            findings.add("error", "no-edges", source.name, None, "expected at least one edge, found none")

    _check_repeats(findings)
    n_missing = types.n_undeclared() if has_node_file else 0
    node_types = types.number(declared_only=has_node_file and options.missing_nodes != "create")
    if options.id_type == "auto":
        for node_type in node_types:
            _check_strings(node_type, (inputs.nodes or inputs.edges)[0].name, findings)
    n_nodes = sum(len(node_type.ids) for node_type in node_types)
    slots = nodes.build(inputs.nodes[0].name, needs_features=not is_part) if has_node_file else {}
    graph = TypedGraph(node_types, [edge_list.build(n_nodes, n_threads) for edge_list in edge_lists], slots)
    return Loaded(graph, findings, n_missing, n_missing * (options.missing_nodes == "create"), nodes.n_capped)


def _check_strings(node_type: NodeType, file: str, findings: Findings) -> None:
    """One dirty cell in the first row makes every id a string, and then no later one is checked."""
    if node_type.id_type == "string":
        not_integers = np.flatnonzero(read_ids(*string_buffers(node_type.ids), False)[1])
        if 0 < 5 * len(not_integers) <= len(node_type.ids):
            message = (
                f"ids of the type {quoted(node_type.name)} are taken as strings, but all except {len(not_integers):,} "
                f"are integers; check {quoted(node_type.ids[not_integers[0]].as_py())}, or pass --id-type string"
            )
            findings.add("warning", "ids-as-strings", file, None, message)


def _check_repeats(findings: Findings) -> None:
    uses = Counter(
        (os.path.normpath(each.file), str(each.how.get("columns"))) for each in findings.readings if each.n_lines
    )
    for (file, _), count in uses.items():
        if count > 1 and file != "<table>":
            findings.add("warning", "repeated-file", file, None, f"it is read {count} times, and counts each time")
