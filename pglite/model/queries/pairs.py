"""The one reader of the pairs that a query is about: new edges, edges to test, and pairs to score."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from pglite._support.arrays import Rows
from pglite._support.machine import thread_count
from pglite.errors import DataError, printable
from pglite.graph.adjacency import Adjacency, EdgeBlock, build_adjacency
from pglite.graph.edge_type import EdgeEnds
from pglite.graph.node_type import NODE_TYPE, NodeType, find_nodes
from pglite.graph.typed_graph import TypedGraph
from pglite.loaders.edges.edge_cells import EdgeBatch
from pglite.loaders.edges.edge_checks import check_files
from pglite.loaders.edges.edge_files import EdgeReader
from pglite.loaders.inputs import EdgeInput, Inputs
from pglite.loaders.load import load_part
from pglite.loaders.node_types import NodeTypes
from pglite.loaders.report import Findings, require_ok
from pglite.model.contents import Contents
from pglite.model.queries.ids import unknown_id
from pglite.options.inputs import InputOptions
from pglite.sources import NO_EDGES, Source, resolve
from pglite.vectors.node_vectors import NodeVectors


def query_inputs(
    contents: Contents,
    edges: Source | None,
    flags: Mapping[str, object],
    edge_ends: Sequence[EdgeEnds] | None = None,
    nodes: Source | None = None,
) -> tuple[Inputs, InputOptions]:
    """The inputs as the model reads them. `edge_ends` give the types of the ends that nothing else gives any.

    They default to the model's, if an unseen user could otherwise pass for an item of the same id.
    """
    # With `directed`, the sources stay apart from the targets.
    settled = {"id_type": contents.nodes.id_type, "task": contents.manifest.recipe.task, "directed": True}
    inputs, options = resolve(NO_EDGES if edges is None else edges, {**flags, **settled, "nodes": nodes})
    if edge_ends is None:
        edge_ends = contents.manifest.edge_ends if contents.types_share_ids else []
    schema = contents.manifest.schema
    typed = [replace(_with_types(each, edge_ends), schema=schema) for each in inputs.edges]
    return Inputs(typed, inputs.nodes, schema=schema), options


def read_pairs(
    contents: Contents, source: Source, flags: Mapping[str, object], end_types: EdgeEnds, *, is_tested: bool
) -> tuple[Adjacency, int]:
    """The edges between the model's nodes, from source to target, and the number of all edges.

    `end_types` are for the ends that have none. If it `is_tested`, edges of other types and dislikes are left out.
    """
    nodes = contents.nodes
    inputs, options = query_inputs(contents, source, flags, [] if any(end_types) else None)
    graph = load_part(replace(inputs, nodes=[]), options).graph
    sources, targets = (
        _in_model(graph, nodes.of_type(name, prefix), nodes.of_type(name if is_tested else None, prefix))
        for name, prefix in zip(end_types, ("--type: ", "--among: "), strict=True)
    )
    pairs = [block.ends for edge_type in graph.edge_types for block in edge_type.blocks(weighted=False)]
    if not is_tested:
        pairs += [edge_type.disliked for edge_type in graph.edge_types if edge_type.disliked is not None]
    blocks = [EdgeBlock(ends[(sources[ends[:, 0]] >= 0) & (targets[ends[:, 1]] >= 0)], None) for ends in pairs]
    del pairs  # The adjacency needs their memory.
    n_nodes = len(nodes.statuses)
    return build_adjacency(blocks, (sources, targets), n_nodes, directed=True, weighted=False), graph.n_edges


def stream_pairs(
    contents: Contents, path: str, flags: Mapping[str, object], end_types: EdgeEnds
) -> Iterator[tuple[Rows, Rows]]:
    """Yield the sources and targets of every row, in order. A bad line or an unknown id is a DataError."""
    nodes = contents.nodes
    inputs, options = query_inputs(contents, path, flags, [end_types])
    findings = Findings(max_bad_rows=0, is_query=True)
    spaces = NodeTypes(nodes.id_type, contents.manifest.schema.id_types)
    for source in inputs.edges:
        reader = EdgeReader(replace(source, use="pairs"), spaces.for_ends, findings)
        for batches in filter(None, reader.read(thread_count(options.threads))):
            if findings.failed:
                break
            # A file that names each pair's types comes as a batch for each two types.
            order = np.argsort(np.concatenate([pairs.batch.lines for pairs in batches]), kind="stable")
            sources, targets = (np.concatenate([_find(nodes, pairs, side) for pairs in batches]) for side in (0, 1))
            yield sources[order], targets[order]
        check_files([] if findings.failed else reader.files, findings)
    require_ok(findings.report(0, 0, {}, strict=False))


def _with_types(edges: EdgeInput, edge_ends: Sequence[EdgeEnds]) -> EdgeInput:
    """Give each untyped end the type that it has in all of `edge_ends`, if they agree."""
    source, target = edges.types
    sources = {known_source for known_source, known_target in edge_ends if target in (None, known_target)}
    targets = {known_target for known_source, known_target in edge_ends if source in (None, known_source)}
    if source is None and len(sources) == 1:
        source = sources.pop()
    if target is None and len(targets) == 1:
        target = targets.pop()
    return replace(edges, types=(source, target), types_are_defaults=edges.types == (None, None))


def _in_model(graph: TypedGraph, for_untyped: list[NodeType], for_typed: list[NodeType]) -> Rows:
    """For each node of the graph, the model's node among those candidates, or -1."""
    found = [np.empty(0, np.int32)]
    for own in graph.node_types:
        alike = for_untyped if own.name == NODE_TYPE else [each for each in for_typed if each.name == own.name]
        found.append(find_nodes(alike, own.ids) if alike else np.full(len(own.ids), -1, np.int32))
    return np.concatenate(found)


def _find(nodes: NodeVectors, pairs: EdgeBatch, side: int) -> Rows:
    type_name = pairs.types[side]
    ids = pairs.ends[side].to_array()
    found = find_nodes(nodes.of_type(type_name), ids)
    if (found < 0).any():
        row = int(found.argmin())
        where = printable(f"{pairs.batch.reading.file}, line {pairs.batch.line(row)}")
        raise DataError(f"{where}: {unknown_id(str(ids[row].as_py()), type_name)}")
    return found
