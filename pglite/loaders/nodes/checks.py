"""Checks the node files as a whole, against the edges that they are for."""

from pathlib import PurePosixPath

from pglite.errors import quoted
from pglite.graph.node_type import NODE_TYPE
from pglite.loaders.inputs import Inputs, NodeInput
from pglite.loaders.node_types import NodeTypes
from pglite.loaders.reading import names as columns
from pglite.loaders.report import Findings


def check_nodes(inputs: Inputs, types: NodeTypes, findings: Findings, is_part: bool) -> bool:
    has_node_file = _check_node_files(inputs.nodes, types, findings, is_part)
    if has_node_file:
        _type_nodes_by_edges(inputs, types, findings)
    return has_node_file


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


def _type_nodes_by_edges(inputs: Inputs, types: NodeTypes, findings: Findings) -> None:
    """Give a node table that names no type one of the edges' types. Otherwise its nodes would be in no edge."""
    end_types = {name for edges in inputs.edges for name in edges.types}
    if list(types.spaces) != [NODE_TYPE] or not end_types or end_types & {None, NODE_TYPE}:
        return
    reading = findings.readings[0]
    id_column = str(reading.how.get("columns", {}).get("id", ""))
    kind = columns.kind_named(id_column) or ""
    hints = [columns.plain(id_column), columns.plain(PurePosixPath(reading.file).name.partition(".")[0])]
    names = sorted(map(str, end_types))
    matches = [name for hint in hints for name in names if columns.plain(name) in hint and len(name) > 1]
    if len(names) == 1 or matches:
        types.rename(NODE_TYPE, (matches or names)[0])
        return
    source_type, target_type = inputs.edges[0].types
    name = str(source_type if columns.is_kind_of_person(kind) else target_type)
    types.rename(NODE_TYPE, name)
    if len(names) > 2 or not columns.is_known_kind(kind):
        message = f"took these nodes for the type {quoted(name)}; add a column named type, or name the ids {name}_id"
        findings.add("warning", "type-guess", reading.file, None, message)
